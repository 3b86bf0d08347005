"""The training loop, which is the same on one worker and on many, and the final validation."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from time import monotonic

import numpy as np
import torch

from tfscale.inference.device import Device
from tfscale.metrics.histogram import RankingMetrics, ScoreHistogram
from tfscale.models.atlas.network import build_regression_network
from tfscale.models.base import Network
from tfscale.models.registry import NetworkSpec
from tfscale.models.regression import RegressionParameters
from tfscale.training.batches import WindowBatch
from tfscale.training.settings import TrainingSettings
from tfscale.training.state import NamedArrays, TfTrainingResult, TrainingState, ValidationRecord
from tfscale.training.trainer import Trainer, all_reduce_mean, all_reduce_sum
from tfscale.training.validators import TileValidator, Validator, get_histogram

MIN_TRAINING_TO_VALIDATION_TIME_RATIO = 6
# Reading the elapsed time needs an all-reduce, so small steps do not each do it.
MAX_STEPS_PER_CLOCK_SYNC = 8
BASES_PER_CLOCK_SYNC = 1 << 18


class _TrainingSchedule:
    """Decides when to validate, to checkpoint and to stop, from the step and time in `state`."""

    def __init__(
        self, settings: TrainingSettings, state: TrainingState, final_validation_count: int
    ) -> None:
        self.settings = settings
        self.state = state
        self.final_validation_count = final_validation_count
        self.max_seconds = 60 * (settings.max_minutes or math.inf)
        self.last_checkpoint_time = state.seconds
        self.last_validation_time = state.seconds
        self.validation_seconds = 0.0
        step_count = BASES_PER_CLOCK_SYNC // (settings.batch_size * settings.window)
        self.steps_per_clock_sync = min(max(step_count, 1), MAX_STEPS_PER_CLOCK_SYNC)

    @property
    def progress_fraction(self) -> float:
        """The fraction of the steps or of the time limit that is used, whichever is greater."""
        reserved_seconds = self.final_validation_count * self.validation_seconds
        time_fraction = (self.state.seconds + reserved_seconds) / self.max_seconds
        step_fraction = self.state.step / self.state.planned_steps
        return min(max(step_fraction, time_fraction), 1)

    def compute_learning_rate(self) -> float:
        factor = self.settings.resolved_recipe.compute_learning_rate_factor(
            self.state.step, self.state.planned_steps, self.progress_fraction
        )
        return self.settings.learning_rate * factor

    def is_clock_sync_due(self) -> bool:
        step = self.state.step
        return step % self.steps_per_clock_sync == 0 or step >= self.state.planned_steps

    def is_validation_due(self) -> bool:
        if self.progress_fraction >= 1:
            return True
        if self.progress_fraction < (len(self.state.history) + 1) / self.settings.validations:
            return False
        if not self.settings.max_minutes:
            return True
        # Validation must not consume most of a short time limit.
        training_seconds = self.state.seconds - self.last_validation_time
        return training_seconds >= MIN_TRAINING_TO_VALIDATION_TIME_RATIO * self.validation_seconds

    def is_checkpoint_due(self) -> bool:
        elapsed_seconds = self.state.seconds - self.last_checkpoint_time
        return elapsed_seconds >= 60 * self.settings.checkpoint_minutes

    def finish_validation(self, elapsed_seconds: float) -> None:
        """Record a validation that ended at `elapsed_seconds`, and set any reason to stop."""
        state = self.state
        is_complete = self.progress_fraction >= 1
        self.validation_seconds = elapsed_seconds - state.seconds
        state.seconds += self.validation_seconds
        self.last_validation_time = state.seconds
        validations_since_best = len(state.history) - 1 - state.history.index(state.best_validation)
        if is_complete:
            state.stopped_by = "max_steps" if state.step == state.planned_steps else "max_minutes"
        elif validations_since_best >= self.settings.patience:
            state.stopped_by = "patience"


def run_training_loop(
    trainer: Trainer,
    batches: Iterator[WindowBatch],
    validator: Validator,
    settings: TrainingSettings,
    max_steps: int,
    state: TrainingState,
    on_progress: Callable[[float, TrainingState], None] = lambda progress_fraction, state: None,
    regressions: Sequence[RegressionParameters] = (),
) -> Iterator[TrainingState]:
    """Continue training from `state`, and yield it whenever it should be checkpointed.

    Every decision uses values that are averaged over the workers, so all stop at the same step.

    Args:
        trainer: This worker's trainer. Any arrays in `state` are loaded into it.
        batches: This worker's batches, from `state.step` on.
        validator: This worker's validator.
        settings: The hyperparameters.
        max_steps: The step limit.
        state: The state of the run, which is updated in place.
        on_progress: Called every few steps with the completed fraction and `state`.
        regressions: As in `finalize_training`.
    """
    if state.arrays:
        trainer.load_state(state.arrays)
    state.planned_steps = max_steps
    # Time is reserved for the last validation, and then for those of `finalize_training`.
    schedule = _TrainingSchedule(settings, state, final_validation_count=3 if regressions else 2)
    losses = []
    start_time: float | None = None

    while not state.stopped_by:
        request_time = monotonic()
        batch = next(batches)
        if start_time is None:
            # The wait for the first batch is start-up time, not training time.
            start_time = monotonic() - state.seconds
        else:
            state.seconds_waiting_for_data += monotonic() - request_time
        losses.append(trainer.train_step(batch, schedule.compute_learning_rate(), state.step))
        state.step += 1
        if not schedule.is_clock_sync_due():
            continue

        state.seconds = _measure_mean_elapsed_time(start_time, trainer.device)
        on_progress(schedule.progress_fraction, state)
        if schedule.is_validation_due():
            trainer.recompute_batch_norm_statistics()
            trainer.synchronize_buffers()
            _run_validation(trainer, validator, state, torch.stack(losses).mean())
            losses.clear()
            schedule.finish_validation(_measure_mean_elapsed_time(start_time, trainer.device))
        elif schedule.is_checkpoint_due():
            trainer.synchronize_buffers()
        else:
            continue

        if state.stopped_by:
            state.arrays["best"], state.results = finalize_training(
                trainer, validator.get_final_validator(), state.arrays["best"], regressions
            )
        trainer.verify_weights_synchronized()
        state.arrays |= trainer.get_state()
        schedule.last_checkpoint_time = state.seconds
        yield state


def _measure_mean_elapsed_time(start_time: float, device: Device) -> float:
    """Return the mean over the workers of the seconds since each one's `start_time`."""
    elapsed_seconds = torch.tensor(monotonic() - start_time, device=device.torch_device)
    return float(all_reduce_mean(elapsed_seconds))


def _run_validation(
    trainer: Trainer, validator: Validator, state: TrainingState, mean_loss: torch.Tensor
) -> None:
    """Validate the averaged network, and record the result and any new best weights in `state`."""
    statistics = validator.accumulate_statistics(trainer.ema_model, trainer.device)
    metrics = validator.compute_metrics(all_reduce_sum(statistics, trainer.device))
    # Processors round differently, and workers that disagreed on the best validation would hang.
    losses = torch.tensor([float(mean_loss), metrics.loss], device=trainer.device.torch_device)
    training_loss, validation_loss = all_reduce_mean(losses).tolist()
    record = ValidationRecord(
        step=state.step,
        seconds=state.seconds,
        training_loss=training_loss,
        validation_loss=validation_loss,
        average_precision=metrics.average_precision,
        pcc=metrics.pcc,
    )
    state.history.append(record)
    if state.best_validation is record:
        state.arrays["best"] = trainer.ema_model.export_weights()


def finalize_training(
    trainer: Trainer,
    validator: TileValidator,
    weights: NamedArrays,
    regressions: Sequence[RegressionParameters],
) -> tuple[NamedArrays, list[TfTrainingResult]]:
    """Validate the best checkpoint and the baselines. Every worker calls this.

    If the architecture has `reset_outputs`, a TF that validates worse than its regression is reset
    to that regression.

    Args:
        trainer: Provides the network's spec and the device.
        validator: Holds this worker's validation tiles.
        weights: The weights of the best checkpoint.
        regressions: One for each output, or none if the network reads no accessibility.

    Returns:
        The final weights, and a result for each output.
    """
    spec = trainer.model.spec
    device = trainer.device
    statistics = _compute_final_statistics(spec.build_network(weights), validator, device)
    if not regressions:
        return weights, validator.summarize_statistics(statistics)

    baseline = _build_baseline_network(spec, regressions)
    baseline_statistics = _compute_final_statistics(baseline, validator, device)
    baseline_metrics = _compute_output_metrics(baseline_statistics)
    accessibility_counts = all_reduce_sum(validator.accumulate_accessibility_histograms(), device)

    is_reset = np.zeros(spec.outputs, bool)
    reset_outputs = spec.architecture_info.reset_outputs
    if reset_outputs:
        for index, metrics in enumerate(_compute_output_metrics(statistics)):
            is_reset[index] = metrics.average_precision < baseline_metrics[index].average_precision
        statistics[is_reset] = baseline_statistics[is_reset]
        weights = reset_outputs(weights, baseline.export_weights(), is_reset)

    results = []
    for index, result in enumerate(validator.summarize_statistics(statistics)):
        accessibility_histogram = ScoreHistogram.from_logit_counts(accessibility_counts[index])
        results.append(
            replace(
                result,
                regression=baseline_metrics[index],
                accessibility=accessibility_histogram.compute_metrics(),
                is_regression=bool(is_reset[index]),
            )
        )
    return weights, results


def _build_baseline_network(
    spec: NetworkSpec, regressions: Sequence[RegressionParameters]
) -> Network:
    """Create a network that computes `regressions`: of `spec` if it can be reset to them."""
    architecture = spec.architecture_info
    if not architecture.reset_outputs:
        return build_regression_network(regressions)
    return spec.build_network(architecture.build_initial_weights(regressions, spec), strict=False)


def _compute_final_statistics(
    network: Network, validator: TileValidator, device: Device
) -> np.ndarray:
    network = network.to(device.torch_device).eval()
    statistics = validator.accumulate_statistics(network, device, include_sites=True)
    return all_reduce_sum(statistics, device)


def _compute_output_metrics(statistics: np.ndarray) -> list[RankingMetrics]:
    return [get_histogram(row).compute_metrics() for row in statistics]
