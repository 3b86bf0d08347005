"""The base class of networks that map a fixed window of sequence to log10(1 + signal) per base."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from tfscale.genome.sequence import COMPLEMENT
from tfscale.genome.signal_windows import SIGNAL_WINDOW_LENGTH, SIGNAL_WINDOW_RADIUS
from tfscale.models.base import ForwardFunction, ModelInputs, Network
from tfscale.models.calibration import Calibration
from tfscale.models.registry import NetworkSpec

CPU_WINDOW_BATCH_SIZE = 64
GPU_WINDOW_BATCH_SIZE = 2048
GRADIENT_WINDOW_BATCH_SIZE = 32
# One row per base code: four one-hot bits, three chemical bits, and a column for the density.
# The chemical bits follow the authors' program; their paper swaps C and T.
BASE_FEATURES = (
    (0, 0, 0, 0, 0, 0, 0, 0),
    (1, 0, 0, 0, 1, 1, 1, 0),
    (0, 1, 0, 0, 0, 1, 0, 0),
    (0, 0, 1, 0, 1, 0, 0, 0),
    (0, 0, 0, 1, 0, 0, 1, 0),
)
FEATURE_MEANS = (0.25, 0.25, 0.25, 0.25, 0.5, 0.5, 0.5, 0.25)
DENSITY_CHANNEL = 7
COUNTER_BITS = 12


def compute_nucleotide_density(base_codes: Tensor) -> Tensor:
    """Return the frequency of each base in the prefix of its window that ends at it.

    The result has the shape of `base_codes`, is rounded to three decimals, and is 0 for N.
    """
    # Five counters are packed into one integer, so that one cumulative sum updates them all.
    shifts = base_codes.long() * COUNTER_BITS
    counter_mask = (1 << COUNTER_BITS) - 1
    counts = ((1 << shifts).cumsum(-1) >> shifts) & counter_mask
    prefix_lengths = torch.arange(
        1, base_codes.shape[-1] + 1, device=base_codes.device, dtype=torch.float64
    )
    return (counts / prefix_lengths * 1000).round_() / 1000 * (base_codes > 0)


def apply_2d_layer(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a 2D `layer` to `x` [window, position, channel], the layout of the fast kernels."""
    image = x[:, None].permute(0, 3, 1, 2)
    return layer(image).permute(0, 2, 3, 1).squeeze(1)


class ChannelsLastConv(nn.Conv2d):
    """A 1D convolution of [window, position, channel], with Xavier initialization."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        is_padded: bool,
        dilation: int = 1,
        bias: bool = True,
    ) -> None:
        padding = kernel_size // 2 * dilation if is_padded else 0
        super().__init__(
            in_channels,
            out_channels,
            kernel_size=(1, kernel_size),
            padding=(0, padding),
            dilation=(1, dilation),
            bias=bias,
        )
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return apply_2d_layer(super().forward, x)


class SignalNetwork(Network):
    """A network whose every output depends on its whole window of SIGNAL_WINDOW_LENGTH bases.

    A longer range is predicted by overlap-add of the windows on a fixed grid.

    Attributes:
        window_stride: The distance between the centers of the grid's windows.
        output_radius: A window's output is used within this distance of its center.
        first: The first convolution, which a subclass creates.
    """

    margin = 0
    alignment = 1
    window_stride = 200
    output_radius = 300
    feature_table: Tensor
    first: ChannelsLastConv

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        has_all_features = spec.features == "all"
        self.input_channel_count = len(FEATURE_MEANS) if has_all_features else 4
        self.feature_means = torch.zeros(len(FEATURE_MEANS))
        if spec.centred_features and has_all_features:
            # With eight non-negative features, a filter's mean dominates its motif, and some runs
            # fail to converge.
            self.feature_means = torch.tensor(FEATURE_MEANS)
        table = (torch.tensor(BASE_FEATURES) - self.feature_means)[:, : self.input_channel_count]
        self.register_buffer("feature_table", table.contiguous(), persistent=False)

    def compute_features(self, inputs: ModelInputs, dtype: torch.dtype) -> Tensor:
        features = nn.functional.embedding(inputs.sequence.int(), self.feature_table.to(dtype))
        if self.spec.features == "all":
            mean_density = float(self.feature_means[DENSITY_CHANNEL])
            density = compute_nucleotide_density(inputs.sequence)
            features[..., DENSITY_CHANNEL] = density - mean_density
        return features[:, None]

    def compute_filter_activations(
        self, inputs: ModelInputs, position_slice: slice, output_index: int
    ) -> Tensor:
        features = self.compute_features(inputs, torch.float32)[:, 0, position_slice]
        convolve = partial(nn.functional.conv2d, weight=self.first.weight, bias=self.first.bias)
        return apply_2d_layer(convolve, features)

    def predict_strands(
        self, forward_function: ForwardFunction, sequences: Tensor, is_reverse: Tensor
    ) -> Tensor:
        """Predict each window from one strand.

        Args:
            forward_function: The network, or its inference function.
            sequences: Base codes, [window, position].
            is_reverse: Whether each window is read as its reverse complement, [window].

        Returns:
            [window, TF, position], in the order of the forward strand.
        """
        complement = torch.from_numpy(COMPLEMENT).to(sequences.device)[sequences.int()]
        strands = torch.where(is_reverse[:, None], complement.flip(1), sequences)
        signal = forward_function(ModelInputs(strands))[:, 0]
        return torch.where(is_reverse[:, None, None], signal.flip(2), signal)

    def predict_windows(self, forward_function: ForwardFunction, sequences: Tensor) -> Tensor:
        """Map `sequences` [window, position] to [window, TF, position], from the spec's strands."""
        signal = forward_function(ModelInputs(sequences))[:, 0]
        if not self.spec.both_strands:
            return signal
        is_reverse = torch.ones(len(sequences), dtype=torch.bool, device=sequences.device)
        return (signal + self.predict_strands(forward_function, sequences, is_reverse)) / 2

    def build_inference_function(self, dtype: torch.dtype) -> ForwardFunction:
        def run_inference(inputs: ModelInputs) -> Tensor:
            device_type = inputs.sequence.device.type
            batch_size = CPU_WINDOW_BATCH_SIZE if device_type == "cpu" else GPU_WINDOW_BATCH_SIZE
            outputs = []
            with torch.autocast(device_type, torch.bfloat16, enabled=dtype == torch.bfloat16):
                for sequences in inputs.sequence.split(batch_size):
                    batch = ModelInputs(sequences)
                    outputs.append(self.compute_logits(self.compute_features(batch, dtype), batch))
                return torch.cat(outputs)

        return run_inference

    def compute_overlap_weights(self) -> Tensor:
        """Return a triangular weight for each position of a window. The grid's sum to 1."""
        offsets = torch.arange(SIGNAL_WINDOW_LENGTH) - SIGNAL_WINDOW_RADIUS
        weights = (1 - offsets.abs() / self.output_radius).clamp(min=0)
        phases = offsets % self.window_stride
        return weights / torch.bincount(phases, weights)[phases]

    def iterate_window_batches(
        self, sequence: Tensor, start: int, end: int, batch_size: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the grid's windows that contribute to positions `start` to `end` of `sequence`.

        A window is skipped if it has only unknown bases within `output_radius` of its center.

        Yields:
            The base codes of at most `batch_size` windows, and their indices in `sequence` after
            it is padded by SIGNAL_WINDOW_LENGTH at each end. Both are [window, position].
        """
        stride = self.window_stride
        radius = self.output_radius
        start_index = (start - radius) // stride + 1
        end_index = -((1 - end - radius) // stride)
        centers = torch.arange(start_index, end_index) * stride
        padded = nn.functional.pad(sequence, (SIGNAL_WINDOW_LENGTH, SIGNAL_WINDOW_LENGTH))
        offsets = torch.arange(SIGNAL_WINDOW_LENGTH) - SIGNAL_WINDOW_RADIUS
        output_slice = slice(SIGNAL_WINDOW_RADIUS - radius, SIGNAL_WINDOW_RADIUS + radius + 1)
        for batch_centers in centers.split(batch_size):
            indices = (batch_centers[:, None] + offsets + SIGNAL_WINDOW_LENGTH).to(sequence.device)
            windows = padded[indices]
            has_known_base = windows[:, output_slice].any(1).bool()
            if has_known_base.any():
                yield windows[has_known_base], indices[has_known_base]

    def compute_gradient_magnitudes(
        self, inputs: ModelInputs, calibration: Calibration, output_index: int, start: int, end: int
    ) -> Tensor:
        """Sum each window's largest absolute gradient over the grid, as [position, 1].

        Each position is weighted by its predicted signal.
        """
        sequence = inputs.sequence[0]
        magnitudes = torch.zeros(len(sequence) + 2 * SIGNAL_WINDOW_LENGTH)
        overlap_weights = self.compute_overlap_weights()
        padded_start = SIGNAL_WINDOW_LENGTH + start
        padded_end = SIGNAL_WINDOW_LENGTH + end
        batches = self.iterate_window_batches(sequence, start, end, GRADIENT_WINDOW_BATCH_SIZE)
        for windows, indices in batches:
            batch = ModelInputs(windows)
            features = self.compute_features(batch, torch.float32).requires_grad_()
            signal = self.compute_logits(features, batch)[:, 0, output_index].clamp(min=0)
            is_requested = (indices >= padded_start) & (indices < padded_end)
            objective = (signal.square() / 2 * overlap_weights * is_requested).sum()
            (gradient,) = torch.autograd.grad(objective, features)
            magnitudes.index_add_(0, indices.ravel(), gradient.abs().amax(-1).ravel())
        return magnitudes[padded_start:padded_end, None]

    @classmethod
    def get_context_range(cls, start: int, end: int, contig_length: int) -> tuple[int, int]:
        flank_size = cls.get_flank_size()
        period = cls.get_shift_period()
        context_start = (start - flank_size) // period * period
        return max(context_start, 0), min(end + flank_size, contig_length)

    @classmethod
    def get_flank_size(cls) -> int:
        return cls.output_radius + SIGNAL_WINDOW_LENGTH // 2

    @classmethod
    def get_shift_period(cls) -> int:
        # Consecutive windows of the grid may alternate between the strands.
        return 2 * cls.window_stride
