"""Training recipes, as data that an architecture declares and that `tfscale.training` applies."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

WARMUP_FRACTION = 0.03

# Maps (step, max_steps, progress_fraction) to a factor of the learning rate.
type LearningRateSchedule = Callable[[int, int, float], float]


class Augmentation(Enum):
    """A random transformation of a training batch."""

    # Reverse-complement half of the windows.
    REVERSE_COMPLEMENT = auto()
    # Scale each window's accessibility by a log-normal factor (`training.depth_jitter`).
    DEPTH_JITTER = auto()
    # Scale each window's accessibility by a uniform factor, retaining the difference channel.
    UNIFORM_SCALING = auto()
    # Multiply accessibility by smooth noise (`training.accessibility_noise`).
    ACCESSIBILITY_NOISE = auto()
    # Shuffle blocks of unbound sequence among the windows (`training.swapped_share`).
    BACKGROUND_SHUFFLE = auto()


def compute_cosine_factor(step: int, max_steps: int, progress_fraction: float) -> float:
    """Warm up linearly, then decay along a cosine to 0 at the step limit or the time limit."""
    warmup_factor = min(progress_fraction / WARMUP_FRACTION + 0.1, 1)
    return warmup_factor * (1 + math.cos(math.pi * progress_fraction)) / 2


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Default training settings, and the parts of training that are not settings.

    Attributes:
        name: The value of `training.recipe` that a model card stores. It is unique.
        default_settings: Overrides of the defaults of `TrainingSettings`.
        search_space: For each searched setting, the values from which a trial draws.
        network_options: The `NetworkSpec` options that the recipe implies.
        compute_learning_rate_factor: The learning rate schedule.
        augmentations: The transformations of each batch, in order.
        window_multiple: `training.window` must be a multiple of this.
        required_window: The only valid `training.window`, if there is only one.
        peak_exponent: Each TF and cell is sampled in proportion to this power of its bound bases.
        window_budget_per_site: The number of windows per site that sets the default step count.
        min_steps: The lower bound of the default step count.
        batch_norm_batch_count: The number of batches on which the batch norm statistics of the
            averaged network are recomputed before a validation.
        decoupled_weight_decay: Whether weight decay is AdamW's, or else an L2 penalty.
        ema_horizon_fraction: The weight average spans about this fraction of the steps so far.
        splits_batch_across_workers: Whether `training.batch_size` is the total over all workers,
            so that an epoch is the same on any cluster.
        uses_paper_split: Whether the default split of the genome is the publication's.
        uses_fixed_windows: Whether training uses only the GNet paper's fixed windows, which can
            be split at random.
        prefers_cut_sites: Whether `reads.count` defaults to cut sites for a model whose
            accessibility all comes from reads.
    """

    name: str
    default_settings: Mapping[str, float] = field(default_factory=dict)
    search_space: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    network_options: Mapping[str, bool] = field(default_factory=dict)
    compute_learning_rate_factor: LearningRateSchedule = compute_cosine_factor
    augmentations: tuple[Augmentation, ...] = (
        Augmentation.REVERSE_COMPLEMENT,
        Augmentation.DEPTH_JITTER,
        Augmentation.ACCESSIBILITY_NOISE,
        Augmentation.BACKGROUND_SHUFFLE,
    )
    window_multiple: int = 32
    required_window: int | None = None
    peak_exponent: float = 1.0
    window_budget_per_site: int = 160
    min_steps: int = 2_000
    batch_norm_batch_count: int = 0
    decoupled_weight_decay: bool = True
    ema_horizon_fraction: float = 0.1
    splits_batch_across_workers: bool = False
    uses_paper_split: bool = False
    uses_fixed_windows: bool = False
    prefers_cut_sites: bool = False


DEFAULT_RECIPE = Recipe(name="default", prefers_cut_sites=True)
