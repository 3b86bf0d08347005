import numpy as np
import pytest

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.signal_windows import (
    PAPER_SPLIT_RANGES,
    compute_signal_target,
    select_signal_windows,
)

EMPTY_SET = IntervalSet.from_ranges()


def build_peaks(starts):
    return IntervalSet.from_arrays(starts, np.add(starts, 200))


def select_windows(peak_starts, contigs, read_window_maxima=None):
    return select_signal_windows(
        peaks=build_peaks(peak_starts),
        contigs=contigs,
        excluded=EMPTY_SET,
        missing_contigs=EMPTY_SET,
        read_window_maxima=read_window_maxima,
    )


def get_split_centers(windows, split_name, seed=1):
    return set(windows.select_random_split(split_name, seed).centers)


def test_dropped_windows_are_counted_by_reason():
    windows = select_signal_windows(
        peaks=build_peaks([300, 10_000, 20_000, 22_600, 30_000, 52_000, 85_000]),
        contigs=IntervalSet.from_ranges((0, 50_000), (51_024, 70_000), (80_000, 90_000)),
        excluded=IntervalSet.from_ranges((30_600, 30_601)),
        missing_contigs=IntervalSet.from_ranges((80_000, 90_000)),
    )
    retained = windows.retained_windows
    assert retained.centers[retained.is_positive].tolist() == [10_100, 20_100, 22_700, 52_100]
    assert retained.centers[~retained.is_positive].tolist() == [7500, 17_500, 27_500]
    assert windows.window_counts.dropped == {
        "past a contig's end": 3,
        "on unknown or blacklisted bases": 1,
        "on a contig with no signal": 2,
        "a negative on a peak": 1,
    }

    region_counts = windows.select_region(IntervalSet.from_ranges((9000, 20_600))).window_counts
    assert region_counts.positives == 1
    assert region_counts.negatives == 1
    assert region_counts.dropped == {"across the region's edge": 2}


def test_paper_rules_shift_positives_and_drop_weak_positives_and_strong_negatives():
    peak_starts = np.arange(1, 101) * 10_000

    def read_window_maxima(centers):
        # Peak i has a maximum of i. Every negative has 0, except the first, which has 10.
        peak_numbers, offsets = np.divmod(centers + 100, 10_000)
        maxima = np.where(offsets <= 300, peak_numbers, 0)
        maxima[centers == 7500] = 10
        return maxima

    contigs = IntervalSet.from_ranges((0, 2_000_000))
    windows = select_windows(peak_starts, contigs, read_window_maxima)
    assert windows.window_counts.dropped == {
        "among the weakest peaks": 5,
        "a negative as strong as a peak": 1,
    }
    shifts = (windows.centers - windows.peak_centers)[windows.is_positive]
    assert np.abs(shifts).max() <= 100
    assert shifts.std() > 45


def test_random_split_has_paper_fractions_and_is_independent_of_other_peaks():
    peak_starts = np.arange(1, 10_001) * 10_000
    contigs = IntervalSet.from_ranges((0, 200_000_000))
    windows = select_windows(peak_starts, contigs)
    centers_by_split = {name: get_split_centers(windows, name) for name in PAPER_SPLIT_RANGES}
    fractions = [len(centers) / 20_000 for centers in centers_by_split.values()]
    assert fractions == pytest.approx([0.2, 0.08, 0.72], abs=0.01)
    assert len(set.union(*centers_by_split.values())) == 20_000

    test_centers = centers_by_split["test"]
    shifted_windows = select_windows(peak_starts + 777, IntervalSet(contigs.boundaries + 777))
    assert {center - 777 for center in get_split_centers(shifted_windows, "test")} == test_centers

    subset_windows = select_windows(peak_starts[::3], contigs)
    assert get_split_centers(subset_windows, "test") < test_centers
    assert len(test_centers & get_split_centers(windows, "test", seed=2)) < 1000


def test_signal_target_is_log_signal_optionally_smoothed_over_15_bases():
    signal = np.zeros(101, np.float32)
    signal[50] = 135
    assert compute_signal_target(signal)[50] == pytest.approx(np.log10(136))

    expected = np.abs(np.arange(101) - 50) <= 7
    np.testing.assert_allclose(compute_signal_target(signal, smoothed=True), expected, atol=1e-6)
