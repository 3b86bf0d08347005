"""The options and recipes that the subclasses of `SignalNetwork` share, without PyTorch."""

from collections.abc import Mapping
from typing import Any

from tfscale.genome.signal_windows import SIGNAL_WINDOW_LENGTH
from tfscale.models.recipe import Recipe
from tfscale.models.registry import Architecture

SIGNAL_RECIPE = Recipe(
    name="signal",
    default_settings={
        "window": SIGNAL_WINDOW_LENGTH,
        "shift": 160,
        "learning_rate": 6e-3,
        "weight_decay": 0.3,
        "peak_share": 0.2,
        "open_share": 0.6,
        "windows_per_site": 1,
        "swapped_share": 0.4,
        "patience": 20,
    },
    network_options={"centred_features": True, "both_strands": True},
    required_window=SIGNAL_WINDOW_LENGTH,
    batch_norm_batch_count=8,
)


def compute_gnet_paper_factor(step: int, max_steps: int, progress_fraction: float) -> float:
    """Multiply the rate by 0.9 after every ten epochs of fifty."""
    return 0.9 ** (5 * step // max_steps)


# Fifteen trials of fifty epochs over fixed windows, half of them at peaks, with no augmentation.
GNET_PAPER_RECIPE = Recipe(
    name="signal-paper",
    default_settings={
        "window": SIGNAL_WINDOW_LENGTH,
        "shift": 0,
        "batch_size": 500,
        "learning_rate": 1e-3,
        "weight_decay": 0,
        "peak_share": 0.5,
        "open_share": 0.5,
        "swapped_share": 0,
        "windows_per_site": 1,
        "validations": 50,
        "patience": 50,
        "trials": 15,
    },
    search_space={
        "learning_rate": (1e-3, 1e-4),
        "beta1": (0.9, 0.99, 0.999),
        "beta2": (0.9, 0.99, 0.999),
        "weight_decay": (0, 1e-3),
    },
    compute_learning_rate_factor=compute_gnet_paper_factor,
    augmentations=(),
    required_window=SIGNAL_WINDOW_LENGTH,
    window_budget_per_site=2 * 50,
    min_steps=50,
    decoupled_weight_decay=False,
    ema_horizon_fraction=0,
    splits_batch_across_workers=True,
    uses_paper_split=True,
    uses_fixed_windows=True,
)


def build_signal_architecture(
    name: str, network_class: str, relative_cost: float, options: Mapping[str, Any] | None = None
) -> Architecture:
    """Declare a `SignalNetwork` subclass. The arguments are fields of `Architecture`."""
    return Architecture(
        name=name,
        network_class=network_class,
        predictor_class="tfscale.inference.sliding_window:SlidingWindowPredictor",
        task_name="signal",
        recipes={"default": SIGNAL_RECIPE, "paper": GNET_PAPER_RECIPE},
        options=options or {},
        fixed_options={
            "accessibility": False,
            "difference_channel": False,
            "log_accessibility": False,
        },
        fixed_window_length=SIGNAL_WINDOW_LENGTH,
        relative_cost=relative_cost,
    )
