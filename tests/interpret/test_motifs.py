import numpy as np

from tfscale.genome.sequence import (
    COMPLEMENT,
    append_reverse_complements,
    decode_sequence,
    encode_sequence,
)
from tfscale.interpret import motifs

COMMON_KMER = b"CCAGCAGGTGGC"
RARE_KMER = b"ATGACTCATCAA"


def build_planted_segments():
    """Plant COMMON_KMER in 60 segments and RARE_KMER in 30, on alternating strands."""
    rng = np.random.default_rng(0)
    segments = rng.integers(1, 5, (90, 100), np.uint8)
    starts = rng.integers(20, 60, 90)
    importance = rng.random(segments.shape) / 10
    for row, start in enumerate(starts):
        kmer = encode_sequence(COMMON_KMER if row < 60 else RARE_KMER)
        segments[row, start : start + 12] = COMPLEMENT[kmer[::-1]] if row % 2 else kmer
        importance[row, start : start + 12] = 1
    return append_reverse_complements(segments), starts, importance


def assert_consensus_contains(motif, kmer):
    consensus = motif.frequencies.argmax(1) + 1
    reverse_consensus = COMPLEMENT[consensus[::-1]]
    assert kmer in decode_sequence(consensus) or kmer in decode_sequence(reverse_consensus)


def test_attribution_motifs_recover_planted_kmers_and_sites():
    sequences, _, importance = build_planted_segments()
    common_motif, rare_motif = motifs.extract_attribution_motifs(sequences, importance)
    assert_consensus_contains(common_motif, COMMON_KMER)
    assert_consensus_contains(rare_motif, RARE_KMER)
    assert len(common_motif.positions) == 60
    assert len(rare_motif.positions) == 30


def test_filter_motifs_are_merged_across_strands_and_shifts():
    sequences, starts, _ = build_planted_segments()
    # For each filter, the rows in which it is active, and how far before the k-mer it starts.
    filters = [
        (range(0, 60, 2), 2),
        (range(1, 60, 2), 1),
        (range(0, 40, 2), 4),
        (range(60, 90, 2), 2),
        (range(9), 2),
    ]
    activations = np.full((90, 85, len(filters)), -1.0)
    for filter_index, (rows, offset) in enumerate(filters):
        activations[rows, starts[rows] - offset, filter_index] = 1
    filter_motifs = list(motifs.extract_filter_motifs(sequences, activations))
    assert [len(motif.positions) for motif in filter_motifs] == [30, 30, 20, 15]

    common_motif, rare_motif = motifs.merge_similar_motifs(filter_motifs)
    assert_consensus_contains(common_motif, COMMON_KMER)
    assert_consensus_contains(rare_motif, RARE_KMER)
    assert len(common_motif.positions) == 60
    assert common_motif.information_content > rare_motif.information_content
