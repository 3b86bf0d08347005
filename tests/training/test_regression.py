import numpy as np
import pytest
import torch
from helpers import build_random_inputs
from sklearn.linear_model import LogisticRegression

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.labels import Labels
from tfscale.genome.motif_init import MOTIF_FILTER_WIDTH, MOTIFS_PER_TF
from tfscale.inference.atlas import (
    compute_accessibility_features,
    compute_motif_evidence,
    compute_regression_logits,
)
from tfscale.models.atlas.network import Atlas, upsample_bins
from tfscale.models.atlas.regression import build_atlas_weights
from tfscale.models.registry import NetworkSpec
from tfscale.models.regression import RegressionParameters
from tfscale.training.batches import CellData
from tfscale.training.regression import fit_regression


def build_random_regression(seed):
    rng = np.random.default_rng(seed)
    motifs = rng.normal(0, 1, (MOTIFS_PER_TF, MOTIF_FILTER_WIDTH, 4)).astype(np.float32)
    coefficients = np.float32([0.8, *rng.normal(0.2, 0.5, 6), -7])
    return RegressionParameters(motifs, np.float32([2 + seed]), coefficients)


def predict_probabilities(regression, evidence, log_coverage):
    return compute_regression_logits(regression, evidence, log_coverage).sigmoid().numpy()


@pytest.mark.parametrize("difference_channel", [False, True])
def test_initial_atlas_computes_each_regression(difference_channel):
    regressions = [build_random_regression(seed) for seed in range(2)]
    spec = NetworkSpec.from_architecture("atlas", outputs=2, difference_channel=difference_channel)
    atlas = spec.build_network(build_atlas_weights(regressions, spec), strict=False)
    inputs = build_random_inputs(40_960)
    with torch.no_grad():
        actual = atlas(inputs)[0, 0].sigmoid().numpy()
    log_coverage = compute_accessibility_features(inputs.accessibility[0, 0].numpy())
    for output_index, regression in enumerate(regressions):
        evidence = compute_motif_evidence(regression, inputs.sequence[0].numpy())
        expected = predict_probabilities(regression, evidence, log_coverage)
        np.testing.assert_allclose(actual[output_index], expected, rtol=1e-3)


def test_fit_on_sample_matches_scikit_learn_on_every_base(monkeypatch):
    monkeypatch.setattr("tfscale.training.regression.TILES_PER_STRATUM", 48)
    rng = np.random.default_rng(0)
    length = 200 * 2048
    sequence = rng.integers(1, 5, length, np.uint8)
    accessibility = np.repeat(rng.exponential(2, length // 64), 64).astype(np.float16)
    true_regression = build_random_regression(0)
    evidence = compute_motif_evidence(true_regression, sequence)
    log_coverage = compute_accessibility_features(accessibility)
    is_bound = rng.random(length) < predict_probabilities(true_regression, evidence, log_coverage)
    scored = IntervalSet.from_ranges((2048, length - 2048))

    def read_tracks(start, end):
        return {"sequence": sequence[start:end], "accessibility": accessibility[start:end]}

    labels = Labels(IntervalSet.from_mask(is_bound) & scored, scored)
    cell = CellData(labels, IntervalSet.from_ranges(), read_tracks)
    fitted_regression = fit_regression([cell], true_regression.motifs, true_regression.log_radius)

    interior = slice(Atlas.margin, -Atlas.margin)
    features = torch.cat([evidence[None], upsample_bins(log_coverage)]).T[interior].numpy()
    reference = LogisticRegression(max_iter=500).fit(features, is_bound[interior])
    expected = reference.predict_proba(features)[:, 1]
    actual = predict_probabilities(fitted_regression, evidence, log_coverage)[interior]
    assert np.corrcoef(actual, expected)[0, 1] > 0.98
    assert actual.sum() == pytest.approx(expected.sum(), rel=0.1)
