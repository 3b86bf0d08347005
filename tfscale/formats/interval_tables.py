"""A bulk reader for text files of intervals: fragments, BEDPE, reads, insertions and bedGraph.

Arrow parses each block whose rows are regular. The table reader parses any other block: it accepts
more, and names the line of an error.
"""

import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.formats.interval_table_columns import (
    FORMAT_DESCRIPTION,
    INTERVAL_TABLE_HINT,
    METADATA_PATTERN,
    is_metadata_row,
)
from tfscale.formats.interval_table_inference import NUMBER_PATTERN
from tfscale.formats.interval_table_layout import (
    AMBIGUOUS_COMMA_PATTERN,
    IntervalTableFormat,
    IntervalTableLayout,
    is_missing_coverage,
)
from tfscale.formats.table_values import parse_integer
from tfscale.formats.tables import TableRow, iter_text_rows, open_table
from tfscale.genome.reads import (
    BOTH_STRANDS,
    MINUS_STRAND,
    PLUS_STRAND,
    CategoricalColumn,
    ReadBatch,
    apply_filters,
)

BLOCK_BYTES = 1 << 23
BATCH_ROW_COUNT = 1 << 16
# Far beyond any chromosome, and far from overflowing 64 bits.
MAX_COORDINATE = 1 << 53

_STRING_TYPE = pa.dictionary(pa.int32(), pa.string())
_NUMERIC_TYPES = {
    "start": pa.int64(),
    "end": pa.int64(),
    "mate_start": pa.int64(),
    "mate_end": pa.int64(),
    "value": pa.float64(),
}
_STRANDS_BY_SYMBOL = {"+": PLUS_STRAND, "-": MINUS_STRAND}


class _ParsedRows(NamedTuple):
    """Consecutive data rows, as columns by name. A missing value is NaN."""

    line_numbers: np.ndarray
    numbers: dict[str, np.ndarray]
    strings: dict[str, CategoricalColumn]


def read_interval_table(
    path: str, layout: IntervalTableLayout, include_barcodes: bool
) -> Iterator[ReadBatch]:
    """Yield the rows of a table in batches, in 0-based contig coordinates.

    A batch is empty if all of its rows are in its `dropped_counts`.

    Args:
        path: A text file, which may be compressed, or a spreadsheet.
        layout: The result of `detect_interval_table_layout`.
        include_barcodes: Whether to read the cell barcodes, if the layout has them.

    Raises:
        InputError: A row is malformed or truncated.
    """
    columns = dict(layout.columns)
    if not include_barcodes:
        columns.pop("barcode", None)
    for rows in _iter_parsed_rows(path, layout, columns):
        yield _build_read_batch(path, rows, layout)


def _iter_parsed_rows(
    path: str, layout: IntervalTableLayout, columns: dict[str, int]
) -> Iterator[_ParsedRows]:
    if not layout.delimiter:
        with open_table(path, FORMAT_DESCRIPTION, INTERVAL_TABLE_HINT) as table:
            yield from _iter_table_batches(path, table.rows, layout, columns)
        return
    line_number = layout.first_line_number
    with filesystem.open_text(path, FORMAT_DESCRIPTION, INTERVAL_TABLE_HINT) as stream:
        for _ in range(line_number - 1):
            stream.readline()
        while block := stream.read(BLOCK_BYTES):
            block += filesystem.read_line_remainder(stream, path)
            rows = _parse_block(block, layout, columns)
            line_count = len(rows.line_numbers) if rows else block.count("\n")
            rows = rows or _parse_block_with_metadata(block, layout, columns)
            if rows:
                yield rows._replace(line_numbers=line_number + rows.line_numbers)
            else:
                table_rows = iter_text_rows(path, io.StringIO(block), layout.delimiter, line_number)
                yield from _iter_table_batches(path, table_rows, layout, columns)
            line_number += line_count


def _iter_table_batches(
    path: str, rows: Iterable[TableRow], layout: IntervalTableLayout, columns: dict[str, int]
) -> Iterator[_ParsedRows]:
    data_rows = (
        row
        for row in rows
        if row.line_number >= layout.first_line_number and not is_metadata_row(row)
    )
    for batch_rows in batched(data_rows, BATCH_ROW_COUNT, strict=False):
        yield _parse_table_rows(path, batch_rows, layout, columns)


def _parse_block(
    block: str, layout: IntervalTableLayout, columns: dict[str, int]
) -> _ParsedRows | None:
    """Parse `block` with Arrow, numbering lines from 0. Return None if any line is irregular."""
    # Arrow cannot treat consecutive spaces as one separator.
    if '"' in block or (layout.delimiter == " " and ("  " in block or "\t" in block)):
        return None
    field_names = [str(index) for index in range(layout.field_count)]
    column_types = {
        str(index): _NUMERIC_TYPES.get(column, _STRING_TYPE) for column, index in columns.items()
    }
    data = block.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            read_options=pyarrow.csv.ReadOptions(
                column_names=field_names, block_size=len(data) + 1, use_threads=False
            ),
            parse_options=pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, ignore_empty_lines=False
            ),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=column_types,
                include_columns=list(column_types),
                null_values=["", ".", "NA"] if "value" in columns else [],
                decimal_point="," if layout.has_decimal_commas else ".",
            ),
        )
    except pa.ArrowInvalid, pa.ArrowKeyError:
        return None

    rows = _ParsedRows(np.arange(len(table)), {}, {})
    for column, index in columns.items():
        array = table[str(index)].combine_chunks()
        if array.null_count:
            if column != "value":
                return None
            array = array.fill_null(math.nan)
        if column in _NUMERIC_TYPES:
            rows.numbers[column] = _to_numpy(array)
        else:
            categories = [category.strip() for category in array.dictionary.to_pylist()]
            rows.strings[column] = CategoricalColumn(categories, _to_numpy(array.indices))
    if columns["contig"] == 0:
        has_metadata = any(map(METADATA_PATTERN.match, rows.strings["contig"].categories))
    else:
        has_metadata = any(map(_is_metadata_line, block.splitlines()))
    return None if has_metadata else rows


def _is_metadata_line(line: str) -> bool:
    return bool(METADATA_PATTERN.match(line.lstrip(" ")))


def _parse_block_with_metadata(
    block: str, layout: IntervalTableLayout, columns: dict[str, int]
) -> _ParsedRows | None:
    """Parse `block` as `_parse_block` does, without its comments, track lines and blank lines."""
    lines = block.split("\n")
    indices = [index for index, line in enumerate(lines) if line and not _is_metadata_line(line)]
    rows = _parse_block("\n".join([lines[index] for index in indices]), layout, columns)
    return rows and rows._replace(line_numbers=np.array(indices))


def _to_numpy(array: pa.Array) -> np.ndarray:
    # `array.to_numpy()` would import pandas.
    return np.asarray(array.to_tensor())


def _parse_table_rows(
    path: str, rows: tuple[TableRow, ...], layout: IntervalTableLayout, columns: dict[str, int]
) -> _ParsedRows:
    required_field_count = max(columns.values()) + 1
    fields_by_column: dict[str, list[str | float]] = {column: [] for column in columns}
    for row in rows:
        try:
            _require_field_count(row, required_field_count, layout)
            for column, index in columns.items():
                fields_by_column[column].append(_parse_field(row.values[index], column, layout))
        except ValueError as error:
            source = _format_location(path, row.line_number, layout)
            raise InputError(source, str(error), INTERVAL_TABLE_HINT) from None

    parsed_rows = _ParsedRows(np.array([row.line_number for row in rows]), {}, {})
    for column, fields in fields_by_column.items():
        if column in _NUMERIC_TYPES:
            parsed_rows.numbers[column] = np.array(fields)
            continue
        code_by_category = {category: code for code, category in enumerate(dict.fromkeys(fields))}
        codes = np.array([code_by_category[field] for field in fields], np.int32)
        parsed_rows.strings[column] = CategoricalColumn(list(map(str, code_by_category)), codes)
    return parsed_rows


def _require_field_count(row: TableRow, required_count: int, layout: IntervalTableLayout) -> None:
    count = len(row.values)
    if count < layout.field_count and not row.has_newline:
        raise ValueError(
            f"the row has {count} of {layout.field_count} columns, so the file may be truncated"
        )
    if count < required_count:
        raise ValueError(f"the row has {count} columns, and {required_count} are required")
    if layout.table_format == IntervalTableFormat.BEDGRAPH and any(
        row.values[layout.field_count :]
    ):
        raise ValueError(f"the row has {count} columns, but the first has {layout.field_count}")


def _parse_field(text: str, column: str, layout: IntervalTableLayout) -> str | float:
    if column == "value":
        return _parse_coverage(text, layout.has_decimal_commas)
    if column not in _NUMERIC_TYPES:
        return text
    coordinate = parse_integer(text, column)
    if abs(coordinate) > MAX_COORDINATE:
        raise ValueError(f"the {column} {text[:30]!r} is out of range")
    return coordinate


def _parse_coverage(text: str, has_decimal_commas: bool) -> float:
    if is_missing_coverage(text):
        return math.nan
    if has_decimal_commas and "." in text:
        raise ValueError(f"the value {text[:30]!r} has a period, but others have decimal commas")
    if not has_decimal_commas and AMBIGUOUS_COMMA_PATTERN.fullmatch(text):
        raise ValueError(f"the value {text!r} may have a decimal comma or a thousands separator")
    number = text.replace(",", ".")
    if not NUMBER_PATTERN.fullmatch(number):
        raise ValueError(f"the value {text[:30]!r} is not a number")
    return float(number)


def _format_location(path: str, line_number: int, layout: IntervalTableLayout) -> str:
    return f"{path}, {'line' if layout.delimiter else 'row'} {line_number}"


def _build_read_batch(path: str, rows: _ParsedRows, layout: IntervalTableLayout) -> ReadBatch:
    """Validate `rows`, and remove those that have no fragment or no value."""

    def require_valid_rows(is_valid: np.ndarray, reason: str) -> None:
        if not is_valid.all():
            source = _format_location(path, rows.line_numbers[is_valid.argmin()], layout)
            raise InputError(source, reason, INTERVAL_TABLE_HINT)

    starts = rows.numbers["start"]
    ends = rows.numbers["end"]
    strands = np.full(len(starts), BOTH_STRANDS, np.int8)
    values = None
    drop_masks: dict[str, np.ndarray] = {}
    is_unmapped = np.zeros(len(starts), bool)
    if "mate_start" in rows.numbers:
        starts, ends, drop_masks = _join_mates(rows)
        is_unmapped = drop_masks["with an unmapped mate"]
    contigs = rows.strings["contig"]
    if "" in contigs.categories:
        require_valid_rows(contigs.codes != contigs.categories.index(""), "the chromosome is empty")
    if layout.is_one_based:
        starts = starts - 1
    is_interval = (starts >= 0) & (ends >= starts) & (ends <= MAX_COORDINATE)
    require_valid_rows(is_interval | is_unmapped, "the start and the end are not an interval")

    if layout.table_format == IntervalTableFormat.READS:
        strands = np.full(len(starts), PLUS_STRAND, np.int8)
        if "strand" in rows.strings:
            strands = _decode_strands(rows.strings["strand"])
            require_valid_rows(strands != BOTH_STRANDS, "the strand is neither + nor -")
    elif layout.table_format == IntervalTableFormat.BEDGRAPH:
        values = rows.numbers["value"]
        is_invalid = (values < 0) | (values > np.finfo(np.float32).max)
        require_valid_rows(~is_invalid, "coverage is finite and never negative")
        values = values.astype(np.float32)
        drop_masks["with no value"] = np.isnan(values)
    reads = ReadBatch(
        contigs=contigs,
        starts=starts,
        ends=ends,
        strands=strands,
        line_numbers=rows.line_numbers,
        barcodes=rows.strings.get("barcode"),
        values=values,
    )
    return _drop_rows(reads, drop_masks)


def _decode_strands(symbols: CategoricalColumn) -> np.ndarray:
    strands = [_STRANDS_BY_SYMBOL.get(symbol, BOTH_STRANDS) for symbol in symbols.categories]
    return np.array(strands, np.int8)[symbols.codes]


def _join_mates(rows: _ParsedRows) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return the start and end of each pair's fragment, and masks of the pairs that have none."""
    starts = np.stack([rows.numbers["start"], rows.numbers["mate_start"]])
    ends = np.stack([rows.numbers["end"], rows.numbers["mate_end"]])
    contigs = rows.strings["contig"]
    mate_contigs = rows.strings["mate_contig"]
    code_by_contig = {contig: code for code, contig in enumerate(contigs.categories)}
    codes = [code_by_contig[contig] for contig in contigs.categories]
    mate_codes = [code_by_contig.get(contig, -1) for contig in mate_contigs.categories]
    drop_masks = {
        "with an unmapped mate": (starts == -1).any(axis=0),
        "between two chromosomes": (
            np.array(codes)[contigs.codes] != np.array(mate_codes)[mate_contigs.codes]
        ),
    }
    fragment_starts = starts.min(axis=0)
    fragment_ends = ends.max(axis=0)
    if "mate_strand" in rows.strings:
        strands = _decode_strands(rows.strings["strand"])
        mate_strands = _decode_strands(rows.strings["mate_strand"])
        # A mate that was sequenced into the adapter extends beyond the other's 5' end.
        plus_starts = np.where(strands == PLUS_STRAND, starts[0], starts[1])
        minus_ends = np.where(strands == PLUS_STRAND, ends[1], ends[0])
        is_inward = (strands * mate_strands < 0) & (plus_starts < minus_ends)
        drop_masks["with mates that do not face each other"] = ~is_inward
        fragment_starts = np.where(is_inward, plus_starts, fragment_starts)
        fragment_ends = np.where(is_inward, minus_ends, fragment_ends)
    return fragment_starts, fragment_ends, drop_masks


def _drop_rows(reads: ReadBatch, drop_masks: dict[str, np.ndarray]) -> ReadBatch:
    """Remove the masked rows, and count each under the first reason that applies to it."""
    if not any(mask.any() for mask in drop_masks.values()):
        return reads
    dropped_counts: Counter[str] = Counter()
    is_retained = apply_filters(drop_masks, dropped_counts)

    def filter_categorical(column: CategoricalColumn) -> CategoricalColumn:
        return column._replace(codes=column.codes[is_retained])

    assert reads.line_numbers is not None
    return ReadBatch(
        contigs=filter_categorical(reads.contigs),
        starts=reads.starts[is_retained],
        ends=reads.ends[is_retained],
        strands=reads.strands[is_retained],
        line_numbers=reads.line_numbers[is_retained],
        barcodes=reads.barcodes and filter_categorical(reads.barcodes),
        values=None if reads.values is None else reads.values[is_retained],
        dropped_counts=+dropped_counts,
    )
