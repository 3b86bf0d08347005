"""Infers whether a text file of intervals has fragments, reads, insertions or coverage."""

import re
from itertools import pairwise
from typing import NamedTuple

from tfscale.errors import InputError
from tfscale.formats.barcodes import has_barcode_sequence
from tfscale.formats.interval_table_columns import (
    BED_COLUMNS,
    COORDINATE_COLUMNS,
    INTERVAL_TABLE_HINT,
    MATE_COLUMNS,
    IntervalTablePreview,
)

# The meaning of each value of the sample sheet's `format` column.
FORMAT_DESCRIPTIONS = {
    "fragments": "fragments",
    "reads": "single reads",
    "tagalign": "single reads",
    "bedpe": "BEDPE pairs",
    "insertions": "Tn5 insertions",
    "bedgraph": "bedGraph coverage",
}
NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
PEAK_COLUMN_PATTERN = re.compile(r"peak.*|.*summit.*|.*[pq]value|signalvalue|foldenrichment|fdr")

# Illumina's usual and longest read lengths, with a margin for deletions in the second.
MAX_USUAL_READ_LENGTH = 151
MAX_READ_LENGTH = 310
# The Tn5 shift shortens a read by up to this many bases.
READ_LENGTH_TOLERANCE = 5
MIN_FULL_LENGTH_READ_COUNT = 5
# Fewer adjacent intervals than this may be fragments that were typed as an example.
MIN_TILING_ROW_COUNT = 20
MAX_CHROMAP_MAPQ = 60
TAGALIGN_SCORE = "1000"
BROADPEAK_COLUMN_COUNT = 9


class InferredFormat(NamedTuple):
    """A key of FORMAT_DESCRIPTIONS, and a less usual one if the rows do not exclude it."""

    name: str
    alternative_name: str = ""


def is_number(text: str) -> bool:
    """Return whether `text` is a number, which may have a decimal comma."""
    return bool(NUMBER_PATTERN.fullmatch(text.replace(",", ".")))


def _is_fractional(text: str) -> bool:
    return is_number(text) and bool(re.search(r"[.,]\d*[1-9]", text))


def has_mates(preview: IntervalTablePreview) -> bool:
    """Return whether each row has two intervals, as in BEDPE."""
    return all(column in preview.column_indices for column in MATE_COLUMNS)


def is_stranded(preview: IntervalTablePreview) -> bool:
    """Return whether most rows have + or - as their strand."""
    strands = preview.get_values("strand")
    return 2 * sum(strand in ("+", "-") for strand in strands) > len(strands)


def _get_lengths(preview: IntervalTablePreview) -> list[int]:
    correction = 1 if is_one_based(preview) else 0
    return [end - start + correction for _, start, end in preview.get_intervals()]


def is_one_based(preview: IntervalTablePreview) -> bool:
    """Return whether the table is an export of R's GRanges, whose starts are 1-based."""
    return "seqnames" in preview.header and all(start for _, start, _ in preview.get_intervals())


def has_length_in_name_column(preview: IntervalTablePreview) -> bool:
    """Return whether the fourth column is each interval's length, as in CUT&RUN fragments."""
    return preview.get_values("name") == [str(length) for length in _get_lengths(preview)]


def has_cell_barcodes(preview: IntervalTablePreview) -> bool:
    """Return whether the header names a barcode column, or the names are evidently barcodes."""
    if "barcode" in preview.column_indices:
        return True
    names = preview.get_values("name")
    # A read's name may end in a UMI, and tagAlign may have the read's sequence as its name.
    barcode_count = sum(
        has_barcode_sequence(name) and not re.search(r":\d+([:_]|$)|RR\d+\.\d|/[12]$", name)
        for name in names
    )
    sequence_count = sum(
        len(name) == length for name, length in zip(names, _get_lengths(preview), strict=False)
    )
    return 2 * barcode_count > len(names) >= 2 * sequence_count


def is_from_chromap(preview: IntervalTablePreview) -> bool:
    """Return whether the name is N and the score is a MAPQ. ENCODE's tagAlign has N and 1000."""
    scores = set(preview.get_values("score"))
    mapping_qualities = {str(mapq) for mapq in range(MAX_CHROMAP_MAPQ + 1)}
    has_mapq = scores <= mapping_qualities and bool(scores - {"0"})
    return has_mapq and set(preview.get_values("name")) == {"N"}


def reject_peak_formats(preview: IntervalTablePreview) -> None:
    """Raise InputError if the table is peaks, whichever `format` the user gave."""
    names = preview.get_values("name")
    has_strand_column = set(preview.get_values("strand")) <= {"+", "-", "."}
    statistics = preview.rows[0].values[len(BED_COLUMNS) : BROADPEAK_COLUMN_COUNT]
    has_statistics = len(statistics) == 3 and all(map(NUMBER_PATTERN.fullmatch, statistics))
    has_peak_header = any(map(PEAK_COLUMN_PATTERN.fullmatch, preview.header))
    if has_peak_header and not _is_declared_bedgraph(preview):
        evidence = "its header has the columns of a peak caller"
    elif names and all(re.search(r"(?i)peak_?\d", name) for name in names):
        evidence = f"its rows have names such as {names[0][:40]!r}"
    elif has_statistics and has_strand_column and not (preview.header or has_mates(preview)):
        evidence = "it has the columns of narrowPeak, broadPeak or BED12"
    else:
        return
    reason = f"the file is peaks, not reads or coverage: {evidence}"
    raise InputError(preview.path, reason, INTERVAL_TABLE_HINT)


def _build_ambiguity_error(
    preview: IntervalTablePreview, evidence: str, first_name: str, second_name: str
) -> InputError:
    reason = (
        f"{evidence}, so the rows may be {FORMAT_DESCRIPTIONS[first_name]} or "
        f"{FORMAT_DESCRIPTIONS[second_name]}"
    )
    hint = (
        "Set the sample sheet's format column, or --input-format, to "
        f"{first_name} or {second_name}."
    )
    return InputError(preview.path, reason, hint)


def _build_suspected_peaks_error(
    preview: IntervalTablePreview, reason: str, format_name: str
) -> InputError:
    hint = (
        f"{INTERVAL_TABLE_HINT} If the rows are {FORMAT_DESCRIPTIONS[format_name]}, set the "
        f"sample sheet's format column, or --input-format, to {format_name}."
    )
    return InputError(preview.path, reason, hint)


def infer_format(preview: IntervalTablePreview) -> InferredFormat:
    """Infer the format of a table that is not BEDPE, and raise InputError if it is ambiguous."""
    has_barcodes = has_cell_barcodes(preview)
    has_strands = is_stranded(preview)
    if not (has_barcodes or has_strands) and _has_only_values(preview):
        return _infer_valued_format(preview)

    max_column_count = len(BED_COLUMNS)
    if is_from_chromap(preview) or "length" in preview.column_indices:
        max_column_count += 1
    if preview.column_count > max_column_count and not has_barcodes:
        reason = f"with {preview.column_count} columns, the file is peaks, not reads or coverage"
        raise _build_suspected_peaks_error(preview, reason, "reads" if has_strands else "fragments")

    if set(_get_lengths(preview)) == {1} and (has_barcodes or not has_strands):
        if "score" in preview.column_indices and not has_barcodes:
            reason = "the file contains summits, not reads or coverage"
            raise _build_suspected_peaks_error(preview, reason, "insertions")
        return InferredFormat("insertions")
    if has_strands:
        return _infer_stranded_format(preview, has_barcodes)

    scores = preview.get_values("score")
    if not scores or has_barcodes:
        return InferredFormat("fragments")
    names = preview.get_values("name")
    are_adjacent = _are_mostly_adjacent(preview)
    if are_adjacent and (len(scores) >= MIN_TILING_ROW_COUNT or any(map(is_number, names))):
        evidence = f"the {preview.column_count}-column intervals are adjacent"
        raise _build_ambiguity_error(preview, evidence, "bedgraph", "fragments")
    if any(map(_is_fractional, scores)):
        reason = "with fractional scores, the file is peaks, not reads or coverage"
        raise _build_suspected_peaks_error(preview, reason, "fragments")
    if any(map(_is_fractional, names)):
        evidence = f"the fourth of {preview.column_count} columns has fractional numbers"
        raise _build_ambiguity_error(preview, evidence, "bedgraph", "fragments")
    return InferredFormat("fragments", "bedgraph" if are_adjacent else "")


def get_value_column(preview: IntervalTablePreview) -> str:
    """Return the column that has the values, if the table is a bedGraph."""
    has_numeric_names = any(map(is_number, preview.get_values("name")))
    if "score" in preview.column_indices and (preview.header or not has_numeric_names):
        return "score"
    return "name"


def _has_only_values(preview: IntervalTablePreview) -> bool:
    """Return whether the table has one column besides the coordinates, and it may be coverage."""
    columns = preview.column_indices.keys() - {*COORDINATE_COLUMNS, "length", "strand"}
    if len(columns) != 1 or preview.column_count > len(preview.column_indices):
        return False
    values = preview.get_values(get_value_column(preview))
    has_number = any(is_number(value) or value.casefold() in ("nan", "na") for value in values)
    is_tiling = len(values) >= MIN_TILING_ROW_COUNT and _are_mostly_adjacent(preview)
    return has_number or is_tiling or _is_declared_bedgraph(preview)


def _is_declared_bedgraph(preview: IntervalTablePreview) -> bool:
    has_extension = bool(re.search(r"(?i)\.(bedgraph|bdg|bg)(\.\w+)?$", preview.path))
    return has_extension or "type=bedgraph" in preview.metadata.casefold()


def _are_mostly_adjacent(preview: IntervalTablePreview) -> bool:
    intervals = preview.get_intervals()
    gap = 1 if is_one_based(preview) else 0
    adjacent_count = sum(end + gap == start for (_, _, end), (_, start, _) in pairwise(intervals))
    return 2 * adjacent_count > len(intervals)


def _infer_valued_format(preview: IntervalTablePreview) -> InferredFormat:
    """Distinguish a bedGraph from fragments with a length, a count or a numbered barcode."""
    if _is_declared_bedgraph(preview):
        return InferredFormat("bedgraph")
    lengths = set(_get_lengths(preview))
    has_lengths = has_length_in_name_column(preview) and lengths != {1}
    if has_lengths and len(lengths) > 1:
        return InferredFormat("fragments")

    overlap_count = sum(
        contig == next_contig and next_start < end
        for (contig, _, end), (next_contig, next_start, _) in pairwise(
            sorted(preview.get_intervals())
        )
    )
    if overlap_count and all(map(str.isdecimal, preview.get_values(get_value_column(preview)))):
        evidence = "the intervals overlap, which a bedGraph's must not, and have integer values"
        raise _build_ambiguity_error(preview, evidence, "fragments", "bedgraph")
    return InferredFormat("bedgraph", "fragments" if has_lengths else "")


def _infer_stranded_format(preview: IntervalTablePreview, has_barcodes: bool) -> InferredFormat:
    """Distinguish reads from stranded fragments, by the distribution of their lengths.

    Many reads have the sequencer's full read length, and almost none is longer. Fragments have a
    long tail instead.
    """
    if "pipeline_name=cellranger" in preview.metadata:
        return InferredFormat("fragments")
    # ENCODE's tagAlign of single cells has half of a fragment, of any length, as each read.
    if set(preview.get_values("score")) == {TAGALIGN_SCORE}:
        return InferredFormat("reads")
    lengths = sorted(_get_lengths(preview))
    # The 95th percentile, which ignores the few reads that span a deletion or an intron.
    full_length = lengths[-1 - len(lengths) // 20]
    full_length_count = sum(
        abs(length - full_length) <= READ_LENGTH_TOLERANCE for length in lengths
    )
    has_tail = full_length_count <= max(1, len(lengths) / 8)

    if not (has_barcodes or is_from_chromap(preview)):
        may_be_fragments = has_tail and full_length > MAX_READ_LENGTH
        return InferredFormat("reads", "fragments" if may_be_fragments else "")

    # 10x, SnapATAC2 and Chromap each write fragments and single reads with the same columns.
    has_read_length = full_length_count >= max(MIN_FULL_LENGTH_READ_COUNT, len(lengths) / 4)
    if has_read_length and full_length <= MAX_READ_LENGTH:
        return InferredFormat("reads")
    if has_tail and full_length > MAX_USUAL_READ_LENGTH:
        return InferredFormat("fragments")
    if has_barcodes:
        return InferredFormat("fragments", "reads")
    if preview.column_count <= len(BED_COLUMNS):
        return InferredFormat("reads", "fragments")
    evidence = f"the intervals have strands, and lengths of {lengths[0]:,} to {lengths[-1]:,} bases"
    raise _build_ambiguity_error(preview, evidence, "fragments", "reads")
