"""Delimited text: ids, numbers, times, and files that span many blocks."""

import datetime
from operator import methodcaller

import pytest

import mdistance as md
from tests.io.inputs import ROWS, read_rows, set_block_size

TIME_FORMATS = [
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S.%f+00:00",
    "%Y/%m/%d %H:%M",
    "%d/%m/%Y",
    "%m/%d/%Y %I:%M %p",
    "%d.%m.%Y",
    "%m/%d/%y",
    "%d %b %Y",
    "%B %d, %Y",
    "%d-%b-%y",
    "%Y%m%d",
    "%Y年%m月%d日",
]
TIME_FORMATTERS = {
    **{time_format: methodcaller("strftime", time_format) for time_format in TIME_FORMATS},
    "seconds": lambda time: time.timestamp(),
    "milliseconds": lambda time: time.timestamp() * 1000,
    "spreadsheet serial": lambda time: time.timestamp() / 86400 + 25569,
}
NUMBERED_HEADER_CSV = "0,1,2\n" + "".join(f"{user},{user % 3},{1 + user % 5}\n" for user in range(1, 40))
REVIEW_USERS = range(1, 2001)


def build_reviews_csv():
    """Most rows have a quoted multi-line review. Only the last row has ids that are not integers."""
    review = '"long,\r\n""text""\r\n' + "x" * 30 + '"'
    lines = [f"{user},{user % 9},{user % 5 + 1},{review if user % 3 else ''}" for user in REVIEW_USERS]
    return "\r\n".join(["user,item,rating,review", *lines, "a17,007,3.5,"])


@pytest.mark.parametrize("zeros", ["0", "00"])
def test_decimal_comma_before_zeros_changes_no_rating(zeros, write):
    path = write(f"1,10,4,{zeros}\n1,20,3,{zeros}\n2,10,1,{zeros}\n")
    assert read_rows(path) == [(1, 10, 4), (1, 20, 3), (2, 10, 1)]


def test_ids_are_trimmed_and_normalized_text(write):
    ratings = md.read_ratings(write("007,e\u0301,1\n7, é ,2\n+7,B,3\n10,b,4\n-0,x^,5\n9223372036854775808,12.0,5\n"))
    assert ratings.users.labels.to_list() == ["7", "10", "+7", "-0", "007", "9223372036854775808"]
    assert ratings.items.labels.to_list() == ["12.0", "B", "b", "x^", "é"]


def test_ids_may_resemble_zlib_header_or_exceed_float_precision(write):
    assert read_rows(write("x^1,2,3\n9007199254740993,2,4\n")) == [("9007199254740993", 2, 4), ("x^1", 2, 3)]


@pytest.mark.parametrize("block_size", [4 << 20, 4096])
def test_quoted_fields_may_span_blocks(block_size, write, monkeypatch):
    set_block_size(monkeypatch, block_size)
    expected = [(str(user), str(user % 9), user % 5 + 1) for user in REVIEW_USERS]
    assert read_rows(write(build_reviews_csv())) == [*expected, ("a17", "007", 3.5)]


@pytest.mark.parametrize("block_size", [4 << 20, 4096])
def test_error_line_number_counts_multiline_fields(block_size, write, monkeypatch):
    set_block_size(monkeypatch, block_size)
    content = build_reviews_csv() + "\r\n1,2,x,"
    last_line = content.count("\n") + 1
    with pytest.raises(md.DataError, match=f"line {last_line}:"):
        md.read_ratings(write(content))


@pytest.mark.parametrize(
    ("last_row", "problem"), [(b"1,2", "'1,2' has 2 fields"), (b"1,\xe9,3", "this is not utf-8 text")]
)
def test_error_in_later_block_names_its_line(last_row, problem, write, monkeypatch):
    set_block_size(monkeypatch, 4096)
    with pytest.raises(md.DataError, match=f"line 2002: {problem}"):
        md.read_ratings(write(b"user,item,rating\n" + b"1,10,4\n" * 2000 + last_row))


@pytest.mark.parametrize("separator", [",", "::", " "])
@pytest.mark.parametrize(
    "irregular_row",
    [
        "007,8,3,1",
        "7,+8,3,1",
        "7,8,,1",
        "7,8,+0.5,1",
        "7,8.5,3,1",
        "7,9007199254740993,3,1",
        "7,5000000000,3.,1",
        "7,8,3",
        "",
    ],
)
def test_result_does_not_depend_on_block_size(separator, irregular_row, write, monkeypatch):
    lines = [f"{user},{user % 9 + 10},{1 + user % 41 / 10:.1f},{880_000_000 + user}" for user in range(3000)]
    lines.insert(2500, irregular_row)
    if ",," in irregular_row:  # Spaces cannot delimit an empty field.
        separator = ","
    path = write("\r\n".join([*lines, ""]).replace(",", separator))
    expected = md.read_ratings(path)

    set_block_size(monkeypatch, 4096)
    ratings = md.read_ratings(path)
    assert ratings.to_frame().equals(expected.to_frame())
    assert ratings.reading == expected.reading
    assert ratings.to_frame()["time"][:5].to_list() == list(range(880_000_000, 880_000_005))


def test_zero_ratings_are_kept(write):
    ratings = md.read_ratings(write("a,x,0\nb,x,1\nb,y,0\n"))
    assert md.cluster(ratings)["mean"].to_list() == [0.5, 0]


@pytest.mark.slow
def test_zero_ratings_give_finite_errors(write):
    ratings = md.read_ratings(write("a,x,0\nb,x,1\nb,y,0\n"))
    results = md.evaluate(ratings, md.sweep("knn", metric=["cosine", "pearson"], combine="weighted"))
    assert results["rmse"].is_finite().all()


def test_scale_may_be_negative(write):
    assert md.read_ratings(write("a,x,-10\nb,x,10\n")).scale == (-10, 10)


def test_repeated_pair_keeps_last_row_and_is_reported(write):
    ratings = md.read_ratings(write("a,x,1\na,x,5\n"))
    assert ratings.to_frame().rows() == [("a", "x", 5)]
    assert ratings.reading.skipped == {"repeated user and item": 1}


@pytest.mark.parametrize("time_format", TIME_FORMATTERS)
def test_repeated_pair_keeps_latest_rating(time_format, write):
    times = [datetime.datetime(*date, tzinfo=datetime.UTC) for date in ((2024, 2, 1), (2023, 12, 25), (2024, 1, 2))]
    format_time = TIME_FORMATTERS[time_format]
    lines = [f"1;1;{rating};{format_time(time)}\n" for rating, time in enumerate(times, 1)]
    ratings = md.read_ratings(write("user;item;rating;date\n" + "".join(lines)))
    assert ratings.to_frame().rows() == [(1, 1, 1, times[0].timestamp())]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1,10\n1,20\n1,10\n", {}),
        ("customer,sku,quantity\n1,10,7\n1,20,900\n", {}),
        ("buyer;thing\n-;-\n1;10\n1;20\n", {}),
        ("user,10,20,30\n1,TRUE,yes,FALSE\n", {"layout": "user-rows"}),
    ],
)
def test_implicit_table_needs_no_rating(content, options, write):
    assert read_rows(write(content), implicit=True, **options) == [(1, 10), (1, 20)]


def test_implicit_row_may_omit_its_label(write):
    assert len(read_rows(write("ann,milk\nbob,jam,2\ncy,tea,1\n"), implicit=True)) == 3


@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\n10,"Up, Up",x\n',
        "10::Up, Up::x|y\n",
        "10|Up, Up|1995||0|1\n",
        "name\tid\nUp, Up\t10\n",
        "10;Up, Up\n",
        "id;film\n10;Up, Up\n",
        "item_id;year;movie\n10;2009;Up, Up\n",
        "10;2009;Up, Up\n",
    ],
)
def test_titles_are_read_with_any_separator_and_column_order(content, write):
    assert md.read_ratings(ROWS, titles=write(content)).titles == {10: "Up, Up"}


def test_numbered_header_is_rejected_as_ambiguous(write):
    with pytest.raises(md.DataError, match=r"line 1.*column numbers"):
        md.read_ratings(write(NUMBERED_HEADER_CSV))


def test_numbered_first_row_is_data_if_column_is_selected(write):
    assert len(md.read_ratings(write(NUMBERED_HEADER_CSV), user_column=1)) == 40


def test_numbered_first_row_is_data_if_its_user_recurs(write):
    assert len(md.read_ratings(write(NUMBERED_HEADER_CSV + "0,2,4\n"))) == 41


def test_read_ratings_enforces_column_limit(write):
    with pytest.raises(md.DataError, match="limit"):
        md.read_ratings(write("a," * 150_000 + "\n"))
