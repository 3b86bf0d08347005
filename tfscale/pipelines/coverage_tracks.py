"""`tfscale submit coverage`: writes the sample sheet's tracks as bigWigs, as jobs count them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tfscale import filesystem
from tfscale.config.inputs import JobInputs
from tfscale.config.sample_sheet import PEAKS, RELAXED_PEAKS
from tfscale.dataset import preprocess
from tfscale.dataset.coverage import Coverage
from tfscale.dataset.dataset import Dataset, load_dataset
from tfscale.distributed import cost
from tfscale.errors import InputError
from tfscale.formats.bigwig_writer import (
    BigWigFragment,
    TrackSegment,
    encode_bigwig_fragment,
    write_bigwig,
)
from tfscale.pipelines.arguments import CoverageArguments
from tfscale.pipelines.base import ResultSpec, ResultWriter, RunContext
from tfscale.store.output import build_track_file_names


@dataclass(frozen=True)
class CoveragePlan:
    """The tracks to write, by the name of each bigWig file."""

    coverages: dict[str, Coverage]
    result_spec: ResultSpec


@dataclass(frozen=True)
class CoveragePipeline:
    """Writes a bigWig for each accessibility, tag and signal track, with replicates summed."""

    inputs: JobInputs
    arguments: CoverageArguments

    def build_plan(self, context: RunContext) -> CoveragePlan:
        """Select the tracks and name their files."""
        dataset = load_dataset(self.inputs, context.workdir)
        coverages = _select_coverages(dataset, self.arguments.cells)
        names_by_key = build_track_file_names(list(coverages), dataset.sample_sheet.path)
        file_names = list(names_by_key.values())
        result_spec = ResultSpec(
            result_type="coverage",
            cache_inputs=[(key, coverage.track.directory) for key, coverage in coverages.items()],
            file_names=file_names,
            marker_name=file_names[-1],
            dataset=dataset,
        )
        coverages_by_name = {names_by_key[key]: coverage for key, coverage in coverages.items()}
        return CoveragePlan(coverages_by_name, result_spec)

    def write_result(self, plan: CoveragePlan, context: RunContext, writer: ResultWriter) -> None:
        """Prepare the tracks, and write each bigWig in a task of its own."""
        coverages = plan.coverages.values()
        preprocess.prepare_inputs(context.executor, coverages)
        shard_count = sum(len(coverage.track.shard_indices) for coverage in coverages)
        context.executor.map_tasks(
            "Writing bigWigs",
            partial(_write_coverage, writer.staging_directory),
            list(plan.coverages.items()),
            estimated_seconds=shard_count * cost.SECONDS_PER_TRACK_SHARD,
        )

    def load_result(self, plan: CoveragePlan, context: RunContext, directory: str) -> list[str]:
        """Return the paths of the bigWigs."""
        return [filesystem.join_path(directory, file_name) for file_name in plan.coverages]


def _select_coverages(dataset: Dataset, cells: Sequence[str]) -> dict[tuple[str, ...], Coverage]:
    """Return the tracks of `cells`, or of all cells, by the components of their file names."""
    sample_sheet = dataset.sample_sheet
    sample_sheet.require_cells(cells)
    coverages = {}
    for sample in sample_sheet.samples:
        if sample.kind in (PEAKS, RELAXED_PEAKS):
            continue
        if cells and sample.cell not in cells:
            continue
        key = tuple(name for name in (sample.tf, sample.cell, sample.kind) if name)
        replicates = sample_sheet.get_replicates(sample.kind, sample.cell, sample.tf)
        coverages[key] = dataset.get_coverage(*replicates)
    if not coverages:
        reason = "no accessibility or signal track is selected"
        raise InputError(sample_sheet.path, reason, "Add a row of kind accessibility or signal.")
    return coverages


def _write_coverage(directory: str, task: tuple[str, Coverage]) -> None:
    file_name, coverage = task
    with filesystem.open_atomic(filesystem.join_path(directory, file_name)) as stream:
        write_bigwig(stream, coverage.assembly.sizes, _iter_fragments(coverage))


def _iter_fragments(coverage: Coverage) -> Iterator[BigWigFragment]:
    """Yield one compressed bigWig fragment for each shard of the prepared track."""
    assembly = coverage.assembly
    reader = coverage.track.create_reader()
    contig_ids = {name: contig_id for contig_id, name in enumerate(assembly.names)}

    def iter_segments(shard_index: int) -> Iterator[TrackSegment]:
        for interval in assembly.iter_intervals(*coverage.track.get_shard_bounds(shard_index)):
            values = reader.read(*assembly.to_global_coordinates(interval))
            yield TrackSegment(contig_ids[interval.chrom], interval.start, values)

    for shard_index in coverage.track.shard_indices:
        yield encode_bigwig_fragment(iter_segments(shard_index))
