"""A real order log, and a synthetic one ten times its size: ten copies, each with its own customers and invoices."""

from functools import partial

import polars as pl

import mdistance as md
from benchmarks import data
from benchmarks.harness import (
    measure_command,
    time_interleaved,
    time_per_call,
)
from benchmarks.results import (
    Result,
    compare_time,
    format_duration,
    format_memory,
)

_SPLIT = {"latest": "28d", "top": 10, "repeats": "never,allow"}


def _replicate_events(events, count):
    return pl.concat(
        events.with_columns(user=pl.col("user") + copy * 10**6, basket=pl.format(f"{copy}-{{}}", "basket"))
        for copy in range(count)
    )


def _build_jobs(path):
    log = md.read_ratings(path)
    model = md.Relevance().fit(log)
    saved = path.with_suffix(".mdist")
    return {
        "read a CSV": partial(md.read_ratings, path),
        "evaluate four rankers, `--latest 28d`": partial(md.evaluate, log, **_SPLIT),
        "fit, and lists for everyone": lambda: md.Relevance().fit(log).recommend(repeats="allow"),
        "save and load": lambda: (model.save(saved), md.load(saved)),
    }


def run_suite(config):
    source = config.data_directory / data.ORDERS_FILE
    events = md.read_ratings(source).events()
    small = config.work_directory / "orders-1.csv"
    large = config.work_directory / "orders-10.csv"
    _replicate_events(events, 1).write_csv(small)
    _replicate_events(events, 10).write_csv(large)
    for (name, job), large_job in zip(_build_jobs(small).items(), _build_jobs(large).values(), strict=True):
        small_seconds, large_seconds = time_interleaved(job, large_job)
        yield compare_time(
            f"{name}, {10 * len(events) / 1e6:.1f}M events", large_seconds, "the real log", small_seconds, 15
        )

    model = md.Relevance().fit(source)
    bought = events.drop_nulls("user").select("user", "item").sample(500, seed=0).rows()
    calls = {
        "one user's list": lambda user, _: model.recommend(user),
        'the same, `repeats="only"`': lambda user, _: model.recommend(user, repeats="only"),
        "`rate` a purchase": lambda *pair: model.rate([pair]),
    }
    for name, call in calls.items():
        time_per_call(call, bought)
        yield Result(name, format_duration(time_per_call(call, bought)))
    options = [word for name, value in _SPLIT.items() for word in (f"--{name}", value)]
    for subcommand, arguments in ("evaluate", options), ("recommend", ["--user", 17850, "--repeats", "only"]):
        seconds, peak = min(measure_command(subcommand, source, *arguments) for _ in range(3))
        yield Result(
            f"the whole command `{subcommand}`, from the gzip file",
            f"{format_duration(seconds)}, {format_memory(peak)}",
        )
