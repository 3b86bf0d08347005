"""The latest checkpoint of a training run: one Arrow record of arrays and JSON metadata."""

import json
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pydantic
import safetensors.numpy

from tfscale import filesystem
from tfscale.store.embedded_schemas import StoredTfTrainingResult, StoredValidationRecord
from tfscale.store.records import read_record, write_records
from tfscale.store.stored_as import StoredAs
from tfscale.training.state import TrainingState

CHECKPOINT_FILE_NAME = "checkpoint.arrow"
METADATA_COLUMN = "metadata"


@dataclass
class CheckpointMetadata:
    """The stored form of a `TrainingState`.

    Attributes:
        step: The number of completed optimizer steps.
        planned_steps: The number of steps in the learning rate schedule.
        seconds: The elapsed training time.
        seconds_waiting_for_data: The time within `seconds` that was spent waiting for batches.
        history: Every validation so far.
        stopped_by: The reason that training stopped, or None if it is unfinished.
        workers: The number of training workers.
        device: A description of the training device.
        results: One result for each TF, once training has stopped.
        arrays: Always empty, because each group of arrays has its own column.
    """

    step: int
    planned_steps: int
    seconds: float
    seconds_waiting_for_data: float
    history: list[StoredValidationRecord]
    stopped_by: str | None
    workers: int
    device: str
    results: list[StoredTfTrainingResult]
    arrays: dict[str, Any]


METADATA_ADAPTER: pydantic.TypeAdapter[TrainingState] = pydantic.TypeAdapter(
    Annotated[TrainingState, StoredAs(CheckpointMetadata)]
)


def write_checkpoint(directory: str, state: TrainingState) -> None:
    """Replace the checkpoint in `directory` with `state`."""
    contents = {group: safetensors.numpy.save(arrays) for group, arrays in state.arrays.items()}
    metadata = METADATA_ADAPTER.dump_python(replace(state, arrays={}))
    contents[METADATA_COLUMN] = json.dumps(metadata).encode()
    record = {column: np.frombuffer(data, np.uint8) for column, data in contents.items()}
    write_records(filesystem.join_path(directory, CHECKPOINT_FILE_NAME), [record], compress=False)


def read_checkpoint(directory: str) -> TrainingState:
    """Read the checkpoint in `directory`, or return the initial state if there is none."""
    path = filesystem.join_path(directory, CHECKPOINT_FILE_NAME)
    if not filesystem.path_exists(path):
        return TrainingState()
    contents = {column: array.tobytes() for column, array in read_record(path).items()}
    state = METADATA_ADAPTER.validate_python(json.loads(contents.pop(METADATA_COLUMN)))
    state.arrays = {group: safetensors.numpy.load(data) for group, data in contents.items()}
    return state
