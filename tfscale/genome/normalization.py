"""Quantile normalization of accessibility, as in Leopard (Li and Guan 2021).

Also detects tracks whose distribution of coverage differs from that of the training tracks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

EXTRAPOLATION_POINT_COUNT = 10

# The factors by which a track's coverage and mean may lie outside the training tracks' range.
MAX_COVERAGE_RATIO = 3
MAX_MEAN_RATIO = 5


def compute_sampling_step(genome_base_count: int) -> int:
    """Return the paper's step of 1,000 bases, reduced if needed to sample a million bases."""
    return min(max(genome_base_count // 1_000_000, 1), 1000)


def interpolate_quantiles(distribution: np.ndarray, quantile_count: int) -> np.ndarray:
    """Return `quantile_count` evenly spaced quantiles of the sorted sample `distribution`."""
    ranks = np.linspace(0, len(distribution) - 1, quantile_count)
    return np.interp(ranks, np.arange(len(distribution)), distribution)


def compute_mean_distribution(distributions: Sequence[np.ndarray]) -> np.ndarray:
    """Average sorted samples by quantile, at the length of the longest of `distributions`."""
    quantile_count = max(len(distribution) for distribution in distributions)
    total = np.zeros(quantile_count)
    for distribution in distributions:
        total += interpolate_quantiles(distribution, quantile_count)
    return (total / len(distributions)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class QuantileMap:
    """A piecewise linear function from raw to normalized values.

    Attributes:
        values: The ascending raw values between which the function interpolates.
        targets: The normalized value for each of `values`.
        slope: The slope of the line that extrapolates above the largest of `values`.
        intercept: The intercept of that line.
    """

    values: np.ndarray
    targets: np.ndarray
    slope: float
    intercept: float

    @classmethod
    def fit(cls, sample: np.ndarray, reference: np.ndarray) -> QuantileMap:
        """Fit the map from the quantiles of `sample` to those of `reference`.

        Both must be sorted, and `sample` must have a positive value. Tied values map to the mean
        of their reference quantiles, and 0 maps to 0.
        """
        reference = interpolate_quantiles(reference, len(sample))
        values, first_indices, counts = np.unique(sample, return_index=True, return_counts=True)
        targets = np.add.reduceat(reference, first_indices) / counts
        is_positive = values > 0
        values = np.r_[0.0, values[is_positive]]
        targets = np.r_[0.0, targets[is_positive]]

        top_values = sample[-EXTRAPOLATION_POINT_COUNT:].astype(np.float64)
        if top_values[0] == top_values[-1]:
            # One distinct value does not determine a line, so extrapolate proportionally.
            return cls(values, targets, slope=targets[-1] / values[-1], intercept=0.0)
        slope, intercept = np.polyfit(top_values, reference[-EXTRAPOLATION_POINT_COUNT:], 1)
        return cls(values, targets, slope, intercept)

    def __call__(self, raw_values: np.ndarray) -> np.ndarray:
        """Normalize `raw_values`, and return float32."""
        normalized = np.interp(raw_values, self.values, self.targets)
        is_above = raw_values > self.values[-1]
        normalized[is_above] = np.maximum(self.slope * raw_values[is_above] + self.intercept, 0)
        return normalized.astype(np.float32)


@dataclass(frozen=True)
class TrackProfile:
    """Summary statistics of a raw coverage track.

    Attributes:
        covered: The fraction of bases with a positive value.
        mean: The mean value over all bases.
    """

    covered: float
    mean: float

    @classmethod
    def from_distribution(cls, distribution: np.ndarray) -> TrackProfile:
        """Summarize `distribution`, a sample of the track's values."""
        return cls(
            covered=float((distribution > 0).mean()),
            mean=float(distribution.mean(dtype=np.float64)),
        )

    def describe_distribution_shift(
        self,
        training_profiles: Sequence[TrackProfile],
        compare_means: bool,
        covered_bin_fraction: float = 0,
    ) -> Iterator[str]:
        """Yield a message for each statistic that is far outside the training tracks' range.

        Args:
            training_profiles: The profiles of the training tracks, at least one.
            compare_means: Whether to compare `mean`, which matters only without normalization.
            covered_bin_fraction: The fraction of the track's fragment-sized bins that have signal.
                Cut sites cover few bases, but as many bins as their fragments, so a track is
                shallow only if this is also below what the training tracks cover.
        """
        min_covered = min(profile.covered for profile in training_profiles)
        max_covered = max(profile.covered for profile in training_profiles)
        prefix = f"the track covers {self.covered:.1%} of bases and the training tracks"
        if self.covered < min_covered / MAX_COVERAGE_RATIO and covered_bin_fraction < min_covered:
            yield (
                f"{prefix} at least {min_covered:.1%}, so the track is far shallower, "
                "or contains only peaks"
            )
        elif self.covered > min(max_covered * MAX_COVERAGE_RATIO, 0.99) and max_covered < 0.9:
            yield (
                f"{prefix} at most {max_covered:.1%}, so the track is far deeper, "
                "smoothed or a ratio"
            )

        min_mean = min(profile.mean for profile in training_profiles)
        max_mean = max(profile.mean for profile in training_profiles)
        is_mean_in_range = min_mean / MAX_MEAN_RATIO < self.mean < max_mean * MAX_MEAN_RATIO
        if compare_means and not is_mean_in_range:
            yield (
                f"the track's mean is {self.mean:.3g}, the training tracks' means are "
                f"{min_mean:.3g} to {max_mean:.3g}, and no normalization is applied"
            )
