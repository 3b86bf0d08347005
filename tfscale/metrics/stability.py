"""How much the average of the cells' tracks changes when some cells are excluded."""

from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

MAX_SUBSETS = 1000


@dataclass(frozen=True)
class SubsetCorrelations:
    """Pearson correlations between the average of all cells and the averages of subsets.

    Attributes:
        left_out: The number of cells that each subset excludes.
        subsets: The number of subsets.
        lowest: The minimum correlation.
        median: The median correlation.
        highest: The maximum correlation.
        lowest_without: The cells that the subset with the minimum correlation excludes.
        lowest_between_subsets: The minimum correlation between the averages of two subsets.
    """

    left_out: int
    subsets: int
    lowest: float
    median: float
    highest: float
    lowest_without: list[str]
    lowest_between_subsets: float


def compute_cross_products(tracks: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of `tracks` [cell, base] with a row of ones appended.

    The last row has each track's sum and the number of bases. The matrix is additive over shards.
    """
    rows = np.vstack([tracks, np.ones(tracks.shape[1])])
    return rows @ rows.T


def compute_correlation_matrix(
    cross_products: np.ndarray, excluded_indices: np.ndarray
) -> np.ndarray:
    """Compute the correlations among the average of all cells and the averages of subsets.

    Args:
        cross_products: [cell + 1, cell + 1], from `compute_cross_products`.
        excluded_indices: [subset, excluded cell], the indices of the cells that each one excludes.

    Returns:
        [1 + subset, 1 + subset], in which index 0 is the average of all cells.
    """
    track_sums = cross_products[-1, :-1]
    base_count = cross_products[-1, -1]
    centered_products = cross_products[:-1, :-1] - np.outer(track_sums, track_sums) / base_count

    membership = np.ones((1 + len(excluded_indices), len(track_sums)))
    np.put_along_axis(membership[1:], excluded_indices, 0, axis=1)
    covariance = membership @ centered_products @ membership.T
    standard_deviations = np.sqrt(covariance.diagonal())
    return covariance / np.outer(standard_deviations, standard_deviations)


def compute_subset_correlations(
    cross_products: np.ndarray, cells: list[str], excluded_count: int
) -> SubsetCorrelations:
    """Summarize every subset that excludes `excluded_count` of `cells`.

    If there are more than MAX_SUBSETS such subsets, a seeded random sample is used.
    """
    excluded_indices = _select_excluded_indices(len(cells), excluded_count)
    matrix = compute_correlation_matrix(cross_products, excluded_indices)
    correlations = matrix[0, 1:]
    lowest, median, highest = np.quantile(correlations, [0, 0.5, 1]).tolist()
    return SubsetCorrelations(
        left_out=excluded_count,
        subsets=len(correlations),
        lowest=lowest,
        median=median,
        highest=highest,
        lowest_without=sorted(cells[index] for index in excluded_indices[correlations.argmin()]),
        lowest_between_subsets=float(matrix[1:, 1:].min()),
    )


def _select_excluded_indices(cell_count: int, excluded_count: int) -> np.ndarray:
    if comb(cell_count, excluded_count) <= MAX_SUBSETS:
        return np.array(list(combinations(range(cell_count), excluded_count)))
    permutations = np.random.default_rng(0).random((MAX_SUBSETS, cell_count)).argsort()
    return permutations[:, :excluded_count]
