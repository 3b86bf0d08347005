from pathlib import Path

import numpy as np
import pytest

from tfscale.config.job_config import ComputeConfig
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.base import open_run_context
from tfscale.scoring.sharded_map import ShardedMap, map_shards, partition_intervals

KEYS = [("start",), ("end",)]


def compute_bounds(intervals):
    yield ("start",), {"value": intervals.starts[:1]}
    yield ("end",), {"value": intervals.ends[-1:]}


def run_map(directory, worker, record_keys=KEYS):
    sharded_map = ShardedMap(
        title="Testing",
        inference_specs=[],
        worker_factory=lambda model_runners: worker,
        record_keys=record_keys,
        track_count=1,
    )
    partitions = partition_intervals(IntervalSet.from_ranges((5, 25), (70, 72)), 10)
    with open_run_context(str(directory / "work")) as context:
        result = map_shards(
            sharded_map,
            partitions,
            executor=context.executor,
            compute=ComputeConfig(),
            scratch_directory=str(directory / "scratch"),
            estimated_seconds=0,
        )
    return result.shards


def read_values(shards, key):
    return np.concatenate([record["value"] for record in shards.read_records(key)]).tolist()


def test_map_shards_computes_only_missing_shards(tmp_path):
    Path(run_map(tmp_path, compute_bounds).paths[1]).unlink()
    computed_starts = []

    def record_call(intervals):
        computed_starts.append(int(intervals.starts[0]))
        return compute_bounds(intervals)

    shards = run_map(tmp_path, record_call)
    assert computed_starts == [10]
    assert read_values(shards, ("start",)) == [5, 10, 20, 70]
    assert read_values(shards, ("end",)) == [10, 20, 25, 72]


@pytest.mark.parametrize("record_keys", [KEYS[::-1], KEYS[:1], [*KEYS, ("length",)]])
def test_map_shards_refuses_worker_with_other_keys(tmp_path, record_keys):
    with pytest.raises(ValueError):
        run_map(tmp_path, compute_bounds, record_keys)
    assert not list(tmp_path.glob("scratch/*.arrow"))
