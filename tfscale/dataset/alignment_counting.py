"""Counts BAM, CRAM and SAM files into their interval stores, in three passes of parallel tasks.

1. Each region of the file is decoded, and the mates that are in the same batch are joined.
2. The other mates, which an external sort groups by name, are joined or else extended by TLEN.
3. The fragments, which an external sort groups by position, are deduplicated and stored.

No task holds more than a few million rows, and the result is the same for any regions.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tfscale import filesystem
from tfscale.config.barcode_table import NO_MATCH_RANK, BarcodeTable
from tfscale.dataset import pairing
from tfscale.dataset.streamed_input import (
    NO_BARCODE,
    StreamedInput,
    create_read_counts,
    match_barcodes,
)
from tfscale.distributed import cost
from tfscale.distributed.executor import Executor
from tfscale.formats import alignments
from tfscale.formats.alignments import AlignmentRegion, BamRegion
from tfscale.formats.bam_blocks import AlignmentBatch
from tfscale.genome.read_table import ReadTable
from tfscale.genome.reads import DropReason
from tfscale.store.interval_store import ReadCounts
from tfscale.store.sorted_runs import KeyRange, RunBlock, RunWriter, plan_key_ranges

MATE_KEY_COLUMN = "name_hashes"
FRAGMENT_KEY_COLUMN = "positions"


class _PassResult(NamedTuple):
    """What one task has counted, and what it has written for a later pass or for the index."""

    counts: ReadCounts
    fragment_blocks: Sequence[RunBlock] = ()
    mate_blocks: Sequence[RunBlock] = ()
    partition_keys: np.ndarray | None = None
    match_rank: int = NO_MATCH_RANK


@dataclass(frozen=True)
class _AlignmentCounter:
    """The tasks that count one file. Each is idempotent, and may run in any process.

    Attributes:
        streamed_input: The file, and how it is counted.
        barcode_table: The table that assigns its CB tags to clusters, if any.
        contig_names: The header's contigs.
        scratch_directory: Receives the sorted runs.
        match_rank: The best rank of any barcode's match in the file, once it has been read.
    """

    streamed_input: StreamedInput
    barcode_table: BarcodeTable | None
    contig_names: list[str]
    scratch_directory: str
    match_rank: int = NO_MATCH_RANK

    def read_region(self, task_index: int, region: AlignmentRegion) -> _PassResult:
        """Write the region's fragments, and the mates that are not joined yet, as sorted runs."""
        counts = create_read_counts(self.barcode_table)
        builder = self._create_builder(counts)
        fragment_writer = self._create_writer(f"fragments-{task_index}", FRAGMENT_KEY_COLUMN)
        mate_writer = self._create_writer(f"mates-{task_index}", MATE_KEY_COLUMN)
        path = self.streamed_input.path
        match_rank = NO_MATCH_RANK
        for batch in alignments.read_alignments(path, region, len(self.contig_names)):
            table = self._add_barcode_matches(batch, counts)
            if self.barcode_table:
                batch_rank = self.barcode_table.get_best_rank(table["barcode_matches"])
                match_rank = min(match_rank, batch_rank)
            fragments, mates = builder.convert_batch(table)
            fragment_writer.add_rows(fragments)
            mate_writer.add_rows(mates)
        return _PassResult(
            counts, fragment_writer.flush_rows(), mate_writer.flush_rows(), match_rank=match_rank
        )

    def join_mates(self, task_index: int, key_range: KeyRange) -> _PassResult:
        """Write the fragments of the mates whose name hashes are in `key_range`."""
        counts = create_read_counts(self.barcode_table)
        mates = key_range.read_rows(MATE_KEY_COLUMN)
        fragment_writer = self._create_writer(f"joined-{task_index}", FRAGMENT_KEY_COLUMN)
        fragment_writer.add_rows(self._create_builder(counts).convert_unmatched(mates))
        return _PassResult(counts, fragment_writer.flush_rows())

    def store_fragments(self, task_index: int, key_range: KeyRange) -> _PassResult:
        """Write the fragments that start in `key_range` as the partition `task_index`."""
        counts = create_read_counts(self.barcode_table)
        fragments = key_range.read_rows(FRAGMENT_KEY_COLUMN)
        fragment_count = len(fragments)
        if not self.streamed_input.read_filters.keep_duplicates:
            fragments = pairing.remove_duplicates(fragments)
        batch = pairing.build_read_batch(fragments, self.contig_names)
        batch = batch._replace(
            dropped_counts={DropReason.UNMARKED_DUPLICATE: fragment_count - len(fragments)}
        )
        entries = fragments["barcode_matches"]
        if self.barcode_table:
            entries = self.barcode_table.select_entries(entries, self.match_rank)
        intervals = self.streamed_input.convert_batch(batch, entries, self.barcode_table, counts)
        keys = self.streamed_input.interval_store.write_partition(task_index, intervals)
        return _PassResult(counts, partition_keys=keys)

    def _create_builder(self, counts: ReadCounts) -> pairing.FragmentBuilder:
        read_filters = self.streamed_input.read_filters
        return pairing.FragmentBuilder(
            read_filters.min_mapq, read_filters.longest_fragment, counts.dropped_counts
        )

    def _create_writer(self, name: str, key_column: str) -> RunWriter:
        # A fragment takes 25 bytes, whose compression would add a tenth to the time of counting.
        compress = key_column == MATE_KEY_COLUMN
        return RunWriter(filesystem.join_path(self.scratch_directory, name), key_column, compress)

    def _add_barcode_matches(self, batch: AlignmentBatch, counts: ReadCounts) -> ReadTable:
        """Replace the offset of each record's CB tag with its match in the barcode table."""
        columns = dict(batch.table.columns)
        barcode_offsets = columns.pop("barcode_offsets")
        matches = np.full(len(barcode_offsets), NO_BARCODE, np.int32)
        if self.barcode_table:
            rows = np.flatnonzero(barcode_offsets)
            _, first_indices, codes = np.unique(
                columns["barcode_hashes"][rows], return_index=True, return_inverse=True
            )
            barcodes = batch.get_barcodes(rows[first_indices])
            matches[rows] = match_barcodes(barcodes, self.barcode_table, counts)[codes]
        return ReadTable(columns | {"barcode_matches": matches}, batch.table.skips)


def count_alignment_files(executor: Executor, streamed_inputs: Sequence[StreamedInput]) -> None:
    """Write the interval store of each of `streamed_inputs`, which are BAM, CRAM or SAM files."""
    paths = [streamed_input.path for streamed_input in streamed_inputs]
    layouts = executor.map_tasks(
        "Reading headers", alignments.read_alignment_layout, paths, estimated_seconds=0
    )
    counters = []
    for streamed_input, layout in zip(streamed_inputs, layouts, strict=True):
        contig_names = streamed_input.assembly.get_compatible_contig_names(
            layout.contig_sizes, streamed_input.path
        )
        # The name is unique because another job may be counting the same file.
        scratch_directory = filesystem.join_path(
            streamed_input.interval_store.directory, f"runs-{uuid.uuid4().hex}"
        )
        barcode_table = streamed_input.read_barcode_table()
        counters.append(
            _AlignmentCounter(streamed_input, barcode_table, contig_names, scratch_directory)
        )
    try:
        _run_passes(executor, counters, [layout.regions for layout in layouts])
    finally:
        for counter in counters:
            filesystem.remove_recursively(counter.scratch_directory)


def _run_passes(
    executor: Executor,
    counters: Sequence[_AlignmentCounter],
    regions_by_file: Sequence[Sequence[AlignmentRegion]],
) -> None:
    results: list[list[_PassResult]] = [[] for _ in counters]

    def run_pass[Argument](
        title: str,
        method: Callable[[_AlignmentCounter, int, Argument], _PassResult],
        arguments_by_file: Mapping[int, Sequence[Argument]],
        seconds_per_byte: float = 0,
        use_threads: bool = True,
    ) -> None:
        """Call `method` with each argument of each file, and append to `results`."""
        tasks = [
            (file_index, task_index, argument)
            for file_index, arguments in arguments_by_file.items()
            for task_index, argument in enumerate(arguments)
        ]
        paths = [counters[file_index].streamed_input.path for file_index in arguments_by_file]
        estimated_seconds = seconds_per_byte * sum(map(filesystem.get_file_size, paths))
        function = partial(_run_task, method, counters)
        task_results = executor.map_tasks(title, function, tasks, estimated_seconds, use_threads)
        for (file_index, _, _), result in zip(tasks, task_results, strict=True):
            results[file_index].append(result)

    def plan_ranges(
        get_blocks: Callable[[_PassResult], Sequence[RunBlock]],
    ) -> dict[int, list[KeyRange]]:
        return {
            file_index: plan_key_ranges(list(chain.from_iterable(map(get_blocks, file_results))))
            for file_index, file_results in enumerate(results)
        }

    # pysam's loop holds the GIL, and a file that is one region may take too long for a thread.
    threaded_regions = {}
    other_regions = {}
    for file_index, regions in enumerate(regions_by_file):
        if len(regions) > 1 and isinstance(regions[0], BamRegion):
            threaded_regions[file_index] = regions
        else:
            other_regions[file_index] = regions
    run_pass(
        "Reading alignments",
        _AlignmentCounter.read_region,
        other_regions,
        cost.SECONDS_PER_STREAMED_BYTE,
        use_threads=False,
    )
    run_pass(
        "Reading indexed alignments",
        _AlignmentCounter.read_region,
        threaded_regions,
        cost.SECONDS_PER_THREADED_BAM_BYTE,
    )
    counters = [
        replace(counter, match_rank=min(result.match_rank for result in file_results))
        for counter, file_results in zip(counters, results, strict=True)
    ]
    run_pass("Joining mates", _AlignmentCounter.join_mates, plan_ranges(attrgetter("mate_blocks")))
    fragment_ranges = plan_ranges(attrgetter("fragment_blocks"))
    run_pass("Counting reads", _AlignmentCounter.store_fragments, fragment_ranges)

    for counter, file_results in zip(counters, results, strict=True):
        counts = create_read_counts(counter.barcode_table)
        for result in file_results:
            counts.add_counts(result.counts)
        keys = [result.partition_keys for result in file_results]
        keys_by_partition = [
            partition_keys for partition_keys in keys if partition_keys is not None
        ]
        counter.streamed_input.complete_store(keys_by_partition, counter.barcode_table, counts)


def _run_task[Argument](
    method: Callable[[_AlignmentCounter, int, Argument], _PassResult],
    counters: Sequence[_AlignmentCounter],
    task: tuple[int, int, Argument],
) -> _PassResult:
    # A task refers to its file by index, so that the barcode table is not sent with every task.
    file_index, task_index, argument = task
    return method(counters[file_index], task_index, argument)
