"""Inference of column roles, and the errors for tables that are ambiguous."""

import re

import pytest

import mdistance as md
from tests.io.cases import CASES, DATED_FRAME, EXPECTED_ROWS, FRAME, to_csv
from tests.io.inputs import read_rows


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("minus-one-unrated.csv", [], "--missing -1.*--scale"),
        ("one-nine-among-stars.csv", [], "line 79: the rating 9 .*--scale"),
        ("check-ins.tsv", [], "column 2 holds dates.*--item-column"),
        ("check-ins.tsv", ["--implicit"], "column 2 holds dates"),
        ("lists.txt", [], "--layout lists"),
        ("lists.txt", ["--implicit"], "--layout lists"),
        ("same-heading-twice.csv", ["--layout", "item-rows"], "column 2 and column 4 .*'Kim'"),
        ("pivot-two-row-header.csv", [], "--layout user-rows"),
        ("no-value-with-time.csv", [], "--implicit"),
    ],
)
def test_inspect_rejects_ambiguous_fixture(name, flags, message, run):
    assert re.search(message, run("inspect", CASES / name, *flags, status=2).stderr)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        pytest.param(to_csv(FRAME.assign(rating=FRAME.item / 30)), {}, "one value for each item", id="item average"),
        pytest.param(
            to_csv(FRAME.assign(rating=FRAME.item % 5, mine=FRAME.rating)),
            {},
            "one value for each item.*4 .mine",
            id="item attribute and unused column",
        ),
        pytest.param(
            to_csv(FRAME.assign(rating=FRAME.user + 20, real=FRAME.rating), header=False, sep="\t"),
            {},
            "column 3 or column 4",
            id="rating in fourth column",
        ),
        pytest.param(
            to_csv(DATED_FRAME[["day", "item", "rating"]].rename(columns={"day": "wann"})),
            {},
            "found no user",
            id="dates as users",
        ),
        pytest.param(
            to_csv(FRAME[["item", "rating"]], index=True, index_label="id"),
            {},
            "found no user",
            id="row numbers as users",
        ),
        pytest.param(
            to_csv(FRAME.assign(at=range(10**9, 10**9 + 36))[["at", *FRAME.columns]], header=False),
            {},
            "like times",
            id="epoch times as users",
        ),
        pytest.param(
            "".join(f"{user} {user + 20} {user + 21} {user + 22}\n" for user in range(5, 20)),
            {},
            "layout='lists'",
            id="lists of equal length",
        ),
        pytest.param(
            "wer,was\n" + "".join(f"{user},{item}\n" for user in "abcdef" for item in "pqrst"),
            {"implicit": True},
            "a header",
            id="unrecognized header",
        ),
    ],
)
def test_read_ratings_rejects_ambiguous_table(content, options, message, write):
    with pytest.raises(md.MDistanceError, match=message):
        md.read_ratings(write(content), **options)


def test_headerless_file_logs_assumed_columns(run):
    assert "1 as the item, 2 as the user" in run("inspect", CASES / "item-first.csv").stderr


def test_tuples_log_no_warning(caplog):
    md.read_ratings(EXPECTED_ROWS)
    assert not caplog.text


def test_date_column_with_any_name_is_time(write):
    assert "time" in md.read_ratings(write(to_csv(DATED_FRAME.rename(columns={"day": "Wann"})))).events()


def test_date_column_determined_by_item_is_not_time():
    frame = FRAME.assign(out=[f"19{item - 20}-01-01" for item in FRAME.item])
    assert "time" not in md.read_ratings(frame).events()


@pytest.mark.parametrize("header", ["order_id,product_id", "user,event"])
def test_column_named_like_detail_can_be_user_or_item(header, write):
    assert md.read_ratings(write(f"{header}\n1,2\n"), implicit=True).events().to_dicts() == [{"user": 1, "item": 2}]


def test_quantity_column_position_makes_table_implicit(write):
    ratings = md.read_ratings(write("7,10,3\n7,10,-3\n7,11,1\n"), quantity_column=3)
    assert ratings.to_frame().rows() == [(7, 11)]


def test_label_column_with_text_is_ignored(write):
    assert len(read_rows(write("user,item,label\n1,1,EMI\n1,2,0\n"), implicit=True)) == 2
