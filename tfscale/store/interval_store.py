"""An external bucket sort that assigns a file's intervals to track shards in bounded memory."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.store.records import (
    Record,
    RecordReader,
    decode_names,
    encode_names,
    read_record,
    write_record,
    write_records,
)
from tfscale.store.tracks import SHARD_LENGTH

INTERVALS_PER_PARTITION = 1 << 21
# A record's key is `group_index << GROUP_KEY_SHIFT | shard_index`.
GROUP_KEY_SHIFT = 32
INDEX_FILE_NAME = "index.arrow"
COUNTS_FILE_NAME = "counts.arrow"


@dataclass
class ReadCounts:
    """What became of the reads in a file, or in a subset of it.

    Attributes:
        fragment_count: The pairs, fragments or bedGraph rows that were counted.
        single_read_count: The single-end reads that were counted.
        dropped_counts: The number that each filter removed, by reason.
        contig_counts: The number that passed the reader's filters, by the file's contig name.
        example_barcodes: A few of the file's barcodes, for messages.
        is_barcode_matched: Whether the file has the barcode of each entry of the barcode table.
    """

    fragment_count: int = 0
    single_read_count: int = 0
    dropped_counts: Counter[str] = field(default_factory=Counter)
    contig_counts: Counter[str] = field(default_factory=Counter)
    example_barcodes: list[str] = field(default_factory=list)
    is_barcode_matched: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    @property
    def retained_count(self) -> int:
        """The number of fragments and single reads that were counted."""
        return self.fragment_count + self.single_read_count

    def add_counts(self, other: ReadCounts) -> None:
        """Add the counts of another subset of the same file."""
        self.fragment_count += other.fragment_count
        self.single_read_count += other.single_read_count
        self.dropped_counts += other.dropped_counts
        self.contig_counts += other.contig_counts
        self.example_barcodes = self.example_barcodes or other.example_barcodes
        self.is_barcode_matched |= other.is_barcode_matched


@dataclass(frozen=True)
class ShardedIntervalStore:
    """A directory of intervals that can be read by group and shard.

    Each partition file has one record for each group and shard that occurs in it. The index file
    lists the key and partition of every record, and is written last.
    """

    directory: str

    @property
    def _index_path(self) -> str:
        return filesystem.join_path(self.directory, INDEX_FILE_NAME)

    @property
    def _counts_path(self) -> str:
        return filesystem.join_path(self.directory, COUNTS_FILE_NAME)

    def _get_partition_path(self, partition_index: int) -> str:
        return filesystem.join_path(self.directory, _format_partition_name(partition_index))

    def exists(self) -> bool:
        """Return whether the index, the counts and every partition are present."""
        existing_names = filesystem.list_directory(self.directory)
        if not existing_names.issuperset([INDEX_FILE_NAME, COUNTS_FILE_NAME]):
            return False
        partition_indices = set(read_record(self._index_path)["partition_indices"].tolist())
        return existing_names.issuperset(map(_format_partition_name, partition_indices))

    def get_read_counts(self) -> ReadCounts:
        """Return the counts that `write_index` stored."""
        record = read_record(self._counts_path)
        values = json.loads(record["json"].tobytes())
        for name in ("dropped_counts", "contig_counts"):
            values[name] = Counter(values[name])
        return ReadCounts(**values, is_barcode_matched=record["is_barcode_matched"].astype(bool))

    def get_nonempty_groups(self) -> set[str]:
        """Return the names of the groups that have at least one interval."""
        index = read_record(self._index_path)
        group_names = decode_names(index)
        group_indices = np.unique(index["record_keys"] >> GROUP_KEY_SHIFT)
        return {group_names[group_index] for group_index in group_indices}

    def write_partitions(self, batches: Iterable[Record]) -> list[np.ndarray]:
        """Collect `batches` into partitions, and return the result of each `write_partition`."""
        keys_by_partition: list[np.ndarray] = []
        pending_batches: list[Record] = []

        def flush_batches() -> None:
            columns = _concatenate_records(pending_batches)
            keys_by_partition.append(self.write_partition(len(keys_by_partition), columns))
            pending_batches.clear()

        for batch in batches:
            if len(batch["starts"]):
                pending_batches.append(batch)
            pending_count = sum(len(pending["starts"]) for pending in pending_batches)
            if pending_count >= INTERVALS_PER_PARTITION:
                flush_batches()
        if pending_batches:
            flush_batches()
        return keys_by_partition

    def write_index(
        self,
        group_names: Sequence[str],
        keys_by_partition: Sequence[np.ndarray],
        read_counts: ReadCounts,
    ) -> None:
        """Complete the store.

        Args:
            group_names: The names of the groups, such as clusters of single cells.
            keys_by_partition: The result of `write_partition` for each partition index.
            read_counts: The counts of the whole file.
        """
        values = dict(vars(read_counts))
        is_barcode_matched = values.pop("is_barcode_matched")
        write_record(
            self._counts_path,
            json=np.frombuffer(json.dumps(values).encode(), np.uint8),
            is_barcode_matched=is_barcode_matched.astype(np.uint8),
        )
        record_counts = np.array([len(keys) for keys in keys_by_partition], int)
        write_record(
            self._index_path,
            record_keys=np.concatenate([np.zeros(0, int), *keys_by_partition]),
            partition_indices=np.repeat(np.arange(len(record_counts)), record_counts),
            names=encode_names(group_names),
        )

    def write_partition(self, partition_index: int, intervals: Record) -> np.ndarray:
        """Write one record per key, in shard coordinates, and return the sorted keys.

        Args:
            partition_index: Names the file. Several tasks may each write their own partition.
            intervals: In any order, with the columns `starts` and `ends`, in global coordinates,
                and `groups`, which indexes the group names. Those of a bedGraph also have
                `values` and `lines` (line numbers).
        """
        columns = dict(intervals)
        starts = columns.pop("starts")
        ends = columns.pop("ends")
        groups = columns.pop("groups")
        if not len(starts):
            return np.zeros(0, np.int64)

        # Repeat each interval once for every shard that it overlaps.
        shard_counts = (ends - 1) // SHARD_LENGTH - starts // SHARD_LENGTH + 1
        rows = np.repeat(np.arange(len(starts)), shard_counts)
        shard_indices = (starts // SHARD_LENGTH - shard_counts.cumsum() + shard_counts)[rows]
        shard_indices += np.arange(len(rows))

        keys = groups[rows].astype(np.int64) << GROUP_KEY_SHIFT | shard_indices
        order = np.argsort(keys, kind="stable")
        rows = rows[order]
        keys = keys[order]
        shard_starts = shard_indices[order] * SHARD_LENGTH
        sorted_columns = {name: column[rows] for name, column in columns.items()}
        for name, positions in (("starts", starts), ("ends", ends)):
            offsets = (positions[rows] - shard_starts).clip(0, SHARD_LENGTH)
            sorted_columns[name] = offsets.astype(np.int32)

        record_starts = np.flatnonzero(np.diff(keys, prepend=-1))

        def iter_records() -> Iterator[Record]:
            for start, end in pairwise([*record_starts, len(keys)]):
                yield {name: column[start:end] for name, column in sorted_columns.items()}

        write_records(self._get_partition_path(partition_index), iter_records())
        return keys[record_starts]

    def _read_shard_records(self, group_name: str, shard_index: int) -> Iterator[Record]:
        index = read_record(self._index_path)
        partition_indices = index["partition_indices"]
        key = decode_names(index).index(group_name) << GROUP_KEY_SHIFT | shard_index
        for row in np.flatnonzero(index["record_keys"] == key).tolist():
            partition_index = int(partition_indices[row])
            first_row = int(partition_indices.searchsorted(partition_index))
            yield RecordReader(self._get_partition_path(partition_index))[row - first_row]

    def compute_depth(self, group_name: str, shard_index: int) -> np.ndarray:
        """Count the group's intervals that cover each base of a shard, as int32 [SHARD_LENGTH]."""
        depth_changes = np.zeros(SHARD_LENGTH + 1, np.int32)
        increment = np.int32(1)
        for record in self._read_shard_records(group_name, shard_index):
            np.add.at(depth_changes, record["starts"], increment)
            np.subtract.at(depth_changes, record["ends"], increment)
        return depth_changes[:-1].cumsum(dtype=np.int32)

    def read_bedgraph_values(self, shard_index: int, source: str) -> np.ndarray:
        """Return the value of each base of a shard, [SHARD_LENGTH], or 0 where it has no row.

        Raises:
            InputError: Two rows of the bedGraph file `source` overlap.
        """
        records = list(self._read_shard_records("", shard_index))
        if not records:
            return np.zeros(SHARD_LENGTH, np.float32)
        columns = _concatenate_records(records)
        order = np.argsort(columns["starts"], kind="stable")
        starts = columns["starts"][order]
        ends = columns["ends"][order]
        values = columns["values"][order]

        overlaps_next = starts[1:] < ends[:-1]
        if overlaps_next.any():
            row = overlaps_next.argmax()
            earlier_line, later_line = sorted(columns["lines"][order[row : row + 2]])
            reason = f"the interval overlaps line {earlier_line}, so some bases have two values"
            raise InputError(f"{source}, line {later_line}", reason, "Give each base one row.")

        # The runs alternate between gaps, which are 0, and intervals.
        boundaries = np.column_stack([starts, ends]).ravel()
        run_lengths = np.diff(boundaries, prepend=0, append=SHARD_LENGTH)
        run_values = np.r_[np.float32(0), np.column_stack([values, 0 * values]).ravel()]
        return np.repeat(run_values, run_lengths)


def _format_partition_name(partition_index: int) -> str:
    return f"{partition_index:05d}.arrow"


def _concatenate_records(records: Sequence[Record]) -> dict[str, np.ndarray]:
    columns = {}
    for name in records[0]:
        columns[name] = np.concatenate([record[name] for record in records])
    return columns
