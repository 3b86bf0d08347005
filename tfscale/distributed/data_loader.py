"""Stream training batches from sampler actors to a training worker, with Ray Data."""

import pickle
import traceback
from collections.abc import Callable, Generator
from math import ceil

import numpy as np
import pyarrow as pa
import ray.data

from tfscale.distributed import ray_compat
from tfscale.distributed.cluster_state import build_node_selector
from tfscale.distributed.ray_data import create_single_row_blocks
from tfscale.training.batches import WindowBatch
from tfscale.training.sampler import WindowSampler

TARGET_BLOCK_BYTES = 12 << 20
# The labels add one byte per base for each TF.
INPUT_BYTES_PER_BASE = 5
# A training run that needs more blocks than this starts another Ray Data execution.
MAX_BLOCKS_PER_EXECUTION = 1024
BUFFER_BYTES_PER_ACTOR = 64 << 20
SCHEDULER_SLEEP_SECONDS = 0.1


class SamplerActor:
    """A Ray Data actor that maps a block index to a table of `window_count` sampled windows.

    The sample is seeded by `rank` and the block index, so a retried block has the same windows.
    """

    def __init__(
        self, sampler_factory: Callable[[], WindowSampler], window_count: int, rank: int
    ) -> None:
        self.sampler_factory = sampler_factory
        self.window_count = window_count
        self.rank = rank
        self.sampler: WindowSampler | None = None

    def __call__(self, batch: pa.Table) -> pa.Table:
        block_index = batch["block"][0].as_py()
        try:
            if self.sampler is None:
                self.sampler = self.sampler_factory()
            windows = self.sampler.sample_batch(self.window_count, [self.rank, block_index])
        except Exception as error:
            # `decode_window_table` raises the error in the training worker, so that Ray does not
            # wrap it in its own exception.
            traceback.print_exc()
            return pa.table({"error": [pickle.dumps(error)]})
        columns = {
            name: pa.FixedSizeListArray.from_arrays(array.ravel(), array[0].size)
            for name, array in windows.arrays.items()
        }
        return pa.table(columns)


def decode_window_table(table: pa.Table, window_length: int) -> WindowBatch:
    """Convert a table from `SamplerActor` to a batch, or raise the error that it contains."""
    if "error" in table.column_names:
        raise pickle.loads(table["error"][0].as_py())
    window_count = len(table)
    arrays = {}
    for name in table.column_names:
        flat_values = table[name].combine_chunks().flatten()
        arrays[name] = np.array(flat_values).reshape(window_count, -1)
    windows = WindowBatch(**arrays)
    return windows._replace(labels=windows.labels.reshape(window_count, -1, window_length))


def stream_training_batches(
    title: str,
    sampler_factory: Callable[[], WindowSampler],
    label_shape: tuple[int, int, int],
    steps: range,
    rank: int,
    actor_count: int,
) -> Generator[WindowBatch]:
    """Yield one training worker's batch for each of `steps`.

    A batch depends only on `rank` and the step, so a resumed run receives the same batches as an
    uninterrupted one.

    Args:
        title: The name of the training run, which the Ray dashboard shows.
        sampler_factory: Called once in each sampler actor.
        label_shape: The shape of a batch's labels: (batch size, TF count, window length).
        steps: The training steps that remain.
        rank: The rank of the training worker.
        actor_count: The number of sampler actors.
    """
    batch_size, tf_count, window_length = label_shape
    batch_bytes = batch_size * window_length * (INPUT_BYTES_PER_BASE + tf_count)
    batches_per_block = max(TARGET_BLOCK_BYTES // batch_bytes, 1)
    # A resumed run can start in the middle of a block.
    start_block, start_batch = divmod(steps.start, batches_per_block)
    block_indices = range(start_block, ceil(steps.stop / batches_per_block))

    for offset in range(0, len(block_indices), MAX_BLOCKS_PER_EXECUTION):
        dataset = _create_window_dataset(
            title=f"{title} windows {rank}",
            block_indices=block_indices[offset : offset + MAX_BLOCKS_PER_EXECUTION],
            sampler_factory=sampler_factory,
            windows_per_block=batches_per_block * batch_size,
            rank=rank,
            actor_count=actor_count,
        )
        for table in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            windows = decode_window_table(table, window_length)
            for batch_index in range(start_batch, batches_per_block):
                start = batch_index * batch_size
                yield windows.select_windows(slice(start, start + batch_size))
            start_batch = 0


def _create_window_dataset(
    title: str,
    block_indices: range,
    sampler_factory: Callable[[], WindowSampler],
    windows_per_block: int,
    rank: int,
    actor_count: int,
) -> ray.data.Dataset:
    dataset = create_single_row_blocks(title, [{"block": index} for index in block_indices])
    ray_compat.throttle_scheduler(dataset, SCHEDULER_SLEEP_SECONDS)
    options = dataset.context.execution_options
    options.preserve_order = True
    options.resource_limits = options.resource_limits.copy(
        object_store_memory=BUFFER_BYTES_PER_ACTOR * actor_count
    )
    # The actors run on the training worker's node and use the CPUs that the worker has reserved.
    # They therefore never wait for resources, and no batch crosses the network.
    return dataset.map_batches(
        SamplerActor,
        fn_constructor_args=(sampler_factory, windows_per_block, rank),
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=actor_count),
        num_cpus=0,
        label_selector=build_node_selector(),
    )
