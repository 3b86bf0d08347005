import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import GOLDEN_DIRECTORY, read_bigwig, read_metric_scores

from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.arguments import PredictArguments
from tfscale.pipelines.predict.sites import call_sites, join_sites
from tfscale.scoring import model_runner
from tfscale.scoring.model_selection import ModelSelection
from tfscale.scoring.sharded_map import pack_partitions, partition_intervals

CHRC_LENGTH = 30_000
# At both ends of the contig, overlapping, nearly adjacent, of one base, and isolated.
RANGES = [(29_900, CHRC_LENGTH), (0, 90), (1400, 1470), (1475, 1600), (1550, 1700), (4001, 4002)]
RANGES += [(start, start + 500) for start in range(7003, 28_000, 2100)]
REGIONS = IntervalSet.from_ranges(*RANGES)


@pytest.fixture
def run_predict(tfscale_cli, golden_dataset_directory):
    Path("peaks.bed").write_text("".join(f"chrC\t{start}\t{end}\n" for start, end in RANGES))

    def run_command(output_directory, *options, model="model", expected_exit_code=0):
        command = ["submit", "predict", "--model", model, "--tf", "TFA", "--exact", *options]
        return tfscale_cli(
            *command, "--out", output_directory, expected_exit_code=expected_exit_code
        )

    return run_command


def read_metrics(output_directory):
    return json.loads(Path(output_directory, "metrics.json").read_text())


@pytest.mark.parametrize("architecture", ["atlas", "leopard", "leopard-200bp", "gnet"])
def test_scores_in_regions_equal_whole_chromosome(run_predict, architecture):
    model = GOLDEN_DIRECTORY / "models" / architecture
    run_predict("whole", "--cell", "gamma", "--region", "chrC", model=model)
    options = ["--regions", "peaks.bed", "--set", "compute.shard_bases=16000"]
    run_predict("peaks", "--cell", "gamma", *options, model=model)
    expected = read_bigwig("whole/TFA.gamma.bw")["chrC"] * REGIONS.to_mask(0, CHRC_LENGTH)
    actual = read_bigwig("peaks/TFA.gamma.bw")
    assert expected.std() > 0
    np.testing.assert_allclose(actual["chrC"], expected, rtol=1e-4, atol=1e-7)
    assert not actual["chrA"].any()


def test_interior_regions_share_one_forward_pass(run_predict, monkeypatch):
    window_lengths = []
    predict_tracks = model_runner.predict_ensemble_tracks

    def record_window(predictors, arrays, *arguments):
        window_lengths.append(len(arrays["sequence"]))
        return predict_tracks(predictors, arrays, *arguments)

    monkeypatch.setattr(model_runner, "predict_ensemble_tracks", record_window)
    options = ["--regions", "peaks.bed", "--region", "chrC:7000-28000", "--cell", "gamma"]
    run_predict("p", *options, model=GOLDEN_DIRECTORY / "models/leopard")
    assert len(window_lengths) == 1
    assert window_lengths[0] < 10 * (500 + 1280)


def test_result_records_regions_in_bed_file(run_predict, tfscale_cli):
    output = run_predict("p", "--regions", "peaks.bed")
    assert f"{len(REGIONS)} regions of {REGIONS.base_count:,} bases" in output.err
    metrics = read_metrics("p")
    assert (metrics["regions"], metrics["regions_file"]) == (["chrC"], "predicted_regions.bed")
    expected_lines = [f"chrC\t{start}\t{end}" for start, end in REGIONS]
    assert Path("p/predicted_regions.bed").read_text().splitlines() == expected_lines

    site_lines = Path("p/TFA.gamma.narrowPeak").read_text().splitlines()
    sites = IntervalSet.from_ranges(*(tuple(map(int, line.split()[1:3])) for line in site_lines))
    assert sites
    assert not sites - REGIONS

    tfscale_cli("differential", "p", "alpha", "gamma", "--out", "d")
    assert sum(json.loads(Path("d/differential.json").read_text())["counts"].values()) >= len(sites)

    (score,) = [score for score in read_metric_scores("p") if score["cell"] == "gamma"]
    options = ["--regions", "peaks.bed", "--cell", "gamma", "--tf", "TFA", "--out", "e"]
    tfscale_cli("submit", "evaluate", "--predictions", "p", *options)
    (pair,) = read_metrics("e")["pairs"]
    assert (score["bases"], score["bound_bases"]) == (REGIONS.base_count, pair["bound"])
    expected = pair["methods"][0]["figures"]["average_precision"]
    assert score["average_precision"] == pytest.approx(expected, abs=0.01)


def test_evaluate_scores_only_predicted_regions(run_predict, tfscale_cli):
    run_predict("p", "--regions", "peaks.bed", "--cell", "gamma")
    tfscale_cli("submit", "evaluate", "--predictions", "p", "--out", "e")
    assert read_metrics("e")["pairs"][0]["scored"] == REGIONS.base_count


def test_regions_file_is_input_of_job(run_predict):
    run_predict("p", "--regions", "peaks.bed")
    assert "already made" in run_predict("p", "--regions", "peaks.bed").err
    Path("peaks.bed").write_text("chrC\t5\t50\n")
    run_predict("p", "--regions", "peaks.bed", expected_exit_code=2)

    shutil.copy("peaks.bed", "p/predicted_regions.bed")
    run_predict("p", "--regions", "p/predicted_regions.bed", "--overwrite", expected_exit_code=2)
    assert Path("p/predicted_regions.bed").read_text() == "chrC\t5\t50\n"

    arguments = PredictArguments(selection=ModelSelection(), regions_path="peaks.bed")
    assert arguments.list_input_paths() == [str(Path("peaks.bed").resolve())]


def test_regions_outside_region_option_are_rejected(run_predict):
    output = run_predict("p", "--regions", "peaks.bed", "--region", "chrA", expected_exit_code=2)
    assert "no interval of this file lies in --region" in output.err


def test_site_spans_shards_but_not_regions():
    regions = IntervalSet.from_ranges((100, 120), (125, 140))
    shards = [regions.clip(0, 110), regions.clip(110, 200)]
    batches = [call_sites(np.ones(shard.base_count, np.float32), 0.5, shard) for shard in shards]
    sites = join_sites(batches, regions)
    assert (sites.starts.tolist(), sites.ends.tolist()) == ([100, 125], [120, 140])
    assert sites.summits.tolist() == [100, 125]


def test_scattered_regions_are_packed_into_few_partitions():
    starts = np.arange(1000) * 3_000_000
    regions = IntervalSet.from_arrays(starts, starts + 500)
    partitions = list(pack_partitions(partition_intervals(regions, 200_000), 200_000, 1500))
    assert [len(partition) for partition in partitions] == [100] * 10
    assert list(IntervalSet.union(partitions)) == list(regions)
