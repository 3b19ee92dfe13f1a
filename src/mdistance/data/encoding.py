"""Dictionary encoding of a column of ids."""

import sys
from collections.abc import Callable

import numpy as np
import polars as pl

from mdistance.data.ids import RowLocator, normalize_id_column, parse_canonical_integers, to_id_text
from mdistance.errors import DataError
from mdistance.utils import thread_pool
from mdistance.utils.arrays import BoolArray, IndexArray, take_parallel

EncodedIds = tuple[pl.Series, IndexArray]
"""The distinct ids, called *labels*, in id order; and each row's index into them."""

_MIN_ROWS_FOR_KERNELS = 500_000
_MIN_ROWS_TO_IMPORT_NUMBA = 20_000_000
_CHUNK_SIZE = 1 << 17


def should_use_kernels(row_count: int) -> bool:
    """Return whether compiled kernels are faster than NumPy for `row_count` rows.

    Importing Numba takes half a second, so the threshold is far higher in a process that has not imported it.
    """
    is_numba_imported = "mdistance.utils.jit" in sys.modules
    return row_count >= (_MIN_ROWS_FOR_KERNELS if is_numba_imported else _MIN_ROWS_TO_IMPORT_NUMBA)


def encode_ids(
    column: pl.Series,
    locate_row: RowLocator,
    clean_text: Callable[[pl.Series], pl.Series] | None = None,
    allow_missing: bool = False,
    parameter: str | None = None,
) -> EncodedIds:
    """Normalize and encode a column of raw ids. The labels are Int64 if all are canonical integers, else String.

    clean_text: a further normalization, applied to the text of the distinct ids.
    allow_missing: give a row without an id the index `len(labels)`, instead of raising an error.
    parameter: the `parameter` of any error raised.
    """
    if column.dtype.is_integer() and not column.has_nulls() and len(column):
        low = int(column.min())  # type: ignore[arg-type]
        high = int(column.max())  # type: ignore[arg-type]
        is_dense = high - low < 4 * len(column) + 65536
        if is_dense and -(2**63) <= low <= high < 2**63:
            return _encode_dense_integers(column, low, high)
    if column.dtype == pl.Object:
        column = pl.Series(list(map(to_id_text, column)), dtype=pl.String)
    if column.dtype.is_nested() or column.dtype.is_temporal():
        raise DataError(f"{locate_row(0)}: ids must be text or numbers, not {column.dtype}.", parameter=parameter)

    raw_values, codes = _factorize_column(column)
    try:
        text = normalize_id_column(raw_values)
    except (DataError, pl.exceptions.PolarsError) as error:
        raise DataError(f"{locate_row(0)}: {error}", parameter=parameter) from None
    if clean_text:
        text = clean_text(text)
    if not allow_missing and (text.has_nulls() or codes.has_nulls()):
        row = text.gather(codes).is_null().arg_true()[0]
        raise DataError(
            f"{locate_row(row)}: the id is empty. Every row needs one: fill it in or remove the row.",
            parameter=parameter,
        )

    labels, index_by_code = _sort_labels(text)
    if codes.has_nulls():
        codes = codes.fill_null(len(text))
    return labels, take_parallel(index_by_code, codes.to_numpy())


def _factorize_column(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the distinct values in any order, and each row's index into them, which is null for a null."""
    if column.dtype == pl.String:  # A cast to Categorical hashes each row once. `unique` and `join` hash it twice.
        categories = pl.Categories.random()
        query = column.to_frame().lazy().cast(pl.Categorical(categories))
        categorical = query.collect(engine="streaming").to_series()
        return categories.to_series(), categorical.to_physical()
    if isinstance(column.dtype, pl.Categorical) and len(column) and not column.has_nulls():
        physical = column.to_physical()
        used_codes, codes = _encode_dense_integers(physical, 0, int(physical.max()))  # type: ignore[arg-type]
        return column.dtype.categories.to_series().gather(used_codes), pl.Series(codes)
    distinct_values = column.unique().drop_nulls()
    lookup_table = distinct_values.to_frame("id").with_row_index()
    return distinct_values, column.to_frame("id").join(lookup_table, "id", "left", maintain_order="left")["index"]


def _sort_labels(text: pl.Series) -> EncodedIds:
    """Encode normalized `text`, in which different raw values may have become equal or null.

    The indices have one extra element at the end, for a null row. It and each null in `text` map to `len(labels)`.
    """
    ids = (
        pl.DataFrame({"text": text, "number": parse_canonical_integers(text)})
        .with_row_index("code")
        .drop_nulls("text")
        .sort("number", "text", nulls_last=True)
        .with_columns(index=pl.col("text").rle_id())
    )
    distinct_ids = ids.filter(pl.col("index").is_first_distinct())
    index_by_code = np.full(len(text) + 1, len(distinct_ids), np.uint32)
    index_by_code[ids["code"].to_numpy()] = ids["index"].to_numpy()
    labels = distinct_ids["text" if distinct_ids["number"].has_nulls() else "number"]
    return labels, index_by_code


def _encode_dense_integers(column: pl.Series, low: int, high: int) -> EncodedIds:
    """Encode integers from the narrow range `low` to `high` with a lookup table, which is faster than hashing."""
    if should_use_kernels(len(column)):
        from mdistance.data.counting_sort import encode_dense_ids  # Imports Numba.

        is_present, indices = encode_dense_ids(column, low, high)
    else:
        is_present, indices = _encode_with_numpy(column, low, high)
    return pl.Series(np.flatnonzero(is_present) + low), indices


def _encode_with_numpy(column: pl.Series, low: int, high: int) -> tuple[BoolArray, IndexArray]:
    """The equivalent of `counting_sort.encode_dense_ids` that needs no kernels."""
    is_present = np.zeros(high - low + 1, np.bool_)
    offsets = np.empty(len(column), np.uint32)

    def mark_chunk(chunk: slice) -> None:
        chunk_offsets = np.subtract(column[chunk].to_numpy(), low, dtype=np.int64, casting="unsafe")
        is_present[chunk_offsets] = True
        offsets[chunk] = chunk_offsets

    thread_pool.run_jobs(mark_chunk, thread_pool.split_range(len(column), _CHUNK_SIZE))
    if is_present.all():
        return is_present, offsets
    index_by_offset = np.cumsum(is_present, dtype=np.uint32) - np.uint32(1)
    return is_present, take_parallel(index_by_offset, offsets)
