"""All evaluation metrics of one binding track, from two passes over its shards' histograms."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from tfscale.genome.labels import BOUND, UNBOUND
from tfscale.metrics.curves import PartialArea, ThresholdCurve
from tfscale.metrics.histogram import ScoreHistogram
from tfscale.metrics.segment_histogram import (
    MAX_SUMMIT_DISTANCE,
    SCORE_BIN_COUNT,
    ExactBinning,
    ScoreBinning,
    SegmentHistogram,
)
from tfscale.metrics.uncertainty import (
    MIN_BOUND_BLOCKS,
    compute_bootstrap_intervals,
    compute_coarse_bin_indices,
)

PARTIAL_PR_RECALLS = (0.01, 0.05, 0.1, 0.5, 0.8, 0.9)
PARTIAL_ROC_FALSE_POSITIVE_RATES = (0.0001, 0.001, 0.005, 0.01, 0.05, 0.1)
FDR_PERCENTS = (5, 10, 25, 50)
TOP_SCORE_FRACTION = 0.01
MAX_BOOTSTRAP_BLOCKS = 256
MAX_PAIRED_TEST_SEGMENTS = 100


@dataclass(frozen=True)
class SummitResolution:
    """How close the top-scoring bases are to the centers of peaks.

    Attributes:
        peaks: The number of peaks.
        share_called: The fraction of bases that are top-scoring. It is less than
            TOP_SCORE_FRACTION if scores tie at the threshold.
        within: The fraction of peaks with such a base within 0, 1, ... MAX_SUMMIT_DISTANCE bases.
    """

    peaks: int
    share_called: float
    within: list[float]


@dataclass(frozen=True)
class BindingMetrics:
    """The stored metrics of one track. `undefined` has the reason for each field that is None."""

    auroc: float | None = None
    average_precision: float | None = None
    intervals: dict[str, tuple[float, float]] | None = None
    paper_auroc: float | None = None
    paper_auprc: float | None = None
    dream_auprc: float | None = None
    recall_at_fdr: dict[str, float] | None = None
    partial_pr: list[PartialArea] | None = None
    partial_roc: list[PartialArea] | None = None
    resolution: SummitResolution | None = None
    undefined: dict[str, str] = field(default_factory=dict)


class BindingMetricsResult(NamedTuple):
    """The metrics of one track, with the data for plots and for comparisons with other tracks.

    Attributes:
        metrics: The metrics that are stored.
        scored_count: The number of unmasked bases.
        bound_count: The number of bound bases.
        curve: Points of the ROC and precision-recall curves, or None if they are undefined.
        segment_average_precisions: [segment], for the segments sampled for the paired test.
    """

    metrics: BindingMetrics
    scored_count: int = 0
    bound_count: int = 0
    curve: dict[str, list[float]] | None = None
    segment_average_precisions: np.ndarray = np.zeros(0)

    @classmethod
    def from_undefined_reason(cls, reason: str) -> "BindingMetricsResult":
        """Create a result in which every metric is undefined because of `reason`."""
        names = [metric.name for metric in fields(BindingMetrics) if metric.name != "undefined"]
        return cls(BindingMetrics(undefined=dict.fromkeys(names, reason)))


class _TrackTotals(NamedTuple):
    """The result of the first pass.

    Attributes:
        counts: [unbound or bound, bin], summed over all segments.
        segment_starts: [segment], ascending, of every segment with an unmasked base.
        test_segment_starts: An ascending sample of the segments that have both classes.
    """

    counts: np.ndarray
    segment_starts: np.ndarray
    test_segment_starts: np.ndarray


class _SegmentStatistics(NamedTuple):
    """The result of the second pass.

    Attributes:
        block_counts: [bootstrap block, unbound or bound, coarse bin].
        test_entries: The entries of the segments of the paired test.
        peak_count: The number of peaks whose center is unmasked.
        recovered_peak_counts: [distance], the peaks with a top-scoring base within that distance.
    """

    block_counts: np.ndarray
    test_entries: SegmentHistogram
    peak_count: int
    recovered_peak_counts: np.ndarray


def compute_binding_metrics(
    read_histograms: Callable[[], Iterable[SegmentHistogram]],
    binning: ScoreBinning,
    is_base_resolution: bool,
) -> BindingMetricsResult:
    """Compute all metrics of one track.

    Tracks with the same labels get the same test segments and the same bootstrap resamples.

    Args:
        read_histograms: Returns the shards' histograms in genome order. It is called twice.
        binning: The binning with which the histograms were computed.
        is_base_resolution: Whether each score is of one base, which the summit resolution needs.
    """
    if isinstance(binning, ExactBinning):
        # There are too many float32 values for a dense array, so index only those that occur.
        bin_indices = _find_unique_bins(read_histograms())
        ranked_shards = [shard.to_ranked_bins(bin_indices) for shard in read_histograms()]
        read_histograms = ranked_shards.copy
    else:
        bin_indices = np.arange(SCORE_BIN_COUNT)

    totals = _accumulate_totals(read_histograms(), len(bin_indices))
    nonempty_bins = np.flatnonzero(totals.counts.any(axis=0))
    histogram = ScoreHistogram(
        counts=totals.counts[:, nonempty_bins],
        scores=binning.to_scores(bin_indices[nonempty_bins]),
    )
    scored_count = int(histogram.counts.sum())
    bound_count = int(histogram.bound_counts.sum())
    undefined_reason = histogram.get_undefined_reason()
    if undefined_reason:
        result = BindingMetricsResult.from_undefined_reason(undefined_reason)
        return result._replace(scored_count=scored_count, bound_count=bound_count)

    min_top_bin, top_fraction = _find_top_score_threshold(totals.counts)
    statistics = _accumulate_segment_statistics(read_histograms(), totals, min_top_bin)
    curve = ThresholdCurve(histogram)

    bin_scores = np.full(len(bin_indices), np.nan)
    bin_scores[nonempty_bins] = histogram.scores
    return BindingMetricsResult(
        metrics=_build_metrics(histogram, curve, statistics, top_fraction, is_base_resolution),
        scored_count=scored_count,
        bound_count=bound_count,
        curve=curve.sample_points(),
        segment_average_precisions=_compute_segment_average_precisions(
            statistics.test_entries, totals.test_segment_starts, bin_scores
        ),
    )


def _find_unique_bins(shards: Iterable[SegmentHistogram]) -> np.ndarray:
    bin_arrays = [shard.bin_indices for shard in shards]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *bin_arrays]))


def _accumulate_totals(shards: Iterable[SegmentHistogram], bin_count: int) -> _TrackTotals:
    counts = np.zeros((2, bin_count), np.int64)
    starts_by_label: dict[int, set[int]] = {UNBOUND: set(), BOUND: set()}
    for shard in shards:
        np.add.at(counts, (shard.labels, shard.bin_indices), shard.counts.astype(np.int64))
        for label, starts in starts_by_label.items():
            starts.update(np.unique(shard.segment_starts[shard.labels == label]).tolist())

    all_starts = sorted(starts_by_label[UNBOUND] | starts_by_label[BOUND])
    two_class_starts = sorted(starts_by_label[UNBOUND] & starts_by_label[BOUND])
    shuffled_starts = np.random.default_rng(0).permutation(two_class_starts)
    return _TrackTotals(
        counts=counts,
        segment_starts=np.array(all_starts),
        test_segment_starts=np.sort(shuffled_starts[:MAX_PAIRED_TEST_SEGMENTS]),
    )


def _find_top_score_threshold(counts: np.ndarray) -> tuple[int, float]:
    """Return the lowest bin that calls at most TOP_SCORE_FRACTION of bases, and its fraction."""
    call_counts = counts.sum(axis=0)[::-1].cumsum()[::-1]
    call_fractions = np.r_[call_counts, 0] / counts.sum()
    min_top_bin = int(np.argmax(call_fractions <= TOP_SCORE_FRACTION))
    return min_top_bin, float(call_fractions[min_top_bin])


def _accumulate_segment_statistics(
    shards: Iterable[SegmentHistogram], totals: _TrackTotals, min_top_bin: int
) -> _SegmentStatistics:
    coarse_bins = compute_coarse_bin_indices(totals.counts[BOUND])
    segment_count = len(totals.segment_starts)
    block_count = min(segment_count, MAX_BOOTSTRAP_BLOCKS)

    block_counts = np.zeros((block_count, 2, coarse_bins[-1] + 1))
    test_entries = []
    peak_count = 0
    recovered_peak_counts = np.zeros(MAX_SUMMIT_DISTANCE + 1)
    for shard in shards:
        segment_indices = totals.segment_starts.searchsorted(shard.segment_starts)
        block_indices = segment_indices * block_count // segment_count
        np.add.at(
            block_counts,
            (block_indices, shard.labels, coarse_bins[shard.bin_indices]),
            shard.counts.astype(float),
        )
        is_tested = np.isin(shard.segment_starts, totals.test_segment_starts)
        test_entries.append(shard.select_entries(is_tested))
        peak_count += len(shard.summit_max_bins)
        recovered_peak_counts += (shard.summit_max_bins >= min_top_bin).sum(axis=0)
    return _SegmentStatistics(
        block_counts=block_counts,
        test_entries=SegmentHistogram.concatenate(test_entries),
        peak_count=peak_count,
        recovered_peak_counts=recovered_peak_counts,
    )


def _compute_segment_average_precisions(
    entries: SegmentHistogram, segment_starts: np.ndarray, bin_scores: np.ndarray
) -> np.ndarray:
    # The entries are sorted by segment, so those of one segment are contiguous.
    entry_starts = entries.segment_starts.searchsorted(segment_starts, "left")
    entry_ends = entries.segment_starts.searchsorted(segment_starts, "right")
    average_precisions = []
    for start, end in zip(entry_starts, entry_ends, strict=True):
        histogram = entries.select_entries(slice(start, end)).to_score_histogram(bin_scores)
        average_precisions.append(histogram.compute_metrics().average_precision)
    return np.array(average_precisions)


def _build_metrics(
    histogram: ScoreHistogram,
    curve: ThresholdCurve,
    statistics: _SegmentStatistics,
    top_fraction: float,
    is_base_resolution: bool,
) -> BindingMetrics:
    undefined = {}

    intervals = compute_bootstrap_intervals(statistics.block_counts)
    if intervals is None:
        undefined["intervals"] = f"fewer than {MIN_BOUND_BLOCKS} segments have binding"

    paper_metrics = None
    if round(histogram.scores[0], 4) >= 0 and round(histogram.scores[-1], 3) <= 1:
        paper_metrics = histogram.to_paper_histogram().compute_metrics()
    else:
        undefined |= dict.fromkeys(["paper_auroc", "paper_auprc"], "the scores are not from 0 to 1")

    resolution = None
    if not is_base_resolution:
        undefined["resolution"] = "it is measured only with bins of one base"
    elif not statistics.peak_count:
        undefined["resolution"] = "no peak has its centre on a scored base"
    elif not top_fraction:
        undefined["resolution"] = (
            f"over {TOP_SCORE_FRACTION:.0%} of bases tie for the highest score"
        )
    else:
        resolution = SummitResolution(
            peaks=statistics.peak_count,
            share_called=top_fraction,
            within=(statistics.recovered_peak_counts / statistics.peak_count).tolist(),
        )

    metrics = histogram.compute_metrics()
    return BindingMetrics(
        auroc=metrics.auroc,
        average_precision=metrics.average_precision,
        intervals=intervals,
        paper_auroc=paper_metrics.auroc if paper_metrics else None,
        paper_auprc=paper_metrics.average_precision if paper_metrics else None,
        dream_auprc=curve.compute_davis_goadrich_auprc(),
        recall_at_fdr={
            f"{percent}%": curve.compute_recall_at_fdr(percent) for percent in FDR_PERCENTS
        },
        partial_pr=[curve.compute_partial_pr_area(recall) for recall in PARTIAL_PR_RECALLS],
        partial_roc=[
            curve.compute_partial_roc_area(rate) for rate in PARTIAL_ROC_FALSE_POSITIVE_RATES
        ],
        resolution=resolution,
        undefined=undefined,
    )
