"""Splits a motif file into entries, each with a name and the rows of one matrix.

Biopython is given one entry at a time. Given a whole file, it skips an incomplete matrix or joins
it to the next one, drops a last TRANSFAC entry that has no `//`, and repeats the previous matrix
for a TRANSFAC entry that has none, all without an error.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from tfscale.errors import InputError
from tfscale.formats.motif_matrices import (
    MATRIX_HINT,
    MatrixEntry,
    MatrixOrientation,
    MatrixRow,
    convert_counts,
    format_rows,
    is_number,
    parse_with_biopython,
)

MEME_PROBABILITY_MARKER = "letter-probability matrix"
TRANSFAC_NAME_KEYS = ("AC", "ID", "NA")

# The consensus, the name, and the detection threshold.
_HOMER_HEADER_PATTERN = re.compile(r">[ACGTRYSWKMBDHVN]{4,}\s+([^\t]+?)\s+-?\d+([.,]\d+)?(\s|$)")
_TRANSFAC_HEADER_PATTERN = re.compile(r"P[0O]\s+A\s", re.IGNORECASE)
_CISBP_FIELD_PATTERN = re.compile(r"(Motif|TF Name|Gene)\s+(\S+)")


class MotifLine(NamedTuple):
    """A stripped line that is neither blank nor a comment, with its 1-based number."""

    number: int
    text: str

    def to_row(self) -> MatrixRow:
        """Split the line into values."""
        return MatrixRow.from_line(self.number, self.text)


def _split_sections(lines: Sequence[MotifLine], prefix: str) -> list[Sequence[MotifLine]]:
    """Split `lines` before each that starts with `prefix`. The first section may be empty."""
    starts = [index for index, line in enumerate(lines) if line.text.startswith(prefix)]
    return [lines[start:end] for start, end in pairwise([0, *starts, len(lines)])]


def is_meme(lines: Sequence[MotifLine]) -> bool:
    """Return whether `lines` are in MEME's minimal format, or are MEME's or STREME's output."""
    return any(line.text.startswith(("MOTIF", MEME_PROBABILITY_MARKER)) for line in lines)


def split_meme_entries(path: str, lines: Sequence[MotifLine]) -> list[MatrixEntry]:
    """Return the entries of a MEME file.

    No library reads these correctly. Biopython's `minimal` rounds each probability to a multiple of
    1 / nsites, drops the alternative name and requires the optional background. memelite's
    `read_meme` overwrites a motif that has the same name as another, and drops a truncated one.
    """
    for line in lines:
        if line.text.startswith("ALPHABET"):
            _require_dna_alphabet(path, line)
    preamble, *sections = _split_sections(lines, "MOTIF")
    _require_named_matrices(path, _split_sections(preamble, MEME_PROBABILITY_MARKER)[1:])
    return [_build_meme_entry(path, section) for section in sections]


def _require_dna_alphabet(path: str, line: MotifLine) -> None:
    alphabet = line.text.removeprefix("ALPHABET").strip("= \t")
    if re.match(r'ACGTN?\b|"DNA"|.*\bDNA-LIKE', alphabet, re.IGNORECASE):
        return
    reason = f"the alphabet is {alphabet[:40]!r}, not the DNA alphabet ACGT"
    if re.match(r"ACGU|.*RNA", alphabet, re.IGNORECASE):
        reason += ": these are RNA motifs"
    elif re.match(r"ACDEF|.*PROTEIN", alphabet, re.IGNORECASE):
        reason += ": these are protein motifs"
    raise InputError(f"{path}, line {line.number}", reason, MATRIX_HINT)


def _require_named_matrices(path: str, unnamed_matrices: Sequence[Sequence[MotifLine]]) -> None:
    if unnamed_matrices:
        source = f"{path}, line {unnamed_matrices[0][0].number}"
        hint = "Add a line such as 'MOTIF CTCF' above it."
        raise InputError(source, "the matrix has no MOTIF line of its own", hint)


def _build_meme_entry(path: str, lines: Sequence[MotifLine]) -> MatrixEntry:
    # In MEME's full output, statistics follow the name.
    name = re.split(r"\swidth\s*=", lines[0].text.removeprefix("MOTIF"))[0]
    entry = MatrixEntry(
        path=path,
        line_number=lines[0].number,
        name=" ".join(name.split()),
        format_name="MEME",
        orientation=MatrixOrientation.BY_POSITION,
    )
    matrices = _split_sections(lines, MEME_PROBABILITY_MARKER)[1:]
    _require_named_matrices(path, matrices[1:])
    if not matrices:
        hint = "Give the motif's probabilities. MEME's log-odds matrices are not read."
        raise entry.build_error(f"has no {MEME_PROBABILITY_MARKER}", hint=hint)
    header, *body = matrices[0]
    # A line of hyphens or asterisks may precede or follow the rows.
    rows = [line.to_row() for line in body if line.text.strip("-*=")]
    entry.rows = list(takewhile(lambda row: row.is_numeric, rows))
    width_match = re.search(r"\bw\s*=\s*(\d{1,9})", header.text)
    if width_match:
        entry.declared_width = int(width_match[1])
    elif any(row.is_numeric and is_number(row.values[0]) for row in rows[len(entry.rows) :]):
        raise entry.build_error("has text between the rows of its matrix", rows[len(entry.rows)])
    return entry


def is_transfac(lines: Sequence[MotifLine]) -> bool:
    """Return whether `lines` are in TRANSFAC's format."""
    has_matrix = any(_TRANSFAC_HEADER_PATTERN.match(line.text) for line in lines)
    return has_matrix and not any(line.text.startswith(">") for line in lines)


def iter_transfac_matrices(
    path: str, lines: Sequence[MotifLine]
) -> Iterator[tuple[MatrixEntry, np.ndarray | None]]:
    """Yield each entry of a TRANSFAC file with its values [position, base], if it has a matrix."""
    if lines[-1].text[0].isdigit():
        reason = "the file ends within a matrix, without '//', so it may be truncated"
        raise InputError(f"{path}, line {lines[-1].number}", reason, MATRIX_HINT)
    for section in _split_sections(lines, "//"):
        name_lines = [line for line in section if line.text.split()[0] in TRANSFAC_NAME_KEYS]
        headers = [line for line in section if _TRANSFAC_HEADER_PATTERN.match(line.text)]
        rows = [line.to_row() for line in section if line.text[0].isdigit()]
        if not (name_lines or headers or rows):
            continue
        names = dict.fromkeys(name for line in name_lines for name in line.text.split()[1:])
        line_number = min(line.number for line in name_lines + headers or section)
        entry = MatrixEntry(path, line_number, " ".join(names) or _get_stem(path), "TRANSFAC")
        # A consensus letter may follow the position and the four values.
        entry.rows = [_remove_consensus(row) for row in rows]
        yield entry, _parse_transfac_matrix(entry, headers) if rows or headers else None


def _remove_consensus(row: MatrixRow) -> MatrixRow:
    if len(row.values) == 6 and not is_number(row.values[-1]):
        return MatrixRow(row.line_number, row.values[:-1])
    return row


def _parse_transfac_matrix(entry: MatrixEntry, headers: Sequence[MotifLine]) -> np.ndarray:
    if len(headers) != 1 or not entry.rows:
        reason = f"has {len(headers)} P0 lines and {len(entry.rows)} rows before the next '//'"
        raise entry.build_error(reason)
    for row in entry.rows:
        if len(row.values) != 5 or not row.values[0].isdecimal():
            raise entry.build_error("has a row that is not a position and 4 values", row)
    lines = [headers[0].text.upper(), *format_rows(entry, label_count=1), "XX", "//"]
    try:
        return convert_counts(parse_with_biopython(lines, "transfac"))
    except ValueError as error:
        raise entry.build_error(f"is not valid TRANSFAC ({error})") from None


def split_matrix_entries(path: str, lines: Sequence[MotifLine]) -> list[MatrixEntry]:
    """Return the entries of a file of plain matrices: JASPAR, HOMER, HOCOMOCO or CIS-BP."""
    preamble, *sections = _split_sections(lines, ">")
    entries = _split_unmarked_entries(path, preamble)
    for header, *body in sections:
        entry = MatrixEntry(path, header.number, " ".join(header.text[1:].split()))
        homer_match = _HOMER_HEADER_PATTERN.match(header.text)
        if homer_match:
            entry.name = homer_match[1]
            entry.format_name = "HOMER"
            entry.orientation = MatrixOrientation.BY_POSITION
        entry.rows = [row for row in map(MotifLine.to_row, body) if row.values]
        if entry.rows and entry.rows[0].is_column_header:
            entry.column_header = entry.rows.pop(0)
        if entry.rows and "[" in body[0].text:
            entry.format_name = "JASPAR"
        entries.append(entry)
    return entries


def _split_unmarked_entries(path: str, lines: Sequence[MotifLine]) -> list[MatrixEntry]:
    """Return the matrices that have no `>` line, each named by the text above it or by the file."""
    entries: list[MatrixEntry] = []
    titles: list[MotifLine] = []
    for line in lines:
        row = line.to_row()
        if not row.is_numeric and not row.is_column_header:
            titles.append(line)
            continue
        if titles or not entries or row.is_column_header:
            entries.append(_build_unmarked_entry(path, line.number, titles))
            titles = []
        if row.is_column_header:
            entries[-1].column_header = row
        else:
            entries[-1].rows.append(row)

    for entry in entries:
        if not entry.name and len(entries) > 1:
            hint = "Add a line such as '>CTCF' above each matrix."
            reason = "the file has several matrices, and this one has no name"
            raise InputError(f"{path}, line {entry.line_number}", reason, hint)
        entry.name = entry.name or _get_stem(path)
        if entry.rows and not entry.column_header:
            _require_contiguous_rows(entry)
    return entries


def _build_unmarked_entry(path: str, line_number: int, titles: Sequence[MotifLine]) -> MatrixEntry:
    field_matches = (_CISBP_FIELD_PATTERN.fullmatch(line.text) for line in titles)
    fields = {match[1]: match[2] for match in field_matches if match}
    if fields:
        names = [fields.get("Motif"), fields.get("TF Name") or fields.get("Gene")]
        return MatrixEntry(path, line_number, " ".join(filter(None, names)), "CIS-BP")
    # A line of several words is a title, not a name.
    has_name = bool(titles) and len(titles[-1].text.split()) == 1
    return MatrixEntry(path, line_number, titles[-1].text if has_name else "")


def _require_contiguous_rows(entry: MatrixEntry) -> None:
    """Raise InputError if a blank line or a comment may separate two matrices without headers."""
    gaps = np.diff([row.line_number for row in entry.rows])
    if len(entry.rows) > 4 and gaps.min() != gaps.max():
        row = entry.rows[int(gaps.argmax()) + 1]
        hint = "Add a line such as '>CTCF' above each matrix."
        raise entry.build_error("has a gap above this row, so it may be two matrices", row, hint)


def _get_stem(path: str) -> str:
    """Return the file's name without its extension: `MA0139.1.pfm.gz` gives `MA0139.1`."""
    file_name = posixpath.basename(path)
    return re.sub(r"(?<=.)\.[a-z]+(\.(gz|bz2|xz|zst))?$", "", file_name, flags=re.IGNORECASE)
