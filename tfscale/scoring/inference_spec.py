"""A model and its prepared inputs, in the picklable form that is sent to workers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet
from tfscale.models.registry import TF_BATCH_SIZE
from tfscale.store.model import StoredModel
from tfscale.store.model_card import ModelMember
from tfscale.store.tracks import NormalizedTrack, StoredTrack

# Bounds a worker's memory, however many cells there are.
CELL_BATCH_SIZE = 16

type TfCellPair = tuple[str, str]


class InputWindow(NamedTuple):
    """A network's inputs for one interval, with the context on both sides.

    Attributes:
        arrays: By the name of the input. Each is [position], or [cell, position].
        start: The offset in the arrays at which the interval starts.
        end: The offset at which it ends, exclusive.
    """

    arrays: dict[str, np.ndarray]
    start: int
    end: int

    @classmethod
    def concatenate_windows(cls, windows: list[InputWindow]) -> tuple[InputWindow, list[slice]]:
        """Join `windows`, whose context keeps them from affecting each other.

        Returns:
            The joined window, and the slice of its prediction that belongs to each of `windows`.
        """
        arrays = {
            name: np.concatenate([window.arrays[name] for window in windows], axis=-1)
            for name in windows[0].arrays
        }
        start = windows[0].start
        slices = []
        offset = -start
        for window in windows:
            slices.append(slice(offset + window.start, offset + window.end))
            offset += len(window.arrays["sequence"])
        return cls(arrays, start, start + slices[-1].stop), slices

    def select_cells(self, cell_indices: list[int]) -> dict[str, np.ndarray]:
        """Return the arrays with only these cells, whose indices are ascending."""
        arrays = dict(self.arrays)
        for name, array in self.arrays.items():
            # Selecting every cell would only copy the array.
            if array.ndim == 2 and len(array) > len(cell_indices):
                arrays[name] = array[cell_indices]
        return arrays


@dataclass(frozen=True)
class InferenceSpec:
    """What a `ModelRunner` needs. It holds paths, and no weights or tracks.

    Attributes:
        model: The stored model.
        ensembles: Its networks, grouped by the TFs that they predict.
        pairs: The tracks to predict.
        assembly: The dataset's contigs, which define global coordinates.
        sequence_track: The prepared genome.
        signals: The prepared inputs, by cell and then by the name of the input.
        average: The average accessibility, with the assembly that it is stored in.
        covered_regions: The contigs on which the average is known.
        missing_regions: For each cell, the other contigs and those that its tracks lack.
        exact: Whether to compute in float32.
        tile_size: The bases in one forward pass, or None for the device's default.
    """

    model: StoredModel
    ensembles: list[list[ModelMember]]
    pairs: frozenset[TfCellPair]
    assembly: Assembly
    sequence_track: StoredTrack
    signals: dict[str, dict[str, NormalizedTrack]]
    average: tuple[StoredTrack, Assembly] | None
    covered_regions: IntervalSet
    missing_regions: dict[str, IntervalSet]
    exact: bool
    tile_size: int | None

    def iter_cell_batches(self) -> Iterator[list[str]]:
        """Yield the groups of cells whose inputs are held in memory together."""
        cells = list(self.signals)
        # A sequence-only model predicts once for all cells.
        batch_size = CELL_BATCH_SIZE if any(self.signals.values()) else len(cells)
        for offset in range(0, len(cells), batch_size):
            yield cells[offset : offset + batch_size]

    def locate_tf(self, tf: str) -> tuple[int, int]:
        """Return the index of the ensemble that predicts `tf`, and the index of that output."""
        for ensemble_index, members in enumerate(self.ensembles):
            if tf in members[0].tfs:
                return ensemble_index, members[0].tfs.index(tf)
        raise KeyError(tf)

    def list_ensemble_pairs(
        self, ensemble: list[ModelMember], cells: list[str]
    ) -> list[TfCellPair]:
        """Return the pairs of `ensemble` in `cells`: by batch of TFs, then by cell, then by TF."""
        tfs = ensemble[0].tfs
        pairs = []
        for offset in range(0, len(tfs), TF_BATCH_SIZE):
            tf_batch = tfs[offset : offset + TF_BATCH_SIZE]
            for cell in cells:
                pairs += [(tf, cell) for tf in tf_batch if (tf, cell) in self.pairs]
        return pairs

    def list_ordered_pairs(self) -> list[TfCellPair]:
        """Return `pairs` in the order in which a `ModelRunner` yields them."""
        pairs = []
        for cells in self.iter_cell_batches():
            for ensemble in self.ensembles:
                pairs += self.list_ensemble_pairs(ensemble, cells)
        return pairs
