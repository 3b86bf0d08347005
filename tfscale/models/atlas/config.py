"""The declaration and the training recipe of the atlas. It does not import PyTorch."""

from tfscale.models.atlas.regression import (
    build_atlas_weights,
    reset_atlas_outputs,
    select_shared_atlas_weights,
)
from tfscale.models.recipe import Recipe
from tfscale.models.registry import Architecture

# The network is strand-symmetric by construction, and too small to overfit the sequence.
ATLAS_RECIPE = Recipe(
    name="atlas",
    default_settings={
        "learning_rate": 0.015,
        "weight_decay": 0.5,
        "peak_share": 0.25,
        "open_share": 0.5,
        "swapped_share": 0,
        "windows_per_site": 1,
        "validations": 5,
    },
    window_multiple=64,
    peak_exponent=0.5,
    window_budget_per_site=16,
    min_steps=1_500,
    prefers_cut_sites=True,
)

ARCHITECTURES = (
    Architecture(
        name="atlas",
        network_class="tfscale.models.atlas.network:Atlas",
        predictor_class="tfscale.inference.atlas:AtlasPredictor",
        recipes={"default": ATLAS_RECIPE},
        fixed_options={"accessibility": True, "log_accessibility": True},
        relative_cost=0.06,
        predicts_multiple_tfs=True,
        supports_crisscross=False,
        uses_initial_motifs=True,
        build_initial_weights=build_atlas_weights,
        reset_outputs=reset_atlas_outputs,
        select_shared_weights=select_shared_atlas_weights,
    ),
)
