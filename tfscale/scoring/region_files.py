"""Files of regions: the user's `--regions`, and the record of them in a prediction's result."""

from collections.abc import Iterator, Sequence

from tfscale.errors import InputError, format_count
from tfscale.formats.bed import read_bed
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet
from tfscale.progress import Progress


def read_requested_regions(
    path: str, region_texts: Sequence[str], assembly: Assembly, progress: Progress
) -> IntervalSet:
    """Return the union of the intervals of `path`, within any `region_texts` of `--region`.

    Raises:
        InputError: The file is invalid, or has no base in `region_texts`.
    """
    peaks = read_bed(path, assembly)
    regions = peaks.intervals
    if region_texts:
        regions &= assembly.parse_regions(list(region_texts), "--region")
        if not regions:
            reason = "no interval of this file lies in --region"
            raise InputError(path, reason, "Choose other regions.")
    region_count = format_count(len(regions), "region")
    summary = f"{peaks.summary}; merged into {region_count} of {regions.base_count:,} bases"
    if region_texts:
        summary += ", within --region"
    progress.log_input(path, summary)
    return regions


def get_spanned_contigs(regions: IntervalSet, assembly: Assembly) -> IntervalSet:
    """Return the whole contigs that have a base of `regions`, in global coordinates."""
    contig_indices, _ = assembly.locate_contigs(regions.starts)
    contigs = assembly.get_genome_intervals()
    return IntervalSet.from_arrays(contigs.starts[contig_indices], contigs.ends[contig_indices])


def encode_regions(regions: IntervalSet, assembly: Assembly) -> Iterator[bytes]:
    """Yield the lines of a three-column BED file of `regions`."""
    for interval in assembly.to_intervals(regions):
        yield f"{interval.chrom}\t{interval.start}\t{interval.end}\n".encode()
