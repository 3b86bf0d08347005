"""Initial weights for a network's motif filters, from known motifs or from k-mers at summits."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfscale.genome.sequence import N_CODE, append_reverse_complements

MOTIF_FILTER_WIDTH = 25
MOTIFS_PER_TF = 2

# Motifs are searched for within SUMMIT_SEARCH_RADIUS bases of a summit. The background is two
# regions of the same size, BACKGROUND_OFFSET bases to either side.
SUMMIT_SEARCH_RADIUS = 40
BACKGROUND_OFFSET = 130
SUMMIT_FLANK_SIZE = BACKGROUND_OFFSET + SUMMIT_SEARCH_RADIUS + MOTIF_FILTER_WIDTH // 2

KMER_LENGTH = 6
KMER_COUNT = 4**KMER_LENGTH
REFINEMENT_ITERATIONS = 3
MIN_SITE_FRACTION = 0.15
PSEUDOCOUNT = 8


def build_motif_filter(frequencies: np.ndarray) -> np.ndarray:
    """Convert `frequencies` [position, base] to log-odds [MOTIF_FILTER_WIDTH, base].

    A wider motif is cropped to its most informative window. A narrower motif is padded with
    zeros, so that its information is centered.
    """
    log_odds = np.log((frequencies + 0.01) / 1.04 * 4)
    information = (frequencies * log_odds).sum(axis=1).clip(min=1e-9)
    if len(log_odds) > MOTIF_FILTER_WIDTH:
        start = np.convolve(information, np.ones(MOTIF_FILTER_WIDTH), "valid").argmax()
        log_odds = log_odds[start : start + MOTIF_FILTER_WIDTH]
        information = information[start : start + MOTIF_FILTER_WIDTH]

    center = np.average(np.arange(len(log_odds)), weights=information)
    padding = MOTIF_FILTER_WIDTH - len(log_odds)
    left_padding = int(np.clip(round(MOTIF_FILTER_WIDTH // 2 - center), 0, padding))
    return np.pad(log_odds, ((left_padding, padding - left_padding), (0, 0))).astype(np.float32)


def find_enriched_motifs(sequences: np.ndarray) -> Iterator[np.ndarray]:
    """Discover the motifs that are enriched at summits, one at a time.

    Each motif is seeded with the most enriched k-mer among the sites that no previous motif
    matched, and is then refined on its best matches.

    Args:
        sequences: [site, position], the base codes within SUMMIT_FLANK_SIZE of each summit.

    Yields:
        Frequencies [MOTIF_FILTER_WIDTH, base], rescaled to a uniform background.
    """
    windows = _extract_windows(sequences, offset=0)
    kmers = _encode_central_kmers(windows)
    background_kmer_counts = _count_background_kmers(sequences)
    base_frequencies = _compute_base_frequencies(sequences)

    is_unmatched = np.ones(len(kmers), bool)
    while is_unmatched.any():
        seed_kmer = _find_most_enriched_kmer(
            observed_counts=_count_rows_by_kmer(kmers[is_unmatched]),
            expected_counts=background_kmer_counts * is_unmatched.mean(),
        )
        matches = windows[is_unmatched][kmers[is_unmatched] == seed_kmer]
        unmatched_count = int(is_unmatched.sum())
        min_match_count = int(MIN_SITE_FRACTION * unmatched_count)
        match_count = min(max(len(matches), min_match_count), unmatched_count)

        for _ in range(REFINEMENT_ITERATIONS):
            odds = _compute_odds(matches, base_frequencies)
            scores = _score_windows(windows, odds)
            sort_keys = np.where(is_unmatched, -scores.max(axis=1), np.inf)
            best_rows = np.argsort(sort_keys, kind="stable")[:match_count]
            matches = windows[best_rows, scores.argmax(axis=1)[best_rows]]
        yield odds / odds.sum(axis=1, keepdims=True)

        is_unmatched[best_rows] = False
        # The other strand of the same sites: a negative index wraps to the second half.
        is_unmatched[best_rows - len(sequences)] = False


def _extract_windows(sequences: np.ndarray, offset: int) -> np.ndarray:
    """Return the windows centered within SUMMIT_SEARCH_RADIUS of `offset` bases from a summit.

    The shape is [row, window, MOTIF_FILTER_WIDTH]. The rows are the sites, followed by their
    reverse complements.
    """
    start = BACKGROUND_OFFSET + offset
    end = 2 * SUMMIT_FLANK_SIZE + 1 - BACKGROUND_OFFSET + offset
    both_strands = append_reverse_complements(sequences[:, start:end])
    return sliding_window_view(both_strands, MOTIF_FILTER_WIDTH, axis=1)


def _encode_central_kmers(windows: np.ndarray) -> np.ndarray:
    """Encode the k-mer at each window's center as an integer, or as KMER_COUNT if it has an N."""
    start = (MOTIF_FILTER_WIDTH - KMER_LENGTH) // 2
    bases = windows[..., start : start + KMER_LENGTH].astype(int)
    kmers = (bases - 1) @ 4 ** np.arange(KMER_LENGTH)
    return np.where((bases == N_CODE).any(axis=-1), KMER_COUNT, kmers)


def _count_rows_by_kmer(kmers: np.ndarray) -> np.ndarray:
    """Count the rows of `kmers` [row, window] in which each k-mer occurs."""
    sorted_kmers = np.sort(kmers, axis=1)
    is_first_occurrence = np.diff(sorted_kmers, prepend=-1) > 0
    return np.bincount(sorted_kmers[is_first_occurrence], minlength=KMER_COUNT + 1)[:-1]


def _count_background_kmers(sequences: np.ndarray) -> np.ndarray:
    """Average `_count_rows_by_kmer` over the two background regions, with a pseudocount of 1."""
    kmers = [
        _encode_central_kmers(_extract_windows(sequences, offset))
        for offset in (-BACKGROUND_OFFSET, BACKGROUND_OFFSET)
    ]
    return _count_rows_by_kmer(np.concatenate(kmers)) / 2 + 1


def _compute_base_frequencies(sequences: np.ndarray) -> np.ndarray:
    """Return the frequencies of A, C, G and T, averaged over both strands."""
    counts = np.bincount(sequences.ravel(), minlength=5)[1:] + 1.0
    return (counts + counts[::-1]) / (2 * counts.sum())


def _find_most_enriched_kmer(observed_counts: np.ndarray, expected_counts: np.ndarray) -> int:
    z_scores = (observed_counts - expected_counts) / np.sqrt(observed_counts + expected_counts)
    return int(np.where(observed_counts, z_scores, -np.inf).argmax())


def _compute_odds(matches: np.ndarray, base_frequencies: np.ndarray) -> np.ndarray:
    """Divide the frequencies [position, base] of `matches` by `base_frequencies`."""
    one_hot = matches[..., None] == np.arange(1, 5)
    counts = one_hot.sum(axis=0) + PSEUDOCOUNT * base_frequencies
    return counts / counts.sum(axis=1, keepdims=True) / base_frequencies


def _score_windows(windows: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Return the log-odds [row, window] of `windows`, in which N scores 0."""
    log_odds = np.pad(np.log(odds), ((0, 0), (1, 0)))
    scores = np.zeros(windows.shape[:-1])
    for position in range(MOTIF_FILTER_WIDTH):
        scores += log_odds[position][windows[..., position]]
    return scores
