"""A property test of tiled prediction."""

import numpy as np
import torch
from helpers import build_random_atlas, build_random_inputs, build_random_leopard, get_first_window
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import DETERMINISTIC_SETTINGS

from tfscale.genome.assembly import CONTIG_PADDING
from tfscale.inference.device import Device
from tfscale.inference.ensemble import build_predictor, predict_ensemble_track
from tfscale.models.calibration import Calibration


@settings(DETERMINISTIC_SETTINGS, max_examples=30)
@given(
    build_network=st.sampled_from([build_random_leopard, build_random_atlas]),
    contig_length=st.integers(1, 5000),
    tile_size=st.integers(32, 3000),
    endpoint_fractions=st.tuples(st.floats(0, 1), st.floats(0, 1)),
)
def test_tiled_prediction_of_any_range_matches_forward_pass_on_contig(
    build_network, contig_length, tile_size, endpoint_fractions
):
    network = build_network()
    inputs = build_random_inputs(contig_length)
    start = int(min(endpoint_fractions) * (contig_length - 1))
    end = int(max(endpoint_fractions) * (contig_length - 1)) + 1
    device = Device.select_device(use_gpu=False, exact=True)
    predictor = build_predictor(network, [Calibration()] * 3, device, tile_size)

    if network.can_concatenate_windows:
        # Such a network reads the empty bases around a contig.
        padding = (CONTIG_PADDING, CONTIG_PADDING)
        inputs = inputs.map_tensors(lambda tensor: torch.nn.functional.pad(tensor, padding))
        start += CONTIG_PADDING
        end += CONTIG_PADDING

    context_start, context_end = network.get_context_range(start, end, contig_length)
    window = get_first_window(inputs.slice_positions(context_start, context_end))
    actual = predict_ensemble_track([predictor], window, start - context_start, end - context_start)
    expected = torch.sigmoid(network(network.pad_inputs(inputs)))[0, 0, 0, start:end]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
