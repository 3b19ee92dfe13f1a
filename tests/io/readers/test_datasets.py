"""Named data sets. Downloads come from a server on the loopback interface."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import mdistance as md
from mdistance.io.readers import datasets
from tests.io.inputs import build_zip

MOVIELENS_ZIP = build_zip(
    **{
        "ml-100k/u.data": "1\t1\t4\t881250949\n2\t1\t3\t891717742\n",
        "ml-100k/u1.base": "1\t1\t4\t881250949\n",
        "ml-100k/u.item": "1|Café|1995||0\n".encode("latin-1"),
    }
)


@pytest.fixture
def served_zip_path(tmp_path, write, monkeypatch):
    """The file that the server returns for `ml-100k`. The cache and the working directory are in `tmp_path`."""
    path = write(MOVIELENS_ZIP, "site/ml-100k.zip")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=path.parent))
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    monkeypatch.setattr(datasets, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setitem(datasets.CHECKSUMS, "ml-100k", hashlib.sha256(MOVIELENS_ZIP).hexdigest())
    monkeypatch.setenv("MDISTANCE_DATA_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    yield path
    server.shutdown()
    server.server_close()


def test_download_prints_licence(served_zip_path, run):
    assert "GroupLens" in run("inspect", "ml-100k").stderr


def test_download_is_cached_with_its_titles(served_zip_path):
    md.read_ratings("ml-100k")
    served_zip_path.unlink()
    ratings = md.read_ratings("ml-100k")
    assert ratings.name == "ml-100k"
    assert len(ratings) == 2
    assert ratings.titles == {1: "Café"}


@pytest.mark.parametrize(
    "corrupt_file",
    [lambda path: path.unlink(), lambda path: path.write_bytes(MOVIELENS_ZIP + b"x")],
    ids=["absent", "wrong checksum"],
)
def test_failed_download_names_remedy_and_caches_nothing(served_zip_path, corrupt_file, tmp_path):
    corrupt_file(served_zip_path)
    with pytest.raises(md.DataError, match="yourself, and give the zip's path"):
        md.read_ratings("ml-100k")
    assert not list(tmp_path.glob("cache/*"))


@pytest.mark.parametrize("name", ["ml-100k", "demo"])
def test_existing_file_takes_precedence_over_dataset(name, served_zip_path, write):
    write("7,7,1\n", name)
    assert len(md.read_ratings(name)) == 1


def test_demo_is_labelled_synthetic(demo):
    assert "synthetic" in repr(demo)


def test_demo_is_deterministic(demo):
    assert demo.to_frame().equals(md.read_ratings("demo").to_frame())


@pytest.mark.slow
def test_demo_neighbors_share_genre(demo):
    assert all("Sci-Fi" in title for title in md.Fused().fit(demo).similar(3, 5)["title"])
