"""Reads regions of a plain or bgzipped FASTA file with pyfaidx, and verifies their line layout."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.formats.bgzf import DecompressedBgzfStream
from tfscale.formats.fasta import FASTA_DESCRIPTION, require_iupac_codes
from tfscale.genome.assembly import Interval

STALE_INDEX_HINT = (
    "Download the genome again or, if you edited it, delete its .fai and .gzi files and rewrap it "
    "with `seqkit seq -g`."
)


class ContigLayout(NamedTuple):
    """The numeric columns of a line of a .fai file.

    Attributes:
        length: The number of bases.
        offset: The offset of the first base in the decompressed file.
        line_bases: The number of bases on each line but the last.
        line_bytes: The number of bytes on such a line, including its line ending.
    """

    length: int
    offset: int
    line_bases: int
    line_bytes: int

    def get_byte_offset(self, position: int) -> int:
        """Return the offset in the decompressed file of the base at the 0-based `position`."""
        line_index, column = divmod(position, self.line_bases)
        return self.offset + line_index * self.line_bytes + column

    def remove_line_endings(self, text: bytes, start: int, end: int) -> bytes | None:
        """Return the bases of `text`, or None unless it is laid out as bases [start, end) are."""
        first_newline_index = self.line_bytes - start % self.line_bases - 1
        if text[first_newline_index :: self.line_bytes].strip(b"\n"):
            return None
        bases = text.replace(b"\n", b"").replace(b"\r", b"")
        return bases if len(bases) == end - start else None


@dataclass(frozen=True, eq=False)
class FastaIndex:
    """The contents of a .fai file and, for a bgzipped FASTA, of its .gzi file.

    Attributes:
        names: The contigs, in file order.
        layouts: The fields of each contig's `ContigLayout`, as int64 [contig, 4].
        block_offsets: The result of `parse_gzi`; empty if the FASTA is not compressed.
    """

    names: Sequence[str]
    layouts: np.ndarray
    block_offsets: np.ndarray

    def get_contig_sizes(self) -> dict[str, int]:
        """Return the length of each contig, by name."""
        return dict(zip(self.names, self.layouts[:, 0].tolist(), strict=True))

    def select_contigs(self, contig_slice: slice) -> FastaIndex:
        """Return the index of consecutive contigs, which is faster to open than a whole one."""
        return FastaIndex(self.names[contig_slice], self.layouts[contig_slice], self.block_offsets)

    def iter_layouts(self) -> Iterator[tuple[str, ContigLayout]]:
        """Yield the name and the layout of each contig."""
        for name, row in zip(self.names, self.layouts, strict=True):
            yield name, ContigLayout(*row.tolist())


@contextmanager
def open_decompressed(path: str, index: FastaIndex) -> Iterator[BinaryIO]:
    """Open the FASTA file as a seekable stream in which the offsets of `index` apply."""
    with filesystem.open_input(path, FASTA_DESCRIPTION, STALE_INDEX_HINT) as stream:
        if len(index.block_offsets):
            yield io.BufferedReader(DecompressedBgzfStream(stream, index.block_offsets))
        else:
            yield stream


@contextmanager
def open_indexed_fasta(path: str, index: FastaIndex) -> Iterator[Callable[[Interval], bytes]]:
    """Yield a function that returns the IUPAC codes of an interval on a contig of `index`.

    That function raises InputError if the interval has another character, or if its lines do not
    end where `index` says.
    """
    import pyfaidx
    from fsspec.core import OpenFile

    layouts = dict(index.iter_layouts())
    index_lines = ["\t".join([name, *map(str, layout)]) for name, layout in layouts.items()]

    def read_bases(interval: Interval) -> bytes:
        # With `internals`, pyfaidx retains the line endings.
        text, _ = faidx.from_file(interval.chrom, interval.start + 1, interval.end, internals=True)
        bases = layouts[interval.chrom].remove_line_endings(
            text.encode().strip(b"\r\n"), interval.start, interval.end
        )
        if bases is None:
            reason = f"the lines of {interval} do not have the lengths that the index gives"
            raise InputError(path, reason, STALE_INDEX_HINT)
        require_iupac_codes(bases, interval.chrom, path)
        return bases

    with open_decompressed(path, index) as stream:
        streams = _StreamFileSystem(
            {"fasta": stream, "fasta.fai": io.StringIO("\n".join(index_lines))}
        )
        with pyfaidx.Faidx(OpenFile(streams, "fasta"), build_index=False) as faidx:
            yield read_bases


@dataclass(frozen=True)
class _StreamFileSystem:
    """The fsspec methods that pyfaidx calls, over open streams.

    Given paths, pyfaidx would infer the compression from the extension, and the staleness of the
    index from modification times. It would also parse the whole index on every open.
    """

    streams_by_path: dict[str, IO[Any]]

    def open(self, path: str, mode: str) -> IO[Any]:
        return self.streams_by_path[path]

    def exists(self, path: str) -> bool:
        return path in self.streams_by_path

    def stat(self, path: str) -> dict[str, int]:
        return {"mtime": 0}
