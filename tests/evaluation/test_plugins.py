"""Plug-in rankers and rating predictors are evaluated and tuned like built-in ones."""

import numpy as np
import pytest
import scipy.sparse.linalg

import mdistance as md
from mdistance.algorithms import ALGORITHMS
from mdistance.rankers import RANKERS
from tests.evaluation.helpers import predict_test_set

RANKS = [1, 6, 100]
DAMPINGS = [1000.0, 2.0]


class TruncatedSVD(md.Ranker):
    name = "truncated-svd"
    rank: int = md.parameter(20, help="Number of singular vectors.", minimum=1)

    def get_search_space(self):
        return {"rank": RANKS}

    def fit_parameters(self, data):
        return {"item_factors": scipy.sparse.linalg.svds(data.interactions, self.rank, random_state=0)[2].T}

    def score_items(self, parameters, queries):
        return queries.history @ parameters["item_factors"] @ parameters["item_factors"].T


class ItemMean(md.RatingPredictor):
    name = "item-mean"
    damping: float = md.parameter(10.0, help="Number of ratings at the global mean that each item starts with.")

    def get_search_space(self, scale):
        return {"damping": DAMPINGS}

    def fit_parameters(self, data):
        ratings = data.ratings
        counts = np.bincount(ratings.indices, minlength=ratings.shape[1])
        return {"means": (ratings.sum(axis=0) + self.damping * ratings.data.mean()) / (counts + self.damping)}

    def predict_ratings(self, parameters, queries):
        return parameters["means"][queries.items]


@pytest.fixture(autouse=True)
def _register_plugins(monkeypatch):
    """Unlike `md.register`, this is undone after each test."""
    monkeypatch.setitem(RANKERS, TruncatedSVD.name, TruncatedSVD)
    monkeypatch.setitem(ALGORITHMS, ItemMean.name, ItemMean)


def test_plugin_ranker_scores_like_its_recommended_lists(demo):
    ((train, test),) = md.split(demo, latest=0.2)
    lists = TruncatedSVD(rank=6).fit(train).recommend(n=10)
    expected = md.score_lists(lists, test, 10, train)["ndcg"][0]
    assert md.evaluate(train, TruncatedSVD(rank=6), test=test, top=10)["ndcg"][0] == pytest.approx(expected)


def test_tune_selects_the_best_plugin_ranker(demo):
    ndcgs = md.evaluate(demo, md.sweep("truncated-svd", rank=RANKS), top=10, latest=0.2)["ndcg"][: len(RANKS)]
    assert md.tune(demo, "truncated-svd", latest=0.2).rank == RANKS[ndcgs.arg_max()]


def test_validation_searches_the_space_of_a_plugin_ranker(demo):
    ((train, _),) = md.split(demo, latest=0.2)
    expected_rank = md.tune(train, "truncated-svd", latest=0.2).rank
    assert (
        md.evaluate(demo, "truncated-svd", top=10, latest=0.2, validation=True)["chosen"][0] == f"rank={expected_rank}"
    )


def test_plugin_predictor_scores_like_its_predictions(demo):
    train, test = md.split(demo)[0]
    expected = md.score(predict_test_set(ItemMean(), train, test))["rmse"][0]
    assert md.evaluate(train, "item-mean", test=test)["rmse"][0] == pytest.approx(expected)


def test_plugin_predictor_is_evaluated_on_folds_by_default(demo):
    assert md.evaluate(demo, "item-mean")["protocol"][0] == "5 folds (seed 0)"


def test_plugin_predictor_is_ranked_by_its_predictions(demo):
    ((train, test),) = md.split(demo, latest=0.2)
    lists = ItemMean().fit(train).recommend(n=10, rank_by="prediction")
    expected = md.score_lists(lists, test, 10, train)["ndcg"][0]
    table = md.evaluate(train, "item-mean", test=test, top=10, rank_by="prediction")
    assert table.select("ranker", "ndcg").row(0) == ("item-mean", pytest.approx(expected))


def test_tune_selects_the_best_plugin_predictor(demo):
    rmses = md.evaluate(demo, md.sweep("item-mean", damping=DAMPINGS))["rmse"]
    assert md.tune(demo, "item-mean").damping == DAMPINGS[rmses.arg_min()]
