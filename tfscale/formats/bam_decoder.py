"""Decodes BAM records to columns and matches mates, in compiled code that releases the GIL.

pysam builds a Python object for each record, which takes three times as long as decompressing it.
The layout is that of section 4.2 of the SAM specification. Importing this module imports numba.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tfscale.genome.read_table import (
    FLAG_DUPLICATE,
    FLAG_SECOND_MATE,
    FLAG_UNMAPPED,
    HASH_MULTIPLIER,
)
from tfscale.numba_loader import import_numba

if TYPE_CHECKING:
    import numba
else:
    numba = import_numba()

# numba compiles both to a 64-bit integer.
type Offset = int | np.int64

# The rows of the array that `decode_records` returns.
COLUMN_NAMES = (
    "contig_ids",
    "starts",
    "ends",
    "mate_contig_ids",
    "mate_starts",
    "template_lengths",
    "flags",
    "mapping_qualities",
    "name_hashes",
    "barcode_hashes",
    "barcode_offsets",
    "pair_keys",
)
COLUMN_COUNT = len(COLUMN_NAMES)

# A record's `block_size` and fixed-width fields, which its name follows.
FIXED_FIELD_BYTES = 36
MAX_RECORD_BYTES = 1 << 28
CIGAR_SKIP = 3
CIGAR_SOFT_CLIP = 4
# A bit for each of the CIGAR operations that consume the reference: M, D, N, = and X.
REFERENCE_OPERATION_MASK = 0b1_1000_1101
# The size in bytes of each fixed-width type of tag, by its character code; otherwise 0.
TAG_VALUE_SIZES = np.zeros(256, np.int64)
TAG_VALUE_SIZES[list(b"AcCsSiIfd")] = [1, 1, 1, 2, 2, 4, 4, 4, 8]
BARCODE_TAG = int.from_bytes(b"CB", "little")
CIGAR_TAG = int.from_bytes(b"CG", "little")
STRING_TYPE, HEX_TYPE, ARRAY_TYPE = b"ZHB"
SLASH, PERIOD, DIGIT_ONE, DIGIT_TWO = b"/.12"
# The end of the range that `_find_tag` returns if it cannot parse the tags.
INVALID_TAGS = -1

# Inlining removes the atomic reference counting of the array that each call would do.
_compile_inline = numba.njit(forceinline=True)


@_compile_inline
def _read_uint16(data: np.ndarray, offset: Offset) -> np.int64:
    # An unsigned index spares numba's test for a negative one.
    index = np.uint64(offset)
    return np.int64(data[index]) | np.int64(data[index + np.uint64(1)]) << 8


@_compile_inline
def _read_uint32(data: np.ndarray, offset: Offset) -> np.int64:
    return _read_uint16(data, offset) | _read_uint16(data, offset + 2) << 16


@_compile_inline
def _read_int32(data: np.ndarray, offset: Offset) -> np.int64:
    return np.int64(np.int32(_read_uint32(data, offset)))


@_compile_inline
def _update_hash(state: np.int64, value: np.int64) -> np.int64:
    product = np.uint64(state ^ value) * HASH_MULTIPLIER
    return np.int64(product ^ product >> np.uint64(32))


@_compile_inline
def _hash_bytes(data: np.ndarray, start: Offset, end: Offset) -> np.int64:
    """Return a 64-bit hash of `data[start:end]`, which is 0 for an empty range."""
    state = np.int64(0)
    while start < end:
        if start + 4 <= end:
            word = _read_uint32(data, start)
            start += 4
        else:
            word = np.int64(data[np.uint64(start)])
            start += 1
        state = _update_hash(state, word)
    return state


@_compile_inline
def _hash_read_name(data: np.ndarray, start: Offset, end: Offset) -> np.int64:
    """Hash a name without any suffix that distinguishes two mates, such as `/1` or `.2`."""
    if end - start > 2:
        has_separator = data[end - 2] == SLASH or data[end - 2] == PERIOD
        if has_separator and DIGIT_ONE <= data[end - 1] <= DIGIT_TWO:
            end -= 2
    return _hash_bytes(data, start, end)


@_compile_inline
def _find_tag(
    data: np.ndarray, offset: Offset, end: Offset, tag: int, expected_type: int
) -> tuple[Offset, Offset]:
    """Return the range of a string's or an array's elements in the tags `data[offset:end]`.

    The range is empty if there is no `tag` of `expected_type`.
    """
    while offset + 4 <= end:
        value_type = data[np.uint64(offset + 2)]
        is_match = value_type == expected_type and _read_uint16(data, offset) == tag
        value_start = offset + 3
        if TAG_VALUE_SIZES[value_type]:
            offset = value_start + TAG_VALUE_SIZES[value_type]
        elif value_type in (STRING_TYPE, HEX_TYPE):
            offset = value_start
            while offset < end and data[np.uint64(offset)]:
                offset += 1
            if is_match and offset < end:
                return value_start, offset
            offset += 1
        elif value_type == ARRAY_TYPE and value_start + 5 <= end:
            element_count = _read_uint32(data, value_start + 1)
            offset = value_start + 5 + element_count * TAG_VALUE_SIZES[data[value_start]]
            if is_match and offset <= end:
                return value_start + 5, offset
        else:
            return 0, INVALID_TAGS
    return 0, (0 if offset <= end else INVALID_TAGS)


@numba.njit(nogil=True)
def decode_records(data: np.ndarray, contig_count: int) -> tuple[np.ndarray, np.ndarray, Offset]:
    """Decode the complete records at the start of `data`.

    A record that aligns to no base gets FLAG_UNMAPPED. A record without a CB tag has a barcode
    hash and a barcode offset of 0. Two mates have the same pair key if their fields agree.

    Args:
        data: Decompressed bytes, as uint8, that start at a record.
        contig_count: The number of contigs in the file's header.

    Returns:
        The int64 array [COLUMN_NAMES, record], the CIGAR skips as [skip, (record, start, end)],
        and the number of bytes that were decoded.

    Raises:
        ValueError: A record is invalid.
    """
    # The memory beyond what is written is never touched.
    columns = np.empty((COLUMN_COUNT, len(data) // FIXED_FIELD_BYTES), np.int64)
    skips = np.empty((len(data) // 4, 3), np.int64)
    skip_count = 0
    index = 0
    offset: Offset = 0
    while offset + FIXED_FIELD_BYTES <= len(data):
        record_end = offset + 4 + _read_int32(data, offset)
        contig_id = _read_int32(data, offset + 4)
        start = _read_int32(data, offset + 8)
        sequence_length = _read_uint32(data, offset + 20)
        cigar_start: Offset = offset + FIXED_FIELD_BYTES + np.int64(data[offset + 12])
        cigar_end: Offset = cigar_start + 4 * _read_uint16(data, offset + 16)
        tags_start = cigar_end + (sequence_length + 1) // 2 + sequence_length
        if contig_id >= contig_count or not tags_start <= record_end <= offset + MAX_RECORD_BYTES:
            raise ValueError("a record has an invalid size or contig")
        if record_end > len(data):
            break

        name_hash = _hash_read_name(data, offset + FIXED_FIELD_BYTES, cigar_start - 1)
        # A CIGAR of over 65,535 operations is in the CG tag, and its placeholder clips every base.
        placeholder = sequence_length << 4 | CIGAR_SOFT_CLIP
        if cigar_end > cigar_start and _read_uint32(data, cigar_start) == placeholder:
            tag_start, tag_end = _find_tag(data, tags_start, record_end, CIGAR_TAG, ARRAY_TYPE)
            if tag_end > tag_start:
                cigar_start = tag_start
                cigar_end = tag_end - (tag_end - tag_start) % 4

        end = start
        for operation_offset in range(cigar_start, cigar_end, 4):
            operation = _read_uint32(data, operation_offset)
            length = operation >> 4
            if operation & 0xF == CIGAR_SKIP:
                skips[skip_count, 0] = index
                skips[skip_count, 1] = end
                skips[skip_count, 2] = end + length
                skip_count += 1
            if REFERENCE_OPERATION_MASK >> (operation & 0xF) & 1:
                end += length
        flags = _read_uint16(data, offset + 18)
        if contig_id < 0 or start < 0 or end == start:
            flags |= FLAG_UNMAPPED
        barcode_start, barcode_end = _find_tag(
            data, tags_start, record_end, BARCODE_TAG, STRING_TYPE
        )
        if barcode_end == INVALID_TAGS:
            raise ValueError("a tag has an invalid type or size")
        mate_contig_id = _read_int32(data, offset + 24)
        mate_start = _read_int32(data, offset + 28)
        template_length = _read_int32(data, offset + 32)
        barcode_hash = _hash_bytes(data, barcode_start, barcode_end)

        # A name alone does not identify a pair, because merged files may repeat it.
        first_position = contig_id << 32 ^ start
        second_position = mate_contig_id << 32 ^ mate_start
        if flags & FLAG_SECOND_MATE:
            first_position, second_position = second_position, first_position
        pair_key = _update_hash(_update_hash(name_hash, barcode_hash), first_position)
        pair_key = _update_hash(pair_key, second_position)
        pair_key = _update_hash(pair_key, abs(template_length) << 16 | flags & FLAG_DUPLICATE)

        columns[0, index] = contig_id
        columns[1, index] = start
        columns[2, index] = end
        columns[3, index] = mate_contig_id
        columns[4, index] = mate_start
        columns[5, index] = template_length
        columns[6, index] = flags
        columns[7, index] = data[offset + 13]
        columns[8, index] = name_hash
        columns[9, index] = barcode_hash
        columns[10, index] = barcode_start
        columns[11, index] = pair_key
        index += 1
        offset = record_end
    return columns[:, :index], skips[:skip_count].copy(), offset


@numba.njit(nogil=True)
def match_keys(keys: np.ndarray, is_second: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Match each candidate with one that has the same hash in `keys` and the other `is_second`.

    Returns:
        For the earlier row of each match, the later row; for any other row, -1.
    """
    slot_count = 1
    while slot_count <= 2 * len(keys):
        slot_count *= 2
    # A hash table with linear probing. Each slot has the first row with its key.
    key_rows = np.full(slot_count, -1, np.int32)
    # For each such row, a stack of the key's unmatched rows, as a linked list.
    stack_tops = np.full(len(keys), -1, np.int32)
    next_rows = np.full(len(keys), -1, np.int32)
    mate_rows = np.full(len(keys), -1, np.int64)
    for row in range(len(keys)):
        if not is_candidate[row]:
            continue
        slot = keys[row] & (slot_count - 1)
        while key_rows[slot] >= 0 and keys[key_rows[slot]] != keys[row]:
            slot = (slot + 1) & (slot_count - 1)
        if key_rows[slot] < 0:
            key_rows[slot] = row
        key_row = key_rows[slot]
        top_row = stack_tops[key_row]
        if top_row >= 0 and is_second[top_row] != is_second[row]:
            mate_rows[top_row] = row
            stack_tops[key_row] = next_rows[top_row]
        else:
            next_rows[row] = top_row
            stack_tops[key_row] = row
    return mate_rows


# Unlike `cache=True`, this lets the functions compile where no cache directory is writable.
with suppress(RuntimeError):
    decode_records.enable_caching()
    match_keys.enable_caching()
