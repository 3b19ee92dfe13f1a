"""The named data sets: two synthetic demos, and the MovieLens sets, which are downloaded once and cached."""

import logging
import os
from dataclasses import replace
from pathlib import Path

import platformdirs

from mdistance.data import synthetic
from mdistance.data.ratings import LoadReport
from mdistance.errors import DataError
from mdistance.io.item_tables import build_catalog
from mdistance.io.options import ReadOptions
from mdistance.io.readers.objects import read_object
from mdistance.io.schema.column_names import TITLE_ROLES, Roles
from mdistance.io.table import Table

DEMO_NAMES = ("demo", "demo-shop")
BASE_URL = "https://files.grouplens.org/datasets/movielens/"
CHECKSUMS = {
    "ml-100k": "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    "ml-latest-small": "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",  # As of September 2018.
    "ml-1m": "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    "ml-10m": "813c411ccb6122564edfe752e7f80c4dcc5aa25fa94c93622f6877a7ba252862",
    "ml-20m": "96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3",
    "ml-25m": "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
    "ml-32m": "e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee",
}
LICENCE = (
    "MovieLens is collected by GroupLens Research. It is for research: credit them, and ask them before any "
    "commercial use or redistribution. The full terms are in the zip's README."
)


def read_demo(name: str, roles: Roles, options: ReadOptions) -> Table:
    """Generate the data set `name`, which is one of `DEMO_NAMES`."""
    catalog = None
    if name == "demo":
        events, titles = synthetic.generate_demo_ratings()
    else:
        events, products = synthetic.generate_demo_shop()
        catalog = build_catalog(read_object(products, TITLE_ROLES, ReadOptions(catalog=products)), None)
        titles = catalog.get_titles()
    table = read_object(events, roles, options)
    report = LoadReport({"format": "synthetic"})
    return replace(table, name=f"{name} (synthetic)", report=report, titles=titles, catalog=catalog)


def fetch_dataset(name: str) -> Path:
    """Return the cached zip of the MovieLens set `name`. It is downloaded if it is absent or fails its SHA-256."""
    import pooch  # Imported only when a data set is named, to keep start-up short.

    directory = Path(os.environ.get("MDISTANCE_DATA_HOME") or platformdirs.user_cache_path("mdistance") / "data")
    file_name = f"{name}.zip"
    url = BASE_URL + file_name
    if not (directory / file_name).exists():
        logging.getLogger("mdistance").warning("Downloading %s to %s. %s", url, directory, LICENCE)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        return Path(pooch.retrieve(url, f"sha256:{CHECKSUMS[name]}", file_name, directory))
    except (OSError, ValueError) as error:  # A wrong checksum is a ValueError.
        raise DataError(
            f"Cannot download {name}: {str(error).rstrip('.')}. Fetch {url} yourself, and give the zip's path in "
            f"place of '{name}'."
        ) from error
