"""Random tables with awkward ids are read back unchanged."""

import csv
import io
import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdistance as md
from mdistance.cli.output import Output
from mdistance.data.ids import normalize_id
from tests.io.inputs import COLUMN_NAMES, build_workbook, serialize_frame

TEXT_IDS = st.text("ab09 é,;|\"'=<-.\t#用", min_size=1, max_size=6).filter(lambda text: text == text.strip())
IDS = (st.integers(-(2**63), 2**63 - 1) | TEXT_IDS).map(normalize_id)
RATINGS_BY_PAIR = st.dictionaries(st.tuples(IDS, IDS), st.sampled_from([1, 2.5, 3.1, 4, -2]), min_size=1, max_size=12)


def to_ratings_by_pair(ratings):
    return {(normalize_id(user), normalize_id(item)): rating for user, item, rating in ratings.to_frame().rows()}


def is_representable(label, file_format):
    """In text, a leading apostrophe may be a formula escape, and 1.0 means 1. A spreadsheet keeps only 15 digits."""
    text = str(label)
    return not (text.startswith("'") or text.endswith(".0") or (file_format == "workbook" and len(text) > 15))


def serialize_rows(rows, file_format, line_terminator):
    """`file_format` is "workbook", "json", "parquet", or the separator of delimited text."""
    if file_format == "workbook":
        return build_workbook(Sheet=[COLUMN_NAMES, *rows])
    if file_format == "json":
        return "\n".join(json.dumps(dict(zip(COLUMN_NAMES, row, strict=True))) for row in rows).encode()
    if file_format == "parquet":
        schema = {"user": pl.String, "item": pl.String, "rating": pl.Float64}
        return serialize_frame(pl.DataFrame(rows, schema, orient="row"), "write_parquet")
    text = io.StringIO()
    csv.writer(text, delimiter=file_format, lineterminator=line_terminator).writerows([COLUMN_NAMES, *rows])
    return text.getvalue().encode()


@pytest.mark.slow
@given(
    ratings_by_pair=RATINGS_BY_PAIR,
    file_format=st.sampled_from([",", "\t", ";", "|", " ", "workbook", "json", "parquet"]),
    line_terminator=st.sampled_from(["\n", "\r\n", "\r"]),
)
@settings(max_examples=400)
def test_read_ratings_returns_written_table(ratings_by_pair, file_format, line_terminator):
    expected = {("first", "first"): 3}
    for pair, rating in ratings_by_pair.items():
        if all(is_representable(label, file_format) for label in pair):
            expected[pair] = rating
    rows = [(str(user), str(item), rating) for (user, item), rating in expected.items()]
    content = serialize_rows(rows, file_format, line_terminator)
    assert to_ratings_by_pair(md.read_ratings(io.BytesIO(content))) == expected


@given(ratings_by_pair=RATINGS_BY_PAIR)
def test_csv_output_escapes_formulas_reversibly(ratings_by_pair, tmp_path_factory):
    rows = [(*pair, rating) for pair, rating in ratings_by_pair.items()]
    ratings = md.read_ratings([("'=x", "=1+1", 3), ("@a", "-b", 3), *rows])
    path = tmp_path_factory.mktemp("csv") / "out.csv"
    Output(str(path)).write_frames([ratings.to_frame()])

    id_cells = [cell for row in csv.reader(io.StringIO(path.read_text("utf-8"))) for cell in row[:2]]
    assert [cell for cell in id_cells if cell[0] in "=+-@"] == []
    assert to_ratings_by_pair(md.read_ratings(path)) == to_ratings_by_pair(ratings)
