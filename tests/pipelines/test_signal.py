"""Training and evaluation of signal models on the simulated dataset."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    SIMULATED_CONTIG_SIZES,
    append_sample_sheet_rows,
    build_training_options,
    read_bound_mask,
    read_summit_positions,
    run_tfscale,
    write_bigwig,
)

from tfscale.config.job_config import JobConfig
from tfscale.store.model import StoredModel

GNET_OPTIONS = ["--arch", "gnet", "--tf", "TFA"]


@pytest.fixture
def signal_dataset(dataset_directory):
    """The simulated dataset with ChIP signal of TFA, and no training settings in its job file."""
    job_file = Path("tfscale.yaml")
    job_file.write_text(job_file.read_text().partition("training:")[0])
    for cell in ("alpha", "beta", "gamma"):
        signal = {chrom: simulate_signal(cell, chrom) for chrom in SIMULATED_CONTIG_SIZES}
        write_bigwig(f"chip.{cell}.bw", signal)
        append_sample_sheet_rows(f"{cell},signal,TFA,chip.{cell}.bw")
    return dataset_directory


@pytest.fixture
def run_evaluation(tfscale_cli):
    """Run `submit evaluate` on one pair, and return its first method's scores with its context."""

    def run_command(*arguments):
        tfscale_cli("submit", "evaluate", *arguments, "--out", "e", "--overwrite")
        evaluation = json.loads(Path("e/metrics.json").read_text())
        (pair,) = evaluation["signal_pairs"]
        return pair["methods"][0] | {
            "region": evaluation["region"],
            "random_split": evaluation["random_split"],
            "windows": pair["windows"],
        }

    return run_command


def simulate_signal(cell, chrom):
    return np.convolve(read_bound_mask(f"TFA.{cell}.bed", chrom), np.ones(200), "same")


def write_other_species_job():
    """Write other.yaml, whose only contig is the test contig chrC under the name chrA."""
    sequence_lines = Path("genome.fa").read_text().split(">chrC simulated")[1].partition(">")[0]
    Path("other.fa").write_text(f">chrA{sequence_lines}")
    peak_lines = Path("TFA.gamma.bed").read_text().splitlines(keepends=True)
    renamed_lines = [line.replace("chrC", "chrA") for line in peak_lines if line.startswith("chrC")]
    Path("other.bed").write_text("".join(renamed_lines))
    write_bigwig("other.bw", {"chrA": simulate_signal("gamma", "chrC")})
    Path("other.csv").write_text(
        "cell,kind,tf,path\nm,peaks,TFA,other.bed\nm,signal,TFA,other.bw\n"
    )
    Path("other.yaml").write_text("genome: other.fa\nsamples: other.csv\n")


def compute_site_precision(site_summits, cell):
    """Return the fraction of the sites on chrB that are within 50 bases of a peak's summit."""
    peak_summits = read_summit_positions(f"TFA.{cell}.bed", "chrB")
    distances = np.abs(site_summits[:, None] - peak_summits).min(axis=1)
    return (distances <= 50).mean()


def build_paper_config(**training_settings):
    return JobConfig(
        genome="g",
        samples="s",
        network={"architecture": "gnet"},
        training={"recipe": "paper", **training_settings},
    )


@pytest.mark.ray
def test_two_workers_train_signal_model_that_transfers_to_another_genome(
    tfscale_cli, run_evaluation, signal_dataset
):
    options = ["--workers", 2, *build_training_options(max_steps=120, validations=2)]
    process = run_tfscale("submit", "train", *GNET_OPTIONS, *options, cwd=signal_dataset)
    assert "TFA in alpha, training: " in process.stderr
    assert "a negative on a peak" in process.stderr
    evaluation = run_evaluation()
    assert evaluation["figures"]["pcc"] > 0.5
    assert evaluation["windows"]["positives"] > 5
    assert evaluation["cell_held_out"]
    assert evaluation["region_held_out"]

    # The recorded precision must hold for sites over whole regions, where peaks are rare.
    # The best F1 calls fewer than ten sites here, too few to measure a precision within 0.1.
    options = ["--cell", "alpha", "--region", "chrB", "--precision", 0.05]
    tfscale_cli("submit", "predict", *options, "--out", "p")
    (track,) = json.loads(Path("p/metrics.json").read_text())["tracks"]
    starts_and_offsets = np.loadtxt("p/TFA.alpha.narrowPeak", int, usecols=(1, 9), ndmin=2)
    site_summits = starts_and_offsets.sum(axis=1)
    precisions = [compute_site_precision(site_summits, cell) for cell in ("alpha", "beta")]
    assert np.mean(precisions) == pytest.approx(track["calling"]["validation_precision"], abs=0.1)

    write_other_species_job()
    other_evaluation = run_evaluation("-c", "other.yaml", "--model", evaluation["source"])
    assert other_evaluation["region"] == "the whole genome"
    assert other_evaluation["random_split"] is None
    assert other_evaluation["figures"] == evaluation["figures"]
    assert other_evaluation["region_held_out"] is None


@pytest.mark.slow
def test_paper_recipe_selects_best_trial_and_is_evaluated_on_its_random_split(
    tfscale_cli, train_cli, run_evaluation, signal_dataset
):
    Path("tfscale.yaml").write_text("genome: genome.fa\nsamples: samples.csv\n")
    options = build_training_options(recipe="paper", trials=2, max_steps=8, validations=1, seed=3)
    assert "split at random" in train_cli(*GNET_OPTIONS, *options, "--out", "m").err
    (member,) = StoredModel.load(str(signal_dataset / "m")).card.members
    training = member.training
    assert len(training.trials) == 2
    best_trial = min(training.trials, key=lambda trial: trial["validation_loss"])
    best_loss = best_trial.pop("validation_loss")
    assert best_loss == training.history[0].validation_loss
    assert best_trial.items() <= vars(training.settings).items()

    model_evaluation = run_evaluation("--cell", "beta")
    assert model_evaluation["random_split"] == 3
    assert model_evaluation["region_held_out"] is True
    peak_count = len(Path("TFA.beta.bed").read_text().splitlines())
    assert 0 < model_evaluation["windows"]["positives"] < 0.4 * peak_count
    for other_split in (["--region", "chrA"], ["--set", "split.random=4"]):
        assert run_evaluation("--cell", "beta", *other_split)["region_held_out"] is False

    tfscale_cli("submit", "predict", "--cell", "beta", "--out", "p")
    file_evaluation = run_evaluation("--predictions", "p")
    assert file_evaluation["windows"] == model_evaluation["windows"]
    assert file_evaluation["cell_held_out"] is False
    assert file_evaluation["region_held_out"] is True

    file_options = ["--predictions", "chip.beta.bw", "--tf", "TFA", "--cell", "beta"]
    for arguments, expected_message in (
        (["dream", "--regions", "TFA.beta.bed"], "predicts signal"),
        (["evaluate", "--model", "m", *file_options], "--signal"),
        (["evaluate", "--region", "tiny"], "no window"),
    ):
        assert expected_message in tfscale_cli("submit", *arguments, expected_exit_code=2).err


def test_paper_recipe_has_published_settings():
    config = build_paper_config()
    trials = config.training.sample_trial_settings()
    assert len(set(trials)) == 15
    assert {trial.learning_rate for trial in trials} == {1e-3, 1e-4}
    step_count = config.training.compute_step_count(site_count=5000, worker_count=2)
    assert step_count == 50 * 10_000 // 500
    recipe = config.training.resolved_recipe
    factors = [recipe.compute_learning_rate_factor(step, 1000, 0) for step in (199, 200, 999)]
    assert factors == [1, 0.9, 0.9**4]
    assert JobConfig.model_validate_json(config.model_dump_json(exclude_unset=True)) == config


def test_explicit_learning_rate_replaces_search_of_paper_recipe():
    trials = build_paper_config(learning_rate=0.1).training.sample_trial_settings()
    assert [trial.learning_rate for trial in trials] == [0.1]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--tf", "TFB"], "TFB in alpha has peaks but no signal track"),
        (["--set", "training.window=512"], "signal networks read 1001"),
        (["--set", "network.accessibility=true"], "accessibility is always False in gnet"),
        (["--set", "training.trials=2"], "this recipe's search has 1"),
        (["--set", "split.random=1"], "no use for regions"),
        (["--arch", "bpnet", "--set", "network.gates=true"], "gates is always False in bpnet"),
    ],
)
def test_signal_training_rejects_invalid_settings(
    tfscale_cli, signal_dataset, arguments, expected_message
):
    output = tfscale_cli("submit", "train", *GNET_OPTIONS, *arguments, expected_exit_code=2)
    assert expected_message in output.err


def test_signal_file_is_scored_and_negative_signal_is_rejected(
    tfscale_cli, run_evaluation, signal_dataset
):
    shutil.copyfile("chip.gamma.bw", "TFA.gamma.bw")
    options = ["--signal", "--predictions", "TFA.gamma.bw"]
    assert run_evaluation(*options)["figures"]["auc"] == 1

    write_bigwig("chip.gamma.bw", {"chrC": np.full(SIMULATED_CONTIG_SIZES["chrC"], -0.5)})
    output = tfscale_cli("submit", "evaluate", *options, expected_exit_code=2)
    assert "never negative" in output.err


def test_binding_model_is_rejected_for_signal_and_for_sequences(
    tfscale_cli, signal_dataset, trained_model
):
    shutil.copyfile("chip.gamma.bw", "TFA.gamma.bw")
    model_options = ["--model", trained_model.model_directory]
    command = ["submit", "evaluate", "--signal", "--predictions", "TFA.gamma.bw"]
    output = tfscale_cli(*command, *model_options, expected_exit_code=2)
    assert "this method predicts binding" in output.err

    command = ["submit", "predict", "--sequences", "genome.fa"]
    output = tfscale_cli(*command, *model_options, expected_exit_code=2)
    assert "the model reads accessibility" in output.err
