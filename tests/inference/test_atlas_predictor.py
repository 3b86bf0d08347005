import numpy as np
from helpers import build_random_atlas, build_random_inputs, get_first_window

from tfscale.inference.device import Device
from tfscale.inference.ensemble import build_predictor, predict_ensemble_tracks
from tfscale.models.calibration import Calibration

EXACT_DEVICE = Device.select_device(use_gpu=False, exact=True)


def test_atlas_predictor_calibrates_each_tf_and_scans_sequence_once():
    network = build_random_atlas()
    inputs = build_random_inputs(1024, cell_count=3)
    inputs.sequence[0, 100:110] = 0
    calibrations = [Calibration(1, 0), Calibration(2, 5), Calibration(0.5, 1)]
    predictor = build_predictor(network, calibrations, EXACT_DEVICE)
    subnetwork, scan_motifs = predictor.get_subnetwork((1, 2))
    scanned_outputs = []

    def get_recording_subnetwork(output_indices):
        def record_scan(one_hot_bases):
            scanned_outputs.append(output_indices)
            return scan_motifs(one_hot_bases)

        return subnetwork, record_scan

    predictor.get_subnetwork = get_recording_subnetwork
    requested_tracks = [(0, 2), (0, 1), (2, 1)]
    arrays = get_first_window(inputs)
    tracks = predict_ensemble_tracks([predictor], arrays, 0, 1024, requested_tracks)
    for (cell_index, output_index), actual in zip(requested_tracks, tracks, strict=True):
        logits = network(inputs)[0, cell_index, output_index]
        expected = calibrations[output_index](logits).sigmoid()
        expected[100:110] = 0
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert scanned_outputs == [(1, 2)]


def test_atlas_predictor_matches_network_across_tf_batches():
    network = build_random_atlas(output_count=40)
    inputs = build_random_inputs(256, cell_count=2)
    predictor = build_predictor(network, [Calibration()] * 40, EXACT_DEVICE)
    requested_tracks = [(0, 3), (1, 3), (1, 15), (0, 16), (1, 39)]
    arrays = get_first_window(inputs)
    actual = list(predict_ensemble_tracks([predictor], arrays, 0, 256, requested_tracks))
    probabilities = network(inputs)[0].sigmoid()
    expected = [probabilities[track] for track in requested_tracks]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
