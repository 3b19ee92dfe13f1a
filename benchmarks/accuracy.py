"""Accuracy with the defaults. The test set is a seeded fifth of each file's rows."""

import os
import tempfile

import mdistance as md
from benchmarks import data, peers
from benchmarks.harness import (
    run_isolated,
)
from benchmarks.results import (
    print_table,
)

RANKERS = ["relevance", "ridge", "ease", "rp3beta", "item-knn", "popularity"]
_MAX_EASE_ITEMS = 12_000
# Each term of `fused` is switched off through its constant, and nothing else is fitted again.
FUSED_ABLATIONS = {
    "taste": {"TASTE": 0.0},
    "audience (all of `a`)": {"AUDIENCE": 0.0, "CONTRAST": 0.0},
    "contrast in popularity, within `a`": {"AUDIENCE": 20.0, "CONTRAST": 0.0},
    "the M-distance divisor": {"M_DISTANCE": 0.0},
    "the pair's offset, in `e`": {"OFFSET_DAMPING": 1e30},
    "caution, `6 c h^3`": {"CAUTION": 0.0},
    "the user's slope on popularity": {"SLOPE_DAMPING": 1e30},
}


def _evaluate_fused_with(constants, directory):
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:  # Constants are compiled in.
        from mdistance.algorithms.fused import kernels as fused

        vars(fused).update(constants)
        return [
            md.evaluate(train, "fused", test=test)["rmse"][0]
            for name in data.RATING_FILES
            for train, test in [data.read_reference_split(directory, name)]
        ]


def _evaluate_surprise(name, train, test):
    import surprise

    model = surprise.SVD(random_state=0) if name == "SVD" else peers.build_surprise_model(name)
    return surprise.accuracy.rmse(model.fit(peers.build_surprise_trainset(train)).test(test.rows()), verbose=False)


def _format_ndcg(train, test, ranker):
    if ranker == "ease" and train["item"].n_unique() > _MAX_EASE_ITEMS:
        return "too large"
    return f"{md.evaluate(train, test=test, top=10, rank_by=ranker)['ndcg'][0]:.4f}"


def _print_list_accuracy(splits):
    print_table(
        ["nDCG@10", *data.RATING_FILES], ([name, *(_format_ndcg(*split, name) for split in splits)] for name in RANKERS)
    )


def _print_published_splits(config):
    """The splits on which the records were published."""
    base, test = (md.read_ratings(config.data_directory / f"ml-100k/u1.{part}") for part in ("base", "test"))
    ml_1m = data.read_rating_frame(config.data_directory, "ml-1m")
    splits = {
        "ml-100k, u1": (base.to_frame(time=False), test.to_frame(time=False)),
        "with times": (base, test),
        "ml-1m, 90/10": data.split_random(ml_1m, 10),
    }
    tables = [md.evaluate(train, ["fused", "mf", "stack"], test=test) for train, test in splits.values()]
    rows = zip(tables[0]["model"], *(table["rmse"] for table in tables), strict=True)
    print_table(["RMSE", *splits], ([name, *(f"{rmse:.4f}" for rmse in row)] for name, *row in rows))


def run_suite(config):
    splits = [data.read_reference_split(config.data_directory, name) for name in data.RATING_FILES]
    header = list(data.RATING_FILES)
    tables = [md.evaluate(train, list(md.algorithms.ALGORITHMS), test=test) for train, test in splits]
    rmse = {model: [table["rmse"][row] for table in tables] for row, model in enumerate(tables[0]["model"])}
    for name in "BaselineOnly", "SVD", "KNNBaseline":
        fits_in_memory = [name != "KNNBaseline" or train["item"].n_unique() < 20_000 for train, _ in splits]
        rmse[f"Surprise {name}"] = [
            _evaluate_surprise(name, *split) if is_feasible else None
            for split, is_feasible in zip(splits, fits_in_memory, strict=True)
        ]
    if config.lenskit_python:
        rmse["LensKit ItemKNN"] = [
            peers.run_lenskit(config.lenskit_python, *split, config.work_directory)["rmse"] for split in splits
        ]
    print_table(
        ["RMSE", *header],
        ([name, *("too large" if value is None else f"{value:.4f}" for value in row)] for name, row in rmse.items()),
    )

    _print_published_splits(config)
    _print_list_accuracy(splits)

    ablated_rmse = (
        (term, run_isolated(_evaluate_fused_with, constants, config.data_directory)[0])
        for term, constants in FUSED_ABLATIONS.items()
    )
    rises = (
        [term, *(f"{ablated - complete:+.4f}" for ablated, complete in zip(row, rmse["fused"], strict=True))]
        for term, row in ablated_rmse
    )
    print_table(["Rise in RMSE without", *header], rises)
