import numpy as np
import pytest

from tfscale.store.tracks import CHUNK_LENGTH, SHARD_LENGTH, StoredTrack


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_reader_returns_written_values_for_any_range(tmp_path, dtype):
    run_values = np.random.default_rng(0).integers(0, 5, SHARD_LENGTH // 6)
    values = np.repeat(run_values, 7).astype(dtype)
    track = StoredTrack(str(tmp_path), len(values))
    assert track.find_missing_files() == ([0, 1], True)
    for shard_index in track.shard_indices:
        start, end = track.get_shard_bounds(shard_index)
        track.write_shard(shard_index, values[start:end])
    assert track.find_missing_files() == ([], True)

    padding = 10
    padded_values = np.pad(values, padding)
    ranges = [
        (0, 1),
        (CHUNK_LENGTH - 1, CHUNK_LENGTH),
        (SHARD_LENGTH - 9, SHARD_LENGTH + CHUNK_LENGTH),
        (-5, 9),
        (len(values) - 3, len(values) + 4),
    ]
    for start, end in ranges:
        actual = track.create_reader().read(start, end)
        np.testing.assert_array_equal(actual, padded_values[start + padding : end + padding])
