"""The predictor of signal networks, which overlap-adds the windows on a fixed grid."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tfscale.genome.sequence import N_CODE
from tfscale.genome.signal_windows import SIGNAL_WINDOW_LENGTH, SIGNAL_WINDOW_RADIUS
from tfscale.inference.device import Device
from tfscale.inference.predictor import RequestedTracks
from tfscale.models.base import ModelInputs
from tfscale.models.calibration import Calibration
from tfscale.models.signal_network import SignalNetwork

# A batch has one window for this many bases of the device's tile size.
TILE_BASES_PER_WINDOW = 512


class SlidingWindowPredictor:
    """A `WindowPredictor` of non-negative signal.

    Signal is not calibrated and the window length is fixed, so `calibrations` and `tile_size` are
    ignored.
    """

    def __init__(
        self,
        network: SignalNetwork,
        calibrations: Sequence[Calibration],
        device: Device,
        tile_size: int | None = None,
    ) -> None:
        network.to(device.torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network = network.eval()
        self.calibrations = [Calibration()] * network.output_count
        self.device = device
        self.inference_function = network.build_inference_function(device.dtype)
        self.overlap_weights = network.compute_overlap_weights().to(device.torch_device)

    @torch.inference_mode()
    def predict_windows(self, sequences: Tensor) -> Tensor:
        """Implement `WindowPredictor.predict_windows`."""
        sequences = sequences.to(self.device.torch_device)
        return self.network.predict_windows(self.inference_function, sequences)

    @torch.inference_mode()
    def predict_tracks(
        self, inputs: ModelInputs, start: int, end: int, requested_tracks: RequestedTracks
    ) -> Iterator[Tensor]:
        """Implement `Predictor.predict_tracks`. Every cell has the same track."""
        network = self.network
        sequence = inputs.sequence[0]
        batch_size = self.device.tile_size // TILE_BASES_PER_WINDOW
        padded_length = len(sequence) + 2 * SIGNAL_WINDOW_LENGTH
        signal = torch.zeros(network.output_count, padded_length, device=sequence.device)
        for windows, indices in network.iterate_window_batches(sequence, start, end, batch_size):
            # Overlapping windows alternate between the strands, which averages them at no cost.
            centers = indices[:, SIGNAL_WINDOW_RADIUS] - SIGNAL_WINDOW_LENGTH
            is_odd = centers // network.window_stride % 2 == 1
            is_reverse = is_odd & network.spec.both_strands
            outputs = network.predict_strands(self.inference_function, windows, is_reverse)
            weighted_outputs = outputs * self.overlap_weights
            signal.index_add_(1, indices.ravel(), weighted_outputs.transpose(0, 1).flatten(1))
        signal = signal[:, SIGNAL_WINDOW_LENGTH + start : SIGNAL_WINDOW_LENGTH + end].clamp(min=0)
        signal = signal * (sequence[start:end] != N_CODE)
        return (signal[output_index] for _, output_index in requested_tracks)
