"""Reads or builds the index of a FASTA file, and verifies it without a pass over the file."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from tfscale import filesystem, limits
from tfscale.errors import InputChangedError, InputError
from tfscale.filesystem.read import is_bgzf_header, require_eof_marker
from tfscale.formats import bgzf
from tfscale.formats.fasta import (
    FASTA_DESCRIPTION,
    FASTA_HINT,
    IUPAC_CODES,
    require_contig_count_within_limit,
)
from tfscale.formats.indexed_fasta import ContigLayout, FastaIndex, open_decompressed

SIGNATURE_BYTES = 16
# The number of bases at the end of each contig that are compared with the index.
VERIFIED_BASE_COUNT = 256
# The most bytes that may lie between one contig's bases and the next's, or after the last's.
MAX_GAP_BYTES = 1 << 16
# Blank lines and a header, whose first word is captured.
HEADER_PATTERN = re.compile(rb"(?:[ \t\r]*+\n)*+>[ \t]*+(\S++)[^\r\n]*+\r?\n")


def read_existing_index(path: str) -> FastaIndex | None:
    """Return the index beside the FASTA file, or None if it is missing or does not match."""
    return _load_verified_index(path, index_prefix=path)


def build_index(path: str) -> FastaIndex | None:
    """Index the FASTA file in one pass, without writing beside it.

    Returns:
        None if the file must be streamed, because of its compression, its encoding or lines of
        unequal length. An invalid file also gives None, and streaming it reports the reason.

    Raises:
        InputError: The file has too many contigs, or is a truncated bgzip file.
    """
    import pysam

    signature = _read_signature(path)
    if not (is_bgzf_header(signature) or signature.lstrip().startswith(b">")):
        return None
    with (
        filesystem.ensure_local_copy(path) as local_path,
        tempfile.TemporaryDirectory(prefix="tfscale-") as temporary_directory,
    ):
        prefix = filesystem.join_path(temporary_directory, "index")
        # htslib would print its reason for rejecting a file that is then streamed.
        previous_verbosity = pysam.set_verbosity(0)
        try:
            pysam.faidx(local_path, "--fai-idx", f"{prefix}.fai", "--gzi-idx", f"{prefix}.gzi")
        except pysam.utils.SamtoolsError, UnicodeError:
            return None
        finally:
            pysam.set_verbosity(previous_verbosity)
        contig_count = filesystem.read_bytes(f"{prefix}.fai").count(b"\n")
        require_contig_count_within_limit(contig_count, path)
        return _load_verified_index(local_path, prefix)


def require_sizes_match_index(path: str, contig_sizes: Mapping[str, int]) -> None:
    """Compare `contig_sizes` with `<path>.fai`, if any, since a truncated FASTA still parses."""
    index_path = f"{path}.fai"
    for fields in _read_index_rows(index_path):
        if len(fields) < 2:
            continue
        name, indexed_size = fields[:2]
        actual_size = contig_sizes.get(name, 0)
        if indexed_size != str(actual_size):
            reason = (
                f"the file is truncated or modified: {name} has {actual_size} bases, "
                f"and {indexed_size} in the index"
            )
            hint = f"Download the genome again or, if you edited it, delete {index_path}."
            raise InputError(path, reason, hint)


def _read_signature(path: str) -> bytes:
    with filesystem.open_input(path, FASTA_DESCRIPTION, FASTA_HINT) as stream:
        require_eof_marker(stream, path)
        return stream.read(SIGNATURE_BYTES)


def _read_optional_file(path: str) -> bytes:
    # A bucket that cannot be listed answers "access denied" for a missing object.
    with suppress(InputError):
        return filesystem.read_bytes(path)
    return b""


def _read_index_rows(index_path: str) -> list[list[str]]:
    text = _read_optional_file(index_path).decode("utf-8-sig", "replace")
    return [line.split() for line in text.splitlines() if line.strip()]


def _load_verified_index(path: str, index_prefix: str) -> FastaIndex | None:
    """Return the index in `<index_prefix>.fai` and `.gzi` if it describes the file at `path`."""
    rows = _read_index_rows(f"{index_prefix}.fai")
    if not 0 < len(rows) <= limits.MAX_CONTIGS:
        return None
    names = [fields[0] for fields in rows]
    block_offsets = np.empty((0, 2), np.int64)
    try:
        layouts = np.array([fields[1:] for fields in rows], np.int64)
        if is_bgzf_header(_read_signature(path)):
            block_offsets = bgzf.parse_gzi(_read_optional_file(f"{index_prefix}.gzi"))
    except ValueError, OverflowError:
        return None
    if len(set(names)) < len(names) or not _are_layouts_valid(layouts):
        return None

    index = FastaIndex(names, layouts, block_offsets)
    try:
        with open_decompressed(path, index) as stream:
            is_matching = _matches_file(index, stream)
    except InputChangedError:
        raise
    except InputError:
        # The .gzi index does not point at blocks, or a block is corrupt.
        return None
    return index if is_matching else None


def _are_layouts_valid(layouts: np.ndarray) -> bool:
    if layouts.shape[1] != len(ContigLayout._fields):
        return False
    _, _, line_bases, line_bytes = layouts.T
    has_line_endings = np.isin(line_bytes - line_bases, (len("\n"), len("\r\n"))).all()
    return bool(has_line_endings and layouts.min() > 0 and layouts.max() < 1 << 40)


def _matches_file(index: FastaIndex, stream: BinaryIO) -> bool:
    """Return whether every header and every contig's last bases are where `index` says.

    The contigs must account for the whole file, so a truncated or extended file does not match.
    """
    previous_end = 0
    for name, layout in index.iter_layouts():
        gap_length = layout.offset - previous_end
        if not 0 < gap_length <= MAX_GAP_BYTES:
            return False
        gap = stream.read(gap_length)
        header_match = HEADER_PATTERN.fullmatch(gap)
        if not header_match or header_match[1] != name.encode():
            return False
        if previous_end and gap.startswith(b">"):
            return False

        tail_start = max(layout.length - VERIFIED_BASE_COUNT, 0)
        tail_offset = layout.get_byte_offset(tail_start)
        previous_end = layout.get_byte_offset(layout.length - 1) + 1
        stream.seek(tail_offset)
        tail = stream.read(previous_end - tail_offset)
        bases = layout.remove_line_endings(tail, tail_start, layout.length)
        if bases is None or bases.translate(None, IUPAC_CODES):
            return False
    remainder = stream.read(MAX_GAP_BYTES)
    return len(remainder) < MAX_GAP_BYTES and not remainder.strip()
