"""Reads the one sheet of an Excel or OpenDocument workbook that holds a table, through fastexcel."""

from collections.abc import Iterator

import polars as pl

from mdistance.errors import DataError, quote_value
from mdistance.io.options import ReadOptions
from mdistance.io.raw_table import HEAD_ROW_COUNT, RawTable, Row, RowSchema
from mdistance.io.readers.layouts import parse_raw_table
from mdistance.io.readers.merged_cells import fill_merged_cells
from mdistance.io.readers.workbook_xml import UNCALCULATED_MARKER, Workbook
from mdistance.io.schema.column_names import Roles
from mdistance.io.table import Table


def read_workbook(name: str, workbook: Workbook, roles: Roles, options: ReadOptions) -> Table:
    """`workbook` must come from `prepare_workbook` if it is a zip archive."""
    sheets = _load_sheets(name, workbook)
    tables: dict[str, Table] = {}
    errors: list[DataError] = []
    # The largest sheet most likely holds the data. Sheets of notes and summaries are small.
    for sheet_name in sorted(sheets, key=lambda sheet_name: -len(sheets[sheet_name])):
        cells = sheets[sheet_name]
        try:
            tables[sheet_name] = parse_raw_table(_build_raw_table(name, sheet_name, cells), roles, options)
        except DataError as error:
            if not tables and len(cells) > HEAD_ROW_COUNT:
                raise
            errors.append(error)

    tables_with_header = {key: table for key, table in tables.items() if table.report.facts["header"] != "none"}
    candidates = tables_with_header or tables
    if len(candidates) > 1:
        raise DataError(
            f"{name}: the sheets {' and '.join(map(quote_value, candidates))} each hold a table. "
            "Put the rows on one sheet, or save the one you want as a file of its own."
        )
    # An invalid row in the real table must not cause a fallback to some other sheet that has no header.
    if errors and not tables_with_header:
        raise errors[0]
    if not candidates:
        raise DataError(f"{name} is empty.")
    (table,) = candidates.values()
    table.name = name
    return table


def _load_sheets(name: str, workbook: Workbook) -> dict[str, pl.DataFrame]:
    """Return the cells of each non-empty sheet as strings."""
    import fastexcel  # Imported only when there is a workbook to read, to keep start-up short.

    content = workbook.content
    sheets = {}
    try:
        # Given a path, fastexcel would choose the format by the extension.
        reader = fastexcel.read_excel(content if isinstance(content, bytes) else content.read_bytes())
        for sheet_name in reader.sheet_names:
            sheet = reader.load_sheet(
                sheet_name, header_row=None, skip_rows=0, dtypes="string", schema_sample_rows=None
            )
            if sheet.width:
                first_column = sheet.selected_columns[0].absolute_index + 1
                merged_ranges = workbook.merged_ranges.get(sheet_name, ())
                sheets[sheet_name] = fill_merged_cells(pl.DataFrame(sheet), first_column, merged_ranges)
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError) as error:
        raise DataError(f"Cannot read {name} as a workbook: {str(error).splitlines()[0]}") from error
    return {sheet_name: cells for sheet_name, cells in sheets.items() if len(cells)}


def _build_raw_table(workbook_name: str, sheet_name: str, cells: pl.DataFrame) -> RawTable:
    name = f"{workbook_name}, sheet {quote_value(sheet_name)}"
    cells.columns = [str(column) for column in range(cells.width)]
    head = [
        Row(row_number, [(cell or "").strip() for cell in row])
        for row_number, row in enumerate(cells[:HEAD_ROW_COUNT].rows(), 1)
    ]

    def select_rows(first_line: int, columns: list[str]) -> pl.DataFrame:
        rows = cells.select(columns).with_row_index("line", 1)[first_line - 1 :]
        uncalculated_rows = rows.filter(pl.any_horizontal(pl.col(columns) == UNCALCULATED_MARKER))["line"]
        if len(uncalculated_rows):
            raise DataError(
                f"{name}, row {uncalculated_rows[0]}: a formula's result is not in the file. Open the workbook in a "
                "spreadsheet and save it again, or write values in place of the formulas."
            )
        return rows

    def read_rows(first_line: int, schema: RowSchema) -> Iterator[pl.DataFrame]:
        yield select_rows(first_line, list(map(str, schema.column_types)))

    def read_cells(first_line: int) -> Iterator[pl.DataFrame]:
        rows = select_rows(first_line, cells.columns).select("line", cell=pl.concat_list(cells.columns))
        yield rows.explode("cell").with_columns(opens=pl.col("line").is_first_distinct())

    return RawTable(name, "row", head, read_rows, read_cells, facts={"format": "workbook", "sheet": sheet_name})
