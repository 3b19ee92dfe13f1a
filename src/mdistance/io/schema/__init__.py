"""Schema inference: finding a table's header and the role of each column, and parsing its numbers and times.

A *role* is what a column means: user, item, rating, title, or a detail of an event such as its time.

    header_detection    where a raw table starts, and whether it has a header
    role_inference      the role of each column, from the options, `column_names` and `type_inference`
    ambiguity_checks    errors for tables that would parse, but probably mean something else
    *_layout            a raw table in the long, wide or lists layout, converted to a `Table`
    *_parsing           a column, converted to numbers or to timestamps
"""
