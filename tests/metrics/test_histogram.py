import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from tfscale.metrics.histogram import LOGIT_BIN_COUNT, RankingMetrics, ScoreHistogram

BIN_COUNT = 20_000


def compute_metrics_from_ranks(peak_ranks):
    """Each bin has 100 unbound bases, and each peak adds 100 bound bases to the bin at its rank."""
    unbound_counts = np.full(BIN_COUNT, 100)
    bound_counts = 100 * np.bincount(peak_ranks, minlength=BIN_COUNT)
    histogram = ScoreHistogram(np.stack([unbound_counts, bound_counts]), np.arange(BIN_COUNT))
    return histogram.compute_metrics()


def test_weighted_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, 2, 1000)
    logits = (rng.normal(size=1000) + labels).round(1)
    weights = rng.uniform(1, 5, 1000)
    actual = ScoreHistogram.from_logits(logits, labels, weights).compute_metrics()

    mask = labels >= 0
    expected_auroc = roc_auc_score(labels[mask], logits[mask], sample_weight=weights[mask])
    expected_average_precision = average_precision_score(
        labels[mask], logits[mask], sample_weight=weights[mask]
    )
    assert actual.auroc == pytest.approx(expected_auroc)
    assert actual.average_precision == pytest.approx(expected_average_precision)
    assert actual.prevalence == pytest.approx(np.average(labels[mask], weights=weights[mask]))


def test_add_updates_array_wrapped_by_from_logit_counts():
    rows = np.zeros((2, 2 * LOGIT_BIN_COUNT + 4))
    histogram = ScoreHistogram.from_logit_counts(rows[1, : 2 * LOGIT_BIN_COUNT])
    histogram.add(ScoreHistogram.from_logits(np.array([-1.0, 2, 3]), np.array([0, 1, -1])))
    assert rows.sum(axis=1).tolist() == [0, 2]


def test_constant_scores_give_chance_metrics():
    histogram = ScoreHistogram(np.array([[3, 0], [0, 1]]), scores=np.arange(2.0))
    actual = histogram.to_constant_scores().compute_metrics()
    assert actual == RankingMetrics(average_precision=0.25, auroc=0.5, prevalence=0.25)


@pytest.mark.parametrize("peak_count", [1, 5, 50, 500])
def test_random_ranks_are_rarely_better_than_chance(peak_count):
    rng = np.random.default_rng(peak_count)
    false_positive_count = 0
    for _ in range(500):
        metrics = compute_metrics_from_ranks(rng.integers(BIN_COUNT, size=peak_count))
        if metrics.is_better_than_chance(peak_count):
            false_positive_count += 1
    assert false_positive_count <= 10


def test_single_top_ranked_peak_among_random_peaks_is_not_better_than_chance():
    metrics = compute_metrics_from_ranks([BIN_COUNT - 1, *range(500, BIN_COUNT, 1000)])
    assert metrics.is_enriched
    assert not metrics.is_better_than_chance(peak_count=21)


def test_significant_but_weak_ranking_is_not_better_than_chance():
    metrics = compute_metrics_from_ranks(np.arange(4000, BIN_COUNT, 8))
    assert metrics.auroc == pytest.approx(0.6, abs=0.01)
    assert not metrics.is_better_than_chance(peak_count=2000)


@pytest.mark.parametrize("peak_count", [1, 3, 300])
def test_highly_ranked_peaks_are_better_than_chance(peak_count):
    metrics = compute_metrics_from_ranks(BIN_COUNT - 20 - np.arange(peak_count))
    assert metrics.is_better_than_chance(peak_count)
