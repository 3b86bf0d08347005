"""The binary layout that bigWig and bigBed share (Kent et al. 2010), and encoders of its trees.

A BBI file has a header, a B+ tree of contigs, and data blocks that are indexed by an R-tree.
"""

import struct
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

BIGWIG_MAGIC = 0x888FFC26
BIGBED_MAGIC = 0x8789F2EB
CHROM_TREE_MAGIC = 0x78CA8C91
BLOCK_TREE_MAGIC = 0x2468ACE0
MAGIC_BY_FORMAT = {"bigWig": BIGWIG_MAGIC, "bigBed": BIGBED_MAGIC}
BBI_VERSION = 4

SECTION_TYPE_BEDGRAPH = 1
SECTION_TYPE_VARIABLE_STEP = 2
SECTION_TYPE_FIXED_STEP = 3

ITEMS_PER_BLOCK = 1024
FAN_OUT = 256

# The fields are those of BbiHeader.
FILE_HEADER = struct.Struct("<IHHQQQHHQQIQ")
# Bin size, reserved, data offset, index offset.
ZOOM_HEADER = struct.Struct("<IIQQ")
# Covered base count, minimum, maximum, sum, sum of squares.
TOTAL_SUMMARY = struct.Struct("<Qdddd")
# Contig ID, start, end, step, span, section type, reserved, item count.
SECTION_HEADER = struct.Struct("<IIIIIBBH")
# Magic, fan-out, key size, value size, contig count, reserved.
CHROM_TREE_HEADER = struct.Struct("<IIIIQQ")
# Magic, fan-out, block count, first contig ID, start, last contig ID, end, end offset of the data,
# items per block, reserved.
BLOCK_TREE_HEADER = struct.Struct("<IIQIIIIQII")
# Leaf flag, reserved, entry count.
NODE_HEADER = struct.Struct("<BBH")
# The start of the data: the number of blocks in a bigWig, or of records in a bigBed.
DATA_HEADER = struct.Struct("<Q")

BEDGRAPH_ITEM_DTYPE = np.dtype([("start", "<u4"), ("end", "<u4"), ("value", "<f4")])
SECTION_ITEM_DTYPES = {
    SECTION_TYPE_BEDGRAPH: BEDGRAPH_ITEM_DTYPE,
    SECTION_TYPE_VARIABLE_STEP: np.dtype([("start", "<u4"), ("value", "<f4")]),
    SECTION_TYPE_FIXED_STEP: np.dtype([("value", "<f4")]),
}
ZOOM_RECORD_DTYPE = np.dtype(
    [(name, "<u4") for name in ("chrom", "start", "end", "covered")]
    + [(name, "<f4") for name in ("min", "max", "sum", "squares")]
)
_BOUNDS_FIELDS = [(name, "<u4") for name in ("chrom", "start", "last_chrom", "end")]
BLOCK_LEAF_DTYPE = np.dtype([*_BOUNDS_FIELDS, ("offset", "<u8"), ("size", "<u8")])
BLOCK_BRANCH_DTYPE = np.dtype([*_BOUNDS_FIELDS, ("offset", "<u8")])


class BbiHeader(NamedTuple):
    """The fields of FILE_HEADER. `max_block_size` is 0 if the blocks are not compressed."""

    magic: int
    version: int
    zoom_level_count: int
    chrom_tree_offset: int
    data_offset: int
    index_offset: int
    field_count: int
    defined_field_count: int
    autosql_offset: int
    total_summary_offset: int
    max_block_size: int
    extension_offset: int


def build_chrom_tree_dtypes(key_size: int) -> tuple[np.dtype, np.dtype]:
    """Return the contig tree's leaf and branch dtypes, with names padded to `key_size` bytes."""
    name_field = ("name", f"S{key_size}")
    leaf_dtype = np.dtype([name_field, ("id", "<u4"), ("size", "<u4")])
    branch_dtype = np.dtype([name_field, ("offset", "<u8")])
    return leaf_dtype, branch_dtype


def encode_chrom_tree(contig_sizes: Mapping[str, int], file_offset: int) -> bytes:
    """Encode the B+ tree that maps each contig's name to its ID and length.

    Args:
        contig_sizes: Lengths by name. A contig's ID is its index in this mapping.
        file_offset: The offset at which the tree will be written.
    """
    names = np.array([name.encode() for name in contig_sizes])
    leaf_dtype, branch_dtype = build_chrom_tree_dtypes(names.itemsize)
    leaves = np.empty(len(names), leaf_dtype)
    leaves["name"] = names
    leaves["id"] = range(len(names))
    leaves["size"] = list(contig_sizes.values())
    leaves.sort(order="name")

    def build_parents(children: np.ndarray) -> np.ndarray:
        parents = np.zeros(len(children[::FAN_OUT]), branch_dtype)
        parents["name"] = children["name"][::FAN_OUT]
        return parents

    fan_out = min(FAN_OUT, len(names))
    header = CHROM_TREE_HEADER.pack(CHROM_TREE_MAGIC, fan_out, names.itemsize, 8, len(names), 0)
    return header + _encode_tree_nodes(leaves, build_parents, file_offset + len(header))


def encode_block_tree(blocks: np.ndarray, file_offset: int) -> bytes:
    """Encode the R-tree that indexes `blocks`.

    Args:
        blocks: Sorted, non-overlapping records of BLOCK_LEAF_DTYPE.
        file_offset: The offset at which the tree will be written.
    """

    def build_parents(children: np.ndarray) -> np.ndarray:
        first_indices = np.arange(0, len(children), FAN_OUT)
        last_indices = np.minimum(first_indices + FAN_OUT, len(children)) - 1
        parents = np.zeros(len(first_indices), BLOCK_BRANCH_DTYPE)
        parents[["chrom", "start"]] = children[["chrom", "start"]][first_indices]
        parents[["last_chrom", "end"]] = children[["last_chrom", "end"]][last_indices]
        return parents

    start = end = (0, 0)
    if len(blocks):
        start = blocks[["chrom", "start"]][0].item()
        end = blocks[["last_chrom", "end"]][-1].item()
    header = BLOCK_TREE_HEADER.pack(
        BLOCK_TREE_MAGIC, FAN_OUT, len(blocks), *start, *end, file_offset, ITEMS_PER_BLOCK, 0
    )
    return header + _encode_tree_nodes(blocks, build_parents, file_offset + len(header))


def _encode_tree_nodes(
    leaves: np.ndarray, build_parents: Callable[[np.ndarray], np.ndarray], root_offset: int
) -> bytes:
    """Encode a tree's nodes in breadth-first order, with the root at file offset `root_offset`."""
    levels = [leaves]
    while len(levels[0]) > FAN_OUT:
        levels.insert(0, build_parents(levels[0]))

    chunks = []
    next_level_offset = root_offset
    for entries, children in zip(levels, [*levels[1:], None], strict=True):
        is_leaf = children is None
        node_starts = range(0, max(len(entries), 1), FAN_OUT)
        next_level_offset += NODE_HEADER.size * len(node_starts) + entries.nbytes
        if children is not None:
            child_node_size = NODE_HEADER.size + FAN_OUT * children.itemsize
            entries["offset"] = next_level_offset + np.arange(len(entries)) * child_node_size
        for start in node_starts:
            node_entries = entries[start : start + FAN_OUT]
            chunks.append(NODE_HEADER.pack(is_leaf, 0, len(node_entries)))
            chunks.append(node_entries.tobytes())
    return b"".join(chunks)
