"""The additive statistics that prediction collects for one track in one region."""

from dataclasses import dataclass, field

import numpy as np

from tfscale.genome.intervals import RunLengthEncoding
from tfscale.genome.labels import BOUND, MASKED, UNBOUND
from tfscale.metrics.histogram import (
    LOGIT_BIN_COUNT,
    PAPER_BIN_CENTERS,
    PAPER_BIN_COUNT,
    ScoreHistogram,
)

TRACK_STATISTICS_LENGTH = 2 * (LOGIT_BIN_COUNT + PAPER_BIN_COUNT) + 1

# Probabilities are summed in fixed point, so that the total does not depend on the order.
PROBABILITY_FIXED_POINT_SCALE = 1 << 30

# Counting takes a dozen passes over a batch, which are fastest if it fits in the CPU cache.
HISTOGRAM_BATCH_SIZE = 1 << 17


@dataclass(frozen=True, eq=False)
class TrackStatistics:
    """A logit histogram, a paper histogram and a sum of probabilities, in one flat array.

    Attributes:
        sums: [TRACK_STATISTICS_LENGTH], int64, updated in place. The arrays of shards add up
            exactly to the array of their union.
    """

    sums: np.ndarray = field(default_factory=lambda: np.zeros(TRACK_STATISTICS_LENGTH, np.int64))

    @property
    def logit_histogram(self) -> ScoreHistogram:
        """A view of the counts by logit."""
        return ScoreHistogram.from_logit_counts(self.sums[: 2 * LOGIT_BIN_COUNT])

    @property
    def paper_histogram(self) -> ScoreHistogram:
        """A view of the counts by probability rounded to 0.001."""
        counts = self.sums[2 * LOGIT_BIN_COUNT : -1].reshape(2, PAPER_BIN_COUNT)
        return ScoreHistogram(counts, PAPER_BIN_CENTERS)

    @property
    def probability_sum(self) -> float:
        """The sum of the probabilities of all unmasked bases."""
        return float(self.sums[-1] / PROBABILITY_FIXED_POINT_SCALE)

    def add_probabilities(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        """Count `probabilities` [base] by `labels` [base], ignoring masked bases."""
        for start in range(0, len(labels), HISTOGRAM_BATCH_SIZE):
            batch = slice(start, start + HISTOGRAM_BATCH_SIZE)
            self._add_batch(probabilities[batch], labels[batch])

    def add_signal(self, signal: np.ndarray, labels: np.ndarray) -> None:
        """Count a non-negative, piecewise constant `signal` [base] in `logit_histogram` only."""
        for label in (UNBOUND, BOUND):
            run_lengths, run_values = RunLengthEncoding.from_dense(signal[labels == label])
            logits = _compute_logits(run_values / (1 + run_values))
            histogram = ScoreHistogram.from_logits(logits, np.array(label), weights=run_lengths)
            self.logit_histogram.add(histogram)

    def summarize(self) -> dict[str, float | str | None]:
        """Return the counts and metrics by their stored keys. Undefined metrics are None."""
        histogram = self.logit_histogram
        undefined_reason = histogram.get_undefined_reason()
        summary: dict[str, float | str | None] = {
            "bases": int(histogram.counts.sum()),
            "bound_bases": int(histogram.bound_counts.sum()),
            "summed_probability": self.probability_sum,
            "auroc": None,
            "average_precision": None,
            "paper_auroc": None,
            "paper_auprc": None,
            "undefined_because": undefined_reason,
        }
        if undefined_reason is None:
            metrics = histogram.compute_metrics()
            paper_metrics = self.paper_histogram.compute_metrics()
            summary.update(
                auroc=metrics.auroc,
                average_precision=metrics.average_precision,
                paper_auroc=paper_metrics.auroc,
                paper_auprc=paper_metrics.average_precision,
            )
        return summary

    def _add_batch(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        logit_histogram = ScoreHistogram.from_logits(_compute_logits(probabilities), labels)
        self.logit_histogram.add(logit_histogram)

        # Most probabilities are in the first paper bin, where np.bincount is slowest, so those
        # are counted by subtraction.
        indices = np.flatnonzero(probabilities > 0.4 / PAPER_BIN_COUNT)
        paper_histogram = ScoreHistogram.from_rounded_probabilities(
            probabilities[indices], labels[indices]
        )
        skipped_counts = logit_histogram.counts.sum(axis=1) - paper_histogram.counts.sum(axis=1)
        paper_histogram.counts[:, 0] += skipped_counts
        self.paper_histogram.add(paper_histogram)

        fixed_point = np.rint(probabilities * PROBABILITY_FIXED_POINT_SCALE).astype(np.int32)
        # Multiplying by the mask is faster than indexing with it.
        fixed_point *= labels != MASKED
        self.sums[-1] += fixed_point.sum(dtype=np.int64)


def _compute_logits(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(probabilities / (1 - probabilities))
