"""The service on ten million synthetic purchases, on loopback, with the client on the same cores."""

import itertools
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import polars as pl

import mdistance as md
from benchmarks import load
from benchmarks.harness import (
    MDISTANCE,
)
from benchmarks.results import (
    Result,
    check_maximum,
    check_minimum,
    compare_speed,
    compare_time,
    format_duration,
    format_memory,
    format_ratio,
)
from mdistance.model.warm_up import warm_up_service
from tests.server_process import run_server, wait_until

_SECONDS = 3
_LISTS = [load.build_request("GET", f"/recommendations?user={user}") for user in range(1, 100_000, 50)]
_WRITES = [
    load.build_request("POST", "/ratings", [{"user": user, "item": user % 9999}]) for user in range(1, 100_000, 7)
]


@contextmanager
def _start_service(store, *options):
    start_time = time.perf_counter()
    with run_server(*options, "--store", store, "--refresh-seconds", 9999) as client:
        client.get("/ready").raise_for_status()
        client.port = client.base_url.port
        client.seconds = time.perf_counter() - start_time
        yield client


def _start_import(store, name, size, items=9999):
    """Start importing `size` events, with a new user for each `items` of them."""
    rows = pl.int_range(size, eager=True)
    path = store.with_name(f"{name}.parquet")
    pl.DataFrame({"user": name * 10**6 + rows // items, "item": 1 + rows % items}).write_parquet(path)
    return subprocess.Popen([*MDISTANCE, "import", path, "--implicit", "--store", store], stderr=subprocess.DEVNULL)


def _measure_worker_memory(client):
    """Return the workers' memory, in which each shared page counts once."""
    load.measure_load(client.port, _LISTS, 1, connections=8)
    return sum(worker.memory_full_info().pss for worker in client.list_workers())


def _benchmark_under_load(client, store):
    idle_p99 = load.measure_load(client.port, _LISTS, _SECONDS)[2]
    with load.send_at_rate(client.port, _WRITES, 20), _start_import(store, 1, 100_000, 100) as import_process:
        client.process.send_signal(signal.SIGHUP)
        with load.send_at_rate(client.port, _LISTS, 100) as paced:
            p99s = [load.measure_load(client.port, _LISTS, 1)[2] for _ in range(_SECONDS)]
            import_process.wait()
    yield compare_time("a list's p99 beside writes, a refresh and an import", max(p99s), "alone", idle_p99, 3)
    yield Result("the same at 100 lists a second, over the whole import", format_duration(np.quantile(paced, 0.99)))
    slowest = [
        load.build_request("POST", "/recommendations", {"user": 1, "n": 1000, "offset": 9000}),
        load.build_request("POST", "/recommendations", {"user": 2, "candidates": list(range(500_000))}),
        load.build_request("POST", "/rank", {"user": 3, "items": list(range(10_000))}),
    ]
    batch = load.build_request(
        "POST", "/ratings", [{"user": 2 * 10**6 + row // 9, "item": row} for row in range(10_000)]
    )
    with (
        load.send_at_rate(client.port, slowest, 100),
        load.send_at_rate(client.port, [batch], 100),
        load.send_at_rate(client.port, [load.build_request("GET", "/live")], 50) as live,
    ):
        time.sleep(3 * _SECONDS)
    p99 = np.quantile(live, 0.99)
    yield Result(
        "`/live`'s p99 beside the slowest requests and the largest batch",
        format_duration(p99),
        must=check_maximum(p99, 0.05, format_duration),
    )


def _compare_with_als(name, client, port, must, aim=None):
    async_requests = [request.replace(b"/recommendations", b"/async") for request in _LISTS]
    targets_by_route = (client.port, _LISTS), (port, _LISTS), (port, async_requests)
    ours, plain, async_rate = np.median(
        [[load.measure_load(*route_target, 0.5)[0] for route_target in targets_by_route] for _ in range(9)], axis=0
    )
    for route, peer_rate, targets in ("a plain", plain, (must, aim)), ("an `async`", async_rate, ()):
        figures = (
            f"{format_ratio(ours / peer_rate)} the rate",
            *(check_minimum(ours / peer_rate, target) for target in targets),
        )
        yield Result(
            f"top-10 lists by `{name}`", f"{ours:,.0f}/s", f"ALS behind {route} route: {peer_rate:,.0f}/s", *figures
        )


def _benchmark_kills(store):
    """Start the service four times. Each time, kill a worker four times and then the supervisor."""
    acknowledged = set()
    users = itertools.count(3 * 10**6)
    imports = []

    def write_until_stopped(url):
        with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
            for user in itertools.takewhile(lambda _: not stop.is_set(), users):
                events = [{"user": user, "item": item} for item in range(1, 6)]
                for _ in range(2):  # Retried, as by a client that got no reply.
                    with suppress(httpx.TransportError):
                        if client.post("/ratings", json=events, headers={"Idempotency-Key": str(user)}).is_success:
                            acknowledged.add(user)
                time.sleep(0.05)

    for start in range(4):
        stop = threading.Event()
        with _start_service(store, "--workers", 2) as client:
            (writer := threading.Thread(target=write_until_stopped, args=[client.base_url])).start()
            imports += [_start_import(store, 4 + start, 10_000, 100)] if start % 2 else []
            client.process.send_signal(signal.SIGHUP)
            for kill in range(4):
                target_count = len(acknowledged) + 5
                wait_until(lambda target_count=target_count: len(acknowledged) >= target_count)
                max(client.list_workers(), key=lambda worker: worker.create_time() * (kill == 0 or -1)).kill()
                wait_until(lambda kill=kill: len(client.get_log_records("error")) > kill)
        stop.set()
        writer.join()
    assert not any(process.wait() for process in imports)
    with _start_service(store) as client:
        client.refresh()
        fresh = md.load(store)
        queries = [1, 50, min(acknowledged), max(acknowledged)]
        wrong = sum(len(fresh.events_of(user)) != 5 for user in acknowledged)
        served = ([row["item"] for row in client.get(f"/recommendations?user={user}").json()] for user in queries)
        differing = sum(
            served_items != list(map(str, fresh.recommend(user)["item"]))
            for served_items, user in zip(served, queries, strict=True)
        )
        summary = (
            f"{wrong} of {len(acknowledged):,} writes lost or doubled; {differing} lists differ from a fresh fit's"
        )
        yield Result("20 `kill -9`", summary, must=check_maximum(wrong + differing, 0, str))
    yield from _benchmark_bot_user(store)


def _benchmark_bot_user(store):
    """Import a bot user into a copy of the store, so that runs with and without it can be interleaved."""
    bot_store = store.with_name("crawled.db")
    subprocess.run([*MDISTANCE, "backup", store, "-o", bot_store], check=True, capture_output=True)
    assert not _start_import(bot_store, 9, 200_000, 200_000).wait()

    def time_restart(path):
        with _start_service(path) as client:
            return client.seconds

    def time_refresh(path):
        with _start_service(path) as client:
            client.refresh()
            return client.get_log_records("refresh")[-1]["seconds"]

    time_restart(bot_store)
    for name, time_job, round_count in ("restart", time_restart, 5), ("refresh", time_refresh, 2):
        ours, baseline = np.median(
            [[time_job(path) for path in (bot_store, store)] for _ in range(round_count)], axis=0
        )
        yield compare_time(f"a {name} with a user of 200,000 items", ours, "without", baseline, 1.1)


def run_suite(config):
    for ranker in md.Relevance(), md.Ridge():
        warm_up_service(md.Fused(), ranker)
    with tempfile.TemporaryDirectory(dir=config.work_directory) as directory:
        store = Path(directory, "shop.db")
        events = Path(directory, "events.parquet")
        pl.read_parquet(config.ensure_uniform_file(10**7)).drop("rating").write_parquet(events)
        with subprocess.Popen([sys.executable, "-m", "benchmarks.als_service", events], stdout=subprocess.PIPE) as peer:
            try:
                yield from _benchmark_service(store, events, int(peer.stdout.readline()))
            finally:
                peer.kill()
        yield from _benchmark_kills(store)


def _benchmark_service(store, events, als_port):
    with _start_service(store, events, "--implicit") as client:
        first = client.seconds
        yield from _compare_with_als("relevance", client, als_port, 0.5, 2)
    with _start_service(store, "--workers", 2) as client:
        both = _measure_worker_memory(client)
    with _start_service(store) as client:
        yield compare_speed("a restart", client.seconds, "the first start", first, 5, 20)
        single = _measure_worker_memory(client)
        share = both / single - 1
        figures = f"{format_ratio(share)} the memory", check_maximum(share, 0.5)
        yield Result("a second worker", format_memory(both - single), f"the first: {format_memory(single)}", *figures)
        yield from _benchmark_under_load(client, store)
    with _start_service(store, "--rank-by", "ridge") as client:
        yield from _compare_with_als("ridge", client, als_port, 2)
