"""Guided backpropagation (Springenberg et al. 2015), as in the Leopard paper's Figure 2E."""

import copy
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from tfscale.models.base import ModelInputs, Network
from tfscale.models.calibration import Calibration

SEQUENCE_CHANNEL_COUNT = 4


class Saliency(NamedTuple):
    """For each base, the largest absolute gradient among the channels of each input."""

    sequence: np.ndarray
    accessibility: np.ndarray | None


def _clamp_gradient(module: nn.Module, grad_input: Any, grad_output: Any) -> tuple[Tensor]:
    return (grad_input[0].clamp(min=0),)


def build_guided_backprop_network(network: Network) -> Network:
    """Return a copy of `network` whose ReLUs backpropagate only positive gradients."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.ReLU):
            module.inplace = False
            module.register_full_backward_hook(_clamp_gradient)
    return network


def compute_saliency(
    network: Network,
    calibration: Calibration,
    inputs: ModelInputs,
    output_index: int,
    start: int,
    end: int,
) -> Saliency:
    """Compute the saliency of one output at positions `start` to `end` of one window of one cell.

    `Network.compute_gradient_magnitudes` describes the arguments.
    """
    magnitudes = network.compute_gradient_magnitudes(inputs, calibration, output_index, start, end)
    magnitude_array = magnitudes.cpu().numpy()
    sequence_saliency = magnitude_array[:, :SEQUENCE_CHANNEL_COUNT].max(1)
    accessibility_magnitudes = magnitude_array[:, SEQUENCE_CHANNEL_COUNT:]
    if not accessibility_magnitudes.size:
        return Saliency(sequence_saliency, None)
    return Saliency(sequence_saliency, accessibility_magnitudes.max(1))
