"""`submit predict`, which runs in these stages, each in a module of this package:

1. `plan` validates the job, and `thresholds` selects the score at which sites are called.
2. `worker` predicts every track on one partition of the genome, and the result is one shard.
3. `merge` joins one track's records from all shards into a bigWig and a narrowPeak file.
4. `summary_files` and `report_examples` describe the merged tracks.
"""

from dataclasses import dataclass
from functools import partial

from tfscale.config.inputs import JobInputs
from tfscale.dataset import preprocess
from tfscale.dataset.dataset import load_dataset
from tfscale.dataset.genome import read_unknown_intervals
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.arguments import PredictArguments
from tfscale.pipelines.base import ResultWriter, RunContext
from tfscale.pipelines.predict import summary_files
from tfscale.pipelines.predict.merge import MergedTrack, TrackMergeTask, merge_track_shards
from tfscale.pipelines.predict.plan import PredictionPlan, build_prediction_plan
from tfscale.pipelines.predict.report_examples import ScoreReader, build_report_examples
from tfscale.pipelines.predict.worker import PredictionSpec, PredictionWorker
from tfscale.progress import Progress
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.scoring.interval_windows import INTERVAL_OVERHEAD_BASES
from tfscale.scoring.model_binding import prepare_inference_specs
from tfscale.scoring.sharded_map import (
    ShardedMap,
    ShardedMapResult,
    pack_partitions,
    partition_intervals,
)
from tfscale.store.records import ShardSet
from tfscale.store.result_schemas import PredictionResults

# Shorter runs of N bases are predicted, because skipping them is not worth splitting a shard.
MIN_SKIPPED_GAP_LENGTH = 1 << 16


@dataclass(frozen=True)
class PredictPipeline:
    """Predicts the selected TFs in the selected cells, and scores them against any peaks."""

    inputs: JobInputs
    arguments: PredictArguments

    def build_plan(self, context: RunContext) -> PredictionPlan:
        """Load the dataset, and select the models, tracks, regions and thresholds."""
        dataset = load_dataset(self.inputs, context.workdir)
        return build_prediction_plan(dataset, self.arguments, context.progress)

    def write_result(self, plan: PredictionPlan, context: RunContext, writer: ResultWriter) -> None:
        """Prepare the inputs, predict the shards, merge each track, and write the summaries."""
        _log_binned_models(plan, context.progress)
        inference_specs = prepare_inference_specs(
            plan.dataset,
            context.executor,
            plan.bindings,
            plan.exact,
            regions=plan.requested_regions,
        )
        if plan.labels:
            # Labels are masked by the summary of the whole genome's N bases.
            preprocess.prepare_inputs(context.executor, [], plan.dataset)
        spec = plan.build_spec(inference_specs)
        partitions = _list_partitions(plan)
        shards, devices = _predict_shards(plan, spec, partitions, writer)
        merged_tracks = _merge_tracks(plan, spec, shards, context, writer)

        directory = writer.staging_directory
        metrics = summary_files.build_metrics(plan, inference_specs, merged_tracks, devices)
        metrics.write(directory)
        if plan.regions_file:
            summary_files.write_regions(directory, plan)
        summary_files.write_curves(directory, merged_tracks)
        score_reader = ScoreReader(spec.assembly, shards, partitions)
        writer.examples = build_report_examples(
            spec, plan.requested_regions, merged_tracks, score_reader
        )
        summary_files.write_igv_session(directory, plan.dataset, metrics, writer.examples)

    def load_result(
        self, plan: PredictionPlan, context: RunContext, directory: str
    ) -> PredictionResults:
        """Return `directory` with the metrics that it holds."""
        return PredictionResults.load(directory)


def _log_binned_models(plan: PredictionPlan, progress: Progress) -> None:
    for binding in plan.bindings:
        if binding.bins.size > 1:
            progress.log_diagnostic(
                f"{binding.model.path} predicts bins of {binding.bins.size} bases and is scored "
                "on the bins' labels here; `submit evaluate` compares it with other models"
            )


def _predict_shards(
    plan: PredictionPlan, spec: PredictionSpec, partitions: list[IntervalSet], writer: ResultWriter
) -> ShardedMapResult:
    """Run a `PredictionWorker` on each partition of the requested regions."""
    pairs = spec.list_ordered_pairs()
    sharded_map = ShardedMap(
        title="Predicting",
        inference_specs=spec.inference_specs,
        worker_factory=partial(PredictionWorker, spec),
        record_keys=pairs,
        track_count=len(pairs),
        compress=False,
    )
    return writer.map_shards(sharded_map, partitions, plan.estimated_seconds)


def _list_partitions(plan: PredictionPlan) -> list[IntervalSet]:
    regions = plan.requested_regions - _read_long_gaps(plan)
    shard_size = plan.dataset.config.compute.shard_bases
    partitions = partition_intervals(regions, shard_size)
    return list(pack_partitions(partitions, shard_size, INTERVAL_OVERHEAD_BASES))


def _read_long_gaps(plan: PredictionPlan) -> IntervalSet:
    """Return the runs of at least MIN_SKIPPED_GAP_LENGTH unknown bases near requested regions."""
    regions = plan.requested_regions.expand_intervals(MIN_SKIPPED_GAP_LENGTH)
    gaps = read_unknown_intervals(plan.dataset.sequence_track, regions)
    is_long = gaps.ends - gaps.starts >= MIN_SKIPPED_GAP_LENGTH
    return IntervalSet.from_arrays(gaps.starts[is_long], gaps.ends[is_long])


def _merge_tracks(
    plan: PredictionPlan,
    spec: PredictionSpec,
    shards: ShardSet,
    context: RunContext,
    writer: ResultWriter,
) -> dict[TfCellPair, MergedTrack]:
    """Write each track's files to the staging directory, with one task for each track."""
    tasks = []
    for inference_spec, regions in zip(spec.inference_specs, spec.scored_regions, strict=True):
        for pair in inference_spec.list_ordered_pairs():
            bigwig_path = None
            if spec.write_bigwigs:
                bigwig_path = writer.get_staging_path(plan.bigwig_file_names[pair])
            task = TrackMergeTask(
                pair=pair,
                region_names=list(regions.intervals_by_name) if pair in spec.labels else [],
                report_region=regions.report_region,
                bigwig_path=bigwig_path,
                sites_path=writer.get_staging_path(plan.site_file_names[pair]),
            )
            tasks.append(task)
    merge_track = partial(merge_track_shards, spec.assembly, plan.requested_regions, shards)
    merged_tracks = context.executor.map_tasks(
        "Writing tracks", merge_track, tasks, estimated_seconds=plan.estimated_seconds
    )
    return {track.task.pair: track for track in merged_tracks}
