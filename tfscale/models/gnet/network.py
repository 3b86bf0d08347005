"""GNet (Zhuang et al. 2023) with its ablations, and FCNsignal, from which it was developed.

Tensors are [window, position, channel].
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tfscale.models.base import ModelInputs
from tfscale.models.registry import NetworkSpec
from tfscale.models.signal_network import ChannelsLastConv, SignalNetwork, apply_2d_layer

HIDDEN_CHANNELS = 64
POOL_SIZE = 4
DROPOUT_RATE = 0.2
ELU_ALPHA = 0.1
CPU_CHUNK_WINDOW_COUNT = 8


def _apply_double_normalization(scores: Tensor) -> Tensor:
    """Apply a softmax over axis 1, then L1 normalization over axis 2."""
    weights = scores.softmax(1)
    return weights / (weights.sum(2, keepdim=True) + 1e-9)


class DualExternalAttention(nn.Module):
    """GNet's attention layer, whose keys are the Gram matrix of the input's channels."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.values = nn.Linear(channel_count, channel_count, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.values(x @ _apply_double_normalization(x.mT @ x))


class ExternalAttention(DualExternalAttention):
    """External attention, whose keys are learned."""

    def __init__(self, channel_count: int) -> None:
        super().__init__(channel_count)
        self.keys = nn.Linear(channel_count, channel_count, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.values(_apply_double_normalization(self.keys(x)))


class SelfAttention(nn.Module):
    """Scaled dot-product attention with one head."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.project = nn.Linear(channel_count, 3 * channel_count, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.project(x).chunk(3, -1)
        return nn.functional.scaled_dot_product_attention(queries, keys, values)


ATTENTION_LAYERS: dict[str, Callable[[int], nn.Module]] = {
    "dual_external": DualExternalAttention,
    "external": ExternalAttention,
    "self": SelfAttention,
    "none": nn.Identity,
}


def apply_gate(first: Tensor, second: Tensor, gate_logits: Tensor) -> Tensor:
    """Interpolate from `first` to `second` by the sigmoid of `gate_logits`."""
    return torch.lerp(first, second, gate_logits.sigmoid())


class _FastElu(torch.autograd.Function):
    """ELU without expm1, in which PyTorch's spends a third of the network's time in each pass."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        negative_branch = x.clamp(max=0).exp_().sub_(1).mul_(ELU_ALPHA)
        output = torch.maximum(x, negative_branch, out=negative_branch)
        context.save_for_backward(output)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (output,) = context.saved_tensors
        return torch.ops.aten.elu_backward(
            gradient, alpha=ELU_ALPHA, scale=1, input_scale=1, is_result=True, self_or_result=output
        )


apply_elu: Callable[[Tensor], Tensor] = _FastElu.apply


def apply_max_pool(x: Tensor) -> Tensor:
    """Take the maximum of every POOL_SIZE positions, dropping any remainder."""
    if x.requires_grad:
        return apply_2d_layer(partial(nn.functional.max_pool2d, kernel_size=(1, POOL_SIZE)), x)
    # Unlike max_pool2d, amax stores no indices.
    pooled_length = x.shape[1] // POOL_SIZE
    return x[:, : pooled_length * POOL_SIZE].unflatten(1, (-1, POOL_SIZE)).amax(2)


def apply_in_chunks(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply `function` to `x`, on a CPU in chunks of windows that fit in the cache."""
    if not x.is_cpu:
        return function(x)
    return torch.cat([function(chunk) for chunk in x.split(CPU_CHUNK_WINDOW_COUNT)])


def interpolate_to_length(x: Tensor, length: int) -> Tensor:
    """Resize `x` to `length` positions by linear interpolation."""
    return apply_2d_layer(partial(nn.functional.interpolate, size=(1, length), mode="bilinear"), x)


class DecoderBlock(nn.Module):
    """Batch norm, ReLU, then convolution."""

    def __init__(self, out_channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(HIDDEN_CHANNELS)
        self.activation = nn.ReLU(inplace=True)
        self.conv = ChannelsLastConv(
            HIDDEN_CHANNELS, out_channels, kernel_size=3, is_padded=True, bias=False
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(apply_2d_layer(lambda image: self.activation(self.norm(image)), x))


class GNet(SignalNetwork):
    """A convolutional encoder and decoder around a bidirectional GRU and an attention layer.

    If `spec.gates` is false, each gate of the encoder is replaced by its convolution's output.
    """

    uses_padded_convolutions = True
    flips_reverse_gru_output = True
    stored_names = {"forward_gru": "onward", "reverse_gru": "backward", "decoder_blocks": "blends"}

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        first_channel_count = 2 * HIDDEN_CHANNELS if spec.gates else HIDDEN_CHANNELS
        is_padded = self.uses_padded_convolutions
        self.first = ChannelsLastConv(
            self.input_channel_count, first_channel_count, kernel_size=16, is_padded=False
        )
        self.second = ChannelsLastConv(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 5, is_padded)
        self.third = ChannelsLastConv(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 3, is_padded)
        self.forward_gru = nn.GRU(HIDDEN_CHANNELS, HIDDEN_CHANNELS, batch_first=True)
        self.reverse_gru = nn.GRU(HIDDEN_CHANNELS, HIDDEN_CHANNELS, batch_first=True)
        self.attention = ATTENTION_LAYERS[spec.attention](HIDDEN_CHANNELS)
        self.dropout = nn.Dropout(DROPOUT_RATE)
        self.decoder_blocks = nn.ModuleList(DecoderBlock(HIDDEN_CHANNELS) for _ in range(3))
        self.head = DecoderBlock(1)

    def compute_logits(self, features: Tensor, inputs: ModelInputs) -> Tensor:
        skips = self._encode_features(features.squeeze(1))
        x = skips[-1].mean(1, keepdim=True)
        for block in self.decoder_blocks:
            skip = skips.pop()
            x = block(interpolate_to_length(x, skip.shape[1]) + skip)
        signal = self._apply_head(x, length=features.shape[2])
        return signal[:, None, None, :, 0].float()

    def _encode_features(self, features: Tensor) -> list[Tensor]:
        """Return the encoder's output at each resolution, finest first."""
        skips = [self.dropout(self._apply_first_block(features))]
        for conv in (self.second, self.third):
            x = apply_elu(conv(skips[-1]))
            convolution_dtype = x.dtype
            if self.spec.gates:
                x = apply_gate(skips[-1], x, x)
            skips.append(self.dropout(apply_max_pool(x)))
        with torch.autocast(features.device.type, enabled=False):
            skips[-1] = self._apply_bottleneck(skips[-1].float()).to(convolution_dtype)
        return skips

    def _apply_first_block(self, features: Tensor) -> Tensor:
        """Apply the first convolution, ELU, gate and pooling.

        POOL_SIZE positions are folded into the channels, as a convolution of few channels is slow.
        """
        assert self.first.bias is not None
        weights = self.first.weight.split(HIDDEN_CHANNELS)
        biases = self.first.bias.split(HIDDEN_CHANNELS)
        convolutions = [
            _fold_convolution(weight, bias) for weight, bias in zip(weights, biases, strict=True)
        ]

        def apply_block(chunk: Tensor) -> Tensor:
            branches = [
                apply_elu(apply_2d_layer(convolve, chunk).reshape(len(chunk), -1, HIDDEN_CHANNELS))
                for convolve in convolutions
            ]
            x = branches[0]
            if self.spec.gates:
                x = apply_gate(x, branches[1], x)
            return apply_max_pool(x)

        cropped = features[:, : features.shape[1] // POOL_SIZE * POOL_SIZE]
        folded = cropped.reshape(len(cropped), -1, POOL_SIZE * self.input_channel_count)
        return apply_in_chunks(apply_block, folded)

    def _apply_bottleneck(self, x: Tensor) -> Tensor:
        """Apply the two GRUs and the attention layer."""
        forward_output = self.forward_gru(x)[0]
        reverse_output = self.reverse_gru(x.flip(1))[0]
        if self.flips_reverse_gru_output:
            reverse_output = reverse_output.flip(1)
        if self.spec.gates:
            x = apply_gate(reverse_output, forward_output, forward_output)
        else:
            x = forward_output + reverse_output
        if self.spec.attention == "none":
            return x
        return self.dropout(self.attention(x))

    def _apply_head(self, x: Tensor, length: int) -> Tensor:
        """Resize `x` to `length` positions, and apply the last decoder block."""
        if self.training:
            return self.head(interpolate_to_length(x, length))

        def resize_and_convolve(chunk: Tensor) -> Tensor:
            resized = interpolate_to_length(chunk, length)
            return self.head.conv(apply_2d_layer(self.head.activation, resized))

        # In evaluation mode the batch norm is affine, so it can precede the interpolation.
        return apply_in_chunks(resize_and_convolve, apply_2d_layer(self.head.norm, x))


def _fold_convolution(weight: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the same convolution for tensors with POOL_SIZE positions folded into the channels."""
    shifted_weights = torch.cat(
        [nn.functional.pad(weight, (shift, POOL_SIZE - shift)) for shift in range(POOL_SIZE)]
    )
    # [output position and channel, input position and channel, 1, tap]
    folded = shifted_weights.unflatten(3, (-1, POOL_SIZE)).permute(0, 4, 1, 2, 3).flatten(1, 2)
    folded = folded.contiguous(memory_format=torch.channels_last)
    return partial(nn.functional.conv2d, weight=folded, bias=bias.repeat(POOL_SIZE))


class FcnSignal(GNet):
    """FCNsignal. As in its authors' code, the reverse GRU's output is added in reverse order."""

    uses_padded_convolutions = False
    flips_reverse_gru_output = False
