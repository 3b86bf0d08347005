"""Wrap every private Ray API that tfscale uses. Review this module when upgrading Ray.

Each function imports Ray itself. `local_cluster` imports this module before it sets environment
variables that Ray reads on import, and a caller of one wrapper must not pay for importing Ray Data
or PyTorch for another.
"""

import os
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray.data import Dataset
    from ray.train.torch import TorchConfig


def detect_cpu_count() -> float:
    """Return the number of CPUs that Ray detects, which respects a container's CPU limit.

    The caller caps this by the CPU affinity before starting Ray, but the public API reports it
    only after `ray.init`.
    """
    from ray._private.utils import get_num_cpus

    return get_num_cpus()


def init_local_ray(cpu_count: int, enable_dashboard: bool, temporary_directory: str) -> str | None:
    """Start a single-node Ray cluster, and return the dashboard's address if it is enabled.

    Ray makes its temporary directory accessible to every user, so `temporary_directory` should be
    inside a private one. `ray.init` accepts it only as the private option `_temp_dir`.
    """
    import ray

    context = ray.init(
        "local",
        num_cpus=cpu_count,
        include_dashboard=enable_dashboard,
        _temp_dir=temporary_directory,
    )
    return context.dashboard_url if enable_dashboard else None


def kill_autoscaler_monitor() -> None:
    """Kill the autoscaler process of the cluster that `init_local_ray` started.

    A local cluster has nothing to autoscale, and `ray.shutdown` would wait one second for this
    process to exit. `ray.init` has no option to disable it.
    """
    import ray

    node: Any = ray._private.worker._global_node
    node.kill_monitor(check_alive=False)


def get_autoscaler_node_groups() -> Sequence[Any]:
    """Return the `NodeGroupConfig` messages that the autoscaler has reported, if any.

    The public `ray.nodes` lists only nodes that have started, but worker pools are sized for the
    nodes that the autoscaler can add.
    """
    from ray._private.state import state

    cluster_config = state.get_cluster_config()
    return cluster_config.node_group_configs if cluster_config else ()


def pin_ray_data_actors_to_driver() -> None:
    """Create Ray Data's two cluster-wide actors. Call it on the driver, before any worker reads.

    Ray Data pins these actors to the node that first needs them, and has no placement option. If
    that node is a worker that is later preempted, the pipelines of every job fail.
    """
    from ray.data._internal.execution.node_trackers.actor_location import (
        get_or_create_actor_location_tracker,
    )
    from ray.data._internal.stats import get_or_create_stats_actor

    get_or_create_actor_location_tracker()
    get_or_create_stats_actor()


def throttle_scheduler(dataset: Dataset, sleep_seconds: float) -> None:
    """Make the scheduling loop of `dataset` sleep for `sleep_seconds` in each iteration.

    The loop busy-waits while the output buffer is full, which competes with the trainer for its
    core and the GIL. The only hook into the loop is the internal `ExecutionCallback`.
    """
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    class ThrottleCallback(ExecutionCallback):
        def on_execution_step(self, executor: Any) -> None:
            time.sleep(sleep_seconds)

    dataset.context.custom_execution_callback_classes = [ThrottleCallback]


def build_file_rendezvous_config(backend: str, rendezvous_directory: str) -> TorchConfig:
    """Return a `TorchConfig` whose workers form their process group through a file.

    `TorchConfig` offers only TCP rendezvous, and PyTorch's TCP store listens on every network
    interface, which a local cluster must not do. Replacing it takes a subclass of Ray Train's
    private backend.

    Args:
        backend: The `torch.distributed` backend, "gloo" or "nccl".
        rendezvous_directory: A local directory that every worker can access.
    """
    import ray
    import torch.distributed as dist
    from ray.train.torch import TorchConfig
    from ray.train.torch.config import _TorchBackend

    class FileRendezvousBackend(_TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            # Each restart of the worker group needs a new file.
            init_method = f"file://{os.path.join(rendezvous_directory, uuid.uuid4().hex)}"
            world_size = len(worker_group)

            def join_process_group(rank: int) -> None:
                dist.init_process_group(backend, init_method, world_size=world_size, rank=rank)

            futures = [
                worker_group.execute_single_async(rank, join_process_group, rank)
                for rank in range(world_size)
            ]
            ray.get(futures)

    @dataclass
    class FileRendezvousConfig(TorchConfig):
        @property
        def backend_cls(self) -> type:
            return FileRendezvousBackend

    return FileRendezvousConfig(backend)
