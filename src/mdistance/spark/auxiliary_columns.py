"""Resolves the auxiliary columns of a DataFrame of events, as io/event_columns.py does on one machine."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from mdistance.io.event_columns import NULLABLE_ROLES, ORDER_ROLES, build_void_status_pattern, list_null_ids
from mdistance.io.schema.export_detection import find_known_export


def resolve_auxiliary_columns(df: DataFrame, header: Sequence[str]) -> DataFrame:
    """Complete the users and items of `df`, whose columns are named by role, and drop the lines of void orders.

    `header` has the original names. The columns "clock" and "time zone" remain, since blocks parse their own times.
    """
    if export := find_known_export(header):
        for role in set(NULLABLE_ROLES).intersection(df.columns):
            is_id = ~_to_text(role).isin(list_null_ids(export, role))
            df = df.withColumn(role, F.when(is_id, F.col(role)))
        if "basket" in df.columns:
            for role in set(ORDER_ROLES).intersection(df.columns):
                order_value = F.max(F.when(_to_text(role).isNotNull(), F.col(role))).over(_partition_by("basket"))
                df = df.withColumn(role, F.when(_to_text(role).isNull(), order_value).otherwise(F.col(role)))
        for role, alias_role in (("user", "user alias"), ("item", "title")):
            if alias_role in df.columns and (role == "user" or export.title_implies_item):
                df = _fill_from_alias(df, role, alias_role)
        df = df.where(F.col("item").isNotNull())
    if "user" not in df.columns:
        df = df.withColumn("user", F.lit(None).cast("bigint"))

    for role in {"cancellation", "parent line"}.intersection(df.columns):
        df = df.where(_to_text(role).isNull())
    if "status" in df.columns:
        is_void = F.coalesce(_to_text("status").rlike(build_void_status_pattern(export)), F.lit(False))
        if {"quantity", "basket"} <= set(df.columns):  # An order that has return lines reverses itself.
            has_returns = F.max(_to_text("quantity").startswith("-")).over(_partition_by("basket"))
            is_void &= ~F.coalesce(has_returns, F.lit(False))
        df = df.withColumn("status", is_void).where(~F.col("status"))
    return df.drop("user alias", "title", "status", "cancellation", "parent line")


def _to_text(role: str) -> Column:
    return F.nullif(F.trim(F.col(role).cast("string")), F.lit(""))


def _partition_by(role: str) -> WindowSpec:
    """Return a window of the rows that share a value of `role`. A row without one is grouped only with its copies."""
    return Window.partitionBy(F.col(role), F.when(F.col(role).isNull(), F.xxhash64("*")))


def _fill_from_alias(df: DataFrame, role: str, alias_role: str) -> DataFrame:
    """Give each row without an id the one id that its alias has in other rows, or else the alias itself."""
    ids = _to_text(role)
    window = _partition_by(alias_role)
    only_id = F.when(F.min(ids).over(window) == F.max(ids).over(window), F.min(ids).over(window))
    return df.withColumn(role, F.coalesce(ids, only_id, _to_text(alias_role)))
