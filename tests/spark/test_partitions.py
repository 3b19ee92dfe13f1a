"""`SparkPartitions`. The functions that go to the executors are nested, because those cannot import this module."""

import polars as pl
import pytest

import mdistance as md
from mdistance.messages import Message, Option
from tests.spark.helpers import require_pyspark

require_pyspark()

from mdistance.spark import partitions as partitions_module  # noqa: E402
from mdistance.spark.frames import FrameCache, to_arrow  # noqa: E402
from mdistance.spark.partitions import (  # noqa: E402
    KEYED_SCHEMA,
    SparkPartitions,
    build_keyed_row,
    deserialize_value,
    serialize_value,
)

MESSAGE = Message("Pass ", Option("scale", (1, 5)), ".")


@pytest.fixture
def partitions(session):
    """Four partitions, which are the numbers 0 to 3."""
    rows = pl.concat(build_keyed_row(key, key) for key in range(4))
    cache = FrameCache()
    yield SparkPartitions(
        session.createDataFrame(to_arrow(rows, KEYED_SCHEMA)), 4, lambda _, values: next(values), cache
    )
    cache.release_frames()


def test_deserialize_value_inverts_serialize_value():
    assert deserialize_value(serialize_value({"items": [1, "a"]})) == {"items": [1, "a"]}


def test_deserialize_value_raises_a_serialized_error():
    with pytest.raises(md.DataError) as raised:
        deserialize_value(serialize_value(md.DataError(MESSAGE, parameter="scale")))
    assert raised.value.message == MESSAGE
    assert raised.value.parameter == "scale"


def test_reduce_partitions_merges_many_results_on_the_executors(partitions, monkeypatch):
    monkeypatch.setattr(partitions_module, "_MAX_DRIVER_MERGES", 2)
    assert partitions.sum_partitions(lambda number: number**2) == 14


@pytest.mark.parametrize("stage", ["reduce", "map", "shuffle"])
def test_executor_error_reaches_the_driver_intact(partitions, stage):
    def raise_on_two(number):
        if number == 2:
            raise md.SettingError(MESSAGE, parameter="scale")
        return number

    if stage == "map":
        numbers = partitions.map_partitions(raise_on_two)
    elif stage == "shuffle":
        groups = partitions.shuffle_by_key(lambda number: [(0, raise_on_two(number))], 1)
        numbers = groups.map_lazily(lambda group: sum(group[1]))
    else:
        numbers = partitions.map_lazily(raise_on_two)
    with pytest.raises(md.SettingError) as raised:
        numbers.sum_partitions(lambda number: number)
    assert raised.value.message == MESSAGE
    assert raised.value.parameter == "scale"
