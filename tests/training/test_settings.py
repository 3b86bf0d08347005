import pytest

from tfscale.config.job_config import JobConfig
from tfscale.training.settings import apply_recipe_defaults


def resolve_leopard_settings(**values):
    return JobConfig(genome="g", network={"architecture": "leopard"}, training=values).training


def test_job_file_overrides_recipe_default():
    assert resolve_leopard_settings(recipe="paper").window == 10_240
    assert resolve_leopard_settings(recipe="paper", window=2048).window == 2048


@pytest.mark.parametrize("worker_count", [1, 2, 4])
def test_paper_recipe_has_twenty_epochs_of_100_000_windows(worker_count):
    settings = resolve_leopard_settings(recipe="paper")
    step_count = settings.compute_step_count(site_count=7, worker_count=worker_count)
    assert step_count * worker_count * settings.get_worker_batch_size(worker_count) == 20 * 100_000


def test_paper_recipe_reduces_learning_rate_after_five_epochs():
    settings = resolve_leopard_settings(recipe="paper")
    compute_factor = settings.resolved_recipe.compute_learning_rate_factor
    actual = [
        settings.learning_rate * compute_factor(step, settings.max_steps, 0.9)
        for step in (0, 4999, 5000)
    ]
    assert actual == pytest.approx([1e-3, 1e-3 / 1.04999, 1e-4 / 1.05])


@pytest.mark.parametrize(
    ("architecture", "recipe_name", "expected"),
    [
        ("leopard", "default", "default"),
        ("leopard", "paper", "paper"),
        ("atlas", "default", "atlas"),
        ("atlas", "atlas", "atlas"),
        ("gnet", "default", "signal"),
        ("bpnet", "paper", "signal-paper"),
        ("bpnet", "signal-paper", "signal-paper"),
    ],
)
def test_recipe_resolves_to_stored_name(architecture, recipe_name, expected):
    assert apply_recipe_defaults({"recipe": recipe_name}, architecture)["recipe"] == expected


def test_recipe_of_another_architecture_is_rejected():
    with pytest.raises(ValueError, match="the recipe signal is not for leopard"):
        apply_recipe_defaults({"recipe": "signal"}, "leopard")


def test_searched_setting_excludes_several_trials():
    values = {"recipe": "paper", "beta1": 0.5}
    assert apply_recipe_defaults(values, "gnet")["trials"] == 1
    with pytest.raises(ValueError, match="each trial draws its own beta1"):
        apply_recipe_defaults(values | {"trials": 2}, "gnet")
