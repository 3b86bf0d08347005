"""The parameters of the logistic regression that is the baseline of every binding model."""

from typing import NamedTuple

import numpy as np


class RegressionParameters(NamedTuple):
    """One TF's logistic regression on motif evidence and accessibility.

    Attributes:
        motifs: Log-odds filters, [MOTIFS_PER_TF, MOTIF_FILTER_WIDTH, base].
        log_radius: The log of the distance in bases within which a match counts, shape [1].
        coefficients: The weights of motif evidence and of accessibility at each scale, followed
            by the intercept.
    """

    motifs: np.ndarray
    log_radius: np.ndarray
    coefficients: np.ndarray
