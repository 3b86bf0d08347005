import itertools

import numpy as np
import pytest

from tfscale.genome.motif import Motif
from tfscale.genome.sequence import COMPLEMENT


def build_random_motif(width):
    frequencies = np.random.default_rng(width).dirichlet(np.full(4, 0.4), width)
    return Motif("random", frequencies)


@pytest.mark.parametrize("width", [1, 6, 7, 19, 64])
def test_score_sequence_returns_best_covering_match_on_either_strand(width):
    motif = build_random_motif(width)
    sequence = np.random.default_rng(0).integers(0, 5, 400, np.uint8)
    expected = np.zeros(len(sequence))
    for start in range(len(sequence) - width + 1):
        window = slice(start, start + width)
        for strand in (sequence[window], COMPLEMENT[sequence[window][::-1]]):
            score = motif.weights[np.arange(width), strand].sum()
            expected[window] = np.maximum(expected[window], score)
    np.testing.assert_array_equal(motif.score_sequence(sequence), expected)


def test_p_values_match_enumeration_of_all_kmers():
    motif = build_random_motif(6)
    positions = np.arange(6)
    kmers = np.array(list(itertools.product(range(4), repeat=6)))
    log_odds = np.log2(motif.frequencies[positions, kmers] + 0.00025).sum(axis=1)
    expected = (log_odds[:, None] <= log_odds).mean(axis=1)

    scores = motif.weights[positions, kmers + 1].sum(axis=1)
    actual = motif.p_values[scores]
    np.testing.assert_allclose(actual, expected, atol=0.01)
    assert actual.min() == pytest.approx(4.0**-6)
