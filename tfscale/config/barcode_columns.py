"""Reads the barcode, cluster and sample columns of a table of single cells."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfscale.errors import InputError, format_list
from tfscale.formats.barcodes import has_barcode_sequence
from tfscale.formats.table_values import is_missing_value, normalize_column_name
from tfscale.formats.tables import Table, TableRow

BARCODE_TABLE_HINT = "Give a table with the columns barcode and cluster."

# Patterns of normalized column names, in order of precedence.
BARCODE_NAME_PATTERNS = (
    r"(cell)?barcodes?|cb|bc",
    r"cells?|cell(id|name|index)s?|obsnames?",
    r"index|rownames?",
)
CLUSTER_NAME_PATTERNS = (
    r"cluster",
    r"celltype",
    r"celltypes|(cell)?(annotation|label)s?|predicted(id|group|celltype)",
    r"clusters|cluster(id|name)|seuratclusters|(active)?idents?|leiden|louvain|graphbased",
    r"(?!.*(score|prob)).*(cluster|celltype|annotation|leiden|louvain|snnres|kmeans).*",
)
SAMPLE_NAME_PATTERN = r"(sample|library|batch|dataset)(id|name)?|origident"
# Cell Ranger's singlecell.csv and per_barcode_metrics.csv flag the barcodes that are cells.
CELL_FLAG_NAME_PATTERN = r"iscell(barcode)?"
MAX_TITLE_ROW_COUNT = 10


class BarcodeRow(NamedTuple):
    """One data row of a barcode table.

    Attributes:
        line_number: The row's 1-based line number.
        barcode: The barcode, as the table spells it.
        cluster: The cluster, which is "" if the table has no cluster column; None for no cluster.
        samples: The values of the table's sample columns.
    """

    line_number: int
    barcode: str
    cluster: str | None
    samples: tuple[str, ...]


@dataclass(frozen=True)
class BarcodeColumns:
    """The columns of a barcode table, by 0-based index.

    Attributes:
        header: The name of each column, which is "" if it has none.
        first_line_number: The line number of the first data row.
        barcode_index: The column of barcodes.
        cluster_index: The column of clusters, if there is one.
        cell_flag_index: The column that is 1 for a cell, if there is no column of clusters.
        sample_indices: The columns that name each barcode's sample.
    """

    header: list[str]
    first_line_number: int
    barcode_index: int
    cluster_index: int | None
    cell_flag_index: int | None
    sample_indices: list[int]

    def format_description(self) -> str:
        """Name the columns that are used, and any other columns of clusters."""
        description = f"barcodes from {_format_column(self.header, self.barcode_index)}"
        if self.cell_flag_index is not None:
            return f"{description}, cells from {_format_column(self.header, self.cell_flag_index)}"
        if self.cluster_index is None:
            return description
        description += f", clusters from {_format_column(self.header, self.cluster_index)}"
        unused_names = [
            repr(self.header[index])
            for index in _match_names(self.header, "|".join(CLUSTER_NAME_PATTERNS))
            if index != self.cluster_index
        ]
        if unused_names:
            description += f" (not from {format_list(unused_names, 4)})"
        return description

    def iter_rows(self, table: Table) -> Iterator[BarcodeRow | None]:
        """Yield each row from the first data row onward, or None for a comment."""
        width = len(self.header)
        for row in table.rows:
            if row.line_number < self.first_line_number:
                continue
            if row.is_comment:
                yield None
                continue
            if len(row.values) < width or any(row.values[width:]):
                reason = f"the row has {len(row.values)} values for {width} columns"
                hint = "Fill in every column, and quote any value that contains the delimiter."
                raise InputError(table.format_location(row), reason, hint)
            barcode = row.values[self.barcode_index]
            cluster = self._get_cluster(row)
            if is_missing_value(barcode) and cluster is not None:
                reason = f"the barcode is {barcode!r}"
                raise InputError(table.format_location(row), reason, "Remove or correct the row.")
            samples = tuple(row.values[index] for index in self.sample_indices)
            yield BarcodeRow(row.line_number, barcode, cluster, samples)

    def _get_cluster(self, row: TableRow) -> str | None:
        if self.cluster_index is not None:
            cluster = row.values[self.cluster_index]
            return None if is_missing_value(cluster) else cluster
        if self.cell_flag_index is None:
            return ""
        return "" if row.values[self.cell_flag_index].casefold() in ("1", "1.0", "true") else None


def select_barcode_columns(table: Table) -> BarcodeColumns:
    """Find the header of `table`, and select its columns by their names and their content.

    Raises:
        InputError: The table has no data row, or no column or several fit equally well.
    """
    header_row, rows = _split_header(table)
    if not rows:
        raise InputError(table.path, "the table lists no barcode", BARCODE_TABLE_HINT)
    width = Counter(len(row.values) for row in rows).most_common(1)[0][0]
    header = [""] * width
    if header_row and len(header_row.values) == width - 1:
        # R writes no name for the column of row names.
        header = ["", *header_row.values]
    elif header_row and len(header_row.values) >= width:
        header = header_row.values
    columns = [
        [row.values[index] for row in rows if index < len(row.values)]
        for index in range(len(header))
    ]
    indices = [index for index, values in enumerate(columns) if header[index] or any(values)]
    has_other_barcodes = _match_names(header, "|".join(BARCODE_NAME_PATTERNS)) or any(
        map(has_barcode_sequence, rows[0].values)
    )
    # In two columns with no header, the numbers are clusters.
    is_index_possible = has_other_barcodes and len(indices) > (1 if any(header) else 2)
    if is_index_possible and _is_row_number_column(header[indices[0]], columns[indices[0]]):
        del indices[0]

    barcode_index = _select_barcode_column(table.path, header, columns, indices)
    indices.remove(barcode_index)
    cluster_index = _select_by_name(table.path, header, indices, CLUSTER_NAME_PATTERNS, "cluster")
    cell_flag_index = None
    if cluster_index is None:
        cell_flag_index = next(iter(_match_names(header, CELL_FLAG_NAME_PATTERN)), None)
    if cluster_index is None and cell_flag_index is None and indices:
        cluster_index = indices[0]
        if len(indices) > 1 or _has_measurements(columns[cluster_index]):
            names = format_list(_format_column(header, index) for index in indices)
            reason = f"no column is named cluster or cell_type; the table has {names}"
            raise InputError(table.path, reason, "Name the column of clusters `cluster`.")
    sample_indices = _match_names(header, SAMPLE_NAME_PATTERN)
    return BarcodeColumns(
        header=header,
        first_line_number=rows[0].line_number,
        barcode_index=barcode_index,
        cluster_index=cluster_index,
        cell_flag_index=cell_flag_index,
        sample_indices=[index for index in sample_indices if index != cluster_index],
    )


def _format_column(header: Sequence[str], index: int) -> str:
    return f"column {header[index]!r}" if header[index] else f"column {index + 1}"


def _match_names(header: Sequence[str], pattern: str) -> list[int]:
    names = map(normalize_column_name, header)
    return [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]


def _split_header(table: Table) -> tuple[TableRow | None, list[TableRow]]:
    """Return the header, if there is one, and the previewed data rows."""
    rows = table.preview_rows
    content_indices = [index for index, row in enumerate(rows) if not row.is_comment]
    if not content_indices:
        return None, []
    barcode_indices = [
        index for index in content_indices if any(map(has_barcode_sequence, rows[index].values))
    ]
    data_index = barcode_indices[0] if barcode_indices else _find_first_numbered_row(rows)
    if data_index is None:
        # Only a known name distinguishes a header from a row of such a table.
        search_end = content_indices[:MAX_TITLE_ROW_COUNT][-1] + 1
        data_index = content_indices[0]
    else:
        search_end = data_index

    known_names = "|".join([*BARCODE_NAME_PATTERNS, *CLUSTER_NAME_PATTERNS[:-1]])
    width = len(rows[content_indices[-1]].values)
    header_row = None
    for index, row in enumerate(rows[:search_end]):
        is_named = bool(_match_names(row.values, known_names))
        if is_named and (len(row.values) == width or not row.is_comment):
            header_row = row
            # The row after the header may have no sequence, such as Cell Ranger's NO_BARCODE.
            has_all_names = len(row.values) >= width and all(row.values[1:])
            data_index = index + 1 if has_all_names else max(data_index, index + 1)
    leading_rows = [row for row in rows[:data_index] if not row.is_comment]
    if leading_rows and not (header_row and header_row.line_number >= leading_rows[-1].line_number):
        header_row = leading_rows[-1]
    return header_row, [row for row in rows[data_index:] if not row.is_comment]


def _find_first_numbered_row(rows: Sequence[TableRow]) -> int | None:
    """Return the index of the first row whose first value has a digit, if all later ones do."""
    is_numbered = {
        # V1 is R's default name of a first column.
        index: bool(re.match(r"(?!V1$).*\d", row.values[0]))
        and len(row.values) == len(rows[-1].values)
        for index, row in enumerate(rows)
        if not row.is_comment
    }
    first_index = next((index for index in is_numbered if is_numbered[index]), None)
    if first_index is None:
        return None
    later_flags = [flag for index, flag in is_numbered.items() if index > first_index]
    return first_index if all(later_flags) else None


def _is_row_number_column(name: str, values: Sequence[str]) -> bool:
    is_unnamed = normalize_column_name(name) in ("", "x", "unnamed0")
    return is_unnamed and all(map(str.isdecimal, values))


def _has_measurements(values: Sequence[str]) -> bool:
    return all(re.fullmatch(r"-?\d+[.,]\d{3,}", value) for value in values)


def _select_by_name(
    path: str, header: Sequence[str], indices: Sequence[int], patterns: Sequence[str], role: str
) -> int | None:
    """Return the one of `indices` whose name matches the earliest of `patterns`, if any does."""
    for pattern in patterns:
        matches = [index for index in _match_names(header, pattern) if index in indices]
        if len(matches) > 1:
            raise _build_ambiguity_error(path, header, matches, role)
        if matches:
            return matches[0]
    return None


def _select_barcode_column(
    path: str, header: Sequence[str], columns: Sequence[Sequence[str]], indices: Sequence[int]
) -> int:
    sequence_indices = [
        index
        for index in indices
        if 2 * sum(map(has_barcode_sequence, columns[index])) > len(columns[index])
    ]
    if sequence_indices[:1] == [0] and not header[0]:
        # Row names have the sample's prefix or suffix, which a copy of the barcodes may lack.
        named_indices = _match_names(header, ".*barcode.*")
        copy_index = next((index for index in named_indices if index in sequence_indices), 0)
        pairs = zip(columns[copy_index], columns[0], strict=False)
        return 0 if all(barcode in row_name for barcode, row_name in pairs) else copy_index
    candidates = sequence_indices or indices
    index = _select_by_name(path, header, candidates, BARCODE_NAME_PATTERNS, "barcode")
    if index is not None:
        return index
    if len(sequence_indices) > 1:
        raise _build_ambiguity_error(path, header, sequence_indices, "barcode")
    cluster_indices = _match_names(header, "|".join(CLUSTER_NAME_PATTERNS))
    return next((index for index in candidates if index not in cluster_indices), candidates[0])


def _build_ambiguity_error(
    path: str, header: Sequence[str], indices: Sequence[int], role: str
) -> InputError:
    names = format_list(_format_column(header, index) for index in indices)
    reason = f"several columns may have the {role}s: {names}"
    return InputError(path, reason, f"Name only the intended column `{role}`.")
