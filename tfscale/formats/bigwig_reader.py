"""Range queries on bigWig tracks, on disk or S3, with pyBigWig."""

from collections.abc import Iterable, Iterator

import numpy as np

from tfscale.errors import InputError
from tfscale.formats import bbi
from tfscale.genome.assembly import Assembly, Interval
from tfscale.genome.intervals import RunLengthEncoding

READ_BATCH_BASES = 1 << 22
# pyBigWig holds 12 bytes for each interval of a query, so longer ranges are split.
MAX_QUERY_BASES = 1 << 20


def is_bigwig(path: str) -> bool:
    """Return whether the file at `path` starts with the bigWig magic number."""
    return bbi.has_bbi_signature("bigWig", path)


def read_bigwig_contig_sizes(path: str) -> dict[str, int]:
    """Return the contig lengths of a bigWig, by the file's contig names."""
    with bbi.open_bbi_header("bigWig", path) as header:
        return header.contig_sizes


def read_bigwig_value_range(path: str) -> tuple[float, float]:
    """Return the minimum and maximum value in the header of a bigWig."""
    with bbi.open_bbi_header("bigWig", path) as header:
        return header.value_range


def read_bigwig_extents(path: str, assembly: Assembly, contigs: Iterable[str]) -> list[Interval]:
    """Return the interval from the first value to the last on each of `contigs` that has values."""
    extents = []
    with bbi.open_bbi("bigWig", path) as bigwig:
        source_names = bigwig.metadata.match_nonempty_contigs(assembly)
        for chrom in contigs:
            if chrom not in source_names:
                continue
            ranges = _split_range(0, assembly.sizes[chrom])
            leading_extent = _find_extent(bigwig, source_names[chrom], ranges)
            trailing_extent = _find_extent(bigwig, source_names[chrom], reversed(ranges))
            if leading_extent and trailing_extent:
                extents.append(Interval(chrom, leading_extent.start, trailing_extent.end))
    return extents


def read_bigwig_values(
    path: str, assembly: Assembly, start: int, end: int, fill_value: float = 0
) -> np.ndarray:
    """Read the per-base values of a bigWig in `[start, end)`, in global coordinates.

    Returns:
        A float32 array of shape [end - start], with `fill_value` for missing values and NaN.

    Raises:
        InputError: The file is corrupt, or is for another assembly.
    """
    values = np.full(end - start, fill_value, np.float32)
    with bbi.open_bbi("bigWig", path) as bigwig:
        source_names = bigwig.metadata.match_nonempty_contigs(assembly)
        for region in assembly.iter_intervals(start, end):
            if region.chrom not in source_names:
                continue
            offset = assembly.offsets[region.chrom] - start
            for query_start, query_end in _split_range(region.start, region.end):
                query_values = _query_values(
                    bigwig, source_names[region.chrom], query_start, query_end
                )
                output = values[offset + query_start : offset + query_end]
                np.copyto(output, query_values, where=~np.isnan(query_values))
    return values


def read_bigwig_coverage(path: str, assembly: Assembly, start: int, end: int) -> np.ndarray:
    """Read values as `read_bigwig_values` does, and require them to be finite and non-negative."""
    values = read_bigwig_values(path, assembly, start, end)
    if values.min() < 0 or not np.isfinite(values.max()):
        index = int(np.argmax((values < 0) | ~np.isfinite(values)))
        base = next(assembly.iter_intervals(start + index, start + index + 1))
        reason = f"the value at {base.chrom}:{base.end} is {values[index]:g}"
        raise InputError(path, reason, "Give coverage, which is finite and never negative.")
    return values


def read_bigwig_intervals(
    path: str, assembly: Assembly
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the whole track as runs of equal values, READ_BATCH_BASES at a time.

    Yields:
        The runs' starts and ends in global coordinates, and their values. Missing values are 0.
    """
    for start in range(0, assembly.length, READ_BATCH_BASES):
        end = start + READ_BATCH_BASES
        runs = RunLengthEncoding.from_dense(read_bigwig_values(path, assembly, start, end))
        run_ends = start + runs.lengths.cumsum()
        yield run_ends - runs.lengths, run_ends, runs.values


def _split_range(start: int, end: int) -> list[tuple[int, int]]:
    starts = range(start, end, MAX_QUERY_BASES)
    return [(query_start, min(query_start + MAX_QUERY_BASES, end)) for query_start in starts]


def _find_extent(
    bigwig: bbi.BbiFile, contig: str, ranges: Iterable[tuple[int, int]]
) -> Interval | None:
    """Return the extent of the values in the first of `ranges` that has any."""
    for start, end in ranges:
        indices = np.flatnonzero(~np.isnan(_query_values(bigwig, contig, start, end)))
        if len(indices):
            return Interval(contig, start + int(indices[0]), start + int(indices[-1]) + 1)
    return None


def _query_values(bigwig: bbi.BbiFile, contig: str, start: int, end: int) -> np.ndarray:
    """Return the values in `[start, end)` of the file's `contig`, with NaN where it has none."""
    # `values` iterates over every base of each interval that it touches, also outside the query.
    # A range inside one interval, such as a chromosome's run of zeros, therefore bypasses it.
    if bigwig.metadata.contig_sizes[contig] > MAX_QUERY_BASES:
        for _, interval_end, value in bigwig.query("intervals", contig, start, start + 1) or ():
            if interval_end >= end:
                return np.full(end - start, value, np.float32)
    return bigwig.query("values", contig, start, end, numpy=True)
