"""Each output format, the escaping of ids, and writes that fail."""

import csv
import io
import json
import resource
import signal
import subprocess
import time

import polars as pl
import pytest

import mdistance as md
from mdistance.cli.output import Output
from tests.cli.helpers import COMMAND, run_json

MARKUP_ID = "a|b_c & $5 \\input{x} [<i>]"
SPECIAL_IDS = ["[red]x", "=1+1", "\x1b[2Jgone", "<b>x</b>", "a/b c?"]


@pytest.fixture
def export_as(run, write, tmp_path):
    """A function that exports one rating by `MARKUP_ID` to a file with some suffix, and returns the text."""

    def export_file(suffix):
        path = tmp_path / f"out{suffix}"
        run("export", write(f"user,item,rating\n{MARKUP_ID},7,3.5\n"), "-o", path)
        return path.read_text()

    return export_file


def test_markdown_output_escapes_markup(export_as):
    assert export_as(".md").splitlines() == [
        "| user | item | rating |",
        "|---|---:|---:|",
        r"| a\|b_c \& \$5 \\input{x} \[\<i\>\] | 7 | 3.5 |",
    ]


def test_latex_output_escapes_markup(export_as):
    assert export_as(".TEX").splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"user & item & rating \\",
        r"\midrule",
        r"a\textbar{}b\_c \& \$5 \textbackslash{}input\{x\} {[}\textless{}i\textgreater{}{]} & 7 & 3.5 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_tsv_output_keeps_markup(export_as):
    assert export_as(".tsv") == f"user\titem\trating\n{MARKUP_ID}\t7\t3.5\n"


def test_jsonl_output_keeps_markup(export_as):
    assert json.loads(export_as(".jsonl")) == {"user": MARKUP_ID, "item": 7, "rating": 3.5}


def test_unknown_suffix_is_rejected(run, tmp_path):
    assert ".docx" in run("export", "demo", "-o", tmp_path / "out.docx", status=2).stderr


@pytest.fixture
def special_ids_path(write):
    return write("".join(f"u,{item},-1\n" for item in SPECIAL_IDS))


def test_table_output_escapes_control_characters(run, special_ids_path):
    table = run("cluster", special_ids_path).stdout
    assert "[red]x" in table
    assert "\\x1b[2Jgone" in table
    assert "\x1b" not in table


def test_csv_output_escapes_formulas(run, special_ids_path):
    rows = list(csv.reader(io.StringIO(run("cluster", special_ids_path, "--format", "csv").stdout)))
    assert ["'=1+1", "-1.0", "1", "0"] in rows


def test_json_output_keeps_ids(run, special_ids_path):
    assert {row["item"] for row in run_json(run, "cluster", special_ids_path)} == set(SPECIAL_IDS)


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


@pytest.mark.parametrize(
    ("arguments", "set_limits"),
    [("-o out.parquet", limit_file_size), ("-o out.csv", limit_file_size), ("-o /dev/full --format parquet", None)],
)
def test_full_disk_prints_one_error_and_leaves_no_file(arguments, set_limits, tmp_path):
    command = [*COMMAND, "export", "demo", *arguments.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=set_limits)
    assert result.returncode == 2, result.stderr
    _demo_note, error_line = result.stderr.splitlines()
    assert error_line.startswith("Error: Cannot write")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_write_leaves_no_file(signal_number, tmp_path):
    model_path = tmp_path / "model"
    md.Popularity().fit([(user, user % 2000, 5) for user in range(100_000)]).save(model_path)
    command = [*COMMAND, "recommend", model_path, "-n", "1000", "--no-predictions", "-o", tmp_path / "out.parquet"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while not list(tmp_path.glob(".*.partial")):
            assert process.poll() is None
            time.sleep(0.01)
        time.sleep(0.3)  # Lets the write get under way.
        process.send_signal(signal_number)
        assert process.wait() == 130
    assert list(tmp_path.iterdir()) == [model_path]


@pytest.mark.parametrize("output_format", ["json", "jsonl"])
def test_json_escapes_terminal_control_characters(tmp_path, output_format):
    title = "é\x9b31m\x7f\u202e"
    Output(str(tmp_path / "out"), output_format).write_frames([pl.DataFrame({"title": [title]})])
    text = (tmp_path / "out").read_text("utf-8")
    assert text.replace("\n", "").isprintable()
    assert json.loads(text.strip("[]\n")) == {"title": title}
