import os
from typing import get_args

import pytest

from tfscale.config.inputs import JobInputs
from tfscale.genome.bins import DREAM_GRID
from tfscale.pipelines.arguments import (
    CoverageArguments,
    DreamArguments,
    EvaluateArguments,
    ExplainArguments,
    JobArguments,
    MotifArguments,
    PredictArguments,
    SequenceArguments,
    StabilityArguments,
    TrainArguments,
    VariantArguments,
)
from tfscale.pipelines.job_spec import JobSpec
from tfscale.scoring.method_set import EvaluationOptions
from tfscale.scoring.model_selection import ModelSelection

pytestmark = pytest.mark.usefixtures("golden_dataset_directory")

SELECTION = ModelSelection(models=("model",), tfs=("TFA",), regions=("chrC",), exact=True)
EVALUATION_OPTIONS = EvaluationOptions(
    predictions=(("other", "other.bw"),), regions_file="a.bed", bins=DREAM_GRID
)
# An arguments class, the values of its fields, and the relative paths that it reads.
CASES = [
    (TrainArguments, {"base_model_path": "base.zip"}, ["base.zip"]),
    (PredictArguments, {"selection": SELECTION, "write_bigwigs": False}, ["model/card.json"]),
    (
        SequenceArguments,
        {"selection": SELECTION, "sequences_path": "a.fa"},
        ["model/card.json", "a.fa"],
    ),
    (
        EvaluateArguments,
        {"selection": SELECTION, "options": EVALUATION_OPTIONS},
        ["model/card.json", "other.bw", "a.bed"],
    ),
    (VariantArguments, {"selection": SELECTION, "vcf_path": "a.vcf"}, ["model/card.json", "a.vcf"]),
    (CoverageArguments, {"cells": ("alpha",)}, []),
    (MotifArguments, {"selection": SELECTION}, ["model/card.json"]),
    (
        DreamArguments,
        {"selection": SELECTION, "regions_path": "a.bed", "round_letter": "L", "pool": "mean"},
        ["model/card.json", "a.bed"],
    ),
    (StabilityArguments, {}, []),
    (ExplainArguments, {"selection": SELECTION}, ["model/card.json"]),
]


def test_cases_cover_every_command():
    union, _ = get_args(JobArguments.__value__)
    assert {case[0] for case in CASES} == set(get_args(union))


@pytest.mark.parametrize(("arguments_class", "values", "relative_paths"), CASES)
def test_spec_is_unchanged_by_json_and_working_directory(
    monkeypatch, arguments_class, values, relative_paths
):
    inputs = JobInputs.from_job_file("tfscale.yaml")
    expected = JobSpec(
        arguments=arguments_class(**values), inputs=inputs, workdir="work", output_directory="out"
    )
    expected_input_paths = [*inputs.data_paths, *map(os.path.abspath, relative_paths)]
    expected_output_paths = [os.path.abspath("work"), os.path.abspath("out")]
    monkeypatch.chdir("model")

    actual = JobSpec[JobArguments].model_validate_json(expected.to_json())

    assert actual.arguments == expected.arguments
    assert actual.inputs == inputs
    assert actual.inputs.config.model_fields_set == inputs.config.model_fields_set
    assert actual.list_input_paths() == expected_input_paths
    assert actual.list_output_paths() == expected_output_paths
