"""Erasure, backup and restore: no deleted user comes back, and no mixed store is used."""

import os
import shutil

import pytest

import mdistance as md
from mdistance.data.events import Event
from mdistance.storage import open_store
from mdistance.storage.sqlite import store as sqlite_store
from tests.server_process import run_server
from tests.tables import FIXTURES


def read_users(path):
    return set(md.read_ratings(path).to_frame()["user"])


def read_all_bytes(store_path):
    """Return the contents of the store, its journal files and its snapshots."""
    paths = [*store_path.parent.glob("*.db*"), *store_path.parent.glob("*.snapshots/*/*")]
    return b"".join(path.read_bytes() for path in paths if path.is_file())


def find_replaced_store(store_path):
    (path,) = (path for path in store_path.parent.glob("shop.db.replaced-*") if path.name[-1].isdigit())
    return path


def erase_and_kill_server(store_path):
    """Delete 10 events and add one, through a server that is then killed and so leaves its write-ahead log."""
    with run_server("--store", store_path) as client:
        client.delete("/ratings?user=person-1-x&all=true")
        client.delete("/ratings?user=person-2-x&item=3")
        client.post("/ratings", json=[{"user": "new", "item": 1, "rating": 3}])
        client.refresh()


@pytest.mark.slow
@pytest.mark.parametrize("is_overwritten", [False, True])
def test_restore_repeats_deletions_after_a_crash(store_path, backup_path, run, is_overwritten):
    erase_and_kill_server(store_path)
    if is_overwritten:
        shutil.copy(backup_path, store_path)
    assert "less 10 events" in run("restore", backup_path, "--store", store_path).stderr
    assert len(md.read_ratings(store_path)) == 2690
    assert not {"person-1-x", "new"} & read_users(store_path)
    assert b"person-1-x" not in store_path.read_bytes()
    assert "person-1-x" in read_users(backup_path)
    assert find_replaced_store(store_path).is_file()


@pytest.mark.slow
def test_restore_keeps_the_replaced_store_with_its_log(store_path, backup_path, run):
    erase_and_kill_server(store_path)
    run("restore", backup_path, "--store", store_path)
    assert "new" in read_users(find_replaced_store(store_path))


def test_restore_keeps_tombstones_for_later_imports(store_path, backup_path, run):
    with open_store(store_path) as store:
        store.erase_user("person-1-x")
        store.remove_pair("person-2-x", 3)
    run("restore", backup_path, "--store", store_path)
    run("import", backup_path, "--store", store_path)
    assert len(md.read_ratings(store_path)) == 2690


@pytest.mark.slow
def test_commands_reject_a_backup_copied_over_a_log(store_path, backup_path, run):
    erase_and_kill_server(store_path)
    shutil.copy(backup_path, store_path)
    for command in ["inspect"], ["serve", "--port", 0, "--store"], ["import", "demo", "--store"]:
        assert "mdistance restore" in run(*command, store_path, status=2).stderr


@pytest.mark.slow
def test_inspect_rejects_an_older_file_copied_over_a_log(store_path, run):
    older_copy = shutil.copy(store_path, store_path.with_name("copy.db"))
    with open_store(store_path) as store:
        store.add_events(lambda: [("between", 1, Event(3.0, 200.0))])
    erase_and_kill_server(store_path)
    assert "new" in read_users(store_path)
    shutil.copy(older_copy, store_path)
    assert "mdistance restore" in run("inspect", store_path, status=2).stderr


def test_restore_rejects_a_store_in_use(store_path, backup_path, run):
    with open_store(store_path):
        assert "in use" in run("restore", backup_path, "--store", store_path, status=2).stderr


@pytest.mark.parametrize("defect", ["truncated", "text", "same file"])
def test_restore_rejects_a_bad_backup_and_changes_nothing(store_path, backup_path, run, write, defect):
    bad_backups = {
        "truncated": write(backup_path.read_bytes()[:20_000], "short"),
        "text": write("a,b,1\n"),
        "same file": store_path,
    }
    original_bytes = store_path.read_bytes()
    run("restore", bad_backups[defect], "--store", store_path, status=2)
    assert store_path.read_bytes() == original_bytes
    assert not list(store_path.parent.glob("*.partial"))


def test_restore_warns_if_the_tombstones_are_unreadable(store_path, run):
    store_path.write_bytes(b"junk" * 999)
    old_backup = shutil.copy(FIXTURES / "store-1-rated.db", store_path.with_name("old.db"))
    assert "could not all be read" in run("restore", old_backup, "--store", store_path).stderr
    assert len(md.read_ratings(store_path)) == 8


@pytest.mark.parametrize("max_inline_vacuum_bytes", [1 << 30, 0], ids=["small store", "large store"])
def test_erase_user_leaves_no_trace(store_path, run, monkeypatch, max_inline_vacuum_bytes):
    monkeypatch.setattr(sqlite_store, "MAX_INLINE_VACUUM_BYTES", max_inline_vacuum_bytes)
    erased_users = [f"person-{user}-x" for user in range(0, 300, 3)]
    backup_path = store_path.with_name("backup")
    with open_store(store_path) as store:
        store.add_events(lambda: [(f"person-{user}-x", 99, Event(3.0, 200.0)) for user in range(300)])
        for user in erased_users:
            store.erase_user(user)
        store.purge_deleted_data()
        run("backup", store_path, "-o", backup_path)
    contents = read_all_bytes(store_path) + backup_path.read_bytes()
    assert b"person-1-x" in contents
    assert [user for user in erased_users if user.encode() in contents] == []


@pytest.mark.slow
def test_erase_user_leaves_no_trace_when_the_server_is_killed(store_path):
    erase_and_kill_server(store_path)
    assert b"person-1-x" not in read_all_bytes(store_path)
    assert b"person-2-x" in read_all_bytes(store_path)


def test_reading_from_a_read_only_directory_creates_no_file(store_path, run, tmp_path, monkeypatch):
    directory = tmp_path / "disk"
    directory.mkdir()
    run("backup", store_path, "-o", directory / "new.db")
    shutil.copy(FIXTURES / "store-2-rated.db", directory / "old.db")
    monkeypatch.setattr(os, "access", lambda path, mode: not (mode & os.W_OK and str(path).startswith(str(directory))))
    assert [len(md.read_ratings(directory / name)) for name in ("new.db", "old.db")] == [2700, 8]
    assert sorted(path.name for path in directory.iterdir()) == ["new.db", "old.db"]
