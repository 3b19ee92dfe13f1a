"""An order counts once, however often and in whatever notation it reaches the service."""

from datetime import UTC, datetime, timedelta

import pytest

import mdistance as md
from tests.server.in_process import serve_in_process

START = 1_700_000_000
HOUR = 3600


@pytest.fixture
def client(store_path, run, write):
    run("import", write(f"user,item,time\nbob,tea,{START}\ncy,jam,{START + 1}\n"), "--implicit", "--store", store_path)
    with serve_in_process(store_path) as client:
        yield client


def post_events(client, *events, user="ann"):
    client.post("/ratings", json=[{"item": "tea", **event, "user": user} for event in events]).raise_for_status()


def get_events(client, user="ann"):
    return client.get("/ratings", params={"user": user}).json()


@pytest.mark.parametrize("earlier_type", [None, "purchase"])
@pytest.mark.parametrize("offset_seconds", [-1, 0, 1])
def test_import_does_not_repeat_a_posted_order(client, store_path, run, write, earlier_type, offset_seconds):
    post_events(client, {"event": earlier_type}, user="dee")
    post_events(client, {"basket": "9001", "time": START})
    export = f"user,item,basket,time\nann,tea,9001,{START + offset_seconds}\neve,jam,9002,{START + 9}\n"
    run("import", write(export), "--store", store_path)
    assert len(get_events(client)) == 1
    assert md.read_ratings(store_path).reading.skipped == {}


def test_order_without_type_is_a_purchase_in_a_log_of_views(store_path, run, write):
    run(
        "import",
        write(f"user,item,event,time\nbob,tea,view,{START}\n"),
        "--event-column",
        "event",
        "--store",
        store_path,
    )
    with serve_in_process(store_path) as client:
        post_events(client, {"basket": "9001"})
        assert [event["rating"] for event in get_events(client)] == [1]


def test_iso_times_equal_posted_milliseconds(client, store_path, run, write):
    times = [1000 * START + 100_003 * index for index in range(500)]
    post_events(client, *({"time": time} for time in times))
    epoch = datetime.fromtimestamp(0, UTC)
    lines = [f"ann,tea,{(epoch + timedelta(milliseconds=time)).isoformat()}\n" for time in times]
    run("import", write("user,item,time\n" + "".join(lines)), "--store", store_path)
    assert len(get_events(client)) == 500


def test_replica_drops_an_event_that_a_write_merged_into_another(client):
    for hours in 0, 40, 20:
        post_events(client, {"basket": "9001", "time": START + hours * HOUR})
    assert [event["time"] for event in get_events(client)] == [START + 40 * HOUR]


def test_events_can_be_written_back(client):
    details = [{"quantity": 2}, {"quantity": -1}, {"event": "return"}, {"event": "dislike"}, {"event_order": 7}]
    post_events(client, *({"time": START + index + 0.001, **fields} for index, fields in enumerate(details)))
    events = get_events(client)
    post_events(client, *events, user="dee")
    assert len(events) == len(details)
    assert get_events(client, "dee") == [event | {"user": "dee"} for event in events]


def test_batch_may_mix_time_notations(client):
    times = ["2023-11-14T22:13:20Z", 1000 * (START + 1), START + 2, str(START + 3), 10**6 * (START + 4)]
    post_events(client, *({"time": time} for time in times))
    assert [event["time"] - START for event in get_events(client)] == [0, 1, 2, 3, 4]


def test_invalid_time_is_rejected_without_a_reading_option(client):
    response = client.post("/ratings", json=[{"user": "ann", "item": "tea", "time": "soon"}])
    expected = "Row 1: cannot read the time 'soon'. Write it like 2024-01-31 14:05:00, or as seconds since 1970."
    assert response.json() == {"error": expected, "field": "time"}
