import numpy as np
import pytest
from toy_training import build_synthetic_cell

from tfscale.training.sampler import WindowSampler
from tfscale.training.settings import TrainingSettings, apply_recipe_defaults

SETTINGS = TrainingSettings(window=256, peak_share=0.4, accessibility_noise=0)


def test_windows_are_enriched_for_peaks_and_cover_both_strands_of_every_cell():
    cells = [
        build_synthetic_cell(500_000),
        build_synthetic_cell(500_000, background_accessibility=1000),
    ]
    batch = WindowSampler(cells, SETTINGS).sample_batch(4000, [0])
    is_bound = batch.labels == 1
    assert is_bound.any(1).mean() == pytest.approx(0.41, abs=0.04)
    assert (batch.accessibility.min(1) > 100).mean() == pytest.approx(0.5, abs=0.05)
    base_frequencies = np.bincount(batch.sequence[is_bound], minlength=5) / is_bound.sum()
    assert base_frequencies[[1, 4]] == pytest.approx([0.5, 0.5], abs=0.05)
    # The labels and the accessibility are reversed together.
    is_accessible = batch.accessibility > 5 * batch.accessibility.min(1, keepdims=True)
    assert (is_accessible == is_bound).all()


def test_batch_depends_only_on_seed_key():
    sampler = WindowSampler([build_synthetic_cell()], SETTINGS)
    expected = sampler.sample_batch(9, [0, 1]).sequence
    assert (sampler.sample_batch(9, [1, 1]).sequence != expected).any()
    assert (sampler.sample_batch(9, [0, 1]).sequence == expected).all()


def test_paper_recipe_samples_uniformly_and_scales_only_accessibility():
    cell = build_synthetic_cell(500_000, background_accessibility=3)
    values = apply_recipe_defaults({"recipe": "paper", "window": 256}, "leopard")
    batch = WindowSampler([cell], TrainingSettings(**values)).sample_batch(4000, [0])
    is_bound = batch.labels == 1
    assert is_bound.mean() == pytest.approx(40 / 9000, rel=0.3)
    assert (batch.sequence[is_bound] == 1).all()
    factors = batch.accessibility.min(1) / 3
    assert (factors.min(), factors.max()) == pytest.approx((0.9, 1.15), abs=0.005)
    background_difference = (batch.accessibility - batch.average)[~is_bound]
    np.testing.assert_allclose(background_difference, 2, atol=0.01)
