"""`submit train`: prepares the inputs, trains the networks, and stores the model."""

from dataclasses import dataclass, replace
from functools import partial

from tfscale.config.inputs import JobInputs
from tfscale.dataset.dataset import load_dataset
from tfscale.distributed import cost, resources
from tfscale.distributed.executor import Executor
from tfscale.pipelines.arguments import TrainArguments
from tfscale.pipelines.base import ResultWriter, RunContext
from tfscale.pipelines.train.export import export_model
from tfscale.pipelines.train.plan import TrainingPlan, build_training_plan, exclude_tfs
from tfscale.pipelines.train.runs import (
    build_runs,
    describe_examples,
    find_tfs_without_peaks,
    prepare_training_inputs,
)
from tfscale.pipelines.train.worker import TrainingRun
from tfscale.scoring.regression import RegressionTask
from tfscale.store.checkpoints import read_checkpoint
from tfscale.store.model import StoredModel
from tfscale.store.model_archive import load_stored_model


@dataclass(frozen=True)
class TrainPipeline:
    """Trains a model. A rerun resumes each network from its last checkpoint."""

    inputs: JobInputs
    arguments: TrainArguments

    def build_plan(self, context: RunContext) -> TrainingPlan:
        """Select the TFs, cells and regions of each network, and validate their files."""
        dataset = load_dataset(self.inputs, context.workdir)
        base_model = None
        if self.arguments.base_model_path:
            base_model = load_stored_model(self.arguments.base_model_path, context.workdir)
        return build_training_plan(dataset, context.progress, self.arguments.tfs, base_model)

    def write_result(self, plan: TrainingPlan, context: RunContext, writer: ResultWriter) -> None:
        """Train the networks that have no final checkpoint, and export all of them."""
        executor = context.executor
        progress = context.progress
        compute = plan.dataset.config.compute
        for line in plan.format_summary_lines():
            progress.log_info(line)
        # The cluster is queried once, so a node that is briefly lost cannot change the device.
        node_groups = executor.get_node_groups()
        use_gpu = executor.should_use_gpu(compute.device)
        allocate_workers = partial(
            resources.allocate_training_workers, node_groups, use_gpu, compute.workers
        )
        # This fails before any input is prepared if no worker would fit.
        allocate_workers(1)

        inputs = prepare_training_inputs(plan, executor)
        runs = build_runs(plan, inputs, writer.output.path)
        tf_errors = find_tfs_without_peaks(plan, runs)
        if tf_errors:
            plan = exclude_tfs(plan, tf_errors, progress)
            runs = build_runs(plan, inputs, writer.output.path)
        for line in describe_examples(runs):
            progress.log_info(line)

        unfinished_runs = []
        for _, run in runs:
            writer.add_scratch_directory(run.checkpoint_directory)
            if not read_checkpoint(run.checkpoint_directory).stopped_by:
                unfinished_runs.append(run)
        if unfinished_runs:
            _fit_regressions(executor, unfinished_runs)
            allocation, concurrency = allocate_workers(len(unfinished_runs))
            is_elastic = executor.execution_mode.in_cluster and not compute.workers
            allocation = replace(allocation, is_elastic=is_elastic)
            # Imported here, because it imports Ray, which must be configured first.
            from tfscale.distributed.trainer import run_training

            run_training(executor, unfinished_runs, allocation, concurrency)

        card = export_model(plan, inputs, runs, writer.staging_directory, progress)
        writer.model_cards[writer.output.path] = card

    def load_result(self, plan: TrainingPlan, context: RunContext, directory: str) -> StoredModel:
        """Load the model in `directory`."""
        return StoredModel.load(directory)


def _fit_regressions(executor: Executor, runs: list[TrainingRun]) -> None:
    """Fit the missing regressions as Ray tasks, if they are many. Training workers fit the rest."""
    tasks_by_path = {task.path: task for run in runs for task in run.regression_tasks}
    unfitted_tasks = [task for task in tasks_by_path.values() if not task.is_fitted]
    if cost.is_worth_distributing(len(unfitted_tasks) * cost.SECONDS_PER_REGRESSION):
        executor.map_tasks("Fitting regressions", RegressionTask.fit, unfitted_tasks)
