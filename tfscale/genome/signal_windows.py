"""The windows on which signal models are trained and evaluated.

Each peak gives a positive window at its midpoint and a negative window upstream, as in GNet.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.peaks import Peaks

SIGNAL_WINDOW_LENGTH = 1001
SIGNAL_WINDOW_RADIUS = 500

# The distance in bases from the start of a negative window to the start of its peak.
NEGATIVE_UPSTREAM_OFFSET = 3000

PAPER_MAX_SHIFT = 100
PAPER_SMOOTHING_WIDTH = 15
PAPER_MIN_PEAK_QUANTILE = 0.05
PAPER_SPLIT_RANGES = {"test": (0, 0.2), "validation": (0.2, 0.28), "train": (0.28, 1)}

# Differs from the seed of every split, so that the shifts are independent of the split.
SHIFT_SEED = 1 << 40

# A window's status is an index into this tuple. The texts are stored in results.
DROP_REASONS = (
    "kept",
    "past a contig's end",
    "on unknown or blacklisted bases",
    "on a contig with no signal",
    "a negative on a peak",
    "among the weakest peaks",
    "a negative as strong as a peak",
    "across the region's edge",
)
STATUS_RETAINED = 0
STATUS_CROSSES_REGION = len(DROP_REASONS) - 1


@dataclass(frozen=True)
class WindowCounts:
    """The numbers of retained positive and negative windows, and of dropped windows by reason."""

    positives: int
    negatives: int
    dropped: dict[str, int]

    def __str__(self) -> str:
        retained = f"{self.positives:,} windows at peaks and {self.negatives:,} upstream"
        dropped = ", ".join(f"{count:,} ({reason})" for reason, count in self.dropped.items())
        return f"{retained}; dropped: {dropped or 'none'}"


class SignalWindows(NamedTuple):
    """Columns with one row for each window, sorted by center, in global coordinates.

    Attributes:
        centers: The center of the window.
        peak_centers: The midpoint of the peak from which the window is derived.
        keys: An identifier that is independent of the order of the contigs in the FASTA file.
        is_positive: Whether the window is at its peak, and not upstream.
        status: STATUS_RETAINED, or the index in DROP_REASONS of the reason for dropping it.
    """

    centers: np.ndarray
    peak_centers: np.ndarray
    keys: np.ndarray
    is_positive: np.ndarray
    status: np.ndarray

    def select_rows(self, selection: np.ndarray) -> SignalWindows:
        """Return the windows that the mask or index array `selection` selects."""
        return SignalWindows(*(column[selection] for column in self))

    def select_region(self, region: IntervalSet) -> SignalWindows:
        """Return the windows of the peaks in `region`, marking those that leave it as dropped."""
        windows = self.select_rows(region.contains(self.peak_centers))
        is_retained = windows.status == STATUS_RETAINED
        is_crossing = is_retained & ~_is_window_contained(windows.centers, region)
        return windows._replace(status=np.where(is_crossing, STATUS_CROSSES_REGION, windows.status))

    def select_random_split(self, split_name: str, seed: int) -> SignalWindows:
        """Return the windows that `seed` assigns to `split_name`, a key of PAPER_SPLIT_RANGES."""
        low, high = PAPER_SPLIT_RANGES[split_name]
        draws = _hash_to_uniform(self.keys, seed)
        return self.select_rows((low <= draws) & (draws < high))

    @property
    def retained_windows(self) -> SignalWindows:
        """The windows that are not dropped."""
        return self.select_rows(self.status == STATUS_RETAINED)

    @property
    def window_counts(self) -> WindowCounts:
        """The numbers of retained and dropped windows."""
        status_counts = np.bincount(self.status, minlength=len(DROP_REASONS)).tolist()
        positive_count = int(self.retained_windows.is_positive.sum())
        dropped_counts = {
            DROP_REASONS[status]: count
            for status, count in enumerate(status_counts)
            if count and status != STATUS_RETAINED
        }
        return WindowCounts(
            positives=positive_count,
            negatives=status_counts[STATUS_RETAINED] - positive_count,
            dropped=dropped_counts,
        )


def select_signal_windows(
    peaks: IntervalSet,
    contigs: IntervalSet,
    excluded: IntervalSet,
    missing_contigs: IntervalSet,
    read_window_maxima: Callable[[np.ndarray], np.ndarray] | None = None,
) -> SignalWindows:
    """Create a positive and a negative window for each peak, and determine their status.

    Args:
        peaks: The merged peaks, in global coordinates like the other arguments.
        contigs: One interval for each contig.
        excluded: Unknown or blacklisted bases, which a retained window does not overlap.
        missing_contigs: The contigs for which the signal track has no values.
        read_window_maxima: Maps sorted window centers to the signal's maximum in each window.
            If it is given, the paper's rules apply: positives are shifted randomly, and weak
            positives and strong negatives are dropped.
    """
    midpoints = Peaks.from_intervals(peaks).summits
    peak_keys = _compute_peak_keys(midpoints, contigs)
    positive_centers = midpoints
    if read_window_maxima is not None:
        positive_centers = midpoints + _draw_shifts(peak_keys)
    negative_centers = peaks.starts - NEGATIVE_UPSTREAM_OFFSET + SIGNAL_WINDOW_RADIUS

    centers = np.r_[positive_centers, negative_centers]
    order = np.argsort(centers, kind="stable")
    centers = centers[order]
    peak_centers = np.tile(midpoints, 2)[order]
    keys = np.r_[peak_keys + 1, peak_keys][order]
    is_positive = order < len(midpoints)

    is_on_peak_contig = np.equal(
        contigs.boundaries.searchsorted(centers, "right"),
        contigs.boundaries.searchsorted(peak_centers, "right"),
    )
    # The masks are in the order of DROP_REASONS, and the first one that is true sets the status.
    drop_masks = [
        ~(is_on_peak_contig & _is_window_contained(centers, contigs)),
        excluded.expand_intervals(SIGNAL_WINDOW_RADIUS).contains(centers),
        missing_contigs.contains(centers),
        ~is_positive & peaks.expand_intervals(SIGNAL_WINDOW_RADIUS).contains(centers),
    ]
    is_valid = ~np.any(drop_masks, axis=0)
    if read_window_maxima is not None and (is_valid & is_positive).any():
        maxima = np.zeros(len(centers))
        maxima[is_valid] = read_window_maxima(centers[is_valid])
        positive_maxima = np.sort(maxima[is_valid & is_positive])
        threshold = positive_maxima[int(PAPER_MIN_PEAK_QUANTILE * len(positive_maxima))]
        is_weak = maxima < threshold
        drop_masks += [is_positive & is_weak, ~is_positive & ~is_weak]

    status = np.select(drop_masks, range(1, len(drop_masks) + 1), default=STATUS_RETAINED)
    return SignalWindows(
        centers=centers,
        peak_centers=peak_centers,
        keys=keys,
        is_positive=is_positive,
        status=status,
    )


def compute_signal_target(signal: np.ndarray, smoothed: bool = False) -> np.ndarray:
    """Return the target log10(1 + `signal`), after the paper's moving average if `smoothed`."""
    if smoothed:
        padded = np.pad(signal, PAPER_SMOOTHING_WIDTH // 2, "edge")
        kernel = np.full(PAPER_SMOOTHING_WIDTH, 1 / PAPER_SMOOTHING_WIDTH)
        signal = np.convolve(padded, kernel, "valid")
    return np.log10(1 + signal, dtype=np.float32)


def _compute_peak_keys(midpoints: np.ndarray, contigs: IntervalSet) -> np.ndarray:
    """Pack each peak's contig length and position in the contig into an even integer."""
    contig_indices = contigs.starts.searchsorted(midpoints, "right") - 1
    contig_lengths = (contigs.ends - contigs.starts)[contig_indices]
    local_positions = midpoints - contigs.starts[contig_indices]
    return (contig_lengths << 32) + 2 * local_positions


def _draw_shifts(peak_keys: np.ndarray) -> np.ndarray:
    """Draw an integer from -PAPER_MAX_SHIFT to PAPER_MAX_SHIFT for each key."""
    draws = _hash_to_uniform(peak_keys, SHIFT_SEED)
    return (draws * (2 * PAPER_MAX_SHIFT + 1)).astype(int) - PAPER_MAX_SHIFT


def _hash_to_uniform(keys: np.ndarray, seed: int) -> np.ndarray:
    """Map each key to a value in [0, 1) that is independent of the other peaks and contigs."""
    salt = np.random.default_rng(seed).integers(1 << 62, dtype=np.uint64)
    hashes = keys.astype(np.uint64) + salt
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ (hashes >> 30)) * multiplier
    return (hashes >> 11) / 2.0**53


def _is_window_contained(centers: np.ndarray, intervals: IntervalSet) -> np.ndarray:
    valid_centers = IntervalSet.from_arrays(
        intervals.starts + SIGNAL_WINDOW_RADIUS, intervals.ends - SIGNAL_WINDOW_RADIUS
    )
    return valid_centers.contains(centers)
