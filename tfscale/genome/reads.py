"""Batches of reads, fragments or bedGraph rows, and the intervals that they add coverage to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

PLUS_STRAND = 1
MINUS_STRAND = -1
# The strand of a fragment, which has a 5' end on both.
BOTH_STRANDS = 0

# The distance in bases from a read's 5' end to the center of the transposase's cut.
TN5_PLUS_SHIFT = 4
TN5_MINUS_SHIFT = 5


class DropReason(StrEnum):
    """The filters, in the order in which they apply. Each value completes the phrase "12 ..."."""

    SECONDARY = "secondary or supplementary alignments"
    UNMAPPED = "unmapped"
    FAILED_QC = "marked as failing quality control"
    MARKED_DUPLICATE = "marked as duplicates"
    IMPROPER_PAIR = "not properly paired"
    LOW_MAPQ = "below reads.min_mapq"
    UNKNOWN_LENGTH = "without a mate or a TLEN"
    TOO_LONG = "longer than reads.longest_fragment"
    UNMARKED_DUPLICATE = "unmarked duplicates"
    UNKNOWN_CONTIG = "on chromosomes that the genome lacks"
    NO_BARCODE = "without a CB tag"
    UNKNOWN_BARCODE = "with a barcode in no cluster"


class CategoricalColumn(NamedTuple):
    """A column of strings, as its distinct `categories` and each row's index into them."""

    categories: list[str]
    codes: np.ndarray


class ReadBatch(NamedTuple):
    """Columns with one row for each read, in 0-based, half-open contig coordinates.

    Attributes:
        contigs: The contig names, as the file spells them.
        starts: The inclusive starts.
        ends: The exclusive ends.
        strands: PLUS_STRAND, MINUS_STRAND or BOTH_STRANDS.
        line_numbers: The line of each row, if the file is text.
        barcodes: The cell barcodes, if they were requested.
        values: The value of each row, if the file is a bedGraph.
        dropped_counts: The number of records that the reader removed from this batch, by reason.
            A reason completes a phrase such as "12 ...": "unmapped", or "between two chromosomes".
        skips: The ranges that spliced reads do not cover, as [skip, (row, start, end)].
    """

    contigs: CategoricalColumn
    starts: np.ndarray
    ends: np.ndarray
    strands: np.ndarray
    line_numbers: np.ndarray | None = None
    barcodes: CategoricalColumn | None = None
    values: np.ndarray | None = None
    dropped_counts: dict[str, int] | None = None
    skips: np.ndarray | None = None


@dataclass(frozen=True)
class ReadCountingConfig:
    """How reads are converted to coverage.

    Attributes:
        tn5_shift: Whether to move each 5' end to the center of the transposase's cut.
        fragment_length: The length in bases to which single reads are extended, if any.
        five_prime_ends: Whether to count only the base at each 5' end.
    """

    tn5_shift: bool = False
    fragment_length: int | None = None
    five_prime_ends: bool = False

    def compute_coverage_intervals(
        self, reads: ReadBatch
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the starts, ends and read indices of the intervals that `reads` cover.

        An interval may be empty, or may extend past either end of its contig.
        """
        starts = reads.starts
        ends = reads.ends
        strands = reads.strands
        if self.tn5_shift:
            starts = np.where(strands == MINUS_STRAND, starts, starts + TN5_PLUS_SHIFT)
            ends = np.where(strands == PLUS_STRAND, ends, ends - TN5_MINUS_SHIFT)

        if self.five_prime_ends:
            plus_indices = np.flatnonzero(strands != MINUS_STRAND)
            minus_indices = np.flatnonzero(strands != PLUS_STRAND)
            positions = np.r_[starts[plus_indices], ends[minus_indices] - 1]
            return positions, positions + 1, np.r_[plus_indices, minus_indices]

        if self.fragment_length:
            extended_starts = np.where(strands == MINUS_STRAND, ends - self.fragment_length, starts)
            ends = np.where(strands == PLUS_STRAND, starts + self.fragment_length, ends)
            starts = extended_starts
        if reads.skips is not None and len(reads.skips):
            return subtract_skips(starts, ends, reads.skips)
        return starts, ends, np.arange(len(starts))


def apply_filters(
    filter_masks: Mapping[str, np.ndarray], dropped_counts: Counter[str]
) -> np.ndarray:
    """Return which rows are in no mask, and count each other row under the first that it is in."""
    is_retained = np.ones(len(next(iter(filter_masks.values()))), bool)
    for reason, is_dropped in filter_masks.items():
        dropped_counts[reason] += int(np.count_nonzero(is_retained & is_dropped))
        is_retained &= ~is_dropped
    return is_retained


def subtract_skips(
    starts: np.ndarray, ends: np.ndarray, skips: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the starts, ends and rows of what remains of each interval outside its skips.

    Args:
        starts: The start of each row's interval.
        ends: The end of each row's interval.
        skips: [skip, (row, start, end)]. Skips may overlap each other and their interval's ends.
    """
    skip_rows, skip_starts, skip_ends = skips.T
    rows = np.r_[np.arange(len(starts)), skip_rows]
    # A block runs from the start of the interval or the end of a skip to the next start of a skip
    # or the end of the interval. Sorted separately, the two give empty blocks where skips overlap.
    block_starts = np.r_[starts, np.maximum(skip_ends, starts[skip_rows])]
    block_ends = np.r_[ends, np.minimum(skip_starts, ends[skip_rows])]
    block_starts = block_starts[np.lexsort([block_starts, rows])]
    block_ends = block_ends[np.lexsort([block_ends, rows])]
    is_nonempty = block_starts < block_ends
    return block_starts[is_nonempty], block_ends[is_nonempty], np.sort(rows)[is_nonempty]
