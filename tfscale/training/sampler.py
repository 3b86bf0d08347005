"""Samples training windows, with a bias towards bound bases and open chromatin."""

from collections.abc import Iterator, Sequence

import numpy as np

from tfscale.genome.intervals import IntervalSet
from tfscale.training.augmentation import augment_batch
from tfscale.training.batches import CellData, WindowBatch
from tfscale.training.settings import TrainingSettings

# A cell, and the intervals from which sites are sampled in it.
type SiteSource = tuple[CellData, IntervalSet]


class WindowSampler:
    """Samples from a mixture of windows on bound bases, on open chromatin, and on any scored base.

    The mixture over-represents binding, which the calibration on the validation regions corrects.
    """

    def __init__(self, cells: Sequence[CellData], settings: TrainingSettings) -> None:
        self.settings = settings
        peak_sources: list[SiteSource] = []
        for cell in cells:
            peak_sources += [(cell, labels.bound) for labels in cell.labels.output_labels]
        open_sources = [(cell, cell.open_chromatin & cell.labels.scored) for cell in cells]
        uniform_sources = [(cell, cell.labels.scored) for cell in cells]

        has_open_chromatin = any(intervals for _, intervals in open_sources)
        open_fraction = settings.open_share if has_open_chromatin else 0
        uniform_fraction = max(1 - settings.peak_share - open_fraction, 0)
        peak_exponent = settings.resolved_recipe.peak_exponent
        weights = [
            *_compute_source_weights(peak_sources, settings.peak_share, peak_exponent),
            *_compute_source_weights(open_sources, open_fraction),
            *_compute_source_weights(uniform_sources, uniform_fraction),
        ]
        self.sources = [*peak_sources, *open_sources, *uniform_sources]
        self.source_probabilities = np.array(weights) / sum(weights)

    def sample_batch(self, window_count: int, seed_key: Sequence[int]) -> WindowBatch:
        """Sample and augment `window_count` windows, determined by the seed and `seed_key`."""
        rng = np.random.default_rng([self.settings.seed, *seed_key])
        total_site_count = -(-window_count // self.settings.windows_per_site)
        site_counts = rng.multinomial(total_site_count, self.source_probabilities)
        rows: list[dict[str, np.ndarray]] = []
        for (cell, intervals), site_count in zip(self.sources, site_counts, strict=True):
            if not site_count:
                continue
            ranks = rng.integers(intervals.base_count, size=site_count)
            for site in np.sort(intervals.get_positions_by_rank(ranks)).tolist():
                rows.extend(self._sample_site_windows(cell, site, rng))
        row_indices = rng.permutation(len(rows))[:window_count]
        batch = WindowBatch.from_rows([rows[index] for index in row_indices])
        augment_batch(batch, self.settings, rng)
        return batch

    def _sample_site_windows(
        self, cell: CellData, site: int, rng: np.random.Generator
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yield `windows_per_site` randomly shifted windows that contain the position `site`."""
        length = self.settings.window
        max_shift = self.settings.shift
        if max_shift is None:
            min_offset = 1
            max_offset = length
        else:
            centered_offset = length - length // 2
            min_offset = centered_offset - max_shift
            max_offset = centered_offset + max_shift
        # The windows share one read, because reading is the main cost on a large genome.
        segment = cell.read_labeled_window(site - length, site + length)
        offsets = rng.integers(min_offset, max_offset + 1, self.settings.windows_per_site)
        for offset in offsets.tolist():
            yield {name: track[..., offset : offset + length] for name, track in segment.items()}


def _compute_source_weights(
    sources: Sequence[SiteSource], total_weight: float, exponent: float = 1
) -> list[float]:
    """Divide `total_weight` in proportion to each source's base count raised to `exponent`."""
    sizes = [intervals.base_count**exponent for _, intervals in sources]
    return (total_weight * np.array(sizes) / max(sum(sizes), 1)).tolist()
