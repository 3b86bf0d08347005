import math
from dataclasses import replace

import numpy as np

from tfscale.metrics.histogram import RankingMetrics
from tfscale.metrics.site_curve import SiteCurvePoint
from tfscale.models.calibration import Calibration
from tfscale.store.checkpoints import read_checkpoint, write_checkpoint
from tfscale.training.state import TfTrainingResult, TrainingState, ValidationRecord

VALIDATION = ValidationRecord(
    step=4, seconds=1.5, training_loss=0.3, validation_loss=0.2, average_precision=0.1
)


def test_missing_checkpoint_gives_initial_state(tmp_path):
    assert read_checkpoint(str(tmp_path)) == TrainingState()


def test_checkpoint_round_trips(tmp_path):
    result = TfTrainingResult(
        metrics=RankingMetrics(average_precision=0.4, auroc=0.9, prevalence=0.01),
        peak_count=7,
        calibration=Calibration(slope=2.0, intercept=-1.0),
        site_curve=[SiteCurvePoint(threshold=0.5, precision=0.6, recall=0.7)],
    )
    expected = TrainingState(step=4, history=[VALIDATION], stopped_by="patience", results=[result])
    weights = np.arange(6, dtype=np.float32).reshape(2, 3)
    write_checkpoint(str(tmp_path), replace(expected, arrays={"best": {"weight": weights}}))
    actual = read_checkpoint(str(tmp_path))
    np.testing.assert_array_equal(actual.arrays.pop("best")["weight"], weights)
    assert actual == expected


def test_checkpoint_accepts_non_finite_loss(tmp_path):
    state = TrainingState(history=[replace(VALIDATION, training_loss=math.inf)])
    write_checkpoint(str(tmp_path), state)
    assert read_checkpoint(str(tmp_path)) == state
