"""The U-Net in a form for inference, which computes the same function in fewer passes over memory.

- Nothing is padded, so each batch norm folds exactly into the layer after it.
- A convolution can compute two adjacent positions at once, as twice the channels. That fills the
  vector registers, which 21 or 33 channels do not, and the result has the same memory layout.
- Max pooling is one maximum of two shifted views; the next convolution skips every other row.
- A transposed convolution and the convolution after it are one linear map on the coarse rows. The
  skip connection is added to its result, so nothing is upsampled or concatenated.

Tensors are [position, channel], and a row is one position.
"""

from __future__ import annotations

import platform
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from tfscale.models.leopard.unet import KERNEL_SIZE, ConvBlock, DoubleConvBlock, UNet, UpBlock

# With other channel counts, cuDNN pads the input and the output of every layer itself.
TENSOR_CORE_CHANNELS = 8
# The number of output channels that a vector register holds.
SIMD_LANE_COUNT = 16
# Each new length compiles kernels, and a short one repacks the weights.
LENGTH_ALIGNMENT = 4096
# The number of rows that two unpadded convolutions remove from each end.
BLOCK_CROP_SIZE = KERNEL_SIZE - 1
# The input length for which oneDNN selects the layout of the packed weights.
TYPICAL_INPUT_LENGTH = 8192
# The operators of `torch.ops.mkldnn` that `PackedConv` calls, each with its overload.
PRIVATE_MKLDNN_OPERATORS = {
    "_reorder_convolution_weight": "default",
    "_convolution_pointwise": "default",
    "_convolution_pointwise_": "binary",
}


def has_fused_kernels(device: torch.device) -> bool:
    """Return whether oneDNN's prepacked convolutions with a fused sum and ReLU run on `device`."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if device.type != "cpu" or not is_x86 or not torch.backends.mkldnn.is_available():
        return False
    # The operators are private, so any release of PyTorch may remove them.
    return all(
        hasattr(getattr(torch.ops.mkldnn, name, None), overload)
        for name, overload in PRIVATE_MKLDNN_OPERATORS.items()
    )


def _to_image(rows: Tensor) -> Tensor:
    """View [position, channel] as [1, channel, 1, position] in channels-last layout."""
    return rows[None, None].permute(0, 3, 1, 2)


class PackedConv:
    """An unpadded convolution with fixed weights, on the fastest kernel that the device has.

    `weight` is [output channel, input channel, tap].
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        *,
        stride: int = 1,
        dilation: int = 1,
        apply_relu: bool = True,
    ) -> None:
        self.apply_relu = apply_relu
        self.use_fused_kernels = has_fused_kernels(weight.device)
        self.stride = [1, stride]
        self.dilation = [1, dilation]
        self.bias = None if bias is None else bias.to(dtype)
        self.weight = weight[:, :, None].to(dtype).contiguous(memory_format=torch.channels_last)
        # The padding, stride, dilation and group count.
        self.convolution_arguments = ([0, 0], self.stride, self.dilation, 1)
        if self.use_fused_kernels:
            input_shape = [1, weight.shape[1], 1, TYPICAL_INPUT_LENGTH]
            self.weight = torch.ops.mkldnn._reorder_convolution_weight(
                self.weight, *self.convolution_arguments, input_shape
            )

    def __call__(self, rows: Tensor, residual: Tensor | None = None) -> Tensor:
        """Convolve `rows`. Any `residual` is added before the ReLU, and may be overwritten."""
        if self.use_fused_kernels:
            output = self._convolve_fused(_to_image(rows), residual)
        else:
            output = self._convolve_unfused(_to_image(rows), residual)
        return output[0, :, 0].t().contiguous()

    def _convolve_unfused(self, image: Tensor, residual: Tensor | None) -> Tensor:
        output = nn.functional.conv2d(
            image, self.weight, self.bias, stride=self.stride, dilation=self.dilation
        )
        if residual is not None:
            output.add_(_to_image(residual))
        if self.apply_relu:
            output.relu_()
        return output

    def _convolve_fused(self, image: Tensor, residual: Tensor | None) -> Tensor:
        convolution = (image, self.weight, self.bias, *self.convolution_arguments)
        # The activation's name, scalar arguments and algorithm.
        activation: tuple[str, list[float], str] = ("relu" if self.apply_relu else "none", [], "")
        if residual is None:
            return torch.ops.mkldnn._convolution_pointwise(*convolution, *activation)
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            _to_image(residual), *convolution, "add", 1.0, *activation
        )


class AffineTransform(NamedTuple):
    """A batch norm's scale and shift for each channel, which the next layer has to apply."""

    scale: Tensor
    shift: Tensor

    @classmethod
    def from_batch_norm(cls, conv_block: ConvBlock) -> AffineTransform:
        """Return the transform that the batch norm of `conv_block` applies in evaluation mode."""
        norm = conv_block.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return cls(scale, norm.bias - norm.running_mean * scale)

    def fold_into_convolution(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of a convolution that first applies this transform."""
        return weight * self.scale[:, None], bias + (weight * self.shift[:, None]).sum((1, 2))


def _get_weight_and_bias(conv: nn.Conv2d | nn.ConvTranspose2d) -> tuple[Tensor, Tensor]:
    """Return the parameters of `conv`, without the weight's height axis."""
    assert conv.bias is not None
    return conv.weight[:, :, 0], conv.bias


def _stack_shifted_weights(weight: Tensor, position_count: int) -> Tensor:
    """Return a wider kernel whose output channels are `position_count` consecutive outputs."""
    return torch.cat(
        [pad(weight, (shift, position_count - 1 - shift)) for shift in range(position_count)]
    )


def _pack_convolution(
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    row_step: int = 1,
    apply_relu: bool = True,
) -> PackedConv:
    """Pack a convolution over every `row_step`th row, for one or two positions at a time."""

    def estimate_cost(position_count: int) -> float:
        register_count = -(-len(weight) * position_count // SIMD_LANE_COUNT)
        return register_count * (KERNEL_SIZE + position_count - 1) / position_count

    position_count = min((1, 2), key=estimate_cost)
    return PackedConv(
        _stack_shifted_weights(weight, position_count),
        None if bias is None else bias.repeat(position_count),
        dtype,
        stride=row_step * position_count,
        dilation=row_step,
        apply_relu=apply_relu,
    )


class _FusedConvLayer:
    """The previous layer's batch norm, optional max pooling, a convolution and its ReLU."""

    def __init__(
        self,
        conv_block: ConvBlock,
        input_transform: AffineTransform | None,
        dtype: torch.dtype,
        pools_input: bool = False,
    ) -> None:
        weight, bias = _get_weight_and_bias(conv_block.conv)
        self.out_channels = len(bias)
        self.pools_input = pools_input
        self.signs = None
        if input_transform is not None:
            if pools_input and bool((input_transform.scale < 0).any()):
                # The maximum after a negative scale was the minimum before it.
                self.signs = input_transform.scale.sign().to(dtype)
                input_transform = input_transform._replace(scale=input_transform.scale.abs())
            weight, bias = input_transform.fold_into_convolution(weight, bias)
        self.conv = _pack_convolution(weight, bias, dtype, row_step=2 if pools_input else 1)

    def __call__(self, rows: Tensor) -> Tensor:
        if self.pools_input:
            rows = self._compute_adjacent_maxima(rows)
        return self.conv(rows).view(-1, self.out_channels)

    def _compute_adjacent_maxima(self, rows: Tensor) -> Tensor:
        dtype = rows.dtype
        if self.signs is not None:
            rows = rows * self.signs
        elif dtype == torch.bfloat16:
            # Non-negative floats have the order of their bit patterns, which compare four times
            # faster.
            rows = rows.view(torch.int16)
        return torch.maximum(rows[:-1], rows[1:]).view(dtype)


class _FusedUpLayer:
    """Upsampling, concatenation, convolution and ReLU, as the sum of two convolutions."""

    def __init__(
        self,
        up_block: UpBlock,
        coarse_transform: AffineTransform,
        skip_transform: AffineTransform,
        dtype: torch.dtype,
    ) -> None:
        weight, bias = _get_weight_and_bias(up_block.block.first.conv)
        self.out_channels = len(bias)
        upsampled_weight = weight[:, : self.out_channels]
        skip_weight = weight[:, self.out_channels :]
        skip_weight, bias = skip_transform.fold_into_convolution(skip_weight, bias)

        transposed_weight, transposed_bias = _get_weight_and_bias(up_block.upsample)
        bias = bias + (upsampled_weight * transposed_bias[:, None]).sum((1, 2))
        paired_weight = _stack_shifted_weights(upsampled_weight, 2).unflatten(2, (-1, 2))
        # o: output channel, f: fine channel, c: coarse channel, t: tap, p: position in a pair.
        coarse_weight = torch.einsum("oftp,cfp->oct", paired_weight, transposed_weight)
        coarse_weight, bias = coarse_transform.fold_into_convolution(coarse_weight, bias.repeat(2))

        self.skip_conv = _pack_convolution(skip_weight, None, dtype, apply_relu=False)
        self.coarse_conv = PackedConv(coarse_weight, bias, dtype)

    def __call__(self, coarse_rows: Tensor, skip_rows: Tensor) -> Tensor:
        crop_size = len(skip_rows) // 2 - len(coarse_rows)
        cropped_rows = skip_rows[crop_size : len(skip_rows) - crop_size]
        skip_term = self.skip_conv(cropped_rows).view(-1, 2 * self.out_channels)
        return self.coarse_conv(coarse_rows, residual=skip_term).view(-1, self.out_channels)


def _fuse_second_layer(block: DoubleConvBlock, dtype: torch.dtype) -> _FusedConvLayer:
    return _FusedConvLayer(block.second, AffineTransform.from_batch_norm(block.first), dtype)


class FusedUNet:
    """A frozen copy of `unet` that computes in `dtype`."""

    @torch.no_grad()
    def __init__(self, unet: UNet, dtype: torch.dtype) -> None:
        if unet.head.weight.is_cuda:
            unet = unet.pad_channels(TENSOR_CORE_CHANNELS)
        self.input_channel_count = unet.down_blocks[0].first.conv.in_channels

        # A stack of the batch norms of the blocks whose outputs a later layer reads.
        transforms: list[AffineTransform] = []
        self.down_layers: list[tuple[_FusedConvLayer, _FusedConvLayer]] = []
        for block in unet.down_blocks:
            if transforms:
                first_layer = _FusedConvLayer(block.first, transforms[-1], dtype, pools_input=True)
            else:
                first_layer = _FusedConvLayer(block.first, None, dtype)
            self.down_layers.append((first_layer, _fuse_second_layer(block, dtype)))
            transforms.append(AffineTransform.from_batch_norm(block.second))

        self.up_layers: list[tuple[_FusedUpLayer, _FusedConvLayer]] = []
        for up_block in unet.up_blocks:
            coarse_transform = transforms.pop()
            skip_transform = transforms.pop()
            up_layer = _FusedUpLayer(up_block, coarse_transform, skip_transform, dtype)
            self.up_layers.append((up_layer, _fuse_second_layer(up_block.block, dtype)))
            transforms.append(AffineTransform.from_batch_norm(up_block.block.second))

        weight, self.bias = transforms.pop().fold_into_convolution(*_get_weight_and_bias(unet.head))
        self.head = PackedConv(
            weight=_stack_shifted_weights(weight, SIMD_LANE_COUNT),
            bias=None,
            dtype=dtype,
            stride=SIMD_LANE_COUNT,
            apply_relu=False,
        )
        self.downsampling_factor = 2 ** len(self.up_layers)
        self.encoder_crop_size = BLOCK_CROP_SIZE * (2 * self.downsampling_factor - 1)
        decoder_crop_size = BLOCK_CROP_SIZE * (self.downsampling_factor - 1)
        self.total_crop_size = self.encoder_crop_size + decoder_crop_size

    @torch.no_grad()
    def __call__(self, features: Tensor, margin: int) -> Tensor:
        """Map [window, position, channel] to float32 logits [window, 1, position - 2 * margin]."""
        window_count, length, channel_count = features.shape
        # The windows are concatenated, and their margins separate them.
        x = features.view(-1, channel_count)
        channel_padding = self.input_channel_count - channel_count
        row_padding = (2 * margin - len(x)) % LENGTH_ALIGNMENT
        if channel_padding or row_padding:
            x = pad(x, (0, channel_padding, 0, row_padding))
        # With this crop, the unpadded network pools the same pairs of rows as the padded one.
        input_crop = -self.encoder_crop_size % self.downsampling_factor + self.downsampling_factor
        x = x[input_crop:-input_crop]

        skips = []
        for first_layer, second_layer in self.down_layers:
            x = second_layer(first_layer(x))
            skips.append(x)
        skips.pop()
        for up_layer, second_layer in self.up_layers:
            x = second_layer(up_layer(x, skips.pop()))

        output_crop = margin - self.total_crop_size - input_crop
        logits = self.head(x[output_crop : len(x) - output_crop]).view(-1).float().add_(self.bias)
        return logits.unfold(0, length - 2 * margin, length)[:window_count, None]
