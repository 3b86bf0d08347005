"""A table of alignments or fragments, with the skipped ranges of those that are spliced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# The bits of a SAM record's FLAG.
FLAG_PAIRED = 0x1
FLAG_PROPER_PAIR = 0x2
FLAG_UNMAPPED = 0x4
FLAG_MATE_UNMAPPED = 0x8
FLAG_REVERSE = 0x10
FLAG_MATE_REVERSE = 0x20
FLAG_FIRST_MATE = 0x40
FLAG_SECOND_MATE = 0x80
FLAG_SECONDARY = 0x100
FLAG_FAILED_QC = 0x200
FLAG_DUPLICATE = 0x400
FLAG_SUPPLEMENTARY = 0x800

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class ReadTable:
    """Columns of equal length, and any number of skips for each row.

    Attributes:
        columns: One-dimensional arrays, by name.
        skips: The ranges of CIGAR N operations, as int64 [skip, (row, start, end)], in any order.
    """

    columns: dict[str, np.ndarray]
    skips: np.ndarray

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @classmethod
    def concatenate(cls, tables: Sequence[ReadTable]) -> ReadTable:
        """Join the rows of one or more tables that have the same columns."""
        columns = {
            name: np.concatenate([table[name] for table in tables]) for name in tables[0].columns
        }
        skips = []
        row_offset = 0
        for table in tables:
            skips.append(table.skips + np.array([row_offset, 0, 0]))
            row_offset += len(table)
        return cls(columns, np.concatenate(skips))

    def select_rows(self, rows: np.ndarray) -> ReadTable:
        """Return the rows at the distinct indices `rows`, in that order, with their skips."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return ReadTable(columns, self.select_skips(rows))

    def select_skips(self, rows: np.ndarray) -> np.ndarray:
        """Return the skips of the distinct `rows`, with each row renumbered by its index there."""
        if not len(self.skips):
            return self.skips
        new_rows = np.full(len(self), -1)
        new_rows[rows] = np.arange(len(rows))
        skips = np.column_stack([new_rows[self.skips[:, 0]], self.skips[:, 1:]])
        return skips[skips[:, 0] >= 0]
