"""Compares each binding metric with scikit-learn, scipy or a direct implementation."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import (
    auc,
    average_precision_score,
    confusion_matrix,
    precision_recall_curve,
    roc_auc_score,
)

from tfscale.metrics.binding import compute_binding_metrics
from tfscale.metrics.segment_histogram import (
    MAX_SUMMIT_DISTANCE,
    ExactBinning,
    ScoreBinning,
    compute_segment_histogram,
    compute_summit_max_bins,
)
from tfscale.metrics.uncertainty import compute_paired_test

SEGMENT_COUNT = 30
SEGMENT_LENGTH = 4000
LOGIT_TRANSFORMS = {
    "probabilities": expit,
    "rounded": lambda logits: expit(logits).round(3),
    "logits": lambda logits: logits + 5,
    "all negative": lambda logits: logits - 50,
    "counts": lambda logits: np.exp(logits + 5).round(),
    "offset": lambda logits: 1000 + logits / 10,
    "saturated": lambda logits: expit(logits + 13),
    "infinite extremes": lambda logits: np.r_[-np.inf, 3.4e38, logits[2:]],
    "tiny with outliers": lambda logits: np.r_[-9, 9, (logits[2:] + 6) * 1e-5],
}


def simulate_track(seed=0, effect_size=3.0):
    """Return logits and labels, with an effect size that varies between segments."""
    rng = np.random.default_rng(seed)
    is_peak = np.random.default_rng(9).random(SEGMENT_COUNT * SEGMENT_LENGTH // 20) < 0.04
    labels = np.repeat(is_peak, 20).astype(np.int8)
    segment_factors = np.repeat(rng.uniform(0.3, 1.7, SEGMENT_COUNT), SEGMENT_LENGTH)
    logits = rng.normal(-6, 1, len(labels)) + effect_size * labels * segment_factors
    return logits, labels


def evaluate_track(scores, labels, summits=(), binning=None):
    """Compute the metrics of a track that is split into two shards."""
    scores = np.asarray(scores, np.float32)
    if binning is None:
        binning = ScoreBinning(float(scores.min()), float(scores.max()))
    segments = []
    for start in range(0, len(labels), SEGMENT_LENGTH):
        end = start + SEGMENT_LENGTH
        segments.append((start, scores[start:end], labels[start:end]))
    summit_max_bins = compute_summit_max_bins(np.array(summits, int), scores, labels, binning)
    shards = [
        compute_segment_histogram(segments[:7], binning, summit_max_bins[:3]),
        compute_segment_histogram(segments[7:], binning, summit_max_bins[3:]),
    ]
    return compute_binding_metrics(lambda: shards, binning, is_base_resolution=True)


def compute_expected_segment_average_precisions(scores, labels):
    segments = zip(
        scores.reshape(SEGMENT_COUNT, -1), labels.reshape(SEGMENT_COUNT, -1), strict=True
    )
    return [
        average_precision_score(segment_labels, segment_scores)
        for segment_scores, segment_labels in segments
        if segment_labels.any()
    ]


def assert_precision_recall_metrics_match(actual, scores, labels):
    expected = average_precision_score(labels, scores)
    assert actual.average_precision == pytest.approx(expected, abs=1e-3)

    precision, recall, _ = precision_recall_curve(labels, scores)
    for percent in (5, 10, 25, 50):
        expected = recall[precision >= 1 - percent / 100].max()
        assert actual.recall_at_fdr[f"{percent}%"] == pytest.approx(expected, abs=1e-3)

    assert [partial.up_to for partial in actual.partial_pr] == [0.01, 0.05, 0.1, 0.5, 0.8, 0.9]
    for partial in actual.partial_pr:
        expected_area = -np.diff(np.minimum(recall, partial.up_to)) @ precision[:-1]
        assert partial.area == pytest.approx(expected_area, abs=1e-3)
        expected_recall = recall[recall >= partial.up_to].min()
        assert partial.calls.recall == pytest.approx(expected_recall, abs=3e-3)


def assert_roc_metrics_match(actual, scores, labels):
    assert actual.auroc == pytest.approx(roc_auc_score(labels, scores), abs=1e-3)

    max_rates = [partial.up_to for partial in actual.partial_roc]
    assert max_rates == [0.0001, 0.001, 0.005, 0.01, 0.05, 0.1]
    for partial in actual.partial_roc:
        # scikit-learn applies McClish's standardization to a partial area.
        chance_area = partial.up_to**2 / 2
        standardized = (1 + (partial.area - chance_area) / (partial.up_to - chance_area)) / 2
        expected = roc_auc_score(labels, scores, max_fpr=partial.up_to)
        assert standardized == pytest.approx(expected, abs=1e-3)
        assert partial.calls.false_positive_rate <= partial.up_to


def assert_confusion_counts_match(actual, scores, labels):
    threshold = np.inf if actual.cutoff is None else actual.cutoff
    expected = confusion_matrix(labels, scores.astype(float) >= threshold)
    assert actual.false_positives == expected[0, 1]
    assert actual.false_negatives == expected[1, 0]
    assert actual.true_positives == expected[1, 1]


@pytest.mark.parametrize("transform_name", LOGIT_TRANSFORMS)
def test_areas_and_counts_match_scikit_learn_on_any_scale(transform_name):
    logits, labels = simulate_track()
    labels[5000:9000] = -1
    scores = LOGIT_TRANSFORMS[transform_name](logits).astype(np.float32)
    actual = evaluate_track(scores, labels).metrics

    unmasked_scores = scores[labels >= 0].clip(-1e30, 1e30)
    unmasked_labels = labels[labels >= 0]
    assert_precision_recall_metrics_match(actual, unmasked_scores, unmasked_labels)
    assert_roc_metrics_match(actual, unmasked_scores, unmasked_labels)
    for partial in actual.partial_pr + actual.partial_roc:
        assert_confusion_counts_match(partial.calls, unmasked_scores, unmasked_labels)


def test_exact_binning_matches_scikit_learn_exactly():
    logits, labels = simulate_track()
    scores = (logits + 5).astype(np.float32)
    scores[:50] = 0.0
    scores[50:99] = -0.0
    actual = evaluate_track(scores, labels, summits=[500], binning=ExactBinning()).metrics

    # With float32 scores, scikit-learn would round the result.
    expected = average_precision_score(labels, scores.astype(float))
    assert actual.average_precision == pytest.approx(expected, abs=1e-12)
    assert actual.auroc == pytest.approx(roc_auc_score(labels, scores), abs=1e-12)
    cutoff = actual.partial_pr[-1].calls.cutoff
    assert cutoff < 0
    assert cutoff in scores


def test_binning_preserves_order_of_scores_outside_expected_range():
    logits, labels = simulate_track()
    actual = evaluate_track(logits + 6, labels, binning=ScoreBinning(0, 0)).metrics
    assert actual.auroc == pytest.approx(roc_auc_score(labels, logits), abs=1e-3)
    assert actual.paper_auroc is None
    assert "not from 0 to 1" in actual.undefined["paper_auroc"]


def test_paper_metrics_use_scores_rounded_to_three_decimals():
    logits, labels = simulate_track()
    scores = expit(logits - 2)
    actual = evaluate_track(scores, labels).metrics

    expected_auroc = pytest.approx(roc_auc_score(labels, scores.round(3)), abs=1e-3)
    assert actual.paper_auroc == expected_auroc
    assert actual.auroc != expected_auroc
    expected_auprc = average_precision_score(labels, scores.round(3))
    assert actual.paper_auprc == pytest.approx(expected_auprc, abs=1e-3)


def test_dream_auprc_equals_trapezoidal_area_without_ties():
    logits, labels = simulate_track()
    precision, recall, _ = precision_recall_curve(labels, logits)
    actual = evaluate_track(expit(logits), labels).metrics
    assert actual.dream_auprc == pytest.approx(auc(recall, precision), abs=1e-3)


@pytest.mark.slow
def test_confidence_interval_matches_scipy_bootstrap_of_segments():
    logits, labels = (array.reshape(SEGMENT_COUNT, -1) for array in simulate_track())
    # Masking most unbound bases makes the reference computation faster.
    segment_tails = labels[:, 500:]
    segment_tails[segment_tails == 0] = -1

    def compute_average_precision(segment_indices):
        mask = labels[segment_indices] >= 0
        return average_precision_score(labels[segment_indices][mask], logits[segment_indices][mask])

    expected = stats.bootstrap(
        (np.arange(SEGMENT_COUNT),),
        compute_average_precision,
        n_resamples=1000,
        method="percentile",
        rng=0,
    ).confidence_interval
    actual = evaluate_track(logits.ravel(), labels.ravel()).metrics
    low, high = actual.intervals["average_precision"]
    assert high - low > 0.1
    assert (low, high) == pytest.approx(tuple(expected), abs=1e-3)


def test_paired_test_matches_scipy_on_segment_average_precisions():
    method_logits, labels = simulate_track(seed=1, effect_size=3.5)
    reference_logits, _ = simulate_track(seed=2, effect_size=2.5)
    expected_method = compute_expected_segment_average_precisions(method_logits, labels)
    expected_reference = compute_expected_segment_average_precisions(reference_logits, labels)

    actual_method = evaluate_track(expit(method_logits), labels).segment_average_precisions
    actual_reference = evaluate_track(expit(reference_logits), labels).segment_average_precisions
    np.testing.assert_allclose(actual_method, expected_method, atol=1e-3)
    np.testing.assert_allclose(actual_reference, expected_reference, atol=1e-3)

    result = compute_paired_test(actual_method, actual_reference)
    expected_p_value = stats.wilcoxon(expected_method, expected_reference).pvalue
    assert result.p_value == pytest.approx(expected_p_value, abs=1e-3)
    assert result.wins > result.losses > 0
    assert result.wins + result.losses == len(expected_method)
    assert "equal" in compute_paired_test(actual_method, actual_method).undefined_because


def test_resolution_measures_distance_from_summits_to_top_percent_of_scores():
    logits, labels = simulate_track(effect_size=0)
    labels[::7] = -1
    summits = np.arange(MAX_SUMMIT_DISTANCE + 1, len(labels) - MAX_SUMMIT_DISTANCE, 301)
    actual = evaluate_track(expit(logits), labels, summits).metrics.resolution
    assert 0.0099 < actual.share_called <= 0.01

    unmasked_positions = np.flatnonzero(labels >= 0)
    top_count = round(actual.share_called * len(unmasked_positions))
    top_positions = unmasked_positions[np.argsort(-logits[unmasked_positions])[:top_count]]
    distances = np.abs(summits[:, None] - top_positions).min(axis=1)
    expected = [(distances <= max_distance).mean() for max_distance in range(101)]
    assert actual.within == pytest.approx(expected)
    assert actual.within[0] < 0.1
    assert actual.within[100] > 0.5


@pytest.mark.parametrize(
    ("label", "expected_reason"), [(0, "no bound base"), (1, "no unbound base")]
)
def test_all_metrics_are_undefined_with_one_class(label, expected_reason):
    logits, labels = simulate_track()
    values = vars(evaluate_track(logits, np.full_like(labels, label)).metrics)
    reasons = values.pop("undefined")
    assert set(values.values()) == {None}
    assert reasons == dict.fromkeys(values, expected_reason)


def test_intervals_and_resolution_are_undefined_with_few_segments_and_tied_scores():
    _, labels = simulate_track()
    labels[3 * SEGMENT_LENGTH :] = 0
    actual = evaluate_track(np.ones(len(labels)), labels, summits=[500]).metrics
    assert actual.auroc == pytest.approx(0.5)
    assert actual.average_precision == pytest.approx(labels.mean())
    assert actual.intervals is None
    assert "fewer than 5 segments" in actual.undefined["intervals"]
    assert actual.resolution is None
    assert "tie" in actual.undefined["resolution"]
    assert actual.partial_roc[0].calls.precision is None
