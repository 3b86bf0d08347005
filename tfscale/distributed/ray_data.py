"""Map a function over tasks with Ray Data, using one block per task.

Ray Data reruns the tasks of a lost worker or node: see `configure_retries`.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
import ray.data

from tfscale.distributed.resources import WorkerAllocation
from tfscale.errors import TfscaleError

type Row = dict[str, Any]
type TaskFunction = Callable[[Any], Any]


def configure_retries(context: ray.data.DataContext) -> None:
    """Configure how Ray Data retries the work of a lost worker or node.

    The retries are Ray Data's defaults, which have no limit: it reruns the task of a dead process
    (`max_retries=-1`), restarts a dead actor (`max_restarts=-1`) and resubmits that actor's tasks
    (`max_task_retries=-1`). A task function must therefore be idempotent. An exception that the
    function raises is not retried.
    """
    # Also retry an actor whose constructor raises.
    context.actor_init_retry_on_errors = True
    # Disable the timeout, because one task, or the start of a new node, can take a long time.
    context.execution_no_progress_timeout_s = -1


def create_single_row_blocks(title: str, rows: list[Row]) -> ray.data.Dataset:
    """Create a dataset named `title` that has one block for each of `rows`."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    configure_retries(context)
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset.set_name(title)
    return dataset


def map_with_ray_tasks(
    title: str, function: TaskFunction, tasks: Sequence[Any]
) -> Iterator[tuple[int, Any]]:
    """Call `function` on each of `tasks` as a Ray task, which is retried if its worker is lost.

    Returns:
        An iterator of (task index, result) pairs, in order of completion.
    """

    def process_row(row: Row) -> Row:
        return _run_task(row, function)

    process_row.__name__ = _format_operator_name(title)
    dataset = _create_task_dataset(title, tasks).map(process_row)
    return _iterate_results(dataset)


class PoolActor:
    """A Ray Data actor that builds one worker and calls it on each task that it receives.

    An actor that Ray restarts after a failure builds a new worker.
    """

    def __init__(self, worker_factory: Callable[[], TaskFunction]) -> None:
        self.worker_factory = worker_factory
        self.worker: TaskFunction | None = None

    def __call__(self, row: Row) -> Row:
        return _run_task(row, self._call_worker)

    def _call_worker(self, task: Any) -> Any:
        # The worker is built on first use, so that an invalid model produces an error message
        # instead of a dead actor.
        if self.worker is None:
            self.worker = self.worker_factory()
        return self.worker(task)


def map_with_actor_pool(
    title: str,
    worker_factory: Callable[[], TaskFunction],
    tasks: Sequence[Any],
    allocation: WorkerAllocation,
) -> Iterator[tuple[int, Any]]:
    """Process `tasks` on a pool of actors. A lost actor is restarted and its tasks are retried.

    Args:
        title: The name of the stage, which the Ray dashboard shows.
        worker_factory: Called once in each actor, to build the function that processes a task.
        tasks: The picklable arguments of that function.
        allocation: The maximum number of actors, and the resources of each.

    Returns:
        An iterator of (task index, result) pairs, in order of completion.
    """
    actor_count = min(allocation.worker_count, len(tasks))
    # Ray refills an actor's queue too slowly for many short tasks, so they get a longer queue. A
    # few long tasks need a short queue to be distributed evenly.
    queue_length = 4 if len(tasks) > 16 * actor_count else 2
    # With min_size=1, the pool starts on the available resources and does not wait for new nodes
    # or for the replacements of lost ones.
    pool_strategy = ray.data.ActorPoolStrategy(
        min_size=1,
        initial_size=actor_count,
        max_size=actor_count,
        max_tasks_in_flight_per_actor=queue_length,
    )
    actor_class = type(_format_operator_name(title), (PoolActor,), {})
    dataset = _create_task_dataset(title, tasks).map(
        actor_class,
        fn_constructor_args=(worker_factory,),
        compute=pool_strategy,
        num_cpus=allocation.cpus_per_worker,
        num_gpus=allocation.gpus_per_worker,
    )
    return _iterate_results(dataset)


def _format_operator_name(title: str) -> str:
    """Convert `title` to CamelCase. Ray names tasks and actors after their function or class."""
    return title.title().replace(" ", "")


def _create_task_dataset(title: str, tasks: Sequence[Any]) -> ray.data.Dataset:
    rows = [{"index": index, "task": pickle.dumps(task)} for index, task in enumerate(tasks)]
    return create_single_row_blocks(title, rows)


def _run_task(row: Row, function: TaskFunction) -> Row:
    try:
        result = function(pickle.loads(row["task"]))
    except TfscaleError as error:
        # The error is returned as the result, so that Ray does not wrap it in its own exception.
        result = error
    return {"index": row["index"], "result": pickle.dumps(result)}


def _iterate_results(dataset: ray.data.Dataset) -> Iterator[tuple[int, Any]]:
    batch: Any
    for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in batch.to_pylist():
            result = pickle.loads(row["result"])
            if isinstance(result, TfscaleError):
                raise result
            yield row["index"], result
