import numpy as np
import pytest
import torch

from tfscale.inference.device import Device
from tfscale.inference.ensemble import build_predictor, predict_ensemble_windows
from tfscale.models.base import ModelInputs
from tfscale.models.calibration import Calibration
from tfscale.models.registry import NetworkSpec

EXACT_DEVICE = Device.select_device(use_gpu=False, exact=True)
PADDING = 2000


def compute_weighted_window_mean(predictor, sequence):
    network = predictor.network
    padded = np.pad(sequence, PADDING)
    weighted_sums = np.zeros(len(padded))
    weight_sums = np.zeros(len(padded))
    weights = np.maximum(1 - np.abs(np.arange(-500, 501)) / network.output_radius, 0)
    stride = network.window_stride
    for center in range(PADDING - 4 * stride, PADDING + len(sequence) + 500, stride):
        window = slice(center - 500, center + 501)
        signal = predict_ensemble_windows([predictor], padded[None, window], output_index=0)[0]
        weighted_sums[window] += signal * weights
        weight_sums[window] += weights
    return weighted_sums[PADDING:-PADDING] / weight_sums[PADDING:-PADDING]


@pytest.mark.parametrize("length", [40, 1001, 3333])
def test_any_interval_matches_weighted_mean_of_contig_windows(length):
    torch.manual_seed(0)
    network = NetworkSpec.from_architecture("gnet").build_network()
    network.head.conv.weight.data.abs_()
    sequence = np.random.default_rng(0).integers(1, 5, length, np.uint8)
    sequence[1200:2600] = 0
    predictor = build_predictor(network, [Calibration()], EXACT_DEVICE)
    expected = compute_weighted_window_mean(predictor, sequence)
    expected[sequence == 0] = 0
    assert expected.std() > 0
    for start, end in ((0, length), (length // 3, length // 2), (length - 7, length)):
        context_start, context_end = network.get_context_range(start, end, length)
        inputs = ModelInputs(torch.from_numpy(sequence[None, context_start:context_end]))
        (actual,) = predictor.predict_tracks(
            inputs, start - context_start, end - context_start, [(0, 0)]
        )
        np.testing.assert_allclose(actual, expected[start:end], atol=1e-5)
