"""The interface through which any network is run over a range of a contig."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from torch import Tensor

from tfscale.inference.device import Device
from tfscale.models.base import ModelInputs, Network
from tfscale.models.calibration import Calibration

# A (cell index, output index) pair for each track.
type RequestedTracks = Sequence[tuple[int, int]]


class Predictor(Protocol):
    """Runs one network. `Architecture.predictor_class` selects the implementation.

    An implementation's constructor takes the arguments of `build_predictor`.
    """

    @property
    def network(self) -> Network:
        """The network, in evaluation mode on `device`."""

    @property
    def calibrations(self) -> Sequence[Calibration]:
        """The calibration of each output."""

    @property
    def device(self) -> Device:
        """The device and the precision of the computation."""

    def predict_tracks(
        self, inputs: ModelInputs, start: int, end: int, requested_tracks: RequestedTracks
    ) -> Iterator[Tensor]:
        """Yield the predictions [position] of each requested track, with 0 at unknown bases.

        Args:
            inputs: One window, covering the range from `Network.get_context_range`.
            start: The first position, relative to the window.
            end: The end position (exclusive).
            requested_tracks: The tracks, in the order in which they are yielded.
        """


class WindowPredictor(Predictor, Protocol):
    """The predictor of an architecture that has a `fixed_window_length`."""

    def predict_windows(self, sequences: Tensor) -> Tensor:
        """Map base codes [window, position] to the raw outputs [window, TF, position]."""
