"""Builds the predictor of any architecture, and averages the predictions of several networks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np
import torch

from tfscale.inference.device import Device, to_host_array
from tfscale.inference.predictor import Predictor, RequestedTracks, WindowPredictor
from tfscale.models.base import ModelInputs, Network
from tfscale.models.calibration import Calibration
from tfscale.models.registry import resolve_class


def build_predictor(
    network: Network,
    calibrations: Sequence[Calibration],
    device: Device,
    tile_size: int | None = None,
) -> Predictor:
    """Create the predictor that the architecture of `network` declares.

    Args:
        network: The network. It is moved to `device` and set to evaluation mode.
        calibrations: The calibration of each output.
        device: The device and the precision of the computation.
        tile_size: The number of bases in one forward pass. The default is the device's.
    """
    predictor_class = resolve_class(network.spec.architecture_info.predictor_class)
    return predictor_class(network, calibrations, device, tile_size)


def predict_ensemble_tracks(
    predictors: Sequence[Predictor],
    input_arrays: Mapping[str, np.ndarray],
    start: int,
    end: int,
    requested_tracks: RequestedTracks,
) -> Iterator[np.ndarray]:
    """Yield the mean over `predictors` of each track of `Predictor.predict_tracks`.

    `input_arrays` has the fields of `ModelInputs` for one window, without the window axis.
    """
    batch_arrays = {name: array[None] for name, array in input_arrays.items()}
    inputs = ModelInputs.from_arrays(predictors[0].device.torch_device, batch_arrays)
    track_iterators = [
        predictor.predict_tracks(inputs, start, end, requested_tracks) for predictor in predictors
    ]
    for first_track, *other_tracks in zip(*track_iterators, strict=True):
        if other_tracks:
            yield to_host_array(sum(other_tracks, first_track) / len(predictors))
        else:
            yield to_host_array(first_track)


def predict_ensemble_track(
    predictors: Sequence[Predictor],
    input_arrays: Mapping[str, np.ndarray],
    start: int,
    end: int,
    output_index: int = 0,
) -> np.ndarray:
    """Return the result of `predict_ensemble_tracks` for one output in the first cell."""
    return next(predict_ensemble_tracks(predictors, input_arrays, start, end, [(0, output_index)]))


def predict_ensemble_windows(
    predictors: Sequence[Predictor], sequences: np.ndarray, output_index: int
) -> np.ndarray:
    """Map base codes [window, position] to one output's mean [window, position].

    The architecture must have a `fixed_window_length`, which is the length of `sequences`' rows.
    """
    base_codes = torch.from_numpy(sequences)
    outputs = [
        predictor.predict_windows(base_codes)[:, output_index]
        for predictor in cast(Sequence[WindowPredictor], predictors)
    ]
    return torch.stack(outputs).mean(0).cpu().numpy()
