"""The atlas: one network for all TFs, whose sequence computation is shared by all cells."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from tfscale.genome.motif_init import MOTIF_FILTER_WIDTH, MOTIFS_PER_TF
from tfscale.models.atlas.encoders import (
    BIN_SIZE,
    COVERAGE_SCALES,
    HIDDEN_CHANNELS,
    SCAN_BLOCK_SIZE,
    AccessibilityEncoder,
    MotifScanner,
    apply_pointwise_linear,
    compute_base_composition,
    compute_bin_means,
    compute_log_coverage,
)
from tfscale.models.atlas.regression import build_atlas_weights, build_regression_spec
from tfscale.models.base import ForwardFunction, InitialFilter, ModelInputs, Network
from tfscale.models.calibration import Calibration
from tfscale.models.registry import NetworkSpec
from tfscale.models.regression import RegressionParameters


def upsample_bins(bin_values: Tensor) -> Tensor:
    """Map [..., bin] to [..., position] by linear interpolation between the bins' centers.

    It computes one matrix product per block of bins, which is ten times faster than `interpolate`.
    """
    bins_per_block = SCAN_BLOCK_SIZE // BIN_SIZE
    positions = (torch.arange(SCAN_BLOCK_SIZE, device=bin_values.device) + 0.5) / BIN_SIZE
    centers = torch.arange(-1, bins_per_block + 1, device=bin_values.device) + 0.5
    weights = (1 - (positions - centers[:, None]).abs()).relu()
    padded = torch.cat([bin_values[..., :1], bin_values, bin_values[..., -1:]], -1)
    return (padded.unfold(-1, bins_per_block + 2, bins_per_block) @ weights).flatten(-2)


class Atlas(Network):
    """A logit is the TF's motif evidence plus a smooth function of the cell's accessibility.

    The network is equivariant under reverse complement.
    """

    margin = 576
    alignment = SCAN_BLOCK_SIZE
    can_concatenate_windows = True
    stored_names = {
        "motif_scanner": "scan",
        "filter_residual": "changes",
        "log_radius": "log_reach",
        "accessibility_encoder": "tower",
    }
    one_hot_table: Tensor

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        track_count = 2 if spec.difference_channel else 1
        coverage_channel_count = track_count * len(COVERAGE_SCALES)
        self.motif_scanner = MotifScanner(spec.outputs)
        self.accessibility_encoder = AccessibilityEncoder(coverage_channel_count)
        self.gain = nn.Parameter(torch.ones(spec.outputs))
        self.head = nn.Linear(HIDDEN_CHANNELS, spec.outputs)
        self.skip = nn.Linear(coverage_channel_count, spec.outputs)
        # With a head of zeros, the network is a logistic regression: see `atlas.regression`.
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        one_hot_table = nn.functional.pad(torch.eye(4), (0, 0, 1, 0))
        self.register_buffer("one_hot_table", one_hot_table, persistent=False)

    @classmethod
    def get_shift_period(cls) -> int:
        return BIN_SIZE

    @classmethod
    def get_context_range(cls, start: int, end: int, contig_length: int) -> tuple[int, int]:
        """Extend past the contig's ends, where the inputs are zeros, as they are in training."""
        context_start = start // cls.alignment * cls.alignment - cls.margin
        context_end = cls.round_up_to_alignment(end) + cls.margin
        return context_start, context_end

    def select_outputs(self, output_indices: Sequence[int]) -> Self:
        """Return a frozen network of `output_indices`, which shares the accessibility encoder."""
        spec = replace(self.spec, outputs=len(output_indices))
        subnetwork = type(self)(spec).to(self.one_hot_table.device)
        state = self.state_dict()
        for name, tensor in state.items():
            if not name.startswith("accessibility_encoder."):
                state[name] = tensor[list(output_indices)]
        subnetwork.load_state_dict(state)
        subnetwork.accessibility_encoder = self.accessibility_encoder
        return subnetwork.eval().requires_grad_(False)

    def split_parameters_by_weight_decay(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        residual = self.motif_scanner.filter_residual
        undecayed = [parameter for parameter in self.parameters() if parameter is not residual]
        return [residual], undecayed

    def encode_one_hot(self, base_codes: Tensor) -> Tensor:
        """Map `base_codes` [window, position] to [window, base, position]."""
        return nn.functional.embedding(base_codes.int(), self.one_hot_table).mT

    def compute_shared_features(self, one_hot_bases: Tensor, average: Tensor | None) -> Tensor:
        """Return the encoder's inputs that are the same in every cell, [window, channel, bin]."""
        if not self.spec.difference_channel:
            return compute_base_composition(one_hot_bases)
        assert average is not None
        average_coverage = compute_log_coverage(compute_bin_means(average[:, None]))
        return torch.cat([average_coverage, compute_base_composition(one_hot_bases)], 1)

    def compute_coarse_logits(
        self, binned_accessibility: Tensor, shared_features: Tensor
    ) -> Tensor:
        """Map one cell's [window, 1, bin] to the accessibility term, [window, TF, bin]."""
        average_channel_count = self.skip.in_features - len(COVERAGE_SCALES)
        cell_coverage = compute_log_coverage(binned_accessibility)
        log_coverage = torch.cat([cell_coverage, shared_features[:, :average_channel_count]], 1)
        linear_term = apply_pointwise_linear(self.skip, log_coverage)
        composition = shared_features[:, average_channel_count:]
        hidden = self.accessibility_encoder(log_coverage, composition)
        return linear_term + apply_pointwise_linear(self.head, hidden)

    def _compute_logits_from_tracks(
        self,
        one_hot_bases: Tensor,
        accessibility: Tensor,
        average: Tensor | None,
        scan_dtype: torch.dtype,
    ) -> Tensor:
        """Return [window, cell, TF, position]. Everything but the motif scan is in float32."""
        with torch.autocast(one_hot_bases.device.type, enabled=False):
            scan_motifs = self.motif_scanner.build_scanner(scan_dtype)
            evidence = scan_motifs(one_hot_bases) * self.gain[:, None]
            shared_features = self.compute_shared_features(one_hot_bases, average)
            coarse_logits = [
                self.compute_coarse_logits(binned_accessibility, shared_features)
                for binned_accessibility in compute_bin_means(accessibility).split(1, 1)
            ]
            return upsample_bins(torch.stack(coarse_logits, 1)) + evidence[:, None]

    def _compute_logits_from_inputs(self, inputs: ModelInputs, scan_dtype: torch.dtype) -> Tensor:
        assert inputs.accessibility is not None
        return self._compute_logits_from_tracks(
            self.encode_one_hot(inputs.sequence), inputs.accessibility, inputs.average, scan_dtype
        )

    def forward(self, inputs: ModelInputs) -> Tensor:
        is_autocast = torch.is_autocast_enabled(inputs.sequence.device.type)
        scan_dtype = torch.bfloat16 if is_autocast else torch.float32
        return self._compute_logits_from_inputs(inputs, scan_dtype)

    def build_inference_function(self, dtype: torch.dtype) -> ForwardFunction:
        def run_inference(inputs: ModelInputs) -> Tensor:
            return self._compute_logits_from_inputs(inputs, dtype)[..., self.margin : -self.margin]

        return run_inference

    def compute_features(self, inputs: ModelInputs, dtype: torch.dtype) -> Tensor:
        assert inputs.accessibility is not None
        one_hot_bases = self.encode_one_hot(inputs.sequence).mT
        cell_bases = one_hot_bases[:, None].expand(-1, inputs.cell_count, -1, -1)
        log_accessibility = inputs.accessibility.float().log1p()
        return torch.cat([cell_bases, log_accessibility[..., None]], -1).to(dtype)

    def compute_logits(self, features: Tensor, inputs: ModelInputs) -> Tensor:
        one_hot_bases = features[:, 0, :, :4].mT
        accessibility = features[..., 4].expm1()
        return self._compute_logits_from_tracks(
            one_hot_bases, accessibility, inputs.average, torch.float32
        )

    def compute_filter_activations(
        self, inputs: ModelInputs, position_slice: slice, output_index: int
    ) -> Tensor:
        tf_filters = self.motif_scanner.compute_filters()[output_index]
        weight = tf_filters.reshape(-1, MOTIF_FILTER_WIDTH, 4).mT
        one_hot_bases = self.encode_one_hot(inputs.sequence[:, position_slice])
        return nn.functional.conv1d(one_hot_bases, weight).mT

    def describe_initial_filter(self, output_index: int) -> InitialFilter:
        """Describe the first filter of each strand."""
        initial_filter = self.motif_scanner.motifs[output_index, 0]
        trained_filter = self.motif_scanner.compute_filters()[output_index, 0, 0].detach()
        return InitialFilter(
            correlation=float(np.corrcoef(initial_filter.ravel(), trained_filter.ravel())[0, 1]),
            is_padded=not initial_filter.any(dim=1).all(),
            filter_indices=slice(None, None, MOTIFS_PER_TF),
        )

    def compute_gradient_magnitudes(
        self, inputs: ModelInputs, calibration: Calibration, output_index: int, start: int, end: int
    ) -> Tensor:
        """Differentiate a network of only this output, so that no other TF is scanned."""
        subnetwork = self.select_outputs([output_index])
        return Network.compute_gradient_magnitudes(subnetwork, inputs, calibration, 0, start, end)


def build_regression_network(regressions: Sequence[RegressionParameters]) -> Atlas:
    """Create an atlas that has an output for each of `regressions`, and computes it."""
    spec = build_regression_spec(len(regressions))
    network = Atlas(spec)
    network.load_weights(build_atlas_weights(regressions, spec), strict=False)
    return network
