"""The cost of each stage of a prediction, and the rate of workers that share a device.

It needs no Ray. See docs/benchmarks.md.
"""

import argparse
import json
import multiprocessing
import tempfile
from collections import deque
from collections.abc import Callable, Iterable
from itertools import cycle
from pathlib import Path
from threading import Barrier

from rates import measure_call_rate
from simulation import SimulatedDataset

from tfscale.config.inputs import JobInputs
from tfscale.dataset.dataset import load_dataset
from tfscale.distributed.executor import ExecutionMode
from tfscale.genome.assembly import Interval
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.arguments import PredictArguments
from tfscale.pipelines.base import open_run_context
from tfscale.pipelines.predict.plan import build_prediction_plan
from tfscale.pipelines.predict.worker import PredictionSpec, PredictionWorker
from tfscale.scoring.inference_spec import InputWindow
from tfscale.scoring.model_binding import prepare_inference_specs
from tfscale.scoring.model_runner import ModelRunner
from tfscale.scoring.model_selection import ModelSelection
from tfscale.scoring.sharded_map import partition_intervals

PARTITION_LENGTH = 1 << 21
PARTITION_COUNT = 8
MIN_SECONDS = 3


def prepare_prediction(directory: Path, model_directory: Path, cell_count: int) -> PredictionSpec:
    """Simulate and prepare the inputs of cells that have no peaks, and so are not scored."""
    contig_sizes = {"chrA": (PARTITION_COUNT + 2) * PARTITION_LENGTH}
    SimulatedDataset(contig_sizes, cell_count, tf_count=0).write_inputs(directory)
    inputs = JobInputs.from_job_file(str(directory / "tfscale.yaml"))
    arguments = PredictArguments(selection=ModelSelection(models=(str(model_directory),)))
    execution_mode = ExecutionMode(in_process=True)
    with open_run_context(str(directory / "work"), execution_mode=execution_mode) as context:
        dataset = load_dataset(inputs, context.workdir)
        plan = build_prediction_plan(dataset, arguments, context.progress)
        inference_specs = prepare_inference_specs(
            plan.dataset, context.executor, plan.bindings, plan.exact
        )
    return plan.build_spec(inference_specs)


def list_full_partitions(spec: PredictionSpec) -> list[IntervalSet]:
    """Return PARTITION_COUNT partitions of PARTITION_LENGTH bases, none at a contig's end."""
    partitions = list(partition_intervals(spec.assembly.get_genome_intervals(), PARTITION_LENGTH))
    return partitions[1 : PARTITION_COUNT + 1]


def measure_task_rate[Task](
    function: Callable[[Task], Iterable[object]], tasks: Iterable[Task]
) -> float:
    """Return the tasks per second, cycling through `tasks` and consuming each result."""
    task_iterator = cycle(tasks)

    def run_next_task() -> None:
        deque(function(next(task_iterator)), maxlen=0)

    return measure_call_rate(run_next_task, MIN_SECONDS)


def measure_stages(spec: PredictionSpec, use_gpu: bool) -> dict[str, float]:
    """Return each stage's milliseconds for a megabase of every track.

    Reading is timed alone, and each later stage is the difference between two cumulative times.
    """
    runner = ModelRunner(spec.inference_specs[0], use_gpu)
    cells = list(runner.spec.signals)
    partitions = list_full_partitions(spec)
    interval_lists = [spec.assembly.to_intervals(partition) for partition in partitions]

    def read_windows(intervals: list[Interval]) -> list[InputWindow]:
        return [runner.read_window(cells, interval) for interval in intervals]

    # Dividing this by partitions per second gives milliseconds per megabase.
    scale = 1e9 / PARTITION_LENGTH
    reading_time = scale / measure_task_rate(read_windows, interval_lists)
    prediction_time = scale / measure_task_rate(runner, interval_lists)
    total_time = scale / measure_task_rate(PredictionWorker(spec, [runner]), partitions)
    return {
        "reading": reading_time,
        "the network": prediction_time - reading_time,
        "runs and sites": total_time - prediction_time,
    }


def measure_worker_rate(spec: PredictionSpec, use_gpu: bool, barrier: Barrier) -> float:
    """Return one worker's partitions per second, once every worker of `barrier` has warmed up."""
    worker = PredictionWorker(spec, [ModelRunner(spec.inference_specs[0], use_gpu)])
    partitions = list_full_partitions(spec)
    deque(worker(partitions[0]), maxlen=0)
    barrier.wait()
    return measure_task_rate(worker, partitions)


def measure_concurrent_workers(
    spec: PredictionSpec, use_gpu: bool, worker_counts: list[int]
) -> dict[str, float]:
    """Return the total megabases of track per second for each of `worker_counts`."""
    megabases_per_partition = len(spec.list_ordered_pairs()) * PARTITION_LENGTH / 1e6
    spawn_context = multiprocessing.get_context("spawn")
    results = {}
    with spawn_context.Manager() as manager, spawn_context.Pool(max(worker_counts)) as pool:
        for worker_count in worker_counts:
            worker_arguments = [(spec, use_gpu, manager.Barrier(worker_count))] * worker_count
            rates = pool.starmap(measure_worker_rate, worker_arguments, chunksize=1)
            title = f"track Mb a second on {worker_count} workers"
            results[title] = sum(rates) * megabases_per_partition
    return results


def main() -> None:
    """Run the benchmark, and print its results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model_directory", type=Path, help="a model with no difference channel, for any genome"
    )
    parser.add_argument("--cells", type=int, default=1)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--workers", type=int, nargs="*", default=[2])
    arguments = parser.parse_args()
    model_directory = arguments.model_directory.resolve()
    with tempfile.TemporaryDirectory() as temporary_directory:
        spec = prepare_prediction(Path(temporary_directory), model_directory, arguments.cells)
        results = measure_stages(spec, arguments.gpu)
        results |= measure_concurrent_workers(spec, arguments.gpu, arguments.workers)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
