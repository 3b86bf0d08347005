"""The conversion between logistic regressions and the weights of an atlas.

The regression's features are the atlas's own motif evidence and log coverage, so an atlas whose
hidden layers are disconnected computes exactly that regression.
"""

from collections.abc import Sequence

import numpy as np

from tfscale.models.registry import NetworkSpec, Weights
from tfscale.models.regression import RegressionParameters

# The prefix of the stored names of the weights that all TFs share. The others have a row per TF.
SHARED_WEIGHT_PREFIX = "tower."


def build_regression_spec(output_count: int = 1) -> NetworkSpec:
    """Return the spec of the smallest atlas that computes `output_count` regressions."""
    return NetworkSpec.from_architecture("atlas", difference_channel=False, outputs=output_count)


def build_atlas_weights(regressions: Sequence[RegressionParameters], spec: NetworkSpec) -> Weights:
    """Return the weights with which an atlas of `spec` computes each TF's regression."""
    motifs = np.stack([regression.motifs for regression in regressions])
    coefficients = np.stack([regression.coefficients for regression in regressions])
    coverage_weights = coefficients[:, 1:-1]
    if spec.difference_channel:
        # The regression does not read the average track.
        coverage_weights = np.hstack([coverage_weights, np.zeros_like(coverage_weights)])
    return {
        "scan.motifs": motifs,
        "scan.changes": np.zeros_like(motifs),
        "scan.log_reach": np.concatenate([regression.log_radius for regression in regressions]),
        "gain": coefficients[:, 0],
        "skip.weight": coverage_weights,
        "skip.bias": coefficients[:, -1],
    }


def reset_atlas_outputs(
    trained_weights: Weights, initial_weights: Weights, output_mask: np.ndarray
) -> Weights:
    """Return a copy of `trained_weights` with the masked TFs' rows from `initial_weights`."""
    weights = {name: array.copy() for name, array in trained_weights.items()}
    for name, array in weights.items():
        if not name.startswith(SHARED_WEIGHT_PREFIX):
            array[output_mask] = initial_weights[name][output_mask]
    return weights


def select_shared_atlas_weights(weights: Weights) -> Weights:
    """Return the weights of the accessibility encoder, which do not depend on the TFs."""
    return {name: array for name, array in weights.items() if name.startswith(SHARED_WEIGHT_PREFIX)}
