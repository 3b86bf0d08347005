"""Reads a sample sheet's file: its header, its comments, and the values in its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

from tfscale import limits
from tfscale.errors import ErrorCollector, InputError, format_count, format_list
from tfscale.formats.table_values import is_missing_value, normalize_column_name
from tfscale.formats.tables import Table, TableRow, open_table

REQUIRED_COLUMNS = ("cell", "kind", "path")
READ_OPTION_COLUMNS = ("assay", "fragment_length", "barcodes", "format", "barcode_sample")
COLUMNS = (*REQUIRED_COLUMNS, "tf", *READ_OPTION_COLUMNS)
# Other normalized names of columns. They apply only if the sheet lacks the column itself.
COLUMN_ALIAS_PATTERNS = {
    "tf": r"tfname|transcriptionfactor",
    "assay": r"assay(type|title|name|termname)",
    "fragment_length": r"frag(ment)?(length|len|size)(bp)?",
    "barcodes": r"barcodes?(table|file|path)?",
}
# The similarity, as difflib measures it, above which a name is a misspelling of a column's.
MIN_NAME_SIMILARITY = 0.85
SAMPLE_SHEET_HINT = "Give a table with the header cell,kind,tf,path."

SPREADSHEET_ERROR_PATTERN = re.compile(r"#(N/A|NV|NAME\?|(REF|VALUE|NUM|NULL|DIV/0|SPILL)!)")
_MONTH = "(jan|feb|mar|mrz|apr|may|mai|jun|jul|aug|sep|oct|okt|nov|dec|dez)"
# Oct-4 is not included, because it is a usual spelling of the TF.
DATE_PATTERN = re.compile(
    rf"(?i)\d\d?[-/. ]+{_MONTH}\.?([-/ ]\d{{2,4}})?|{_MONTH}[- ]\d\d"
    r"|(\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.](\d\d){1,2})([ T][\d:]+)?"
)


@dataclass(frozen=True)
class SampleSheetRows:
    """The data rows of a sample sheet.

    Attributes:
        rows: Pairs of a location, such as "line 3", and the values by column name.
        description: How many rows were read, and which rows and columns were not.
    """

    rows: list[tuple[str, dict[str, str]]]
    description: str


def read_sample_sheet_rows(
    path: str, sample_types: Sequence[str], errors: ErrorCollector
) -> SampleSheetRows:
    """Read the sample sheet at `path`, skipping the malformed rows that `errors` collects.

    Args:
        path: The sample sheet.
        sample_types: The valid kinds, which distinguish a data row above the header from a title.
        errors: Receives the error of each malformed row.
    """
    with open_table(path, "a sample sheet", SAMPLE_SHEET_HINT) as table:
        header_index = _find_header(table)
        max_row_count = limits.MAX_SAMPLE_SHEET_ROWS
        # One more row than the limit is read, to detect an excess.
        table_rows = list(islice(table.rows, header_index + 1, header_index + max_row_count + 2))
    if len(table_rows) > max_row_count:
        reason = f"the sample sheet has more than the limit of {max_row_count:,} rows"
        raise InputError(path, reason, "Divide the samples among several jobs.")
    header = table.preview_rows[header_index].values
    if _has_row_numbers(header, table_rows):
        header = ["", *header]
    indices_by_column = _match_columns(header)
    _require_columns(path, header, indices_by_column)

    titles = [row for row in table.preview_rows[:header_index] if not row.is_comment]
    kind_index = indices_by_column["kind"][0]
    for row in titles:
        if (
            len(row.values) > kind_index
            and normalize_sample_type(row.values[kind_index]) in sample_types
        ):
            hint = "Move the header above all rows that list a file."
            errors.add(InputError(table.format_location(row), "the row precedes the header", hint))

    unit = "line" if table.delimiter else "row"
    uncommented_values = {row.values[0] for row in table_rows if not row.is_comment}
    rows = []
    commented_locations = []
    for row in table_rows:
        location = f"{unit} {row.line_number}"
        source = table.format_location(row)
        values = {
            column: row.values[indices[0]] if indices[0] < len(row.values) else ""
            for column, indices in indices_by_column.items()
        }
        has_file = bool(values["kind"] and values["path"])
        is_complete = has_file and normalize_sample_type(values["kind"]) in sample_types
        if row.is_comment and not (is_complete and _has_number_sign(row, uncommented_values)):
            if has_file:
                commented_locations.append(location)
            continue
        with errors.collect():
            if any(row.values[len(header) :]):
                reason = f"the row has {len(row.values)} values for {len(header)} columns"
                hint = "Put a value that contains the delimiter in double quotes."
                raise InputError(source, reason, hint)
            rows.append((location, _clean_values(values, source)))

    details = [f"sample sheet; {format_count(len(rows), 'row')}"]
    if commented_locations:
        details.append(f"commented out: {format_list(commented_locations)}")
    if titles:
        locations = format_list(f"{unit} {row.line_number}" for row in titles)
        details.append(f"skipped above the header: {locations}")
    details += _describe_columns(header, indices_by_column)
    details += _describe_cell_names([values["cell"] for _, values in rows])
    return SampleSheetRows(rows, "; ".join(details))


def normalize_sample_type(text: str) -> str:
    """Return a value of the `kind` column in lower case, with underscores between its words."""
    return re.sub(r"[ -]", "_", text.lower())


def _find_header(table: Table) -> int:
    """Return the index of the first previewed row that has the most required columns."""
    if not table.preview_rows:
        raise InputError(table.path, "the sample sheet is empty", SAMPLE_SHEET_HINT)
    ranks = []
    for row in table.preview_rows:
        names = set(map(normalize_column_name, row.values))
        # A header may start with `#`, unless there is another that does not.
        ranks.append((len(names.intersection(REQUIRED_COLUMNS)), not row.is_comment))
    return ranks.index(max(ranks))


def _has_row_numbers(header: Sequence[str], rows: Sequence[TableRow]) -> bool:
    """Return whether each row starts with a number that has no header, as R writes it."""
    return any(row.values[-1] for row in rows) and all(
        len(row.values) == len(header) + 1 and row.values[0].isdecimal() for row in rows
    )


def _match_columns(header: Sequence[str]) -> dict[str, list[int]]:
    """Return the indices in `header` of each known column that it has."""
    names = [normalize_column_name(name) for name in header]
    column_by_name = {normalize_column_name(column): column for column in COLUMNS}
    indices_by_column: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if name in column_by_name:
            indices_by_column.setdefault(column_by_name[name], []).append(index)

    missing_columns = {
        name: column for name, column in column_by_name.items() if column not in indices_by_column
    }
    for index, name in enumerate(names):
        if name in column_by_name:
            continue
        columns = [
            column
            for column, pattern in COLUMN_ALIAS_PATTERNS.items()
            if column in missing_columns.values() and re.fullmatch(pattern, name)
        ]
        similar_names = get_close_matches(name, missing_columns, cutoff=MIN_NAME_SIMILARITY)
        # `barcode_seq` and `barcode2` are other columns, and not misspellings.
        columns += [
            missing_columns[similar_name]
            for similar_name in similar_names
            if name.isalpha() and abs(len(name) - len(similar_name)) <= 1
        ]
        if columns:
            indices_by_column.setdefault(columns[0], []).append(index)
    return indices_by_column


def _require_columns(
    path: str, header: Sequence[str], indices_by_column: dict[str, list[int]]
) -> None:
    for column in COLUMNS:
        indices = indices_by_column.get(column, [])
        if len(indices) > 1 or (column in REQUIRED_COLUMNS and not indices):
            names = format_list(repr(name[:40]) for name in header)
            reason = f"expected one column named {column!r}, but the header is {names}"
            raise InputError(path, reason, SAMPLE_SHEET_HINT)


def _has_number_sign(row: TableRow, uncommented_values: set[str]) -> bool:
    """Return whether the `#` that starts `row` is part of a value, as in `#2 heart` or `#N/A`."""
    value = row.values[0]
    is_numbered_name = bool(re.match(r"#\d+ ", value)) and value[1:] not in uncommented_values
    return is_numbered_name or bool(SPREADSHEET_ERROR_PATTERN.fullmatch(value))


def _clean_values(values: dict[str, str], source: str) -> dict[str, str]:
    """Reject the values that a spreadsheet corrupted, and empty the read options that are NA."""
    cleaned_values = {}
    for column, value in values.items():
        if column == "tf" and values["kind"].casefold() in ("accessibility", "tags"):
            # These kinds have no TF, so a failed lookup of one is harmless.
            continue
        if SPREADSHEET_ERROR_PATTERN.fullmatch(value):
            reason = f"the {column} is {value!r}, which is a spreadsheet's error value"
            raise InputError(source, reason, "Correct the formula, or type the value.")
        if column == "tf" and DATE_PATTERN.fullmatch(value):
            reason = (
                f"the tf is {value!r}, so a spreadsheet converted a name such as OCT4 to a date"
            )
            raise InputError(source, reason, "Format the column as text, and type the name again.")
        if not (column in READ_OPTION_COLUMNS and is_missing_value(value)):
            cleaned_values[column] = value
    return cleaned_values


def _describe_columns(header: Sequence[str], indices_by_column: dict[str, list[int]]) -> list[str]:
    column_by_index = {indices[0]: column for column, indices in indices_by_column.items()}
    details = [
        f"column {header[index]!r} read as {column}"
        for index, column in column_by_index.items()
        if normalize_column_name(header[index]) != normalize_column_name(column)
    ]
    ignored_names = [
        repr(name) for index, name in enumerate(header) if name and index not in column_by_index
    ]
    if ignored_names:
        details.append(f"ignored columns: {format_list(ignored_names, len(ignored_names))}")
    return details


def _describe_cell_names(cells: Sequence[str]) -> list[str]:
    """Name the cells that the user may not have intended."""
    details = []
    numbered_cells = [repr(cell) for cell in dict.fromkeys(cells) if cell.startswith("#")]
    if numbered_cells:
        details.append(f"read as cells, not as comments: {format_list(numbered_cells)}")
    dates = [repr(cell) for cell in dict.fromkeys(cells) if DATE_PATTERN.fullmatch(cell)]
    if dates:
        details.append(f"cells that a spreadsheet may have turned into dates: {format_list(dates)}")
    return details
