"""Flattens the structs of a DataFrame and explodes its arrays of items, as the local readers do."""

from collections.abc import Iterator

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T


def flatten_structs(df: DataFrame) -> DataFrame:
    """Replace each struct, and each array of structs, by a column with a dotted name for each of its fields."""
    if not any(_get_fields(field.dataType) for field in df.schema):
        return df
    # Columns are selected by position, because the user's names may repeat or contain dots.
    leaves = [
        column.alias(name)
        for index, field in enumerate(df.schema)
        for name, column in _iter_leaves(field.name, F.col(f"c{index}"), field.dataType, is_in_array=False)
    ]
    return df.toDF(*(f"c{index}" for index in range(len(df.columns)))).select(leaves)


def explode_item_arrays(df: DataFrame) -> DataFrame:
    """If the column item is an array, give each element a row. The columns of `df` are named by their roles.

    Another array gives its element at the same index, or its only element.
    """
    array_roles = [field.name for field in df.schema if isinstance(field.dataType, T.ArrayType)]
    if "item" not in array_roles:
        return df
    exploded = df.select("*", F.posexplode("item").alias("element_index", "element"))
    elements = {
        role: F.get(role, F.when(F.size(role) > 1, F.col("element_index")).otherwise(0)) for role in array_roles
    }
    return exploded.withColumns(elements).drop("element_index", "element")


def _get_fields(data_type: T.DataType) -> list[T.StructField]:
    element_type = data_type.elementType if isinstance(data_type, T.ArrayType) else data_type
    return element_type.fields if isinstance(element_type, T.StructType) else []


def _iter_leaves(name: str, column: Column, data_type: T.DataType, is_in_array: bool) -> Iterator[tuple[str, Column]]:
    """An array inside an array is a leaf: `getField` reaches through only one level."""
    is_array = isinstance(data_type, T.ArrayType)
    fields = [] if is_array and is_in_array else _get_fields(data_type)
    if not fields:
        yield name, column
    for field in fields:
        field_column = column.getField(field.name)
        yield from _iter_leaves(f"{name}.{field.name}", field_column, field.dataType, is_array or is_in_array)
