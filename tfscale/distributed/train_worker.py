"""Configure one Ray Train run, and define the function that each of its workers executes.

When a worker or node is lost, Ray Train restarts all of the run's workers, up to the limit in
`build_failure_config`. They then continue from the last checkpoint, in `resume_from_checkpoint`.
"""

import os
import time
import uuid
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow.fs
import ray
import ray.train
import torch
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer

from tfscale import filesystem
from tfscale.distributed import data_loader, ray_compat
from tfscale.distributed.resources import WorkerAllocation
from tfscale.distributed.train_protocol import (
    EventCallback,
    RegressionTaskProtocol,
    TrainingProgressEvent,
    TrainingRunProtocol,
)
from tfscale.distributed.worker_errors import (
    TRAINING_MEMORY_SETTINGS,
    convert_worker_error,
    is_transient_error,
)
from tfscale.inference.device import Device
from tfscale.models.regression import RegressionParameters
from tfscale.store.checkpoints import read_checkpoint, write_checkpoint
from tfscale.training.batches import WindowBatch
from tfscale.training.loop import run_training_loop
from tfscale.training.state import TrainingState
from tfscale.training.trainer import Trainer, wait_for_workers

MAX_CLUSTER_RESTARTS = 10
# A local cluster cannot lose a node, so a worker that dies repeatedly is out of memory.
MAX_LOCAL_RESTARTS = 2
PROGRESS_INTERVAL_SECONDS = 1.0


def run_torch_trainer(
    training_run: TrainingRunProtocol,
    allocation: WorkerAllocation,
    local_cluster_directory: str | None,
    send_event: EventCallback,
) -> None:
    """Execute `training_run` with Ray Train, and block until it ends.

    Args:
        training_run: The network to train.
        allocation: The number of workers and the resources of each.
        local_cluster_directory: The local cluster's private directory, or None on a shared cluster.
        send_event: Sends the workers' events to the driver.
    """
    attempt_id = uuid.uuid4().hex[:8]
    checkpoint_directory = training_run.checkpoint_directory
    storage_handler = pyarrow.fs.FSSpecHandler(filesystem.get_filesystem(checkpoint_directory))
    alphanumeric_title = "".join(filter(str.isalnum, training_run.title))
    run_config = ray.train.RunConfig(
        # Ray Train resumes any run that has the same name, so the name is unique. tfscale resumes
        # from its own checkpoint, whose directory name identifies the inputs and settings.
        name=f"{alphanumeric_title}-{attempt_id}",
        storage_path=checkpoint_directory.removeprefix(filesystem.S3_PREFIX),
        storage_filesystem=pyarrow.fs.PyFileSystem(storage_handler),
        failure_config=build_failure_config(is_local_cluster=local_cluster_directory is not None),
    )
    torch_trainer = TorchTrainer(
        lambda: run_training_worker(training_run, allocation, send_event, attempt_id),
        torch_config=_build_torch_config(allocation, local_cluster_directory),
        scaling_config=_build_scaling_config(allocation),
        run_config=run_config,
    )
    torch_trainer.fit()


def build_failure_config(is_local_cluster: bool) -> ray.train.FailureConfig:
    """Return the retry policy for a lost or failed training worker.

    After each failure, Ray Train restarts the run's workers and calls `run_training_worker` again.
    """
    max_restarts = MAX_LOCAL_RESTARTS if is_local_cluster else MAX_CLUSTER_RESTARTS
    return ray.train.FailureConfig(max_failures=max_restarts)


def _build_torch_config(
    allocation: WorkerAllocation, local_cluster_directory: str | None
) -> TorchConfig:
    backend = "nccl" if allocation.gpus_per_worker else "gloo"
    if local_cluster_directory is None:
        return TorchConfig(backend)
    return ray_compat.build_file_rendezvous_config(backend, local_cluster_directory)


def _build_scaling_config(allocation: WorkerAllocation) -> ray.train.ScalingConfig:
    num_workers: Any = allocation.worker_count
    if allocation.is_elastic:
        # With a (minimum, maximum) range, a restart uses the nodes that remain.
        num_workers = (1, allocation.worker_count)
    return ray.train.ScalingConfig(
        num_workers=num_workers,
        use_gpu=bool(allocation.gpus_per_worker),
        resources_per_worker={"CPU": allocation.cpus_per_worker, "GPU": allocation.gpus_per_worker},
    )


def run_training_worker(
    training_run: TrainingRunProtocol,
    planned_allocation: WorkerAllocation,
    send_event: EventCallback,
    attempt_id: str,
) -> None:
    """Run one worker. Ray Train calls this at the start of the run, and after every restart.

    Args:
        training_run: The network to train.
        planned_allocation: The requested workers. An elastic run can have fewer.
        send_event: Sends events to the driver.
        attempt_id: A unique ID, which names the worker's local cache directory.
    """
    # All workers use rank 0's value, so that none waits for a peer that has returned.
    should_continue = broadcast_from_rank_zero(send_event(None))
    if not should_continue:
        return
    ray_directory = ray.get_runtime_context().get_temp_dir()
    local_cache_directory = os.path.join(ray_directory, f"tfscale-{attempt_id}")
    try:
        try:
            train_from_checkpoint(
                training_run, planned_allocation, send_event, local_cache_directory
            )
        finally:
            filesystem.remove_recursively(local_cache_directory)
    except Exception as error:
        if not is_transient_error(error):
            # A retry would fail in the same way. Sending the error cancels the job, so the
            # restarted workers return immediately.
            send_event(convert_worker_error(error, training_run.title, TRAINING_MEMORY_SETTINGS))
        raise


def train_from_checkpoint(
    training_run: TrainingRunProtocol,
    planned_allocation: WorkerAllocation,
    send_event: EventCallback,
    local_cache_directory: str,
) -> None:
    """Train from the last checkpoint, if there is one, to the end of the run.

    Every worker calls this. Only rank 0 writes checkpoints and sends progress events.
    """
    context = ray.train.get_context()
    rank = context.get_world_rank()
    worker_count = context.get_world_size()
    allocation = replace(planned_allocation, worker_count=worker_count)
    torch.set_num_threads(allocation.threads_per_worker)
    device = Device.select_device(use_gpu=bool(allocation.gpus_per_worker))

    state = resume_from_checkpoint(training_run, rank, worker_count)
    if state.stopped_by:
        return
    state.device = str(device)
    settings = training_run.settings
    step_count = settings.compute_step_count(training_run.site_count, worker_count)
    if rank == 0:
        message = f"{training_run.title}: {allocation} ({device}), at most {step_count:,} steps"
        if state.step:
            message += f", resuming at step {state.step}"
        send_event(message)

    rank_slice = slice(rank, None, worker_count)
    regressions = _fit_regressions(
        training_run.regression_tasks, rank_slice, device, local_cache_directory
    )
    spec = training_run.network_spec
    initial_weights = spec.architecture_info.build_initial_weights(regressions, spec)
    trainer = Trainer(spec, settings, device, training_run.pretrained_weights | initial_weights)
    validator = training_run.build_validator(local_cache_directory, rank_slice)
    reporter = ProgressReporter(send_event, rank, step_count)
    remaining_steps = range(state.step, step_count)
    batches = _stream_batches(
        training_run, allocation, rank, remaining_steps, local_cache_directory
    )
    with closing(batches):
        checkpoints = run_training_loop(
            trainer=trainer,
            batches=batches,
            validator=validator,
            settings=settings,
            max_steps=step_count,
            state=state,
            on_progress=reporter.report_progress,
            regressions=regressions,
        )
        for checkpoint in checkpoints:
            if rank == 0:
                write_checkpoint(training_run.checkpoint_directory, checkpoint)
    reporter.report_progress(1, state)


def resume_from_checkpoint(
    training_run: TrainingRunProtocol, rank: int, worker_count: int
) -> TrainingState:
    """Return the state of the last checkpoint, or the initial state if there is no checkpoint.

    This is how training continues after a lost worker, and when a user reruns an interrupted
    command. Every worker must call it, because rank 0 reads the checkpoint and broadcasts it.
    """
    state = read_checkpoint(training_run.checkpoint_directory) if rank == 0 else TrainingState()
    state = broadcast_from_rank_zero(state)
    if state.stopped_by:
        return state
    # The number of steps depends on the number of workers, which a restart can change. Continue
    # from the same fraction of the run.
    settings = training_run.settings
    step_count = settings.compute_step_count(training_run.site_count, worker_count)
    previous_step_count = settings.compute_step_count(training_run.site_count, state.workers)
    state.step = state.step * step_count // previous_step_count
    state.workers = worker_count
    return state


class ProgressReporter:
    """Sends rank 0's progress to the driver, at most once per `PROGRESS_INTERVAL_SECONDS`."""

    def __init__(self, send_event: EventCallback, rank: int, planned_steps: int) -> None:
        self.send_event = send_event
        self.rank = rank
        self.planned_steps = planned_steps
        self.last_report_time = 0.0

    def report_progress(self, progress_fraction: float, state: TrainingState) -> None:
        """Send an event if one is due or training has stopped. Raise if the job is canceled."""
        if self.rank != 0:
            return
        is_due = time.monotonic() - self.last_report_time > PROGRESS_INTERVAL_SECONDS
        if not (is_due or state.stopped_by):
            return
        self.last_report_time = time.monotonic()
        event = TrainingProgressEvent(
            progress_fraction=progress_fraction,
            step=state.step,
            planned_steps=self.planned_steps,
            last_validation=state.history[-1] if state.history else None,
        )
        should_continue = self.send_event(event)
        if not should_continue:
            raise RuntimeError("the job was canceled")


def _fit_regressions(
    tasks: Sequence[RegressionTaskProtocol],
    rank_slice: slice,
    device: Device,
    local_cache_directory: str,
) -> list[RegressionParameters]:
    """Fit this worker's `rank_slice` of `tasks`, and load every result once all are fitted."""
    for task in tasks[rank_slice]:
        task.fit(local_cache_directory)
    wait_for_workers(device)
    return [task.load() for task in tasks]


def _stream_batches(
    training_run: TrainingRunProtocol,
    allocation: WorkerAllocation,
    rank: int,
    steps: range,
    local_cache_directory: str,
) -> Generator[WindowBatch]:
    actor_count = 1
    if allocation.gpus_per_worker:
        # A GPU worker needs one of its CPUs, and the sampler actors use the others.
        actor_count = max(int(allocation.cpus_per_worker) - 1, 1)
    settings = training_run.settings
    batch_size = settings.get_worker_batch_size(allocation.worker_count)
    return data_loader.stream_training_batches(
        title=training_run.title,
        sampler_factory=partial(training_run.build_sampler, local_cache_directory),
        label_shape=(batch_size, training_run.network_spec.outputs, settings.window),
        steps=steps,
        rank=rank,
        actor_count=actor_count,
    )
