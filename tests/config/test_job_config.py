from dataclasses import replace

import pydantic
import pytest
from helpers import REPOSITORY_ROOT

from tfscale.config.job_config import JobConfig
from tfscale.config.job_file import read_job_config
from tfscale.models.recipe import DEFAULT_RECIPE
from tfscale.models.registry import Architecture, register_architecture, unregister_architecture


@pytest.fixture
def registered_architecture():
    recipe = replace(DEFAULT_RECIPE, name="custom-recipe", default_settings={"batch_size": 7})
    architecture = Architecture(
        name="custom", network_class="unused:Network", recipes={"default": recipe}
    )
    register_architecture(architecture)
    yield architecture
    unregister_architecture(architecture.name)


def test_manual_documents_every_key():
    manual = (REPOSITORY_ROOT / "docs/job-file.md").read_text()
    settings = JobConfig(genome="g", samples="s").model_dump()
    for name, value in settings.items():
        keys = [name]
        if isinstance(value, dict):
            keys = [f"{name}.{nested_name}" for nested_name in value]
        for key in keys:
            assert f"| `{key}` |" in manual


def test_job_file_accepts_registered_architecture_and_uses_its_recipe(
    tmp_path, registered_architecture
):
    path = tmp_path / "job.yaml"
    path.write_text("genome: g.fa\nnetwork: {architecture: custom}\ntraining: {seed: 3}\n")
    config = read_job_config(str(path))
    assert config.network.architecture == registered_architecture.name
    assert config.training.recipe == "custom-recipe"
    assert config.training.batch_size == 7
    assert config.training.seed == 3
    assert JobConfig.model_validate_json(config.model_dump_json()) == config


def test_recipe_of_another_architecture_is_rejected():
    with pytest.raises(pydantic.ValidationError, match="not for gnet"):
        JobConfig(genome="g", network={"architecture": "gnet"}, training={"recipe": "atlas"})
