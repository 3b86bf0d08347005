"""Locates the header, the first data row and the columns of a text file of intervals."""

import re
from dataclasses import dataclass

from tfscale.errors import InputError, format_list
from tfscale.formats.table_values import normalize_column_name, parse_integer
from tfscale.formats.tables import Table, TableRow, open_table

FORMAT_DESCRIPTION = "a bigWig, BAM, CRAM, bedGraph, tagAlign, BEDPE or fragments file"
INTERVAL_TABLE_HINT = f"Give {FORMAT_DESCRIPTION} that is complete."
# Matches the start of a line that is a comment, or is addressed to a genome browser.
METADATA_PATTERN = re.compile(r"#|(track|browser)(\s|$)")

# The normalized header names of each column.
COLUMN_NAME_PATTERNS = {
    "contig": r"(chr|chrom|chromosome|contig|seqname|seqid)(s|name)?1?",
    "start": r"(chr|chrom|fragment|frag|read)?(start|begin)(pos|position)?1?",
    "end": r"(chr|chrom|fragment|frag|read)?(end|stop)(pos|position)?1?",
    "barcode": r"(cell)?barcodes?|cell(id|name)?|cb|bc|rg",
    "name": r"(read|q)?name",
    "score": r"(data)?value|score|signal|coverage|depth|(read|duplicate)?counts?|readsupport|mapq",
    "strand": r"strand1?",
    "length": r"(fragment|frag|insert)?(length|len|size)|width",
    "mate_contig": r"(chr|chrom|chromosome|seqnames)2",
    "mate_start": r"start2",
    "mate_end": r"(end|stop)2",
    "mate_strand": r"strand2",
}
COORDINATE_COLUMNS = ("contig", "start", "end")
BED_COLUMNS = (*COORDINATE_COLUMNS, "name", "score", "strand")
BED_INDICES = {column: index for index, column in enumerate(BED_COLUMNS)}
BEDGRAPH_COLUMN_COUNT = 4
MATE_COLUMNS = ("mate_contig", "mate_start", "mate_end")
BEDPE_COLUMNS = (*COORDINATE_COLUMNS, *MATE_COLUMNS, "name", "score", "strand", "mate_strand")


@dataclass(frozen=True)
class IntervalTablePreview:
    """The first rows of a table of intervals.

    Attributes:
        path: The file.
        delimiter: The field separator, or None for a spreadsheet.
        metadata: The comments and track lines above the first data row, joined by newlines.
        title_count: The number of other rows above the first data row, apart from the header.
        header: The normalized name of each column, or an empty list.
        rows: The data rows, of which there is at least one.
        column_indices: The 0-based index of each column that the table has, by its key in
            COLUMN_NAME_PATTERNS. A column that no header names is identified by its position.
        column_count: The number of columns that have a value, apart from any row names.
    """

    path: str
    delimiter: str | None
    metadata: str
    title_count: int
    header: list[str]
    rows: list[TableRow]
    column_indices: dict[str, int]
    column_count: int

    def get_values(self, column: str) -> list[str]:
        """Return the values of `column`, or an empty list if the table does not have it."""
        if column not in self.column_indices:
            return []
        index = self.column_indices[column]
        return [row.values[index] for row in self.rows if index < len(row.values)]

    def get_intervals(self) -> list[tuple[str, int, int]]:
        """Return the contig, start and end of each row in which they are valid."""
        intervals = [_find_interval(row, self.column_indices) for row in self.rows]
        return [interval for interval in intervals if interval]


def is_metadata_row(row: TableRow) -> bool:
    """Return whether `row` is a comment, a track line or a browser line."""
    return bool(METADATA_PATTERN.match(row.values[0]))


def read_interval_table_preview(path: str) -> IntervalTablePreview:
    """Read the first rows of the table at `path`, and identify its columns.

    Raises:
        InputError: The file is wiggle, has no data row, or has an invalid first row.
    """
    with open_table(path, FORMAT_DESCRIPTION, INTERVAL_TABLE_HINT) as table:
        preview_rows = table.preview_rows
    if table.is_wiggle:
        raise InputError(path, "the file is in wiggle format", "Convert it with wigToBigWig.")

    data_index = _find_first_data_row(table)
    leading_rows = preview_rows[:data_index]
    rows = [row for row in preview_rows[data_index:] if not is_metadata_row(row)]
    header_row, header = _find_header(leading_rows, rows[0])

    first_index = next((index for index, name in enumerate(header) if name), 0)
    width = max(index + 1 for row in rows for index, value in enumerate(row.values) if value)
    column_indices = _match_column_names(header, table.format_location(header_row or rows[0]))
    # A bedGraph's first rows may all have an empty value.
    width = max(width, min(len(header) or BEDGRAPH_COLUMN_COUNT, len(rows[0].values)))
    positional_columns = BEDPE_COLUMNS if _has_mates(rows, first_index) else BED_COLUMNS
    has_final_strand = all(row.values[width - 1 : width] in (["+"], ["-"]) for row in rows)
    if has_final_strand and width - first_index < len(BED_COLUMNS):
        column_indices.setdefault("strand", width - 1)
    for index, column in zip(range(first_index, width), positional_columns, strict=False):
        if index not in column_indices.values():
            column_indices.setdefault(column, index)
    _require_interval(table, rows[0], column_indices)

    metadata_rows = [row for row in leading_rows if is_metadata_row(row)]
    title_rows = [row for row in leading_rows if row != header_row and not is_metadata_row(row)]
    return IntervalTablePreview(
        path=path,
        delimiter=table.delimiter,
        metadata="\n".join(" ".join(row.values) for row in metadata_rows),
        title_count=len(title_rows),
        header=header,
        rows=rows,
        column_indices=column_indices,
        column_count=width - first_index,
    )


def _find_header(
    leading_rows: list[TableRow], first_data_row: TableRow
) -> tuple[TableRow | None, list[str]]:
    """Return the header among `leading_rows`, and the normalized name of each data column."""
    field_count = len(first_data_row.values)
    for row in filter(_is_header, reversed(leading_rows)):
        names = [normalize_column_name(value) for value in row.values]
        if row.values[0] == "#" and len(names) > field_count:
            del names[0]
        is_overlong = len(names) > field_count and "contig" not in map(_identify_column, names)
        if is_overlong or (row.is_comment and len(names) != field_count):
            # The row is a sentence that contains the words start and end.
            continue
        if len(names) == field_count - 1 and not _find_interval(first_data_row, BED_INDICES):
            # R writes no name for the column of row names.
            names.insert(0, "")
        return row, names
    return None, []


def _is_integer(text: str) -> bool:
    try:
        parse_integer(text, "value")
    except ValueError:
        return False
    return True


def _identify_column(name: str) -> str | None:
    for column, pattern in COLUMN_NAME_PATTERNS.items():
        if re.fullmatch(pattern, name):
            return column
    return None


def _is_header(row: TableRow) -> bool:
    """Return whether `row` names a start and an end, or has R's or pandas' default names."""
    names = [normalize_column_name(value) for value in row.values if value]
    if {"start", "end"} <= {_identify_column(name) for name in names}:
        return True
    default_headers = (
        [str(index) for index in range(len(names))],
        [f"v{index + 1}" for index in range(len(names))],
        [f"x{index + 1}" for index in range(len(names))],
    )
    return len(names) >= len(COORDINATE_COLUMNS) and names in default_headers


def _find_first_data_row(table: Table) -> int:
    """Return the index of the row after the header, or else of the first row with a number."""
    rows = table.preview_rows
    indices = [index for index, row in enumerate(rows) if not is_metadata_row(row)]
    # A title may contain a number, so the header is sought as far as the first interval.
    for position, index in enumerate(indices):
        if _is_header(rows[index]):
            indices = indices[position + 1 :]
            break
        if _find_interval(rows[index], BED_INDICES):
            numeric_indices = (
                index for index in indices if any(map(_is_integer, rows[index].values[1:3]))
            )
            return next(numeric_indices)
    if not indices:
        raise InputError(table.path, "the file holds no interval", INTERVAL_TABLE_HINT)
    return indices[0]


def _match_column_names(header: list[str], source: str) -> dict[str, int]:
    column_indices: dict[str, int] = {}
    for index, name in enumerate(header):
        column = _identify_column(name)
        if not column:
            continue
        first_index = column_indices.setdefault(column, index)
        if first_index != index and column in (*COORDINATE_COLUMNS, "barcode", "strand"):
            reason = f"the columns {header[first_index]!r} and {name!r} both name the {column}"
            raise InputError(source, reason, "Remove or rename one of them.")
    return column_indices


def _has_mates(rows: list[TableRow], first_index: int) -> bool:
    """Return whether the fourth to sixth columns are a second interval, as in BEDPE."""
    contigs = {".", *(row.values[first_index] for row in rows if first_index < len(row.values))}
    mate_count = 0
    for row in rows:
        mate = row.values[first_index + 3 : first_index + 6]
        if len(mate) == 3 and mate[0] in contigs and all(map(_is_integer, mate[1:])):
            mate_count += 1
    return 2 * mate_count >= len(rows)


def _find_interval(row: TableRow, column_indices: dict[str, int]) -> tuple[str, int, int] | None:
    try:
        contig, start, end = (row.values[column_indices[name]] for name in COORDINATE_COLUMNS)
        return contig, parse_integer(start, "start"), parse_integer(end, "end")
    except LookupError, ValueError:
        return None


def _require_interval(table: Table, row: TableRow, column_indices: dict[str, int]) -> None:
    if _find_interval(row, column_indices):
        return
    values = format_list((repr(value[:30]) for value in row.values), 4)
    reason = f"expected a chromosome, an integer start and an integer end, but the row is {values}"
    raise InputError(table.format_location(row), reason, INTERVAL_TABLE_HINT)
