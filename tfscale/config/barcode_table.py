"""A table that assigns single-cell barcodes to clusters, and its matching to a file's barcodes."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from tfscale.config.barcode_columns import BARCODE_TABLE_HINT, BarcodeRow, select_barcode_columns
from tfscale.errors import InputError, format_count, format_list
from tfscale.formats.barcodes import (
    DEFAULT_GEM_WELL,
    SAMPLE_SEPARATORS,
    ParsedBarcode,
    parse_barcode,
)
from tfscale.formats.tables import open_table

NO_ENTRY = -1
# The library of a barcode that has no sample's prefix or suffix.
DEFAULT_LIBRARY = ("", DEFAULT_GEM_WELL)
MAX_UNMATCHED_FRACTION = 0.2
MAX_UNMATCHED_CLUSTER_FRACTION = 0.5
MAX_CACHED_BARCODE_COUNT = 1 << 20
BARCODE_SAMPLE_HINT = (
    "Name the file's sample in the sample sheet's barcode_sample column, or with --barcode-sample."
)

# The ranks of a match between a file's barcode and an entry, from the most specific to the least.
_SELECTED_SAMPLE, _SAME_LIBRARY, _SAME_GEM_WELL, _SAME_SEQUENCE, NO_MATCH_RANK = range(5)


class BarcodeTable:
    """The barcodes that have a cluster. Each of them is an entry.

    A *match* of a file's barcode is `rank * len(barcodes) + entry`, or is negative if there is
    none. Only the matches of the best rank in the whole file count: if a file of several samples
    has the table's `-2` barcodes, then its `-1` barcodes are another sample's.

    Attributes:
        path: The table's file.
        barcodes: The barcode of each entry, as the table spells it.
        cluster_names: The sorted, distinct clusters. A table with no cluster column has only "".
        cluster_indices: The index in `cluster_names` of each entry's cluster.
        description: The columns that were used, and the counts of barcodes and clusters.
    """

    def __init__(
        self, path: str, rows: dict[ParsedBarcode, BarcodeRow], barcode_sample: str, columns: str
    ) -> None:
        """Index `rows`, which belong to `barcode_sample`. `columns` describes their source."""
        entries = {parsed: row for parsed, row in rows.items() if row.cluster is not None}
        clusters = [row.cluster or "" for row in entries.values()]
        self.path = path
        self.barcodes = [row.barcode for row in entries.values()]
        self.cluster_names = sorted(set(clusters))
        index_by_cluster = {name: index for index, name in enumerate(self.cluster_names)}
        self.cluster_indices = np.array([index_by_cluster[name] for name in clusters], np.int32)

        self._sample_choices = _list_samples(rows.items())

        self.description = f"{columns}; {format_count(len(entries), 'barcode')}"
        if len(self._sample_choices) > 1:
            self.description += f" of {len(self._sample_choices):,} samples"
        if self.cluster_names != [""]:
            self.description += f" in {format_count(len(self.cluster_names), 'cluster')}"
        if len(rows) > len(entries):
            self.description += f"; {len(rows) - len(entries):,} with no cluster"

        self._barcode_sample = barcode_sample
        self._entry_by_barcode = {parsed: entry for entry, parsed in enumerate(entries)}
        self._libraries = {parsed.library for parsed in rows}
        self._sample_names = {sample_name for sample_name, _ in self._libraries}
        self._match_by_file_barcode: dict[str, int] = {}

    def find_matches(self, file_barcodes: list[str]) -> np.ndarray:
        """Return the match of each of a file's barcodes, or NO_ENTRY."""
        cache = self._match_by_file_barcode
        if len(cache) > MAX_CACHED_BARCODE_COUNT:
            cache.clear()
        for barcode in file_barcodes:
            if barcode not in cache:
                entry, rank = self._match_barcode(parse_barcode(barcode))
                cache[barcode] = entry if entry == NO_ENTRY else rank * len(self.barcodes) + entry
        return np.fromiter(map(cache.__getitem__, file_barcodes), np.int32, len(file_barcodes))

    def get_best_rank(self, matches: np.ndarray) -> int:
        """Return the lowest rank of `matches`, or NO_MATCH_RANK if all of them are negative."""
        return int((matches[matches >= 0] // len(self.barcodes)).min(initial=NO_MATCH_RANK))

    def select_entries(self, matches: np.ndarray, rank: int) -> np.ndarray:
        """Return the entry of each match of `rank`, or NO_ENTRY. Negative values are unchanged."""
        ranks, entries = np.divmod(matches, len(self.barcodes))
        return np.where(ranks == rank, entries, np.minimum(matches, NO_ENTRY))

    def require_matches(
        self, is_matched: np.ndarray, paths: Sequence[str], example_file_barcodes: Sequence[str]
    ) -> None:
        """Raise InputError if many entries, overall or of one cluster, match no fragment.

        Args:
            is_matched: For each entry, whether any of the files has its barcode.
            paths: The files that were split by this table.
            example_file_barcodes: Some of the files' barcodes, for the message.
        """
        is_matched = np.asarray(is_matched, bool)
        is_expected = self._get_expected_mask(is_matched)
        is_unmatched = is_expected & ~is_matched
        max_unmatched_count = max(1, MAX_UNMATCHED_FRACTION * is_expected.sum())
        # A file has a few fragments of most possible barcodes, so it may match the wrong sample.
        has_every_library = self._get_libraries(is_matched) == self._get_libraries(is_expected)
        scope = ""
        if has_every_library and is_unmatched.sum() <= max_unmatched_count:
            cluster_count = len(self.cluster_names)
            expected_counts = np.bincount(self.cluster_indices, is_expected, cluster_count)
            unmatched_counts = np.bincount(self.cluster_indices, is_unmatched, cluster_count)
            is_depleted = unmatched_counts > MAX_UNMATCHED_CLUSTER_FRACTION * expected_counts
            if not is_depleted.any():
                return
            cluster_index = is_depleted.argmax()
            scope = f" of the cluster {self.cluster_names[cluster_index]!r}"
            is_expected &= self.cluster_indices == cluster_index
            is_unmatched &= is_expected

        examples = [self.barcodes[entry] for entry in np.flatnonzero(is_unmatched)[:2]]
        reason = (
            f"{is_unmatched.sum():,} of {is_expected.sum():,} barcodes{scope} match no fragment "
            f"in {format_list(paths, 3)} (the table has {format_list(examples)}; the fragments "
            f"have {format_list(example_file_barcodes[:2])})"
        )
        hint = "Check that the table belongs to these files, and remove other barcodes from it."
        if len(self._sample_choices) > 1:
            reason += f", and the table has the samples {format_list(self._sample_choices)}"
            hint = BARCODE_SAMPLE_HINT
        elif any(parse_barcode(code).library != DEFAULT_LIBRARY for code in example_file_barcodes):
            hint += f" The file may have several samples. {BARCODE_SAMPLE_HINT}"
        raise InputError(self.path, reason, hint)

    @cached_property
    def _entry_by_sequence(self) -> dict[str, int]:
        """The entries by sequence, which identifies a cell only if the table has one library."""
        if len(self._libraries) > 1:
            return {}
        return {parsed.sequence: entry for parsed, entry in self._entry_by_barcode.items()}

    def _match_barcode(self, barcode: ParsedBarcode) -> tuple[int, int]:
        """Return the entry of a file's `barcode`, and the rank of the match."""
        sequence_entry = self._entry_by_sequence.get(barcode.sequence)
        if sequence_entry is not None and self._barcode_sample in _get_sample_labels(barcode):
            return sequence_entry, _SELECTED_SAMPLE
        if barcode in self._entry_by_barcode:
            return self._entry_by_barcode[barcode], _SAME_LIBRARY
        if len(self._sample_names) == 1 and not barcode.sample_name:
            (sample_name,) = self._sample_names
            named_barcode = ParsedBarcode(barcode.sequence, sample_name, barcode.gem_well)
            if named_barcode in self._entry_by_barcode:
                return self._entry_by_barcode[named_barcode], _SAME_GEM_WELL
        if sequence_entry is not None and barcode.library == DEFAULT_LIBRARY:
            return sequence_entry, _SAME_SEQUENCE
        return NO_ENTRY, NO_MATCH_RANK

    def _get_expected_mask(self, is_matched: np.ndarray) -> np.ndarray:
        """Return which entries the files should have.

        Files whose barcodes name their samples need not have the table's other samples. A `-1`
        names no sample, because every file that Cell Ranger writes for one sample has it.
        """
        matched_libraries = self._get_libraries(is_matched)
        uninformative_libraries = {DEFAULT_LIBRARY}
        if len(self._sample_names) == 1:
            uninformative_libraries = {(name, DEFAULT_GEM_WELL) for name in self._sample_names}
        if matched_libraries <= uninformative_libraries:
            return np.ones(len(self.barcodes), bool)
        return np.array([parsed.library in matched_libraries for parsed in self._entry_by_barcode])

    def _get_libraries(self, entry_mask: np.ndarray) -> set[tuple[str, str]]:
        return {parsed.library for parsed in compress(self._entry_by_barcode, entry_mask)}


def read_barcode_table(path: str, barcode_sample: str = "") -> BarcodeTable:
    """Read the barcode table at `path`.

    Args:
        path: A table with a column of barcodes, and usually a column of clusters.
        barcode_sample: The sample whose rows are used, or "" for all rows. It is a prefix or a
            suffix of the barcodes, or a value in a sample column.

    Raises:
        InputError: The columns are ambiguous, a barcode is in two clusters or samples, no barcode
            has a cluster, or the table has no such sample.
    """
    with open_table(path, "a table of barcodes", BARCODE_TABLE_HINT) as table:
        columns = select_barcode_columns(table)
        table_rows = list(columns.iter_rows(table))
    rows = [(parse_barcode(row.barcode), row) for row in table_rows if row]
    sample_label = barcode_sample.strip(SAMPLE_SEPARATORS)
    selected_rows = _select_sample_rows(path, rows, barcode_sample) if barcode_sample else rows

    barcode_table = BarcodeTable(
        path, _deduplicate_rows(path, selected_rows), sample_label, columns.format_description()
    )
    if not barcode_table.barcodes:
        raise InputError(path, "the table assigns no barcode to a cluster", BARCODE_TABLE_HINT)
    if len(rows) > len(selected_rows):
        other_count = len(rows) - len(selected_rows)
        barcode_table.description += f"; {other_count:,} of samples other than {barcode_sample!r}"
    leading_rows = [
        row for row in table.preview_rows if row.line_number < columns.first_line_number
    ]
    title_count = sum(not row.is_comment for row in leading_rows[:-1])
    if title_count:
        barcode_table.description += f"; title rows skipped: {title_count}"
    if len(table_rows) > len(rows):
        barcode_table.description += f"; {len(table_rows) - len(rows):,} commented out"
    return barcode_table


def _get_sample_labels(barcode: ParsedBarcode) -> tuple[str, ...]:
    """Return the values of `barcode_sample` that select `barcode`. The last names its library."""
    if barcode.sample_name:
        return barcode.sample_name, f"{barcode.sample_name}-{barcode.gem_well}"
    return (barcode.gem_well,)


def _list_samples(rows: Iterable[tuple[ParsedBarcode, BarcodeRow]]) -> list[str]:
    """Name each sample by its prefix or suffix, and by its values in the sample columns."""
    samples = {(parsed.library, row.samples): parsed for parsed, row in rows}
    has_one_library = len({library for library, _ in samples}) == 1
    has_one_gem_well = len({parsed.gem_well for parsed in samples.values()}) == 1
    descriptions = []
    for (_, column_values), parsed in samples.items():
        labels = list(column_values)
        if not (has_one_library and labels):
            labels.insert(0, _get_sample_labels(parsed)[0 if has_one_gem_well else -1])
        first_label, *other_labels = map(repr, dict.fromkeys(labels))
        descriptions.append(
            f"{first_label} ({', '.join(other_labels)})" if other_labels else first_label
        )
    return descriptions


def _select_sample_rows(
    path: str, rows: list[tuple[ParsedBarcode, BarcodeRow]], barcode_sample: str
) -> list[tuple[ParsedBarcode, BarcodeRow]]:
    label = barcode_sample.strip(SAMPLE_SEPARATORS)
    # The two are not combined, because the batch 1 may have the suffix -2.
    selected_rows = [(parsed, row) for parsed, row in rows if barcode_sample in row.samples]
    if len(selected_rows) in (0, len(rows)):
        labeled_rows = [
            (parsed, row) for parsed, row in rows if label in _get_sample_labels(parsed)
        ]
        selected_rows = labeled_rows or selected_rows
    if selected_rows:
        return selected_rows
    if all(parsed.library == DEFAULT_LIBRARY and not row.samples for parsed, row in rows):
        # The table names no sample, so `barcode_sample` refers to the file's barcodes.
        return rows
    reason = (
        f"barcode_sample is {barcode_sample!r}, but the table has the samples "
        f"{format_list(_list_samples(rows))}"
    )
    raise InputError(path, reason, BARCODE_SAMPLE_HINT)


def _deduplicate_rows(
    path: str, rows: list[tuple[ParsedBarcode, BarcodeRow]]
) -> dict[ParsedBarcode, BarcodeRow]:
    row_by_barcode: dict[ParsedBarcode, BarcodeRow] = {}
    for parsed, row in rows:
        first_row = row_by_barcode.setdefault(parsed, row)
        source = f"{path}, line {row.line_number}"
        if row.samples != first_row.samples:
            reason = (
                f"{row.barcode} is also on line {first_row.line_number}, because the table has "
                f"the samples {format_list(_list_samples(rows))}"
            )
            raise InputError(source, reason, BARCODE_SAMPLE_HINT)
        if first_row.cluster is None:
            row_by_barcode[parsed] = row
        elif row.cluster not in (None, first_row.cluster):
            reason = f"{row.barcode} is also in the cluster {first_row.cluster!r}"
            raise InputError(source, reason, "List each barcode once.")
    return row_by_barcode
