"""The commands `export` and `split`."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse

import mdistance as md
from tests.cli.helpers import run_json


@pytest.fixture
def fold_results(run, tmp_path):
    """For each of two folds that `split` wrote: its number, a model of its training set, and its test set."""
    run("split", "demo", "--folds", 2, "-o", tmp_path / "folds")
    results = []
    for fold in 1, 2:
        directory = tmp_path / "folds" / f"fold-{fold}"
        model = md.MBR().fit(pl.read_csv(directory / "train.csv"), ranker="ridge")
        results.append((fold, model, pl.read_csv(directory / "test.csv")))
    return results


@pytest.fixture
def list_arguments(fold_results, tmp_path):
    """Arguments with which `evaluate` compares `ridge` with the same lists from a file, in reverse row order."""
    lists = [
        model.recommend(n=5).select("item", "user", "score", Fold=fold).reverse() for fold, model, _ in fold_results
    ]
    pl.concat(lists).write_parquet(tmp_path / "lists.parquet")
    return ["--top", 5, "--rank-by", "ridge", "--lists", f"mine={tmp_path}/lists.parquet"]


def test_split_prints_options_for_evaluate(run, tmp_path):
    assert "--folds 2" in run("split", "demo", "--folds", 2, "-o", tmp_path).stderr


def test_predictions_on_written_folds_score_like_built_in_model(run, fold_results, tmp_path):
    predictions = [
        model.predict(test["user"], test["item"]).with_columns(test["rating"]) for _, model, test in fold_results
    ]
    pl.concat(predictions).write_csv(tmp_path / "predicted.csv", separator=";")
    built_in, external = run_json(
        run, "evaluate", "demo", "--folds", 2, "--model", "mbr", "--predicted", f"mine={tmp_path}/predicted.csv"
    )
    assert external["model"] == "mine"
    assert external["rmse"] == pytest.approx(built_in["rmse"])


def test_lists_on_written_folds_score_like_built_in_ranker(run, list_arguments, tmp_path):
    per_user_path = tmp_path / "users.csv"
    built_in, external, *_ = run_json(
        run, "evaluate", "demo", "--folds", 2, *list_arguments, "--per-user", per_user_path
    )
    assert external["ndcg"] == pytest.approx(built_in["ndcg"], abs=1e-3)
    assert len(pl.read_csv(per_user_path).filter(ranker="mine")) == external["lists"]


def test_lists_for_other_fold_count_are_rejected(run, list_arguments):
    assert "2 of 3 splits" in run("evaluate", "demo", "--folds", 3, *list_arguments, status=2).stderr


def test_split_rejects_nonempty_directory(run, write, tmp_path):
    write("", "old.csv")
    assert "in use" in run("split", "demo", "-o", tmp_path, status=2).stderr


def test_lists_from_a_validated_split_tie_with_the_same_ranker(run, tmp_path):
    run("split", "demo-shop", "--last", 1, "--validation", "-o", tmp_path)
    run("recommend", tmp_path / "train.csv", "--rank-by", "ridge", "-o", tmp_path / "lists.csv")
    options = ["--last", 1, "--top", 10, "--rank-by", "ridge", "--lists", f"mine={tmp_path / 'lists.csv'}"]
    run("evaluate", "demo-shop", *options, "-o", tmp_path / "table.csv")
    built_in, external = pl.read_csv(tmp_path / "table.csv").select("ndcg", "coverage", "novelty").rows()[:2]
    assert external == pytest.approx(built_in)


def test_split_matrices_sum_to_all_ratings(run, demo, tmp_path):
    run("split", "demo", "--last", 2, "--validation", "--format", "npz", "-o", tmp_path)
    names = ("validation/train", "validation/test", "test")
    total = sum(scipy.sparse.load_npz(tmp_path / f"{name}.npz") for name in names).tocoo()
    ids = np.load(tmp_path / "test.npz")
    rows = list(zip(ids["users"][total.row], ids["items"][total.col], total.data, strict=True))
    assert rows == demo.to_frame(time=False).rows()


def test_export_lists_orders_items_by_time_and_applies_returns(run, write):
    log = write("user,item,time,quantity\n1,b,2024-01-02,1\n1,c,2024-01-01,1\n2,b,2024-01-03,1\n2,b,2024-01-04,-1\n")
    assert run("export", log, "--format", "lists").stdout == "1 c b\n"


def test_export_lists_rejects_id_with_space(run, write):
    assert "Write CSV" in run("export", write("user,item,rating\n1,a b,3\n"), "--format", "lists", status=2).stderr
