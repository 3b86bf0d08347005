"""Define what the driver sends to training workers, and the events that they send back.

The driver imports this module, so it must not import PyTorch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from tfscale.models.registry import NetworkSpec
from tfscale.models.regression import RegressionParameters
from tfscale.training.sampler import WindowSampler
from tfscale.training.settings import TrainingSettings
from tfscale.training.state import NamedArrays, ValidationRecord

if TYPE_CHECKING:
    from tfscale.training.validators import Validator

# Sends the driver a log message, a `TrainingProgressEvent` or an exception, and returns False if
# the job is canceled. An exception cancels every run of the job. None sends nothing, so it only
# polls for cancellation.
type EventCallback = Callable[[Any], bool]


class RegressionTaskProtocol(Protocol):
    """The logistic regression of one TF, which one worker fits and every worker loads."""

    def fit(self, local_cache_directory: str) -> None:
        """Fit the regression and store its parameters, unless they are already stored."""

    def load(self) -> RegressionParameters:
        """Read the stored parameters."""


class TrainingRunProtocol(Protocol):
    """A picklable description of one network to train.

    `local_cache_directory` is a directory on the worker's node for copies of remote shards.
    """

    @property
    def title(self) -> str:
        """The run's name in progress bars and messages."""

    @property
    def checkpoint_directory(self) -> str:
        """The directory of the run's checkpoint, which every node can access."""

    @property
    def network_spec(self) -> NetworkSpec:
        """The network's architecture and options."""

    @property
    def settings(self) -> TrainingSettings:
        """The training hyperparameters."""

    @property
    def site_count(self) -> int:
        """The number of training sites, from which `settings` computes the number of steps."""

    @property
    def regression_tasks(self) -> Sequence[RegressionTaskProtocol]:
        """The regressions that must be fitted before training starts."""

    @property
    def pretrained_weights(self) -> NamedArrays:
        """The weights that are copied from a base model. Empty if there is no base model."""

    def build_sampler(self, local_cache_directory: str) -> WindowSampler:
        """Build the sampler of training windows."""

    def build_validator(self, local_cache_directory: str, rank_slice: slice) -> Validator:
        """Build the validator for one worker's `rank_slice` of the validation data."""


@dataclass(frozen=True)
class TrainingProgressEvent:
    """A progress update from rank 0. `last_validation` is None before the first validation."""

    progress_fraction: float
    step: int
    planned_steps: int
    last_validation: ValidationRecord | None
