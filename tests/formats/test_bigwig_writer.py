import helpers
import numpy as np
import oxbow
import pyarrow as pa
import pyBigWig
import pytest

from tfscale.formats import bbi_layout, bigwig_reader
from tfscale.formats.bigwig_writer import (
    TrackSegment,
    decode_bigwig_fragment,
    encode_bigwig_fragment,
    round_bigwig_values,
    write_bigwig,
)
from tfscale.genome.assembly import Assembly, Interval


def write_track(path, values_by_contig, segment_length=1 << 30, quantization_steps=None):
    fragments = []
    for contig_id, values in enumerate(values_by_contig.values()):
        for start in range(0, len(values), segment_length):
            segment = TrackSegment(contig_id, start, values[start : start + segment_length])
            fragments.append(encode_bigwig_fragment([segment], quantization_steps))
    contig_sizes = {name: len(values) for name, values in values_by_contig.items()}
    with open(path, "wb") as stream:
        write_bigwig(stream, contig_sizes, iter(fragments))
    return str(path)


def read_with_tfscale(path, contig, start, end):
    assembly = Assembly(bigwig_reader.read_bigwig_contig_sizes(path))
    global_range = assembly.to_global_coordinates(Interval(contig, start, end))
    return bigwig_reader.read_bigwig_values(path, assembly, *global_range)


def generate_sparse_values(length, seed=0):
    rng = np.random.default_rng(seed)
    run_values = rng.random(length)
    run_values[rng.random(length) >= 0.6] = 0
    return np.repeat(run_values, 3)[:length].astype(np.float32)


@pytest.mark.parametrize(("segment_length", "fan_out"), [(1 << 30, 256), (777, 256), (777, 3)])
def test_values_round_trip_through_three_readers(tmp_path, monkeypatch, segment_length, fan_out):
    monkeypatch.setattr(bbi_layout, "FAN_OUT", fan_out)
    expected = {
        f"chr{index}": generate_sparse_values(index * 3001, seed=index)
        for index in range(12, 0, -1)
    }
    expected["é"] = np.zeros(9, np.float32)
    path = write_track(tmp_path / "a.bw", expected, segment_length)
    for contig, actual in helpers.read_bigwig(path).items():
        size = len(actual)
        np.testing.assert_array_equal(actual, expected[contig])
        np.testing.assert_array_equal(helpers.read_with_bigtools(path, contig, size), actual)
        np.testing.assert_array_equal(read_with_tfscale(path, contig, 5, size - 1), actual[5:-1])


def test_round_bigwig_values_returns_step_counts_without_modifying_input():
    values = np.array([0.125, 0.25, 0.375, 0.9375], np.float32)
    assert round_bigwig_values(values, quantization_steps=4).tolist() == [0, 1, 2, 4]
    assert values.tolist() == [0.125, 0.25, 0.375, 0.9375]


def test_values_that_round_to_zero_are_not_stored(tmp_path):
    values = np.array([0.0004, 0.0006, 0.0014, 0, 0.9996], np.float32)
    path = write_track(tmp_path / "a.bw", {"a": values}, quantization_steps=1000)
    with pyBigWig.open(path) as track:
        assert track.intervals("a") == ((1, 3, np.float32(0.001)), (4, 5, 1))


def test_zoom_levels_and_total_summary_match_values(tmp_path):
    values = generate_sparse_values(1 << 21)
    path = write_track(tmp_path / "a.bw", {"a": values}, segment_length=300_001)

    oxbow_track = oxbow.from_bigwig(path)
    assert oxbow_track.zoom_levels == [256 * 4**level for level in range(7)]
    for bin_size in oxbow_track.zoom_levels:
        batches = oxbow_track.zoom(bin_size, regions="a").batches()
        records = pa.Table.from_batches(map(pa.record_batch, batches)).to_pandas()
        assert records.bases_covered.sum() == np.count_nonzero(values)
        for record in records[:: len(records) // 5].itertuples():
            bin_values = values[record.start : record.end]
            assert record.start // bin_size == (record.end - 1) // bin_size
            assert record.max == bin_values.max()
            assert record.sum == pytest.approx(bin_values.sum(), rel=1e-4)

    with pyBigWig.open(path) as track:
        assert track.header()["nBasesCovered"] == np.count_nonzero(values)
        assert track.header()["sumData"] == pytest.approx(values.sum(), rel=1e-4)
        assert track.stats("a")[0] == pytest.approx(values[values > 0].mean(), rel=1e-3)


def test_all_zero_track_is_valid_bigwig(tmp_path):
    path = write_track(tmp_path / "a.bw", {"a": np.zeros(50, np.float32)})
    assert helpers.read_bigwig(path)["a"].tolist() == [0] * 50
    assert not helpers.read_with_bigtools(path, "a", 50).any()
    assert not read_with_tfscale(path, "a", 0, 50).any()


def test_decoded_fragment_has_the_written_values():
    values = np.random.default_rng(0).integers(0, 3, 20_000).astype(np.float32)
    fragment = encode_bigwig_fragment(
        [TrackSegment(0, 0, values + 1), TrackSegment(1, 500, values)]
    )
    actual = decode_bigwig_fragment(fragment, contig_id=1, start=400, end=9_000)
    np.testing.assert_array_equal(actual, np.r_[np.zeros(100), values[:8_500]])
