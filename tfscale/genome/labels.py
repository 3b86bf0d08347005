"""Per-base binding labels: bound, unbound or masked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfscale.genome.intervals import IntervalSet

MASKED = -1
UNBOUND = 0
BOUND = 1


@dataclass(frozen=True)
class Labels:
    """The labels of one TF in one cell, in global coordinates.

    Attributes:
        bound: The bound bases, a subset of `scored`.
        scored: The bound and the unbound bases. All others are masked.
    """

    bound: IntervalSet
    scored: IntervalSet

    @classmethod
    def from_peaks(
        cls, peaks: IntervalSet, relaxed_peaks: IntervalSet, valid_intervals: IntervalSet
    ) -> Labels:
        """Label `valid_intervals`, masking the bases in `relaxed_peaks` but not in `peaks`."""
        ambiguous = relaxed_peaks - peaks
        return cls(bound=peaks & valid_intervals, scored=valid_intervals - ambiguous)

    def to_dense(self, start: int, end: int) -> np.ndarray:
        """Return the int8 label of each base of [`start`, `end`)."""
        labels = np.full(end - start, MASKED, np.int8)
        self.scored.fill_array(labels, start, UNBOUND)
        self.bound.fill_array(labels, start, BOUND)
        return labels

    @property
    def output_labels(self) -> Sequence[Labels]:
        """The labels of each output of a network."""
        return [self]


@dataclass(frozen=True)
class MultitaskLabels(Labels):
    """The labels of several TFs in one cell. `bound` and `scored` are the unions over the TFs."""

    tf_labels: Sequence[Labels]

    @classmethod
    def from_tf_labels(cls, tf_labels: Sequence[Labels | None]) -> MultitaskLabels:
        """Combine `tf_labels`, in which None is a TF that was not assayed and is fully masked."""
        masked = Labels(bound=IntervalSet.from_ranges(), scored=IntervalSet.from_ranges())
        all_labels = [masked if labels is None else labels for labels in tf_labels]
        return cls(
            bound=IntervalSet.union(labels.bound for labels in all_labels),
            scored=IntervalSet.union(labels.scored for labels in all_labels),
            tf_labels=all_labels,
        )

    def to_dense(self, start: int, end: int) -> np.ndarray:
        """Return the int8 labels of [`start`, `end`), as [TF, position]."""
        return np.stack([labels.to_dense(start, end) for labels in self.tf_labels])

    @property
    def output_labels(self) -> Sequence[Labels]:
        """The labels of each output of a network."""
        return self.tf_labels
