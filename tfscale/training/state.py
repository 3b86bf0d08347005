"""The state of a training run: everything needed to resume it, or to store its best weights."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tfscale.metrics.histogram import RankingMetrics
from tfscale.metrics.site_curve import SiteCurvePoint
from tfscale.models.calibration import Calibration

type NamedArrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class ValidationRecord:
    """The result of one validation during training.

    Attributes:
        step: The number of completed steps.
        seconds: The training time so far.
        training_loss: The mean loss since the previous validation.
        validation_loss: The loss by which the best checkpoint is selected.
        average_precision: Over bases for binding, and over windows for signal.
        pcc: The Pearson correlation with the measured signal, for a signal model.
    """

    step: int
    seconds: float
    training_loss: float
    validation_loss: float
    average_precision: float
    pcc: float | None = None


@dataclass(frozen=True)
class TfTrainingResult:
    """The results of one output of a finished run, on the validation regions.

    Attributes:
        metrics: The network's metrics over bases.
        peak_count: The number of bound intervals.
        calibration: The fitted calibration, or None for a signal model.
        site_curve: The precision and recall of called sites at each threshold.
        accessibility: The metrics of accessibility as a baseline, if the network reads it.
        regression: The metrics of the regression baseline, if the network reads accessibility.
        is_regression: Whether the output was reset to the regression.
    """

    metrics: RankingMetrics
    peak_count: int
    calibration: Calibration | None
    site_curve: list[SiteCurvePoint]
    accessibility: RankingMetrics | None = None
    regression: RankingMetrics | None = None
    is_regression: bool = False


@dataclass
class TrainingState:
    """The contents of a checkpoint.

    Attributes:
        step: The number of completed steps.
        planned_steps: The step limit.
        seconds: The training time so far, without start-up.
        seconds_waiting_for_data: The part of `seconds` that was spent waiting for batches.
        history: The validations so far.
        stopped_by: "max_steps", "max_minutes" or "patience", or None while the run continues.
        workers: The number of workers.
        device: A description of the device.
        results: The result of each output, once the run has stopped.
        arrays: The groups of `Trainer.get_state`, and the "best" weights.
    """

    step: int = 0
    planned_steps: int = 0
    seconds: float = 0.0
    seconds_waiting_for_data: float = 0.0
    history: list[ValidationRecord] = field(default_factory=list)
    stopped_by: str | None = None
    workers: int = 1
    device: str = ""
    results: list[TfTrainingResult] = field(default_factory=list)
    arrays: dict[str, NamedArrays] = field(default_factory=dict)

    @property
    def best_validation(self) -> ValidationRecord:
        """The first record with the lowest validation loss."""
        return min(self.history, key=lambda record: record.validation_loss)
