import numpy as np
import torch
from helpers import build_random_inputs, build_random_leopard

from tfscale.interpret.saliency import build_guided_backprop_network, compute_saliency
from tfscale.models.calibration import Calibration


def test_guided_relu_passes_only_positive_gradients_of_active_units():
    x = torch.tensor([1.0, 1.0, -1.0], requires_grad=True)
    network = build_guided_backprop_network(torch.nn.Sequential(torch.nn.ReLU(inplace=True)))
    network(x).backward(torch.tensor([2.0, -2, 2]))
    assert x.grad.tolist() == [2, 0, 0]


def test_guided_saliency_differs_from_plain_gradient_and_does_not_modify_network():
    network = build_random_leopard()
    arguments = (Calibration(), build_random_inputs(1500), 0, 700, 800)
    plain_saliency = compute_saliency(network, *arguments)
    guided_saliency = compute_saliency(build_guided_backprop_network(network), *arguments)
    np.testing.assert_array_equal(compute_saliency(network, *arguments), plain_saliency)
    assert guided_saliency.sequence.shape == (100,)
    assert not np.allclose(guided_saliency.sequence, plain_saliency.sequence)
