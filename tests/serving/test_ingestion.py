"""Importing into a store, and reconfiguring it."""

import time

import pytest

import mdistance as md
from mdistance.data.events import Event
from mdistance.serving import ingestion
from mdistance.storage import open_store

YEAR_2099 = 4070908800.0


def read_pairs(store_path):
    return md.read_ratings(store_path).to_frame(time=False).rows()


@pytest.fixture
def import_text(store_path, run, write):
    """A function that imports CSV text into `store_path`, and returns the command's standard error."""

    def run_import(text, *options, status=0):
        return run("import", write(text), "--store", store_path, *options, status=status).stderr

    return run_import


def test_import_keeps_every_event_and_uses_the_latest_rating(store_path, import_text):
    import_text("a,1,1,100\na,2,1,300\n", "--scale", "1,5")
    assert "3 were new or changed" in import_text("a,1,2,200\na,2,2,200\nb,1,2,200\n")
    assert read_pairs(store_path) == [("a", 1, 2), ("a", 2, 1), ("b", 1, 2)]
    assert md.read_ratings(store_path).n_events == 5


@pytest.mark.parametrize(
    ("text", "options", "message"), [("c,1,3\nc,2,7\n", [], "line 2"), ("c,1\n", ["--implicit"], "holds ratings")]
)
def test_import_of_bad_data_changes_nothing(store_path, import_text, text, options, message):
    import_text("a,1,1,100\na,2,1,300\n", "--scale", "1,5")
    assert message in import_text(text, *options, status=2)
    assert read_pairs(store_path) == [("a", 1, 1), ("a", 2, 1)]


def test_import_rejects_an_outlier_on_an_inferred_scale(store_path, run, import_text):
    run("import", "demo", "--store", store_path)
    assert "outside the range" in import_text("c,1,99\n", status=2)


def test_import_rejects_the_store_itself(store_path, run, import_text):
    import_text("a,1,1\n")
    assert "the store itself" in run("import", store_path, "--store", store_path, status=2).stderr


def test_import_undoes_no_later_deletion_or_write(store_path, import_text):
    import_text("ann,1,1,100\nann,2,1,100\nbob,1,5,100\n")
    with open_store(store_path) as store:
        assert store.erase_user("ann") == 2
        store.add_events(lambda: [("bob", 1, Event(2.0, time.time()))])
    import_text(f"ann,1,1,100\nann,2,4,{time.time() + 60:.0f}\nbob,2,3,200\n")
    import_text("ann,1,1\nbob,1,5\n")
    assert read_pairs(store_path) == [("ann", 2, 4), ("bob", 1, 2), ("bob", 2, 3)]


@pytest.mark.parametrize(
    "text",
    [
        "user,item,rating\nann,1,5\nann,77,5\nlive,1,1\n",
        "user,item,rating,time\nann,1,5,\nann,77,5,100\nlive,1,1,\n",
        "user,item,rating,ordered_at\nann,77,5,2020-01-01\nlive,1,1,2020-01-01\n",
        "user,item,rating,time\nann,8,5,2099-01-01\n",
    ],
    ids=["no times", "some times", "dates", "future date"],
)
def test_import_restores_nothing_of_an_erased_user(store_path, import_text, text):
    import_text("user,item,rating,time\nann,1,1,100\nann,8,3,100\nbob,1,5,100\nbob,8,1,100\n")
    with open_store(store_path) as store:
        store.add_events(lambda: [("live", 1, Event(4.0, time.time())), ("ann", 8, Event(5.0, YEAR_2099))])
        store.erase_user("ann")
    assert "had been deleted" in import_text(text)
    assert "ann" not in md.read_ratings(store_path).to_frame()["user"]
    assert md.load(store_path).ratings_of("live") == {1: 4}


def test_import_uses_the_stored_event_weights_and_applies_returns(store_path, import_text):
    import_text("user,item,event,time\n1,1,gift,100\n1,2,gift,100\n", "--events", "gift=3")
    import_text("user,item,event,time\n1,1,refund,200\n2,1,view,200\n2,2,gift,200\n")
    model = md.Relevance().fit(store_path)
    assert model.ratings_of(1) == {2: 3}
    assert model.ratings_of(2) == {1: 0.2, 2: 3}


def test_check_origin_rejects_another_source(store):
    with pytest.raises(md.StorageError, match="did not come from"):
        ingestion.check_origin(store, "demo")


def test_reconfigure_store_writes_nothing_if_nothing_changes(store):
    metadata = store.read_metadata()
    ingestion.reconfigure_store(store, md.Baseline(), md.Ridge(), None, {"scale": "1,5"})
    assert store.read_metadata() == metadata


def test_reconfigure_store_unsets_the_snapshot_for_another_ranker(store):
    ingestion.reconfigure_store(store, md.Baseline(), md.ItemKNN(), None, {})
    metadata = store.read_metadata()
    assert metadata.model.ranker.name == "item-knn"
    assert metadata.snapshot is None


def test_reconfigure_store_keeps_the_snapshot_for_new_titles(store):
    snapshot = store.read_metadata().snapshot
    ingestion.reconfigure_store(store, md.Baseline(), md.Ridge(), None, {"titles": {1: "Tea"}})
    assert store.read_dataset().titles == {1: "Tea"}
    assert store.read_metadata().snapshot == snapshot


def test_reconfigure_store_rejects_implicit_for_ratings(store):
    with pytest.raises(md.SettingError, match="holds ratings"):
        ingestion.reconfigure_store(store, md.Baseline(), md.Ridge(), None, {"implicit": True})
