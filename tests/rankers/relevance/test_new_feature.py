"""A feature of a new kind needs one module and one line in the registry."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mdistance as md
from mdistance.errors import SettingError
from mdistance.rankers.relevance.features import base
from mdistance.utils.arrays import build_csr
from tests.rankers.relevance import example_feature
from tests.rankers.relevance.example_feature import ActivityExtractor, ActivityFeatures
from tests.rankers.relevance.support import (
    EXAMPLE_FEATURE,
    assert_frames_close,
    get_feature_value,
    get_latest_time,
    register_feature,
)
from tests.tables import make_log_rows

EXAMPLE_COLUMNS = {"activity gap", "today"}


@pytest.fixture
def example_registered(monkeypatch):
    register_feature(monkeypatch, EXAMPLE_FEATURE)


@pytest.fixture
def model(shop, example_registered):
    return md.Relevance().fit(shop)


def test_new_feature_gets_trained_weights(model):
    weights = dict(model.weights.select("signal", "weight").rows())
    assert weights["activity gap"] != 0
    assert weights["today"] != 0.1


def test_new_feature_contributes_to_score(model):
    item, score = model.recommend(7).select("item", "score").row(0)
    explanation = model.why(7, item)
    assert set(explanation.filter(pl.col("contribution") != 0)["signal"]) >= EXAMPLE_COLUMNS
    assert explanation["contribution"].sum() == pytest.approx(score, abs=1e-9)


def test_new_feature_reads_its_fitted_parameters(example_registered):
    rows = [("ann", 1), ("ann", 2), ("ann", 3), ("bob", 1), ("cat", 2), ("cat", 4)]
    events = [
        {"user": user, "item": item, "time": 10**9 + index, "basket": index} for index, (user, item) in enumerate(rows)
    ]
    expected = abs(np.log1p(2) - (np.log1p(3) + np.log1p(1)) / 2)
    assert get_feature_value(md.Relevance().fit(events), "cat", 1, "activity gap") == pytest.approx(expected)


def test_new_feature_is_skipped_where_it_does_not_apply(example_registered):
    weights = md.Relevance().fit([("ann", 1, 5), ("bob", 2, 4)]).weights
    assert EXAMPLE_COLUMNS.isdisjoint(weights["signal"])


def test_new_feature_follows_writes(model, shop):
    initial_count = get_feature_value(model, 2, 50, "today")
    model.rate([{"user": user, "item": 50, "time": get_latest_time(shop), "basket": 1} for user in ("ann", "bob")])
    assert get_feature_value(model, 2, 50, "today") == pytest.approx(initial_count + 2)
    model.unrate([("ann", 50)])
    assert get_feature_value(model, 2, 50, "today") == pytest.approx(initial_count + 1)


def add_new_items(model, time):
    """Add items whose ids sort first, so that saving the model shifts the index of every other item."""
    model.rate([{"user": 1, "item": item, "time": time, "basket": 1} for item in range(-40, 0)])


def test_new_feature_has_zero_parameters_for_new_items(model, shop):
    model.prepare()
    add_new_items(model, get_latest_time(shop))
    expected = np.log1p(get_feature_value(model, 2, 50, "length of history"))
    for item in -40, -1:
        assert get_feature_value(model, 2, item, "activity gap") == pytest.approx(expected)


def test_new_feature_survives_saving_after_item_indices_change(model, shop, tmp_path):
    model.prepare()
    add_new_items(model, get_latest_time(shop))
    model.save(tmp_path / "model")
    assert_frames_close(md.load(tmp_path / "model").recommend(), model.recommend())


class EmbeddingFeature(base.Feature):
    """Has a parameter of each kind, and counts the writes that its extractor is told of."""

    name = "embedding"

    def get_columns(self, config):
        return [base.FeatureColumn(name) for name in ("matrix", "sparse", "unindexed", "writes")]

    def fit_parameters(self, data):
        counts = data.interactions.data.matrix.items.counts
        items = np.flatnonzero(counts).astype(np.uint32)
        return {
            "matrix": np.column_stack([counts, 2 * counts]).astype(np.float32),
            "sparse": build_csr((counts > 0).astype(np.int64), items, 3 * counts[items]),
            "unindexed": base.UnindexedArray(np.array([5, 7])),
        }

    def build_extractor(self, context, parameters):
        return EmbeddingExtractor(parameters)


class EmbeddingExtractor(base.FeatureExtractor):
    def __init__(self, parameters):
        self.parameters = parameters
        self.write_count = 0

    def apply_update(self, update):
        self.write_count += 1

    def compute_features(self, queries, candidates, out):
        out[0] = self.parameters["matrix"][candidates.item, 1]
        out[1] = [self.parameters["sparse"].get_row(item)[1].sum() for item in candidates.item]
        out[2] = self.parameters["unindexed"].values[1]
        out[3] = self.write_count


@pytest.fixture
def embedding_model(monkeypatch):
    register_feature(monkeypatch, f"{__name__}:EmbeddingFeature")
    model = md.Relevance().fit([("ann", 10, 5), ("bob", 10, 4), ("bob", 20, 1), ("cat", 30, 5)])
    model.prepare()
    return model


@pytest.mark.parametrize(("column", "expected"), [("matrix", 4), ("sparse", 6), ("unindexed", 7)])
def test_parameter_of_each_kind_follows_its_item_through_file(embedding_model, tmp_path, column, expected):
    embedding_model.rate([("cat", 1, 5), ("cat", 2, 5)])
    embedding_model.save(tmp_path / "model")
    assert get_feature_value(md.load(tmp_path / "model"), "cat", 10, column) == expected


def test_extractor_is_told_of_writes(embedding_model):
    embedding_model.rate([("ann", 20, 3)])
    initial_count = get_feature_value(embedding_model, "cat", 10, "writes")
    embedding_model.rate([("ann", 20, 4)])
    assert get_feature_value(embedding_model, "cat", 10, "writes") == initial_count + 1


@pytest.mark.parametrize(
    ("attribute", "replacement", "message"),
    [
        ("name", "popularity", "2 features of relevance have the name 'popularity'"),
        ("name", "a:b", "'a:b' must not contain a colon"),
        ("get_columns", lambda self, config: [base.FeatureColumn("likes")], "2 feature columns .* 'likes'"),
        ("get_columns", lambda self, config: [base.FeatureColumn("x", "new")], "'x' has the reason 'new'"),
        ("get_item_statistics", lambda self, config: [base.ItemStatistic("visits", len)], "statistics .* 'visits'"),
        ("fit_parameters", lambda self, data: {"means": np.zeros(999)}, "'means' of the feature 'activity'"),
    ],
    ids=["feature name", "colon", "column name", "reason", "statistic name", "parameter shape"],
)
def test_fit_rejects_invalid_feature(example_registered, monkeypatch, attribute, replacement, message):
    monkeypatch.setattr(ActivityFeatures, attribute, replacement)
    with pytest.raises(SettingError, match=message):
        md.Relevance().fit(make_log_rows(0)).recommend()


def test_fit_rejects_feature_with_nan(example_registered, monkeypatch, shop):
    monkeypatch.setattr(ActivityExtractor, "compute_features", lambda self, queries, candidates, out: out.fill(np.nan))
    with pytest.raises(SettingError, match="'activity gap' has a value that is NaN"):
        md.Relevance().fit(shop).recommend()


_SPARK_SCRIPT = """
import polars as pl
from pyspark.sql import SparkSession
import mdistance.spark

settings = {"spark.ui.enabled": False, "spark.driver.host": "127.0.0.1", "spark.sql.shuffle.partitions": 3}
session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
mdistance.spark.fit(session.read.parquet("events.parquet"), "relevance", "spark.mdist")
session.stop()
"""


@pytest.mark.slow
@pytest.mark.skipif(
    not importlib.util.find_spec("pyspark") or not shutil.which("java"), reason="install PySpark and Java"
)
def test_new_feature_gives_local_values_on_spark(example_registered, shop, tmp_path):
    events = shop.events().select("user", "item", "time", "basket")
    events.write_parquet(tmp_path / "events.parquet")
    # Executors are separate processes, and each runs this module when it starts.
    shutil.copy(example_feature.__file__, tmp_path)
    (tmp_path / "sitecustomize.py").write_text(
        "from mdistance.rankers.relevance import features\n"
        "features.FEATURES.insert(0, 'example_feature:ActivityFeatures')\n"
    )
    python_path = os.pathsep.join([str(tmp_path), str(Path(md.__file__).parent.parent), os.getenv("PYTHONPATH", "")])
    environment = os.environ | {
        "PYTHONPATH": python_path,
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    subprocess.run([sys.executable, "-c", _SPARK_SCRIPT], cwd=tmp_path, env=environment, check=True)

    spark_model = md.load(tmp_path / "spark.mdist")
    local_model = md.Relevance().fit(events)
    assert set(spark_model.weights["signal"]) >= EXAMPLE_COLUMNS
    actual = spark_model.recommend_for([1, 5], 20)
    assert_frame_equal(actual, local_model.recommend_for([1, 5], 20), abs_tol=1e-3)
