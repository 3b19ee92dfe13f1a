"""Selects the event columns of a user's DataFrame, and normalizes its ids by the rules of the local readers."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from mdistance.data.ids import NULL_TOKENS, normalize_id_column, parse_canonical_integers, replace_null_tokens
from mdistance.errors import DataError
from mdistance.io.options import ReadOptions
from mdistance.io.rating_checks import check_rating_column
from mdistance.io.readers.columnar import build_head_sample
from mdistance.io.schema.column_names import PAIR_ROLES, Roles
from mdistance.io.schema.role_inference import assign_roles, describe_columns
from mdistance.io.series import to_series
from mdistance.spark.auxiliary_columns import resolve_auxiliary_columns
from mdistance.spark.frames import Schema, map_batches
from mdistance.spark.nested_columns import explode_item_arrays, flatten_structs

SOURCE_NAME = "The DataFrame"
"""The name of the input in error messages."""

_SAMPLE_ROW_COUNT = 10_000
"""The contents of a column are inferred from this many first rows."""
_MAX_EXACT_INTEGERS = {"float": 2**24, "double": 2**53}
_ID_STATISTICS: Schema = {"null_tokens": "bigint", "keeps_null_tokens": "bigint", "non_integers": "bigint"}


def select_columns(df: DataFrame, roles: Roles, options: ReadOptions) -> DataFrame:
    """Return a column for each role that `df` has, named by the role.

    An id column has the type bigint if all its ids are canonical integers, and string otherwise.
    """
    df = flatten_structs(df)
    header = df.columns
    index_by_role = _infer_roles(df, roles, options)
    # Columns are selected by position, because the user's names may repeat or contain dots.
    df = df.toDF(*(f"c{index}" for index in range(len(df.columns))))
    df = df.select([F.col(f"c{index}").alias(role) for role, index in index_by_role.items()])
    df = resolve_auxiliary_columns(explode_item_arrays(df), header)
    if "rating" in index_by_role:
        rating_type = df.schema["rating"].dataType
        if not isinstance(rating_type, T.NumericType | T.BooleanType | T.StringType):
            raise DataError(
                f"{SOURCE_NAME}'s ratings are {rating_type.simpleString()}, not numbers.", parameter="rating_column"
            )
    for role in (*PAIR_ROLES, "basket"):
        if role in index_by_role:
            df = _normalize_ids(df, role)
    return df


def read_pairs(pairs: DataFrame, events: DataFrame, options: ReadOptions) -> DataFrame:
    """Return the columns user and item of `pairs`. Each is text if it is text in `events`."""
    pair_options = ReadOptions(
        user_column=options.user_column, item_column=options.item_column, time_column="none", basket_column="none",
        event_column="none", quantity_column="none",
    )  # fmt: skip
    pairs = select_columns(pairs, PAIR_ROLES, pair_options)
    if pairs.where("user IS NULL OR item IS NULL").head(1):
        raise DataError("The pairs hold an empty id. Every row needs a user and an item.", parameter="pairs")
    for role, id_type in get_id_types(events).items():
        if id_type == "string":
            pairs = pairs.withColumn(role, F.col(role).cast("string"))
    return pairs.select(*PAIR_ROLES)


def get_id_types(df: DataFrame) -> Schema:
    return {role: df.schema[role].dataType.simpleString() for role in PAIR_ROLES}


def swap_users_and_items(df: DataFrame) -> DataFrame:
    """Exchange the contents of the columns user and item. The order of the columns stays."""
    return df.withColumns({"user": F.col("item"), "item": F.col("user")})


def _infer_roles(df: DataFrame, roles: Roles, options: ReadOptions) -> dict[str, int]:
    """Return the column index of each role. Rows are fetched only if the column names do not suffice."""
    get_first_rows = cache(partial(df.take, _SAMPLE_ROW_COUNT))

    def read_sample(column_index: int, max_rows: int | None) -> pl.Series:
        values = [row[column_index] for row in get_first_rows()[:max_rows]]
        return to_series([bytes(value) if isinstance(value, bytearray) else value for value in values])

    head = build_head_sample(SOURCE_NAME, df.columns, read_sample)
    index_by_role = assign_roles(head, roles, options)
    if "rating" in index_by_role and options.rating_column is None:
        sample = pl.DataFrame({role: read_sample(index_by_role[role], None) for role in roles})
        sample = sample.select(pl.col(PAIR_ROLES).rank("dense"), pl.col("rating").cast(pl.Float64, strict=False))
        sample = sample.drop_nulls()
        id_codes = {role: sample[role].to_numpy() for role in reversed(PAIR_ROLES)}
        descriptions = describe_columns(index_by_role, head.header, head.width)
        check_rating_column(SOURCE_NAME, descriptions, id_codes, sample["rating"].to_numpy())
    return index_by_role


def _normalize_ids(df: DataFrame, role: str) -> DataFrame:
    id_type = df.schema[role].dataType
    if isinstance(id_type, T.IntegralType):
        return df.withColumn(role, F.col(role).cast("bigint"))
    if isinstance(id_type, T.FloatType | T.DoubleType):
        return _normalize_float_ids(df, role, id_type.simpleString())
    # Spark casts bytes to invalid UTF-8 and keeps a decimal's trailing zeros, so the local rules convert those.
    if not isinstance(id_type, T.BinaryType | T.DecimalType):
        df = df.withColumn(role, F.col(role).cast("string"))
    return _normalize_text_ids(df, role)


def _normalize_float_ids(df: DataFrame, role: str, type_name: str) -> DataFrame:
    """Cast a float or double column to bigint, if every value is an exactly represented integer."""
    df = df.replace(float("nan"), None, [role])
    limit = _MAX_EXACT_INTEGERS[type_name]
    if df.where((F.abs(role) > limit) | (F.col(role) % 1 != 0)).head(1):
        raise DataError(
            f"The {role} ids are fractions, or floats too large to be exact. Store them as text or integers.",
            parameter=role,
        )
    return df.withColumn(role, F.col(role).cast("bigint"))


def _normalize_text_ids(df: DataFrame, role: str) -> DataFrame:
    """Normalize each id. Whether `NULL` is an id, and whether the ids are integers, is decided over all rows."""
    batch_statistics = map_batches(df.select(role), _compute_id_statistics, _ID_STATISTICS)
    has_null_tokens, keeps_null_tokens, has_non_integers = map(bool, batch_statistics.groupBy().sum().collect()[0])

    nullable_schema = T.StructType(
        [T.StructField(field.name, T.StringType() if field.name == role else field.dataType) for field in df.schema]
    )
    df = df.mapInArrow(_build_id_normalizer(role), nullable_schema)
    if has_null_tokens and keeps_null_tokens:
        return df
    if has_null_tokens:
        df = df.withColumn(role, F.when(~F.lower(role).isin(*NULL_TOKENS), F.col(role)))
    return df if has_non_integers else df.withColumn(role, F.col(role).cast("bigint"))


def _compute_id_statistics(batch: pl.DataFrame) -> pl.DataFrame:
    """Return one row of _ID_STATISTICS for a batch with one column."""
    ids = normalize_id_column(batch.to_series()).drop_nulls()
    regular_ids = ids.filter(~ids.str.to_lowercase().is_in(NULL_TOKENS))
    # The local rule decides from the regular ids whether a null token is an id. One appended token shows its decision.
    keeps_null_tokens = replace_null_tokens(regular_ids.extend_constant(NULL_TOKENS[0], 1))[-1] is not None
    statistics = {
        "null_tokens": len(ids) - len(regular_ids),
        "keeps_null_tokens": int(keeps_null_tokens),
        "non_integers": parse_canonical_integers(regular_ids).null_count(),
    }
    return pl.DataFrame([statistics])


def _build_id_normalizer(role: str) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """Return a function for `mapInArrow`. It leaves the other columns in Arrow, since they may have any type."""

    def normalize_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            ids = normalize_id_column(pl.Series(batch[role])).to_arrow().cast(pa.string())
            yield batch.set_column(batch.schema.get_field_index(role), role, ids)

    return normalize_batches
