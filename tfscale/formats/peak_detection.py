"""Matches the first rows of a peak table against the layouts, to find the columns to read."""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

from tfscale.errors import InputError, format_list
from tfscale.formats import peak_layouts as layouts
from tfscale.formats.peak_columns import (
    FORMAT_COLUMN,
    PeakColumns,
    Rows,
    attach_summit,
    find_column,
    has_summits,
    holds_for_most,
    infer_origin,
    is_plausible_record,
    locate_coordinates,
    resembles_counts,
)
from tfscale.formats.peak_layouts import PeakLayout
from tfscale.formats.table_values import normalize_column_name, parse_integer
from tfscale.formats.tables import Table, TableRow

# From this many rows, offsets that resemble counts cannot be summits.
MIN_CONCLUSIVE_ROW_COUNT = 10


def select_peak_columns(
    table: Table, layout: PeakLayout | None, requires_summits: bool
) -> PeakColumns:
    """Find the columns of `table`, by name if it has a header and otherwise by their values.

    Args:
        table: Only its `preview_rows` are read.
        layout: The layout that the user named, or None to infer it.
        requires_summits: Whether a column that may or may not hold summits is an error.

    Raises:
        InputError: The table fits two layouts that give different peaks.
    """
    columns = _find_columns(table, layout)
    if requires_summits and columns.ambiguity:
        raise InputError(
            table.path, columns.ambiguity, f"Write narrowpeak or bed in {FORMAT_COLUMN}."
        )
    if columns.layout.has_fixed_origin or columns.is_origin_certain:
        return columns
    # Only genome browsers write thousands separators in a region.
    locations = ("".join(row.values[columns.contig_index :][:1]) for row in table.preview_rows)
    if any(re.fullmatch(layouts.BROWSER_REGION_PATTERN, location) for location in locations):
        return replace(columns, is_origin_certain=True)
    reason = (
        f"the layout ({columns.layout.title}) does not show whether the starts are 0-based, as in "
        "BED, or 1-based, as in GRanges"
    )
    hint = (
        f"Write bed or one_based in {FORMAT_COLUMN}. Otherwise, save three columns that are named "
        "chrom, start and end (0-based) or seqnames, start and end (1-based)."
    )
    raise InputError(table.path, reason, hint)


def _find_columns(table: Table, layout: PeakLayout | None) -> PeakColumns:
    for row in table.preview_rows:
        columns = _match_named_columns(row, table.preview_rows, layout)
        if columns:
            return columns
    rows = _list_values([row for row in table.preview_rows if _has_coordinates(row.values)])
    if layout:
        return _apply_layout(table.path, layout, rows)
    return _infer_columns(table, rows)


def match_header(row: TableRow) -> PeakColumns | None:
    """Return the coordinate columns that `row` names, or None if it is not a header."""
    names = _normalize_names(row)
    columns = locate_coordinates(layouts.BED, names)
    if columns is None:
        if names[0] == "position" and not row.is_comment:
            return PeakColumns(layouts.GEM, origin=0, contig_index=0, header=row)
        return None
    for layout in layouts.PEAK_LAYOUTS:
        if layout.header_pattern and re.search(layout.header_pattern, " ".join(names)):
            return replace(columns, layout=layout, origin=layout.origin, header=row)
    return replace(columns, header=row)


def is_index_header(values: Sequence[str]) -> bool:
    """Return whether `values` are 0, 1, 2..., which pandas writes for unnamed columns."""
    names = [value for value in values if value]
    return len(names) >= 3 and names == [str(index) for index in range(len(names))]


def has_track_type(table: Table, track_type: str) -> bool:
    """Return whether a UCSC track line at the start of `table` declares `track_type`."""
    lines = (" ".join(row.values) for row in table.preview_rows)
    return any(re.match(rf'(?i)track\b.*\btype="?{track_type}', line) for line in lines)


def _normalize_names(header: TableRow) -> list[str]:
    return [normalize_column_name(name) for name in _strip_empty_suffix(header.values)]


def _list_values(rows: Sequence[TableRow]) -> list[list[str]]:
    """Return the values of `rows`, without comments unless every row starts with `#`."""
    data_rows = [row for row in rows if not row.is_comment] or rows
    return [_strip_empty_suffix(row.values) for row in data_rows]


def _strip_empty_suffix(values: Sequence[str]) -> list[str]:
    stripped_values = list(values)
    while len(stripped_values) > 1 and not stripped_values[-1]:
        stripped_values.pop()
    return stripped_values


def _has_coordinates(values: Sequence[str]) -> bool:
    """Return whether `values` contain two consecutive integers, a region string or a GEM event."""
    if is_index_header(values):
        return False
    for left, right in pairwise(values[1:]):
        with suppress(ValueError):
            parse_integer(left, "start")
            parse_integer(right, "end")
            return True
    if re.fullmatch(layouts.POINT_PATTERN, values[0]):
        return True
    return any(re.fullmatch(layouts.REGION_PATTERN, value) for value in values)


def _match_named_columns(
    header: TableRow, preview_rows: Sequence[TableRow], layout: PeakLayout | None
) -> PeakColumns | None:
    """Return the columns that `header` names, or None if it is not the table's header."""
    columns = match_header(header)
    if columns is None:
        return None
    preceding_rows = (row for row in preview_rows if row.line_number < header.line_number)
    if any(not row.is_comment and columns.has_interval(row.values) for row in preceding_rows):
        return None
    rows = _list_values([row for row in preview_rows if row.line_number > header.line_number])
    if columns.layout is layouts.GEM:
        return columns if not rows or holds_for_most(columns.has_interval, rows) else None
    names = _align_names(header, rows)
    aligned_columns = locate_coordinates(columns.layout, names)
    if aligned_columns is None:
        return None

    columns = replace(aligned_columns, header=header)
    if layout is None:
        origin = infer_origin(columns, names, rows)
        if origin is not None:
            columns = replace(columns, origin=origin, is_origin_certain=True)
        return _select_named_summit(columns, names, rows, is_layout_explicit=False)
    # The header tells the versions of MACS apart, whichever the user named.
    if not (columns.layout.summit and layout.summit and columns.origin == layout.origin):
        columns = replace(columns, layout=layout, origin=layout.origin)
    columns = replace(columns, is_origin_certain=True)
    if layout is layouts.BED:
        return columns
    return _select_named_summit(columns, names, rows, is_layout_explicit=True)


def _align_names(header: TableRow, rows: Rows) -> list[str]:
    """Return the name of each column of `rows`, or no names if `header` is a mere comment."""
    names = _normalize_names(header)
    # R's write.table omits the name of the column of row names.
    candidates = [names, ["", *names]]
    if any(len(values) == len(names) + 1 for values in rows):
        candidates.reverse()
    if header.values[0] == "#":
        candidates.append(names[1:])
    for candidate in candidates:
        columns = locate_coordinates(layouts.BED, candidate)
        if columns and holds_for_most(partial(is_plausible_record, columns), rows):
            return candidate
    return [] if header.is_comment else names


def _select_named_summit(
    columns: PeakColumns, names: Sequence[str], rows: Rows, is_layout_explicit: bool
) -> PeakColumns:
    candidate = attach_summit(columns, columns.layout.summit, names)
    if candidate.summit_rule:
        return candidate

    for summit in layouts.NAMED_SUMMIT_COLUMNS:
        candidate = attach_summit(columns, summit, names)
        if not candidate.summit_rule:
            continue
        name = names[candidate.summit_index]
        # A column named `peak` may instead number the peaks.
        is_name_conclusive = "summit" in name or "signalvalue" in names or names[9:10] == ["peak"]
        if has_summits(candidate, rows):
            if is_name_conclusive or not resembles_counts(candidate, rows):
                return replace(candidate, note="")
        elif "summit" in name:
            note = f"the column {name!r} is not used, because its values are not in the peaks"
            columns = replace(columns, note=note)

    # A header that names only the first columns leaves the others to be identified by position.
    layout = columns.layout if is_layout_explicit else layouts.NARROWPEAK
    candidate = attach_summit(columns, layout.summit, [name for name, _ in layout.columns])
    if is_layout_explicit:
        return candidate if has_summits(candidate, rows) else columns
    if columns.start_index != 1 or not _match_layout(layout, rows, 0):
        return columns
    name = "".join(names[candidate.summit_index :][:1])
    if resembles_counts(candidate, rows):
        return columns
    if re.fullmatch(layouts.TENTH_SUMMIT_NAME, name):
        return candidate
    if re.fullmatch(layouts.TENTH_MEASURE_NAME, name):
        return columns
    ambiguity = (
        f"the table fits both narrowPeak, whose column 10 ({name!r}) is the summit's offset, and "
        "BED with another number in that column"
    )
    return replace(columns, ambiguity=ambiguity)


def _build_positional_columns(layout: PeakLayout, first_index: int) -> PeakColumns | None:
    """Return the columns of a headerless table in which `layout` starts at `first_index`."""
    names = [""] * first_index + [name for name, _ in layout.columns]
    columns = locate_coordinates(layout, names)
    return attach_summit(columns, layout.summit, names) if columns else None


def _match_layout(layout: PeakLayout, rows: Rows, first_index: int) -> PeakColumns | None:
    """Return the columns of `layout` if most `rows` have its values from `first_index` on."""
    columns = _build_positional_columns(layout, first_index)
    if columns is None:
        return None

    is_record = partial(is_plausible_record, columns)

    def matches_patterns(values: Sequence[str]) -> bool:
        if not is_record(values):
            return False
        indexed_columns = enumerate(layout.columns, first_index)
        return all(re.fullmatch(pattern, values[index]) for index, (_, pattern) in indexed_columns)

    if not holds_for_most(matches_patterns, rows):
        return None
    names = [""] * first_index + [name for name, _ in layout.columns]
    if find_column(layouts.WIDTH_COLUMN_NAME, names) is not None:
        # Beside single-base events, a 2 is a count or a number, and not a 1-based width.
        has_wide_peaks = holds_for_most(
            lambda values: parse_integer(values[first_index + 3], "width") > 2, rows
        )
        if not has_wide_peaks or infer_origin(columns, names, rows) != layout.origin:
            return None
        columns = replace(columns, is_origin_certain=True)
    if layout.summit and not has_summits(columns, rows):
        return None
    return columns


def _match_region_strings(path: str, layout: PeakLayout, rows: Rows) -> PeakColumns | None:
    """Return the column of region strings: the first column, or else the only such column."""
    candidates = []
    for index in range(max(map(len, rows), default=0)):
        columns = PeakColumns(layout, layout.origin, contig_index=index)
        if holds_for_most(columns.has_interval, rows):
            candidates.append(columns)
    if len(candidates) > 1 and candidates[0].contig_index > 0:
        numbers = format_list(columns.contig_index + 1 for columns in candidates)
        hint = "Move the column of the peaks to the start, or remove the others."
        raise InputError(path, f"the columns {numbers} all contain regions", hint)
    return candidates[0] if candidates else None


def _apply_layout(path: str, layout: PeakLayout, rows: Rows) -> PeakColumns:
    """Return the columns of a headerless table whose `layout` the user named."""
    if layout is layouts.GEM:
        return PeakColumns(layout, layout.origin, contig_index=0)
    positional_layout = layout if layout.columns else layouts.BED
    candidates = [_build_positional_columns(positional_layout, index) for index in (0, 1)]
    positional = [columns for columns in candidates if columns]
    matches = (columns for columns in positional if holds_for_most(columns.has_interval, rows))
    columns = next(matches, None) or _match_region_strings(path, layout, rows) or positional[0]
    return replace(columns, layout=layout, origin=layout.origin, is_origin_certain=True)


def _infer_columns(table: Table, rows: Rows) -> PeakColumns:
    """Return the columns of the first layout that the values of a headerless table fit."""
    is_named_narrowpeak = "narrowpeak" in posixpath.basename(table.path).lower()
    if is_named_narrowpeak or has_track_type(table, "narrowPeak"):
        columns = _apply_layout(table.path, layouts.NARROWPEAK, rows)
        summit_index = columns.summit_index
        has_offsets = holds_for_most(
            lambda values: parse_integer(values[summit_index], "summit") >= -1, rows
        )
        if columns.summit_rule and has_offsets:
            return columns

    # A table may start with a column of row names or of UCSC bins.
    matches = (
        _match_layout(layout, rows, first_index)
        for first_index in (0, 1)
        for layout in layouts.PEAK_LAYOUTS
    )
    first_match = next(filter(None, matches), None)
    if first_match is None:
        region_columns = _match_region_strings(table.path, layouts.REGION_STRINGS, rows)
        # With BED's columns, the reader reports the first row that is malformed.
        return region_columns or _apply_layout(table.path, layouts.BED, [])

    columns = first_match
    _reject_row_names_as_contigs(table, columns)
    has_identifiers = columns.contig_index > 0 and any(values[0] for values in rows)
    if columns.layout is layouts.BED and has_identifiers:
        reason = (
            "the table has no header, and its rows start with an identifier, so it fits both BED "
            "with row names (0-based) and SAF or HOMER (1-based)"
        )
        raise InputError(
            table.path, reason, f"Write bed or saf in {FORMAT_COLUMN}, or add a header."
        )
    if not resembles_counts(columns, rows):
        return columns

    subject = f"column {columns.summit_index + 1}"
    ambiguity = ""
    if len(rows) < MIN_CONCLUSIVE_ROW_COUNT:
        ambiguity = (
            f"the table has no header, and fits both narrowPeak, whose {subject} is the summit's "
            "offset, and BED with a count in that column"
        )
    note = (
        f"{subject} is not used, because it resembles a count (if it holds summit offsets, set "
        "the format to narrowpeak)"
    )
    return replace(columns, layout=layouts.BED, summit_rule=None, note=note, ambiguity=ambiguity)


def _reject_row_names_as_contigs(table: Table, columns: PeakColumns) -> None:
    """Raise InputError if the contigs would be R's or pandas' unnamed column of row numbers."""
    for row in table.preview_rows:
        names = _normalize_names(row)
        has_start = find_column(layouts.START_COLUMN_NAME, names) == columns.contig_index + 1
        if has_start and not row.values[columns.contig_index]:
            reason = "the header names no chromosome column"
            raise InputError(table.format_location(row), reason, "Name that column chrom.")
