"""The routes of predictions and lists give the library's answers."""

import pytest

import mdistance as md
from mdistance.server.responses import to_response_rows
from tests.server.helpers import get_items
from tests.server.in_process import serve_in_process


def assert_response_equals(response, expected_frame):
    assert response.status_code == 200, response.text
    assert not expected_frame.is_empty()
    assert response.json() == [pytest.approx(row) for row in to_response_rows(expected_frame)]


@pytest.fixture
def department(shop_model):
    return shop_model.catalog["department"][0]


@pytest.fixture
def filters(department):
    return {"n": 4, "offset": 1, "where": {"department": {"not": department}}, "at_most": {"department": 2}}


def test_prediction_equals_the_library(demo_client, demo_model):
    expected = demo_model.predict_one(1, 3)._asdict() | {"user": "1", "item": "3"}
    assert demo_client.get("/prediction?user=1&item=3").json() == expected


def test_explanation_adds_up_to_the_prediction(demo_client, demo_model):
    explanation = demo_client.get("/explanation?user=1&item=3").json()
    total = explanation["base"] + sum(row["contribution"] for row in explanation["neighbors"])
    assert total == pytest.approx(demo_model.predict_one(1, 3).prediction)


def test_explanation_names_no_other_user(store_path, demo):
    with serve_in_process(store_path, md.KNN(by="user").fit(demo, ranker="ridge")) as client:
        neighbors = client.get("/explanation?user=1&item=3").json()["neighbors"]
    assert neighbors
    assert not any("user" in row for row in neighbors)


def test_get_recommendations_equals_the_library(demo_client, demo_model):
    assert demo_client.get("/recommendations?user=1&n=3").json() == demo_model.recommend_rows(1, n=3)


@pytest.mark.parametrize("ratings", [{"3": 5}, [{"item": 3, "rating": 5}]], ids=["mapping", "list"])
def test_post_recommendations_accepts_anonymous_ratings(demo_client, demo_model, ratings):
    response = demo_client.post("/recommendations", json={"ratings": ratings, "n": 4, "exclude": ["9"]})
    assert get_items(response) == list(map(str, demo_model.recommend_for({3: 5}, 4, exclude=[9])["item"]))


def test_post_recommendations_accepts_anonymous_items(shop_client, shop_model):
    response = shop_client.post("/recommendations", json={"items": [3, 9]})
    assert_response_equals(response, shop_model.recommend_for([3, 9]))


def test_post_recommendations_applies_filters_and_a_basket(shop_client, shop_model, filters):
    options = {"repeats": "allow", "basket": [5], **filters}
    response = shop_client.post("/recommendations", json={"user": 1, **options})
    assert_response_equals(response, shop_model.recommend(1, **options))


def test_post_recommendations_accepts_many_candidates(shop_client, shop_model):
    response = shop_client.post("/recommendations", json={"user": 1, "candidates": list(range(200_000))})
    assert_response_equals(response, shop_model.recommend(1))


def test_rank_equals_the_library(shop_client, shop_model):
    response = shop_client.post("/rank", json={"user": 1, "items": [3, "?", 9]})
    assert_response_equals(response, shop_model.rank(1, [3, "?", 9]))


def test_get_similar_equals_the_library(demo_client, demo_model):
    assert get_items(demo_client.get("/similar?item=3")) == list(map(str, demo_model.similar(3)["item"]))


def test_post_similar_equals_the_library(shop_client, shop_model, filters):
    response = shop_client.post("/similar", json={"items": [1, 9], **filters})
    assert_response_equals(response, shop_model.similar([1, 9], **filters))


def test_together_equals_the_library(shop_client, shop_model, filters):
    response = shop_client.post("/together", json={"items": [1, 9], **filters})
    assert_response_equals(response, shop_model.together([1, 9], **filters))


def test_trending_equals_the_library(shop_client, shop_model, department):
    query = {"half_life": "2d", "where": [f"department={department}", "price<=9"]}
    expected = shop_model.trending(half_life="2d", where={"department": department, "price": {"max": 9}})
    assert_response_equals(shop_client.get("/trending", params=query), expected)


def test_why_equals_the_library(shop_client, shop_model):
    assert_response_equals(shop_client.get("/why?user=1&item=3"), shop_model.why(1, 3))
