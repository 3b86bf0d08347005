"""Runs the GNet authors' published weights, and compares the results with their outputs."""

import csv
import json
from pathlib import Path

import numpy as np
import pyBigWig
import pytest
import torch
from helpers import SHARED_DATA_DIRECTORY, requires_real_data
from scipy.stats import pearsonr

from tfscale.formats.motifs import read_motifs
from tfscale.genome.sequence import decode_sequence
from tfscale.models.base import ModelInputs
from tfscale.pipelines.import_weights import read_gnet_weights

WEIGHTS_PATH = SHARED_DATA_DIRECTORY / "reference/gnet/CTCF.GM12878.pth"
SIGNAL_DIRECTORY = SHARED_DATA_DIRECTORY / "chr22/signal"

pytestmark = [requires_real_data, pytest.mark.xdist_group("gnet")]


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("gnet")


@pytest.fixture
def job_options(tfscale_cli, working_directory, monkeypatch):
    monkeypatch.chdir(working_directory)
    tfscale_cli("import", "gnet", WEIGHTS_PATH, "--tf", "CTCF", "--out", "published")
    return ["-c", SHARED_DATA_DIRECTORY / "chr22/signal.yaml"]


@pytest.fixture
def expected():
    arrays = dict(np.load(SHARED_DATA_DIRECTORY / "reference/gnet/expected.npz"))
    one_hot_bases = arrays["features"][:, :4]
    arrays["codes"] = (one_hot_bases.argmax(axis=1) + 1).astype(np.uint8)
    return arrays


def read_tsv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines(), delimiter="\t"))


def read_chr22_windows(bigwig_path, centers):
    with pyBigWig.open(str(bigwig_path)) as track:
        windows = [track.values("chr22", center - 500, center + 501) for center in centers]
    return np.nan_to_num(windows)


def test_features_and_signal_match_reference(expected):
    spec, weights = read_gnet_weights(str(WEIGHTS_PATH))
    network = spec.build_network(weights).eval()
    inputs = ModelInputs(torch.from_numpy(expected["codes"]))
    features = network.compute_features(inputs, torch.float32)[:, 0].mT
    np.testing.assert_array_equal(features, expected["features"])
    with torch.inference_mode():
        for forward in (network, network.build_inference_function(torch.float32)):
            np.testing.assert_allclose(forward(inputs)[:, 0, 0], expected["signal"], atol=1e-4)
        bfloat16_forward = network.build_inference_function(torch.bfloat16)
        bfloat16_signal = bfloat16_forward(inputs)[:, 0, 0].numpy()
    assert np.abs(bfloat16_signal - expected["signal"]).mean() < 0.01


def test_fasta_scores_match_reference_windows(tfscale_cli, job_options, expected):
    sequences = [decode_sequence(codes).decode() for codes in expected["codes"]]
    records = list(enumerate(sequences))
    records.append(("=short", sequences[0][400:600]))
    records.append(("long", "".join(sequences[:3])))
    Path("s.fa").write_text("".join(f">{name} x\n{sequence}\n" for name, sequence in records))
    output = tfscale_cli("submit", "predict", *job_options, "--sequences", "s.fa", "--exact")

    *rows, short_row, long_row = read_tsv(output.out.strip())
    signal = expected["signal"].clip(min=0)
    np.testing.assert_allclose([float(row["maximum"]) for row in rows], signal.max(1), atol=1e-4)
    np.testing.assert_allclose([float(row["mean"]) for row in rows], signal.mean(1), atol=1e-4)
    assert [int(row["position_of_maximum"]) for row in rows] == (signal.argmax(1) + 1).tolist()
    assert short_row["sequence"] == "'=short"
    assert short_row["length"] == "200"
    assert long_row["length"] == "3003"


@pytest.mark.slow
def test_predicted_track_is_evaluated_on_same_windows_as_model(tfscale_cli, job_options):
    region_options = ["--region", "chr22:40000001-41000000"]
    output = tfscale_cli("submit", "predict", *job_options, *region_options, "--out", "p")
    assert "not calibrated" not in output.out
    methods = ["--model", "published", "--predictions", "tiled=p"]
    output = tfscale_cli("submit", "evaluate", *job_options, *methods, "--out", "e")
    assert "covers only part" in output.err
    assert "windows at peaks" in output.out

    peaks = np.loadtxt(SIGNAL_DIRECTORY / "CTCF.macs-test.narrowPeak.gz", int, usecols=(1, 2))
    centers = [center for center in peaks.sum(1) // 2 if 40_000_500 <= center < 40_999_500]
    observed = read_chr22_windows(SIGNAL_DIRECTORY / "CTCF.macs-test.coverage.bw", centers)
    predicted = read_chr22_windows("p/CTCF.GM12878.bw", centers)
    expected_correlation = pearsonr(np.log10(1 + observed), predicted, axis=1).statistic.mean()

    (pair,) = json.loads(Path("e/metrics.json").read_text())["signal_pairs"]
    model_metrics, track_metrics = (method["figures"] for method in pair["methods"])
    assert pair["windows"]["positives"] == len(centers)
    assert model_metrics["auc"] > 0.9
    assert track_metrics["pcc"] == pytest.approx(expected_correlation, abs=1e-5)
    assert tfscale_cli("table", "e", "e").out.count("chr22.fa.gz: CTCF in GM12878") == 4


@pytest.mark.slow
def test_top_motif_match_is_ctcf(tfscale_cli, job_options):
    database_path = SHARED_DATA_DIRECTORY / "motifs/HOCOMOCOv11_core_HUMAN_mono_meme_format.meme"
    tfscale_cli("submit", "motifs", *job_options, "--database", database_path, "--out", "m")
    rows = read_tsv("m/motif_matches.tsv")
    top_match = rows[0]
    assert top_match["target"].startswith(("CTCF_", "CTCFL_"))
    assert float(top_match["q_value"]) < 0.001
    p_values = [float(row["p_value"]) for row in rows]
    assert p_values == sorted(p_values)
    expected_e_value = p_values[0] * len(read_motifs(str(database_path)))
    assert float(top_match["e_value"]) == pytest.approx(expected_e_value, rel=1e-4)
    assert {motif.name for motif in read_motifs("m/motifs.meme")} == {row["motif"] for row in rows}
    assert Path("m/CTCF.png").read_bytes()[1:4] == b"PNG"


def test_saliency_maximum_is_near_predicted_signal_maximum(tfscale_cli, job_options, expected):
    start = int(expected["start"][expected["signal"].max(1).argmax()])
    tfscale_cli("explain", f"chr22:{start + 1}-{start + 1001}", *job_options, "--out", "x")
    (saliency,) = read_chr22_windows("x/CTCF.GM12878.sequence_saliency.bw", [start + 500])
    (prediction,) = read_chr22_windows("x/CTCF.GM12878.prediction.bw", [start + 500])
    assert abs(saliency.argmax() - prediction.argmax()) < 60


def test_import_rejects_truncated_or_unrelated_checkpoint(tfscale_cli, job_options):
    torch.save({"conv1.weight": torch.zeros(3)}, "other.pth")
    Path("short.pth").write_bytes(WEIGHTS_PATH.read_bytes()[:9000])
    expected_messages = {"other.pth": "not those of GNet", "short.pth": "truncated"}
    for path, expected_message in expected_messages.items():
        command = ["import", "gnet", path, "--tf", "X", "--out", "y"]
        assert expected_message in tfscale_cli(*command, expected_exit_code=2).err
