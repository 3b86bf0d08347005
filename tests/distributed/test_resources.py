"""Worker allocation for prediction and training."""

import pytest

from tfscale.distributed.resources import (
    NodeGroup,
    WorkerAllocation,
    allocate_prediction_workers,
    allocate_training_workers,
)
from tfscale.errors import InputError

GIB = 1 << 30
LAPTOP = [NodeGroup(cpus_per_node=2, gpus_per_node=0, memory_bytes=16 * GIB)]
CPU_SERVER = [NodeGroup(cpus_per_node=32, gpus_per_node=0, memory_bytes=128 * GIB)]
LOW_MEMORY_SERVER = [NodeGroup(cpus_per_node=32, gpus_per_node=0, memory_bytes=6 * GIB)]
HEAD_NODE = NodeGroup(cpus_per_node=0, gpus_per_node=0, memory_bytes=8 * GIB)
GPU_NODES = NodeGroup(cpus_per_node=16, gpus_per_node=4, memory_bytes=64 * GIB, node_count=2)
GPU_CLUSTER = [HEAD_NODE, GPU_NODES]


@pytest.mark.parametrize(
    ("node_groups", "use_gpu", "expected"),
    [
        (CPU_SERVER, False, WorkerAllocation(32)),
        (LOW_MEMORY_SERVER, False, WorkerAllocation(6)),
        (GPU_CLUSTER, True, WorkerAllocation(24, cpus_per_worker=1, gpus_per_worker=0.33)),
    ],
)
def test_prediction_allocation_fills_cluster_and_shares_gpus(node_groups, use_gpu, expected):
    actual = allocate_prediction_workers(node_groups, use_gpu, requested_worker_count=None)
    assert actual == expected


@pytest.mark.parametrize(
    ("node_groups", "use_gpu", "requested_worker_count", "model_count", "expected"),
    [
        (LAPTOP, False, None, 1, (WorkerAllocation(2), 1)),
        (LAPTOP, False, None, 10, (WorkerAllocation(1), 2)),
        (LAPTOP, False, 1, 1, (WorkerAllocation(1, 2), 1)),
        (CPU_SERVER, False, None, 1, (WorkerAllocation(8, 4), 1)),
        (GPU_CLUSTER, True, None, 1, (WorkerAllocation(8, 4, 1), 1)),
        (GPU_CLUSTER, True, None, 4, (WorkerAllocation(2, 4, 1), 4)),
    ],
)
def test_training_allocation_prefers_concurrent_runs(
    node_groups, use_gpu, requested_worker_count, model_count, expected
):
    actual = allocate_training_workers(node_groups, use_gpu, requested_worker_count, model_count)
    assert actual == expected


def test_allocation_rejects_unschedulable_workers():
    with pytest.raises(InputError, match="capacity is 8"):
        allocate_training_workers(
            GPU_CLUSTER, use_gpu=True, requested_worker_count=9, model_count=1
        )
    with pytest.raises(InputError, match="GPU was requested"):
        allocate_prediction_workers(CPU_SERVER, use_gpu=True, requested_worker_count=None)
    with pytest.raises(InputError, match="capacity is 0"):
        allocate_prediction_workers([HEAD_NODE], use_gpu=False, requested_worker_count=None)
