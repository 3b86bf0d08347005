"""Training reports each TF beside its baselines, and continues past a TF that it cannot learn.

The working directory has the golden dataset, and its released atlas in `model`.
"""

import gzip
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pysam
import pytest
from helpers import (
    GOLDEN_DIRECTORY,
    append_sample_sheet_rows,
    build_training_options,
    read_evaluation_metrics,
    read_tracks,
)

from tfscale import api

pytestmark = pytest.mark.usefixtures("golden_dataset_directory")

GOLDEN_CONTIG_SIZES = {"chrA": 90_000, "chrB": 45_000, "chrC": 30_000}
PREDICT = ["submit", "predict"]
EVALUATE = ["submit", "evaluate"]
MOTIF_OPTIONS = ["--motifs", "motifs.jaspar"]
SHORT_TRAINING_OPTIONS = build_training_options(max_steps=10, validations=1)


def read_json(path):
    return json.loads(Path(path).read_text())


def read_member(model_directory):
    (member,) = read_json(f"{model_directory}/card.json")["members"]
    return member


def add_tf(tf, peak_text):
    Path(f"{tf}.bed").write_text(peak_text)
    append_sample_sheet_rows(f"alpha,peaks,{tf},{tf}.bed")


def generate_random_peaks():
    rng = np.random.default_rng(0)
    lines = []
    for contig, size in GOLDEN_CONTIG_SIZES.items():
        for start in rng.integers(100, size - 100, size // 2000):
            lines.append(f"{contig}\t{start}\t{start + 1}\n")
    return "".join(lines)


@pytest.mark.slow
def test_unlearned_tf_gets_no_sites_and_a_warning_from_every_command(train_cli, tfscale_cli):
    add_tf("NOISE", generate_random_peaks())
    training_output = train_cli(*MOTIF_OPTIONS, *SHORT_TRAINING_OPTIONS, "--out", "trained")
    validation = read_member("trained")["validation"]
    failed_tfs = [tf for tf, record in validation.items() if record["failure"]]
    assert failed_tfs == ["NOISE"]
    assert "no better than chance: no sites" in training_output.out

    messages = [
        training_output.err,
        Path("trained/report.html").read_text(),
        tfscale_cli(*PREDICT, "--model", "trained", "--out", "predictions").err,
        tfscale_cli("submit", "variants", "variants.vcf", "--model", "trained").err,
        tfscale_cli(*EVALUATE, "--model", "trained", "--tf", "NOISE").err,
    ]
    for message in messages:
        assert "NOISE is no better than chance" in message
        assert "another assembly" in message

    tracks = read_json("predictions/metrics.json")["tracks"]
    site_counts = {(track["tf"], track["cell"]): track["sites"] for track in tracks}
    assert site_counts["NOISE", "alpha"] == 0
    assert site_counts["TFA", "alpha"] > 10

    with pytest.warns(UserWarning, match="NOISE is no better than chance"):
        api.load_model("trained").predict(api.Project("tfscale.yaml"), "chrC:1-100")
    output = tfscale_cli(*PREDICT, "--model", "trained", "--tf", "TFA")
    assert "NOISE" not in output.err


def test_untrained_leopard_is_reported_with_baselines_that_outperform_it(train_cli):
    options = build_training_options(max_steps=1, validations=1, learning_rate=1e-9, seed=1)
    options += ["--arch", "leopard", "--tf", "TFA", *MOTIF_OPTIONS]
    output = train_cli(*options, "--out", "trained")
    record = read_member("trained")["validation"]["TFA"]
    baselines = record["baselines"]
    assert baselines["logistic regression"] > 0.5 > baselines["accessibility"] > baselines["chance"]
    assert "raise training.max_steps" in record["failure"]
    assert f"{baselines['logistic regression']:.3f}" in output.out


def test_released_model_with_negligible_precision_gets_no_sites(tfscale_cli):
    card = read_json("model/card.json")
    curve_point = {"threshold": 1e-4, "precision": 0.002, "recall": 1}
    card["members"][0]["site_curves"]["TFB"] = [curve_point]
    Path("model/card.json").write_text(json.dumps(card))
    output = tfscale_cli(*PREDICT, "--model", "model", "--out", "predictions")
    assert "TFB is no better than chance" in output.err
    assert not Path("predictions/TFB.alpha.narrowPeak").read_text()
    assert Path("predictions/TFA.alpha.narrowPeak").read_text()


def test_released_signal_model_reports_no_precision(tfscale_cli):
    command = [*PREDICT, "-c", "signal.yaml", "--model", GOLDEN_DIRECTORY / "models/gnet"]
    output = tfscale_cli(*command, "--region", "chrC:1-2000", "--out", "predictions")
    (track,) = read_json("predictions/metrics.json")["tracks"]
    assert track["calling"]["threshold"]
    assert track["calling"]["validation_precision"] is None
    assert "train the model again" in output.err

    output = tfscale_cli(*command, "--precision", 0.5, expected_exit_code=2)
    assert "no precision" in output.err


def test_time_limit_is_reported_and_atlas_is_no_worse_than_regression(train_cli):
    options = build_training_options(max_steps=5832, max_minutes=1e-6)
    output = train_cli(*MOTIF_OPTIONS, *options, "--out", "trained")
    member = read_member("trained")
    step_count = member["training"]["steps"]
    assert step_count < 20
    assert member["training"]["planned_steps"] == 5832
    assert f"short, at step {step_count} of 5,832" in output.err
    assert f"cut short at step {step_count}" in output.out
    assert f"cut short at step {step_count}" in Path("trained/report.html").read_text()
    for record in member["validation"].values():
        assert record["average_precision"] >= record["baselines"]["logistic regression"] > 0.5


def test_diverging_atlas_falls_back_to_regression_baseline_of_evaluate(train_cli, tfscale_cli):
    options = build_training_options(max_steps=4, validations=1, learning_rate=3)
    train_cli(*MOTIF_OPTIONS, *options, "--out", "trained")
    record = read_member("trained")["validation"]["TFA"]
    assert record["is_regression"]
    assert not record["failure"]

    shutil.rmtree("tfscale-work")
    selection = ["--model", "trained", "--tf", "TFA", "--exact"]
    tfscale_cli(*EVALUATE, *selection, *MOTIF_OPTIONS, "--out", "evaluation")
    metrics_by_method = read_evaluation_metrics("evaluation")
    baseline = metrics_by_method["logistic regression"]
    assert baseline["cell_held_out"]
    assert baseline["region_held_out"]
    model_precision = metrics_by_method["trained"]["average_precision"]
    accessibility_precision = metrics_by_method["accessibility"]["average_precision"]
    assert baseline["average_precision"] == pytest.approx(model_precision, rel=0.02)
    assert baseline["average_precision"] > 3 * accessibility_precision


def test_regression_baseline_is_independent_of_labels_of_scored_region_and_cell(tfscale_cli):
    def fit_regression():
        shutil.rmtree("tfscale-work", ignore_errors=True)
        tfscale_cli(*EVALUATE, "--model", "model", "--tf", "TFA")
        (path,) = Path("tfscale-work/prepared").glob("regression-*")
        return path.read_bytes()

    expected = fit_regression()
    with open("TFA.alpha.bed", "a") as peak_file:
        peak_file.write("chrC\t5000\t5001\nchrB\t5000\t5001\n")
    Path("TFA.gamma.bed").write_text(generate_random_peaks())
    assert fit_regression() == expected


def add_tf_with_masked_validation_peak():
    """Add a TF whose only validation peak is on N bases, which planning does not detect."""
    genome_path = Path("genome.fa.gz")
    genome = gzip.decompress(genome_path.read_bytes())
    header = b">chrB simulated\n"
    start = genome.index(header) + len(header)
    masked_genome = genome[:start] + b"N" * 80 + genome[start + 80 :]
    genome_path.write_bytes(gzip.compress(masked_genome))
    add_tf("RARE", "chrA\t500\t501\nchrB\t40\t41\n")


def build_rare_tf_case(peak_text, reason, case_id):
    return pytest.param(partial(add_tf, "RARE", peak_text), reason, id=case_id)


@pytest.mark.parametrize("architecture", ["atlas", "leopard"])
@pytest.mark.parametrize(
    ("add_rare_tf", "reason"),
    [
        build_rare_tf_case("chrA\t500\t501\n", "validation region", "no validation peak"),
        build_rare_tf_case("chrB\t500\t501\n", "training region", "no training peak"),
        build_rare_tf_case("", "holds no", "empty file"),
        build_rare_tf_case("chrZ\t500\t501\n", "no chromosome name in common", "other contig"),
        build_rare_tf_case(
            "track type=bedGraph\nchrA\t0\t9\t0\n", "has the value 1", "labels of 0"
        ),
        pytest.param(
            add_tf_with_masked_validation_peak, "validation region", id="peak on unknown bases"
        ),
    ],
)
@pytest.mark.slow
def test_tf_without_peaks_is_skipped_unless_requested(train_cli, add_rare_tf, reason, architecture):
    add_rare_tf()
    options = ["--arch", architecture, *build_training_options(max_steps=1, validations=1)]
    output = train_cli(*options, "--out", "trained")
    assert "Warning: RARE is left out" in output.err
    assert reason in output.err
    assert api.load_model("trained").tfs == ["TFA", "TFB"]

    output = train_cli(*options, "--tf", "TFA", "--tf", "RARE", expected_exit_code=2)
    assert reason in output.err


@pytest.mark.slow
def test_empty_peak_file_is_missing_data_and_not_an_unbound_cell(train_cli, tfscale_cli):
    Path("TFA.beta.bed").write_text("# no peak was called\n")
    output = train_cli(*SHORT_TRAINING_OPTIONS, "--out", "trained")
    assert "TFA.beta.bed is left out" in output.err
    cells_by_tf = read_member("trained")["training"]["cells_of"]
    assert cells_by_tf == {"TFA": ["alpha"], "TFB": ["alpha", "beta"]}

    tfscale_cli(*PREDICT, "--model", "trained", "--tf", "TFA", "--out", "predictions")
    scored_cells = {score["cell"] for score in read_json("predictions/metrics.json")["scores"]}
    assert scored_cells == {"alpha", "gamma"}

    selection = ["--model", "trained", "--all-cells", "--region", "chrB"]
    tfscale_cli(*EVALUATE, *selection, "--out", "evaluation")
    assert len(read_json("evaluation/metrics.json")["pairs"]) == 5


def write_cell_bam(cell):
    """Write a read wherever the cell's bigWig increases. Half have a mapping quality of 10."""
    track = read_tracks(".")[f"{cell}.bw"]
    read_starts = np.flatnonzero(np.diff(track) > 0)
    contig_offsets = np.cumsum([0, *GOLDEN_CONTIG_SIZES.values()])
    header = {"SQ": [{"SN": name, "LN": size} for name, size in GOLDEN_CONTIG_SIZES.items()]}
    with pysam.AlignmentFile(f"{cell}.bam", "wb", header=header) as bam_file:
        for index, global_start in enumerate(read_starts):
            read = pysam.AlignedSegment()
            read.query_name = "read"
            read.reference_id = contig_offsets.searchsorted(global_start, "right") - 1
            read.reference_start = global_start - contig_offsets[read.reference_id]
            read.cigarstring = "60M"
            read.mapping_quality = 10 if index % 2 else 60
            bam_file.write(read)


@pytest.mark.slow
def test_read_filters_are_stored_and_applied(train_cli, tfscale_cli):
    write_cell_bam("gamma")
    train_cli(*SHORT_TRAINING_OPTIONS, "--set", "reads.min_mapq=5", "--out", "trained")
    assert read_json("trained/card.json")["reads"]["min_mapq"] == 5

    def predict_track(output_directory, *options):
        inputs = ["--model", "trained", "--genome", "genome.fa.gz"]
        inputs += ["--accessibility", "x=gamma.bam"]
        output = tfscale_cli(*PREDICT, *inputs, *options, "--out", output_directory)
        return read_tracks(output_directory)["TFA.x.bw"], output.err

    default_track, default_log = predict_track("default")
    explicit_track, _ = predict_track("explicit", "--set", "reads.min_mapq=5")
    strict_track, strict_log = predict_track("strict", "--set", "reads.min_mapq=30")
    assert (default_track == explicit_track).all()
    assert (default_track != strict_track).any()
    assert "trained with min_mapq=5" in strict_log
    assert "trained with" not in default_log

    # The baselines use the model's read filters, so the reads are counted once.
    sample_sheet_path = Path("samples.csv")
    sample_sheet_path.write_text(sample_sheet_path.read_text().replace("gamma.bw", "gamma.bam"))
    tfscale_cli(*EVALUATE, "--model", "trained", "--workdir", "new-workdir")
    assert len(list(Path("new-workdir/prepared").glob("reads-*"))) == 1


def test_command_line_sample_is_not_reported_as_held_out(tfscale_cli):
    inputs = ["--model", "model", "--accessibility", "x=alpha.bw"]
    tfscale_cli(*PREDICT, *inputs, "--out", "predictions")
    tracks = read_json("predictions/metrics.json")["tracks"]
    assert {track["cell_held_out"] for track in tracks} == {None}


def write_decoy_motif(path, tf, consensus):
    lines = [f">{tf}"]
    for base in "ACGT":
        counts = ["97" if consensus_base == base else "1" for consensus_base in consensus]
        lines.append(" ".join(counts))
    Path(path).write_text("\n".join(lines) + "\n")


def read_meme_consensus(path):
    consensus = ""
    for line in Path(path).read_text().splitlines():
        if line.startswith(("0.", "1.")):
            frequencies = [float(field) for field in line.split()]
            consensus += "ACGT"[np.argmax(frequencies)]
    return consensus


def test_motifs_does_not_report_given_motif_as_learned(train_cli, tfscale_cli, dataset_directory):
    write_decoy_motif("decoy.jaspar", "TFA", "TTGACGCGATAA")
    options = ["--arch", "atlas", "--tf", "TFA", "--motifs", "decoy.jaspar"]
    train_cli(*options, *SHORT_TRAINING_OPTIONS, "--out", "trained")
    regions = ["--region=chrA", "--region=chrB", "--region=chrC"]
    output = tfscale_cli("submit", "motifs", "--model", "trained", *regions, "--out", "motifs")

    (record,) = read_json("motifs/motifs.json")["tfs"]
    assert record["given_motif"] == "TFA"
    assert record["given_motif_correlation"] > 0.9
    assert "TFA was given TFA" in output.out
    assert "Training was given these motifs" in Path("motifs/report.html").read_text()
    consensus = read_meme_consensus("motifs/motifs.meme")
    assert "CAGCAGGTGG" in consensus or "CCACCTGCTG" in consensus
    assert record["motifs"] == 1


def test_motifs_skips_tf_with_no_peak_in_region(tfscale_cli):
    Path("TFB.gamma.bed").write_text("chrA\t5000\t5001\n")
    command = ["submit", "motifs", "--model", "model"]
    output = tfscale_cli(*command, "--out", "motifs")
    assert "TFB is left out" in output.err
    assert [record["tf"] for record in read_json("motifs/motifs.json")["tfs"]] == ["TFA"]
    tfscale_cli(*command, "--tf", "TFA", "--tf", "TFB", expected_exit_code=2)


def test_ensemble_with_failed_member_reports_no_precision(train_cli, tfscale_cli):
    options = [*MOTIF_OPTIONS, *SHORT_TRAINING_OPTIONS, "--set", "training.members=2"]
    train_cli("--tf", "TFA", *options, "--out", "trained")
    card = read_json("trained/card.json")
    card["members"][1]["validation"]["TFA"]["failure"] = "training did not converge"
    Path("trained/card.json").write_text(json.dumps(card))

    output = tfscale_cli(*PREDICT, "--model", "trained", "--out", "predictions")
    assert "1 of 2 networks" in output.err
    track = read_json("predictions/metrics.json")["tracks"][0]
    assert track["sites"]
    assert track["calling"]["validation_precision"] is None


def test_motifs_recognizes_given_motif_in_released_atlas(tfscale_cli):
    tfscale_cli("submit", "motifs", "--model", "model", "--region", "chrA", "--out", "motifs")
    given_motifs = {record["given_motif"] for record in read_json("motifs/motifs.json")["tfs"]}
    assert given_motifs == {"a known motif"}


@pytest.mark.parametrize("corrupt_file_pattern", ["card.json", "weights/*"])
def test_unreadable_registered_model_is_skipped(tfscale_cli, corrupt_file_pattern):
    shutil.copytree("model", "newer")
    next(Path("newer").glob(corrupt_file_pattern)).write_text("{")
    registry_directory = Path("tfscale-work/known-models")
    registry_directory.mkdir(parents=True)
    (registry_directory / "corrupt.json").write_text("[]")
    # These entries have the format of the first release.
    for timestamp, name in enumerate(["model", "newer"]):
        entry = {"format_version": 1, "folder": str(Path(name).resolve()), "made": timestamp}
        (registry_directory / f"{name}.json").write_text(json.dumps(entry))

    output = tfscale_cli(*PREDICT, "--region", "chrC", "--out", "predictions")
    assert "newer is skipped" in output.err
    model_paths = list(read_json("predictions/metrics.json")["models"])
    assert model_paths == [str(Path("model").resolve())]
