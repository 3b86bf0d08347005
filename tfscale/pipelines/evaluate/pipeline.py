"""The pipeline of `submit evaluate`, which delegates to the evaluator of the methods' task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tfscale.config.inputs import JobInputs
from tfscale.dataset.dataset import load_dataset
from tfscale.pipelines.arguments import EvaluateArguments
from tfscale.pipelines.base import ResultWriter, RunContext
from tfscale.pipelines.evaluate.binding import write_binding_evaluation
from tfscale.pipelines.evaluate.plan import EvaluationPlan, build_binding_plan, build_signal_plan
from tfscale.pipelines.evaluate.signal import write_signal_evaluation
from tfscale.progress import Progress
from tfscale.scoring.method_set import MethodSet, build_method_set
from tfscale.store.analysis_schemas import BindingEvaluation, SignalEvaluation
from tfscale.training.tasks import BINDING_TASK, SIGNAL_TASK

type EvaluationDocument = BindingEvaluation | SignalEvaluation


@dataclass(frozen=True)
class Evaluator[PlanType: EvaluationPlan]:
    """The steps that evaluate one task.

    Attributes:
        build_plan: Validates the labels and describes the work.
        write_result: Scores the methods, and writes the result's files.
        document_class: The schema of the metrics.json that `write_result` writes.
    """

    build_plan: Callable[[MethodSet, EvaluateArguments, Progress], PlanType]
    write_result: Callable[[PlanType, RunContext, ResultWriter], None]
    document_class: type[EvaluationDocument]


# By the name of the task.
EVALUATORS: Mapping[str, Evaluator[Any]] = {
    BINDING_TASK.name: Evaluator(build_binding_plan, write_binding_evaluation, BindingEvaluation),
    SIGNAL_TASK.name: Evaluator(build_signal_plan, write_signal_evaluation, SignalEvaluation),
}


@dataclass(frozen=True)
class EvaluatePipeline:
    """Scores the selected models and prediction files on the same TFs, cells and region."""

    inputs: JobInputs
    arguments: EvaluateArguments

    def build_plan(self, context: RunContext) -> EvaluationPlan:
        """Validate the methods and the labels, and describe the work."""
        dataset = load_dataset(self.inputs, context.workdir)
        method_set = build_method_set(
            dataset, self.arguments.selection, self.arguments.options, context.progress
        )
        evaluator: Evaluator[EvaluationPlan] = EVALUATORS[method_set.task.name]
        return evaluator.build_plan(method_set, self.arguments, context.progress)

    def write_result(self, plan: EvaluationPlan, context: RunContext, writer: ResultWriter) -> None:
        """Score every track, and write metrics.json with any curves and images."""
        EVALUATORS[plan.method_set.task.name].write_result(plan, context, writer)

    def load_result(
        self, plan: EvaluationPlan, context: RunContext, directory: str
    ) -> tuple[str, EvaluationDocument]:
        """Return `directory` and the contents of its metrics.json."""
        return directory, EVALUATORS[plan.method_set.task.name].document_class.read(directory)
