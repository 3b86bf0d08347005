"""Reads regions of a UCSC 2bit genome with Biopython."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.formats import fasta
from tfscale.genome.assembly import Interval

TWOBIT_HINT = "Download the genome again, or convert it to FASTA with UCSC's twoBitToFa."
BYTE_ORDER_BY_SIGNATURE: dict[bytes, Literal["little", "big"]] = {
    bytes.fromhex("4327411a"): "little",
    bytes.fromhex("1a412743"): "big",
}
SIGNATURE_BYTES = 4
HEADER_BYTES = 16


def is_twobit(path: str) -> bool:
    """Return whether the file at `path` starts with the 2bit signature.

    Raises:
        InputError: It does so only after decompression.
    """
    with filesystem.open_text(path, "a genome", fasta.FASTA_HINT, "rb") as stream:
        signature = stream.read(SIGNATURE_BYTES)
    if signature not in BYTE_ORDER_BY_SIGNATURE:
        return False
    with filesystem.open_input(path, "a genome", fasta.FASTA_HINT) as stream:
        if stream.read(SIGNATURE_BYTES) != signature:
            reason = "a compressed 2bit file cannot be read by region"
            raise InputError(path, reason, "Decompress the file.")
    return True


@lru_cache(1)
def open_twobit(input_file: filesystem.InputFile) -> TwoBitReader:
    """Return this process's reader of `input_file`. Opening a masked genome takes a second."""
    return TwoBitReader(input_file.path)


class TwoBitReader:
    """An open 2bit file.

    Attributes:
        contig_sizes: The length of each contig, in file order.
    """

    def __init__(self, path: str) -> None:
        """Open and validate the file at `path`, or raise InputError."""
        from Bio.SeqIO.TwoBitIO import TwoBitIterator

        self._path = path
        with filesystem.ensure_local_copy(path) as local_path:
            stream = open(local_path, "rb")  # noqa: SIM115
        weakref.finalize(self, stream.close)

        header = stream.read(HEADER_BYTES)
        contig_count = int.from_bytes(
            header[8:12], BYTE_ORDER_BY_SIGNATURE[header[:SIGNATURE_BYTES]]
        )
        fasta.require_contig_count_within_limit(contig_count, path)
        stream.seek(0)
        with self._translate_errors():
            sequences: dict[str, Any] = TwoBitIterator(stream).sequences
        if len(sequences) < contig_count:
            reason = f"the header counts {contig_count:,} sequences, with {len(sequences):,} names"
            raise InputError(path, f"truncated, or a name appears twice: {reason}", TWOBIT_HINT)

        # This discards the soft mask, which would be applied to every region that is read.
        self._sequences = {name: sequence.upper() for name, sequence in sequences.items()}
        sizes = ((name, len(sequence)) for name, sequence in sequences.items())
        self.contig_sizes = fasta.collect_contig_sizes(sizes, path)
        for name, size in self.contig_sizes.items():
            if name.split() != [name]:
                raise InputError(path, f"{name!r} is not a valid sequence name", TWOBIT_HINT)
            # This fails if the file is truncated.
            self.read_bases(Interval(name, size - 1, size))

    def read_bases(self, interval: Interval) -> bytes:
        """Return the bases of `interval` in uppercase, with N in the file's blocks of N."""
        with self._translate_errors():
            return bytes(self._sequences[interval.chrom][interval.start : interval.end])

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RuntimeError, MemoryError) as error:
            reason = f"truncated, or not a supported 2bit file ({error})"
            raise InputError(self._path, reason, TWOBIT_HINT) from None
