import numpy as np
import pytest
import torch

from tfscale.models.registry import NetworkSpec
from tfscale.training.tasks import BINDING_TASK, SIGNAL_TASK, get_task


@pytest.mark.parametrize(
    ("architecture", "expected"), [("atlas", BINDING_TASK), ("bpnet", SIGNAL_TASK)]
)
def test_get_task_follows_architecture(architecture, expected):
    assert get_task(NetworkSpec.from_architecture(architecture)) is expected


def test_binding_loss_ignores_masked_bases():
    logits = torch.tensor([0.0, 5.0, 0.0], requires_grad=True)
    loss = BINDING_TASK.compute_loss(logits, torch.tensor([1, -1, 0], dtype=torch.int8))
    loss.backward()
    assert loss.item() == pytest.approx(0.693147)
    assert logits.grad.tolist() == [-0.25, 0, 0.25]


def test_signal_loss_ignores_masked_bases():
    loss = SIGNAL_TASK.compute_loss(torch.tensor([1.0, 9, 0.5]), torch.tensor([0, -1, 0.5]))
    assert loss == 0.5


def test_only_signal_task_log_transforms_target():
    signal = np.float32([-1, 9, 99])
    np.testing.assert_array_equal(BINDING_TASK.transform_target(signal), signal)
    np.testing.assert_allclose(SIGNAL_TASK.transform_target(signal), [0, 1, 2], rtol=1e-6)
