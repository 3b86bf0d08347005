import numpy as np

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.labels import BOUND, MASKED, UNBOUND
from tfscale.genome.peaks import Peaks
from tfscale.store.labels import LabelFiles, read_peak_record, write_peak_record


def write_peaks(path, ranges, **fields):
    starts, ends = np.array(ranges).T
    write_peak_record(str(path), Peaks(starts, ends, (starts + ends) // 2, **fields))
    return str(path)


def test_peak_record_round_trips(tmp_path):
    path = write_peaks(
        tmp_path / "peaks", [(8, 12), (0, 4)], is_dream_binned=True, unknown_contig_count=3
    )
    actual = read_peak_record(path)
    assert actual.starts.tolist() == [8, 0]
    assert actual.ends.tolist() == [12, 4]
    assert actual.summits.tolist() == [10, 2]
    assert actual.is_dream_binned is True
    assert actual.unknown_contig_count == 3


def test_label_rules_apply_in_order_of_precedence(tmp_path):
    first_replicate = write_peaks(
        tmp_path / "first",
        [(1, 3)],
        ambiguous=IntervalSet.from_ranges((7, 9)),
        uncovered=IntervalSet.from_ranges((10, 12)),
    )
    second_replicate = write_peaks(
        tmp_path / "second", [(6, 8)], uncovered=IntervalSet.from_ranges((11, 13))
    )
    label_files = LabelFiles(
        peak_paths=(first_replicate, second_replicate),
        relaxed_peak_paths=(write_peaks(tmp_path / "relaxed", [(2, 4)]),),
        exclusion_paths=(write_peaks(tmp_path / "excluded", [(1, 2)]),),
    )
    actual = label_files.load_labels(IntervalSet.from_ranges((0, 13))).to_dense(0, 14)

    expected = np.full(14, UNBOUND)
    expected[[2, 6, 7]] = BOUND
    # Excluded, relaxed, ambiguous, uncovered in both replicates, and outside the region.
    expected[[1, 3, 8, 11, 13]] = MASKED
    np.testing.assert_array_equal(actual, expected)
