"""The declarations and the training recipes of Leopard. It does not import PyTorch."""

from tfscale.genome.bins import DREAM_GRID
from tfscale.models.recipe import DEFAULT_RECIPE, Augmentation, Recipe
from tfscale.models.registry import Architecture


def compute_leopard_paper_factor(step: int, max_steps: int, progress_fraction: float) -> float:
    """Use the full rate for five epochs of twenty. A time limit only truncates the schedule."""
    epoch_factor = 1 if step < max_steps / 4 else 0.1
    return epoch_factor / (1 + 1e-5 * step)


# Li and Guan's: twenty epochs of 100,000 uniformly sampled windows.
LEOPARD_PAPER_RECIPE = Recipe(
    name="paper",
    default_settings={
        "window": 10_240,
        "batch_size": 100,
        "learning_rate": 1e-3,
        "weight_decay": 0,
        "peak_share": 0,
        "open_share": 0,
        "accessibility_noise": 0,
        "swapped_share": 0,
        "windows_per_site": 1,
        "max_steps": 20_000,
        "patience": 20,
    },
    network_options={"log_accessibility": False},
    compute_learning_rate_factor=compute_leopard_paper_factor,
    augmentations=(Augmentation.UNIFORM_SCALING,),
    ema_horizon_fraction=0,
    splits_batch_across_workers=True,
    uses_paper_split=True,
)
LEOPARD_RECIPES = {"default": DEFAULT_RECIPE, "paper": LEOPARD_PAPER_RECIPE}

ARCHITECTURES = (
    Architecture(
        name="leopard",
        network_class="tfscale.models.leopard.network:Leopard",
        recipes=LEOPARD_RECIPES,
    ),
    Architecture(
        name="leopard-200bp",
        network_class="tfscale.models.leopard.network:Leopard200bp",
        recipes=LEOPARD_RECIPES,
        options={"tag_counts": False},
        bins=DREAM_GRID,
    ),
)
