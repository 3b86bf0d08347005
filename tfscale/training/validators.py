"""The `Validator` protocol, and validation on a fixed, stratified sample of tiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import isqrt
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from tfscale.errors import TfscaleError
from tfscale.genome.intervals import IntervalSet
from tfscale.inference.device import Device
from tfscale.metrics.histogram import LOGIT_BIN_COUNT, ScoreHistogram
from tfscale.metrics.site_curve import (
    LOGIT_THRESHOLDS,
    SiteCurvePoint,
    compute_site_curve,
    count_sites,
)
from tfscale.models.base import ModelInputs, Network
from tfscale.models.calibration import Calibration
from tfscale.training.batches import CellData, WindowBatch
from tfscale.training.state import TfTrainingResult

VALIDATION_TILE_SIZE = 2048
TILES_PER_STRATUM = 768
MAX_SCORES_PER_BATCH = 1 << 22
# A TF's row of statistics has a flattened histogram, then the site counts at each threshold.
HISTOGRAM_LENGTH = 2 * LOGIT_BIN_COUNT
SITE_COUNTS_PER_THRESHOLD = 4

# Maps a batch of tiles with their margins to scores [tile, TF, position] on the host.
type TileScorer = Callable[[WindowBatch], Tensor]


class ValidationMetrics(NamedTuple):
    """The metrics of one validation. `ValidationRecord` describes them."""

    loss: float
    average_precision: float
    pcc: float | None = None


class Validator(Protocol):
    """One worker's part of the validation during training."""

    def accumulate_statistics(self, network: Network, device: Device) -> np.ndarray:
        """Return this worker's term of an array that is summed over the workers."""

    def compute_metrics(self, statistics: np.ndarray) -> ValidationMetrics:
        """Compute the metrics from the sum of all workers' statistics."""

    def get_final_validator(self) -> TileValidator:
        """Return the validator that measures sites and baselines when training ends."""


def require_finite_outputs(outputs: Tensor) -> None:
    """Raise TfscaleError if any of a network's `outputs` is infinite or NaN."""
    if not outputs.isfinite().all():
        raise TfscaleError(
            "training.learning_rate",
            "training diverged: the network's validation outputs are not finite",
            "Reduce training.learning_rate.",
        )


class ValidationTile(NamedTuple):
    """A sampled tile.

    Attributes:
        cell_index: The index of the tile's cell.
        start: The tile's start, in global coordinates.
        weight: The number of tiles of its stratum that it represents.
    """

    cell_index: int
    start: int
    weight: float


def select_validation_tiles(
    cells: Sequence[CellData],
    max_tiles_per_stratum: int = TILES_PER_STRATUM,
    tile_size: int = VALIDATION_TILE_SIZE,
) -> list[ValidationTile]:
    """Sample tiles from three strata: bound tiles, other open tiles, and the remaining tiles.

    With several TFs, each has a smaller bound stratum, and a tile is in that of its rarest TF.
    The sample is deterministic, and each stratum is divided proportionally among `cells`.
    """
    peak_counts = np.sum([_count_peaks(cell) for cell in cells], axis=0)
    outputs_by_rarity = np.argsort(peak_counts, kind="stable").tolist()
    output_count = len(outputs_by_rarity)
    bound_sample_size = -(-max_tiles_per_stratum // isqrt(output_count))
    sample_sizes = [bound_sample_size] * output_count + [max_tiles_per_stratum] * 2
    strata_by_cell = [_iterate_strata(cell, outputs_by_rarity, tile_size) for cell in cells]
    strata = zip(*strata_by_cell, strict=True)

    rng = np.random.default_rng(0)
    tiles: list[ValidationTile] = []
    for stratum, sample_size in zip(strata, sample_sizes, strict=True):
        tiles.extend(_sample_stratum(stratum, sample_size, tile_size, rng))
    return tiles


def _count_peaks(cell: CellData) -> list[int]:
    return [len(labels.bound) for labels in cell.labels.output_labels]


def _iterate_strata(
    cell: CellData, output_indices: list[int], tile_size: int
) -> Iterator[IntervalSet]:
    """Yield disjoint sets of tile indices: one per output, then open tiles, then the remainder."""
    remaining = cell.labels.scored.to_bin_indices(tile_size)
    bound_by_output = [cell.labels.output_labels[index].bound for index in output_indices]
    for intervals in (*bound_by_output, cell.open_chromatin):
        stratum = intervals.to_bin_indices(tile_size) & remaining
        yield stratum
        remaining -= stratum
    yield remaining


def _sample_stratum(
    indices_by_cell: Sequence[IntervalSet],
    sample_size: int,
    tile_size: int,
    rng: np.random.Generator,
) -> Iterator[ValidationTile]:
    """Sample about `sample_size` tiles from one stratum, given its tile indices in each cell."""
    total_tile_count = sum(tile_indices.base_count for tile_indices in indices_by_cell)
    for cell_index, tile_indices in enumerate(indices_by_cell):
        if not tile_indices:
            continue
        tile_count = tile_indices.base_count
        selected_count = min(-(-sample_size * tile_count // total_tile_count), tile_count)
        ranks = rng.choice(tile_count, selected_count, replace=False)
        for tile_index in np.sort(tile_indices.get_positions_by_rank(ranks)).tolist():
            yield ValidationTile(cell_index, tile_index * tile_size, tile_count / selected_count)


class TileValidator:
    """A `Validator` over one worker's tiles, whose inputs it holds in memory.

    Args:
        cells: The validation cells.
        tiles: This worker's tiles.
        margin: The context on each side of a tile. It is at least any validated network's margin.
    """

    tile_size = VALIDATION_TILE_SIZE
    # The thresholds at which sites are counted, on the scale of the network's outputs.
    thresholds = LOGIT_THRESHOLDS

    def __init__(
        self, cells: Sequence[CellData], tiles: Sequence[ValidationTile], margin: int
    ) -> None:
        self.cells = cells
        self.tiles = tiles
        self.margin = margin
        self.output_count = len(cells[0].labels.output_labels)
        self.tile_inputs = []
        for tile in tiles:
            end = tile.start + self.tile_size
            inputs = cells[tile.cell_index].read_inputs(tile.start - margin, end + margin)
            self.tile_inputs.append(inputs)

    def get_final_validator(self) -> TileValidator:
        """Return this validator, whose tiles also serve the final validation."""
        return self

    @torch.inference_mode()
    def accumulate_statistics(
        self, network: Network, device: Device, include_sites: bool = False
    ) -> np.ndarray:
        """Return weighted counts [TF, statistic], whose sum over workers estimates the regions'.

        `get_histogram` and `get_site_counts` view a row. Sites are counted if `include_sites`.
        """
        row_length = HISTOGRAM_LENGTH + SITE_COUNTS_PER_THRESHOLD * len(self.thresholds)
        statistics = np.zeros((self.output_count, row_length))
        score_tiles = self._build_tile_scorer(network, device)
        for batch, weights in self._iterate_batches():
            scores = score_tiles(batch)
            require_finite_outputs(scores)
            for output_index, row in enumerate(statistics):
                output_scores = scores[:, output_index].numpy()
                labels = batch.labels[:, output_index]
                histogram = ScoreHistogram.from_logits(output_scores, labels, weights[:, None])
                get_histogram(row).add(histogram)
                if include_sites:
                    site_counts = count_sites(output_scores, labels, weights, self.thresholds)
                    get_site_counts(row)[:] += site_counts
        return statistics

    def accumulate_accessibility_histograms(self) -> np.ndarray:
        """Count log accessibility as if it were a logit: [TF, unbound or bound, bin]."""
        counts = np.zeros((self.output_count, 2, LOGIT_BIN_COUNT))
        for batch, weights in self._iterate_batches():
            assert batch.accessibility is not None
            accessibility = batch.accessibility[:, self.margin : self.margin + self.tile_size]
            scores = np.log(accessibility.astype(np.float32) + 1e-12)
            for output_index, output_counts in enumerate(counts):
                labels = batch.labels[:, output_index]
                histogram = ScoreHistogram.from_logits(scores, labels, weights[:, None])
                ScoreHistogram.from_logit_counts(output_counts).add(histogram)
        return counts

    def _iterate_batches(self) -> Iterator[tuple[WindowBatch, np.ndarray]]:
        """Yield tiles with their weights. Labels are [tile, TF, position], without the margins."""
        # Counting fewer scores than there are bins would cost the same as counting that many.
        base_count = max(MAX_SCORES_PER_BATCH // self.output_count, HISTOGRAM_LENGTH)
        batch_size = base_count // self.tile_size
        for start in range(0, len(self.tiles), batch_size):
            tiles = self.tiles[start : start + batch_size]
            tile_inputs = self.tile_inputs[start : start + batch_size]
            rows = []
            for tile, inputs in zip(tiles, tile_inputs, strict=True):
                cell = self.cells[tile.cell_index]
                labels = cell.labels.to_dense(tile.start, tile.start + self.tile_size)
                rows.append(inputs | {"labels": labels.reshape(self.output_count, -1)})
            yield WindowBatch.from_rows(rows), np.array([tile.weight for tile in tiles])

    def _build_tile_scorer(self, network: Network, device: Device) -> TileScorer:
        run_inference = network.build_inference_function(device.dtype)
        window_length = self.tile_size + 2 * network.margin
        # The network may need less context than the tiles have.
        crop_size = self.margin - network.margin
        max_base_count = min(device.tile_size, MAX_SCORES_PER_BATCH // self.output_count)
        chunk_size = max(max_base_count // window_length, 1)

        def score_tiles(batch: WindowBatch) -> Tensor:
            scores = []
            for start in range(0, len(batch.sequence), chunk_size):
                chunk = batch.select_windows(slice(start, start + chunk_size))
                inputs = ModelInputs.from_arrays(device.torch_device, chunk.input_arrays)
                inputs = inputs.slice_positions(crop_size, crop_size + window_length)
                scores.append(run_inference(inputs)[:, 0].cpu())
            return torch.cat(scores)

        return score_tiles

    def compute_metrics(self, statistics: np.ndarray) -> ValidationMetrics:
        """Return the means over TFs of the calibrated cross-entropy and the average precision."""
        losses = []
        average_precisions = []
        for row in statistics:
            histogram = get_histogram(row)
            _, loss = Calibration.fit_histogram(histogram)
            losses.append(loss)
            average_precisions.append(histogram.compute_metrics().average_precision)
        return ValidationMetrics(float(np.mean(losses)), float(np.mean(average_precisions)))

    def summarize_statistics(self, statistics: np.ndarray) -> list[TfTrainingResult]:
        """Return each TF's result from all workers' `statistics`, which include sites."""
        results = []
        for output_index, row in enumerate(statistics):
            metrics = get_histogram(row).compute_metrics()
            peaks = IntervalSet.union(
                cell.labels.output_labels[output_index].bound for cell in self.cells
            )
            calibration, site_curve = self._fit_thresholds(row)
            results.append(TfTrainingResult(metrics, len(peaks), calibration, site_curve))
        return results

    def _fit_thresholds(self, row: np.ndarray) -> tuple[Calibration | None, list[SiteCurvePoint]]:
        """Return one TF's calibration, and its site curve on the calibrated scale."""
        calibration, _ = Calibration.fit_histogram(get_histogram(row))
        probabilities = calibration(torch.from_numpy(self.thresholds)).sigmoid().numpy()
        return calibration, compute_site_curve(probabilities, get_site_counts(row))


def get_histogram(row: np.ndarray) -> ScoreHistogram:
    """View the histogram in one TF's `row` of `TileValidator.accumulate_statistics`."""
    return ScoreHistogram.from_logit_counts(row[:HISTOGRAM_LENGTH])


def get_site_counts(row: np.ndarray) -> np.ndarray:
    """View the result of `count_sites` in one TF's `row` of statistics."""
    return row[HISTOGRAM_LENGTH:].reshape(-1, SITE_COUNTS_PER_THRESHOLD)
