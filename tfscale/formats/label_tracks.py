"""Reads label tracks: bigWigs and bedGraphs whose values are 1 (bound), 0 and -1 (ambiguous)."""

import re
from dataclasses import replace

import numpy as np

from tfscale.errors import EmptyFileError, InputError
from tfscale.formats import bigwig_reader
from tfscale.formats.bigwig_contigs import inspect_bigwig
from tfscale.formats.peak_columns import FORMAT_COLUMN, are_row_numbers
from tfscale.formats.peak_detection import has_track_type
from tfscale.formats.peak_tables import PeakTable
from tfscale.formats.tables import PREVIEW_ROW_COUNT, Table
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.peaks import Peaks

PEAK_CALLING_HINT = (
    "Labels are bound or unbound: call peaks on the file, or list it as kind signal. If each row "
    f"is a binding site, write bed in {FORMAT_COLUMN}."
)

# A few peaks may be adjacent by chance, so fewer pairs than this do not suggest a signal.
MIN_ADJACENT_PAIR_COUNT = 5

# The values of a label track, as in the tracks of Leopard's authors.
_BOUND = 1
_UNBOUND = 0
_AMBIGUOUS = -1
_LABEL_VALUES = (_AMBIGUOUS, _UNBOUND, _BOUND)


def is_bedgraph(table: Table, peak_table: PeakTable) -> bool:
    """Return whether `peak_table`, the content of `table`, is a bedGraph and not a list of peaks.

    Peaks with a number or a score also have four columns that end in a number. Unlike the rows of
    a bedGraph, they may overlap, are rarely adjacent, and rarely repeat a value.

    Raises:
        InputError: The table fits both formats.
    """
    if not peak_table.fourth_column:
        return False
    has_extension = re.search(r"\.(bedgraph|bdg|bg)(\.\w+)?$", table.path.lower())
    if has_extension or has_track_type(table, "bedGraph"):
        return True

    starts = peak_table.peaks.starts[:PREVIEW_ROW_COUNT]
    ends = peak_table.peaks.ends[:PREVIEW_ROW_COUNT]
    values = _parse_values(peak_table.fourth_column)
    if are_row_numbers(values[:PREVIEW_ROW_COUNT].tolist()):
        return False
    adjacent_count = (starts[1:] == ends[:-1]).sum()
    if 2 * adjacent_count > len(starts):
        return True

    distinct_count = len(np.unique(values[:PREVIEW_ROW_COUNT]))
    has_repeated_values = distinct_count < len(starts) / 4
    # With only 1, both formats give the same bound bases. A score of -1 means unassigned.
    if (values == _BOUND).all() or (values == _AMBIGUOUS).all():
        return False
    if np.isin(values, _LABEL_VALUES).all():
        if (has_repeated_values or adjacent_count) and _BOUND in values:
            return True
    else:
        order = starts.argsort()
        has_overlaps = (starts[order][1:] < ends[order][:-1]).any()
        has_adjacent_rows = adjacent_count >= max(len(starts) / 10, MIN_ADJACENT_PAIR_COUNT)
        resembles_signal = has_adjacent_rows or (has_repeated_values and distinct_count > 1)
        if has_overlaps or not resembles_signal:
            return False
    reason = (
        "the table fits both bedGraph, in which column 4 is a label or a continuous signal, and "
        "BED, in which every row is a peak with a number"
    )
    raise InputError(table.path, reason, f"Write bedgraph or bed in {FORMAT_COLUMN}.")


def read_bigwig_labels(path: str, assembly: Assembly) -> Peaks:
    """Read a bigWig of labels, with a peak for each run of bound bases."""
    inspect_bigwig(path, assembly)
    batches = [
        _convert_label_values(path, assembly, starts, ends, values)
        for starts, ends, values in bigwig_reader.read_bigwig_intervals(path, assembly)
    ]
    contig_sizes = bigwig_reader.read_bigwig_contig_sizes(path)
    covered_contigs = list(assembly.match_contigs(contig_sizes, path))
    return _merge_label_batches(path, assembly, batches, covered_contigs)


def convert_bedgraph_labels(path: str, assembly: Assembly, peak_table: PeakTable) -> Peaks:
    """Convert the rows of the bedGraph at `path` to labels."""
    if not peak_table.fourth_column:
        reason = "the file is not a bedGraph, which has four columns that end in a number"
        raise InputError(path, reason, f"Correct or clear {FORMAT_COLUMN}.")
    rows = peak_table.peaks
    values = _parse_values(peak_table.fourth_column)
    batch = _convert_label_values(path, assembly, rows.starts, rows.ends, values)
    contig_ids, _ = assembly.locate_contigs(rows.starts)
    covered_contigs = [assembly.names[contig_id] for contig_id in np.unique(contig_ids)]
    labels = _merge_label_batches(path, assembly, [batch], covered_contigs)
    return replace(
        labels, unknown_contig_count=rows.unknown_contig_count, clipped_count=rows.clipped_count
    )


def _parse_values(texts: list[str]) -> np.ndarray:
    """Parse numbers that may have a decimal comma. An invalid number becomes NaN."""
    values_by_text = {}
    for text in set(texts):
        try:
            values_by_text[text] = float(text.replace(",", "."))
        except ValueError:
            values_by_text[text] = np.nan
    return np.array([values_by_text[text] for text in texts])


def _convert_label_values(
    path: str, assembly: Assembly, starts: np.ndarray, ends: np.ndarray, values: np.ndarray
) -> Peaks:
    """Split a label track's intervals, in global coordinates, into bound and ambiguous sets."""
    is_invalid = ~np.isin(values, _LABEL_VALUES)
    if is_invalid.any():
        index = is_invalid.argmax()
        position = int(starts[index])
        base = next(assembly.iter_intervals(position, position + 1))
        reason = (
            "the file is a continuous signal, not labels of 0 and 1: the value at "
            f"{base.chrom}:{base.end} is {values[index]:g}"
        )
        raise InputError(path, reason, PEAK_CALLING_HINT)
    is_bound = values == _BOUND
    is_ambiguous = values == _AMBIGUOUS
    bound = IntervalSet.from_arrays(starts[is_bound], ends[is_bound])
    ambiguous = IntervalSet.from_arrays(starts[is_ambiguous], ends[is_ambiguous])
    return replace(Peaks.from_intervals(bound), ambiguous=ambiguous)


def _merge_label_batches(
    path: str, assembly: Assembly, batches: list[Peaks], covered_contigs: list[str]
) -> Peaks:
    """Merge `batches`, and mark the contigs that are not in `covered_contigs` as uncovered."""
    bound = IntervalSet.union(batch.intervals for batch in batches)
    if not bound:
        hint = f"Give 1 on bound bases. If each row is a site, write bed in {FORMAT_COLUMN}."
        raise EmptyFileError(path, "no base has the value 1", hint)
    uncovered = assembly.get_genome_intervals() - assembly.parse_regions(covered_contigs, path)
    ambiguous = IntervalSet.union(batch.ambiguous for batch in batches)
    return replace(Peaks.from_intervals(bound), ambiguous=ambiguous, uncovered=uncovered)
