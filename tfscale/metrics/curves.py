"""The ROC, precision-recall and calibration curves of a `ScoreHistogram`."""

from dataclasses import dataclass

import numpy as np

from tfscale.metrics.histogram import ScoreHistogram

CURVE_POINT_COUNT = 200
CALIBRATION_BIN_COUNT = 10
MIN_CALIBRATION_BIN_BASES = 200


@dataclass(frozen=True)
class ConfusionCounts:
    """The result of calling every base whose score is at least `cutoff`.

    `cutoff` and `precision` are None if no base is called.
    """

    cutoff: float | None
    true_positives: int
    false_positives: int
    false_negatives: int
    precision: float | None
    recall: float
    false_positive_rate: float


@dataclass(frozen=True)
class PartialArea:
    """The area under the initial part of a curve.

    Attributes:
        up_to: The recall or false positive rate at which the integration ends.
        area: The area, not normalized.
        calls: The confusion counts at the threshold for `up_to`.
    """

    up_to: float
    area: float
    calls: ConfusionCounts


class ThresholdCurve:
    """Precision, recall and false positive rate at each threshold, in descending order.

    At index 0 no base is called; at index i, those that score at least `thresholds[i - 1]`.
    The histogram must have both bound and unbound bases.
    """

    def __init__(self, histogram: ScoreHistogram) -> None:
        histogram = histogram.drop_empty_bins()
        descending_counts = np.pad(histogram.counts[:, ::-1], ((0, 0), (1, 0)))
        self.thresholds = histogram.scores[::-1]
        self.false_positives, self.true_positives = descending_counts.cumsum(axis=1)
        self.call_counts = self.true_positives + self.false_positives
        self.recall = self.true_positives / self.true_positives[-1]
        self.false_positive_rate = self.false_positives / self.false_positives[-1]
        precision = self.true_positives[1:] / self.call_counts[1:]
        self.precision = np.r_[precision[0], precision]

    def get_confusion_counts(self, index: int) -> ConfusionCounts:
        """Return the confusion counts at point `index` of the curve."""
        has_calls = index > 0
        return ConfusionCounts(
            cutoff=float(self.thresholds[index - 1]) if has_calls else None,
            true_positives=int(self.true_positives[index]),
            false_positives=int(self.false_positives[index]),
            false_negatives=int(self.true_positives[-1] - self.true_positives[index]),
            precision=float(self.precision[index]) if has_calls else None,
            recall=float(self.recall[index]),
            false_positive_rate=float(self.false_positive_rate[index]),
        )

    def compute_partial_pr_area(self, max_recall: float) -> PartialArea:
        """Compute the step-wise precision-recall area up to `max_recall`.

        The confusion counts are those of the highest threshold that reaches `max_recall`.
        """
        area = np.diff(np.minimum(self.recall, max_recall)) @ self.precision[1:]
        index = int(self.recall.searchsorted(max_recall))
        return PartialArea(max_recall, float(area), self.get_confusion_counts(index))

    def compute_partial_roc_area(self, max_false_positive_rate: float) -> PartialArea:
        """Compute the trapezoidal ROC area up to `max_false_positive_rate`.

        The confusion counts are those of the lowest threshold that does not exceed that rate.
        """
        end = int(self.false_positive_rate.searchsorted(max_false_positive_rate, "right"))
        final_recall = np.interp(
            max_false_positive_rate,
            self.false_positive_rate[end - 1 : end + 1],
            self.recall[end - 1 : end + 1],
        )
        area = np.trapezoid(
            np.r_[self.recall[:end], final_recall],
            np.r_[self.false_positive_rate[:end], max_false_positive_rate],
        )
        return PartialArea(max_false_positive_rate, float(area), self.get_confusion_counts(end - 1))

    def compute_recall_at_fdr(self, fdr_percent: int) -> float:
        """Return the highest recall at a false discovery rate of at most `fdr_percent`."""
        is_within_fdr = 100 * self.false_positives <= fdr_percent * self.call_counts
        return float(self.recall[is_within_fdr].max())

    def compute_davis_goadrich_auprc(self) -> float:
        """Compute the trapezoidal PR area, with a point interpolated at every true positive."""
        from scipy.special import digamma

        # Only the steps in which the recall increases contribute to the area.
        steps = np.flatnonzero(np.diff(self.true_positives))
        prior_positives = self.true_positives[steps]
        new_positives = np.diff(self.true_positives)[steps]
        calls_per_positive = np.diff(self.call_counts)[steps] / new_positives

        # For each step, the closed form of the sum over k = 1 ... new_positives of
        # (prior_positives + k) / (call_counts + calls_per_positive * k).
        offset = self.call_counts[steps] / calls_per_positive
        harmonic_sums = digamma(offset + new_positives + 1) - digamma(offset + 1)
        precision_sums = new_positives + (prior_positives - offset) * harmonic_sums
        precision_sums /= calls_per_positive

        endpoint_corrections = (self.precision[steps] - self.precision[steps + 1]) / 2
        return float((precision_sums + endpoint_corrections).sum() / self.true_positives[-1])

    def sample_points(self) -> dict[str, list[float]]:
        """Select points for a plot, evenly spaced in recall and in false positive rate."""
        levels = np.linspace(0, 1, CURVE_POINT_COUNT // 2)
        level_indices = np.r_[
            self.recall.searchsorted(levels), self.false_positive_rate.searchsorted(levels)
        ]
        previous_indices = np.maximum(level_indices - 1, 0)
        indices = np.unique(np.r_[level_indices, previous_indices, len(self.recall) - 1])
        return {
            "recall": self.recall[indices].tolist(),
            "precision": self.precision[indices].tolist(),
            "false_positive_rate": self.false_positive_rate[indices].tolist(),
        }


def compute_curve_points(histogram: ScoreHistogram) -> dict[str, list[float]] | None:
    """Return points of the ROC and precision-recall curves, or None if a class has no base."""
    if histogram.get_undefined_reason():
        return None
    return ThresholdCurve(histogram).sample_points()


def compute_calibration_curve(logit_histogram: ScoreHistogram) -> list[tuple[float, float]]:
    """Return (mean probability, fraction of bases bound) in equal-width bins of probability.

    Bins with fewer than MIN_CALIBRATION_BIN_BASES bases are omitted.
    """
    probabilities = 1 / (1 + np.exp(-logit_histogram.scores))
    bin_indices = (probabilities * CALIBRATION_BIN_COUNT).astype(int)
    bin_indices = bin_indices.clip(max=CALIBRATION_BIN_COUNT - 1)

    bases_per_logit = logit_histogram.counts.sum(axis=0)
    base_counts = np.bincount(bin_indices, bases_per_logit)
    probability_sums = np.bincount(bin_indices, bases_per_logit * probabilities)
    bound_counts = np.bincount(bin_indices, logit_histogram.bound_counts)

    mask = base_counts >= MIN_CALIBRATION_BIN_BASES
    mean_probabilities = probability_sums[mask] / base_counts[mask]
    bound_fractions = bound_counts[mask] / base_counts[mask]
    return list(zip(mean_probabilities.tolist(), bound_fractions.tolist(), strict=True))
