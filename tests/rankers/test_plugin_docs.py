"""The examples in docs/plugins.md, taken from the page."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import mdistance as md
from mdistance.algorithms import ALGORITHMS
from mdistance.rankers import RANKERS
from tests.server_process import run_server

PAGE = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text("utf-8")
SVD_MODULE, SVD_USAGE, MARKOV_MODULE, PREDICTOR_MODULE = re.findall(r"^```py\n(.*?)^```", PAGE, re.S | re.M)
EVALUATE_COMMAND, FIT_COMMAND, SERVE_COMMAND = (
    shlex.split(line) for line in re.findall(r"^mdistance (.*)", PAGE, re.M)
)


@pytest.fixture(autouse=True)
def _create_plugin_directory(tmp_path, monkeypatch):
    (tmp_path / "my_rankers.py").write_text(SVD_MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("MDISTANCE_PLUGINS", "my_rankers")
    with mock.patch.dict(RANKERS):
        yield
    sys.modules.pop("my_rankers", None)


@pytest.fixture
def svd_class():
    return runpy.run_path("my_rankers.py")["TruncatedSVD"]


@pytest.fixture
def usage_variables():
    variables = {}
    exec(SVD_USAGE, variables)
    return variables


def run_command(*arguments):
    process = subprocess.run([sys.executable, "-m", "mdistance", *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_svd_scores_equal_dense_projection(svd_class, demo):
    likes = (demo.to_scipy()[0].toarray() >= 4).astype(float)
    factors = np.linalg.svd(likes, full_matrices=False)[2][:8]
    expected = dict(zip(demo.items.labels, likes[0] @ factors.T @ factors, strict=True))
    rows = svd_class(8).fit(demo).recommend(demo.users.labels[0], len(expected), repeats="allow", predictions=False)
    assert dict(rows.select("item", "score").rows()) == pytest.approx(expected, abs=1e-8)


def test_svd_beats_popularity(usage_variables):
    svd_ndcg, popularity_ndcg = usage_variables["table"]["ndcg"][:2]
    assert svd_ndcg > popularity_ndcg


def test_svd_is_tuned(usage_variables):
    assert usage_variables["best"].rank == 8


def test_svd_lists_survive_save_and_load(usage_variables):
    assert_frame_equal(usage_variables["loaded"].recommend(), usage_variables["model"].recommend())


def test_svd_personalizes_new_user_without_refresh(svd_class, demo):
    model = svd_class(8).fit(demo)
    assert set(model.recommend("ann")["source"]) == {"popularity"}
    model.rate([("ann", 3, 5)])
    assert model.recommend("ann")["item"].equals(model.recommend_for({3: 5})["item"])
    assert set(model.recommend("ann")["source"]) == {"truncated-svd"}


def test_svd_ranks_new_item_after_refresh(svd_class, demo):
    model = svd_class(8).fit(demo)
    model.recommend(1)
    model.rate([(2, "new item", 5)])
    assert model.recommend(1, candidates=["new item"])["source"].to_list() == ["popularity"]
    model.refresh()
    assert model.recommend(1, candidates=["new item"])["source"].to_list() == ["truncated-svd"]


def test_load_names_missing_plugin(svd_class, demo):
    svd_class(8).fit(demo).save("svd.mdist")
    del RANKERS["truncated-svd"]
    with pytest.raises(md.StorageError, match=r"'truncated-svd' is not part of mdistance.*MDISTANCE_PLUGINS"):
        md.load("svd.mdist")


@pytest.mark.slow
def test_svd_is_swept_on_command_line():
    rows = json.loads(run_command(*EVALUATE_COMMAND, "--format", "json"))
    assert [row["ranker"] for row in rows[:2]] == ["truncated-svd rank=4", "truncated-svd rank=8"]


@pytest.mark.slow
def test_svd_is_served_with_writes_and_after_restart(svd_class, demo):
    def get_list(client, user):
        return [(int(row["item"]), row["source"]) for row in client.get(f"/recommendations?user={user}").json()]

    model = svd_class(8).fit(demo)
    expected = model.recommend(1).select("item", "source").rows()
    expected_for_new_user = model.recommend_for({3: 5}).select("item", "source").rows()
    run_command(*FIT_COMMAND)
    with run_server(*SERVE_COMMAND[1:]) as client:
        assert get_list(client, 1) == expected
        client.post("/ratings", json=[{"user": 9001, "item": 3, "rating": 5}]).raise_for_status()
        assert get_list(client, 9001) == expected_for_new_user
    with run_server("--store", "svd.db") as client:
        assert {source for _, source in get_list(client, 9001)} == {"truncated-svd"}


def test_markov_chain_counts_transitions_from_latest_basket():
    variables = {"__name__": "markov"}
    exec(MARKOV_MODULE, variables)
    histories = {"ann": "abc", "bob": "abd", "cy": "bd", "dee": "ab"}
    rows = [
        {"user": user, "item": item, "event": "purchase", "time": f"2024-01-0{day}"}
        for user, items in histories.items()
        for day, item in enumerate(items, start=1)
    ]
    lists = variables["NextBasket"]().fit(rows).recommend(["dee", "unknown"], 2)
    assert lists.filter(source="next-basket").select("user", "item", "score").rows() == [
        ("dee", "d", 2),
        ("dee", "c", 1),
    ]


@pytest.mark.slow
def test_rating_predictor_is_saved_and_served(demo):
    Path("my_rankers.py").write_text(PREDICTOR_MODULE)
    with mock.patch.dict(ALGORITHMS):
        model = md.Model(runpy.run_path("my_rankers.py")["ResidualSVD"](), demo, ranker="popularity")
        model.save("svd.mdist")
    with run_server("svd.mdist", "--store", "svd.db") as client:
        predictions = [row["prediction"] for row in client.get("/recommendations?user=1").json()]
    assert predictions == pytest.approx(model.recommend(1)["prediction"].to_list())
