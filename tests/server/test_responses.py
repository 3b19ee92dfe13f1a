"""Error responses name the field at fault."""

import json

import pytest
from fastapi import Request

import mdistance as md
from mdistance.server.executor import QueueFullError
from mdistance.server.responses import build_error_response
from tests.server.helpers import JSON_HEADERS, build_rating, get_status_and_field


def build_response(error):
    return build_error_response(Request({"type": "http", "path": "/ratings"}), error)


@pytest.mark.parametrize(
    ("request_line", "body", "status", "field"),
    [
        ("GET /prediction?user=1", None, 422, "item"),
        ("GET /prediction?user=1&item=", None, 422, "item"),
        ("GET /prediction?user=%20&item=1", None, 422, "user"),
        ("GET /prediction?user=1&item=1&itme=2", None, 422, "itme"),
        ("GET /prediction?user=1&user=2&item=1", None, 422, "user"),
        ("GET /prediction?user=%ff&item=1", None, 422, "query"),
        ("GET /prediction?user=1&item=1&at=soon", None, 422, "at"),
        ("GET /recommendations?user=1&n=1001", None, 422, "n"),
        ("GET /trending?half_life=soon", None, 422, "half_life"),
        ("GET /why?user=1&item=unknown", None, 422, "item"),
        ("GET /nowhere", None, 404, None),
        ("DELETE /ratings?user=1", None, 422, "item"),
        ("DELETE /ratings?user=1&item=&all=true", None, 422, "item"),
        ("DELETE /ratings?user=1&all=false", None, 422, "all"),
        ("POST /ratings", [build_rating("new", 1), build_rating(1, 1, 6)], 422, "rating"),
        ("POST /ratings", [build_rating("new", 1), build_rating(1, 1, "4")], 422, "1.rating"),
        ("POST /ratings", [build_rating("new", 1)] * 999 + [build_rating(1, 1, "4")], 422, "999.rating"),
        ("POST /ratings", [build_rating(1, 1, float("nan"))], 422, "0.rating"),
        ("POST /ratings", [{"user": 1, "item": 1}], 422, "0.rating"),
        ("POST /ratings", [build_rating(True, 1)], 422, "0.user"),
        ("POST /ratings", [build_rating("\ud800", 1)], 422, "0.user"),
        ("POST /ratings", [build_rating(10**2000, 1)], 422, "0.user"),
        ("POST /ratings", [build_rating(1, 1) | {"stars": 1}], 422, "0.stars"),
        ("POST /ratings", [build_rating(1, 1)] * 10_001, 422, "body"),
        ("POST /ratings", "x" * 9_000_000, 413, "body"),
        ("POST /recommendations", {"ratings": {"3": 9}}, 422, "ratings"),
        ("POST /recommendations", {"ratings": [{"item": 3}]}, 422, "ratings.0.rating"),
        ("POST /recommendations", {"user": 1, "ratings": {}}, 422, "user"),
        ("POST /recommendations", {"user": 1, "rank_by": "als"}, 422, "rank_by"),
    ],
    ids=lambda value: str(value)[:45],
)
def test_bad_request_names_its_field_and_changes_nothing(demo_client, demo, request_line, body, status, field):
    method, target = request_line.split()
    response = demo_client.request(method, target, content=body and json.dumps(body), headers=JSON_HEADERS)
    assert get_status_and_field(response) == (status, field)
    assert demo_client.get("/health").json()["ratings"] == len(demo)


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("/recommendations", {"user": 1, "where": {"colour": "red"}}, "where"),
        ("/recommendations", {"user": 1, "where": {"price": {"min": "low"}}}, "where"),
        ("/recommendations", {"user": 1, "at_most": {"department": 0}}, "at_most"),
        ("/recommendations", {"user": 1, "at_most": {"colour": 1}}, "at_most"),
        ("/recommendations", {"user": 1, "items": [1]}, "user"),
        ("/similar", {}, "item"),
        ("/similar", {"item": 1, "items": [1]}, "item"),
        ("/rank", {"user": 1}, "items"),
    ],
)
def test_bad_list_request_names_its_field(shop_client, route, body, field):
    assert get_status_and_field(shop_client.post(route, json=body)) == (422, field)


@pytest.mark.parametrize("body", [b"[{", b"\xff", b"[" * 100_000], ids=["truncated", "not UTF-8", "deeply nested"])
def test_malformed_json_names_the_body(demo_client, body):
    assert demo_client.post("/ratings", content=body, headers=JSON_HEADERS).json()["field"] == "body"


def test_prediction_is_rejected_for_implicit_data(shop_client):
    assert shop_client.get("/prediction?user=1&item=3").status_code == 422


@pytest.mark.parametrize("parameter", ["offset", None])
def test_error_field_comes_from_the_parameter_and_not_the_text(parameter):
    response = build_response(md.SettingError("where, at_most and half_life", parameter=parameter))
    assert json.loads(response.body)["field"] == parameter


def test_full_queue_asks_the_client_to_retry():
    response = build_response(QueueFullError("Full."))
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")


@pytest.mark.parametrize(("error", "status"), [(md.StorageError("secret"), 503), (KeyError("secret"), 500)])
def test_internal_error_is_not_revealed(error, status):
    response = build_response(error)
    assert response.status_code == status
    assert b"secret" not in response.body
