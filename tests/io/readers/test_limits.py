"""Small inputs that would take excessive time or memory to read."""

import gzip
import io
import json

import pytest

import mdistance as md
from tests.io.inputs import HEADER_CSV, ROWS, read_rows


def build_sparse_json_lines(line_count):
    """Each line has a key that no other has."""
    return io.StringIO(
        "".join(json.dumps({"user": line, f"i{line}": 1 + line % 5}) + "\n" for line in range(line_count))
    )


@pytest.mark.parametrize("filler", [b"\n", b"\r", b"#\n"])
def test_compressed_filler_exceeds_line_limit(filler, write):
    with pytest.raises(md.DataError, match="limit of 1,000,000 lines"):
        md.read_ratings(write(gzip.compress(HEADER_CSV.encode() + filler * 2_000_000)))


def test_uncompressed_file_has_no_line_limit(write):
    assert read_rows(write(HEADER_CSV + "\n" * 1_100_000)) == ROWS


def test_sparse_json_lines_are_read_as_wide_table():
    expected = [(line, f"i{line}", 1 + line % 5) for line in range(1100)]
    assert read_rows(build_sparse_json_lines(1100), layout="user-rows") == expected


def test_sparse_json_lines_exceed_cell_limit():
    with pytest.raises(md.DataError, match="limit of 50,000,000 cells"):
        md.read_ratings(build_sparse_json_lines(7100), layout="user-rows")
