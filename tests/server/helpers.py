"""Building requests, and reading responses."""

JSON_HEADERS = {"Content-Type": "application/json"}


def build_rating(user, item, rating=4):
    return {"user": user, "item": item, "rating": rating}


def get_items(response):
    assert response.status_code == 200, response.text
    return [row["item"] for row in response.json()]


def get_status_and_field(response):
    return response.status_code, response.json()["field"]
