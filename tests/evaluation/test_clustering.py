import pytest
from hypothesis import given

import mdistance as md
from mdistance.data.ids import normalize_id
from tests.reference import algorithms as reference
from tests.tables import generate_rating_tables, read_rating_table


@given(example=generate_rating_tables())
def test_cluster_equals_the_reference(example):
    table, scale, _ = example
    for label, mean, count, cluster in md.cluster(read_rating_table(table, scale), 10).rows():
        item = normalize_id(label)
        expected_mean = reference.compute_item_mean(table, item)
        assert mean == pytest.approx(expected_mean)
        assert count == len(reference.get_item_ratings(table, item))
        assert cluster == reference.compute_band(expected_mean, scale, 10)


@pytest.fixture
def boundary_ratings():
    """Item means that lie exactly on a boundary, where binary rounding could put them on either side."""
    rows = [(1, "a", 3.5), (2, "b", 3.2), (1, "c", 3.6), (3, "d", 3.3), (4, "e", 1.8), (4, "f", 5)]
    return md.read_ratings(rows, scale=(1, 5))


def test_cluster_boundaries_ignore_rounding_errors(boundary_ratings):
    assert md.cluster(boundary_ratings)["cluster"].to_list()[-2:] == [1, 4]


def test_radius_boundary_ignores_rounding_errors(boundary_ratings):
    predictions = md.MBR(0.3).fit(boundary_ratings).predict([2, 3, 2], ["a", "c", "d"])
    assert predictions["neighbors"].to_list() == [0, 0, 1]
