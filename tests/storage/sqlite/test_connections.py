"""The rejection of files that are damaged, foreign, or of an unknown version."""

import sqlite3
from contextlib import closing

import pytest

PAGE_SIZE = 4096


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def assert_import_is_rejected(run, path, message):
    original_bytes = path.read_bytes()
    assert message in run("import", "demo", "--store", path, status=2).stderr
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize("filler", [b"\0", b"\xff", b"junk"])
def test_commands_reject_any_overwritten_page(store_path, run, filler):
    original_bytes = store_path.read_bytes()
    damaged_page = (filler * PAGE_SIZE)[:PAGE_SIZE]
    commands = [
        ["inspect", store_path],
        ["backup", store_path, "-o", f"{store_path}.copy"],
        ["import", "demo", "--store", store_path],
    ]
    for offset in range(PAGE_SIZE, len(original_bytes), PAGE_SIZE):
        store_path.write_bytes(original_bytes[:offset] + damaged_page + original_bytes[offset + PAGE_SIZE :])
        for command in commands:
            assert "mdistance restore" in run(*command, status=2).stderr


@pytest.mark.parametrize(("name", "value"), [("scale", "{"), ("ranker", "7")])
def test_serve_rejects_malformed_settings(store_path, run, name, value):
    execute_sql(store_path, f"UPDATE settings SET value = '{value}' WHERE name = '{name}'")
    assert "mdistance restore" in run("serve", "--port", 0, "--store", store_path, status=2).stderr


def test_import_rejects_a_text_file_as_the_store(run, write):
    assert_import_is_rejected(run, write("1,1,3\n"), "not a database")


def test_import_rejects_another_programs_database(run, tmp_path):
    execute_sql(tmp_path / "other.db", "CREATE TABLE t (x)")
    assert_import_is_rejected(run, tmp_path / "other.db", "not an mdistance store")


@pytest.mark.parametrize(("version", "message"), [(99, "newer"), (3, "no release")])
def test_import_rejects_an_unknown_schema_version(store_path, run, version, message):
    execute_sql(store_path, f"PRAGMA user_version = {version}")
    assert_import_is_rejected(run, store_path, message)


def test_import_names_the_minimum_sqlite_version(store_path, run, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    assert "SQLite 3.35" in run("import", "demo", "--store", store_path, status=2).stderr
