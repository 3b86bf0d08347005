"""The schema of card.json, which holds everything about a model except its arrays.

Field names are stored keys. docs/models.md describes the format.
"""

from itertools import chain
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, model_validator

from tfscale import __version__
from tfscale.config.job_config import LabelConfig, ReadFilterConfig, SplitConfig, StrictModel
from tfscale.store.embedded_schemas import (
    StoredCalibration,
    StoredNetworkSpec,
    StoredSiteCurvePoint,
    StoredTrackProfile,
    StoredTrainingSettings,
    StoredValidationRecord,
)

# A version 1 card lacks the fields that are marked "since version 2", and loads their defaults.
CARD_FORMAT_VERSION = 2

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class TrainingSummary(StrictModel):
    """The record of how one network was trained.

    Attributes:
        cells: The training cells.
        validation_cells: The validation cells.
        cells_of: For each TF, the training and validation cells whose peaks were read.
        split: The network's split, if it differs from the card's.
        settings: The training settings, including the seed.
        workers: The number of training workers.
        device: A description of the training device.
        steps: The number of completed optimizer steps.
        planned_steps: The number of steps in the schedule (since version 2).
        seconds: The elapsed training time.
        seconds_waiting_for_data: The time within `seconds` that was spent waiting for batches.
        stopped_by: The reason that training stopped, such as "max_minutes".
        best_step: The step with the lowest validation loss.
        history: Every validation, in order.
        trials: The sampled settings and the validation loss of each hyperparameter trial.
    """

    cells: list[str]
    validation_cells: list[str]
    cells_of: dict[str, list[str]]
    split: SplitConfig | None = None
    settings: StoredTrainingSettings
    workers: int
    device: str
    steps: int
    planned_steps: int | None = None
    seconds: float
    seconds_waiting_for_data: float
    stopped_by: str
    best_step: int
    history: list[StoredValidationRecord]
    trials: list[dict[str, float]] = []

    @property
    def is_timed_out(self) -> bool:
        """Whether `training.max_minutes` ended the training."""
        return self.stopped_by == "max_minutes"


class TfValidation(StrictModel):
    """One TF's per-base metrics on the validation regions.

    Attributes:
        peak_count: The number of validation peaks.
        average_precision: The network's average precision.
        auroc: The network's area under the ROC curve.
        baselines: The average precision of each baseline, by name.
        is_regression: Whether the atlas was reset to its initial logistic regression.
        failure: The reason that the TF is no better than chance, or None if it is better.
    """

    peak_count: int
    average_precision: float
    auroc: float
    baselines: dict[str, float]
    is_regression: bool
    failure: str | None


class ModelMember(StrictModel):
    """One network of a model. Members with the same TFs form an ensemble.

    Attributes:
        tfs: The TF of each network output, in order.
        network: The architecture and its options.
        weights: The SHA-256 digest of the weights file.
        calibrations: For each TF, the Platt scaling that was fitted to the validation data.
        site_curves: For each TF, the validation precision and recall of sites by threshold.
        validation: For each TF, the validation metrics (since version 2).
        initial_motifs: For each TF that was initialized from a known motif, the motif's name
            (since version 2).
        training: The training record, or None for an imported network.
        imported_from: The name of the file that the weights were imported from.
    """

    tfs: Annotated[list[str], Field(min_length=1)]
    network: StoredNetworkSpec
    weights: Digest
    calibrations: dict[str, StoredCalibration] = {}
    site_curves: dict[str, list[StoredSiteCurvePoint]] = {}
    validation: dict[str, TfValidation] = {}
    initial_motifs: dict[str, str] = {}
    training: TrainingSummary | None = None
    imported_from: str | None = None

    @model_validator(mode="after")
    def _validate_tfs(self) -> ModelMember:
        if len(self.tfs) != self.network.outputs:
            raise ValueError(
                f"tfs has {len(self.tfs)} entries, but network.outputs is {self.network.outputs}"
            )
        if self.training and set(self.training.cells_of) != set(self.tfs):
            raise ValueError("training.cells_of and tfs name different TFs")
        return self

    def describe_outcome(self, tf: str) -> str:
        """Summarize the training of `tf`, which has a validation record, in a few words."""
        validation = self.validation[tf]
        if validation.failure:
            outcome = "no better than chance: no sites"
        elif validation.is_regression:
            outcome = "regression kept"
        else:
            outcome = "trained"
        if self.training and self.training.is_timed_out:
            outcome += f"; cut short at step {self.training.steps:,}"
        return outcome


class NormalizationMetadata(StrictModel):
    """How a model normalizes accessibility.

    In an imported model, a value that `tfscale import` was not given is None, and is taken from
    the job file.

    Attributes:
        method: The normalization method.
        reference: The SHA-256 digest of the reference distribution.
        average: The digest of the average accessibility track.
        average_cells: The cells that were averaged.
        profiles: The summary statistics of each raw training track.
    """

    method: Literal["quantile", "none"] | None = None
    reference: Digest | None = None
    average: Digest | None = None
    average_cells: list[str] = []
    profiles: list[StoredTrackProfile] = []


class ModelCard(StrictModel):
    """The contents of card.json.

    Attributes:
        format_version: The version of this schema.
        tfscale_version: The version of tfscale that wrote the card.
        members: The model's networks.
        normalisation: How accessibility is normalized.
        split: The split that was used for training, with any default regions filled in.
        labels: The label settings that were used for training.
        reads: The filters that were applied to BAM and CRAM files (since version 2).
        genome: The length of each contig.
    """

    format_version: int = CARD_FORMAT_VERSION
    tfscale_version: str = __version__
    members: Annotated[list[ModelMember], Field(min_length=1)]
    normalisation: NormalizationMetadata
    split: SplitConfig | None = None
    labels: LabelConfig | None = None
    reads: ReadFilterConfig | None = None
    genome: dict[str, PositiveInt] | None = None

    @property
    def tfs(self) -> list[str]:
        """The distinct TFs of all members, in order of first occurrence."""
        return list(dict.fromkeys(chain.from_iterable(member.tfs for member in self.members)))
