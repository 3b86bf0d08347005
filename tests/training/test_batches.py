import numpy as np
import pytest
from toy_training import build_synthetic_cell

from tfscale.training.batches import NOISE_STRIDE
from tfscale.training.sampler import WindowSampler
from tfscale.training.settings import TrainingSettings


def sample_batch(**overrides):
    settings = TrainingSettings(window=256, **overrides)
    return WindowSampler([build_synthetic_cell()], settings).sample_batch(200, [0])


def test_background_shuffle_preserves_composition_and_bound_and_unknown_bases():
    batch = sample_batch(peak_share=0.5, swapped_share=0)
    batch.sequence[:, :10] = 0
    original = batch.sequence.copy()
    batch.shuffle_background_blocks(0.2, np.random.default_rng(0))
    is_changed = batch.sequence != original
    is_fixed = (batch.labels == 1) | (original == 0)
    assert not is_changed[is_fixed].any()
    assert is_changed[~is_fixed].mean() == pytest.approx(0.1, abs=0.025)
    assert (np.bincount(batch.sequence.ravel()) == np.bincount(original.ravel())).all()


def test_multiplicative_noise_is_smooth_and_equal_for_cell_and_average():
    batch = sample_batch(accessibility_noise=0)
    original = batch.accessibility.astype(float)
    batch.add_multiplicative_noise(0.3, np.random.default_rng(0))
    np.testing.assert_allclose(batch.accessibility / original, batch.average, rtol=2e-3)
    log_factors = np.log(batch.average.astype(float))
    assert log_factors[:, ::NOISE_STRIDE].std() == pytest.approx(0.3, abs=0.02)
    assert np.diff(log_factors).std() < 0.02
