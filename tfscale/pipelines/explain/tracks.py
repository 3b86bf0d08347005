"""Computes a model's prediction at one locus, and the saliency of its inputs there."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.dataset.dataset import Dataset
from tfscale.errors import InputError
from tfscale.genome.assembly import Interval
from tfscale.inference.ensemble import predict_ensemble_track
from tfscale.inference.predictor import Predictor
from tfscale.interpret.saliency import build_guided_backprop_network, compute_saliency
from tfscale.models.base import ModelInputs, Network
from tfscale.scoring.inference_spec import InputWindow
from tfscale.scoring.model_runner import ModelRunner

MAX_LOCUS_LENGTH = 100_000

# One value for each base of a locus, by the name of the track; None if it is unavailable.
type ExplanationTracks = dict[str, np.ndarray | None]


def parse_locus(dataset: Dataset, region_text: str) -> Interval:
    """Parse a 1-based, inclusive region, and raise InputError if it exceeds MAX_LOCUS_LENGTH."""
    region = dataset.assembly.parse_region(region_text, "REGION")
    if len(region) > MAX_LOCUS_LENGTH:
        reason = f"the region has {len(region):,} bases, and the limit is {MAX_LOCUS_LENGTH:,}"
        raise InputError(region, reason, "Choose a shorter region, such as chr1:101-2100.")
    return region


def compute_explanations(
    model_runner: ModelRunner, region: Interval
) -> Iterator[tuple[str, str, ExplanationTracks]]:
    """Yield (tf, cell, tracks) with the prediction, saliency and inputs of each pair on `region`.

    The tracks are empty for a cell that has no input on the region's contig.
    """
    spec = model_runner.spec
    global_start, _ = spec.assembly.to_global_coordinates(region)
    for ensemble_index, ensemble in enumerate(spec.ensembles):
        predictors = model_runner.get_predictors(ensemble_index)
        guided_networks = [
            build_guided_backprop_network(predictor.network) for predictor in predictors
        ]
        for tf, cell in spec.list_ensemble_pairs(ensemble, list(spec.signals)):
            if spec.missing_regions[cell].contains(global_start):
                yield tf, cell, {}
                continue
            window = model_runner.read_window([cell], region)
            output_index = ensemble[0].tfs.index(tf)
            yield tf, cell, _compute_tracks(predictors, guided_networks, window, output_index)


def _compute_tracks(
    predictors: Sequence[Predictor],
    guided_networks: Sequence[Network],
    window: InputWindow,
    output_index: int,
) -> ExplanationTracks:
    """Explain one TF in the one cell of `window`. Saliency is averaged over the ensemble."""
    arrays, start, end = window
    batched_arrays = {name: array[None] for name, array in arrays.items()}
    inputs = ModelInputs.from_arrays(torch.device("cpu"), batched_arrays)
    saliencies = []
    for predictor, network in zip(predictors, guided_networks, strict=True):
        calibration = predictor.calibrations[output_index]
        saliencies.append(compute_saliency(network, calibration, inputs, output_index, start, end))
    sequence_saliencies, accessibility_saliencies = zip(*saliencies, strict=True)

    tracks: ExplanationTracks = {
        "prediction": predict_ensemble_track(predictors, arrays, start, end, output_index),
        "sequence_saliency": np.mean(sequence_saliencies, axis=0),
    }
    if ACCESSIBILITY in arrays:
        accessibility = arrays[ACCESSIBILITY][0, start:end]
        tracks["accessibility_saliency"] = np.mean(accessibility_saliencies, axis=0)
        tracks["accessibility"] = accessibility
        if "average" in arrays:
            tracks["accessibility_difference"] = accessibility - arrays["average"][start:end]
    return tracks
