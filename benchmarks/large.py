"""Whole commands on 100 million synthetic ratings of the Netflix Prize's shape, from a Parquet file."""

import polars as pl

from benchmarks.harness import (
    measure_command,
)
from benchmarks.results import (
    Result,
    check_maximum,
    format_duration,
    format_memory,
)


def run_suite(config):
    path = config.ensure_netflix_shaped_file(100)
    pair_count = (
        pl.scan_parquet(path)
        .group_by("user")
        .len()
        .select((pl.col("len").cast(pl.Float64) ** 2).sum())
        .collect()
        .item()
    )
    seconds, peak = measure_command("evaluate", path, "--model", "mbr", "--radius", "0.2,0.3,0.4,0.5")
    yield Result(
        "mbr, 4 radii",
        f"{format_duration(seconds)}, {format_memory(peak)}",
        must=check_maximum(peak, 4e9, format_memory),
        aim=check_maximum(seconds, 60, format_duration),
    )
    for model in "cknn", "fused":
        seconds, peak = measure_command("evaluate", path, "--model", model)
        aim = f"{check_maximum(seconds, 600, format_duration)}, {check_maximum(peak, 6e9, format_memory)}"
        yield Result(
            f"{model}, exact leave-one-out",
            f"{format_duration(seconds)}, {format_memory(peak)}",
            figure=f"{pair_count:.2g} pairs",
            aim=aim,
        )
