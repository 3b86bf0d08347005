"""A bigWig writer in two steps, so that the expensive step runs on the workers.

`encode_bigwig_fragment` compresses and summarizes any segment independently, and `write_bigwig`
only concatenates and indexes the fragments. Library writers do both in one process, and hold every
zoom level of the whole genome in memory.
"""

import shutil
import struct
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import IO, BinaryIO, NamedTuple

import numpy as np
from isal import isal_zlib

from tfscale.formats import bbi_layout

ZOOM_BIN_SIZES = tuple(256 * 4**level for level in range(7))
# Level 0 is the full-resolution data.
LEVEL_COUNT = 1 + len(ZOOM_BIN_SIZES)
COMPRESSION_LEVEL = 1

# The columns of `BigWigFragment.blocks`.
_BLOCK_COLUMN_COUNT = 6
_LEVEL, _CONTIG_ID, _START, _END, _BYTE_COUNT, _ITEM_COUNT = range(_BLOCK_COLUMN_COUNT)


class BigWigFragment(NamedTuple):
    """The encoded blocks of a range of the genome, at every level.

    Attributes:
        data: The concatenated compressed blocks as uint8, ordered by level.
        blocks: A uint32 array of shape [block, 6]: level, contig ID, start, end, byte count and
            item count.
        coarsest_zoom_records: The last zoom level's records as uint8, for the total summary.
    """

    data: np.ndarray
    blocks: np.ndarray
    coarsest_zoom_records: np.ndarray


class TrackSegment(NamedTuple):
    """The values of consecutive bases on one contig.

    Attributes:
        contig_id: The index of the contig in the assembly.
        start: The 0-based position of the first value on the contig.
        values: One value for each base.
    """

    contig_id: int
    start: int
    values: np.ndarray


class _EncodedBlock(NamedTuple):
    # A row of `BigWigFragment.blocks`.
    metadata: tuple[int, ...]
    data: bytes


def encode_bigwig_fragment(
    segments: Iterable[TrackSegment], quantization_steps: int | None = None
) -> BigWigFragment:
    """Compress `segments` and compute their zoom levels. Zeros are not stored.

    Args:
        segments: Non-overlapping segments in genome order.
        quantization_steps: If given, `round_bigwig_values` rounds the values to multiples of
            1 / `quantization_steps`.
    """
    runs_by_segment = []
    for contig_id, start, values in segments:
        runs_by_segment.append((contig_id, _encode_runs(start, values, quantization_steps)))

    blocks: list[_EncodedBlock] = []
    for contig_id, runs in runs_by_segment:
        blocks.extend(_compress_blocks(0, contig_id, runs))

    zoom_records = _build_zoom_records(runs_by_segment)
    if len(zoom_records):
        for level, bin_size in enumerate(ZOOM_BIN_SIZES, 1):
            zoom_records = _merge_zoom_records(zoom_records, bin_size)
            contig_ids = zoom_records["chrom"]
            contig_boundaries = np.flatnonzero(np.diff(contig_ids)) + 1
            for start, end in pairwise([0, *contig_boundaries.tolist(), len(zoom_records)]):
                contig_id = int(contig_ids[start])
                blocks.extend(_compress_blocks(level, contig_id, zoom_records[start:end]))

    block_table = np.array([block.metadata for block in blocks], np.uint32)
    return BigWigFragment(
        data=np.frombuffer(b"".join(block.data for block in blocks), np.uint8),
        blocks=block_table.reshape(-1, _BLOCK_COLUMN_COUNT),
        coarsest_zoom_records=zoom_records.view(np.uint8),
    )


def decode_bigwig_fragment(
    fragment: BigWigFragment, contig_id: int, start: int, end: int
) -> np.ndarray:
    """Return the values of `fragment` in `[start, end)` of one contig, and 0 where it has none."""
    values = np.zeros(end - start, np.float32)
    blocks = fragment.blocks.astype(np.int64)
    data_ends = blocks[:, _BYTE_COUNT].cumsum()
    is_selected = (blocks[:, _LEVEL] == 0) & (blocks[:, _CONTIG_ID] == contig_id)
    is_selected &= (blocks[:, _START] < end) & (blocks[:, _END] > start)
    for index in np.flatnonzero(is_selected):
        data_start = data_ends[index] - blocks[index, _BYTE_COUNT]
        section = isal_zlib.decompress(fragment.data[data_start : data_ends[index]].tobytes())
        runs = np.frombuffer(
            section, bbi_layout.BEDGRAPH_ITEM_DTYPE, offset=bbi_layout.SECTION_HEADER.size
        )
        for run_start, run_end, value in runs.tolist():
            values[max(run_start - start, 0) : max(run_end - start, 0)] = value
    return values


def round_bigwig_values(values: np.ndarray, quantization_steps: int) -> np.ndarray:
    """Round a bigWig's `values` to the nearest multiple of 1 / `quantization_steps`, ties to even.

    Apart from the format's float32 precision, this is the only rounding that the writer applies.
    It lengthens the runs of equal values, which makes the file smaller.

    Returns:
        A new array of the rounded values, in units of 1 / `quantization_steps`. The caller divides
        by `quantization_steps` after run-length encoding, once for each run and not for each base.
    """
    step_counts = values * quantization_steps
    return np.rint(step_counts, out=step_counts)


def _encode_runs(start: int, values: np.ndarray, quantization_steps: int | None) -> np.ndarray:
    """Return the non-zero runs of `values`, which begin at position `start`, as bedGraph items."""
    if quantization_steps:
        values = round_bigwig_values(values, quantization_steps)
    is_boundary = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_boundary[1:-1])
    # Split runs at the boundaries of the finest zoom bins, so that each run is in one bin.
    bin_size = ZOOM_BIN_SIZES[0]
    is_boundary[-start % bin_size :: bin_size] = True
    boundaries = np.flatnonzero(is_boundary)
    run_values = values[boundaries[:-1]]
    nonzero_indices = np.flatnonzero(run_values != 0)
    runs = np.empty(len(nonzero_indices), bbi_layout.BEDGRAPH_ITEM_DTYPE)
    runs["start"] = boundaries[nonzero_indices] + start
    runs["end"] = boundaries[nonzero_indices + 1] + start
    runs["value"] = run_values[nonzero_indices] / (quantization_steps or 1)
    return runs


def _build_zoom_records(runs_by_segment: list[tuple[int, np.ndarray]]) -> np.ndarray:
    """Return one zoom record for each run, given each segment's contig ID and runs."""
    contig_ids = [contig_id for contig_id, _ in runs_by_segment]
    run_arrays = [segment_runs for _, segment_runs in runs_by_segment]
    runs = np.frombuffer(
        b"".join(array.data for array in run_arrays), bbi_layout.BEDGRAPH_ITEM_DTYPE
    )
    records = np.empty(len(runs), bbi_layout.ZOOM_RECORD_DTYPE)
    records["chrom"] = np.repeat(contig_ids, [len(array) for array in run_arrays])
    records["start"] = runs["start"]
    records["end"] = runs["end"]
    records["covered"] = runs["end"] - runs["start"]
    records["min"] = runs["value"]
    records["max"] = runs["value"]
    records["sum"] = runs["value"] * records["covered"].astype(np.float32)
    records["squares"] = records["sum"] * runs["value"]
    return records


def _merge_zoom_records(records: np.ndarray, bin_size: int) -> np.ndarray:
    """Merge the sorted zoom `records` that are in the same bin of `bin_size` bases."""
    bin_indices = records["start"] // bin_size
    contig_ids = records["chrom"]
    starts_new_bin = (bin_indices[1:] != bin_indices[:-1]) | (contig_ids[1:] != contig_ids[:-1])
    first_indices = np.flatnonzero(np.r_[True, starts_new_bin])
    last_indices = np.r_[first_indices[1:], len(records)] - 1
    merged = records[first_indices]
    merged["end"] = records["end"][last_indices]
    merged["min"] = np.minimum.reduceat(records["min"], first_indices)
    merged["max"] = np.maximum.reduceat(records["max"], first_indices)
    for field in ("covered", "sum", "squares"):
        merged[field] = np.add.reduceat(records[field], first_indices)
    return merged


def _compress_blocks(level: int, contig_id: int, items: np.ndarray) -> Iterator[_EncodedBlock]:
    """Split one contig's bedGraph items (level 0) or zoom records into compressed blocks."""
    for index in range(0, len(items), bbi_layout.ITEMS_PER_BLOCK):
        block_items = items[index : index + bbi_layout.ITEMS_PER_BLOCK]
        start = int(block_items["start"][0])
        end = int(block_items["end"][-1])
        item_count = len(block_items)
        header = b""
        if level == 0:
            header = bbi_layout.SECTION_HEADER.pack(
                contig_id, start, end, 0, 0, bbi_layout.SECTION_TYPE_BEDGRAPH, 0, item_count
            )
        data = isal_zlib.compress(header + block_items.tobytes(), COMPRESSION_LEVEL)
        yield _EncodedBlock((level, contig_id, start, end, len(data), item_count), data)


def write_bigwig(
    stream: BinaryIO, contig_sizes: Mapping[str, int], fragments: Iterable[BigWigFragment]
) -> None:
    """Write a bigWig, holding only one fragment and the index in memory.

    Args:
        stream: An empty, seekable file.
        contig_sizes: Contig lengths by name, in the order of the contig IDs.
        fragments: The results of `encode_bigwig_fragment`, in genome order.
    """
    total_summary_offset = (
        bbi_layout.FILE_HEADER.size + len(ZOOM_BIN_SIZES) * bbi_layout.ZOOM_HEADER.size
    )
    chrom_tree_offset = total_summary_offset + bbi_layout.TOTAL_SUMMARY.size

    # The headers and the 8-byte block count are zero-filled until their values are known.
    stream.write(
        bytes(chrom_tree_offset) + bbi_layout.encode_chrom_tree(contig_sizes, chrom_tree_offset)
    )
    data_offset = stream.tell()
    stream.write(bytes(8))

    with ExitStack() as stack:
        zoom_files = [stack.enter_context(tempfile.TemporaryFile()) for _ in ZOOM_BIN_SIZES]
        blocks, coarsest_records = _write_fragments(fragments, [stream, *zoom_files])
        data_blocks = blocks[blocks[:, _LEVEL] == 0]
        index_offset = _write_index(stream, data_blocks, first_block_offset=data_offset + 8)
        zoom_headers = b""
        for level, (bin_size, zoom_file) in enumerate(
            zip(ZOOM_BIN_SIZES, zoom_files, strict=True), 1
        ):
            zoom_blocks = blocks[blocks[:, _LEVEL] == level]
            zoom_headers += _write_zoom_level(stream, bin_size, zoom_file, zoom_blocks)
    stream.write(struct.pack("<I", bbi_layout.BIGWIG_MAGIC))

    stream.seek(data_offset)
    stream.write(bbi_layout.DATA_HEADER.pack(len(data_blocks)))
    header = bbi_layout.BbiHeader(
        magic=bbi_layout.BIGWIG_MAGIC,
        version=bbi_layout.BBI_VERSION,
        zoom_level_count=len(ZOOM_BIN_SIZES),
        chrom_tree_offset=chrom_tree_offset,
        data_offset=data_offset,
        index_offset=index_offset,
        field_count=0,
        defined_field_count=0,
        autosql_offset=0,
        total_summary_offset=total_summary_offset,
        max_block_size=bbi_layout.ITEMS_PER_BLOCK * bbi_layout.ZOOM_RECORD_DTYPE.itemsize,
        extension_offset=0,
    )
    stream.seek(0)
    stream.write(bbi_layout.FILE_HEADER.pack(*header))
    stream.write(zoom_headers + _encode_total_summary(coarsest_records))


def _write_fragments(
    fragments: Iterable[BigWigFragment], level_streams: Sequence[IO[bytes]]
) -> tuple[np.ndarray, np.ndarray]:
    """Append each fragment's blocks to the stream of their level.

    Returns:
        The fragments' concatenated `blocks`, and the zoom records of the coarsest level.
    """
    block_tables = [np.empty((0, _BLOCK_COLUMN_COUNT), np.uint32)]
    coarsest_chunks = []
    for fragment in fragments:
        level_sizes = np.bincount(
            fragment.blocks[:, _LEVEL],
            weights=fragment.blocks[:, _BYTE_COUNT],
            minlength=LEVEL_COUNT,
        )
        data_by_level = np.split(fragment.data, level_sizes.cumsum().astype(int)[:-1])
        for level_stream, level_data in zip(level_streams, data_by_level, strict=True):
            level_stream.write(level_data.data)
        block_tables.append(fragment.blocks)
        coarsest_chunks.append(fragment.coarsest_zoom_records.tobytes())
    coarsest_records = np.frombuffer(b"".join(coarsest_chunks), bbi_layout.ZOOM_RECORD_DTYPE)
    return np.concatenate(block_tables), coarsest_records


def _write_zoom_level(
    stream: BinaryIO, bin_size: int, zoom_file: IO[bytes], blocks: np.ndarray
) -> bytes:
    """Append one level's record count, blocks and index to `stream`, and return its header."""
    data_offset = stream.tell()
    stream.write(struct.pack("<I", int(blocks[:, _ITEM_COUNT].sum())))
    zoom_file.seek(0)
    shutil.copyfileobj(zoom_file, stream)
    index_offset = _write_index(stream, blocks, first_block_offset=data_offset + 4)
    return bbi_layout.ZOOM_HEADER.pack(bin_size, 0, data_offset, index_offset)


def _write_index(stream: BinaryIO, blocks: np.ndarray, first_block_offset: int) -> int:
    """Append the R-tree of the contiguous `blocks` to `stream`, and return its file offset."""
    leaves = np.empty(len(blocks), bbi_layout.BLOCK_LEAF_DTYPE)
    leaves["chrom"] = blocks[:, _CONTIG_ID]
    leaves["last_chrom"] = blocks[:, _CONTIG_ID]
    leaves["start"] = blocks[:, _START]
    leaves["end"] = blocks[:, _END]
    leaves["size"] = blocks[:, _BYTE_COUNT]
    leaves["offset"] = first_block_offset + leaves["size"].cumsum() - leaves["size"]
    index_offset = stream.tell()
    stream.write(bbi_layout.encode_block_tree(leaves, index_offset))
    return index_offset


def _encode_total_summary(zoom_records: np.ndarray) -> bytes:
    minimum = maximum = 0
    if len(zoom_records):
        minimum = zoom_records["min"].min()
        maximum = zoom_records["max"].max()
    return bbi_layout.TOTAL_SUMMARY.pack(
        int(zoom_records["covered"].sum()),
        minimum,
        maximum,
        zoom_records["sum"].sum(dtype=np.float64),
        zoom_records["squares"].sum(dtype=np.float64),
    )
