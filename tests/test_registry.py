"""Registering models from outside the package, and the import structure that this relies on."""

import json
import os
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

import mdistance as md
from mdistance.rankers import RANKERS
from tests.reference.algorithms import get_co_ratings, get_other_ratings
from tests.server_process import run_server

PLUGIN_MODULE = '''
from typing import NamedTuple

import numpy as np

import mdistance as md
from mdistance.algorithms.neighborhood_engine import NeighborhoodEngine
from mdistance.neighborhood import similarities
from mdistance.neighborhood.sweep_plan import NeighborConfig


class OverlapSimilarity(NamedTuple):
    power: float


@similarities.weight_neighbor.register
def weight_neighbor(similarity: OverlapSimilarity, table, context, pair_totals, neighbor, rating, score, aggregation):
    weight = pair_totals[0] ** similarity.power
    return weight * rating, weight


class OverlapProvider(similarities.SimilarityProvider):
    def __init__(self, power):
        self.power = power

    def build_similarity(self):
        return OverlapSimilarity(self.power)


@md.register
class Overlap(md.Algorithm):
    """The mean of the user's ratings, each weighted by a power of the raters that its item shares with the target."""

    name = "overlap"
    default_fallback = "midpoint"
    power: float = md.parameter(1.0, help="The exponent of the number of shared raters.", above=0)

    @classmethod
    def build_engine(cls, matrix, algorithms):
        provider = OverlapProvider(algorithms[0].power)
        return NeighborhoodEngine(matrix, "item", provider, [NeighborConfig()] * len(algorithms))


@md.register
class BestRated(md.Ranker):
    """The same list for every user, by each item's damped mean rating."""

    name = "best-rated"
    damping: float = md.parameter(10.0, help="The number of zeros that each item starts with.", above=0)

    def fit_parameters(self, data):
        counts = np.diff(data.ratings.tocsc().indptr)
        return {"means": data.ratings.sum(axis=0) / (counts + self.damping)}

    def score_items(self, parameters, queries):
        return np.tile(parameters["means"], (len(queries), 1))
'''
RATINGS = {
    (1, "a"): 5,
    (1, "b"): 3,
    (1, "c"): 1,
    (2, "a"): 4,
    (2, "b"): 2,
    (2, "d"): 4,
    (3, "c"): 2,
    (3, "d"): 5,
    (3, "e"): 3,
}
ROWS = [(*pair, rating) for pair, rating in RATINGS.items()]
SCALE_MIDPOINT = 3


@pytest.fixture
def plugin_directory(tmp_path, monkeypatch):
    (tmp_path / "custom_models.py").write_text(PLUGIN_MODULE)
    (tmp_path / "ratings.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in ROWS))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("MDISTANCE_PLUGINS", "custom_models")


def run_json_command(command):
    process = subprocess.run([sys.executable, "-m", "mdistance", *command.split()], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout or "null")


def predict_overlap(table, user, item, power):
    weights = {
        neighbor: len(get_co_ratings(table, item, neighbor)) ** power
        for neighbor in get_other_ratings(table, user, item)
    }
    if not any(weights.values()):
        return SCALE_MIDPOINT
    return sum(table[user, neighbor] * weight for neighbor, weight in weights.items()) / sum(weights.values())


def compute_leave_one_out_mae(power):
    errors = []
    for pair, rating in RATINGS.items():
        training_table = {key: value for key, value in RATINGS.items() if key != pair}
        errors.append(abs(predict_overlap(training_table, *pair, power) - rating))
    return sum(errors) / len(errors)


def assert_is_first_users_list(rows):
    assert [(row["item"], row["score"], row["prediction"], row["source"]) for row in rows] == [
        ("d", 9 / 3, pytest.approx(predict_overlap(RATINGS, 1, "d", 2)), "best-rated"),
        ("e", 3 / 2, pytest.approx(predict_overlap(RATINGS, 1, "e", 2)), "best-rated"),
    ]


@pytest.mark.slow
def test_custom_similarity_is_swept_with_leave_one_out(plugin_directory):
    rows = run_json_command("evaluate ratings.csv --model overlap --power 1,2 --format json")
    assert [row["mae"] for row in rows] == pytest.approx([compute_leave_one_out_mae(1), compute_leave_one_out_mae(2)])
    # A process without the plug-in could not read a kernel cache that referred to its types.
    assert len(md.evaluate(ROWS, "knn")) == 1


@pytest.mark.slow
def test_custom_models_are_saved_loaded_and_served(plugin_directory):
    run_json_command("fit ratings.csv --model overlap --power 2 --rank-by best-rated --damping 1 -o custom.mdist")
    assert_is_first_users_list(run_json_command("recommend custom.mdist --user 1 --format json"))
    for arguments in ["custom.mdist"], []:  # The second server starts from the store alone.
        with run_server(*arguments, "--store", "custom.db") as client:
            assert_is_first_users_list(client.get("/recommendations?user=1").json())
            client.post("/ratings", json=[{"user": 4, "item": "new", "rating": 3}]).raise_for_status()
            assert client.get("/recommendations?user=1").json()[2]["item"] == "new"
            client.delete("/ratings?user=4&all=true")
    with pytest.raises(md.StorageError, match=r"'overlap' is not part of mdistance.*MDISTANCE_PLUGINS"):
        md.load("custom.mdist")


def test_save_rejects_unregistered_class(tmp_path):
    class Unregistered(md.MBR):
        pass

    with pytest.raises(md.SettingError, match=r"md\.register"):
        Unregistered().fit(ROWS).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["ease", "knn", "trending", "Upper", None])
def test_register_rejects_unavailable_name(name):
    with pytest.raises(md.SettingError, match="a `name` of its own"):
        md.register(type("Copy", (md.EASE,), {"name": name}))


def test_register_replaces_redefined_class(monkeypatch):
    monkeypatch.setitem(RANKERS, "copy", type("Copy", (md.EASE,), {"name": "copy"}))
    redefined_class = md.register(type("Copy", (md.EASE,), {"name": "copy"}))
    assert RANKERS["copy"] is redefined_class


@pytest.mark.slow
def test_imports_have_no_cycle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    grimp = pytest.importorskip("grimp", reason="install the extra 'lint' to check the imports")
    graph = grimp.build_graph("mdistance", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100  # A cycle raises an error that names it.
