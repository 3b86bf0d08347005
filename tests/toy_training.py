"""Training on arrays in memory, with no store and no Ray."""

import numpy as np
import pytest
import torch

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.labels import Labels
from tfscale.inference.device import Device
from tfscale.models.registry import NetworkSpec
from tfscale.store.checkpoints import write_checkpoint
from tfscale.training.batches import CellData
from tfscale.training.loop import run_training_loop
from tfscale.training.sampler import WindowSampler
from tfscale.training.settings import TrainingSettings
from tfscale.training.state import TrainingState
from tfscale.training.trainer import Trainer
from tfscale.training.validators import TileValidator, select_validation_tiles


def build_synthetic_cell(length=30_000, background_accessibility=1.0):
    """Build a cell whose bound bases are all A, with ten times the background accessibility."""
    peak_starts = np.arange(5000, length - 5000, 9000)
    peaks = IntervalSet.from_arrays(peak_starts, peak_starts + 40)
    is_bound = peaks.to_mask(0, length)
    background_sequence = np.random.default_rng(0).integers(2, 4, length)
    tracks = {
        "sequence": np.where(is_bound, 1, background_sequence).astype(np.uint8),
        "accessibility": np.where(is_bound, 10, 1) * background_accessibility,
        "average": np.ones(length),
    }
    scored = IntervalSet.from_ranges((4000, length - 4000))
    labels = Labels.from_peaks(peaks, IntervalSet.from_ranges(), scored)
    open_chromatin = IntervalSet.from_arrays(peak_starts + 3000, peak_starts + 3200)

    def read_tracks(start, end):
        return {name: track[start:end] for name, track in tracks.items()}

    return CellData(labels, open_chromatin, read_tracks)


def build_training_run(state=None, rank=0, **overrides):
    """Return a Leopard trainer, and the iterator of the states that training it yields."""
    settings = TrainingSettings(**{"window": 64, "batch_size": 4, "validations": 2} | overrides)
    state = state or TrainingState()
    cells = [build_synthetic_cell()]
    sampler = WindowSampler(cells, settings)
    max_steps = settings.max_steps or 10**6
    batches = (
        sampler.sample_batch(settings.batch_size, [rank, step])
        for step in range(state.step, max_steps)
    )
    trainer = Trainer(NetworkSpec(), settings, Device.select_device(use_gpu=False))
    validator = TileValidator(cells, select_validation_tiles(cells, 1), trainer.model.margin)
    return trainer, run_training_loop(trainer, batches, validator, settings, max_steps, state)


def run_ddp_worker(rank, output_directory):
    """Train as one of two workers, and write the final state to a directory named `rank`."""
    torch.set_num_threads(1)
    init_method = f"file://{output_directory}/rendezvous"
    torch.distributed.init_process_group("gloo", init_method, world_size=2, rank=rank)
    trainer, states = build_training_run(rank=rank, max_steps=16)
    *_, final_state = states
    write_checkpoint(f"{output_directory}/{rank}", final_state)

    next(trainer.model.parameters()).data += rank
    with pytest.raises(RuntimeError, match="weights differ"):
        trainer.verify_weights_synchronized()
    torch.distributed.destroy_process_group()
