"""Converts the genome and coverage tracks to Arrow shards in the workdir.

Only missing files are written, so an interrupted job resumes and later jobs reuse the shards. A job
on a few regions writes only their shards, and a later job on the whole genome adds the others.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

from tfscale import filesystem
from tfscale.dataset import genome
from tfscale.dataset.coverage import Coverage
from tfscale.dataset.dataset import Dataset
from tfscale.dataset.read_preparation import log_streamed_inputs, store_streamed_inputs
from tfscale.distributed import cost
from tfscale.distributed.executor import Executor
from tfscale.errors import format_list
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet
from tfscale.progress import Progress
from tfscale.store import track_summaries
from tfscale.store.labels import SignalLabelFiles
from tfscale.store.track_summaries import ShardSummary
from tfscale.store.tracks import StoredTrack
from tfscale.store.workdir import guard_cache

# Writing one shard takes about as long as Ray takes to send a task.
SHARDS_PER_TASK = 8
# Regions that overlap more than this fraction of the shards are prepared as the whole genome is.
MAX_PARTIAL_SHARD_FRACTION = 0.5
# The driver holds at most this many shard summaries, of about 80 kB each, or those of one track.
MAX_PENDING_SHARD_SUMMARIES = 2048


class _ShardTask(NamedTuple):
    """Refers to its track by index, so that the contig list is not sent with every task."""

    # None selects the genome.
    work_index: int | None
    shard_indices: Sequence[int]


class _CoverageWork(NamedTuple):
    """What remains to be written of one track.

    Attributes:
        coverage: The track.
        new_shards: The shards to store.
        needs_summary: Whether the track's summary is missing.
        shard_indices: The shards to compute: `new_shards`, and those that the summary needs.
    """

    coverage: Coverage
    new_shards: frozenset[int]
    needs_summary: bool
    shard_indices: Sequence[int]


def prepare_inputs(
    executor: Executor,
    coverages: Iterable[Coverage],
    dataset: Dataset | None = None,
    regions: IntervalSet | None = None,
) -> None:
    """Write the missing shards and summaries of `coverages`, and of the genome of `dataset`.

    Args:
        executor: Runs the tasks.
        coverages: The signal tracks. Their summaries always describe the whole genome.
        dataset: Gives the genome, if it is to be prepared.
        regions: The only bases that will be read, in global coordinates; by default, all. If they
            are given, other shards and the summary of the genome may remain unwritten.

    Raises:
        InputError: A file is invalid, changes while it is read, or has no signal.
    """
    coverages = list({coverage.track: coverage for coverage in coverages}.values())
    genome_tasks = []
    sources = {}
    prepare_genome = None
    if dataset:
        genome.log_genome(dataset.genome_file, dataset.sequence_track, executor.progress)
        genome_tasks = _plan_genome_tasks(dataset.sequence_track, regions)
        prepare_genome = partial(
            genome.prepare_shards, dataset.genome_file, dataset.assembly, dataset.sequence_track
        )
        if genome_tasks:
            sources[dataset.sequence_track.directory] = [dataset.genome_file]
    genome_shard_count = sum(len(task.shard_indices) for task in genome_tasks)
    estimated_seconds = genome_shard_count * cost.SECONDS_PER_SEQUENCE_SHARD

    store_streamed_inputs(executor, coverages)
    all_work = _plan_coverage_work(executor, coverages, regions)
    for work in all_work:
        sources[work.coverage.track.directory] = _list_direct_inputs(work.coverage)
        shard_read_count = len(work.shard_indices) * len(work.coverage.replicates)
        estimated_seconds += shard_read_count * cost.SECONDS_PER_TRACK_SHARD

    shard_count = len(coverages[0].track.shard_indices) if coverages else 1
    batches = list(
        batched(all_work, max(MAX_PENDING_SHARD_SUMMARIES // shard_count, 1), strict=False)
    )
    # The genome's tasks run alongside those of the first batch of tracks.
    first_batch, *other_batches = batches or [()]
    with guard_cache(sources):
        unknown_intervals = _prepare_batch(
            executor, first_batch, estimated_seconds, genome_tasks, prepare_genome
        )
        for batch in other_batches:
            _prepare_batch(executor, batch, estimated_seconds)
    if dataset and genome_shard_count == len(dataset.sequence_track.shard_indices):
        genome.write_sequence_summary(dataset.sequence_track, unknown_intervals)
    for coverage in coverages:
        _check_prepared_track(coverage, executor.progress)


def prepare_signal_windows(
    executor: Executor, signal_files: Iterable[SignalLabelFiles], assembly: Assembly
) -> None:
    """Select and store the windows of `signal_files`, whose tracks and genome are prepared."""
    missing_files = [
        files
        for files in dict.fromkeys(signal_files)
        if not filesystem.path_exists(files.windows_path)
    ]
    write_windows = partial(SignalLabelFiles.write_windows, contigs=assembly.get_genome_intervals())
    executor.map_tasks("Selecting windows", write_windows, missing_files, estimated_seconds=0)


def _select_shards(track: StoredTrack, regions: IntervalSet | None) -> Sequence[int]:
    if regions is not None:
        shard_indices = track.list_overlapping_shards(regions)
        if len(shard_indices) <= MAX_PARTIAL_SHARD_FRACTION * len(track.shard_indices):
            return shard_indices
    return track.shard_indices


def _split_into_tasks(work_index: int | None, shard_indices: Sequence[int]) -> list[_ShardTask]:
    batches = batched(shard_indices, SHARDS_PER_TASK, strict=False)
    return [_ShardTask(work_index, batch) for batch in batches]


def _plan_genome_tasks(track: StoredTrack, regions: IntervalSet | None) -> list[_ShardTask]:
    """Return tasks for the missing shards or, if the summary is to be written, for all shards."""
    missing_shards, is_summary_missing = track.find_missing_files()
    shard_indices = _select_shards(track, regions)
    is_whole_genome = len(shard_indices) == len(track.shard_indices)
    if not (is_whole_genome and is_summary_missing):
        shard_indices = sorted(set(missing_shards) & set(shard_indices))
    if shard_indices and genome.read_genome_format(track) == genome.GenomeFormat.STREAMED_FASTA:
        # Every task would be a pass over the file, so one task writes every shard.
        return [_ShardTask(None, track.shard_indices)]
    return _split_into_tasks(None, shard_indices)


def _list_direct_inputs(coverage: Coverage) -> list[filesystem.InputFile]:
    """Return the files that are read by region while shards are written."""
    return [
        replicate.input_file for replicate in coverage.replicates if not replicate.streamed_input
    ]


def _plan_coverage_work(
    executor: Executor, coverages: Sequence[Coverage], regions: IntervalSet | None
) -> list[_CoverageWork]:
    """Return the work of each track that lacks its summary or a shard that `regions` need."""
    all_work = []
    partial_work = []
    for coverage in coverages:
        missing_shards, needs_summary = coverage.track.find_missing_files()
        new_shards = frozenset(missing_shards).intersection(_select_shards(coverage.track, regions))
        work = _CoverageWork(coverage, new_shards, needs_summary, sorted(new_shards))
        if needs_summary and len(new_shards) < len(coverage.track.shard_indices):
            partial_work.append(work)
        elif new_shards:
            all_work.append(work)

    # These are tasks so that a cluster's head does not download the bigWigs.
    covered_shards = executor.map_tasks(
        "Locating signal",
        Coverage.list_covered_shards,
        [work.coverage for work in partial_work],
        estimated_seconds=0,
    )
    for work, shard_indices in zip(partial_work, covered_shards, strict=True):
        all_work.append(work._replace(shard_indices=sorted(work.new_shards.union(shard_indices))))
    return all_work


def _prepare_batch(
    executor: Executor,
    batch: Sequence[_CoverageWork],
    estimated_seconds: float,
    genome_tasks: Sequence[_ShardTask] = (),
    prepare_genome: Callable[[Sequence[int]], IntervalSet] | None = None,
) -> list[IntervalSet]:
    """Write the shards and summaries of `batch`, and return the N intervals of `genome_tasks`."""
    tasks = list(genome_tasks)
    for work_index, work in enumerate(batch):
        tasks += _split_into_tasks(work_index, work.shard_indices)
    run_task = partial(_run_task, batch, prepare_genome)
    results = executor.map_tasks("Preparing inputs", run_task, tasks, estimated_seconds)

    unknown_intervals = []
    summaries: list[dict[int, ShardSummary]] = [{} for _ in batch]
    for task, result in zip(tasks, results, strict=True):
        if isinstance(result, IntervalSet):
            unknown_intervals.append(result)
        elif task.work_index is not None:
            summaries[task.work_index].update(result)
    for work, shard_summaries in zip(batch, summaries, strict=True):
        if work.needs_summary:
            coverage = work.coverage
            track_summaries.write_merged_summary(
                coverage.track, coverage.assembly, shard_summaries.get
            )
    return unknown_intervals


def _run_task(
    batch: Sequence[_CoverageWork],
    prepare_genome: Callable[[Sequence[int]], IntervalSet] | None,
    task: _ShardTask,
) -> IntervalSet | dict[int, ShardSummary]:
    """Write the shards of `task`, and return the genome's N intervals or a signal's summaries."""
    if task.work_index is None:
        assert prepare_genome
        return prepare_genome(task.shard_indices)
    work = batch[task.work_index]
    coverage = work.coverage
    summaries = {}
    for shard_index in task.shard_indices:
        values = coverage.compute_shard(shard_index)
        if shard_index in work.new_shards:
            coverage.track.write_shard(shard_index, values)
        if work.needs_summary:
            start, _ = coverage.track.get_shard_bounds(shard_index)
            summaries[shard_index] = track_summaries.summarize_shard(
                values, start, coverage.assembly
            )
    return summaries


def _check_prepared_track(coverage: Coverage, progress: Progress) -> None:
    """Report what was read and which contigs are missing, and refuse a track with no signal."""
    coverage.log_bigwigs(progress)
    log_streamed_inputs(coverage, progress)
    source = coverage.source_description
    track_summaries.require_nonzero_signal(coverage.track.summary_path, source)
    missing_contigs = coverage.assembly.to_intervals(coverage.track.get_missing_contigs())
    if missing_contigs:
        contig_names = format_list([contig.chrom for contig in missing_contigs], 4)
        progress.log_diagnostic(
            f"{source} has no signal on {contig_names}: "
            "these contigs are excluded from training, prediction and scoring with that track"
        )
