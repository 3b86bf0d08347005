"""Files that a release wrote, and the names that its manual documents, must keep working.

`golden/generate.py` wrote `golden/v1` with the first release.
"""

import inspect
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import typer.main
from golden.generate import PREDICTED_REGION, TRAINING_STEPS, list_commands
from helpers import GOLDEN_DIRECTORY, build_training_options, read_evaluation_metrics, read_tracks

from tfscale import api
from tfscale.cli.app import app
from tfscale.config.job_file import read_job_config
from tfscale.errors import InputError
from tfscale.progress import Progress

INTERFACE = json.loads((GOLDEN_DIRECTORY / "interface.json").read_text())
ARCHITECTURES = list(TRAINING_STEPS)
REPORT_DIRECTORIES = sorted(
    str(path.parent.relative_to(GOLDEN_DIRECTORY)) for path in GOLDEN_DIRECTORY.rglob("run.json")
)
# The mean training loss of four seeded steps, and the validation loss after them, in float32.
# A change that is meant to alter training updates these values.
SEEDED_LOSSES = {
    "atlas": (0.041869, 0.0044812),
    "leopard": (0.083703, 0.029765),
    "leopard-200bp": (0.21023, 0.11085),
    "gnet": (0.67476, 0.31838),
    "fcnsignal": (0.59349, 0.18213),
    "bpnet": (4.3873, 1.2376),
}


@pytest.fixture(autouse=True)
def golden_copy(tmp_path, monkeypatch):
    """Work in a copy of the golden files, in float32 on any CPU."""
    shutil.copytree(GOLDEN_DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def assert_contains(actual, expected, path="document"):
    """Assert that `actual` has every key and value of `expected`. It may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == expected, path


def count_report_values(path):
    """Count a report's table cells, messages, commands, plotted lines and images."""
    patterns = (
        r"<td[^>]*>([^<]+)</td>",
        r"<li[^>]*>([^<]+)</li>",
        r"<pre>([^<]+)</pre>",
        r' (?:points|d|src)="([^"]+)"',
    )
    page = Path(path).read_text()
    counts = Counter()
    for pattern in patterns:
        counts.update(re.findall(pattern, page))
    return counts


def read_site_coordinates(path):
    return [line.split()[:4] for line in path.read_text().splitlines()]


@pytest.mark.parametrize("model_name", [*ARCHITECTURES, "atlas.zip"])
def test_released_model_gives_released_predictions(model_name):
    model = api.load_model(f"models/{model_name}")
    project = api.Project("study/tfscale.yaml")
    actual = model.predict(project, PREDICTED_REGION, cells="gamma", exact=True).values
    expected = np.load("predictions.npz")[model_name.removesuffix(".zip")]
    assert expected.std() > 1e-4
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_released_card_loads_without_loss(architecture):
    card = api.load_model(f"models/{architecture}").card
    expected = json.loads(Path("models", architecture, "card.json").read_text())
    assert_contains(card.model_dump(mode="json", by_alias=True), expected)


def test_released_model_gives_released_sites_and_tracks(tfscale_cli):
    arguments = ["-c", "study/tfscale.yaml", "--model", "models/atlas", "--region", "chrC"]
    tfscale_cli("submit", "predict", *arguments, "--out", "new")
    actual_tracks = read_tracks("new")
    for name, expected in read_tracks("results/tracks").items():
        np.testing.assert_allclose(actual_tracks[name], expected, atol=0.0011)
    site_files = list(Path("results/tracks").glob("*.narrowPeak"))
    assert len(site_files) == 6
    for path in site_files:
        assert read_site_coordinates(Path("new", path.name)) == read_site_coordinates(path)


@pytest.mark.parametrize("directory", REPORT_DIRECTORIES)
def test_released_result_gives_released_report_content(tfscale_cli, directory):
    tfscale_cli("report", directory, "--out", "new.html")
    expected = count_report_values(f"{directory}/report.html")
    assert expected.total() >= 3
    assert not expected - count_report_values("new.html")


def test_released_results_are_inputs_of_other_commands(tfscale_cli):
    tfscale_cli("differential", "results/tracks", "alpha", "gamma", "--out", "differences")
    expected_table = Path("results/differential/differential.tsv").read_text()
    assert Path("differences/differential.tsv").read_text() == expected_table

    assert "TFA in alpha" in tfscale_cli("table", "results/signal_evaluation").out

    arguments = ["-c", "study/tfscale.yaml", "--tf", "TFA", "--predictions", "old=results/tracks"]
    tfscale_cli("submit", "evaluate", *arguments, "--out", "scores")
    actual = read_evaluation_metrics("scores")["old"]
    expected = read_evaluation_metrics("results/evaluation")["atlas"]
    assert actual["cell_held_out"] is True
    assert actual["average_precision"] == pytest.approx(expected["average_precision"], abs=0.01)


def test_released_result_is_completely_replaced_by_overwrite(tfscale_cli):
    arguments = ["-c", "study/tfscale.yaml", "--model", "models/atlas", "--tf", "TFB"]
    tfscale_cli("submit", "predict", *arguments, "--out", "results/tracks", "--overwrite")
    assert {path.name[:3] for path in Path("results/tracks").glob("TF*")} == {"TFB"}


def test_released_job_file_keeps_every_key():
    config = read_job_config(str(Path("study/every_key.yaml").resolve()))
    assert_contains(config.model_dump(mode="json", by_alias=True), INTERFACE["job"])


def test_released_commands_and_options_exist():
    commands = dict(list_commands(typer.main.get_command(app), ["tfscale"]))
    for name, expected in INTERFACE["commands"].items():
        assert set(expected["options"]) <= set(commands[name]["options"]), name
        assert commands[name]["argument_count"] == expected["argument_count"], name


def test_released_api_signatures_accept_the_same_calls():
    for name, expected in INTERFACE["signatures"].items():
        function = api
        for attribute in name.split("."):
            function = getattr(function, attribute)
        parameters = inspect.signature(function).parameters
        assert_contains({key: value.kind.name for key, value in parameters.items()}, expected, name)
        positional = [key for key, kind in expected.items() if kind == "POSITIONAL_OR_KEYWORD"]
        assert list(parameters)[: len(positional)] == positional, name


def test_released_api_results_keep_their_attributes():
    model = api.load_model("models/atlas")
    project = api.Project("study/tfscale.yaml", progress=Progress())
    prediction = model.predict(project, PREDICTED_REGION)
    assert (prediction.cells, prediction.tfs) == (["alpha", "beta", "gamma"], model.tfs)
    assert "sequence_saliency" in model.explain(project, "chrC:1-200", tf="TFA", cell="beta")
    results = project.predict(model, regions="chrC", tfs="TFA", bigwigs=False, exact=True)
    expected = json.loads(Path("results/predictions/metrics.json").read_text())["scores"]
    assert len(results.metrics.scores) == len(expected)
    for score, expected_score in zip(results.metrics.scores, expected, strict=True):
        for key, value in expected_score.items():
            expected_value = pytest.approx(value, rel=1e-3) if isinstance(value, float) else value
            assert getattr(score, key) == expected_value, key
    with pytest.raises(InputError):
        model.predict(project, "chrZ")


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_seeded_training_gives_pinned_losses(train_cli, architecture):
    job_name = "tfscale" if architecture.startswith(("atlas", "leopard")) else "signal"
    arguments = ["-c", f"study/{job_name}.yaml", "--arch", architecture, "--tf", "TFA"]
    arguments += build_training_options(max_steps=4, validations=1, batch_size=8)
    train_cli(*arguments, "--out", "new")
    (member,) = json.loads(Path("new/card.json").read_text())["members"]
    validation = member["training"]["history"][-1]
    actual = validation["training_loss"], validation["validation_loss"]
    # GNet's losses vary by up to 1% with the CPU kernels that PyTorch and oneDNN select.
    tolerance = 2e-2 if architecture == "gnet" else 2e-3
    assert actual == pytest.approx(SEEDED_LOSSES[architecture], rel=tolerance)
