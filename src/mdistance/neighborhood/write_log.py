"""The log of recent writes, and the kernel that replays it to bring a cached totals row up to date."""

from typing import Any, NamedTuple

import numpy as np

from mdistance.data.axis import AxisRow
from mdistance.neighborhood.co_ratings import add_rater_terms
from mdistance.neighborhood.similarities import RatingTable
from mdistance.sparse.rows import find_entry, get_row
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array, SparseRows
from mdistance.utils.jit import jit_function, jit_kernel

MAX_LOG_ROWS = 1 << 14
MAX_LOG_ENTRIES = 1 << 21


class _WriteRecords(NamedTuple):
    """One record for each logged write: the user's row and mean rating before it."""

    rows: SparseRows
    users: IndexArray
    means: Float64Array
    gaps: Int64Array
    """The distance, in writes, to the same user's previous write."""


@jit_function
def _add_row_terms(
    similarity: Any,
    totals: Float64Array,
    target: int,
    row: tuple[IndexArray, Float64Array],
    user_mean: float,
    sign: float,
) -> None:
    """Add a user's terms, times `sign`, to the target's totals row, if their `row` includes the target."""
    items, ratings = row
    is_rated, target_rating = find_entry(items, ratings, target)
    if is_rated:
        add_rater_terms(
            similarity, totals, target_rating, items, ratings, len(items), user_mean, float(len(items)), sign
        )


@jit_kernel
def _replay_records(
    similarity: Any,
    table: RatingTable,
    totals: Float64Array,
    target: int,
    records: _WriteRecords,
    start: int,
    stop: int,
) -> None:
    """For each distinct user in a range of records, subtract the terms of their oldest row and add the current ones."""
    for record in range(start, stop):
        is_users_first_record = record - records.gaps[record] < start
        if is_users_first_record:
            user = records.users[record]
            _add_row_terms(similarity, totals, target, get_row(records.rows, record), records.means[record], -1.0)
            _add_row_terms(similarity, totals, target, get_row(table.by_user, user), table.user_means[user], 1.0)


class WriteLog:
    """Users' rows as they were before each recent write. A full log discards its older half.

    Writes have ever-increasing sequence numbers. The log holds those from `start_sequence` up to `stop_sequence`.
    """

    def __init__(self) -> None:
        self.start_sequence = 0
        self.stop_sequence = 0
        offsets = np.zeros(MAX_LOG_ROWS + 1, np.int64)  # Shared, so that a row's stop is the next row's start.
        self._records = _WriteRecords(
            rows=SparseRows(offsets[:-1], offsets[1:], np.empty(MAX_LOG_ENTRIES, np.uint32), np.empty(MAX_LOG_ENTRIES)),
            users=np.empty(MAX_LOG_ROWS, np.uint32),
            means=np.empty(MAX_LOG_ROWS),
            gaps=np.empty(MAX_LOG_ROWS, np.int64),
        )
        self._last_sequence_by_user: dict[int, int] = {}

    def append_row(self, old_row: AxisRow) -> None:
        """Log one write. A row that is too long to store empties the log, which invalidates every cached row."""
        entry_count = len(old_row.index)
        if entry_count > MAX_LOG_ENTRIES // 2:
            self.start_sequence = self.stop_sequence = self.stop_sequence + 1
            return
        rows, users, means, gaps = self._records
        record = self.stop_sequence - self.start_sequence
        while record == MAX_LOG_ROWS or rows.start[record] + entry_count > MAX_LOG_ENTRIES:
            self._discard_older_half()
            record = self.stop_sequence - self.start_sequence
        entries = slice(rows.start[record], rows.start[record] + entry_count)
        rows.index[entries] = old_row.index
        rows.value[entries] = old_row.value
        rows.stop[record] = entries.stop
        users[record] = old_row.row_index
        means[record] = old_row.mean
        gaps[record] = self.stop_sequence - self._last_sequence_by_user.get(old_row.row_index, -1)
        self._last_sequence_by_user[old_row.row_index] = self.stop_sequence
        self.stop_sequence += 1

    def replay_writes(
        self, similarity: Any, table: RatingTable, totals: Float64Array, target: int, from_sequence: int
    ) -> None:
        """Patch the target's `totals` with the writes since `from_sequence`, which the log must still hold."""
        start = from_sequence - self.start_sequence
        stop = self.stop_sequence - self.start_sequence
        _replay_records(similarity, table, totals, target, self._records, start, stop)

    def _discard_older_half(self) -> None:
        rows, users, means, gaps = self._records
        record_count = self.stop_sequence - self.start_sequence
        kept_records = slice((record_count + 1) // 2, record_count)
        kept_entries = slice(rows.stop[kept_records.start - 1], rows.stop[record_count - 1])
        rows.stop[kept_records] -= kept_entries.start
        for record_array in rows.stop, users, means, gaps:
            record_array[: kept_records.stop - kept_records.start] = record_array[kept_records]
        for entry_array in rows.index, rows.value:
            entry_array[: kept_entries.stop - kept_entries.start] = entry_array[kept_entries]
        self.start_sequence += kept_records.start
