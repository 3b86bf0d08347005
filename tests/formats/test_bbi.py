"""bigWig and bigBed variants that tfscale's writer never produces, and corrupt files."""

import os
import struct
import zlib

import helpers
import numpy as np
import oxbow
import pyBigWig
import pytest

from tfscale.errors import InputError
from tfscale.formats import bbi, bbi_layout, bbi_validation, bigwig_reader
from tfscale.formats.bigwig_writer import TrackSegment, encode_bigwig_fragment, write_bigwig
from tfscale.formats.peaks import read_peaks
from tfscale.genome.assembly import Assembly, Interval

ASSEMBLY = Assembly({"chr1": 900})
BIGWIG_MAGIC = 0x888FFC26
BIGBED_MAGIC = 0x8789F2EB
# File offsets in the output of `write_single_block_file`.
INDEX_ROOT_OFFSET = 160
BLOCK_OFFSET = 204


def write_single_block_file(path, magic, block, byte_order="<", is_compressed=True):
    def pack_values(struct_format, *values):
        return struct.pack(byte_order + struct_format, *values)

    max_block_size = 0
    if is_compressed:
        block = zlib.compress(block)
        max_block_size = 999
    header = pack_values("IHHQQQHHQQIQ", magic, 4, 0, 64, 196, 112, 0, 0, 0, 0, max_block_size, 0)
    chrom_tree_header = pack_values("IIIIQQ", 0x78CA8C91, 1, 4, 8, 1, 0)
    chrom_tree_root = pack_values("BBH 4sII", 1, 0, 1, b"chr1", 0, 900)
    index_header = pack_values("IIQIIIIQII", 0x2468ACE0, 1, 1, 0, 0, 0, 900, 0, 1, 0)
    index_root = pack_values("BBH IIIIQQ", 1, 0, 1, 0, 0, 0, 900, BLOCK_OFFSET, len(block))
    block_count = pack_values("Q", 1)
    signature = pack_values("I", magic)
    chrom_tree = chrom_tree_header + chrom_tree_root
    index = index_header + index_root
    path.write_bytes(header + chrom_tree + index + block_count + block + signature)
    return str(path)


def encode_bedgraph_section(*items, byte_order="<"):
    header = struct.pack(f"{byte_order}IIIIIBBH", 0, 0, 900, 0, 0, 1, 0, len(items))
    return header + b"".join(struct.pack(f"{byte_order}IIf", *item) for item in items)


def read_values(path, start=0, end=900):
    global_range = ASSEMBLY.to_global_coordinates(Interval("chr1", start, end))
    values = bigwig_reader.read_bigwig_values(str(path), ASSEMBLY, *global_range, fill_value=-1)
    return values.tolist()


def overwrite_bytes(path, offset, replacement):
    with open(path, "r+b") as stream:
        stream.seek(offset)
        stream.write(replacement)


@pytest.mark.parametrize("is_compressed", [True, False])
def test_bigwig_is_read_with_or_without_compression(tmp_path, is_compressed):
    block = encode_bedgraph_section((1, 3, 0.5), (4, 7, 2))
    path = write_single_block_file(
        tmp_path / "a.bw", BIGWIG_MAGIC, block, is_compressed=is_compressed
    )
    assert read_values(path, 2, 6) == [0.5, -1, 2, 2]
    assert helpers.read_with_bigtools(path, "chr1", 6).tolist() == [0, 0.5, 0.5, 0, 2, 2]


@pytest.mark.parametrize("magic", [BIGWIG_MAGIC, BIGBED_MAGIC])
def test_big_endian_file_is_refused_by_name(tmp_path, magic):
    block = encode_bedgraph_section((1, 3, 1), byte_order=">")
    path = write_single_block_file(tmp_path / "a", magic, block, byte_order=">")
    with pytest.raises(InputError, match="is a big-endian big"):
        read_peaks(path, ASSEMBLY)


def test_version_3_file_needs_no_trailing_signature(tmp_path):
    path = tmp_path / "a.bw"
    write_single_block_file(path, BIGWIG_MAGIC, encode_bedgraph_section((1, 3, 1)))
    path.write_bytes(path.read_bytes()[:-4])
    overwrite_bytes(path, 4, struct.pack("<H", 3))
    assert read_values(path, 0, 4) == [-1, 1, 1, -1]


@pytest.mark.parametrize("name", ["http://host/a.bw", "ftp.bw", os.fsdecode(b"\xe9.bw")])
def test_unusual_path_is_read_as_local_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    write_single_block_file(tmp_path / name, BIGWIG_MAGIC, encode_bedgraph_section((1, 3, 1)))
    assert read_values(name, 0, 4) == [-1, 1, 1, -1]


@pytest.mark.parametrize("batch_bases", [1, 10, 900])
def test_bigbed_records_that_span_queries_are_read_once(tmp_path, monkeypatch, batch_bases):
    monkeypatch.setattr(bbi, "BIGBED_BATCH_BASES", batch_bases)
    records = [(0, 35), (10, 10), (10, 20), (899, 900)]
    block = b"".join(struct.pack("<IIIx", 0, *record) for record in records)
    path = write_single_block_file(tmp_path / "p.bb", BIGBED_MAGIC, block)
    expected = [f"chr1\t{start}\t{end}\n" for start, end in records]
    assert list(bbi.read_bigbed_lines(path, ASSEMBLY)) == expected


def test_bigbed_record_with_unknown_contig_id_raises_input_error(tmp_path):
    path = write_single_block_file(tmp_path / "p.bb", BIGBED_MAGIC, struct.pack("<IIIx", 7, 1, 9))
    with pytest.raises(InputError, match="0 of its 1 records are readable"):
        list(bbi.read_bigbed_lines(path, ASSEMBLY))


def test_bigbed_is_read_as_bed_and_validated(tmp_path):
    block = struct.pack("<III", 0, 10, 90) + b"p\t0\t.\t1\t1\t1\t7\0"
    path = write_single_block_file(tmp_path / "p.bb", BIGBED_MAGIC, block)
    assert oxbow.from_bigbed(path, regions="chr1").pd().end.tolist() == [90]

    assembly = Assembly({"1": 900})
    peaks = read_peaks(path, assembly)
    assert assembly.format_regions(peaks.intervals) == ["1:11-90"]
    assert peaks.summits - peaks.starts == 7

    with pytest.raises(InputError, match="different assemblies"):
        read_peaks(path, Assembly({"1": 901}))

    corrupt_path = write_single_block_file(tmp_path / "corrupt.bb", BIGBED_MAGIC, block[:-1])
    with pytest.raises(InputError, match="file is corrupt"):
        read_peaks(corrupt_path, assembly)


def test_fixed_and_variable_step_sections_apply_their_span(tmp_path):
    path = str(tmp_path / "a.bw")
    with pyBigWig.open(path, "w") as track:
        track.addHeader([("chr1", 900)])
        track.addEntries("chr1", [0, 3], values=[1.0, 2.0], span=2)
        track.addEntries("chr1", 6, values=[3.0, 4.0], span=2, step=3)
    assert read_values(path, 1, 12) == [1, -1, 2, 2, -1, 3, 3, -1, 4, 4, -1]


def test_header_only_bigwig_has_no_values(tmp_path):
    path = str(tmp_path / "a.bw")
    with pyBigWig.open(path, "w") as track:
        track.addHeader([("chr1", 900)])
    assert read_values(path) == [-1] * 900
    assert not bigwig_reader.read_bigwig_extents(path, ASSEMBLY, ["chr1"])


def test_nan_is_read_as_missing_value(tmp_path):
    block = encode_bedgraph_section((0, 2, np.nan), (2, 3, 5), (3, 900, np.nan))
    path = write_single_block_file(tmp_path / "a.bw", BIGWIG_MAGIC, block)
    assert read_values(path, 0, 4) == [-1, -1, 5, -1]
    assert bigwig_reader.read_bigwig_extents(path, ASSEMBLY, ["chr1"]) == [Interval("chr1", 2, 3)]


def test_overlapping_intervals_raise_input_error(tmp_path):
    block = encode_bedgraph_section((1, 6, 1), (4, 7, 2))
    path = write_single_block_file(tmp_path / "a.bw", BIGWIG_MAGIC, block)
    with pytest.raises(InputError, match=r"overlap.* at chr1:5"):
        read_values(path)


@pytest.mark.parametrize(
    ("root_node", "expected_reason"),
    [
        (bytes(4), "invalid node"),
        (struct.pack("<BBHIIIIQ", 0, 0, 1, 0, 0, 0, 900, INDEX_ROOT_OFFSET), "cycle"),
        (struct.pack("<BBHIIIIQQ", 1, 0, 1, 0, 0, 0, 900, BLOCK_OFFSET, 1 << 60), "past the end"),
        (struct.pack("<BBH", 1, 0, 0), "0 of 1 blocks"),
        (struct.pack("<BBHIIII", 1, 0, 1, 0, 900, 0, 0), "out of order"),
        (struct.pack("<BBHIIII", 1, 0, 1, 5, 0, 5, 900), "unknown contig ID 5"),
        (struct.pack("<BBHIIII", 1, 0, 1, 0, 500, 0, 900), "does not match the index"),
    ],
)
def test_corrupt_index_raises_input_error(tmp_path, root_node, expected_reason):
    path = tmp_path / "a.bw"
    write_single_block_file(path, BIGWIG_MAGIC, encode_bedgraph_section((1, 3, 1)))
    overwrite_bytes(path, INDEX_ROOT_OFFSET, root_node)
    with pytest.raises(InputError, match=f"file is corrupt.*{expected_reason}"):
        read_values(path)


def test_zero_filled_interval_in_uncompressed_block_raises_input_error(tmp_path):
    block = encode_bedgraph_section((1, 3, 1), (0, 0, 0), (7, 9, 1))
    path = write_single_block_file(tmp_path / "a.bw", BIGWIG_MAGIC, block, is_compressed=False)
    with pytest.raises(InputError, match="out of order"):
        read_values(path)


def test_corrupt_unsampled_block_raises_input_error_and_prints_nothing(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr(bbi_validation, "SAMPLED_BLOCK_COUNT", 1)
    path = tmp_path / "a.bw"
    helpers.write_bigwig(path, {"a": np.random.default_rng(0).random(90_000)})
    overwrite_bytes(path, 100_000, bytes(100))
    with pytest.raises(InputError, match="a block in a:1-90000 cannot be decoded"):
        bigwig_reader.read_bigwig_values(str(path), Assembly({"a": 90_000}), 0, 100_000)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("is_compressed", [True, False])
def test_single_byte_corruption_gives_same_values_or_input_error(tmp_path, capfd, is_compressed):
    path = tmp_path / "a.bw"
    block = encode_bedgraph_section((1, 3, 1))
    write_single_block_file(path, BIGWIG_MAGIC, block, is_compressed=is_compressed)
    data = path.read_bytes()
    expected = read_values(path)
    # An uncompressed interval has no checksum, so a change can give another valid file.
    interval_offsets = range(0) if is_compressed else range(len(data) - 16, len(data) - 4)
    for offset in range(len(data)):
        for byte in b"\0\x02\x03\xff":
            corrupt_path = tmp_path / f"{offset}-{byte}.bw"
            corrupt_path.write_bytes(data[:offset] + bytes([byte]) + data[offset + 1 :])
            try:
                actual = read_values(corrupt_path)
            except InputError as error:
                assert error.source == str(corrupt_path)
            else:
                assert actual == expected or offset in interval_offsets
    assert capfd.readouterr() == ("", "")


def test_zero_filled_range_of_multilevel_file_gives_same_values_or_input_error(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(bbi_layout, "FAN_OUT", 2)
    assembly = Assembly({"a": 9, "b": 9, "c": 9})
    segments = [TrackSegment(index // 2, index % 2 * 5, np.ones(3)) for index in range(6)]
    path = tmp_path / "a.bw"
    with open(path, "wb") as stream:
        write_bigwig(stream, assembly.sizes, [encode_bigwig_fragment([item]) for item in segments])
    data = path.read_bytes()
    expected = bigwig_reader.read_bigwig_values(str(path), assembly, 0, assembly.length)
    assert expected.sum() == 18

    first_zoom_offset = bbi_layout.ZOOM_HEADER.unpack_from(data, bbi_layout.FILE_HEADER.size)[2]
    for offset in range(0, first_zoom_offset, 3):
        corrupt_path = tmp_path / f"{offset}.bw"
        corrupt_path.write_bytes(data[:offset] + bytes(8) + data[offset + 8 :])
        try:
            actual = bigwig_reader.read_bigwig_values(
                str(corrupt_path), assembly, 0, assembly.length
            )
        except InputError as error:
            assert error.source == str(corrupt_path)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=f"offset {offset}")
