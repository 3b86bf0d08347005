"""The rows of a VCF and the contigs of its header.

A VCF's INFO and sample columns can be megabytes long and are not quoted, so a VCF
is split here and not by `open_table`. `variant_lists` interprets the rows.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.formats.tables import PREVIEW_ROW_COUNT, Table, TableRow, is_spreadsheet
from tfscale.genome.assembly import Assembly

VCF_HINT = "Give a complete VCF or table of variants; `bcftools view` converts a BCF."
# CHROM, POS, ID, REF, ALT and QUAL.
_PARSED_COLUMN_COUNT = 6
_HEADER_PREFIX = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\t"
# The columns from CHROM to FILTER, and the tab before INFO.
_RECORD_PATTERN = re.compile(
    r"[^\t]+\t\d+\t[^\t]*\t[ACGTNacgtn]+\t[^\t]+\t[\d.][\d.e+-]*\t[\w.;]+\t"
)
# A record with spaces, which `open_table` would split at the commas of ALT or INFO's semicolons.
_SPACED_RECORD_PATTERN = re.compile(r"[^\s,;]+ +\d+ +\S+ +[ACGTNacgtn]+ +[^\t,;|]*+[,;|]")


def is_vcf(path: str) -> bool:
    """Return whether `path` is text with VCF's header line, or starts with a record of VCF."""
    if is_spreadsheet(path):
        return False
    has_header = False
    with filesystem.open_lines(path, "a list of variants", VCF_HINT) as lines:
        for line in lines:
            if line.startswith("#"):
                has_header = line.startswith(_HEADER_PREFIX)
            elif line.strip():
                record = _RECORD_PATTERN.match(line) or _SPACED_RECORD_PATTERN.match(line)
                return has_header or bool(record)
    return False


@contextmanager
def open_vcf(path: str) -> Iterator[Table]:
    """Open a VCF as a table of its first six columns. A meta-information line is one value."""
    with filesystem.open_lines(path, "a VCF", VCF_HINT) as lines:
        rows = _iter_vcf_rows(path, lines)
        preview_rows = []
        for row in rows:
            preview_rows.append(row)
            if not row.is_comment:
                break
        preview_rows += islice(rows, PREVIEW_ROW_COUNT - 1)
        yield Table(path, "\t", preview_rows, chain(preview_rows, rows))


def _iter_vcf_rows(path: str, lines: Iterable[str]) -> Iterator[TableRow]:
    previous_tab_count = 0
    for line_number, line in enumerate(lines, 1):
        if not line.startswith("#"):
            if not line.endswith("\n") and line.strip() and line.count("\t") < previous_tab_count:
                raise build_truncated_record_error(f"{path}, line {line_number}")
            previous_tab_count = line.rstrip().count("\t")
        separator = "\t" if "\t" in line or line.startswith("##") else None
        fields = line.split(separator, _PARSED_COLUMN_COUNT)[:_PARSED_COLUMN_COUNT]
        values = [field.strip().strip('"') for field in fields]
        if any(values):
            yield TableRow(line_number, values)


def build_truncated_record_error(source: str) -> InputError:
    """Build the error for a last row, at `source`, that is shorter than the row before it."""
    reason = "truncated: the last record has no newline, and fewer columns"
    return InputError(source, reason, VCF_HINT)


class VcfContigHeader:
    """Compares the lengths in a VCF's `##contig` lines with a genome's."""

    def __init__(self, assembly: Assembly, path: str) -> None:
        self._assembly = assembly
        self._path = path
        self._unchecked_sizes: dict[str, int] = {}
        self._mismatched_mitochondrion: str | None = None

    def add_comment(self, row: TableRow) -> None:
        """Record the contig that `row` declares, if it is a `##contig` line with a length."""
        if row.values[0].startswith("##contig="):
            attributes = dict(re.findall(r"[<,](ID|length)=([^,>]+)", ",".join(row.values)))
            if "ID" in attributes and re.fullmatch(r"\d{1,12}", attributes.get("length", "")):
                self._unchecked_sizes[attributes["ID"]] = int(attributes["length"])

    def require_compatible_contig(self, chrom: str, row: TableRow) -> None:
        """Raise InputError if the header is for another assembly, or its `chrom` in `row` is."""
        sizes = self._unchecked_sizes
        if sizes:
            # Renaming a VCF's chromosomes with sed or awk leaves the old names in the header.
            if any(map(self._assembly.resolve_contig_name, sizes)):
                self._assembly.match_contigs(sizes, self._path)
                self._mismatched_mitochondrion = self._assembly.find_mismatched_mitochondrion(sizes)
            self._unchecked_sizes = {}
        if chrom == self._mismatched_mitochondrion:
            reason = f"{chrom} is not the genome's mitochondrial sequence: the lengths differ"
            hint = f"Remove the records on {chrom}."
            raise InputError(f"{self._path}, line {row.line_number}", reason, hint)
