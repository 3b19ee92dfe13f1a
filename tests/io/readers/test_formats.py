"""Every supported file format gives the same ratings. Invalid or ambiguous files give an error that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdistance as md
from mdistance.messages import Option
from tests.io.inputs import (
    COLUMN_NAMES,
    HEADER_CSV,
    HEADERLESS_CSV,
    ROWS,
    build_tar,
    build_workbook,
    build_zip,
    read_rows,
    serialize_frame,
)

RECORDS = [dict(zip(COLUMN_NAMES, row, strict=True)) for row in ROWS]
SEPARATORS = ("\t", ";", "|", "::", " ", "   ", ", ", " ; ")
EQUIVALENT_FILES = {
    "no header": HEADERLESS_CSV,
    "header": HEADER_CSV,
    "no last newline": HEADERLESS_CSV.strip(),
    **{f"separator {separator!r}": HEADER_CSV.replace(",", separator) for separator in SEPARATORS},
    "aligned": "  1  10  4\n  1  20  3.5 \n  2  10  1\n",
    "crlf": HEADER_CSV.replace("\n", "\r\n"),
    "cr": HEADER_CSV.replace("\n", "\r"),
    "cr cr lf": HEADER_CSV.replace("\n", "\r\r\n"),
    "utf-16": HEADER_CSV.replace(",", "\t").encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + HEADER_CSV).encode("utf-16-be"),
    "bom": "\ufeff" + HEADERLESS_CSV,
    "quoted": '"user","item","rating"\n"1","10","4"\n"1","20","3,5"\n"2","10","1"\n',
    "decimal commas": "1;10;4,0\n1;20;3,5\n2;10;1\n",
    "decimal commas and spaces": "1 10 4,0\n1 20 3,5\n2 10 1,0\n",
    "blank rows": "\n\n1,10,4\n,,\n   \n1,20,3.5\n\n2,10,1\n\n",
    "titles": "Ratings export,,\nMade on Monday, by the shop\n\n" + HEADER_CSV,
    "title, no header": "My ratings 2024\n" + HEADERLESS_CSV,
    "comments": "# one\n# two, three\n" + HEADERLESS_CSV + "# end\n",
    "commented header": "# item user rating\n10 1 4\n20 1 3.5\n10 2 1\n",
    "sep line": "sep=;\n" + HEADER_CSV.replace(",", ";"),
    "units": "user,item,rating\n,,(1-5)\n" + HEADERLESS_CSV,
    "totals": HEADER_CSV + "Total,,8.5\n",
    "totals of every column": HEADER_CSV + "Total,40,8.5\n",
    "footer": HEADER_CSV + "(3 rows)\n",
    "joined files": "user,item,rating\n1,10,4\n1,20,3.5\nuser,item,rating\n2,10,1\n",
    "trailing separators": "user,item,rating\n" + HEADERLESS_CSV.replace("\n", ",\n"),
    "column order": "rating,item,user\n4,10,1\n3.5,20,1\n1,10,2\n",
    "extra columns": ',Review,Product ID,STARS,customer_id\n0,"a, b\nc",10,4,1\n1,5" disk,20,3.5,1\n2,,10,1,2\n',
    "id beats name": "userId,title,movieId,rating\n1,x,10,4\n1,y,20,3.5\n2,x,10,1\n",
    "amazon": "reviewerID,asin,overall\n" + HEADERLESS_CSV,
    "recbole": "user_id:token\titem_id:token\trating:float\n" + HEADERLESS_CSV.replace(",", "\t"),
    "book-crossing": '"User-ID";"ISBN";"Book-Rating"\n' + HEADERLESS_CSV.replace(",", ";"),
    "chinese": "用户,商品,评分\n1,10,４\n1,20,3.5\n2,10,1\n",
    "float ids": "1.0,10.0,4\n1.0,20.0,3.5\n2.0,10.0,1\n",
    "not rated": HEADER_CSV + "3,10,\n3,20,NaN\n4,10,N/A\n",
    "first row not rated": "3,10,n/a\n" + HEADERLESS_CSV,
    "empty times": "user,item,rating,date\n1,10,1,\n" + HEADERLESS_CSV.replace("\n", ",\n"),
    "grouped times": "1;10;4;880.000.002\n1;10;1;880.000.001\n1;20;3,5;1\n2;10;1;2\n",
    "unreadable times": "user,item,rating,date\n1,10,4,soon\n1,20,3.5,\n2,10,1,01/02/03\n",
    "netflix": "10:\n1,4,2005-09-06\n2,1,2005-09-06\n20:\n1,3.5,2005-09-06\n",
    "json lines": "".join(json.dumps(record | {"item": str(record["item"])}) + "\n\n" for record in RECORDS),
    "json": json.dumps(RECORDS, indent=1),
    "gzip": gzip.compress(HEADER_CSV.encode()),
    "bzip2": bz2.compress(HEADER_CSV.encode()),
    "xz": lzma.compress(HEADER_CSV.encode()),
    "zip": build_zip(**{"README": "Hello", "a/b.csv": HEADER_CSV, "__MACOSX/a/._b.csv": "x"}),
    "tar": build_tar(HEADERLESS_CSV.encode()),
    "tar.gz": gzip.compress(build_tar(HEADERLESS_CSV.encode())),
    "workbook": build_workbook(
        (2, 1), Notes=[["About"], ["Made by", "the shop"]], Data=[["Ratings"], [], ["User", "Item", "Rating"], *ROWS]
    ),
    "workbook, no header": build_workbook((1, 1), Data=ROWS),
    "parquet": serialize_frame(pl.DataFrame(RECORDS), "write_parquet"),
    "arrow": serialize_frame(pl.DataFrame(RECORDS), "write_ipc"),
    "arrow stream": serialize_frame(pl.DataFrame(RECORDS), "write_ipc_stream"),
}
"""Every one of these holds `ROWS`."""
DELIMITED_CASES = [
    case for case, content in EQUIVALENT_FILES.items() if isinstance(content, str) and "json" not in case
]

STAR_RATINGS_CSV = "".join(f"{user},{user % 7},{user % 5 + 1}\n" for user in range(1000))
REJECTED_FILES = [
    ("", {}, "is empty"),
    ("user,item,rating\n", {}, "holds no ratings"),
    ("user,item,rating", {}, "holds no ratings"),
    (HEADERLESS_CSV * 2 + "3,10,10\n", {"scale": (1, 5)}, "ratings.csv, line 7: the rating 10 is outside"),
    (STAR_RATINGS_CSV + "7,99,99\n", {}, "line 1001: the rating 99 .*--scale"),
    (STAR_RATINGS_CSV + "7,99,-9\n", {}, "line 1001: the rating -9 .*--scale"),
    ("1,10,4O\n" + HEADERLESS_CSV, {}, "line 1: the rating '4O'"),
    ("ann,alien,good\n" + HEADERLESS_CSV, {}, "line 1: .*--user-column"),
    (HEADER_CSV + "3,10,good\n", {}, "line 5: the rating 'good'"),
    ("user,item,rating\nann,alien,good\n" + HEADERLESS_CSV, {}, "line 2: the rating 'good'"),
    (HEADER_CSV + "3,10,inf\n", {}, "line 5"),
    (HEADER_CSV + "3,10\n", {}, "line 5: .*2 fields"),
    ("3,10\n" + HEADERLESS_CSV, {}, "line 1: .*2 fields"),
    (HEADER_CSV + "3\n", {}, "line 5"),
    (HEADER_CSV + "3;10;4\n", {}, "line 5"),
    (HEADER_CSV + "3, ,4\n", {}, "line 5, item: the id is empty"),
    ("user,item,rating\n1,10,3,5\n1,20,4,5\n", {}, "line 2: .*decimal comma"),
    ("1,10,3,5\n1,20,4,0\n", {}, "line 1: .*decimal comma"),
    ("1;10;1,234\n", {}, "decimals or thousands"),
    ("".join(f"{row % 50},{row % 5},{10_000 + 7 * row}\n" for row in range(3000)), {}, "--rating-column"),
    ("4.5,10,1\n3,20,1\n", {}, "line 1: .*looks like a rating"),
    ("1,10\n2,20\n", {}, "--implicit"),
    ("user,item,price\n1,10,3\n", {}, "--rating-column.*--implicit"),
    ("user,track_id,album_id,rating\n1,2,3,4\n", {}, "--item-column"),
    (HEADERLESS_CSV + HEADER_CSV, {}, "line 1: .*above the header"),
    ('user,item,rating\n1,"a, b,3\n2,c,4\n', {}, "line 2: .*quote is not closed"),
    ((HEADER_CSV + "3,é,4\n").encode("latin-1"), {}, "line 5: .*--encoding"),
    (HEADER_CSV.encode("utf-16-le"), {}, "--encoding"),
    ("user,Alien,Heat,Up\nann,5,,3\n", {}, "--layout"),
    (",10,20\n1,4,3\n2,1,\n", {}, "--layout"),
    ("who,10,20,30\nann,4,3,1\nbob,1,2,\n", {}, "--layout"),
    ("Up,Jaws,Heat\n4,3,5\n4,5,1\n5,2,2\n", {"layout": "user-rows"}, "'Up', looks like ratings"),
    (",10,20\n1,4,3\n", {"layout": "user-rows", "rating_column": 2}, "does not apply"),
    (HEADER_CSV + "3,9.78014E+12,4\n", {}, "line 5: .*rounded by a spreadsheet"),
    ("0,7,10,4.0\n1,7,11,3.0\n2,8,10,5.0\n", {}, "row numbers"),
    ("ann,milk,bread\nbob,jam\ncy,tea,milk\n", {"implicit": True}, "line 1: .*several items"),
    ("user,10,20\n1,4,0\n2,1,3\n", {"layout": "user-rows"}, "--missing 0"),
    ("1,1,0\n1,2,0\n2,1,0\n2,2,8\n3,1,5\n", {}, "--missing 0"),
    (HEADERLESS_CSV, {"scale": (5, 1)}, "low < high"),
    (HEADER_CSV, {"rating_column": "stars"}, "'user', 'item', 'rating'"),
    (HEADER_CSV, {"rating_column": 9}, "from 1 to 3"),
    (HEADER_CSV, {"encoding": "base64"}, "Unknown --encoding"),
    (HEADER_CSV, {"sepparator": ","}, "Choose from"),
    (HEADER_CSV, {"min_user_ratings": 9}, "no user passes"),
    ("user,item,rating,date\n1,10,4,01/02/2024\n1,10,2,02/01/2024\n", {}, "day-first or month-first"),
    ("user,item,rating,date\n1,10,4,2024-01-01\n1,10,2,soon\n", {}, "line 3: cannot read the time 'soon'"),
    ('{"user": 1, "item": 1, "rating": 3}\n{"user": 1,\n', {}, "line 2: .*JSON"),
    (build_zip(a=HEADERLESS_CSV, b=HEADERLESS_CSV), {}, "'a', 'b'"),
    (gzip.compress(STAR_RATINGS_CSV.encode())[:-40], {}, "cut short"),
    (
        build_workbook(A=[COLUMN_NAMES, *ROWS], B=[COLUMN_NAMES, *ROWS]),
        {},
        "each hold a table",
    ),
    (build_workbook(A=[COLUMN_NAMES, [1, 10, "four"]]), {}, "row 2: the rating 'four'"),
]
"""The content, the options, and a pattern for the error as the command line prints it."""


def to_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_read_ratings_detects_format_of_file(case, write):
    path = write(EQUIVALENT_FILES[case], "my [1] data*.bin")  # Neither the extension nor a glob pattern matters.
    assert read_rows(path) == ROWS


@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_read_ratings_detects_format_of_stream(case):
    assert read_rows(io.BytesIO(to_bytes(EQUIVALENT_FILES[case]))) == ROWS


@pytest.mark.parametrize("case", DELIMITED_CASES)
def test_load_report_accounts_for_every_row(case, write):
    content = EQUIVALENT_FILES[case]
    ratings = md.read_ratings(write(content))
    record_count = len(list(csv.reader(io.StringIO(content, newline=""))))
    assert ratings.n_events + sum(ratings.reading.skipped.values()) == record_count


@pytest.mark.parametrize(("content", "options", "pattern"), REJECTED_FILES, ids=[case[2] for case in REJECTED_FILES])
def test_read_ratings_names_cause_of_rejection(content, options, pattern, write):
    with pytest.raises(md.MDistanceError) as raised:
        md.read_ratings(write(content), **options)
    assert re.search(pattern, raised.value.message.render_text(Option.to_flag))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("who,what,how\n" + HEADERLESS_CSV, {"user_column": "WHO", "item_column": "what", "rating_column": "how"}),
        ("who,what,how\n" + HEADERLESS_CSV, {"user_column": 1, "item_column": "2", "rating_column": 3}),
        ("4,1,10\n3.5,1,20\n1,2,10\n", {"rating_column": 1}),
        (HEADER_CSV + "3,10,0\n", {"missing": 0}),
        ("20,10,user\n3.5,4,1\n,1,2\n", {"layout": "user-rows"}),
        (",user,10,20\n0,1,4,3.5\n1,2,1,\n", {"layout": "user-rows"}),
        ("When,Name,10,20\nMonday,1,4,3.5\nFriday,2,1,\n", {"layout": "user-rows", "user_column": "Name"}),
        ("user,10,20,All\n1,4,3.5,3.75\n2,1,,1\nAll,2.5,3.5,2.8\n", {"layout": "user-rows"}),
        (HEADER_CSV + "3,10,NULL\n", {"missing": "null"}),
        (HEADER_CSV.encode("utf-16"), {"encoding": "utf-16"}),
        ("Ratings\n,10,20\n1,4,3.5\n2,1,\nTotal,5,3.5\n", {"layout": "user-rows"}),
        ("item;1;2;mean\n10;4;1;2,5\n20;3,5;0;3,5\n", {"layout": "item-rows", "missing": 0}),
        ('"10" "20"\n"1" 4 3.5\n"2" 1 NaN\n', {"layout": "user-rows"}),
        (build_workbook((1, 1), S=[[None, 10, 20], [1, 4, 3.5], [2, 1]]), {"layout": "user-rows"}),
    ],
)
def test_read_options_resolve_ambiguous_file(content, options, write):
    assert read_rows(write(content), **options) == ROWS


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"layout": "tall"}, "layout"),
        ({"encoding": "base64"}, "encoding"),
        ({"implicit": True, "scale": (1, 5)}, "scale"),
        ({"title_column": 2}, "title_column"),
        ({"layout": "lists", "missing": 0}, "missing"),
        ({"layout": "user-rows", "ordered": True}, "ordered"),
    ],
)
def test_read_options_error_names_parameter(options, parameter):
    with pytest.raises(md.SettingError) as raised:
        md.read_ratings(ROWS, **options)
    assert raised.value.parameter == parameter


@pytest.mark.slow
@given(case=st.sampled_from(list(EQUIVALENT_FILES)), data=st.data())
@settings(max_examples=1500)
def test_read_ratings_of_corrupted_file_succeeds_or_raises_own_error(case, data):
    content = bytearray(to_bytes(EQUIVALENT_FILES[case]))
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        replacement = data.draw(st.binary(max_size=2) | st.sampled_from([b'"', b"\n", b",", b":"]))
        length = data.draw(st.sampled_from([1, 0, 5, 10_000]))
        content[start : start + length] = replacement
    try:
        ratings = md.read_ratings(io.BytesIO(content))
    except md.MDistanceError as error:
        assert "the stream" in str(error)
    else:
        assert len(ratings) > 0
        assert np.isfinite(ratings.rows.value).all()
