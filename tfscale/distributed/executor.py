"""Runs tasks on Ray, or in this process when that takes less time than starting Ray.

Ray is imported only after it has been configured, so this module imports it lazily.
"""

import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfscale import filesystem
from tfscale.config.job_config import ComputeConfig
from tfscale.distributed import local_cluster, resources
from tfscale.distributed.cost import is_worth_distributing
from tfscale.distributed.log_redirect import redirect_output
from tfscale.distributed.resources import NodeGroup, WorkerAllocation
from tfscale.progress import Progress
from tfscale.store.workdir import Workdir

if TYPE_CHECKING:
    from tfscale.distributed.monitoring import GaugePublisher

# More threads would mostly wait for the GIL, and each needs its task's memory.
MAX_LOCAL_THREADS = 8


@dataclass(frozen=True)
class ExecutionMode:
    """Which Ray cluster a job uses, if any.

    Attributes:
        in_cluster: This process is the driver of a job on a running cluster.
        enable_dashboard: A local cluster serves Ray's dashboard.
        job_name: The label of the job's Prometheus metrics.
        in_process: Never start Ray, whatever the size of the work.
    """

    in_cluster: bool = False
    enable_dashboard: bool = False
    job_name: str = "local"
    in_process: bool = False

    @property
    def is_monitored(self) -> bool:
        """Whether a dashboard shows the job, so that all of its work should run on Ray."""
        return self.in_cluster or self.enable_dashboard


class Executor(ExitStack):
    """A context manager that starts Ray when it is first needed, and stops it on exit."""

    def __init__(
        self, workdir: Workdir, progress: Progress, execution_mode: ExecutionMode, uses_s3: bool
    ) -> None:
        """Create an executor without starting Ray.

        Args:
            workdir: Receives Ray's log.
            progress: Receives messages and progress bars.
            execution_mode: Selects the cluster.
            uses_s3: Whether the job's paths need the user's AWS configuration in the workers.
        """
        super().__init__()
        self.workdir = workdir
        self.progress = progress
        self.execution_mode = execution_mode
        self.uses_s3 = uses_s3
        self.is_ray_started = False
        self.local_cluster_directory: str | None = None
        self.gauge_publisher: GaugePublisher | None = None
        log_name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}.log"
        self.log_path = filesystem.join_path(workdir.get_subdirectory("logs"), log_name)

    def start_ray(self) -> None:
        """Join the job's cluster or start a private one, unless that has been done."""
        if self.is_ray_started:
            return
        self.is_ray_started = True
        action = "Joining" if self.execution_mode.in_cluster else "Starting"
        location = "is uploaded on exit to" if filesystem.is_remote(self.log_path) else "is"
        self.progress.log_info(f"{action} Ray; its log {location} {self.log_path}")
        self.enter_context(redirect_output(self.log_path))
        environment = dict(resources.MALLOC_ENVIRONMENT)
        if self.execution_mode.is_monitored:
            environment["RAY_TRAIN_ENABLE_STATE_TRACKING"] = "1"
        self.enter_context(local_cluster.override_environment(environment))
        if self.execution_mode.in_cluster:
            self._join_cluster(environment)
        else:
            self._start_local_cluster()

    def _join_cluster(self, environment: dict[str, str]) -> None:
        import ray

        buckets = {filesystem.BUCKETS_ENV_VAR: os.environ.get(filesystem.BUCKETS_ENV_VAR, "{}")}
        ray.init("auto", runtime_env={"env_vars": buckets | environment})
        self.callback(ray.shutdown)

    def _start_local_cluster(self) -> None:
        # A job that names no model can load any that the workdir has registered.
        uses_s3 = self.uses_s3 or any(
            filesystem.is_remote(path) for path in self.workdir.list_registered_models()
        )
        self.local_cluster_directory, dashboard_address = self.enter_context(
            local_cluster.start_local_cluster(uses_s3, self.execution_mode.enable_dashboard)
        )
        if dashboard_address:
            token_path = f"{self.local_cluster_directory}/token"
            filesystem.write_bytes(token_path, local_cluster.AUTH_TOKEN.encode())
            self.progress.log_info(
                f"Dashboard: http://{dashboard_address} (its token is in {token_path})"
            )

    def require_resources(
        self, compute_config: ComputeConfig, runs_networks: bool = True, is_training: bool = False
    ) -> None:
        """Check that the requested device and worker count exist. A local check starts no Ray.

        Args:
            compute_config: The job file's `compute` section.
            runs_networks: False if the job could not use a GPU.
            is_training: Whether the workers will train, and not predict.

        Raises:
            InputError: The machine or cluster lacks the resources.
        """
        worker_count = compute_config.workers
        if self.execution_mode.in_cluster:
            use_gpu = runs_networks and self.should_use_gpu(compute_config.device)
            node_groups = self.get_node_groups()
            if is_training:
                resources.allocate_training_workers(node_groups, use_gpu, worker_count, 1)
            else:
                resources.allocate_prediction_workers(node_groups, use_gpu, worker_count)
        elif compute_config.device == "gpu":
            from tfscale.inference.device import require_gpu

            require_gpu()
        elif worker_count:
            local_node = NodeGroup(os.cpu_count() or 1, 0, math.inf)
            resources.allocate_prediction_workers([local_node], False, worker_count)

    def should_use_ray(
        self, estimated_seconds: float, requested_worker_count: int | None = None
    ) -> bool:
        """Decide whether work runs on Ray.

        Args:
            estimated_seconds: The work's time on one core, from the rates in `cost`.
            requested_worker_count: `compute.workers`, if it applies to this work.
        """
        if self.is_ray_started or self.execution_mode.is_monitored:
            return True
        if self.execution_mode.in_process:
            return False
        return bool(requested_worker_count) or is_worth_distributing(estimated_seconds)

    def get_node_groups(self) -> list[NodeGroup]:
        """Start Ray, and return the resources of the cluster's nodes."""
        self.start_ray()
        from tfscale.distributed.cluster_state import query_node_groups

        return query_node_groups()

    def should_use_gpu(self, device_name: str, use_ray: bool = True) -> bool:
        """Resolve `compute.device` for work that runs on Ray, or else in this process."""
        if device_name != "auto":
            return device_name == "gpu"
        if use_ray and not any(group.gpus_per_node for group in self.get_node_groups()):
            return False
        if self.execution_mode.in_cluster:
            return True
        import torch

        return torch.cuda.is_available()

    def map_tasks[Input, Result](
        self,
        title: str,
        function: Callable[[Input], Result],
        tasks: Sequence[Input],
        estimated_seconds: float = math.inf,
        use_threads: bool = False,
    ) -> list[Result]:
        """Call `function` on each task, as Ray Data tasks or in this process.

        Args:
            title: Names the progress bar and the Ray dataset.
            function: A picklable function. Ray calls it again if its worker is lost.
            tasks: Picklable arguments.
            estimated_seconds: The time that all tasks would take on one core.
            use_threads: Whether to run the tasks in threads if they run in this process. They must
                release the GIL, and be short, because an interrupt waits for those that have begun.

        Returns:
            The results, in the order of `tasks`.
        """
        if not tasks:
            return []
        # A cluster's head may be small, so there even a single task goes to a worker.
        can_distribute = len(tasks) > 1 or self.execution_mode.is_monitored
        indexed_results: Iterator[tuple[int, Result]]
        if can_distribute and self.should_use_ray(estimated_seconds):
            # This raises if no node has a CPU for a task.
            resources.allocate_prediction_workers(self.get_node_groups(), False, None)
            from tfscale.distributed.ray_data import map_with_ray_tasks

            indexed_results = map_with_ray_tasks(title, function, tasks)
        elif use_threads and len(tasks) > 1:
            thread_pool = ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_LOCAL_THREADS))
            try:
                indexed_results = enumerate(thread_pool.map(function, tasks))
                return self._collect_results(title, indexed_results, len(tasks))
            finally:
                thread_pool.shutdown(cancel_futures=True)
        else:
            indexed_results = enumerate(map(function, tasks))
        return self._collect_results(title, indexed_results, len(tasks))

    def _collect_results[Result](
        self, title: str, indexed_results: Iterator[tuple[int, Result]], task_count: int
    ) -> list[Result]:
        results_by_index = dict(self._report_progress(title, indexed_results, [1] * task_count))
        return [results_by_index[index] for index in range(task_count)]

    def map_with_workers[Input, Result](
        self,
        title: str,
        worker_factory: Callable[[], Callable[[Input], Result]],
        tasks: Sequence[Input],
        task_sizes: Sequence[int],
        allocation: WorkerAllocation | None,
        sizes_in_bases: bool = True,
    ) -> Iterator[Result]:
        """Run tasks on a pool of Ray actors, each of which calls `worker_factory` once.

        Args:
            title: Names the progress bar and the Ray dataset.
            worker_factory: Builds the function that processes a task, with any loaded models.
            tasks: Picklable arguments.
            task_sizes: Each task's weight in the progress bar.
            allocation: The actors' count and resources, or None to run in this process.
            sizes_in_bases: Whether `task_sizes` count bases, so that a rate in Mb/s is shown.

        Returns:
            The results, in order of completion.
        """
        indexed_results: Iterator[tuple[int, Result]]
        if allocation is None:
            indexed_results = enumerate(map(worker_factory(), tasks))
        else:
            from tfscale.distributed.ray_data import map_with_actor_pool

            indexed_results = map_with_actor_pool(title, worker_factory, tasks, allocation)
        indexed_results = self._report_progress(title, indexed_results, task_sizes, sizes_in_bases)
        return (result for _, result in indexed_results)

    def _report_progress[Result](
        self,
        title: str,
        indexed_results: Iterator[tuple[int, Result]],
        task_sizes: Sequence[int],
        sizes_in_bases: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        completed_size = 0
        total_size = sum(task_sizes)
        start_time = time.monotonic()
        with self.progress.bar(title) as update_bar:
            for completed_count, (index, result) in enumerate(indexed_results, 1):
                completed_size += task_sizes[index]
                detail = f"{completed_count}/{len(task_sizes)}"
                gauges: dict[str, float] = {
                    "shards_done": completed_count,
                    "shards_total": len(task_sizes),
                }
                if sizes_in_bases:
                    bases_per_second = completed_size / (time.monotonic() - start_time)
                    detail += f", {bases_per_second / 1e6:.1f} Mb/s"
                    gauges["bases_per_second"] = bases_per_second
                update_bar(completed_size / total_size, detail)
                self.publish_metrics(title, **gauges)
                yield index, result

    def publish_metrics(self, stage: str, **values: float) -> None:
        """Set the Prometheus gauges of `stage`, if the job is monitored."""
        if not (self.is_ray_started and self.execution_mode.is_monitored):
            return
        if self.gauge_publisher is None:
            from tfscale.distributed.monitoring import GaugePublisher

            self.gauge_publisher = self.enter_context(GaugePublisher(self.execution_mode.job_name))
        self.gauge_publisher.publish_metrics(stage, **values)
