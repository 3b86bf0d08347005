"""Scores every track of a signal evaluation on the windows that are centered in one partition."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tfscale.formats import bigwig_reader
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.signal_windows import (
    SIGNAL_WINDOW_LENGTH,
    SIGNAL_WINDOW_RADIUS,
    SignalWindows,
    compute_signal_target,
)
from tfscale.metrics.signal import compute_window_scores
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.scoring.method_set import TrackKey
from tfscale.store.labels import SignalLabelFiles, read_signal_windows
from tfscale.store.records import KeyedRecord
from tfscale.store.tracks import StoredTrack

if TYPE_CHECKING:
    from tfscale.scoring.model_runner import ModelRunner

WINDOW_BATCH_SIZE = 1024
# The columns of `compute_window_scores`.
SCORES_PER_WINDOW = 3


@dataclass(frozen=True, kw_only=True)
class SignalWorkerSpec:
    """The picklable inputs of a `SignalWorker`.

    Attributes:
        assembly: Defines global coordinates.
        sequence_track: The prepared genome.
        labels: The observed signal of each pair.
        windows: The windows to score for each pair.
        prediction_sources: For each track, the index of a model's runner or the path of a bigWig.
    """

    assembly: Assembly
    sequence_track: StoredTrack
    labels: dict[TfCellPair, SignalLabelFiles]
    windows: dict[TfCellPair, SignalWindows]
    prediction_sources: dict[TrackKey, int | str]


class SignalWorker:
    """Computes one record for each track, whose `scores` are [window, SCORES_PER_WINDOW]."""

    def __init__(self, spec: SignalWorkerSpec, model_runners: list[ModelRunner]) -> None:
        self.spec = spec
        self.model_runners = model_runners

    def __call__(self, intervals: IntervalSet) -> Iterator[KeyedRecord]:
        """Yield the partition's records, in the order of `spec.prediction_sources`."""
        for key, source in self.spec.prediction_sources.items():
            _, tf, cell = key
            windows = self.spec.windows[tf, cell]
            window_indices = np.flatnonzero(intervals.contains(windows.centers))
            # np.concatenate needs at least one array, even if there is no window.
            batch_scores = [np.zeros((0, SCORES_PER_WINDOW))]
            for offset in range(0, len(window_indices), WINDOW_BATCH_SIZE):
                batch = windows.select_rows(window_indices[offset : offset + WINDOW_BATCH_SIZE])
                batch_scores.append(self._score_windows(source, tf, cell, batch))
            yield key, {"scores": np.concatenate(batch_scores)}

    def _score_windows(
        self, source: int | str, tf: str, cell: str, windows: SignalWindows
    ) -> np.ndarray:
        if isinstance(source, int):
            sequences = list(read_signal_windows(self.spec.sequence_track, windows.centers))
            predicted = self.model_runners[source].predict_windows(tf, np.stack(sequences))
        else:
            predicted = _read_bigwig_windows(source, self.spec.assembly, windows.centers)
        observed = _read_target_windows(self.spec.labels[tf, cell], windows)
        return compute_window_scores(predicted, observed)


def _read_bigwig_windows(path: str, assembly: Assembly, centers: np.ndarray) -> np.ndarray:
    """Return [window, position] for sorted `centers`, in global coordinates."""
    start = int(centers[0]) - SIGNAL_WINDOW_RADIUS
    end = int(centers[-1]) + SIGNAL_WINDOW_RADIUS + 1
    values = bigwig_reader.read_bigwig_values(path, assembly, start, end)
    window_offsets = centers - centers[0]
    windows: np.ndarray = values[window_offsets[:, None] + np.arange(SIGNAL_WINDOW_LENGTH)]
    return windows


def _read_target_windows(label_files: SignalLabelFiles, windows: SignalWindows) -> np.ndarray:
    """Return the observed log10(1 + signal), [window, position]."""
    # The GNet paper smooths the signal only in windows at peaks.
    smoothing_mask = windows.is_positive & label_files.use_paper_protocol
    signals = read_signal_windows(label_files.track, windows.centers)
    targets = [
        compute_signal_target(signal, is_smoothed)
        for signal, is_smoothed in zip(signals, smoothing_mask, strict=True)
    ]
    return np.stack(targets)
