"""The Leopard paper's speed comparison: one output for a window, against one for every base."""

import json
from functools import partial

import torch
from rates import measure_call_rate
from torch import Tensor, nn

from tfscale.genome.bins import DREAM_GRID
from tfscale.models.leopard.network import DOWN_CHANNELS, UP_CHANNELS
from tfscale.models.leopard.unet import UNet

WINDOW_LENGTH = 10_240
CHANNEL_COUNT = 6
# A batch of about this size fits the CPU cache, which suits both networks.
BATCH_SIZE = 12
MIN_SECONDS = 5
HUMAN_GENOME_BASES = 3.1e9
SECONDS_PER_HOUR = 3600


class ManyToOneNetwork(nn.Module):
    """Leopard's encoder, with one dense layer instead of its decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder_blocks = UNet(CHANNEL_COUNT, DOWN_CHANNELS, UP_CHANNELS).down
        encoded_length = WINDOW_LENGTH // 2 ** (len(DOWN_CHANNELS) - 1)
        self.dense = nn.Linear(DOWN_CHANNELS[-1] * encoded_length, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Map features [window, position, channel] to logits [window, 1]."""
        hidden = self.encoder_blocks[0](features[:, None].permute(0, 3, 1, 2))
        for block in self.encoder_blocks[1:]:
            hidden = block(nn.functional.max_pool2d(hidden, (1, 2)))
        return self.dense(hidden.flatten(1))


@torch.inference_mode()
def measure_window_rate(network: nn.Module) -> float:
    """Return the windows that `network` predicts per second."""
    network.eval().to(memory_format=torch.channels_last)
    features = torch.rand(BATCH_SIZE, WINDOW_LENGTH, CHANNEL_COUNT)
    return BATCH_SIZE * measure_call_rate(partial(network, features), MIN_SECONDS)


def main() -> None:
    """Measure both networks, and print their rates and the times for a genome as JSON."""
    unet = UNet(CHANNEL_COUNT, DOWN_CHANNELS, UP_CHANNELS)
    many_to_many_rate = WINDOW_LENGTH * measure_window_rate(unet)
    many_to_one_rate = measure_window_rate(ManyToOneNetwork())
    dream_bin_count = HUMAN_GENOME_BASES / DREAM_GRID.step
    results = {
        "outputs_per_second": {"many_to_many": many_to_many_rate, "many_to_one": many_to_one_rate},
        "hours_for_a_human_genome": {
            "many_to_many": HUMAN_GENOME_BASES / many_to_many_rate / SECONDS_PER_HOUR,
            "many_to_one_for_each_dream_bin": dream_bin_count / many_to_one_rate / SECONDS_PER_HOUR,
            "many_to_one_for_each_base": HUMAN_GENOME_BASES / many_to_one_rate / SECONDS_PER_HOUR,
        },
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
