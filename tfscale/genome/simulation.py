"""A synthetic dataset in which a TF is bound wherever its motif is in open chromatin."""

from dataclasses import dataclass

import numpy as np

from tfscale.genome.sequence import COMPLEMENT, encode_sequence

SIMULATED_MOTIFS = {"TFA": b"CCAGCAGGTGGC", "TFB": b"ATGACTCATC"}

# In bases.
SITE_SPACING = 1500
OPEN_CHROMATIN_WIDTH = 300
FRAGMENT_LENGTH = 60

MISMATCH_RATE = 0.04
OPEN_SITE_PROBABILITY = 0.5

# In reads per base, at a depth of 1.
BACKGROUND_READ_RATE = 0.004
OPEN_READ_RATE_RANGE = (0.04, 0.15)


@dataclass(frozen=True)
class SimulatedContig:
    """The simulated inputs and labels of one contig.

    Attributes:
        sequence: [position], base codes.
        coverage: The accessibility [position] of each cell.
        summits: The positions of the bound sites of each (TF, cell).
    """

    sequence: np.ndarray
    coverage: dict[str, np.ndarray]
    summits: dict[tuple[str, str], np.ndarray]


def simulate_contig(
    length: int, depth_by_cell: dict[str, float], rng: np.random.Generator
) -> SimulatedContig:
    """Simulate a contig on which neither sequence nor accessibility alone determines binding.

    Each site has the motif of one TF or of none, and is open in a random half of the cells.

    Args:
        length: The length of the contig, in bases.
        depth_by_cell: The factor by which each cell's read rates are multiplied.
        rng: The source of all random draws.
    """
    sequence = rng.integers(1, 5, length, np.uint8)
    sites = np.arange(SITE_SPACING, length - SITE_SPACING, SITE_SPACING)
    sites += rng.integers(-SITE_SPACING // 4, SITE_SPACING // 4, len(sites))
    # The index len(SIMULATED_MOTIFS) is a site with no motif.
    site_tf_indices = rng.integers(len(SIMULATED_MOTIFS) + 1, size=len(sites))
    motif_offsets = rng.integers(-OPEN_CHROMATIN_WIDTH // 4, OPEN_CHROMATIN_WIDTH // 4, len(sites))
    motif_centers = sites + motif_offsets
    for tf_index, consensus in enumerate(SIMULATED_MOTIFS.values()):
        for center in motif_centers[site_tf_indices == tf_index]:
            _embed_motif(sequence, consensus, center, rng)

    coverage = {}
    summits = {}
    for cell, depth in depth_by_cell.items():
        is_open = rng.random(len(sites)) < OPEN_SITE_PROBABILITY
        coverage[cell] = _simulate_coverage(length, sites[is_open], depth, rng)
        for tf_index, tf in enumerate(SIMULATED_MOTIFS):
            summits[tf, cell] = motif_centers[is_open & (site_tf_indices == tf_index)]
    return SimulatedContig(sequence, coverage, summits)


def _embed_motif(
    sequence: np.ndarray, consensus: bytes, center: int, rng: np.random.Generator
) -> None:
    """Write `consensus` into `sequence` at `center`, on a random strand and with mismatches."""
    motif = encode_sequence(consensus)
    if rng.random() < 0.5:
        motif = COMPLEMENT[motif[::-1]]
    start = center - len(motif) // 2
    end = start + len(motif)
    is_mismatch = rng.random(len(motif)) < MISMATCH_RATE
    sequence[start:end] = np.where(is_mismatch, sequence[start:end], motif)


def _simulate_coverage(
    length: int, open_sites: np.ndarray, depth: float, rng: np.random.Generator
) -> np.ndarray:
    read_rates = np.full(length, BACKGROUND_READ_RATE)
    radius = OPEN_CHROMATIN_WIDTH // 2
    for site in open_sites:
        read_rates[site - radius : site + radius] = rng.uniform(*OPEN_READ_RATE_RANGE)
    read_counts = rng.poisson(read_rates * depth)
    return np.convolve(read_counts, np.ones(FRAGMENT_LENGTH), "same").astype(np.float32)
