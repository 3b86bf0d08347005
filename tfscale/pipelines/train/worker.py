"""One network's training, in the picklable form that is sent to Ray Train's workers."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from tfscale.dataset.cell_files import CellFiles, open_cells
from tfscale.models.registry import NetworkSpec
from tfscale.scoring.regression import RegressionTask
from tfscale.store.tracks import StoredTrack
from tfscale.training.sampler import WindowSampler
from tfscale.training.settings import TrainingSettings
from tfscale.training.state import NamedArrays
from tfscale.training.tasks import get_task

if TYPE_CHECKING:
    from tfscale.training.validators import Validator

# At most 335 MB, which holds all of a small dataset.
SAMPLER_CACHED_CHUNKS = 1280
VALIDATOR_CACHED_CHUNKS = 8


@dataclass(frozen=True)
class TrainingRun:
    """Everything that a worker needs to train one network. It names no test cell or region.

    Attributes:
        title: Names the run in messages.
        checkpoint_directory: Where the run saves its state, and resumes from.
        network_spec: The architecture.
        settings: The hyperparameters.
        site_count: The number of training peaks, which sets the default number of steps.
        shared_tracks: The inputs that are the same in every cell.
        training_cells: The cells, limited to the training region.
        validation_cells: The cells, limited to the validation region.
        regression_tasks: One for each output, if the network reads accessibility.
        pretrained_weights: The weights that are taken from a base model.
    """

    title: str
    checkpoint_directory: str
    network_spec: NetworkSpec
    settings: TrainingSettings
    site_count: int
    shared_tracks: dict[str, StoredTrack]
    training_cells: list[CellFiles]
    validation_cells: list[CellFiles]
    regression_tasks: list[RegressionTask] = field(default_factory=list)
    pretrained_weights: NamedArrays = field(default_factory=dict)

    def build_sampler(self, local_cache_directory: str) -> WindowSampler:
        """Open the training cells. Shards on S3 are copied to `local_cache_directory`."""
        cells = open_cells(
            self.training_cells, self.shared_tracks, SAMPLER_CACHED_CHUNKS, local_cache_directory
        )
        return WindowSampler(cells, self.settings)

    def build_validator(self, local_cache_directory: str, rank_slice: slice) -> Validator:
        """Load the validation examples that `rank_slice` selects for one worker."""
        cells = open_cells(
            self.validation_cells,
            self.shared_tracks,
            VALIDATOR_CACHED_CHUNKS,
            local_cache_directory,
        )
        open_training_cells = partial(open_cells, self.training_cells, self.shared_tracks, 0)
        task = get_task(self.network_spec)
        return task.build_validator(self.network_spec, cells, open_training_cells, rank_slice)
