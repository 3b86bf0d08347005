import numpy as np

from tfscale.formats.bigwig_writer import TrackSegment, encode_bigwig_fragment
from tfscale.genome.peaks import CalledSites
from tfscale.store.records import read_record, write_records
from tfscale.store.scores import decode_score_record, encode_score_record


def test_decoded_blocks_and_sites_do_not_retain_record(tmp_path):
    values = np.random.default_rng(0).random(100_000, np.float32)
    expected = encode_bigwig_fragment([TrackSegment(0, 0, values)])
    histogram = np.zeros(1, np.int64)
    path = str(tmp_path / "shard")
    record = encode_score_record(expected, CalledSites.concatenate([]), histogram)
    write_records(path, [record], compress=False)

    actual, sites = decode_score_record(read_record(path))
    assert (actual.blocks == expected.blocks).all()
    assert not actual.data.flags.owndata
    # A view would retain the whole record in memory until the whole track is written.
    assert all(array.flags.owndata for array in (actual.blocks.base, *sites))
