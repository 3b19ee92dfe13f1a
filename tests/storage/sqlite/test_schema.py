"""Migrations from the released formats 1, 2 and 4.

Each fixture of 1 and 2 was written by the commit that released its version: by an import, and by a server that took a
rating from the user `live`, erased user 4 and hid item 7.
"""

import shutil
import sqlite3
from contextlib import closing

import pytest

import mdistance as md
from mdistance import storage
from tests.server.in_process import serve_in_process
from tests.tables import FIXTURES

IMPORTED_RATINGS = [
    ("1", "7", 4, 100),
    ("1", "007", 5, 200),
    ("2", "7", 5, 300),
    ("2", "007", 4, 400),
    ("2", "é", 4.5, 500),
    ("3", "7", 2, 600),
    ("3", "é", 1, 700),
]
IMPLICIT_EVENTS = [("ann", 1), ("ann", 2), ("bob", 1), ("bob", 3), ("cy", 2), ("cy", 3), ("cy", 4)]


@pytest.fixture(params=[1, 2])
def version(request):
    return request.param


@pytest.fixture
def rated_store(version, tmp_path):
    return shutil.copy(FIXTURES / f"store-{version}-rated.db", tmp_path / "shop.db")


@pytest.fixture
def implicit_store(version, tmp_path):
    return shutil.copy(FIXTURES / f"store-{version}-implicit.db", tmp_path / "shop.db")


def test_old_store_of_ratings_is_read_completely(rated_store):
    ratings = md.read_ratings(rated_store)
    assert ratings.events().rows()[:-1] == IMPORTED_RATINGS
    assert ratings.events().row(-1)[:3] == ("live", "7", 5)
    assert ratings.scale == (0, 5)
    assert ratings.titles == {"é": "Été"}


def test_old_store_is_not_changed_by_reading(rated_store):
    original_bytes = rated_store.read_bytes()
    md.read_ratings(rated_store)
    assert rated_store.read_bytes() == original_bytes


def test_old_store_is_served_with_its_settings(rated_store):
    ratings = md.read_ratings(rated_store)
    expected = md.CKNN(clusters=2, k=3).fit(ratings, liked=4)
    expected.hidden = {7}
    for _ in range(2):  # The first start upgrades the store.
        with serve_in_process(rated_store) as client:
            assert client.get("/recommendations?user=live").json() == expected.recommend_rows("live")
            assert client.get("/recommendations?user=9").json() == expected.recommend_rows(9)
    assert md.read_ratings(rated_store).events().equals(ratings.events())


def test_upgrade_keeps_tombstones(version, rated_store, run, write):
    run("import", write("4,7,3,800\n"), "--store", rated_store)
    assert len(md.read_ratings(rated_store)) == {1: 9, 2: 8}[version]  # Version 1 had no tombstones.


def test_old_implicit_store_is_read_completely(implicit_store):
    assert md.read_ratings(implicit_store).events().rows() == IMPLICIT_EVENTS


def test_old_implicit_store_accepts_an_import(implicit_store, run, write):
    assert "1 were new" in run("import", write("user,item\nann,1\ndee,1\n"), "--store", implicit_store).stderr
    assert md.read_ratings(implicit_store).to_frame(time=False).rows() == [*IMPLICIT_EVENTS, ("dee", 1)]


def test_failed_upgrade_is_rolled_back(version, rated_store, run):
    with closing(sqlite3.connect(rated_store)) as connection:
        connection.execute("CREATE TABLE items (conflicting_column)")
    assert "Cannot write" in run("import", "demo", "--store", rated_store, status=2).stderr
    with closing(sqlite3.connect(rated_store)) as connection:
        assert connection.execute("SELECT count(*) FROM ratings").fetchone() == (8,)
        assert connection.execute("PRAGMA user_version").fetchone() == (version,)


def insert_into_version_4(tmp_path, rows):
    """Return a copy of a released store to which the user `twin` has `rows` of (time, basket, event, revision)."""
    path = shutil.copy(FIXTURES / "released" / "a0e0d49" / "backup.db", tmp_path / "shop.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        columns = "user, item, quantity, time, basket, event, revision"
        connection.executemany(f"INSERT INTO events ({columns}) VALUES ('twin', 1, 2, ?, ?, ?, ?)", rows)
    return path


@pytest.mark.parametrize("is_upgraded", [False, True])
@pytest.mark.parametrize(
    "rows",
    [
        [(1_700_000_000.001, "", "", 1), (1_700_000_000.0010002, "", "", 2)],
        [(1_700_000_000.0, "", "purchase", 1), (1_700_000_000.0, "", "", 2)],
        [(1_700_000_001.0, "A", "purchase", 1), (1_700_000_000.0, "A", "", 2)],
    ],
    ids=["rounding", "type", "basket"],
)
def test_duplicates_in_version_4_count_once(tmp_path, rows, is_upgraded):
    path = insert_into_version_4(tmp_path, rows)
    if is_upgraded:
        with storage.open_store(path):
            pass
    events = storage.open_store_reader(path).read_dataset().events.filter(user="twin")
    assert events.select("time", "quantity").rows() == [(rows[0][0], 2)]


def test_upgrade_removes_a_secret_from_the_origin(tmp_path):
    path = insert_into_version_4(tmp_path, [])
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("REPLACE INTO settings VALUES ('origin', ?)", ['"postgresql://db/shop?sslpassword=hunter2"'])
    with storage.open_store(path):
        pass
    assert b"hunter2" not in path.read_bytes()
