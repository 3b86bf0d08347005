"""The predictor of the atlas, and the features and logits of the logistic regression.

The regression's arrays have a length that is a multiple of `Atlas.alignment`. Their values within
`Atlas.margin` of either end lack context.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from tfscale.genome.sequence import N_CODE
from tfscale.inference.device import CPU_TILE_SIZE, Device
from tfscale.inference.predictor import RequestedTracks
from tfscale.models.atlas.encoders import (
    BIN_SIZE,
    SCAN_MARGIN,
    ScanFunction,
    compute_bin_means,
    compute_log_coverage,
)
from tfscale.models.atlas.network import Atlas, build_regression_network, upsample_bins
from tfscale.models.base import ModelInputs
from tfscale.models.calibration import Calibration
from tfscale.models.registry import TF_BATCH_SIZE
from tfscale.models.regression import RegressionParameters

SUBNETWORK_CACHE_SIZE = 64
# The motif scan's tiles are shorter by this factor, so that all TFs' scores fit in the cache.
SCAN_TILE_DIVISOR = 8


class AtlasPredictor:
    """A `Predictor` that computes one track at a time, as all tracks would not fit in memory.

    Consecutive tracks in the same batch of TF_BATCH_SIZE outputs share one motif scan.
    """

    def __init__(
        self,
        network: Atlas,
        calibrations: Sequence[Calibration],
        device: Device,
        tile_size: int | None = None,
    ) -> None:
        self.network = network.to(device.torch_device).eval()
        self.calibrations = calibrations
        self.device = device
        self.tile_size = network.round_up_to_alignment(tile_size or device.tile_size)
        self.scan_tile_size = network.round_up_to_alignment(self.tile_size // SCAN_TILE_DIVISOR)
        self.get_subnetwork = lru_cache(SUBNETWORK_CACHE_SIZE)(self._build_subnetwork)

    def _build_subnetwork(self, output_indices: tuple[int, ...]) -> tuple[Atlas, ScanFunction]:
        with torch.inference_mode(False):
            subnetwork = self.network.select_outputs(output_indices)
            return subnetwork, subnetwork.motif_scanner.build_scanner(self.device.dtype)

    @torch.inference_mode()
    def predict_tracks(
        self, inputs: ModelInputs, start: int, end: int, requested_tracks: RequestedTracks
    ) -> Iterator[Tensor]:
        """Implement `Predictor.predict_tracks`."""
        inputs = self.network.pad_inputs(inputs)
        assert inputs.accessibility is not None
        unknown_indices = (inputs.sequence[0, start:end] == N_CODE).nonzero()[:, 0]
        one_hot_bases = self.network.encode_one_hot(inputs.sequence)
        binned_accessibility = compute_bin_means(inputs.accessibility)
        shared_features = self.network.compute_shared_features(one_hot_bases, inputs.average)

        for batch_tracks in _split_by_tf_batch(requested_tracks):
            output_indices = tuple(sorted({output_index for _, output_index in batch_tracks}))
            subnetwork, scan = self.get_subnetwork(output_indices)
            evidence = apply_in_tiles(scan, [one_hot_bases], self.scan_tile_size, SCAN_MARGIN)[0]
            gains = subnetwork.gain.tolist()
            for cell_index, cell_tracks in groupby(batch_tracks, key=itemgetter(0)):
                coarse_logits = apply_in_tiles(
                    function=subnetwork.compute_coarse_logits,
                    inputs=[binned_accessibility[:, cell_index : cell_index + 1], shared_features],
                    tile_size=self.tile_size // BIN_SIZE,
                    margin=self.network.margin // BIN_SIZE,
                )[0]
                for _, output_index in cell_tracks:
                    calibration = self.calibrations[output_index]
                    row = output_indices.index(output_index)
                    logits = upsample_bins(calibration(coarse_logits[row]))[start:end]
                    logits.add_(evidence[row, start:end], alpha=calibration.slope * gains[row])
                    yield logits.sigmoid_().index_fill_(0, unknown_indices, 0)


def _split_by_tf_batch(requested_tracks: RequestedTracks) -> Iterator[RequestedTracks]:
    """Yield the runs of tracks whose outputs are in the same batch of TF_BATCH_SIZE."""
    for _, tracks in groupby(requested_tracks, key=lambda track: track[1] // TF_BATCH_SIZE):
        yield list(tracks)


def apply_in_tiles(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], tile_size: int, margin: int
) -> Tensor:
    """Compute `function(*inputs)` in tiles along the last axis.

    Args:
        function: Retains the length of the last axis.
        inputs: Tensors whose last axes have the same length.
        tile_size: The number of outputs that each call contributes.
        margin: The maximum distance between an output and an input that it depends on.
    """
    length = inputs[0].shape[-1]
    output = None
    for start in range(0, length, tile_size):
        end = min(start + tile_size, length)
        context_start = max(start - margin, 0)
        tile_output = function(*(tensor[..., context_start : end + margin] for tensor in inputs))
        if output is None:
            output = tile_output.new_empty(*tile_output.shape[:-1], length)
        output[..., start:end] = tile_output[..., start - context_start : end - context_start]
    assert output is not None
    return output


@torch.no_grad()
def compute_motif_evidence(regression: RegressionParameters, sequence: np.ndarray) -> Tensor:
    """Map base codes [position] to the motif feature [position]."""
    network = build_regression_network([regression])
    scan = network.motif_scanner.build_scanner(torch.float32)
    evidence = apply_in_tiles(
        function=lambda base_codes: scan(network.encode_one_hot(base_codes)),
        inputs=[torch.from_numpy(sequence)[None]],
        tile_size=2 * CPU_TILE_SIZE // SCAN_TILE_DIVISOR,
        margin=SCAN_MARGIN,
    )
    return evidence[0, 0]


def compute_accessibility_features(accessibility: np.ndarray) -> Tensor:
    """Map normalized accessibility [position] to its features [scale, bin]."""
    return compute_log_coverage(compute_bin_means(torch.from_numpy(accessibility)[None, None]))[0]


def compute_regression_logits(
    regression: RegressionParameters, motif_evidence: Tensor, accessibility_features: Tensor
) -> Tensor:
    """Map `motif_evidence` [position] and `accessibility_features` to logits [position]."""
    coefficients = torch.tensor(regression.coefficients)
    logits = upsample_bins(coefficients[1:-1] @ accessibility_features + coefficients[-1])
    return logits.add_(motif_evidence, alpha=float(coefficients[0]))
