"""An architecture that one module registers works in every command."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPOSITORY_ROOT, build_training_options, read_bigwig, read_evaluation_metrics
from toy_architecture import TOY_ARCHITECTURE

from tfscale import api
from tfscale.models.registry import register_architecture, unregister_architecture

pytestmark = pytest.mark.usefixtures("golden_dataset_directory")
TFS = ["TFA", "TFB"]


@pytest.fixture(autouse=True)
def toy_architecture(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    register_architecture(TOY_ARCHITECTURE)
    yield
    unregister_architecture(TOY_ARCHITECTURE.name)


def predict_logits(model_path):
    """Return the logits in one cell, [TF, position]."""
    model = api.load_model(model_path)
    prediction = model.predict(
        api.Project("tfscale.yaml"), "chrC:1-5000", cells="gamma", exact=True
    )
    probabilities = prediction.values[0].astype(np.float64)
    return np.log(probabilities / (1 - probabilities))


@pytest.mark.slow
def test_registered_architecture_trains_predicts_evaluates_and_explains(train_cli, tfscale_cli):
    # With mostly unbound windows, a short run makes every output weight negative, and guided
    # backpropagation then gives a saliency of 0.
    options = build_training_options(max_steps=100, window=64, peak_share=0.8, open_share=0.1)
    train_cli("--arch", "toy", *options, "--out", "toy")
    card = json.loads(Path("toy/card.json").read_text())
    (member,) = card["members"]
    assert (member["network"]["architecture"], member["tfs"]) == ("toy", TFS)

    selection = ["--model", "toy", "--cell", "gamma"]
    tfscale_cli("submit", "predict", *selection, "--exact", "--out", "predictions")
    calibrated_logits = predict_logits("toy")
    for tf, logits in zip(TFS, calibrated_logits, strict=True):
        actual = read_bigwig(f"predictions/{tf}.gamma.bw")["chrC"][:5000]
        np.testing.assert_allclose(actual, 1 / (1 + np.exp(-logits)), rtol=1e-4)

    for tf in TFS:
        tfscale_cli("submit", "evaluate", *selection, "--tf", tf, "--out", f"evaluation-{tf}")
        metrics = read_evaluation_metrics(f"evaluation-{tf}")
        assert metrics["toy"]["average_precision"] > 2 * metrics["chance"]["average_precision"]

    tfscale_cli("explain", "chrC:1001-2000", *selection, "--out", "explanation")
    for tf, logits in zip(TFS, calibrated_logits, strict=True):
        actual = read_bigwig(f"explanation/{tf}.gamma.prediction.bw")["chrC"][1000:2000]
        np.testing.assert_allclose(actual, 1 / (1 + np.exp(-logits[1000:2000])), rtol=1e-4)
        assert read_bigwig(f"explanation/{tf}.gamma.sequence_saliency.bw")["chrC"].max() > 0

    # Without calibrations in its card, the model gives the network's own logits.
    calibrations = member.pop("calibrations")
    assert calibrations["TFA"] != calibrations["TFB"]
    Path("toy/card.json").write_text(json.dumps(card))
    for tf, actual, raw_logits in zip(TFS, calibrated_logits, predict_logits("toy"), strict=True):
        expected = raw_logits * calibrations[tf]["slope"] + calibrations[tf]["intercept"]
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.ray
def test_registered_architecture_reaches_ray_workers(monkeypatch):
    # Workers import the module that defines the network.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=":")
    settings = {
        "network.architecture": "toy",
        "training.max_steps": 20,
        "training.max_minutes": None,
        "compute.workers": 1,
    }
    project = api.Project("tfscale.yaml", settings=settings)
    model = project.train(out="toy")
    project.predict(model, cells="gamma", regions="chrC", exact=True, out="predictions")
    for tf, logits in zip(TFS, predict_logits("toy"), strict=True):
        actual = read_bigwig(f"predictions/{tf}.gamma.bw")["chrC"][:5000]
        np.testing.assert_allclose(actual, 1 / (1 + np.exp(-logits)), rtol=1e-4)


def test_manual_shows_the_tested_architecture():
    source = (REPOSITORY_ROOT / "tests/toy_architecture.py").read_text()
    manual = (REPOSITORY_ROOT / "docs/architecture.md").read_text()
    assert source[source.index("class ToyNetwork") :] in manual
