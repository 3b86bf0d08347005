import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn.metrics import average_precision_score, mean_squared_error, roc_auc_score

from tfscale.metrics.signal import compute_signal_metrics, compute_window_scores


def test_signal_metrics_match_scipy_and_scikit_learn():
    rng = np.random.default_rng(0)
    is_positive = np.arange(80) < 50
    observed = rng.random((80, 30))
    observed[is_positive] *= 2
    predicted = (observed + rng.normal(size=observed.shape)).round(1)
    # A constant window has no PCC.
    observed[0] = 0.3

    actual = compute_signal_metrics(compute_window_scores(predicted, observed), is_positive)
    correlations = pearsonr(observed[1:50], predicted[1:50], axis=1).statistic
    max_predictions = predicted.max(axis=1)
    assert actual.mse == pytest.approx(mean_squared_error(observed[:50], predicted[:50]))
    assert actual.pcc == pytest.approx(correlations.mean())
    assert actual.auc == pytest.approx(roc_auc_score(is_positive, max_predictions))
    assert actual.auprc == pytest.approx(average_precision_score(is_positive, max_predictions))
    assert actual.flat_windows == 1
    assert not actual.undefined
    for name, (low, high) in actual.intervals.items():
        assert low < getattr(actual, name) < high


def test_undefined_signal_metrics_are_none_with_reason():
    window_scores = compute_window_scores(np.ones((2, 5)), np.ones((2, 5)))
    actual = compute_signal_metrics(window_scores, is_positive=np.array([True, True]))
    assert actual.mse == 0
    assert actual.pcc is None
    assert actual.auc is None
    assert list(actual.undefined) == ["pcc", "auc", "auprc"]

    actual = compute_signal_metrics(window_scores[:0], is_positive=np.zeros(0, bool))
    assert "no window" in actual.undefined["mse"]
