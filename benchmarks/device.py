"""The networks alone on one device, from host memory to host memory. It needs no Ray and no files.

Prints each network's agreement with float32 on the CPU, and its rates of prediction and training.
"""

import argparse
import json
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from rates import measure_call_rate

from tfscale.inference.device import Device
from tfscale.inference.ensemble import (
    build_predictor,
    predict_ensemble_track,
    predict_ensemble_tracks,
)
from tfscale.inference.predictor import Predictor
from tfscale.models.calibration import Calibration
from tfscale.models.registry import NetworkSpec
from tfscale.training.batches import WindowBatch
from tfscale.training.settings import TrainingSettings
from tfscale.training.trainer import Trainer

# In bases.
SHARD_LENGTH = 1 << 21
FLANK_SIZE = 1600
COMPARED_LENGTH = 50_000

MIN_SECONDS = 2

type InputArrays = dict[str, np.ndarray]


class BenchmarkCase(NamedTuple):
    """The TFs and cells that are predicted, and the shape of a training batch."""

    tf_count: int
    cell_count: int
    batch_size: int
    window_length: int


CASE_BY_ARCHITECTURE = {
    "leopard": BenchmarkCase(tf_count=1, cell_count=1, batch_size=100, window_length=10_240),
    "atlas": BenchmarkCase(tf_count=10, cell_count=13, batch_size=32, window_length=1024),
    "gnet": BenchmarkCase(tf_count=1, cell_count=1, batch_size=500, window_length=1001),
}


def generate_inputs(spec: NetworkSpec, cell_count: int) -> InputArrays:
    """Return random inputs of one shard and its flanks, with position as the last axis."""
    rng = np.random.default_rng(0)
    length = SHARD_LENGTH + 2 * FLANK_SIZE
    inputs = {"sequence": rng.integers(1, 5, length, np.uint8)}
    if spec.accessibility:
        inputs["accessibility"] = rng.exponential(2, (cell_count, length)).astype(np.float32)
        inputs["average"] = inputs["accessibility"].mean(axis=0)
    return inputs


def build_seeded_predictor(spec: NetworkSpec, device: Device) -> Predictor:
    """Build a predictor whose random weights are the same on every call."""
    torch.manual_seed(0)
    return build_predictor(spec.build_network(), [Calibration()] * spec.outputs, device)


def predict_compared_range(predictor: Predictor, inputs: InputArrays) -> np.ndarray:
    """Return the first track's scores on the first COMPARED_LENGTH bases of `inputs`."""
    cropped_inputs = {name: array[..., :COMPARED_LENGTH] for name, array in inputs.items()}
    return predict_ensemble_track([predictor], cropped_inputs, 0, COMPARED_LENGTH)


def measure_prediction_rate(
    predictor: Predictor, inputs: InputArrays, case: BenchmarkCase
) -> float:
    """Return the megabases of track that are predicted per second."""
    requested_tracks = list(product(range(case.cell_count), range(case.tf_count)))
    end = FLANK_SIZE + SHARD_LENGTH

    def predict_shard() -> None:
        for _ in predict_ensemble_tracks([predictor], inputs, FLANK_SIZE, end, requested_tracks):
            pass

    shards_per_second = measure_call_rate(predict_shard, MIN_SECONDS)
    return shards_per_second * len(requested_tracks) * SHARD_LENGTH / 1e6


def measure_training_rate(
    spec: NetworkSpec, device: Device, inputs: InputArrays, case: BenchmarkCase
) -> float:
    """Return the windows that are trained on per second."""
    base_count = case.batch_size * case.window_length
    windows = {
        name: array.ravel()[:base_count].reshape(case.batch_size, case.window_length)
        for name, array in inputs.items()
    }
    labels = np.zeros((case.batch_size, case.tf_count, case.window_length), np.int8)
    batch = WindowBatch(labels, **windows)
    trainer = Trainer(spec, TrainingSettings(), device)

    def run_step() -> None:
        # Reading the loss waits for the GPU.
        trainer.train_step(batch, learning_rate=1e-3, step_index=0).item()

    return case.batch_size * measure_call_rate(run_step, MIN_SECONDS)


def measure_architecture(architecture: str, use_gpu: bool) -> dict[str, float]:
    """Return the error in each precision, and the rates in the default precision."""
    case = CASE_BY_ARCHITECTURE[architecture]
    spec = NetworkSpec.from_architecture(architecture, outputs=case.tf_count)
    inputs = generate_inputs(spec, case.cell_count)
    reference_device = Device.select_device(use_gpu=False, exact=True)
    expected = predict_compared_range(build_seeded_predictor(spec, reference_device), inputs)

    def measure_max_error(predictor: Predictor) -> float:
        return float(np.abs(predict_compared_range(predictor, inputs) - expected).max())

    # Selecting a GPU sets cuDNN's precision globally, so the default device is selected last.
    exact_device = Device.select_device(use_gpu, exact=True)
    exact_error = measure_max_error(build_seeded_predictor(spec, exact_device))
    device = Device.select_device(use_gpu, exact=False)
    predictor = build_seeded_predictor(spec, device)
    return {
        "largest difference, exact": exact_error,
        "largest difference, default": measure_max_error(predictor),
        "track Mb a second": measure_prediction_rate(predictor, inputs, case),
        "training windows a second": measure_training_rate(spec, device, inputs, case),
    }


def main() -> None:
    """Measure each architecture, and print the results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    use_gpu = parser.parse_args().gpu
    if use_gpu:
        # A worker has one thread.
        torch.set_num_threads(1)
    results = {
        architecture: measure_architecture(architecture, use_gpu)
        for architecture in CASE_BY_ARCHITECTURE
    }
    print(json.dumps({str(Device.select_device(use_gpu)): results}, indent=2))


if __name__ == "__main__":
    main()
