"""A directory of periodic exports is one table."""

import pytest

import mdistance as md
from tests.io.inputs import ROWS, read_rows

CONTENTS = ("user,item,rating\n1,10,4\n1,20,3.5\n", "user,item,rating\n2,10,1\n")


def write_files(write, names, contents=CONTENTS):
    for name, content in zip(names, contents, strict=True):
        write(content, f"exports/{name}")


@pytest.mark.parametrize(
    "names",
    [
        ("orders-week1.csv", "orders-week2.csv"),
        ("Orders March 2024.csv", "orders_apr_2024.csv"),
        ("orders.csv", "orders (1).csv"),
        ("2024/orders.csv", "2025/orders.csv"),
    ],
)
def test_series_of_files_is_one_table(names, write, tmp_path):
    write_files(write, names)
    assert read_rows(tmp_path / "exports") == ROWS


def test_train_and_test_files_are_not_combined(write, tmp_path):
    write_files(write, ("train.csv", "test.csv"))
    with pytest.raises(md.DataError, match="differ only by a number"):
        md.read_ratings(tmp_path / "exports")


def test_all_files_use_the_columns_of_the_majority(write, tmp_path):
    header = "user,item,rating,timestamp,date\n"
    rows = ("1,10,4,,2024-01-01\n", "1,20,3.5,1700000000,2023-11-14\n", "2,10,1,1700000100,2023-11-14\n")
    write_files(write, ("day1.csv", "day2.csv", "day3.csv"), [header + row for row in rows])
    ratings = md.read_ratings(tmp_path / "exports")
    assert ratings.to_frame()["time"].to_list()[1:] == [1_700_000_000, 1_700_000_100]
