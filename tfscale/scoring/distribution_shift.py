"""Detects accessibility tracks that are very unlike those that a model was trained on."""

from collections.abc import Iterator, Mapping

from tfscale.dataset.coverage import Coverage
from tfscale.genome.assembly import Assembly
from tfscale.store.model import StoredModel
from tfscale.store.track_summaries import read_covered_bin_fraction, read_track_profile
from tfscale.store.tracks import StoredTrack

# The fraction of a cell's most accessible bins that must be among the average track's.
MIN_OVERLAP_FRACTION = 0.2
# Only the very highest bins distinguish ChIP-seq from accessibility, so they are compared too,
# unless the genome is too small to have MIN_TOP_BASE_COUNT bases of them.
MIN_TOP_OVERLAP_FRACTION = 0.3
MIN_TOP_BASE_COUNT = 50_000


def detect_distribution_shift(
    model: StoredModel,
    coverage_by_cell: Mapping[str, Coverage],
    average: tuple[StoredTrack, Assembly] | None,
    is_normalized: bool,
) -> Iterator[tuple[str, str]]:
    """Yield a cell and a reason for each way in which a cell differs from the training tracks.

    Args:
        model: Its card has the profiles of the training tracks.
        coverage_by_cell: Prepared accessibility.
        average: The training cells' average track, with the assembly that it is stored in.
        is_normalized: Whether the tracks are quantile-normalized, so that depth does not matter.
    """
    training_profiles = model.card.normalisation.profiles
    is_trained_on_cut_sites = model.card.reads and model.card.reads.count == "cut_sites"
    if training_profiles:
        for cell, coverage in coverage_by_cell.items():
            profile = read_track_profile(coverage.track)
            covered_bin_fraction = 0.0
            if not is_trained_on_cut_sites:
                covered_bin_fraction = read_covered_bin_fraction(coverage.track)
            reasons = profile.describe_distribution_shift(
                training_profiles, not is_normalized, covered_bin_fraction
            )
            for reason in reasons:
                if is_trained_on_cut_sites and not coverage.is_from_reads:
                    reason += "; the model was trained on cut sites, so give reads if you have them"
                yield cell, reason
    if average and coverage_by_cell:
        yield from _compare_top_bins(coverage_by_cell, *average)


def _compare_top_bins(
    coverage_by_cell: Mapping[str, Coverage], average_track: StoredTrack, average_assembly: Assembly
) -> Iterator[tuple[str, str]]:
    assembly = next(iter(coverage_by_cell.values())).assembly
    average_contigs = average_assembly.get_genome_intervals()
    covered_regions = assembly.remap_from(
        average_contigs - average_track.get_missing_contigs(), average_assembly
    )
    comparisons = []
    for only_highest, min_fraction, min_base_count in (
        (False, MIN_OVERLAP_FRACTION, 1),
        (True, MIN_TOP_OVERLAP_FRACTION, MIN_TOP_BASE_COUNT),
    ):
        top_bins = average_track.get_top_bins(only_highest) & average_contigs
        top_bins = assembly.remap_from(top_bins, average_assembly)
        comparisons.append((only_highest, top_bins, min_fraction, min_base_count))

    for cell, coverage in coverage_by_cell.items():
        shared_regions = covered_regions - coverage.track.get_missing_contigs()
        for only_highest, top_bins, min_fraction, min_base_count in comparisons:
            cell_bins = coverage.track.get_top_bins(only_highest) & shared_regions
            average_bins = top_bins & shared_regions
            base_count = min(cell_bins.base_count, average_bins.base_count)
            if base_count < min_base_count:
                continue
            overlap_fraction = (cell_bins & average_bins).base_count / base_count
            if overlap_fraction < min_fraction:
                reason = (
                    f"only {overlap_fraction:.0%} of the cell's highest bins are among the "
                    "training tracks' highest, so it may be another kind of signal, or for "
                    "another assembly"
                )
                yield cell, reason
                break
