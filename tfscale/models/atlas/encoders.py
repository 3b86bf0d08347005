"""The two encoders of the atlas.

`AccessibilityEncoder` works on short bins and is shared by all TFs. `MotifScanner` computes, for
each TF and base, the evidence of the motif matches nearby.
"""

import math
from collections.abc import Callable, Collection
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from tfscale.genome.motif_init import MOTIF_FILTER_WIDTH, MOTIFS_PER_TF
from tfscale.models.registry import TF_BATCH_SIZE

BIN_SIZE = 16
HIDDEN_CHANNELS = 32
# These three are in bins.
COVERAGE_SCALES = (1, 3, 7, 15, 31, 63)
COMPOSITION_SCALES = (3, 7, 31)
NEIGHBOR_DISTANCE = 3
# These center and scale the composition features.
TYPICAL_GC_FRACTION = 0.45
GC_SCALE = 3
CPG_SCALE = 12
# The learned offset between a motif and the bound bases is stored in units of this many bases.
BASES_PER_OFFSET_UNIT = 10

# Several positions are scanned in one product, because four channels alone would be slow.
POSITIONS_PER_SCAN_STEP = 8
# One matrix product spreads the matches over a block of this many bases.
SCAN_BLOCK_SIZE = 64
MAX_MATCH_RADIUS = 96
SCAN_MARGIN = 128
MAX_MATCH_SCORE = 25
# Lower odds would vanish when added to 1, and their gradients would be subnormal.
MIN_MATCH_SCORE = -30
INITIAL_SHARPNESS = 0.5
INITIAL_BIASES = (-1.0, -2.5)

# Maps one-hot bases [window, base, position] to float32 evidence [window, TF, position].
type ScanFunction = Callable[[Tensor], Tensor]


def _sum_neighbors(x: Tensor, distance: int) -> Tensor:
    """Sum the values at `distance` to the left and to the right along the last axis."""
    padded = pad(x, (distance, distance))
    return padded[..., : -2 * distance] + padded[..., 2 * distance :]


def compute_moving_averages(x: Tensor, scales: Collection[int]) -> Tensor:
    """Map `x` [window, channel, bin] to its centered means, [window, scale and channel, bin].

    Each of `scales` is a width in bins of the form 2**n - 1.
    """
    max_width = max(scales)
    radius = max_width // 2
    # The extra channel of ones counts the bins that lie inside the window.
    padded = pad(torch.cat([x, torch.ones_like(x[:, :1])], 1), (radius, radius))
    sums = padded
    means = []
    width = 1
    while width <= max_width:
        if width > 1:
            sums = padded + _sum_neighbors(sums, (width + 1) // 4)
        if width in scales:
            means.append(sums[:, :-1, radius:-radius] / sums[:, -1:, radius:-radius])
        width = 2 * width + 1
    return torch.cat(means, 1)


def apply_pointwise_linear(layer: nn.Linear, x: Tensor) -> Tensor:
    """Apply `layer` to the channels of `x` [window, channel, bin]."""
    return torch.baddbmm(layer.bias[:, None], layer.weight.expand(len(x), -1, -1), x)


def compute_bin_means(track: Tensor) -> Tensor:
    """Map `track` [..., position] to its float32 means over BIN_SIZE bases, [..., bin]."""
    return track.unflatten(-1, (-1, BIN_SIZE)).sum(-1, dtype=torch.float32) / BIN_SIZE


def compute_log_coverage(bin_means: Tensor) -> Tensor:
    """Map `bin_means` [window, 1, bin] to log(1 + mean) at each scale, [window, scale, bin]."""
    return (1 + compute_moving_averages(bin_means, COVERAGE_SCALES)).log()


def compute_base_composition(one_hot_bases: Tensor) -> Tensor:
    """Map [window, base, position] to GC and CpG content at each scale, [window, channel, bin]."""
    cytosines = one_hot_bases[:, 1]
    guanines = one_hot_bases[:, 2]
    cpg_starts = cytosines[:, :-1] * guanines[:, 1:]
    # A CpG is counted at both of its bases, which is strand-symmetric.
    cpg_bases = pad(cpg_starts, (0, 1)) + pad(cpg_starts, (1, 0))
    gc_feature = GC_SCALE * (compute_bin_means(cytosines + guanines) - TYPICAL_GC_FRACTION)
    cpg_feature = CPG_SCALE * compute_bin_means(cpg_bases)
    return compute_moving_averages(torch.stack([gc_feature, cpg_feature], 1), COMPOSITION_SCALES)


class AccessibilityEncoder(nn.Module):
    """Two hidden layers over coverage and base composition. Every operation is strand-symmetric."""

    def __init__(self, coverage_channel_count: int) -> None:
        super().__init__()
        input_channel_count = coverage_channel_count + 2 * len(COMPOSITION_SCALES)
        self.first = nn.Linear(input_channel_count, HIDDEN_CHANNELS)
        self.second = nn.Linear(2 * HIDDEN_CHANNELS, HIDDEN_CHANNELS)
        self.activation = nn.ReLU(inplace=True)

    def forward(self, log_coverage: Tensor, composition: Tensor) -> Tensor:
        """Map two inputs [window, channel, bin] to [window, HIDDEN_CHANNELS, bin]."""
        features = torch.cat([log_coverage - 1, composition], 1)
        hidden = self.activation(apply_pointwise_linear(self.first, features))
        context = torch.cat([hidden, _sum_neighbors(hidden, NEIGHBOR_DISTANCE) / 2], 1)
        return hidden + self.activation(apply_pointwise_linear(self.second, context))


class MotifScanner(nn.Module):
    """Computes log(1 + the distance-weighted sum of exp(match score) over both strands).

    The reverse strand uses the same filters and distance weights, mirrored.
    """

    motifs: Tensor

    def __init__(self, tf_count: int) -> None:
        super().__init__()
        shape = (tf_count, MOTIFS_PER_TF)
        self.register_buffer("motifs", torch.zeros(*shape, MOTIF_FILTER_WIDTH, 4))
        # Weight decay on the residual regularizes each filter towards its initial motif.
        self.filter_residual = nn.Parameter(torch.randn(*shape, MOTIF_FILTER_WIDTH, 4) * 0.05)
        self.log_sharpness = nn.Parameter(torch.full(shape, math.log(INITIAL_SHARPNESS)))
        self.bias = nn.Parameter(torch.tensor(INITIAL_BIASES).repeat(tf_count, 1))
        # A match counts for the bases within a radius of it, with soft edges and an offset.
        self.log_radius = nn.Parameter(torch.full([tf_count], math.log(50)))
        self.log_softness = nn.Parameter(torch.full([tf_count], math.log(0.2)))
        self.offset = nn.Parameter(torch.zeros(tf_count))

    def compute_filters(self) -> Tensor:
        """Return the filters as [TF, strand, motif, MOTIF_FILTER_WIDTH, base]."""
        residual = self.filter_residual - self.filter_residual.mean(-1, keepdim=True)
        forward_filters = (self.motifs + residual) * self.log_sharpness.exp()[..., None, None]
        return torch.stack([forward_filters, forward_filters.flip(-2, -1)], 1)

    def _compute_distance_weights(self) -> Tensor:
        """Return [TF, strand, position of a match, position in a block]."""
        distances = torch.arange(-MAX_MATCH_RADIUS, MAX_MATCH_RADIUS + 1, device=self.offset.device)
        radius = self.log_radius.exp()[:, None]
        offset = BASES_PER_OFFSET_UNIT * self.offset[:, None]
        relative_distances = (distances - offset).abs() / radius
        weights = ((1 - relative_distances) / self.log_softness.exp()[:, None]).sigmoid()
        strand_weights = torch.stack([weights, weights.flip(1)], 1)
        padded = pad(strand_weights, (SCAN_BLOCK_SIZE - 1, SCAN_BLOCK_SIZE - 1))
        return padded.unfold(2, SCAN_BLOCK_SIZE, 1).flip(3)

    def build_scanner(self, dtype: torch.dtype) -> ScanFunction:
        """Return a function that scans in `dtype` with the current weights."""
        biases = self.bias[:, None].expand(-1, 2, -1)
        tf_batches = zip(
            self.compute_filters().split(TF_BATCH_SIZE),
            biases.split(TF_BATCH_SIZE),
            self._compute_distance_weights().split(TF_BATCH_SIZE),
            strict=True,
        )
        scanners = [_build_batch_scanner(dtype, *parameters) for parameters in tf_batches]
        if len(scanners) == 1:
            return scanners[0]
        return lambda one_hot_bases: torch.cat([scan(one_hot_bases) for scan in scanners], 1)


def _build_batch_scanner(
    dtype: torch.dtype, filters: Tensor, biases: Tensor, distance_weights: Tensor
) -> ScanFunction:
    """Return the scanner of a batch of TFs, which is small enough for its scores to stay cached."""
    tf_count = len(filters)
    filters = filters.flatten(0, 2)
    shifted_filters = [
        pad(filters, (0, 0, shift, POSITIONS_PER_SCAN_STEP - 1 - shift))
        for shift in range(POSITIONS_PER_SCAN_STEP)
    ]
    weight = torch.cat(shifted_filters).flatten(1).to(dtype)
    distance_weights = distance_weights.to(dtype)
    bias = biases.flatten().repeat(POSITIONS_PER_SCAN_STEP).to(dtype)
    half_width = MOTIF_FILTER_WIDTH // 2

    def scan_motifs(one_hot_bases: Tensor) -> Tensor:
        window_count, _, length = one_hot_bases.shape
        rows = pad(one_hot_bases.mT.to(dtype), (0, 0, half_width, half_width)).flatten(1)
        scores = linear(rows.unfold(1, weight.shape[1], 4 * POSITIONS_PER_SCAN_STEP), weight, bias)
        # In place and outside autograd, which saves three passes over the scores in training.
        scores.detach().clamp_(MIN_MATCH_SCORE, MAX_MATCH_SCORE)
        odds = scores.view(window_count * length, -1).exp().T.contiguous()
        strand_odds = reduce(torch.add, odds.view(tf_count, 2, -1, window_count, length).unbind(2))
        blocks = (
            pad(strand_odds, (MAX_MATCH_RADIUS, MAX_MATCH_RADIUS))
            .unfold(3, SCAN_BLOCK_SIZE + 2 * MAX_MATCH_RADIUS, SCAN_BLOCK_SIZE)
            .flatten(2, 3)
        )
        forward_sums, reverse_sums = (blocks @ distance_weights).float().unbind(1)
        evidence = (1 + forward_sums + reverse_sums).log()
        return evidence.view(tf_count, window_count, length).transpose(0, 1)

    return scan_motifs
