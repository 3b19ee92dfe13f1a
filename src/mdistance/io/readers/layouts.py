"""The step that delimited files and workbooks share: from a `RawTable` to a `Table`, by the option `layout`."""

from mdistance.io.options import ReadOptions
from mdistance.io.raw_table import RawTable
from mdistance.io.schema.baskets_layout import read_baskets_table
from mdistance.io.schema.column_names import Roles
from mdistance.io.schema.lists_layout import read_lists_table
from mdistance.io.schema.long_layout import read_long_table
from mdistance.io.schema.wide_layout import read_wide_table
from mdistance.io.table import Table


def parse_raw_table(raw_table: RawTable, roles: Roles, options: ReadOptions) -> Table:
    if options.layout == "long":
        table = read_long_table(raw_table, roles, options)
    elif options.layout == "lists":
        table = read_lists_table(raw_table, options)
    elif options.layout == "baskets":
        table = read_baskets_table(raw_table)
    else:
        table = read_wide_table(raw_table, options)
    table.report.facts = raw_table.facts | table.report.facts
    table.is_untyped_text = True
    table.separator = raw_table.separator
    return table
