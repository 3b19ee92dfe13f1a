"""The commands `fit`, `predict` and `explain`, and commands on a saved model."""

import json
import subprocess

import pytest
from click.testing import CliRunner

import mdistance as md
from mdistance.cli.main import cli
from tests.cli.helpers import COMMAND, run_json


@pytest.fixture(scope="module")
def tuned_model_path(demo, tmp_path_factory):
    """A model that `fit --tune` saved. Its data file has been deleted."""
    directory = tmp_path_factory.mktemp("fit")
    data_path = directory / "ratings.csv"
    titles_path = directory / "titles.csv"
    model_path = directory / "shop.mdist"
    demo.to_frame().write_csv(data_path)
    titles_path.write_text("id,name\n3,Three\n")
    arguments = [
        "fit",
        data_path,
        "-o",
        model_path,
        "--titles",
        titles_path,
        "--model",
        "cknn",
        "--tune",
        "--k",
        "1,20",
    ]
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    data_path.unlink()
    return model_path


@pytest.fixture(scope="module")
def expected_model(demo):
    """The model that `tuned_model_path` should hold."""
    return md.CKNN(k=20).fit(md.read_ratings(demo, titles={3: "Three"}))


@pytest.fixture
def saved_path(tuned_model_path, monkeypatch):
    """`tuned_model_path`, in a process in which fitting the ranker fails."""
    monkeypatch.setattr(md.Relevance, "fit_local", None)
    return tuned_model_path


@pytest.mark.slow
def test_saved_model_recommends_in_new_process(tuned_model_path, expected_model):
    command = [*COMMAND, "recommend", tuned_model_path, "--user", "5", "--format", "json"]
    result = subprocess.run(command, capture_output=True, check=True)
    assert json.loads(result.stdout) == expected_model.recommend(5).to_dicts()


def test_saved_model_recommends_without_fitting(run, saved_path):
    assert "you liked" in run("recommend", saved_path, "--user", 5).stdout


def test_saved_model_predicts_file_of_pairs(run, saved_path, expected_model, write):
    rows = run_json(run, "predict", saved_path, "--pairs", write("item,user\n3,5\nx,5\n3,5\n"))
    assert rows == expected_model.predict(5, [3, "x", 3]).to_dicts()


def test_saved_model_lists_similar_items(run, saved_path, expected_model):
    assert run_json(run, "similar", saved_path, "--item", 3) == expected_model.similar(3).to_dicts()


def test_explain_contributions_sum_to_prediction(run, saved_path, expected_model):
    rows = run_json(run, "explain", saved_path, "--user", 5, "--item", 3)
    assert sum(row["contribution"] for row in rows) == pytest.approx(expected_model.predict_one(5, 3).prediction)


def test_saved_model_rejects_fit_option(run, saved_path):
    result = run("predict", saved_path, "--user", 5, "--item", 3, "--k", 2, status=2)
    assert "already fitted, so --k cannot apply" in result.stderr


def get_command_list(run, *arguments):
    return run_json(run, "recommend", *arguments, "--user", 5, "--repeats", "allow")


def get_library_list(demo, algorithm, ranker):
    return algorithm.fit(demo, ranker=ranker).recommend(5, repeats="allow").to_dicts()


@pytest.mark.parametrize(
    ("arguments", "algorithm", "ranker"),
    [("--k 3", md.Fused(k=3), md.Relevance()), ("--rank-by item-knn --k 3", md.Fused(), md.ItemKNN(k=3))],
)
def test_shared_parameter_goes_to_component_that_is_named(run, demo, arguments, algorithm, ranker):
    assert get_command_list(run, "demo", *arguments.split()) == get_library_list(demo, algorithm, ranker)


@pytest.mark.parametrize(
    ("arguments", "ranker"), [("", md.ItemKNN(k=3)), ("--rank-by own --half-life 90d", md.OwnItems("90d"))]
)
def test_saved_ranker_is_used_unless_rank_by_is_given(run, demo, tmp_path, arguments, ranker):
    run("fit", "demo", "--rank-by", "item-knn", "--k", 3, "-o", tmp_path / "model")
    assert get_command_list(run, tmp_path / "model", *arguments.split()) == get_library_list(demo, md.Fused(), ranker)


def test_fit_tune_saves_best_ranker(run, tmp_path):
    run("fit", "demo", "--rank-by", "ease", "--penalty", "0.001,100", "--tune", "-o", tmp_path / "model")
    assert md.load(tmp_path / "model").ranker == md.EASE(100)


def test_predict_rejects_at_with_spark(run):
    result = run("predict", "demo", "--user", 1, "--item", 1, "--at", "2024-01-01", "--spark", "local", status=2)
    assert "--at is only for stack" in result.stderr
