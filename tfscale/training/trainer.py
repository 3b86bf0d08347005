"""One worker's network, optimizer and weight average, and the collectives between workers."""

from collections import defaultdict, deque
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tfscale.inference.device import Device
from tfscale.models.base import ModelInputs, Network
from tfscale.models.registry import NetworkSpec
from tfscale.training.batches import WindowBatch
from tfscale.training.settings import TrainingSettings
from tfscale.training.state import NamedArrays
from tfscale.training.tasks import get_task


def get_world_size() -> int:
    """Return the number of workers, which is 1 without a process group."""
    return dist.get_world_size() if dist.is_initialized() else 1


def all_reduce_mean(values: Tensor) -> Tensor:
    """Replace `values` with their mean over the workers, and return them."""
    if get_world_size() > 1:
        dist.all_reduce(values)
        values /= get_world_size()
    return values


def all_reduce_sum(values: np.ndarray, device: Device) -> np.ndarray:
    """Return the sum of `values` over the workers. `values` may be overwritten."""
    total = torch.from_numpy(values).to(device.torch_device)
    if get_world_size() > 1:
        dist.all_reduce(total)
    return total.cpu().numpy()


def wait_for_workers(device: Device) -> None:
    """Block until every worker has called this function."""
    all_reduce_sum(np.zeros(1), device)


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    """List the floating-point parameters and persistent buffers, sharing their memory."""
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


class WeightAverage(AveragedModel):
    """An exponential moving average of `network` whose horizon grows with the step count.

    Args:
        network: The network whose floating-point parameters and buffers are averaged.
        horizon_fraction: The horizon as a fraction of the steps so far. With 0, the average is
            always the latest weights.
    """

    module: Network

    def __init__(self, network: Network, horizon_fraction: float) -> None:
        super().__init__(network, use_buffers=True)
        self.module.eval().requires_grad_(False)
        self.horizon_fraction = horizon_fraction
        self.live_tensors = _list_float_tensors(network)
        self.averaged_tensors = _list_float_tensors(self.module)

    def update_average(self, step_index: int) -> None:
        """Add the network's weights after the step `step_index` to the average."""
        # A float32 weight is recovered exactly from the decay, which is a float64.
        update_weight = float(np.float32(1 / (1 + self.horizon_fraction * step_index)))
        average_function = get_ema_multi_avg_fn(decay=1 - update_weight)
        # `update_parameters` would block on the GPU at every step, to transfer its step counter.
        average_function(self.averaged_tensors, self.live_tensors, step_index)


class Trainer:
    """Trains one network, in step with the other workers of any process group.

    Args:
        spec: The network to create.
        settings: The hyperparameters.
        device: This worker's device.
        initial_weights: The weights that do not start at random, by stored name.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        settings: TrainingSettings,
        device: Device,
        initial_weights: NamedArrays | None = None,
    ) -> None:
        recipe = settings.resolved_recipe
        self.device = device
        self.seed = settings.seed
        self.task = get_task(spec)
        self.recent_inputs: deque[ModelInputs] = deque(maxlen=recipe.batch_norm_batch_count)

        torch.manual_seed(settings.seed)
        network = spec.build_network(initial_weights, strict=False)
        self.model: Network = network.to(device.torch_device, memory_format=torch.channels_last)
        self.weight_average = WeightAverage(self.model, recipe.ema_horizon_fraction)
        self.ema_model = self.weight_average.module

        decayed, undecayed = self.model.split_parameters_by_weight_decay()
        parameter_groups: list[dict[str, Any]] = [
            {"params": decayed},
            {"params": undecayed, "weight_decay": 0},
        ]
        self.optimizer = torch.optim.Adam(
            parameter_groups,
            betas=(settings.beta1, settings.beta2),
            weight_decay=settings.weight_decay,
            decoupled_weight_decay=recipe.decoupled_weight_decay,
            fused=True,
        )
        self.distributed_model: nn.Module = self.model
        if get_world_size() > 1:
            self.distributed_model = DistributedDataParallel(
                self.model, forward_sync_buffers=False, gradient_as_bucket_view=True
            )

    def train_step(self, batch: WindowBatch, learning_rate: float, step_index: int) -> Tensor:
        """Take one optimizer step on `batch`, and return its loss without blocking on the GPU."""
        torch_device = self.device.torch_device
        rank = dist.get_rank() if get_world_size() > 1 else 0
        # With this seed, dropout is the same in a resumed run, and differs between workers.
        torch.manual_seed(hash((self.seed, step_index, rank)))
        labels = torch.from_numpy(batch.labels).to(torch_device, non_blocking=True)
        inputs = ModelInputs.from_arrays(torch_device, batch.input_arrays)
        use_autocast = self.device.dtype == torch.bfloat16
        with torch.autocast(torch_device.type, torch.bfloat16, enabled=use_autocast):
            outputs = self.distributed_model(inputs)
        self.recent_inputs.append(inputs)
        loss = self.task.compute_loss(outputs, labels.view(outputs.shape))
        self.optimizer.zero_grad()
        loss.backward()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        self.weight_average.update_average(step_index)
        return loss.detach()

    @torch.no_grad()
    def recompute_batch_norm_statistics(self) -> None:
        """Recompute the averaged network's batch norm statistics on the most recent batches.

        Statistics that were collected with dropout do not match a network that runs without it.
        """
        self.ema_model.train()
        for batch_count, inputs in enumerate(self.recent_inputs, 1):
            for module in self.ema_model.modules():
                if isinstance(module, nn.Dropout):
                    module.eval()
                elif isinstance(module, nn.BatchNorm2d):
                    module.momentum = 1 / batch_count
            self.ema_model(inputs)
        self.ema_model.eval()

    def synchronize_buffers(self) -> None:
        """Average the batch norm statistics over the workers, which share only gradients."""
        for buffer in (*self.model.buffers(), *self.ema_model.buffers()):
            if buffer.is_floating_point():
                all_reduce_mean(buffer)

    def verify_weights_synchronized(self) -> None:
        """Raise RuntimeError on every worker if any worker's weights differ from rank 0's."""
        if get_world_size() == 1:
            return
        tensors = (*self.weight_average.live_tensors, *self.weight_average.averaged_tensors)
        local_weights = torch.cat([tensor.flatten() for tensor in tensors])
        reference_weights = local_weights.clone()
        dist.broadcast(reference_weights, 0)
        mismatch_count = (reference_weights != local_weights).sum()
        if all_reduce_mean(mismatch_count.float()):
            raise RuntimeError("the training workers' weights differ")

    def get_state(self) -> dict[str, NamedArrays]:
        """Return a copy of the weights, their average, and the optimizer's state."""
        optimizer_arrays = {}
        for index, parameter_state in self.optimizer.state_dict()["state"].items():
            for name, tensor in parameter_state.items():
                optimizer_arrays[f"{index}/{name}"] = tensor.detach().cpu().numpy().copy()
        return {
            "live": self.model.export_weights(),
            "averaged": self.ema_model.export_weights(),
            "moments": optimizer_arrays,
        }

    def load_state(self, state: dict[str, NamedArrays]) -> None:
        """Restore the result of `get_state`."""
        self.model.load_weights(state["live"])
        self.ema_model.load_weights(state["averaged"])
        parameters = []
        for group in self.optimizer.param_groups:
            parameters += group["params"]
        optimizer_state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, array in state["moments"].items():
            index_text, _, name = key.partition("/")
            index = int(index_text)
            tensor = torch.tensor(array)
            if tensor.ndim:
                # The fused optimizer needs each moment in the memory layout of its parameter.
                tensor = torch.empty_like(parameters[index]).copy_(tensor)
            optimizer_state[index][name] = tensor
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": optimizer_state})
