from concurrent.futures import ThreadPoolExecutor

import helpers
import numpy as np
import pyBigWig
import pytest

from tfscale.errors import InputChangedError, InputError
from tfscale.formats import bbi, bigwig_reader
from tfscale.genome.assembly import Assembly, Interval


def write_random_track(path, length):
    helpers.write_bigwig(path, {"a": np.random.default_rng(0).random(length)})


def test_coverage_is_returned_in_global_coordinates(tmp_path):
    path = tmp_path / "a.bw"
    helpers.write_bigwig(path, {"2": [1, 2, 3], "other": [9], "1": [4, 5]})
    assembly = Assembly({"chr1": 2, "chr2": 3, "chr3": 4})
    values = bigwig_reader.read_bigwig_coverage(str(path), assembly, 0, assembly.length)
    contig_mask = assembly.get_genome_intervals().to_mask(0, assembly.length)
    assert values[contig_mask].tolist() == [4, 5, 1, 2, 3, 0, 0, 0, 0]
    assert values.sum() == 15


@pytest.mark.parametrize("value", [-2, np.inf])
def test_negative_or_infinite_coverage_raises_input_error(tmp_path, value):
    path = tmp_path / "a.bw"
    helpers.write_bigwig(path, {"a": [1, value]})
    with pytest.raises(InputError, match=f"a:2 is {value}"):
        bigwig_reader.read_bigwig_coverage(str(path), Assembly({"a": 2}), 0, 2000)


@pytest.mark.parametrize("end_offset", [0, 3, 40, "middle", -1])
def test_truncation_is_detected_on_open(tmp_path, end_offset):
    path = tmp_path / "a.bw"
    write_random_track(path, 9000)
    data = path.read_bytes()
    if end_offset == "middle":
        end_offset = len(data) // 2
    path.write_bytes(data[:end_offset])
    with pytest.raises(InputError, match=r"truncated|not a bigWig"):
        bigwig_reader.read_bigwig_contig_sizes(str(path))


def test_corrupt_block_raises_input_error(tmp_path):
    path = tmp_path / "a.bw"
    write_random_track(path, 90_000)
    data = path.read_bytes()
    path.write_bytes(data[:5000] + bytes(100) + data[5100:])
    with pytest.raises(InputError, match="file is corrupt"):
        bigwig_reader.read_bigwig_coverage(str(path), Assembly({"a": 90_000}), 0, 90_000)


@pytest.mark.parametrize("max_query_bases", [1, 7, 100])
def test_values_and_extents_are_independent_of_query_length(tmp_path, monkeypatch, max_query_bases):
    monkeypatch.setattr(bigwig_reader, "MAX_QUERY_BASES", max_query_bases)
    path = str(tmp_path / "a.bw")
    with pyBigWig.open(path, "w") as track:
        track.addHeader([("a", 60), ("empty", 5)])
        track.addEntries(["a"] * 3, [9, 30, 45], ends=[30, 40, 47], values=[2.0, np.nan, 3.0])
    assembly = Assembly({"a": 60, "empty": 5})
    start = assembly.offsets["a"]
    values = bigwig_reader.read_bigwig_values(path, assembly, start, start + 60, fill_value=-1)
    assert values.tolist() == [-1] * 9 + [2] * 21 + [-1] * 15 + [3] * 2 + [-1] * 13
    extents = bigwig_reader.read_bigwig_extents(path, assembly, assembly.names)
    assert extents == [Interval("a", 9, 47)]


def test_many_contigs_are_read_by_concurrent_threads(tmp_path):
    path = tmp_path / "a.bw"
    values_by_contig = {f"scaffold{index}": [index, 1] for index in range(2000)}
    helpers.write_bigwig(path, values_by_contig)
    assembly = Assembly(dict.fromkeys(values_by_contig, 2))

    def sum_range(start):
        return bigwig_reader.read_bigwig_values(str(path), assembly, start, start + 10**6).sum()

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(sum_range, range(0, assembly.length, 10**6))) == 2000 * 2001 // 2


def test_rewritten_file_is_validated_again(tmp_path):
    path = tmp_path / "a.bw"
    assembly = Assembly({"a": 2, "b": 2})
    for values_by_contig, expected_sum in [({"a": [1, 2]}, 3), ({"a": [1, 2], "b": [3, 4]}, 10)]:
        helpers.write_bigwig(path, values_by_contig)
        values = bigwig_reader.read_bigwig_values(str(path), assembly, 0, assembly.length)
        assert values.sum() == expected_sum


def test_write_to_open_file_raises_input_changed_error(tmp_path):
    path = tmp_path / "a.bw"
    write_random_track(path, 10)
    with pytest.raises(InputChangedError), bbi.open_bbi("bigWig", str(path)):
        write_random_track(path, 9000)
