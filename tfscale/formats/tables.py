"""Reads a table as people save it: delimited text in a common encoding, or a spreadsheet.

This module only splits a file into rows of strings. The reader of each kind of table decides which
rows are titles, comments, the header and data.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from tfscale import filesystem
from tfscale.errors import InputError, format_list

# The number of rows, not counting comments, from which a table's layout is inferred.
PREVIEW_ROW_COUNT = 200
# In order of precedence, if several split a table equally well.
DELIMITER_NAMES = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "pipe", " ": "space"}
# A ZIP archive (.xlsx, .ods) and a compound document (.xls).
SPREADSHEET_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_QUOTED_WORD_PATTERN = re.compile(r'(?<![^\t])"([^"\t]++)"(?=[^"\t\r\n])')


class TableRow(NamedTuple):
    """A row that has at least one value.

    Attributes:
        line_number: The 1-based number of the row's last line, or of the spreadsheet's row.
        values: The fields, unquoted and stripped.
        has_newline: False for the last row of a text file that ends without a newline.
    """

    line_number: int
    values: list[str]
    has_newline: bool = True

    @property
    def is_comment(self) -> bool:
        """Whether the row starts with `#`. Such a row may still be a header or data."""
        return self.values[0].startswith("#")


@dataclass(frozen=True)
class Table:
    """An open table.

    Attributes:
        path: The file.
        delimiter: The field separator, or None for a spreadsheet. A space means any whitespace.
        preview_rows: The first PREVIEW_ROW_COUNT rows, and the comments before and among them.
        rows: Every row, starting with `preview_rows`. It can be iterated once.
    """

    path: str
    delimiter: str | None
    preview_rows: list[TableRow]
    rows: Iterator[TableRow]

    @property
    def is_wiggle(self) -> bool:
        """Whether the preview has a wiggle declaration, so that the file is not a table."""
        declarations = ("fixedStep", "variableStep")
        return any(row.values[0].startswith(declarations) for row in self.preview_rows)

    def format_location(self, row: TableRow) -> str:
        """Name the file and `row`, as the source of an error."""
        unit = "line" if self.delimiter else "row"
        return f"{self.path}, {unit} {row.line_number}"


@contextmanager
def open_table(path: str, format_description: str, hint: str) -> Iterator[Table]:
    """Open a table, with the arguments and errors of `filesystem.open_input`."""
    if is_spreadsheet(path):
        yield _build_table(path, None, _iter_spreadsheet_rows(path, hint))
        return
    with filesystem.open_lines(path, format_description, hint) as lines:
        preview_lines = _read_preview_lines(lines)
        delimiter = _select_delimiter(preview_lines)
        rows = iter_text_rows(path, chain(preview_lines, lines), delimiter)
        yield _build_table(path, delimiter, rows)


def is_spreadsheet(path: str) -> bool:
    """Return whether the file at `path` starts as a spreadsheet does."""
    with filesystem.open_input(path, "a table", "Check the path.") as stream:
        return stream.read(4) in SPREADSHEET_SIGNATURES


def _build_table(path: str, delimiter: str | None, rows: Iterator[TableRow]) -> Table:
    preview_rows = []
    row_count = 0
    for row in rows:
        preview_rows.append(row)
        if not row.is_comment:
            row_count += 1
        if row_count == PREVIEW_ROW_COUNT:
            break
    return Table(path, delimiter, preview_rows, chain(preview_rows, rows))


def _is_content_line(line: str) -> bool:
    return bool(line.strip()) and not line.startswith(("#", '"#'))


def _read_preview_lines(lines: Iterator[str]) -> list[str]:
    preview_lines = []
    content_line_count = 0
    for line in lines:
        preview_lines.append(line)
        if _is_content_line(line):
            content_line_count += 1
        if content_line_count == PREVIEW_ROW_COUNT:
            break
    return preview_lines


def _select_delimiter(preview_lines: Sequence[str]) -> str:
    """Return the delimiter that gives the most lines the same number of fields.

    Tabs take precedence, because a tab-separated field may contain commas in every row: decimal
    commas and SHARE-seq's barcodes do, and `csv.Sniffer` splits those.
    """
    lines = [re.sub(r'"[^"]*"', "_", line) for line in preview_lines if _is_content_line(line)]
    line_counts = {}
    for delimiter in DELIMITER_NAMES:
        field_counts = Counter(line.count(delimiter) for line in lines if delimiter in line)
        # A title may contain any delimiter, so one in a minority of the lines does not count.
        if delimiter != " " and 2 * field_counts.total() >= len(lines) > 0:
            line_counts[delimiter] = max(field_counts.values())
    if "\t" in line_counts:
        return "\t"
    if line_counts:
        return max(line_counts, key=line_counts.__getitem__)
    word_counts = {len(line.split()) for line in lines}
    if len(lines) > 2 and len(word_counts) == 1 and word_counts != {1}:
        return " "
    # The last line is never a title.
    last_line = lines[-1] if lines else ""
    return next((delimiter for delimiter in DELIMITER_NAMES if delimiter in last_line), " ")


def iter_text_rows(
    path: str, lines: Iterable[str], delimiter: str, first_line_number: int = 1
) -> Iterator[TableRow]:
    """Split the `lines` of the file at `path`, which start at `first_line_number`, into rows."""
    has_newline = True

    def iter_normalized_lines() -> Iterator[str]:
        nonlocal has_newline
        for line in lines:
            has_newline = line.endswith("\n")
            if line.startswith("#") and not _has_valid_quotes(line, delimiter):
                # A quote in a comment would be an error, or would absorb the lines that follow it.
                line = line.replace('"', "")
            if delimiter == "\t" and '"' in line:
                # Unix tools do not quote fields, so a field may merely start with a quoted word.
                line = _QUOTED_WORD_PATTERN.sub(r"\1", line)
            if line.startswith(("sep=", '"sep=')):
                # Excel's declaration of the delimiter.
                line = ""
            yield line.strip().replace("\t", " ") if delimiter == " " else line

    reader = csv.reader(
        iter_normalized_lines(), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line_number = first_line_number - 1
    try:
        for fields in reader:
            line_number = first_line_number - 1 + reader.line_num
            values = [field.strip() for field in fields]
            if any(values):
                yield TableRow(line_number, values, has_newline)
    except csv.Error as error:
        reason = f"the row is not valid {DELIMITER_NAMES[delimiter]}-separated text ({error})"
        hint = "Check that every double quote has a closing quote, followed by the delimiter."
        raise InputError(f"{path}, line {line_number + 1}", reason, hint) from None


def _has_valid_quotes(line: str, delimiter: str) -> bool:
    try:
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _iter_spreadsheet_rows(path: str, hint: str) -> Iterator[TableRow]:
    for row_number, cells in enumerate(_read_worksheet(path, hint), 1):
        values = [_format_cell(cell) for cell in cells]
        if any(values):
            yield TableRow(row_number, values)


def _read_worksheet(path: str, hint: str) -> list[list[Any]]:
    """Return the cells of the only worksheet that has a table, from its first row."""
    import python_calamine

    try:
        with filesystem.open_input(path, "a spreadsheet", hint) as stream:
            workbook = python_calamine.load_workbook(stream)
        sheets = [
            workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            for metadata in workbook.sheets_metadata
            if metadata.visible == python_calamine.SheetVisibleEnum.Visible
            and metadata.typ == python_calamine.SheetTypeEnum.WorkSheet
        ]
    except python_calamine.CalamineError as error:
        reason = f"the file is a ZIP archive or a corrupt spreadsheet ({error})"
        raise InputError(path, reason, f"Extract an archive first. {hint}") from None

    # A worksheet of notes has a single column.
    table_sheets = [sheet for sheet in sheets if sheet.width > 1]
    if len(table_sheets) > 1:
        sheet_names = format_list(repr(sheet.name) for sheet in table_sheets)
        reason = f"the workbook has a table in each of the worksheets {sheet_names}"
        raise InputError(path, reason, "Save the intended worksheet as a file of its own.")
    for sheet in table_sheets or sheets:
        if sheet.start:
            empty_rows: list[list[Any]] = [[] for _ in range(sheet.start[0])]
            return empty_rows + sheet.to_python()
    return []


def _format_cell(cell: object) -> str:
    # A spreadsheet stores integers as floats.
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip()
