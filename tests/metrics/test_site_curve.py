from dataclasses import astuple

import numpy as np

from tfscale.genome.labels import BOUND, MASKED, UNBOUND
from tfscale.metrics.site_curve import (
    LOGIT_THRESHOLDS,
    compute_site_curve,
    count_sites,
    select_operating_point,
)


def test_site_curve_and_operating_point_match_hand_computed_example():
    labels = np.full((2, 400), UNBOUND, np.int8)
    labels[0, 380:] = BOUND
    labels[1, :20] = BOUND
    labels[1, 100:120] = BOUND
    labels[1, 300:] = MASKED

    logits = np.full((2, 400), -9.0)
    # Two true calls, at the end of one tile and at the start of the next.
    logits[0, 399] = 3
    logits[1, 0] = 1
    # A false call.
    logits[0, 100] = 2
    # A masked call.
    logits[1, 350] = 5

    counts = count_sites(logits, labels, weights=np.array([1.0, 2.0]))
    curve = compute_site_curve(LOGIT_THRESHOLDS, counts)
    expected = [[1, 3 / 4, 3 / 5], [2, 1 / 2, 1 / 5], [3, 1, 1 / 5]]
    np.testing.assert_allclose([astuple(point) for point in curve], expected)

    assert select_operating_point(curve, min_precision=None).threshold == 1
    assert select_operating_point(curve, min_precision=0.7).threshold == 1
    assert select_operating_point(curve, min_precision=0.8).threshold == 3
    assert select_operating_point(curve[:2], min_precision=0.8) is None
