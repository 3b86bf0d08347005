"""Counts of unbound and bound bases by score, from which every ranking metric is computed.

Histograms with the same bins are additive: those of the shards sum to that of the genome.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfscale.genome.labels import BOUND, MASKED, UNBOUND

# The logit bins are narrow enough that metrics of the bins approximate those of the raw scores.
MAX_ABS_LOGIT = 32
BINS_PER_LOGIT = 512
LOGIT_BIN_COUNT = 2 * MAX_ABS_LOGIT * BINS_PER_LOGIT
LOGIT_BIN_CENTERS = (np.arange(LOGIT_BIN_COUNT) + 0.5) / BINS_PER_LOGIT - MAX_ABS_LOGIT
LOGIT_BIN_CENTERS.flags.writeable = False

# The Leopard paper rounds probabilities to 0.001 before it computes its metrics.
PAPER_BIN_COUNT = 1001
PAPER_BIN_CENTERS = np.linspace(0, 1, PAPER_BIN_COUNT)
PAPER_BIN_CENTERS.flags.writeable = False

MIN_ENRICHMENT_ODDS_RATIO = 3
MAX_AUROC_P_VALUE = 0.01


@dataclass(frozen=True)
class RankingMetrics:
    """How well scores rank bound bases above unbound bases.

    Attributes:
        average_precision: The step-wise area under the precision-recall curve.
        auroc: The area under the ROC curve.
        prevalence: The fraction of bases that are bound, which is the average precision of a
            random ranking.
    """

    average_precision: float
    auroc: float
    prevalence: float

    @property
    def is_enriched(self) -> bool:
        """Whether odds(average_precision) > MIN_ENRICHMENT_ODDS_RATIO * odds(prevalence)."""
        # The odds are cross-multiplied, because either denominator may be zero.
        observed = self.average_precision * (1 - self.prevalence)
        required = MIN_ENRICHMENT_ODDS_RATIO * self.prevalence * (1 - self.average_precision)
        return observed > required

    def is_better_than_chance(self, peak_count: int) -> bool:
        """Require both an enrichment and an AUROC that `peak_count` random peaks rarely reach.

        One top-ranked peak can multiply the average precision of a rare TF, and with many peaks
        an AUROC of 0.55 is significant, so neither test is sufficient alone.
        """
        from scipy.special import betainc

        # By chance, the AUROC is the mean of one uniform rank per peak. This beta distribution
        # has the same mean and variance, and is exact for one peak.
        shape = (3 * peak_count - 1) / 2
        p_value = betainc(shape, shape, max(1 - self.auroc, 0))
        return self.is_enriched and bool(p_value < MAX_AUROC_P_VALUE)


@dataclass(frozen=True, eq=False)
class ScoreHistogram:
    """Counts of unbound and bound bases in bins of ascending score.

    Attributes:
        counts: [unbound or bound, bin]. Integers, or floats if the bases are weighted.
        scores: [bin], the score that represents each bin.
    """

    counts: np.ndarray
    scores: np.ndarray

    @classmethod
    def from_logit_counts(cls, counts: np.ndarray) -> ScoreHistogram:
        """Wrap `counts`, flat or of shape [2, LOGIT_BIN_COUNT], without copying it."""
        return cls(counts.reshape(2, LOGIT_BIN_COUNT), LOGIT_BIN_CENTERS)

    @classmethod
    def from_logits(
        cls, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
    ) -> ScoreHistogram:
        """Count `logits` in the logit bins, ignoring masked bases.

        Args:
            logits: Of any shape. Values beyond MAX_ABS_LOGIT are counted in the outermost bins.
            labels: UNBOUND, BOUND or MASKED, broadcast against `logits`.
            weights: The weight of each base, broadcast likewise. The default is 1.
        """
        bin_indices = np.clip((logits + MAX_ABS_LOGIT) * BINS_PER_LOGIT, 0, LOGIT_BIN_COUNT - 1)
        counts = _count_by_label(bin_indices, labels, LOGIT_BIN_COUNT, weights)
        return cls(counts, LOGIT_BIN_CENTERS)

    @classmethod
    def from_rounded_probabilities(
        cls, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
    ) -> ScoreHistogram:
        """Count `probabilities` in the paper's bins, with arguments as in `from_logits`."""
        bin_indices = np.rint(probabilities * (PAPER_BIN_COUNT - 1))
        counts = _count_by_label(bin_indices, labels, PAPER_BIN_COUNT, weights)
        return cls(counts, PAPER_BIN_CENTERS)

    @property
    def unbound_counts(self) -> np.ndarray:
        """The number of unbound bases in each bin."""
        return self.counts[UNBOUND]

    @property
    def bound_counts(self) -> np.ndarray:
        """The number of bound bases in each bin."""
        return self.counts[BOUND]

    def add(self, other: ScoreHistogram) -> None:
        """Add the counts of `other`, which has the same bins, in place."""
        self.counts[:] += other.counts.astype(self.counts.dtype, copy=False)

    def drop_empty_bins(self) -> ScoreHistogram:
        """Return a copy without the bins that have no base."""
        is_nonempty = self.counts.any(axis=0)
        return ScoreHistogram(self.counts[:, is_nonempty], self.scores[is_nonempty])

    def to_constant_scores(self) -> ScoreHistogram:
        """Return a histogram of the same labels in a single bin: the chance baseline."""
        return ScoreHistogram(self.counts.sum(axis=1, keepdims=True), self.scores[:1])

    def to_paper_histogram(self) -> ScoreHistogram:
        """Round `scores`, which must be probabilities, to the paper's bins."""
        labels = np.array([[UNBOUND], [BOUND]])
        return ScoreHistogram.from_rounded_probabilities(self.scores, labels, self.counts)

    def get_undefined_reason(self) -> str | None:
        """Return why the metrics and curves are undefined, or None if both classes occur."""
        unbound_count, bound_count = self.counts.sum(axis=1)
        if not bound_count:
            return "no bound base"
        if not unbound_count:
            return "no unbound base"
        return None

    def compute_metrics(self) -> RankingMetrics:
        """Compute the ranking metrics of a histogram that has at least one bound base.

        If every base is bound, the AUROC is 0.5.
        """
        prevalence = float(self.bound_counts.sum() / self.counts.sum())
        return RankingMetrics(
            average_precision=self._compute_average_precision(),
            auroc=self._compute_auroc() if prevalence < 1 else 0.5,
            prevalence=prevalence,
        )

    def _compute_auroc(self) -> float:
        """Apply the trapezoidal rule, so that a tie counts as half."""
        unbound, bound = self.counts.astype(np.float64)
        unbound_below = unbound.cumsum() - unbound / 2
        return float((bound * unbound_below).sum() / (bound.sum() * unbound.sum()))

    def _compute_average_precision(self) -> float:
        """Sum precision times the increase in recall over descending thresholds."""
        unbound, bound = self.counts[:, ::-1].astype(np.float64)
        has_bound = bound > 0
        precision = bound.cumsum()[has_bound] / (bound + unbound).cumsum()[has_bound]
        return float((precision * bound[has_bound]).sum() / bound.sum())


def _count_by_label(
    bin_indices: np.ndarray, labels: np.ndarray, bin_count: int, weights: np.ndarray | None
) -> np.ndarray:
    # Masked bases are counted in a first row that is dropped, which is faster than filtering.
    flat_indices = bin_indices.astype(np.int32) + (labels - MASKED).astype(np.int32) * bin_count
    if weights is not None:
        weights = np.broadcast_to(weights, flat_indices.shape).ravel()
    counts = np.bincount(flat_indices.ravel(), weights, minlength=3 * bin_count)
    return counts.reshape(3, bin_count)[1:]
