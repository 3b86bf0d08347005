import numpy as np
import pytest
import torch
from helpers import build_random_atlas, build_random_inputs, build_random_leopard, get_first_window

from tfscale.errors import InputError
from tfscale.inference.device import Device
from tfscale.inference.ensemble import build_predictor, predict_ensemble_track
from tfscale.models.calibration import Calibration


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"avx2": True, "avx512_f": True}, torch.float32),
        ({"avx512_bf16": True}, torch.bfloat16),
        ({"neon": True, "bf16": False}, torch.float32),
        ({"neon": True, "bf16": True}, torch.bfloat16),
    ],
)
def test_select_device_uses_bfloat16_only_if_cpu_supports_it(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert Device.select_device(use_gpu=False).dtype == expected
    assert Device.select_device(use_gpu=False, exact=True).dtype == torch.float32


def test_select_device_rejects_missing_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="GPU was asked for"):
        Device.select_device(use_gpu=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-4), (False, 0.05)])
@pytest.mark.parametrize("build_network", [build_random_leopard, build_random_atlas])
def test_gpu_prediction_matches_cpu(build_network, exact, tolerance):
    arrays = get_first_window(build_random_inputs(50_000, cell_count=2))

    def predict_on_device(device):
        network = build_network()
        predictor = build_predictor(network, [Calibration()] * network.output_count, device)
        return predict_ensemble_track([predictor], arrays, 0, 50_000)

    expected = predict_on_device(Device.select_device(use_gpu=False, exact=True))
    actual = predict_on_device(Device.select_device(use_gpu=True, exact=exact))
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)
