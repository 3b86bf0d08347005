"""A one-dimensional U-Net, in the form in which it is trained.

Tensors are [window, channel, 1, position] in channels-last layout, because the fast
convolutions of oneDNN and cuDNN are two-dimensional.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

KERNEL_SIZE = 7
# Binding is rare, and learning that from a bias of 0 would take hundreds of steps.
INITIAL_LOGIT = -3.0


class ConvBlock(nn.Module):
    """Convolution, ReLU, then batch norm, which is Leopard's order."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels, out_channels, (1, KERNEL_SIZE), padding=(0, KERNEL_SIZE // 2)
        )
        self.activation = nn.ReLU(inplace=True)
        self.norm = nn.BatchNorm2d(out_channels, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.activation(self.conv(x)))


class DoubleConvBlock(nn.Module):
    """Two `ConvBlock`s in sequence."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first = ConvBlock(in_channels, out_channels)
        self.second = ConvBlock(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x))


class UpBlock(nn.Module):
    """Doubles the length, concatenates the skip connection, and applies a `DoubleConvBlock`."""

    def __init__(self, in_channels: int, skip_channels: int, out_channels: int) -> None:
        super().__init__()
        self.upsample = nn.ConvTranspose2d(in_channels, out_channels, (1, 2), stride=(1, 2))
        self.block = DoubleConvBlock(out_channels + skip_channels, out_channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.block(torch.cat([self.upsample(x), skip], 1))


class UNet(nn.Module):
    """A U-Net with one output channel.

    Args:
        in_channels: The number of input features.
        down_channels: The output channels of each encoder block, finest first.
        up_channels: The output channels of each decoder block, coarsest first.
    """

    def __init__(
        self, in_channels: int, down_channels: Sequence[int], up_channels: Sequence[int]
    ) -> None:
        super().__init__()
        self.down_blocks = [
            DoubleConvBlock(block_inputs, block_outputs)
            for block_inputs, block_outputs in pairwise([in_channels, *down_channels])
        ]
        up_channel_pairs = pairwise([down_channels[-1], *up_channels])
        skip_channels = down_channels[-2::-1]
        self.up_blocks = [
            UpBlock(block_inputs, skip_inputs, block_outputs)
            for (block_inputs, block_outputs), skip_inputs in zip(
                up_channel_pairs, skip_channels, strict=True
            )
        ]
        # These register the blocks. The plain lists retain their types.
        self.down = nn.ModuleList(self.down_blocks)
        self.up = nn.ModuleList(self.up_blocks)
        self.head = nn.Conv2d(up_channels[-1], 1, 1)
        self.head.bias = nn.Parameter(torch.tensor([INITIAL_LOGIT]))

    @torch.no_grad()
    def pad_channels(self, channel_multiple: int) -> UNet:
        """Return an equivalent U-Net whose channels are zero-padded to `channel_multiple`."""

        def round_up(channel_count: int) -> int:
            return channel_count + -channel_count % channel_multiple

        padded_unet = UNet(
            in_channels=round_up(self.down_blocks[0].first.conv.in_channels),
            down_channels=[round_up(block.second.conv.out_channels) for block in self.down_blocks],
            up_channels=[round_up(block.upsample.out_channels) for block in self.up_blocks],
        ).to(self.head.weight.device)
        state = self.state_dict()
        for index, up_block in enumerate(self.up_blocks):
            # The skip connection's channels follow the upsampled channels and their padding.
            weight = up_block.block.first.conv.weight
            upsampled_count = up_block.upsample.out_channels
            padding_count = -upsampled_count % channel_multiple
            padding = weight.new_zeros(len(weight), padding_count, 1, KERNEL_SIZE)
            state[f"up.{index}.block.first.conv.weight"] = torch.cat(
                [weight[:, :upsampled_count], padding, weight[:, upsampled_count:]], 1
            )
        for name, tensor in padded_unet.state_dict().items():
            unpadded_region = tuple(slice(size) for size in state[name].shape)
            tensor.zero_()
            tensor[unpadded_region] = state[name]
        return padded_unet

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [window, position, channel] to logits [window, 1, position]."""
        x = self.down_blocks[0](features[:, None].permute(0, 3, 1, 2))
        skips = []
        for down_block in self.down_blocks[1:]:
            skips.append(x)
            x = down_block(nn.functional.max_pool2d(x, (1, 2)))
        for up_block in self.up_blocks:
            x = up_block(x, skips.pop())
        logits: Tensor = self.head(x)
        return logits[:, :, 0]
