"""The sample sheet, which has one row per input file."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from tfscale import filesystem
from tfscale.config.barcode_table import read_barcode_table
from tfscale.config.sample_sheet_rows import normalize_sample_type, read_sample_sheet_rows
from tfscale.errors import FAIL_FAST, ErrorCollector, InputError, build_suggestion_hint

ACCESSIBILITY = "accessibility"
TAGS = "tags"
PEAKS = "peaks"
RELAXED_PEAKS = "relaxed_peaks"
SIGNAL = "signal"
SAMPLE_TYPES = (ACCESSIBILITY, TAGS, PEAKS, RELAXED_PEAKS, SIGNAL)
PEAK_SAMPLE_TYPES = (PEAKS, RELAXED_PEAKS)


@dataclass(frozen=True)
class Sample:
    """One row of the sample sheet, or one cluster of a row that has a barcode table.

    Attributes:
        cell: The cell name. For a cluster, it ends with the cluster's name.
        kind: One of SAMPLE_TYPES.
        tf: The TF, or "" for accessibility and tags.
        path: The absolute path of the file.
        assay: The assay, which determines how reads are counted.
        fragment_length: The length in bases to which single-end reads are extended.
        barcodes: The absolute path of the barcode table, or "".
        cluster: The cluster whose reads are counted, or "".
        format: The file's format, or "" to infer it from the content.
        barcode_sample: Which of the barcode table's samples the file is, or "".
    """

    cell: str
    kind: str
    tf: str
    path: str
    # These are not compared, so a file that is listed twice is a duplicate even if they differ.
    assay: str = field(default="", compare=False)
    fragment_length: int | None = field(default=None, compare=False)
    barcodes: str = ""
    cluster: str = ""
    format: str = field(default="", compare=False)
    barcode_sample: str = ""

    @property
    def needs_tn5_shift(self) -> bool:
        """Whether the reads are from ATAC-seq, and have not been shifted already."""
        assay = self.assay.casefold()
        return "atac" in assay and "shift" not in assay


class SampleSheet:
    """Samples, indexed by sample type, cell and TF.

    Attributes:
        path: The source of the samples, for error messages.
        samples: The samples, in row order.
        cells: The distinct cells, in order of first occurrence.
        tfs: The distinct TFs that have peaks, in order of first occurrence.
    """

    def __init__(self, path: str, samples: Iterable[Sample]) -> None:
        self.path = path
        self.samples = list(samples)
        self.cells = list(dict.fromkeys(sample.cell for sample in self.samples))
        self.tfs = list(dict.fromkeys(sample.tf for sample in self.samples if sample.kind == PEAKS))
        self._replicates: dict[tuple[str, str, str], list[Sample]] = {}
        for sample in self.samples:
            self._replicates.setdefault((sample.kind, sample.cell, sample.tf), []).append(sample)

    def get_replicates(self, sample_type: str, cell: str, tf: str = "") -> list[Sample]:
        """Return the matching samples sorted by path, so that the row order has no effect."""
        replicates = self._replicates.get((sample_type, cell, tf), [])
        return sorted(replicates, key=lambda sample: sample.path)

    def list_replicate_sets(self) -> list[list[Sample]]:
        """Return the replicates of each combination of sample type, cell and TF."""
        return [self.get_replicates(*key) for key in self._replicates]

    def get_paths(self, sample_type: str, cell: str, tf: str = "") -> list[str]:
        """Return the sorted paths of the matching samples."""
        return [sample.path for sample in self.get_replicates(sample_type, cell, tf)]

    def get_cells_with_samples(self, sample_type: str, tf: str = "") -> list[str]:
        """Return the sorted cells that have a sample of `sample_type` for `tf`."""
        return sorted(cell for cell in self.cells if (sample_type, cell, tf) in self._replicates)

    def require_cells(self, cells: Iterable[str]) -> None:
        """Raise InputError if any of `cells` is not in the sample sheet."""
        for cell in cells:
            if cell not in self.cells:
                hint = build_suggestion_hint(cell, self.cells)
                raise InputError(self.path, f"no cell named {cell!r}", hint)

    def require_replicates(self, sample_type: str, cell: str) -> list[Sample]:
        """Return the replicates of a track of `cell`, and raise InputError if there are none."""
        replicates = self.get_replicates(sample_type, cell)
        if not replicates:
            reason = f"{cell} has no {sample_type} track"
            raise InputError(self.path, reason, f"Add a row of kind {sample_type} for {cell}.")
        return replicates


def read_sample_sheet(path: str, errors: ErrorCollector = FAIL_FAST) -> tuple[list[Sample], str]:
    """Read the sample sheet at `path`, skipping the invalid rows that `errors` collects.

    Returns:
        The samples, and a summary of the rows and columns that are used and skipped.
    """
    sheet_rows = read_sample_sheet_rows(path, SAMPLE_TYPES, errors)
    samples = parse_samples(sheet_rows.rows, path, filesystem.get_parent_directory(path), errors)
    if not samples:
        hint = "Add a row for each track and peak file."
        raise InputError(path, "the sample sheet lists no file", hint)
    return samples, sheet_rows.description


def parse_samples(
    rows: Iterable[tuple[str, Mapping[str, str]]],
    source: str,
    base_directory: str,
    errors: ErrorCollector = FAIL_FAST,
) -> list[Sample]:
    """Validate rows individually and against each other, and convert them to samples.

    Args:
        rows: Pairs of a location in `source`, such as "line 3", and the values by column name.
        source: The file or option to name in errors.
        base_directory: The directory that relative paths are resolved against.
        errors: Receives the error of each invalid row.
    """

    @cache
    def read_cluster_names(barcodes_path: str, barcode_sample: str) -> list[str]:
        return read_barcode_table(barcodes_path, barcode_sample).cluster_names

    location_by_sample: dict[Sample, str] = {}
    first_spellings: dict[tuple[str, str], str] = {}
    for location, row in rows:
        row_source = f"{source}, {location}"
        with errors.collect():
            for sample in _parse_row(row, row_source, base_directory, read_cluster_names):
                if sample in location_by_sample:
                    reason = f"this row duplicates {location_by_sample[sample]}"
                    raise InputError(row_source, reason, "List each replicate once.")
                _require_consistent_case(sample, first_spellings, row_source)
                location_by_sample[sample] = location

    sample_sheet = SampleSheet(source, location_by_sample)
    for sample, location in location_by_sample.items():
        if sample.kind != RELAXED_PEAKS:
            continue
        if not sample_sheet.get_paths(PEAKS, sample.cell, sample.tf):
            reason = f"{sample.tf} in {sample.cell} has relaxed peaks but no peaks"
            errors.add(InputError(f"{source}, {location}", reason, "Add a row of kind peaks."))
    return sample_sheet.samples


def _require_consistent_case(
    sample: Sample, first_spellings: dict[tuple[str, str], str], source: str
) -> None:
    """Record the sample's names in `first_spellings`, and reject any that differ only in case."""
    for column, name in (("cell", sample.cell), ("tf", sample.tf)):
        first_spelling = first_spellings.setdefault((column, name.casefold()), name)
        if name != first_spelling:
            reason = f"{column} {name!r} is also written {first_spelling!r}"
            raise InputError(source, reason, "Use one spelling for each name.")


def _parse_row(
    row: Mapping[str, str],
    source: str,
    base_directory: str,
    read_cluster_names: Callable[[str, str], list[str]],
) -> Iterator[Sample]:
    """Yield the row's sample, or one sample per cluster if the row has a barcode table."""
    cell = row.get("cell", "")
    sample_type = normalize_sample_type(row.get("kind", ""))
    tf = row.get("tf", "")
    path = row.get("path", "")
    assay = row.get("assay", "")
    barcodes_path = row.get("barcodes", "")
    barcode_sample = row.get("barcode_sample", "")

    if sample_type not in SAMPLE_TYPES:
        hint = build_suggestion_hint(sample_type, SAMPLE_TYPES)
        reason = f"unknown kind {sample_type!r}" if sample_type else "the kind is empty"
        raise InputError(source, reason, hint)
    is_peak_file = sample_type in PEAK_SAMPLE_TYPES
    if barcodes_path and is_peak_file:
        reason = f"a row of kind {sample_type} cannot have barcodes"
        raise InputError(source, reason, "Leave the barcodes column empty.")
    if barcode_sample and not barcodes_path and not is_peak_file:
        reason = f"the barcode_sample is {barcode_sample!r}, but the row has no barcode table"
        hint = "Name a table in the barcodes column or with --barcodes, or omit the sample."
        raise InputError(source, reason, hint)
    if "shift" in assay.casefold() and not re.fullmatch(r"(?i)shifted \w*ATAC(-seq)?", assay):
        hint = "Write ATAC for reads as they were aligned, or `shifted ATAC`."
        raise InputError(source, f"the assay {assay!r} may or may not be shifted", hint)
    fragment_length = _parse_fragment_length(row.get("fragment_length", ""), source)

    clusters = [""]
    if barcodes_path:
        barcodes_path = filesystem.to_absolute_path(barcodes_path, base_directory)
        clusters = read_cluster_names(barcodes_path, barcode_sample)
    for cluster in clusters:
        cell_name = ".".join(component for component in (cell, cluster) if component)
        _validate_required_value("cell", cell_name, sample_type, source)
        _validate_required_value("path", path, sample_type, source)
        if is_peak_file:
            _validate_required_value("tf", tf, sample_type, source)
        yield Sample(
            cell=cell_name,
            kind=sample_type,
            tf="" if sample_type in (ACCESSIBILITY, TAGS) else tf,
            path=filesystem.to_absolute_path(path, base_directory),
            assay=assay,
            fragment_length=fragment_length,
            barcodes=barcodes_path,
            cluster=cluster,
            format=row.get("format", "").casefold(),
            barcode_sample=barcode_sample,
        )


def _parse_fragment_length(text: str, source: str) -> int | None:
    if not text:
        return None
    if not re.fullmatch(r"[1-9]\d{0,4}(\.0)?", text):
        hint = "Give an integer from 1 to 99999, or leave the column empty."
        raise InputError(source, f"the fragment_length is {text[:20]!r}", hint)
    return int(float(text))


def _validate_required_value(column: str, value: str, sample_type: str, source: str) -> None:
    if not value:
        hint = f"Fill in the {column} column of every {sample_type} row."
        raise InputError(source, f"the {column} is empty", hint)
    if any(character < " " for character in value):
        reason = f"the {column} {value!r} contains a control character"
        raise InputError(source, reason, "Remove the character.")
