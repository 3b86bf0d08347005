"""Reads the rows of a peak table in any layout, and accounts for every row that is not a peak."""

import re
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, compress, islice

import numpy as np

from tfscale.errors import EmptyFileError, InputError, format_count
from tfscale.formats import bbi
from tfscale.formats import peak_layouts as layouts
from tfscale.formats.peak_columns import FORMAT_COLUMN, PeakColumns
from tfscale.formats.peak_detection import is_index_header, match_header, select_peak_columns
from tfscale.formats.tables import PREVIEW_ROW_COUNT, Table, TableRow, open_table
from tfscale.genome.assembly import Assembly
from tfscale.genome.peaks import Peaks

# A file with at most this many intervals may lie entirely outside a partial genome, and counts as
# empty. With more intervals, all on unknown contigs, its contig names are presumed to be wrong.
MAX_UNKNOWN_CONTIG_INTERVALS = 20
# Peak callers extend reads and summits past the ends of a contig, by at most this many bases.
MAX_OVERHANG = 1000
PEAK_TABLE_HINT = (
    "Give a complete BED or narrowPeak file, or a table with the columns chrom, start and end."
)
_NO_SUMMIT = -1
# A line number, a contig ID, a start, an end and a summit.
_RECORD_STRUCT = struct.Struct("5q")


@dataclass(frozen=True)
class PeakTable:
    """The content of a peak table.

    Attributes:
        peaks: The intervals on the genome, with no summary. A missing summit is the midpoint.
        columns: How the table was read.
        summit_count: The number of `peaks` whose summit is from the file.
        fourth_column: The fourth value of each of `peaks` if the table may be a bedGraph, which
            has four columns; otherwise empty.
        contig_names: The file's contig names.
        notes: A clause for each kind of row that was changed or omitted.
    """

    peaks: Peaks
    columns: PeakColumns
    summit_count: int
    fourth_column: list[str]
    contig_names: list[str]
    notes: list[str]

    def format_summary(self, content: str, title: str | None = None) -> str:
        """Join the layout's title or `title`, the description `content`, and the notes."""
        layout_text = title or self.columns.layout.title
        if self.columns.header and self.columns.layout is layouts.BED:
            layout_text = title or "table with a header"
        return "; ".join([f"{layout_text} ({self.columns.origin}-based)", content, *self.notes])


@contextmanager
def open_peak_table(path: str, assembly: Assembly) -> Iterator[Table]:
    """Open a text table, a spreadsheet, or the records of a bigBed for `assembly`."""
    if bbi.is_bigbed(path):
        lines = enumerate(bbi.read_bigbed_lines(path, assembly), 1)
        rows = (TableRow(number, line.rstrip("\n").split("\t")) for number, line in lines)
        preview_rows = list(islice(rows, PREVIEW_ROW_COUNT))
        yield Table(path, None, preview_rows, chain(preview_rows, rows))
        return
    with open_table(path, "a BED file or a table of peaks", PEAK_TABLE_HINT) as table:
        preview_rows = [_repair_row(table, row) for row in table.preview_rows]
        yield replace(table, preview_rows=preview_rows)


def _repair_row(table: Table, row: TableRow) -> TableRow:
    """Correct the two kinds of row that the table's delimiter splits wrongly."""
    if not table.delimiter:
        return row
    line = table.delimiter.join(row.values)
    # BED allows spaces in any line, even if other lines have tabs or a value has commas.
    if re.match(r"\S+ +\d+ +\d+( |$)", row.values[0]):
        return row._replace(values=line.split())
    # The commas of a lone region, such as chr1:1,001-1,400, separate thousands.
    if table.delimiter == "," and re.fullmatch(layouts.BROWSER_REGION_PATTERN, line):
        return row._replace(values=[line])
    return row


def _is_bedgraph_row(values: list[str]) -> bool:
    if len(values) < 4 or any(values[4:]):
        return False
    return bool(re.fullmatch(r"(?i)[-+]?[\d.,]+(e[-+]?\d+)?|nan", values[3]))


def read_peak_table(
    table: Table,
    assembly: Assembly,
    layout: layouts.PeakLayout | None = None,
    requires_summits: bool = False,
) -> PeakTable:
    """Read the intervals of `table` in the global coordinates of `assembly`.

    Args:
        table: From `open_peak_table`. Its rows are consumed.
        assembly: The assembly that the file must match.
        layout: The table's layout, or None to infer it.
        requires_summits: Whether a doubtful summit is an error. Otherwise the midpoint replaces it.

    Raises:
        EmptyFileError: The table is valid, but has no interval on `assembly`.
        InputError: The table is malformed or ambiguous, or is for another assembly.
    """
    reader = _PeakRowReader(table, assembly, select_peak_columns(table, layout, requires_summits))
    reader.read_rows()
    return reader.build_table(requires_summits)


class _PeakRowReader:
    """Collects the records of a table, and classifies the rows that are not records."""

    def __init__(self, table: Table, assembly: Assembly, columns: PeakColumns) -> None:
        self.table = table
        self.assembly = assembly
        self.columns = columns
        self.records = bytearray()
        self.contig_ids: dict[str, int] = {}
        self.fourth_column: list[str] = []
        self.title_rows: list[TableRow] = []
        self.footer_row: TableRow | None = None
        # The number of irregular rows, by the noun and the description in the summary.
        self.notes: Counter[tuple[str, str]] = Counter()

        preview_rows = (row.values for row in table.preview_rows if not row.is_comment)
        preview_records = [values for values in preview_rows if columns.has_interval(values)]
        self.column_count = len(preview_records[0]) if preview_records else 0
        self.last_used_index = max(columns.end_index, columns.summit_index)
        is_plain_bed = columns.layout is layouts.BED and columns.start_index == 1
        self.may_be_bedgraph = is_plain_bed and all(map(_is_bedgraph_row, preview_records))

    def read_rows(self) -> None:
        """Read every row of the table."""
        row = None
        for row in self.table.rows:
            if self.footer_row or row.values[0].startswith("#"):
                self._read_irregular_row(row)
                continue
            try:
                self._add_record(row)
            except ValueError, IndexError:
                self._read_irregular_row(row)
        if row and not row.has_newline and not row.is_comment:
            self._check_last_row(_repair_row(self.table, row))

    def _add_record(self, row: TableRow) -> None:
        """Store `row`, or raise ValueError or IndexError if it is not a record."""
        columns = self.columns
        values = row.values
        contig, start, end = columns.parse_interval(values)
        if contig == "0" and is_index_header(values):
            raise ValueError("the row is a header")
        summit = None
        if columns.summit_rule:
            summit = columns.summit_rule(values, columns.summit_index, start, columns.origin)
        if self.may_be_bedgraph:
            self.fourth_column.append(values[3] if len(values) > 3 else "")
        if contig not in self.contig_ids:
            self.contig_ids[contig] = len(self.contig_ids)
        contig_id = self.contig_ids[contig]
        if summit is None:
            summit = _NO_SUMMIT
        try:
            self.records += _RECORD_STRUCT.pack(row.line_number, contig_id, start, end, summit)
        except struct.error:
            raise self._build_error(row, "a coordinate does not fit in 64 bits") from None

    def _read_irregular_row(self, row: TableRow) -> None:
        """Handle a comment, a header, a title, a footer, or a record that may be malformed."""
        row = _repair_row(self.table, row)
        if re.match(r"(track|browser)(\s|$)", row.values[0]) or self._is_header(row):
            return
        if row.is_comment:
            if not self._is_commented_record(row):
                return
            if self.columns.contig_index == 0:
                self.notes["row", "commented out with #, skipped"] += 1
                return
            self.notes["row", "with an identifier that starts with #, used"] += 1

        if self._resembles_record(row):
            if self.footer_row:
                raise self._build_text_row_error(self.footer_row)
            try:
                self._add_record(row)
            except ValueError as error:
                raise self._build_error(row, str(error)) from None
            except IndexError:
                raise self._build_short_row_error(row) from None
            return

        self.notes["row", "of text without coordinates, skipped"] += 1
        if not self.records:
            if len(self.title_rows) == PREVIEW_ROW_COUNT:
                raise self._build_text_row_error(self.title_rows[0])
            self.title_rows.append(row)
        elif all(row.values != title.values for title in self.title_rows):
            self.footer_row = self.footer_row or row

    def _is_header(self, row: TableRow) -> bool:
        """Return whether `row` is the header or a repetition of it, as `cat` produces."""
        if is_index_header(row.values):
            return True
        header = self.columns.header
        if header is None or not match_header(row):
            return False
        # HOMER writes its command line in the first name.
        if self.records and row.values[1:] != header.values[1:]:
            reason = f"the header differs from the one in line {header.line_number}"
            hint = "List each of the concatenated tables as a file of its own."
            raise InputError(self.table.format_location(row), reason, hint)
        return True

    def _is_commented_record(self, row: TableRow) -> bool:
        values = [row.values[0].lstrip("# "), *row.values[1:]]
        # In a space-separated table, the `#` may be a value of its own.
        is_shifted_record = not values[0] and self.columns.has_interval(values[1:])
        return is_shifted_record or self.columns.has_interval(values)

    def _resembles_record(self, row: TableRow) -> bool:
        """Return whether `row` has coordinates or a contig of the genome, and so is not text."""
        if self.columns.has_interval(row.values):
            return True
        contig = "".join(row.values[self.columns.contig_index :][:1])
        if self.columns.start_index is None:
            contig = re.split(r"[:-]", contig)[0]
        return contig in self.contig_ids or bool(self.assembly.resolve_contig_name(contig))

    def _check_last_row(self, row: TableRow) -> None:
        """Check a last line that has no newline for signs of truncation."""
        is_record = self.columns.has_interval(row.values)
        # The start of a contig name or an identifier has no space, unlike a footer.
        is_fragment = row == self.footer_row and " " not in row.values[0]
        if (is_record or is_fragment) and len(row.values) < self.column_count:
            raise self._build_short_row_error(row)
        if is_record and len(row.values) - 1 <= self.last_used_index:
            self.notes["row", "with no final newline, used (check that the file is complete)"] += 1

    def _build_error(self, row: TableRow, reason: str, hint: str = PEAK_TABLE_HINT) -> InputError:
        return InputError(self.table.format_location(row), reason.rstrip("."), hint)

    def _build_text_row_error(self, row: TableRow) -> InputError:
        text = " ".join(row.values)[:60]
        return self._build_error(row, f"{text!r} is not a chromosome, a start and an end")

    def _build_short_row_error(self, row: TableRow) -> InputError:
        column_count = max(self.column_count, self.last_used_index + 1)
        reason = (
            f"the row has {len(row.values)} of {column_count} "
            f"columns, so the file is truncated or is not {self.columns.layout.title}"
        )
        return self._build_error(row, reason)

    def _format_line(self, line_number: int) -> str:
        return self.table.format_location(TableRow(line_number, []))

    def _require_known_contigs(self, contig_ids: np.ndarray) -> None:
        path = self.table.path
        if not len(contig_ids):
            if self.title_rows:
                raise self._build_text_row_error(self.title_rows[0])
            raise EmptyFileError(path, "the file holds no interval", PEAK_TABLE_HINT)
        counts = dict(zip(self.contig_ids, np.bincount(contig_ids).tolist(), strict=True))
        try:
            self.assembly.require_matching_names(counts, path, "intervals")
        except InputError as error:
            is_outside_genome = not any(map(self.assembly.resolve_contig_name, counts))
            if is_outside_genome and len(contig_ids) <= MAX_UNKNOWN_CONTIG_INTERVALS:
                raise EmptyFileError(*error.args) from None
            raise

    def _require_valid_intervals(self, records: np.ndarray) -> None:
        line_numbers, _, starts, ends, _ = records.T
        origin = self.columns.origin
        is_invalid = (starts > ends) | (starts < -MAX_OVERHANG) | ((starts < 0) & (ends <= 0))
        if is_invalid.any():
            index = is_invalid.argmax()
            reason = f"{starts[index] + origin} to {ends[index]} is not an interval"
            raise InputError(self._format_line(line_numbers[index]), reason, PEAK_TABLE_HINT)
        if origin == 1 and not self.columns.is_origin_certain and (starts == -1).any():
            reason = (
                f"the start is 0, as in BED, but the layout ({self.columns.layout.title}) is "
                "1-based"
            )
            hint = f"Write bed or {self.columns.layout.format_names[0]} in {FORMAT_COLUMN}."
            raise InputError(self._format_line(line_numbers[(starts == -1).argmax()]), reason, hint)

    def _validate_summits(self, records: np.ndarray, requires_summits: bool) -> np.ndarray:
        """Return a mask of the `records` that have a summit inside the peak."""
        line_numbers, _, starts, ends, summits = records.T
        is_inside = (starts <= summits) & (summits <= ends)
        is_assigned = summits != _NO_SUMMIT
        is_outside = is_assigned & ~is_inside
        if requires_summits and is_outside.any():
            index = is_outside.argmax()
            reason = (
                f"column {self.columns.summit_index + 1} puts the summit at offset "
                f"{summits[index] - starts[index]} in a peak of {ends[index] - starts[index]} "
                f"bases, so the row is invalid or the file is not {self.columns.layout.title}"
            )
            format_name = "one_based" if self.columns.origin else "bed"
            hint = f"If the column is not a summit, write {format_name} in {FORMAT_COLUMN}."
            raise InputError(self._format_line(line_numbers[index]), reason, hint)
        self.notes["summit", "outside the peak, not used"] = int(is_outside.sum())
        return is_assigned & is_inside

    def build_table(self, requires_summits: bool) -> PeakTable:
        """Validate the records, and convert those on the genome to global coordinates."""
        assembly = self.assembly
        records = np.frombuffer(self.records, np.int64).reshape(-1, 5)
        self._require_valid_intervals(records)
        self._require_known_contigs(records[:, 1])
        names = [assembly.resolve_contig_name(name) or "" for name in self.contig_ids]
        is_known = np.array([bool(name) for name in names])[records[:, 1]]
        records = records[is_known]
        has_summit = self._validate_summits(records, requires_summits)

        line_numbers, contig_ids, starts, ends, summits = records.T
        sizes = np.array([assembly.sizes.get(name, 0) for name in names])[contig_ids]
        offsets = np.array([assembly.offsets.get(name, 0) for name in names])[contig_ids]
        is_past_end = (ends > sizes) & ((starts >= sizes) | (ends > sizes + MAX_OVERHANG))
        if is_past_end.any():
            index = is_past_end.argmax()
            source = self._format_line(line_numbers[index])
            contig = names[contig_ids[index]]
            raise assembly.build_out_of_bounds_error(contig, int(ends[index]), source)

        clipped_count = int(((starts < 0) | (ends > sizes)).sum())
        unknown_contig_count = int((~is_known).sum())
        self.notes["interval", "clipped to the chromosome"] = clipped_count
        self.notes["interval", "on unknown chromosomes, skipped"] = unknown_contig_count
        summits = np.where(has_summit, summits, (starts + ends) // 2).clip(0, sizes - 1)
        starts = starts.clip(0, sizes - 1)
        # An empty interval is widened to one base.
        ends = ends.clip(starts + 1, sizes)
        peaks = Peaks(
            starts=offsets + starts,
            ends=offsets + ends,
            summits=offsets + summits,
            unknown_contig_count=unknown_contig_count,
            clipped_count=clipped_count,
        )
        notes = [
            f"{format_count(count, noun)} {description}"
            for (noun, description), count in self.notes.items()
            if count
        ]
        return PeakTable(
            peaks=peaks,
            columns=self.columns,
            summit_count=int(has_summit.sum()),
            fourth_column=list(compress(self.fourth_column, is_known)),
            contig_names=list(self.contig_ids),
            notes=notes,
        )
