"""The prediction tasks: everything that differs between predicting binding and predicting signal.

Importing this module does not import PyTorch, so the methods that need it import it themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol, cast

import numpy as np

from tfscale.genome.signal_windows import compute_signal_target
from tfscale.models.registry import NetworkSpec, TaskName
from tfscale.training.batches import CellData, SignalCellData

if TYPE_CHECKING:
    from torch import Tensor

    from tfscale.training.validators import Validator

# The GNet paper's threshold, in log10(1 + signal).
MIN_PREDICTED_SIGNAL = 0.3


class Task(Protocol):
    """What a network predicts, and how it is trained and validated.

    Attributes:
        name: The value of `Architecture.task_name` that selects the task.
        outputs_are_probabilities: Whether predictions are probabilities of binding, which can be
            calibrated and scored against peaks at each base.
        requires_signal_tracks: Whether the targets come from ChIP signal tracks. If so, whole
            peaks select the windows, and the job file's `labels` section does not apply.
        summary_metrics: The `ValidationRecord` fields that a training summary shows, by heading.
    """

    name: ClassVar[TaskName]
    outputs_are_probabilities: ClassVar[bool]
    requires_signal_tracks: ClassVar[bool]
    summary_metrics: ClassVar[Mapping[str, str]]

    def transform_target(self, signal: np.ndarray) -> np.ndarray:
        """Convert measured ChIP `signal` to the scale on which it is compared with predictions."""

    def compute_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss of `outputs` against `labels` of the same shape."""

    def build_validator(
        self,
        spec: NetworkSpec,
        validation_cells: Sequence[CellData],
        open_training_cells: Callable[[], Sequence[CellData]],
        rank_slice: slice,
    ) -> Validator:
        """Create one worker's validator.

        Args:
            spec: The network that is validated.
            validation_cells: The cells, restricted to the validation regions.
            open_training_cells: Returns the training cells. Only their labels are read.
            rank_slice: Selects this worker's tiles or windows.
        """

    def compute_motif_threshold(self, max_scores: Sequence[float]) -> float:
        """Return the score above which a peak is searched for motifs, given each peak's maximum."""


class BindingTask:
    """Predicts the probability that each base is bound. It implements `Task`."""

    name: ClassVar[TaskName] = "binding"
    outputs_are_probabilities: ClassVar[bool] = True
    requires_signal_tracks: ClassVar[bool] = False
    summary_metrics: ClassVar[Mapping[str, str]] = {}

    def transform_target(self, signal: np.ndarray) -> np.ndarray:
        """Return `signal` unchanged, because the targets are peaks."""
        return signal

    def compute_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return the mean cross-entropy of the logits `outputs`."""
        from tfscale.training.losses import compute_masked_cross_entropy

        return compute_masked_cross_entropy(outputs, labels)

    def build_validator(
        self,
        spec: NetworkSpec,
        validation_cells: Sequence[CellData],
        open_training_cells: Callable[[], Sequence[CellData]],
        rank_slice: slice,
    ) -> Validator:
        """Create a validator over a stratified sample of tiles."""
        from tfscale.models.atlas.regression import build_regression_spec
        from tfscale.training.validators import TileValidator, select_validation_tiles

        margin = spec.get_network_class().margin
        if spec.accessibility:
            # The regression baseline is validated on the same tiles.
            margin = max(margin, build_regression_spec().get_network_class().margin)
        tiles = select_validation_tiles(validation_cells)[rank_slice]
        return TileValidator(validation_cells, tiles, margin)

    def compute_motif_threshold(self, max_scores: Sequence[float]) -> float:
        """Return the median, because all of a rare TF's probabilities are low."""
        return float(np.median(max_scores))


class SignalTask:
    """Predicts log10(1 + ChIP signal) at each base. It implements `Task`."""

    name: ClassVar[TaskName] = "signal"
    outputs_are_probabilities: ClassVar[bool] = False
    requires_signal_tracks: ClassVar[bool] = True
    summary_metrics: ClassVar[Mapping[str, str]] = {"window AP": "average_precision", "PCC": "pcc"}

    def transform_target(self, signal: np.ndarray) -> np.ndarray:
        """Return log10(1 + `signal`), with negative values set to 0."""
        return compute_signal_target(signal.clip(min=0))

    def compute_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return the mean squared error."""
        from tfscale.training.losses import compute_masked_squared_error

        return compute_masked_squared_error(outputs, labels)

    def build_validator(
        self,
        spec: NetworkSpec,
        validation_cells: Sequence[CellData],
        open_training_cells: Callable[[], Sequence[CellData]],
        rank_slice: slice,
    ) -> Validator:
        """Create a validator over windows at peaks and upstream of them."""
        from tfscale.training.signal_validators import SignalWindowValidator, compute_peak_rate

        signal_cells = cast(Sequence[SignalCellData], validation_cells)
        training_cells = cast(Sequence[SignalCellData], open_training_cells())
        genome_peak_rate = compute_peak_rate([*training_cells, *signal_cells])
        return SignalWindowValidator(signal_cells, rank_slice, genome_peak_rate)

    def compute_motif_threshold(self, max_scores: Sequence[float]) -> float:
        """Return the GNet paper's fixed threshold."""
        return MIN_PREDICTED_SIGNAL


BINDING_TASK: Task = BindingTask()
SIGNAL_TASK: Task = SignalTask()
TASKS: Mapping[str, Task] = {task.name: task for task in (BINDING_TASK, SIGNAL_TASK)}


def get_task(network_spec: NetworkSpec) -> Task:
    """Return the task of the architecture of `network_spec`."""
    return TASKS[network_spec.architecture_info.task_name]
