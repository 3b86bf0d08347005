"""An input that is truncated, or changes while it is read, is rejected and is not cached."""

import os
import shutil
from pathlib import Path

import pysam
import pytest
from helpers import read_bigwig

from tfscale.dataset import labels
from tfscale.dataset.streamed_input import StreamedInput
from tfscale.formats import bigwig_reader, fasta
from tfscale.pipelines.variants import alleles
from tfscale.store import interval_store, tracks

pytestmark = pytest.mark.usefixtures("golden_dataset_directory")

PREDICT_COMMAND = ["submit", "predict", "--model", "model", "--out", "out"]
BGZF_EOF_BLOCK_SIZE = 28


def build_coverage_command(path):
    inputs = ["--genome", "genome.fa.gz", "--accessibility", f"x={path}"]
    return ["submit", "coverage", *inputs, "--out", "out"]


def build_variants_command(path):
    return ["submit", "variants", path, "--model", "model", "--out", "out"]


def list_cache_entries(cache_prefix):
    return list(Path("tfscale-work/prepared").glob(f"{cache_prefix}-*"))


def write_fragments(path, row_count):
    rows = (f"chrA\t{start}\t{start + 80}\tACGTACGTACGT-1\t1\n" for start in range(row_count))
    Path(path).write_text("".join(rows))


def replace_file_after_call(monkeypatch, target, function_name, path, replacement_path):
    """Replace `path` when the function of the module or class `target` first returns."""
    function = getattr(target, function_name)
    shutil.copy(replacement_path, "replacement")

    def call_and_replace(*args, **kwargs):
        result = function(*args, **kwargs)
        if os.path.exists("replacement"):
            os.replace("replacement", path)
        return result

    monkeypatch.setattr(target, function_name, call_and_replace)


def test_bigwig_replaced_between_shards_is_rejected(tfscale_cli, monkeypatch):
    monkeypatch.setattr(tracks, "SHARD_LENGTH", tracks.CHUNK_LENGTH)
    monkeypatch.setattr(tracks, "CHUNKS_PER_SHARD", 1)
    replace_file_after_call(monkeypatch, tracks.StoredTrack, "write_shard", "alpha.bw", "beta.bw")
    command = build_coverage_command("alpha.bw")
    output = tfscale_cli(*command, expected_exit_code=2)
    assert "alpha.bw: the file changed" in output.err
    assert not list_cache_entries("coverage")
    assert not os.path.exists("out")

    tfscale_cli(*command)
    actual = read_bigwig("out/x.accessibility.bw")
    for contig, expected in read_bigwig("beta.bw").items():
        assert (actual[contig] == expected).all()


@pytest.mark.parametrize(
    ("command", "target", "function_name", "path", "cache_prefix"),
    [
        (PREDICT_COMMAND, fasta, "read_fasta_contig_sizes", "genome.fa.gz", "genome"),
        (PREDICT_COMMAND, fasta, "read_fasta_blocks", "genome.fa.gz", "genome"),
        (PREDICT_COMMAND, labels, "read_peaks", "TFA.alpha.bed", "peaks"),
        (
            build_coverage_command("fragments.tsv"),
            StreamedInput,
            "_iter_read_batches",
            "fragments.tsv",
            "reads",
        ),
        (
            build_variants_command("variants.vcf"),
            alleles,
            "open_variant_list",
            "variants.vcf",
            "alleles",
        ),
    ],
    ids=["contig sizes", "sequence", "peaks", "reads", "variants"],
)
def test_replaced_input_is_rejected_and_not_cached(
    tfscale_cli, monkeypatch, command, target, function_name, path, cache_prefix
):
    write_fragments("fragments.tsv", 100)
    replace_file_after_call(monkeypatch, target, function_name, path, replacement_path=path)
    output = tfscale_cli(*command, expected_exit_code=2)
    assert f"{path}: the file changed" in output.err
    assert not list_cache_entries(cache_prefix)
    assert not os.path.exists("out")


def test_prediction_file_replaced_during_evaluation_is_rejected(tfscale_cli, monkeypatch):
    path = "TFA.gamma.bw"
    shutil.copy("gamma.bw", path)
    replace_file_after_call(monkeypatch, bigwig_reader, "read_bigwig_values", path, "beta.bw")
    command = ["submit", "evaluate", "--predictions", path, "--out", "out"]
    output = tfscale_cli(*command, expected_exit_code=2)
    assert f"{path}: the file changed" in output.err
    assert not os.listdir("tfscale-work/scratch")
    assert not os.listdir("out")


def test_permission_change_does_not_invalidate_cache(tfscale_cli):
    tfscale_cli(*PREDICT_COMMAND)
    expected_entries = sorted(os.listdir("tfscale-work/prepared"))
    for path in Path().glob("*.*"):
        path.chmod(0o400)
    output = tfscale_cli(*PREDICT_COMMAND)
    assert "already made" in output.err
    assert sorted(os.listdir("tfscale-work/prepared")) == expected_entries


def truncate_after_first_bgzf_block(path):
    data = Path(path).read_bytes()
    first_block_size = int.from_bytes(data[16:18], "little") + 1
    assert first_block_size < len(data) - BGZF_EOF_BLOCK_SIZE
    Path(path).write_bytes(data[:first_block_size])


def test_bgzip_files_truncated_at_block_boundary_are_rejected(tfscale_cli):
    write_fragments("fragments.tsv", 5000)
    Path("variants.vcf").write_text(Path("variants.vcf").read_text() * 2000)
    for name in ("fragments.tsv", "variants.vcf"):
        pysam.tabix_compress(name, f"{name}.gz")
        truncate_after_first_bgzf_block(f"{name}.gz")

    output = tfscale_cli(*build_coverage_command("fragments.tsv.gz"), expected_exit_code=2)
    assert "no EOF block" in output.err
    output = tfscale_cli(*build_variants_command("variants.vcf.gz"), expected_exit_code=2)
    assert "no EOF block" in output.err


@pytest.mark.parametrize(("version", "eof_size"), [("3.0", 38), ("3.1", 38), ("2.1", 30)])
def test_cram_without_eof_container_is_rejected(tfscale_cli, version, eof_size):
    header = "@SQ\tSN:chrA\tLN:90000\n"
    Path("reads.sam").write_text(f"{header}r\t0\tchrA\t5\t60\t4M\t*\t0\t0\tACGT\tFFFF\n")
    output_format = f"cram,no_ref,version={version}"
    pysam.view("-O", output_format, "-o", "reads.cram", "reads.sam", catch_stdout=False)
    command = build_coverage_command("reads.cram")
    tfscale_cli(*command)

    Path("reads.cram").write_bytes(Path("reads.cram").read_bytes()[:-eof_size])
    output = tfscale_cli(*command, expected_exit_code=2)
    assert "no EOF block" in output.err


def test_vcf_truncated_inside_last_record_is_rejected(tfscale_cli):
    Path("partial.vcf").write_text("chrC\t5\t.\tA\tC\t.\tPASS\t.\nchrC\t9\t.\tA\tAT")
    output = tfscale_cli(*build_variants_command("partial.vcf"), expected_exit_code=2)
    assert "partial.vcf, line 2: truncated" in output.err
    assert not list_cache_entries("alleles")


def test_error_in_last_read_leaves_no_cached_partition(tfscale_cli, monkeypatch):
    monkeypatch.setattr(interval_store, "INTERVALS_PER_PARTITION", 100)
    write_fragments("fragments.tsv", 5000)
    with open("fragments.tsv", "a") as fragments_file:
        fragments_file.write("chrA\t51")
    output = tfscale_cli(*build_coverage_command("fragments.tsv"), expected_exit_code=2)
    assert "line 5001" in output.err
    assert not list_cache_entries("reads")
