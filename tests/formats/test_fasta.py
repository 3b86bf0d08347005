"""The streaming FASTA reader. tests/dataset/test_genome.py covers every way of reading a genome."""

import gzip
import threading

import pytest

from tfscale.errors import InputError
from tfscale.formats import fasta

FASTA = b">one first > contig @1+\nACGTN\nacg\n>two\nRYAC\n"


def write_fasta(directory, content):
    path = directory / "genome"
    path.write_bytes(content)
    return str(path)


@pytest.mark.parametrize("block_length", [1, 3, 23, 1 << 20])
def test_sequences_are_independent_of_block_length(tmp_path, monkeypatch, block_length):
    monkeypatch.setattr(fasta, "BLOCK_LENGTH", block_length)
    path = write_fasta(tmp_path, b"\n \n" + FASTA.replace(b"acg", b"a  cg\n"))
    actual = {}
    for contig, bases in fasta.read_fasta_blocks(path):
        actual[contig] = actual.get(contig, b"") + bases
    assert actual == {"one": b"ACGTNacg", "two": b"RYAC"}
    assert fasta.read_fasta_contig_sizes(path) == {"one": 8, "two": 4}


@pytest.mark.parametrize("block_length", [1, 6, 7])
def test_fastq_record_is_rejected_at_any_block_boundary(tmp_path, monkeypatch, block_length):
    monkeypatch.setattr(fasta, "BLOCK_LENGTH", block_length)
    with pytest.raises(InputError, match="begins with '@'"):
        fasta.read_fasta_contig_sizes(write_fasta(tmp_path, b">a\nAC\n@b\nAC\n"))


def test_truncated_gzip_yields_no_partial_contig(tmp_path):
    content = gzip.compress(b">a\n" + b"ACGT" * 2_000_000)
    blocks = fasta.read_fasta_blocks(write_fasta(tmp_path, content[:-500]))
    with pytest.raises(InputError, match="truncated"):
        next(blocks)


def test_early_exit_stops_decompression_thread(tmp_path):
    expected_threads = set(threading.enumerate())
    blocks = fasta.read_fasta_blocks(write_fasta(tmp_path, FASTA * 100_000))
    assert next(blocks) == ("one", b"")
    blocks.close()
    assert set(threading.enumerate()) <= expected_threads
