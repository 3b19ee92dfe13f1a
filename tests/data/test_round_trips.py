"""Every field of every event survives saving, pickling, importing, exporting and live updates."""

import pickle

import pytest
from click.testing import CliRunner
from hypothesis import given, settings

import mdistance as md
from mdistance.cli.main import cli
from tests.data.test_events import get_pair_values
from tests.tables import generate_logs

LISTS = "1 30 10 30 20\n2 20 10\n"
LISTS_FLAGS = ("--layout", "lists", "--ordered")
ORDERED_EVENTS = [(1, 30, 1), (1, 10, 2), (1, 30, 3), (1, 20, 4), (2, 20, 1), (2, 10, 2)]


def run_command(*arguments):
    """Run a command and return its standard error. Hypothesis tests cannot use the function-scoped `run` fixture."""
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stderr


def assert_logs_equal(actual, expected):
    assert actual.events().equals(expected.events())
    assert get_pair_values(actual) == get_pair_values(expected)


@given(rows=generate_logs())
@settings(max_examples=12)
def test_log_survives_pickling(rows):
    ratings = md.read_ratings(rows)
    assert_logs_equal(pickle.loads(pickle.dumps(ratings)), ratings)


@given(rows=generate_logs())
@settings(max_examples=12)
def test_log_survives_parquet(rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet") / "log.parquet"
    ratings = md.read_ratings(rows)
    ratings.events().write_parquet(path)
    assert_logs_equal(md.read_ratings(path), ratings)


@given(rows=generate_logs())
@settings(max_examples=12)
def test_log_survives_fit_and_save(rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    ratings = md.read_ratings(rows)
    model = md.Relevance().fit(ratings)
    model.save(path)
    assert_logs_equal(model.ratings, ratings)
    assert_logs_equal(md.load(path).ratings, ratings)


@given(rows=generate_logs())
@settings(max_examples=12)
def test_log_survives_live_update(rows):
    ratings = md.read_ratings(rows)
    model = md.Relevance().fit(rows[-1:])
    model.rate(ratings)
    assert_logs_equal(model.ratings, ratings)


@given(rows=generate_logs())
@settings(max_examples=12)
def test_log_survives_import_and_export(rows, tmp_path_factory):
    directory = tmp_path_factory.mktemp("store")
    store = directory / "shop.db"
    ratings = md.read_ratings(rows)
    ratings.events().write_parquet(directory / "log.parquet")
    run_command("import", directory / "log.parquet", "--store", store)
    run_command("export", store, "-o", directory / "export.csv")
    assert " 0 were new" in run_command("import", directory / "export.csv", "--store", store)
    assert_logs_equal(md.read_ratings(store), ratings)
    assert_logs_equal(md.read_ratings(directory / "export.csv"), ratings)


@pytest.fixture
def ordered_ratings(write):
    return md.read_ratings(write(LISTS), layout="lists", ordered=True)


@pytest.fixture
def ordered_model(run, write, tmp_path):
    run("fit", write(LISTS), *LISTS_FLAGS, "-o", tmp_path / "model")
    return md.load(tmp_path / "model")


def test_event_order_numbers_rows_within_user(ordered_ratings):
    assert ordered_ratings.events().rows() == ORDERED_EVENTS


def test_event_order_survives_model_file(ordered_model, ordered_ratings):
    assert ordered_model.ratings.events().equals(ordered_ratings.events())


def test_event_order_survives_repeated_import(ordered_ratings, run, write, tmp_path):
    for _ in range(2):
        run("import", write(LISTS), *LISTS_FLAGS, "--store", tmp_path / "shop.db")
    run("export", tmp_path / "shop.db", "-o", tmp_path / "export.csv")
    assert md.read_ratings(tmp_path / "export.csv").events().equals(ordered_ratings.events())


def test_event_order_continues_in_live_update(ordered_model):
    ordered_model.rate([(2, 30), (3, 10), (2, 20)])
    assert ordered_model.ratings.events().rows()[4:] == [(2, 20, 1), (2, 10, 2), (2, 30, 3), (2, 20, 4), (3, 10, 1)]


def test_superseded_ratings_survive_model_file(tmp_path):
    latest_x = ("a", "x", 5.0, 300.0)
    earlier_x = ("a", "x", 1.0, 100.0)
    undated_y = ("a", "y", 3.0, None)
    latest_y = ("a", "y", 4.0, 200.0)
    only_y = ("b", "y", 2.0, None)
    md.MBR().fit([latest_x, earlier_x, undated_y, latest_y, only_y]).save(tmp_path / "model")
    ratings = md.load(tmp_path / "model").ratings
    assert ratings.events().rows() == [undated_y, earlier_x, latest_y, latest_x, only_y]
    assert ratings.to_frame().rows() == [latest_x, latest_y, only_y]
    assert ratings.to_frame(time=False).columns == ["user", "item", "rating"]
    assert ratings.scale == (2, 5)
