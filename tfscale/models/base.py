"""The base class of all networks: the interface that training, inference and interpretation use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tfscale.models.calibration import Calibration
from tfscale.models.registry import NetworkSpec, Weights


class ModelInputs(NamedTuple):
    """A batch of windows. An input that the network does not read may be None.

    Attributes:
        sequence: Base codes, [window, position].
        accessibility: Normalized accessibility, [window, cell, position].
        average: The mean accessibility over the training dataset's cells, [window, position].
        tags: Counts of 5' read ends divided by their mean, [window, cell, position].
    """

    sequence: Tensor
    accessibility: Tensor | None = None
    average: Tensor | None = None
    tags: Tensor | None = None

    @classmethod
    def from_arrays(cls, device: torch.device, arrays: Mapping[str, np.ndarray]) -> ModelInputs:
        """Move `arrays`, whose keys are field names, to `device`."""
        inputs = cls(**{name: torch.from_numpy(array) for name, array in arrays.items()})
        return inputs.map_tensors(lambda tensor: tensor.to(device, non_blocking=True))

    @property
    def cell_count(self) -> int:
        """The length of the cell axis. It is 1 without accessibility, as all cells are equal."""
        return 1 if self.accessibility is None else self.accessibility.shape[1]

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> ModelInputs:
        """Apply `function` to each input that is not None."""
        tracks = (None if tensor is None else function(tensor) for tensor in self[1:])
        return ModelInputs(function(self.sequence), *tracks)

    def slice_positions(self, start: int, end: int) -> ModelInputs:
        """Return a view of positions `start` to `end` (exclusive) of each window."""
        return self.map_tensors(lambda tensor: tensor[..., start:end])

    def select_cell(self, cell_index: int) -> ModelInputs:
        """Return a view of one cell, with a cell axis of length 1."""
        cell_slice = slice(cell_index, cell_index + 1)
        return self.map_tensors(
            lambda tensor: tensor[:, cell_slice] if tensor.ndim == 3 else tensor
        )


type ForwardFunction = Callable[[ModelInputs], Tensor]


class InitialFilter(NamedTuple):
    """The filter of one output that a known motif initializes, if the TF has one.

    Attributes:
        correlation: The Pearson correlation between its initial and its trained weights.
        is_padded: Whether its initial weights have positions of zeros, as only a known motif's do.
        filter_indices: Its channels in the result of `Network.compute_filter_activations`.
    """

    correlation: float
    is_padded: bool
    filter_indices: slice


class Network(nn.Module, ABC):
    """Maps `ModelInputs` to float32 logits or signal, [window, cell, TF, position].

    The ends of a window are treated as the ends of a contig. A subclass sets `margin` and
    `alignment`, and implements `compute_features` and `compute_logits`.

    Attributes:
        margin: Outputs at least this far from the ends of a window are the same as in any longer
            window, if both windows are aligned. It is a multiple of `alignment`.
        alignment: An aligned window starts and ends at multiples of this.
        can_concatenate_windows: Whether `get_context_range` extends past the ends of a contig, so
            that several windows can be concatenated and predicted as one.
        stored_names: The name in weight files of each submodule, parameter or buffer whose
            attribute has another name. It applies to every component of a dotted name.
    """

    margin: ClassVar[int]
    alignment: ClassVar[int]
    can_concatenate_windows: ClassVar[bool] = False
    stored_names: ClassVar[Mapping[str, str]] = {}

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.spec = spec
        self.output_count = spec.outputs

    @abstractmethod
    def compute_features(self, inputs: ModelInputs, dtype: torch.dtype) -> Tensor:
        """Encode `inputs` as [window, cell, position, channel].

        The first four channels are A, C, G and T. Any accessibility channels follow them.
        """

    @abstractmethod
    def compute_logits(self, features: Tensor, inputs: ModelInputs) -> Tensor:
        """Map the result of `compute_features` to [window, cell, TF, position]."""

    def forward(self, inputs: ModelInputs) -> Tensor:
        """Map `inputs` to [window, cell, TF, position]."""
        return self.compute_logits(self.compute_features(inputs, torch.float32), inputs)

    def build_inference_function(self, dtype: torch.dtype) -> ForwardFunction:
        """Return a function like `forward` that omits `margin` positions at each end.

        It is valid until the weights change, and may compute in `dtype`. Override it with a faster
        form, such as one with fused layers.
        """

        def run_inference(inputs: ModelInputs) -> Tensor:
            logits: Tensor = self(inputs)
            return logits[..., self.margin : logits.shape[-1] - self.margin]

        return run_inference

    def export_weights(self) -> Weights:
        """Return a copy of the parameters and persistent buffers, by stored name."""
        return {
            self._get_stored_name(name): tensor.detach().cpu().numpy().copy()
            for name, tensor in self.state_dict().items()
        }

    def load_weights(self, weights: Mapping[str, np.ndarray], strict: bool = True) -> None:
        """Copy `weights`, by stored name, into the network. If `strict`, all names must match."""
        attribute_names = {self._get_stored_name(name): name for name in self.state_dict()}
        state = {
            attribute_names.get(name, name): torch.tensor(array) for name, array in weights.items()
        }
        self.load_state_dict(state, strict=strict)

    @classmethod
    def _get_stored_name(cls, attribute_name: str) -> str:
        components = attribute_name.split(".")
        return ".".join(cls.stored_names.get(component, component) for component in components)

    def split_parameters_by_weight_decay(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """Return the parameters that have weight decay, and those that do not."""
        decayed = [parameter for parameter in self.parameters() if parameter.ndim > 1]
        undecayed = [parameter for parameter in self.parameters() if parameter.ndim <= 1]
        return decayed, undecayed

    def compute_filter_activations(
        self, inputs: ModelInputs, position_slice: slice, output_index: int
    ) -> Tensor | None:
        """Return the first layer's activations within `position_slice`, [window, start, filter].

        Return None if the filters are too short to represent a motif.
        """
        return None

    def describe_initial_filter(self, output_index: int) -> InitialFilter | None:
        """Describe the filter that a known motif initializes, or return None if there is none."""
        return None

    def compute_gradient_magnitudes(
        self, inputs: ModelInputs, calibration: Calibration, output_index: int, start: int, end: int
    ) -> Tensor:
        """Return the absolute gradient of one output with respect to the features.

        Each position's logit is weighted by its probability, so confident sites dominate.

        Args:
            inputs: One window of one cell, covering the range from `get_context_range`.
            calibration: The output's calibration.
            output_index: The TF.
            start: The first position, relative to the window.
            end: The end position (exclusive).

        Returns:
            [position, channel] from `start` to `end`. Any channels after the first four describe
            accessibility.
        """
        inputs = self.pad_inputs(inputs)
        features = self.compute_features(inputs, torch.float32).requires_grad_()
        logits = calibration(self.compute_logits(features, inputs)[0, 0, output_index, start:end])
        (gradient,) = torch.autograd.grad(nn.functional.softplus(logits).sum(), features)
        return gradient[0, 0, start:end].abs()

    @classmethod
    def get_flank_size(cls) -> int:
        """Return the maximum number of bases on each side that a prediction depends on."""
        return cls.margin

    @classmethod
    def get_shift_period(cls) -> int:
        """Return the period, in bases, with which predictions are equivariant to shifts."""
        return cls.alignment

    @classmethod
    def round_up_to_alignment(cls, position: int) -> int:
        """Round `position` up to a multiple of `alignment`."""
        return -(-position // cls.alignment) * cls.alignment

    @classmethod
    def pad_inputs(cls, inputs: ModelInputs) -> ModelInputs:
        """Append unknown bases to `inputs` until their length is a multiple of `alignment`."""
        padding = -inputs.sequence.shape[1] % cls.alignment
        if not padding:
            return inputs
        return inputs.map_tensors(lambda tensor: nn.functional.pad(tensor, (0, padding)))

    @classmethod
    def get_context_range(cls, start: int, end: int, contig_length: int) -> tuple[int, int]:
        """Return the half-open range of a contig that is read to predict `start` to `end`."""
        # Twice the margin, so that the end of a contig is always computed from the same window.
        context_start = start // cls.alignment * cls.alignment - 2 * cls.margin
        context_end = cls.round_up_to_alignment(end) + 2 * cls.margin
        return max(context_start, 0), min(context_end, contig_length)
