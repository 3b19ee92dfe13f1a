"""Compressed files, archives and directories."""

import gzip

import pytest

import mdistance as md
from tests.io.inputs import HEADER_CSV, build_zip, read_rows


@pytest.fixture
def netflix_directory(write):
    write("10:\n1,4,2005-09-06\n", "set/mv_0000010.txt")
    return write("20:\n1,3,2005-09-06\n2,9,2005-09-06\n", "set/mv_0000020.txt").parent


def test_netflix_directory_is_read_as_one_table(netflix_directory):
    assert read_rows(netflix_directory) == [(1, 10, 4), (1, 20, 3), (2, 20, 9)]


def test_netflix_directory_error_names_file_and_line(netflix_directory):
    with pytest.raises(md.DataError, match=r"mv_0000020.txt, line 3"):
        md.read_ratings(netflix_directory, scale=(1, 5))


def test_read_ratings_enforces_line_length_limit(write):
    with pytest.raises(md.DataError, match="limit"):
        md.read_ratings(write(gzip.compress(b"1" * 30_000_000, 1)))


def test_read_ratings_enforces_decompressed_size_limit(write):
    with pytest.raises(md.DataError, match="limit"):
        md.read_ratings(write(build_zip(big=b"1,1,5\n" * 25_000_000)))


def test_read_ratings_rejects_nested_archive(write):
    with pytest.raises(md.DataError, match="archive inside an archive"):
        md.read_ratings(write(build_zip(inner=build_zip(ratings=HEADER_CSV))))


def test_read_ratings_rejects_database_inside_archive(write):
    with pytest.raises(md.DataError, match=r"SQLite.*Unpack it"):
        md.read_ratings(write(build_zip(store=b"SQLite format 3\0")))
