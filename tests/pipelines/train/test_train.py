"""`submit train` and its plan, on the simulated dataset."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    SIMULATED_CONTIG_SIZES,
    append_sample_sheet_rows,
    build_training_options,
    read_bigwig,
    read_evaluation_metrics,
    read_metric_scores,
    read_summit_positions,
    read_tracks,
    run_tfscale,
    write_bigwig,
    write_simulated_motifs,
)

from tfscale.store.model import StoredModel

CELLS = ("alpha", "beta", "gamma")
PREDICT = ["submit", "predict"]


def read_average_track(model, contig):
    start, end = model.assembly.parse_regions([contig], "").boundaries
    return model.average_track.create_reader().read(start, end)


def replace_in_job_file(old_text, new_text):
    path = Path("tfscale.yaml")
    path.write_text(path.read_text().replace(old_text, new_text))


def read_sample_sheet_rows(excluded_type):
    rows = Path("samples.csv").read_text().splitlines()
    return [row for row in rows if excluded_type not in row]


def test_model_card_records_two_worker_run(trained_model):
    (member,) = trained_model.card["members"]
    training = member["training"]
    assert training["workers"] == 2
    assert training["steps"] == 96
    assert training["cells"] == ["alpha", "beta"]
    history = training["history"]
    assert history[-1]["validation_loss"] < history[0]["validation_loss"]
    assert trained_model.card["normalisation"]["average_cells"] == ["alpha", "beta", "gamma"]
    assert not list(trained_model.working_directory.glob("tfscale-work/scratch/*"))


def test_train_prints_device_and_redirects_ray_logs(trained_model):
    process = trained_model.completed_process
    assert "2 CPU workers (CPU, " in process.stderr
    assert "INFO" not in process.stderr + process.stdout
    (log_path,) = trained_model.working_directory.glob("tfscale-work/logs/*.log")
    assert "Started a local Ray" in log_path.read_text()


def test_trained_model_outputs_calibrated_probabilities(
    trained_model, dataset_directory, tfscale_cli
):
    model_directory = trained_model.model_directory
    tfscale_cli(*PREDICT, "--model", model_directory, "--region", "chrB", "--out", "predictions")
    scores = [score for score in read_metric_scores("predictions") if not score["cell_held_out"]]
    assert [score["region"] for score in scores] == ["validation"] * 2
    summed_probability = sum(score["summed_probability"] for score in scores)
    bound_base_count = sum(score["bound_bases"] for score in scores)
    # Validation tiles have another offset modulo 32, which changes the sum of 15 sites by up to 9%.
    assert summed_probability == pytest.approx(bound_base_count, rel=0.15)


def test_average_track_is_mean_of_tracks_normalized_to_training_cells(
    trained_model, simulated_dataset
):
    raw_tracks = {}
    for cell in CELLS:
        values_by_contig = read_bigwig(simulated_dataset / f"{cell}.bw")
        raw_tracks[cell] = np.concatenate(list(values_by_contig.values()))
    # The last contig is so short that it may have no coverage, and then it is not normalized.
    covered_length = len(raw_tracks["alpha"])
    last_contig_size = SIMULATED_CONTIG_SIZES["tiny"]
    if not raw_tracks["alpha"][-last_contig_size:].any():
        covered_length -= last_contig_size
    sorted_tracks = {cell: np.sort(values[:covered_length]) for cell, values in raw_tracks.items()}
    reference = (sorted_tracks["alpha"] + sorted_tracks["beta"]) / 2

    normalized_tracks = []
    for cell, sorted_values in sorted_tracks.items():
        quantile_map = [0]
        for value in range(1, int(sorted_values[-1]) + 1):
            quantile_map.append(reference[sorted_values == value].mean())
        normalized_tracks.append(np.array(quantile_map)[raw_tracks[cell].astype(int)])
    expected = np.mean(normalized_tracks, axis=0)

    model = StoredModel.load(str(trained_model.model_directory))
    actual = read_average_track(model, "chrA")
    np.testing.assert_allclose(actual, expected[: len(actual)], atol=0.05)


def test_average_track_is_hard_linked_into_model(trained_model):
    (model_shard,) = trained_model.model_directory.glob("average/*/00000.arrow")
    prepared_directory = trained_model.working_directory / "tfscale-work/prepared"
    (prepared_shard,) = prepared_directory.glob("average-*/00000.arrow")
    assert model_shard.samefile(prepared_shard)


@pytest.mark.ray
def test_training_is_independent_of_test_labels(dataset_directory):
    """The TF "moved" differs from "same" only in test labels, and "control" in a training label."""
    replace_in_job_file("[chrA]", "[chrA:1-100000, chrA:110001-200003]")
    replace_in_job_file("[chrC]", "[chrC, chrA:100001-110000]")
    test_peaks = "".join(f"chrA\t{start}\t{start + 1}\n" for start in range(100_020, 109_981, 60))
    peaks_near_boundary = "chrA\t99900\t99901\nchrA\t110100\t110101\n"
    extra_peaks_by_tf = {
        "same": "",
        "moved": test_peaks + "chrC\t500\t501\n",
        "control": "chrA\t900\t901\n",
    }
    rows = read_sample_sheet_rows(excluded_type="peaks")
    for tf, extra_peaks in extra_peaks_by_tf.items():
        for cell in CELLS:
            # The test cell is gamma.
            source_tf = "TFB" if (tf, cell) == ("moved", "gamma") else "TFA"
            source_peaks = Path(f"{source_tf}.{cell}.bed").read_text()
            Path(f"{tf}.{cell}.bed").write_text(source_peaks + peaks_near_boundary + extra_peaks)
            rows.append(f"{cell},peaks,{tf},{tf}.{cell}.bed")
    Path("samples.csv").write_text("\n".join(rows))

    options = ["--workers", 1, *build_training_options(max_steps=24, validations=2)]
    run_tfscale("submit", "train", "--out", "model", *options, cwd=dataset_directory)

    results_by_tf = {}
    for member in json.loads(Path("model/card.json").read_text())["members"]:
        history = member["training"]["history"]
        results_by_tf[member["tfs"][0]] = {
            "weights": member["weights"],
            "calibrations": list(member["calibrations"].values()),
            "validation_losses": [record["validation_loss"] for record in history],
        }
    assert results_by_tf["moved"] == results_by_tf["same"]
    assert results_by_tf["control"]["weights"] != results_by_tf["same"]["weights"]


def test_validation_cells_are_excluded_from_training(dataset_directory, tfscale_cli):
    output = tfscale_cli("check", "--set", "split.validation_cells=[beta]")
    assert "training sites in alpha; validated in beta" in output.out


@pytest.mark.slow
def test_ensemble_trains_when_one_cell_lacks_a_contig(dataset_directory, tfscale_cli, train_cli):
    write_bigwig("gamma.bw", {"chrA": read_bigwig("gamma.bw")["chrA"]})
    shutil.copyfile("alpha.bw", "beta.bw")
    options = build_training_options(max_steps=8, members=2, seed=5)
    train_cli("--tf", "TFA", "--out", "model", *options, "--set", "accessibility.normalise=none")

    model = StoredModel.load(str(dataset_directory / "model"))
    first_member, second_member = model.card.members
    assert first_member.training.settings.seed == 5
    assert second_member.training.settings.seed == 6
    assert first_member.weights != second_member.weights
    expected_average = read_bigwig("alpha.bw")["chrB"]
    np.testing.assert_array_equal(read_average_track(model, "chrB"), expected_average)

    card_path = Path("model/card.json")
    card = json.loads(card_path.read_text())

    def predict_track(members):
        card_path.write_text(json.dumps(card | {"members": members}))
        selection = ["--cell", "beta", "--region", "chrB", "--exact"]
        tfscale_cli(*PREDICT, *selection, "--out", "predictions", "--overwrite")
        return read_bigwig("predictions/TFA.beta.bw")["chrB"]

    ensemble_track = predict_track(card["members"])
    first_track = predict_track(card["members"][:1])
    second_track = predict_track(card["members"][1:])
    np.testing.assert_allclose(ensemble_track, (first_track + second_track) / 2, rtol=1e-5)


@pytest.mark.slow
def test_paper_recipe_trains_crisscross_of_200bp_networks_with_tags(
    dataset_directory, tfscale_cli, train_cli
):
    append_sample_sheet_rows(*(f"{cell},tags,,{cell}.bw" for cell in CELLS))
    replace_in_job_file("  validation: [chrB]\n", "")
    options = build_training_options(recipe="paper", max_steps=8, validations=1, crisscross=True)
    options += ["--arch", "leopard-200bp", "--set", "network.tag_counts=true"]
    train_cli("--tf", "TFA", "--out", "model", *options)

    card = StoredModel.load(str(dataset_directory / "model")).card
    first_fold, second_fold = (member.training for member in card.members)
    assert first_fold.cells == ["alpha"]
    assert first_fold.validation_cells == ["beta"]
    assert second_fold.cells == ["beta"]
    assert second_fold.validation_cells == ["alpha"]
    assert second_fold.split.validation != card.split.validation
    assert second_fold.split.test == ["chrC"]
    assert not card.members[0].network.log_accessibility

    selection = ["--cell", "gamma", "--exact"]
    tfscale_cli(*PREDICT, *selection, "--region", "chrC", "--out", "predictions")
    Path("regions.bed").write_text("chrC\t0\t70000\n")
    output = tfscale_cli("submit", "dream", *selection, "--regions", "regions.bed")
    table_path = output.out.strip()
    bin_center_scores = read_bigwig("predictions/TFA.gamma.bw")["chrC"][100:69_901:50]
    np.testing.assert_allclose(np.loadtxt(table_path, usecols=3), bin_center_scores, atol=1e-5)

    sources = ["--model", "model", "--predictions", "predictions"]
    sources += ["--predictions", f"table={table_path}"]
    bin_options = ["--bin", 200, "--step", 50]
    tfscale_cli("submit", "evaluate", *selection, *sources, *bin_options, "--out", "evaluation")
    metrics_by_method = read_evaluation_metrics("evaluation")
    expected_auroc = metrics_by_method["model"]["auroc"]
    for method in ("predictions", "table"):
        assert metrics_by_method[method]["auroc"] == pytest.approx(expected_auroc, abs=1e-3)


@pytest.mark.slow
def test_sequence_only_network_needs_no_accessibility(dataset_directory, tfscale_cli, train_cli):
    Path("samples.csv").write_text("\n".join(read_sample_sheet_rows(excluded_type="accessibility")))
    options = build_training_options(max_steps=8, validations=1)
    train_cli("--tf", "TFA", *options, "--set", "network.accessibility=false")

    tfscale_cli(*PREDICT, "--region", "chrB", "--exact", "--out", "predictions")
    alpha_track, beta_track, gamma_track = read_tracks("predictions").values()
    assert alpha_track.std() > 0
    assert (alpha_track == beta_track).all()
    assert (alpha_track == gamma_track).all()

    tfscale_cli("explain", "chrB:1-900", "--cell", "beta", "--out", "explanation")
    track_names = {path.name.split(".")[2] for path in Path("explanation").glob("*.bw")}
    assert track_names == {"peaks", "prediction", "sequence_saliency"}


def test_test_cells_by_tf_applies_only_to_named_tf(dataset_directory, tfscale_cli):
    output = tfscale_cli("check", "--set", "split.test_cells_by_tf={TFB: [alpha]}")
    assert re.search("TFA: .* in alpha, beta;.*\nTFB: .* in beta;", output.out)


def test_check_plans_only_requested_tfs(dataset_directory, tfscale_cli):
    for cell in ("alpha", "beta"):
        Path(f"TFB.{cell}.bed").write_text("chrA\t500\t501\n")
    reason = "no TFB peak lies on usable bases of the validation"

    output = tfscale_cli("check")
    assert f"TFB is left out: {reason}" in output.err

    output = tfscale_cli("check", "--tf", "TFB", expected_exit_code=2)
    assert reason in output.err

    output = tfscale_cli("check", "--tf", "TFA")
    assert "TFA: " in output.out
    assert "TFB" not in output.out

    output = tfscale_cli("check", "--tf", "TFC", expected_exit_code=2)
    assert "no peaks for a TF named 'TFC'" in output.err


def test_check_warns_about_motif_name_of_unknown_tf(dataset_directory, tfscale_cli):
    output = tfscale_cli("check", "--set", "motifs.names={TAF: x}")
    assert "sample sheet lacks: TAF" in output.err


def count_mismatches(sequence, consensus):
    return sum(actual != expected for actual, expected in zip(sequence, consensus, strict=True))


def test_motif_p_value_restricts_labels_to_motif_hits_in_peaks(
    dataset_directory, tfscale_cli, trained_model
):
    command = [*PREDICT, "--model", trained_model.model_directory, "--out", "predictions"]
    command += ["--cell", "gamma", "--region", "chrC", "--set", "labels.motif_p_value=0.00001"]
    output = tfscale_cli(*command, expected_exit_code=2)
    assert "no motif database" in output.err

    database_path = write_simulated_motifs("motifs.txt")
    tfscale_cli(*command, "--set", f"motifs.database={database_path}")

    sequence = Path("genome.fa").read_text().split(">chrC simulated")[1].replace("\n", "")
    strand_consensuses = ("CCAGCAGGTGGC", "GCCACCTGCTGG")
    hit_count = 0
    for summit in read_summit_positions("TFA.gamma.bed", "chrC"):
        site = sequence[summit - 6 : summit + 6]
        # One mismatch in twelve bases has p = 2e-6, and two have p = 4e-5.
        if any(count_mismatches(site, consensus) < 2 for consensus in strand_consensuses):
            hit_count += 1
    assert hit_count > 0
    assert read_metric_scores("predictions")[0]["bound_bases"] == 12 * hit_count
