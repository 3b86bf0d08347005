"""Converts the text of one motif's matrix to frequencies, through Biopython's matrix readers.

Those readers skip a row that has the wrong number of values, and must be told the orientation. This
module therefore validates the rows and determines the orientation before it calls them.
"""

import io
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from tfscale.errors import InputError, format_list
from tfscale.formats.table_values import is_missing_value

BASES = "ACGT"
BASE_LABELS = frozenset("ACGTU")
POSITION_COLUMN_NAMES = frozenset({"POS", "POSITION", "P0", "PO"})
MATRIX_HINT = "Give a complete file of DNA motifs, with a value for A, C, G and T at each position."
# The relative error, from rounding, that is allowed in the sum of a position's values.
SUM_TOLERANCE = 0.02
# The units of log-odds, in nats: HOCOMOCO's natural logarithms, and bits.
LOG_ODDS_UNITS = (1.0, np.log(2))

_NUMBER_SYNTAX = r"[-+]?(?:\d++(?:[.,]\d*+)?|[.,]\d++)(?:[eE][-+]?\d++)?"
_NUMBER_PATTERN = re.compile(_NUMBER_SYNTAX, re.ASCII)
_NUMBER_LIST_PATTERN = re.compile(rf"{_NUMBER_SYNTAX}(?: {_NUMBER_SYNTAX})*+", re.ASCII)
_GROUPED_NUMBER_PATTERN = re.compile(r"[1-9]\d{0,2},\d{3}")
_PUNCTUATION_TO_SPACES = str.maketrans('[]|:"', "     ")


class MatrixOrientation(StrEnum):
    """What a matrix has a row for. The values are Biopython's format names."""

    BY_POSITION = "pfm-four-columns"
    BY_BASE = "pfm-four-rows"


class MatrixRow(NamedTuple):
    """A line of a motif file, split into values.

    Attributes:
        line_number: The 1-based number of the line.
        values: The fields, without brackets and quotes.
    """

    line_number: int
    values: list[str]

    @classmethod
    def from_line(cls, line_number: int, line: str) -> MatrixRow:
        """Split `line` at whitespace and at the punctuation that formats put around values."""
        return cls(line_number, line.translate(_PUNCTUATION_TO_SPACES).split())

    @property
    def is_column_header(self) -> bool:
        """Whether the row names the bases of columns, even if it omits one."""
        names = {value.upper() for value in self.values}
        return len(names & BASE_LABELS) >= 3 and not any(map(is_number, names))

    @property
    def is_numeric(self) -> bool:
        """Whether the row belongs to a matrix, even if some of its values are invalid."""
        if len(self.values) >= 4 and is_number(self.values[0]):
            return True
        if len(self.values) == 1:
            return is_number(self.values[0])
        number_count = sum(is_number(value) or is_missing_value(value) for value in self.values)
        if number_count and self.values[0].upper() in BASE_LABELS:
            number_count += 1
        return 2 * number_count > len(self.values)


@dataclass
class MatrixEntry:
    """One motif of a file, before its matrix is parsed.

    Attributes:
        path: The file.
        line_number: The 1-based number of the entry's first line.
        name: The identifier, followed by any alternative names.
        format_name: The name of the entry's format, if its header identifies one.
        rows: The rows of values.
        column_header: The row that names the base of each column, if there is one.
        orientation: The orientation that the format prescribes, or that `parse_matrices` selected.
        declared_width: The number of positions, if the header states it.
    """

    path: str
    line_number: int
    name: str
    format_name: str | None = None
    rows: list[MatrixRow] = field(default_factory=list)
    column_header: MatrixRow | None = None
    orientation: MatrixOrientation | None = None
    declared_width: int | None = None

    @property
    def is_declared_empty(self) -> bool:
        """Whether the matrix is omitted on purpose, as CIS-BP does for those it may not publish."""
        return not self.rows and (self.declared_width == 0 or self.format_name == "CIS-BP")

    @property
    def format_description(self) -> str:
        """The format's name, or else the orientation in which the matrix was read."""
        if self.format_name:
            return self.format_name
        row_unit = "base" if self.orientation == MatrixOrientation.BY_BASE else "position"
        return f"matrices with a row for each {row_unit}"

    def build_error(
        self, reason: str, row: MatrixRow | None = None, hint: str = MATRIX_HINT
    ) -> InputError:
        """Build the error for `row`, or for the whole entry. `reason` follows the motif's name."""
        line_number = row.line_number if row else self.line_number
        source = f"{self.path}, line {line_number}"
        return InputError(source, f"motif {self.name[:80]!r} {reason}", hint)


type MatrixByOrientation = dict[MatrixOrientation, np.ndarray]


def is_number(text: str) -> bool:
    """Return whether `text` is a number, with a decimal point or a decimal comma."""
    return _NUMBER_PATTERN.fullmatch(text) is not None


def parse_matrices(entries: Sequence[MatrixEntry]) -> list[np.ndarray]:
    """Return the values of each of a file's `entries`, with shape [position, (A, C, G, T)].

    This sets each entry's `orientation`.

    Raises:
        InputError: A matrix is invalid, or its orientation is ambiguous.
    """
    candidates = [_parse_orientations(entry) for entry in entries]
    file_orientations = {next(iter(matrices)) for matrices in candidates if len(matrices) == 1}
    selected_matrices = []
    for entry, matrices in zip(entries, candidates, strict=True):
        entry.orientation = _select_orientation(entry, matrices, file_orientations)
        selected_matrices.append(matrices[entry.orientation])
    return selected_matrices


def _parse_orientations(entry: MatrixEntry) -> MatrixByOrientation:
    """Parse the matrix in each orientation that its labels and its shape allow."""
    if not entry.rows:
        raise entry.build_error("has no matrix")
    if entry.column_header:
        entry = _select_base_columns(entry, entry.column_header)
    elif _has_position_header(entry.rows):
        entry = replace(entry, rows=entry.rows[1:])
    labels = [row.values[0].upper() for row in entry.rows]
    has_base_labels = BASE_LABELS.issuperset(labels)
    if has_base_labels:
        _require_dna_labels(entry, labels, "rows")
    if len(labels) == 20 and all(label.isalpha() for label in labels):
        raise entry.build_error("has 20 labeled rows, as a protein motif does")

    lines = format_rows(entry, label_count=int(has_base_labels))
    _require_equal_row_lengths(entry, label_count=int(has_base_labels))
    column_count = len(entry.rows[0].values)
    is_numbered = column_count == 5 and _find_misnumbered_row(entry.rows, 0) is None
    orientations = []
    if not has_base_labels and (column_count == 4 or is_numbered):
        orientations.append(MatrixOrientation.BY_POSITION)
    if len(lines) == 4 and entry.orientation != MatrixOrientation.BY_POSITION:
        orientations.append(MatrixOrientation.BY_BASE)
    if not orientations:
        reason = (
            f"has {len(lines)} rows of {column_count} values, "
            "not 4 values for each position or a row for each of 4 bases"
        )
        raise entry.build_error(reason)
    if entry.declared_width not in (None, len(lines)):
        raise entry.build_error(f"declares w={entry.declared_width} but has {len(lines)} rows")
    return {
        orientation: convert_counts(parse_with_biopython(lines, orientation))
        for orientation in orientations
    }


def _has_position_header(rows: Sequence[MatrixRow]) -> bool:
    """Return whether the first row numbers the columns of labeled rows, as R and pandas write."""
    header, *base_rows = rows
    if sorted(row.values[0].upper() for row in base_rows) != list(BASES):
        return False
    width = len(base_rows[0].values) - 1
    return any(header.values == [str(first + index) for index in range(width)] for first in (0, 1))


def _require_dna_labels(entry: MatrixEntry, labels: Sequence[str], axis_name: str) -> None:
    if "U" in labels:
        raise entry.build_error("has the RNA alphabet ACGU")
    if sorted(labels) != list(BASES):
        reason = f"has {axis_name} for {format_list(labels)}, not for A, C, G and T"
        raise entry.build_error(reason)


def _select_base_columns(entry: MatrixEntry, header: MatrixRow) -> MatrixEntry:
    """Return a copy of `entry` that has only the columns that `header` names A, C, G and T."""
    names = [value.upper() for value in header.values]
    # Any other single letter is an amino acid or an ambiguity code.
    _require_dna_labels(entry, [name for name in names if re.fullmatch("[A-Z]", name)], "columns")
    if len(entry.rows[0].values) == len(names) + 1 and POSITION_COLUMN_NAMES.isdisjoint(names):
        # R and pandas do not name the column of row numbers.
        names.insert(0, "POS")
    for row in entry.rows:
        if len(row.values) != len(names):
            reason = f"has {len(row.values)} values in this row, and {len(names)} columns"
            raise entry.build_error(reason, row)
    for column_index, name in enumerate(names):
        if name not in POSITION_COLUMN_NAMES:
            continue
        misnumbered_row = _find_misnumbered_row(entry.rows, column_index)
        if misnumbered_row:
            reason = f"has position {misnumbered_row.values[column_index][:30]} out of sequence"
            raise entry.build_error(reason, misnumbered_row)
    column_indices = [names.index(base) for base in BASES]
    rows = [
        MatrixRow(row.line_number, [row.values[index] for index in column_indices])
        for row in entry.rows
    ]
    return replace(entry, rows=rows, orientation=MatrixOrientation.BY_POSITION)


def format_rows(entry: MatrixEntry, label_count: int) -> list[str]:
    """Return the entry's rows as lines in the syntax that Biopython reads.

    Args:
        entry: The motif.
        label_count: The number of leading values in each row that need not be numbers.

    Raises:
        InputError: A value is not a number, or has an ambiguous comma.
    """
    for row in entry.rows:
        values = row.values[label_count:]
        if not _NUMBER_LIST_PATTERN.fullmatch(" ".join(values)):
            value = next((value for value in values if not is_number(value)), "")
            raise entry.build_error(f"has the value {value[:30]!r}, not a number", row)
    lines = [" ".join(row.values) for row in entry.rows]
    if any("," in line for line in lines):
        _require_decimal_commas(entry, label_count)
    # Biopython's four-row reader truncates a row at a plus sign, as in 1e+05.
    return [line.replace(",", ".").replace("+", "") for line in lines]


def _require_decimal_commas(entry: MatrixEntry, label_count: int) -> None:
    """Raise InputError if the commas could separate thousands, and that changes the frequencies."""
    cells = [(row, value) for row in entry.rows for value in row.values[label_count:]]
    comma_cells = [(row, value) for row, value in cells if "," in value]
    if not all(_GROUPED_NUMBER_PATTERN.fullmatch(value) for _, value in comma_cells):
        return
    if all("," in value or float(value) == 0 for _, value in cells):
        return
    row, value = comma_cells[0]
    reason = f"has the value {value!r}, whose comma may be a decimal or a thousands separator"
    raise entry.build_error(reason, row, "Write decimal points, and no thousands separators.")


def _require_equal_row_lengths(entry: MatrixEntry, label_count: int) -> None:
    common_length = statistics.mode(len(row.values) for row in entry.rows)
    for row in entry.rows:
        if len(row.values) != common_length:
            reason = (
                f"has {len(row.values) - label_count} values in this row, "
                f"and {common_length - label_count} in others"
            )
            raise entry.build_error(reason, row)


def _find_misnumbered_row(rows: Sequence[MatrixRow], column_index: int) -> MatrixRow | None:
    """Return the first row at which a column does not count up from 0 or 1, if there is one."""
    first_position = 1 if rows[0].values[column_index].strip("0") else 0
    for position, row in enumerate(rows, first_position):
        if not re.fullmatch(rf"0*{position}(\.0)?", row.values[column_index]):
            return row
    return None


def parse_with_biopython(lines: Sequence[str], format_name: str) -> Any:
    """Return the `Bio.motifs.Motif` in `lines`, which must contain exactly one."""
    from Bio import motifs

    (motif,) = motifs.parse(io.StringIO("\n".join(lines)), format_name, strict=False)
    return motif


def convert_counts(motif: Any) -> np.ndarray:
    """Return the values of a `Bio.motifs.Motif`, with shape [position, (A, C, G, T)]."""
    return np.column_stack([motif.counts[base] for base in BASES])


def _select_orientation(
    entry: MatrixEntry, matrices: MatrixByOrientation, file_orientations: set[MatrixOrientation]
) -> MatrixOrientation:
    """Select one of `matrices` by its sums and by the orientation of the file's other matrices."""
    first_matrix, *other_matrices = matrices.values()
    if all(np.array_equal(first_matrix, matrix) for matrix in other_matrices):
        return next(iter(matrices))
    balanced_orientations = {
        orientation for orientation, matrix in matrices.items() if _has_equal_sums(matrix)
    }
    orientations = (balanced_orientations or set(matrices)) & (file_orientations or set(matrices))
    if len(orientations) != 1:
        reason = "has 4 unlabeled rows, which could be either its positions or its bases"
        hint = (
            "If the rows are bases, begin them with A, C, G and T. "
            "If they are positions, add the line 'A C G T' above them."
        )
        raise entry.build_error(reason, hint=hint)
    return orientations.pop()


def _has_equal_sums(matrix: np.ndarray) -> bool:
    if matrix.min() < 0:
        return _convert_log_odds(matrix) is not None
    with np.errstate(all="ignore"):
        sums = matrix.sum(axis=1)
        return bool(np.ptp(sums) <= SUM_TOLERANCE * sums.max())


def _convert_log_odds(matrix: np.ndarray) -> np.ndarray | None:
    """Return the probabilities of log-odds against a uniform background, or None for other values.

    The unit of the logarithm is the one with which each position's probabilities sum to 1.
    """
    for unit in LOG_ODDS_UNITS:
        with np.errstate(all="ignore"):
            probabilities = np.exp(matrix * unit) / len(BASES)
            errors = np.abs(probabilities.sum(axis=1) - 1)
        if errors.max() <= SUM_TOLERANCE:
            return probabilities
    return None


def compute_frequencies(entry: MatrixEntry, matrix: np.ndarray) -> np.ndarray:
    """Normalize counts, probabilities or log-odds [position, base] to sum to 1 at each position.

    Raises:
        InputError: The values are all zero, overflow, or are negative and cannot be converted.
    """
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(matrix.sum())
    if not is_finite:
        raise entry.build_error("has a value that overflows a floating-point number")
    if not matrix.any():
        raise entry.build_error("has only zeros")
    counts = _convert_log_odds(matrix) if matrix.min() < 0 else matrix.copy()
    if counts is None:
        reason = (
            f"has the negative value {matrix.min():g}, "
            "but its values are not log-odds against a uniform background"
        )
        raise entry.build_error(reason, hint="Give the motif's counts or probabilities.")
    # A position with no counts gets uniform frequencies.
    counts[~counts.any(axis=1)] = 1
    return counts / counts.sum(axis=1, keepdims=True)
