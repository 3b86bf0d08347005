"""A multi-TF architecture in one module. docs/architecture.md shows the same code."""

import torch
from torch import nn

from tfscale.models.base import Network
from tfscale.models.registry import Architecture


class ToyNetwork(Network):
    margin = 32
    alignment = 32

    def __init__(self, spec):
        super().__init__(spec)
        self.layers = nn.Sequential(
            nn.Conv1d(5, 16, 13, padding="same"),
            nn.ReLU(),
            nn.Conv1d(16, spec.outputs, 41, padding="same"),
        )

    def compute_features(self, inputs, dtype):
        # Base code 0 is N, and 1 to 4 are A, C, G and T.
        bases = nn.functional.one_hot(inputs.sequence.long(), 5)[..., 1:]
        bases = bases[:, None].expand(-1, inputs.cell_count, -1, -1)
        accessibility = inputs.accessibility.float().log1p()[..., None]
        return torch.cat([bases, accessibility], dim=-1).to(dtype)

    def compute_logits(self, features, inputs):
        logits = self.layers(features.flatten(0, 1).mT)
        return logits.unflatten(0, features.shape[:2]).float()


TOY_ARCHITECTURE = Architecture(
    name="toy",
    network_class=ToyNetwork,
    fixed_options={"accessibility": True, "difference_channel": False},
    predicts_multiple_tfs=True,
)
