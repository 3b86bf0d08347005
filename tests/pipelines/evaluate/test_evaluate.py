"""`submit evaluate` for binding, checked against scikit-learn and SciPy."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pyBigWig
import pytest
from helpers import (
    SIMULATED_CONTIG_SIZES,
    append_sample_sheet_rows,
    read_bigwig,
    read_bound_mask,
    read_directory_bytes,
    read_evaluation_metrics,
    read_summit_positions,
    run_tfscale,
    write_bigwig,
    write_simulated_motifs,
)
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import wilcoxon
from sklearn.metrics import average_precision_score, roc_auc_score

from tfscale import api
from tfscale.genome.assembly import Assembly
from tfscale.genome.sequence import encode_sequence
from tfscale.inference.atlas import (
    compute_accessibility_features,
    compute_motif_evidence,
    compute_regression_logits,
)
from tfscale.scoring.regression import RegressionTask

BASELINE_NAMES = ["chance", "accessibility", "logistic regression", "mean binding"]
DREAM_BIN_OPTIONS = ["--bin", 200, "--step", 50]
TEST_PAIR_OPTIONS = ["--tf", "TFA", "--cell", "gamma"]


@pytest.fixture
def run_evaluation(tfscale_cli, dataset_directory):
    """Run `submit evaluate` into the directory `e`, and return each method's metrics."""

    def run_command(*arguments):
        tfscale_cli("submit", "evaluate", *arguments, "--out", "e", "--overwrite")
        return read_evaluation_metrics("e")

    return run_command


@pytest.fixture
def external_scores(dataset_directory):
    """Write TFA.gamma.bw as another tool would, with scores of both signs, and return them."""
    rng = np.random.default_rng(0)
    scores = {}
    for chrom in ("chrA", "chrC"):
        noise = rng.normal(size=SIMULATED_CONTIG_SIZES[chrom])
        scores[chrom] = (noise + 2 * read_bound_mask("TFA.gamma.bed", chrom)).astype(np.float32)
    write_bigwig("TFA.gamma.bw", scores)
    return scores


def read_test_labels():
    """Return the bound mask of TFA in the test cell, on the test contig."""
    return read_bound_mask("TFA.gamma.bed", "chrC")


def read_test_contig_lines():
    return Path("genome.fa").read_text().split(">chrC simulated")[1].partition(">")[0]


def assert_metrics_match(actual, labels, scores):
    assert actual["scored"] == len(labels)
    assert actual["bound"] == labels.sum()
    assert actual["auroc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-3)
    expected_precision = average_precision_score(labels, scores)
    assert actual["average_precision"] == pytest.approx(expected_precision, abs=1e-3)


def assert_resolution_matches(actual, summits, scores):
    called_count = round(actual["share_called"] * len(scores))
    called_positions = np.argsort(-scores)[:called_count]
    distances = np.abs(summits[:, None] - called_positions).min(axis=1)
    expected = [(distances <= max_distance).mean() for max_distance in range(101)]
    assert actual["within"] == pytest.approx(expected)


def split_into_bins(values, size=200, step=50):
    return sliding_window_view(values, size)[::step]


def write_dream_table(path, *columns, header=""):
    lines = [header]
    for bin_index, values in enumerate(zip(*columns, strict=True)):
        start = 50 * bin_index
        fields = ["chrC", start, start + 200, *values]
        lines.append("\t".join(map(str, fields)) + "\n")
    Path(path).write_bytes(gzip.compress("".join(lines).encode()))


def compute_expected_regression_logits(model_directory):
    """Apply the workdir's only regression to all of chrC in gamma at once."""
    (regression_path,) = Path("tfscale-work/prepared").glob("regression-*")
    regression = RegressionTask(str(regression_path), None, [], None).load()
    model = api.load_model(model_directory)
    accessibility = model.explain(api.Project(), "chrC", tf="TFA", cell="gamma")["accessibility"]
    codes = encode_sequence("".join(read_test_contig_lines().split()).encode())

    # The padding aligns the contig to 64 bases as in global coordinates, and adds context.
    offset = Assembly(SIMULATED_CONTIG_SIZES).offsets["chrC"] % 64
    left_padding = offset + 640
    right_padding = 640 + -(offset + SIMULATED_CONTIG_SIZES["chrC"]) % 64
    padding = (left_padding, right_padding)
    motif_evidence = compute_motif_evidence(regression, np.pad(codes, padding))
    features = compute_accessibility_features(np.pad(accessibility, padding))
    logits = compute_regression_logits(regression, motif_evidence, features)
    return logits[left_padding:-right_padding].numpy()


@pytest.mark.parametrize("use_exact_binning", [True, False], ids=["exact", "binned"])
def test_metrics_of_model_files_and_baselines_match_scikit_learn(
    run_evaluation, tfscale_cli, trained_model, external_scores, monkeypatch, use_exact_binning
):
    if not use_exact_binning:
        monkeypatch.setattr("tfscale.pipelines.evaluate.binding.SCORE_BIN_COUNT", 0)
    model_options = ["--model", trained_model.model_directory, "--exact"]
    tfscale_cli("submit", "predict", *model_options, "--cell", "gamma", "--out", "p")
    file_options = ["--predictions", "p", "--predictions", "other=TFA.gamma.bw"]
    motif_options = ["--motifs", write_simulated_motifs("motifs.txt")]
    actual = run_evaluation(
        *model_options, *file_options, *motif_options, "--set", "compute.shard_bases=9000"
    )
    assert list(actual) == ["model", "p", "other", *BASELINE_NAMES]

    # tests/training/test_regression.py checks the fit. This checks its scores on the whole contig.
    labels = read_test_labels()
    regression_logits = compute_expected_regression_logits(trained_model.model_directory)
    unrounded_precision = average_precision_score(labels, regression_logits)
    regression_precision = actual["logistic regression"]["average_precision"]
    assert regression_precision == pytest.approx(unrounded_precision, abs=0.005)

    model_scores = read_bigwig("p/TFA.gamma.bw")["chrC"]
    training_labels = [read_bound_mask(f"TFA.{cell}.bed", "chrC") for cell in ("alpha", "beta")]
    expected_scores = {
        "model": model_scores,
        "p": model_scores,
        "other": external_scores["chrC"],
        "chance": np.zeros_like(model_scores),
        "accessibility": read_bigwig("gamma.bw")["chrC"],
        "logistic regression": np.round(regression_logits * 32) / 32,
        "mean binding": np.mean(training_labels, axis=0),
    }
    summits = read_summit_positions("TFA.gamma.bed", "chrC")
    for name, scores in expected_scores.items():
        assert_metrics_match(actual[name], labels, scores)
        if actual[name]["resolution"]:
            assert_resolution_matches(actual[name]["resolution"], summits, scores)
    assert actual["model"]["resolution"]
    assert actual["other"]["resolution"]
    for name, expected in {"model": True, "p": True, "other": None}.items():
        assert actual[name]["cell_held_out"] is expected
        assert actual[name]["region_held_out"] is expected

    assert Path("e/TFA.gamma.png").read_bytes().startswith(b"\x89PNG")
    curve = json.loads(Path("e/curves.json").read_text())[2]
    assert curve["method"] == "other"
    area = np.trapezoid(curve["recall"], curve["false_positive_rate"])
    assert area == pytest.approx(actual["other"]["auroc"], abs=1e-3)


def test_paired_test_splits_each_contig_into_100_kb_segments(run_evaluation, external_scores):
    options = ["--region", "chrA", "--region", "chrC", "--set", "compute.shard_bases=30011"]
    actual = run_evaluation("--predictions", "x=.", *options)["x"]["against"]["accessibility"]

    accessibility = read_bigwig("gamma.bw")
    differences = []
    for chrom, start in (("chrA", 0), ("chrA", 100_000), ("chrC", 0)):
        segment = slice(start, start + 100_000)
        labels = read_bound_mask("TFA.gamma.bed", chrom)[segment]
        method_precision = average_precision_score(labels, external_scores[chrom][segment])
        baseline_precision = average_precision_score(labels, accessibility[chrom][segment])
        differences.append(method_precision - baseline_precision)
    assert actual["segments"] == 3
    assert actual["p_value"] == wilcoxon(differences).pvalue
    assert actual["median_difference"] == pytest.approx(np.median(differences), abs=1e-3)


@pytest.mark.parametrize(
    ("size", "step", "pooling", "pool_bins"),
    [(200, 50, "max", np.max), (333, 333, "mean", np.mean)],
)
def test_binned_metrics_match_scikit_learn(
    run_evaluation, external_scores, size, step, pooling, pool_bins
):
    bin_options = ["--bin", size, "--step", step, "--pool", pooling]
    actual = run_evaluation(
        "--predictions", "x=TFA.gamma.bw", *bin_options, "--set", "compute.shard_bases=9000"
    )["x"]
    labels = split_into_bins(read_test_labels(), size, step).sum(axis=1) >= 20
    scores = pool_bins(split_into_bins(external_scores["chrC"], size, step), axis=1)
    assert_metrics_match(actual, labels, scores)
    assert actual["resolution"] is None
    assert "one base" in actual["undefined"]["resolution"]


def test_dream_table_is_scored_by_base_and_by_row(run_evaluation, external_scores):
    base_labels = read_test_labels()
    bin_labels = split_into_bins(base_labels).any(axis=1)
    bin_scores = split_into_bins(external_scores["chrC"]).mean(axis=1)
    write_dream_table("F.TFA.gamma.tab.gz", bin_scores)
    actual = run_evaluation("--predictions", "x=F.TFA.gamma.tab.gz")["x"]
    # Each row scores the 50 bases at the center of its bin.
    base_scores = np.repeat(bin_scores, 50)
    assert_metrics_match(actual, base_labels[75 : 75 + len(base_scores)], base_scores)

    # Every fifth bin is ambiguous, unless it is bound.
    unbound_letters = np.where(np.arange(len(bin_labels)) % 5, "U", "A")
    letters = np.where(bin_labels, "B", unbound_letters)
    header = "chr\tstart\tstop\tbeta\tgamma\n"
    write_dream_table("labels.gz", letters[::-1], letters, header=header)
    sample_sheet = Path("samples.csv")
    sample_sheet.write_text(sample_sheet.read_text().replace("TFA.gamma.bed", "labels.gz"))
    # Bins on unknown bases are scored too.
    genome = Path("genome.fa")
    head, tail = genome.read_text().split(">chrC simulated\n")
    unknown_lines = ("N" * 80 + "\n") * 50
    genome.write_text(f"{head}>chrC\n{unknown_lines}{tail[len(unknown_lines) :]}")
    actual = run_evaluation("--predictions", "x=F.TFA.gamma.tab.gz", *DREAM_BIN_OPTIONS)["x"]
    is_scored = letters != "A"
    assert_metrics_match(actual, bin_labels[is_scored], bin_scores[is_scored])


def test_methods_are_scored_on_intersection_of_their_regions(
    run_evaluation, tfscale_cli, trained_model, external_scores
):
    model_options = ["--model", trained_model.model_directory]
    tfscale_cli("submit", "predict", *model_options, "--region", "chrC:1-30000", "--out", "p")
    actual = run_evaluation("--predictions", "p/TFA.gamma.bw", "--predictions", "x=.")["x"]
    assert_metrics_match(actual, read_test_labels()[:30_000], external_scores["chrC"][:30_000])

    Path("regions.bed").write_text("chrC\t1000\t9000\nchrC\t20000\t40000\nchrA\t0\t500\n")
    region_options = ["--regions", "regions.bed", "--region", "chrC"]
    actual = run_evaluation("--predictions", "x=.", *region_options, *DREAM_BIN_OPTIONS)["x"]
    assert actual["scored"] == 157 + 397


def test_accessibility_used_as_predictions_excludes_contig_without_signal(run_evaluation):
    accessibility = read_bigwig("gamma.bw")
    write_bigwig("gamma.bw", accessibility | {"chrB": np.zeros_like(accessibility["chrB"])})
    options = [*TEST_PAIR_OPTIONS, "--region", "chrB", "--region", "chrC"]
    actual = run_evaluation("--predictions", "x=gamma.bw", *options)["x"]
    assert_metrics_match(actual, read_test_labels(), accessibility["chrC"])


def test_incomplete_bigwig_warns_and_its_empty_contig_is_not_scored(tfscale_cli, external_scores):
    with pyBigWig.open("partial.bw", "w") as track:
        track.addHeader(list(SIMULATED_CONTIG_SIZES.items()))
        track.addEntries("chrC", 0, values=external_scores["chrC"][:9000].tolist(), span=1, step=1)
    options = [*TEST_PAIR_OPTIONS, "--region", "chrA", "--region", "chrC", "--out", "e"]
    output = tfscale_cli("submit", "evaluate", "--predictions", "x=partial.bw", *options)
    assert read_evaluation_metrics("e")["x"]["scored"] == SIMULATED_CONTIG_SIZES["chrC"]
    assert "no value on chrA" in output.err
    assert "only across 13% of" in output.err


def test_predictions_from_partial_genome_cover_only_its_contigs(
    run_evaluation, tfscale_cli, trained_model
):
    Path("c.fa").write_text(f">chrC simulated{read_test_contig_lines()}")
    options = ["--genome", "c.fa", "--accessibility", "gamma=gamma.bw", "--out", "p"]
    tfscale_cli("submit", "predict", "--model", trained_model.model_directory, *options)
    actual = run_evaluation("--predictions", "p", "--region", "chrA", "--region", "chrC")["p"]
    assert actual["scored"] == SIMULATED_CONTIG_SIZES["chrC"]


def test_single_file_is_scored_against_selected_cell(run_evaluation, external_scores):
    actual = run_evaluation("--predictions", "x=TFA.gamma.bw", "--tf", "TFA", "--cell", "beta")["x"]
    assert_metrics_match(actual, read_bound_mask("TFA.beta.bed", "chrC"), external_scores["chrC"])


def test_undefined_metrics_are_null_with_reason(run_evaluation, external_scores):
    # Matplotlib would parse the dollar signs in these names as mathematical text.
    file_name = "$x$ weird.bigWig"
    cell = "$\\delta"
    shutil.copyfile("TFA.gamma.bw", file_name)
    append_sample_sheet_rows(f"{cell},peaks,TFC,TFA.gamma.bed")
    actual = run_evaluation("--predictions", file_name, "--tf", "TFC", "--cell", cell)
    assert [actual[name]["undefined"].get("auroc") for name in BASELINE_NAMES] == [
        None,
        f"{cell} has no accessibility track",
        f"{cell} has no accessibility track",
        "no other training cell has labels of TFC in the scored regions",
    ]
    assert actual[file_name]["auroc"] > 0.9
    assert actual["mean binding"]["auroc"] is None

    actual = run_evaluation("--predictions", "x=TFA.gamma.bw", "--region", "chrC:1-500")
    assert actual["x"]["average_precision"] is None
    assert actual["x"]["undefined"]["average_precision"] == "no bound base"

    Path("TFD.bed").write_text("chrB\t500\t501\n")
    append_sample_sheet_rows("alpha,peaks,TFD,TFD.bed", "gamma,peaks,TFD,TFA.gamma.bed")
    actual = run_evaluation("--predictions", "x=TFA.gamma.bw", "--tf", "TFD", "--cell", "gamma")
    assert "peaks of TFD to fit it on" in actual["logistic regression"]["undefined"]["auroc"]


def test_split_and_labels_default_to_those_of_model(run_evaluation, tfscale_cli, trained_model):
    model_options = ["--model", trained_model.model_directory]
    tfscale_cli("submit", "predict", *model_options, "--out", "p")
    expected = run_evaluation("--predictions", "p")
    assert expected["p"]["region_held_out"]

    Path("tfscale.yaml").write_text("genome: genome.fa\nsamples: samples.csv\n")
    assert run_evaluation("--predictions", "p") == expected
    assert run_evaluation(*model_options)["mean binding"] == expected["mean binding"]
    assert run_evaluation("--predictions", "p", "--region", "chrA")["p"]["region_held_out"] is False

    metrics_path = Path("p/metrics.json")
    metrics_path.write_text(metrics_path.read_text().replace('"width": 40', '"width": 9'))
    output = tfscale_cli(
        "submit", "evaluate", "--predictions", "p", *model_options, expected_exit_code=2
    )
    assert "different labels" in output.err


def test_label_files_of_different_contigs_are_merged(run_evaluation, external_scores):
    for chrom in ("chrA", "chrC"):
        write_bigwig(f"{chrom}.bw", {chrom: read_bound_mask("TFA.gamma.bed", chrom)})
    sample_sheet = Path("samples.csv")
    for cell in ("alpha", "beta", "gamma"):
        sample_sheet.write_text(sample_sheet.read_text().replace(f"TFA.{cell}.bed", "chrA.bw"))
    append_sample_sheet_rows("gamma,peaks,TFA,chrC.bw")
    actual = run_evaluation("--predictions", "x=TFA.gamma.bw", "--set", "labels.width=null")
    assert_metrics_match(actual["x"], read_test_labels(), external_scores["chrC"])
    assert actual["mean binding"]["auroc"] is None


def test_blacklisted_bins_are_excluded_and_infinite_scores_are_ranked(
    run_evaluation, external_scores
):
    external_scores["chrC"][[5, 1500, 2500]] = [np.inf, np.inf, -np.inf]
    write_bigwig("TFA.gamma.bw", external_scores)
    Path("blacklist.bed").write_text("chrC\t0\t10\n")
    options = ["--bin", 1000, "--set", "blacklist=blacklist.bed"]
    actual = run_evaluation("--predictions", "x=.", *options)["x"]
    labels = split_into_bins(read_test_labels(), 1000, 1000).sum(axis=1) >= 20
    scores = split_into_bins(external_scores["chrC"], 1000, 1000).max(axis=1).clip(max=99)
    assert_metrics_match(actual, labels[1:], scores[1:])


@pytest.mark.ray
def test_actor_pool_metrics_equal_in_process_metrics(
    tfscale_cli, trained_model, dataset_directory, external_scores
):
    command = ["submit", "evaluate", "--model", trained_model.model_directory]
    command += ["--predictions", "x=.", "--all-cells"]
    command += ["--region", "chrA", "--set", "compute.shard_bases=30011"]
    output = tfscale_cli(*command, "--out", "in-process")
    assert "model, logistic regression: the cell was not held out" in output.out
    process = run_tfscale(*command, "--workers", 2, "--out", "pool", cwd=dataset_directory)
    assert "on 2 CPU workers" in process.stderr

    expected = json.loads(Path("in-process/metrics.json").read_text())
    actual = json.loads(Path("pool/metrics.json").read_text())
    assert [pair["cell"] for pair in expected["pairs"]] == ["alpha", "beta", "gamma"]
    assert actual == expected
    assert not list(dataset_directory.glob("tfscale-work/scratch/*"))


@pytest.mark.ray
def test_actor_pool_counts_each_batched_shard_once(external_scores, dataset_directory):
    options = ["--workers", 2, "--set", "compute.shard_bases=2048", "--out", "e"]
    run_tfscale("submit", "evaluate", "--predictions", "x=.", *options, cwd=dataset_directory)
    actual = read_evaluation_metrics("e")["x"]
    assert_metrics_match(actual, read_test_labels(), external_scores["chrC"])


def test_evaluation_does_not_overwrite_predictions(tfscale_cli, trained_model, dataset_directory):
    model_options = ["--model", trained_model.model_directory]
    tfscale_cli("submit", "predict", *model_options, "--region", "chrC", "--out", "p")
    expected_files = read_directory_bytes("p")
    options = ["--predictions", "p", "--out", "p", "--overwrite"]
    output = tfscale_cli("submit", "evaluate", *options, expected_exit_code=2)
    assert "another kind of result (predictions)" in output.err
    assert read_directory_bytes("p") == expected_files


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--predictions", "missing.bw"], "no such file"),
        (["--predictions", "gamma.bw"], "one --tf and one --cell"),
        (["--predictions", "genome.fa", "--tf", "TFA", "--cell", "beta"], "not a DREAM table"),
        (["--predictions", "x=.", "--predictions", "x=TFA.gamma.bw"], "two methods have this name"),
        (["--predictions", "chance=."], "two methods have this name"),
        (["--predictions", ".", "--tf", "TFB"], "no cell has both peaks and predictions"),
        (["--predictions", ".", "--cell", "beta"], "beta lacks peaks or predictions"),
        (["--predictions", ".", "--region", "chrB"], "covers nothing of chrB"),
        (["--predictions", ".", "--bin", 90_000], "no whole bin"),
        (["--predictions", ".", "--step", 50], "more than --bin"),
        (["--predictions", "invalid/TFA.beta.tab"], "1 rows repeat a bin"),
        (["--predictions", "invalid/TFA.alpha.tab"], "not a finite number"),
    ],
)
def test_evaluate_rejects_invalid_input(tfscale_cli, external_scores, arguments, expected_message):
    Path("invalid").mkdir()
    Path("invalid/TFA.beta.tab").write_text("chrC\t0\t200\t0.5\n" * 2)
    Path("invalid/TFA.alpha.tab").write_text("chrC\t0\t200\tnan\n")
    output = tfscale_cli("submit", "evaluate", *arguments, expected_exit_code=2)
    assert expected_message in output.err
