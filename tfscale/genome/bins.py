"""Grids of possibly overlapping bins, and the pooling of per-base values into them."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from tfscale.genome.assembly import Interval
from tfscale.genome.intervals import IntervalSet

PoolingMethod = Literal["max", "mean"]


@dataclass(frozen=True)
class BinGrid:
    """Bins of `size` bases that start every `step` bases from each contig's first base.

    A bin is identified by the position of its center. The methods that return an `IntervalSet`
    of centers ignore `step`: they include every position at which a bin could be centered.
    """

    size: int = 1
    step: int = 1

    @property
    def center_offset(self) -> int:
        """The distance from a bin's start to its center."""
        return self.size // 2

    def get_centers(self, start: int, end: int) -> range:
        """Return the bin centers in [`start`, `end`), in contig coordinates."""
        first_center = start + (self.center_offset - start) % self.step
        return range(first_center, end, self.step)

    def get_centers_in_region(self, region: Interval) -> range:
        """Return the centers of the bins that are entirely within `region`."""
        start = region.start + self.center_offset
        end = region.end - self.size + self.center_offset + 1
        return self.get_centers(start, end)

    def get_covered_range(self, centers: range) -> tuple[int, int]:
        """Return the start of the first bin and the end of the last bin of `centers`."""
        return centers[0] - self.center_offset, centers[-1] - self.center_offset + self.size

    def get_centers_with_min_overlap(
        self, starts: np.ndarray, ends: np.ndarray, min_overlap: ArrayLike
    ) -> IntervalSet:
        """Return the centers of bins that overlap some interval by at least `min_overlap` bases.

        Args:
            starts: [interval].
            ends: [interval], exclusive.
            min_overlap: A scalar or [interval], at most the length of the bin and the interval.
        """
        return IntervalSet.from_arrays(
            starts + min_overlap - self.size + self.center_offset,
            ends - min_overlap + self.center_offset + 1,
        )

    def get_overlapping_centers(self, intervals: IntervalSet) -> IntervalSet:
        """Return the centers of bins that overlap `intervals`."""
        return self.get_centers_with_min_overlap(intervals.starts, intervals.ends, 1)

    def get_contained_centers(self, intervals: IntervalSet) -> IntervalSet:
        """Return the centers of bins that are entirely within `intervals`."""
        return self.get_centers_with_min_overlap(intervals.starts, intervals.ends, self.size)

    def get_nearest_bases(self, centers: np.ndarray) -> IntervalSet:
        """Return the bases whose nearest bin center is one of `centers`."""
        starts = centers - self.step // 2
        return IntervalSet.from_arrays(starts, starts + self.step)

    def select_center_values(self, values: np.ndarray) -> np.ndarray:
        """Select the value at each bin's center from `values` [base] of a `get_covered_range`."""
        end = len(values) - self.size + self.center_offset + 1
        return values[self.center_offset : end : self.step]

    def pool_values(
        self, values: np.ndarray, method: PoolingMethod, input_bin_size: int = 1
    ) -> np.ndarray:
        """Reduce per-base values to one value for each bin.

        Args:
            values: [base], over a range from `get_covered_range`.
            method: The reduction over the bases of a bin.
            input_bin_size: The number of bases that each value already summarizes. If it is at
                least `size`, the value at each center is returned without pooling.
        """
        if input_bin_size >= self.size:
            return self.select_center_values(values)

        # Overlapping bins consist of the same blocks, so each block is reduced once.
        block_size = gcd(self.size, self.step)
        blocks_per_bin = self.size // block_size
        blocks_per_step = self.step // block_size
        block_starts = np.arange(0, len(values), block_size)
        if method == "mean":
            prefix_sums = np.r_[0, np.add.reduceat(values, block_starts, dtype=np.float64).cumsum()]
            window_sums = prefix_sums[blocks_per_bin:] - prefix_sums[:-blocks_per_bin]
            return (window_sums[::blocks_per_step] / self.size).astype(np.float32)
        block_maxima = np.maximum.reduceat(values, block_starts)
        return compute_sliding_maximum(block_maxima, blocks_per_bin)[::blocks_per_step]


SINGLE_BASE_GRID = BinGrid()
DREAM_GRID = BinGrid(size=200, step=50)


def compute_sliding_maximum(values: np.ndarray, width: int) -> np.ndarray:
    """Return the maximum of every `width` consecutive `values` along the last axis."""
    # Each pass at most doubles the width of the window.
    current_width = 1
    while current_width < width:
        shift = min(current_width, width - current_width)
        values = np.maximum(values[..., :-shift], values[..., shift:])
        current_width += shift
    return values
