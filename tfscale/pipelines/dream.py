"""`submit dream`: an ENCODE-DREAM submission file for each TF and cell, from any binding model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tfscale import filesystem
from tfscale.config.inputs import JobInputs
from tfscale.dataset.dataset import Dataset, load_dataset
from tfscale.errors import InputError
from tfscale.formats.bed import read_bed, read_bed_contig_names
from tfscale.formats.dream import encode_dream_scores
from tfscale.genome.assembly import Assembly, Interval
from tfscale.genome.bins import DREAM_GRID, PoolingMethod
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.arguments import DreamArguments
from tfscale.pipelines.base import ResultSpec, ResultWriter, RunContext, Workload
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.scoring.model_binding import ModelBinding, prepare_inference_specs
from tfscale.scoring.model_selection import bind_models, estimate_inference_seconds
from tfscale.scoring.sharded_map import ShardedMap, list_record_pairs
from tfscale.store.output import build_track_file_names
from tfscale.store.records import KeyedRecord, ShardSet

if TYPE_CHECKING:
    from tfscale.scoring.model_runner import ModelRunner

REGIONS_HINT = "Use the challenge's regions file, with the challenge's genome."


@dataclass(frozen=True, kw_only=True)
class DreamPlan:
    """A validated submission job.

    Attributes:
        dataset: The job's inputs.
        bindings: The models, each with the TF and cell pairs that it predicts.
        partitions: The ranges of bin centers in each shard, in the order of the regions file.
        file_names: Each pair's submission file.
        estimated_seconds: The time that one core would take to predict every bin.
        result_spec: The result's files and cache inputs.
    """

    dataset: Dataset
    bindings: list[ModelBinding]
    partitions: list[IntervalSet]
    file_names: dict[TfCellPair, str]
    estimated_seconds: float
    result_spec: ResultSpec


@dataclass(frozen=True)
class DreamPipeline:
    """Scores every bin of the challenge's regions, for the selected TFs and cells."""

    inputs: JobInputs
    arguments: DreamArguments

    def build_plan(self, context: RunContext) -> DreamPlan:
        """Bind the models, and validate and partition the regions."""
        arguments = self.arguments
        dataset = load_dataset(self.inputs, context.workdir)
        bindings = bind_models(dataset, arguments.selection, context.progress)
        for binding in bindings:
            if not binding.task.outputs_are_probabilities:
                reason = "the model predicts signal, but a submission holds binding probabilities"
                raise InputError(binding.model.path, reason, "Select another model with --model.")

        regions_file = filesystem.InputFile.from_path(arguments.regions_path)
        regions = read_submission_regions(arguments.regions_path, dataset.assembly)
        partitions = list(partition_in_order(regions, dataset.config.compute.shard_bases))
        requested_regions = IntervalSet.union(partitions)
        for binding in bindings:
            binding.restrict_to_covered_regions(requested_regions, is_explicit=True)

        file_names = _build_file_names(dataset, bindings, arguments.round_letter)
        estimated_seconds = estimate_inference_seconds(bindings, requested_regions.base_count)
        result_spec = ResultSpec(
            result_type="submission",
            cache_inputs={
                "exact": arguments.selection.exact,
                "round": arguments.round_letter,
                "pool": arguments.pool,
                "regions": regions_file.fingerprint,
                "models": [binding.fingerprint for binding in bindings],
            },
            file_names=list(file_names.values()),
            marker_name=list(file_names.values())[-1],
            dataset=dataset,
            models=[binding.model for binding in bindings],
            input_files=[regions_file],
            workload=Workload.INFERENCE,
            estimated_seconds=estimated_seconds,
        )
        return DreamPlan(
            dataset=dataset,
            bindings=bindings,
            partitions=partitions,
            file_names=file_names,
            estimated_seconds=estimated_seconds,
            result_spec=result_spec,
        )

    def write_result(self, plan: DreamPlan, context: RunContext, writer: ResultWriter) -> None:
        """Predict the shards, and concatenate each pair's rows into its file."""
        inference_specs = prepare_inference_specs(
            plan.dataset, context.executor, plan.bindings, self.arguments.selection.exact
        )
        pairs = list_record_pairs(inference_specs)
        contig_names = read_bed_contig_names(self.arguments.regions_path, plan.dataset.assembly)
        sharded_map = ShardedMap(
            title="Predicting",
            inference_specs=inference_specs,
            worker_factory=partial(_DreamWorker, self.arguments.pool, contig_names),
            record_keys=pairs,
            track_count=len(pairs),
            compress=False,
        )
        shards = writer.map_shards(sharded_map, plan.partitions, plan.estimated_seconds).shards

        tasks = [(pair, writer.get_staging_path(plan.file_names[pair])) for pair in pairs]
        write_table = partial(_write_submission_file, shards)
        context.executor.map_tasks(
            "Writing tables", write_table, tasks, estimated_seconds=plan.estimated_seconds
        )

    def load_result(self, plan: DreamPlan, context: RunContext, directory: str) -> list[str]:
        """Return the paths of the submission files."""
        return [filesystem.join_path(directory, name) for name in plan.file_names.values()]


def read_submission_regions(path: str, assembly: Assembly) -> list[range]:
    """Return the bin centers of each row of a BED file, in global coordinates and in file order.

    Raises:
        InputError: A row is off the genome or off the bins' grid, or no row contains a bin.
    """
    rows = read_bed(path, assembly)
    if rows.unknown_contig_count:
        reason = (
            f"{rows.unknown_contig_count:,} regions are on chromosomes that the genome lacks, "
            "and a submission needs every bin"
        )
        raise InputError(path, reason, REGIONS_HINT)
    if rows.clipped_count:
        reason = (
            f"{rows.clipped_count:,} regions extend past the end of their chromosome, so the file "
            "is for another assembly"
        )
        raise InputError(path, reason, REGIONS_HINT)
    regions = []
    for global_start, global_end in zip(rows.starts.tolist(), rows.ends.tolist(), strict=True):
        (interval,) = assembly.iter_intervals(global_start, global_end)
        if interval.start % DREAM_GRID.step:
            reason = (
                f"the region {interval.chrom} {interval.start} {interval.end} does not start at "
                f"a multiple of {DREAM_GRID.step}"
            )
            raise InputError(path, reason, REGIONS_HINT)
        centers = DREAM_GRID.get_centers_in_region(interval)
        if centers:
            offset = global_start - interval.start
            regions.append(range(offset + centers.start, offset + centers.stop, DREAM_GRID.step))
    if not regions:
        raise InputError(path, f"no region holds a bin of {DREAM_GRID.size} bases", REGIONS_HINT)
    return regions


def partition_in_order(regions: list[range], shard_bases: int) -> Iterator[IntervalSet]:
    """Yield partitions whose concatenation has the bin centers of `regions` in the same order.

    An IntervalSet is sorted, so a region that starts before the previous one ends begins a new
    partition. Each partition has at most `shard_bases // DREAM_GRID.step` bins.
    """
    max_bin_count = shard_bases // DREAM_GRID.step
    ranges: list[tuple[int, int]] = []
    bin_count = 0
    for region in regions:
        for offset in range(0, len(region), max_bin_count):
            centers = region[offset : offset + max_bin_count]
            if ranges:
                _, previous_end = ranges[-1]
                if bin_count + len(centers) > max_bin_count or centers[0] < previous_end:
                    yield IntervalSet.from_ranges(*ranges)
                    ranges = []
                    bin_count = 0
            ranges.append((centers[0], centers[-1] + 1))
            bin_count += len(centers)
    yield IntervalSet.from_ranges(*ranges)


def _build_file_names(
    dataset: Dataset, bindings: list[ModelBinding], round_letter: str
) -> dict[TfCellPair, str]:
    """Return `<round>.<TF>.<cell>.tab.gz` for each pair."""
    keys = []
    for binding in bindings:
        keys += [(round_letter, tf, cell) for tf, cell in binding.pairs]
    names_by_key = build_track_file_names(keys, dataset.sample_sheet.path, "tab.gz")
    return {(tf, cell): name for (_, tf, cell), name in names_by_key.items()}


@dataclass(frozen=True)
class _DreamWorker:
    """Computes a partition's records, whose `rows` are gzip members of a submission file.

    Attributes:
        pooling_method: How a bin's score is computed from the scores of its bases.
        contig_names: The regions file's name for each contig of the genome.
        model_runners: The models.
    """

    pooling_method: PoolingMethod
    contig_names: Mapping[str | None, str]
    model_runners: list[ModelRunner]

    def __call__(self, partition: IntervalSet) -> Iterator[KeyedRecord]:
        assembly = self.model_runners[0].spec.assembly
        bin_centers = []
        intervals = []
        for center_interval in assembly.to_intervals(partition):
            centers = DREAM_GRID.get_centers(center_interval.start, center_interval.end)
            start, end = DREAM_GRID.get_covered_range(centers)
            bin_centers.append(centers)
            intervals.append(Interval(center_interval.chrom, start, end))

        for runner in self.model_runners:
            model_bin_size = runner.spec.ensembles[0][0].network.bins.size
            for (tf, cell), predictions in runner(intervals):
                is_missing = runner.spec.missing_regions[cell].contains(partition.starts)
                gzip_members = []
                for index, values in enumerate(predictions):
                    scores = DREAM_GRID.pool_values(values, self.pooling_method, model_bin_size)
                    if is_missing[index]:
                        scores = np.zeros_like(scores)
                    chrom = self.contig_names[intervals[index].chrom]
                    gzip_members.append(encode_dream_scores(chrom, bin_centers[index], scores))
                yield (tf, cell), {"rows": np.frombuffer(b"".join(gzip_members), np.uint8)}


def _write_submission_file(shards: ShardSet, task: tuple[TfCellPair, str]) -> None:
    pair, path = task
    with filesystem.open_atomic(path) as stream:
        stream.writelines(record["rows"].data for record in shards.read_records(pair))
