import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import REPOSITORY_ROOT, build_random_inputs, get_first_window
from toy_architecture import ToyNetwork
from toy_training import build_synthetic_cell

from tfscale.genome import motif_init
from tfscale.genome.labels import Labels, MultitaskLabels
from tfscale.inference.device import Device
from tfscale.inference.ensemble import build_predictor, predict_ensemble_tracks
from tfscale.interpret.saliency import compute_saliency
from tfscale.models.base import Network
from tfscale.models.calibration import Calibration
from tfscale.models.recipe import Recipe
from tfscale.models.registry import (
    Architecture,
    NetworkSpec,
    register_architecture,
    unregister_architecture,
)
from tfscale.models.regression import RegressionParameters
from tfscale.training.loop import run_training_loop
from tfscale.training.sampler import WindowSampler
from tfscale.training.settings import TrainingSettings, apply_recipe_defaults
from tfscale.training.state import TrainingState
from tfscale.training.tasks import get_task
from tfscale.training.trainer import Trainer

EXACT_DEVICE = Device.select_device(use_gpu=False, exact=True)


class PointwiseNetwork(Network):
    margin = 0
    alignment = 1

    def __init__(self, spec):
        super().__init__(spec)
        self.linear = torch.nn.Linear(5, spec.outputs)

    def compute_features(self, inputs, dtype):
        one_hot_bases = torch.nn.functional.one_hot(inputs.sequence.long(), 5)[..., 1:]
        cell_bases = one_hot_bases[:, None].expand(-1, inputs.cell_count, -1, -1)
        return torch.cat([cell_bases, inputs.accessibility[..., None].log1p()], -1).to(dtype)

    def compute_logits(self, features, inputs):
        return self.linear(features).mT.float()


POINTWISE_RECIPE = Recipe(name="pointwise", default_settings={"window": 96, "learning_rate": 0.1})
POINTWISE = Architecture(
    name="pointwise",
    network_class=PointwiseNetwork,
    recipes={"default": POINTWISE_RECIPE},
    predicts_multiple_tfs=True,
)


@pytest.fixture
def spec():
    register_architecture(POINTWISE)
    yield NetworkSpec.from_architecture("pointwise", outputs=2)
    unregister_architecture("pointwise")


def run_python(script, stdin=b""):
    directories = [REPOSITORY_ROOT, REPOSITORY_ROOT / "tests"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, directories))}
    subprocess.run([sys.executable, "-c", script], input=stdin, env=environment, check=True)


def test_registered_architecture_trains_with_own_calibration_for_each_tf(spec):
    cell = build_synthetic_cell(60_000)
    # The second TF binds only some of the first TF's sites.
    rare_labels = Labels(cell.labels.bound.clip(0, 15_000), cell.labels.scored)
    cells = [replace(cell, labels=MultitaskLabels.from_tf_labels([cell.labels, rare_labels]))]
    values = {"batch_size": 16, "validations": 1}
    settings = TrainingSettings(**apply_recipe_defaults(values, "pointwise"))
    sampler = WindowSampler(cells, settings)
    # This regression ranks the bound bases first.
    regression = RegressionParameters(
        motifs=np.zeros((motif_init.MOTIFS_PER_TF, motif_init.MOTIF_FILTER_WIDTH, 4), np.float32),
        log_radius=np.float32([1]),
        coefficients=np.float32([0, 3, 0, 0, 0, 0, 0, -6]),
    )

    (state,) = run_training_loop(
        trainer=Trainer(spec, settings, EXACT_DEVICE),
        batches=(sampler.sample_batch(settings.batch_size, [step]) for step in range(80)),
        validator=get_task(spec).build_validator(spec, cells, lambda: cells, slice(None)),
        settings=settings,
        max_steps=80,
        state=TrainingState(),
        regressions=[regression, regression],
    )

    common_result, rare_result = state.results
    assert list(state.arrays["best"]) == ["linear.weight", "linear.bias"]
    assert common_result.metrics.average_precision > 0.9
    assert common_result.calibration != rare_result.calibration
    assert common_result.regression.average_precision > 0.8
    assert not any(result.is_regression for result in state.results)


@pytest.mark.parametrize("margin", [0, 8])
def test_tiled_predictor_applies_each_outputs_calibration(spec, monkeypatch, margin):
    monkeypatch.setattr(PointwiseNetwork, "margin", margin)
    network = spec.build_network().requires_grad_(False)
    inputs = build_random_inputs(300, cell_count=3)
    calibrations = [Calibration(1, -3), Calibration(2, 1)]
    predictor = build_predictor(network, calibrations, EXACT_DEVICE, tile_size=64)
    requested_tracks = [(2, 1), (0, 0), (0, 1), (2, 1)]
    arrays = get_first_window(inputs)
    tracks = predict_ensemble_tracks([predictor], arrays, 0, 300, requested_tracks)
    for (cell_index, output_index), actual in zip(requested_tracks, tracks, strict=True):
        logits = network(inputs)[0, cell_index, output_index]
        np.testing.assert_allclose(actual, calibrations[output_index](logits).sigmoid(), atol=1e-6)


def test_saliency_describes_requested_output(spec):
    # The first output reads only the sequence, and the second only the accessibility.
    weights = {"linear.weight": np.float32([[1, 2, 3, 4, 0], [0, 0, 0, 0, 1]])}
    network = spec.build_network(weights, strict=False)
    saliency = compute_saliency(network, Calibration(), build_random_inputs(100), 1, 10, 90)
    assert not saliency.sequence.any()
    assert saliency.accessibility.all()


def test_multi_tf_architecture_has_no_atlas_behavior_by_default(spec):
    architecture = spec.architecture_info
    assert architecture.group_tfs(["A", "B"]) == [("A", "B")]
    assert architecture.build_initial_weights([], spec) == {}
    assert architecture.can_crisscross(tf_count=1)
    assert not architecture.can_crisscross(tf_count=2)
    assert spec.build_network().describe_initial_filter(0) is None


@pytest.mark.parametrize("network_class", [ToyNetwork, "toy_architecture:ToyNetwork"])
@pytest.mark.slow
def test_pickled_spec_registers_architecture_in_another_process(spec, network_class):
    register_architecture(replace(POINTWISE, network_class=network_class))
    script = """
import pickle, sys
from tfscale.training.settings import TrainingSettings
spec = pickle.load(sys.stdin.buffer)
assert spec.build_network().layers[-1].out_channels == 2
assert TrainingSettings(recipe="pointwise").resolved_recipe.name == "pointwise"
"""
    run_python(script, stdin=pickle.dumps(spec))


@pytest.mark.parametrize("name", ["this", "this:Network"])
def test_unknown_architecture_name_is_not_imported(name):
    with pytest.raises(ValueError, match="unknown architecture"):
        NetworkSpec(name)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"name": "atlas"}, "is built in"),
        ({"recipes": {}}, "no 'default' recipe"),
        ({"recipes": {"default": Recipe(name="paper")}}, "different recipes named 'paper'"),
    ],
)
def test_register_architecture_rejects_invalid_declaration(overrides, message):
    with pytest.raises(ValueError, match=message):
        register_architecture(replace(POINTWISE, **overrides))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tag_counts": True}, "tag_counts is always False in leopard"),
        ({"outputs": 2}, "leopard cannot predict 2 TFs"),
        ({"accessibility": False}, "require accessibility"),
    ],
)
def test_network_spec_rejects_unsupported_option(options, message):
    with pytest.raises(ValueError, match=message):
        NetworkSpec.from_architecture("leopard", **options)


def test_registry_settings_sampler_and_tasks_do_not_import_torch():
    script = """
import sys
from tfscale.models.registry import NetworkSpec, get_architectures
from tfscale.training import sampler, settings, tasks
for name in get_architectures():
    tasks.get_task(NetworkSpec.from_architecture(name))
    settings.TrainingSettings(**settings.apply_recipe_defaults({}, name))
assert "torch" not in sys.modules
"""
    run_python(script)


def test_multi_tf_signal_architecture_is_rejected():
    with pytest.raises(ValueError, match="one TF per network"):
        Architecture(
            name="signal", network_class=ToyNetwork, task_name="signal", predicts_multiple_tfs=True
        )
