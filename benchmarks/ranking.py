"""Top-10 lists, by `ridge` unless another ranker is named."""

from functools import partial

import mdistance as md
from benchmarks import data, peers
from benchmarks.harness import (
    measure_command,
    time_interleaved,
    time_per_call,
    time_warm,
)
from benchmarks.results import (
    Result,
    check_maximum,
    compare_speed,
    format_memory,
)
from mdistance.model.warm_up import warm_up_service


def _benchmark_published_rankers(config):
    """Time each ranker from a matrix to the top 20 of every user, with the same settings on both sides."""
    import similaripy

    train, _ = data.read_gowalla(config.data_directory)
    matrix = peers.to_csr_matrix(train)
    rp3beta = md.RP3Beta()
    models = {
        md.ItemKNN(): similaripy.cosine,
        rp3beta: partial(similaripy.rp3beta, alpha=rp3beta.alpha, beta=rp3beta.beta),
    }

    def run_similaripy(compute_weights, k):
        model = compute_weights(matrix.T.tocsr(), k=k, verbose=False, format_output="csr")
        similaripy.dot_product(matrix, model, k=20, filter_cols=matrix, verbose=False)

    for ranker, compute_weights in models.items():
        ours, peer = time_interleaved(
            lambda ranker=ranker: ranker.fit(train).recommend(n=20), partial(run_similaripy, compute_weights, ranker.k)
        )
        yield compare_speed(f"{ranker.name}: fit, and everyone's top 20, gowalla", ours, "similaripy", peer, aim=2)


def run_suite(config):
    import similaripy

    warm_up_service(md.Fused())
    for name in "ml-1m", "epinions":
        frame = config.read_shuffled(name)
        ratings = md.read_ratings(frame)
        model = md.Ridge().fit(ratings)
        matrix = peers.to_csr_matrix(ratings)
        cosine = partial(similaripy.cosine, matrix.T.tocsr(), k=100, verbose=False, format_output="csr")
        model.refresh()
        ours, peer_seconds = time_interleaved(
            partial(model.recommend, predictions=False),
            partial(similaripy.dot_product, matrix, cosine().T.tocsr(), k=10, filter_cols=matrix, verbose=False),
        )
        yield compare_speed(f"everyone, no predictions, {name}", ours, "similaripy", peer_seconds, 2)

        users = [(user,) for user in ratings.users.labels.sample(300, seed=0, shuffle=True)]
        # On Epinions, Surprise's kNN would need a 156 GB matrix, so its quickest model stands in.
        peer = "KNNBaseline" if name == "ml-1m" else "BaselineOnly"
        surprise = peers.build_surprise_model(peer).fit(peers.build_surprise_trainset(frame))
        one_list = time_per_call(partial(peers.recommend_with_surprise, surprise), users[:20])
        yield compare_speed(
            f"everyone, with predictions, {name}",
            time_warm(model.recommend),
            f"Surprise {peer}, from 20 users",
            one_list * ratings.n_users,
            500,
        )
        time_per_call(model.recommend, users * 3)
        ours = time_per_call(model.recommend, users)
        yield compare_speed(f"one user, with predictions and reasons, {name}", ours, f"Surprise {peer}", one_list, 200)
        if config.lenskit_python:
            lenskit = peers.run_lenskit(config.lenskit_python, frame, frame[:100], config.work_directory)
            relevance = md.Relevance().fit(ratings)
            time_per_call(relevance.recommend, users * 3)
            for ranker, seconds in ("ridge", ours), ("relevance", time_per_call(relevance.recommend, users)):
                yield compare_speed(f"one user, {ranker}, {name}", seconds, "LensKit ItemKNN", lenskit["one_list"], 5)
    yield from _benchmark_published_rankers(config)
    _, peak = measure_command(
        "recommend", config.data_directory / data.RATING_FILES["epinions"], "-o", config.work_directory / "lists.csv"
    )
    yield Result(
        "peak memory of `recommend` for everyone, epinions",
        format_memory(peak),
        must=check_maximum(peak, 1e9, format_memory),
    )
