"""Reads BAM, CRAM and SAM files in any order, and by region if they are sorted and indexed.

htslib reads the header and the index, and converts CRAM and SAM records to BAM, so that one
decoder serves all three formats.
"""

import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.formats.bam_blocks import AlignmentBatch, read_bam_range

BAM = "bam"
CRAM = "cram"
SAM = "sam"
ALIGNMENT_FORMATS = (BAM, CRAM, SAM)
INDEX_EXTENSIONS = {BAM: (".bai", ".csi"), CRAM: (".crai",), SAM: ()}
ALIGNMENT_HINT = "Give a complete BAM, CRAM or SAM file of aligned reads."
HEADER_HINT = "Give aligned reads with their header, which `samtools view` omits without -h or -b."

DETECTION_BYTES = 1 << 12
SAM_HEADER_PATTERN = r"@(HD|SQ|RG|PG|CO)\t"
# QNAME, FLAG, RNAME, POS, MAPQ, CIGAR, RNEXT, PNEXT and TLEN.
SAM_RECORD_PATTERN = r"\S+\t\d+\t\S+\t\d+\t\d+\t(\*|(\d+[MIDNSHP=X])+)\t\S+\t\d+\t-?\d+\t"
# Every field but the bases and their qualities, so that htslib never loads a CRAM's reference.
CRAM_OPTIONS = [b"required_fields=0x9FF", b"decode_md=0"]
CONVERTED_BATCH_SIZE = 1 << 16

RECORDS_PER_REGION = 1 << 19
CRAM_BYTES_PER_REGION = 1 << 25
MAX_REGION_COUNT = 256
# htslib finds the first record in a window of this many bases without reading earlier ones.
INDEX_WINDOW_LENGTH = 1 << 14
# The contig name by which htslib selects the unplaced records at the end of a sorted file.
UNPLACED_CONTIG = "*"


class BamRegion(NamedTuple):
    """The records between two virtual offsets. An `end_offset` of None is the end of the file."""

    start_offset: int
    end_offset: int | None


class ConvertedRegion(NamedTuple):
    """The records that start in some (contig, start, end) ranges, or all if there is no range."""

    ranges: tuple[tuple[str, int, int], ...] = ()


type AlignmentRegion = BamRegion | ConvertedRegion


class AlignmentLayout(NamedTuple):
    """The header's contig lengths by name, and regions that contain each record exactly once."""

    contig_sizes: dict[str, int]
    regions: list[AlignmentRegion]


def detect_alignment_format(path: str) -> str | None:
    """Return which of ALIGNMENT_FORMATS the decompressed content of `path` starts as, if any."""
    prefix = _read_prefix(path)
    if prefix.startswith(b"BAM\1"):
        return BAM
    if re.match(rb"CRAM[\1-\4]", prefix):
        return CRAM
    # This removes a byte order mark, and the zero bytes of UTF-16.
    text = prefix.replace(b"\0", b"").decode("ascii", "ignore")
    return SAM if re.match(f"{SAM_HEADER_PATTERN}|{SAM_RECORD_PATTERN}", text) else None


def is_alignment_file(path: str) -> bool:
    """Return whether the file at `path` is BAM, CRAM or SAM."""
    return detect_alignment_format(path) is not None


def require_readable_sam(path: str) -> None:
    """Raise InputError if the SAM file at `path` has an encoding or a start that htslib rejects."""
    prefix = _read_prefix(path)
    hint = "Save it as UTF-8 without a byte order mark, or write it with `samtools view -b -o`."
    if b"\0" in prefix[:4]:
        raise InputError(path, "the SAM file is encoded as UTF-16, and not as ASCII or UTF-8", hint)
    if not prefix[:1].isascii():
        raise InputError(path, "the SAM file starts with a byte order mark", hint)
    if re.search(rb"\r[^\n]", prefix):
        raise InputError(path, "the SAM file's lines end with CR, and not with LF or CRLF", hint)
    if not prefix.startswith(b"@"):
        raise InputError(path, "the SAM file has no header", HEADER_HINT)


def read_alignment_contig_sizes(path: str) -> dict[str, int]:
    """Return the contig lengths in the header of an alignment file, by name."""
    with _open_alignment_file(path) as alignment_file:
        return _get_contig_sizes(alignment_file)


def read_alignment_layout(path: str) -> AlignmentLayout:
    """Read the header, and divide the file into regions if it has a usable index."""
    regions: list[AlignmentRegion] = []
    with _open_alignment_file(path) as alignment_file:
        contig_sizes = _get_contig_sizes(alignment_file)
        is_bam = alignment_file.is_bam and alignment_file.compression == "BGZF"
        first_offset = alignment_file.tell() if is_bam else 0
        if is_bam:
            offsets = [first_offset, *_find_bam_split_offsets(path, first_offset), None]
            regions += [BamRegion(start or 0, end) for start, end in pairwise(offsets)]
        elif alignment_file.is_cram and _has_current_cram_index(path):
            regions += _divide_contigs(contig_sizes, filesystem.get_file_size(path))
    return AlignmentLayout(contig_sizes, regions or [ConvertedRegion()])


def read_alignments(
    path: str, region: AlignmentRegion, contig_count: int
) -> Iterator[AlignmentBatch]:
    """Yield every record in one region of `read_alignment_layout`, in batches.

    Reading a BamRegion mostly releases the GIL, and does not use htslib.
    """
    if isinstance(region, BamRegion):
        with (
            filesystem.ensure_local_copy(path) as local_path,
            open(local_path, "rb", buffering=1 << 20) as stream,
            _translate_read_errors(path),
        ):
            yield from read_bam_range(stream, *region, contig_count)
        return
    with _open_alignment_file(path, use_index=bool(region.ranges)) as alignment_file:
        records = _fetch_records(alignment_file, region) if region.ranges else alignment_file
        yield from _convert_records(records, contig_count)


def _read_prefix(path: str) -> bytes:
    with filesystem.open_text(path, "a file that tfscale reads", ALIGNMENT_HINT, "rb") as stream:
        return stream.read(DETECTION_BYTES)


@contextmanager
def _translate_read_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        # pysam reports any failure to parse a record as a truncated file.
        detail = str(error).replace("truncated file", "a record is invalid, or a line is blank")
        reason = f"the file is truncated or corrupt ({detail})"
        raise InputError(path, reason, ALIGNMENT_HINT) from None


@contextmanager
def _open_alignment_file(path: str, use_index: bool = False) -> Iterator[Any]:
    """Open `path` as a `pysam.AlignmentFile`, and report read errors as InputError."""
    import pysam

    with ExitStack() as stack:
        local_path = stack.enter_context(filesystem.ensure_local_copy(path))
        index_path = _find_index_path(path) if use_index else None
        if index_path:
            index_path = stack.enter_context(filesystem.ensure_local_copy(index_path))
        is_cram = detect_alignment_format(path) == CRAM
        stack.callback(pysam.set_verbosity, pysam.set_verbosity(0))
        stack.enter_context(_translate_read_errors(path))
        format_options: Any = CRAM_OPTIONS if is_cram else []
        alignment_file = pysam.AlignmentFile(
            local_path,
            index_filename=index_path,
            check_sq=False,
            threads=3 if is_cram else 1,
            format_options=format_options,
        )
        try:
            if not alignment_file.nreferences:
                reason = "the header has no @SQ line, so the reads are not aligned or lack a header"
                raise InputError(path, reason, HEADER_HINT)
            yield alignment_file
        finally:
            # `close` raises any earlier read error again.
            with suppress(OSError):
                alignment_file.close()


def _get_contig_sizes(alignment_file: Any) -> dict[str, int]:
    return dict(zip(alignment_file.references, alignment_file.lengths, strict=True))


def _find_index_path(path: str) -> str | None:
    """Return the index beside `path`, such as `x.bam.bai` or `x.bai`, if there is one."""
    for extension in INDEX_EXTENSIONS[detect_alignment_format(path) or SAM]:
        for stem in (path, os.path.splitext(path)[0]):
            # A bucket that may not be listed denies access to a missing object.
            with suppress(InputError):
                if filesystem.path_exists(stem + extension):
                    return stem + extension
    return None


def _find_bam_split_offsets(path: str, first_offset: int) -> list[int]:
    """Return the virtual offsets of records that divide an indexed BAM file about evenly.

    The index only suggests positions: each offset is the end of a record that htslib has read, and
    the regions between them cover the file. An outdated index therefore cannot lose a record.
    """
    if not _find_index_path(path):
        return []
    offsets = set()
    with suppress(InputError), _open_alignment_file(path, use_index=True) as alignment_file:
        statistics = alignment_file.get_index_statistics()
        record_counts = np.array([contig.total for contig in statistics])
        cumulative_counts = record_counts.cumsum()
        total_count = int(cumulative_counts[-1])
        region_count = min(math.ceil(total_count / RECORDS_PER_REGION), MAX_REGION_COUNT)
        for region_index in range(1, region_count):
            record_index = total_count * region_index // region_count
            contig_id = int(cumulative_counts.searchsorted(record_index, "right"))
            fraction = 1 - (cumulative_counts[contig_id] - record_index) / record_counts[contig_id]
            contig = statistics[contig_id].contig
            position = int(fraction * alignment_file.get_reference_length(contig))
            records = alignment_file.fetch(contig, position - position % INDEX_WINDOW_LENGTH)
            if next(records, None):
                offsets.add(alignment_file.tell())
        return sorted(offset for offset in offsets if offset > first_offset)
    return []


def _has_current_cram_index(path: str) -> bool:
    """Return whether the CRAM file has an index that is not older, and so lists every record."""
    index_path = _find_index_path(path)
    if not index_path:
        return False
    get_modified_time = filesystem.get_filesystem(path).modified
    return bool(get_modified_time(index_path) >= get_modified_time(path))


def _divide_contigs(contig_sizes: dict[str, int], file_size: int) -> list[ConvertedRegion]:
    """Divide the contigs into regions of equal length, or return none if the file is small."""
    region_count = min(file_size // CRAM_BYTES_PER_REGION, MAX_REGION_COUNT)
    if region_count < 2:
        return []
    region_length = math.ceil(sum(contig_sizes.values()) / region_count)
    ranges_by_region: dict[int, list[tuple[str, int, int]]] = {}
    contig_offset = 0
    for contig, size in contig_sizes.items():
        # The last range also has any record that starts past the end of the contig.
        boundaries = [*range(0, size, region_length), np.iinfo(np.int32).max]
        for start, end in pairwise(boundaries):
            region_index = (contig_offset + start) // region_length
            ranges_by_region.setdefault(region_index, []).append((contig, start, end))
        contig_offset += size
    all_ranges = [*ranges_by_region.values(), [(UNPLACED_CONTIG, 0, 0)]]
    return [ConvertedRegion(tuple(ranges)) for ranges in all_ranges]


def _fetch_records(alignment_file: Any, region: ConvertedRegion) -> Iterator[Any]:
    for contig, start, end in region.ranges:
        if contig == UNPLACED_CONTIG:
            yield from alignment_file.fetch(contig)
            continue
        for record in alignment_file.fetch(contig, start, end):
            if record.reference_start >= start:
                yield record


def _convert_records(records: Iterator[Any], contig_count: int) -> Iterator[AlignmentBatch]:
    """Have htslib write each batch of pysam's `records` as uncompressed BAM, and decode that."""
    import pysam

    with tempfile.NamedTemporaryFile(prefix="tfscale-") as batch_file:
        for first_record in records:
            with pysam.AlignmentFile(
                batch_file.name, "wb0", header=first_record.header
            ) as output_file:
                start_offset = output_file.tell()
                for record in chain([first_record], islice(records, CONVERTED_BATCH_SIZE - 1)):
                    output_file.write(record)
            with open(batch_file.name, "rb") as stream:
                yield from read_bam_range(stream, start_offset, None, contig_count)
