"""The neighbour table and the queries' histories."""

import numpy as np

import mdistance as md
from mdistance.rankers.relevance.retrieval.histories import MAX_SOURCE_ITEMS
from mdistance.rankers.relevance.retrieval.neighbor_table import merge_channel_tables
from mdistance.utils.arrays import build_csr
from tests.rankers.relevance.support import get_feature_value, get_ranking_data


def test_merge_keeps_links_with_largest_absolute_values():
    data = get_ranking_data(md.Ridge().fit([("ann", item, 5) for item in range(400)]))
    lengths = np.append(200, np.zeros(400, np.int64))
    items = np.arange(400, dtype=np.uint32)
    positive_table = build_csr(lengths, items[:200], 1.0 + items[:200])
    negative_table = build_csr(lengths, items[150:350], -1.0 * items[:200])
    merged = merge_channel_tables(
        data, [positive_table, negative_table], scales=np.array([2.0, 1.0]), retrieval_weights=np.array([3.0, 1.0])
    )
    targets, lanes = merged.get_row(0)

    expected_lanes = np.zeros((400, 4))
    expected_lanes[:200, :2] = positive_table.value[:, None] * [1.5, 0.5]
    expected_lanes[150:350, 2] = negative_table.value
    expected_targets = np.argsort(-np.abs(expected_lanes[:, 1:]).sum(axis=1), kind="stable")[:256]
    assert sorted(targets) == sorted(expected_targets)
    assert lanes.tolist() == expected_lanes[targets].tolist()


def test_history_beyond_source_limit_counts_as_repeat_and_not_as_source():
    """Items 0 and 1 share an attribute, and are the oldest of a history that is two items over the limit."""
    histories = {"ann": list(range(MAX_SOURCE_ITEMS + 2)), "bob": [0, 2]}
    catalog = {0: ["shared"], 1: ["shared"], 2: ["other"], 3: ["other"]}
    model = md.Relevance().fit(md.read_ratings(histories, layout="lists", ordered=True, catalog=catalog))
    assert get_feature_value(model, "ann", 0, "owned") == 1
    assert get_feature_value(model, "ann", 0, "attributes") == 0
    assert get_feature_value(model, "ann", 2, "attributes") > 0
