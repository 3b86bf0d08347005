"""A TF's known motif, and a scan of DNA for its matches with p-values like FIMO's."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from tfscale.genome.bins import compute_sliding_maximum
from tfscale.genome.sequence import COMPLEMENT

PSEUDOCOUNT_FRACTION = 0.001
SCORE_UNITS_PER_BIT = 32
SCAN_BLOCK_SIZE = 1 << 16

# Limits the score of a match to 16 bits.
MAX_MOTIF_WIDTH = 64

# The number of bases scored by one table lookup, small enough for the tables to fit the CPU cache.
LOOKUP_KMER_LENGTH = 6


@dataclass(frozen=True, eq=False)
class Motif:
    """A position frequency matrix.

    Attributes:
        name: The identifier, followed by a space and the alternative name if there is one.
        frequencies: [position, (A, C, G, T)].
        site_count: The number of sites from which the matrix was estimated, or 0 if unknown.
    """

    name: str
    frequencies: np.ndarray
    site_count: int = 0

    @property
    def width(self) -> int:
        """The number of positions."""
        return len(self.frequencies)

    @cached_property
    def weights(self) -> np.ndarray:
        """Integer log-odds [position, base code], shifted so that each position's minimum is 0."""
        smoothed = (1 - PSEUDOCOUNT_FRACTION) * self.frequencies + PSEUDOCOUNT_FRACTION / 4
        bits = np.log2(smoothed)
        weights = np.rint((bits - bits.min(axis=1, keepdims=True)) * SCORE_UNITS_PER_BIT)
        # N has the same weight as the least frequent base.
        return np.pad(weights, ((0, 0), (1, 0))).astype(np.uint16)

    @cached_property
    def p_values(self) -> np.ndarray:
        """By score, the probability that uniform random DNA scores at least that on one strand."""
        position_distributions = (np.bincount(row[1:]) / 4 for row in self.weights)
        score_distribution = reduce(np.convolve, position_distributions)
        return score_distribution[::-1].cumsum()[::-1]

    def score_sequence(self, sequence: np.ndarray) -> np.ndarray:
        """Return the best score, on either strand, of the matches that cover each base.

        Args:
            sequence: [position], base codes.
        """
        if len(sequence) < self.width:
            return np.zeros(len(sequence), np.uint16)

        kmer_codes = _encode_kmers(sequence)
        match_count = len(sequence) - self.width + 1
        padded_width = LOOKUP_KMER_LENGTH * len(self._kmer_tables)
        # The scores have width - 1 zeros on both sides, for the sliding maximum.
        padded_scores = np.zeros(len(sequence) + self.width - 1, np.uint16)
        match_scores = padded_scores[self.width - 1 :]
        for start in range(0, match_count, SCAN_BLOCK_SIZE):
            count = min(SCAN_BLOCK_SIZE, match_count - start)
            block_codes = kmer_codes[start : start + count + padded_width].astype(np.intp)
            packed_scores = np.zeros(count, np.uint32)
            for table_index, table in enumerate(self._kmer_tables):
                offset = table_index * LOOKUP_KMER_LENGTH
                packed_scores += table.take(block_codes[offset : offset + count], mode="wrap")
            forward_scores = packed_scores.astype(np.uint16)
            reverse_scores = (packed_scores >> 16).astype(np.uint16)
            match_scores[start : start + count] = np.maximum(forward_scores, reverse_scores)
        return compute_sliding_maximum(padded_scores, self.width)

    def compute_significance(self, sequence: np.ndarray, max_p_value: float) -> np.ndarray:
        """Return -log10(p) of the best match at each base, or 0 where p > `max_p_value`."""
        significance_by_score = np.where(self.p_values <= max_p_value, -np.log10(self.p_values), 0)
        scores = self.score_sequence(sequence)
        return significance_by_score.astype(np.float32).take(scores, mode="wrap")

    @cached_property
    def _kmer_tables(self) -> np.ndarray:
        """Packed scores [k-mer of the motif, k-mer code].

        The low 16 bits are the forward strand's score, and the high 16 the reverse strand's.
        """
        reverse_weights = self.weights[::-1][:, COMPLEMENT].astype(np.uint32)
        packed_weights = self.weights | (reverse_weights << 16)
        padding = -self.width % LOOKUP_KMER_LENGTH
        packed_weights = np.pad(packed_weights, ((0, padding), (0, 0)))
        kmer_weights = packed_weights.reshape(-1, LOOKUP_KMER_LENGTH, 5)
        return np.stack([reduce(np.add.outer, weights).ravel() for weights in kmer_weights])


def _encode_kmers(sequence: np.ndarray) -> np.ndarray:
    """Encode the 6-mer that starts at each position as a base-5 integer, padding with N."""
    codes = np.pad(sequence, (0, LOOKUP_KMER_LENGTH)).astype(np.uint16)
    pair_codes = codes[:-1] * 5 + codes[1:]
    return (pair_codes[:-4] * 25 + pair_codes[2:-2]) * 25 + pair_codes[4:]
