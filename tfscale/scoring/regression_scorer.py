"""Scores one range of the genome with several TFs' regressions, in several cells."""

from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from tfscale.inference.atlas import (
    compute_accessibility_features,
    compute_motif_evidence,
    compute_regression_logits,
)
from tfscale.models.atlas.network import Atlas
from tfscale.scoring.regression import RegressionTask
from tfscale.store.tracks import NormalizedTrack, StoredTrack

MAX_CACHED_CELLS = 16
# Logits are rounded, because a segment's histogram costs more with each distinct score.
STEPS_PER_LOGIT = 32


class RegressionScorer:
    """Predicts with regressions in one range.

    It caches each cell's accessibility features and the latest TF's motif evidence, so calls to
    `predict` should be grouped by TF.
    """

    def __init__(self, sequence: StoredTrack, start: int, end: int) -> None:
        """Read the bases from `start` to `end`, in global coordinates, with their context."""
        torch.set_num_threads(1)
        context_start, context_end = Atlas.get_context_range(start, end, sequence.length)
        self.crop = slice(start - context_start, end - context_start)
        self.sequence = sequence.create_reader().read(context_start, context_end)
        # The cache must not refer to `self`: a reference cycle would retain each shard's arrays.
        read_features = partial(_read_accessibility_features, context_start, context_end)
        self.get_log_coverage = lru_cache(MAX_CACHED_CELLS)(read_features)
        self.evidence_by_path: dict[str, Tensor] = {}

    def predict(self, task: RegressionTask, accessibility: NormalizedTrack) -> np.ndarray:
        """Return the probability at each base of the range, from its rounded logit."""
        regression = task.load()
        if task.path not in self.evidence_by_path:
            self.evidence_by_path = {task.path: compute_motif_evidence(regression, self.sequence)}
        motif_evidence = self.evidence_by_path[task.path]
        log_coverage = self.get_log_coverage(accessibility)
        logits = compute_regression_logits(regression, motif_evidence, log_coverage)[self.crop]
        logits.mul_(STEPS_PER_LOGIT).round_().div_(STEPS_PER_LOGIT)
        return logits.sigmoid_().numpy()


def _read_accessibility_features(start: int, end: int, accessibility: NormalizedTrack) -> Tensor:
    return compute_accessibility_features(accessibility.create_reader().read(start, end))
