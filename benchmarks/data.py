"""The benchmarks' inputs: public data sets from a directory, and seeded synthetic tables."""

from pathlib import Path

import numpy as np
import polars as pl

import mdistance as md
from mdistance.io.loading import read_columns
from mdistance.io.schema.column_names import RATING_ROLES

RATING_FILES = {
    "ml-100k": "ml-100k/movielens-943u1682m.txt",
    "ml-1m": "ml-1m/ratings.dat",
    "ml-latest-small": "ml-latest-small/ratings.csv",
    "filmtrust": "filmtrust/ratings.txt",
    "movietweetings": "movietweetings/ratings.dat",
    "epinions": "epinions/ratings_data.txt",
}
ORDERS_FILE = "online-retail/orders.csv.gz"
SHOP_FILES = {"retail": ORDERS_FILE, "journey": "complete-journey/transactions.parquet"}
SEQUENCE_FILES = {
    "beauty": "amazon-beauty/Beauty.txt",
    "sports": "amazon-sports/Sports_and_Outdoors.txt",
    "ml-1m": "ml-1m/sequences.txt",
    "diginetica": "diginetica/train.txt",
}


def read_gowalla(directory: Path) -> list[md.Ratings]:
    """Return LightGCN's training and test sets."""
    return [md.read_ratings(directory / f"gowalla/{part}.txt", layout="lists") for part in ("train", "test")]


def read_rating_frame(directory: Path, name: str) -> pl.DataFrame:
    """Return the ratings in file order, with only the last of each (user, item) pair."""
    return read_columns(directory / RATING_FILES[name], RATING_ROLES).unique(
        ["user", "item"], keep="last", maintain_order=True
    )


def split_random(frame: pl.DataFrame, parts: int, seed: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a training set, and a test set of one random row in `parts`."""
    held_out = np.random.default_rng(seed).permutation(len(frame)) % parts == 0
    return frame.filter(~held_out), frame.filter(held_out)


def read_reference_split(directory: Path, name: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    return split_random(read_rating_frame(directory, name), 5)


def generate_ratings(
    row_count: int,
    user_count: int,
    item_count: int,
    *,
    sigmas: tuple[float, float] = (1.0, 2.0),
    round_ratings: bool = True,
    seed: int = 0,
) -> pl.DataFrame:
    """Return distinct pairs in random order. `sigmas` are those of the log-normal user activity and item popularity."""
    random = np.random.default_rng(seed)
    activity, popularity = (
        np.cumsum(random.lognormal(0, sigma, count))
        for sigma, count in zip(sigmas, (user_count, item_count), strict=True)
    )
    tables = [
        np.searchsorted(weights, np.linspace(0, weights[-1], 1 << 24, endpoint=False)).astype(np.uint32)
        for weights in (activity, popularity)
    ]
    pairs = np.empty(0, np.int64)
    while len(pairs) < row_count:
        sample_size = int(1.3 * (row_count - len(pairs))) + 100
        user, item = (table[random.integers(1 << 24, size=sample_size, dtype=np.uint32)] for table in tables)
        pairs = np.concatenate([pairs, user.astype(np.int64) * item_count + item])
        pairs.sort()
        pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
    random.shuffle(pairs)
    user, item = np.divmod(pairs[:row_count], item_count)
    rating = (
        random.normal(3.6, 0.85, row_count)
        + random.normal(0, 0.4, user_count)[user]
        + random.normal(0, 0.5, item_count)[item]
    )
    return pl.DataFrame(
        {"user": user + 1, "item": item + 1, "rating": np.clip(np.rint(rating) if round_ratings else rating, 1, 5)}
    )


def generate_netflix_shaped(row_count: int) -> pl.DataFrame:
    """Return ratings with the Netflix Prize's 17,770 items and 209 ratings a user, with long tails of both."""
    return generate_ratings(row_count, max(row_count // 209, 50), 17_770, sigmas=(1.25, 2.0))


def read_sequences(directory: Path, name: str, with_catalog: bool = False) -> md.Ratings:
    """Return a log of sequences, oldest item first."""
    path = directory / SEQUENCE_FILES[name]
    catalog = path.with_name(f"{path.stem}_item2attributes.json") if with_catalog else None
    return md.read_ratings(path, layout="lists", ordered=True, catalog=catalog)


def read_purchases(directory: Path, name: str) -> md.Ratings:
    """Return a shop's rows that have a customer and a positive quantity."""
    events = md.read_ratings(directory / SHOP_FILES[name]).events()
    return md.read_ratings(events.filter(pl.col("user").is_not_null(), pl.col("quantity") > 0))


def read_histories(path: Path) -> list[list[int]]:
    """Return each user's items in a file of lists."""
    return [list(map(int, line.split()[1:])) for line in path.read_text().splitlines()]
