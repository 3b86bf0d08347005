import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from helpers import read_bigwig

from tfscale.metrics.stability import compute_cross_products, compute_subset_correlations


def compute_correlation(first_track, second_track):
    return np.corrcoef(first_track, second_track)[0, 1]


def test_stability_matches_numpy_outside_blacklist(tfscale_cli, dataset_directory):
    Path("blacklist.bed").write_text("chrA\t0\t100000\ntiny\t0\t700\n")
    options = ["--set", "accessibility.normalise=none", "--set", "blacklist=blacklist.bed"]
    assert "all 3 cells" in tfscale_cli("submit", "stability", *options, "--out", "out").out
    actual = json.loads(Path("out/stability.json").read_text())
    tracks = {
        cell: np.concatenate(list(read_bigwig(f"{cell}.bw").values()))[100_000:-700]
        for cell in ("alpha", "beta", "gamma")
    }
    total = sum(tracks.values())
    assert actual["bases"] == len(total)

    expected_by_cell = {
        cell: compute_correlation(total, total - track) for cell, track in tracks.items()
    }
    assert actual["without_each"] == pytest.approx(expected_by_cell)
    one_excluded, two_excluded = actual["subsets"]
    assert one_excluded["lowest_without"] == [min(expected_by_cell, key=expected_by_cell.get)]

    expected_quantiles = sorted(compute_correlation(total, track) for track in tracks.values())
    actual_quantiles = [two_excluded[key] for key in ("lowest", "median", "highest")]
    assert actual_quantiles == pytest.approx(expected_quantiles)
    expected_minimum = min(compute_correlation(*pair) for pair in combinations(tracks.values(), 2))
    assert two_excluded["lowest_between_subsets"] == pytest.approx(expected_minimum)


def test_subsets_of_many_cells_are_sampled():
    tracks = np.random.default_rng(0).normal(size=(40, 20_000))
    cells = [str(index) for index in range(40)]
    actual = compute_subset_correlations(compute_cross_products(tracks), cells, 4)
    assert actual.subsets == 1000
    assert actual.median == pytest.approx((36 / 40) ** 0.5, abs=0.003)


def test_stability_rejects_single_cell(tfscale_cli, dataset_directory):
    Path("samples.csv").write_text("cell,kind,tf,path\ngamma,accessibility,,gamma.bw\n")
    assert "fewer than two" in tfscale_cli("submit", "stability", expected_exit_code=2).err
