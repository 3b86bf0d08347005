"""Applies the augmentations that a recipe lists to a training batch."""

import numpy as np

from tfscale.models.recipe import Augmentation
from tfscale.training.batches import WindowBatch
from tfscale.training.settings import TrainingSettings

# The Leopard paper's range of scale factors.
UNIFORM_SCALING_RANGE = (0.9, 1.15)


def augment_batch(batch: WindowBatch, settings: TrainingSettings, rng: np.random.Generator) -> None:
    """Apply the augmentations of the recipe in `settings` to `batch`, in place."""
    window_count = len(batch.sequence)
    for augmentation in settings.resolved_recipe.augmentations:
        match augmentation:
            case Augmentation.REVERSE_COMPLEMENT:
                batch.reverse_complement(rng.random(window_count) < 0.5)
            case Augmentation.DEPTH_JITTER:
                batch.scale_accessibility(rng.lognormal(0, settings.depth_jitter, window_count))
            case Augmentation.UNIFORM_SCALING:
                factors = rng.uniform(*UNIFORM_SCALING_RANGE, window_count)
                batch.scale_accessibility(factors, keep_difference=True)
            case Augmentation.ACCESSIBILITY_NOISE:
                batch.add_multiplicative_noise(settings.accessibility_noise, rng)
            case Augmentation.BACKGROUND_SHUFFLE:
                batch.shuffle_background_blocks(settings.swapped_share, rng)
