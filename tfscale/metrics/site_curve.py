"""Precision and recall of called sites at each threshold, and the selection of a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfscale.genome.labels import BOUND, MASKED
from tfscale.genome.peaks import MAX_GAP, CalledSites

LOGIT_THRESHOLDS = np.arange(-5, 8, 0.125)
# The columns of the result of `count_sites`.
CALLS_COLUMN, TRUE_CALLS_COLUMN, RECOVERED_PEAKS_COLUMN, PEAKS_COLUMN = range(4)


@dataclass(frozen=True)
class SiteCurvePoint:
    """The quality of the sites that are called at one threshold.

    Attributes:
        threshold: The minimum score of a called base.
        precision: The fraction of called sites whose summit is bound.
        recall: The fraction of peaks that contain the summit of a called site.
    """

    threshold: float
    precision: float
    recall: float

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.precision * self.recall / (self.precision + self.recall)


def count_sites(
    logits: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    thresholds: np.ndarray = LOGIT_THRESHOLDS,
) -> np.ndarray:
    """Call sites at each threshold, and count them and the peaks, weighted by tile.

    A call is true if its summit is bound, and is ignored if its summit is masked.

    Args:
        logits: [tile, position].
        labels: [tile, position].
        weights: [tile].
        thresholds: [threshold], ascending.

    Returns:
        [threshold, (calls, true calls, recovered peaks, peaks)].
    """
    tile_length = logits.shape[1]
    is_bound = labels == BOUND
    # These are indices into the flattened arrays.
    peak_starts = np.flatnonzero(np.diff(is_bound, prepend=False) & is_bound)
    counts = np.zeros((len(thresholds), 4))
    counts[:, PEAKS_COLUMN] = weights[peak_starts // tile_length].sum()

    is_tile_scored = (labels != MASKED).any(axis=1, keepdims=True)
    flat_indices = np.flatnonzero((logits >= thresholds[0]) & is_tile_scored)
    scores = logits.ravel()[flat_indices]
    # The tiles are spaced more than MAX_GAP apart, so that no site spans two of them.
    tile_stride = tile_length + MAX_GAP + 1
    positions = flat_indices + flat_indices // tile_length * (tile_stride - tile_length)

    for row, threshold in zip(counts, thresholds, strict=True):
        is_called = scores >= threshold
        positions = positions[is_called]
        scores = scores[is_called]
        if not len(scores):
            break
        summits = CalledSites.from_positions(positions, scores).summits
        tile_indices, offsets = np.divmod(summits, tile_stride)
        is_scored = labels[tile_indices, offsets] != MASKED
        is_true = is_bound[tile_indices, offsets]
        true_summits = (tile_indices * tile_length + offsets)[is_true]
        recovered_peaks = np.unique(peak_starts.searchsorted(true_summits, "right") - 1)
        row[CALLS_COLUMN] = weights[tile_indices[is_scored]].sum()
        row[TRUE_CALLS_COLUMN] = weights[tile_indices[is_true]].sum()
        row[RECOVERED_PEAKS_COLUMN] = weights[peak_starts[recovered_peaks] // tile_length].sum()
    return counts


def compute_site_curve(thresholds: np.ndarray, counts: np.ndarray) -> list[SiteCurvePoint]:
    """Convert `counts` from `count_sites` to a point for each threshold with a true call.

    Among consecutive `thresholds` with equal counts, only the highest is retained.
    """
    has_true_call = counts[:, TRUE_CALLS_COLUMN] > 0
    differs_from_next = np.diff(counts, axis=0, append=0).any(axis=1)
    mask = has_true_call & differs_from_next
    call_counts, true_call_counts, recovered_peak_counts, peak_counts = counts[mask].T
    precisions = true_call_counts / call_counts
    recalls = recovered_peak_counts / peak_counts
    rows = np.column_stack([thresholds[mask], precisions, recalls])
    return [SiteCurvePoint(*row) for row in rows.tolist()]


def select_operating_point(
    curve: Sequence[SiteCurvePoint], min_precision: float | None
) -> SiteCurvePoint | None:
    """Select the point of `curve` with the best recall at `min_precision` or more.

    If `min_precision` is None, select the best F1. Return None if no point qualifies.
    """
    if min_precision is None:
        return max(curve, key=lambda point: point.f1, default=None)
    candidates = [point for point in curve if point.precision >= min_precision]
    return max(candidates, key=lambda point: (point.recall, point.precision), default=None)
