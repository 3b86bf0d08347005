"""Counts the files of reads that coverage tracks are made from, and reports on each."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

import numpy as np

from tfscale import filesystem
from tfscale.config.barcode_table import read_barcode_table
from tfscale.dataset.alignment_counting import count_alignment_files
from tfscale.dataset.coverage import Coverage
from tfscale.dataset.streamed_input import StreamedInput, format_dropped_counts
from tfscale.distributed import cost
from tfscale.distributed.executor import Executor
from tfscale.errors import format_count
from tfscale.formats.interval_table_layout import IntervalTableFormat
from tfscale.genome.reads import DropReason
from tfscale.progress import Progress
from tfscale.store.interval_store import ReadCounts, ShardedIntervalStore
from tfscale.store.workdir import guard_cache

# A warning is logged if the filters remove more than this fraction of a file's reads.
MAX_DROPPED_FRACTION = 0.5

# A barcode table, and which of its samples a file is.
type BarcodeSource = tuple[filesystem.InputFile, str]


def store_streamed_inputs(executor: Executor, coverages: Sequence[Coverage]) -> None:
    """Count each file of reads, and read each bedGraph, that has no interval store yet.

    Raises:
        InputError: A file is invalid, a cluster has no fragment, or many barcodes of a table match
            no fragment in any of the files of `coverages` that it splits.
    """
    streamed_inputs = _list_streamed_inputs(coverages)
    unread_by_store = {
        streamed_input.interval_store: streamed_input
        for streamed_input in streamed_inputs
        if not streamed_input.interval_store.exists()
    }
    tables = [unread for unread in unread_by_store.values() if unread.table_layout]
    alignment_files = [unread for unread in unread_by_store.values() if unread.alignment_format]
    table_byte_count = sum(filesystem.get_file_size(table.path) for table in tables)
    sources = {store.directory: unread.input_files for store, unread in unread_by_store.items()}
    with guard_cache(sources):
        executor.map_tasks(
            "Counting reads",
            StreamedInput.write_table_store,
            tables,
            estimated_seconds=table_byte_count * cost.SECONDS_PER_STREAMED_BYTE,
        )
        count_alignment_files(executor, alignment_files)

    get_nonempty_groups = cache(ShardedIntervalStore.get_nonempty_groups)
    for coverage in coverages:
        coverage.require_fragments(get_nonempty_groups)
    for (table_file, barcode_sample), split_inputs in _group_by_barcodes(streamed_inputs).items():
        all_counts = [split_input.interval_store.get_read_counts() for split_input in split_inputs]
        read_barcode_table(table_file.path, barcode_sample).require_matches(
            _merge_barcode_matches(all_counts),
            _list_paths(split_inputs),
            all_counts[0].example_barcodes,
        )


def log_streamed_inputs(coverage: Coverage, progress: Progress) -> None:
    """Report how each stored file of `coverage` and each of their barcode tables was read."""
    counts_by_input = {
        streamed_input: streamed_input.interval_store.get_read_counts()
        for streamed_input in _list_streamed_inputs([coverage])
        if streamed_input.interval_store.exists()
    }
    for streamed_input, counts in counts_by_input.items():
        progress.log_input(streamed_input.path, _format_summary(streamed_input, counts))
        _warn_if_mostly_dropped(streamed_input, counts, progress)
    for barcode_source, split_inputs in _group_by_barcodes(counts_by_input).items():
        is_matched = _merge_barcode_matches([counts_by_input[key] for key in split_inputs])
        summary = (
            f"{_describe_barcode_table(barcode_source)}; {np.count_nonzero(~is_matched):,} match "
            f"no fragment in {', '.join(_list_paths(split_inputs))}"
        )
        progress.log_input(split_inputs[0].barcodes_path, summary)


def _list_streamed_inputs(coverages: Sequence[Coverage]) -> list[StreamedInput]:
    """Return the distinct inputs of `coverages`. The clusters of one file share an input."""
    replicates = [replicate for coverage in coverages for replicate in coverage.replicates]
    all_inputs = [replicate.streamed_input for replicate in replicates if replicate.streamed_input]
    return list(dict.fromkeys(all_inputs))


def _list_paths(streamed_inputs: Sequence[StreamedInput]) -> list[str]:
    return list(dict.fromkeys(streamed_input.path for streamed_input in streamed_inputs))


def _group_by_barcodes(
    streamed_inputs: Iterable[StreamedInput],
) -> dict[BarcodeSource, list[StreamedInput]]:
    groups: dict[BarcodeSource, list[StreamedInput]] = {}
    for streamed_input in streamed_inputs:
        if streamed_input.barcodes_path:
            barcode_source = (streamed_input.input_files[-1], streamed_input.barcode_sample)
            groups.setdefault(barcode_source, []).append(streamed_input)
    return groups


def _merge_barcode_matches(all_counts: Sequence[ReadCounts]) -> np.ndarray:
    return np.logical_or.reduce([counts.is_barcode_matched for counts in all_counts])


@lru_cache
def _describe_barcode_table(barcode_source: BarcodeSource) -> str:
    """Read each version of a table once, and not for each of its clusters."""
    table_file, barcode_sample = barcode_source
    return read_barcode_table(table_file.path, barcode_sample).description


def _format_summary(streamed_input: StreamedInput, counts: ReadCounts) -> str:
    """Describe the file's format, how its reads were counted, and what each filter removed."""
    layout = streamed_input.table_layout
    config = streamed_input.counting_config
    if layout:
        summary = f"{layout.description}; {counts.retained_count:,} {streamed_input.record_noun}"
    else:
        totals = {"pair": counts.fragment_count, "single read": counts.single_read_count}
        phrases = [format_count(count, noun) for noun, count in totals.items() if count]
        summary = f"{str(streamed_input.alignment_format).upper()}; {' and '.join(phrases)}"
    summary += " counted"

    if streamed_input.table_format != IntervalTableFormat.BEDGRAPH:
        summary += " as cut sites" if config.five_prime_ends else " at every base"
        if config.fragment_length and counts.single_read_count and not config.five_prime_ends:
            summary += f", extended to {config.fragment_length:,} bases"
        summary += ", with the Tn5 shift" if config.tn5_shift else ", with no Tn5 shift added"
    dropped_text = format_dropped_counts(counts)
    return f"{summary}; removed: {dropped_text}" if dropped_text else summary


def _warn_if_mostly_dropped(
    streamed_input: StreamedInput, counts: ReadCounts, progress: Progress
) -> None:
    if streamed_input.table_format == IntervalTableFormat.BEDGRAPH:
        return
    dropped_counts = counts.dropped_counts.copy()
    # These are further alignments of reads that are counted elsewhere.
    del dropped_counts[DropReason.SECONDARY]
    total_count = counts.retained_count + dropped_counts.total()
    if dropped_counts.total() > MAX_DROPPED_FRACTION * total_count:
        reason, count = max(sorted(dropped_counts.items()), key=lambda item: item[1])
        progress.log_warning(
            f"{streamed_input.path}: only {counts.retained_count:,} of {total_count:,} "
            f"{streamed_input.record_noun} are counted; the main filter removed {count:,} {reason}"
        )
