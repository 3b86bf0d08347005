"""Tracks with one value per base of an assembly, stored as directories of Arrow shards.

All positions are 0-based global coordinates, and ranges are half-open.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tfscale import filesystem
from tfscale.genome.intervals import IntervalSet, RunLengthEncoding
from tfscale.genome.normalization import QuantileMap
from tfscale.store.records import Record, RecordReader, read_record, write_records

# A chunk is one record of a shard, and the smallest unit that can be read.
CHUNK_LENGTH = 1 << 16
CHUNKS_PER_SHARD = 64
SHARD_LENGTH = CHUNK_LENGTH * CHUNKS_PER_SHARD
MAX_OPEN_SHARDS = 128
SUMMARY_FILE_NAME = "summary.arrow"


@dataclass(frozen=True)
class StoredTrack:
    """A track of base codes (uint8), or of a signal (float32, run-length encoded).

    Attributes:
        directory: Contains the shards, and a summary. Either may be missing.
        length: The number of positions in the track.
    """

    directory: str
    length: int

    @property
    def shard_indices(self) -> range:
        """The indices of all shards, whether or not they have been written."""
        return range(math.ceil(self.length / SHARD_LENGTH))

    @property
    def summary_path(self) -> str:
        """The path of the summary record."""
        return filesystem.join_path(self.directory, SUMMARY_FILE_NAME)

    def get_shard_path(self, shard_index: int) -> str:
        """Return the path of a shard."""
        return filesystem.join_path(self.directory, _format_shard_name(shard_index))

    def get_shard_bounds(self, shard_index: int) -> tuple[int, int]:
        """Return the start and end positions of a shard."""
        start = shard_index * SHARD_LENGTH
        return start, min(start + SHARD_LENGTH, self.length)

    def list_overlapping_shards(self, regions: IntervalSet) -> list[int]:
        """Return the ascending indices of the shards that hold any base of `regions`."""
        index_ranges = regions.clip(0, self.length).to_bin_indices(SHARD_LENGTH)
        return np.flatnonzero(index_ranges.to_mask(0, len(self.shard_indices))).tolist()

    def find_missing_files(self) -> tuple[list[int], bool]:
        """Return the indices of the missing shards, and whether the summary is missing."""
        existing_names = filesystem.list_directory(self.directory)
        missing_indices = [
            index for index in self.shard_indices if _format_shard_name(index) not in existing_names
        ]
        return missing_indices, SUMMARY_FILE_NAME not in existing_names

    def write_shard(self, shard_index: int, values: np.ndarray) -> None:
        """Write a shard. `values` has one element for each position within the shard's bounds."""
        chunk_starts = range(0, len(values), CHUNK_LENGTH)
        records = (_encode_chunk(values[start : start + CHUNK_LENGTH]) for start in chunk_starts)
        write_records(self.get_shard_path(shard_index), records)

    def read_summary(self) -> Record:
        """Read the summary record."""
        return read_record(self.summary_path)

    def get_missing_contigs(self) -> IntervalSet:
        """Return the contigs on which the signal is 0 everywhere, and is treated as unknown."""
        return IntervalSet(self.read_summary()["absent"])

    def get_top_bins(self, strict: bool = False) -> IntervalSet:
        """Return the 3% of 256-base bins with the highest signal, or the top 0.5% if `strict`."""
        column = "top" if strict else "open"
        return IntervalSet(self.read_summary()[column])

    def verify_integrity(self) -> None:
        """Raise CorruptFileError if any chunk is missing or has the wrong checksum."""
        for shard_index in self.shard_indices:
            reader = RecordReader(self.get_shard_path(shard_index))
            start, end = self.get_shard_bounds(shard_index)
            for record_index in range(math.ceil((end - start) / CHUNK_LENGTH)):
                # Reading a record verifies its checksum.
                reader[record_index]

    def create_reader(
        self, transform: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> TrackReader:
        """Create a reader that applies the elementwise function `transform` to signal values."""
        return TrackReader(self, transform)


def _format_shard_name(shard_index: int) -> str:
    return f"{shard_index:05d}.arrow"


def _encode_chunk(chunk: np.ndarray) -> Record:
    if chunk.dtype == np.uint8:
        return {"bases": chunk}
    runs = RunLengthEncoding.from_dense(chunk)
    return {"lengths": runs.lengths.astype(np.int32), "values": runs.values}


@lru_cache(MAX_OPEN_SHARDS)
def _open_shard(reader: TrackReader, shard_index: int) -> RecordReader:
    path = reader.track.get_shard_path(shard_index)
    cache_directory = reader.local_cache_directory
    if not cache_directory or not filesystem.is_remote(path):
        return RecordReader(path)
    local_path = filesystem.join_path(cache_directory, filesystem.compute_cache_key(path))
    if not filesystem.path_exists(local_path):
        filesystem.link_or_copy(path, local_path)
    return RecordReader(local_path, original_path=path)


class TrackReader:
    """A reader of arbitrary ranges of a `StoredTrack`."""

    def __init__(
        self, track: StoredTrack, transform: Callable[[np.ndarray], np.ndarray] | None
    ) -> None:
        self.track = track
        self.transform = transform
        self.local_cache_directory: str | None = None

    def set_local_cache(self, local_cache_directory: str | None) -> TrackReader:
        """Download each S3 shard once to `local_cache_directory`, to speed up many small reads.

        Returns:
            This reader.
        """
        self.local_cache_directory = local_cache_directory
        return self

    def read_chunk(self, chunk_index: int) -> np.ndarray:
        """Decode the chunk that starts at `chunk_index * CHUNK_LENGTH`. It may be read-only."""
        shard_index, record_index = divmod(chunk_index, CHUNKS_PER_SHARD)
        record = _open_shard(self, shard_index)[record_index]
        if "bases" in record:
            return record["bases"]
        values = record["values"]
        if self.transform:
            values = self.transform(values)
        return RunLengthEncoding(record["lengths"], values).to_dense()

    def read(
        self,
        start: int,
        end: int,
        load_chunk: Callable[[TrackReader, int], np.ndarray] = read_chunk,
    ) -> np.ndarray:
        """Return the values in [start, end) as a new array, padded with 0 outside the track.

        Args:
            start: The first position, which may be negative.
            end: The position after the last, which may exceed the track's length.
            load_chunk: A replacement for `read_chunk`, such as a cached version of it.
        """
        clipped_start = max(start, 0)
        clipped_end = min(end, self.track.length)
        chunk_indices = range(clipped_start // CHUNK_LENGTH, math.ceil(clipped_end / CHUNK_LENGTH))
        slices = []
        for chunk_index in chunk_indices:
            chunk_start = chunk_index * CHUNK_LENGTH
            chunk = load_chunk(self, chunk_index)
            slices.append(chunk[max(clipped_start - chunk_start, 0) : clipped_end - chunk_start])
        values = np.concatenate(slices)
        if len(values) < end - start:
            return np.pad(values, (clipped_start - start, end - clipped_end))
        return values


@dataclass(frozen=True)
class NormalizedTrack:
    """A raw signal track that is normalized as it is read.

    Attributes:
        track: The raw signal.
        quantile_map_path: The record of the quantile map to apply, if there is one.
        scale_factor: The multiplier to apply if there is no quantile map.
    """

    track: StoredTrack
    quantile_map_path: str | None = None
    scale_factor: float = 1.0

    def create_reader(self) -> TrackReader:
        """Create a reader that returns normalized values."""
        if self.quantile_map_path is None:
            return self.track.create_reader(lambda values: values * self.scale_factor)
        record = read_record(self.quantile_map_path)
        slope, intercept = record["extrapolation"]
        quantile_map = QuantileMap(
            values=record["values"], targets=record["targets"], slope=slope, intercept=intercept
        )
        return self.track.create_reader(quantile_map)
