"""Spark reads the synthetic exports as one machine does."""

import pytest

import mdistance as md
from mdistance.io.options import ReadOptions
from mdistance.io.schema.column_names import RATING_ROLES
from tests.spark.helpers import require_pyspark
from tests.tables import FIXTURES

require_pyspark()


def read_csv(session, path):
    return session.read.csv(str(path), header=True)


@pytest.mark.parametrize("name", ["shopify-orders.csv", "snowplow.csv", "till.csv"])
def test_export_has_the_local_users_and_items(session, name):
    from mdistance.spark.columns import select_columns

    path = FIXTURES / "exports" / name
    rows = select_columns(read_csv(session, path), RATING_ROLES, ReadOptions()).select("user", "item").collect()
    expected = md.read_ratings(path).events().select("user", "item").rows()
    assert sorted(map(tuple, rows), key=str) == sorted(expected, key=str)


def test_export_with_clock_and_zone_gives_the_local_lists(session):
    from mdistance import spark

    path = FIXTURES / "exports" / "square.csv"
    rows = spark.recommend(read_csv(session, path), "popularity").select("user", "item").collect()
    ratings = md.read_ratings(path)
    expected = (
        md.Popularity()
        .fit(ratings)
        .recommend(ratings.events()["user"].drop_nulls().unique())
        .select("user", "item")
        .rows()
    )
    assert sorted(map(tuple, rows)) == sorted(expected)
