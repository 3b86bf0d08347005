import numpy as np
import pytest
from toy_training import build_synthetic_cell

from tfscale.genome.labels import BOUND, MASKED
from tfscale.training.validators import VALIDATION_TILE_SIZE, select_validation_tiles


def test_weighted_tiles_estimate_base_counts_of_whole_region():
    cells = [build_synthetic_cell(2_000_000), build_synthetic_cell(1_000_000)]
    tiles = select_validation_tiles(cells, max_tiles_per_stratum=60)
    assert len(tiles) < 190
    actual_bound_count = 0
    actual_scored_count = 0
    for cell_index, start, weight in tiles:
        labels = cells[cell_index].labels.to_dense(start, start + VALIDATION_TILE_SIZE)
        actual_bound_count += weight * np.sum(labels == BOUND)
        actual_scored_count += weight * np.sum(labels != MASKED)
    expected_bound_count = sum(cell.labels.bound.base_count for cell in cells)
    expected_scored_count = sum(cell.labels.scored.base_count for cell in cells)
    assert actual_bound_count == pytest.approx(expected_bound_count, rel=0.05)
    assert actual_scored_count == pytest.approx(expected_scored_count, rel=0.02)
