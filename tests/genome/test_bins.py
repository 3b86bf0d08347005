import numpy as np
import pytest

from tfscale.genome.assembly import Interval
from tfscale.genome.bins import DREAM_GRID, BinGrid
from tfscale.genome.peaks import Peaks


@pytest.mark.parametrize("bins", [BinGrid(), DREAM_GRID, BinGrid(32, 32), BinGrid(7, 3)], ids=str)
def test_pool_values_reduces_each_bin_contained_in_region(bins):
    values = np.random.default_rng(0).random(2000, np.float32)
    region = Interval("chr1", 130, 1790)
    bin_starts = [
        start
        for start in range(0, len(values), bins.step)
        if region.start <= start <= region.end - bins.size
    ]
    centers = bins.get_centers_in_region(region)
    assert [center - bins.center_offset for center in centers] == bin_starts

    covered_values = values[slice(*bins.get_covered_range(centers))]
    for method, reduction in (("max", np.max), ("mean", np.mean)):
        expected = [reduction(values[start : start + bins.size]) for start in bin_starts]
        np.testing.assert_allclose(bins.pool_values(covered_values, method), expected, rtol=1e-6)

    actual = bins.pool_values(covered_values, "max", input_bin_size=200)
    np.testing.assert_array_equal(actual, values[centers])


@pytest.mark.parametrize("peak_width", [1, 41, 100, 199, 200, 333])
def test_bin_is_bound_if_overlap_is_half_of_bin_or_half_of_peak(peak_width):
    peak_start = 1000
    peak_end = peak_start + peak_width
    peaks = Peaks(np.array([peak_start]), np.array([peak_end]), summits=np.array([peak_start]))
    bin_starts = np.arange(500, 1600)
    centers = bin_starts + 100
    overlaps = np.minimum(bin_starts + 200, peak_end) - np.maximum(bin_starts, peak_start)

    is_bound = peaks.get_bound_bin_centers(DREAM_GRID).contains(centers)
    np.testing.assert_array_equal(is_bound, (overlaps >= 100) | (overlaps >= peak_width / 2))
    is_overlapping = DREAM_GRID.get_overlapping_centers(peaks.intervals).contains(centers)
    np.testing.assert_array_equal(is_overlapping, overlaps > 0)
    is_contained = DREAM_GRID.get_contained_centers(peaks.intervals).contains(centers)
    np.testing.assert_array_equal(is_contained, overlaps == 200)
