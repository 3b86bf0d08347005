"""`tfscale submit stability`: measures how the average accessibility depends on its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfscale.config.inputs import JobInputs
from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.dataset import preprocess
from tfscale.dataset.coverage import Coverage
from tfscale.dataset.dataset import Dataset, load_dataset
from tfscale.dataset.labels import LabelStore
from tfscale.dataset.normalization import normalize_coverages, prepare_reference_distribution
from tfscale.distributed import cost
from tfscale.errors import InputError
from tfscale.genome.intervals import IntervalSet
from tfscale.metrics.stability import (
    compute_correlation_matrix,
    compute_cross_products,
    compute_subset_correlations,
)
from tfscale.pipelines.arguments import StabilityArguments
from tfscale.pipelines.base import ResultSpec, ResultWriter, RunContext
from tfscale.store.analysis_schemas import STABILITY_FILE_NAME, StabilitySummary
from tfscale.store.labels import read_interval_union
from tfscale.store.tracks import CHUNK_LENGTH, NormalizedTrack

# Leopard's paper excludes up to four of its thirteen cells.
MAX_EXCLUDED_CELLS = 4
MAX_TASKS = 64


@dataclass(frozen=True, kw_only=True)
class StabilityPlan:
    """The inputs of a stability analysis.

    Attributes:
        cells: Every cell that has accessibility.
        coverages: The accessibility of each of `cells`.
        reference_coverages: The tracks that define the target of quantile normalization, if any.
        exclusion_paths: Stored intervals that are not counted: N bases and the blacklist.
    """

    dataset: Dataset
    cells: list[str]
    coverages: list[Coverage]
    reference_coverages: list[Coverage]
    exclusion_paths: list[str]
    result_spec: ResultSpec


@dataclass(frozen=True)
class StabilityPipeline:
    """Correlates the average accessibility of all cells with the averages of subsets of them."""

    inputs: JobInputs
    arguments: StabilityArguments

    def build_plan(self, context: RunContext) -> StabilityPlan:
        """Select the tracks, or raise InputError if fewer than two cells have one."""
        dataset = load_dataset(self.inputs, context.workdir)
        cells = dataset.sample_sheet.get_cells_with_samples(ACCESSIBILITY)
        if len(cells) < 2:
            reason = "no cell can be excluded: fewer than two have an accessibility track"
            hint = "Add a row of kind accessibility for each cell."
            raise InputError(dataset.sample_sheet.path, reason, hint)
        coverages = [dataset.get_accessibility(cell) for cell in cells]
        reference_coverages = dataset.get_reference_coverages()
        blacklist_paths = LabelStore(dataset, context.progress).prepare_blacklist()
        directories = [coverage.track.directory for coverage in (*coverages, *reference_coverages)]
        result_spec = ResultSpec(
            result_type="stability",
            cache_inputs=(cells, directories, dataset.sequence_track.directory, blacklist_paths),
            file_names=[STABILITY_FILE_NAME],
            marker_name=STABILITY_FILE_NAME,
            dataset=dataset,
        )
        return StabilityPlan(
            dataset=dataset,
            cells=cells,
            coverages=coverages,
            reference_coverages=reference_coverages,
            exclusion_paths=[dataset.sequence_track.summary_path, *blacklist_paths],
            result_spec=result_spec,
        )

    def write_result(self, plan: StabilityPlan, context: RunContext, writer: ResultWriter) -> None:
        """Sum the tracks' cross products in one pass, and derive every correlation from them."""
        executor = context.executor
        all_coverages = [*plan.coverages, *plan.reference_coverages]
        preprocess.prepare_inputs(executor, all_coverages, plan.dataset)
        reference_path = None
        if plan.reference_coverages:
            reference_path = prepare_reference_distribution(executor, plan.reference_coverages)

        region = _find_shared_region(plan)
        chunk_indices: list[int] = []
        for start_index, end_index in region.to_bin_indices(CHUNK_LENGTH):
            chunk_indices.extend(range(start_index, end_index))
        tracks = normalize_coverages(executor, plan.coverages, reference_path)
        partial_sums = executor.map_tasks(
            "Correlating cells",
            partial(_sum_cross_products, tracks, region),
            np.array_split(chunk_indices, min(len(chunk_indices), MAX_TASKS)),
            estimated_seconds=region.base_count * len(tracks) * cost.SECONDS_PER_CORRELATED_BASE,
        )
        cross_products = np.sum(partial_sums, axis=0)
        _require_nonzero_variance(plan.coverages, cross_products, region.base_count)
        summary = _summarize_correlations(plan.cells, cross_products, region.base_count)
        summary.write(writer.staging_directory)

    def load_result(
        self, plan: StabilityPlan, context: RunContext, directory: str
    ) -> tuple[str, StabilitySummary]:
        """Return `directory` and its summary."""
        return directory, StabilitySummary.read(directory)


def _find_shared_region(plan: StabilityPlan) -> IntervalSet:
    """Return the bases that every prepared track covers and that are not excluded."""
    missing_contigs = IntervalSet.union(
        coverage.track.get_missing_contigs() for coverage in plan.coverages
    )
    region = plan.dataset.assembly.get_genome_intervals() - missing_contigs
    region -= read_interval_union(plan.exclusion_paths)
    if not region:
        reason = "no chromosome has signal in every accessibility track"
        hint = "Remove the cells that cover too few chromosomes."
        raise InputError(plan.dataset.sample_sheet.path, reason, hint)
    return region


def _sum_cross_products(
    tracks: Sequence[NormalizedTrack], region: IntervalSet, chunk_indices: np.ndarray
) -> np.ndarray:
    """Sum `compute_cross_products` over the bases of `region` that are in these chunks."""
    readers = [track.create_reader() for track in tracks]
    cross_products = np.zeros((len(tracks) + 1, len(tracks) + 1))
    for chunk_index in chunk_indices.tolist():
        values = np.stack([reader.read_chunk(chunk_index) for reader in readers])
        start = chunk_index * CHUNK_LENGTH
        mask = region.to_mask(start, start + values.shape[1])
        cross_products += compute_cross_products(values if mask.all() else values[:, mask])
    return cross_products


def _require_nonzero_variance(
    coverages: Sequence[Coverage], cross_products: np.ndarray, base_count: int
) -> None:
    for index, coverage in enumerate(coverages):
        sum_of_squares = cross_products[index, index]
        value_sum = cross_products[index, -1]
        if np.isclose(sum_of_squares * base_count, value_sum**2, rtol=1e-9, atol=0):
            reason = "the track is constant on the chromosomes that all cells cover"
            raise InputError(coverage.source_description, reason, "Give a coverage track.")


def _summarize_correlations(
    cells: list[str], cross_products: np.ndarray, base_count: int
) -> StabilitySummary:
    single_exclusions = np.arange(len(cells))[:, None]
    correlations = compute_correlation_matrix(cross_products, single_exclusions)[0, 1:].tolist()
    max_excluded_count = min(MAX_EXCLUDED_CELLS, len(cells) - 1)
    subsets = [
        compute_subset_correlations(cross_products, cells, excluded_count)
        for excluded_count in range(1, max_excluded_count + 1)
    ]
    return StabilitySummary(
        bases=base_count, without_each=dict(zip(cells, correlations, strict=True)), subsets=subsets
    )
