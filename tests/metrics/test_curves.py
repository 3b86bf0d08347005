import numpy as np
import pytest

from tfscale.metrics.curves import ThresholdCurve, compute_curve_points
from tfscale.metrics.histogram import ScoreHistogram


def test_davis_goadrich_auprc_matches_published_example():
    # Table 1 of Davis and Goadrich: 20 positives, 2,000 negatives, points (5, 5) and (10, 30).
    counts = np.array([[1970, 25, 5], [10, 5, 5]])
    curve = ThresholdCurve(ScoreHistogram(counts, scores=np.array([0.0, 1, 2])))
    published_precisions = [0.5, 0.375, 0.318, 0.286, 0.265, 0.25]
    final_precisions = [(10 + step) / (40 + 198 * step) for step in range(11)]
    expected = (5 * 0.5 + np.trapezoid(published_precisions) + np.trapezoid(final_precisions)) / 20
    assert curve.compute_davis_goadrich_auprc() == pytest.approx(expected, abs=1e-4)


def test_curve_points_skip_empty_bins():
    histogram = ScoreHistogram(np.array([[3, 0, 1, 0], [1, 0, 1, 0]]), scores=np.arange(4.0))
    assert compute_curve_points(histogram) == {
        "recall": [0, 0.5, 1],
        "precision": [0.5, 0.5, 2 / 6],
        "false_positive_rate": [0, 0.25, 1],
    }


def test_curve_points_are_none_with_one_class():
    histogram = ScoreHistogram(np.array([[3, 1], [0, 0]]), scores=np.arange(2.0))
    assert compute_curve_points(histogram) is None
