"""The separator is the one that splits the header, unless the option `separator` names another."""

import pytest

import mdistance as md
from mdistance.io.loading import read_catalog
from tests.io.inputs import HEADER_CSV, ROWS, read_rows

CATALOGS = {
    "pipes in cells": "ITEM_ID,GENRE,YEAR\nP1,Drama|Comedy,1990\nP2,Action|Drama,1991\n",
    "colons in cells": "id,shipping\nP1,US:::5.00 USD\nP2,US:::6.00 USD\n",
    "semicolons in cells": "id,tags\nP1,a;b;c\nP2,d;e;f\n",
    "tabs in short rows": "ID,Short description,Size chart,Supplier\nP1,Soft\t<li>cotton\nP2,Soft\t<li>wool\n",
    "commas in a quoted name": 'id;"GTIN, UPC, or EAN"\nP1;1, 2, 3\nP2;4, 5, 6\n',
    "commas in a name": "id;GTIN, UPC, or EAN;price\nP1;1;2,50\nP2;4;3,50\n",
    "a title": "Products by genre\n\nid,genre\nP1,Drama|Comedy\nP2,Action|Drama\n",
}


@pytest.mark.parametrize("case", CATALOGS)
def test_header_determines_separator_of_catalog(case, write):
    assert read_catalog(write(CATALOGS[case]), None).frame["item"].to_list() == ["P1", "P2"]


def test_header_determines_separator_of_log(write):
    path = write("Customer Name,Product Name,Note\nann,Tin 1,a|1|b\nbob,Tin 2,c|2|d\n")
    assert read_rows(path, implicit=True) == [("ann", "Tin 1"), ("bob", "Tin 2")]


@pytest.mark.parametrize(("option", "separator"), [("tab", "\t"), (r"\t", "\t"), ("~", "~"), ("::", "::")])
def test_separator_option_names_separator(option, separator, write):
    assert read_rows(write(HEADER_CSV.replace(",", separator)), separator=option) == ROWS


def test_separator_option_overrides_detection(write):
    path = write("a|b,x\nc|d,y\n")
    assert read_rows(path, implicit=True, separator=",") == [("a|b", "x"), ("c|d", "y")]


@pytest.mark.parametrize("separator", ["", '"', "ab", "\n", "§", 7])
def test_separator_option_rejects_invalid_value(separator, write):
    with pytest.raises(md.SettingError) as raised:
        md.read_ratings(write(HEADER_CSV), separator=separator)
    assert raised.value.parameter == "separator"
