"""Every saved form of a genome gives the same bases, or an error that names the cause."""

import bz2
import gzip
import io
import lzma
import os
import struct
import tempfile
from pathlib import Path

import numpy as np
import pysam
import pytest
from Bio import bgzf
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import DETERMINISTIC_SETTINGS

from tfscale import filesystem
from tfscale.dataset import genome
from tfscale.dataset.genome import GenomeFormat
from tfscale.errors import InputError
from tfscale.formats import fasta, fasta_index
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.sequence import N_CODE, encode_sequence
from tfscale.progress import Progress
from tfscale.store import tracks
from tfscale.store.workdir import Workdir

STREAMED = GenomeFormat.STREAMED_FASTA
BUILT = GenomeFormat.FASTA_WITH_BUILT_INDEX
EXISTING = GenomeFormat.FASTA_WITH_EXISTING_INDEX


def generate_bases(length, seed):
    return "".join(np.random.default_rng(seed).choice(list("ACGTacgt"), length))


SEQUENCES = {
    "chr1": generate_bases(2000, 0) + "N" * 1500 + generate_bases(1501, 1),
    "chr2": generate_bases(600, 2),
    "tiny": "nAC",
}


@pytest.fixture(autouse=True, scope="module")
def small_shards():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(tracks, "CHUNK_LENGTH", 750)
        monkeypatch.setattr(tracks, "CHUNKS_PER_SHARD", 1)
        monkeypatch.setattr(tracks, "SHARD_LENGTH", 750)
        yield


def format_fasta(sequences, line_length=60):
    lines = []
    for name, bases in sequences.items():
        lines.append(f">{name} a > description")
        lines += [bases[start : start + line_length] for start in range(0, len(bases), line_length)]
    return "\n".join([*lines, ""]).encode()


def compress_bgzf(content, block_size=700):
    stream = io.BytesIO()
    writer = bgzf.BgzfWriter(fileobj=stream)
    for start in range(0, len(content), block_size):
        writer.write(content[start : start + block_size])
        writer.flush()
    return stream.getvalue() + filesystem.read.BGZF_EOF


def encode_blocks(mask, byte_order):
    blocks = IntervalSet.from_mask(np.array(mask, bool))
    numbers = [len(blocks), *blocks.starts, *(blocks.ends - blocks.starts)]
    return struct.pack(f"{byte_order}{len(numbers)}I", *numbers)


def encode_twobit(named_sequences, byte_order="<"):
    """Follow https://genome.ucsc.edu/FAQ/FAQformat.html#format7."""
    index = struct.pack(f"{byte_order}4I", 0x1A412743, 0, len(named_sequences), 0)
    index_length = len(index) + sum(len(name) + 5 for name, _ in named_sequences)
    records = b""
    for name, bases in named_sequences:
        offset = struct.pack(f"{byte_order}I", index_length + len(records))
        index += bytes([len(name)]) + name.encode() + offset
        codes = [max("TCAG".find(base), 0) for base in bases.upper()] + [0] * (-len(bases) % 4)
        records += struct.pack(f"{byte_order}I", len(bases))
        records += encode_blocks([base in "Nn" for base in bases], byte_order)
        records += encode_blocks([base.islower() for base in bases], byte_order)
        records += bytes(4) + bytes((np.reshape(codes, (-1, 4)) @ [64, 16, 4, 1]).tolist())
    return index + records


def write_genome(directory, content, indexed_content=None):
    """Write `content` with no extension, beside the index of `indexed_content`."""
    path = Path(directory, "inputs", "genome")
    path.parent.mkdir()
    if indexed_content:
        path.write_bytes(indexed_content)
        pysam.faidx(str(path))
    path.write_bytes(content)
    return path


def open_genome(path):
    genome_file = filesystem.InputFile.from_path(str(path))
    return genome_file, *genome.open_genome(genome_file, Workdir(str(path.parent.parent / "work")))


def assert_genome_equals(path, sequences):
    """Prepare the genome, check its bases and its N summary, and return its format."""
    expected_files = os.listdir(path.parent)
    genome_file, assembly, track = open_genome(path)
    genome.write_sequence_shards(genome_file, assembly, track)
    assert assembly.sizes == {name: len(bases) for name, bases in sequences.items()}
    expected = np.full(assembly.length, N_CODE, np.uint8)
    for name, bases in sequences.items():
        expected[assembly.offsets[name] :][: len(bases)] = encode_sequence(bases.encode())
    np.testing.assert_array_equal(track.create_reader().read(0, assembly.length), expected)
    unknown_intervals = IntervalSet(track.read_summary()["edges"])
    np.testing.assert_array_equal(unknown_intervals.to_mask(0, assembly.length), expected == N_CODE)
    assert os.listdir(path.parent) == expected_files
    return genome.read_genome_format(track)


FASTA = format_fasta(SEQUENCES)
TWOBIT = encode_twobit(SEQUENCES.items())
SAVED_FORMS = {
    "plain": (FASTA, BUILT),
    "crlf": (FASTA.replace(b"\n", b"\r\n"), BUILT),
    "one line": (format_fasta(SEQUENCES, 10_000), BUILT),
    "no last newline": (FASTA.rstrip(), BUILT),
    "blank lines around records": (FASTA.replace(b"\n>", b"\n\n>") + b"\n\n", BUILT),
    "space before name": (FASTA.replace(b">chr", b"> chr"), BUILT),
    "latin-1 description": (FASTA.replace(b"description", b"M\xfcller"), BUILT),
    "bgzip": (compress_bgzf(FASTA), BUILT),
    "concatenated bgzip": (compress_bgzf(FASTA[:999]) + compress_bgzf(FASTA[999:]), BUILT),
    "gzip": (gzip.compress(FASTA), STREAMED),
    "concatenated gzip": (gzip.compress(FASTA[:25]) + gzip.compress(FASTA[25:]), STREAMED),
    "bzip2": (bz2.compress(FASTA), STREAMED),
    "xz": (lzma.compress(FASTA), STREAMED),
    "bom": (FASTA.decode().encode("utf-8-sig"), STREAMED),
    "utf-16": (FASTA.decode().encode("utf-16"), STREAMED),
    "cr": (FASTA.replace(b"\n", b"\r"), STREAMED),
    "irregular lines": (FASTA[:500] + b"\n" + FASTA[500:], STREAMED),
    "irregular bgzip": (compress_bgzf(FASTA[:500] + b"\n" + FASTA[500:]), STREAMED),
    "blank lines": (FASTA.replace(b"\n", b"\n\n"), STREAMED),
    "trailing spaces": (FASTA.replace(b"\n", b" \n"), STREAMED),
    "2bit": (TWOBIT, GenomeFormat.TWOBIT),
    "big-endian 2bit": (encode_twobit(SEQUENCES.items(), ">"), GenomeFormat.TWOBIT),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_form_gives_same_bases(tmp_path, capfd, form):
    content, expected_format = SAVED_FORMS[form]
    assert assert_genome_equals(write_genome(tmp_path, content), SEQUENCES) == expected_format
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", ["plain", "crlf", "bgzip", "concatenated bgzip"])
def test_existing_index_needs_no_pass_over_file(tmp_path, monkeypatch, form):
    content, _ = SAVED_FORMS[form]
    path = write_genome(tmp_path, content, indexed_content=content)
    monkeypatch.delattr(fasta_index, "build_index")
    monkeypatch.delattr(fasta, "read_fasta_blocks")
    assert assert_genome_equals(path, SEQUENCES) == EXISTING


@pytest.mark.parametrize(
    ("content", "indexed_content"),
    [
        (FASTA, format_fasta(SEQUENCES, 50)),
        (FASTA, FASTA.replace(b"\n", b"\r\n")),
        (FASTA, FASTA.replace(b" a > description", b"")),
        (FASTA, FASTA[: FASTA.index(b">tiny")]),
        (compress_bgzf(FASTA), compress_bgzf(FASTA, 900)),
        (compress_bgzf(FASTA), FASTA),
    ],
    ids=["rewrapped", "line endings", "headers", "appended", "recompressed", "no gzi"],
)
def test_stale_index_with_correct_lengths_is_rebuilt(tmp_path, content, indexed_content):
    path = write_genome(tmp_path, content, indexed_content)
    assert assert_genome_equals(path, SEQUENCES) == BUILT


@pytest.mark.parametrize(
    ("content", "expected_reason"),
    [
        (FASTA[:-2], "tiny has 2 bases, and 3 in the index"),
        (gzip.compress(FASTA[:-2]), "tiny has 2 bases, and 3 in the index"),
        (FASTA.replace(b">chr2", b">chr3"), "chr2 has 0 bases, and 600 in the index"),
        # One base is deleted and another inserted, so that only the bases between them shift.
        (FASTA[:100] + FASTA[101:4000] + b"A" + FASTA[4000:], "lines of chr1:1-476 do not have"),
    ],
    ids=["truncated", "truncated gzip", "renamed", "shifted"],
)
def test_file_that_contradicts_index_is_rejected(tmp_path, content, expected_reason):
    path = write_genome(tmp_path, content, indexed_content=FASTA)
    with pytest.raises(InputError, match=expected_reason):
        genome.write_sequence_shards(*open_genome(path))
    assert not list(tmp_path.glob("work/prepared/*"))


def test_index_that_bucket_denies_is_treated_as_missing(tmp_path, monkeypatch):
    path = write_genome(tmp_path, FASTA)
    open_binary = filesystem.read.open_binary

    def deny_index(file_path):
        if file_path == f"{path}.fai":
            raise PermissionError
        return open_binary(file_path)

    monkeypatch.setattr(filesystem.read, "open_binary", deny_index)
    assert assert_genome_equals(path, SEQUENCES) == BUILT


@pytest.mark.s3
@pytest.mark.parametrize("form", ["plain", "bgzip", "gzip", "2bit"])
def test_genome_and_workdir_on_s3(s3_dataset, form):
    content, expected_format = SAVED_FORMS[form]
    path = f"{s3_dataset.root_uri}/inputs/genome"
    filesystem.write_bytes(path, content)
    genome_file = filesystem.InputFile.from_path(path)
    assembly, track = genome.open_genome(genome_file, Workdir(f"{s3_dataset.root_uri}/work"))
    # Shard 1 holds the start of chr1.
    genome.prepare_shards(genome_file, assembly, track, [1])
    actual = track.create_reader().read(assembly.offsets["chr1"], assembly.offsets["chr1"] + 400)
    np.testing.assert_array_equal(actual, encode_sequence(SEQUENCES["chr1"][:400].encode()))
    assert genome.read_genome_format(track) == expected_format
    assert len(s3_dataset.list_keys("inputs/")) == 1


INVALID_FILES = {
    "empty": (b"", "no sequence"),
    "no header": (b"ACGT\n", "does not begin with a '>' line, but with 'ACGT"),
    "html": (b"<html>\n>a\nAC\n", "does not begin"),
    "duplicate": (b">a\nAC\n>a\nAC\n", "a appears twice"),
    "empty last contig": (b">a\nAC\n>b", "b has no sequence"),
    "empty first contig": (b">a\n>b\nAC\n", "a has no sequence"),
    "no name": (b">\nAC\n", "has no name"),
    "protein": (b">a\nMEEPQ\n", "a contains 'E', which is not a base"),
    "header inside line": (b">a\nAC>b\nAC\n", "header on a new line"),
    "fastq": (b"@a\nAC\n+\nFF\n", "FASTQ"),
    "bgzipped fastq": (compress_bgzf(b"@a\nAC\n+\nAA\n"), "FASTQ"),
    "truncated gzip": (gzip.compress(FASTA)[:-12], "truncated"),
    "truncated bgzip": (compress_bgzf(FASTA)[:-28], "no EOF block"),
    "truncated 2bit": (TWOBIT[:-1], "truncated"),
    "duplicate in 2bit": (encode_twobit([("a", "AC"), ("a", "GT")]), "appears twice"),
    "64-bit 2bit": (TWOBIT[:4] + b"\1" + TWOBIT[5:], "not supported"),
    "gzipped 2bit": (gzip.compress(TWOBIT), "compressed 2bit"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_invalid_genome_reports_reason(tmp_path, case):
    content, expected_reason = INVALID_FILES[case]
    with pytest.raises(InputError, match=expected_reason):
        open_genome(write_genome(tmp_path, content))


@pytest.mark.parametrize("function", [genome.validate_genome_bases, genome.write_sequence_shards])
def test_invalid_base_inside_indexed_contig_is_rejected(tmp_path, function):
    opened_genome = open_genome(write_genome(tmp_path, FASTA[:100] + b"-" + FASTA[101:]))
    with pytest.raises(InputError, match="chr1 contains '-'"):
        function(*opened_genome)


def test_log_names_format_and_size(tmp_path):
    genome_file, _, track = open_genome(write_genome(tmp_path, TWOBIT))
    progress = Progress()
    genome.log_genome(genome_file, track, progress)
    expected = (genome_file.path, "2bit, read by region; 5,604 bases in 3 sequences")
    assert list(progress.input_summaries) == [expected]


@settings(DETERMINISTIC_SETTINGS, max_examples=25)
@given(
    contigs=st.lists(st.text("ACGTNacgt", min_size=1, max_size=12), min_size=1, max_size=3),
    repeat_count=st.integers(1, 200),
    line_length=st.integers(1, 80),
    line_ending=st.sampled_from([b"\n", b"\r\n"]),
    compress=st.sampled_from([bytes, compress_bgzf, gzip.compress]),
)
def test_fasta_round_trip(contigs, repeat_count, line_length, line_ending, compress):
    sequences = {f"c{index}": bases * repeat_count for index, bases in enumerate(contigs)}
    content = compress(format_fasta(sequences, line_length).replace(b"\n", line_ending))
    with tempfile.TemporaryDirectory() as directory:
        actual_format = assert_genome_equals(write_genome(directory, content), sequences)
    assert actual_format == (STREAMED if compress is gzip.compress else BUILT)


@settings(DETERMINISTIC_SETTINGS, max_examples=80)
@given(
    form=st.sampled_from(["plain", "bgzip", "2bit"]),
    suffix=st.sampled_from(["", ".fai", ".gzi"]),
    fraction=st.floats(0, 1),
    deleted_length=st.integers(0, 2),
    inserted_bytes=st.sampled_from([b"", b"A", b"\n", b">", b" ", b"1", b"\0", b"\xff"]),
)
def test_mutated_file_or_index_never_gives_shifted_bases(
    form, suffix, fraction, deleted_length, inserted_bytes
):
    content, _ = SAVED_FORMS[form]
    with tempfile.TemporaryDirectory() as directory:
        path = write_genome(directory, content, None if form == "2bit" else content)
        mutated_path = Path(f"{path}{suffix}")
        if not mutated_path.exists():
            mutated_path = path
        data = mutated_path.read_bytes()
        offset = int(fraction * len(data))
        mutated_path.write_bytes(data[:offset] + inserted_bytes + data[offset + deleted_length :])
        try:
            genome.write_sequence_shards(*open_genome(path))
        except InputError as error:
            assert error.source == str(path)
            return
        # 2bit has no checksum, so a changed byte is another genome.
        if form != "2bit":
            expected = {}
            for name, bases in fasta.read_fasta_blocks(str(path)):
                expected[name] = expected.get(name, "") + bases.decode()
            assert_genome_equals(path, expected)
