import pytest

import mdistance as md
from mdistance.utils.settings import Settings


class Example(Settings):
    name = "example"
    count: int = md.parameter(3, help="", minimum=1, maximum=9)
    rate: float = md.parameter(1, help="", above=0, maximum=1)
    offset: "float" = md.parameter(0, help="")
    limit: int | None = md.parameter(None, help="")
    centered: bool = md.parameter(True, help="")
    loss: str = md.parameter("squared", help="", choices=["squared", "logistic"])


@pytest.mark.parametrize(
    ("name", "value"),
    [("count", 9), ("rate", 0.5), ("offset", -2.5), ("limit", None), ("limit", -4), ("centered", False)],
)
def test_parameter_accepts_valid_value(name, value):
    assert Example(**{name: value}).settings[name] == value


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("count", 10, "whole number from 1 to 9"),
        ("count", None, "whole number"),
        ("limit", 2.5, "whole number"),
        ("rate", 0, "above 0 and at most 1"),
        ("offset", float("nan"), "a finite number"),
        ("offset", True, "a finite number"),
        ("centered", 1, "true or false"),
        ("loss", "hinge", "Choose from squared, logistic"),
    ],
)
def test_parameter_rejects_invalid_value(name, value, message):
    with pytest.raises(md.SettingError, match=message) as error:
        Example(**{name: value})
    assert error.value.parameter == name


def test_parse_text_reads_boolean():
    assert Example.get_parameter_specs()["centered"].parse_text("centered", "False") is False


def test_field_without_parameter_is_rejected():
    with pytest.raises(md.SettingError, match=r"Plain\.rank must be declared with md\.parameter"):

        class Plain(md.Ranker):
            rank: int = 20


def test_field_of_unsupported_type_is_rejected():
    with pytest.raises(md.SettingError, match="must be an int, float, bool or str"):

        class Layered(md.Ranker):
            layers: tuple = md.parameter((8, 4), help="")


def test_subclass_cannot_override_fit():
    with pytest.raises(md.SettingError, match="overrides fit"):
        type("Custom", (md.MBR,), {"fit": lambda self, ratings: None})
