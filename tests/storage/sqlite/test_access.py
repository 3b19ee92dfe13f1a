"""File modes and owners, partial files, and reads and checkpoints that overlap a write."""

import os
import sqlite3
import stat
from contextlib import closing, contextmanager

import pytest

import mdistance as md
from mdistance import storage
from mdistance.serving import snapshots
from mdistance.storage.records import BULK_IMPORT_THRESHOLD
from mdistance.storage.sqlite import backups, coordination
from mdistance.utils.files import replace_atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and owners")
requires_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="changes the owner of a file")

OTHER_USER_ID = 54321


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def list_store_files(store_path):
    return [*store_path.parent.glob("shop.db*"), *store_path.parent.glob("shop.db.snapshots/**/*")]


def publish_snapshot(store_path):
    with storage.open_store(store_path) as store:
        snapshots.refresh_snapshot(store)


def test_store_files_are_private(store_path):
    publish_snapshot(store_path)
    assert {get_mode(path) for path in list_store_files(store_path)} == {0o600, 0o700}


def test_backup_is_private(backup_path):
    assert get_mode(backup_path) == 0o600


def test_model_file_is_private(tmp_path):
    md.Fused().fit([(1, 1, 5), (2, 1, 3)]).save(tmp_path / "model.mdist")
    assert get_mode(tmp_path / "model.mdist") == 0o600


def test_restored_store_keeps_its_mode(store_path, backup_path, run):
    store_path.chmod(0o640)
    run("restore", backup_path, "--store", store_path)
    assert get_mode(store_path) == 0o640


@requires_root
def test_import_by_root_leaves_files_to_the_stores_owner(store_path, run, write):
    publish_snapshot(store_path)
    for path in list_store_files(store_path):
        os.chown(path, OTHER_USER_ID, OTHER_USER_ID)
    lines = [f"new-{row},{row % 9},4\n" for row in range(BULK_IMPORT_THRESHOLD + 1)]
    run("import", write("user,item,rating\n" + "".join(lines)), "--store", store_path)
    assert {path.stat().st_uid for path in list_store_files(store_path)} == {OTHER_USER_ID}


@requires_root
def test_restore_by_root_keeps_the_stores_owner(store_path, backup_path, run):
    os.chown(store_path, OTHER_USER_ID, OTHER_USER_ID)
    run("restore", backup_path, "--store", store_path)
    assert store_path.stat().st_uid == OTHER_USER_ID


def test_prune_snapshots_reports_a_directory_that_it_cannot_delete(store_path, monkeypatch):
    def deny_removal(path, ignore_errors=False):
        if not ignore_errors:
            raise PermissionError(13, "Permission denied")

    with storage.open_store(store_path) as store:
        store.snapshots.create_directory("old")
        monkeypatch.setattr(coordination.shutil, "rmtree", deny_removal)
        with pytest.raises(md.StorageError, match="may hold the events of erased users"):
            snapshots.prune_snapshots(store)


@pytest.mark.parametrize("suffixes", [[""], ["", "-lock"]])
def test_backup_deletes_an_abandoned_partial_file(store_path, run, tmp_path, suffixes):
    for suffix in suffixes:
        (tmp_path / f".0123456789abcdef.partial{suffix}").write_text("person-1-x")
    run("backup", store_path, "-o", tmp_path / "backup.db")
    assert list(tmp_path.glob(".*")) == []


def test_backup_keeps_a_partial_file_that_is_being_written(store_path, run, tmp_path):
    with replace_atomically(tmp_path / "other") as temporary_path:
        run("backup", store_path, "-o", tmp_path / "backup.db")
        assert temporary_path.exists()


def test_backup_without_locks_is_repeated_after_a_write(store_path, run, tmp_path, monkeypatch):
    begin_read = backups.begin_read
    pending_users = ["person-1-x"]

    def begin_read_and_write(path):
        with begin_read(path) as connection:
            yield connection
            if pending_users:
                with closing(sqlite3.connect(path)) as writer, writer:
                    writer.execute("DELETE FROM events WHERE user = ?", [pending_users.pop()])

    with closing(sqlite3.connect(store_path)) as connection:  # Closing it removes the journal files.
        connection.execute("SELECT * FROM settings")
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    monkeypatch.setattr(backups, "begin_read", contextmanager(begin_read_and_write))
    run("backup", store_path, "-o", tmp_path / "backup.db")
    assert len(md.read_ratings(tmp_path / "backup.db")) == 2700 - 9


def test_backup_that_fails_verification_is_discarded(store_path, run, tmp_path, monkeypatch):
    monkeypatch.setattr(backups, "write_settings", lambda copy, _: copy.execute("DROP TABLE settings"))
    with pytest.raises(md.StorageError, match="failed verification"):
        storage.open_store_reader(store_path).write_backup(tmp_path / "backup.db")
    assert [*tmp_path.glob("backup.db"), *tmp_path.glob(".*")] == []


def test_writes_and_checkpoints_hold_the_write_lock(store_path):
    other_lock = coordination.WriteLock(store_path, timeout_seconds=0)
    is_locked_by_statement = {}

    def record_lock_state(statement):
        try:
            with other_lock.hold_lock():
                is_locked_by_statement[statement] = False
        except md.StorageError:
            is_locked_by_statement.setdefault(statement, True)

    with closing(other_lock), storage.open_store(store_path) as store:
        store._connection.set_trace_callback(record_lock_state)
        store.erase_user("person-1-x")
    statements = ["BEGIN IMMEDIATE", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"]
    assert [is_locked_by_statement[statement] for statement in statements] == [True] * 3
