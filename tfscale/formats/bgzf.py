"""Random access to the decompressed bytes of a bgzip file, by its .gzi index.

Biopython's BGZF reader, which pyfaidx would use, takes four times as long to read a chromosome.
"""

import io
from collections.abc import Buffer
from typing import BinaryIO

import numpy as np
from isal import igzip

# A block has at most 64 KiB. Empty blocks, which an index may omit, can follow it.
MAX_INDEX_ENTRY_BYTES = 1 << 17
GZI_ENTRY_BYTES = 16
GZI_HEADER_BYTES = 8


def parse_gzi(content: bytes) -> np.ndarray:
    """Return each block's compressed and decompressed offset, [block, 2], from a .gzi file.

    Raises:
        ValueError: `content` is not a .gzi index.
    """
    entry_count = int.from_bytes(content[:GZI_HEADER_BYTES], "little")
    if len(content) != GZI_HEADER_BYTES + entry_count * GZI_ENTRY_BYTES:
        raise ValueError(f"a .gzi index of {entry_count} entries has {len(content)} bytes")
    entries = np.frombuffer(content, "<i8", offset=GZI_HEADER_BYTES).reshape(-1, 2)
    # The file omits the first block.
    block_offsets = np.vstack([np.zeros((1, 2), np.int64), entries])
    if (block_offsets[1:] < block_offsets[:-1]).any():
        raise ValueError("the offsets in the .gzi index are not ascending")
    return block_offsets


class DecompressedBgzfStream(io.RawIOBase):
    """A seekable view of a bgzip file. A block that disagrees with the index raises OSError."""

    def __init__(self, compressed_stream: BinaryIO, block_offsets: np.ndarray) -> None:
        """Wrap `compressed_stream`, whose index from `parse_gzi` is `block_offsets`."""
        self._compressed_stream = compressed_stream
        self._compressed_offsets = block_offsets[:, 0]
        self._block_starts = np.ascontiguousarray(block_offsets[:, 1])
        self._position = 0
        self._block_start = 0
        self._block = b""

    def readable(self) -> bool:
        """Return True."""
        return True

    def seekable(self) -> bool:
        """Return True."""
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move to a decompressed offset, which cannot be relative to the end."""
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("cannot seek from the end of a bgzip file")
        self._position = offset if whence == io.SEEK_SET else self._position + offset
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        """Fill `buffer` up to the end of the current block, and return the number of bytes."""
        if not 0 <= self._position - self._block_start < len(self._block):
            self._load_block(int(self._block_starts.searchsorted(self._position, "right")) - 1)
        destination = memoryview(buffer)
        offset = self._position - self._block_start
        data = self._block[offset : offset + len(destination)]
        destination[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _load_block(self, block_index: int) -> None:
        compressed_start = int(self._compressed_offsets[block_index])
        block_start = int(self._block_starts[block_index])
        is_last = block_index + 1 == len(self._block_starts)
        byte_count = MAX_INDEX_ENTRY_BYTES
        if not is_last:
            compressed_end = int(self._compressed_offsets[block_index + 1])
            byte_count = min(compressed_end - compressed_start, byte_count)
        self._compressed_stream.seek(compressed_start)
        compressed_block = self._compressed_stream.read(byte_count)
        block: bytes = igzip.decompress(compressed_block)  # type: ignore[no-untyped-call]
        if not is_last and block_start + len(block) != self._block_starts[block_index + 1]:
            raise OSError(f"the block at byte {compressed_start:,} disagrees with the .gzi index")
        self._block_start = block_start
        self._block = block
