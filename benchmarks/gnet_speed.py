"""GNet's windows per second, beside the same network in plain float32 PyTorch, on all cores."""

import json
import multiprocessing
import os
from functools import partial

import numpy as np
import torch
from rates import measure_call_rate
from torch import Tensor, nn
from torch.nn import functional

from tfscale.distributed.resources import MALLOC_ENVIRONMENT
from tfscale.genome.signal_windows import SIGNAL_WINDOW_LENGTH
from tfscale.inference.device import Device
from tfscale.inference.sliding_window import SlidingWindowPredictor
from tfscale.models.registry import NetworkSpec
from tfscale.training.batches import WindowBatch
from tfscale.training.settings import TrainingSettings
from tfscale.training.trainer import Trainer

BATCH_SIZE_BY_MODE = {"predict": 64, "train": 500}
MIN_SECONDS = 6

FEATURE_COUNT = 8
CHANNEL_COUNT = 64
POOL_SIZE = 4
ELU_ALPHA = 0.1


def apply_gate(closed_value: Tensor, open_value: Tensor, gate_logits: Tensor) -> Tensor:
    """Interpolate from `closed_value` to `open_value` by the sigmoid of `gate_logits`."""
    gate = gate_logits.sigmoid()
    return (1 - gate) * closed_value + gate * open_value


def build_decoder_block(out_channels: int) -> nn.Module:
    """Build a block of batch norm, ReLU and convolution."""
    return nn.Sequential(
        nn.BatchNorm1d(CHANNEL_COUNT),
        nn.ReLU(),
        nn.Conv1d(CHANNEL_COUNT, out_channels, 3, padding=1, bias=False),
    )


class PlainGNet(nn.Module):
    """GNet as the paper describes it, with precomputed features as its input."""

    def __init__(self) -> None:
        super().__init__()
        self.input_conv = nn.Conv1d(FEATURE_COUNT, 2 * CHANNEL_COUNT, 16)
        self.encoder_convs = nn.ModuleList(
            nn.Conv1d(CHANNEL_COUNT, CHANNEL_COUNT, kernel_size, padding="same")
            for kernel_size in (5, 3)
        )
        self.forward_gru = nn.GRU(CHANNEL_COUNT, CHANNEL_COUNT, batch_first=True)
        self.reverse_gru = nn.GRU(CHANNEL_COUNT, CHANNEL_COUNT, batch_first=True)
        self.value_projection = nn.Linear(CHANNEL_COUNT, CHANNEL_COUNT, bias=False)
        self.dropout = nn.Dropout(0.2)
        self.decoder_blocks = nn.ModuleList(build_decoder_block(CHANNEL_COUNT) for _ in range(3))
        self.output_block = build_decoder_block(1)

    def forward(self, features: Tensor) -> Tensor:
        """Map features [window, feature, position] to signal [window, 1, position]."""
        skips = self._encode_features(features)
        skips[-1] = self._apply_bottleneck(skips[-1])
        hidden = skips[-1].mean(dim=2, keepdim=True)
        for block, skip in zip(self.decoder_blocks, reversed(skips), strict=True):
            hidden = block(functional.interpolate(hidden, skip.shape[2], mode="linear") + skip)
        return self.output_block(functional.interpolate(hidden, features.shape[2], mode="linear"))

    def _encode_features(self, features: Tensor) -> list[Tensor]:
        """Return each encoder level's output [window, channel, position], finest first."""
        activations = functional.elu(self.input_conv(features), ELU_ALPHA)
        first_half, second_half = activations.chunk(2, dim=1)
        levels = [self._apply_pooling(apply_gate(first_half, second_half, first_half))]
        for conv in self.encoder_convs:
            activations = functional.elu(conv(levels[-1]), ELU_ALPHA)
            levels.append(self._apply_pooling(apply_gate(levels[-1], activations, activations)))
        return levels

    def _apply_pooling(self, hidden: Tensor) -> Tensor:
        return self.dropout(functional.max_pool1d(hidden, POOL_SIZE))

    def _apply_bottleneck(self, hidden: Tensor) -> Tensor:
        """Apply the GRUs and the attention to `hidden` [window, channel, position]."""
        hidden = hidden.mT
        forward_states, _ = self.forward_gru(hidden)
        reverse_states, _ = self.reverse_gru(hidden.flip(1))
        hidden = apply_gate(reverse_states.flip(1), forward_states, forward_states)
        attention = (hidden.mT @ hidden).softmax(dim=1)
        attention = attention / attention.sum(dim=2, keepdim=True)
        return self.dropout(self.value_projection(hidden @ attention)).mT


def measure_plain_rate(mode: str) -> float:
    """Return the windows per second of `PlainGNet` on all cores. `mode` is "predict" or "train"."""
    batch_size = BATCH_SIZE_BY_MODE[mode]
    network = PlainGNet().train(mode == "train")
    features = torch.rand(batch_size, FEATURE_COUNT, SIGNAL_WINDOW_LENGTH)
    optimizer = torch.optim.Adam(network.parameters())

    def train_batch() -> None:
        optimizer.zero_grad()
        network(features).square().mean().backward()
        optimizer.step()

    @torch.inference_mode()
    def predict_batch() -> None:
        network(features)

    run_batch = train_batch if mode == "train" else predict_batch
    return batch_size * measure_call_rate(run_batch, MIN_SECONDS)


def measure_worker_rate(mode: str) -> float:
    """Return the windows per second of tfscale's GNet on one core, starting from base codes.

    This is the work of one prediction actor, or of one trial of a hyperparameter search.
    """
    torch.set_num_threads(1)
    batch_size = BATCH_SIZE_BY_MODE[mode]
    spec = NetworkSpec.from_architecture("gnet")
    device = Device.select_device(use_gpu=False)
    rng = np.random.default_rng(0)
    sequences = rng.integers(1, 5, (batch_size, SIGNAL_WINDOW_LENGTH), np.uint8)
    if mode == "predict":
        predictor = SlidingWindowPredictor(spec.build_network(), calibrations=[], device=device)
        run_batch = partial(predictor.predict_windows, torch.from_numpy(sequences))
    else:
        trainer = Trainer(spec, TrainingSettings(), device)
        batch = WindowBatch(np.zeros(sequences.shape, np.float16), sequences)
        run_batch = partial(trainer.train_step, batch, learning_rate=1e-3, step_index=0)
    return batch_size * measure_call_rate(run_batch, MIN_SECONDS)


def main() -> None:
    """Measure prediction and training, and print the rates as JSON."""
    # tfscale starts its workers with these variables.
    os.environ.update(MALLOC_ENVIRONMENT)
    core_count = len(os.sched_getaffinity(0))
    results = {}
    for mode in BATCH_SIZE_BY_MODE:
        plain_rate = measure_plain_rate(mode)
        with multiprocessing.get_context("spawn").Pool(core_count) as pool:
            tfscale_rate = sum(pool.map(measure_worker_rate, [mode] * core_count, chunksize=1))
        results[mode] = {
            "plain": plain_rate,
            "tfscale": tfscale_rate,
            "ratio": tfscale_rate / plain_rate,
        }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
