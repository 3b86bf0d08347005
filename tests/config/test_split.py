import pytest

from tfscale.config.job_config import SplitConfig
from tfscale.config.split import resolve_split_intervals, resolve_training_split
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet

NONHUMAN_ASSEMBLY = Assembly({"a": 100_000, "b": 60_000, "c": 40_000})


@pytest.mark.parametrize(("use_paper_protocol", "validation_count"), [(False, 2), (True, 10)])
def test_human_split_validates_on_two_chromosomes_or_on_half(use_paper_protocol, validation_count):
    sizes = {str(name): 50_000_000 for name in [*range(1, 23), "X", "Y"]}
    # The length of chromosome 1 identifies hg38.
    sizes["1"] = 248_956_422

    def resolve_split(seed):
        return resolve_training_split(
            SplitConfig(), Assembly(sizes), seed, "", use_paper_protocol=use_paper_protocol
        )

    split = resolve_split(seed=0)
    assert split.test == ["1", "8", "21"]
    assert len(split.train) == 20 - validation_count
    assert len(split.validation) == validation_count
    assert {*split.train, *split.validation, *split.test} == set(sizes) - {"Y"}
    assert resolve_split(seed=0) == split
    assert resolve_split(seed=1) != split


@pytest.mark.parametrize(
    ("regions_by_split", "expected_base_counts"),
    [
        ({}, {"train": 162_000, "validation": 18_000, "test": 20_000}),
        ({"test": ["c"]}, {"train": 144_000, "validation": 16_000, "test": 40_000}),
        ({"train": ["a"]}, {"train": 90_000, "validation": 10_000}),
        ({"validation": ["b"]}, {"train": 140_000, "validation": 60_000}),
    ],
)
def test_unspecified_regions_are_filled_in_without_overlap(regions_by_split, expected_base_counts):
    split = resolve_training_split(SplitConfig(**regions_by_split), NONHUMAN_ASSEMBLY, 0, "")
    intervals_by_split = resolve_split_intervals(split, NONHUMAN_ASSEMBLY, "")
    base_counts = {name: intervals.base_count for name, intervals in intervals_by_split.items()}
    assert base_counts == expected_base_counts
    union = IntervalSet.union(intervals_by_split.values())
    assert union.base_count == sum(expected_base_counts.values())
