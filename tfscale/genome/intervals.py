"""Compact forms of per-base arrays: sets of intervals, and run-length encoded tracks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class IntervalSet:
    """A set of bases, as sorted half-open intervals that neither overlap nor abut.

    Positions are normally in global coordinates. `|`, `&` and `-` are the set operations;
    iteration yields (start, end), and `len` is the number of intervals.

    Attributes:
        boundaries: The increasing array (start, end, start, end, ...).
    """

    boundaries: np.ndarray

    @classmethod
    def from_arrays(cls, starts: ArrayLike, ends: ArrayLike) -> IntervalSet:
        """Create the union of intervals in any order. Those with end <= start are ignored."""
        starts = np.asarray(starts, np.int64)
        ends = np.asarray(ends, np.int64)
        order = np.flatnonzero(ends > starts)
        order = order[np.argsort(starts[order])]
        starts = starts[order]
        max_ends = np.maximum.accumulate(ends[order])

        # A group of intervals is merged until one starts after all previous ones have ended.
        is_group_start = np.ones(len(starts), bool)
        is_group_start[1:] = starts[1:] > max_ends[:-1]
        is_group_end = np.roll(is_group_start, -1)
        return cls(np.column_stack([starts[is_group_start], max_ends[is_group_end]]).ravel())

    @classmethod
    def from_ranges(cls, *ranges: tuple[int, int]) -> IntervalSet:
        """Create the union of (start, end) pairs. With no arguments, the set is empty."""
        return cls.from_arrays([start for start, _ in ranges], [end for _, end in ranges])

    @classmethod
    def union(cls, interval_sets: Iterable[IntervalSet]) -> IntervalSet:
        """Create the union of any number of `interval_sets`."""
        arrays = [interval_set.boundaries for interval_set in interval_sets]
        boundaries = np.concatenate([np.empty(0, np.int64), *arrays])
        return cls.from_arrays(boundaries[::2], boundaries[1::2])

    @classmethod
    def from_mask(cls, mask: np.ndarray, start: int = 0) -> IntervalSet:
        """Create the set of the true elements of `mask`, whose first element is at `start`."""
        return cls(start + np.flatnonzero(np.diff(mask, prepend=False, append=False)))

    @property
    def starts(self) -> np.ndarray:
        """The inclusive start of each interval."""
        return self.boundaries[::2]

    @property
    def ends(self) -> np.ndarray:
        """The exclusive end of each interval."""
        return self.boundaries[1::2]

    @property
    def base_count(self) -> int:
        """The total length of the intervals."""
        return int((self.ends - self.starts).sum())

    def __len__(self) -> int:
        return len(self.boundaries) // 2

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts.tolist(), self.ends.tolist(), strict=True)

    def __or__(self, other: IntervalSet) -> IntervalSet:
        return IntervalSet.union([self, other])

    def __and__(self, other: IntervalSet) -> IntervalSet:
        return self._filter_by_membership(other, is_member=True)

    def __sub__(self, other: IntervalSet) -> IntervalSet:
        return self._filter_by_membership(other, is_member=False)

    def contains(self, positions: ArrayLike) -> np.ndarray:
        """Return whether each of `positions` is in the set."""
        return np.asarray(np.searchsorted(self.boundaries, positions, "right") % 2 == 1)

    def clip(self, start: int, end: int) -> IntervalSet:
        """Return the intersection with [`start`, `end`), by binary search."""
        start_index = int(self.boundaries.searchsorted(start, "right")) // 2 * 2
        end_index = (int(self.boundaries.searchsorted(end, "left")) + 1) // 2 * 2
        boundaries = self.boundaries[start_index:end_index]
        return IntervalSet(np.minimum(np.maximum(boundaries, start), end))

    def to_mask(self, start: int, end: int) -> np.ndarray:
        """Return whether each base of [`start`, `end`) is in the set."""
        mask = np.zeros(end - start, bool)
        self.fill_array(mask, start, True)
        return mask

    def fill_array(self, values: np.ndarray, start: int, value: object) -> None:
        """Assign `value` to the set's bases in `values`, whose first element is at `start`."""
        end = start + len(values)
        start_index, end_index = self.boundaries.searchsorted((start, end), "right").tolist()
        boundaries = self.boundaries[start_index // 2 * 2 : (end_index + 1) // 2 * 2].tolist()
        for interval_start, interval_end in zip(boundaries[::2], boundaries[1::2], strict=True):
            values[max(interval_start - start, 0) : interval_end - start] = value

    def expand_intervals(self, flank_size: int) -> IntervalSet:
        """Return the set with each interval extended by `flank_size` bases on both sides."""
        return IntervalSet.from_arrays(self.starts - flank_size, self.ends + flank_size)

    def to_bin_indices(self, bin_size: int) -> IntervalSet:
        """Return the indices of the consecutive `bin_size`-base bins that overlap the set."""
        return IntervalSet.from_arrays(self.starts // bin_size, -(-self.ends // bin_size))

    def split_by_group(self, group_ids: np.ndarray) -> list[IntervalSet]:
        """Split the set between consecutive intervals whose `group_ids` [interval] differ."""
        split_indices = 2 * np.flatnonzero(np.diff(group_ids)) + 2
        return [IntervalSet(boundaries) for boundaries in np.split(self.boundaries, split_indices)]

    def get_positions_by_rank(self, ranks: np.ndarray) -> np.ndarray:
        """Return the positions of the bases with the 0-based `ranks` among the set's bases."""
        cumulative_lengths = np.cumsum(self.ends - self.starts)
        interval_indices = cumulative_lengths.searchsorted(ranks, "right")
        return self.ends[interval_indices] - (cumulative_lengths[interval_indices] - ranks)

    def _filter_by_membership(self, other: IntervalSet, is_member: bool) -> IntervalSet:
        boundaries = np.union1d(self.boundaries, other.boundaries)
        is_selected = self.contains(boundaries) & (other.contains(boundaries) == is_member)
        return IntervalSet(boundaries[np.diff(is_selected, prepend=False)])


class RunLengthEncoding(NamedTuple):
    """A one-dimensional array as the length and the value of each run of equal elements."""

    lengths: np.ndarray
    values: np.ndarray

    @classmethod
    def from_dense(cls, dense: np.ndarray) -> RunLengthEncoding:
        """Encode the array `dense`."""
        is_run_start = np.ones(len(dense), bool)
        np.not_equal(dense[1:], dense[:-1], out=is_run_start[1:])
        run_starts = np.flatnonzero(is_run_start)
        return cls(np.diff(run_starts, append=len(dense)), dense[run_starts])

    def to_dense(self) -> np.ndarray:
        """Decode the runs into an array."""
        return np.repeat(self.values, self.lengths)
