"""Writes: their effect on reads, and their atomicity."""

import sys
from itertools import count

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mdistance as md
from mdistance.model import state
from mdistance.model.model import get_runtime
from tests.model.helpers import assert_frames_close, get_items
from tests.tables import START, make_log_rows, make_synthetic_ratings


def run_until_interrupt(function, line_count):
    """Call `function`, and raise Ctrl-C after `line_count` lines of mdistance. Return whether it was interrupted."""
    line_numbers = count()

    def trace_line(frame, event, argument):
        # `run_write` is skipped: Python delivers no signal between the end of a `with` block and the release of its
        # lock, but a tracer could raise there.
        if "mdistance" not in frame.f_globals.get("__name__", "") or frame.f_code.co_name == "run_write":
            return None
        if event == "line" and next(line_numbers) == line_count:
            raise KeyboardInterrupt
        return trace_line

    sys.settrace(trace_line)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def get_events_and_lists(model):
    model.refresh()
    return model.ratings.events(), model.recommend(repeats="allow")


def add_ratings(model):
    model.rate([(0, 0, 1), ("new", 1, 5), (1, "new", 2), (7, 7, 0)])


def remove_ratings(model):
    model.unrate([(0, 0), (0, 1), (1, 0), (2, 0)])


def add_log_events(model):
    model.rate([row | {"user": "new"} for row in make_log_rows(2, size=2)])


@pytest.mark.parametrize(
    ("data", "apply_write", "line_step"),
    [
        pytest.param(make_synthetic_ratings(6, 6, 25), add_ratings, 37, id="rate, sampled"),
        pytest.param(make_synthetic_ratings(6, 6, 25), add_ratings, 3, id="rate", marks=pytest.mark.slow),
        pytest.param(make_synthetic_ratings(6, 6, 25), remove_ratings, 3, id="unrate", marks=pytest.mark.slow),
        pytest.param(make_log_rows(1, size=20), add_log_events, 3, id="log", marks=pytest.mark.slow),
    ],
)
def test_interrupted_write_is_atomic(data, apply_write, line_step):
    ratings = md.read_ratings(data)
    old_events, old_lists = get_events_and_lists(md.Fused().fit(ratings))
    written_model = md.Fused().fit(ratings)
    apply_write(written_model)
    new_events, new_lists = get_events_and_lists(written_model)

    outcomes = set()
    for line_count in count(step=line_step):
        model = md.Fused().fit(ratings)
        model.recommend(0)
        if not run_until_interrupt(lambda model=model: apply_write(model), line_count):
            break
        events, lists = get_events_and_lists(model)
        is_applied = events.equals(new_events)
        outcomes.add(is_applied)
        assert is_applied or events.equals(old_events)
        assert_frame_equal(lists, new_lists if is_applied else old_lists, abs_tol=1e-9)

        apply_write(model)
        _, lists = get_events_and_lists(model)
        assert_frame_equal(lists, new_lists, abs_tol=1e-9)
    assert outcomes == {False, True}


@pytest.fixture
def rated_item(model):
    """Makes user 1 rate their top item, adds a user, and adds the popular item "hit"."""
    top_item = model.recommend(1)["item"][0]
    model.rate([(1, top_item, 5), ("new", 3, 5)] + [(user, "hit", 5) for user in range(2, 400)])
    return str(top_item)


def test_rated_item_leaves_list_at_once(model, rated_item):
    assert rated_item not in model.recommend(1)["item"]


@pytest.mark.usefixtures("rated_item")
def test_new_user_gets_personalized_list_at_once(model):
    assert set(model.recommend("new")["because"]) == {"3"}


@pytest.mark.usefixtures("rated_item")
def test_new_item_is_recommended_after_refresh(model):
    assert "hit" not in model.recommend(1)["item"]
    model.refresh()
    assert "hit" in model.recommend(1)["item"]


def test_popularity_after_writes_equals_fresh_fit(model):
    for first_user, item, rating in zip(*make_synthetic_ratings(620, 250, 40).values(), strict=True):
        model.rate([(first_user + offset, item, rating) for offset in range(30)])
        expected = md.Fused().fit(model.ratings).recommend("new", 300, rank_by="popularity")
        assert_frame_equal(model.recommend("new", 300, rank_by="popularity"), expected)


def test_ids_are_integers_again_after_last_string_id_is_removed(model):
    expected = model.recommend(1)
    model.rate([("ann", "x", 3)])
    assert model.recommend(1)["item"].dtype == pl.String
    model.unrate([("ann", "x")])
    assert_frame_equal(model.recommend(1), expected, abs_tol=1e-9)


def test_ids_without_events_are_unknown_again(model):
    model.rate([("ann", "x", 3)])
    model.unrate([("ann", "x")])
    assert model.predict(["ann"], "x")["fallback"].item() == "unknown user and item"


def test_unrate_counts_only_pairs_that_had_events():
    model = md.Relevance().fit([{"user": 1, "item": 1, "time": START, "basket": 1}])
    model.rate([(3, 1), (4, 1)])
    assert model.unrate([(3, 1), (5, 1)]) == 1
    assert model.ratings.n_events == 2


def test_rate_widens_inferred_scale():
    model = md.MBR().fit([(user, 1, 3 + user % 3) for user in range(300)])
    model.rate([("a", 2, 1)])
    assert model.scale == (1, 5)


def test_new_rating_supersedes_rating_dated_in_future():
    model = md.MBR().fit([(1, 1, 2, 4e9), (1, 2, 5, START)])
    model.rate([(1, 1, 4)])
    assert model.ratings_of(1)[1] == 4
    assert model.ratings.n_events == 3


def test_log_of_plain_ratings_is_compacted(monkeypatch):
    monkeypatch.setattr(state, "MIN_COMPACTION_EDITS", 10)
    rows = pl.DataFrame(make_synthetic_ratings(30, 30, 300)).rows()
    model = md.MBR().fit(rows[:20])
    for row in rows[20:]:
        model.rate([row])
    changed_pairs = get_runtime(model).read_state(lambda model_state: model_state.log.changed_pairs)
    assert sum(map(len, changed_pairs.values())) <= 10
    assert model.ratings.to_frame().equals(md.read_ratings(rows).to_frame())


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_update_catalog_takes_effect_at_once_and_is_saved(shop, tmp_path, is_reloaded):
    original = md.Relevance().fit(shop)
    original.recommend(2, where={"brand": "Budget"})  # Builds the attribute index, which the update must replace.
    original.update_catalog(
        [{"item": "kelp", "title": "Kelp Fish Food", "department": "Pets", "brand": "Sea"}, {"item": 1, "brand": "Sea"}]
    )
    original.save(tmp_path / "model")
    model = md.load(tmp_path / "model") if is_reloaded else original
    assert set(get_items(model.recommend_for([95], where={"brand": "Sea"}))) == {"1", "kelp"}
    assert model.titles["kelp"] == "Kelp Fish Food"
    assert model.catalog.equals(original.catalog)
    assert_frames_close(model.recommend(), original.recommend())
