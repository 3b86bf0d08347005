"""Statistics that are computed once from a whole signal track, and stored as records."""

import hashlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tfscale.errors import InputError
from tfscale.genome.assembly import Assembly, Interval
from tfscale.genome.intervals import IntervalSet, RunLengthEncoding
from tfscale.genome.normalization import QuantileMap, TrackProfile, compute_sampling_step
from tfscale.store.records import read_record, write_record
from tfscale.store.tracks import StoredTrack

ACCESSIBILITY_BIN_SIZE = 256
ACCESSIBLE_BIN_FRACTION = 0.03
TOP_BIN_FRACTION = 0.005


class ShardSummary(NamedTuple):
    """The contribution of one shard to the summary of its track.

    Attributes:
        digest: The SHA-256 of the shard's runs.
        bin_maxima: The maximum of each ACCESSIBILITY_BIN_SIZE values.
        samples_by_contig: The sampled values of each contig that the shard overlaps.
        covered_contigs: The contigs on which the shard has a nonzero value.
    """

    digest: bytes
    bin_maxima: np.ndarray
    samples_by_contig: dict[str, np.ndarray]
    covered_contigs: set[str]


def summarize_shard(values: np.ndarray, shard_start: int, assembly: Assembly) -> ShardSummary:
    """Summarize the `values` of the shard that starts at the global position `shard_start`."""
    runs = RunLengthEncoding.from_dense(values)
    bin_maxima = np.maximum.reduceat(values, np.arange(0, len(values), ACCESSIBILITY_BIN_SIZE))
    samples_by_contig = {}
    covered_contigs = set()
    for interval, sample_slice in _iter_sample_slices(assembly, shard_start, len(values)):
        samples_by_contig[interval.chrom] = values[sample_slice].copy()
        start, end = assembly.to_global_coordinates(interval)
        if values[start - shard_start : end - shard_start].any():
            covered_contigs.add(interval.chrom)
    return ShardSummary(_hash_runs(runs), bin_maxima, samples_by_contig, covered_contigs)


def _summarize_empty_shard(start: int, end: int, assembly: Assembly) -> ShardSummary:
    """Return the result of `summarize_shard` for zeros, without an array of the shard's length."""
    length = end - start
    runs = RunLengthEncoding(np.array([length]), np.zeros(1, np.float32))
    bin_maxima = np.zeros(math.ceil(length / ACCESSIBILITY_BIN_SIZE), np.float32)
    samples_by_contig = {
        interval.chrom: np.zeros(len(range(length)[sample_slice]), np.float32)
        for interval, sample_slice in _iter_sample_slices(assembly, start, length)
    }
    return ShardSummary(_hash_runs(runs), bin_maxima, samples_by_contig, set())


def _iter_sample_slices(
    assembly: Assembly, shard_start: int, shard_length: int
) -> Iterator[tuple[Interval, slice]]:
    """Yield each contig's interval in a shard, with the slice of the shard that samples it."""
    sampling_step = compute_sampling_step(assembly.get_genome_intervals().base_count)
    for interval in assembly.iter_intervals(shard_start, shard_start + shard_length):
        start, end = assembly.to_global_coordinates(interval)
        # Sample the contig positions that are multiples of the step.
        sample_start = start + -interval.start % sampling_step
        yield interval, slice(sample_start - shard_start, end - shard_start, sampling_step)


def _hash_runs(runs: RunLengthEncoding) -> bytes:
    digest = hashlib.sha256(runs.lengths.data)
    digest.update(runs.values.data)
    return digest.digest()


def write_signal_summary(track: StoredTrack, assembly: Assembly) -> None:
    """Read every shard of `track`, and write its summary with `write_merged_summary`."""
    reader = track.create_reader()

    def summarize_stored_shard(shard_index: int) -> ShardSummary:
        start, end = track.get_shard_bounds(shard_index)
        return summarize_shard(reader.read(start, end), start, assembly)

    write_merged_summary(track, assembly, summarize_stored_shard)


def write_merged_summary(
    track: StoredTrack, assembly: Assembly, get_shard_summary: Callable[[int], ShardSummary | None]
) -> None:
    """Merge the summaries of all shards into the record at `track.summary_path`.

    Models contain this record, so its column names are fixed:

    - `lengths`, `values`: a sorted sample of the signal, run-length encoded.
    - `open`, `top`: the interval boundaries of the bins with the highest signal.
    - `absent`: the interval boundaries of the contigs that have no signal.
    - `covered_bins`: the fraction of the other contigs' bins that have signal. Released models
      lack it.
    - `digest`: the SHA-256 of the assembly and the shards' digests.

    Args:
        track: The signal, whose shards need not be stored.
        assembly: Its contigs.
        get_shard_summary: Takes a shard's index. It may return None for a shard of zeros.
    """
    digest = hashlib.sha256(assembly.fingerprint.encode())
    samples_by_contig: dict[str, list[np.ndarray]] = {}
    covered_contigs: set[str] = set()
    bin_maxima = np.zeros(math.ceil(track.length / ACCESSIBILITY_BIN_SIZE), np.float32)

    for shard_index in track.shard_indices:
        start, end = track.get_shard_bounds(shard_index)
        summary = get_shard_summary(shard_index) or _summarize_empty_shard(start, end, assembly)
        digest.update(summary.digest)
        first_bin = start // ACCESSIBILITY_BIN_SIZE
        bin_maxima[first_bin : first_bin + len(summary.bin_maxima)] = summary.bin_maxima
        covered_contigs |= summary.covered_contigs
        for contig, sample in summary.samples_by_contig.items():
            samples_by_contig.setdefault(contig, []).append(sample)

    # A contig with no signal was omitted from the input file: it is not closed chromatin.
    samples = [np.zeros(0, np.float32)]
    for contig in covered_contigs:
        samples.extend(samples_by_contig[contig])
    distribution = RunLengthEncoding.from_dense(np.sort(np.concatenate(samples)))
    covered = assembly.parse_regions(list(covered_contigs), "")
    covered_bin_bases = np.count_nonzero(bin_maxima) * ACCESSIBILITY_BIN_SIZE
    write_record(
        track.summary_path,
        lengths=distribution.lengths,
        values=distribution.values,
        open=_find_top_bin_boundaries(bin_maxima, ACCESSIBLE_BIN_FRACTION),
        top=_find_top_bin_boundaries(bin_maxima, TOP_BIN_FRACTION),
        absent=(assembly.get_genome_intervals() - covered).boundaries,
        covered_bins=np.array([covered_bin_bases / max(covered.base_count, 1)]),
        digest=np.frombuffer(digest.digest(), np.uint8),
    )


def _find_top_bin_boundaries(bin_maxima: np.ndarray, fraction: float) -> np.ndarray:
    """Return the interval boundaries, in bases, of the highest `fraction` of bins, if nonzero."""
    is_selected = (bin_maxima >= np.quantile(bin_maxima, 1 - fraction)) & (bin_maxima > 0)
    return IntervalSet.from_mask(is_selected).boundaries * ACCESSIBILITY_BIN_SIZE


def require_nonzero_signal(summary_path: str, source: str) -> None:
    """Raise an InputError that names `source` if every sampled value in the summary is 0."""
    if not read_record(summary_path)["values"].any():
        reason = "the track has no signal, or almost none, on the genome's chromosomes"
        raise InputError(source, reason, "Give a coverage track made for this genome.")


def read_distribution(path: str) -> np.ndarray:
    """Read the sorted sample from a signal summary or a reference distribution."""
    record = read_record(path)
    return RunLengthEncoding(lengths=record["lengths"], values=record["values"]).to_dense()


def write_distribution(path: str, distribution: np.ndarray) -> None:
    """Write the sorted sample `distribution` as a reference distribution."""
    runs = RunLengthEncoding.from_dense(distribution)
    write_record(path, lengths=runs.lengths, values=runs.values)


def write_quantile_map(path: str, quantile_map: QuantileMap) -> None:
    """Write `quantile_map` as the record that a `NormalizedTrack` reads."""
    write_record(
        path,
        values=quantile_map.values,
        targets=quantile_map.targets,
        extrapolation=np.array([quantile_map.slope, quantile_map.intercept]),
    )


def read_covered_bin_fraction(track: StoredTrack) -> float:
    """Return the fraction of the bins of ACCESSIBILITY_BIN_SIZE bases that have any signal."""
    return float(track.read_summary()["covered_bins"][0])


def read_track_profile(track: StoredTrack) -> TrackProfile:
    """Compute the profile of `track` from the sample in its summary."""
    return TrackProfile.from_distribution(read_distribution(track.summary_path))
