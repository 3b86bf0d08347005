import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    SIMULATED_CONTIG_SIZES,
    append_sample_sheet_rows,
    assert_same_results,
    read_bigwig,
    read_bound_mask,
    read_directory_bytes,
    read_metric_scores,
    read_tracks,
    write_bigwig,
)
from sklearn.metrics import average_precision_score, roc_auc_score

from tfscale.scoring import inference_spec


@pytest.fixture
def run_predict(tfscale_cli, trained_model, dataset_directory):
    def run_command(output_directory, *options, expected_exit_code=0):
        command = ["submit", "predict", "--model", trained_model.model_directory]
        return tfscale_cli(
            *command, "--out", output_directory, *options, expected_exit_code=expected_exit_code
        )

    return run_command


def test_predictions_are_independent_of_shard_and_tile_sizes(run_predict):
    small_sizes = ["--set", "compute.shard_bases=20011", "--set", "compute.tile_bases=3000"]
    run_predict("default", "--exact")
    run_predict("small", "--exact", *small_sizes)
    assert_same_results("default", "small", tolerance=1e-5)


def test_merged_metrics_match_scikit_learn_on_unmasked_bases(run_predict):
    # Mask three ranges of chrC: with 4,000 Ns, with a blacklist and with relaxed peaks.
    other_records, chrc_lines = Path("genome.fa").read_text().split(">chrC simulated\n")
    chrc_lines = ("N" * 80 + "\n") * 50 + chrc_lines[81 * 50 :]
    Path("genome.fa").write_text(f"{other_records}>chrC\n{chrc_lines}")
    Path("blacklist.bed").write_text("chrC\t20000\t30000\n")
    relaxed_rows = [f"chrC\t{start}\t{start + 1}\n" for start in range(40_020, 50_000, 40)]
    Path("relaxed.bed").write_text("".join(relaxed_rows))
    append_sample_sheet_rows("gamma,relaxed_peaks,TFA,relaxed.bed")

    settings = ["--set", "blacklist=blacklist.bed", "--set", "compute.shard_bases=9000"]
    run_predict("p", "--exact", *settings)

    is_bound = read_bound_mask("TFA.gamma.bed", "chrC")
    is_scored = np.zeros(SIMULATED_CONTIG_SIZES["chrC"], bool)
    is_scored[4000:20_000] = True
    is_scored[30_000:] = True
    is_scored[40_000:50_000] = is_bound[40_000:50_000]
    track = read_bigwig("p/TFA.gamma.bw")["chrC"]
    assert not track[:4000].any()
    assert track[4000:].all()

    labels = is_bound[is_scored]
    predictions = track[is_scored]
    scores = {(score["cell"], score["region"]): score for score in read_metric_scores("p")}
    actual = scores["gamma", "test"]
    assert actual["bases"] == len(labels)
    assert actual["bound_bases"] == labels.sum()
    assert actual["auroc"] == pytest.approx(roc_auc_score(labels, predictions), abs=1e-3)
    expected_precision = average_precision_score(labels, predictions)
    assert actual["average_precision"] == pytest.approx(expected_precision, abs=1e-3)
    for (cell, region), score in scores.items():
        assert score["cell_held_out"] == (cell == "gamma")
        assert score["region_held_out"] == (region == "test")


def test_held_out_flags_follow_model_split_and_not_job_file(run_predict):
    swapped_split = []
    for setting in ("split.test=[chrA]", "split.train=[chrC]", "split.test_cells=[alpha]"):
        swapped_split += ["--set", setting]
    run_predict("p", "--cell", "alpha", *swapped_split)
    actual = {
        score["region"]: (score["cell_held_out"], score["region_held_out"])
        for score in read_metric_scores("p")
    }
    assert actual == {"train": (False, True), "validation": (False, False), "test": (False, False)}


def test_region_prediction_matches_genome_prediction_and_is_zero_elsewhere(run_predict):
    run_predict("genome", "--cell", "beta", "--exact")
    run_predict("region", "--cell", "beta", "--exact", "--region", "B:1,001-1,500")
    expected = read_bigwig("genome/TFA.beta.bw")
    actual = read_bigwig("region/TFA.beta.bw")
    assert sum(map(np.count_nonzero, actual.values())) == 500
    np.testing.assert_allclose(actual["chrB"][1000:1500], expected["chrB"][1000:1500], atol=1e-5)


def test_added_cell_sums_its_replicates_and_changes_no_other_track(run_predict, monkeypatch):
    run_predict("before")
    first_replicate = {}
    second_replicate = {}
    for chrom, values in read_bigwig("beta.bw").items():
        first_replicate[chrom] = values // 2
        second_replicate[chrom.removeprefix("chr")] = values - values // 2
    write_bigwig("first.bw", first_replicate)
    write_bigwig("second.bw", second_replicate)
    append_sample_sheet_rows(
        "Two files,accessibility,,first.bw", "Two files,accessibility,,second.bw"
    )
    monkeypatch.setattr(inference_spec, "CELL_BATCH_SIZE", 3)
    run_predict("after")
    expected = read_tracks("before")
    actual = read_tracks("after")
    np.testing.assert_array_equal(actual.pop("TFA.Two_files.bw"), expected["TFA.beta.bw"])
    np.testing.assert_equal(actual, expected)


def test_reordered_genome_with_extra_contig_gives_same_predictions(run_predict):
    run_predict("before", "--cell", "beta")
    records = Path("genome.fa").read_text().split(">")[1:]
    reversed_records = "".join(f">{record}" for record in reversed(records))
    Path("genome.fa").write_text(f">new\nACGT\n{reversed_records}")
    assert "no average accessibility for new" in run_predict("after", "--cell", "beta").err
    actual = read_bigwig("after/TFA.beta.bw")
    assert not actual.pop("new").any()
    np.testing.assert_equal(actual, read_bigwig("before/TFA.beta.bw"))
    assert "no average" in run_predict("refused", "--region", "new", expected_exit_code=2).err


def test_contig_missing_from_one_model_is_predicted_by_another(
    run_predict, trained_model, dataset_directory
):
    run_predict("single", "--cell", "beta", "--exact")
    card = json.loads(json.dumps(trained_model.card).replace('"TFA"', '"TFB"'))
    card["genome"] = {name.replace("chrC", "other"): size for name, size in card["genome"].items()}
    card["split"] = None
    partial_model = shutil.copytree(trained_model.model_directory, dataset_directory / "partial")
    (partial_model / "card.json").write_text(json.dumps(card))

    run_predict("both", "--model", "partial", "--cell", "beta", "--exact")
    complete_track = read_bigwig("both/TFA.beta.bw")
    partial_track = read_bigwig("both/TFB.beta.bw")
    np.testing.assert_equal(complete_track, read_bigwig("single/TFA.beta.bw"))
    assert complete_track["chrC"].any()
    assert partial_track["chrA"].any()
    assert not partial_track["chrC"].any()
    models = json.loads(Path("both/metrics.json").read_text())["models"]
    assert models[str(partial_model)]["absent"] == {"beta": ["chrC"]}


def test_metrics_are_independent_of_label_cache_size(run_predict, monkeypatch):
    shard_options = ["--set", "compute.shard_bases=32768"]
    run_predict("default", *shard_options)
    monkeypatch.setattr("tfscale.store.labels.MAX_CACHED_GENOME_TRACKS", 1)
    run_predict("small", *shard_options)
    assert read_metric_scores("small") == read_metric_scores("default")


def test_report_rejects_results_with_newer_format_version(run_predict, tfscale_cli):
    run_predict("p", "--region", "tiny")
    path = Path("p/metrics.json")
    metrics = json.loads(path.read_text())
    path.write_text(json.dumps(metrics | {"format_version": 3}))
    assert "Upgrade tfscale" in tfscale_cli("report", "p", expected_exit_code=2).err


def test_rerun_prepares_only_changed_input(run_predict, dataset_directory):
    run_predict("p")
    assert "already made" in run_predict("p").err
    prepared_directory = dataset_directory / "tfscale-work/prepared"
    mtimes = {path: path.stat().st_mtime_ns for path in prepared_directory.glob("**/*.arrow")}

    shutil.copyfile("beta.bw", "gamma.bw")
    original_files = read_directory_bytes("p")
    assert "--overwrite" in run_predict("p", expected_exit_code=2).err
    assert read_directory_bytes("p") == original_files

    run_predict("p", "--overwrite")
    tracks = read_tracks("p")
    np.testing.assert_array_equal(tracks["TFA.gamma.bw"], tracks["TFA.beta.bw"])
    assert all(path.stat().st_mtime_ns == mtime for path, mtime in mtimes.items())
    assert len(list(prepared_directory.glob("coverage-*"))) == 4


def test_corrupt_prepared_shards_are_rebuilt(run_predict, dataset_directory):
    run_predict("before")
    for path in dataset_directory.glob("tfscale-work/prepared/**/*.arrow"):
        path.write_bytes(path.read_bytes()[:-30])
    assert "is corrupt; rebuilding it" in run_predict("after").err
    assert_same_results("before", "after")


def test_copied_model_is_self_contained_and_verified(tfscale_cli, trained_model, dataset_directory):
    model_directory = Path(shutil.copytree(trained_model.model_directory, "copy"))
    command = ["submit", "predict", "--model", model_directory, "--region", "tiny"]
    tfscale_cli(*command)
    for pattern in ("weights/*", "reference/*", "average/*/00000.arrow", "card.json"):
        (path,) = model_directory.glob(pattern)
        original_bytes = path.read_bytes()
        path.write_bytes(original_bytes[:-20])
        assert path.name in tfscale_cli(*command, "--out", "p", expected_exit_code=2).err
        path.write_bytes(original_bytes)
    newer_card = trained_model.card | {"format_version": 3}
    (model_directory / "card.json").write_text(json.dumps(newer_card))
    assert "Upgrade tfscale" in tfscale_cli(*command, expected_exit_code=2).err


def test_contig_missing_from_accessibility_is_neither_predicted_nor_scored(run_predict):
    write_bigwig("beta.bw", {"chrA": read_bigwig("beta.bw")["chrA"]})
    assert "beta.bw has no signal on chrB, chrC" in run_predict("p").err
    beta_track = read_bigwig("p/TFA.beta.bw")
    assert beta_track["chrA"].any()
    assert not beta_track["chrC"].any()
    assert read_bigwig("p/TFA.alpha.bw")["chrC"].any()
    beta_scores = [score for score in read_metric_scores("p") if score["cell"] == "beta"]
    base_counts = {score["region"]: score["bases"] for score in beta_scores}
    assert base_counts == {"train": SIMULATED_CONTIG_SIZES["chrA"], "validation": 0, "test": 0}


def test_predictions_never_overwrite_model_directory(run_predict, trained_model):
    shutil.copytree(trained_model.model_directory, "m")
    original_files = read_directory_bytes("m")
    assert "model's directory" in run_predict("m", "--overwrite", expected_exit_code=2).err
    assert read_directory_bytes("m") == original_files
