import numpy as np
import pytest
import torch

from tfscale.models.base import ModelInputs
from tfscale.models.gnet.network import apply_elu
from tfscale.models.registry import NetworkSpec
from tfscale.models.signal_network import compute_nucleotide_density
from tfscale.training.losses import compute_masked_squared_error


@pytest.mark.parametrize(
    ("architecture", "expected"), [("gnet", 140_992), ("fcnsignal", 124_544), ("bpnet", 119_233)]
)
def test_signal_network_has_published_parameter_count(architecture, expected):
    network = NetworkSpec.from_architecture(architecture).build_network()
    assert sum(parameter.numel() for parameter in network.parameters()) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"attention": "dual_external"},
        {"attention": "external"},
        {"attention": "self"},
        {"attention": "none"},
        {"gates": False},
        {"features": "one_hot"},
    ],
    ids=str,
)
def test_gnet_ablation_has_gradient_for_every_parameter(options):
    network = NetworkSpec.from_architecture("gnet", **options).build_network()
    sequences = torch.from_numpy(np.random.default_rng(0).integers(1, 5, (3, 1001), np.uint8))
    with torch.autocast("cpu", torch.bfloat16):
        signal = network(ModelInputs(sequences))
    assert signal.shape == (3, 1, 1, 1001)
    assert signal.dtype == torch.float32
    compute_masked_squared_error(signal, torch.ones(3, 1, 1, 1001)).backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


def test_elu_matches_pytorch_in_value_and_gradient():
    x = torch.linspace(-9, 9, 100, requires_grad=True)
    actual = apply_elu(x)
    expected = torch.nn.functional.elu(x, 0.1)
    torch.testing.assert_close(actual, expected)
    actual_gradient = torch.autograd.grad(actual.square().sum(), x)
    expected_gradient = torch.autograd.grad(expected.square().sum(), x)
    torch.testing.assert_close(actual_gradient, expected_gradient)


def test_nucleotide_density_is_prefix_frequency_and_zero_for_n():
    actual = compute_nucleotide_density(torch.tensor([[1, 1, 0, 2, 1, 4, 4]], dtype=torch.uint8))
    assert actual[0].tolist() == [1, 1, 0, 0.25, 0.6, 0.167, 0.286]
    assert (compute_nucleotide_density(torch.full((1, 1001), 4)) == 1).all()
