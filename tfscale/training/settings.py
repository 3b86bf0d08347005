"""The settings in a job file's `training` section, and their resolution against a recipe."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from random import Random
from typing import Any

from tfscale.models.recipe import Recipe
from tfscale.models.registry import get_architectures, get_recipes

MAX_DEFAULT_STEPS = 200_000
MIN_WINDOW_LENGTH = 64
MAX_WINDOW_LENGTH = 1 << 16
# Every other numeric field must be positive.
NON_NEGATIVE_FIELDS = (
    "weight_decay",
    "peak_share",
    "open_share",
    "depth_jitter",
    "accessibility_noise",
    "swapped_share",
    "shift",
    "seed",
)


@dataclass(frozen=True)
class TrainingSettings:
    """The hyperparameters of training. The fields are the keys that docs/job-file.md describes."""

    recipe: str = "default"
    window: int = 1024
    shift: int | None = None
    batch_size: int = 32
    learning_rate: float = 3e-3
    weight_decay: float = 0.5
    beta1: float = 0.9
    beta2: float = 0.999
    peak_share: float = 0.15
    open_share: float = 0.45
    depth_jitter: float = 0.25
    accessibility_noise: float = 0.3
    swapped_share: float = 0.25
    windows_per_site: int = 2
    max_steps: int | None = None
    max_minutes: float | None = None
    validations: int = 20
    patience: int = 8
    checkpoint_minutes: float = 5.0
    seed: int = 0
    members: int = 1
    trials: int = 1
    crisscross: bool = False

    def __post_init__(self) -> None:
        if self.recipe not in get_recipes():
            names = set[str]()
            for architecture in get_architectures().values():
                names.update(architecture.recipes)
            raise ValueError(f"recipe is {self.recipe!r}, but must be {' or '.join(sorted(names))}")
        self._validate_signs()
        self._validate_window()
        for name in ("swapped_share", "beta1", "beta2"):
            value = getattr(self, name)
            if value >= 1:
                raise ValueError(f"{name} is {value}, but must be below 1")
        if self.shift and self.shift >= self.window // 2:
            raise ValueError(f"shift is {self.shift}, but must be below half the window")
        self._validate_trials()
        if self.peak_share + self.open_share > 1:
            raise ValueError(
                f"peak_share ({self.peak_share}) and open_share ({self.open_share}) add up to "
                "more than 1"
            )

    def _validate_signs(self) -> None:
        for name, value in vars(self).items():
            if type(value) not in (int, float):
                continue
            # The negated comparisons also reject NaN.
            if name in NON_NEGATIVE_FIELDS:
                if not value >= 0:
                    raise ValueError(f"{name} is {value}, but must be 0 or more")
            elif not value > 0:
                raise ValueError(f"{name} is {value}, but must be above 0")

    def _validate_window(self) -> None:
        recipe = self.resolved_recipe
        if recipe.required_window is not None:
            if self.window != recipe.required_window:
                raise ValueError(
                    f"window is {self.window}, but {recipe.name} networks read "
                    f"{recipe.required_window} bases"
                )
            return
        is_in_range = MIN_WINDOW_LENGTH <= self.window <= MAX_WINDOW_LENGTH
        if self.window % recipe.window_multiple or not is_in_range:
            raise ValueError(
                f"window is {self.window}, but must be a multiple of {recipe.window_multiple} "
                f"from {MIN_WINDOW_LENGTH} to {MAX_WINDOW_LENGTH}"
            )

    def _validate_trials(self) -> None:
        search_space = self.resolved_recipe.search_space
        combination_count = prod(len(values) for values in search_space.values())
        if self.trials > combination_count:
            message = f"trials is {self.trials}, but this recipe's search has {combination_count}"
            if combination_count == 1:
                message += "; only the GNet paper's recipe has more"
            raise ValueError(message)

    @property
    def resolved_recipe(self) -> Recipe:
        """The recipe that the `recipe` field names."""
        return get_recipes()[self.recipe]

    def get_worker_batch_size(self, worker_count: int) -> int:
        """Return the number of windows in a step of each of `worker_count` workers."""
        if self.resolved_recipe.splits_batch_across_workers:
            return -(-self.batch_size // worker_count)
        return self.batch_size

    def compute_step_count(self, site_count: int, worker_count: int) -> int:
        """Return `max_steps` if it is set, or else the recipe's budget for `site_count` sites."""
        if self.max_steps:
            return self.max_steps
        recipe = self.resolved_recipe
        window_budget = recipe.window_budget_per_site * site_count
        step_count = window_budget // (self.get_worker_batch_size(worker_count) * worker_count)
        return min(max(step_count, recipe.min_steps), MAX_DEFAULT_STEPS)

    def sample_trial_settings(self) -> list[TrainingSettings]:
        """Return each trial's settings. Several trials are distinct draws from the search space."""
        if self.trials == 1:
            return [self]
        search_space = self.resolved_recipe.search_space
        grid: list[dict[str, Any]] = [
            dict(zip(search_space, values, strict=True))
            for values in product(*search_space.values())
        ]
        draws = Random(self.seed).sample(grid, self.trials)
        return [replace(self, **overrides) for overrides in draws]


def apply_recipe_defaults(values: Mapping[str, Any], architecture_name: str) -> dict[str, Any]:
    """Complete a job file's `training` section with the defaults of the recipe that it selects.

    An unknown architecture or recipe is not an error here: `NetworkSpec` and `TrainingSettings`
    report those.

    Args:
        values: The keys that the job file sets, not yet validated.
        architecture_name: The value of `network.architecture`.

    Returns:
        Arguments for `TrainingSettings`, in which `recipe` is the recipe's stored name.

    Raises:
        ValueError: The recipe belongs to another architecture, or `values` sets both `trials`
            and a setting that the trials search.
    """
    values = dict(values)
    recipe_name = str(values.get("recipe", "default"))
    architecture = get_architectures().get(architecture_name)
    recipe = get_recipes().get(recipe_name)
    if architecture and recipe_name in architecture.recipes:
        recipe = architecture.recipes[recipe_name]
        searched_names = recipe.search_space.keys() & values.keys()
        if searched_names:
            if str(values.get("trials", 1)) != "1":
                raise ValueError(
                    f"each trial draws its own {min(searched_names)}, so set either that or trials"
                )
            values["trials"] = 1
    elif architecture and recipe and recipe not in architecture.recipes.values():
        raise ValueError(f"the recipe {recipe_name} is not for {architecture_name} (see --arch)")
    if recipe is None:
        return {**values, "recipe": recipe_name}
    return {**recipe.default_settings, **values, "recipe": recipe.name}
