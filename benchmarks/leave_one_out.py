"""The main job. From `Ratings` in memory to the result, with every index build counted."""

import subprocess
import sys
from functools import partial

import numpy as np

import mdistance as md
from benchmarks import data, peers
from benchmarks.harness import (
    MDISTANCE,
    time_interleaved,
)
from benchmarks.results import (
    compare_speed,
    compare_time,
)

RADII = [0.2, 0.3, 0.4, 0.5]


def run_suite(config):
    for name, must in ("ml-1m", 100), ("epinions", 10):
        frame = config.read_shuffled(name)
        ratings = md.read_ratings(frame)
        for by in "item", "user":
            ours = partial(md.evaluate, ratings, md.sweep("mbr", radius=RADII, by=by))
            scan = peers.prepare_direct_scan(frame, by)
            np.testing.assert_allclose(scan(RADII[:1]), ours()["mae"][:1], atol=1e-9)
            seconds, peer_seconds = time_interleaved(ours, partial(scan, RADII))
            yield compare_speed(
                f"MBR, 4 radii, {by}-based, {name}", seconds, "direct scan", peer_seconds, must, 2 * must
            )

    small = md.read_ratings(config.read_shuffled("ml-100k"))
    (train, test) = data.read_reference_split(config.data_directory, "ml-100k")
    trainset = peers.build_surprise_trainset(train)
    testset = test.rows()
    ours, peer_seconds = time_interleaved(
        partial(md.evaluate, small, "cknn"), lambda: peers.build_surprise_model("KNNBasic").fit(trainset).test(testset)
    )
    yield compare_speed("cknn, all of ml-100k", ours, "Surprise KNNBasic, one fifth", peer_seconds, 30, 60)

    large = md.read_ratings(config.read_shuffled("ml-1m"))
    model_groups = "knn", "cknn", md.sweep("cknn", clusters=range(2, 11))
    knn, cknn, sweep_seconds = time_interleaved(
        *(partial(md.evaluate, large, models) for models in model_groups), round_count=5
    )
    yield compare_speed("cknn, ml-1m", cknn, "our knn", knn, 1.5, 2.5)
    yield compare_time("cknn, clusters 2..10, ml-1m", sweep_seconds, "our knn", knn, 3, 2)

    mbr_command = [*MDISTANCE, "evaluate", config.data_directory / data.RATING_FILES["ml-100k"], "--model", "mbr"]
    run_process = partial(subprocess.run, check=True, capture_output=True)
    ours, imports = time_interleaved(
        partial(run_process, mbr_command),
        partial(run_process, [sys.executable, "-c", "import numba, polars"]),
        round_count=9,
    )
    yield compare_time("the whole command, mbr, ml-100k", ours, "importing Numba and Polars", imports, 2, 1.5)
