"""Arrow files of records. A record is a few named arrays, with its own checksum and optional key.

Each record is one Arrow batch, so it can be read and verified without the rest of its file.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from tfscale import filesystem
from tfscale.errors import InputError

type Record = Mapping[str, np.ndarray]
# What a record describes, such as (tf, cell) or (method, tf, cell).
type RecordKey = tuple[str, ...]
type KeyedRecord = tuple[RecordKey, Record]


class CorruptFileError(InputError):
    """A file that tfscale wrote is missing or fails verification."""

    is_collectable = False

    @classmethod
    def from_path(cls, path: str) -> CorruptFileError:
        """Return the error for the file at `path`."""
        return cls(path, "the file is missing or corrupt", "Restore the file from a backup.")


def write_keyed_records(path: str, records: Iterable[KeyedRecord], compress: bool = True) -> None:
    """Write a file of records atomically.

    Args:
        path: A local path or an S3 address.
        records: At least one. All have the same array names and dtypes. Arrays are flattened.
        compress: Whether to compress the arrays with zstd.
    """
    options = pa.ipc.IpcWriteOptions(compression="zstd" if compress else None, use_threads=False)
    with filesystem.open_atomic(path) as stream, ExitStack() as stack:
        writer = None
        for key, record in records:
            arrays = {name: np.ascontiguousarray(array).ravel() for name, array in record.items()}
            batch = pa.record_batch({name: _to_list_array(array) for name, array in arrays.items()})
            if writer is None:
                writer = stack.enter_context(pa.ipc.new_file(stream, batch.schema, options=options))
            metadata = {"crc32": _compute_checksum(arrays)}
            if key:
                metadata["key"] = _encode_key(key)
            writer.write_batch(batch, custom_metadata=metadata)


def write_records(path: str, records: Iterable[Record], compress: bool = True) -> None:
    """Write records that are identified by their index, as `write_keyed_records` does."""
    write_keyed_records(path, (((), record) for record in records), compress)


def write_record(path: str, **arrays: np.ndarray) -> None:
    """Write a file with a single record."""
    write_records(path, [arrays])


def read_record(path: str) -> Record:
    """Read the first record of a file."""
    return RecordReader(path)[0]


class RecordReader:
    """Reads and verifies the records of one file, in any order."""

    def __init__(self, path: str, original_path: str | None = None) -> None:
        """Open `path`. If it is a local copy, errors name `original_path` instead."""
        self.path = original_path or path
        with self._translate_errors():
            source = filesystem.open_binary(path) if filesystem.is_remote(path) else pa.OSFile(path)
            options = pa.ipc.IpcReadOptions(use_threads=False)
            self._reader = pa.ipc.open_file(source, options=options)

    def __getitem__(self, index: int) -> Record:
        return self.read(index)

    def read(self, index: int, expected_key: RecordKey = ()) -> Record:
        """Return the record at `index`, as flat read-only arrays.

        Raises:
            CorruptFileError: The record is missing, fails its checksum, or lacks `expected_key`.
        """
        with self._translate_errors():
            batch, metadata = self._reader.get_batch_with_custom_metadata(index)
            batch.validate()
            record = {
                name: np.asarray(column.values.to_tensor())
                for name, column in zip(batch.schema.names, batch.columns, strict=True)
            }
            if not metadata or metadata.get("crc32") != _compute_checksum(record):
                raise CorruptFileError.from_path(self.path)
            if expected_key and metadata.get("key") != _encode_key(expected_key):
                raise CorruptFileError.from_path(self.path)
        return record

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with filesystem.translate_s3_errors(self.path):
                yield
        except PermissionError, ConnectionError, TimeoutError:
            raise
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            # An errno other than ENOENT means that the disk or the network failed.
            if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError):
                raise
            raise CorruptFileError.from_path(self.path) from error


@dataclass(frozen=True)
class ShardSet:
    """Shard files that each hold one record for each of the same keys.

    Attributes:
        paths: The files, in the order of their partitions.
        record_keys: The keys, in the order of the records in each file.
    """

    paths: Sequence[str]
    record_keys: Sequence[RecordKey]

    @cached_property
    def _index_by_key(self) -> dict[RecordKey, int]:
        return {key: index for index, key in enumerate(self.record_keys)}

    def read_shard(self, path: str) -> dict[RecordKey, Record]:
        """Read every record of one shard, and verify their stored keys."""
        reader = RecordReader(path)
        return {key: reader.read(index, key) for index, key in enumerate(self.record_keys)}

    def read_records(self, key: RecordKey) -> Iterator[Record]:
        """Yield the record with `key` from each shard in order, and verify its stored key."""
        if not self.paths:
            return iter(())
        index = self._index_by_key[key]
        return filesystem.map_requests(
            lambda path: RecordReader(path).read(index, key), self.paths, self.paths[0]
        )


def to_arrow_array(array: np.ndarray) -> pa.Array:
    """Wrap a contiguous one-dimensional array without copying it."""
    # pa.array would import pandas, which takes longer than a small job.
    arrow_type = pa.from_numpy_dtype(array.dtype)
    return pa.Array.from_buffers(arrow_type, len(array), [None, pa.py_buffer(array)])


def encode_names(names: Iterable[str]) -> np.ndarray:
    """Encode names that contain no newline as a byte array, for a record's `names` column."""
    return np.frombuffer("\n".join(names).encode(), np.uint8)


def decode_names(record: Record) -> list[str]:
    """Decode the `names` column of `record`."""
    return record["names"].tobytes().decode().split("\n")


def _to_list_array(array: np.ndarray) -> pa.Array:
    """Wrap `array` as a column of one row, so that a record's arrays may differ in length."""
    offsets = to_arrow_array(np.array([0, len(array)]))
    return pa.LargeListArray.from_arrays(offsets, to_arrow_array(array))


def _compute_checksum(record: Record) -> bytes:
    checksum = 0
    for name, array in record.items():
        checksum = crc32(f"{name} {array.dtype.char}".encode(), checksum)
        checksum = crc32(array, checksum)
    return b"%08x" % checksum


def _encode_key(key: RecordKey) -> bytes:
    return json.dumps(key).encode()
