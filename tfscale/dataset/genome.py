"""Converts a FASTA or 2bit file to Arrow shards of base codes, in global coordinates.

`open_genome` caches the contigs, the `GenomeFormat` and any index in the track's directory. The
track's summary holds the intervals of N, and exists only once every shard has been written.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import IntEnum

import numpy as np

from tfscale import filesystem
from tfscale.formats import fasta, fasta_index, twobit
from tfscale.formats.indexed_fasta import FastaIndex, open_indexed_fasta
from tfscale.genome.assembly import Assembly, Interval
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.sequence import N_CODE, encode_sequence
from tfscale.progress import Progress
from tfscale.store import tracks
from tfscale.store.records import Record, decode_names, encode_names, read_record, write_record
from tfscale.store.tracks import StoredTrack
from tfscale.store.workdir import Workdir, guard_cache

CONTIGS_FILE_NAME = "contigs.arrow"


class GenomeFormat(IntEnum):
    """How a genome file is read. The workdir stores these values."""

    STREAMED_FASTA = 0
    FASTA_WITH_EXISTING_INDEX = 1
    FASTA_WITH_BUILT_INDEX = 2
    TWOBIT = 3


FORMAT_DESCRIPTIONS = {
    GenomeFormat.STREAMED_FASTA: (
        "FASTA, read whole (only plain or bgzipped ASCII with equal line lengths can be indexed)"
    ),
    GenomeFormat.FASTA_WITH_EXISTING_INDEX: "FASTA, read by region with its .fai index",
    GenomeFormat.FASTA_WITH_BUILT_INDEX: "FASTA, read by region with an index in the workdir",
    GenomeFormat.TWOBIT: "2bit, read by region",
}


def open_genome(
    genome_file: filesystem.InputFile, workdir: Workdir
) -> tuple[Assembly, StoredTrack]:
    """Return the contigs of `genome_file`, which are cached, and its possibly unwritten track."""
    directory = workdir.get_prepared_path("genome", genome_file.fingerprint)
    contigs_path = filesystem.join_path(directory, CONTIGS_FILE_NAME)
    if not filesystem.path_exists(contigs_path):
        with guard_cache({directory: [genome_file]}):
            genome_format, sizes, index = _inspect_genome(genome_file)
        empty_array = np.empty(0, np.int64)
        write_record(
            contigs_path,
            names=encode_names(sizes),
            sizes=np.array(list(sizes.values())),
            format=np.array([genome_format.value]),
            layouts=index.layouts if index else empty_array,
            block_offsets=index.block_offsets if index else empty_array,
        )
    record = read_record(contigs_path)
    assembly = Assembly(dict(zip(decode_names(record), record["sizes"].tolist(), strict=True)))
    return assembly, StoredTrack(directory, assembly.length)


def read_genome_format(track: StoredTrack) -> GenomeFormat:
    """Return how the genome of the sequence `track` is read."""
    return GenomeFormat(_read_contig_record(track)["format"][0])


def log_genome(genome_file: filesystem.InputFile, track: StoredTrack, progress: Progress) -> None:
    """Report how `genome_file` is read, and its size."""
    record = _read_contig_record(track)
    description = FORMAT_DESCRIPTIONS[GenomeFormat(record["format"][0])]
    sizes = record["sizes"]
    contig_text = "1 sequence" if len(sizes) == 1 else f"{len(sizes):,} sequences"
    progress.log_input(genome_file.path, f"{description}; {sizes.sum():,} bases in {contig_text}")


def validate_genome_bases(
    genome_file: filesystem.InputFile, assembly: Assembly, track: StoredTrack
) -> None:
    """Read the bases that have not been validated, and raise InputError if any is invalid."""
    # `open_genome` has read all of a streamed file, and 2bit cannot encode an invalid base.
    if read_genome_format(track) in (GenomeFormat.STREAMED_FASTA, GenomeFormat.TWOBIT):
        return
    missing_shards, _ = track.find_missing_files()
    for _ in _iter_shard_codes(genome_file, assembly, track, missing_shards):
        pass


def write_sequence_shards(
    genome_file: filesystem.InputFile, assembly: Assembly, track: StoredTrack
) -> None:
    """Write the missing shards of `track`, and its summary, in this process."""
    with guard_cache({track.directory: [genome_file]}):
        unknown_intervals = prepare_shards(genome_file, assembly, track, track.shard_indices)
    write_sequence_summary(track, [unknown_intervals])


def prepare_shards(
    genome_file: filesystem.InputFile,
    assembly: Assembly,
    track: StoredTrack,
    shard_indices: Sequence[int],
) -> IntervalSet:
    """Write those of the ascending `shard_indices` that are missing, under `guard_cache`.

    Returns:
        The intervals of N in all of `shard_indices`.
    """
    missing_shards = set(track.find_missing_files()[0]).intersection(shard_indices)
    existing_shards = [index for index in shard_indices if index not in missing_shards]
    unknown_intervals = [_read_shard_unknown_intervals(track, existing_shards)]
    shard_codes = _iter_shard_codes(genome_file, assembly, track, sorted(missing_shards))
    for shard_index, codes in shard_codes:
        genome_file.require_unchanged()
        track.write_shard(shard_index, codes)
        start, _ = track.get_shard_bounds(shard_index)
        unknown_intervals.append(_find_unknown_intervals(codes, start))
    return IntervalSet.union(unknown_intervals)


def write_sequence_summary(track: StoredTrack, unknown_intervals: Iterable[IntervalSet]) -> None:
    """Write the summary of `track`, given the results of `prepare_shards` for every shard."""
    write_record(track.summary_path, edges=IntervalSet.union(unknown_intervals).boundaries)


def read_unknown_intervals(track: StoredTrack, regions: IntervalSet) -> IntervalSet:
    """Return the bases of the prepared `regions` that are N, even if `track` has no summary."""
    if filesystem.path_exists(track.summary_path):
        return IntervalSet(track.read_summary()["edges"]) & regions
    return _read_shard_unknown_intervals(track, track.list_overlapping_shards(regions)) & regions


def _read_shard_unknown_intervals(track: StoredTrack, shard_indices: Iterable[int]) -> IntervalSet:
    reader = track.create_reader()
    return IntervalSet.union(
        _find_unknown_intervals(reader.read(start, end), start)
        for start, end in map(track.get_shard_bounds, shard_indices)
    )


def _find_unknown_intervals(codes: np.ndarray, shard_start: int) -> IntervalSet:
    """Return the intervals of N in a shard. The last shard is padded with N to the full length."""
    is_unknown = np.ones(tracks.SHARD_LENGTH, bool)
    is_unknown[: len(codes)] = codes == N_CODE
    return IntervalSet.from_mask(is_unknown, shard_start)


def _read_contig_record(track: StoredTrack) -> Record:
    return read_record(filesystem.join_path(track.directory, CONTIGS_FILE_NAME))


def _inspect_genome(
    genome_file: filesystem.InputFile,
) -> tuple[GenomeFormat, dict[str, int], FastaIndex | None]:
    """Return how the file is to be read, its contig lengths, and its index if it has one."""
    path = genome_file.path
    if twobit.is_twobit(path):
        return GenomeFormat.TWOBIT, twobit.open_twobit(genome_file).contig_sizes, None
    index = fasta_index.read_existing_index(path)
    if index:
        return GenomeFormat.FASTA_WITH_EXISTING_INDEX, index.get_contig_sizes(), index
    index = fasta_index.build_index(path)
    sizes = index.get_contig_sizes() if index else fasta.read_fasta_contig_sizes(path)
    fasta_index.require_sizes_match_index(path, sizes)
    genome_format = GenomeFormat.FASTA_WITH_BUILT_INDEX if index else GenomeFormat.STREAMED_FASTA
    return genome_format, sizes, index


def _iter_shard_codes(
    genome_file: filesystem.InputFile,
    assembly: Assembly,
    track: StoredTrack,
    shard_indices: Sequence[int],
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each of the ascending `shard_indices` with its base codes, from `genome_file`."""
    if not shard_indices:
        return
    genome_file.require_unchanged()
    record = _read_contig_record(track)
    if record["format"][0] == GenomeFormat.STREAMED_FASTA:
        requested_shards = set(shard_indices)
        for shard_index, codes in _stream_shard_codes(genome_file.path, assembly, track):
            if shard_index in requested_shards:
                yield shard_index, codes
        return

    for shard_index in shard_indices:
        start, end = track.get_shard_bounds(shard_index)
        codes = np.full(end - start, N_CODE, np.uint8)
        with _open_region_reader(genome_file, assembly, record, start, end) as read_bases:
            for interval in assembly.iter_intervals(start, end):
                offset = assembly.offsets[interval.chrom] + interval.start - start
                codes[offset : offset + len(interval)] = encode_sequence(read_bases(interval))
        yield shard_index, codes


def _open_region_reader(
    genome_file: filesystem.InputFile, assembly: Assembly, record: Record, start: int, end: int
) -> AbstractContextManager[Callable[[Interval], bytes]]:
    """Open a function that reads any interval within the global range [`start`, `end`)."""
    if record["format"][0] == GenomeFormat.TWOBIT:
        return nullcontext(twobit.open_twobit(genome_file).read_bases)
    index = FastaIndex(
        names=assembly.names,
        layouts=record["layouts"].reshape(len(assembly.names), -1),
        block_offsets=record["block_offsets"].reshape(-1, 2),
    )
    contig_starts = assembly.get_genome_intervals().starts
    start_index, end_index = contig_starts.searchsorted([start, end], "right").tolist()
    contig_slice = slice(max(start_index - 1, 0), end_index)
    return open_indexed_fasta(genome_file.path, index.select_contigs(contig_slice))


def _stream_shard_codes(
    path: str, assembly: Assembly, track: StoredTrack
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index and the base codes of every shard, in one pass over the FASTA file."""
    blocks = _iter_padded_blocks(path, assembly)
    buffer = bytearray()
    for shard_index in track.shard_indices:
        start, end = track.get_shard_bounds(shard_index)
        while len(buffer) < end - start:
            buffer += next(blocks)
        yield shard_index, encode_sequence(bytes(buffer[: end - start]))
        del buffer[: end - start]


def _iter_padded_blocks(path: str, assembly: Assembly) -> Iterator[bytes]:
    """Yield the bases at all global coordinates, with N between the contigs."""
    position = 0
    for contig_name, bases in fasta.read_fasta_blocks(path):
        if not bases:
            # An empty block starts a contig, so fill the gap before it.
            bases = b"N" * (assembly.offsets[contig_name] - position)
        position += len(bases)
        yield bases
    yield b"N" * (assembly.length - position)
