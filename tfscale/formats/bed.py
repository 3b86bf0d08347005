"""Reads BED files of regions, such as a blacklist, and encodes called sites as narrowPeak."""

from collections.abc import Iterator
from dataclasses import replace

from tfscale.errors import format_count
from tfscale.formats.peak_tables import open_peak_table, read_peak_table
from tfscale.genome.assembly import Assembly
from tfscale.genome.peaks import CalledSites, Peaks


def read_bed(path: str, assembly: Assembly) -> Peaks:
    """Read the intervals of a BED file, or of a peak table in any layout, in global coordinates.

    The result's `summary` describes the file for `Progress.log_input`.

    Raises:
        EmptyFileError: The file is valid, but has no interval on `assembly`.
        InputError: The file is malformed or ambiguous, or is for another assembly.
    """
    with open_peak_table(path, assembly) as table:
        peak_table = read_peak_table(table, assembly)
    peaks = peak_table.peaks
    summary = peak_table.format_summary(format_count(len(peaks.starts), "interval"))
    return replace(peaks, summary=summary)


def read_bed_contig_names(path: str, assembly: Assembly) -> dict[str | None, str]:
    """Map the contig names of `assembly` to the file's. Unknown contigs share the key None."""
    with open_peak_table(path, assembly) as table:
        contig_names = read_peak_table(table, assembly).contig_names
    return {assembly.resolve_contig_name(name): name for name in contig_names}


def encode_narrowpeak(sites: CalledSites, assembly: Assembly, name_prefix: str) -> Iterator[bytes]:
    """Yield a narrowPeak line for each of `sites`, named `<name_prefix>.<1-based index>`.

    The signalValue is the site's peak score. The p-value and the q-value are -1 (unassigned).
    """
    contig_ids, contig_offsets = assembly.locate_contigs(sites.starts)
    rows = zip(
        contig_ids.tolist(),
        (sites.starts - contig_offsets).tolist(),
        (sites.ends - contig_offsets).tolist(),
        (sites.summits - sites.starts).tolist(),
        sites.peak_scores.tolist(),
        strict=True,
    )
    for index, (contig_id, start, end, summit_offset, peak_score) in enumerate(rows, 1):
        bed_score = min(round(1000 * peak_score), 1000)
        line = (
            f"{assembly.names[contig_id]}\t{start}\t{end}\t{name_prefix}.{index}\t{bed_score}\t."
            f"\t{peak_score:.6g}\t-1\t-1\t{summit_offset}\n"
        )
        yield line.encode()
