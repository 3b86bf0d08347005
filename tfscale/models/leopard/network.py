"""Leopard (Li and Guan 2021), a U-Net from sequence and accessibility to binding."""

import torch
from torch import Tensor, nn

from tfscale.genome.bins import DREAM_GRID
from tfscale.models.base import ForwardFunction, ModelInputs, Network
from tfscale.models.leopard.fused_unet import FusedUNet
from tfscale.models.leopard.unet import UNet
from tfscale.models.registry import NetworkSpec

DOWN_CHANNELS = (15, 22, 33, 49, 73, 109)
UP_CHANNELS = (72, 48, 32, 21, 14)
UNET_MARGIN = 608
# Half of a bin, rounded up to the alignment.
HEAD_MARGIN = 128
# This keeps a bin's sum of exponentials within the range of float32.
MAX_ABSOLUTE_LOGIT = 60
# The prime factors of the bin size.
BIN_SIZE_FACTORS = (2, 2, 2, 5, 5)


class Leopard(Network):
    """Predicts the binding of one TF at each base."""

    margin = UNET_MARGIN
    alignment = 32
    stored_names = {"upsample": "grow"}
    one_hot_table: Tensor

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        track_count = int(spec.accessibility) + int(spec.difference_channel)
        self.unet = UNet(4 + track_count, DOWN_CHANNELS, UP_CHANNELS)
        one_hot_table = nn.functional.pad(torch.eye(4), (0, track_count, 1, 0))
        self.register_buffer("one_hot_table", one_hot_table, persistent=False)

    def compute_features(self, inputs: ModelInputs, dtype: torch.dtype) -> Tensor:
        base_codes = inputs.sequence.int()[:, None].expand(-1, inputs.cell_count, -1)
        features = nn.functional.embedding(base_codes, self.one_hot_table.to(dtype))
        if self.spec.accessibility:
            accessibility = self._transform_track(inputs.accessibility)
            features[..., 4] = accessibility
            if self.spec.difference_channel:
                features[..., 5] = accessibility - self._transform_track(inputs.average)[:, None]
        return features

    def _transform_track(self, track: Tensor | None) -> Tensor:
        assert track is not None
        return track.float().log1p() if self.spec.log_accessibility else track.float()

    def compute_logits(self, features: Tensor, inputs: ModelInputs) -> Tensor:
        logits: Tensor = self.unet(features.flatten(0, 1))
        return logits.unflatten(0, features.shape[:2]).float()

    def build_inference_function(self, dtype: torch.dtype) -> ForwardFunction:
        fused_unet = FusedUNet(self.unet, dtype)

        def run_inference(inputs: ModelInputs) -> Tensor:
            features = self.compute_features(inputs, dtype)
            logits = fused_unet(features.flatten(0, 1), UNET_MARGIN)
            return logits.unflatten(0, features.shape[:2])

        return run_inference


def compute_centered_bin_means(values: Tensor) -> Tensor:
    """Return the mean of the DREAM bin centered on each position, with zeros beyond the ends."""
    half_size = DREAM_GRID.size // 2
    sums = nn.functional.pad(values, (half_size, half_size - 1))
    width = 1
    # This takes eleven additions. Unlike a cumulative sum, its rounding does not depend on where
    # a tile starts.
    for factor in BIN_SIZE_FACTORS:
        length = sums.shape[-1] - (factor - 1) * width
        terms = [sums.narrow(-1, index * width, length) for index in range(factor)]
        sums = sum(terms[1:], terms[0])
        width *= factor
    return sums / DREAM_GRID.size


class Leopard200bp(Leopard):
    """Leopard with a head that predicts the 200-base bins of ENCODE-DREAM.

    The output at a base describes the bin centered there, so windows and tiles need no grid.
    """

    margin = UNET_MARGIN + HEAD_MARGIN

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        if spec.tag_counts:
            self.tag_weight = nn.Parameter(torch.tensor([0.5]))

    def _apply_head(self, base_logits: Tensor, inputs: ModelInputs) -> Tensor:
        """Return the log-mean-exp of each bin, plus a learned multiple of its log tag count."""
        odds = base_logits.clamp(-MAX_ABSOLUTE_LOGIT, MAX_ABSOLUTE_LOGIT).exp()
        bin_logits = compute_centered_bin_means(odds).log()
        if not self.spec.tag_counts:
            return bin_logits
        assert inputs.tags is not None
        log_tag_counts = compute_centered_bin_means(inputs.tags.float()).log1p()
        return bin_logits + self.tag_weight * log_tag_counts[:, :, None]

    def compute_logits(self, features: Tensor, inputs: ModelInputs) -> Tensor:
        return self._apply_head(super().compute_logits(features, inputs), inputs)

    def build_inference_function(self, dtype: torch.dtype) -> ForwardFunction:
        compute_base_logits = super().build_inference_function(dtype)

        def run_inference(inputs: ModelInputs) -> Tensor:
            cropped_inputs = inputs.slice_positions(UNET_MARGIN, -UNET_MARGIN)
            logits = self._apply_head(compute_base_logits(inputs), cropped_inputs)
            return logits[..., HEAD_MARGIN:-HEAD_MARGIN]

        return run_inference
