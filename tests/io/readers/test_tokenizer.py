"""The tokenizer agrees with the `csv` module on valid input, and loses no rows where the `csv` module does."""

import csv
import io

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mdistance.io.readers.tokenizer.tokenized_block import TokenizedBlock

TEXT_CELLS = st.text('ab07. ,;\t"\r\né', max_size=5).map(lambda cell: cell.lstrip(" "))
CELLS = TEXT_CELLS | st.integers(0, 10**17).map(str)
LONG_PREFIX_CELLS = st.text('ab"', max_size=2).map(lambda suffix: "a" * 7 * len(suffix) + suffix)


@st.composite
def generate_csv_blocks(draw):
    """Return random rows, the text that the `csv` module writes for them, and that text tokenized."""
    rows = draw(st.lists(st.lists(CELLS, min_size=2, max_size=4), min_size=1, max_size=5))
    separator = draw(st.sampled_from(",;\t"))
    line_terminator = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    text = ""
    for row in rows:
        # The writer quotes only the line ends that occur in its own terminator, so it keeps the default, CRLF.
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow(row)
        text += line.getvalue().removesuffix("\r\n") + line_terminator
    return rows, text, TokenizedBlock(text.encode(), separator, is_final=True, table_width=9)


def decode_records(block):
    return [block.decode_record(record) for record in range(len(block.widths))]


@given(generate_csv_blocks())
@settings(max_examples=300)
def test_tokenizer_recovers_rows_written_by_csv_module(case):
    rows, text, block = case
    assert decode_records(block) == rows
    assert block.line_count == len(list(io.StringIO(text, newline="")))


@given(generate_csv_blocks())
@settings(max_examples=300)
def test_extract_strings_returns_every_cell(case):
    rows, _, block = case
    strings = block.extract_strings(np.arange(block.field_count))
    assert strings.fill_null("").to_list() == [cell for row in rows for cell in row]


@given(generate_csv_blocks())
@settings(max_examples=300)
def test_extract_numbers_is_lossless(case):
    rows, _, block = case
    for field, cell in enumerate(cell for row in rows for cell in row):
        integers = block.extract_numbers([field], int)
        floats = block.extract_numbers([field], float)
        assert integers is None or str(integers[0]) == cell
        assert floats is None or floats[0] == float(cell)


@given(cells=st.lists(LONG_PREFIX_CELLS, min_size=1, max_size=200))
def test_extract_categorical_returns_every_cell(cells):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([cell] for cell in cells)
    block = TokenizedBlock(text.getvalue().encode(), ",", is_final=True)
    column = block.extract_categorical(np.arange(-1, block.field_count), pl.Categories.random())
    assert column.to_list() == [None, *(cell or None for cell in cells)]


@pytest.mark.parametrize("last_note", ["fine", '12"'], ids=["never closed", "closed in a later row"])
def test_unescaped_quote_swallows_no_row(last_note):
    rows = [["1", "10", "4", '"good'], ["1", "20", "3", "ok"], ["2", "10", "1", last_note]]
    text = "".join(",".join(row) + "\n" for row in rows)
    assert decode_records(TokenizedBlock(text.encode(), ",", is_final=True, table_width=4)) == rows
