"""`fused` against the most accurate peers: fit on four fifths, and predict the rest."""

import mdistance as md
from benchmarks import data, peers
from benchmarks.harness import (
    run_isolated,
    time_once,
    time_per_call,
    time_warm,
)
from benchmarks.results import (
    Result,
    check_maximum,
    compare_speed,
    format_duration,
    format_memory,
)

_CALL_COUNT = 5000


def _time_fused(train, test):
    ratings = md.read_ratings(train)
    return time_warm(lambda: md.Fused().fit(ratings).predict(test["user"], test["item"]))


def _time_surprise(train, test, queries):
    model = peers.build_surprise_model("KNNBaseline")
    trainset = peers.build_surprise_trainset(train)
    testset = test.rows()
    return time_once(lambda: model.fit(trainset).test(testset)), time_per_call(model.predict, queries)


def run_suite(config):
    for name in "ml-100k", "ml-1m":
        train, test = data.read_reference_split(config.data_directory, name)
        queries = test.sample(_CALL_COUNT, seed=0, shuffle=True).select("user", "item").rows()
        (ours, our_peak) = run_isolated(_time_fused, train, test)
        ((surprise_seconds, surprise_call_seconds), surprise_peak) = run_isolated(_time_surprise, train, test, queries)
        yield compare_speed(f"fit and predict, {name}", ours, "Surprise KNNBaseline", surprise_seconds, 40, 100)
        peaks = {"Surprise": surprise_peak}
        if config.lenskit_python:
            lenskit = peers.run_lenskit(config.lenskit_python, train, test, config.work_directory)
            peaks["LensKit"] = lenskit["peak"]
            yield compare_speed(f"fit and predict, {name}", ours, "LensKit ItemKNN", lenskit["fit_and_predict"], aim=30)
        against = ", ".join(f"{peer}: {format_memory(peak)}" for peer, peak in peaks.items())
        yield Result(
            f"its peak memory, {name}",
            format_memory(our_peak),
            against,
            must=check_maximum(our_peak, min(peaks.values()), format_memory),
        )

        model = md.Fused().fit(train)
        model.predict_one(*queries[0])
        first_of_each_item = list({item: (user, item) for user, item in queries}.values())
        cold = time_per_call(model.predict_one, first_of_each_item)
        time_per_call(model.predict_one, queries * 3)
        yield compare_speed(
            f"`predict_one`, warm, {name}",
            time_per_call(model.predict_one, queries),
            "Surprise",
            surprise_call_seconds,
            2,
        )
        yield Result(f"`predict_one`, cold, {name}", format_duration(cold))
    ml_1m = md.read_ratings(config.read_shuffled("ml-1m"))
    yield compare_speed(
        "leave-one-out of all of ml-1m",
        time_warm(lambda: md.evaluate(ml_1m, "fused")),
        "Surprise, one fold",
        surprise_seconds,
        10,
    )
