"""Reads or computes, in a worker, the scores of the methods that are not models.

These are prediction files and baselines. Each function returns one float32 score for each base of
a `ShardContext`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from tfscale.formats import bigwig_reader
from tfscale.genome.assembly import Assembly
from tfscale.metrics.segment_histogram import MAX_ABS_SCORE, ScoreBinning
from tfscale.scoring.regression import RegressionTask
from tfscale.store.labels import LabelCache, LabelFiles
from tfscale.store.scores import ScoreTable
from tfscale.store.tracks import NormalizedTrack, StoredTrack

if TYPE_CHECKING:
    from tfscale.scoring.regression_scorer import RegressionScorer

MAX_CACHED_SIGNALS = 4


@dataclass
class ShardContext:
    """The range that a shard scores, with caches of the arrays that several tracks need.

    Attributes:
        assembly: Defines global coordinates.
        sequence_track: The prepared genome.
        label_cache: The worker's labels.
        start: The start of the range, in global coordinates.
        end: The end of the range, exclusive.
        read_signal: Returns a track's values in the range. Callers must not modify them.
        count_bound_cells: Returns, for each base, the number of the label tracks that are bound.
    """

    assembly: Assembly
    sequence_track: StoredTrack
    label_cache: LabelCache
    start: int
    end: int
    read_signal: Callable[[StoredTrack], np.ndarray] = field(init=False)
    count_bound_cells: Callable[[tuple[LabelFiles, ...]], np.ndarray] = field(init=False)

    def __post_init__(self) -> None:
        # The caches must not refer to `self`: a reference cycle would retain each shard's arrays.
        read_signal = partial(_read_track, self.start, self.end)
        self.read_signal = lru_cache(MAX_CACHED_SIGNALS)(read_signal)
        count_bound_cells = partial(_count_bound_cells, self.label_cache, self.start, self.end)
        self.count_bound_cells = lru_cache(1)(count_bound_cells)

    @cached_property
    def regression_scorer(self) -> RegressionScorer:
        """The scorer that every TF's regression shares in this range."""
        # Imported here, so that a worker loads PyTorch only if it scores a regression.
        from tfscale.scoring.regression_scorer import RegressionScorer

        return RegressionScorer(self.sequence_track, self.start, self.end)


def _read_track(start: int, end: int, track: StoredTrack) -> np.ndarray:
    return track.create_reader().read(start, end)


def _count_bound_cells(
    label_cache: LabelCache, start: int, end: int, cell_labels: Iterable[LabelFiles]
) -> np.ndarray:
    counts = np.zeros(end - start, np.float32)
    for label_files in cell_labels:
        bound_intervals = label_cache(label_files, start, end).labels.bound
        for bound_start, bound_end in bound_intervals.clip(start, end):
            counts[bound_start - start : bound_end - start] += 1
    return counts


@dataclass(frozen=True)
class MethodScorer:
    """How a worker obtains and counts the scores of one track.

    Attributes:
        read_scores: A picklable function; None for a model, whose scores a `ModelRunner` computes.
        binning: Maps the scores to histogram bins.
        bin_size: The score at a base stands for a bin of this many bases that is centered on it.
    """

    read_scores: Callable[[ShardContext], np.ndarray] | None = None
    binning: ScoreBinning = field(default_factory=ScoreBinning)
    bin_size: int = 1


def read_bigwig_scores(path: str, binning: ScoreBinning, context: ShardContext) -> np.ndarray:
    """Read a bigWig. A base without a value gets 0, or `binning.min_score` if that is negative."""
    fill_value = binning.min_score if binning.min_score < 0 else 0
    scores = bigwig_reader.read_bigwig_values(
        path, context.assembly, context.start, context.end, fill_value
    )
    return scores.clip(-MAX_ABS_SCORE, MAX_ABS_SCORE, out=scores)


def read_table_scores(table: ScoreTable, context: ShardContext) -> np.ndarray:
    """Read a DREAM table. A base without a row gets 0, or the lowest score if that is negative."""
    fill_value = min(*table.get_score_range(), 0)
    return table.read(context.start, context.end, fill_value)


def read_accessibility_scores(track: StoredTrack, context: ShardContext) -> np.ndarray:
    """Read a cell's accessibility, which is the accessibility baseline of every TF."""
    return context.read_signal(track)


def predict_regression(
    task: RegressionTask, signal: NormalizedTrack, context: ShardContext
) -> np.ndarray:
    """Predict the regression baseline in the cell whose accessibility is `signal`."""
    return context.regression_scorer.predict(task, signal)


def compute_mean_binding(
    training_labels: tuple[LabelFiles, ...],
    excluded_labels: LabelFiles | None,
    context: ShardContext,
) -> np.ndarray:
    """Compute the fraction of the training cells in which each base is bound.

    Args:
        training_labels: One TF's labels in each training cell.
        excluded_labels: The scored cell's labels, if they are among `training_labels`.
        context: The range.
    """
    counts = context.count_bound_cells(training_labels)
    cell_count = len(training_labels)
    if excluded_labels:
        # Not in place, because `counts` is cached.
        counts = counts - _count_bound_cells(
            context.label_cache, context.start, context.end, [excluded_labels]
        )
        cell_count -= 1
    return counts / np.float32(cell_count)
