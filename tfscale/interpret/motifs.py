"""Extracts motifs from sequence segments that a network predicts to be bound.

It also compares motifs with a database, by Tomtom (Gupta et al. 2007) as memelite implements it.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfscale.genome.motif import Motif
from tfscale.numba_loader import import_numba

MIN_MOTIF_SITES = 10
MIN_MERGE_CORRELATION = 0.85
MAX_ALIGNMENT_SHIFT = 4
ATTRIBUTION_MOTIF_WIDTH = 20
KMER_LENGTH = 6
REFINEMENT_ITERATIONS = 10
MAX_ATTRIBUTION_MOTIFS = 5
MIN_IMPORTANCE_FRACTION = 0.5
MIN_SITE_SCORE_BITS = 6
MAX_Q_VALUE = 0.1
# Tomtom's null distribution comes from the database. This is the size below which memelite warns.
MIN_TOMTOM_DATABASE_SIZE = 25


@dataclass(frozen=True, eq=False)
class AlignedMotifSites:
    """A motif, represented by its aligned sites.

    Attributes:
        sequences: Base codes, [row, position]: the segments, then their reverse complements.
        positions: The row and the start of each site, [site, 2].
        width: The number of bases in a site.
    """

    sequences: np.ndarray
    positions: np.ndarray
    width: int

    @cached_property
    def frequencies(self) -> np.ndarray:
        """The frequencies of A, C, G and T, with a pseudocount, [position, base]."""
        rows, starts = self.positions.T
        base_codes = self.sequences[rows[:, None], starts[:, None] + np.arange(self.width)]
        counts = (base_codes[..., None] == np.arange(1, 5)).sum(0) + 0.25
        return counts / counts.sum(1, keepdims=True)

    @property
    def information_content(self) -> float:
        """The information content in bits, relative to a uniform background."""
        return float((self.frequencies * np.log2(4 * self.frequencies)).sum())

    def realign_sites(self, reverse_complement: bool, shift: int) -> AlignedMotifSites:
        """Move the sites to the other strand if `reverse_complement`, then by `shift` bases.

        A site that no longer lies within its segment is dropped.
        """
        rows, starts = self.positions.T
        row_count, length = self.sequences.shape
        max_start = length - self.width
        if reverse_complement:
            rows = (rows + row_count // 2) % row_count
            starts = max_start - starts
        starts = starts + shift
        is_inside = (starts >= 0) & (starts <= max_start)
        positions = np.column_stack([rows, starts])[is_inside]
        return AlignedMotifSites(self.sequences, positions, self.width)


def extract_filter_motifs(
    sequences: np.ndarray, activations: np.ndarray
) -> Iterator[AlignedMotifSites]:
    """Yield each filter's motif, by the GNet paper's method.

    A filter's sites are its maxima in the segments in which its activation is positive.

    Args:
        sequences: As in `AlignedMotifSites`.
        activations: The activations on the forward segments, [segment, start, filter].
    """
    width = sequences.shape[1] - activations.shape[1] + 1
    for starts, maxima in zip(activations.argmax(1).T, activations.max(1).T, strict=True):
        rows = np.flatnonzero(maxima > 0)
        if len(rows) >= MIN_MOTIF_SITES:
            yield AlignedMotifSites(sequences, np.column_stack([rows, starts[rows]]), width)


def extract_attribution_motifs(
    sequences: np.ndarray, importance: np.ndarray
) -> Iterator[AlignedMotifSites]:
    """Yield motifs that are refined from the most frequent k-mer at the important positions.

    The segments that contain one motif are excluded from the search for the next.

    Args:
        sequences: As in `AlignedMotifSites`.
        importance: The saliency of the forward segments, [segment, position].
    """
    segment_count = len(importance)
    strand_importance = np.concatenate([importance, importance[:, ::-1]])
    window_importance = sliding_window_view(strand_importance, ATTRIBUTION_MOTIF_WIDTH, 1).sum(-1)
    thresholds = MIN_IMPORTANCE_FRACTION * window_importance.max(1, keepdims=True)
    is_candidate = (window_importance >= thresholds) & (window_importance > 0)
    windows = sliding_window_view(sequences, ATTRIBUTION_MOTIF_WIDTH, 1)
    kmer_start = (ATTRIBUTION_MOTIF_WIDTH - KMER_LENGTH) // 2
    # Each window's central k-mer becomes one integer, whose base-5 digits are its base codes.
    digit_values = 5 ** np.arange(KMER_LENGTH)
    kmers = windows[..., kmer_start : kmer_start + KMER_LENGTH] @ digit_values

    for _ in range(MAX_ATTRIBUTION_MOTIFS):
        segment_indices = np.nonzero(is_candidate)[0] % segment_count
        if not len(segment_indices):
            return
        # A k-mer is counted once in each segment.
        kmer_segment_pairs = np.unique(kmers[is_candidate] * segment_count + segment_indices)
        seed_kmer = np.bincount(kmer_segment_pairs // segment_count).argmax()
        seed_scores = np.where(is_candidate & (kmers == seed_kmer), window_importance, 0)
        sites = _select_best_sites(sequences, seed_scores, threshold=0)
        for _ in range(REFINEMENT_ITERATIONS):
            scores = np.where(is_candidate, _score_windows(windows, sites.frequencies), 0)
            sites = _select_best_sites(sequences, scores, threshold=MIN_SITE_SCORE_BITS)
        if len(sites.positions) < MIN_MOTIF_SITES:
            return
        yield sites
        matched_segments = sites.positions[:, 0] % segment_count
        is_candidate.reshape(2, segment_count, -1)[:, matched_segments] = False


def _score_windows(windows: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Map base codes [row, start, offset] to log-odds in bits [row, start]. N scores 0."""
    log_odds = np.pad(np.log2(4 * frequencies), ((0, 0), (1, 0)))
    scores = np.zeros(windows.shape[:2])
    for offset, base_scores in enumerate(log_odds):
        scores += base_scores.take(windows[..., offset])
    return scores


def _select_best_sites(
    sequences: np.ndarray, scores: np.ndarray, threshold: float
) -> AlignedMotifSites:
    """Select each segment's best site on either strand, if it scores above `threshold`."""
    segment_scores = np.concatenate(np.split(scores, 2), axis=1)
    segment_indices = np.flatnonzero(segment_scores.max(1) > threshold)
    strands, starts = np.divmod(segment_scores[segment_indices].argmax(1), scores.shape[1])
    rows = segment_indices + strands * len(segment_scores)
    return AlignedMotifSites(sequences, np.column_stack([rows, starts]), ATTRIBUTION_MOTIF_WIDTH)


def merge_similar_motifs(motifs: list[AlignedMotifSites]) -> list[AlignedMotifSites]:
    """Merge each motif into the first more informative one that it correlates with.

    The result is sorted by decreasing information content.
    """
    shifts = range(-MAX_ALIGNMENT_SHIFT, MAX_ALIGNMENT_SHIFT + 1)
    groups: list[list[AlignedMotifSites]] = []
    for motif in _sort_by_information_content(motifs):
        alignments = [
            motif.realign_sites(reverse_complement, shift)
            for reverse_complement, shift in product((False, True), shifts)
        ]
        for group in groups:
            correlations = _compute_correlations(alignments, reference=group[0])
            if correlations.max() >= MIN_MERGE_CORRELATION:
                group.append(alignments[correlations.argmax()])
                break
        else:
            groups.append([motif])
    return _sort_by_information_content(_merge_sites(group) for group in groups)


def _sort_by_information_content(motifs: Iterable[AlignedMotifSites]) -> list[AlignedMotifSites]:
    return sorted(motifs, key=lambda motif: -motif.information_content)


def _compute_correlations(
    motifs: Sequence[AlignedMotifSites], reference: AlignedMotifSites
) -> np.ndarray:
    """Return the Pearson correlation of each motif's frequencies with those of `reference`."""
    centered_reference = reference.frequencies.ravel() - 0.25
    centered_motifs = np.array([motif.frequencies.ravel() - 0.25 for motif in motifs])
    norms = np.linalg.norm(centered_motifs, axis=1) * np.linalg.norm(centered_reference)
    return centered_motifs @ centered_reference / np.maximum(norms, 1e-9)


def _merge_sites(motifs: Sequence[AlignedMotifSites]) -> AlignedMotifSites:
    positions = np.unique(np.vstack([motif.positions for motif in motifs]), axis=0)
    return AlignedMotifSites(motifs[0].sequences, positions, motifs[0].width)


class TomtomMatch(NamedTuple):
    """A match between the query `motif` and the database's `target`, with Tomtom's statistics."""

    motif: str
    target: str
    p_value: float
    e_value: float
    q_value: float
    offset: int
    overlap: int
    strand: str


def find_motif_matches(motifs: Sequence[Motif], database: Sequence[Motif]) -> list[TomtomMatch]:
    """Return each motif's best match and all within MAX_Q_VALUE, by increasing p-value."""
    # memelite imports numba.
    import_numba()
    from memelite import tomtom
    from scipy.stats import false_discovery_control

    queries = [motif.frequencies.T for motif in motifs]
    targets = [motif.frequencies.T for motif in database]
    with warnings.catch_warnings():
        # The pipeline reports a database smaller than MIN_TOMTOM_DATABASE_SIZE.
        warnings.filterwarnings("ignore", message=r"tomtom was given \d+ target motifs")
        p_values, _, offsets, overlaps, strands = tomtom(queries, targets)
    p_values = p_values.clip(0, 1)
    q_values = false_discovery_control(p_values, axis=1)
    is_reported = (q_values <= MAX_Q_VALUE) | (p_values == p_values.min(1, keepdims=True))
    matches = []
    for row, column in np.argwhere(is_reported):
        p_value = float(p_values[row, column])
        matches.append(
            TomtomMatch(
                motif=motifs[row].name,
                target=database[column].name,
                p_value=p_value,
                e_value=p_value * len(database),
                q_value=float(q_values[row, column]),
                offset=int(offsets[row, column]),
                overlap=int(overlaps[row, column]),
                strand="reverse" if strands[row, column] else "forward",
            )
        )
    return sorted(matches, key=lambda match: match.p_value)
