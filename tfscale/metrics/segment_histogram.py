"""The sparse form in which evaluation stores score counts for each segment of the genome.

A `ScoreBinning` maps any method's scores to bins narrow enough to approximate the raw scores.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfscale.genome.intervals import RunLengthEncoding
from tfscale.genome.labels import BOUND, MASKED, UNBOUND
from tfscale.metrics.histogram import ScoreHistogram

MAX_ABS_LOG_RATIO = 32
BINS_PER_LOG_UNIT = 2048
BINS_PER_RANGE = 2 * MAX_ABS_LOG_RATIO * BINS_PER_LOG_UNIT
SCORE_BIN_COUNT = 4 * BINS_PER_RANGE
SIGN_OFFSET = 1 << 31
MAX_ABS_BREAKPOINT = 1e6
MAX_ABS_SCORE = 1e13

# In bases. A segment is the unit of the bootstrap and of the Wilcoxon test.
SEGMENT_LENGTH = 100_000

# In bases: how far from a peak's center a top prediction is searched for.
MAX_SUMMIT_DISTANCE = 100


@dataclass(frozen=True)
class ScoreBinning:
    """Bins for scores on any scale, in four ranges split at `min_score`, `max_score` and 0.

    A bin is at most 0.05% as wide as its distance from the nearest breakpoint, so bins are
    narrowest where scores are densest. For probabilities, they are equal steps of the logit.
    Scores beyond the expected `min_score` and `max_score` retain their order.
    """

    min_score: float = 0.0
    max_score: float = 1.0

    def to_bin_indices(self, scores: np.ndarray) -> np.ndarray:
        """Return the index of the bin of each score."""
        breakpoints = self._get_breakpoints()
        range_indices = breakpoints.searchsorted(scores, "right")
        # The unbounded side of the first and the last range has a distance of 1.
        lower_distances = np.where(range_indices > 0, scores - breakpoints[range_indices - 1], 1)
        upper_bounds = breakpoints.take(range_indices, mode="clip")
        upper_distances = np.where(range_indices < len(breakpoints), upper_bounds - scores, 1)
        with np.errstate(divide="ignore"):
            log_ratios = np.log(lower_distances / upper_distances)
        offsets = ((log_ratios + MAX_ABS_LOG_RATIO) * BINS_PER_LOG_UNIT).clip(0, BINS_PER_RANGE - 1)
        return (range_indices * BINS_PER_RANGE + offsets).astype(np.int32)

    def to_scores(self, bin_indices: np.ndarray) -> np.ndarray:
        """Return the lowest score in each bin."""
        low, middle, high = self._get_breakpoints()
        range_indices, offsets = np.divmod(bin_indices, BINS_PER_RANGE)
        odds = np.exp(offsets / BINS_PER_LOG_UNIT - MAX_ABS_LOG_RATIO)
        # The first bin above a breakpoint begins exactly at that breakpoint.
        odds = np.where((offsets == 0) & (range_indices > 0), 0.0, odds)
        fractions = odds / (1 + odds)
        with np.errstate(divide="ignore"):
            scores_by_range = [
                low - 1 / odds,
                low + (middle - low) * fractions,
                middle + (high - middle) * fractions,
                high + odds,
            ]
        return np.choose(range_indices, scores_by_range)

    def _get_breakpoints(self) -> np.ndarray:
        # An infinity, or a sentinel value for one, would leave no bins for ordinary scores.
        extremes = [
            score if abs(score) <= MAX_ABS_BREAKPOINT else 0.0
            for score in (self.min_score, self.max_score)
        ]
        return np.sort([0.0, *extremes])


class ExactBinning(ScoreBinning):
    """One bin for each float32 value.

    Use it for at most SCORE_BIN_COUNT scores, among which a single tie could change a metric.
    """

    def to_bin_indices(self, scores: np.ndarray) -> np.ndarray:
        """Map each score to an integer with the same order, by its bit pattern."""
        magnitudes = np.abs(scores, dtype=np.float32).view(np.int32).astype(np.int64)
        return np.where(scores < 0, -magnitudes, magnitudes) + SIGN_OFFSET

    def to_scores(self, bin_indices: np.ndarray) -> np.ndarray:
        """Invert `to_bin_indices`."""
        signed_indices = bin_indices - SIGN_OFFSET
        magnitudes = np.abs(signed_indices).astype(np.int32).view(np.float32)
        return np.sign(signed_indices) * magnitudes


class SegmentHistogram(NamedTuple):
    """Sparse score counts, with one entry for each non-empty (segment, label, bin).

    Attributes:
        segment_starts: [entry], ascending, in global coordinates.
        labels: [entry], UNBOUND or BOUND.
        bin_indices: [entry], the bins of a `ScoreBinning`.
        counts: [entry], the number of bases.
        summit_max_bins: [summit, distance], the highest bin within that distance of the summit.
    """

    segment_starts: np.ndarray
    labels: np.ndarray
    bin_indices: np.ndarray
    counts: np.ndarray
    summit_max_bins: np.ndarray

    @classmethod
    def concatenate(cls, histograms: Sequence[SegmentHistogram]) -> SegmentHistogram:
        """Join the histograms of consecutive shards."""
        return cls(*(np.concatenate(arrays) for arrays in zip(*histograms, strict=True)))

    def select_entries(self, selection: np.ndarray | slice) -> SegmentHistogram:
        """Return the entries that the mask or slice `selection` selects, with no summits."""
        return SegmentHistogram(
            segment_starts=self.segment_starts[selection],
            labels=self.labels[selection],
            bin_indices=self.bin_indices[selection],
            counts=self.counts[selection],
            # A view would prevent the whole array from being freed.
            summit_max_bins=self.summit_max_bins[:0].copy(),
        )

    def to_score_histogram(self, bin_scores: np.ndarray) -> ScoreHistogram:
        """Sum the segments into a histogram of the non-empty bins.

        Args:
            bin_scores: A lookup table from each value in `bin_indices` to its score.
        """
        unique_bins, columns = np.unique(self.bin_indices, return_inverse=True)
        flat_indices = self.labels.astype(np.int64) * len(unique_bins) + columns
        counts = np.bincount(flat_indices, self.counts, minlength=2 * len(unique_bins))
        return ScoreHistogram(counts.reshape(2, -1), bin_scores[unique_bins])

    def to_ranked_bins(self, unique_bins: np.ndarray) -> SegmentHistogram:
        """Replace each bin index by its index in the sorted array `unique_bins`."""
        return self._replace(
            bin_indices=unique_bins.searchsorted(self.bin_indices),
            summit_max_bins=unique_bins.searchsorted(self.summit_max_bins),
        )

    def to_constant_scores(self) -> SegmentHistogram:
        """Set every score to 0 in the default `ScoreBinning`: the chance baseline."""
        (zero_bin,) = ScoreBinning().to_bin_indices(np.zeros(1))
        return self._replace(
            bin_indices=np.full_like(self.bin_indices, zero_bin),
            summit_max_bins=np.full_like(self.summit_max_bins, zero_bin),
        )


def compute_segment_histogram(
    segments: Iterable[tuple[int, np.ndarray, np.ndarray]],
    binning: ScoreBinning,
    summit_max_bins: np.ndarray,
) -> SegmentHistogram:
    """Count the unmasked scores of each segment by label and bin.

    Args:
        segments: Tuples of (start in global coordinates, scores [base], labels [base]).
        binning: The mapping from scores to bins.
        summit_max_bins: The result of `compute_summit_max_bins`, which is stored unchanged.
    """
    # A group is the scores with one label in one segment.
    group_keys = []
    group_runs = []
    for segment_start, scores, labels in segments:
        for label in (UNBOUND, BOUND):
            group_scores = scores[labels == label]
            # Sorting and binning the distinct scores is several times faster than binning all.
            group_scores.sort()
            group_runs.append(RunLengthEncoding.from_dense(group_scores))
            group_keys.append((segment_start, label))

    # np.concatenate needs at least one array, even if there is no segment.
    empty_runs = RunLengthEncoding.from_dense(np.zeros(0, np.float32))
    run_lengths = np.concatenate([runs.lengths for runs in (empty_runs, *group_runs)])
    run_scores = np.concatenate([runs.values for runs in (empty_runs, *group_runs)])
    run_groups = np.repeat(np.arange(len(group_keys)), [len(runs.values) for runs in group_runs])
    run_bins = binning.to_bin_indices(run_scores)

    # Consecutive runs with the same group and bin are merged into one entry.
    packed_group_and_bin = run_groups << 32 | run_bins
    entry_offsets = np.flatnonzero(np.diff(packed_group_and_bin, prepend=-1))
    entry_keys = np.array(group_keys, np.int64).reshape(-1, 2)[run_groups[entry_offsets]]
    return SegmentHistogram(
        segment_starts=entry_keys[:, 0],
        labels=entry_keys[:, 1].astype(np.int8),
        bin_indices=run_bins[entry_offsets],
        counts=np.add.reduceat(run_lengths, entry_offsets).astype(np.int32),
        summit_max_bins=summit_max_bins,
    )


def compute_summit_max_bins(
    summits: np.ndarray, scores: np.ndarray, labels: np.ndarray, binning: ScoreBinning
) -> np.ndarray:
    """Find the highest bin of an unmasked base within each distance of each summit.

    Args:
        summits: [summit], indices into `scores` at least MAX_SUMMIT_DISTANCE from both ends.
        scores: [base].
        labels: [base].
        binning: The mapping from scores to bins.

    Returns:
        [summit, MAX_SUMMIT_DISTANCE + 1].
    """
    windows = summits[:, None] + np.arange(-MAX_SUMMIT_DISTANCE, MAX_SUMMIT_DISTANCE + 1)
    bin_indices = np.where(labels[windows] == MASKED, 0, binning.to_bin_indices(scores[windows]))
    left_bins = bin_indices[:, MAX_SUMMIT_DISTANCE::-1]
    right_bins = bin_indices[:, MAX_SUMMIT_DISTANCE:]
    return np.maximum.accumulate(np.maximum(left_bins, right_bins), axis=1)
