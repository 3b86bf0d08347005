import copy
import itertools

import numpy as np
import pytest
import torch
from toy_training import build_training_run, run_ddp_worker

from tfscale.errors import TfscaleError
from tfscale.models.calibration import Calibration
from tfscale.store.checkpoints import read_checkpoint, write_checkpoint
from tfscale.training import loop

WORKER_TIMEOUT_SECONDS = 120


def iterate_states(state=None, **settings):
    _, states = build_training_run(state, **settings)
    return states


def are_arrays_equal(actual, expected):
    return all(np.array_equal(actual[name], expected[name]) for name in actual)


@pytest.fixture
def clock(monkeypatch):
    """A clock that advances by one second whenever it is read."""
    seconds = itertools.count()
    monkeypatch.setattr(loop, "monotonic", lambda: next(seconds))
    return seconds


@pytest.mark.slow
def test_training_reaches_high_average_precision():
    *_, state = iterate_states(max_steps=96)
    assert state.step == 96
    assert state.stopped_by == "max_steps"
    assert len(state.history) == 2
    assert state.best_validation.average_precision > 0.9


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    states = iterate_states(max_steps=16)
    write_checkpoint(str(tmp_path), next(states))
    expected = next(states)
    checkpoint = read_checkpoint(str(tmp_path))
    assert not are_arrays_equal(checkpoint.arrays["live"], expected.arrays["live"])
    (actual,) = iterate_states(checkpoint, max_steps=16)
    for group, expected_arrays in expected.arrays.items():
        assert are_arrays_equal(actual.arrays[group], expected_arrays)


def test_early_stopping_retains_best_weights(monkeypatch):
    losses = iter([5.0, 3.0, 4.0, 3.5, 1.0])
    fit_histogram = Calibration.fit_histogram

    def fit_with_scripted_loss(histogram):
        calibration, _ = fit_histogram(histogram)
        return calibration, next(losses)

    monkeypatch.setattr(Calibration, "fit_histogram", fit_with_scripted_loss)
    states = [
        copy.deepcopy(state) for state in iterate_states(max_steps=80, validations=10, patience=2)
    ]
    final_state = states[-1]
    assert final_state.step == 32
    assert final_state.stopped_by == "patience"
    assert final_state.best_validation.step == 16
    assert are_arrays_equal(final_state.arrays["best"], states[1].arrays["averaged"])
    assert not are_arrays_equal(final_state.arrays["best"], final_state.arrays["averaged"])


def test_time_limit_stops_training_with_checkpoints_between_validations(clock):
    states = [copy.copy(state) for state in iterate_states(max_minutes=2, checkpoint_minutes=0.25)]
    final_state = states[-1]
    assert final_state.stopped_by == "max_minutes"
    assert 110 < final_state.seconds < 140
    assert len(final_state.history) == 2
    assert len(states) > 2


def test_slow_validation_runs_less_often_under_time_limit(clock, monkeypatch):
    run_validation = loop._run_validation

    def run_slow_validation(*arguments):
        run_validation(*arguments)
        for _ in range(20):
            next(clock)

    monkeypatch.setattr(loop, "_run_validation", run_slow_validation)
    *_, state = iterate_states(max_minutes=5, validations=20)
    assert len(state.history) <= 4
    assert state.stopped_by == "max_minutes"


def test_diverged_training_raises_error():
    with pytest.raises(TfscaleError, match="diverged"):
        list(iterate_states(max_steps=8, learning_rate=1e30))


@pytest.mark.slow
def test_two_workers_with_different_batches_end_with_identical_weights(tmp_path):
    context = torch.multiprocessing.get_context("spawn")
    workers = [context.Process(target=run_ddp_worker, args=(rank, tmp_path)) for rank in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(WORKER_TIMEOUT_SECONDS)
    assert [worker.exitcode for worker in workers] == [0, 0]

    rank_0_state = read_checkpoint(str(tmp_path / "0"))
    rank_1_state = read_checkpoint(str(tmp_path / "1"))
    *_, single_worker_state = iterate_states(max_steps=16)
    for group in ("live", "averaged", "best"):
        assert are_arrays_equal(rank_0_state.arrays[group], rank_1_state.arrays[group])
        assert not are_arrays_equal(rank_0_state.arrays[group], single_worker_state.arrays[group])
