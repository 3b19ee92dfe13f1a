"""Exit codes, error messages, start-up and interruption."""

import os
import signal
import subprocess
import sys

import polars as pl
import pytest

from tests.cli.helpers import COMMAND
from tests.tables import make_synthetic_ratings


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate demo --model mrb", "baseline, mbr"),
        ("evaluate demo --radius 0", "positive"),
        ("evaluate demo --radius nan", "positive"),
        ("evaluate demo --radius 0.1..0.5", "0.1..0.5:0.1"),
        ("evaluate demo --k 0", "--k must be a whole number"),
        ("evaluate demo --k 1..999999999", "2..10"),
        ("evaluate demo --model mbr --k 3", "not of mbr"),
        ("evaluate demo --by both", "item, user"),
        ("evaluate demo --threads 0", "threads"),
        ("evaluate demo --scale 1-5", "--scale 1,5"),
        ("evaluate demo --liked 4", "--top"),
        ("evaluate nothing.csv", "no file"),
        ("evaluate demo -o out.xlsx", "End the name in one of .csv"),
        ("evaluate demo -o same.csv --predictions same.csv", "of their own"),
        ("evaluate demo --rank-by ease", "--top"),
        ("evaluate demo --top 5 --penalty 3", "--penalty is a setting of ridge, ease"),
        ("recommend demo --rank-by als", "relevance, ridge"),
        ("predict demo --user 1", "--pairs"),
        ("recommend demo -n 0", "-n must be a whole number"),
        ("recommend demo --min-ratings -1", "--min-ratings must be a whole number"),
        ("recommend demo --k 1,2", "one value"),
        ("trending demo --half-life soon", "--half-life must be a span of time"),
        ("serve --store new.db --port 0", "--scale"),
    ],
)
def test_invalid_arguments_exit_with_status_2_and_one_line(run, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run(*arguments.split(), status=2)
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert result.stdout == ""


@pytest.mark.parametrize("arguments", [["--help"], ["evaluate", "--help"], ["serve", "--help"]])
def test_help_imports_no_heavy_library(arguments):
    result = run_python(
        f"import sys; from mdistance.cli.main import cli; cli({arguments}, standalone_mode=False); print(*sys.modules)"
    )
    assert "Usage" in result.stdout
    assert {"numpy", "numba", "polars", "rich", "fastapi"} & set(result.stdout.split()) == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("fastapi", "serve demo --store x.db", "serve"),
        ("matplotlib", "evaluate demo --report x.html", "plot"),
        ("pyspark", "evaluate x --spark local", "spark"),
    ],
)
def test_missing_extra_names_its_install_command(module, arguments, extra):
    result = run_python(
        f"import sys; sys.modules[{module!r}] = None; from mdistance.cli.main import cli; cli({arguments.split()})"
    )
    assert result.returncode == 2
    assert f'pip install ".[{extra}]"' in result.stderr


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs signals and a pseudo-terminal")
def test_slow_command_shows_progress_and_stops_at_ctrl_c(tmp_path):
    data_path = tmp_path / "ratings.parquet"
    pl.DataFrame(make_synthetic_ratings(300, 40_000, 3_000_000)).write_parquet(data_path)
    reader_descriptor, terminal_descriptor = os.openpty()
    arguments = ["evaluate", data_path, "--model", "baseline,fused", "-o", tmp_path / "out.csv"]
    process = subprocess.Popen([*COMMAND, *arguments], stderr=terminal_descriptor, env=os.environ | {"TERM": "xterm"})
    os.close(terminal_descriptor)
    stderr = b""
    # Wait for a bar after the early result of the baseline, which on a busy machine has a bar of its own.
    while b"%" not in stderr.partition(b"baseline: MAE")[2]:
        stderr += os.read(reader_descriptor, 4096)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert list(tmp_path.iterdir()) == [data_path]
    os.close(reader_descriptor)
