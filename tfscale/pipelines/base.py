"""The `Pipeline` protocol, and `run_pipeline`, which does what every command's job has in common.

A pipeline plans a result, and then writes its files. `run_pipeline` adds the cache key, the
resource check, the staging directory, the report and the retry after a corrupt workdir file.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, Protocol

from tfscale import filesystem
from tfscale.config.job_config import ComputeConfig
from tfscale.dataset.dataset import Dataset
from tfscale.distributed.executor import ExecutionMode, Executor
from tfscale.errors import InputChangedError, InputError
from tfscale.genome.intervals import IntervalSet
from tfscale.progress import Progress
from tfscale.report.html_report import render_html_report
from tfscale.scoring.sharded_map import ShardedMap, ShardedMapResult, map_shards
from tfscale.store.model import StoredModel
from tfscale.store.output import OutputDirectory
from tfscale.store.result_schemas import (
    REPORT_FILE_NAME,
    REPORT_FILE_NAMES,
    ReportExamples,
    RunMetadata,
)
from tfscale.store.workdir import Workdir

DEFAULT_WORKDIR = "tfscale-work"
MODEL_RESULT_TYPE = "model"


@dataclass(frozen=True)
class RunContext:
    """Where and how a pipeline runs, as opposed to what it computes.

    Attributes:
        executor: Runs tasks, and starts Ray if they need it.
        command_line: The command as it was typed, for the report; None from the Python API.
    """

    executor: Executor
    command_line: str | None = None

    @property
    def workdir(self) -> Workdir:
        """The directory of prepared inputs and unfinished work."""
        return self.executor.workdir

    @property
    def progress(self) -> Progress:
        """The receiver of messages and progress bars."""
        return self.executor.progress


@contextmanager
def open_run_context(
    workdir_path: str = DEFAULT_WORKDIR,
    *,
    paths: Iterable[str] = (),
    execution_mode: ExecutionMode | None = None,
    progress: Progress | None = None,
    command_line: str | None = None,
) -> Iterator[RunContext]:
    """Yield a context for one or more pipelines, and stop any Ray that they started on exit.

    Args:
        workdir_path: A directory or an S3 address.
        paths: The job's inputs and outputs. They determine whether workers need access to S3.
        execution_mode: By default, a private local cluster for large work.
        progress: By default, silent.
        command_line: See `RunContext`.
    """
    workdir = Workdir(filesystem.to_absolute_path(workdir_path))
    uses_s3 = any(filesystem.is_remote(path) for path in (workdir.root, *paths))
    executor = Executor(workdir, progress or Progress(), execution_mode or ExecutionMode(), uses_s3)
    with executor:
        yield RunContext(executor, command_line)


class Workload(Enum):
    """What the job file's `compute.device` and `compute.workers` must be able to run."""

    SHARDED_IO = auto()
    INFERENCE = auto()
    TRAINING = auto()


@dataclass(frozen=True, kw_only=True)
class ResultSpec:
    """The part of a plan that `run_pipeline` reads.

    Attributes:
        result_type: Such as "predictions", or MODEL_RESULT_TYPE. It is stored in run.json.
        cache_inputs: JSON-serializable values that change whenever the result would.
        file_names: The files that the pipeline may write, without the report's.
        marker_name: The file that is published last, and so marks a complete result.
        dataset: The job's inputs, if it has a job file or a genome.
        models: The models that the report describes.
        input_files: Other inputs. None is ever replaced, and the job fails if one changes.
        workload: Selects the resource check; None if `compute` does not apply to the job.
        estimated_seconds: The main stage's time on one core, if it is known. When that needs Ray,
            Ray starts at once, so that the inputs are prepared on it too.
        writes_report: Whether the result gets a run.json and a report.html.
        cached_message: The message for a result that exists already.
    """

    result_type: str
    cache_inputs: object
    file_names: Sequence[str]
    marker_name: str
    dataset: Dataset | None = None
    models: Sequence[StoredModel] = ()
    input_files: Sequence[filesystem.InputFile] = ()
    workload: Workload | None = None
    estimated_seconds: float | None = None
    writes_report: bool = True
    cached_message: str = "This result was already made; --overwrite makes it again."

    @property
    def compute(self) -> ComputeConfig:
        """The job file's `compute` section."""
        return self.dataset.config.compute if self.dataset else ComputeConfig()


class Plan(Protocol):
    """A frozen description of a job's work, made and validated before any of it starts."""

    @property
    def result_spec(self) -> ResultSpec: ...


class ResultWriter:
    """Gives a running pipeline its scratch and staging directories, and collects its report.

    Attributes:
        output: The result's final location.
        model_cards: The models that the report describes, by path.
        examples: The loci and calibration curves that the report draws.
    """

    def __init__(
        self, spec: ResultSpec, output: OutputDirectory, context: RunContext, stack: ExitStack
    ) -> None:
        self.output = output
        self.model_cards = {model.path: model.card for model in spec.models}
        self.examples = ReportExamples()
        self.scratch_directories: list[str] = []
        self._spec = spec
        self._context = context
        self._stack = stack

    @cached_property
    def staging_directory(self) -> str:
        """The directory whose files become the result. It is created on first use."""
        return self._stack.enter_context(self.output.stage_result(self._spec.marker_name))

    def get_staging_path(self, file_name: str) -> str:
        """Return the path at which to write the result's file `file_name`."""
        return filesystem.join_path(self.staging_directory, file_name)

    def add_scratch_directory(self, directory: str) -> None:
        """Delete `directory` once the result is published. After a failure it is retained."""
        self.scratch_directories.append(directory)

    def map_shards(
        self, sharded_map: ShardedMap, partitions: Iterable[IntervalSet], estimated_seconds: float
    ) -> ShardedMapResult:
        """Run `scoring.sharded_map.map_shards` in a scratch directory that a rerun resumes from."""
        compute = self._spec.compute
        scratch_directory = self._context.workdir.get_scratch_path(
            self.output.result_type,
            self.output.cache_key,
            self.output.path,
            sharded_map.record_keys,
            compute.shard_bases,
        )
        self.add_scratch_directory(scratch_directory)
        return map_shards(
            sharded_map,
            partitions,
            executor=self._context.executor,
            compute=compute,
            scratch_directory=scratch_directory,
            estimated_seconds=estimated_seconds,
        )


class Pipeline[PlanType: Plan, Result](Protocol):
    """One command's job, holding that command's arguments."""

    def build_plan(self, context: RunContext) -> PlanType:
        """Validate the inputs and describe the work, without starting it."""

    def write_result(self, plan: PlanType, context: RunContext, writer: ResultWriter) -> None:
        """Do the work, and write the result's files to `writer.staging_directory`."""

    def load_result(self, plan: PlanType, context: RunContext, directory: str) -> Result:
        """Return the result that this run or an identical one published in `directory`."""


def run_pipeline[Result](
    pipeline: Pipeline[Any, Result],
    context: RunContext,
    output_directory: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Plan a result, compute it unless it exists, and return it.

    If a file in the workdir proves corrupt, it is deleted and the pipeline resumes.

    Args:
        pipeline: The job.
        context: Where it runs.
        output_directory: By default, a directory in the workdir that is named by the cache key.
        overwrite: Whether to replace an earlier result of the same type.

    Raises:
        InputError: An input is invalid, or `output_directory` holds another result.
    """

    def run_once() -> Result:
        plan = pipeline.build_plan(context)
        spec: ResultSpec = plan.result_spec
        if spec.workload:
            context.executor.require_resources(
                spec.compute,
                runs_networks=spec.workload is not Workload.SHARDED_IO,
                is_training=spec.workload is Workload.TRAINING,
            )
        output = _resolve_output(spec, context.workdir, output_directory, overwrite)
        file_names = list(spec.file_names)
        if spec.writes_report:
            file_names += REPORT_FILE_NAMES
        execute = partial(_execute_plan, pipeline, plan, spec, context, output)
        if not output.run_if_not_cached(file_names, execute):
            context.progress.log_info(spec.cached_message)
        if spec.result_type == MODEL_RESULT_TYPE:
            context.workdir.register_model(output.path)
        return pipeline.load_result(plan, context, output.path)

    return context.workdir.retry_on_corruption(run_once, context.progress.log_info)


def _resolve_output(
    spec: ResultSpec, workdir: Workdir, output_directory: str | None, overwrite: bool
) -> OutputDirectory:
    cache_key = workdir.compute_cache_key(spec.cache_inputs)
    input_paths = [input_file.path for input_file in spec.input_files]
    if spec.dataset:
        input_paths += spec.dataset.input_paths
    if spec.result_type == MODEL_RESULT_TYPE:
        return workdir.resolve_output("models", cache_key, output_directory, overwrite, input_paths)
    output = workdir.resolve_output(
        "results", f"{spec.result_type}-{cache_key}", output_directory, overwrite, input_paths
    )
    if StoredModel.has_card(output.path):
        raise InputError(output.path, "this is a model's directory", "Choose another --out.")
    return output


def _execute_plan(
    pipeline: Pipeline[Any, Any],
    plan: Plan,
    spec: ResultSpec,
    context: RunContext,
    output: OutputDirectory,
) -> None:
    executor = context.executor
    if spec.dataset:
        spec.dataset.log_tables(context.progress)
    context.progress.planned()
    if spec.estimated_seconds is not None and executor.should_use_ray(
        spec.estimated_seconds, spec.compute.workers
    ):
        executor.start_ray()

    # Closing this stack without an exception commits the staging directory.
    stack = ExitStack()
    writer = ResultWriter(spec, output, context, stack)
    try:
        with stack:
            pipeline.write_result(plan, context, writer)
            for input_file in spec.input_files:
                input_file.require_unchanged()
            if spec.writes_report:
                _write_report(spec, context, writer)
    except InputChangedError:
        # Some shards may have been computed from the input's other version.
        _remove_directories(writer.scratch_directories)
        raise
    _remove_directories(writer.scratch_directories)


def _remove_directories(directories: Iterable[str]) -> None:
    for directory in directories:
        filesystem.remove_recursively(directory)


def _write_report(spec: ResultSpec, context: RunContext, writer: ResultWriter) -> None:
    """Add run.json and report.html to the staging directory."""
    directory = writer.staging_directory
    file_names = [
        name
        for name in filesystem.list_directory(directory)
        if not name.endswith(filesystem.PARTIAL_SUFFIX)
    ]
    config = {}
    samples = []
    if spec.dataset:
        config = spec.dataset.config.model_dump(mode="json", exclude_defaults=True)
        samples = list(spec.dataset.sample_sheet.samples)
    run_metadata = RunMetadata(
        kind=writer.output.result_type,
        finished=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        command=context.command_line,
        job=config,
        samples=samples,
        findings=list(context.progress.findings),
        inputs=list(context.progress.input_summaries),
        models={path: card.members for path, card in writer.model_cards.items()},
        examples=writer.examples,
        files=sorted(file_names),
    )
    run_metadata.write(directory)
    page = render_html_report([directory])
    filesystem.write_bytes(writer.get_staging_path(REPORT_FILE_NAME), page)
