from pathlib import Path

import numpy as np
import pyBigWig
import pytest
from helpers import read_bigwig, read_summit_positions, write_bigwig, write_simulated_motifs

from tfscale.genome.simulation import SIMULATED_MOTIFS


def read_chrc_values(bigwig_path, start, end):
    with pyBigWig.open(str(bigwig_path)) as track:
        return np.nan_to_num(track.values("chrC", start, end, numpy=True))


@pytest.mark.parametrize(
    ("fixture_name", "tf"), [("leopard_options", "TFA"), ("atlas_options", "TFB")]
)
def test_sequence_saliency_is_highest_on_simulated_motif(
    tfscale_cli, request, demo_run, tmp_path, fixture_name, tf
):
    options = [*request.getfixturevalue(fixture_name), "--tf", tf, "--cell", "gamma"]
    tfscale_cli("explain", "chrC:1-100000", *options, "--out", tmp_path)
    saliency = read_chrc_values(tmp_path / f"{tf}.gamma.sequence_saliency.bw", 0, 100_000)
    summits = read_summit_positions(demo_run.output_directory / f"study/{tf}.gamma.bed", "chrC")
    windows = saliency[summits[summits < 99_000, None] + np.arange(-500, 500)]
    distances_to_summit = np.abs(windows.argmax(axis=1) - 500)
    is_on_motif = distances_to_summit <= len(SIMULATED_MOTIFS[tf]) // 2
    assert len(is_on_motif) > 5
    assert is_on_motif.mean() >= 0.8


def test_explain_writes_bigwig_for_each_track_and_cell(
    tfscale_cli, trained_model, dataset_directory
):
    model_options = ["--model", trained_model.model_directory]
    start = read_summit_positions("TFA.gamma.bed", "chrC")[1] - 1000
    end = start + 2000
    region = f"chrC:{start + 1}-{end}"
    motif_options = ["--motifs", write_simulated_motifs("motifs.txt")]
    output = tfscale_cli("explain", region, *model_options, *motif_options, "--out", "x")
    assert output.out == f"{dataset_directory}/x/TFA.png\n"
    assert Path("x/TFA.png").read_bytes()[1:4] == b"PNG"
    assert len(list(Path("x").glob("*.bw"))) == 3 * 7

    tracks = {}
    for path in Path("x").glob("TFA.gamma.*.bw"):
        _, _, track_name, _ = path.name.split(".")
        tracks[track_name] = read_chrc_values(path, start, end)
    tfscale_cli("submit", "predict", *model_options, "--region", region, "--exact", "--out", "p")
    expected_prediction = read_chrc_values("p/TFA.gamma.bw", start, end)
    np.testing.assert_array_equal(tracks["prediction"], expected_prediction)
    assert tracks["peaks"][980:1020].all()
    assert not tracks["peaks"][[979, 1020]].any()
    assert (tracks["motif_score"][994:1006] > 4).all()
    assert (tracks["motif_score"] > 4).mean() < 0.02
    raw_accessibility = read_bigwig("gamma.bw")["chrC"][start:end]
    assert np.corrcoef(tracks["accessibility"], raw_accessibility)[0, 1] > 0.95
    assert tracks["accessibility_saliency"].any()

    differences = [read_chrc_values(path, start, end) for path in Path("x").glob("*_difference.bw")]
    assert np.any(differences)
    np.testing.assert_allclose(np.sum(differences, axis=0), 0, atol=1e-4)


def test_explain_rejects_region_without_accessibility(
    tfscale_cli, trained_model, dataset_directory
):
    write_bigwig("beta.bw", {"chrA": read_bigwig("beta.bw")["chrA"]})
    options = ["--model", trained_model.model_directory, "--cell", "beta"]
    message = tfscale_cli("explain", "chrB:1-9", *options, expected_exit_code=2).err
    assert "no accessibility covers chrB" in message


def test_explain_rejects_long_region(tfscale_cli, trained_model, dataset_directory):
    options = ["--model", trained_model.model_directory]
    assert "limit is 100,000" in tfscale_cli("explain", "chrA", *options, expected_exit_code=2).err
