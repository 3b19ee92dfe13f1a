"""Excel and OpenDocument files: error cells, formulas, and the limit on a sheet's rectangle."""

import io
import re
import zipfile

import pytest
import xlsxwriter

import mdistance as md
from tests.io.inputs import COLUMN_NAMES, ROWS, build_workbook, build_zip, read_rows

SHEET_MEMBER = "xl/worksheets/sheet1.xml"
OPEN_DOCUMENT_TYPE = "application/vnd.oasis.opendocument.spreadsheet"
XML_REWRITES = {
    "unchanged": lambda xml: xml,
    "indented": lambda xml: xml.replace("><", ">\n  <"),
    "single quotes": lambda xml: xml.replace('"', "'"),
    "reordered attributes": lambda xml: xml.replace("<c r=", '<c s="0" r='),
    "namespace prefix": lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace(" xmlns=", " xmlns:x="),
}
"""Equivalent ways to write a sheet's XML."""


def rewrite_sheet(workbook, rewrite_xml):
    """Return the Excel file `workbook`, with `rewrite_xml` applied to the text of its first sheet."""
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[SHEET_MEMBER] = rewrite_xml(members[SHEET_MEMBER].decode())
    return build_zip(**members)


def build_formula_workbook(cached_result):
    """The rating in row 2 is a formula."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, [1, 10, 4])
        sheet.write_row(1, 0, [1, 20])
        sheet.write_formula(1, 2, "=A1+2", None, cached_result)
    return buffer.getvalue()


def build_open_document(trailing_xml=""):
    """Return an OpenDocument spreadsheet that holds `ROWS`, and then the rows in `trailing_xml`."""
    rows_xml = ""
    for row in ROWS:
        cells_xml = "".join(f'<table:table-cell office:value-type="float" office:value="{value}"/>' for value in row)
        rows_xml += f"<table:table-row>{cells_xml}</table:table-row>"
    content = (
        '<office:document-content xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0" '
        'xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"><office:body><office:spreadsheet>'
        f'<table:table table:name="Data">{rows_xml}{trailing_xml}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    return build_zip(**{"mimetype": OPEN_DOCUMENT_TYPE, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


@pytest.mark.parametrize("rewrite", XML_REWRITES)
def test_error_cell_is_not_read_as_missing_rating(rewrite, write):
    workbook = rewrite_sheet(build_formula_workbook("#DIV/0!"), XML_REWRITES[rewrite])
    with pytest.raises(md.DataError, match="row 2: the rating '#DIV/0!'"):
        md.read_ratings(write(workbook))


@pytest.mark.parametrize("rewrite", XML_REWRITES)
def test_uncalculated_formula_is_rejected(rewrite, write):
    workbook = rewrite_sheet(build_formula_workbook(0), XML_REWRITES[rewrite])
    with pytest.raises(md.DataError, match="row 2: a formula's result is not in the file"):
        md.read_ratings(write(workbook))


@pytest.mark.parametrize("rewrite", XML_REWRITES)
def test_formula_is_read_as_its_cached_result(rewrite, write):
    workbook = rewrite_sheet(build_formula_workbook(3), XML_REWRITES[rewrite])
    assert read_rows(write(workbook)) == [(1, 10, 4), (1, 20, 3)]


def test_formula_with_empty_string_result_is_not_rated(write):
    workbook = rewrite_sheet(build_formula_workbook("empty"), lambda xml: xml.replace("empty", ""))
    assert read_rows(write(workbook)) == [(1, 10, 4)]


def test_formula_outside_sheet_data_is_ignored(write):
    def append_extension(xml):
        xml = xml.replace("</row></sheetData>", '<c r="D3" s="0"/></row></sheetData>')
        return xml.replace("</worksheet>", '<extLst><ext xmlns:xm="urn:xm"><xm:f>A1</xm:f></ext></extLst></worksheet>')

    assert read_rows(write(rewrite_sheet(build_workbook(Data=ROWS), append_extension))) == ROWS


def build_merged_workbook():
    """Each order's number and customer span its rows. The table is indented, below a merged title, on sheet 2."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        workbook.add_worksheet("Empty")
        sheet = workbook.add_worksheet("Orders")
        sheet.merge_range("B1:D2", "Orders of March")
        sheet.write_row("B3", ["order", "customer", "product"])
        sheet.merge_range("B4:B5", 100)
        sheet.merge_range("C4:C5", "ann")
        sheet.merge_range("B6:B7", 101)
        sheet.write_column("D4", ["jam", "tea", "jam", "oil"])
    return buffer.getvalue()


def test_merged_cell_applies_to_each_of_its_rows(write):
    events = md.read_ratings(write(build_merged_workbook())).events().sort("basket", "item")
    expected = [(100, "ann", "jam"), (100, "ann", "tea"), (101, None, "jam"), (101, None, "oil")]
    assert events.select("basket", "user", "item").rows() == expected


@pytest.mark.parametrize("rewrite", XML_REWRITES)
def test_merged_cell_is_found_in_any_xml_form(rewrite, write):
    def add_merge(xml):
        merge = '<mergeCells><mergeCell ref="A1:A2"/></mergeCells>'
        return XML_REWRITES[rewrite](xml.replace("</sheetData>", "</sheetData>" + merge))

    workbook = build_workbook(Data=[ROWS[0], [None, *ROWS[1][1:]], ROWS[2]])
    assert read_rows(write(rewrite_sheet(workbook, add_merge))) == ROWS


@pytest.mark.parametrize("rewrite", XML_REWRITES)
def test_error_cell_without_formula_is_rejected(rewrite, write):
    workbook = rewrite_sheet(build_formula_workbook("#DIV/0!"), lambda xml: re.sub("<f>.*</f>", "", xml))
    with pytest.raises(md.DataError, match="row 2: the rating '#DIV/0!'"):
        md.read_ratings(write(rewrite_sheet(workbook, XML_REWRITES[rewrite])))


@pytest.mark.parametrize("reference", ["C9000000", "XFD300"])
def test_cell_outside_declared_dimension_exceeds_cell_limit(reference, write):
    workbook = rewrite_sheet(build_workbook(Data=ROWS), lambda xml: xml.replace('r="C3"', f'r="{reference}"'))
    with pytest.raises(md.DataError, match="past the limit"):
        md.read_ratings(write(workbook))


def test_open_document_merged_cell_applies_to_each_of_its_rows(write):
    cell = '<table:table-cell office:value-type="float" office:value="{}"/>'.format
    merged_cell = cell(3).replace("/>", ' table:number-rows-spanned="2"/>')
    rows_xml = (
        f"<table:table-row>{merged_cell}{cell(10)}{cell(2)}</table:table-row>"
        f"<table:table-row><table:covered-table-cell/>{cell(20)}{cell(5)}</table:table-row>"
    )
    assert read_rows(write(build_open_document(rows_xml))) == [*ROWS, (3, 10, 2), (3, 20, 5)]


@pytest.mark.parametrize(
    ("repeats", "text"), [(1, '<text:s text:c="2000000000"/>'), (16_000, "x" * 20_000)], ids=["spaces", "cells"]
)
def test_open_document_with_repeated_text_exceeds_size_limit(repeats, text, write):
    cell = f'<table:table-cell office:value-type="string" table:number-columns-repeated="{repeats}">'
    rows_xml = f"<table:table-row>{cell}<text:p>{text}</text:p></table:table-cell></table:table-row>"
    with pytest.raises(md.DataError, match="expands to more than the limit"):
        md.read_ratings(write(build_open_document(rows_xml)))


def test_cell_references_are_optional(write):
    workbook = rewrite_sheet(build_workbook(Data=[COLUMN_NAMES, *ROWS]), lambda xml: re.sub(r' r="\w+"', "", xml))
    assert read_rows(write(workbook)) == ROWS


@pytest.mark.parametrize("rewrite", XML_REWRITES)
def test_distant_cell_exceeds_cell_limit(rewrite, write):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write(0, 0, "user")
        sheet.write(1_000_000, 9000, 1)
    with pytest.raises(md.DataError, match="row 1,000,001 and column 9,001, which is past the limit"):
        md.read_ratings(write(rewrite_sheet(buffer.getvalue(), XML_REWRITES[rewrite])))


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("</sheetData>", ""),
        ("<worksheet", '<!DOCTYPE worksheet [<!ENTITY name "value">]><worksheet'),
        ("UTF-8", "no-such-encoding"),
        ('r="A1"', 'r="AAAAAAAA1"'),
    ],
    ids=["unclosed element", "entity", "encoding", "cell reference"],
)
def test_invalid_xml_is_rejected(original, replacement, write):
    workbook = rewrite_sheet(build_workbook(Data=ROWS), lambda xml: xml.replace(original, replacement))
    with pytest.raises(md.DataError, match="damaged"):
        md.read_ratings(write(workbook))


def test_open_document_may_be_padded_with_empty_cells(write):
    padding = (
        '<table:table-row table:number-rows-repeated="1048573">'
        '<table:table-cell table:number-columns-repeated="16384"/></table:table-row>'
    )
    assert read_rows(write(build_open_document(padding))) == ROWS


def test_open_document_with_distant_cell_exceeds_cell_limit(write):
    distant_cell = (
        '<table:table-row table:number-rows-repeated="9996"><table:table-cell/></table:table-row><table:table-row>'
        '<table:table-cell table:number-columns-repeated="999"/>'
        '<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    )
    with pytest.raises(md.DataError, match="row 10,000 and column 1,000, which is past the limit"):
        md.read_ratings(write(build_open_document(distant_cell)))
