"""Reads a motif database in any common text format, and writes MEME's minimal format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfscale import filesystem, limits
from tfscale.errors import InputError, format_list
from tfscale.formats.motif_entries import (
    MotifLine,
    is_meme,
    is_transfac,
    iter_transfac_matrices,
    split_matrix_entries,
    split_meme_entries,
)
from tfscale.formats.motif_matrices import MatrixEntry, compute_frequencies, parse_matrices
from tfscale.formats.tables import is_spreadsheet, open_table
from tfscale.genome.motif import Motif

MOTIF_DATABASE_DESCRIPTION = "a motif database"
MOTIF_DATABASE_HINT = (
    "Give a text file of DNA motifs in MEME, JASPAR, HOMER, HOCOMOCO, CIS-BP or TRANSFAC format."
)
# Four or more fields between commas or semicolons. Spaces separate values with decimal commas.
_DELIMITED_ROW_PATTERN = re.compile(r"[^\s,;]*+([,;] ?[^\s,;]*+){3,}+")


@dataclass(frozen=True)
class MotifDatabase:
    """The contents of a motif file.

    Attributes:
        motifs: The motifs, in the file's order.
        format_name: What the file was read as.
        log_odds_count: The number of motifs that were converted from log-odds.
        skipped_names: The entries whose matrix the database omits.
    """

    motifs: list[Motif]
    format_name: str
    log_odds_count: int
    skipped_names: list[str]

    @property
    def summary(self) -> str:
        """The format, and the numbers of motifs read and skipped, for `Progress.log_input`."""
        noun = "motif" if len(self.motifs) == 1 else "motifs"
        clauses = [self.format_name, f"{len(self.motifs):,} {noun}"]
        if self.log_odds_count:
            clauses.append(f"{self.log_odds_count:,} converted from log-odds")
        if self.skipped_names:
            names = format_list(self.skipped_names, max_count=3)
            clauses.append(f"{len(self.skipped_names):,} skipped with no matrix ({names})")
        return "; ".join(clauses)


def read_motifs(path: str) -> list[Motif]:
    """Return the motifs of `read_motif_database`."""
    return read_motif_database(path).motifs


def read_motif_database(path: str) -> MotifDatabase:
    """Read a motif file, whose format is detected from its content.

    Raises:
        InputError: The file has no motif, or has a matrix that is invalid or ambiguous.
    """
    motifs = []
    format_names = set()
    log_odds_count = 0
    skipped_names = []
    for entry, matrix in _parse_entries(path, _read_lines(path)):
        if matrix is None:
            skipped_names.append(entry.name)
            continue
        motifs.append(Motif(entry.name, compute_frequencies(entry, matrix)))
        format_names.add(entry.format_description)
        if matrix.min() < 0:
            log_odds_count += 1
    if not motifs:
        reason = "the file contains no motif"
        if skipped_names:
            reason += f": there is no matrix for {format_list(skipped_names, max_count=3)}"
        raise InputError(path, reason, MOTIF_DATABASE_HINT)
    return MotifDatabase(motifs, " and ".join(sorted(format_names)), log_odds_count, skipped_names)


def _parse_entries(
    path: str, lines: Sequence[MotifLine]
) -> Sequence[tuple[MatrixEntry, np.ndarray | None]]:
    """Return each entry with its values [position, base], or with None if it declares none."""
    if is_meme(lines):
        entries = split_meme_entries(path, lines)
    elif is_transfac(lines):
        return list(iter_transfac_matrices(path, lines))
    else:
        entries = split_matrix_entries(path, lines)
    empty_entries = [entry for entry in entries if entry.is_declared_empty]
    entries = [entry for entry in entries if not entry.is_declared_empty]
    return [
        *zip(entries, parse_matrices(entries), strict=True),
        *((entry, None) for entry in empty_entries),
    ]


def _read_lines(path: str) -> list[MotifLine]:
    """Return the file's lines without blanks and comments. A table's fields are joined by tabs."""
    if filesystem.is_directory(path):
        hint = "Concatenate its files into one, with a line such as '>CTCF' above unnamed matrices."
        raise InputError(path, "this is a directory, not one file of motifs", hint)
    # A pipe has the size 0, and can be opened only once.
    if not filesystem.get_file_size(path) or not is_spreadsheet(path):
        lines = _read_text_lines(path)
        delimited_count = sum(bool(_DELIMITED_ROW_PATTERN.fullmatch(line.text)) for line in lines)
        if 2 * delimited_count <= len(lines):
            return lines
    with open_table(path, MOTIF_DATABASE_DESCRIPTION, MOTIF_DATABASE_HINT) as table:
        return [
            MotifLine(row.line_number, "\t".join(row.values).strip())
            for row in table.rows
            if not row.is_comment
        ]


def _read_text_lines(path: str) -> list[MotifLine]:
    lines = []
    character_count = 0
    with filesystem.open_lines(path, MOTIF_DATABASE_DESCRIPTION, MOTIF_DATABASE_HINT) as stream:
        for line_number, line in enumerate(stream, 1):
            character_count += len(line)
            if character_count > limits.MAX_MOTIF_FILE_LENGTH:
                reason = (
                    f"the file exceeds the limit of {limits.MAX_MOTIF_FILE_LENGTH:,} characters"
                )
                raise InputError(path, reason, MOTIF_DATABASE_HINT)
            if "\0" in line:
                reason = "the file is binary, or is an archive"
                raise InputError(path, reason, f"Extract an archive first. {MOTIF_DATABASE_HINT}")
            # Files that were concatenated may each begin with a byte order mark.
            text = line.removeprefix("\ufeff").strip()
            if text and not text.startswith("#"):
                lines.append(MotifLine(line_number, text))
    if lines and re.match(r"<[?!a-zA-Z]|\[?\{", lines[0].text):
        hint = f"For MEME or STREME, give meme.txt or streme.txt. {MOTIF_DATABASE_HINT}"
        raise InputError(path, "the file is HTML, XML or JSON", hint)
    return lines


def encode_meme(motifs: Sequence[Motif]) -> bytes:
    """Encode `motifs` in MEME's minimal format, with a uniform background."""
    lines = [
        "MEME version 4",
        "",
        "ALPHABET= ACGT",
        "",
        "strands: + -",
        "",
        "Background letter frequencies",
        "A 0.25 C 0.25 G 0.25 T 0.25",
        "",
    ]
    for motif in motifs:
        lines.append(f"MOTIF {motif.name}")
        lines.append(
            f"letter-probability matrix: alength= 4 w= {motif.width} nsites= {motif.site_count}"
        )
        for row in motif.frequencies:
            lines.append(" ".join(f"{frequency:.6f}" for frequency in row))
        lines.append("")
    return "".join(f"{line}\n" for line in lines).encode()
