"""Runs one model on intervals of the genome, reading the inputs once for all of its networks."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache

import numpy as np
import torch

from tfscale.genome.assembly import Assembly, Interval
from tfscale.inference.device import Device
from tfscale.inference.ensemble import (
    build_predictor,
    predict_ensemble_tracks,
    predict_ensemble_windows,
)
from tfscale.inference.predictor import Predictor
from tfscale.models.calibration import Calibration
from tfscale.scoring.inference_spec import InferenceSpec, InputWindow, TfCellPair
from tfscale.store.tracks import NormalizedTrack, StoredTrack, TrackReader

# Small contigs and neighboring variants read the same chunks.
MAX_CACHED_CHUNKS = 64

type PredictedTracks = Iterator[tuple[TfCellPair, list[np.ndarray]]]


class ModelRunner:
    """A model that is loaded in one process, with readers for its inputs.

    Attributes:
        spec: The model and its prepared inputs.
        device: Where the networks run, and in what precision.
        get_predictors: Takes an ensemble's index, and loads its networks on the first call.
        get_reader: Returns the one reader of a track.
        load_chunk: The cache of decoded chunks that those readers share.
        max_flank_network_class: The network that needs the most context, and so sizes windows.
    """

    def __init__(self, spec: InferenceSpec, use_gpu: bool) -> None:
        # One thread in each process uses the cores best, and always rounds identically.
        torch.set_num_threads(1)
        self.spec = spec
        self.device = Device.select_device(use_gpu, spec.exact)
        self.get_predictors = cache(self._load_predictors)
        self.get_reader = cache(_create_reader)
        self.load_chunk = lru_cache(MAX_CACHED_CHUNKS)(TrackReader.read_chunk)
        network_classes = {
            member.network.get_network_class() for ensemble in spec.ensembles for member in ensemble
        }
        self.max_flank_network_class = max(network_classes, key=lambda cls: cls.get_flank_size())

    def __call__(self, intervals: Sequence[Interval]) -> PredictedTracks:
        """Yield each pair, in `spec.list_ordered_pairs` order, with its scores on each interval."""
        if len(intervals) > 1 and self.max_flank_network_class.can_concatenate_windows:
            return self._predict_concatenated(intervals)
        return self.predict_tracks(lambda cells: self._read_windows(cells, intervals))

    def predict_tracks(
        self, get_windows: Callable[[list[str]], list[InputWindow]]
    ) -> PredictedTracks:
        """Yield each pair with its scores on each window.

        Args:
            get_windows: Returns the windows for a batch of cells. Every call must return windows
                of the same positions.
        """
        for cell_batch in self.spec.iter_cell_batches():
            windows = get_windows(cell_batch)
            for ensemble_index in range(len(self.spec.ensembles)):
                yield from self._predict_ensemble(ensemble_index, cell_batch, windows)
        # A worker may hold hundreds of models.
        self.load_chunk.cache_clear()

    def predict_windows(self, tf: str, sequences: np.ndarray) -> np.ndarray:
        """Map whole windows of base codes [window, position] to scores of the same shape."""
        ensemble_index, output_index = self.spec.locate_tf(tf)
        predictors = self.get_predictors(ensemble_index)
        return predict_ensemble_windows(predictors, sequences, output_index)

    def read_window(self, cells: Sequence[str], interval: Interval) -> InputWindow:
        """Read the inputs of `cells` for `interval` and the context that the networks need."""
        contig_length = self.spec.assembly.sizes[interval.chrom]
        start, end = self.max_flank_network_class.get_context_range(
            interval.start, interval.end, contig_length
        )
        arrays = self.read_inputs(cells, interval.chrom, start, end)
        return InputWindow(arrays, interval.start - start, interval.end - start)

    def read_inputs(
        self, cells: Sequence[str], chrom: str, start: int, end: int
    ) -> dict[str, np.ndarray]:
        """Read the networks' inputs by name, for a 0-based half-open range of `chrom`.

        The range may extend into the gap around the contig, where bases are N and tracks are 0.
        """
        spec = self.spec

        def read_track(track: StoredTrack | NormalizedTrack, assembly: Assembly) -> np.ndarray:
            offset = assembly.offsets[str(assembly.resolve_contig_name(chrom))]
            return self.get_reader(track).read(offset + start, offset + end, self.load_chunk)

        arrays = {"sequence": read_track(spec.sequence_track, spec.assembly)}
        for name in spec.signals[cells[0]]:
            tracks = [spec.signals[cell][name] for cell in cells]
            arrays[name] = np.stack([read_track(track, spec.assembly) for track in tracks])
        if spec.average:
            arrays["average"] = read_track(*spec.average)
        return arrays

    def _read_windows(
        self, cells: Sequence[str], intervals: Sequence[Interval]
    ) -> list[InputWindow]:
        return [self.read_window(cells, interval) for interval in intervals]

    def _predict_concatenated(self, intervals: Sequence[Interval]) -> PredictedTracks:
        """Predict all `intervals` as one window, which is faster when they are many and short."""
        slices: list[slice] = []

        def get_windows(cells: list[str]) -> list[InputWindow]:
            nonlocal slices
            window, slices = InputWindow.concatenate_windows(self._read_windows(cells, intervals))
            return [window]

        for pair, (scores,) in self.predict_tracks(get_windows):
            yield pair, [scores[interval_slice] for interval_slice in slices]

    def _predict_ensemble(
        self, ensemble_index: int, cell_batch: list[str], windows: list[InputWindow]
    ) -> PredictedTracks:
        ensemble = self.spec.ensembles[ensemble_index]
        pairs = self.spec.list_ensemble_pairs(ensemble, cell_batch)
        if not pairs:
            return
        requested_cells = {cell for _, cell in pairs}
        cells = [cell for cell in cell_batch if cell in requested_cells]
        requested_tracks = []
        for tf, cell in pairs:
            # A sequence-only network has one output, which stands for every cell.
            cell_index = cells.index(cell) if self.spec.signals[cell] else 0
            requested_tracks.append((cell_index, ensemble[0].tfs.index(tf)))

        predictors = self.get_predictors(ensemble_index)
        cell_indices = [cell_batch.index(cell) for cell in cells]
        streams = [
            predict_ensemble_tracks(
                predictors,
                window.select_cells(cell_indices),
                window.start,
                window.end,
                requested_tracks,
            )
            for window in windows
        ]
        for pair in pairs:
            yield pair, [next(stream) for stream in streams]

    def _load_predictors(self, ensemble_index: int) -> list[Predictor]:
        predictors = []
        for member in self.spec.ensembles[ensemble_index]:
            network = member.network.build_network(self.spec.model.load_weights(member))
            calibrations = [member.calibrations.get(tf, Calibration()) for tf in member.tfs]
            predictors.append(
                build_predictor(network, calibrations, self.device, self.spec.tile_size)
            )
        return predictors


def _create_reader(track: StoredTrack | NormalizedTrack) -> TrackReader:
    return track.create_reader()
