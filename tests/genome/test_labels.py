from tfscale.genome.intervals import IntervalSet
from tfscale.genome.labels import Labels


def test_from_peaks_masks_ambiguous_and_invalid_bases():
    labels = Labels.from_peaks(
        peaks=IntervalSet.from_ranges((2, 4), (8, 10)),
        relaxed_peaks=IntervalSet.from_ranges((1, 6)),
        valid_intervals=IntervalSet.from_ranges((0, 9)),
    )
    assert labels.to_dense(0, 11).tolist() == [0, -1, 1, 1, -1, -1, 0, 0, 1, -1, -1]
