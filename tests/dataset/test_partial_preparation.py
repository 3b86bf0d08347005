"""A job on one region writes only that region's shards, and gives the values of a complete one."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import GOLDEN_DIRECTORY, read_bigwig

from tfscale import api
from tfscale.dataset import preprocess
from tfscale.dataset.dataset import load_dataset
from tfscale.distributed.executor import ExecutionMode
from tfscale.formats.bigwig_writer import TrackSegment, encode_bigwig_fragment, write_bigwig
from tfscale.pipelines.base import open_run_context
from tfscale.store import tracks
from tfscale.store.records import read_record

pytestmark = pytest.mark.usefixtures("long_genome")

LONG_CONTIG_LENGTH = 5 * tracks.SHARD_LENGTH
ACCESSIBILITY = {"x": "x.bw"}
INPUT_OPTIONS = ["--genome", "genome.fa", "--accessibility", "x=x.bw", "--model", "model"]
# chrA ends in shard 0, and chrC starts in shard 5.
FIRST_LOCUS = "chrA:1001-1500"
LAST_LOCUS = "chrC:1001-1500"


@pytest.fixture
def long_genome(golden_dataset_directory):
    """Insert a contig of five shards after chrA of the golden genome, with signal at its center."""
    text = gzip.decompress(Path("genome.fa.gz").read_bytes()).decode()
    bases = "ACGTTGCA" * (LONG_CONTIG_LENGTH // 8)
    Path("genome.fa").write_text(text.replace(">chrB", f">long\n{bases}\n>chrB"))
    values_by_contig = read_bigwig("gamma.bw")
    sizes = {name: len(values) for name, values in values_by_contig.items()}
    segments = [
        TrackSegment(contig_id, 0, values.astype(np.float32))
        for contig_id, values in enumerate(values_by_contig.values())
    ]
    segments.append(TrackSegment(len(sizes), LONG_CONTIG_LENGTH // 2, np.ones(50_000, np.float32)))
    with open("x.bw", "wb") as stream:
        fragments = [encode_bigwig_fragment(segments)]
        write_bigwig(stream, sizes | {"long": LONG_CONTIG_LENGTH}, fragments)


def list_shards(prefix):
    paths = Path("tfscale-work/prepared").glob(f"{prefix}-*/0*.arrow")
    return sorted(int(path.stem) for path in paths)


def read_summary(workdir, prefix):
    (path,) = Path(workdir, "prepared").glob(f"{prefix}-*/summary.arrow")
    return dict(read_record(str(path)))


def create_project(workdir="tfscale-work"):
    return api.Project(genome="genome.fa", accessibility=ACCESSIBILITY, workdir=workdir)


@pytest.mark.filterwarnings("ignore:x is unlike")
def test_api_prepares_each_locus_and_later_job_completes_tracks(monkeypatch):
    model = api.load_model("model")
    with monkeypatch.context() as patch:
        patch.setattr(preprocess, "MAX_PARTIAL_SHARD_FRACTION", -1)
        complete_project = create_project("complete")
        expected_prediction = model.predict(complete_project, FIRST_LOCUS).values
        expected_explanation = model.explain(complete_project, LAST_LOCUS, tf="TFA", cell="x")

    project = create_project()
    np.testing.assert_array_equal(model.predict(project, FIRST_LOCUS).values, expected_prediction)
    assert list_shards("genome") == list_shards("coverage") == [0]
    actual_explanation = model.explain(project, LAST_LOCUS, tf="TFA", cell="x")
    np.testing.assert_equal(actual_explanation, expected_explanation)
    assert list_shards("genome") == list_shards("coverage") == [0, 5]
    assert not list(Path("tfscale-work/prepared").glob("genome-*/summary.arrow"))

    with open_run_context(execution_mode=ExecutionMode(in_process=True)) as context:
        dataset = load_dataset(project._inputs, context.workdir)
        preprocess.prepare_inputs(context.executor, [dataset.get_accessibility("x")], dataset)
    assert list_shards("genome") == list_shards("coverage") == list(range(6))
    for prefix in ("genome", "coverage"):
        actual_summary = read_summary("tfscale-work", prefix)
        np.testing.assert_equal(actual_summary, read_summary("complete", prefix))


@pytest.mark.parametrize("command", [["explain"], ["submit", "predict", "--region"]])
def test_command_prepares_one_shard(tfscale_cli, command):
    output = tfscale_cli(*command, LAST_LOCUS, *INPUT_OPTIONS, "--tf", "TFA", "--out", "out")
    assert list_shards("genome") == list_shards("coverage") == [5]
    assert "FASTA, read by region" in output.err
    assert "bigWig; 4 of 4 chromosomes used" in output.err


def test_context_in_next_shard_is_prepared():
    shutil.copytree(GOLDEN_DIRECTORY / "models" / "gnet", "gnet")
    project = api.Project(genome="genome.fa", accessibility=ACCESSIBILITY)
    # `long` starts at 92,048, so this locus ends ten bases before shard 2 does.
    end = 3 * tracks.SHARD_LENGTH - 92_048 - 10
    prediction = api.load_model("gnet").predict(project, f"long:{end - 99}-{end}")
    assert np.isfinite(prediction.values).all()
    assert list_shards("genome") == [2, 3]


def test_scored_region_prepares_whole_genome_but_one_signal_shard(tfscale_cli):
    sample_sheet = "cell,kind,tf,path\nx,accessibility,,x.bw\nx,peaks,TFA,TFA.gamma.bed\n"
    Path("samples.csv").write_text(sample_sheet)
    Path("tfscale.yaml").write_text("genome: genome.fa\nsamples: samples.csv\n")
    tfscale_cli("submit", "predict", "--model", "model", "--region", "chrC", "--out", "out")
    assert list_shards("genome") == list(range(6))
    assert list_shards("coverage") == [5]
