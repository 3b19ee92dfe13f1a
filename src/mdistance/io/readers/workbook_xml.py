"""Scans the XML of a workbook for what fastexcel cannot report, before fastexcel reads it.

- fastexcel allocates the whole bounding rectangle of a sheet, so one distant cell can exhaust memory. A sheet's own
  `dimension` element may be wrong, so the rectangle is measured from the cells.
- It returns null for an error such as #DIV/0!, and for a formula with no cached result. Null would be read as "not
  rated", so those cells are replaced with text.
- It does not report merged cells.

The scan uses Expat's streaming interface, which builds no tree and gives the byte offset of each element. Its
callbacks cost more than reading the values, so they are skipped for the cells of a sheet that `_has_only_plain_cells`.
"""

import io
import re
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

from mdistance.errors import DataError
from mdistance.io.options import MAX_SHEET_CELLS
from mdistance.io.readers.merged_cells import MergedRange
from mdistance.io.readers.sources import check_size

UNCALCULATED_MARKER = "#UNCALCULATED"
"""The text that replaces a formula with no cached result."""

_EXCEL_WORKBOOK_MEMBER = "xl/workbook.xml"
_EXCEL_RELATIONSHIPS_MEMBER = "xl/_rels/workbook.xml.rels"
_BINARY_EXCEL_WORKBOOK_MEMBER = "xl/workbook.bin"
_OPEN_DOCUMENT_MEMBER = "content.xml"
_MAX_COLUMN_LETTERS = 3
_ALLOWED_CELL_COUNT = 2_000_000
_MAX_CELLS_PER_VALUE = 200
"""A rectangle of over `_ALLOWED_CELL_COUNT` cells may have at most this many for each cell that has a value."""

_DIMENSION_PATTERN = re.compile(rb'<dimension ref="(?:[A-Z]+\d+:)?([A-Z]{1,2})([1-9])(\d{0,6})"')

_Attributes = dict[str, str]


class Workbook(NamedTuple):
    """The file for fastexcel to read, and its merged cells by sheet name."""

    content: Path | bytes
    merged_ranges: Mapping[str, list[MergedRange]]


@dataclass
class _Extent:
    """The last row and column that have a value, counted from 1, and the number of cells that have one."""

    last_row: int = 0
    last_column: int = 0
    value_count: int = 0

    def add_value(self, row: int, column: int) -> None:
        if row > self.last_row:
            self.last_row = row
        if column > self.last_column:
            self.last_column = column
        self.value_count += 1

    @property
    def cell_limit(self) -> int:
        return min(MAX_SHEET_CELLS, max(_ALLOWED_CELL_COUNT, _MAX_CELLS_PER_VALUE * self.value_count))

    def check_limit(self, name: str) -> None:
        limit = self.cell_limit
        if self.last_row * self.last_column > limit:
            raise DataError(
                f"{name}: a sheet with {self.value_count:,} values reaches row {self.last_row:,} and column "
                f"{self.last_column:,}, which is past the limit of {limit:,} cells. Clear what lies outside the table, "
                "or save it as CSV."
            )


@dataclass(slots=True)
class _ComputedCell:
    """A `c` element of an Excel sheet that has a formula or an error."""

    tag: str
    attributes: _Attributes
    start: int
    """The byte offset of the start tag."""
    stop: int = 0
    """The byte offset of the end tag."""
    result: str | None = None
    """The text of its `v` or `is` element, if it has one."""

    @property
    def is_error(self) -> bool:
        return self.attributes.get("t") == "e"

    @property
    def lacks_result(self) -> bool:
        """An empty value is a result only in a cell of a string type."""
        return self.result is None or (not self.result and self.attributes.get("t") not in ("str", "inlineStr"))


class _ExcelSheetScanner:
    """Measures a worksheet, and collects its merged cells and the cells that may need to be replaced.

    Callbacks dominate the cost, so those for text and end tags are installed only inside a `_ComputedCell`.
    """

    def __init__(self, xml: bytes) -> None:
        self.extent = _Extent()
        self.suspect_cells: list[_ComputedCell] = []
        """The errors, and the formulas whose result is absent or 0, in document order."""
        self.has_nonzero_result = False
        self.merged_ranges: list[MergedRange] = []
        self._row = 0
        self._column = 0
        self._empty_cell: tuple[str, _Attributes, int] | None = None
        """The tag, attributes and byte offset of the current cell, until its first child is seen."""
        self._parser = _create_parser(self._start_element)
        if _has_only_plain_cells(xml):  # The cells are only checked to be well-formed.
            data_end = max(xml.rfind(b"</sheetData>"), 0)
            self._parser.StartElementHandler = None
            _parse_xml(self._parser, xml[:data_end], is_final=False)
            self._parser.StartElementHandler = self._start_element
            xml = xml[data_end:]
        _parse_xml(self._parser, xml)

    def _start_element(self, tag: str, attributes: _Attributes) -> None:
        name = _get_local_name(tag) if ":" in tag else tag
        if name == "c":
            self._empty_cell = (tag, attributes, self._parser.CurrentByteIndex)
            if reference := attributes.get("r"):  # Such as "B7". A cell without one follows the previous cell.
                self._column, self._row = _parse_reference(reference)
            else:
                self._column += 1
        elif name == "row":
            self._row = int(attributes.get("r", self._row + 1))
            self._column = 0
        elif name == "mergeCell":
            first_cell, _, last_cell = attributes.get("ref", "").partition(":")
            _, last_row = _parse_reference(last_cell or first_cell)
            self.merged_ranges.append(MergedRange(*_parse_reference(first_cell), last_row))
        elif name not in ("v", "f", "is"):
            self._empty_cell = None  # The sheet data has ended. Extensions that follow it also have `f` elements.
        elif self._empty_cell:
            self.extent.add_value(self._row, self._column)
            if name == "f" or self._empty_cell[1].get("t") == "e":  # A formula precedes its result.
                self._collect_cell(_ComputedCell(*self._empty_cell), tag)
            self._empty_cell = None

    def _collect_cell(self, cell: _ComputedCell, first_child_tag: str) -> None:
        """Replace the parser's callbacks until the end of `cell`."""
        parser = self._parser

        def start_child(tag: str, attributes: _Attributes) -> None:
            if _get_local_name(tag) in ("v", "is"):
                cell.result = ""
                parser.CharacterDataHandler = append_result_text

        def append_result_text(text: str) -> None:
            cell.result = (cell.result or "") + text

        def finish_element(tag: str) -> None:
            parser.CharacterDataHandler = None
            if tag == cell.tag:
                cell.stop = parser.CurrentByteIndex
                parser.StartElementHandler = self._start_element
                parser.EndElementHandler = None
                self.has_nonzero_result |= cell.result not in (None, "0")
                if cell.is_error or cell.lacks_result or cell.result == "0":
                    self.suspect_cells.append(cell)

        parser.StartElementHandler = start_child
        parser.EndElementHandler = finish_element
        start_child(first_child_tag, {})


class _OpenDocumentScanner:
    """Measures all sheets of an OpenDocument file as if they were stacked, because fastexcel loads them together.

    Like fastexcel, it expects the standard namespace prefixes.
    """

    def __init__(self, xml: bytes) -> None:
        self.extent = _Extent()
        self.text_size = 0
        """The length of all text once repeated rows, cells and spaces are expanded."""
        self.merged_ranges: dict[str, list[MergedRange]] = {}
        self._sheet_ranges: list[MergedRange] = []
        self._rows_above_sheet = 0
        self._row = 0
        self._column = 0
        self._row_repeats = 1
        self._cell_repeats = 1
        parser = _create_parser(self._start_element)
        parser.buffer_text = True
        parser.CharacterDataHandler = self._count_text
        _parse_xml(parser, xml)

    def _count_text(self, text: str) -> None:
        self.text_size += len(text) * self._cell_repeats

    def _start_element(self, tag: str, attributes: _Attributes) -> None:
        if tag == "table:table":
            self._row = self.extent.last_row  # The empty rows that pad the previous sheet take no memory.
            self._rows_above_sheet = self._row
            self._sheet_ranges = self.merged_ranges.setdefault(attributes.get("table:name", ""), [])
            self._cell_repeats = 1
        elif tag == "table:table-row":
            self._row_repeats = _parse_count(attributes, "table:number-rows-repeated")
            self._row += self._row_repeats
            self._column = 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            column_repeats = _parse_count(attributes, "table:number-columns-repeated")
            self._column += column_repeats
            self._cell_repeats = 1
            if "office:value-type" in attributes:
                self.extent.add_value(self._row, self._column)
                self._cell_repeats = self._row_repeats * column_repeats
                self._count_text(attributes.get("office:string-value", ""))
                if (row_span := _parse_count(attributes, "table:number-rows-spanned")) > 1:
                    row = self._row - self._rows_above_sheet
                    self._sheet_ranges.append(MergedRange(self._column, row, row + row_span - 1))
        elif tag == "text:s":
            self.text_size += _parse_count(attributes, "text:c") * self._cell_repeats


def _parse_count(attributes: _Attributes, name: str) -> int:
    count = int(attributes.get(name, 1))
    if count < 0:
        raise ValueError(f"{name} is negative")
    return count


def _has_only_plain_cells(xml: bytes) -> bool:
    """Return True only if an Excel sheet has no formula or error, and is certainly within the cell limit.

    The declared dimension, rounded up to its first letter and digit, is the bound. One search then looks for any cell
    that is outside it, or that is not written in the usual form.
    """
    dimension = _DIMENSION_PATTERN.search(xml)
    if not dimension:
        return False
    letters, first_digit, later_digits = (group.decode() for group in dimension.groups())
    last_row = int(first_digit + "9" * len(later_digits))
    last_column = _parse_column_letters(letters[0] + "Z" * (len(letters) - 1))
    if last_row * last_column > _Extent(value_count=xml.count(b"</v>") + xml.count(b"</is>")).cell_limit:
        return False
    column = f"[A-{letters}]" if len(letters) == 1 else f"(?:[A-Z]|[A-{letters[0]}][A-Z])"
    row = rf"[0-{first_digit}]?\d{{0,{len(later_digits)}}}"
    plain_attributes = rf' r="{column}(?=\d){row}"(?: s="\d+"| t="(?:s|n|b|d|str|inlineStr)")* ?/?>'
    return not re.search(rf"<(?:c(?!{plain_attributes})[\s/>]|f[\s/>]|[^\s/>:]++:[cf][\s/>])".encode(), xml)


def is_workbook(archive: zipfile.ZipFile) -> bool:
    workbook_members = {_EXCEL_WORKBOOK_MEMBER, _BINARY_EXCEL_WORKBOOK_MEMBER, _OPEN_DOCUMENT_MEMBER}
    return not workbook_members.isdisjoint(archive.namelist())


def prepare_workbook(name: str, archive: zipfile.ZipFile, content: Path | bytes) -> Workbook:
    """Check the size limits of the workbook `content`, which is open as `archive`.

    The result has `content`, or a copy with text in place of its error cells and uncalculated formulas. Call this
    inside `convert_read_errors`: invalid XML raises `ExpatError` or `ValueError`.
    """
    members = archive.infolist()
    compressed_size = sum(member.compress_size for member in members)
    check_size(name, sum(member.file_size for member in members), compressed_size)
    xml_by_member = {member.filename: archive.read(member) for member in members}
    merged_ranges = {}
    if _OPEN_DOCUMENT_MEMBER in xml_by_member:
        document = _OpenDocumentScanner(xml_by_member[_OPEN_DOCUMENT_MEMBER])
        document.extent.check_limit(name)
        check_size(name, document.text_size, compressed_size)
        merged_ranges = document.merged_ranges

    calculation_settings = _find_elements(xml_by_member.get(_EXCEL_WORKBOOK_MEMBER), "calcPr")
    needs_recalculation = any(settings.get("fullCalcOnLoad") == "1" for settings in calculation_settings)
    sheet_names = _map_sheet_names(xml_by_member)
    patched_sheets = {}
    for member_name, xml in xml_by_member.items():
        if PurePosixPath(member_name).match("worksheets/*.xml"):
            sheet = _ExcelSheetScanner(xml)
            sheet.extent.check_limit(name)
            merged_ranges[sheet_names.get(PurePosixPath(member_name).name, member_name)] = sheet.merged_ranges
            if replacements := _select_replacements(sheet, needs_recalculation):
                patched_sheets[member_name] = _replace_cells(xml, replacements)
    if not patched_sheets:
        return Workbook(content, merged_ranges)

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as patched_archive:
        for member_name, xml in (xml_by_member | patched_sheets).items():
            patched_archive.writestr(member_name, xml)
    return Workbook(buffer.getvalue(), merged_ranges)


def _create_parser(start_element: Callable[[str, _Attributes], None]) -> expat.XMLParserType:
    def reject_entity(*declaration: object) -> None:
        # No spreadsheet declares entities, and their expansion would bypass the limit on the decompressed size.
        raise ValueError("its XML declares an entity")

    parser = expat.ParserCreate()
    parser.EntityDeclHandler = reject_entity
    parser.StartElementHandler = start_element
    return parser


def _parse_xml(parser: expat.XMLParserType, xml: bytes, is_final: bool = True) -> None:
    try:
        parser.Parse(xml, is_final)
    except LookupError as error:  # The XML declaration names an unknown encoding.
        raise ValueError(error) from error


def _get_local_name(tag: str) -> str:
    """Remove a namespace prefix, as in `x:c`."""
    return tag.rpartition(":")[2]


def _parse_reference(reference: str) -> tuple[int, int]:
    """Return (2, 7) for "B7"."""
    letters = reference.rstrip("0123456789")
    return _parse_column_letters(letters), int(reference[len(letters) :])


@lru_cache(maxsize=1 << 14)
def _parse_column_letters(letters: str) -> int:
    """Return 1 for "A", and 27 for "AA"."""
    if not 1 <= len(letters) <= _MAX_COLUMN_LETTERS:
        raise ValueError("a cell reference is invalid")
    column = 0
    for letter in letters.upper():
        column = 26 * column + ord(letter) - ord("A") + 1
    return column


def _find_elements(xml: bytes | None, name: str) -> list[_Attributes]:
    """Return the attributes of each element called `name`, without namespace prefixes. `xml` is None if absent."""
    elements = []

    def record_element(tag: str, attributes: _Attributes) -> None:
        if _get_local_name(tag) == name:
            elements.append({_get_local_name(key): value for key, value in attributes.items()})

    if xml is not None:
        _parse_xml(_create_parser(record_element), xml)
    return elements


def _map_sheet_names(xml_by_member: Mapping[str, bytes]) -> dict[str, str]:
    """Return the names of an Excel workbook's sheets by their file names, such as "sheet1.xml"."""
    relationships = _find_elements(xml_by_member.get(_EXCEL_RELATIONSHIPS_MEMBER), "Relationship")
    targets = {relationship.get("Id"): relationship.get("Target", "") for relationship in relationships}
    sheets = _find_elements(xml_by_member.get(_EXCEL_WORKBOOK_MEMBER), "sheet")
    return {PurePosixPath(targets.get(sheet.get("id"), "")).name: sheet.get("name", "") for sheet in sheets}


def _select_replacements(sheet: _ExcelSheetScanner, needs_recalculation: bool) -> list[tuple[_ComputedCell, str]]:
    """Return the cells to replace, each with its new text."""
    # XlsxWriter calculates nothing: it stores 0 as the result of every formula, and asks for a recalculation.
    are_zeros_placeholders = needs_recalculation and not sheet.has_nonzero_result
    replacements = []
    for cell in sheet.suspect_cells:
        if cell.is_error and cell.result:
            replacements.append((cell, cell.result))
        elif cell.lacks_result or are_zeros_placeholders:
            replacements.append((cell, UNCALCULATED_MARKER))
    return replacements


def _replace_cells(xml: bytes, replacements: list[tuple[_ComputedCell, str]]) -> bytes:
    """Turn each cell into a string cell. Its end tag, and all bytes outside the cells, stay as they are."""
    pieces = []
    offset = 0
    for cell, text in replacements:
        reference = f" r={quoteattr(cell.attributes['r'])}" if "r" in cell.attributes else ""
        value_tag = cell.tag.removesuffix("c") + "v"  # Has the cell's namespace prefix.
        pieces.append(xml[offset : cell.start])
        pieces.append(f'<{cell.tag}{reference} t="str"><{value_tag}>{escape(text)}</{value_tag}>'.encode())
        offset = cell.stop
    pieces.append(xml[offset:])
    return b"".join(pieces)
