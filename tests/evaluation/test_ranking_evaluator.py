"""The ranking table, against lists from models that are fitted directly."""

import json

import numpy as np
import pytest

import mdistance as md
from mdistance.data.ids import normalize_id
from tests.reference import events as reference
from tests.tables import DAY, START, USERS, make_log_rows


def test_precision_and_coverage_equal_those_of_recommended_lists(demo):
    ((train, test),) = md.split(demo, latest=0.2)
    table = md.evaluate(train, "mbr", test=test, top=5, liked=5)
    assert table["ranker"].to_list() == ["relevance", "popularity", "trending", "mbr"]
    model = md.MBR().fit(train, liked=5)
    likes = test.to_frame().filter(rating=5)
    for row, rank_by in zip(table.to_dicts(), ["relevance", "popularity", "trending", "prediction"], strict=True):
        lists = model.recommend(likes["user"].unique(), 5, rank_by=rank_by)
        hit_count = len(lists.join(likes, ["user", "item"]))
        assert row["precision"] == pytest.approx(hit_count / 5 / likes["user"].n_unique())
        all_lists = model.recommend(n=5, rank_by=rank_by)
        assert row["coverage"] == pytest.approx(all_lists["item"].n_unique() / train.n_items)


def test_coverage_counts_the_lists_of_users_without_a_relevant_item():
    train = {"user": [1, 2, 3, 4], "item": ["a", "b", "c", "d"]}
    table = md.score_lists({1: ["b"], 2: ["c"], 3: ["d"]}, {"user": [1], "item": ["b"]}, 1, train)
    assert table.select("coverage", "lists", "short").row(0) == (0.75, 1, 0)


def find_relevant_items(train, test, user, repeats):
    """`train` and `test` are reference data sets."""
    items = {item for test_user, item in test.pair_values if test_user == user and test.has_consumed(user, item)}
    return {item for item in items if repeats == "allow" or not train.has_consumed(user, item)}


def compute_ndcg(items, relevant_items, cutoff):
    discounts = 1 / np.log2(np.arange(cutoff) + 2)
    dcg = sum(discounts[rank] for rank, item in enumerate(items) if normalize_id(item) in relevant_items)
    return dcg / discounts[: len(relevant_items)].sum()


@pytest.mark.parametrize("seed", range(6))
def test_ndcg_on_a_log_equals_that_of_recommended_lists(seed):
    cut_time = START + 6 * DAY
    rows = make_log_rows(seed, size=120)
    rows += [rows[-1] | {"user": "late", "item": item, "time": cut_time, "event": "purchase"} for item in (5, 404)]
    train_rows = [row for row in rows if row["time"] < cut_time]
    train = reference.build_from_log(train_rows)
    test = reference.build_from_log([row for row in rows if row["time"] >= cut_time])
    model = md.Relevance().fit(train_rows)
    training_users = {user for user, _ in train.pair_values}

    table = md.evaluate(rows, after=cut_time, top=3, repeats=["never", "allow"])
    assert table["ranker"].to_list() == ["relevance", "popularity", "trending", "own", "no history"] * 2
    for label, repeats, ndcg, list_count in table.select("ranker", "repeats", "ndcg", "lists").rows():
        is_cold_start_row = label == "no history"
        user_ndcgs = []
        for user in *USERS, "late":
            relevant_items = find_relevant_items(train, test, user, repeats)
            if relevant_items and (user not in training_users) == is_cold_start_row:
                lists = model.recommend(user, 3, rank_by="popularity" if is_cold_start_row else label, repeats=repeats)
                user_ndcgs.append(compute_ndcg(lists["item"], relevant_items, 3))
        assert list_count == len(user_ndcgs)
        assert ndcg == pytest.approx(np.mean(user_ndcgs))


def test_command_sweeps_ranker_settings(run, demo):
    arguments = "--top 5 --after 2023-06-01 --rank-by ease,popularity,prediction --penalty 10,400 --half-life 30d"
    rows = json.loads(run("evaluate", "demo", *arguments.split(), "--format", "json").stdout)
    expected_labels = ["ease penalty=10", "ease penalty=400", "popularity half_life=30d", "fused"]
    assert [row["ranker"] for row in rows] == expected_labels
    assert rows[0]["ndcg"] == md.evaluate(demo, md.EASE(10), top=5, after="2023-06-01")["ndcg"][0]
