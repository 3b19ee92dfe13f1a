"""The commands with --spark."""

import json
import os
import subprocess
import sys

import polars as pl
import pytest

import mdistance as md
from tests.spark.helpers import assert_same_rows, make_ratings, require_pyspark

require_pyspark()

RATINGS = make_ratings()


@pytest.fixture
def data_path(tmp_path):
    RATINGS.write_parquet(tmp_path / "ratings.parquet")
    return tmp_path / "ratings.parquet"


def run_on_spark(*arguments):
    """Run a command in a new process that inherits no Spark configuration, and return its standard output."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYSPARK", "SPARK_"))}
    command = [sys.executable, "-m", "mdistance", *arguments, "--spark", "local[2]"]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_evaluate_command_equals_local(java, data_path):
    (row,) = json.loads(run_on_spark("evaluate", data_path, "--model", "mbr", "--format", "json"))
    assert row["mae"] == pytest.approx(md.evaluate(RATINGS, "mbr")["mae"][0])


def test_predict_command_equals_local(java, data_path, tmp_path):
    run_on_spark("predict", data_path, "--model", "mbr", "--pairs", data_path, "-o", tmp_path / "predictions")
    expected = md.MBR().fit(RATINGS).predict(RATINGS["user"], RATINGS["item"])
    assert_same_rows(pl.read_parquet(tmp_path / "predictions/*.parquet"), expected, ["user", "item"])


def test_recommend_command_equals_local(java, data_path, tmp_path):
    run_on_spark("recommend", data_path, "--model", "mbr", "-o", tmp_path / "lists")
    expected = md.MBR().fit(RATINGS).recommend()
    assert_same_rows(pl.read_parquet(tmp_path / "lists/*.parquet"), expected, ["user", "rank"])


def test_recommend_command_rejects_an_existing_output(run, data_path):
    assert "exists" in run("recommend", data_path, "-o", data_path, "--spark", "local[2]", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--folds", "3"], "--folds is not available"),
        (["--encoding", "utf-8"], "--encoding is not available"),
        (["--ordered"], "no order on Spark"),
    ],
)
def test_evaluate_command_rejects_local_only_option(run, data_path, arguments, message):
    assert message in run("evaluate", data_path, *arguments, "--spark", "local[2]", status=2).stderr


def test_evaluate_command_reports_missing_java(run, data_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("JAVA_HOME", "")
    assert "needs Java 17" in run("evaluate", data_path, "--spark", "local[2]", status=2).stderr
