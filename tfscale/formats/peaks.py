"""A reader for binding sites in any supported format, which is named or detected."""

from dataclasses import replace

import numpy as np

from tfscale.errors import InputError, build_suggestion_hint, format_count
from tfscale.formats import alignments, bbi, bigwig_reader, dream, label_tracks
from tfscale.formats.peak_columns import FORMAT_COLUMN
from tfscale.formats.peak_layouts import BED, PEAK_LAYOUTS
from tfscale.formats.peak_tables import open_peak_table, read_peak_table
from tfscale.formats.table_values import normalize_column_name
from tfscale.formats.tables import Table
from tfscale.genome.assembly import Assembly
from tfscale.genome.peaks import Peaks

LAYOUTS_BY_FORMAT = {name: layout for layout in PEAK_LAYOUTS for name in layout.format_names}
LABEL_FORMAT_NAMES = (*LAYOUTS_BY_FORMAT, "bedgraph", "bigbed", "bigwig", "dream")


def read_peaks(
    path: str,
    assembly: Assembly,
    peak_width: int | None = None,
    cell: str = "",
    format_name: str = "",
) -> Peaks:
    """Read binding sites in the global coordinates of `assembly`, with a summary of the file.

    Args:
        path: A peak table, a bigBed, a DREAM table, or a label bigWig or bedGraph.
        assembly: The assembly that the file must match.
        peak_width: If given, each peak is resized to this many bases around its summit, or else
            its midpoint. It does not apply to a DREAM table.
        cell: The column to read from a DREAM table.
        format_name: One of LABEL_FORMAT_NAMES, or "" to detect the format.

    Raises:
        EmptyFileError: The file is valid, but has no site on `assembly`.
        InputError: The file is malformed or ambiguous, or contains reads or a continuous signal.
    """
    format_name = _resolve_format_name(path, format_name)
    is_bigwig = bigwig_reader.is_bigwig(path)
    is_bigbed = bbi.is_bigbed(path)
    has_wrong_format = (format_name == "bigwig") != is_bigwig
    if format_name and (has_wrong_format or (format_name == "bigbed" and not is_bigbed)):
        reason = f"the file's content does not have the format {format_name}"
        raise InputError(path, reason, f"Correct or clear {FORMAT_COLUMN}.")

    if is_bigwig:
        peaks = _read_label_bigwig(path, assembly, peak_width)
    elif not is_bigbed and alignments.is_alignment_file(path):
        reason = "the file contains reads, not peaks"
        raise InputError(path, reason, "Call peaks on the reads first.")
    else:
        with open_peak_table(path, assembly) as table:
            may_be_dream = not format_name and not is_bigbed
            if format_name == "dream" or (may_be_dream and dream.is_dream_label_table(table)):
                return dream.read_dream_labels(table, assembly, cell)
            peaks = _read_table(table, assembly, peak_width, format_name, is_bigbed)
    if peak_width:
        return _resize_around_summits(peaks, assembly, peak_width)
    return peaks


def _resolve_format_name(path: str, format_name: str) -> str:
    """Return the one of LABEL_FORMAT_NAMES that `format_name` spells, or "" if it is empty."""
    if not format_name:
        return ""
    for name in LABEL_FORMAT_NAMES:
        if normalize_column_name(name) == normalize_column_name(format_name):
            return name
    hint = build_suggestion_hint(format_name, LABEL_FORMAT_NAMES)
    raise InputError(path, f"{format_name!r} is not a format of peaks", hint)


def _read_label_bigwig(path: str, assembly: Assembly, peak_width: int | None) -> Peaks:
    peaks = label_tracks.read_bigwig_labels(path, assembly)
    clauses = ["bigWig of labels", _describe_peaks(peaks, 0, peak_width)]
    contig_names = bigwig_reader.read_bigwig_contig_sizes(path)
    unknown_count = sum(not assembly.resolve_contig_name(name) for name in contig_names)
    if unknown_count:
        clauses.append(f"{format_count(unknown_count, 'unknown chromosome')} skipped")
    return replace(peaks, summary="; ".join(clauses))


def _read_table(
    table: Table, assembly: Assembly, peak_width: int | None, format_name: str, is_bigbed: bool
) -> Peaks:
    """Read a table of peaks or a bedGraph of labels."""
    path = table.path
    if table.is_wiggle:
        reason = "the file is a signal in wiggle format"
        raise InputError(path, reason, "Call peaks on the file first.")
    layout = BED if format_name == "bedgraph" else LAYOUTS_BY_FORMAT.get(format_name)
    peak_table = read_peak_table(table, assembly, layout, requires_summits=bool(peak_width))

    may_be_bedgraph = not format_name and not is_bigbed
    if format_name == "bedgraph" or (
        may_be_bedgraph and label_tracks.is_bedgraph(table, peak_table)
    ):
        peaks = label_tracks.convert_bedgraph_labels(path, assembly, peak_table)
        content = _describe_peaks(peaks, 0, peak_width)
        return replace(peaks, summary=peak_table.format_summary(content, "bedGraph of labels"))

    content = _describe_peaks(peak_table.peaks, peak_table.summit_count, peak_width)
    if peak_table.columns.note:
        content += f"; {peak_table.columns.note}"
    title = f"{peak_table.columns.layout.title} in a bigBed" if is_bigbed else None
    return replace(peak_table.peaks, summary=peak_table.format_summary(content, title))


def _describe_peaks(peaks: Peaks, summit_count: int, peak_width: int | None) -> str:
    """State the number of `peaks`, and whether whole peaks, summits or midpoints are used."""
    peak_count = len(peaks.starts)
    # A single-base event, such as a row of MACS's summits.bed, is its own summit.
    if summit_count == peak_count or (peaks.ends - peaks.starts == 1).all():
        centers = "summits"
    elif summit_count:
        centers = f"{format_count(summit_count, 'summit')} and "
        centers += format_count(peak_count - summit_count, "midpoint")
    else:
        centers = "midpoints"
    count_text = format_count(peak_count, "peak")
    if peak_width:
        return f"{count_text}; {centers} are used (labels.width is {peak_width:,})"
    return f"{count_text}; whole peaks are used (labels.width would use {centers})"


def _resize_around_summits(peaks: Peaks, assembly: Assembly, width: int) -> Peaks:
    """Center `width` bases on each summit, clipped to the peak's contig."""
    contigs = assembly.get_genome_intervals()
    contig_ids = contigs.starts.searchsorted(peaks.starts, "right") - 1
    unclipped_starts = peaks.summits - width // 2
    starts = np.maximum(unclipped_starts, contigs.starts[contig_ids])
    ends = np.minimum(unclipped_starts + width, contigs.ends[contig_ids])
    return replace(peaks, starts=starts, ends=ends)
