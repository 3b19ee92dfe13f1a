"""An output file is written atomically, and never over a store."""

import pytest

import mdistance as md
from mdistance.storage.output import write_atomically


@pytest.mark.parametrize("name", ["shop.db", "shop.db-wal", "shop.db-shm"])
def test_export_refuses_to_overwrite_a_store(run, write, tmp_path, name):
    run("import", write("a,1,5\n"), "--store", tmp_path / "shop.db")
    assert "belongs to a store" in run("export", "demo", "-o", tmp_path / name, "--format", "csv", status=2).stderr


def test_write_atomically_refuses_to_overwrite_an_input(write):
    path = write("a,1,5\n")
    with pytest.raises(md.StorageError, match="is an input"), write_atomically(path, inputs=[path]):
        pass


def test_write_atomically_keeps_the_old_file_on_failure(write, tmp_path):
    path = write("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
