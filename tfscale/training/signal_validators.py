"""Validation of signal networks: on windows during training, and on called sites at its end."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.signal_windows import SIGNAL_WINDOW_RADIUS
from tfscale.inference.device import Device
from tfscale.inference.ensemble import build_predictor
from tfscale.metrics.signal import compute_signal_metrics, compute_window_scores
from tfscale.metrics.site_curve import (
    CALLS_COLUMN,
    TRUE_CALLS_COLUMN,
    SiteCurvePoint,
    compute_site_curve,
)
from tfscale.models.base import ModelInputs, Network
from tfscale.models.calibration import Calibration
from tfscale.models.signal_network import SignalNetwork
from tfscale.training.batches import CellData, SignalCellData, WindowBatch
from tfscale.training.validators import (
    TileScorer,
    TileValidator,
    ValidationMetrics,
    get_histogram,
    get_site_counts,
    require_finite_outputs,
    select_validation_tiles,
)

MAX_WINDOWS_PER_CLASS = 2048
MIN_TILES_PER_STRATUM = 448
MAX_TILES_PER_STRATUM = 4096
TARGET_PEAK_COUNT = 40
MAX_CALLED_TO_BOUND_RATIO = 10


class _ValidationWindow(NamedTuple):
    cell_index: int
    center: int
    is_positive: bool


def _select_validation_windows(cells: Sequence[SignalCellData]) -> list[_ValidationWindow]:
    """Sample up to MAX_WINDOWS_PER_CLASS windows at peaks, and as many upstream of peaks."""
    rng = np.random.default_rng(0)
    windows = []
    for is_positive in (True, False):
        candidates = []
        for cell_index, cell in enumerate(cells):
            centers = cell.labels.bound if is_positive else cell.negative_centers
            for start, end in centers:
                for center in range(start, end):
                    candidates.append(_ValidationWindow(cell_index, center, is_positive))
        indices = rng.permutation(len(candidates))[:MAX_WINDOWS_PER_CLASS]
        windows += [candidates[index] for index in indices]
    return sorted(windows)


class SignalWindowValidator:
    """A `Validator` over one worker's windows, which it holds in memory.

    Args:
        cells: The validation cells.
        rank_slice: Selects this worker's windows.
        genome_peak_rate: The best estimate of the number of peaks per base of the genome.
    """

    def __init__(
        self, cells: Sequence[SignalCellData], rank_slice: slice, genome_peak_rate: float
    ) -> None:
        self.cells = cells
        self.rank_slice = rank_slice
        self.genome_peak_rate = genome_peak_rate
        windows = _select_validation_windows(cells)
        self.is_positive = np.array([window.is_positive for window in windows])
        rows = []
        for window in windows[rank_slice]:
            start = window.center - SIGNAL_WINDOW_RADIUS
            end = window.center + SIGNAL_WINDOW_RADIUS + 1
            rows.append(cells[window.cell_index].read_labeled_window(start, end))
        self.batch = WindowBatch.from_rows(rows) if rows else None

    @torch.inference_mode()
    def accumulate_statistics(self, network: Network, device: Device) -> np.ndarray:
        """Return the result of `compute_window_scores`, with zeros for other workers' windows."""
        scores = np.zeros((len(self.is_positive), 3))
        if self.batch is None:
            return scores
        sequences = torch.from_numpy(self.batch.sequence).to(device.torch_device)
        run_inference = network.build_inference_function(device.dtype)
        signal = cast(SignalNetwork, network).predict_windows(run_inference, sequences)[:, 0].cpu()
        require_finite_outputs(signal)
        targets = self.batch.labels.astype(np.float32)
        scores[self.rank_slice] = compute_window_scores(signal.numpy(), targets)
        return scores

    def compute_metrics(self, statistics: np.ndarray) -> ValidationMetrics:
        """Return the mean squared error, the average precision over windows, and the PCC."""
        metrics = compute_signal_metrics(statistics, self.is_positive, resample_count=0)
        return ValidationMetrics(
            loss=float(statistics[:, 1].mean()),
            # The AUPRC is undefined without a negative window, and then every call is correct.
            average_precision=metrics.auprc or 1.0,
            pcc=metrics.pcc,
        )

    def get_final_validator(self) -> TileValidator:
        """Create the validator of called sites."""
        return SignalSiteValidator(self.cells, self.rank_slice, self.genome_peak_rate)


def compute_peak_rate(cells: Sequence[SignalCellData]) -> float:
    """Return the number of peaks per scored base."""
    peak_count = sum(len(cell.site_labels.bound) / cell.peak_fraction for cell in cells)
    return peak_count / sum(cell.site_labels.scored.base_count for cell in cells)


class SignalSiteValidator(TileValidator):
    """Calls sites on the predicted track, over tiles that represent the whole validation regions.

    Half of `SignalWindowValidator`'s windows are peaks, so a precision that is measured on them
    would not hold over a genome. The arguments are that class's.
    """

    tile_size = 8192
    # In log10(1 + signal).
    thresholds = np.geomspace(0.01, 5, 96)

    def __init__(
        self, signal_cells: Sequence[SignalCellData], rank_slice: slice, genome_peak_rate: float
    ) -> None:
        peak_rate = compute_peak_rate(signal_cells)
        self.peak_weight = genome_peak_rate / peak_rate
        # Enough background is sampled to hold TARGET_PEAK_COUNT peaks at the regions' rate.
        tile_count = round(TARGET_PEAK_COUNT / (peak_rate * self.tile_size))
        tile_count = min(max(tile_count, MIN_TILES_PER_STRATUM), MAX_TILES_PER_STRATUM)
        cells = [
            CellData(cell.site_labels, IntervalSet.from_ranges(), cell.read_tracks)
            for cell in signal_cells
        ]
        tiles = []
        # The weight of the unsampled background tiles that one sampled tile represents.
        self.unsampled_weight = 0.0
        for tile in select_validation_tiles(cells, tile_count, self.tile_size):
            cell = signal_cells[tile.cell_index]
            if not cell.site_labels.bound.clip(tile.start, tile.start + self.tile_size):
                # A random split has a fraction of the peaks, so it gets that of the background.
                unsampled_weight = (tile.weight - 1) * cell.peak_fraction
                self.unsampled_weight = max(self.unsampled_weight, unsampled_weight)
                tile = tile._replace(weight=tile.weight * cell.peak_fraction)
            tiles.append(tile)
        super().__init__(cells, tiles[rank_slice], SignalNetwork.get_flank_size())
        self.tile_inputs = [{"sequence": inputs["sequence"]} for inputs in self.tile_inputs]

    def _build_tile_scorer(self, network: Network, device: Device) -> TileScorer:
        predictor = build_predictor(network, [Calibration()] * self.output_count, device)
        requested_tracks = [(0, output_index) for output_index in range(self.output_count)]
        end = self.margin + self.tile_size

        def score_tiles(batch: WindowBatch) -> Tensor:
            sequences = torch.from_numpy(batch.sequence).to(device.torch_device)
            # Small results that outlive the network's large buffers would fragment the heap.
            scores = torch.empty(len(sequences), self.output_count, self.tile_size)
            for tile_index, sequence in enumerate(sequences.split(1)):
                inputs = ModelInputs(sequence)
                tracks = predictor.predict_tracks(inputs, self.margin, end, requested_tracks)
                for output_index, track in enumerate(tracks):
                    scores[tile_index, output_index].copy_(track)
            return scores

        return score_tiles

    def _fit_thresholds(self, row: np.ndarray) -> tuple[None, list[SiteCurvePoint]]:
        # At a lower threshold, sites are limited by the tiles' edges, and would merge in a genome.
        histogram = get_histogram(row)
        bases_above_bin = histogram.counts.sum(axis=0)[::-1].cumsum()[::-1]
        called_bases = bases_above_bin[histogram.scores.searchsorted(self.thresholds)]
        is_selective = called_bases <= MAX_CALLED_TO_BOUND_RATIO * histogram.bound_counts.sum()
        site_counts = get_site_counts(row)[is_selective]
        # The best threshold lies just above a sampled false site, and the tiles that were not
        # sampled are expected to hold `unsampled_weight` more above it.
        false_site_counts = site_counts[:, CALLS_COLUMN] - site_counts[:, TRUE_CALLS_COLUMN]
        false_site_counts += self.unsampled_weight
        # The validation regions may have more or fewer peaks per base than the genome.
        site_counts *= self.peak_weight
        site_counts[:, CALLS_COLUMN] = site_counts[:, TRUE_CALLS_COLUMN] + false_site_counts
        return None, compute_site_curve(self.thresholds[is_selective], site_counts)
