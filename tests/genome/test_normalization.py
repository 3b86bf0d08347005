import numpy as np
from helpers import LEOPARD_REFERENCE_DIRECTORY, requires_real_data

from tfscale.genome.normalization import QuantileMap, compute_mean_distribution


@requires_real_data
def test_quantile_map_matches_reference_implementation():
    arrays = np.load(LEOPARD_REFERENCE_DIRECTORY / "quantile.npz")
    quantile_map = QuantileMap.fit(np.sort(arrays["sample"]), np.sort(arrays["reference"]))
    np.testing.assert_allclose(quantile_map(arrays["values"]), arrays["normalised"], rtol=1e-6)


def test_quantile_map_averages_ties_and_preserves_zero():
    sample = np.array([0.0, 0, 1, 1, 3])
    reference = np.array([1.0, 2, 4, 6, 9])
    actual = QuantileMap.fit(sample, reference)(np.array([0, 0.5, 1, 2, 3]))
    assert actual.tolist() == [0, 2.5, 5, 7, 9]


def test_quantile_map_extrapolates_proportionally_when_top_values_are_equal():
    sample = np.r_[np.zeros(20), np.ones(20)]
    reference = np.r_[np.zeros(20), np.full(20, 3)]
    actual = QuantileMap.fit(sample, reference)(np.array([2.0]))
    assert actual.tolist() == [6]


def test_mean_distribution_averages_samples_of_different_sizes_by_quantile():
    actual = compute_mean_distribution([np.array([0.0, 4]), np.array([0.0, 0, 2])])
    assert actual.tolist() == [0, 1, 3]
