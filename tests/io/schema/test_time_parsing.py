"""Time zones, and time columns that cannot be parsed."""

import datetime

import pandas as pd
import pytest

import mdistance as md

TIME = datetime.datetime.fromisoformat("2024-03-01T10:00:00+05:30")
AMBIGUOUS_DATES = "user,item,rating,date\n1,1,3,01/02/2024\n1,2,4,02/01/2024\n"


@pytest.mark.parametrize(
    "text", [TIME.isoformat(), str(TIME), "2024-03-01 10:00:00.000 +0530", "01.03.2024 10:00+05:30"]
)
def test_parse_times_applies_zone_of_text(text, write):
    assert md.read_ratings(write(f"1,1,3,{text}\n")).events()["time"].item() == TIME.timestamp()


@pytest.mark.parametrize(
    "data",
    [[(1, 1, 3, TIME)], pd.DataFrame({"user": [1], "item": [1], "rating": [3], "time": [TIME]})],
    ids=["tuples", "data frame"],
)
def test_parse_times_applies_zone_of_datetime(data):
    assert md.read_ratings(data).events()["time"].item() == TIME.timestamp()


def test_unparsed_times_allow_untimed_evaluation(write):
    assert md.evaluate(write(AMBIGUOUS_DATES), "mbr")["n"][0] == 2


@pytest.mark.parametrize(("command", "flags"), [("export", []), ("evaluate", ["--latest", 0.5])])
def test_unparsed_times_fail_command_that_needs_them(command, flags, write, run):
    stderr = run(command, write(AMBIGUOUS_DATES), *flags, status=2).stderr
    assert "Error: " in stderr
    assert "day-first or month-first" in stderr


def test_unparsed_times_warning_names_keyword_in_python(write, caplog):
    md.read_ratings(write(AMBIGUOUS_DATES))
    assert "time_column='none'" in caplog.text


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_unparsed_times_report_names_flag_in_inspect(stream, write, run):
    assert "--time-column none" in getattr(run("inspect", write(AMBIGUOUS_DATES)), stream)
