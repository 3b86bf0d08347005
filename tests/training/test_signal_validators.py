"""A signal model's stated precision is that of whole regions, and not of the sampled tiles."""

import numpy as np
import pytest
import torch

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.labels import Labels
from tfscale.metrics.site_curve import select_operating_point
from tfscale.training import signal_validators
from tfscale.training.batches import SignalCellData
from tfscale.training.signal_validators import SignalSiteValidator, compute_peak_rate

TILE_SIZE = 256
TILE_COUNT = 8000
PEAK_COUNT = 100


class PassthroughSiteValidator(SignalSiteValidator):
    """Uses the track that is read as the sequence as the network's output."""

    tile_size = TILE_SIZE

    def _build_tile_scorer(self, network, device):
        return lambda batch: torch.tensor(batch.sequence[:, None, self.margin : -self.margin])


def measure_precision_error(seed, relative_peak_rate=1):
    """Return the stated precision minus the true one, with one candidate site in each tile."""
    rng = np.random.default_rng(seed)
    summits = (np.arange(TILE_COUNT) + 4) * TILE_SIZE + TILE_SIZE // 2
    is_peak = rng.permutation(TILE_COUNT) < PEAK_COUNT
    summit_scores = np.exp(0.3 * rng.normal(np.where(is_peak, 0, -3), 1))
    track = np.zeros((TILE_COUNT + 8) * TILE_SIZE, np.float32)
    track[summits] = summit_scores
    peaks = IntervalSet.from_arrays(summits[is_peak] - 50, summits[is_peak] + 50)
    labels = Labels(peaks, IntervalSet.from_ranges((4 * TILE_SIZE, len(track) - 4 * TILE_SIZE)))
    cell = SignalCellData(
        labels=labels,
        open_chromatin=IntervalSet.from_ranges(),
        read_tracks=lambda start, end: {"sequence": track[start:end]},
        negative_centers=IntervalSet.from_ranges(),
        smooths_peaks=False,
        site_labels=labels,
        peak_fraction=1,
    )

    genome_peak_rate = relative_peak_rate * compute_peak_rate([cell])
    validator = PassthroughSiteValidator([cell], slice(None), genome_peak_rate)
    statistics = validator.accumulate_statistics(network=None, device=None, include_sites=True)
    (result,) = validator.summarize_statistics(statistics)
    operating_point = select_operating_point(result.site_curve, None)

    is_called = summit_scores >= operating_point.threshold
    weights = np.where(is_peak, relative_peak_rate, 1)
    true_precision = np.average(is_peak[is_called], weights=weights[is_called])
    return operating_point.precision - true_precision


@pytest.mark.parametrize("relative_peak_rate", [1, 0.3])
def test_precision_is_exact_at_genome_peak_rate_when_every_tile_is_scored(
    monkeypatch, relative_peak_rate
):
    monkeypatch.setattr(signal_validators, "MIN_TILES_PER_STRATUM", TILE_COUNT)
    monkeypatch.setattr(signal_validators, "MAX_TILES_PER_STRATUM", TILE_COUNT)
    assert measure_precision_error(0, relative_peak_rate) == pytest.approx(0, abs=1e-9)


def test_precision_from_sampled_background_is_unbiased():
    errors = [measure_precision_error(seed) for seed in range(10)]
    assert abs(np.mean(errors)) < 0.05
    assert np.abs(errors).max() < 0.15
