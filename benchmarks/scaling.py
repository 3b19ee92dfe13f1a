"""Ten times the synthetic ratings at the same row lengths, and two threads against one."""

from functools import partial

import mdistance as md
from benchmarks.harness import (
    get_peak_memory,
    run_isolated,
    time_interleaved,
    time_once,
)
from benchmarks.results import (
    Result,
    check_maximum,
    compare_speed,
    compare_time,
    format_memory,
    format_ratio,
)


def _build_jobs(path):
    ratings = md.read_ratings(path)
    model = md.Ridge().fit(ratings)
    return {
        "read": partial(md.read_ratings, path),
        "mbr, 4 radii": partial(md.evaluate, ratings, md.sweep("mbr", radius=[0.2, 0.3, 0.4, 0.5])),
        "cknn": partial(md.evaluate, ratings, "cknn"),
        "fused": partial(md.evaluate, ratings, "fused"),
        "`ridge`: fit": lambda: md.Ridge().fit(ratings).refresh(),
        "`ridge`: lists for everyone": lambda: (model.refresh(), model.recommend()),
    }


def _run_single_threaded(job):
    md.set_threads(1)
    job()
    md.set_threads(None)


def _time_training(path, name):
    """Return the seconds to train the model `name`, and the peak memory before that."""

    def fit_model(data):
        model = md.Relevance().fit(data) if name == "relevance" else md.Model(name, data)
        return model.recommend(predictions=False) if name == "relevance" else model.predict(1, 1)

    fit_model("demo")
    before = get_peak_memory()
    return time_once(partial(fit_model, path)), before


def _benchmark_trained_models(config):
    for name, job in ("relevance", "fit and list for everyone"), ("mf", "fit"), ("stack", "fit"):
        runs = (run_isolated(_time_training, config.ensure_uniform_file(size), name) for size in (10**6, 10**7))
        (small_seconds, small), (large_seconds, large) = ((seconds, peak - before) for (seconds, before), peak in runs)
        yield compare_time(f"`{name}`: {job}, 10M", large_seconds, "1M", small_seconds, 15)
        figures = f"{format_ratio(large / small)} the memory", check_maximum(large / small, 15)
        yield Result("the memory that this adds", format_memory(large), f"1M: {format_memory(small)}", *figures)


def run_suite(config):
    yield from _benchmark_trained_models(config)
    small, large = (_build_jobs(config.ensure_uniform_file(size)) for size in (10**6, 10**7))
    large["`ridge`: lists for everyone"]()
    for name, job in large.items():
        # Polars fixes its threads when it is imported. The small job is first, so that it does any compiling.
        smaller, two_threads, *one_thread = time_interleaved(
            small[name], job, *([] if name == "read" else [partial(_run_single_threaded, job)])
        )
        yield compare_time(f"{name}, 10M", two_threads, "1M", smaller, 15)
        if one_thread:
            yield compare_speed(f"{name}, 10M, two threads", two_threads, "one thread", one_thread[0], 1.7)
