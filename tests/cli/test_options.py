"""The options that are generated from the parameters of registered models."""

import click
import pytest
from click.testing import CliRunner

import mdistance as md
from mdistance.cli.inputs import resolve_single_model
from mdistance.cli.options import liked_option, model_options, output_options, qualify_conflicting_settings
from mdistance.rankers import RANKERS


class ToyRanker(md.Ranker):
    name = "toy"

    metric: str = md.parameter("L1", help="Shares its name with a parameter of knn.", choices=("L1", "L2"))
    shift: float = md.parameter(0.0, help="May be negative.")
    label: str = md.parameter("", help="Any text.")
    normalize: bool = md.parameter(False, help="A switch.")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--k 5,2..4", {"k": [5, 2, 3, 4]}),
        ("--radius 0.1..0.3:0.1", {"radius": [0.1, 0.2, 0.3]}),
        ("--by ITEM,user", {"by": ["item", "user"]}),
        ("--half-life 7D", {"half_life": ["7d"]}),
        ("--metric cosine", {"metric": ["cosine"]}),
        ("--metric L2", {"metric": ["L2"]}),
        ("--shift=-1..1:1", {"shift": [-1, 0, 1]}),
        ("--label Mixed", {"label": ["Mixed"]}),
        ("--normalize true,False", {"normalize": [True, False]}),
    ],
)
def test_model_options_parse_lists_of_values(arguments, expected, monkeypatch):
    monkeypatch.setitem(RANKERS, ToyRanker.name, ToyRanker)

    @click.command()
    @model_options(allow_lists=True)
    def return_settings(settings):
        return settings

    result = CliRunner().invoke(return_settings, arguments, standalone_mode=False, catch_exceptions=False)
    assert result.return_value == expected


class ConflictingRanker(md.Ranker):
    name = "conflicting"

    format: str = md.parameter("", help="Named like a fixed option.")
    liked: float = md.parameter(0.0, help="Named like a fixed option.")
    model: str = md.parameter("", help="Named like the option that selects the algorithm.")
    source: str = md.parameter("", help="Named like an argument.")


def test_setting_named_like_a_fixed_option_gets_a_prefix(monkeypatch):
    monkeypatch.setitem(RANKERS, "conflicting", ConflictingRanker)

    @click.command()
    @click.argument("source")
    @model_options(allow_lists=False)
    @liked_option
    @output_options
    def command(source, settings, liked, output):
        algorithm, ranker = resolve_single_model(settings)
        return source, liked, output.format, algorithm.name, ranker

    qualify_conflicting_settings([command])
    fixed = "data --liked 4 --format csv --model knn --rank-by conflicting"
    settings = "--setting-format dense --setting-liked 2 --setting-model small --source web"
    expected_ranker = ConflictingRanker(format="dense", liked=2, model="small", source="web")
    result = command.main(f"{fixed} {settings}".split(), standalone_mode=False)
    assert result == ("data", 4, "csv", "knn", expected_ranker)
