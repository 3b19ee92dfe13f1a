"""Runs kernels once on a tiny data set, so that no real request pays for compiling or loading them."""

import numpy as np
import polars as pl

from mdistance.algorithms import Algorithm, Baseline, RatingPredictor
from mdistance.algorithms.predictor import MAX_ONLINE_QUERIES, fit_predictor
from mdistance.data.events import EventLog
from mdistance.data.id_map import IdMap
from mdistance.data.matrix import RatingMatrix
from mdistance.data.ratings import Ratings
from mdistance.data.scale import Scale
from mdistance.data.training_data import Parameters
from mdistance.io.loading import read_ratings
from mdistance.model.model import Model
from mdistance.rankers import Ranker
from mdistance.rankers.base import REPEATS
from mdistance.rankers.queries import QueryBatch
from mdistance.utils.arrays import build_csr

_UNKNOWN_ID = 7


class _ConstantRanker(Ranker):
    """Stands in for a plug-in ranker, so that the kernels which select a plug-in's top items are run."""

    name = "constant"

    def score_items(self, parameters: Parameters, queries: QueryBatch) -> np.ndarray:
        return np.ones(queries.history.shape)


def build_tiny_ratings() -> Ratings:
    """Return four timestamped ratings: user 0 has items 0 and 1, and user 1 has items 0 and 2."""
    rows = build_csr(np.array([2, 2, 0]), np.array([0, 1, 0, 2], np.uint32), np.array([5.0, 4.0, 5.0, 5.0]))
    log = EventLog(rows, {"time": np.zeros(4)})
    return Ratings(IdMap(pl.Series([0, 1])), IdMap(pl.Series([0, 1, 2])), log, Scale(1.0, 5.0), scale_declared=True)


def warm_up_service(algorithm: Algorithm, ranker: Ranker | None = None) -> None:
    """Run every kernel that a typical request to the service can reach.

    A plug-in is not run, since it may be unable to fit four ratings, as a factorisation of rank 20 is.
    """
    if isinstance(algorithm, RatingPredictor):
        algorithm = Baseline()
    if ranker is not None and type(ranker).fit_local is Ranker.fit_local:
        ranker = _ConstantRanker()
    model = Model(algorithm, build_tiny_ratings(), ranker=ranker)
    for repeats in REPEATS:
        model.recommend_rows(0, repeats=repeats)
    model.recommend_rows(0, rank_by="prediction")
    model.recommend_rows(ratings={0: 5.0})
    model.rate([(0, 0, 4.0)])
    model.predict([0] * (MAX_ONLINE_QUERIES + 1), 2)  # Enough pairs for the batch kernels.
    model.explain(0, 2)
    model.explain(_UNKNOWN_ID, _UNKNOWN_ID)
    model.similar(0)
    model.why(0, 2)
    model.refresh()

    ratings = build_tiny_ratings()
    fit_predictor(ratings, RatingMatrix(ratings), [algorithm]).engine.warm_up()
    read_ratings({"user": [0, 0], "item": [0, 0], "quantity": [2, -1]})  # The kernel that applies returns.
