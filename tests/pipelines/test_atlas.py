"""Trains and runs the atlas network through the commands. The demo's model is an atlas."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    TFSCALE_COMMAND,
    ManagedProcess,
    append_sample_sheet_rows,
    build_training_options,
    read_bigwig,
    read_metric_scores,
    read_tracks,
    run_tfscale,
    write_simulated_motifs,
)

from tfscale import filesystem
from tfscale.store.model import StoredModel

ATLAS_OPTIONS = ["--arch", "atlas"]


def read_sample_sheet_without_tfb_in_alpha(path):
    return Path(path).read_text().replace("alpha,peaks,TFB,TFB.alpha.bed\n", "")


def read_scores_by_key(output_directory):
    scores = read_metric_scores(output_directory)
    return {(score["tf"], score["cell"], score["region"]): score for score in scores}


@pytest.mark.slow
def test_unassayed_pairs_are_masked_and_added_tf_changes_no_other_track(
    tfscale_cli, train_cli, dataset_directory
):
    Path("samples.csv").write_text(read_sample_sheet_without_tfb_in_alpha("samples.csv"))
    options = [
        *ATLAS_OPTIONS,
        *build_training_options(max_steps=160, batch_size=32, validations=2, swapped_share=0.1),
        "--motifs",
        write_simulated_motifs("db"),
    ]
    train_cli(*options, "--out", "base")
    tfscale_cli("submit", "predict", "--model", "base", "--out", "before")
    scores = read_scores_by_key("before")
    for tf in ("TFA", "TFB"):
        assert scores[tf, "gamma", "test"]["average_precision"] > 0.7
    entries = json.loads(Path("before/metrics.json").read_text())["tracks"]
    held_out = {entry["cell"]: entry["cell_held_out"] for entry in entries if entry["tf"] == "TFB"}
    assert held_out == {"alpha": True, "beta": False, "gamma": True}
    # If alpha's windows had been labeled unbound, TFB's probabilities would be halved.
    validation = scores["TFB", "beta", "validation"]
    assert validation["summed_probability"] == pytest.approx(validation["bound_bases"], rel=0.15)

    extend_command = ["submit", "train", *options, "--from", "base"]
    assert "already has TFA, TFB" in tfscale_cli(*extend_command, expected_exit_code=2).err
    append_sample_sheet_rows("alpha,peaks,TFC,TFB.alpha.bed", "gamma,peaks,TFC,TFB.gamma.bed")
    conflicting_settings = ["--set", "labels.width=9", "--set", "split.test_cells=[]"]
    message = tfscale_cli(*extend_command, *conflicting_settings, expected_exit_code=2).err
    assert "differ in their split and labels" in message

    shutil.copy("alpha.bw", "extra.bw")
    append_sample_sheet_rows("extra,accessibility,,extra.bw")
    output = train_cli(*options, "--from", "base", "--out", "extended")
    assert "initialized from their peaks: TFC" in output.err
    members = StoredModel.load(str(dataset_directory / "extended")).card.members
    assert [member.tfs for member in members] == [["TFA", "TFB"], ["TFC"]]

    shutil.rmtree("base")
    tfscale_cli("submit", "predict", "--model", "extended", "--out", "after")
    actual_tracks = read_tracks("after")
    for name, expected in read_tracks("before").items():
        np.testing.assert_array_equal(actual_tracks[name], expected)
    assert read_scores_by_key("after")["TFC", "gamma", "test"]["average_precision"] > 0.7


@pytest.mark.ray
def test_training_resumes_on_s3_and_actors_predict_with_model(
    s3_dataset, simulated_dataset, tmp_path
):
    root_uri = s3_dataset.root_uri
    sample_sheet = read_sample_sheet_without_tfb_in_alpha(simulated_dataset / "samples.csv")
    filesystem.write_bytes(f"{root_uri}/study/samples.csv", sample_sheet.encode())
    workdir_options = ["--workdir", f"{root_uri}/work"]
    train_command = [*TFSCALE_COMMAND, "submit", "train", *ATLAS_OPTIONS]
    train_command += build_training_options(max_steps=300, validations=3)
    train_command += [*workdir_options, "--out", f"{root_uri}/m"]

    def has_checkpoint():
        return any("checkpoint.arrow" in key for key in s3_dataset.list_keys("work/scratch"))

    with ManagedProcess(*train_command) as process:
        process.wait_until(has_checkpoint)
        process.kill_driver()
    with ManagedProcess(*train_command) as process:
        assert "resuming at step" in process.wait_for_exit()

    options = ["--model", f"{root_uri}/m", *workdir_options, "--workers", 2]
    run_tfscale("submit", "predict", *options, "--out", f"{root_uri}/p", cwd=tmp_path)
    scores = read_metric_scores(s3_dataset.download_directory("p"))
    held_out_scores = [
        score for score in scores if score["cell_held_out"] and score["region_held_out"]
    ]
    assert len(held_out_scores) == 2
    assert min(score["average_precision"] for score in held_out_scores) > 0.7


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("training.crisscross=true", "does not support training.crisscross"),
        ("training.recipe=paper", "not for atlas"),
        ("training.window=96", "multiple of 64"),
        ("network.accessibility=false", "always True in atlas"),
    ],
)
def test_atlas_rejects_leopard_settings(tfscale_cli, dataset_directory, setting, expected_message):
    output = tfscale_cli("check", *ATLAS_OPTIONS, "--set", setting, expected_exit_code=2)
    assert expected_message in output.err


def test_demo_model_is_single_atlas_network(demo_run):
    (member,) = json.loads((demo_run.output_directory / "model/card.json").read_text())["members"]
    assert member["network"]["architecture"] == "atlas"
    assert member["tfs"] == ["TFA", "TFB"]


def test_concatenated_contigs_match_separate_predictions(tfscale_cli, atlas_options, tmp_path):
    command = ["submit", "predict", *atlas_options, "--exact", "--cell", "beta", "--tf", "TFA"]
    command += ["--set", "compute.shard_bases=8388608"]
    regions = {"chrB": "chrB:350001-400000", "chrC": "chrC:1-50001"}
    both_regions = ["--region", regions["chrB"], "--region", regions["chrC"]]
    tfscale_cli(*command, *both_regions, "--out", tmp_path / "both")
    actual = read_bigwig(tmp_path / "both/TFA.beta.bw")
    for chrom, region in regions.items():
        tfscale_cli(*command, "--region", region, "--out", tmp_path / chrom)
        expected = read_bigwig(tmp_path / chrom / "TFA.beta.bw")[chrom]
        assert expected.max() > 0.1
        np.testing.assert_allclose(actual[chrom], expected, atol=1e-5)
