"""Train in the test's own process, for tests of the models rather than of Ray."""

import pickle
import tempfile
from contextlib import contextmanager
from math import inf
from types import SimpleNamespace

import pyarrow as pa
import pytest

from tfscale.distributed import data_loader, train_worker, trainer
from tfscale.distributed.executor import Executor
from tfscale.distributed.resources import NodeGroup

SINGLE_WORKER_CONTEXT = SimpleNamespace(get_world_rank=lambda: 0, get_world_size=lambda: 1)


def _stream_training_batches(title, sampler_factory, label_shape, steps, rank, actor_count):
    batch_size, _, window_length = label_shape
    sampler_actor = data_loader.SamplerActor(sampler_factory, batch_size, rank)
    for step in steps:
        table = sampler_actor(pa.table({"block": [step]}))
        yield data_loader.decode_window_table(table, window_length)


def _run_training(executor, training_runs, allocation, concurrency):
    # Ray would pickle the runs to send them to the workers.
    for training_run in pickle.loads(pickle.dumps(training_runs)):
        with tempfile.TemporaryDirectory() as local_cache_directory:
            train_worker.train_from_checkpoint(
                training_run,
                allocation,
                send_event=lambda event: True,
                local_cache_directory=local_cache_directory,
            )


@contextmanager
def train_in_process():
    """Run the real worker code on one CPU, replacing only Ray's scheduling and transport."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Executor, "get_node_groups", lambda executor: [NodeGroup(1, 0, inf)])
        patch.setattr(Executor, "should_use_ray", lambda *arguments, **options: False)
        patch.setattr(trainer, "run_training", _run_training)
        patch.setattr(data_loader, "stream_training_batches", _stream_training_batches)
        patch.setattr(train_worker, "broadcast_from_rank_zero", lambda value: value)
        patch.setattr("ray.train.get_context", lambda: SINGLE_WORKER_CONTEXT)
        yield
