"""Live updates with `fused`, in Python and over HTTP. Users and items are drawn as often as they have ratings."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import mdistance as md
from benchmarks import load
from benchmarks.harness import (
    time_per_call,
    time_warm,
)
from benchmarks.results import (
    Result,
    check_maximum,
    check_minimum,
    compare_speed,
    format_duration,
    format_ratio,
)
from mdistance.model.warm_up import warm_up_service
from tests.server_process import run_server

_SECONDS = 5


def sample_traffic(frame: pl.DataFrame, size: int, seed: int) -> list[tuple]:
    columns = [
        frame[name].sample(size, with_replacement=True, seed=seed + 100 * column_index)
        for column_index, name in enumerate(frame.columns)
    ]
    return pl.DataFrame(columns).rows()


def run_suite(config):
    for name, frame in (
        ("ml-1m", config.read_shuffled("ml-1m")),
        ("10M synthetic", pl.read_parquet(config.ensure_netflix_shaped_file(10))),
    ):
        yield from _benchmark_python(name, frame)
        with tempfile.TemporaryDirectory(dir=config.work_directory) as directory:
            frame.write_parquet(Path(directory, "ratings.parquet"))
            yield from _benchmark_http(name, frame, Path(directory))


def _benchmark_python(name, frame):
    model = md.Fused().fit(frame)
    edits = sample_traffic(frame, 3000, 0)

    def update_rating(user, item, rating):
        model.rate([(user, item, rating)])
        model.predict_one(user, item)

    def refit_model():
        md.Fused().fit(frame).predict_one(*edits[0][:2])

    time_per_call(update_rating, edits[:1500])
    # Interleaved, so that noise from the machine affects both alike.
    rounds = [
        (time_per_call(update_rating, edits[start : start + 300]), time_warm(refit_model, 0.3))
        for start in range(1500, 3000, 300)
    ]
    ours, peer_seconds = np.mean(rounds, axis=0)
    yield compare_speed(f"`rate` then `predict_one`, any item, {name}", ours, "fitting again", peer_seconds, 100)
    same_item = [(user, edits[0][1], rating) for user, _, rating in edits[:1000]]
    yield compare_speed(
        f"the same, on one item, {name}", time_per_call(update_rating, same_item), "fitting again", peer_seconds, 100
    )
    model.cache_bytes = 0
    yield Result(
        f"the same, with no cached row to patch, {name}", format_duration(time_per_call(update_rating, same_item))
    )


def _format_load(rate, median, p99):
    return f"{rate:,.0f}/s, p50 {format_duration(median)}, p99 {format_duration(p99)}"


def _measure_with_writes(port, requests, writes, idle_p99, route, suffix):
    with load.send_at_rate(port, writes, 50) as write_latencies:
        busy = load.measure_load(port, requests, _SECONDS)
    ratio = busy[2] / idle_p99
    job = f"`{route}` beside {len(write_latencies) / _SECONDS:.0f} writes a second{suffix}"
    return Result(job, _format_load(*busy), figure=f"{format_ratio(ratio)} the p99", aim=check_maximum(ratio, 3))


def _compare_with_health(port, requests, health, job, must=None):
    """Return a result that compares the route's rate with that of `/health`, and the route's p99."""
    load.measure_load(port, requests, _SECONDS)
    rounds = [(load.measure_load(port, requests, 1), load.measure_load(port, health, 0.5)) for _ in range(_SECONDS)]
    route_load, health_load = np.median(rounds, axis=0)
    share = route_load[0] / health_load[0]
    figure = f"{format_ratio(share)} the rate"
    return Result(
        job, _format_load(*route_load), f"`/health`: {_format_load(*health_load)}", figure, check_minimum(share, must)
    ), route_load[2]


def _benchmark_http(name, frame, directory):
    health = [load.build_request("GET", "/health")]
    routes = {
        "/prediction": [
            load.build_request("GET", f"/prediction?user={user}&item={item}")
            for user, item, _ in sample_traffic(frame, 500, 1)
        ],
        "/recommendations": [
            load.build_request("GET", f"/recommendations?user={user}")
            for user in frame["user"].unique().sample(500, seed=0)
        ],
    }
    writes = (
        [
            load.build_request("POST", "/ratings", [{"user": user, "item": item, "rating": rating}])
            for user, item, rating in sample_traffic(frame, 500, seed)
        ]
        for seed in itertools.count(2)
    )
    warm_up_service(md.Fused())
    store = ["--store", directory / "shop.db"]
    with run_server(directory / "ratings.parquet", *store, "--rank-by", "ridge", "--refresh-seconds", 3600) as client:
        port = client.base_url.port
        for (route, requests), must in zip(routes.items(), (0.5, 0.25), strict=True):
            result, p99 = _compare_with_health(port, requests, health, f"`{route}`, {name}", must)
            yield result
            yield _measure_with_writes(port, requests, next(writes), p99, route, f", {name}")
