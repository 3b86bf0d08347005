"""`init`, `demo` and `workdir`, and `check` on the job files in jobs/."""

import gzip
import re
import shutil
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT, read_directory_bytes, read_metric_scores, write_bigwig
from xopen import xopen

from tfscale.config.inputs import JobInputs

HUMAN_CHROMOSOMES = [f"chr{name}" for name in [*range(1, 23), "X"]]


def write_miniature_inputs(inputs):
    """Write every file that `inputs` names, for a human genome with 1 kb in each chromosome."""
    config = inputs.config
    fasta = "".join(f">{chrom}\n{'ACGT' * 250}\n" for chrom in HUMAN_CHROMOSOMES)
    Path(config.genome).write_bytes(gzip.compress(fasta.encode()))
    if config.motifs.database:
        motif_names = [config.motifs.names.get(tf, tf) for tf in inputs.sample_sheet.tfs]
        motifs = "".join(f">{name}_HUMAN.H11MO.0.A\n9\n1\n1\n1\n" for name in motif_names)
        Path(config.motifs.database).write_text(motifs)
    for sample in inputs.sample_sheet.samples:
        Path(sample.path).parent.mkdir(exist_ok=True)
        if sample.kind == "peaks":
            with xopen(sample.path, "w") as peak_file:
                peak_file.writelines(f"{chrom}\t100\t900\n" for chrom in HUMAN_CHROMOSOMES)
        else:
            write_bigwig(sample.path, {chrom: [1] * 1000 for chrom in HUMAN_CHROMOSOMES})


def test_init_writes_valid_job_file_and_replaces_nothing(tfscale_cli, dataset_directory):
    expected_sheet = Path("samples.csv").read_text()
    assert "already exists" in tfscale_cli("init", expected_exit_code=2).err
    tfscale_cli("init", "-c", "new.yaml")
    assert Path("samples.csv").read_text() == expected_sheet
    plan = tfscale_cli("check", "-c", "new.yaml", "--set", "genome=genome.fa").out
    assert "Train (default split)" in plan
    assert "No problem found" in plan


def test_check_after_init_reports_missing_genome(tfscale_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfscale_cli("init")
    assert "genome.fa.gz: no such file" in tfscale_cli("check", expected_exit_code=2).err


def test_demo_learns_planted_motifs(demo_run):
    stdout = demo_run.completed_process.stdout
    assert "simulated" in stdout
    assert "tfscale-demo/predictions" in stdout
    scores = read_metric_scores(demo_run.output_directory / "predictions")
    held_out = [score for score in scores if score["cell_held_out"] and score["region_held_out"]]
    assert len(held_out) == 2
    for score in held_out:
        # Accessibility alone would give about 0.1.
        assert score["average_precision"] > 0.6


def test_workdir_shows_usage_and_deletes_only_cache_files(tfscale_cli, golden_dataset_directory):
    tfscale_cli("submit", "predict", "--model", "model", "--region", "chrC")
    prepared_directory = Path("tfscale-work/prepared")
    (prepared_directory / "notes.txt").write_text("user data")
    expected_results = read_directory_bytes("tfscale-work/results")
    assert expected_results
    file_count = len(read_directory_bytes(prepared_directory))
    assert re.search(rf"prepared +{file_count} ", tfscale_cli("workdir").out)

    tfscale_cli("workdir", "--free", "prepared", "--free", "scratch", "--free", "logs")

    assert [path.name for path in prepared_directory.iterdir()] == ["notes.txt"]
    assert read_directory_bytes("tfscale-work/results") == expected_results


@pytest.mark.parametrize(
    ("job_name", "tf_count", "cell_count"),
    [
        ("leopard", 10, 13),
        ("chip-exo", 6, 4),
        ("gnet", 13, 7),
        ("cross-species-human", 1, 1),
        ("cross-species-mouse", 1, 1),
    ],
)
def test_example_job_passes_check(tfscale_cli, tmp_path, job_name, tf_count, cell_count):
    for path in REPOSITORY_ROOT.glob(f"jobs/{job_name}.*"):
        shutil.copy(path, tmp_path)
    job_path = str(tmp_path / f"{job_name}.yaml")
    inputs = JobInputs.from_job_file(job_path)
    assert len(inputs.sample_sheet.tfs) == tf_count
    assert len(inputs.sample_sheet.cells) == cell_count
    write_miniature_inputs(inputs)

    plan = tfscale_cli("check", "-c", job_path, "--workdir", tmp_path / "work").out

    for tf in inputs.sample_sheet.tfs:
        assert f"\n{tf}" in plan
    assert "training sites" in plan
    expected_split = "split at random" if job_name == "gnet" else "Test: chr1, chr8"
    assert expected_split in plan
