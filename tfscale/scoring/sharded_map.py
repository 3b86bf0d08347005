"""Maps a worker over partitions of the genome, writing one resumable Arrow shard for each."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tfscale import filesystem
from tfscale.config.job_config import ComputeConfig
from tfscale.distributed import resources
from tfscale.distributed.executor import Executor
from tfscale.distributed.worker_errors import convert_worker_error, is_out_of_memory
from tfscale.genome.intervals import IntervalSet
from tfscale.scoring.inference_spec import InferenceSpec, TfCellPair
from tfscale.store.records import KeyedRecord, RecordKey, ShardSet, write_keyed_records

if TYPE_CHECKING:
    from tfscale.scoring.model_runner import ModelRunner

MAX_SHARDS_PER_TASK = 16
MIN_TASKS_PER_WORKER = 4
MEMORY_SETTINGS = "compute.shard_bases, compute.tile_bases or compute.workers"

type ShardWorker = Callable[[IntervalSet], Iterable[KeyedRecord]]


@dataclass(frozen=True, kw_only=True)
class ShardedMap:
    """The work that each actor does. It is pickled once for each actor.

    Attributes:
        title: Names the stage in messages, such as "Predicting".
        inference_specs: The models that each actor loads. There may be none.
        worker_factory: Takes a runner for each model, and returns the function that computes a
            partition's records.
        record_keys: The keys that the worker yields for every partition, in that order.
        track_count: The number of tracks that are computed, for messages and rates.
        compress: False if the records are compressed already.
        unit_name: What the partitions count, such as "alleles", if not bases.
    """

    title: str
    inference_specs: Sequence[InferenceSpec]
    worker_factory: Callable[[list[ModelRunner]], ShardWorker]
    record_keys: Sequence[RecordKey]
    track_count: int
    compress: bool = True
    unit_name: str = ""


class ShardedMapResult(NamedTuple):
    """The complete shards, and the devices that computed those which this run wrote."""

    shards: ShardSet
    devices: list[str]


class _Shard(NamedTuple):
    path: str
    intervals: IntervalSet


def partition_intervals(intervals: IntervalSet, shard_size: int) -> Iterator[IntervalSet]:
    """Split `intervals` at multiples of `shard_size`, and yield the non-empty partitions."""
    for start_index, end_index in intervals.to_bin_indices(shard_size):
        for index in range(start_index, end_index):
            yield intervals.clip(index * shard_size, (index + 1) * shard_size)


def pack_partitions(
    partitions: Iterable[IntervalSet], shard_size: int, interval_overhead: int
) -> Iterator[IntervalSet]:
    """Join consecutive `partitions` while they cost at most `shard_size` bases together.

    Each interval costs its length plus `interval_overhead`, so that scattered intervals take as
    many shards as their work needs, however much of the genome they span.
    """
    group: list[IntervalSet] = []
    group_cost = 0
    for partition in partitions:
        partition_cost = partition.base_count + len(partition) * interval_overhead
        if group and group_cost + partition_cost > shard_size:
            yield IntervalSet.union(group)
            group = []
            group_cost = 0
        group.append(partition)
        group_cost += partition_cost
    if group:
        yield IntervalSet.union(group)


def list_record_pairs(inference_specs: Iterable[InferenceSpec]) -> list[TfCellPair]:
    """Return the pairs of all models, in the order in which their runners yield them."""
    pairs = []
    for inference_spec in inference_specs:
        pairs += inference_spec.list_ordered_pairs()
    return pairs


def map_shards(
    sharded_map: ShardedMap,
    partitions: Iterable[IntervalSet],
    *,
    executor: Executor,
    compute: ComputeConfig,
    scratch_directory: str,
    estimated_seconds: float,
) -> ShardedMapResult:
    """Write one shard for each partition, skipping shards that exist.

    Args:
        sharded_map: The work.
        partitions: The input of each shard.
        executor: Runs the work on an actor pool, or in this process.
        compute: The requested device and worker count.
        scratch_directory: Holds the shards. Its name must change with anything that changes them.
        estimated_seconds: The time that all partitions would take on one core.
    """
    shards = [
        _Shard(filesystem.join_path(scratch_directory, f"{index}.arrow"), intervals)
        for index, intervals in enumerate(partitions)
    ]
    existing_names = filesystem.list_directory(scratch_directory)
    missing_shards = [
        shard for shard in shards if posixpath.basename(shard.path) not in existing_names
    ]
    completed_count = len(shards) - len(missing_shards)
    if completed_count:
        executor.progress.log_info(f"Resuming: {completed_count} of {len(shards)} shards are done")
    devices = []
    if missing_shards:
        use_ray = executor.should_use_ray(estimated_seconds, compute.workers)
        devices = _write_shards(sharded_map, missing_shards, executor, compute, use_ray)
    shard_set = ShardSet([shard.path for shard in shards], sharded_map.record_keys)
    return ShardedMapResult(shard_set, devices)


def _write_shards(
    sharded_map: ShardedMap,
    shards: list[_Shard],
    executor: Executor,
    compute: ComputeConfig,
    use_ray: bool,
) -> list[str]:
    """Write `shards`, and return the names of the devices that the workers used."""
    runs_networks = bool(sharded_map.inference_specs)
    use_gpu = runs_networks and executor.should_use_gpu(compute.device, use_ray)
    allocation = None
    shards_per_task = 1
    if use_ray:
        node_groups = executor.get_node_groups()
        allocation = resources.allocate_prediction_workers(node_groups, use_gpu, compute.workers)
        if use_gpu or not runs_networks:
            # One shard then takes about as long as Ray takes to send a task.
            shards_per_task = len(shards) // (MIN_TASKS_PER_WORKER * allocation.worker_count)
            shards_per_task = min(max(shards_per_task, 1), MAX_SHARDS_PER_TASK)

    location = f"on {allocation}" if allocation else "in this process"
    executor.progress.log_info(f"{_describe_work(sharded_map, shards)} {location}")
    tasks = [
        shards[offset : offset + shards_per_task]
        for offset in range(0, len(shards), shards_per_task)
    ]
    task_devices = executor.map_with_workers(
        title=sharded_map.title,
        worker_factory=partial(_ShardWriter, sharded_map, use_gpu),
        tasks=tasks,
        task_sizes=[_count_bases(task) * sharded_map.track_count for task in tasks],
        allocation=allocation,
        sizes_in_bases=not sharded_map.unit_name,
    )
    devices: list[str] = []
    for device in task_devices:
        if device and device not in devices:
            devices.append(device)
            executor.progress.log_info(f"Device and precision: {device}")
    return devices


def _count_bases(shards: Sequence[_Shard]) -> int:
    return sum(shard.intervals.base_count for shard in shards)


def _describe_work(sharded_map: ShardedMap, shards: Sequence[_Shard]) -> str:
    size = _count_bases(shards)
    amount = f"{size:,} {sharded_map.unit_name}"
    if not sharded_map.unit_name:
        amount = f"{size / 1e6:,.1f} Mb"
    noun = "tracks" if sharded_map.track_count > 1 else "track"
    return f"{sharded_map.title} {sharded_map.track_count} {noun} of {amount}"


class _ShardWriter:
    """Runs in an actor: loads the models once, and then writes the shards of each task."""

    def __init__(self, sharded_map: ShardedMap, use_gpu: bool) -> None:
        self.sharded_map = sharded_map
        model_runners = []
        if sharded_map.inference_specs:
            # Imported here, so that only a process that runs a network loads PyTorch.
            from tfscale.scoring.model_runner import ModelRunner

            model_runners = [ModelRunner(spec, use_gpu) for spec in sharded_map.inference_specs]
        self.device_name = str(model_runners[0].device) if model_runners else ""
        self.worker = sharded_map.worker_factory(model_runners)

    def __call__(self, shards: Sequence[_Shard]) -> str:
        """Write `shards`, and return the name of the device, if a network was run."""
        for shard in shards:
            try:
                records = self._compute_records(shard.intervals)
                write_keyed_records(shard.path, records, self.sharded_map.compress)
            except Exception as error:
                if is_out_of_memory(error):
                    title = self.sharded_map.title
                    raise convert_worker_error(error, title, MEMORY_SETTINGS) from error
                raise
        return self.device_name

    def _compute_records(self, intervals: IntervalSet) -> Iterator[KeyedRecord]:
        expected_keys = self.sharded_map.record_keys
        for expected_key, (key, record) in zip(expected_keys, self.worker(intervals), strict=True):
            if key != expected_key:
                raise ValueError(f"the worker yielded the record {key} in place of {expected_key}")
            yield key, record
