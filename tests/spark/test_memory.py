import os
import sys

import pytest

import mdistance as md
from tests.spark.helpers import assert_same_rows, make_ratings, require_pyspark

require_pyspark()

from pyspark.sql import SparkSession  # noqa: E402

from mdistance import spark  # noqa: E402
from mdistance.spark.memory import MemoryBudget, get_worker_memory  # noqa: E402


def test_worker_memory_is_the_executors_divided_by_its_cores():
    assert get_worker_memory({"spark.executor.pyspark.memory": "8g", "spark.executor.cores": "4"}) == 2 << 30


@pytest.mark.parametrize("size", ["2g", "2GB", "2048", "2048m"])
def test_memory_budget_reads_sizes_as_spark_does(size):
    assert MemoryBudget.from_memory(size, None) == MemoryBudget.from_memory(2 << 30, None)


@pytest.mark.parametrize("size", ["plenty", "0g", -1])
def test_memory_budget_rejects_invalid_size(size):
    with pytest.raises(md.SettingError, match="such as '8g'"):
        MemoryBudget.from_memory(size, None)


@pytest.fixture
def limited_session(java):
    """A local session in which each Python worker may map 2 GiB, as with 4g on two cores."""
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.executor.pyspark.memory": "2g",
        "spark.ui.enabled": False,
        "spark.sql.shuffle.partitions": 2,
        "spark.log.level": "OFF",
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    yield session
    session.stop()


def test_recommend_runs_within_the_address_space_limit(limited_session):
    ratings = make_ratings()
    lists = spark.recommend(limited_session.createDataFrame(ratings.to_arrow()), "ridge", 3, predictions=False)
    assert_same_rows(lists, md.Ridge().fit(ratings).recommend(n=3, predictions=False), ["user", "rank"], 1e-6)
