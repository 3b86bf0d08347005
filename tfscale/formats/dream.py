"""The ENCODE-DREAM challenge's tables, which have labels or a score for each 200-base bin."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from isal import igzip

from tfscale import filesystem
from tfscale.errors import InputError, build_suggestion_hint
from tfscale.formats.tables import Table, TableRow
from tfscale.genome.assembly import Assembly
from tfscale.genome.bins import DREAM_GRID
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.peaks import Peaks

_CATEGORICAL_TYPE = pa.dictionary(pa.int32(), pa.string())
COORDINATE_COLUMN_TYPES = {"chrom": _CATEGORICAL_TYPE, "start": pa.int64(), "stop": pa.int64()}
# Bound, unbound and ambiguous.
LABEL_CODES = ("B", "U", "A")
DETECTION_ROW_COUNT = 2
BLOCK_LENGTH = 1 << 22
DREAM_LABELS_HINT = (
    "Give a complete table, with tabs, a header `chr start stop <cell>...`, and B, U or A."
)
DREAM_SCORES_HINT = (
    "Give a complete table of chromosome, start, stop and score, with tabs and no header."
)


def is_dream_label_table(table: Table) -> bool:
    """Return whether the first rows of `table` are DREAM bins with a column of B, U or A."""
    rows = [row.values for row in table.preview_rows if _is_bin(row)][:DETECTION_ROW_COUNT]
    if not rows or any(int(values[2]) - int(values[1]) != DREAM_GRID.size for values in rows):
        return False
    label_columns = zip(*(values[3:] for values in rows), strict=False)
    return any(set(column) <= set(LABEL_CODES) for column in label_columns)


def _is_bin(row: TableRow) -> bool:
    coordinates = "\t".join(row.values[1:3])
    return not row.is_comment and bool(re.fullmatch(r"\d{1,12}\t\d{1,12}", coordinates))


def read_dream_labels(table: Table, assembly: Assembly, cell: str) -> Peaks:
    """Read one cell's labels. Each bin labels its central 50 bases; other bases are uncovered.

    Args:
        table: A label table. Only its header is taken from it: the challenge's tables have 60
            million rows, so Arrow parses the rest of the file.
        assembly: The assembly whose global coordinates the result uses.
        cell: The name of the column to read, compared case-insensitively.
    """
    path = table.path
    if not table.delimiter:
        raise InputError(path, "the DREAM table is a spreadsheet, not text", DREAM_LABELS_HINT)
    leading_rows = takewhile(lambda row: not _is_bin(row), table.preview_rows)
    headers = [row for row in leading_rows if len(row.values) > len(COORDINATE_COLUMN_TYPES)]
    if not headers:
        raise InputError(path, "the table of B, U and A has no header", DREAM_LABELS_HINT)
    header = headers[-1]
    cell_names = [name.casefold() for name in header.values[3:]]
    if cell_names.count(cell.casefold()) != 1:
        reason = f"the table must have exactly one column named {cell!r}"
        raise InputError(path, reason, build_suggestion_hint(cell, header.values[3:]))
    column_names = [str(index) for index in range(len(cell_names))]
    column_names[cell_names.index(cell.casefold())] = "value"

    bin_counts: Counter[str] = Counter()
    batches = _iter_bins(
        path,
        assembly,
        data_column_names=column_names,
        value_type=_CATEGORICAL_TYPE,
        hint=DREAM_LABELS_HINT,
        bin_counts=bin_counts,
        header_line_count=header.line_number,
        delimiter=table.delimiter,
    )
    label_counts: Counter[str] = Counter()
    intervals_by_label: dict[str, list[IntervalSet]] = {label: [] for label in LABEL_CODES}
    for centers, label_column in batches:
        codes = label_column.indices.to_numpy()
        for code, label in enumerate(label_column.dictionary.to_pylist()):
            if label not in LABEL_CODES:
                raise InputError(path, f"{label[:20]!r} is not a label", DREAM_LABELS_HINT)
            label_centers = centers[codes == code]
            label_counts[label] += len(label_centers)
            intervals_by_label[label].append(DREAM_GRID.get_nearest_bases(label_centers))

    bound = IntervalSet.union(intervals_by_label["B"])
    unbound = IntervalSet.union(intervals_by_label["U"])
    ambiguous = IntervalSet.union(intervals_by_label["A"])
    uncovered = assembly.get_genome_intervals() - bound - unbound - ambiguous
    unknown_contig_count = bin_counts.total() - label_counts.total()
    summary = (
        f"DREAM label table, column {cell!r}; {label_counts['B']:,} bound, "
        f"{label_counts['U']:,} unbound and {label_counts['A']:,} ambiguous bins"
    )
    if unknown_contig_count:
        summary += f"; {unknown_contig_count:,} on unknown chromosomes, skipped"
    return replace(
        Peaks.from_intervals(bound),
        ambiguous=ambiguous,
        uncovered=uncovered,
        is_dream_binned=True,
        unknown_contig_count=unknown_contig_count,
        summary=summary,
    )


def read_dream_scores(path: str, assembly: Assembly) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of a submission's bin centers, in global coordinates, and float32 scores."""
    batches = _iter_bins(
        path,
        assembly,
        data_column_names=["value"],
        value_type=pa.float32(),
        hint=DREAM_SCORES_HINT,
        bin_counts=Counter(),
    )
    for centers, score_column in batches:
        scores = score_column.to_numpy(zero_copy_only=False)
        if not np.isfinite(scores).all():
            raise InputError(path, "a score is not a finite number", DREAM_SCORES_HINT)
        yield centers, scores


def _iter_bins(
    path: str,
    assembly: Assembly,
    data_column_names: list[str],
    value_type: pa.DataType,
    hint: str,
    bin_counts: Counter[str],
    header_line_count: int = 0,
    delimiter: str = "\t",
) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Yield the global centers and the values of the bins on the contigs of `assembly`.

    `data_column_names` are the columns after the coordinates. Only the one named "value" is read.
    `bin_counts` receives the number of bins on each contig, by the file's name for it.
    """
    column_types = COORDINATE_COLUMN_TYPES | {"value": value_type}
    read_options = pa.csv.ReadOptions(
        use_threads=False, column_names=[*COORDINATE_COLUMN_TYPES, *data_column_names]
    )
    parse_options = pa.csv.ParseOptions(delimiter=delimiter)
    convert_options = pa.csv.ConvertOptions(
        column_types=column_types, include_columns=list(column_types), null_values=[]
    )
    with filesystem.open_text(path, "a DREAM table", hint) as stream:
        for _ in range(header_line_count):
            stream.readline(BLOCK_LENGTH)
        # Arrow's streaming reader prefetches in a thread, which can abort a process at exit.
        while block := stream.read(BLOCK_LENGTH) + stream.readline(BLOCK_LENGTH):
            try:
                table = pa.csv.read_csv(
                    pa.py_buffer(block.encode()), read_options, parse_options, convert_options
                )
            except pa.ArrowInvalid as error:
                raise InputError(path, f"not a DREAM table ({str(error)[:160]})", hint) from None
            for batch in table.combine_chunks().to_batches():
                for entry in batch["chrom"].value_counts().to_pylist():
                    bin_counts[entry["values"].strip()] += entry["counts"]
                centers, is_in_assembly = _compute_bin_centers(batch, assembly, path, hint)
                if is_in_assembly.any():
                    yield centers[is_in_assembly], pc.filter(batch["value"], is_in_assembly)
    if not bin_counts:
        raise InputError(path, "the table has no bin", hint)
    assembly.require_matching_names(bin_counts, path, "bins")


def _compute_bin_centers(
    batch: pa.RecordBatch, assembly: Assembly, path: str, hint: str
) -> tuple[np.ndarray, np.ndarray]:
    """Validate the bins, and return their global centers and a mask of those in `assembly`."""

    def reject_rows(is_invalid: np.ndarray, reason: str) -> None:
        if is_invalid.any():
            row_index = int(is_invalid.argmax())
            row_text = " ".join(str(batch[name][row_index]) for name in COORDINATE_COLUMN_TYPES)
            raise InputError(path, f"{row_text} {reason}", hint)

    offsets_and_sizes = []
    for source_name in batch["chrom"].dictionary.to_pylist():
        chrom = assembly.resolve_contig_name(source_name.strip())
        if chrom:
            offsets_and_sizes.append((assembly.offsets[chrom], assembly.sizes[chrom]))
        else:
            offsets_and_sizes.append((-1, 0))
    offsets, sizes = np.array(offsets_and_sizes)[batch["chrom"].indices.to_numpy()].T
    is_in_assembly = offsets >= 0

    starts = batch["start"].to_numpy()
    ends = batch["stop"].to_numpy()
    reject_rows(
        (ends - starts != DREAM_GRID.size) | (starts % DREAM_GRID.step != 0) | (starts < 0),
        f"is not a bin of {DREAM_GRID.size} bases that starts at a multiple of {DREAM_GRID.step}",
    )
    reject_rows(
        is_in_assembly & (ends > sizes),
        "ends past its chromosome, so the file is for another assembly",
    )
    return offsets + starts + DREAM_GRID.center_offset, is_in_assembly


def encode_dream_scores(chrom: str, bin_centers: range, scores: np.ndarray) -> bytes:
    """Encode submission rows as a gzip member. Concatenated members form a valid gzip file.

    Args:
        chrom: The contig name to write.
        bin_centers: The bins' centers, in contig coordinates.
        scores: One score for each bin.
    """
    centers = np.arange(bin_centers.start, bin_centers.stop, bin_centers.step)
    starts = centers - DREAM_GRID.center_offset
    table = pa.table(
        [pa.repeat(chrom, len(starts)), starts, starts + DREAM_GRID.size, scores],
        names=[*COORDINATE_COLUMN_TYPES, "score"],
    )
    options = pa.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    buffer = pa.BufferOutputStream()
    pa.csv.write_csv(table, buffer, options)
    return igzip.compress(buffer.getvalue().to_pybytes(), compresslevel=1, mtime=0)
