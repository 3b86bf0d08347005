"""Confidence intervals and paired tests.

Neighboring bases are not independent, so both treat a segment of the genome as one observation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfscale.genome.labels import BOUND
from tfscale.metrics.histogram import ScoreHistogram

BOOTSTRAP_RESAMPLE_COUNT = 1000
CONFIDENCE_LEVEL = 0.95
MIN_BOUND_BLOCKS = 5
BOUND_QUANTILE_COUNT = 1024


@dataclass(frozen=True)
class PairedTestResult:
    """A comparison of a method's average precision with a reference's, segment by segment.

    Attributes:
        segments: The number of segments that were compared.
        wins: The number of segments in which the method is better.
        losses: The number of segments in which the reference is better.
        median_difference: The median of method minus reference.
        p_value: Of the two-sided Wilcoxon signed-rank test.
        undefined_because: Why `p_value` is None, if it is.
    """

    segments: int
    wins: int
    losses: int
    median_difference: float | None
    p_value: float | None
    undefined_because: str | None


def compute_coarse_bin_indices(bound_counts: np.ndarray) -> np.ndarray:
    """Map each bin to one of few enough coarse bins to resample, given `bound_counts` [bin].

    Each bin at a quantile of the bound bases is its own coarse bin, and the bins between two
    such quantiles are merged.
    """
    cumulative_counts = bound_counts.cumsum()
    quantile_ranks = np.linspace(1, cumulative_counts[-1], BOUND_QUANTILE_COUNT)
    quantile_bins = np.unique(cumulative_counts.searchsorted(quantile_ranks))
    bins = np.arange(len(cumulative_counts))
    return quantile_bins.searchsorted(bins, "left") + quantile_bins.searchsorted(bins, "right")


def compute_bootstrap_intervals(block_counts: np.ndarray) -> dict[str, tuple[float, float]] | None:
    """Compute confidence intervals of the AUROC and average precision by a block bootstrap.

    Args:
        block_counts: [block, unbound or bound, coarse bin].

    Returns:
        The interval of each metric, or None if fewer than MIN_BOUND_BLOCKS have a bound base.
    """
    if block_counts[:, BOUND].any(axis=1).sum() < MIN_BOUND_BLOCKS:
        return None

    block_count, _, bin_count = block_counts.shape
    rng = np.random.default_rng(0)
    draws = rng.integers(block_count, size=(BOOTSTRAP_RESAMPLE_COUNT, block_count))
    weights = np.array([np.bincount(draw, minlength=block_count) for draw in draws], np.float64)
    resamples = np.tensordot(weights, block_counts, 1)
    has_both_classes = resamples.sum(axis=2).min(axis=1) > 0

    # Both metrics depend only on the order of the bins.
    bin_ranks = np.arange(bin_count)
    aurocs = []
    average_precisions = []
    for index in np.flatnonzero(has_both_classes):
        metrics = ScoreHistogram(resamples[index], bin_ranks).compute_metrics()
        aurocs.append(metrics.auroc)
        average_precisions.append(metrics.average_precision)
    return {
        "auroc": compute_percentile_interval(aurocs),
        "average_precision": compute_percentile_interval(average_precisions),
    }


def compute_percentile_interval(resampled_values: Sequence[float]) -> tuple[float, float]:
    """Return the central interval that contains CONFIDENCE_LEVEL of `resampled_values`."""
    quantiles = [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]
    low, high = np.quantile(resampled_values, quantiles).tolist()
    return low, high


def compute_paired_test(
    method_scores: np.ndarray, reference_scores: np.ndarray
) -> PairedTestResult:
    """Run a two-sided Wilcoxon signed-rank test on two arrays of shape [segment]."""
    from scipy.stats import wilcoxon

    differences = method_scores - reference_scores
    median_difference = float(np.median(differences)) if len(differences) else None
    p_value = None
    undefined_reason = None
    if not len(differences):
        undefined_reason = "no segment has both bound and unbound bases"
    elif not differences.any():
        undefined_reason = "the two methods are equal in every segment"
    else:
        p_value = float(wilcoxon(differences).pvalue)
    return PairedTestResult(
        segments=len(differences),
        wins=int((differences > 0).sum()),
        losses=int((differences < 0).sum()),
        median_difference=median_difference,
        p_value=p_value,
        undefined_because=undefined_reason,
    )
