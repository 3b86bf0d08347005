"""A new model selects fragments or cut sites, stores the choice, and `check` reports the counts."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import build_training_options, read_bigwig, write_bigwig

from tfscale.dataset.normalization import CUT_SITE_WEIGHT
from tfscale.store.model import StoredModel
from tfscale.store.track_summaries import read_distribution

pytestmark = pytest.mark.usefixtures("golden_dataset_directory")

FRAGMENT_LENGTH = 120


def sample_fragment_starts(cell, fragment_count=2000):
    """Return, for each contig, the starts of fragments that follow the cell's bigWig."""
    rng = np.random.default_rng(0)
    starts_by_contig = {}
    for contig, values in read_bigwig(f"{cell}.bw").items():
        weights = values[FRAGMENT_LENGTH // 2 : -FRAGMENT_LENGTH].astype(float)
        starts_by_contig[contig] = rng.choice(
            len(weights), fragment_count, p=weights / weights.sum()
        )
    return starts_by_contig


def replace_bigwigs_with_fragments(*cells):
    sheet_path = Path("samples.csv")
    for cell in cells:
        lines = [
            f"{contig}\t{start}\t{start + FRAGMENT_LENGTH}\n"
            for contig, starts in sample_fragment_starts(cell).items()
            for start in starts
        ]
        Path(f"{cell}.fragments.bed").write_text("".join(lines))
        sheet_path.write_text(sheet_path.read_text().replace(f"{cell}.bw", f"{cell}.fragments.bed"))


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["alpha", "beta", "gamma"], [], "as cut sites"),
        (["alpha", "beta"], [], "at every base"),
        (["alpha", "beta", "gamma"], ["--set", "reads.count=fragments"], "at every base"),
        (["alpha", "beta", "gamma"], ["--set", "accessibility.normalise=none"], "at every base"),
    ],
)
def test_check_reports_how_training_counts_reads(tfscale_cli, cells, options, expected):
    replace_bigwigs_with_fragments(*cells)
    log = tfscale_cli("check", *options).err
    assert f"6,000 fragments counted {expected}" in log
    for name in ("samples.csv", "genome.fa.gz", "beta.fragments.bed", "TFA.gamma.bed"):
        assert f"{name}: " in log


@pytest.mark.slow
def test_model_stores_and_applies_cut_sites(train_cli, tfscale_cli):
    replace_bigwigs_with_fragments("alpha", "beta", "gamma")
    train_cli(*build_training_options(max_steps=2, validations=1), "--out", "trained")
    model = StoredModel.load(str(Path("trained").resolve()))
    assert model.card.reads.count == "cut_sites"
    cut_site_density = 2 * 6000 / sum(model.card.genome.values())
    reference_mean = read_distribution(model.reference_path).mean()
    assert reference_mean == pytest.approx(CUT_SITE_WEIGHT * cut_site_density, rel=0.01)

    inputs = ["--genome", "genome.fa.gz", "--accessibility", "new=gamma.fragments.bed"]
    tfscale_cli("submit", "predict", "--model", "trained", *inputs, "--out", "predictions")
    summaries = dict(json.loads(Path("predictions/run.json").read_text())["inputs"])
    assert "counted as cut sites" in summaries[str(Path("gamma.fragments.bed").resolve())]
    assert "counted as cut sites" in Path("predictions/report.html").read_text()


@pytest.mark.parametrize(("fragment_count", "is_shallow"), [(300, False), (2, True)])
def test_bigwig_of_cut_sites_is_shallow_only_if_it_has_few(tfscale_cli, fragment_count, is_shallow):
    lengths = {contig: len(values) for contig, values in read_bigwig("gamma.bw").items()}
    cut_sites = {
        contig: np.bincount(np.r_[starts, starts + FRAGMENT_LENGTH - 1], minlength=lengths[contig])
        for contig, starts in sample_fragment_starts("gamma", fragment_count).items()
    }
    write_bigwig("cuts.bw", {contig: counts.astype("f4") for contig, counts in cut_sites.items()})
    output = tfscale_cli("submit", "predict", "--model", "model", "--accessibility", "new=cuts.bw")
    assert ("far shallower" in output.err) == is_shallow
