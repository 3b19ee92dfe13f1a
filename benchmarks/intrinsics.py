"""What each intrinsic gains: a job that uses it, against the same job with its fallback compiled instead."""

import os
import statistics
import tempfile
from functools import partial

import mdistance as md
from benchmarks import data
from benchmarks.harness import (
    run_isolated,
    time_warm,
)
from benchmarks.results import (
    compare_speed,
)

_SMALL = "ml-100k"
_WIDE = "a million items"
JOBS = {
    "add_to_row": (md.KNN(metric="pearson"), _SMALL),
    "add_affine_to_row": (md.Fused(), _SMALL),
    "mask_greater": (md.Fused(), _SMALL),
    "allocate_stack_block": (md.KNN(metric="pearson"), _SMALL),
    "prefetch_element": (md.MBR(), _WIDE),
    "count_bits": (md.MBR(), _SMALL),
    "count_trailing_zeros": (md.Fused(), _SMALL),
}
"""The leave-one-out evaluation that times each intrinsic."""
_ROUND_COUNT = 3


def _time_leave_one_out(path, model, cache_directory, replaced_intrinsic=None):
    os.environ["NUMBA_CACHE_DIR"] = cache_directory  # Kernels that contain a fallback must not enter the default cache.
    from mdistance.utils import intrinsics

    assert intrinsics.FALLBACKS.keys() == JOBS.keys()
    if replaced_intrinsic:
        setattr(intrinsics, replaced_intrinsic, intrinsics.FALLBACKS[replaced_intrinsic])
    return time_warm(partial(md.evaluate, md.read_ratings(path), model), 0.5)


def run_suite(config):
    from benchmarks.survey import SHAPES  # It loads kernels, which a worker must do only after the replacement.

    paths = {
        _SMALL: config.data_directory / data.RATING_FILES[_SMALL],
        _WIDE: config.ensure_file(_WIDE.replace(" ", "-"), SHAPES[_WIDE]),
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, (model, shape) in JOBS.items():
            variants = (f"{directory}/intrinsics",), (f"{directory}/{name}", name)
            rounds = [
                [run_isolated(_time_leave_one_out, paths[shape], model, *variant)[0] for variant in variants]
                for _ in range(_ROUND_COUNT)
            ]
            ours, fallback = map(statistics.median, zip(*rounds, strict=True))
            yield compare_speed(f"`{name}`: {model.name}, {shape}", ours, "its fallback", fallback)
