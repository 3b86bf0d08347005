"""Streams a FASTA file from start to end with pysam, in any compression and text encoding."""

import io
import os
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import cast

from tfscale import filesystem, limits
from tfscale.errors import InputError

BLOCK_LENGTH = 1 << 20
WHITESPACE = b" \t\r\n"
IUPAC_CODES = b"ACGTURYSWKMBDHVNacgturyswkmbdhvn"
FASTA_DESCRIPTION = "a FASTA file"
FASTA_HINT = "Give the genome as a complete FASTA or 2bit file; download it again if necessary."


def read_fasta_blocks(path: str) -> Iterator[tuple[str, bytes]]:
    """Yield `(contig_name, bases)` in file order, with at most BLOCK_LENGTH IUPAC codes at a time.

    The first item of each contig has no bases. One contig is held in memory.
    """
    with closing(_iter_records(path)) as records:
        for header, sequence in records:
            if len(header) > limits.MAX_LINE_LENGTH:
                raise limits.build_line_length_error(path)
            header_fields = header.split(maxsplit=1)
            if not header_fields:
                raise InputError(path, "a '>' line has no name", FASTA_HINT)
            contig_name = header_fields[0]
            yield contig_name, b""
            for start in range(0, len(sequence), BLOCK_LENGTH):
                bases = sequence[start : start + BLOCK_LENGTH].encode()
                if any(character in bases for character in WHITESPACE):
                    bases = bases.translate(None, WHITESPACE)
                require_iupac_codes(bases, contig_name, path)
                if bases:
                    yield contig_name, bases


def read_fasta_contig_sizes(path: str) -> dict[str, int]:
    """Read the whole FASTA file, and return its contig lengths by name.

    Raises:
        InputError: The file is not valid FASTA, or `collect_contig_sizes` rejects its contigs.
    """
    return collect_contig_sizes(_iter_contig_sizes(path), path)


def collect_contig_sizes(contigs: Iterable[tuple[str, int]], path: str) -> dict[str, int]:
    """Return the `(name, length)` pairs of the genome at `path` as a dict.

    Raises:
        InputError: A contig is empty or repeated, or there are no or too many contigs.
    """
    contig_sizes: dict[str, int] = {}
    for name, size in contigs:
        if name in contig_sizes:
            raise InputError(path, f"{name} appears twice", "Keep one sequence of each name.")
        if not size:
            raise InputError(path, f"{name} has no sequence", FASTA_HINT)
        contig_sizes[name] = size
        require_contig_count_within_limit(len(contig_sizes), path)
    if not contig_sizes:
        raise InputError(path, "the file has no sequence", FASTA_HINT)
    return contig_sizes


def require_contig_count_within_limit(contig_count: int, path: str) -> None:
    """Raise InputError if `contig_count` exceeds MAX_CONTIGS."""
    if contig_count > limits.MAX_CONTIGS:
        reason = f"the file has more than the limit of {limits.MAX_CONTIGS:,} sequences"
        raise InputError(path, reason, "Remove the shortest sequences, or split the file.")


def require_iupac_codes(bases: bytes, contig_name: str, path: str) -> None:
    """Raise InputError if `bases` has a character that is not an IUPAC nucleotide code."""
    invalid_bytes = bases.translate(None, IUPAC_CODES)
    if not invalid_bytes:
        return
    character = invalid_bytes[:4].decode(errors="replace")[0]
    hint = FASTA_HINT
    if character == ">":
        hint = "Begin each header on a new line. A concatenated file may lack its last newline."
    raise InputError(path, f"{contig_name} contains {character!r}, which is not a base", hint)


def _iter_contig_sizes(path: str) -> Iterator[tuple[str, int]]:
    current_name = None
    size = 0
    for name, bases in read_fasta_blocks(path):
        if not bases:
            if current_name:
                yield current_name, size
            current_name = name
            size = 0
        size += len(bases)
    if current_name:
        yield current_name, size


def _iter_records(path: str) -> Generator[tuple[str, str]]:
    """Yield the header and the sequence of each record.

    pysam parses a pipe that a thread fills, because by itself it reads only ASCII from a local
    plain or gzip file, and decompresses at half the speed of `filesystem.open_text`.
    """
    import pysam

    read_descriptor, write_descriptor = os.pipe()
    with ThreadPoolExecutor(1) as pool, open(read_descriptor, "rb"):
        copy_future = pool.submit(_copy_as_utf8, path, write_descriptor)
        # The callback runs once the future is done, so any error is set before pysam sees EOF.
        copy_future.add_done_callback(lambda _: os.close(write_descriptor))
        with pysam.FastxFile(f"/dev/fd/{read_descriptor}", persist=False) as records:
            for record in records:
                if copy_future.done():
                    copy_future.result()
                yield f"{record.name} {record.comment or ''}", record.sequence or ""
        copy_future.result()


def _copy_as_utf8(path: str, descriptor: int) -> None:
    """Write the text of `path` to a pipe. Reject what pysam would skip, or parse as FASTQ."""
    with (
        filesystem.open_text(path, FASTA_DESCRIPTION, FASTA_HINT) as stream,
        # The reader closes the pipe if it stops early.
        suppress(BrokenPipeError),
        open(descriptor, "wb", closefd=False) as pipe,
    ):
        # The description in a header is unused, and may have any encoding.
        cast(io.TextIOWrapper, stream).reconfigure(errors="replace")
        previous_character = ""
        while block := stream.read(BLOCK_LENGTH):
            if not previous_character:
                block = block.lstrip()
                _require_header(block, path)
            for marker in "@+":
                if marker in block and f"\n{marker}" in previous_character + block:
                    raise _build_fastq_error(marker, path)
            previous_character = block[-1:]
            pipe.write(block.encode())


def _require_header(text: str, path: str) -> None:
    if text.startswith("@"):
        raise _build_fastq_error("@", path)
    if text and not text.startswith(">"):
        reason = f"the file does not begin with a '>' line, but with {text[:20]!r}"
        raise InputError(path, reason, FASTA_HINT)


def _build_fastq_error(marker: str, path: str) -> InputError:
    reason = f"a line begins with {marker!r}, as in FASTQ or SAM, and not with '>' or a base"
    return InputError(path, reason, FASTA_HINT)
