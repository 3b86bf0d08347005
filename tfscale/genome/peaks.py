"""Binding sites: the peaks that are read from a file, and the sites called from predictions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tfscale.genome.bins import DREAM_GRID, BinGrid
from tfscale.genome.intervals import IntervalSet

# A gap of up to this many bases below the threshold does not split a called site.
MAX_GAP = 50


@dataclass(frozen=True, eq=False)
class Peaks:
    """One file's peaks in global coordinates, unmerged and in the file's order.

    Attributes:
        starts: [peak].
        ends: [peak], exclusive.
        summits: [peak].
        ambiguous: The bases that the file labels as neither bound nor unbound.
        uncovered: The bases for which the file has no label.
        is_dream_binned: Whether the intervals are already the centers of DREAM bins.
        unknown_contig_count: The number of further peaks, on contigs that the genome lacks.
        clipped_count: The number of peaks that extended past an end of their contig.
        summary: What the file was read as, and what was omitted, for `Progress.log_input`.
    """

    starts: np.ndarray
    ends: np.ndarray
    summits: np.ndarray
    ambiguous: IntervalSet = field(default_factory=IntervalSet.from_ranges)
    uncovered: IntervalSet = field(default_factory=IntervalSet.from_ranges)
    is_dream_binned: bool = False
    unknown_contig_count: int = 0
    clipped_count: int = 0
    summary: str = ""

    @classmethod
    def from_intervals(cls, intervals: IntervalSet) -> Peaks:
        """Create a peak for each of `intervals`, with its summit at the midpoint."""
        return cls(intervals.starts, intervals.ends, (intervals.starts + intervals.ends) // 2)

    @property
    def intervals(self) -> IntervalSet:
        """The union of the peaks."""
        return IntervalSet.from_arrays(self.starts, self.ends)

    def clip_to_intervals(self, intervals: IntervalSet) -> Peaks:
        """Intersect the merged peaks with `intervals`, and move each summit to the midpoint."""
        clipped = Peaks.from_intervals(self.intervals & intervals)
        return replace(self, starts=clipped.starts, ends=clipped.ends, summits=clipped.summits)

    def get_bound_bin_centers(self, bins: BinGrid) -> IntervalSet:
        """Return the centers of the bins that overlap a peak by half of the bin or of the peak."""
        if self._is_binned_like(bins):
            return self.intervals
        min_overlaps = (np.minimum(self.ends - self.starts, bins.size) + 1) // 2
        return bins.get_centers_with_min_overlap(self.starts, self.ends, min_overlaps)

    def get_overlapping_bin_centers(self, intervals: IntervalSet, bins: BinGrid) -> IntervalSet:
        """Return the centers of the bins that overlap `intervals`, which are from this file."""
        if self._is_binned_like(bins):
            return intervals
        return bins.get_overlapping_centers(intervals)

    def _is_binned_like(self, bins: BinGrid) -> bool:
        return self.is_dream_binned and bins.size == DREAM_GRID.size


class CalledSites(NamedTuple):
    """The sites at which a track reaches a threshold, in ascending order.

    Attributes:
        starts: [site].
        ends: [site], exclusive.
        summits: [site], the first position with the site's maximum score.
        peak_scores: [site], that maximum.
    """

    starts: np.ndarray
    ends: np.ndarray
    summits: np.ndarray
    peak_scores: np.ndarray

    @classmethod
    def from_scores(cls, scores: np.ndarray, threshold: float, start: int = 0) -> CalledSites:
        """Call sites where `scores`, whose first element is at `start`, reach `threshold`."""
        indices = np.flatnonzero(scores >= threshold)
        return cls.from_positions(start + indices, scores[indices])

    @classmethod
    def from_positions(cls, positions: np.ndarray, scores: np.ndarray) -> CalledSites:
        """Group the ascending `positions` of called bases, with their `scores`, into sites."""
        single_bases = cls(
            starts=positions, ends=positions + 1, summits=positions, peak_scores=scores
        )
        return single_bases._merge_nearby_sites()

    @classmethod
    def concatenate(cls, site_batches: Iterable[CalledSites]) -> CalledSites:
        """Join the sites of consecutive segments, as if they had been called on the whole track."""
        empty = cls.from_positions(np.zeros(0, np.int64), np.zeros(0, np.float32))
        columns = [np.concatenate(arrays) for arrays in zip(empty, *site_batches, strict=True)]
        return cls(*columns)._merge_nearby_sites()

    def _merge_nearby_sites(self) -> CalledSites:
        if not len(self.starts):
            return self
        is_group_start = np.r_[True, self.starts[1:] - self.ends[:-1] > MAX_GAP]
        group_starts = np.flatnonzero(is_group_start)
        group_ends = np.r_[group_starts[1:], len(self.starts)]
        max_scores = np.maximum.reduceat(self.peak_scores, group_starts)
        is_maximum = self.peak_scores == np.repeat(max_scores, group_ends - group_starts)
        maximum_indices = np.flatnonzero(is_maximum)
        first_maximum_indices = maximum_indices[maximum_indices.searchsorted(group_starts)]
        return CalledSites(
            starts=self.starts[group_starts],
            ends=self.ends[group_ends - 1],
            summits=self.summits[first_maximum_indices],
            peak_scores=max_scores,
        )
