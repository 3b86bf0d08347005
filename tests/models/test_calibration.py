import numpy as np
import pytest
from scipy.special import expit

from tfscale.metrics.histogram import ScoreHistogram
from tfscale.models.calibration import Calibration


def test_calibration_recovers_true_odds_from_inflated_logits():
    rng = np.random.default_rng(0)
    logits = rng.normal(-3, 2, 2_000_000)
    labels = (rng.random(len(logits)) < expit(1.3 * logits - 4)).astype(np.int8)
    calibration, _ = Calibration.fit_histogram(ScoreHistogram.from_logits(logits, labels))
    assert (calibration.slope, calibration.intercept) == pytest.approx((1.3, -4), abs=0.04)
    assert expit(calibration(logits)).sum() == pytest.approx(labels.sum(), rel=1e-3)
