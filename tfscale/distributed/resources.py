"""Compute the number of workers, and the CPUs and GPUs of each, from a cluster's capacity."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfscale.errors import InputError

WORKER_MEMORY_BYTES = 1 << 30
# While one actor rounds and compresses its output, another can use the GPU.
ACTORS_PER_GPU = 3
MAX_CPUS_PER_GPU_TRAINER = 4
# Beyond this count, the all-reduce of gradients costs more than an additional worker gains.
MAX_CPU_TRAINERS = 8
MAX_THREADS_PER_CPU_TRAINER = 4

# By default glibc returns each tile's memory to the kernel, and the page faults cost 10% of the
# run time.
MALLOC_ENVIRONMENT = {
    # Ray runs tasks in threads, whose own arenas would ignore the two thresholds.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(192 << 20),
}


@dataclass(frozen=True)
class NodeGroup:
    """Identical nodes that are running, or that the autoscaler can start.

    All resources, including `memory_bytes`, are per node.
    """

    cpus_per_node: float
    gpus_per_node: float
    memory_bytes: float
    node_count: int = 1


@dataclass(frozen=True)
class WorkerAllocation:
    """A number of workers and the resources that each reserves.

    If `is_elastic` is true, training continues with fewer workers while nodes are unavailable.
    """

    worker_count: int
    cpus_per_worker: float = 1
    gpus_per_worker: float = 0
    is_elastic: bool = False

    @property
    def threads_per_worker(self) -> int:
        """The number of PyTorch threads in each worker."""
        if self.gpus_per_worker:
            return 1
        return max(int(self.cpus_per_worker), 1)

    def __str__(self) -> str:
        device_type = "GPU" if self.gpus_per_worker else "CPU"
        noun = "worker" if self.worker_count == 1 else "workers"
        return f"{self.worker_count} {device_type} {noun}"


def count_available_slots(
    node_groups: Sequence[NodeGroup], cpus_per_worker: float, gpus_per_worker: float
) -> int:
    """Count the workers of the given size that can run concurrently on `node_groups`."""
    slot_count = 0
    for group in node_groups:
        cpu_limit = group.cpus_per_node / cpus_per_worker
        memory_limit = max(group.memory_bytes / WORKER_MEMORY_BYTES, 1)
        slots_per_node = min(cpu_limit, memory_limit)
        if gpus_per_worker:
            # The epsilon absorbs the rounding error of dividing by a fraction of a GPU.
            gpu_limit = group.gpus_per_node / gpus_per_worker + 1e-6
            slots_per_node = min(slots_per_node, gpu_limit)
        slot_count += group.node_count * int(slots_per_node)
    return slot_count


def allocate_prediction_workers(
    node_groups: Sequence[NodeGroup], use_gpu: bool, requested_worker_count: int | None
) -> WorkerAllocation:
    """Allocate a prediction pool, which fills the cluster if `requested_worker_count` is None.

    Raises:
        InputError: If the cluster can never schedule the workers.
    """
    if not use_gpu:
        return _allocate_workers(
            node_groups, requested_worker_count, cpus_per_worker=1, gpus_per_worker=0
        )
    cpus_per_gpu = _get_min_cpus_per_gpu(node_groups)
    actors_per_gpu = max(min(ACTORS_PER_GPU, int(cpus_per_gpu)), 1)
    return _allocate_workers(
        node_groups,
        requested_worker_count,
        cpus_per_worker=min(cpus_per_gpu, 1),
        gpus_per_worker=int(100 / actors_per_gpu) / 100,
    )


def allocate_training_workers(
    node_groups: Sequence[NodeGroup],
    use_gpu: bool,
    requested_worker_count: int | None,
    model_count: int,
) -> tuple[WorkerAllocation, int]:
    """Divide the cluster among `model_count` training runs.

    Independent runs use a machine more efficiently than the data-parallel workers of one run, so
    they take priority.

    Args:
        node_groups: The cluster's capacity.
        use_gpu: Whether each worker reserves one GPU.
        requested_worker_count: The number of workers per run, or None to divide the capacity.
        model_count: The number of models to train.

    Returns:
        The allocation of each run, and the number of runs that execute concurrently.

    Raises:
        InputError: If the cluster can never schedule the workers of one run.
    """
    cpus_per_worker: float = 1
    gpus_per_worker = 0
    if use_gpu:
        cpus_per_worker = min(_get_min_cpus_per_gpu(node_groups), MAX_CPUS_PER_GPU_TRAINER)
        gpus_per_worker = 1
    capacity = _allocate_workers(node_groups, None, cpus_per_worker, gpus_per_worker).worker_count

    default_worker_count = max(capacity // model_count, 1)
    if not use_gpu:
        default_worker_count = min(default_worker_count, MAX_CPU_TRAINERS)
    worker_count = requested_worker_count or default_worker_count
    allocation = _allocate_workers(node_groups, worker_count, cpus_per_worker, gpus_per_worker)
    concurrency = min(capacity // worker_count, model_count)

    if not use_gpu:
        # The remaining cores become additional threads of each worker.
        thread_count = _get_max_thread_count(node_groups, worker_count * concurrency)
        allocation = WorkerAllocation(worker_count, cpus_per_worker=thread_count)
    return allocation, concurrency


def _get_min_cpus_per_gpu(node_groups: Sequence[NodeGroup]) -> float:
    ratios = [
        group.cpus_per_node / group.gpus_per_node
        for group in node_groups
        if group.gpus_per_node and group.cpus_per_node
    ]
    if not ratios:
        reason = "a GPU was requested, but the Ray cluster has no GPU node"
        raise InputError("compute.device", reason, "Add a GPU node, or use --device cpu.")
    return min(ratios)


def _get_max_thread_count(node_groups: Sequence[NodeGroup], worker_count: int) -> int:
    """Return the largest number of CPUs per worker at which `worker_count` workers still fit."""
    return max(
        thread_count
        for thread_count in range(1, MAX_THREADS_PER_CPU_TRAINER + 1)
        if count_available_slots(node_groups, thread_count, 0) >= worker_count
    )


def _allocate_workers(
    node_groups: Sequence[NodeGroup],
    requested_worker_count: int | None,
    cpus_per_worker: float,
    gpus_per_worker: float,
) -> WorkerAllocation:
    capacity = count_available_slots(node_groups, cpus_per_worker, gpus_per_worker)
    worker_count = requested_worker_count or max(capacity, 1)
    allocation = WorkerAllocation(worker_count, cpus_per_worker, gpus_per_worker)
    if worker_count > capacity:
        reason = f"{allocation} cannot run: the available capacity is {capacity}"
        raise InputError("compute.workers", reason, "Reduce --workers, or add nodes.")
    return allocation
