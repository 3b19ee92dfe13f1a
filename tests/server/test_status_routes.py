"""The health check, and the documentation page."""

import pytest


def test_health_counts_the_ratings(demo_client, demo):
    assert demo_client.get("/health").json() == {"status": "ready", "ratings": len(demo)}


@pytest.mark.parametrize("forbidden_text", ["<script", "http"])
def test_docs_page_needs_no_script_or_network(shop_client, forbidden_text):
    assert forbidden_text not in shop_client.get("/docs").text


def test_docs_page_lists_every_route(shop_client):
    page = shop_client.get("/docs").text
    paths = shop_client.get("/openapi.json").json()["paths"]
    assert [path for path in paths if path not in page] == []


@pytest.mark.parametrize(
    ("path", "schema_name"),
    [
        ("/rank", "RankRequest"),
        ("/together", "SimilarRequest"),
        ("/similar", "SimilarRequest"),
        ("/trending", "TrendingRequest"),
    ],
)
def test_schema_examples_are_valid_requests(shop_client, path, schema_name):
    schemas = shop_client.get("/openapi.json").json()["components"]["schemas"]
    for example in schemas[schema_name]["examples"]:
        assert shop_client.post(path, json=example).json()[0]["rank"] == 1
