"""Start a private single-node Ray cluster that listens on loopback and contacts no other host."""

import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tfscale.distributed import ray_compat
from tfscale.errors import InputError

# Ray creates Unix sockets under its temporary directory, and socket paths have a length limit.
MAX_TEMP_PATH_LENGTH = 39
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
# There is one token per process, because Ray reads it only once.
AUTH_TOKEN = secrets.token_hex(32)

# Ray reads some of these on import, so this module must not import Ray at the top level.
LOCAL_CLUSTER_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # At Ray's default niceness of 15, any other load on the machine starves the workers.
    "RAY_worker_niceness": "0",
    # A local head never restarts, so processes should not wait the default 60 s after it is killed.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "10",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": AUTH_TOKEN,
    "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
}

# Only the dashboard reads metrics and events, and reporting them takes CPU time from the workers.
MONITORING_DISABLED_ENVIRONMENT = {
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
}


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and restore their previous values on exit."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def create_temporary_home(home_directory: Path) -> dict[str, str]:
    """Create a home directory for Ray, and return the environment variables that select it.

    A Ray head probes cloud metadata addresses unless `~/ray_bootstrap_config.yaml` exists, and that
    file must not be added to the user's home. Symlinks to every entry of the user's home keep
    `~/.aws` and similar configuration working.
    """
    home_directory.mkdir()
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}\n")
    with suppress(OSError):
        for entry in Path.home().iterdir():
            with suppress(FileExistsError):
                (home_directory / entry.name).symlink_to(entry)
    return {"HOME": str(home_directory), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def start_local_cluster(uses_s3: bool, enable_dashboard: bool) -> Iterator[tuple[str, str | None]]:
    """Start a local Ray cluster, and shut it down on exit.

    Args:
        uses_s3: Whether the job has an s3:// path. Only then may the EC2 metadata service be
            queried, because it can be the source of the user's credentials.
        enable_dashboard: Whether to start the Ray dashboard and collect metrics.

    Yields:
        A temporary directory that only the current user can access, and the dashboard's address,
        which is None if the dashboard is disabled.

    Raises:
        InputError: If Ray is already initialized in this process.
    """
    with _create_cluster_directory() as cluster_directory:
        variables = dict(LOCAL_CLUSTER_ENVIRONMENT)
        if not uses_s3:
            variables["AWS_EC2_METADATA_DISABLED"] = "true"
        if not enable_dashboard:
            variables |= MONITORING_DISABLED_ENVIRONMENT
        variables |= create_temporary_home(Path(cluster_directory, "home"))

        with override_environment(variables):
            import ray

            if ray.is_initialized():
                reason = "cannot start a Ray instance, because this process already has one"
                hint = "Call ray.shutdown() first, or use `tfscale submit --address`."
                raise InputError("Ray", reason, hint)
            try:
                dashboard_address = ray_compat.init_local_ray(
                    cpu_count=_count_usable_cpus(),
                    enable_dashboard=enable_dashboard,
                    temporary_directory=f"{cluster_directory}/ray",
                )
                ray_compat.kill_autoscaler_monitor()
                yield cluster_directory, dashboard_address
            finally:
                ray.shutdown()


def _create_cluster_directory() -> tempfile.TemporaryDirectory[str]:
    path_length = len(tempfile.gettempdir()) + len("/tfscale-12345678/ray")
    parent_directory = None if path_length <= MAX_TEMP_PATH_LENGTH else "/tmp"
    return tempfile.TemporaryDirectory(
        prefix="tfscale-", dir=parent_directory, ignore_cleanup_errors=True
    )


def _count_usable_cpus() -> int:
    cpu_count = ray_compat.detect_cpu_count()
    # A scheduler such as Slurm restricts a job to some of a node's CPUs through its affinity.
    if hasattr(os, "sched_getaffinity"):
        cpu_count = min(cpu_count, len(os.sched_getaffinity(0)))
    return max(int(cpu_count), 1)
