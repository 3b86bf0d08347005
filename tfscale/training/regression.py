"""Fits one TF's logistic regression on a weighted sample of the training regions."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from tfscale.genome.labels import BOUND, UNBOUND
from tfscale.inference.atlas import compute_accessibility_features, compute_motif_evidence
from tfscale.models.atlas.encoders import COVERAGE_SCALES
from tfscale.models.atlas.network import Atlas, upsample_bins
from tfscale.models.regression import RegressionParameters
from tfscale.training.batches import CellData, WindowBatch
from tfscale.training.validators import (
    VALIDATION_TILE_SIZE,
    ValidationTile,
    select_validation_tiles,
)

TILES_PER_STRATUM = 192
MAX_BASES_PER_CLASS = {UNBOUND: 60_000, BOUND: 10_000}
# This is on the scale of one peak's log-likelihood, so it matters only for rare TFs.
L2_PENALTY = 1.0
INTERCEPT_L2_PENALTY = 1e-3


def fit_regression(
    cells: Sequence[CellData], motifs: np.ndarray, log_radius: np.ndarray
) -> RegressionParameters:
    """Fit the coefficients for fixed motif filters.

    Args:
        cells: The training cells, with one TF's labels. At least one has a bound base.
        motifs: As in `RegressionParameters`.
        log_radius: As in `RegressionParameters`.
    """
    zero_coefficients = np.zeros(len(COVERAGE_SCALES) + 2, np.float32)
    unfitted = RegressionParameters(motifs, log_radius, zero_coefficients)
    tiles = select_validation_tiles(cells, TILES_PER_STRATUM)
    batch = _read_tiles(cells, tiles)
    indices, weights = _sample_bases(batch.labels, np.array([tile.weight for tile in tiles]))
    features = _compute_features(unfitted, batch, indices)
    is_bound = batch.labels.ravel()[indices] == BOUND
    peak_count = sum(len(cell.labels.bound) for cell in cells)
    weights *= peak_count / weights[is_bound].sum()
    coefficients = _minimize_log_loss(features, is_bound, weights)
    return unfitted._replace(coefficients=coefficients.astype(np.float32))


def _read_tiles(cells: Sequence[CellData], tiles: Sequence[ValidationTile]) -> WindowBatch:
    """Read each tile's inputs with `Atlas.margin` on each side, and its labels without."""
    rows = []
    for tile in tiles:
        cell = cells[tile.cell_index]
        end = tile.start + VALIDATION_TILE_SIZE
        inputs = cell.read_inputs(tile.start - Atlas.margin, end + Atlas.margin)
        rows.append(inputs | {"labels": cell.labels.to_dense(tile.start, end)})
    return WindowBatch.from_rows(rows)


def _compute_features(
    regression: RegressionParameters, batch: WindowBatch, indices: np.ndarray
) -> np.ndarray:
    """Return [base, feature] at the flat `indices` into the labels. The last feature is 1."""
    assert batch.accessibility is not None
    # The windows are concatenated, and their margins separate them.
    positions = indices + (2 * (indices // VALIDATION_TILE_SIZE) + 1) * Atlas.margin
    columns = [compute_motif_evidence(regression, batch.sequence.ravel())[positions]]
    for log_coverage in compute_accessibility_features(batch.accessibility.ravel()):
        columns.append(upsample_bins(log_coverage)[positions])
    return np.column_stack([*columns, np.ones(len(positions))])


def _sample_bases(labels: np.ndarray, tile_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return flat indices into `labels` [tile, position], and how many bases each represents."""
    rng = np.random.default_rng(0)
    indices = []
    weights = []
    for label, max_count in MAX_BASES_PER_CLASS.items():
        candidates = np.flatnonzero(labels == label)
        selected = np.sort(rng.choice(candidates, min(len(candidates), max_count), replace=False))
        indices.append(selected)
        base_weights = tile_weights[selected // VALIDATION_TILE_SIZE]
        weights.append(base_weights * len(candidates) / max(len(selected), 1))
    return np.concatenate(indices), np.concatenate(weights)


def _minimize_log_loss(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the coefficients of `features` [base, feature]. The last one is the intercept."""
    penalties = np.full(features.shape[1], L2_PENALTY)
    penalties[-1] = INTERCEPT_L2_PENALTY

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ coefficients
        loss = weights @ (np.logaddexp(0, logits) - labels * logits)
        gradient = (weights * (expit(logits) - labels)) @ features
        return loss + penalties @ coefficients**2 / 2, gradient + penalties * coefficients

    def compute_hessian(coefficients: np.ndarray) -> np.ndarray:
        probabilities = expit(features @ coefficients)
        curvatures = weights * probabilities * (1 - probabilities)
        return (features.T * curvatures) @ features + np.diag(penalties)

    initial_coefficients = np.zeros(features.shape[1])
    initial_coefficients[-1] = np.log(np.average(labels, weights=weights))
    result = minimize(
        compute_loss, initial_coefficients, jac=True, hess=compute_hessian, method="trust-exact"
    )
    return result.x
