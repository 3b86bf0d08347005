"""Run Ray Train runs concurrently, and report their workers' events on the driver.

This module does not import PyTorch. The workers' code, including the restart after a lost worker,
is in `train_worker`.
"""

import asyncio
import pickle
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import ray

from tfscale.distributed import ray_compat
from tfscale.distributed.cluster_state import build_node_selector
from tfscale.distributed.executor import Executor
from tfscale.distributed.resources import WorkerAllocation
from tfscale.distributed.train_protocol import (
    EventCallback,
    TrainingProgressEvent,
    TrainingRunProtocol,
)
from tfscale.distributed.worker_errors import TRAINING_MEMORY_SETTINGS
from tfscale.errors import TfscaleError
from tfscale.progress import ProgressCallback
from tfscale.store.records import CorruptFileError

RUN_FINISHED_EVENT = "ended"


class TrainingCoordinator:
    """An actor that executes each Ray Train run in one of its threads.

    Ray Train cannot run in the driver. In the driver's main thread, Ray Train's SIGINT handler
    exits with status 0. In another thread, Ray ends the process with status 1 if that thread is
    still waiting when Ray shuts down.
    """

    def __init__(
        self, event_queue: Any, local_cluster_directory: str | None, log_path: str
    ) -> None:
        self.event_queue = event_queue
        self.local_cluster_directory = local_cluster_directory
        self.log_path = log_path

    def execute_run(
        self, run_index: int, training_run: TrainingRunProtocol, allocation: WorkerAllocation
    ) -> None:
        """Execute `training_run` unless the job is canceled, and then send `RUN_FINISHED_EVENT`."""
        from tfscale.distributed.train_worker import run_torch_trainer

        send_event: EventCallback = partial(_send_event, self.event_queue, run_index)
        try:
            should_continue = send_event(None)
            if should_continue:
                run_torch_trainer(
                    training_run, allocation, self.local_cluster_directory, send_event
                )
        except Exception as error:
            send_event(_convert_training_error(error, training_run.title, self.log_path))
        send_event(RUN_FINISHED_EVENT)


def run_training(
    executor: Executor,
    training_runs: Sequence[TrainingRunProtocol],
    allocation: WorkerAllocation,
    concurrency: int,
) -> None:
    """Train until every run has written its final checkpoint to its checkpoint directory.

    Args:
        executor: An executor that has started Ray.
        training_runs: The networks to train.
        allocation: The workers of each run.
        concurrency: The maximum number of runs that execute at the same time.

    Raises:
        TfscaleError: If a run fails with an error that is not transient, or exceeds its restart
            limit.
    """
    event_queue = _create_event_queue()
    coordinator_class = ray.remote(TrainingCoordinator).options(
        num_cpus=0, label_selector=build_node_selector(), max_concurrency=concurrency
    )
    coordinator: Any = coordinator_class.remote(
        event_queue, executor.local_cluster_directory, executor.log_path
    )
    ray_compat.pin_ray_data_actors_to_driver()
    run_futures = [
        coordinator.execute_run.remote(run_index, training_run, allocation)
        for run_index, training_run in enumerate(training_runs)
    ]
    titles = [training_run.title for training_run in training_runs]
    try:
        _process_events(executor, titles, event_queue, run_futures)
    except ray.exceptions.RayActorError as error:
        raise _convert_training_error(error, "Training", executor.log_path) from None


def _convert_training_error(error: Exception, title: str, log_path: str) -> TfscaleError:
    last_line = str(error).strip().rpartition("\n")[2].rstrip(".")
    hint = (
        f"See {log_path}. Run the same command again to resume. "
        f"If memory ran out, reduce {TRAINING_MEMORY_SETTINGS}."
    )
    return TfscaleError(title, f"the run failed ({last_line})", hint)


def _create_event_queue() -> Any:
    """Start the actor that passes events from all runs to the driver, and return its handle."""

    # A local class is pickled by value, so the actor's process does not import this module and
    # its dependencies.
    class TrainingEventQueue:
        def __init__(self) -> None:
            self.events: asyncio.Queue[tuple[int, bytes]] = asyncio.Queue()
            self.should_continue = True

        async def put(self, run_index: int, serialized_event: bytes | None, is_error: bool) -> bool:
            # An error in any run cancels all runs.
            if is_error:
                self.should_continue = False
            if serialized_event:
                self.events.put_nowait((run_index, serialized_event))
            return self.should_continue

        async def get(self) -> tuple[int, bytes]:
            return await self.events.get()

    actor_class = ray.remote(TrainingEventQueue).options(
        num_cpus=0, label_selector=build_node_selector()
    )
    return actor_class.remote()


def _send_event(event_queue: Any, run_index: int, event: Any) -> bool:
    serialized_event = None if event is None else pickle.dumps(event)
    future = event_queue.put.remote(run_index, serialized_event, isinstance(event, Exception))
    return bool(ray.get(future))


def _receive_event(event_queue: Any, run_futures: list[Any]) -> tuple[int, Any]:
    """Wait for the next (run index, event) pair, removing completed futures from `run_futures`."""
    event_future = event_queue.get.remote()
    while True:
        # A dead coordinator sends no event, but its futures raise RayActorError.
        (ready_future,), _ = ray.wait([event_future, *run_futures])
        if ready_future == event_future:
            break
        ray.get(ready_future)
        run_futures.remove(ready_future)
    run_index, serialized_event = ray.get(event_future)
    return run_index, pickle.loads(serialized_event)


def _process_events(
    executor: Executor, titles: list[str], event_queue: Any, run_futures: list[Any]
) -> None:
    """Log messages and update progress bars until every run has finished."""
    bar_stacks: dict[int, ExitStack] = {}
    bar_callbacks: dict[int, ProgressCallback] = {}
    unfinished_count = len(titles)
    deferred_error: CorruptFileError | None = None
    with ExitStack() as stack:
        while unfinished_count:
            run_index, event = _receive_event(event_queue, run_futures)
            if isinstance(event, Exception):
                if deferred_error is not None:
                    continue
                if not isinstance(event, CorruptFileError):
                    raise event
                # The caller rebuilds a corrupt file on the same cluster, so all runs must end
                # before the error is raised.
                deferred_error = event
            elif event == RUN_FINISHED_EVENT:
                unfinished_count -= 1
                if run_index in bar_stacks and deferred_error is None:
                    bar_stacks[run_index].close()
            elif isinstance(event, str):
                executor.progress.log_info(event)
            else:
                title = titles[run_index]
                if run_index not in bar_stacks:
                    bar_stack = stack.enter_context(ExitStack())
                    bar_stacks[run_index] = bar_stack
                    bar_callbacks[run_index] = bar_stack.enter_context(executor.progress.bar(title))
                _report_progress(executor, title, bar_callbacks[run_index], event)
        if deferred_error is not None:
            raise deferred_error


def _report_progress(
    executor: Executor, title: str, update_bar: ProgressCallback, event: TrainingProgressEvent
) -> None:
    detail = f"step {event.step:,} of {event.planned_steps:,}"
    validation = event.last_validation
    if validation is not None:
        detail += f", validation AP {validation.average_precision:.3f}"
        if validation.pcc is not None:
            detail += f" and PCC {validation.pcc:.3f}"
        executor.publish_metrics(
            title,
            training_loss=validation.training_loss,
            validation_auprc=validation.average_precision,
        )
    update_bar(event.progress_fraction, detail)
