"""The contract of every registered algorithm that has exact leave-one-out."""

import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdistance as md
from mdistance.data.ids import normalize_id
from tests.algorithms.helpers import (
    QUERY_PAIRS,
    UNKNOWN_USER,
    assert_frames_close,
    match_approximately,
    predict_query_pairs,
)
from tests.reference import algorithms as reference
from tests.tables import (
    CACHED_ROW,
    EXACT_ALGORITHMS,
    ITEMS,
    QUERY_STRATEGIES,
    USERS,
    force_query_strategy,
    generate_rating_tables,
    generate_settings,
    make_synthetic_ratings,
    read_rating_table,
)

for_each_algorithm = pytest.mark.parametrize("algorithm_class", EXACT_ALGORITHMS.values(), ids=list(EXACT_ALGORITHMS))
TENTHS = np.arange(10, 51) / 10


def fit_drawn_model(algorithm_class, data, rating_table):
    table, scale, _ = rating_table
    return data.draw(generate_settings(algorithm_class)).fit(read_rating_table(table, scale))


# The kernels equal the reference implementations


@for_each_algorithm
@given(data=st.data(), rating_table=generate_rating_tables())
def test_batch_prediction_equals_reference(algorithm_class, data, rating_table):
    table, scale, _ = rating_table
    model = fit_drawn_model(algorithm_class, data, rating_table)
    results = predict_query_pairs(model).select("prediction", "neighbors").rows()
    for (user, item), result in zip(QUERY_PAIRS, results, strict=True):
        prediction, neighbor_count = reference.predict(model.algorithm, table, scale, user, item)
        assert result == (match_approximately(prediction), neighbor_count)


@for_each_algorithm
@given(data=st.data(), rating_table=generate_rating_tables())
def test_online_prediction_equals_batch_with_every_strategy(algorithm_class, data, rating_table):
    model = fit_drawn_model(algorithm_class, data, rating_table)
    batch = predict_query_pairs(model).select("prediction", "neighbors", "fallback").rows()
    expected = [
        (match_approximately(prediction), neighbor_count, fallback) for prediction, neighbor_count, fallback in batch
    ]
    for strategy in QUERY_STRATEGIES:
        with force_query_strategy(strategy):
            assert [model.predict_one(*pair)[2:] for pair in QUERY_PAIRS] == expected


@for_each_algorithm
@given(data=st.data(), rating_table=generate_rating_tables())
@settings(max_examples=20)
def test_explanation_sums_to_reference_prediction(algorithm_class, data, rating_table):
    table, (low, high), _ = rating_table
    model = fit_drawn_model(algorithm_class, data, rating_table)
    for (user, item), fallback in zip(QUERY_PAIRS, predict_query_pairs(model)["fallback"], strict=True):
        explanation = model.explain(user, item)
        prediction, neighbor_count = reference.predict(model.algorithm, table, (low, high), user, item)
        unclipped = explanation.base + explanation.neighbors["contribution"].sum()
        assert min(max(unclipped, low), high) == match_approximately(prediction)
        assert len(explanation.neighbors) == (neighbor_count or 0)
        assert explanation.fallback == fallback
        if explanation.base_terms:
            assert sum(explanation.base_terms.values()) == match_approximately(explanation.base)
        for neighbor in explanation.neighbors.to_dicts():
            pair = (
                (user, normalize_id(neighbor["item"])) if "item" in neighbor else (normalize_id(neighbor["user"]), item)
            )
            assert neighbor["rating"] == table[pair]


# Leave-one-out


@for_each_algorithm
@given(data=st.data(), rating_table=generate_rating_tables())
@settings(max_examples=120)
def test_leave_one_out_equals_refit(algorithm_class, data, rating_table):
    table, scale, _ = rating_table
    algorithm = data.draw(generate_settings(algorithm_class))
    result = md.leave_one_out(read_rating_table(table, scale), algorithm)
    assert len(result) == len(table)
    for user, item, rating, prediction, neighbor_count in result.rows():
        pair = (normalize_id(user), normalize_id(item))
        remaining_table = dict(table)
        assert remaining_table.pop(pair) == rating
        expected, expected_count = reference.predict(algorithm, remaining_table, scale, *pair)
        assert (prediction, neighbor_count) == (match_approximately(expected), expected_count)


@for_each_algorithm
@pytest.mark.parametrize("values", [(1, 2, 3, 4, 5), (3.1, 3.2, 3.3, 3.5, 3.6, 1.0)], ids=["stars", "tenths"])
def test_leave_one_out_equals_refit_on_long_rows(algorithm_class, values):
    """The rows are long enough for the vectorised loops, and have hundreds of ties."""
    ratings = md.read_ratings(make_synthetic_ratings(40, 900, 6000, values=values), scale=(1, 5))
    grid = {"k": [3, 40, 200], "by": ["item", "user"]}
    grid = {name: choices for name, choices in grid.items() if name in algorithm_class.get_parameter_specs()}
    for algorithm in md.sweep(algorithm_class(), **grid):
        result = md.leave_one_out(ratings, algorithm)
        for index in range(0, len(ratings), 997):
            user, item, _, prediction, neighbor_count = result.row(index)
            model = algorithm.fit(ratings.subset(np.arange(len(ratings)) != index))
            assert model.predict_one(user, item)[2:4] == (match_approximately(prediction), neighbor_count)


@for_each_algorithm
@given(data=st.data(), rating_table=generate_rating_tables())
def test_leave_one_out_ignores_held_out_rating(algorithm_class, data, rating_table):
    table, scale, values = rating_table
    algorithm = data.draw(generate_settings(algorithm_class))
    pair = next(iter(table))

    def predict_held_out(rating):
        result = md.leave_one_out(read_rating_table(table | {pair: rating}, scale), algorithm)
        rows = result.select("user", "item", "prediction").rows()
        return next(prediction for user, item, prediction in rows if (normalize_id(user), normalize_id(item)) == pair)

    assert predict_held_out(min(values)) == match_approximately(predict_held_out(max(values)))


@for_each_algorithm
@given(data=st.data(), rating_table=generate_rating_tables())
def test_sweep_equals_separate_runs(algorithm_class, data, rating_table):
    ratings = read_rating_table(*rating_table[:2])
    algorithms = data.draw(st.lists(generate_settings(algorithm_class), min_size=2, max_size=12))
    expected = pl.concat(md.score(md.leave_one_out(ratings, algorithm)) for algorithm in algorithms)
    assert_frames_close(md.evaluate(ratings, algorithms).select("mae", "rmse", "n", "no_neighbors"), expected)


@pytest.mark.parametrize("algorithm_class", [md.MBR, md.KNN, md.CKNN])
@given(data=st.data(), rating_table=generate_rating_tables())
def test_user_based_equals_item_based_on_transposed_table(algorithm_class, data, rating_table):
    table, scale, _ = rating_table
    algorithm = data.draw(generate_settings(algorithm_class)).with_settings(fallback="midpoint")
    transposed_ratings = read_rating_table(reference.transpose_table(table), scale)
    by_user = md.leave_one_out(read_rating_table(table, scale), algorithm.with_settings(by="user"))
    by_item = md.leave_one_out(transposed_ratings, algorithm.with_settings(by="item"))
    by_item = by_item.rename({"user": "item", "item": "user"}).select(by_user.columns)
    assert_frames_close(by_user.sort("user", "item"), by_item.sort("user", "item"))


# Live updates


def check_updates_against_fresh_fit(algorithm_class, data, rating_table, is_scale_declared):
    """Apply random batches of edits, and compare the model with a fresh fit after each."""
    table, scale, values = rating_table
    algorithm = data.draw(generate_settings(algorithm_class))
    if not is_scale_declared:  # A table that is mostly zeros would need a declared scale.
        table = {pair: rating + 2 for pair, rating in table.items()}
        values = [value + 2 for value in values]
        scale = None
    model = algorithm.fit(read_rating_table(table, scale))
    edits = st.tuples(
        st.sampled_from([*USERS, 0, "z"]), st.sampled_from([*ITEMS, 6, "A"]), st.sampled_from([None, *values])
    )
    for batch in data.draw(st.lists(st.lists(edits, min_size=1, max_size=4), min_size=1, max_size=6)):
        # Fill the caches that the edits must then update.
        with force_query_strategy(data.draw(st.sampled_from(QUERY_STRATEGIES[::-1]))):
            for pair in QUERY_PAIRS[::3]:
                model.predict_one(*pair)
        model.similar(5)

        removed_pairs = [(user, item) for user, item, rating in batch if rating is None]
        added_rows = [(user, item, rating) for user, item, rating in batch if rating is not None]
        assert model.unrate(removed_pairs) == len(table.keys() & set(removed_pairs))
        model.rate(added_rows)
        table = {pair: rating for pair, rating in table.items() if pair not in removed_pairs}
        table |= {(user, item): rating for user, item, rating in added_rows}
        if not table:
            continue

        fresh_model = algorithm.fit(read_rating_table(table, scale))
        assert model.scale == fresh_model.scale
        assert_frames_close(predict_query_pairs(model), predict_query_pairs(fresh_model))
        with force_query_strategy(data.draw(st.sampled_from(QUERY_STRATEGIES))):
            for pair in QUERY_PAIRS[::3]:
                assert model.predict_one(*pair)[2:] == pytest.approx(fresh_model.predict_one(*pair)[2:], abs=1e-9)
    if table:
        model.refresh()
        assert model.ratings.to_frame().equals(fresh_model.ratings.to_frame())
        assert_frames_close(model.recommend(), fresh_model.recommend())
        assert_frames_close(model.similar(5), fresh_model.similar(5))


@for_each_algorithm
@given(data=st.data(), rating_table=generate_rating_tables(), is_scale_declared=st.booleans())
@settings(max_examples=6)
def test_updated_model_equals_fresh_fit(algorithm_class, data, rating_table, is_scale_declared):
    check_updates_against_fresh_fit(algorithm_class, data, rating_table, is_scale_declared)


@pytest.mark.slow
@for_each_algorithm
@given(data=st.data(), rating_table=generate_rating_tables(), is_scale_declared=st.booleans())
def test_updated_model_equals_fresh_fit_on_many_tables(algorithm_class, data, rating_table, is_scale_declared):
    check_updates_against_fresh_fit(algorithm_class, data, rating_table, is_scale_declared)


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm", [*md.sweep(list(EXACT_ALGORITHMS)), md.KNN(metric="pearson", by="user")], ids=repr
)
@force_query_strategy(CACHED_ROW)
def test_running_totals_do_not_drift_after_100_000_updates(algorithm):
    model = algorithm.fit(md.read_ratings(make_synthetic_ratings(500, 400, 60_000, values=TENTHS), scale=(1, 5)))
    edits = pl.DataFrame(make_synthetic_ratings(520, 410, 100_000, seed=1, values=TENTHS)).rows()
    probe_pairs = [(user, item) for user in range(4) for item in range(4)]
    for step, start in enumerate(range(0, len(edits), 25)):
        model.rate(edits[start : start + 20])
        model.unrate([(user, item) for user, item, _ in edits[start + 20 : start + 25]])
        model.predict_one(*probe_pairs[step % 2])
    fresh_model = algorithm.fit(model.ratings)
    users, items = np.divmod(np.arange(0, 520 * 410, 101), 410)
    assert_frames_close(model.predict(users, items), fresh_model.predict(users, items))
    for pair in probe_pairs:
        assert model.predict_one(*pair)[2:4] == pytest.approx(fresh_model.predict_one(*pair)[2:4], abs=1e-9)


# Saving, anonymous users and threads


@for_each_algorithm
@given(data=st.data(), rating_table=generate_rating_tables(), is_edited=st.booleans())
@settings(max_examples=15)
def test_loaded_model_equals_saved_model(algorithm_class, data, rating_table, is_edited, tmp_path_factory):
    table, _, values = rating_table
    model = fit_drawn_model(algorithm_class, data, rating_table)
    if is_edited:  # The ranker's parameters are then older than the ratings.
        model.hidden = {"30"}
        model.recommend()
        model.rate([(0, 6, values[-1]), ("new", "new", values[0])])
        model.unrate([(user, item) for user, item in table if item == 7])
    path = tmp_path_factory.mktemp("saved") / "model"
    model.save(path)
    for restored_model in md.load(path), pickle.loads(pickle.dumps(model)):
        assert restored_model.algorithm == model.algorithm
        assert restored_model.scale == model.scale
        assert_frames_close(predict_query_pairs(restored_model), predict_query_pairs(model))
        assert_frames_close(restored_model.recommend(), model.recommend())


@for_each_algorithm
@given(data=st.data(), rating_table=generate_rating_tables(), strategy=st.sampled_from(QUERY_STRATEGIES))
@settings(max_examples=20)
def test_anonymous_user_equals_stored_user_and_leaves_model_unchanged(algorithm_class, data, rating_table, strategy):
    model = fit_drawn_model(algorithm_class, data, rating_table)
    initial_predictions = predict_query_pairs(model)
    # With by="user", a stored user would be a neighbour of their anonymous copy.
    users = USERS if model.algorithm.settings.get("by", "item") == "item" else [UNKNOWN_USER]
    for user in users:
        with force_query_strategy(strategy):
            anonymous_list = model.recommend_for(model.ratings_of(user), repeats="allow")
        assert_frames_close(anonymous_list.drop("user"), model.recommend(user, repeats="allow").drop("user"))
    assert_frames_close(predict_query_pairs(model), initial_predictions)


@for_each_algorithm
def test_leave_one_out_is_independent_of_row_order_and_thread_count(algorithm_class):
    frame = md.read_ratings(make_synthetic_ratings(3000, 800, 250_000, values=TENTHS)).to_frame()
    results = []
    for thread_count in 1, 3:
        md.set_threads(thread_count)
        results.append(md.leave_one_out(frame.sample(fraction=1, shuffle=True, seed=thread_count), algorithm_class()))
    assert_frames_close(*results)


@for_each_algorithm
@pytest.mark.parametrize("dominant_axis", ["user", "item"])
def test_splitting_a_dominant_row_across_threads_preserves_results(algorithm_class, dominant_axis):
    background = make_synthetic_ratings(2000, 3000, 6000)
    all_ids = np.arange(3000)
    opposite_axis = "item" if dominant_axis == "user" else "user"
    table = {
        dominant_axis: np.append(background["user"], np.zeros_like(all_ids)),
        opposite_axis: np.append(background["item"], all_ids),
        "rating": np.append(background["rating"], all_ids % 5 + 1),
    }
    md.set_threads(1)
    expected = md.leave_one_out(table, algorithm_class())
    md.set_threads(4)
    assert_frames_close(md.leave_one_out(table, algorithm_class()), expected)


# Degenerate data

CONSTANT_ROWS = [(user, item, 4) for user in range(3) for item in range(user + 1)]


@for_each_algorithm
def test_leave_one_out_of_constant_ratings_predicts_the_constant(algorithm_class):
    assert set(md.leave_one_out(CONSTANT_ROWS, algorithm_class())["prediction"]) == {4.0}


@for_each_algorithm
def test_unknown_pair_in_constant_ratings_gets_the_constant(algorithm_class):
    assert algorithm_class().fit(CONSTANT_ROWS).predict_one(9, 9).prediction == 4


@pytest.fixture(params=["live", "loaded"])
def emptied_model(request, algorithm_class, tmp_path):
    """A model on the scale 1-5 whose only rating has been removed."""
    model = algorithm_class().fit(md.read_ratings([(1, 1, 2)], scale=(1, 5)))
    model.unrate([(1, 1)])
    model.save(tmp_path / "empty")
    return model if request.param == "live" else md.load(tmp_path / "empty")


@for_each_algorithm
def test_emptied_model_predicts_midpoint(emptied_model):
    predictions = emptied_model.predict([1] * 70, [1] * 70)
    assert predictions.select("prediction", "fallback").row(0) == (3, "unknown user and item")


@for_each_algorithm
def test_emptied_model_returns_empty_lists(emptied_model):
    assert emptied_model.recommend().is_empty()
    assert emptied_model.recommend(1).is_empty()
    assert emptied_model.similar(1).is_empty()


@for_each_algorithm
def test_emptied_model_accepts_new_ratings(emptied_model):
    emptied_model.recommend(1)
    emptied_model.rate([(2, 2, 5)])
    assert emptied_model.recommend(1)["item"].to_list() == [2]
