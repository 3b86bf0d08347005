import gzip
from pathlib import Path

import numpy as np
import pytest
from helpers import SHARED_DATA_DIRECTORY, read_bigwig, read_evaluation_metrics, requires_real_data

from tfscale.genome.assembly import Assembly
from tfscale.genome.bins import DREAM_GRID
from tfscale.pipelines.dream import partition_in_order, read_submission_regions

REGIONS = [("chrC", 600, 30_000), ("chrC", 30_000, 30_420), ("A", 0, 5000), ("tiny", 500, 700)]


@requires_real_data
def test_challenge_regions_give_published_bin_counts():
    annotation_directory = SHARED_DATA_DIRECTORY / "annotation"
    lines = (annotation_directory / "hg19.chrom.sizes").read_text().splitlines()
    hg19 = Assembly({name: int(size) for name, size in map(str.split, lines)})
    regions_path = annotation_directory / "dream_test_regions.hg19.bed"
    regions = read_submission_regions(str(regions_path), hg19)
    bin_counts = dict.fromkeys(hg19.names, 0)
    for partition in partition_in_order(regions, 1 << 21):
        for interval in hg19.to_intervals(partition):
            bin_counts[interval.chrom] += len(DREAM_GRID.get_centers(interval.start, interval.end))
    assert sum(bin_counts.values()) == 60_519_747
    assert bin_counts["chr1"] + bin_counts["chr8"] + bin_counts["chr21"] == 8_843_011


def test_submission_has_every_bin_in_order_with_model_scores(
    tfscale_cli, trained_model, dataset_directory
):
    Path("r.bed").write_text("".join(f"{chrom}\t{start}\t{end}\n" for chrom, start, end in REGIONS))
    model_options = ["--model", trained_model.model_directory, "--cell", "gamma", "--exact"]
    options = [*model_options, "--regions", "r.bed", "--set", "compute.shard_bases=4096"]
    path = Path(tfscale_cli("submit", "dream", *options, "--round", "L").out.strip())
    assert path.name == "L.TFA.gamma.tab.gz"

    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    rows = [line.split("\t") for line in lines]
    expected_bins = []
    for chrom, region_start, region_end in REGIONS:
        bin_starts = range(region_start, region_end - 199, 50)
        expected_bins += [(chrom, start, start + 200) for start in bin_starts]
    expected_fields = [[chrom, str(start), str(end)] for chrom, start, end in expected_bins]
    assert [row[:3] for row in rows] == expected_fields

    tfscale_cli("submit", "predict", *model_options, "--out", "p")
    track = read_bigwig("p/TFA.gamma.bw")
    track["A"] = track["chrA"]
    expected_scores = [track[chrom][start:end].max() for chrom, start, end in expected_bins]
    np.testing.assert_allclose([float(row[3]) for row in rows], expected_scores, atol=1e-5)

    evaluation_options = ["--predictions", f"table={path}", "--bin", 200, "--step", 50]
    tfscale_cli("submit", "evaluate", *options, *evaluation_options, "--out", "e")
    metrics = read_evaluation_metrics("e")
    expected_auprc = metrics["model"]["dream_auprc"]
    assert metrics["table"]["dream_auprc"] == pytest.approx(expected_auprc, abs=1e-3)


@pytest.mark.parametrize(
    ("bed_text", "expected_message"),
    [
        ("chrC\t0\t900\nchrZ\t0\t900\n", "needs every bin"),
        ("chrC\t1\t900\n", "multiple of 50"),
        ("chrC\t0\t199\n", "no region holds a bin"),
    ],
)
def test_invalid_regions_are_rejected(
    tfscale_cli, trained_model, dataset_directory, bed_text, expected_message
):
    Path("r.bed").write_text(bed_text)
    command = ["submit", "dream", "--model", trained_model.model_directory, "--regions", "r.bed"]
    assert expected_message in tfscale_cli(*command, expected_exit_code=2).err
