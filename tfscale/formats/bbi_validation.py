"""Checks of a bigWig's or bigBed's header and trees, which have no checksums.

pyBigWig trusts these structures. If they are corrupt it can crash, or skip blocks and report their
bases as having no value, so a file reaches it only after `BbiValidator` has accepted it.
"""

import math
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from isal import isal_zlib

from tfscale.errors import InputError
from tfscale.formats import bbi_layout

BBI_HINT = "Give a complete file; download or generate the file again if necessary."
# Files of this version or later end with their signature.
MIN_TRAILER_VERSION = 4
MAX_KEY_SIZE = 1 << 16
# The approximate number of a compressed bigWig's blocks whose intervals are checked.
SAMPLED_BLOCK_COUNT = 128

_DECODING_ERRORS: Any = (isal_zlib.error, struct.error, KeyError, ValueError)


def build_corruption_error(path: str, detail: str) -> InputError:
    """Build the error for a BBI file whose content violates the format, as `detail` states."""
    return InputError(path, f"the file is corrupt ({detail})", BBI_HINT)


def build_signature(format_name: str) -> bytes:
    """Return the first four bytes of a little-endian "bigWig" or "bigBed"."""
    return bbi_layout.MAGIC_BY_FORMAT[format_name].to_bytes(4, "little")


class BbiValidator:
    """Reads and checks the metadata of an open BBI file. Every failure is an InputError.

    The constructor reads only the signatures, the header and the contig tree.

    Args:
        stream: The seekable file.
        format_name: "bigWig" or "bigBed".
        path: The user's path, for errors.

    Attributes:
        contig_sizes: Contig lengths by name, in the order of the contig IDs.
        value_range: The header's minimum and maximum value, or zeros if it has no summary.
    """

    def __init__(self, stream: BinaryIO, format_name: str, path: str) -> None:
        self.stream = stream
        self.format_name = format_name
        self.path = path
        self.file_size = stream.seek(0, os.SEEK_END)
        self.header = self._read_header()
        self.contig_sizes = self._read_contig_sizes()
        self.contig_names = list(self.contig_sizes)
        self.value_range: tuple[float, float] = (0, 0)
        if self.header.total_summary_offset:
            summary = self._read_struct(bbi_layout.TOTAL_SUMMARY, self.header.total_summary_offset)
            self.value_range = (summary[1], summary[2])

    def read_declared_count(self) -> int:
        """Return the number of blocks that a bigWig declares, or of records that a bigBed does."""
        return self._read_struct(bbi_layout.DATA_HEADER, self.header.data_offset)[0]

    def validate_index(self) -> set[str]:
        """Check the whole index, one node at a time, and return the contigs that have blocks.

        A bigWig's blocks are compared with their index entries: all of them if they are not
        compressed, and otherwise a sample, because pyBigWig verifies each one's zlib checksum.
        """
        # pyBigWig writes no index for a file that has no values.
        if not self.header.index_offset:
            self._require(not self.read_declared_count(), "the file has data but no index")
            return set()
        index_header = self._read_struct(bbi_layout.BLOCK_TREE_HEADER, self.header.index_offset)
        magic, _, item_count, *_, items_per_entry, _ = index_header
        self._require(magic == bbi_layout.BLOCK_TREE_MAGIC, "the index has no signature")
        sample_stride = 1
        if self.header.max_block_size:
            sample_stride = max(item_count // SAMPLED_BLOCK_COUNT, 1)

        has_blocks = np.zeros(len(self.contig_names), bool)
        block_count = 0
        previous_section_end = (0, 0)
        for blocks in self._iter_index_leaves():
            for start_id, end_id in set(blocks[["chrom", "last_chrom"]].tolist()):
                has_blocks[start_id : end_id + 1] = True
            if self.format_name == "bigWig":
                for block in blocks[-block_count % sample_stride :: sample_stride].tolist():
                    previous_section_end = self._validate_section(block, previous_section_end)
            block_count += len(blocks)

        # Writers declare either the number of blocks, or the number of items in them.
        slot_count = math.ceil(item_count / max(items_per_entry, 1))
        is_complete = block_count >= item_count or block_count == slot_count
        self._require(is_complete, f"the index has {block_count:,} of {item_count:,} blocks")
        return {self.contig_names[index] for index in np.flatnonzero(has_blocks)}

    def _read_header(self) -> bbi_layout.BbiHeader:
        signature = build_signature(self.format_name)
        actual_signature = self._read_bytes(0, min(len(signature), self.file_size))
        if actual_signature == signature[::-1]:
            reason = f"the file is a big-endian {self.format_name}, which pyBigWig cannot read"
            hint = "Convert it to text and back with UCSC's tools, on an x86 or Arm machine."
            raise InputError(self.path, reason, hint)
        if actual_signature != signature:
            raise InputError(self.path, f"the file is not a {self.format_name}", BBI_HINT)
        if self.file_size >= bbi_layout.FILE_HEADER.size:
            header = bbi_layout.BbiHeader(*self._read_struct(bbi_layout.FILE_HEADER, 0))
            trailer = self._read_bytes(self.file_size - len(signature), len(signature))
            if header.version < MIN_TRAILER_VERSION or trailer == signature:
                return header
        raise InputError(self.path, "the file is truncated", BBI_HINT)

    def _read_contig_sizes(self) -> dict[str, int]:
        tree_offset = self.header.chrom_tree_offset
        tree_header = self._read_struct(bbi_layout.CHROM_TREE_HEADER, tree_offset)
        magic, _, key_size, _, contig_count, _ = tree_header
        is_valid = magic == bbi_layout.CHROM_TREE_MAGIC and 0 < key_size < MAX_KEY_SIZE
        self._require(is_valid, f"no valid contig tree at offset {tree_offset}")

        root_offset = tree_offset + bbi_layout.CHROM_TREE_HEADER.size
        contigs = []
        for entries, _ in self._walk_tree(
            root_offset, *bbi_layout.build_chrom_tree_dtypes(key_size)
        ):
            if "id" in entries.dtype.names:
                contigs.extend(entries[["id", "name", "size"]].tolist())
        contigs.sort()
        has_consecutive_ids = all(contig[0] == index for index, contig in enumerate(contigs))
        self._require(has_consecutive_ids, "the contig IDs are not consecutive")
        try:
            sizes = {name.partition(b"\0")[0].decode(): size for _, name, size in contigs}
        except UnicodeDecodeError as error:
            detail = f"the contig name {error.object[:40]!r} is not UTF-8"
            raise build_corruption_error(self.path, detail) from None
        detail = f"the contig tree has {len(sizes):,} distinct names, not {contig_count:,}"
        self._require(len(sizes) == len(contigs) == contig_count, detail)
        self._require("" not in sizes, "a contig has no name")
        return sizes

    def _iter_index_leaves(self) -> Iterator[np.ndarray]:
        """Yield each leaf's blocks, after checking that a search from the root would find them."""
        nodes = self._walk_tree(
            root_offset=self.header.index_offset + bbi_layout.BLOCK_TREE_HEADER.size,
            leaf_dtype=bbi_layout.BLOCK_LEAF_DTYPE,
            branch_dtype=bbi_layout.BLOCK_BRANCH_DTYPE,
        )
        previous_start = 0
        for entries, parent in nodes:
            if not len(entries):
                continue
            starts, ends = _build_sort_keys(entries)
            are_bounds_valid = (starts <= ends).all() and (starts[:-1] <= starts[1:]).all()
            if parent is not None:
                parent_start, parent_end = _build_sort_keys(parent)
                are_bounds_valid &= parent_start <= starts[0] and ends[-1] <= parent_end
            are_bounds_valid &= previous_start <= starts[0]
            self._require(are_bounds_valid, "the index entries are out of order")
            contig_id = entries["last_chrom"].max()
            detail = f"the index has the unknown contig ID {contig_id}"
            self._require(contig_id < len(self.contig_names), detail)
            if entries.dtype == bbi_layout.BLOCK_LEAF_DTYPE:
                # The sum of two corrupt uint64 values could overflow.
                block_ends = entries["offset"].astype(float) + entries["size"]
                detail = "a block extends past the end of the file"
                self._require(block_ends.max() <= self.file_size, detail)
                self._require(entries["size"].all(), "the index has a block of 0 bytes")
                previous_start = starts[-1]
                yield entries

    def _validate_section(
        self, block: tuple[int, ...], previous_end: tuple[int, int]
    ) -> tuple[int, int]:
        """Check that a block's intervals match its index entry, and are sorted and disjoint.

        Args:
            block: The index entry, with the fields of BLOCK_LEAF_DTYPE.
            previous_end: The contig ID and position at which an earlier block ends.

        Returns:
            The contig ID and position at which this block ends.
        """
        start_id, block_start, end_id, block_end, offset, size = block
        contig_id, starts, ends = self._read_section_bounds(offset, size)
        if not len(starts):
            return previous_end
        matches_index = (
            (start_id, block_start) <= (contig_id, starts.min())
            and (contig_id, starts.max()) <= (end_id, block_end)
            and (starts <= ends).all()
        )
        detail = f"the block at offset {offset} does not match the index"
        self._require(matches_index, detail)

        min_start = previous_end[1] if previous_end[0] == contig_id else 0
        overlapping_starts = starts[starts < np.append(min_start, ends[:-1])]
        if len(overlapping_starts):
            location = f"{self.contig_names[contig_id]}:{overlapping_starts[0] + 1}"
            reason = f"the file's intervals overlap, or are out of order, at {location}"
            hint = "Generate the file again, with one value for each base."
            raise InputError(self.path, reason, hint)
        self._require((contig_id, ends[-1]) <= (end_id, block_end), detail)
        return contig_id, ends[-1]

    def _read_section_bounds(self, offset: int, size: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Return the contig ID of a bigWig's block, and its intervals' starts and ends."""
        data = self._read_bytes(offset, size)
        try:
            if self.header.max_block_size:
                data = isal_zlib.decompressobj().decompress(data, self.header.max_block_size)
            header = bbi_layout.SECTION_HEADER.unpack_from(data)
            contig_id, start, _, step, span, section_type, _, item_count = header
            item_dtype = bbi_layout.SECTION_ITEM_DTYPES[section_type]
            items = np.frombuffer(data, item_dtype, offset=bbi_layout.SECTION_HEADER.size)
        except _DECODING_ERRORS:
            detail = f"the block at offset {offset} cannot be decoded"
            raise build_corruption_error(self.path, detail) from None
        detail = f"the block at offset {offset} has {len(items)} items, not {item_count}"
        self._require(len(items) == item_count, detail)
        if section_type == bbi_layout.SECTION_TYPE_FIXED_STEP:
            starts = start + step * np.arange(item_count)
        else:
            starts = items["start"].astype(np.int64)
        ends = items["end"] if section_type == bbi_layout.SECTION_TYPE_BEDGRAPH else starts + span
        return contig_id, starts, ends

    def _walk_tree(
        self, root_offset: int, leaf_dtype: np.dtype, branch_dtype: np.dtype
    ) -> Iterator[tuple[Any, Any]]:
        """Yield each node's entries and its parent's entry (None for the root), depth first."""
        stack: list[tuple[int, Any]] = [(root_offset, None)]
        visited_offsets = set()
        while stack:
            offset, parent = stack.pop()
            is_new = offset not in visited_offsets
            self._require(is_new, f"a tree has a cycle at offset {offset}")
            visited_offsets.add(offset)
            leaf_flag, _, entry_count = self._read_struct(bbi_layout.NODE_HEADER, offset)
            # A zero-filled region parses as an empty branch, and must not read as missing data.
            is_valid = leaf_flag == 1 or (leaf_flag == 0 and entry_count > 0)
            self._require(is_valid, f"a tree has an invalid node at offset {offset}")
            dtype = leaf_dtype if leaf_flag else branch_dtype
            entries_offset = offset + bbi_layout.NODE_HEADER.size
            data = self._read_bytes(entries_offset, entry_count * dtype.itemsize)
            entries = np.frombuffer(data, dtype)
            yield entries, parent
            if not leaf_flag:
                stack.extend((int(entry["offset"]), entry) for entry in entries[::-1])

    def _read_struct(self, record_struct: struct.Struct, offset: int) -> tuple[Any, ...]:
        return record_struct.unpack(self._read_bytes(offset, record_struct.size))

    def _read_bytes(self, offset: int, size: int) -> bytes:
        detail = f"{size} bytes at offset {offset} extend past the end of the file"
        self._require(offset + size <= self.file_size, detail)
        self.stream.seek(offset)
        data = self.stream.read(size)
        self._require(len(data) == size, detail)
        return data

    def _require(self, condition: object, detail: str) -> None:
        if not condition:
            raise build_corruption_error(self.path, detail)


def _build_sort_keys(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index entries' starts and ends as uint64 that sort by contig ID and position."""
    starts = entries["chrom"].astype(np.uint64) << 32 | entries["start"]
    ends = entries["last_chrom"].astype(np.uint64) << 32 | entries["end"]
    return starts, ends
