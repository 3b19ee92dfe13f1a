"""Paths, and the protection of input files."""

import pytest

import mdistance as md


@pytest.mark.parametrize(
    "arguments",
    [
        "fit r.csv -o r.csv",
        "fit r.csv -o link.csv",
        "fit . -o r.csv",
        "evaluate demo --test r.csv -o r.csv",
        "evaluate r.csv --predictions r.csv",
        "evaluate r.csv --report r.csv",
        "predict demo --pairs r.csv -o r.csv",
        "recommend demo --titles r.csv -o r.csv",
        "export r.csv -o r.csv",
    ],
)
def test_command_refuses_to_overwrite_input(run, write, arguments, monkeypatch):
    data_path = write("1,1,3\n1,2,4\n", "r.csv")
    monkeypatch.chdir(data_path.parent)
    if "link" in arguments:
        data_path.with_name("link.csv").symlink_to("r.csv")
    assert "is an input" in run(*arguments.split(), status=2).stderr
    assert data_path.read_text() == "1,1,3\n1,2,4\n"


def test_paths_expand_home_directory(demo, run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    md.MBR().fit(demo).save("~/m.mdist")
    run("export", "demo", "-o", "~/r.csv")
    run("import", "~/r.csv", "--store", "~/s.db")
    run("backup", "~/s.db", "-o", "~/b.db")
    run("recommend", "~/m.mdist", "--user", 1)
    assert md.load("~/m.mdist").n_ratings == len(md.read_ratings("~/b.db"))
