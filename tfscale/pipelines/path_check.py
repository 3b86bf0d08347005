"""Checks that every node of a cluster has access to a job's paths.

A local output path may exist on every node without being shared. One machine therefore writes a
marker file with a random name there, and every node must find that file.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tfscale import filesystem
from tfscale.distributed.executor import Executor
from tfscale.errors import InputError, TfscaleError

SHARED_STORAGE_HINT = (
    "Put it on S3, or on a disk that this machine and every node mount at the same path."
)
CREDENTIALS_HINT = (
    "Check the address, and give every node its own access: credentials are never sent with a "
    "job, and an endpoint or profile belongs under `buckets` in the job file."
)


class _InaccessiblePath(NamedTuple):
    path: str
    reason: str


@contextmanager
def mark_output_directories(
    output_paths: Iterable[str], on_cluster: bool
) -> Iterator[dict[str, str]]:
    """Write a marker file for each local output path, and delete the files on exit.

    Args:
        output_paths: Directories, which need not exist, or S3 addresses, which are skipped.
        on_cluster: False on the submitting client, which skips paths that only the cluster has.

    Yields:
        The marker's path for each marked output path.
    """
    marker_paths = {}
    for path in output_paths:
        if filesystem.is_remote(path):
            continue
        ancestor = filesystem.find_existing_ancestor(path)
        if on_cluster or _is_client_path(path, ancestor):
            marker_paths[path] = filesystem.join_path(ancestor, f".tfscale-{uuid.uuid4().hex}")
    try:
        for marker_path in marker_paths.values():
            filesystem.write_bytes(marker_path, b"")
        yield marker_paths
    finally:
        _remove_markers(marker_paths)


def require_paths_accessible(
    executor: Executor,
    input_paths: Sequence[str],
    output_paths: Sequence[str],
    client_marker_paths: Mapping[str, str],
) -> list[str]:
    """Join the cluster, and check the job's paths on each of its nodes.

    Args:
        executor: The driver's executor. Its progress gets a warning for each unchecked node.
        input_paths: Files that every node must be able to read.
        output_paths: Directories that every node must share.
        client_marker_paths: What `mark_output_directories` yielded on the client.

    Returns:
        The names of the nodes that did not answer.

    Raises:
        InputError: A node has no access to a path.
    """
    executor.start_ray()
    from tfscale.distributed.cluster_state import run_on_all_nodes

    unmarked_paths = [path for path in output_paths if path not in client_marker_paths]
    with mark_output_directories(unmarked_paths, on_cluster=True) as driver_marker_paths:
        marker_paths = {**client_marker_paths, **driver_marker_paths}
        check_node = partial(_find_inaccessible_path, input_paths, output_paths, marker_paths)
        failures_by_node, unchecked_nodes = run_on_all_nodes(check_node)
    # The client may have exited without deleting its markers.
    _remove_markers(client_marker_paths)

    for node_name, failure in failures_by_node:
        if failure:
            reason = f"the cluster's node {node_name} cannot see this ({failure.reason})"
            hint = CREDENTIALS_HINT if filesystem.is_remote(failure.path) else SHARED_STORAGE_HINT
            raise InputError(failure.path, reason, hint)
    for node_name in unchecked_nodes:
        executor.progress.log_warning(
            f"the cluster's node {node_name} did not answer the check of the job's paths; "
            "the node may have been lost, or a mount may be unresponsive"
        )
    return unchecked_nodes


def _is_client_path(path: str, existing_ancestor: str) -> bool:
    # Of a path that only the cluster has, no more than a top-level directory exists on the client.
    if existing_ancestor in (path, filesystem.get_parent_directory(path)):
        return True
    return Path(existing_ancestor).is_relative_to(Path.cwd())


def _find_inaccessible_path(
    input_paths: Sequence[str], output_paths: Sequence[str], marker_paths: Mapping[str, str]
) -> _InaccessiblePath | None:
    """Return the first path that this node has no access to, or None."""
    unique_input_paths = dict.fromkeys(input_paths)

    def check_path(path: str) -> _InaccessiblePath | None:
        try:
            if path in unique_input_paths:
                filesystem.get_fingerprint(path)
            elif filesystem.is_remote(path):
                filesystem.require_writable(path)
            elif not filesystem.path_exists(marker_paths[path]):
                return _InaccessiblePath(path, "the directory is not shared")
        except TfscaleError as error:
            return _InaccessiblePath(path, error.reason)
        return None

    # Any of the paths may be remote, so all are checked concurrently.
    paths = [*unique_input_paths, *output_paths]
    for failure in filesystem.map_requests(check_path, paths, path=filesystem.S3_PREFIX):
        if failure:
            return failure
    return None


def _remove_markers(marker_paths: Mapping[str, str]) -> None:
    for marker_path in marker_paths.values():
        with suppress(OSError):
            filesystem.remove_recursively(marker_path)
