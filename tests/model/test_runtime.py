"""Sharing a model between threads, and the interface for other packages."""

import threading

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mdistance as md
from mdistance.model.model import get_runtime, restore_model
from tests.model.helpers import run_in_threads
from tests.tables import make_synthetic_ratings


class BlockingRanker(md.Ranker):
    """Waits twice at `barrier` while it scores, so that a test can act during a read."""

    name = "blocking"
    barrier = threading.Barrier(2, timeout=60)

    def score_items(self, parameters, queries):
        self.barrier.wait()
        self.barrier.wait()
        return np.ones(queries.history.shape)


def test_read_allows_other_reads_and_blocks_writes(demo):
    model = md.Fused().fit(demo)
    reader = threading.Thread(target=model.recommend, args=[1], kwargs={"rank_by": BlockingRanker()})
    reader.start()
    BlockingRanker.barrier.wait()
    assert len(model.recommend_for({3: 5})) == 10

    writer = threading.Thread(target=model.rate, args=[[("new", 1, 5)]])
    writer.start()
    writer.join(0.2)
    assert writer.is_alive()

    BlockingRanker.barrier.wait()
    writer.join()
    assert model.ratings_of("new") == {1: 5}


@pytest.mark.parametrize("algorithm", [md.Fused(), md.KNN(by="user"), md.MBR(by="user")], ids=repr)
def test_concurrent_reads_equal_sequential_reads(algorithm):
    ratings = pl.DataFrame(make_synthetic_ratings(300, 200, 20_000))
    shared_model = algorithm.fit(ratings)
    shared_model.cache_bytes = 40_000  # Small enough that rows are evicted constantly.
    reference_model = algorithm.fit(ratings)

    def get_predictions(model, user):
        anonymous_rows = model.recommend_rows(ratings={user % 200: 5, 7 * user % 200: 2})
        return [model.predict_one(user, user % 9).prediction, *(row["prediction"] for row in anonymous_rows)]

    expected_by_user = {user: get_predictions(reference_model, user) for user in range(150)}

    def check_predictions(thread_index):
        for user, expected in expected_by_user.items():
            assert get_predictions(shared_model, user) == pytest.approx(expected, abs=1e-9)

    assert run_in_threads(check_predictions, range(4)) == []


def test_concurrent_writes_and_refreshes_equal_fresh_fit():
    model = md.Fused().fit(make_synthetic_ratings(30, 200, 2_000))

    def write_and_read(seed):
        for user, item, rating in zip(*make_synthetic_ratings(40, 220, 150, seed).values(), strict=True):
            model.rate([(user, item, rating)])
            model.recommend(user)
            if item == 0:
                model.refresh()

    assert run_in_threads(write_and_read, range(1, 4)) == []
    model.refresh()
    assert_frame_equal(model.recommend(), md.Fused().fit(model.ratings).recommend(), abs_tol=1e-9)


def test_refresh_fits_on_snapshot_that_ignores_concurrent_writes(demo, monkeypatch):
    model = md.Relevance().fit(demo)
    model.rate([(user, 3, 5) for user in range(1, 60)])
    expected = md.Relevance().fit(model.ratings).weights
    fit_local = md.Relevance.fit_local

    def write_then_fit(ranker, snapshot):
        model.rate([(user, item, 1) for user in range(1, 60) for item in (1, 2)])
        return fit_local(ranker, snapshot)

    monkeypatch.setattr(md.Relevance, "fit_local", write_then_fit)
    model.refresh()
    assert_frame_equal(model.weights, expected)


@pytest.fixture
def small_model():
    return md.Popularity().fit([(1, 1, 5), (1, 2, 3), (2, 1, 4)])


def test_apply_edit_runs_several_operations(small_model):
    runtime = get_runtime(small_model)
    rows = runtime.parse_events([(3, 2, 4)])

    def replace_user(editor):
        items = editor.get_user_items(editor.user_ids.get_index(1))
        editor.remove_pairs((1, item) for item in items)
        editor.add_events(rows)

    runtime.apply_edit(replace_user)
    assert small_model.ratings.to_frame().rows() == [(2, 1, 4), (3, 2, 4)]


def test_prepare_events_adds_time_without_writing(small_model):
    runtime = get_runtime(small_model)
    ((_, _, _, event),) = runtime.prepare_events(runtime.parse_events([(3, 2, 4)]))
    assert event.time is not None
    assert small_model.n_ratings == 3


@pytest.mark.parametrize(("user", "expected"), [(1, 2), (99, 0), (None, 0)])
def test_count_user_items_returns_history_length(small_model, user, expected):
    assert get_runtime(small_model).count_user_items(user) == expected


@pytest.mark.parametrize(("include_hidden", "expected"), [(True, {2}), (False, set())])
def test_build_artifact_includes_hidden_items_on_request(small_model, include_hidden, expected):
    small_model.hidden.add(2)
    artifact = get_runtime(small_model).build_artifact(include_hidden=include_hidden)
    assert restore_model(artifact).hidden == expected
