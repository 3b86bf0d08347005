"""Each `--accessibility` file gets its own value of an option."""

import pytest

from tfscale.cli.option_groups import DirectInputOptions
from tfscale.errors import InputError

FILES = ["liver=a.bam", "liver=b.bam", "heart=c.bam"]


def get_assays(*assays):
    arguments = DirectInputOptions(accessibility=FILES, assays=list(assays)).parse_accessibility()
    return [sample.assay for sample in arguments.to_samples()]


@pytest.mark.parametrize(
    ("assays", "expected"),
    [
        ([], ["", "", ""]),
        (["ATAC"], ["ATAC", "ATAC", "ATAC"]),
        (["ATAC", "shifted ATAC", "DNase"], ["ATAC", "shifted ATAC", "DNase"]),
        (["heart=DNase", "ATAC"], ["ATAC", "ATAC", "DNase"]),
        (["b.bam=DNase", "liver=ATAC"], ["ATAC", "DNase", ""]),
    ],
)
def test_each_file_gets_its_assay(assays, expected):
    assert get_assays(*assays) == expected


@pytest.mark.parametrize(
    ("assays", "expected_message"),
    [
        (["ATAC", "DNase"], "2 values were given for 3 files"),
        (["livre=ATAC"], "Did you mean 'liver'"),
        (["liver=ATAC", "liver=DNase"], "liver has both 'ATAC' and 'DNase'"),
    ],
)
def test_ambiguous_assays_are_refused(assays, expected_message):
    with pytest.raises(InputError, match=expected_message):
        get_assays(*assays)
