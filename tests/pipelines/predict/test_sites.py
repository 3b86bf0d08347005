"""Called sites, and the sites that differ between cells."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import SMALL_SHARD_OPTIONS, read_bigwig, read_summit_positions, write_bigwig

from tfscale.genome.assembly import CONTIG_PADDING


class Site(NamedTuple):
    chrom: str
    start: int
    end: int
    summit: int
    score: float


def read_sites(narrowpeak_path):
    sites = []
    for line in Path(narrowpeak_path).read_text().splitlines():
        fields = line.split("\t")
        assert len(fields) == 10
        start = int(fields[1])
        summit = start + int(fields[9])
        sites.append(Site(fields[0], start, int(fields[2]), summit, float(fields[6])))
    return sites


def read_first_track_entry(output_directory):
    return json.loads(Path(output_directory, "metrics.json").read_text())["tracks"][0]


def call_expected_sites(bigwig_path, threshold):
    """Join the bases at or above `threshold` across gaps of up to 50 bases."""
    sites = []
    for chrom, track in read_bigwig(bigwig_path).items():
        positions = np.flatnonzero(track >= threshold)
        if not len(positions):
            continue
        site_boundaries = np.flatnonzero(np.diff(positions) > 51) + 1
        for site_positions in np.split(positions, site_boundaries):
            summit = site_positions[track[site_positions].argmax()]
            score = pytest.approx(track[summit], rel=1e-5)
            sites.append(Site(chrom, site_positions[0], site_positions[-1] + 1, summit, score))
    return sites


def compute_nearest_distances(positions, targets):
    return abs(positions[:, None] - targets).min(axis=1)


def test_sites_are_runs_above_threshold_across_shard_boundaries(
    tfscale_cli, dataset_directory, trained_model
):
    # chrA is the first contig, so this puts a shard boundary at one of its summits.
    summit = read_summit_positions("TFA.gamma.bed", "chrA")[5]
    shard_options = ["--set", f"compute.shard_bases={CONTIG_PADDING + summit}"]
    command = ["submit", "predict", "--model", trained_model.model_directory]
    command += ["--cell", "gamma", "--exact"]
    tfscale_cli(*command, *shard_options, "--out", "p")

    entry = read_first_track_entry("p")
    expected = call_expected_sites("p/TFA.gamma.bw", entry["calling"]["threshold"])
    assert read_sites("p/TFA.gamma.narrowPeak") == expected
    assert entry["sites"] == len(expected)
    assert any(site.chrom == "chrA" and site.start < summit < site.end for site in expected)

    tfscale_cli(*command, *SMALL_SHARD_OPTIONS, "--no-bigwigs", "--out", "q")
    assert read_sites("q/TFA.gamma.narrowPeak") == expected
    assert not list(Path("q").glob("*.bw"))


def test_requested_precision_is_met_on_held_out_data(tfscale_cli, demo_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo_directory = demo_run.output_directory
    command = ["submit", "predict", "-c", demo_directory / "study/tfscale.yaml"]
    command += ["--model", demo_directory / "model"]
    command += ["--tf", "TFA", "--cell", "gamma", "--region", "chrC"]
    true_summits = read_summit_positions(demo_directory / "study/TFA.gamma.bed", "chrC")
    site_counts = {}
    for precision in (0.3, 0.9):
        output_directory = str(precision)
        tfscale_cli(*command, "--precision", precision, "--out", output_directory)
        sites = read_sites(f"{output_directory}/TFA.gamma.narrowPeak")
        summits = np.array([site.summit for site in sites])
        is_true_site = compute_nearest_distances(summits, true_summits) <= 20
        assert is_true_site.mean() > precision - 0.1
        peak_threshold = read_first_track_entry(output_directory)["calling"]
        assert peak_threshold["validation_precision"] >= precision
        site_counts[precision] = len(sites)
    assert site_counts[0.3] >= site_counts[0.9] > len(true_summits) / 2


def test_differential_sites_are_ranked_and_exclude_missing_contigs(
    tfscale_cli, dataset_directory, trained_model
):
    write_bigwig("partial.bw", {"chrA": read_bigwig("beta.bw")["chrA"]})
    cells = ["--accessibility=a=alpha.bw", "--accessibility=b=partial.bw"]
    tfscale_cli("submit", "predict", "--model", trained_model.model_directory, *cells, "--out", "p")
    tfscale_cli("differential", "p", "a", "b")
    with open("differential/differential.tsv") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    assert {row["chrom"] for row in rows} == {"chrA"}

    track_a = read_bigwig("p/TFA.a.bw")["chrA"]
    track_b = read_bigwig("p/TFA.b.bw")["chrA"]
    for row in rows:
        site = slice(int(row["start"]), int(row["end"]))
        expected_difference = track_b[site].max() - track_a[site].max()
        assert float(row["difference"]) == pytest.approx(expected_difference, abs=1e-5)
        assert row["higher_in"] == ("b" if expected_difference > 0 else "a")
    absolute_differences = [abs(float(row["difference"])) for row in rows]
    assert absolute_differences == sorted(absolute_differences, reverse=True)

    cell_specific_summits = np.setxor1d(
        read_summit_positions("TFA.alpha.bed", "chrA"),
        read_summit_positions("TFA.beta.bed", "chrA"),
    )
    top_summits = np.array([int(row["summit"]) for row in rows[:10]])
    assert (compute_nearest_distances(top_summits, cell_specific_summits) <= 30).mean() >= 0.8

    message = tfscale_cli("differential", "p", "a", "c", expected_exit_code=2).err
    assert "no cell named 'c'" in message
