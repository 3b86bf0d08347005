"""Platt scaling: the affine map from a network's logits to genome-wide log-odds of binding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tfscale.metrics.histogram import ScoreHistogram

if TYPE_CHECKING:
    from torch import Tensor

# A positive slope keeps the calibration of a barely trained network from inverting its ranking.
MIN_SLOPE = 0.05
MAX_SLOPE = 20


@dataclass(frozen=True)
class Calibration:
    """The map from logits to `logits * slope + intercept`."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, logits: Tensor) -> Tensor:
        return logits * self.slope + self.intercept

    @classmethod
    def fit_histogram(cls, histogram: ScoreHistogram) -> tuple[Calibration, float]:
        """Fit a calibration to a `histogram` of logits, and return it with its mean cross-entropy.

        At the optimum, the probabilities sum to the number of bound bases.
        """
        from scipy.optimize import minimize
        from scipy.special import expit

        nonempty = histogram.drop_empty_bins()
        # The counts are per bound base, so that the optimizer's tolerance also suits a rare TF.
        unbound_counts, bound_counts = nonempty.counts / histogram.bound_counts.sum()
        total_counts = unbound_counts + bound_counts
        logits = nonempty.scores

        def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            slope, intercept = parameters
            log_odds = slope * logits + intercept
            residuals = total_counts * expit(log_odds) - bound_counts
            loss = (total_counts * np.logaddexp(0, log_odds) - bound_counts * log_odds).sum()
            return loss, np.array([(residuals * logits).sum(), residuals.sum()])

        bounds = [(MIN_SLOPE, MAX_SLOPE), (None, None)]
        result = minimize(compute_loss_and_gradient, [1.0, 0.0], jac=True, bounds=bounds)
        slope, intercept = result.x
        return cls(float(slope), float(intercept)), float(result.fun / total_counts.sum())
