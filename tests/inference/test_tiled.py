from itertools import pairwise, product
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import build_random_inputs, build_random_leopard, get_first_window
from toy_architecture import ToyNetwork

from tfscale.inference import tiled
from tfscale.inference.device import Device
from tfscale.inference.ensemble import predict_ensemble_track
from tfscale.inference.tiled import TiledPredictor
from tfscale.models.calibration import Calibration

EXACT_DEVICE = Device.select_device(use_gpu=False, exact=True)
NETWORK = build_random_leopard()


def predict_in_intervals(predictor, inputs, split_positions=()):
    """Predict each interval between `split_positions` separately, and return [cell, position]."""
    length = inputs.sequence.shape[1]
    requested_tracks = [(cell_index, 0) for cell_index in range(inputs.cell_count)]
    segments = []
    for start, end in pairwise([0, *split_positions, length]):
        context_start, context_end = NETWORK.get_context_range(start, end, length)
        window = inputs.slice_positions(context_start, context_end)
        tracks = predictor.predict_tracks(
            window, start - context_start, end - context_start, requested_tracks
        )
        segments.append(torch.stack(list(tracks)))
    return torch.cat(segments, -1)


@pytest.mark.parametrize("length", [3, 600, 608, 640, 1216, 1217, 1900, 9001])
def test_any_tiles_and_intervals_match_one_pass_over_contig(length):
    rng = np.random.default_rng(length)
    inputs = build_random_inputs(length, cell_count=2)
    logits = NETWORK(NETWORK.pad_inputs(inputs))[0, :, 0, :length]
    expected = (logits * 2 - 1).sigmoid()
    for tile_size in (None, 1000):
        split_positions = np.unique(rng.integers(1, length, 4)).tolist()
        predictor = TiledPredictor(NETWORK, [Calibration(2, -1)], EXACT_DEVICE, tile_size)
        actual = predict_in_intervals(predictor, inputs, split_positions)
        torch.testing.assert_close(actual, expected, atol=2e-5, rtol=0)


def test_unknown_bases_are_zero_for_any_tile_size():
    inputs = build_random_inputs(8000)
    inputs.sequence[:, 2000:6000] = 0
    small_tile_predictor = TiledPredictor(NETWORK, [Calibration()], EXACT_DEVICE, tile_size=512)
    actual = predict_in_intervals(small_tile_predictor, inputs)
    assert ((actual == 0) == (inputs.sequence == 0)).all()
    expected = predict_in_intervals(TiledPredictor(NETWORK, [Calibration()], EXACT_DEVICE), inputs)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_ensemble_averages_probabilities():
    predictors = [
        TiledPredictor(build_random_leopard(seed), [Calibration()], EXACT_DEVICE) for seed in (0, 1)
    ]
    inputs = build_random_inputs(2000)
    actual = predict_ensemble_track(predictors, get_first_window(inputs), 0, 2000)
    tracks = [predict_in_intervals(predictor, inputs)[0] for predictor in predictors]
    np.testing.assert_allclose(actual, sum(tracks) / 2)


def test_many_outputs_are_computed_lazily_in_batches(monkeypatch):
    output_count = 2 * tiled.TRACK_BATCH_SIZE + 1
    spec = SimpleNamespace(outputs=output_count)
    network = ToyNetwork(spec).requires_grad_(False)
    inputs = build_random_inputs(512, cell_count=2)
    predictor = TiledPredictor(network, [Calibration()] * output_count, EXACT_DEVICE)
    allocate_track = Mock(wraps=torch.zeros)
    monkeypatch.setattr(tiled.torch, "zeros", allocate_track)
    requested_tracks = list(product(range(2), range(output_count)))

    tracks = predictor.predict_tracks(inputs, 0, 512, requested_tracks)
    first_track = next(tracks)
    assert allocate_track.call_count == tiled.TRACK_BATCH_SIZE
    expected = network(inputs)[0].flatten(0, 1).sigmoid() * (inputs.sequence[0] > 0)
    torch.testing.assert_close(torch.stack([first_track, *tracks]), expected)
