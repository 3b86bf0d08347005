"""An external sort of read tables, whose result is read in key ranges of bounded size.

Tasks write sorted runs independently. `plan_key_ranges` then divides the keys of all runs into
ranges, which other tasks read independently. All rows with one key are in the same range.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tfscale.genome.read_table import ReadTable
from tfscale.store.records import Record, RecordReader, write_records

ROWS_PER_RUN = 1 << 20
ROWS_PER_BLOCK = 1 << 14
ROWS_PER_RANGE = 1 << 18
# The number of keys by which `plan_key_ranges` represents the rows of a block.
SAMPLES_PER_BLOCK = 16


class RunBlock(NamedTuple):
    """One record of a run's file. Its keys are from `min_key` to `max_key`, inclusive."""

    path: str
    record_index: int
    row_count: int
    min_key: int
    max_key: int


class KeyRange(NamedTuple):
    """The rows whose keys are from `min_key` to `max_key`, and the blocks that may have any."""

    min_key: int
    max_key: int
    blocks: list[RunBlock]

    def read_rows(self, key_column: str) -> ReadTable:
        """Return the rows of the range, in no particular order."""
        tables = []
        for path, blocks in groupby(self.blocks, attrgetter("path")):
            reader = RecordReader(path)
            for block in blocks:
                columns = dict(reader[block.record_index])
                skips = columns.pop("skips").reshape(-1, 3)
                start = columns[key_column].searchsorted(self.min_key, "left")
                end = columns[key_column].searchsorted(self.max_key, "right")
                tables.append(ReadTable(columns, skips).select_rows(np.arange(start, end)))
        return ReadTable.concatenate(tables)


class RunWriter:
    """Buffers rows, and writes them to files `<path_prefix>-<index>.arrow` sorted by a column."""

    def __init__(self, path_prefix: str, key_column: str, compress: bool) -> None:
        self._compress = compress
        self._path_prefix = path_prefix
        self._key_column = key_column
        self._pending_tables: list[ReadTable] = []
        self._blocks: list[RunBlock] = []

    def add_rows(self, table: ReadTable) -> None:
        """Buffer the rows of `table`, and write a run if there are enough."""
        if len(table):
            self._pending_tables.append(table)
        if sum(map(len, self._pending_tables)) >= ROWS_PER_RUN:
            self.flush_rows()

    def flush_rows(self) -> list[RunBlock]:
        """Write the buffered rows, and return the blocks of all runs so far."""
        if self._pending_tables:
            table = ReadTable.concatenate(self._pending_tables)
            self._pending_tables.clear()
            path = f"{self._path_prefix}-{len(self._blocks)}.arrow"
            write_records(path, self._iter_records(table, path), self._compress)
        return self._blocks

    def _iter_records(self, table: ReadTable, path: str) -> Iterator[Record]:
        order = table[self._key_column].argsort()
        for record_index, start in enumerate(range(0, len(order), ROWS_PER_BLOCK)):
            block = table.select_rows(order[start : start + ROWS_PER_BLOCK])
            min_key, max_key = block[self._key_column][[0, -1]].tolist()
            self._blocks.append(RunBlock(path, record_index, len(block), min_key, max_key))
            yield block.columns | {"skips": block.skips}


def plan_key_ranges(blocks: Sequence[RunBlock]) -> list[KeyRange]:
    """Divide the keys of `blocks` into ranges of about ROWS_PER_RANGE rows."""
    if not blocks:
        return []
    min_keys = np.array([block.min_key for block in blocks])
    max_keys = np.array([block.max_key for block in blocks])
    row_counts = np.array([block.row_count for block in blocks])

    # Unsorted input gives runs whose blocks have nearly the same bounds. Cutting at the bounds
    # would then put a block of every run in one range, so the rows are interpolated between them.
    sample_keys = np.linspace(min_keys, max_keys, SAMPLES_PER_BLOCK, endpoint=False).ravel()
    order = sample_keys.argsort()
    cumulative_counts = np.tile(row_counts / SAMPLES_PER_BLOCK, SAMPLES_PER_BLOCK)[order].cumsum()
    cut_counts = np.arange(ROWS_PER_RANGE, row_counts.sum(), ROWS_PER_RANGE)
    cut_keys = {int(key) for key in sample_keys[order][cumulative_counts.searchsorted(cut_counts)]}

    start_key = int(min_keys.min())
    end_key = int(max_keys.max()) + 1
    inner_keys = sorted(key for key in cut_keys if start_key < key < end_key)
    key_ranges = []
    for start, end in pairwise([start_key, *inner_keys, end_key]):
        block_indices = np.flatnonzero((min_keys < end) & (max_keys >= start)).tolist()
        if block_indices:
            key_ranges.append(KeyRange(start, end - 1, [blocks[index] for index in block_indices]))
    return key_ranges
