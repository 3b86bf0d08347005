import os

import numpy as np
import pytest
import torch

from tfscale.errors import InputError
from tfscale.formats.weight_files import read_pytorch_arrays


class ExecutablePayload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.fixture(params=[True, False], ids=["zip", "legacy"])
def save_checkpoint(request, tmp_path, monkeypatch):
    def save_value(value):
        torch.save(value, "a.pth", _use_new_zipfile_serialization=request.param)
        return "a.pth"

    monkeypatch.chdir(tmp_path)
    return save_value


def test_checkpoint_tensors_and_views_round_trip(save_checkpoint):
    matrix = torch.arange(12.0).view(3, 4)
    views = {"transposed": matrix.T, "sliced": matrix[1:, 1::2]}
    state_dict = torch.nn.BatchNorm1d(2).state_dict() | views
    for checkpoint in (state_dict, {"model_state_dict": state_dict, "epoch": 3}):
        actual = read_pytorch_arrays(save_checkpoint(checkpoint))
        assert list(actual) == list(state_dict)
        for name, expected in state_dict.items():
            np.testing.assert_array_equal(actual[name], expected.numpy(), strict=True)


def test_checkpoint_with_code_is_rejected_without_execution(save_checkpoint):
    path = save_checkpoint({"model_state_dict": ExecutablePayload()})
    with pytest.raises(InputError, match="never run"):
        read_pytorch_arrays(path)
    assert not os.path.exists("executed")


@pytest.mark.parametrize("missing_byte_count", [1, 4, 500, 4100])
def test_truncated_checkpoint_raises_input_error(save_checkpoint, missing_byte_count):
    path = save_checkpoint({"weight": torch.ones(1000)})
    os.truncate(path, os.path.getsize(path) - missing_byte_count)
    with pytest.raises(InputError, match=": truncated"):
        read_pytorch_arrays(path)
