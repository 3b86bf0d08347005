from types import SimpleNamespace

import pytest
import torch
from helpers import build_random_inputs, build_random_leopard

from tfscale.models.leopard import fused_unet
from tfscale.models.leopard.fused_unet import PRIVATE_MKLDNN_OPERATORS, FusedUNet


def assert_inference_matches_forward(network):
    inputs = build_random_inputs(2048 + 32, window_count=3, cell_count=2)
    expected = network(inputs)[..., network.margin : -network.margin]
    assert expected.shape == (3, 2, 1, 864)
    assert expected.std() > 0.05
    actual = network.build_inference_function(torch.float32)(inputs)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_leopard_has_published_parameter_count():
    assert sum(parameter.numel() for parameter in build_random_leopard().parameters()) == 474_122


@pytest.mark.parametrize("use_onednn", [True, False], ids=["native kernels", "public kernels"])
@pytest.mark.parametrize("difference_channel", [True, False])
def test_fused_unet_matches_plain_network(monkeypatch, use_onednn, difference_channel):
    if not use_onednn:
        monkeypatch.setattr(fused_unet, "has_fused_kernels", lambda device: False)
    assert_inference_matches_forward(build_random_leopard(difference_channel=difference_channel))


@pytest.mark.skipif(not fused_unet.has_fused_kernels(torch.device("cpu")), reason="no oneDNN")
@pytest.mark.parametrize("missing_name", PRIVATE_MKLDNN_OPERATORS)
def test_fused_unet_uses_public_operators_if_private_one_is_missing(monkeypatch, missing_name):
    operators = {name: getattr(torch.ops.mkldnn, name) for name in PRIVATE_MKLDNN_OPERATORS}
    del operators[missing_name]
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    assert not fused_unet.has_fused_kernels(torch.device("cpu"))
    assert_inference_matches_forward(build_random_leopard())


def test_leopard_output_does_not_depend_on_inputs_beyond_margin():
    network = build_random_leopard()
    inputs = build_random_inputs(4096)
    margin = network.margin
    actual = network(inputs.slice_positions(1024, 3072))[..., margin:-margin]
    expected = network(inputs)[..., 1024 + margin : 3072 - margin]
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"accessibility": False, "difference_channel": False},
        {"architecture": "leopard-200bp"},
        {"architecture": "leopard-200bp", "tag_counts": True},
    ],
)
def test_leopard_variant_tile_matches_longer_window(options):
    network = build_random_leopard(**options)
    inputs = build_random_inputs(4096, cell_count=2)
    actual = network.build_inference_function(torch.float32)(inputs.slice_positions(1024, 3072))
    expected = network(inputs)[..., 1024 + network.margin : 3072 - network.margin]
    assert expected.std() > 0.003
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=0)


def test_200bp_head_pools_bin_centered_on_each_base():
    inputs = build_random_inputs(1024)
    base_logits = build_random_leopard()(inputs)[0, 0, 0, 400:600]
    expected = base_logits.exp().mean().log() + 0.5 * inputs.tags[0, 0, 400:600].mean().log1p()
    network = build_random_leopard(architecture="leopard-200bp", tag_counts=True)
    torch.testing.assert_close(network(inputs)[0, 0, 0, 500], expected)


def test_pad_channels_preserves_outputs():
    unet = build_random_leopard().unet
    features = torch.rand(2, 256, 6)
    padded_unet = unet.pad_channels(8).eval()
    assert padded_unet.down_blocks[1].first.conv.out_channels == 24
    actual = padded_unet(torch.nn.functional.pad(features, (0, 2)))
    torch.testing.assert_close(actual, unet(features), atol=1e-5, rtol=0)

    # FusedUNet pads the channels of the input itself.
    long_features = torch.rand(1, 2048, 6)
    actual = FusedUNet(padded_unet, torch.float32)(long_features, margin=608)
    torch.testing.assert_close(actual, unet(long_features)[..., 608:-608], atol=1e-4, rtol=0)
