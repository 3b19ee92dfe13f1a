"""Every operation, model and interface on synthetic shapes that nothing was tuned to.

A cell is one run with compiled kernels: time, and the process's peak memory in GB.
A dash is a cell left out for its estimated cost.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import mdistance as md
from benchmarks import data, load
from benchmarks.harness import (
    get_peak_memory,
    measure_command,
    reset_peak_memory,
    run_isolated,
    time_once,
    time_per_call,
)
from benchmarks.results import (
    format_duration,
    print_table,
)
from mdistance.model.model import get_runtime
from mdistance.model.warm_up import warm_up_service
from mdistance.rankers.ranking import FittedRanker
from tests.server_process import run_server

MODELS = md.sweep(list(md.algorithms.ALGORITHMS), by=["item", "user"])
MAX_CELL_SECONDS = 4


def _generate_text_ids():
    frame = data.generate_ratings(1_000_000, 50_000, 20_000)
    return frame.with_columns(user=pl.format("customer-{}@example.org", "user"), item=pl.format("SKU-{}", "item"))


def _generate_with_bot_user():
    everything = pl.DataFrame(
        {"user": np.zeros(20_000, int), "item": np.arange(20_000) + 1, "rating": np.arange(20_000) % 5 + 1.0}
    )
    return pl.concat([data.generate_ratings(300_000, 20_000, 20_000), everything])


SHAPES = {
    "tiny": partial(data.generate_ratings, 300, 30, 40),
    "a million items": partial(data.generate_ratings, 3_000_000, 200_000, 1_800_000, sigmas=(1.0, 1.3)),
    "dense, continuous": partial(data.generate_ratings, 700_000, 10_000, 100, sigmas=(0.2, 0.2), round_ratings=False),
    "text ids": _generate_text_ids,
    "one user rated everything": _generate_with_bot_user,
}


class Shape:
    """A file, and estimates in seconds of what work on it costs."""

    def __init__(self, path: Path, directory: Path, full: bool):
        self.path = path
        self.directory = directory
        self.max_seconds = np.inf if full else MAX_CELL_SECONDS
        ratings = md.read_ratings(path)
        self.description = str(ratings).partition(": ")[2]
        self.users = ratings.n_users
        self.items = ratings.n_items
        self.size = len(ratings)
        self.pairs = {
            "item": np.square(ratings.rows.get_lengths(), dtype=float).sum(),
            "user": np.square(ratings.item_counts(), dtype=float).sum(),
        }
        self.pass_seconds = 4e-8 * len(ratings)
        self.index = 1e-9 * self.pairs["item"] + 8e-6 * self.items
        self.queries = pl.scan_parquet(path).select("user", "item").head(200).collect().rows()

    def estimate_leave_one_out(self, algorithm):
        pairs = self.pairs[algorithm.settings.get("by", "item")] * (2.5e-9 if algorithm.name == "fused" else 1.2e-9)
        return self.pass_seconds + (pairs + 4 * self.pass_seconds) * algorithm.needs_co_ratings

    def estimate_query(self, algorithm):
        """Popular targets are both the likeliest to be asked for and the longest to total."""
        return 1e-9 * self.pairs["item"] * self.pairs["user"] / self.size**2 * algorithm.needs_co_ratings


def _format_cell(seconds, peak):
    return f"{format_duration(seconds)}, {peak / 1e9:.1f}"


class Cells(dict):
    def __init__(self, shape):
        self.shape = shape

    def measure_call(self, row, estimate, job, calls=None, warm_ups=1):
        self[row] = "-"
        if estimate <= self.shape.max_seconds:
            time_job = partial(time_once, job) if calls is None else partial(time_per_call, job, calls)
            for _ in range(warm_ups if calls or estimate < 0.3 else 0):
                time_job()
            reset_peak_memory()
            self[row] = _format_cell(time_job(), get_peak_memory())

    def measure_command(self, estimate, *arguments):
        row = " ".join(
            [
                "CLI",
                arguments[0],
                *(word for word in arguments[2:] if word in ("--folds", "--report", "--user", "--tune")),
            ]
        )
        self[row] = _format_cell(*measure_command(*arguments)) if estimate <= self.shape.max_seconds else "-"


def _measure_shared_jobs(shape):
    cells = Cells(shape)
    ratings = md.read_ratings(shape.path)
    warm_up_service(md.Baseline())
    model = md.Baseline().fit(ratings)
    saved = shape.directory / "model.mdist"
    cells.measure_call("read", 0, partial(md.read_ratings, shape.path))
    cells.measure_call("inspect", 0, ratings.summary)
    cells.measure_call("cluster", 0, partial(md.cluster, ratings))
    cells.measure_call("similar", shape.pass_seconds, model.similar, [pair[1:] for pair in shape.queries[:20]])
    cells.measure_call(
        "report", 8 * shape.pass_seconds, lambda: md.report(ratings, md.sweep("mbr", radius=[0.2, 0.3, 0.4])).html
    )
    cells.measure_call("index", shape.index / 5, lambda: md.Baseline().fit(ratings).refresh())
    cells.measure_call(
        "top-10 metrics", shape.index + 5e-5 * shape.users, partial(md.evaluate, ratings, [], top=10, folds=2)
    )
    if shape.index <= 5 * shape.max_seconds:
        model.refresh()
    cells.measure_call("save", shape.index / 5, partial(model.save, saved))
    cells.measure_call("load", shape.index / 5, partial(md.load, saved))
    cells.measure_command(0, "inspect", shape.path)
    cells.measure_command(0, "cluster", shape.path, "-o", shape.directory / "clusters.csv")
    cells.measure_command(shape.index / 5, "similar", saved, "--item", shape.queries[0][1])
    cells.measure_command(
        4 * shape.pass_seconds, "evaluate", shape.path, "--model", "mbr", "--report", shape.directory / "study.html"
    )
    return dict(cells)


def _copy_ranker_parameters(source, destination):
    ranker = destination.ranker
    parameters = get_runtime(source).read_state(lambda state: state.ranking.ensure_fitted(ranker).parameters)
    ranking = get_runtime(destination).read_state(lambda state: state.ranking)
    ranking.install_fitted(ranker, FittedRanker(parameters, ranker.build_scorer(ranking.data, parameters), 0))


def _measure_python(shape, algorithm):
    cells = Cells(shape)
    ratings = md.read_ratings(shape.path)
    estimate = shape.estimate_leave_one_out(algorithm)
    warm_up_service(algorithm)
    cells.measure_call("leave-one-out", estimate / 6, partial(md.evaluate, ratings, algorithm))
    cells.measure_call("5 folds", estimate + 4 * shape.pass_seconds, partial(md.evaluate, ratings, algorithm, folds=5))
    cells.measure_call(
        "sample of 1,000",
        min(estimate, shape.pass_seconds / 2 + 1000 * shape.estimate_query(algorithm)),
        partial(md.evaluate, ratings, algorithm, sample=1000),
    )
    cells["latest"] = cells["test set"] = "-"
    if estimate <= shape.max_seconds:
        dated = md.read_ratings(ratings.to_frame().with_columns(time=pl.int_range(pl.len()).shuffle(0) + 10**9))
        train, test = md.split(dated, latest=0.2)[0]
        cells.measure_call("latest", estimate, partial(md.evaluate, dated, algorithm, latest=0.2))
        cells.measure_call("test set", estimate, partial(md.evaluate, train, algorithm, test=test))
    cells.measure_call(
        "tune", (12 if "metric" in algorithm.settings else 3) * estimate, partial(md.tune, ratings, algorithm)
    )
    cells.measure_call(
        "fit, first prediction", shape.pass_seconds, lambda: algorithm.fit(ratings).predict_one(*shape.queries[0])
    )
    model = algorithm.fit(ratings)
    queries = shape.queries[:40]
    model.predict_one(*queries[0])
    model.explain(*queries[0])
    cells.measure_call(
        "predict_one, new pairs", len(queries) * shape.estimate_query(algorithm), model.predict_one, queries, warm_ups=0
    )
    cells.measure_call(
        "predict_one, repeated", 100 * shape.estimate_query(algorithm), model.predict_one, queries[:10], warm_ups=20
    )
    cells.measure_call("explain, repeated", 100 * shape.estimate_query(algorithm), model.explain, queries[:10])
    indexed = (shape.directory / "model.mdist").exists()
    if indexed:  # The index is the same for every model, and is timed above.
        _copy_ranker_parameters(md.load(shape.directory / "model.mdist"), model)
        model.save(shape.directory / "this.mdist")
    cells.measure_call(
        "recommend, one user", 0 if indexed else np.inf, model.recommend, [pair[:1] for pair in queries[:10]]
    )
    cells.measure_call("recommend, everyone", estimate + 2e-5 * shape.users if indexed else np.inf, model.recommend)
    if shape.pass_seconds <= shape.max_seconds:
        model.rate([(*queries[0], 3)])
    cells.measure_call("rate", shape.pass_seconds, lambda *pair: model.rate([(*pair, 3)]), shape.queries)
    return dict(cells)


def _measure_cli_and_http(shape, algorithm):
    cells = Cells(shape)
    (user, item) = shape.queries[0]
    saved = shape.directory / "this.mdist"
    options = ["--model", algorithm.name, *(["--by", algorithm.by] if "by" in algorithm.settings else [])]
    starting = 1 + 2 * shape.pass_seconds
    on_saved = starting if saved.exists() else np.inf
    cells.measure_command(starting + shape.estimate_leave_one_out(algorithm), "evaluate", shape.path, *options)
    cells.measure_command(starting + shape.index, "fit", shape.path, "-o", shape.directory / "fitted.mdist", *options)
    cells.measure_command(starting, "predict", shape.path, "--user", user, "--item", item, *options)
    for name, extra_arguments in ("explain", ["--item", item]), ("recommend", []):
        cells.measure_command(on_saved, name, saved, "--user", user, *extra_arguments)
    routes = {
        "HTTP prediction": [load.build_request("GET", f"/prediction?user={u}&item={i}") for u, i in shape.queries[:40]],
        "HTTP explanation": [
            load.build_request("GET", f"/explanation?user={u}&item={i}") for u, i in shape.queries[:40]
        ],
        "HTTP recommendations": [
            load.build_request("GET", f"/recommendations?user={u}") for u, _ in shape.queries[:10]
        ],
        "HTTP similar": [load.build_request("GET", f"/similar?item={i}") for _, i in shape.queries[:40]],
        "HTTP rate": [
            load.build_request("POST", "/ratings", [{"user": u, "item": i, "rating": 3}]) for u, i in shape.queries
        ],
    }
    cells |= dict.fromkeys(routes, "-")
    # Filling a store is the same work for every model, so on large tables only the default does it.
    if saved.exists() and (algorithm == md.Fused() or 2 + 30 * shape.pass_seconds <= shape.max_seconds):
        with (
            tempfile.TemporaryDirectory(dir=shape.directory) as directory,
            run_server(saved, "--store", Path(directory, "store")) as client,
        ):
            for row, requests in routes.items():
                load.measure_load(client.base_url.port, requests, 0.05 + shape.pass_seconds, 1)
                median = load.measure_load(client.base_url.port, requests, 0.15, 1)[1]
                cells[row] = _format_cell(median, get_peak_memory(client.process.pid))
    saved.unlink(missing_ok=True)
    return cells


def run_suite(config):
    paths = {name: partial(config.ensure_file, name.replace(" ", "-"), generate) for name, generate in SHAPES.items()}
    paths |= {
        f"{millions} million, Netflix-shaped": partial(config.ensure_netflix_shaped_file, millions)
        for millions in (1, 10, 100)
    }
    for name, path in paths.items():
        with tempfile.TemporaryDirectory(dir=config.work_directory) as directory:
            shape, _ = run_isolated(Shape, path(), Path(directory), config.full)
            shared, _ = run_isolated(_measure_shared_jobs, shape)
            print(f"### {name[0].upper() + name[1:]}\n\n{shape.description}.\n")
            print("For any model: " + "; ".join(f"{row} {cell}" for row, cell in shared.items()) + ".\n")
            columns = [
                run_isolated(_measure_python, shape, model)[0] | _measure_cli_and_http(shape, model) for model in MODELS
            ]
            names = [model.name + " by user" * (model.settings.get("by") == "user") for model in MODELS]
            rows = [[row, *(column[row] for column in columns)] for row in columns[0]]
            print_table(["", *names], [row for row in rows if set(row[1:]) != {"-"}])
            left_out = [row[0] for row in rows if set(row[1:]) == {"-"}]
            print(f"Left out altogether: {'; '.join(left_out)}.\n" if left_out else "", flush=True)
