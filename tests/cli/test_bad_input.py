"""Invalid input exits with code 2 and one message, before Ray starts, and changes no result."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import SIMULATED_CONTIG_SIZES, read_directory_bytes, write_bigwig


def truncate_file(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-1000])


def write_files(paths, text):
    for path in paths:
        Path(path).write_text(text)


def write_beta_track(contig_sizes, value=1):
    write_bigwig("beta.bw", {name: np.full(size, value) for name, size in contig_sizes.items()})


TRAINING_PEAK_FILES = ["TFA.alpha.bed", "TFA.beta.bed"]
CHRB_SIZES = {"chrB": SIMULATED_CONTIG_SIZES["chrB"]}

# A case is a function that corrupts an input, or None; options; and phrases of the message.
COMMON_CASES = [
    (partial(os.remove, "beta.bw"), [], ["beta.bw", "no such file"]),
    (partial(os.remove, "genome.fa"), [], ["genome.fa", "no such file"]),
    (partial(os.remove, "TFA.beta.bed"), [], ["TFA.beta.bed", "no such file"]),
    (partial(os.remove, "tfscale.yaml"), [], ["tfscale.yaml", "tfscale init"]),
    (partial(truncate_file, "beta.bw"), [], ["beta.bw", "truncated"]),
    (
        partial(write_beta_track, {"chrB": 60_001}),
        [],
        ["beta.bw", "60,001", "60,000", "different assemblies"],
    ),
    (partial(write_beta_track, {"scaffold": 50}), [], ["beta.bw", "no chromosome name in common"]),
    (
        partial(write_files, ["TFA.beta.bed"], "chrB\t70000\t70010\n"),
        [],
        ["TFA.beta.bed, line 1", "another assembly"],
    ),
    (None, ["--tf", "tfa"], ["'tfa'", "Did you mean 'TFA'"]),
    (None, ["--set", "label.width=5"], ["unknown key 'label'", "Did you mean 'labels'"]),
    (None, ["--set", "split.test_cells=[gama]"], ["'gama'", "Did you mean 'gamma'"]),
    (None, ["--set", "split.test=[chrA:5-9]"], ["split.train and split.test share chrA:5-9"]),
    (None, ["--workers", 9999], ["9999 CPU workers cannot run"]),
    (None, ["--device", "gpu"], ["GPU was asked for"]),
    (None, ["--out", "genome.fa"], ["genome.fa", "cannot be written"]),
    (None, ["--workdir", "genome.fa"], ["genome.fa", "cannot be written"]),
]
TRAIN_CASES = [
    (
        partial(write_files, TRAINING_PEAK_FILES, "chrB\t5\t9\n"),
        ["--tf", "TFA"],
        ["TFA.alpha.bed", "training region"],
    ),
    (
        partial(write_files, TRAINING_PEAK_FILES, "chrA\t5\t9\n"),
        ["--tf", "TFA"],
        ["split.validation"],
    ),
    (None, ["--arch", "leopold"], ["Did you mean 'leopard'"]),
    (None, ["--max-minutes", 0], ["max_minutes", "above 0"]),
    (None, ["--set", "split.test_cells=[alpha, beta, gamma]"], ["no training cell has peaks"]),
]
PREDICT_CASES = [
    (None, ["--cell", "bta"], ["samples.csv", "Did you mean 'beta'"]),
    (None, ["--cell", "beta", "--all-cells"], ["one or the other"]),
    (None, ["--region", "chrB:1-60001"], ["--region", "END <= 60000"]),
    (None, ["--model", "absent"], ["absent", "not a model"]),
    (partial(write_beta_track, CHRB_SIZES, 0), [], ["beta.bw", "no signal"]),
    (partial(write_beta_track, CHRB_SIZES, -1), [], ["beta.bw", "never negative"]),
]
CASES = [
    *(("train", *case) for case in COMMON_CASES + TRAIN_CASES),
    *(("predict", *case) for case in COMMON_CASES + PREDICT_CASES),
]


@pytest.mark.parametrize(("command", "corrupt_input", "options", "expected_phrases"), CASES)
def test_invalid_input_gives_one_message_and_preserves_result(
    tfscale_cli,
    dataset_directory,
    trained_model,
    monkeypatch,
    command,
    corrupt_input,
    options,
    expected_phrases,
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    model_options = ["--model", trained_model.model_directory]
    tfscale_cli("submit", "predict", *model_options, "--region", "tiny", "--out", "out")
    expected_files = read_directory_bytes("out")
    if corrupt_input:
        corrupt_input()
    arguments = ["submit", command, "--out", "out", "--overwrite"]
    if command == "predict":
        arguments += model_options

    output = tfscale_cli(*arguments, *options, expected_exit_code=2)

    (message,) = [line for line in output.err.splitlines() if line.startswith("Error: ")]
    for phrase in expected_phrases:
        assert phrase in message
    assert output.err.endswith(message + "\n")
    assert not output.out
    assert read_directory_bytes("out") == expected_files


def test_predict_without_model_suggests_training(tfscale_cli, dataset_directory):
    output = tfscale_cli("submit", "predict", "--all-cells", expected_exit_code=2)
    assert "tfscale submit train" in output.err


@pytest.mark.parametrize(
    ("command_line", "expected_phrase"),
    [
        ("submit coverage -c tfscale.yaml --genome genome.fa", "names its own genome"),
        ("submit predict --precision 70", "the options given: calls.precision"),
        ("check --set motifs=x.meme", "keys of its own: database, names"),
        ("submit coverage --out s3:/lab/typo", "s3://bucket/key"),
        ("check --set buckets.lab.endpoint=host:9000", "write it as https://HOST"),
        ("submit coverage --workdir s3://no,bucket/w", "no bucket can have this name"),
        ("submit coverage --no-wait", "Add --address"),
        ("submit coverage --accessibility alpha.bw", "Write NAME=FILE"),
        ("submit predict --sequences sequences.fa --cell alpha", "no region or cell"),
        ("pack m.zip", "packed already"),
        ("report model --out .", "this is a directory"),
        ("table model", "not an evaluation of signal"),
    ],
)
def test_usage_error_names_its_reason(
    tfscale_cli, golden_dataset_directory, command_line, expected_phrase
):
    assert expected_phrase in tfscale_cli(*command_line.split(), expected_exit_code=2).err
