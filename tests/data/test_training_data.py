import numpy as np

import mdistance as md
from tests.tables import DAY, START

RATINGS = [("bob", "tea", 0, START + DAY), ("ann", "tea", 5, START), ("ann", "jam", 3, START + 2 * DAY)]
EVENTS = [
    {"user": "ann", "item": item, "event": event_type, "basket": basket, "time": START + day * DAY}
    for item, event_type, basket, day in [
        ("tea", "purchase", 1, 2),
        ("jam", "view", 1, 3),
        ("tea", "purchase", 2, 0),
        ("mug", "dislike", 3, 1),
    ]
]


def build_training_data(rows, liked=None):
    return md.TrainingData.from_ratings(md.read_ratings(rows), liked)


def test_interactions_store_only_likes():
    interactions = build_training_data(RATINGS).interactions
    assert interactions.toarray().tolist() == [[0, 1], [0, 0]]
    assert interactions.nnz == 1


def test_interactions_use_liked_threshold():
    assert build_training_data(RATINGS, liked=3).interactions.toarray().tolist() == [[1, 1], [0, 0]]


def test_interactions_weight_implicit_events():
    assert build_training_data(EVENTS).interactions.toarray().tolist() == [[0.2, 0, 1]]


def test_ratings_store_zeros():
    assert build_training_data(RATINGS).ratings.data.tolist() == [3, 5, 0]


def test_ratings_are_a_copy():
    ratings = md.read_ratings(RATINGS)
    md.TrainingData.from_ratings(ratings).ratings.data[:] = -1
    assert ratings.to_frame()["rating"].to_list() == [3, 5, 0]


def test_events_are_sorted_by_user_and_time():
    events = build_training_data(RATINGS).events
    assert events.offsets.tolist() == [0, 2, 3]
    assert events.value.tolist() == [5, 3, 0]


def test_events_are_grouped_into_baskets_without_dislikes():
    events = build_training_data(EVENTS).events
    assert events.item.tolist() == [2, 0, 2]
    assert events.basket.tolist() == [0, 1, 1]
    assert events.time.tolist() == [START, START + 3 * DAY, START + 3 * DAY]


def test_times_are_nan_in_undated_data():
    data = build_training_data([row[:3] for row in RATINGS])
    assert np.isnan(data.events.time).all()
    assert np.isnan(data.reference_time)
