"""External models and reference computations that the evaluation tests share."""

import polars as pl

import mdistance as md

GLOBAL_MEAN = md.External("the mean", predict=lambda train, pairs: [train["rating"].mean()] * len(pairs))


def predict_test_set(algorithm, train, test):
    """Return the predictions of a model that is fitted directly, with the true ratings, as `md.score` takes them."""
    frame = test.to_frame()
    return algorithm.fit(train).predict(frame["user"], frame["item"]).with_columns(frame["rating"])


def drop_cold_start_rows(table):
    return table.filter(pl.col("ranker") != "no history")
