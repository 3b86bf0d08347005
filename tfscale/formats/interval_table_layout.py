"""The layout of a text file of intervals: its format, and the columns that are read."""

import re
from dataclasses import dataclass
from enum import StrEnum

from tfscale.errors import InputError, build_suggestion_hint
from tfscale.formats.interval_table_columns import (
    BED_COLUMNS,
    COORDINATE_COLUMNS,
    MATE_COLUMNS,
    IntervalTablePreview,
    read_interval_table_preview,
)
from tfscale.formats.interval_table_inference import (
    FORMAT_DESCRIPTIONS,
    get_value_column,
    has_cell_barcodes,
    has_length_in_name_column,
    has_mates,
    infer_format,
    is_from_chromap,
    is_number,
    is_one_based,
    is_stranded,
    reject_peak_formats,
)
from tfscale.formats.table_values import is_missing_value

# This value of `format` fits every layout, so the layout is inferred.
GENERIC_FORMAT_NAME = "bed"
FORMAT_HINT = "Correct the sample sheet's format column or --input-format, or omit the format."
# The comma of 1,234 is either a decimal comma or a thousands separator.
AMBIGUOUS_COMMA_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class IntervalTableFormat(StrEnum):
    """The meaning of a table's rows: unstranded fragments, stranded reads, or coverage values."""

    FRAGMENTS = "fragments"
    READS = "reads"
    BEDGRAPH = "bedGraph"


@dataclass(frozen=True)
class IntervalTableLayout:
    """How a text file of intervals is read.

    Attributes:
        table_format: The meaning of the rows. Insertions are READS of one base on the plus strand.
        description: What the file is read as, for the log.
        is_tn5_shifted: Whether programs that write this format have applied the Tn5 shift.
        columns: The name and the 0-based index of each column that is read.
        field_count: The number of fields in the first data row.
        first_line_number: The 1-based line number of the first data row.
        delimiter: The field separator, or None for a spreadsheet.
        is_one_based: Whether the starts are 1-based.
        has_decimal_commas: Whether a bedGraph's values have a comma as the decimal separator.
    """

    table_format: IntervalTableFormat
    description: str
    is_tn5_shifted: bool
    columns: tuple[tuple[str, int], ...]
    field_count: int
    first_line_number: int
    delimiter: str | None
    is_one_based: bool
    has_decimal_commas: bool

    @property
    def has_barcodes(self) -> bool:
        """Whether the file has a column that can be matched with a barcode table."""
        return "barcode" in dict(self.columns)


def detect_interval_table_layout(path: str, format_name: str = "") -> IntervalTableLayout:
    """Infer the layout of the table at `path` from its first rows.

    Args:
        path: A text file, which may be compressed, or a spreadsheet.
        format_name: A key of FORMAT_DESCRIPTIONS, or "" to infer the format too.

    Raises:
        InputError: The file is empty, is wiggle or peaks, fits two formats, or lacks a column
            that `format_name` requires.
    """
    if format_name == GENERIC_FORMAT_NAME:
        format_name = ""
    if format_name and format_name not in FORMAT_DESCRIPTIONS:
        reason = f"{format_name!r} is not a format of a text file of reads or coverage"
        raise InputError(path, reason, build_suggestion_hint(format_name, FORMAT_DESCRIPTIONS))
    preview = read_interval_table_preview(path)
    reject_peak_formats(preview)
    if format_name in ("", "fragments") and has_mates(preview):
        format_name = "bedpe"
    if format_name:
        return _build_layout(preview, format_name)
    return _build_layout(preview, *infer_format(preview))


def is_missing_coverage(text: str) -> bool:
    """Return whether `text` is NaN, NA or the period that bedtools writes for no value."""
    return is_missing_value(text) or text.casefold() in (".", "-nan")


def _select_columns(preview: IntervalTablePreview, format_name: str) -> dict[str, int]:
    """Return the index of each column that is read in the format `format_name`."""
    indices = preview.column_indices
    source_columns = {column: column for column in COORDINATE_COLUMNS}
    if format_name == "bedgraph":
        source_columns["value"] = get_value_column(preview)
    elif format_name in ("reads", "tagalign"):
        source_columns["strand"] = "strand"
    elif format_name == "bedpe" and has_mates(preview):
        source_columns |= {column: column for column in MATE_COLUMNS}
        if "mate_strand" in indices and is_stranded(preview):
            source_columns |= {"strand": "strand", "mate_strand": "mate_strand"}
    if has_mates(preview) and format_name != "bedpe":
        reason = f"the format is {format_name}, but each row has two intervals, as in BEDPE"
        raise InputError(preview.path, reason, FORMAT_HINT)
    for column, source_column in source_columns.items():
        if source_column not in indices:
            reason = f"the format is {format_name}, but the file has no {column} column"
            raise InputError(preview.path, reason, FORMAT_HINT)

    has_names = bool(set(preview.get_values("name")) - {"N", ".", ""})
    if "barcode" in indices:
        source_columns["barcode"] = "barcode"
    elif has_names and format_name != "bedgraph" and not has_length_in_name_column(preview):
        source_columns["barcode"] = "name"
    return {column: indices[source_column] for column, source_column in source_columns.items()}


def _has_decimal_commas(preview: IntervalTablePreview) -> bool:
    return any(
        "," in value and is_number(value) and not AMBIGUOUS_COMMA_PATTERN.fullmatch(value)
        for value in preview.get_values(get_value_column(preview))
    )


def _build_layout(
    preview: IntervalTablePreview, format_name: str, alternative_name: str = ""
) -> IntervalTableLayout:
    columns = _select_columns(preview, format_name)
    table_format = IntervalTableFormat.READS
    if format_name == "bedgraph":
        table_format = IntervalTableFormat.BEDGRAPH
    elif format_name in ("fragments", "bedpe"):
        table_format = IntervalTableFormat.FRAGMENTS
    # Only Chromap writes a seventh column, and its ATAC preset shifts single reads too.
    has_chromap_counts = is_from_chromap(preview) and preview.column_count > len(BED_COLUMNS)
    has_decimal_commas = format_name == "bedgraph" and _has_decimal_commas(preview)

    details = [f"{preview.column_count} columns"]
    if has_cell_barcodes(preview):
        details.append("cell barcodes")
    if is_one_based(preview):
        details.append("1-based, as in GRanges")
    if has_decimal_commas:
        details.append("decimal commas")
    if preview.title_count:
        details.append(f"title rows skipped: {preview.title_count}")
    if alternative_name:
        details.append(
            f"assumed: set the format to {alternative_name} if the rows are "
            f"{FORMAT_DESCRIPTIONS[alternative_name]}"
        )
    return IntervalTableLayout(
        table_format=table_format,
        description=f"{FORMAT_DESCRIPTIONS[format_name]} ({', '.join(details)})",
        is_tn5_shifted=format_name in ("fragments", "insertions") or has_chromap_counts,
        columns=tuple(columns.items()),
        field_count=len(preview.rows[0].values),
        first_line_number=preview.rows[0].line_number,
        delimiter=preview.delimiter,
        is_one_based=is_one_based(preview),
        has_decimal_commas=has_decimal_commas,
    )
