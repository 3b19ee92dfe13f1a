"""`read_ratings` from end to end: the same ratings in many formats, and the accounting of every row."""

import decimal
import gzip
import io
import json
import shutil
import zipfile

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import mdistance as md
from tests.io.cases import CASES, DATED_FRAME, EXPECTED_ROWS, FRAME, to_csv
from tests.io.inputs import build_workbook, read_rows, set_block_size


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("quote-in-tsv.tsv", {}),
        ("two-rating-columns.csv", {}),
        ("savetxt.txt", {}),
        ("pandas-index.csv", {}),
        ("pandas-to-json.json", {}),
        ("r-write-table.txt", {}),
        ("utf-16.txt", {}),
        ("spark-csv", {}),
        ("pivot-two-row-header.csv", {"layout": "user-rows"}),
    ],
)
def test_read_ratings_reads_explicit_fixture(name, options):
    assert md.read_ratings(CASES / name, **options).to_frame().rows() == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("name", "options", "has_times"),
    [
        ("lists.txt", {"layout": "lists"}, False),
        ("no-value-with-time.csv", {"implicit": True}, True),
        ("check-ins.tsv", {"implicit": True, "user_column": 1, "item_column": 5}, True),
    ],
)
def test_read_ratings_reads_implicit_fixture(name, options, has_times):
    ratings = md.read_ratings(CASES / name, **options)
    assert ratings.to_frame(time=False).rows() == [(user, item) for user, item, _ in EXPECTED_ROWS]
    assert ("time" in ratings.events()) == has_times


@pytest.mark.parametrize(
    ("name", "options", "pair_count", "skipped_count"),
    [
        ("item-first.csv", {}, 36, 0),
        ("foreign-header.csv", {"implicit": True}, 36, 1),
        ("null-customer.csv", {"implicit": True}, 32, 5),
        ("na-rating.csv", {}, 32, 5),
        ("zero-one-label.inter", {"implicit": True}, 25, 12),
        ("minus-one-unrated.csv", {"missing": -1}, 28, 9),
    ],
)
def test_read_ratings_counts_fixture_rows(name, options, pair_count, skipped_count):
    ratings = md.read_ratings(CASES / name, **options)
    assert (len(ratings), ratings.n_users, ratings.n_items) == (pair_count, 8, 6)
    assert sum(ratings.reading.skipped.values()) == skipped_count


def test_read_ratings_treats_none_as_default():
    assert read_rows(EXPECTED_ROWS, layout=None, ordered=None, implicit=None) == EXPECTED_ROWS


def build_csv_with_raw_quotes(notes, **options):
    """Repeat `notes` in an extra column. Each `~` becomes a double quote that the CSV writer has not escaped."""
    return to_csv(FRAME.assign(note=notes * (len(FRAME) // len(notes))), **options).replace("~", '"')


EQUIVALENT_FILES = {
    "backslash escapes": to_csv(FRAME.assign(note='a "b", c\nd'), doublequote=False, escapechar="\\"),
    "unclosed quote": build_csv_with_raw_quotes(["~ok", *["ok"] * 35]),
    "unpaired quotes": build_csv_with_raw_quotes(["~a", "a", "b", "a 12~"]),
    "quote up to the end of the next row": build_csv_with_raw_quotes(["~", "12~"], sep="\t"),
    "text with commas and line breaks": to_csv(FRAME.assign(note="Good\nfast, cheap, light, and red")),
    "date first": to_csv(DATED_FRAME[["day", "user", "item", "rating"]], header=False),
    "date third": to_csv(DATED_FRAME[["user", "item", "day", "rating"]], header=False),
    "epoch third": to_csv(FRAME.assign(at=1_600_000_000)[["user", "item", "at", "rating"]], header=False),
    "R column names": to_csv(FRAME.set_axis(["V1", "V2", "V3"], axis=1), index=True),
    "Spark column names": to_csv(FRAME.set_axis(["_c0", "_c1", "_c2"], axis=1)),
    "R table with tabs": to_csv(FRAME, index=True, index_label=False, sep="\t"),
    "German": to_csv(FRAME[["item", "user", "rating"]].set_axis(["Artikel-Nr", "Kunde", "Bewertung"], axis=1)),
    "user average": to_csv(FRAME.rename(columns={"rating": "stars"}).assign(rating=FRAME.user / 3)),
    **{
        f"JSON {orient}": FRAME.to_json(orient=orient)
        for orient in ("columns", "index", "split", "table", "values", "records")
    },
    "JSON, indented": FRAME.to_json(indent=2),
    "JSON of columns": json.dumps(FRAME.to_dict("list")),
    "JSON in a response": json.dumps({"status": "ok", "ratings": FRAME.to_dict("records")}),
    "cell in the last column": build_workbook(S=[[*FRAME.columns, *[None] * 16_380, "x"], *EXPECTED_ROWS]),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
@pytest.mark.parametrize("block_size", [1 << 22, 4096])
def test_read_ratings_reads_equivalent_file(name, block_size, write, monkeypatch):
    set_block_size(monkeypatch, block_size)
    assert read_rows(write(EQUIVALENT_FILES[name])) == EXPECTED_ROWS


@pytest.mark.parametrize(
    "data",
    [
        *(pytest.param(FRAME.to_dict(orient), id=orient) for orient in ("dict", "index", "list", "records")),
        pytest.param(FRAME.set_index(["user", "item"])["rating"], id="series"),
        pytest.param(FRAME.to_records(index=False), id="record array"),
        pytest.param(FRAME.to_numpy(), id="array"),
        pytest.param(
            [(decimal.Decimal(f"{user}.0"), str(item).encode(), rating) for user, item, rating in EXPECTED_ROWS],
            id="decimal and bytes tuples",
        ),
        pytest.param(
            pl.from_pandas(FRAME).with_columns(
                pl.col("user").cast(pl.Decimal(9, 2)), pl.col("item").cast(pl.String).cast(pl.Binary)
            ),
            id="decimal and binary columns",
        ),
    ],
)
def test_read_ratings_reads_equivalent_object(data):
    assert read_rows(data) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        pytest.param(to_csv(FRAME) + "1,NULL,3\n", {}, "line 38, item", id="null item"),
        pytest.param(to_csv(FRAME) + "1,#REF!,3\n", {}, "spreadsheet's error", id="spreadsheet error"),
        pytest.param(to_csv(FRAME) + "1" * 2001 + ",1,3\n", {}, "line 38: .*limit of 1,000", id="long id"),
        pytest.param(
            to_csv(FRAME.assign(note="")) + "1,1,3," + "x" * (5 << 20) + "\n", {}, "limit of 4 MB", id="long line"
        ),
        pytest.param("10:\n1,4,2005-09-06\n", {"rating_column": 1}, "does not apply", id="Netflix column option"),
        pytest.param(
            build_workbook(S=[FRAME.columns, [2**53 + 1, 1, 3], [2**53, 1, 4]]),
            {},
            "rounded by a spreadsheet",
            id="ids rounded to floats",
        ),
        pytest.param(
            build_workbook(S=[FRAME.columns, *([1234567890123450 + 10 * index, 1, 3] for index in range(3))]),
            {},
            "rounded",
            id="ids rounded to 15 digits",
        ),
        pytest.param(
            build_workbook(S=[[*FRAME.columns, *[None] * 16_380, "x"], *EXPECTED_ROWS * 50]),
            {},
            "limit",
            id="sparse sheet",
        ),
    ],
)
def test_read_ratings_rejects_invalid_file(content, options, message, write):
    with pytest.raises(md.MDistanceError, match=message):
        md.read_ratings(write(content), **options)


# Workbooks


def test_workbook_keeps_long_text_ids_exact(write):
    assert read_rows(write(build_workbook(S=[FRAME.columns, [str(2**53 + 1), 1, 3]]))) == [(2**53 + 1, 1, 3)]


def build_formula_workbook(cached_result):
    """Return a workbook whose last rating is a formula, followed by the XML `cached_result`."""
    original = io.BytesIO()
    with xlsxwriter.Workbook(original) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate([FRAME.columns, [1, 10, 3], [1, 20, "=2+2"]]):
            sheet.write_row(row_index, 0, row)
    edited = io.BytesIO()
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(edited, "w") as destination:
        for name in source.namelist():
            destination.writestr(name, source.read(name).replace(b"</f><v>0</v>", b"</f>" + cached_result))
    return edited.getvalue()


def test_workbook_formula_gives_cached_result(write):
    assert read_rows(write(build_formula_workbook(b"<v>4</v>"))) == [(1, 10, 3), (1, 20, 4)]


@pytest.mark.parametrize("cached_result", [b"<v>0</v>", b"<v></v>", b""])
def test_workbook_formula_without_result_is_rejected(cached_result, write):
    with pytest.raises(md.DataError, match="row 3: a formula"):
        md.read_ratings(write(build_formula_workbook(cached_result)))


# Directories of part files


@pytest.fixture(
    params=[
        ("part.{}.parquet", None, "write_parquet"),
        ("data_{}.parquet", None, "write_parquet"),
        ("00000{}_0", None, "write_parquet"),
        ("year=2024/user={}/data_0.parquet", "user", "write_parquet"),
        ("rating={}/part-0.csv", "rating", "write_csv"),
        ("item={}/part-0.json", "item", "write_ndjson"),
    ],
    ids=lambda parameters: parameters[0],
)
def parts_directory(request, write):
    path_template, partition_column, write_method = request.param
    for (value,), part in pl.from_pandas(FRAME).group_by(partition_column or "user"):
        path = write("", f"out/{path_template.format(value)}")
        getattr(part.drop(partition_column or []), write_method)(path)
    return write("", "out/_SUCCESS").parent


def test_parts_are_read_from_directory(parts_directory):
    assert read_rows(parts_directory) == EXPECTED_ROWS


def test_parts_are_read_from_zip(parts_directory):
    assert read_rows(shutil.make_archive(parts_directory, "zip", parts_directory)) == EXPECTED_ROWS


def test_parts_of_delta_table_are_rejected(parts_directory, write):
    write("{}", "out/_delta_log/0.json")
    with pytest.raises(md.DataError, match="deleted rows"):
        md.read_ratings(parts_directory)


@pytest.fixture
def mixed_parts_directory(write):
    write("", "out/part-0.csv")
    write(gzip.compress(b"user,item,rating\n1,1,3\n"), "out/part-1.csv.gz")
    write("user,item,rating\n", "out/part-2.csv")
    return write("user,item,rating\n007,1,4\n2,1,7\n", "out/part-10.csv").parent


def test_parts_may_be_empty_or_compressed(mixed_parts_directory):
    assert read_rows(mixed_parts_directory) == [("1", 1, 3), ("2", 1, 7), ("007", 1, 4)]


def test_parts_error_names_file_and_line(mixed_parts_directory):
    with pytest.raises(md.DataError, match=r"part-10.csv, line 3"):
        md.read_ratings(mixed_parts_directory, scale=(1, 5))


# Row accounting


@pytest.mark.parametrize("example_count", [40, pytest.param(600, marks=pytest.mark.slow)])
def test_events_plus_skipped_rows_equal_input_rows(example_count):
    @given(
        notes=st.lists(st.text('ab ""\'\\7,;', max_size=5) | st.none(), min_size=3, max_size=12),
        separator=st.sampled_from(",;\t|"),
        line_endings=st.lists(st.sampled_from(["\n", "\r\n", "\r"]), min_size=1, max_size=3),
        id_format=st.sampled_from(["{}", "u{}"]),
        note_column=st.sampled_from([2, 3]),
    )
    @settings(max_examples=example_count)
    def check_row_count(notes, separator, line_endings, id_format, note_column):
        """Fields are joined without escaping. A note of None gives a row without a rating."""
        rows = [["user", "item", "rating"]]
        for index, note in enumerate(notes):
            rows.append([id_format.format(index), id_format.format(index % 3), "" if note is None else "4"])
        content = ""
        for index, (row, note) in enumerate(zip(rows, ["note", *notes], strict=True)):
            row.insert(note_column, note or "")
            content += separator.join(row) + line_endings[index % len(line_endings)]

        try:
            ratings = md.read_ratings(io.BytesIO(content.encode()))
        except md.DataError:
            has_no_ratings = all(note is None for note in notes)
            has_extra_fields = any(separator in (note or "") for note in notes)
            assert has_no_ratings or has_extra_fields
        else:
            assert ratings.n_events + sum(ratings.reading.skipped.values()) == len(rows)

    check_row_count()
