"""Runs a `JobSpec`. The CLI, the Python API and a cluster's driver all call `run_job`."""

from contextlib import AbstractContextManager
from typing import Any, assert_never, overload

from tfscale.config.inputs import JobInputs
from tfscale.distributed.executor import ExecutionMode
from tfscale.pipelines.arguments import (
    CoverageArguments,
    DreamArguments,
    EvaluateArguments,
    ExplainArguments,
    JobArguments,
    MotifArguments,
    PredictArguments,
    SequenceArguments,
    StabilityArguments,
    TrainArguments,
    VariantArguments,
)
from tfscale.pipelines.base import Pipeline, RunContext, open_run_context, run_pipeline
from tfscale.pipelines.job_spec import JobSpec
from tfscale.progress import Progress
from tfscale.store.analysis_schemas import (
    BindingEvaluation,
    MotifSummary,
    SignalEvaluation,
    StabilitySummary,
    VariantSummary,
)
from tfscale.store.model import StoredModel
from tfscale.store.result_schemas import PredictionResults

type Evaluation = BindingEvaluation | SignalEvaluation
type Summary = Evaluation | VariantSummary | MotifSummary | StabilitySummary
# A tuple is a result's directory and its summary, and a list holds the paths of a result's files.
type JobResult = StoredModel | PredictionResults | tuple[str, Summary] | list[str]


def open_job_context(
    spec: JobSpec[Any], progress: Progress, execution_mode: ExecutionMode | None = None
) -> AbstractContextManager[RunContext]:
    """Configure the S3 buckets of `spec`, and return the context manager that the job runs in."""
    spec.inputs.configure_buckets()
    return open_run_context(
        spec.workdir,
        paths=[*spec.list_input_paths(), *spec.list_output_paths()],
        execution_mode=execution_mode,
        progress=progress,
        command_line=spec.command_line,
    )


@overload
def run_job(spec: JobSpec[TrainArguments], context: RunContext) -> StoredModel: ...
@overload
def run_job(spec: JobSpec[PredictArguments], context: RunContext) -> PredictionResults: ...
@overload
def run_job(spec: JobSpec[EvaluateArguments], context: RunContext) -> tuple[str, Evaluation]: ...
@overload
def run_job(spec: JobSpec[VariantArguments], context: RunContext) -> tuple[str, VariantSummary]: ...
@overload
def run_job(spec: JobSpec[MotifArguments], context: RunContext) -> tuple[str, MotifSummary]: ...
@overload
def run_job(spec: JobSpec[JobArguments], context: RunContext) -> JobResult: ...
def run_job(spec: JobSpec[Any], context: RunContext) -> JobResult:
    """Compute the result of `spec` unless it exists, and return it.

    Args:
        spec: The job.
        context: From `open_job_context`. Jobs with the same workdir and inputs can share one.

    Raises:
        InputError: An input is invalid, or the output directory holds another result.
    """
    pipeline = _create_pipeline(spec.inputs, spec.arguments)
    return run_pipeline(pipeline, context, spec.output_directory, spec.overwrite)


def _create_pipeline(inputs: JobInputs, arguments: JobArguments) -> Pipeline[Any, JobResult]:
    """Import only the pipeline that `arguments` selects, because some import PyTorch."""
    match arguments:
        case TrainArguments():
            from tfscale.pipelines.train.pipeline import TrainPipeline

            return TrainPipeline(inputs, arguments)
        case PredictArguments():
            from tfscale.pipelines.predict.pipeline import PredictPipeline

            return PredictPipeline(inputs, arguments)
        case SequenceArguments():
            from tfscale.pipelines.sequences import SequencePipeline

            return SequencePipeline(inputs, arguments)
        case EvaluateArguments():
            from tfscale.pipelines.evaluate.pipeline import EvaluatePipeline

            return EvaluatePipeline(inputs, arguments)
        case VariantArguments():
            from tfscale.pipelines.variants.pipeline import VariantPipeline

            return VariantPipeline(inputs, arguments)
        case CoverageArguments():
            from tfscale.pipelines.coverage_tracks import CoveragePipeline

            return CoveragePipeline(inputs, arguments)
        case MotifArguments():
            from tfscale.pipelines.motifs.pipeline import MotifPipeline

            return MotifPipeline(inputs, arguments)
        case DreamArguments():
            from tfscale.pipelines.dream import DreamPipeline

            return DreamPipeline(inputs, arguments)
        case StabilityArguments():
            from tfscale.pipelines.stability import StabilityPipeline

            return StabilityPipeline(inputs, arguments)
        case ExplainArguments():
            from tfscale.pipelines.explain.pipeline import ExplainPipeline

            return ExplainPipeline(inputs, arguments)
        case _:
            assert_never(arguments)
