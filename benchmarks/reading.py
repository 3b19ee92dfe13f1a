"""From a file of 10 million synthetic rows, in random order, to `Ratings`."""

from functools import partial

import polars as pl

import mdistance as md
from benchmarks.harness import (
    time_interleaved,
    time_once,
)
from benchmarks.results import (
    compare_speed,
    compare_time,
)


def write_text_files(config):
    """Write the synthetic ratings in each text format, and return the paths of all formats by name."""
    files = {
        "CSV": config.work_directory / "clean.csv",
        "`::` text": config.work_directory / "colons.dat",
        "Parquet": config.ensure_netflix_shaped_file(10),
        "CSV with text ids": config.work_directory / "text.csv",
    }
    frame = pl.read_parquet(files["Parquet"]).with_columns(pl.col("rating").cast(pl.Int8))
    frame.write_csv(files["CSV"])
    files["`::` text"].write_bytes(frame.write_csv(separator=":", include_header=False).encode().replace(b":", b"::"))
    text_ids = frame.with_columns(user=pl.format("user-{}", "user"), item=pl.format("B00{}X", "item"))
    text_ids.write_csv(files["CSV with text ids"])
    return files


def run_suite(config):
    import surprise

    files = write_text_files(config)
    csv = files["CSV"]
    polars, *seconds = time_interleaved(
        partial(pl.read_csv, csv), *(partial(md.read_ratings, path) for path in files.values()), round_count=9
    )
    ours = dict(zip(files, seconds, strict=True))
    for name in files:
        must, aim = (5, None) if name == "CSV with text ids" else (3, 2)
        yield compare_time(name, ours[name], "Polars' `read_csv` of the clean CSV", polars, must, aim)
    reader = surprise.Reader(sep=",", skip_lines=1)
    yield compare_speed(
        "CSV",
        ours["CSV"],
        "Surprise",
        time_once(lambda: surprise.Dataset.load_from_file(str(csv), reader).build_full_trainset()),
        10,
    )
