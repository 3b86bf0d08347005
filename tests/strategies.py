"""Hypothesis settings and strategies that the property tests share."""

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tfscale.genome.assembly import Assembly

DETERMINISTIC_SETTINGS = settings(
    derandomize=True,
    database=None,
    max_examples=60,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)

ASSEMBLY = Assembly({"chr1": 400, "chrM": 400})
TRACK_LENGTH = 1000


def _build_range(start, length):
    return start, start + length


def _build_track(seed):
    levels = np.random.default_rng(seed).integers(-8, 4, TRACK_LENGTH // 10).clip(0) / 4
    return np.repeat(levels, 10).astype(np.float32)


# A non-empty (start, end) that fits in a contig of ASSEMBLY.
ranges = st.builds(_build_range, st.integers(0, 300), st.integers(1, 100))

# Rows of (name or alias of a contig of ASSEMBLY, (start, end)).
interval_rows = st.lists(
    st.tuples(st.sampled_from(["chr1", "1", "chrM", "MT"]), ranges), min_size=1
)

# A piecewise constant track that is mostly 0.
tracks = st.builds(_build_track, st.integers(0, 1 << 30))

# The ascending boundaries of a partition of a track, including 0 and TRACK_LENGTH.
track_boundaries = st.sets(st.integers(1, TRACK_LENGTH - 1)).map(
    lambda interior: [0, *sorted(interior), TRACK_LENGTH]
)
