"""Compares imported Leopard weights with the outputs of the authors' program."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import (
    LEOPARD_REFERENCE_DIRECTORY,
    SHARED_DATA_DIRECTORY,
    assert_same_results,
    read_bigwig,
    read_metric_scores,
    requires_real_data,
    write_bigwig,
)

JOB_PATH = LEOPARD_REFERENCE_DIRECTORY / "tfscale.yaml"
WEIGHTS_PATH = LEOPARD_REFERENCE_DIRECTORY / "weights.h5"
ACCESSIBILITY_PATH = LEOPARD_REFERENCE_DIRECTORY / "cell.bw"
AVERAGE_PATH = LEOPARD_REFERENCE_DIRECTORY / "average.bw"

pytestmark = requires_real_data


@pytest.fixture
def imported_model(tfscale_cli, tmp_path, monkeypatch):
    """The directory of the authors' model, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    tfscale_cli("import", "leopard", WEIGHTS_PATH, "--tf", "CTCF", "--out", "model")
    return "model"


@pytest.fixture
def expected():
    return np.load(LEOPARD_REFERENCE_DIRECTORY / "expected.npz")


def read_prediction(output_directory, cell="MCF-7"):
    return read_bigwig(f"{output_directory}/CTCF.{cell}.bw")["slice"]


def open_weights_copy(path):
    shutil.copyfile(WEIGHTS_PATH, path)
    return h5py.File(path, "r+")


def test_exact_prediction_matches_reference_values_and_metrics(
    tfscale_cli, imported_model, expected
):
    options = ["-c", JOB_PATH, "--model", imported_model, "--exact", "--out", "p"]
    assert "CPU, float32" in tfscale_cli("submit", "predict", *options).err
    assert np.abs(read_prediction("p") - expected["probability"]).max() < 1e-4
    (score,) = read_metric_scores("p")
    assert score["paper_auroc"] == pytest.approx(expected["auroc"], abs=1e-5)
    assert score["paper_auprc"] == pytest.approx(expected["auprc"], abs=1e-5)


def test_default_prediction_has_small_mean_error(tfscale_cli, imported_model, expected):
    tfscale_cli("submit", "predict", "-c", JOB_PATH, "--all-cells", "--out", "p")
    assert np.abs(read_prediction("p") - expected["probability"]).mean() < 1e-3


def test_average_and_reference_are_required_from_import_or_job_file(
    tfscale_cli, imported_model, expected
):
    write_bigwig("doubled.bw", {"slice": 2 * read_bigwig(ACCESSIBILITY_PATH)["slice"]})
    Path("s.csv").write_text("cell,kind,tf,path\nc,accessibility,,doubled.bw\n")
    genome_path = LEOPARD_REFERENCE_DIRECTORY / "slice.fa"
    Path("tfscale.yaml").write_text(f"genome: {genome_path}\nsamples: s.csv\n")
    command = ["submit", "predict", "--exact", "--region", "slice:1-50000"]
    reference_setting = ["--set", f"accessibility.reference={ACCESSIBILITY_PATH}"]
    average_setting = ["--set", f"accessibility.average={AVERAGE_PATH}"]
    assert "--reference" in tfscale_cli(*command, expected_exit_code=2).err
    assert "--average" in tfscale_cli(*command, *reference_setting, expected_exit_code=2).err
    tfscale_cli(*command, *reference_setting, *average_setting, "--out", "configured")

    track_options = ["--average", AVERAGE_PATH, "--reference", ACCESSIBILITY_PATH]
    tfscale_cli("import", "leopard", WEIGHTS_PATH, "--tf", "CTCF", "--out", "m2", *track_options)
    tfscale_cli(*command, "--out", "imported")
    assert_same_results("configured", "imported")

    # Normalizing the doubled track to the original restores the original.
    actual = read_prediction("imported", cell="c")[:50_000]
    assert np.abs(actual - expected["probability"][:50_000]).max() < 1e-4


def test_multiple_weight_files_are_imported_as_ensemble(tfscale_cli, imported_model, expected):
    with open_weights_copy("scaled.h5") as weights:
        kernel = weights["model_weights/conv1d/conv1d/kernel:0"]
        kernel[...] = kernel[...] * 0.8
    weight_paths_by_model = {"scaled": ["scaled.h5"], "ensemble": ["scaled.h5", WEIGHTS_PATH]}
    predictions = {}
    for name, weight_paths in weight_paths_by_model.items():
        tfscale_cli("import", "leopard", *weight_paths, "--tf", "CTCF", "--out", name)
        options = ["--model", name, "--exact", "--region", "slice:1-50000", "--out", f"p-{name}"]
        tfscale_cli("submit", "predict", "-c", JOB_PATH, *options)
        predictions[name] = read_prediction(f"p-{name}")[:50_000]
    original_prediction = expected["probability"][:50_000]
    assert np.abs(predictions["scaled"] - original_prediction).max() > 0.01
    expected_mean = (predictions["scaled"] + original_prediction) / 2
    np.testing.assert_allclose(predictions["ensemble"], expected_mean, atol=1e-4)


def test_five_channel_weights_need_no_average(tfscale_cli, imported_model):
    with open_weights_copy("five.h5") as weights:
        layer = weights["model_weights/conv1d"]
        layer["conv1d/kernel:0"] = layer.pop("conv1d/kernel:0")[:, :5]
    tfscale_cli("import", "leopard", "five.h5", "--tf", "CTCF", "--out", "five")
    options = ["--set", "accessibility.average=", "--region", "slice:1-9000"]
    tfscale_cli("submit", "predict", "-c", JOB_PATH, "--model", "five", *options, "--out", "p")
    assert read_prediction("p")[:9000].all()


def test_import_rejects_truncated_or_unrelated_weights(tfscale_cli, imported_model):
    Path("short.h5").write_bytes(WEIGHTS_PATH.read_bytes()[:900_000])
    with open_weights_copy("other.h5") as weights:
        layers = weights["model_weights"]
        layers.attrs["layer_names"] = layers.attrs["layer_names"][:-1]
    expected_messages = {"short.h5": "truncated", "other.h5": "not those of Leopard"}
    for path, expected_message in expected_messages.items():
        command = ["import", "leopard", path, "--tf", "X", "--out", "m"]
        assert expected_message in tfscale_cli(*command, expected_exit_code=2).err


@pytest.mark.parametrize(
    ("job_path", "expected_line"),
    [
        ("chr22/tfscale.yaml", "CTCF: 1,414 training sites in GM12878, K562"),
        ("chr22/signal.yaml", "Genome: 50.8 Mb"),
        ("yeast/tfscale.yaml", "Validation: chrXIII"),
        ("reference/leopard/tfscale.yaml", "can only predict"),
    ],
)
def test_check_accepts_real_job_files(tfscale_cli, tmp_path, job_path, expected_line):
    output = tfscale_cli("check", "-c", SHARED_DATA_DIRECTORY / job_path, "--workdir", tmp_path)
    assert expected_line in output.out
