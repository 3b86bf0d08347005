"""Quantile-normalizes prepared tracks to a reference, and averages them over cells."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tfscale import filesystem
from tfscale.config.sample_sheet import TAGS
from tfscale.dataset.coverage import Coverage
from tfscale.distributed.executor import Executor
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.normalization import QuantileMap, compute_mean_distribution
from tfscale.store import track_summaries
from tfscale.store.tracks import NormalizedTrack, StoredTrack

# A cut site covers one base, and a read tens. This weight in a reference distribution gives the
# networks inputs of the same scale for both. Without it, log(1 + x) of cut sites is almost linear.
CUT_SITE_WEIGHT = 32


def prepare_reference_distribution(executor: Executor, coverages: Sequence[Coverage]) -> str:
    """Store the mean distribution of the prepared `coverages`, and return its path."""
    track_directories = [coverage.track.directory for coverage in coverages]
    path = executor.workdir.get_prepared_path("reference", track_directories) + ".arrow"
    if not filesystem.path_exists(path):
        distributions = [
            _read_distribution(coverage) * (CUT_SITE_WEIGHT if coverage.counts_cut_sites else 1)
            for coverage in coverages
        ]
        track_summaries.write_distribution(path, compute_mean_distribution(distributions))
    return path


def normalize_coverages(
    executor: Executor, coverages: Sequence[Coverage], reference_path: str | None
) -> list[NormalizedTrack]:
    """Store a quantile map for each prepared coverage, which is applied when the track is read.

    Args:
        executor: Gives the workdir.
        coverages: The tracks.
        reference_path: The distribution to map them to; None leaves them unchanged.
    """
    if reference_path is None:
        return [NormalizedTrack(coverage.track) for coverage in coverages]
    reference_digest = filesystem.compute_sha256(filesystem.read_bytes(reference_path))
    tracks = []
    for coverage in coverages:
        stem = executor.workdir.get_prepared_path(
            "quantiles", coverage.track.directory, reference_digest
        )
        map_path = f"{stem}.arrow"
        if not filesystem.path_exists(map_path):
            reference = track_summaries.read_distribution(reference_path)
            quantile_map = QuantileMap.fit(_read_distribution(coverage), reference)
            track_summaries.write_quantile_map(map_path, quantile_map)
        tracks.append(NormalizedTrack(coverage.track, map_path))
    return tracks


def prepare_network_inputs(
    executor: Executor,
    coverages_by_cell: dict[str, dict[str, Coverage]],
    reference_path: str | None,
) -> dict[str, dict[str, NormalizedTrack]]:
    """Normalize each cell's prepared inputs, which are given by the name of the input.

    Accessibility is mapped to `reference_path`. Tag counts are mostly 0 or 1, so they are divided
    by their mean instead.
    """
    accessibility_coverages = []
    for coverages in coverages_by_cell.values():
        accessibility_coverages += [coverages[name] for name in coverages if name != TAGS]
    normalized_tracks = normalize_coverages(executor, accessibility_coverages, reference_path)
    normalized_by_track = {normalized.track: normalized for normalized in normalized_tracks}

    inputs_by_cell: dict[str, dict[str, NormalizedTrack]] = {}
    for cell, coverages in coverages_by_cell.items():
        inputs_by_cell[cell] = {}
        for name, coverage in coverages.items():
            if name == TAGS:
                scale_factor = 1 / float(_read_distribution(coverage).mean())
                track = NormalizedTrack(coverage.track, scale_factor=scale_factor)
            else:
                track = normalized_by_track[coverage.track]
            inputs_by_cell[cell][name] = track
    return inputs_by_cell


def prepare_average_track(
    executor: Executor, signals: Sequence[NormalizedTrack], assembly: Assembly
) -> StoredTrack:
    """Store the mean of `signals`. On each contig, only the tracks that cover it count."""
    cache_inputs = [(signal.track.directory, signal.quantile_map_path) for signal in signals]
    directory = executor.workdir.get_prepared_path("average", cache_inputs)
    average_track = StoredTrack(directory, assembly.length)
    missing_shards, is_summary_missing = average_track.find_missing_files()
    missing_contigs = [signal.track.get_missing_contigs() for signal in signals]
    write_shard = partial(_write_average_shard, signals, missing_contigs, average_track)
    executor.map_tasks("Averaging cell types", write_shard, missing_shards)
    if is_summary_missing:
        track_summaries.write_signal_summary(average_track, assembly)
    return average_track


def _read_distribution(coverage: Coverage) -> np.ndarray:
    return track_summaries.read_distribution(coverage.track.summary_path)


def _write_average_shard(
    signals: Sequence[NormalizedTrack],
    missing_contigs: Sequence[IntervalSet],
    average_track: StoredTrack,
    shard_index: int,
) -> None:
    start, end = average_track.get_shard_bounds(shard_index)
    total = np.zeros(end - start, np.float32)
    cell_counts = np.full(end - start, len(signals), np.float32)
    for signal, gaps in zip(signals, missing_contigs, strict=True):
        total += signal.create_reader().read(start, end)
        for gap_start, gap_end in gaps.clip(start, end):
            cell_counts[gap_start - start : gap_end - start] -= 1
    average_track.write_shard(shard_index, total / np.maximum(cell_counts, 1))
