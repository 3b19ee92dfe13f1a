"""Spark reads structs, and arrays of them, as one machine does."""

import json

from mdistance.io.options import ReadOptions
from mdistance.io.schema.column_names import RATING_ROLES
from tests.io.readers.test_nested import ORDER_OPTIONS, ORDERS
from tests.spark.helpers import require_pyspark

require_pyspark()


def test_array_of_structs_gives_row_for_each_element(session, write):
    from mdistance.spark.columns import select_columns

    orders = session.read.json(str(write("\n".join(map(json.dumps, ORDERS)), "orders.jsonl")))
    events = select_columns(orders, RATING_ROLES, ReadOptions(**ORDER_OPTIONS))
    rows = events.select("user", "item", "basket", "quantity").collect()
    assert sorted(map(tuple, rows)) == [("ann", "jam", 1, 2), ("ann", "tea", 1, 3), ("bob", "tea", 3, 1)]
