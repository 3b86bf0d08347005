"""A file of reads or a bedGraph, and its conversion to an interval store that is read by shard."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from tfscale import filesystem
from tfscale.config.barcode_table import NO_ENTRY, NO_MATCH_RANK, BarcodeTable, read_barcode_table
from tfscale.config.job_config import ReadFilterConfig
from tfscale.config.sample_sheet import ACCESSIBILITY, TAGS, Sample
from tfscale.errors import InputError, format_list
from tfscale.formats import alignments, bbi, interval_tables
from tfscale.formats.interval_table_columns import INTERVAL_TABLE_HINT
from tfscale.formats.interval_table_layout import (
    FORMAT_HINT,
    IntervalTableFormat,
    IntervalTableLayout,
    detect_interval_table_layout,
)
from tfscale.genome.assembly import Assembly
from tfscale.genome.reads import (
    BOTH_STRANDS,
    DropReason,
    ReadBatch,
    ReadCountingConfig,
    apply_filters,
)
from tfscale.store.interval_store import ReadCounts, ShardedIntervalStore
from tfscale.store.records import Record
from tfscale.store.workdir import Workdir

# The barcode entry of an alignment that has no CB tag.
NO_BARCODE = NO_ENTRY - 1
EXAMPLE_BARCODE_COUNT = 2

# A BarcodeTable caches its matches, and threads share it.
_BARCODE_TABLE_LOCK = threading.Lock()


@dataclass(frozen=True)
class StreamedInput:
    """A file that is read once, for all of its clusters, before any shard is computed from it.

    Attributes:
        path: The user's file.
        alignment_format: One of `alignments.ALIGNMENT_FORMATS`; None for a table.
        table_layout: The layout of a table; None for alignments.
        counting_config: How a read becomes an interval of coverage.
        read_filters: The job's filters, of which only `longest_fragment` applies to a table.
        barcodes_path: The table that assigns barcodes to clusters, or an empty string.
        barcode_sample: Which of that table's samples the file is, or an empty string.
        assembly: Defines the global coordinates of the stored intervals.
        interval_store: Where the intervals are stored in the workdir.
        input_files: The file, followed by any barcode table.
    """

    path: str
    alignment_format: str | None
    table_layout: IntervalTableLayout | None
    counting_config: ReadCountingConfig
    # The store's name depends on those filters that apply to the file.
    read_filters: ReadFilterConfig = field(compare=False)
    barcodes_path: str
    barcode_sample: str
    assembly: Assembly = field(compare=False)
    interval_store: ShardedIntervalStore
    input_files: tuple[filesystem.InputFile, ...]

    @classmethod
    def from_sample(
        cls, sample: Sample, read_filters: ReadFilterConfig, assembly: Assembly, workdir: Workdir
    ) -> StreamedInput:
        """Detect the format of the sample's file, and name its store. Nothing is written."""
        path = sample.path
        input_files = [filesystem.InputFile.from_path(path)]
        if sample.barcodes:
            input_files.append(filesystem.InputFile.from_path(sample.barcodes))
        if bbi.is_bigbed(path):
            reason = "a bigBed holds peaks, not coverage"
            raise InputError(path, reason, INTERVAL_TABLE_HINT)

        alignment_format = _detect_alignment_format(sample)
        table_layout = None
        applied_filters = {}
        if alignment_format:
            applied_filters = read_filters.model_dump(exclude={"count"})
            # On S3, reading even the header would need a copy of the whole file.
            if not filesystem.is_remote(path):
                assembly.match_contigs(alignments.read_alignment_contig_sizes(path), path)
        else:
            table_layout = detect_interval_table_layout(path, sample.format)
            if sample.barcodes and not table_layout.has_barcodes:
                raise build_no_barcodes_error(path)
            if table_layout.table_format == IntervalTableFormat.FRAGMENTS:
                applied_filters = read_filters.model_dump(include={"longest_fragment"})

        counting_config = _select_counting_config(sample, table_layout, read_filters)
        store_directory = workdir.get_prepared_path(
            "reads",
            assembly.input_cache_key,
            [input_file.fingerprint for input_file in input_files],
            asdict(table_layout) if table_layout else None,
            asdict(counting_config),
            applied_filters,
            sample.barcode_sample,
        )
        return cls(
            path=path,
            alignment_format=alignment_format,
            table_layout=table_layout,
            counting_config=counting_config,
            read_filters=read_filters,
            barcodes_path=sample.barcodes,
            barcode_sample=sample.barcode_sample,
            assembly=assembly,
            interval_store=ShardedIntervalStore(store_directory),
            input_files=tuple(input_files),
        )

    @property
    def table_format(self) -> IntervalTableFormat | None:
        """The meaning of a table's rows; None for alignments."""
        return self.table_layout.table_format if self.table_layout else None

    @property
    def record_noun(self) -> str:
        """What the file's counts refer to, in the plural."""
        if self.table_format == IntervalTableFormat.BEDGRAPH:
            return "rows"
        return self.table_format or "reads or pairs"

    def read_barcode_table(self) -> BarcodeTable | None:
        """Read the table that splits the file into clusters, if there is one."""
        if not self.barcodes_path:
            return None
        return read_barcode_table(self.barcodes_path, self.barcode_sample)

    def write_table_store(self) -> None:
        """Read the whole file, which must be a table, into `interval_store`."""
        barcode_table = self.read_barcode_table()
        match_ranks: set[int] = set()
        while True:
            counts = create_read_counts(barcode_table)
            intervals = self._iter_table_intervals(barcode_table, counts, match_ranks)
            keys_by_partition = self.interval_store.write_partitions(intervals)
            if len(match_ranks) <= 1:
                break
            # The table's sample follows another in the file, so the first batches matched wrongly.
            match_ranks = {min(match_ranks)}
        self.complete_store(keys_by_partition, barcode_table, counts)

    def convert_batch(
        self,
        batch: ReadBatch,
        barcode_entries: np.ndarray,
        barcode_table: BarcodeTable | None,
        counts: ReadCounts,
    ) -> Record:
        """Return the batch's intervals of coverage, for `ShardedIntervalStore.write_partition`.

        Args:
            batch: Reads that have passed the reader's filters.
            barcode_entries: Each read's entry in `barcode_table`, or NO_ENTRY or NO_BARCODE.
            barcode_table: The table whose clusters are the groups, or None for a single group.
            counts: Receives the batch's counts.

        Raises:
            InputError: A read starts beyond the end of its contig.
        """
        contig_offsets, contig_sizes = self._locate_contigs(batch)
        contig_names, contig_codes = batch.contigs
        contig_counts = np.bincount(contig_codes)
        for code in np.flatnonzero(contig_counts):
            counts.contig_counts[contig_names[code]] += int(contig_counts[code])
        counts.dropped_counts.update(batch.dropped_counts or {})

        filter_masks: dict[str, np.ndarray] = {}
        if self.table_format == IntervalTableFormat.FRAGMENTS:
            max_length = self.read_filters.longest_fragment
            filter_masks[DropReason.TOO_LONG] = batch.ends - batch.starts > max_length
        filter_masks[DropReason.UNKNOWN_CONTIG] = contig_sizes == 0
        cluster_indices = np.zeros(len(batch.starts), np.int32)
        if barcode_table:
            filter_masks[DropReason.NO_BARCODE] = barcode_entries == NO_BARCODE
            filter_masks[DropReason.UNKNOWN_BARCODE] = barcode_entries == NO_ENTRY
            counts.is_barcode_matched[barcode_entries[barcode_entries >= 0]] = True
            cluster_indices = barcode_table.cluster_indices.take(barcode_entries, mode="clip")
        is_counted = apply_filters(filter_masks, counts.dropped_counts)
        fragment_count = int(np.count_nonzero(is_counted & (batch.strands == BOTH_STRANDS)))
        counts.fragment_count += fragment_count
        counts.single_read_count += int(np.count_nonzero(is_counted)) - fragment_count

        starts, ends, row_indices = self.counting_config.compute_coverage_intervals(batch)
        starts = starts.clip(min=0)
        ends = np.minimum(ends, contig_sizes[row_indices])
        is_retained = (starts < ends) & is_counted[row_indices]
        row_indices = row_indices[is_retained]
        contig_offsets = contig_offsets[row_indices]
        record = {
            "starts": starts[is_retained] + contig_offsets,
            "ends": ends[is_retained] + contig_offsets,
        }
        if batch.values is not None and batch.line_numbers is not None:
            record["values"] = batch.values[row_indices]
            record["lines"] = batch.line_numbers[row_indices]
        record["groups"] = cluster_indices[row_indices]
        return record

    def complete_store(
        self,
        keys_by_partition: Sequence[np.ndarray],
        barcode_table: BarcodeTable | None,
        counts: ReadCounts,
    ) -> None:
        """Check the counts of the whole file, and write the store's index.

        Raises:
            InputError: The file has changed, many reads are on unknown contigs, or none counts.
        """
        for input_file in self.input_files:
            input_file.require_unchanged()
        self.assembly.require_matching_names(counts.contig_counts, self.path, self.record_noun)
        if not counts.retained_count:
            raise self._build_no_reads_error(barcode_table, counts)
        cluster_names = barcode_table.cluster_names if barcode_table else []
        self.interval_store.write_index(cluster_names, keys_by_partition, counts)

    def _iter_read_batches(self) -> Iterator[ReadBatch]:
        assert self.table_layout
        has_barcodes = bool(self.barcodes_path)
        return interval_tables.read_interval_table(self.path, self.table_layout, has_barcodes)

    def _iter_table_intervals(
        self, barcode_table: BarcodeTable | None, counts: ReadCounts, match_ranks: set[int]
    ) -> Iterator[Record]:
        """Convert each batch with the best rank of match so far, and add that to `match_ranks`."""
        for batch in self._iter_read_batches():
            entries = np.zeros(len(batch.starts), np.int32)
            if barcode_table and batch.barcodes:
                barcodes, codes = batch.barcodes
                matches = match_barcodes(barcodes, barcode_table, counts)
                rank = min([barcode_table.get_best_rank(matches), *match_ranks])
                if rank != NO_MATCH_RANK:
                    match_ranks.add(rank)
                entries = barcode_table.select_entries(matches, rank)[codes]
            yield self.convert_batch(batch, entries, barcode_table, counts)

    def _locate_contigs(self, batch: ReadBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return the global offset and the size of each read's contig; 0 if it is unknown."""
        assembly = self.assembly
        contig_codes = batch.contigs.codes
        names = [assembly.resolve_contig_name(name) or "" for name in batch.contigs.categories]
        offsets = np.array([assembly.offsets.get(name, 0) for name in names], int)[contig_codes]
        sizes = np.array([assembly.sizes.get(name, 0) for name in names], int)[contig_codes]
        is_out_of_bounds = (sizes > 0) & (batch.starts > sizes)
        if is_out_of_bounds.any():
            row_index = is_out_of_bounds.argmax()
            source = self.path
            if batch.line_numbers is not None:
                source += f", line {batch.line_numbers[row_index]}"
            contig_name = names[contig_codes[row_index]]
            raise assembly.build_out_of_bounds_error(contig_name, batch.ends[row_index], source)
        return offsets, sizes

    def _build_no_reads_error(
        self, barcode_table: BarcodeTable | None, counts: ReadCounts
    ) -> InputError:
        dropped_counts = +counts.dropped_counts
        if barcode_table and dropped_counts[DropReason.UNKNOWN_BARCODE]:
            reason = (
                f"none of the file's barcodes, such as {format_list(counts.example_barcodes)}, "
                f"is in {self.barcodes_path}, which has {format_list(barcode_table.barcodes[:2])}"
            )
            hint = (
                "Check that the table belongs to this file, and that the sample sheet's "
                "barcode_sample column, or --barcode-sample, names the file's sample."
            )
            return InputError(self.path, reason, hint)
        if dropped_counts[DropReason.NO_BARCODE]:
            return build_no_barcodes_error(self.path)
        if not dropped_counts:
            return InputError(
                self.path, f"the file has no {self.record_noun}", "Give another file."
            )
        reason = f"no read passes the filters ({format_dropped_counts(counts)})"
        hint = "Check that the file has aligned reads, or change `reads` in the job file."
        return InputError(self.path, reason, hint)


def create_read_counts(barcode_table: BarcodeTable | None) -> ReadCounts:
    """Return the counts of no reads."""
    entry_count = len(barcode_table.barcodes) if barcode_table else 0
    return ReadCounts(is_barcode_matched=np.zeros(entry_count, bool))


def match_barcodes(
    file_barcodes: list[str], barcode_table: BarcodeTable, counts: ReadCounts
) -> np.ndarray:
    """Return the match of each of `file_barcodes`, and record examples of them in `counts`."""
    with _BARCODE_TABLE_LOCK:
        matches = barcode_table.find_matches(file_barcodes)
    counts.example_barcodes = counts.example_barcodes or file_barcodes[:EXAMPLE_BARCODE_COUNT]
    return matches


def format_dropped_counts(counts: ReadCounts) -> str:
    """List how many reads each filter removed, the largest number first."""
    items = sorted((+counts.dropped_counts).items(), key=lambda item: (-item[1], item[0]))
    return "; ".join(f"{count:,} {reason}" for reason, count in items)


def build_no_barcodes_error(path: str) -> InputError:
    """Return the error for a barcode table that is given with a file that has no barcodes."""
    reason = "only a fragments file with barcodes, or alignments with CB tags, can be split"
    hint = "Give the fragments file, or omit the barcode table."
    return InputError(path, f"{reason} by barcode, and this file is neither", hint)


def _detect_alignment_format(sample: Sample) -> str | None:
    """Return the format of the sample's file if it has alignments, and check `sample.format`."""
    alignment_format = alignments.detect_alignment_format(sample.path)
    expects_alignments = sample.format in alignments.ALIGNMENT_FORMATS
    if sample.format and expects_alignments != bool(alignment_format):
        content = alignment_format.upper() if alignment_format else "not BAM, CRAM or SAM"
        reason = f"the format is given as {sample.format!r}, but the file is {content}"
        raise InputError(sample.path, reason, FORMAT_HINT)
    if alignment_format == alignments.SAM:
        alignments.require_readable_sam(sample.path)
    return alignment_format


def _select_counting_config(
    sample: Sample, table_layout: IntervalTableLayout | None, read_filters: ReadFilterConfig
) -> ReadCountingConfig:
    if table_layout and table_layout.table_format == IntervalTableFormat.BEDGRAPH:
        return ReadCountingConfig()
    tn5_shift = sample.needs_tn5_shift and not (table_layout and table_layout.is_tn5_shifted)
    counts_cut_sites = sample.kind == ACCESSIBILITY and read_filters.count == "cut_sites"
    five_prime_ends = counts_cut_sites or sample.kind == TAGS
    return ReadCountingConfig(tn5_shift, sample.fragment_length, five_prime_ends)
