"""Query the nodes of the Ray cluster that this process is connected to, and run tasks on them."""

from collections.abc import Callable
from math import inf

import ray

from tfscale.distributed import ray_compat
from tfscale.distributed.resources import NodeGroup

NODE_TIMEOUT_SECONDS = 60
# The size that is assumed for an autoscaler node group that has no maximum.
UNBOUNDED_GROUP_NODE_COUNT = 100


def query_node_groups() -> list[NodeGroup]:
    """Return the running nodes or the autoscaler's node groups, whichever has more capacity."""
    return max(_list_running_nodes(), _list_autoscaler_groups(), key=_count_gpus_and_cpus)


def _list_running_nodes() -> list[NodeGroup]:
    return [
        NodeGroup(
            cpus_per_node=node["Resources"].get("CPU", 0),
            gpus_per_node=node["Resources"].get("GPU", 0),
            memory_bytes=node["Resources"].get("memory", 0),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def _list_autoscaler_groups() -> list[NodeGroup]:
    node_groups = []
    for config in ray_compat.get_autoscaler_node_groups():
        if not config.max_count:
            continue
        is_bounded = 0 <= config.max_count < 1 << 30
        node_group = NodeGroup(
            cpus_per_node=config.resources.get("CPU", 0),
            gpus_per_node=config.resources.get("GPU", 0),
            memory_bytes=config.resources.get("memory", inf),
            node_count=config.max_count if is_bounded else UNBOUNDED_GROUP_NODE_COUNT,
        )
        node_groups.append(node_group)
    return node_groups


def _count_gpus_and_cpus(node_groups: list[NodeGroup]) -> tuple[float, float]:
    gpu_count = sum(group.gpus_per_node * group.node_count for group in node_groups)
    cpu_count = sum(group.cpus_per_node * group.node_count for group in node_groups)
    return gpu_count, cpu_count


def build_node_selector(node_id: str | None = None) -> dict[str, str]:
    """Return a label selector for the node `node_id`, which defaults to the current node."""
    return {"ray.io/node-id": node_id or ray.get_runtime_context().get_node_id()}


def run_on_all_nodes[T](function: Callable[[], T]) -> tuple[list[tuple[str, T]], list[str]]:
    """Call `function` once on each running node.

    Returns:
        A (node name, result) pair for each node that responded, and the names of the nodes that
        were lost or did not respond within `NODE_TIMEOUT_SECONDS`.
    """
    # `ray.remote` accepts only plain functions, and `function` may be a bound method.
    task = ray.remote(num_cpus=0)(lambda: function())
    pending_node_names = {}
    for node in ray.nodes():
        if node["Alive"]:
            future = task.options(label_selector=build_node_selector(node["NodeID"])).remote()
            node_name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
            pending_node_names[future] = node_name

    futures = list(pending_node_names)
    ready_futures, _ = ray.wait(futures, num_returns=len(futures), timeout=NODE_TIMEOUT_SECONDS)
    results = []
    for future in ready_futures:
        try:
            result = ray.get(future)
        except ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError:
            continue
        results.append((pending_node_names.pop(future), result))
    return results, list(pending_node_names.values())
