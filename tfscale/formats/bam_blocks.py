"""Reads the records in a range of a BAM file, whose BGZF blocks can be decompressed separately.

A *virtual offset* is `block_offset << VIRTUAL_OFFSET_SHIFT | offset_in_decompressed_block`.
"""

from collections.abc import Iterator
from itertools import batched
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal import isal_zlib

from tfscale.genome.read_table import ReadTable

VIRTUAL_OFFSET_SHIFT = 16
MAX_BLOCK_BYTES = 1 << VIRTUAL_OFFSET_SHIFT
# The header ends with the `BC` field, whose last two bytes are the block's size minus one.
BLOCK_HEADER_BYTES = 18
# A batch of 4 MiB outweighs numpy's cost per call, and malloc reuses its memory for the next.
BLOCKS_PER_BATCH = 64
GZIP_WINDOW_BITS = 31
# isal's stubs declare an instance instead of a class.
_DECOMPRESSION_ERROR: Any = isal_zlib.error


class AlignmentBatch(NamedTuple):
    """Consecutive records.

    Attributes:
        table: The columns of `bam_decoder.decode_records`.
        data: The decompressed bytes, to which the column `barcode_offsets` refers.
    """

    table: ReadTable
    data: bytes

    def get_barcodes(self, rows: np.ndarray) -> list[str]:
        """Return the CB tags of `rows`, each of which must have one."""
        offsets = self.table["barcode_offsets"][rows].tolist()
        values = (self.data[offset : self.data.index(0, offset)] for offset in offsets)
        return [value.decode(errors="replace").strip() for value in values]


def read_bam_range(
    stream: BinaryIO, start_offset: int, end_offset: int | None, contig_count: int
) -> Iterator[AlignmentBatch]:
    """Yield the records between two virtual offsets.

    Args:
        stream: The compressed file.
        start_offset: The start of a record.
        end_offset: The start of a later record, or None for the end of the file.
        contig_count: The number of contigs in the file's header.

    Raises:
        ValueError: A block or a record is invalid, or the range ends within a record.
    """
    from tfscale.formats import bam_decoder

    remainder = b""
    blocks = _iter_blocks(stream, start_offset, end_offset)
    for batch_blocks in batched(blocks, BLOCKS_PER_BATCH, strict=False):
        data = b"".join([remainder, *batch_blocks])
        columns, skips, decoded_size = bam_decoder.decode_records(
            np.frombuffer(data, np.uint8), contig_count
        )
        remainder = data[decoded_size:]
        table = ReadTable(dict(zip(bam_decoder.COLUMN_NAMES, columns, strict=True)), skips)
        yield AlignmentBatch(table, data)
    if remainder:
        raise ValueError("the last record is incomplete")


def _iter_blocks(stream: BinaryIO, start_offset: int, end_offset: int | None) -> Iterator[bytes]:
    """Yield the decompressed bytes between two virtual offsets, with each block's CRC verified."""
    block_offset, data_start = divmod(start_offset, MAX_BLOCK_BYTES)
    stream.seek(block_offset)
    while end_offset is None or block_offset << VIRTUAL_OFFSET_SHIFT < end_offset:
        header = stream.read(BLOCK_HEADER_BYTES)
        if not header:
            return
        block_size = int.from_bytes(header[-2:], "little") + 1
        if header[12:14] != b"BC" or block_size < BLOCK_HEADER_BYTES:
            raise ValueError(f"no BGZF block starts at byte {block_offset:,}")
        block = header + stream.read(block_size - BLOCK_HEADER_BYTES)
        try:
            data = isal_zlib.decompress(block, GZIP_WINDOW_BITS, MAX_BLOCK_BYTES)
        except _DECOMPRESSION_ERROR:
            raise ValueError(f"the block at byte {block_offset:,} is invalid") from None
        if end_offset is not None and end_offset >> VIRTUAL_OFFSET_SHIFT == block_offset:
            data = data[: end_offset % MAX_BLOCK_BYTES]
        yield data[data_start:]
        data_start = 0
        block_offset += block_size
