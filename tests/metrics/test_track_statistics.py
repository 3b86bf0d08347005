import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from tfscale.metrics.track_statistics import TrackStatistics


def simulate_track(seed, mean_logit):
    rng = np.random.default_rng(seed)
    labels = rng.choice([-1, 0, 1], 200_000, p=[0.1, 0.89, 0.01]).astype(np.int8)
    logits = rng.normal(mean_logit, 2, len(labels))
    logits[labels == 1] += 3
    probabilities = expit(logits).astype(np.float32)
    probabilities[:50] = 0
    probabilities[50:60] = 1
    return probabilities, labels


def compute_statistics(probabilities, labels):
    statistics = TrackStatistics()
    statistics.add_probabilities(probabilities, labels)
    return statistics


@pytest.mark.parametrize("mean_logit", [-16, -6, 2])
def test_summary_matches_scikit_learn_at_any_magnitude(mean_logit):
    probabilities, labels = simulate_track(seed=0, mean_logit=mean_logit)
    actual = compute_statistics(probabilities, labels).summarize()

    probabilities = probabilities[labels >= 0]
    labels = labels[labels >= 0]
    rounded = np.rint(probabilities * 1000)
    expected_average_precision = average_precision_score(labels, probabilities)
    assert actual["auroc"] == pytest.approx(roc_auc_score(labels, probabilities), abs=1e-3)
    assert actual["average_precision"] == pytest.approx(expected_average_precision, abs=1e-3)
    assert actual["paper_auroc"] == pytest.approx(roc_auc_score(labels, rounded))
    assert actual["paper_auprc"] == pytest.approx(average_precision_score(labels, rounded))
    assert actual["bases"] == len(labels)
    assert actual["bound_bases"] == labels.sum()
    assert actual["summed_probability"] == pytest.approx(probabilities.sum(dtype=float), rel=1e-5)


def test_statistics_of_shards_add_up_exactly():
    probabilities, labels = simulate_track(seed=1, mean_logit=-4)
    actual = TrackStatistics()
    for shard in (slice(777, None), slice(777)):
        actual.add_probabilities(probabilities[shard], labels[shard])
    assert actual.summarize() == compute_statistics(probabilities, labels).summarize()


def test_add_signal_matches_counting_each_base():
    rng = np.random.default_rng(2)
    signal = np.repeat(rng.poisson(1, 3000), rng.integers(1, 90, 3000)).astype(np.float32)
    labels = np.resize(np.repeat(rng.choice([-1, 0, 1], 999), 37), len(signal)).astype(np.int8)
    actual = TrackStatistics()
    actual.add_signal(signal, labels)
    expected = compute_statistics(signal / (1 + signal), labels)
    assert actual.logit_histogram.counts.sum() == (labels >= 0).sum()
    np.testing.assert_array_equal(actual.logit_histogram.counts, expected.logit_histogram.counts)


@pytest.mark.parametrize(
    ("label", "expected_reason"), [(0, "no bound base"), (1, "no unbound base")]
)
def test_summary_reports_reason_for_undefined_metrics(label, expected_reason):
    statistics = compute_statistics(np.full(5, 0.5, np.float32), np.full(5, label, np.int8))
    summary = statistics.summarize()
    assert summary["auroc"] is None
    assert summary["undefined_because"] == expected_reason
