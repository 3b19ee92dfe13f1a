"""A researcher's jobs: the learned rating models against their peers, and scoring lists."""

import time
from functools import cache, partial

import numpy as np
import scipy.sparse

import mdistance as md
from benchmarks import data, peers
from benchmarks.harness import (
    time_once,
    time_warm,
)
from benchmarks.results import (
    compare_speed,
    compare_time,
)

_SWEEPS = (5, 10, 20, 50, 100, 200, 400, 800)


def _predict_with_myfm(train, test):
    """Fit the same model as `mf` by the same method, with the same rank and number of sweeps."""
    import myfm

    defaults = md.MF()
    users = max(train["user"].max(), test["user"].max()) + 1
    width = users + max(train["item"].max(), test["item"].max()) + 1

    def encode_one_hot(frame):
        columns = np.column_stack([frame["user"], users + frame["item"]]).ravel()
        return scipy.sparse.csr_matrix(
            (np.ones(len(columns)), columns, np.arange(0, len(columns) + 1, 2)), (len(frame), width)
        )

    model = myfm.MyFMRegressor(defaults.rank).fit(
        encode_one_hot(train), train["rating"].to_numpy(), n_iter=defaults.sweeps, group_shapes=[users, width - users]
    )
    return model.predict(encode_one_hot(test))


def _benchmark_trained_models(directory, name):
    import surprise

    train, test = data.read_reference_split(directory, name)
    ratings = md.read_ratings(train)
    trainset = peers.build_surprise_trainset(train)
    testset = test.rows()

    def compute_rmse(predictions):
        return md.score({"rating": test["rating"], "prediction": predictions})["rmse"].item()

    def predict_with_svd():
        return [prediction.est for prediction in surprise.SVD(random_state=0).fit(trainset).test(testset)]

    def fit_and_predict(model):
        return model.fit(ratings).predict(test["user"], test["item"])["prediction"]

    def measure_job(job):
        start_time = time.perf_counter()
        return compute_rmse(job()), time.perf_counter() - start_time

    fit_and_predict(md.MF(sweeps=1))
    measure_mf = cache(lambda sweeps: measure_job(partial(fit_and_predict, md.MF(sweeps=sweeps))))
    for peer, job in ("Surprise SVD", predict_with_svd), ("myFM", partial(_predict_with_myfm, train, test)):
        peer_rmse, seconds = measure_job(job)
        default_mf = measure_mf(md.MF().sweeps)
        yield compare_speed(
            f"`mf`: fit and predict, for an RMSE of {default_mf[0]:.4f}, {name}", default_mf[1], peer, seconds, aim=2
        )
        sweep_count = next((sweeps for sweeps in _SWEEPS if measure_mf(sweeps)[0] <= peer_rmse), None)
        seconds_to_match = np.inf if sweep_count is None else measure_mf(sweep_count)[1]
        yield compare_speed(
            f"`mf`: reach that peer's {peer_rmse:.4f}, in {sweep_count} sweeps, {name}",
            seconds_to_match,
            peer,
            seconds,
            2,
        )
    stack = time_warm(partial(fit_and_predict, md.Stack()), 0.1)
    neighbours = time_once(lambda: peers.build_surprise_model("KNNBaseline").fit(trainset).test(testset))
    yield compare_speed(f"`stack`: fit and predict, {name}", stack, "Surprise KNNBaseline", neighbours, 2)


def _benchmark_scoring(directory):
    from implicit.evaluation import ranking_metrics_at_k

    train, test = data.read_gowalla(directory)
    model = md.Ridge().fit(train)
    als = peers.build_implicit_als()
    lists = model.recommend(n=20).select("user", "rank", "item")
    als.iterations = 1
    ours = time_warm(partial(md.score_lists, lists, test, 20, train), 0.1)
    yield compare_time(
        "`score_lists`, gowalla", ours, "making them with `ridge`", time_warm(partial(model.recommend, n=20), 0.1), 1
    )
    train_matrix = peers.to_csr_matrix(train)
    test_matrix = scipy.sparse.csr_matrix(test.to_scipy(train)[0])
    als.fit(train_matrix, show_progress=False)
    peer_seconds = time_once(
        partial(ranking_metrics_at_k, als, train_matrix, test_matrix, 20, show_progress=False, num_threads=0)
    )
    yield compare_speed(
        "`score_lists`, gowalla", ours, "implicit's `ranking_metrics_at_k`, which also lists", peer_seconds, 2
    )


def run_suite(config):
    yield from _benchmark_scoring(config.data_directory)
    yield from _benchmark_trained_models(config.data_directory, "ml-1m")
