"""A property test of the sharded interval store."""

import tempfile

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import DETERMINISTIC_SETTINGS, ranges

from tfscale.store.interval_store import ReadCounts, ShardedIntervalStore
from tfscale.store.tracks import SHARD_LENGTH


@settings(DETERMINISTIC_SETTINGS, max_examples=15)
@given(rows=st.lists(st.tuples(ranges, st.integers(0, 2)), min_size=1))
def test_compute_depth_counts_intervals_across_shard_boundary(rows):
    window_start = SHARD_LENGTH - 200
    starts, ends = np.array([interval for interval, _ in rows]).T + window_start
    groups = np.array([group for _, group in rows])
    batch = {"starts": starts, "ends": ends, "groups": groups}

    with tempfile.TemporaryDirectory() as directory:
        store = ShardedIntervalStore(directory)
        store.write_index(["a", "b", "c"], store.write_partitions([batch]), ReadCounts())
        actual = np.r_[store.compute_depth("b", 0)[-200:], store.compute_depth("b", 1)[:200]]

    positions = np.arange(window_start, window_start + 400)[:, None]
    is_covered = (starts <= positions) & (positions < ends) & (groups == 1)
    np.testing.assert_array_equal(actual, is_covered.sum(axis=1))
