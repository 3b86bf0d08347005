"""The columns that are read from one peak table, and tests of how well its rows fit them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tfscale.formats import peak_layouts as layouts
from tfscale.formats.peak_layouts import PeakLayout, SummitColumn, SummitRule
from tfscale.formats.table_values import parse_integer
from tfscale.formats.tables import TableRow

# A count is small beside a peak's width, so as an offset it is within this fraction of the start.
EDGE_FRACTION = 0.05
# A column is presumed to hold counts if this fraction of its values is that small.
MIN_COUNT_FRACTION = 0.9
FORMAT_COLUMN = "the sample sheet's format column"

type Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class PeakColumns:
    """A layout, with the 0-based indices of its columns in one table.

    Attributes:
        origin: The coordinate of a contig's first base.
        contig_index: The column of the contig or, if `start_index` is None, of the whole location.
        is_origin_certain: Whether a width column or the user's `format` gave `origin`.
        header: The header row, if the columns were found by name.
        note: Why a possible summit column is not used, for the input's summary.
        ambiguity: The two readings of a column that may or may not hold summits, or "".
    """

    layout: PeakLayout
    origin: int
    contig_index: int
    start_index: int | None = None
    end_index: int = 0
    summit_index: int = 0
    summit_rule: SummitRule | None = None
    is_origin_certain: bool = False
    header: TableRow | None = None
    note: str = ""
    ambiguity: str = ""

    def parse_interval(self, values: Sequence[str]) -> tuple[str, int, int]:
        """Return a row's contig and 0-based, half-open range, or raise ValueError or IndexError."""
        location = values[self.contig_index]
        if self.start_index is not None:
            start = parse_integer(values[self.start_index], "start")
            return location, start - self.origin, parse_integer(values[self.end_index], "end")
        if self.layout is layouts.GEM:
            match = re.fullmatch(layouts.POINT_PATTERN, location)
            if not match:
                raise ValueError(f"{location[:60]!r} is not a GEM event's position, such as 1:2345")
            return match[1], int(match[2]), int(match[2]) + 1
        contig, start, end = layouts.parse_region_string(location)
        return contig, start - self.origin, end

    def has_interval(self, values: Sequence[str]) -> bool:
        """Return whether `parse_interval` accepts `values`."""
        try:
            self.parse_interval(values)
        except ValueError, IndexError:
            return False
        return True


def holds_for_most(predicate: Callable[[Sequence[str]], object], rows: Rows) -> bool:
    """Return whether `predicate` is true for at least half of `rows`, and for at least one.

    A malformed row thus does not change the layout, but is reported when it is read.
    """
    match_count = 0
    for values in rows:
        with suppress(ValueError, IndexError):
            if predicate(values):
                match_count += 1
    return match_count > 0 and 2 * match_count >= len(rows)


def find_column(name_pattern: str, names: Sequence[str]) -> int | None:
    """Return the index of the first of `names` that matches `name_pattern`, or None."""
    matches = (index for index, name in enumerate(names) if re.fullmatch(name_pattern, name))
    return next(matches, None)


def locate_coordinates(layout: PeakLayout, names: Sequence[str]) -> PeakColumns | None:
    """Return the contig, start and end columns among `names`, or None if one is missing."""
    if re.fullmatch(layouts.LEADING_COORDINATE_NAMES, " ".join(names[:3])):
        return PeakColumns(layout, layout.origin, contig_index=0, start_index=1, end_index=2)
    contig_index = find_column(layouts.CONTIG_COLUMN_NAME, names)
    start_index = find_column(layouts.START_COLUMN_NAME, names)
    end_index = find_column(layouts.END_COLUMN_NAME, names)
    if contig_index is None or start_index is None or end_index is None:
        return None
    return PeakColumns(layout, layout.origin, contig_index, start_index, end_index)


def attach_summit(
    columns: PeakColumns, summit: SummitColumn | None, names: Sequence[str]
) -> PeakColumns:
    """Return `columns` with the column `summit`, or unchanged if `names` lack it."""
    index = find_column(summit.name_pattern, names) if summit else None
    if summit is None or index is None:
        return columns
    return replace(columns, summit_index=index, summit_rule=summit.rule)


def infer_origin(columns: PeakColumns, names: Sequence[str], rows: Rows) -> int | None:
    """Return the origin at which a width column equals the peaks' widths, or None."""
    width_index = find_column(layouts.WIDTH_COLUMN_NAME, names)
    if width_index is None:
        return None

    def compute_origin(values: Sequence[str]) -> int:
        _, start, end = columns.parse_interval(values)
        return parse_integer(values[width_index], "width") - (end - start) + columns.origin

    if holds_for_most(lambda values: compute_origin(values) == 0, rows):
        return 0
    if holds_for_most(lambda values: compute_origin(values) == 1, rows):
        return 1
    return None


def _list_summit_offsets(columns: PeakColumns, rows: Rows) -> list[tuple[int, int]]:
    """Return the offset of each summit that is inside its peak, with the peak's width."""
    offsets = []
    for values in rows:
        with suppress(ValueError, IndexError):
            _, start, end = columns.parse_interval(values)
            if columns.summit_rule:
                summit = columns.summit_rule(values, columns.summit_index, start, columns.origin)
                if summit is not None and start <= summit <= end:
                    offsets.append((summit - start, end - start))
    return offsets


def has_summits(columns: PeakColumns, rows: Rows) -> bool:
    """Return whether the summit column has a position inside the peak in most rows."""
    # narrowPeak marks a peak that has no summit with -1.
    assigned_rows = [values for values in rows if "-1" not in values[columns.summit_index :][:1]]
    return 2 * len(_list_summit_offsets(columns, assigned_rows)) >= len(assigned_rows)


def resembles_counts(columns: PeakColumns, rows: Rows) -> bool:
    """Return whether the summit offsets are nearly all tiny or the width, or number the rows."""
    if columns.summit_rule is not layouts.parse_summit_offset:
        return False
    offsets = _list_summit_offsets(columns, rows)
    edge_count = sum(
        offset < EDGE_FRACTION * width or offset == width for offset, width in offsets if width > 2
    )
    if offsets and edge_count >= MIN_COUNT_FRACTION * len(offsets):
        return True
    return are_row_numbers([offset for offset, _ in offsets])


def are_row_numbers(values: Sequence[float]) -> bool:
    """Return whether `values` are three or more consecutive integers that start at 0 or 1."""
    if len(values) < 3 or values[0] not in (0, 1):
        return False
    return all(value == values[0] + index for index, value in enumerate(values))


def is_plausible_record(columns: PeakColumns, values: Sequence[str]) -> bool:
    """Return whether `values` have an interval whose contig is not a misaligned coordinate."""
    contig, start, end = columns.parse_interval(values)
    if columns.contig_index == 0:
        return True
    return start <= end and bool(re.fullmatch(layouts.CONTIG, contig))
