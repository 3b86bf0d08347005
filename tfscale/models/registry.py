"""The registry of architectures, and the specification of one network.

Importing this module does not import PyTorch. To add an architecture, subclass `Network` and call
`register_architecture`. A built-in one is instead declared in its package's `config` module.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any, Literal, Self

import numpy as np

from tfscale.genome.bins import SINGLE_BASE_GRID, BinGrid
from tfscale.models.recipe import DEFAULT_RECIPE, Recipe
from tfscale.models.regression import RegressionParameters

# Each has a `config` module that defines ARCHITECTURES.
BUILTIN_PACKAGES = ("atlas", "leopard", "gnet", "bpnet")
# The number of one network's TFs that are processed together. It bounds a worker's memory.
TF_BATCH_SIZE = 16
# These options have these values in an architecture whose `options` does not list them.
OPT_IN_OPTIONS = {"tag_counts": False, "attention": "none", "gates": False, "features": "one_hot"}

AttentionType = Literal["dual_external", "external", "self", "none"]
FeatureSet = Literal["all", "one_hot"]
TaskName = Literal["binding", "signal"]
# Arrays by stored weight name.
type Weights = dict[str, np.ndarray]
type InitialWeightsHook = Callable[[Sequence[RegressionParameters], NetworkSpec], Weights]
type ResetOutputsHook = Callable[[Weights, Weights, np.ndarray], Weights]


def _build_no_weights(regressions: Sequence[RegressionParameters], spec: NetworkSpec) -> Weights:
    return {}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """What the rest of tfscale needs to know about a kind of network, without PyTorch.

    Attributes:
        name: The value of `network.architecture`.
        network_class: The `Network` subclass, or its import path as "module:Class".
        predictor_class: The class that implements `Predictor`, or its import path.
        task_name: What the network predicts. See `tfscale.training.tasks`.
        recipes: The recipes, by the value of `training.recipe` in a job file. One is "default".
        options: The defaults of the `NetworkSpec` options that the network reads.
        fixed_options: The `NetworkSpec` options that have only one valid value.
        bins: The output at a base describes a bin of this grid's size, centered on that base.
        fixed_window_length: The only input length that the network accepts, if there is only
            one. The predictor must then implement `WindowPredictor`.
        relative_cost: The time to predict one base, where Leopard's is 1.
        predicts_multiple_tfs: Whether one network has an output for every TF.
        supports_crisscross: Whether `training.crisscross` is valid for a network of one TF.
        uses_initial_motifs: Whether a TF's known motif initializes one of the network's filters.
        build_initial_weights: Maps each output's regression and the spec to the weights that do
            not start at random.
        reset_outputs: Maps (trained weights, initial weights, output mask) to weights in which
            the masked outputs are the initial ones. Set it only if the initial weights compute
            the regressions: a TF that validates worse than its regression is then reset.
        select_shared_weights: Selects the weights from which a network for further TFs starts.
            If it is None, `train --from` is not supported.
    """

    name: str
    network_class: type | str
    predictor_class: type | str = "tfscale.inference.tiled:TiledPredictor"
    task_name: TaskName = "binding"
    recipes: Mapping[str, Recipe] = field(default_factory=lambda: {"default": DEFAULT_RECIPE})
    options: Mapping[str, Any] = field(default_factory=dict)
    fixed_options: Mapping[str, Any] = field(default_factory=dict)
    bins: BinGrid = SINGLE_BASE_GRID
    fixed_window_length: int | None = None
    relative_cost: float = 1
    predicts_multiple_tfs: bool = False
    supports_crisscross: bool = True
    uses_initial_motifs: bool = False
    build_initial_weights: InitialWeightsHook = _build_no_weights
    reset_outputs: ResetOutputsHook | None = None
    select_shared_weights: Callable[[Weights], Weights] | None = None

    def __post_init__(self) -> None:
        if "default" not in self.recipes:
            raise ValueError(f"architecture {self.name!r} has no 'default' recipe")
        if self.predicts_multiple_tfs and self.task_name == "signal":
            raise ValueError(f"architecture {self.name!r}: the signal task has one TF per network")

    def group_tfs(self, tfs: Sequence[str]) -> list[tuple[str, ...]]:
        """Partition `tfs` into the groups that one network each predicts."""
        if self.predicts_multiple_tfs:
            return [tuple(tfs)]
        return [(tf,) for tf in tfs]

    def can_crisscross(self, tf_count: int) -> bool:
        """Return whether a network of `tf_count` TFs can be trained with a crisscross."""
        # The folds are made of one TF's training cells.
        return self.supports_crisscross and tf_count == 1


@cache
def _get_builtin_architectures() -> dict[str, Architecture]:
    architectures: dict[str, Architecture] = {}
    for package in BUILTIN_PACKAGES:
        for architecture in resolve_name(f"tfscale.models.{package}.config:ARCHITECTURES"):
            if architecture.name in architectures:
                raise ValueError(f"two built-in architectures are named {architecture.name!r}")
            for other in architectures.values():
                _require_distinct_recipe_names(architecture, other)
            architectures[architecture.name] = architecture
    return architectures


_registered_architectures: dict[str, Architecture] = {}


def get_architectures() -> dict[str, Architecture]:
    """Return the built-in and the registered architectures, by name."""
    return _get_builtin_architectures() | _registered_architectures


def get_architecture(name: str) -> Architecture:
    """Return the architecture called `name`, or raise ValueError. `name` is never imported."""
    architectures = get_architectures()
    if name not in architectures:
        raise ValueError(f"unknown architecture {name!r} (known: {', '.join(architectures)})")
    return architectures[name]


def get_recipes() -> dict[str, Recipe]:
    """Return the recipes of all architectures, by stored name."""
    recipes = {}
    for architecture in get_architectures().values():
        for recipe in architecture.recipes.values():
            recipes[recipe.name] = recipe
    return recipes


def register_architecture(architecture: Architecture) -> None:
    """Add `architecture`, replacing any that was registered under the same name.

    Raises:
        ValueError: Its name is a built-in architecture's, or another architecture has a different
            recipe with the same stored name as one of its own.
    """
    name = architecture.name
    if name in _get_builtin_architectures():
        raise ValueError(f"architecture {name!r} is built in and cannot be replaced")
    for other in get_architectures().values():
        if other.name != name:
            _require_distinct_recipe_names(architecture, other)
    _registered_architectures[name] = architecture


def _require_distinct_recipe_names(architecture: Architecture, other: Architecture) -> None:
    other_recipes = {recipe.name: recipe for recipe in other.recipes.values()}
    for recipe in architecture.recipes.values():
        if other_recipes.get(recipe.name, recipe) != recipe:
            raise ValueError(
                f"architectures {architecture.name!r} and {other.name!r} have different recipes "
                f"named {recipe.name!r}"
            )


def unregister_architecture(name: str) -> None:
    """Remove the architecture that `register_architecture` added under `name`."""
    del _registered_architectures[name]


def resolve_class(class_or_path: type | str) -> Any:
    """Return the class itself, or import it from a path of the form "module:Class"."""
    if isinstance(class_or_path, str):
        return resolve_name(class_or_path)
    return class_or_path


@dataclass(frozen=True)
class NetworkSpec:
    """An architecture's name and options. The field names are keys of the model card.

    Attributes:
        architecture: The name of a built-in or registered architecture.
        log_accessibility: Whether the network reads log(1 + accessibility).
        difference_channel: Whether it also reads the average accessibility over cells.
        accessibility: Whether it reads accessibility, or else only sequence.
        tag_counts: Whether it reads the counts of 5' read ends.
        attention: GNet's attention layer.
        gates: Whether GNet has gates.
        features: Whether GNet reads all eight base features, or only the one-hot ones.
        outputs: The number of TFs.
        centred_features: Whether the mean of each base feature is subtracted.
        both_strands: Whether a prediction is the mean over the two strands.
    """

    architecture: str = "leopard"
    log_accessibility: bool = True
    difference_channel: bool = True
    accessibility: bool = True
    tag_counts: bool = False
    attention: AttentionType = "none"
    gates: bool = False
    features: FeatureSet = "one_hot"
    outputs: int = 1
    centred_features: bool = False
    both_strands: bool = False

    @classmethod
    def from_architecture(cls, architecture: str, **options: Any) -> NetworkSpec:
        """Create a spec with the defaults of `architecture`, overridden by `options`."""
        definition = get_architecture(architecture)
        return cls(architecture, **{**definition.options, **definition.fixed_options, **options})

    def __post_init__(self) -> None:
        architecture = self.architecture_info
        fixed_options = {
            name: value
            for name, value in OPT_IN_OPTIONS.items()
            if name not in architecture.options
        }
        for name, value in {**fixed_options, **architecture.fixed_options}.items():
            if getattr(self, name) != value:
                raise ValueError(f"{name} is always {value} in {self.architecture}")
        if self.outputs < 1 or (self.outputs > 1 and not architecture.predicts_multiple_tfs):
            raise ValueError(f"{self.architecture} cannot predict {self.outputs} TFs")
        if (self.difference_channel or self.tag_counts) and not self.accessibility:
            raise ValueError("difference_channel and tag_counts require accessibility to be true")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a registered architecture with the spec, so that a worker process has it too."""
        architecture = _registered_architectures.get(self.architecture)
        return _unpickle_network_spec, (architecture, asdict(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @property
    def architecture_info(self) -> Architecture:
        """The architecture that the `architecture` field names."""
        return get_architecture(self.architecture)

    @property
    def bins(self) -> BinGrid:
        """The bins that the network's outputs describe."""
        return self.architecture_info.bins

    # The next two results are untyped because `Network` imports this module.
    def get_network_class(self) -> Any:
        """Import and return the architecture's `Network` subclass."""
        return resolve_class(self.architecture_info.network_class)

    def build_network(
        self, weights: Mapping[str, np.ndarray] | None = None, strict: bool = True
    ) -> Any:
        """Create the `Network`, and pass any `weights` to `Network.load_weights`."""
        network = self.get_network_class()(self)
        if weights is not None:
            network.load_weights(weights, strict=strict)
        return network


def _unpickle_network_spec(
    architecture: Architecture | None, field_values: dict[str, Any]
) -> NetworkSpec:
    if architecture is not None:
        _registered_architectures[architecture.name] = architecture
    return NetworkSpec(**field_values)
