"""The default predictor, which runs a convolutional network over tiles of a contig."""

from collections.abc import Iterator, Sequence
from itertools import batched, chain

import torch
from torch import Tensor

from tfscale.genome.sequence import N_CODE
from tfscale.inference.device import Device
from tfscale.inference.predictor import RequestedTracks
from tfscale.models.base import ModelInputs, Network
from tfscale.models.calibration import Calibration

# Bounds the memory of a network with many outputs, which is run again for each batch of tracks.
TRACK_BATCH_SIZE = 16


class TiledPredictor:
    """A `Predictor` of probabilities that do not depend on `tile_size`."""

    def __init__(
        self,
        network: Network,
        calibrations: Sequence[Calibration],
        device: Device,
        tile_size: int | None = None,
    ) -> None:
        self.network = network.to(device.torch_device).eval()
        self.calibrations = calibrations
        self.device = device
        self.tile_size = network.round_up_to_alignment(tile_size or device.tile_size)
        self.inference_function = self.network.build_inference_function(device.dtype)

    def predict_tracks(
        self, inputs: ModelInputs, start: int, end: int, requested_tracks: RequestedTracks
    ) -> Iterator[Tensor]:
        """Implement `Predictor.predict_tracks`."""
        if len(set(requested_tracks)) <= TRACK_BATCH_SIZE:
            # The tracks are computed at once, so the inputs are released before they are consumed.
            return iter(self._predict_batch(inputs, start, end, requested_tracks))
        return chain.from_iterable(
            self._predict_batch(inputs, start, end, batch)
            for batch in batched(requested_tracks, TRACK_BATCH_SIZE)
        )

    @torch.inference_mode()
    def _predict_batch(
        self, inputs: ModelInputs, start: int, end: int, requested_tracks: RequestedTracks
    ) -> list[Tensor]:
        inputs = self.network.pad_inputs(inputs)
        is_known = inputs.sequence[0] != N_CODE
        tracks_by_cell: dict[int, dict[int, Tensor]] = {}
        for cell_index, output_index in set(requested_tracks):
            track = torch.zeros(len(is_known), device=self.device.torch_device)
            tracks_by_cell.setdefault(cell_index, {})[output_index] = track

        segments = self._iterate_logits(inputs, is_known, start, end, list(tracks_by_cell))
        for cell_index, offset, logits in segments:
            positions = slice(offset, offset + logits.shape[-1])
            for output_index, track in tracks_by_cell[cell_index].items():
                probabilities = self.calibrations[output_index](logits[output_index]).sigmoid_()
                torch.mul(probabilities, is_known[positions], out=track[positions])

        return [tracks_by_cell[cell][output][start:end] for cell, output in requested_tracks]

    def _iterate_logits(
        self, inputs: ModelInputs, is_known: Tensor, start: int, end: int, cell_indices: list[int]
    ) -> Iterator[tuple[int, int, Tensor]]:
        """Yield (cell index, offset, logits [TF, position]) for segments that cover the range."""
        network = self.network
        margin = network.margin
        length = len(is_known)

        # The inference function has no padding, so the plain network computes the window's ends.
        if start < margin:
            logits = network(inputs.slice_positions(0, 2 * margin))
            for cell_index in cell_indices:
                yield cell_index, 0, logits[0, cell_index, :, :margin]
        if end > length - margin and length > margin:
            logits = network(inputs.slice_positions(max(length - 2 * margin, 0), length))
            for cell_index in cell_indices:
                yield cell_index, length - margin, logits[0, cell_index, :, -margin:]

        interior_start = max(start // network.alignment * network.alignment, margin)
        interior_end = min(network.round_up_to_alignment(end), length - margin)
        for tile_start in range(interior_start, interior_end, self.tile_size):
            tile_end = min(tile_start + self.tile_size, interior_end)
            # Unknown bases are set to 0, so a tile with no known base is skipped.
            if not is_known[tile_start:tile_end].any():
                continue
            tile = inputs.slice_positions(tile_start - margin, tile_end + margin)
            for cell_index in cell_indices:
                logits = self.inference_function(tile.select_cell(cell_index))
                yield cell_index, tile_start, logits[0, 0]
