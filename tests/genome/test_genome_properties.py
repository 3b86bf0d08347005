"""Property tests of interval sets, regions, site calling and variants."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from strategies import (
    ASSEMBLY,
    DETERMINISTIC_SETTINGS,
    interval_rows,
    ranges,
    track_boundaries,
    tracks,
)

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.peaks import CalledSites
from tfscale.genome.sequence import NormalizedVariant, decode_sequence, encode_sequence

dna_strings = st.text("ACGT", min_size=1, max_size=6)


def to_position_set(intervals):
    positions = set()
    for start, end in intervals:
        positions.update(range(start, end))
    return positions


@DETERMINISTIC_SETTINGS
@given(left_ranges=st.lists(ranges), right_ranges=st.lists(ranges), window=ranges)
def test_interval_set_operations_match_python_sets(left_ranges, right_ranges, window):
    left = IntervalSet.from_ranges(*left_ranges)
    right = IntervalSet.from_ranges(*right_ranges)
    left_positions = to_position_set(left_ranges)
    right_positions = to_position_set(right_ranges)
    assert to_position_set(left | right) == left_positions | right_positions
    assert to_position_set(left & right) == left_positions & right_positions
    assert to_position_set(left - right) == left_positions - right_positions
    assert to_position_set(left.clip(*window)) == left_positions & to_position_set([window])


@DETERMINISTIC_SETTINGS
@given(rows=interval_rows)
def test_regions_round_trip_through_text(rows):
    regions = [f"{name}:{start + 1}-{end}" for name, (start, end) in rows]
    intervals = ASSEMBLY.parse_regions(regions, "")
    reparsed = ASSEMBLY.parse_regions(ASSEMBLY.format_regions(intervals), "")
    assert list(reparsed) == list(intervals)

    expected_bases = set()
    for name, (start, end) in rows:
        chrom = ASSEMBLY.resolve_contig_name(name)
        expected_bases.update((chrom, position) for position in range(start, end))
    assert intervals.base_count == len(expected_bases)


@DETERMINISTIC_SETTINGS
@given(scores=tracks, boundaries=track_boundaries)
def test_called_sites_are_independent_of_segment_boundaries(scores, boundaries):
    actual = CalledSites.concatenate(
        CalledSites.from_scores(scores[start:end], threshold=0.5, start=start)
        for start, end in pairwise(boundaries)
    )
    np.testing.assert_equal(actual, CalledSites.from_scores(scores, threshold=0.5))


@DETERMINISTIC_SETTINGS
@given(prefix=dna_strings, ref=dna_strings, alt=dna_strings, suffix=dna_strings)
def test_applying_variant_gives_alternative_sequence(prefix, ref, alt, suffix):
    variant = NormalizedVariant.from_alleles(len(prefix), ref, alt)
    sequence = encode_sequence((prefix + ref + suffix).encode())
    expected = prefix + alt + suffix
    assert decode_sequence(variant.apply_to_array(sequence, 0)).decode() == expected

    signal = variant.apply_to_array(np.arange(len(sequence), dtype=np.float32), 0)
    assert len(signal) == len(expected)
    assert (np.diff(signal) >= 0).all()
