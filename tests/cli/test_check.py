"""`tfscale check` reports every error in one run."""

import os
from pathlib import Path

import pytest
from helpers import append_sample_sheet_rows, run_tfscale

pytestmark = pytest.mark.usefixtures("golden_dataset_directory")


def test_check_lists_every_error_in_one_run(tfscale_cli):
    Path("beta.bw").write_bytes(Path("beta.bw").read_bytes()[:-100])
    os.remove("TFA.gamma.bed")
    Path("TFB.alpha.bed").write_text("chrA\t1\tx\n")
    Path("TFB.beta.bed").write_text("chrA\t999999\t1000000\n")
    Path("empty.bed").write_text("")
    Path("rare.bed").write_text("chrA\t500\t501\n")
    append_sample_sheet_rows("alpha,peak,TFC,TFA.alpha.bed", "alpha,peaks,,x.bed")
    append_sample_sheet_rows("alpha,peaks,EMPTY,empty.bed", "alpha,peaks,RARE,rare.bed")
    overrides = ["label.width=5", "reads.min_mapq=-1", "split.validation_cells=[bta]"]
    options = [f"--set={override}" for override in overrides]

    output = tfscale_cli("check", *options, expected_exit_code=2)

    expected_errors = [
        "unknown key 'label'",
        "reads.min_mapq",
        "unknown kind 'peak'",
        "the tf is empty",
        "TFA.gamma.bed: no such file",
        "the cell 'bta'",
        "beta.bw: the file is truncated",
        "TFB.alpha.bed, line 1",
        "TFB.beta.bed, line 1",
    ]
    log, _, errors = output.err.partition("Error: 9 problems:\n")
    for expected, line in zip(expected_errors, errors.splitlines(), strict=True):
        assert expected in line
    assert "EMPTY is left out" in log
    assert "RARE is left out" in log


def test_check_lists_missing_files_without_a_genome(tfscale_cli):
    for name in ("genome.fa.gz", "alpha.bw", "TFB.beta.bed"):
        os.remove(name)
    assert tfscale_cli("check", expected_exit_code=2).err.count("no such file") == 3


def test_check_counts_warnings(tfscale_cli):
    assert tfscale_cli("check").out.endswith("No problem found.\n")
    Path("TFA.beta.bed").write_text("")
    assert tfscale_cli("check").out.endswith("No error found. Warnings: 1.\n")
    assert "holds no interval" in tfscale_cli("check", "--tf", "TFA", expected_exit_code=2).err


def test_check_lists_every_missing_signal_track(tfscale_cli):
    append_sample_sheet_rows("alpha,signal,TFA,TFA.alpha.signal.bw")
    options = ["--arch", "gnet", "--set", "training.window="]
    output = tfscale_cli("check", *options, expected_exit_code=2)
    assert output.err.count("has peaks but no signal track") == 3


def test_check_reads_job_file_from_pipe(golden_dataset_directory):
    job_text = (
        f"genome: {golden_dataset_directory}/genome.fa.gz\n"
        f"samples: {golden_dataset_directory}/samples.csv\n"
    )
    process = run_tfscale("check", "-c", "/dev/stdin", cwd=".", input=job_text)
    assert "No problem" in process.stdout
