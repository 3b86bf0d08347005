import pytest

from tfscale.config.job_config import SplitConfig
from tfscale.config.sample_sheet import Sample, SampleSheet
from tfscale.config.split import validate_split
from tfscale.errors import InputError
from tfscale.genome.assembly import Assembly

CELLS = ("heart", "CD4-positive, alpha-beta T cell")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test": ["chr2:1-10", "000"]}, "a comma separates 'chr2:1-10' from '000'"),
        ({"test_cells": ["Heart"]}, "Did you mean 'heart'"),
        ({"test_cells": ["CD4-positive", "alpha-beta T cell"]}, "T cell'. YAML splits a value"),
    ],
)
def test_mistyped_split_reports_cause(settings, message):
    samples = [Sample(cell, "accessibility", "", "a.bw") for cell in CELLS]
    sample_sheet = SampleSheet("samples.csv", samples)
    with pytest.raises(InputError, match=message):
        validate_split(SplitConfig(**settings), Assembly({"chr2": 20_000}), sample_sheet, "job")
