"""Training cells and batches of labeled windows, in dtypes compact enough to send to a worker."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.labels import MASKED, Labels
from tfscale.genome.sequence import COMPLEMENT, N_CODE
from tfscale.genome.signal_windows import compute_signal_target

FLOAT16_MAX = float(np.finfo(np.float16).max)
SHUFFLE_BLOCK_SIZE = 16
# A base counts as bound if its label is at least this fraction of its window's maximum.
BOUND_SIGNAL_FRACTION = 0.95
# The distance between the random factors of accessibility noise. It divides the window length.
NOISE_STRIDE = 32
# The fields of `ModelInputs` that have a cell axis.
PER_CELL_INPUTS = ("accessibility", "tags")

# Maps a start and an end in global coordinates to the sequence and the signal tracks, by name.
type ReadTracksFunction = Callable[[int, int], dict[str, np.ndarray]]


def _to_float16(values: np.ndarray) -> np.ndarray:
    return np.minimum(values, FLOAT16_MAX).astype(np.float16)


@dataclass(frozen=True)
class CellData:
    """One cell type's data for training or validation, in global coordinates."""

    labels: Labels
    open_chromatin: IntervalSet
    read_tracks: ReadTracksFunction

    def read_labeled_window(self, start: int, end: int) -> dict[str, np.ndarray]:
        """Read the range from `start` to `end` as a row of `WindowBatch`."""
        return self.read_inputs(start, end) | {"labels": self.labels.to_dense(start, end)}

    def read_inputs(self, start: int, end: int) -> dict[str, np.ndarray]:
        """Read the sequence, and the other tracks as float16, from `start` to `end`."""
        return {
            name: track if name == "sequence" else _to_float16(track)
            for name, track in self.read_tracks(start, end).items()
        }


@dataclass(frozen=True)
class SignalCellData(CellData):
    """A cell whose targets come from the "signal" track of `read_tracks`.

    The bound bases of `labels` are the centers of the windows at peaks.

    Attributes:
        negative_centers: The centers of the windows upstream of peaks.
        smooths_peaks: Whether the signal of a window at a peak is smoothed.
        site_labels: A called site is correct if its summit is bound in these labels.
        peak_fraction: The fraction of the region's peaks that `site_labels` has.
    """

    negative_centers: IntervalSet
    smooths_peaks: bool
    site_labels: Labels
    peak_fraction: float

    def read_labeled_window(self, start: int, end: int) -> dict[str, np.ndarray]:
        tracks = self.read_tracks(start, end)
        is_smoothed = self.smooths_peaks and bool(self.labels.bound.contains((start + end) // 2))
        labels = compute_signal_target(tracks["signal"], is_smoothed).astype(np.float16)
        labels[~self.labels.scored.to_mask(start, end)] = MASKED
        return {"sequence": tracks["sequence"], "labels": labels}


class WindowBatch(NamedTuple):
    """Arrays [window, position] with elements of one or two bytes.

    The labels of several TFs are [window, TF, position]. An input that the network does not read
    is None. The augmentation methods work in place.
    """

    labels: np.ndarray
    sequence: np.ndarray
    accessibility: np.ndarray | None = None
    average: np.ndarray | None = None
    tags: np.ndarray | None = None

    @classmethod
    def from_rows(cls, rows: Sequence[dict[str, np.ndarray]]) -> WindowBatch:
        """Stack `rows`, each of which has one window's arrays by field name."""
        arrays = {}
        for name in rows[0]:
            arrays[name] = np.stack([row[name] for row in rows])
        return cls(**arrays)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that are not None, by name."""
        return {name: array for name, array in self._asdict().items() if array is not None}

    @property
    def input_arrays(self) -> dict[str, np.ndarray]:
        """The arrays for `ModelInputs.from_arrays`, with one cell in each window."""
        return {
            name: array[:, None] if name in PER_CELL_INPUTS else array
            for name, array in self.arrays.items()
            if name != "labels"
        }

    def select_windows(self, index: np.ndarray | slice) -> WindowBatch:
        """Apply `index` to the window axis of each array."""
        return WindowBatch(**{name: array[index] for name, array in self.arrays.items()})

    def reverse_complement(self, window_mask: np.ndarray) -> None:
        """Convert the windows that `window_mask` selects to the reverse strand."""
        for array in self.arrays.values():
            array[window_mask] = array[window_mask, ..., ::-1]
        self.sequence[window_mask] = COMPLEMENT[self.sequence[window_mask]]

    def scale_accessibility(self, factors: np.ndarray, keep_difference: bool = False) -> None:
        """Multiply each window's accessibility by its element of `factors`.

        If `keep_difference`, the average is shifted so that its difference is unchanged.
        """
        if self.accessibility is None:
            return
        scaled = self.accessibility * factors[:, None].astype(np.float32)
        if keep_difference and self.average is not None:
            self.average[:] = _to_float16(scaled - self.accessibility + self.average)
        self.accessibility[:] = _to_float16(scaled)

    def add_multiplicative_noise(self, sigma: float, rng: np.random.Generator) -> None:
        """Multiply the accessibility and the average by piecewise linear log-normal noise.

        This prevents the network from memorizing a site by its accessibility profile.
        """
        if self.accessibility is None or not sigma:
            return
        window_count, length = self.accessibility.shape
        knot_shape = (window_count, length // NOISE_STRIDE + 1, 1)
        knots = rng.lognormal(0, sigma, knot_shape).astype(np.float32)
        fractions = np.arange(NOISE_STRIDE, dtype=np.float32) / NOISE_STRIDE
        factors = (knots[:, :-1] + np.diff(knots, axis=1) * fractions).reshape(window_count, length)
        for track in (self.accessibility, self.average):
            if track is not None:
                track[:] = _to_float16(track * factors)

    def shuffle_background_blocks(self, fraction: float, rng: np.random.Generator) -> None:
        """Permute `fraction` of the blocks of sequence that have no bound or unknown base.

        This prevents the network from memorizing a site by its flanks. Point mutations would
        instead add CpGs wherever nothing is bound, and so leak the labels.
        """
        if not fraction:
            return
        labels = self.labels.max(1) if self.labels.ndim == 3 else self.labels
        # For signal labels, only the summit of each window's peak counts as bound.
        is_bound = (labels > 0) & (labels >= BOUND_SIGNAL_FRACTION * labels.max(1, keepdims=True))
        is_fixed = is_bound | (self.sequence == N_CODE)
        base_count = self.sequence.size // SHUFFLE_BLOCK_SIZE * SHUFFLE_BLOCK_SIZE
        blocks = self.sequence.reshape(-1)[:base_count].reshape(-1, SHUFFLE_BLOCK_SIZE)
        is_background = ~is_fixed.ravel()[:base_count].reshape(blocks.shape).any(1)
        block_indices = np.flatnonzero(is_background & (rng.random(len(blocks)) < fraction))
        blocks[block_indices] = blocks[rng.permutation(block_indices)]
