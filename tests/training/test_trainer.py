import pytest
import torch

from tfscale.training.trainer import WeightAverage


@pytest.mark.parametrize(("horizon_fraction", "expected"), [(0, 9), (1, 5)])
def test_weight_average_covers_parameters_and_float_buffers(horizon_fraction, expected):
    network = torch.nn.BatchNorm1d(1).requires_grad_(False)
    average = WeightAverage(network, horizon_fraction)
    for step_index, value in enumerate([2, 4, 9]):
        for tensor in (network.weight, network.running_mean, network.num_batches_tracked):
            tensor.fill_(value)
        average.update_average(step_index)
    assert average.module.weight.item() == pytest.approx(expected)
    assert average.module.running_mean.item() == pytest.approx(expected)
    assert average.module.num_batches_tracked.item() == 0
