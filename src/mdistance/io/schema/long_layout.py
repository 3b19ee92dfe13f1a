"""The long layout, with one row for each rating or event; and helpers for blocks of rows that other layouts share."""

from collections.abc import Iterator

import polars as pl

from mdistance.data.ids import RowLocator
from mdistance.data.ratings import LoadReport
from mdistance.io.options import ReadOptions
from mdistance.io.raw_table import IdType, RawTable, RowSchema
from mdistance.io.schema.ambiguity_checks import check_first_row
from mdistance.io.schema.column_names import PAIR_ROLES, Roles
from mdistance.io.schema.header_detection import TOTAL_LABEL_PATTERN, TableSchema, infer_schema
from mdistance.io.schema.number_parsing import parse_numbers
from mdistance.io.schema.role_inference import describe_assumed_columns, describe_columns
from mdistance.io.table import Table

_COLUMN_TYPES: dict[str, type] = {
    "user": IdType,
    "item": IdType,
    "time": int,
    "basket": int,
    "event_order": int,
    "rating": float,
    "quantity": float,
    "label": float,
}
"""By role, for `RowSchema.column_types`. Any other role is read as text."""
_TOTAL_TOLERANCE = 0.006
"""A total is often rounded to two decimals."""


def read_long_table(raw_table: RawTable, roles: Roles, options: ReadOptions) -> Table:
    """Infer the schema of `raw_table`, and read the columns that have a role."""
    schema = infer_schema(raw_table, roles, options)
    roles = tuple(role for role in roles if role in schema.columns)
    header = schema.header
    header_cells = header.cells if header else None

    report = LoadReport({"header": f"{raw_table.unit} {header.line}" if header else "none"})
    report.facts |= describe_columns(schema.columns, header_cells, schema.width)
    if header is None:
        report.notes += describe_assumed_columns(raw_table.name, schema.columns, roles, options)
    record_preamble_rows(raw_table, header.line if header else schema.first_line, report)
    report.record_skipped("header", schema.header_row_count)

    frame = concat_blocks(list(_iter_data_blocks(raw_table, schema, roles, options, report)))
    if "rating" in roles and _has_final_total_row(frame):
        frame = frame[:-1]
        report.record_skipped("totals", 1)
    if header is None and "user" in roles and not options.has_column_selector(roles):
        check_first_row(raw_table, schema.first_line, frame)

    line_numbers = frame.drop_in_place("line")  # `drop` would copy the other columns.
    is_positional = header is None and options.rating_column is None
    table = Table(raw_table.name, {}, create_line_locator(raw_table, line_numbers), report, is_positional=is_positional)
    return table.add_columns(frame).set_header(schema.columns, header_cells)


def _iter_data_blocks(
    raw_table: RawTable, schema: TableSchema, roles: Roles, options: ReadOptions, report: LoadReport
) -> Iterator[pl.DataFrame]:
    """Yield blocks with "line" and a column for each role. Ratings and ids are made numeric here, to save memory."""
    row_schema = RowSchema(
        width=schema.width,
        min_width=max(schema.columns[role] for role in roles) + 1,
        column_types={column: _COLUMN_TYPES.get(role, str) for role, column in schema.columns.items()},
    )
    for raw_block in drop_note_rows(raw_table.read_rows(schema.first_line, row_schema), report):
        columns = {role: raw_block[str(column)] for role, column in schema.columns.items()}
        block = pl.DataFrame({"line": raw_block["line"]} | columns)

        # A block with a numeric column and no nulls has only data: a header is text, and the rest have an empty id.
        has_nulls = any(columns[role].has_nulls() for role in roles)
        if has_nulls or not any(columns[role].dtype.is_numeric() for role in roles):
            block = _drop_non_data_rows(block, schema, roles, report)
        if "rating" in roles and block["rating"].dtype == pl.String:
            locate_row = create_line_locator(raw_table, block["line"])
            block = block.with_columns(parse_numbers(block["rating"], locate_row, options.missing))
        yield cast_integer_ids(block)


def _drop_non_data_rows(block: pl.DataFrame, schema: TableSchema, roles: Roles, report: LoadReport) -> pl.DataFrame:
    """Drop and count blank rows, totals, and repetitions of the header where files were concatenated."""

    def get_text(role: str) -> pl.Expr:
        return pl.col(role).cast(pl.String).str.strip_chars().fill_null("")

    def is_total(label_role: str, empty_role: str) -> pl.Expr:
        return get_text(label_role).str.contains(TOTAL_LABEL_PATTERN) & (get_text(empty_role) == "")

    is_event_table = "user" in block.columns or "basket" in block.columns
    alias_roles = [role for role in ("user alias", "title") if is_event_table and role in block.columns]
    conditions = {"blank": pl.all_horizontal(get_text(role) == "" for role in (*roles, *alias_roles))}
    if schema.header:
        names = {role: schema.header.cells[schema.columns[role]] for role in roles}
        conditions["header"] = pl.all_horizontal(
            get_text(role).str.strip_prefix("\ufeff") == name for role, name in names.items()
        )
    if is_event_table:
        owner_role = "user" if "user" in roles else "basket"
        conditions["totals"] = is_total(owner_role, "item") | is_total("item", owner_role)
        if "basket" in block.columns:  # It is the first column of an order log, so it holds the label of a total.
            conditions["totals"] |= is_total("basket", "item")
            conditions["blank"] &= ~conditions["totals"]
    masks = block.lazy().select(**conditions).collect()
    for mask in masks:
        report.record_skipped(mask.name, int(mask.sum()))
    return block.filter(~masks.select(pl.any_horizontal(pl.all())).to_series())


def _has_final_total_row(frame: pl.DataFrame) -> bool:
    """Return whether the last row has an id such as `Total`, and the sum or the mean of the other ratings."""
    if len(frame) < 3 or frame["rating"][-1] is None:
        return False
    last_ids = [frame[role][-1:].cast(pl.String).str.strip_chars() for role in PAIR_ROLES]
    if not any(last_id.str.contains(TOTAL_LABEL_PATTERN).any() for last_id in last_ids):
        return False
    last_rating = frame["rating"][-1]
    other_ratings = frame["rating"][:-1].fill_nan(None)
    totals = other_ratings.sum(), other_ratings.mean()
    return any(total is not None and abs(total - last_rating) < _TOTAL_TOLERANCE for total in totals)


def create_line_locator(raw_table: RawTable, line_numbers: pl.Series) -> RowLocator:
    prefix = f"{raw_table.name}, {raw_table.unit} "  # Capturing `raw_table` would keep its text in memory.
    return lambda row: f"{prefix}{line_numbers[row]}"


def record_preamble_rows(raw_table: RawTable, first_line: int, report: LoadReport) -> None:
    """Count the rows above `first_line` as skipped."""
    for row in raw_table.head:
        if row.line < first_line:
            report.record_skipped("title or note" if row.non_empty_cells else "blank", 1)


def drop_note_rows(blocks: Iterator[pl.DataFrame], report: LoadReport) -> Iterator[pl.DataFrame]:
    """Drop and count the comment rows, which `RawTable.read_rows` marks with a null line number."""
    for block in blocks:
        note_count = block["line"].null_count()
        report.record_skipped("title or note", note_count)
        yield block.drop_nulls("line") if note_count else block


def cast_integer_ids(block: pl.DataFrame) -> pl.DataFrame:
    """Cast the user or item column to Int64 if all its ids are canonical and unsigned: `7`, but not `007` or `+7`."""
    for role in PAIR_ROLES:
        if role not in block.columns:
            continue
        column = block[role]
        if column.dtype.is_numeric() or not len(column) or not (column[0] or "").isdigit():
            continue
        text = column.cast(pl.String)
        numbers = text.cast(pl.Int64, strict=False)
        if numbers.has_nulls():
            continue
        # In byte order, a sign or a leading zero sorts before "1". The only such text that is canonical is "0".
        if text.min() >= "1" or ((text < "1") == (text == "0")).all():  # type: ignore[operator]
            block = block.with_columns(numbers)
    return block


def concat_blocks(blocks: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate blocks that have the same columns, but in which a column's dtype may differ."""
    blocks = [block for block in blocks if len(block)] or blocks
    if len(blocks) > 1:
        for name in blocks[0].columns:
            blocks = _unify_categorical_column(blocks, name)
    return pl.concat(blocks, how="vertical_relaxed")


def _unify_categorical_column(blocks: list[pl.DataFrame], name: str) -> list[pl.DataFrame]:
    """If the column is Categorical in any block, cast it in all: to that dtype, or to String if there are several."""
    categorical_dtypes = {block[name].dtype for block in blocks if isinstance(block[name].dtype, pl.Categorical)}
    if not categorical_dtypes:
        return blocks
    dtype = categorical_dtypes.pop() if len(categorical_dtypes) == 1 else pl.String
    return [
        block if block[name].dtype == dtype else block.with_columns(block[name].cast(pl.String).cast(dtype))
        for block in blocks
    ]
