"""Extracts one TF's motifs from the segments near its peaks that its model scores highest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from tfscale.genome.motif import Motif
from tfscale.genome.sequence import append_reverse_complements
from tfscale.genome.signal_windows import SIGNAL_WINDOW_LENGTH, SIGNAL_WINDOW_RADIUS
from tfscale.inference.ensemble import predict_ensemble_track
from tfscale.interpret.motifs import (
    extract_attribution_motifs,
    extract_filter_motifs,
    merge_similar_motifs,
)
from tfscale.interpret.saliency import build_guided_backprop_network, compute_saliency
from tfscale.models.base import ModelInputs
from tfscale.scoring.inference_spec import InferenceSpec, InputWindow
from tfscale.scoring.model_runner import ModelRunner
from tfscale.store.labels import read_signal_windows
from tfscale.store.output import build_safe_file_name
from tfscale.training.tasks import get_task

# A segment is the bases around the maximum of a window's prediction.
SEGMENT_LENGTH = 100
SEGMENT_LEFT_FLANK = 49
# The bases of a segment in the window that is centered on its maximum.
SEGMENT_SLICE = slice(
    SIGNAL_WINDOW_RADIUS - SEGMENT_LEFT_FLANK,
    SIGNAL_WINDOW_RADIUS - SEGMENT_LEFT_FLANK + SEGMENT_LENGTH,
)
CPU = torch.device("cpu")


@dataclass(frozen=True)
class MotifSearchTask:
    """One TF's search.

    Attributes:
        model_index: The index of the model's `InferenceSpec`.
        tf: The TF.
        centers_by_cell: The sorted centers of the windows at peaks, in global coordinates.
    """

    model_index: int
    tf: str
    centers_by_cell: dict[str, np.ndarray]

    @property
    def window_count(self) -> int:
        """The number of windows in all cells."""
        return sum(len(centers) for centers in self.centers_by_cell.values())


@dataclass(frozen=True)
class InitialMotif:
    """A known motif that initialized a filter.

    That filter is excluded from the search, because its sites in any sequence reproduce the motif.

    Attributes:
        name: The motif's name in the database.
        correlation: The Pearson correlation between the filter's initial and trained weights.
        filter_indices: The filter's channels among the first layer's activations.
    """

    name: str
    correlation: float
    filter_indices: slice


@dataclass(frozen=True, kw_only=True)
class MotifSearchResult:
    """The result of a `MotifSearchTask`.

    Attributes:
        tf: The TF.
        window_count: The number of windows that were predicted.
        selected_window_count: The number of distinct segments that were searched.
        method: "filters" or "attributions"; or "none" if no segment was selected.
        motifs: The merged motifs, named by their rank.
        initial_motif: The known motif that the model was initialized with, if any.
    """

    tf: str
    window_count: int
    selected_window_count: int
    method: str
    motifs: list[Motif]
    initial_motif: InitialMotif | None


class _ScoredSegment(NamedTuple):
    cell: str
    # In global coordinates.
    start: int
    max_score: float


def find_motifs(
    inference_specs: Sequence[InferenceSpec], task: MotifSearchTask
) -> MotifSearchResult:
    """Load the model of `task` on the CPU, and extract the motifs of its TF.

    The motifs come from the first layer's filters if those can represent one, and otherwise from
    guided backpropagation.
    """
    search = _MotifSearch(inference_specs[task.model_index], task.tf)
    initial_motif = search.find_initial_motif()
    cell_by_start = search.select_segments(task.centers_by_cell)
    method = "none"
    motifs: list[Motif] = []
    if cell_by_start:
        method, motifs = search.extract_motifs(cell_by_start, initial_motif)
    return MotifSearchResult(
        tf=task.tf,
        window_count=task.window_count,
        selected_window_count=len(cell_by_start),
        method=method,
        motifs=motifs,
        initial_motif=initial_motif,
    )


class _MotifSearch:
    """The steps of `find_motifs`, which share the loaded ensemble of one TF."""

    def __init__(self, spec: InferenceSpec, tf: str) -> None:
        self.spec = spec
        self.tf = tf
        self.runner = ModelRunner(spec, use_gpu=False)
        ensemble_index, self.output_index = spec.locate_tf(tf)
        self.predictors = self.runner.get_predictors(ensemble_index)
        self.first_member = spec.ensembles[ensemble_index][0]

    def find_initial_motif(self) -> InitialMotif | None:
        """Return the known motif that initialized the ensemble's first network, if any did."""
        initial_filter = self.predictors[0].network.describe_initial_filter(self.output_index)
        if initial_filter is None:
            return None
        name = self.first_member.initial_motifs.get(self.tf)
        # A card of format version 1 names no motif, but only a known motif is padded with zeros.
        if not self.first_member.validation and initial_filter.is_padded:
            name = "a known motif"
        if not name:
            return None
        return InitialMotif(name, initial_filter.correlation, initial_filter.filter_indices)

    def select_segments(self, centers_by_cell: dict[str, np.ndarray]) -> dict[int, str]:
        """Return the cell of each segment that scores above the task's threshold, by its start."""
        segments = []
        for cell, centers in centers_by_cell.items():
            scores = self._predict_windows(cell, centers)
            offsets = scores.argmax(axis=1) - SEGMENT_LEFT_FLANK
            offsets = offsets.clip(0, SIGNAL_WINDOW_LENGTH - SEGMENT_LENGTH)
            starts = centers - SIGNAL_WINDOW_RADIUS + offsets
            for start, max_score in zip(starts.tolist(), scores.max(axis=1).tolist(), strict=True):
                segments.append(_ScoredSegment(cell, start, max_score))
        max_scores = [segment.max_score for segment in segments]
        threshold = get_task(self.first_member.network).compute_motif_threshold(max_scores)
        return {
            segment.start: segment.cell for segment in segments if segment.max_score > threshold
        }

    def extract_motifs(
        self, cell_by_start: dict[int, str], initial_motif: InitialMotif | None
    ) -> tuple[str, list[Motif]]:
        """Return the name of the extraction method, and the merged motifs of the segments."""
        # Whole windows are read, because the density feature depends on a base's offset in one.
        windows = self._read_sequence_windows(np.array(list(cell_by_start)) + SEGMENT_LEFT_FLANK)
        strands = append_reverse_complements(windows[:, SEGMENT_SLICE])
        activations = self._compute_filter_activations(windows, initial_motif)
        if activations is not None:
            method = "filters"
            candidates = extract_filter_motifs(strands, activations)
        else:
            method = "attributions"
            attributions = self._compute_attributions(cell_by_start)
            candidates = extract_attribution_motifs(strands, attributions)
        name_prefix = build_safe_file_name(self.tf)
        motifs = [
            Motif(f"{name_prefix}_{rank}", sites.frequencies, len(sites.positions))
            for rank, sites in enumerate(merge_similar_motifs(list(candidates)), start=1)
        ]
        return method, motifs

    def _predict_windows(self, cell: str, centers: np.ndarray) -> np.ndarray:
        """Return the ensemble's predictions, [window, position]."""
        if self.first_member.network.architecture_info.fixed_window_length:
            return self.runner.predict_windows(self.tf, self._read_sequence_windows(centers))
        predictions = []
        for center in centers.tolist():
            window = self._read_inputs(cell, center - SIGNAL_WINDOW_RADIUS, SIGNAL_WINDOW_LENGTH)
            predictions.append(predict_ensemble_track(self.predictors, *window, self.output_index))
        return np.stack(predictions)

    def _compute_filter_activations(
        self, windows: np.ndarray, initial_motif: InitialMotif | None
    ) -> np.ndarray | None:
        """Return [segment, start, filter] over all networks, or None if none has such filters."""
        inputs = ModelInputs(torch.from_numpy(windows))
        network_activations = []
        for predictor in self.predictors:
            with torch.no_grad():
                tensor = predictor.network.compute_filter_activations(
                    inputs, SEGMENT_SLICE, self.output_index
                )
            if tensor is None:
                continue
            activations = tensor.numpy()
            if initial_motif:
                activations = np.delete(activations, initial_motif.filter_indices, axis=2)
            network_activations.append(activations)
        if not network_activations:
            return None
        return np.concatenate(network_activations, axis=2)

    def _compute_attributions(self, cell_by_start: dict[int, str]) -> np.ndarray:
        """Return the saliency of each base, summed over the networks, [segment, position]."""
        attributions = np.zeros((len(cell_by_start), SEGMENT_LENGTH))
        windows = [
            self._read_inputs(cell, start, SEGMENT_LENGTH) for start, cell in cell_by_start.items()
        ]
        for predictor in self.predictors:
            network = build_guided_backprop_network(predictor.network)
            calibration = predictor.calibrations[self.output_index]
            for row, window in zip(attributions, windows, strict=True):
                batched_arrays = {name: array[None] for name, array in window.arrays.items()}
                inputs = ModelInputs.from_arrays(CPU, batched_arrays)
                saliency = compute_saliency(
                    network, calibration, inputs, self.output_index, window.start, window.end
                )
                row += saliency.sequence
        return attributions

    def _read_sequence_windows(self, centers: np.ndarray) -> np.ndarray:
        """Return the base codes [window, position] around `centers`."""
        return np.stack(list(read_signal_windows(self.spec.sequence_track, centers)))

    def _read_inputs(self, cell: str, start: int, length: int) -> InputWindow:
        """Read the inputs that predict `length` bases from the global coordinate `start`."""
        interval = next(self.spec.assembly.iter_intervals(start, start + length))
        return self.runner.read_window([cell], interval)
