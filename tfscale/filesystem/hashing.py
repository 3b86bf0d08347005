"""Cache keys, fingerprints that detect a changed input, and checksums of results."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from isal.isal_zlib import crc32

from tfscale.errors import InputChangedError
from tfscale.filesystem.backends import get_filesystem, is_remote
from tfscale.filesystem.read import translate_input_errors

BLOCK_SIZE = 1 << 16
MAX_FULLY_HASHED_SIZE = 1 << 24
SAMPLED_BLOCK_COUNT = 16


def compute_cache_key(*components: object) -> str:
    """Hash the JSON-serializable `components` that determine a result into 24 hex digits."""
    return compute_sha256(json.dumps(components, sort_keys=True).encode())[:24]


def compute_sha256(data: bytes) -> str:
    """Return the SHA-256 digest of `data` in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def get_fingerprint(path: str) -> list[object]:
    """Return a cache key that changes with the file's content, but not with its permissions.

    On S3 it is the path, size and ETag. On disk it is the real path, size, modification time and
    a CRC-32 of the content, which is sampled in a file larger than MAX_FULLY_HASHED_SIZE.
    """
    with translate_input_errors(path):
        if is_remote(path):
            info = get_filesystem(path).info(path)
            return [path, info["size"], info.get("ETag")]
        stat = os.stat(path)
        fingerprint: list[object] = [os.path.realpath(path), stat.st_size, stat.st_mtime_ns]
        if os.path.isfile(path):
            fingerprint.append(_hash_content(path, stat.st_size, stat.st_ino, stat.st_ctime_ns))
        return fingerprint


@lru_cache(4096)
def _hash_content(path: str, size: int, inode: int, change_time: int) -> int:
    """Return the content's CRC-32. `inode` and `change_time` only invalidate the cached value."""
    with open(path, "rb", buffering=0) as stream:
        if size <= MAX_FULLY_HASHED_SIZE:
            return crc32(stream.readall())
        checksum = 0
        for index in range(SAMPLED_BLOCK_COUNT):
            stream.seek((size - BLOCK_SIZE) * index // (SAMPLED_BLOCK_COUNT - 1))
            checksum = crc32(stream.read(BLOCK_SIZE), checksum)
        return checksum


@dataclass(frozen=True)
class InputFile:
    """An input's path, with the fingerprint that it had when the job was planned."""

    path: str
    fingerprint: tuple[object, ...]

    @classmethod
    def from_path(cls, path: str) -> Self:
        """Record the current fingerprint of the file at `path`."""
        return cls(path, tuple(get_fingerprint(path)))

    def require_unchanged(self) -> None:
        """Raise InputChangedError unless the file still has its fingerprint."""
        # The real path is not compared, because another node may resolve symlinks differently.
        if tuple(get_fingerprint(self.path))[1:] != self.fingerprint[1:]:
            raise InputChangedError.from_path(self.path)


def compute_checksum(path: str) -> str:
    """Return `crc32:...` of all of a local file's content, or `etag:...` of an S3 object."""
    with translate_input_errors(path):
        if is_remote(path):
            return f"etag:{get_filesystem(path).info(path).get('ETag')}"
        checksum = 0
        with open(path, "rb", buffering=0) as stream:
            while block := stream.read(4 * BLOCK_SIZE):
                checksum = crc32(block, checksum)
        return f"crc32:{checksum:08x}"
