"""Splits delimited text into fields. Other modules use only the three functions exported here.

This is written by hand, because neither `polars.read_csv` nor the `csv` module can replace it:

- Both lose rows without an error when a file has unescaped quotes, as in `12" single` and `"Quiet`. Everything up to
  the next quote becomes one field: of a test file's 36 rows, both return 9. Here, a quote opens a quoted field only if
  it closes properly and swallows no row. Polars also has no `::` separator, and gives no line number for a row.
- Both are slower by more than a fifth on `benchmarks/reading.py`. With Polars 2.2 parsing each block, `read_ratings`
  takes 2.1 times the CPU time on the CSV and 2.3 times on the `::` file, because ids must be read as strings to keep
  `007` distinct from `7`. Parsing them as integers still takes 1.4 and 1.6 times. The `csv` module takes 70 times.

Importing this package imports Numba, so import it only when there is text to read.
"""

from mdistance.io.readers.tokenizer.blocks import iter_cell_blocks, iter_row_blocks, tokenize_head

__all__ = ["iter_cell_blocks", "iter_row_blocks", "tokenize_head"]
