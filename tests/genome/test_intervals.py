import numpy as np
import pytest

from tfscale.genome.intervals import IntervalSet


def build_random_set_and_mask(rng):
    starts = rng.integers(0, 190, rng.integers(0, 12))
    ends = starts + rng.integers(0, 11, len(starts))
    mask = np.zeros(200, bool)
    for start, end in zip(starts, ends, strict=True):
        mask[start:end] = True
    return IntervalSet.from_arrays(starts, ends), mask


@pytest.mark.parametrize("seed", range(40))
def test_interval_set_matches_boolean_mask(seed):
    rng = np.random.default_rng(seed)
    left, left_mask = build_random_set_and_mask(rng)
    right, right_mask = build_random_set_and_mask(rng)
    for intervals, mask in (
        (left, left_mask),
        (left | right, left_mask | right_mask),
        (left & right, left_mask & right_mask),
        (left - right, left_mask & ~right_mask),
    ):
        assert intervals.boundaries.tolist() == IntervalSet.from_mask(mask).boundaries.tolist()

        positions = intervals.get_positions_by_rank(np.arange(intervals.base_count))
        assert positions.tolist() == np.flatnonzero(mask).tolist()

        start, end = sorted(rng.choice(201, 2, replace=False))
        assert intervals.to_mask(start, end).tolist() == mask[start:end].tolist()

        bin_mask = intervals.to_bin_indices(8).to_mask(0, 25)
        assert bin_mask.tolist() == mask.reshape(25, 8).any(axis=1).tolist()
