"""Coverage from reads, compared with a direct computation and with samtools and bedtools."""

import gzip
import json
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
import pytest
from helpers import (
    SHARED_DATA_DIRECTORY,
    SIMULATED_CONTIG_SIZES,
    read_bigwig,
    read_tracks,
    requires_real_data,
    write_bigwig,
)

from tfscale.formats import interval_tables
from tfscale.store import interval_store

requires_bedtools = pytest.mark.skipif(
    not (shutil.which("bedtools") and shutil.which("samtools")), reason="no bedtools or samtools"
)

COVERAGE = ["submit", "coverage"]
PREDICT = ["submit", "predict"]
CLUSTER_BY_BARCODE = {"AAAACCCCGG-1": "B cell", "CCCCAAAATT-1": "T", "GGGGAAAATT-1": "T"}

# SAM flags.
REVERSE_STRAND = 16
FIRST_OF_PROPER_PAIR = 99
SECOND_OF_PROPER_PAIR = 147
FIRST_OF_IMPROPER_PAIR = 97
# Unmapped, secondary, failed quality control, duplicate and supplementary.
EXCLUDED_FLAGS = (0x4, 0x100, 0x200, 0x400, 0x800)


class Alignment(NamedTuple):
    """A read that spans 30 bases of the reference from `start`."""

    contig: str
    start: int
    flag: int = 0
    mapping_quality: int = 60
    template_length: int = 0
    name: str = ""


@pytest.fixture
def coverage_cli(tfscale_cli, dataset_directory, monkeypatch):
    """`submit coverage` of one file, in blocks and partitions so small that any file has many."""
    monkeypatch.setattr(interval_tables, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(interval_store, "INTERVALS_PER_PARTITION", 500)

    def run_coverage(path, *options, genome="genome.fa", expected_exit_code=0):
        inputs = ["--genome", genome, "--accessibility", f"x={path}"]
        command = [*COVERAGE, *inputs, *options, "--out", "coverage", "--overwrite"]
        return tfscale_cli(*command, expected_exit_code=expected_exit_code)

    return run_coverage


def assert_coverage_equal(expected, path="coverage/x.accessibility.bw"):
    np.testing.assert_equal(read_bigwig(path), expected)


def generate_intervals(count=2000):
    """Return random (contig, start, end) rows, in no order."""
    rng = np.random.default_rng(0)
    contigs = rng.choice(list(SIMULATED_CONTIG_SIZES), count).tolist()
    starts = [int(rng.integers(SIMULATED_CONTIG_SIZES[contig] - 300)) for contig in contigs]
    return [
        (contig, start, start + int(rng.integers(30, 300)))
        for contig, start in zip(contigs, starts, strict=True)
    ]


def compute_depth(rows):
    """Return the number of rows that cover each base, by contig."""
    depth_by_contig = {contig: np.zeros(size) for contig, size in SIMULATED_CONTIG_SIZES.items()}
    for contig, start, end, *_ in rows:
        depth_by_contig[contig][max(start, 0) : end] += 1
    return depth_by_contig


def format_rows(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def write_alignments(path, alignments, mode="wb", reference_path=None):
    """Write a BAM, CRAM or SAM file whose contig names have no "chr" prefix."""
    sequences = [
        {"SN": contig.removeprefix("chr"), "LN": size}
        for contig, size in SIMULATED_CONTIG_SIZES.items()
    ]
    with pysam.AlignmentFile(
        path, mode, header={"SQ": sequences}, reference_filename=reference_path
    ) as alignment_file:
        for index, alignment in enumerate(alignments):
            contig_id = list(SIMULATED_CONTIG_SIZES).index(alignment.contig)
            read = pysam.AlignedSegment(alignment_file.header)
            read.query_name = alignment.name or f"read{index}"
            read.flag = alignment.flag
            read.mapping_quality = alignment.mapping_quality
            read.reference_id = contig_id
            read.reference_start = alignment.start
            read.next_reference_id = contig_id
            read.next_reference_start = alignment.start
            read.cigarstring = "2S10M5D15M"
            read.query_sequence = "A" * 27
            read.template_length = alignment.template_length
            alignment_file.write(read)


TEXT_TRANSFORMS = {
    "plain": lambda text: text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "long header": lambda text: "# id=1\n" * 300 + "chrom\tstart\tend\n" + text,
    "track line, blank lines and comments": lambda text: (
        "track name=x\n" + text.replace("\nchrB", "\n\n#chrB\t1\t9\nchrB")
    ),
    "spaces and no chr prefix": lambda text: text.replace("\t", " ").replace("chr", "").rstrip(),
    "unknown contig": lambda text: text + "chrUn\t5\t90\n",
}


@pytest.mark.parametrize("transform_text", TEXT_TRANSFORMS.values(), ids=TEXT_TRANSFORMS.keys())
def test_unsorted_fragments_are_read_in_common_text_variants(coverage_cli, transform_text):
    rows = generate_intervals()
    text = transform_text(format_rows(rows))
    Path("fragments.gz").write_bytes(gzip.compress(text.encode()))
    coverage_cli("fragments.gz", "--assay", "ATAC")
    assert_coverage_equal(compute_depth(rows))


def apply_tn5_shift(contig, start, end, strand):
    if strand == "+":
        return contig, start + 4, end, strand
    return contig, start, end - 5, strand


def resize_from_5_prime_end(contig, start, end, strand, length):
    if strand == "+":
        return contig, start, start + length
    return contig, end - length, end


def test_single_reads_are_shifted_extended_or_reduced_to_5_prime_ends(coverage_cli, tfscale_cli):
    reads = [(*interval, "+-"[index % 2]) for index, interval in enumerate(generate_intervals())]
    rows = [(*interval, "A01:7_ACGTACGT", 1000, strand) for *interval, strand in reads]
    Path("reads.tagAlign").write_text(format_rows(rows))
    coverage_cli("reads.tagAlign", "--assay", "shifted ATAC")
    assert_coverage_equal(compute_depth(reads))

    shifted_reads = [apply_tn5_shift(*read) for read in reads]
    coverage_cli("reads.tagAlign", "--assay", "ATAC-seq")
    assert_coverage_equal(compute_depth(shifted_reads))

    Path("samples.csv").write_text(
        "cell,kind,tf,path,assay,fragment_length\n"
        "gamma,tags,,reads.tagAlign,ATAC,\n"
        "gamma,signal,X,reads.tagAlign,ChIP,200\n"
    )
    tfscale_cli(*COVERAGE, "--out", "samples")
    tags = [resize_from_5_prime_end(*read, length=1) for read in shifted_reads]
    assert_coverage_equal(compute_depth(tags), "samples/gamma.tags.bw")
    extended_reads = [resize_from_5_prime_end(*read, length=200) for read in reads]
    assert_coverage_equal(compute_depth(extended_reads), "samples/X.gamma.signal.bw")


@pytest.mark.parametrize("mode", ["wb", "wc", "wh"], ids=["BAM", "CRAM", "SAM"])
def test_alignments_are_filtered_and_pairs_count_once(coverage_cli, mode):
    retained_alignments = [
        Alignment("chrB", 100, mapping_quality=30),
        Alignment("chrA", 500, REVERSE_STRAND),
        Alignment("chrA", 900, FIRST_OF_PROPER_PAIR, template_length=150, name="pair"),
        Alignment("chrA", 1020, SECOND_OF_PROPER_PAIR, template_length=-150, name="pair"),
    ]
    excluded_alignments = [
        *(Alignment("chrA", 50, flag) for flag in EXCLUDED_FLAGS),
        Alignment("chrA", 50, mapping_quality=29),
        Alignment("chrA", 50, FIRST_OF_IMPROPER_PAIR, template_length=90),
        Alignment("chrA", 50, FIRST_OF_PROPER_PAIR, template_length=2001),
    ]
    Path("reference.fa").write_text(Path("genome.fa").read_text().replace(">chr", ">"))
    reference_path = "reference.fa" if mode == "wc" else None
    write_alignments("reads", retained_alignments + excluded_alignments, mode, reference_path)
    # Reading a CRAM file must not need its reference.
    Path("reference.fa").unlink()

    unshifted_intervals = [("chrB", 100, 130), ("chrA", 500, 530), ("chrA", 900, 1050)]
    coverage_cli("reads", "--assay", "DNase")
    assert_coverage_equal(compute_depth(unshifted_intervals))

    shifted_intervals = [("chrB", 104, 130), ("chrA", 500, 525), ("chrA", 904, 1045)]
    coverage_cli("reads", "--assay", "ATAC")
    assert_coverage_equal(compute_depth(shifted_intervals))

    coverage_cli("reads", "--set", "reads.min_mapq=0")
    assert_coverage_equal(compute_depth([*unshifted_intervals, ("chrA", 50, 80)]))


def test_longest_fragment_applies_to_text_fragments(coverage_cli):
    rows = [("chrA", 100, 2100), ("chrA", 300, 2301), ("chrB", 5, 90)]
    Path("fragments.bed").write_text(format_rows(rows))
    output = coverage_cli("fragments.bed")
    assert "removed: 1 longer than reads.longest_fragment" in output.err
    assert_coverage_equal(compute_depth(rows[::2]))

    coverage_cli("fragments.bed", "--set", "reads.longest_fragment=2001")
    assert_coverage_equal(compute_depth(rows))


def test_cut_sites_of_text_fragments_are_their_first_and_last_bases(coverage_cli):
    rows = generate_intervals()
    Path("fragments.bed").write_text(format_rows(rows))
    output = coverage_cli("fragments.bed", "--set", "reads.count=cut_sites")
    assert "2,000 fragments counted as cut sites" in output.err
    cut_sites = [(contig, base) for contig, start, end in rows for base in (start, end - 1)]
    assert_coverage_equal(compute_depth((contig, base, base + 1) for contig, base in cut_sites))


def test_many_reads_on_unknown_chromosomes_are_rejected(coverage_cli):
    unknown_rows = [("scaffold_7", start, start + 90) for start in range(10)]
    Path("fragments.bed").write_text(format_rows([("chrA", 5, 90), *unknown_rows]))
    output = coverage_cli("fragments.bed", expected_exit_code=2)
    assert "10 of 11 fragments are on chromosomes that the genome lacks" in output.err


def test_mitochondrial_contig_of_different_length_is_skipped(coverage_cli):
    genome = "with_chrM.fa"
    Path(genome).write_text(Path("genome.fa").read_text() + f">chrM\n{'ACGT' * 25}\n")
    header = f"@SQ\tSN:B\tLN:{SIMULATED_CONTIG_SIZES['chrB']}\n@SQ\tSN:MT\tLN:98\n"
    rows = [("read", 0, contig, 11, 60, "30M", "*", 0, 0, "*", "*") for contig in ("B", "MT")]
    Path("reads.sam").write_text(header + format_rows(rows))
    expected = compute_depth([("chrB", 10, 40)]) | {"chrM": np.zeros(100)}
    coverage_cli("reads.sam", genome=genome)
    assert_coverage_equal(expected)

    write_bigwig("reads.bw", {"B": expected["chrB"], "MT": np.ones(98)})
    coverage_cli("reads.bw", genome=genome)
    assert_coverage_equal(expected)

    write_bigwig("only_MT.bw", {"MT": np.ones(98)})
    output = coverage_cli("only_MT.bw", genome=genome, expected_exit_code=2)
    assert "different assemblies" in output.err


@pytest.mark.parametrize(
    "header", ["", "Barcode,Cluster\n", "My clusters,\nCB,leiden\n", '"","x"\n']
)
def test_each_barcode_cluster_becomes_a_cell(tfscale_cli, dataset_directory, header):
    barcodes = [*CLUSTER_BY_BARCODE, "TTTTAAAACC-1"]
    rows = [
        (*interval, barcodes[index % len(barcodes)], 3, "+")
        for index, interval in enumerate(generate_intervals())
    ]
    Path("fragments.tsv").write_text(format_rows(rows))
    barcode_lines = [f"{barcode},{cluster}\n" for barcode, cluster in CLUSTER_BY_BARCODE.items()]
    Path("barcodes.csv").write_text(header + "".join(barcode_lines))

    inputs = ["--accessibility", "fragments.tsv", "--barcodes", "barcodes.csv", "--assay", "ATAC"]
    output = tfscale_cli(*COVERAGE, "--genome", "genome.fa", *inputs, "--out", "coverage")
    assert "1,500 fragments counted" in output.err
    assert "removed: 500 with a barcode in no cluster" in output.err
    assert "; 0 match no fragment" in output.err
    assert len(list(dataset_directory.glob("tfscale-work/prepared/reads-*"))) == 1
    for cell, cluster in (("B_cell", "B cell"), ("T", "T")):
        cluster_rows = [row for row in rows if CLUSTER_BY_BARCODE.get(row[3]) == cluster]
        assert_coverage_equal(compute_depth(cluster_rows), f"coverage/{cell}.accessibility.bw")


def test_cluster_may_be_missing_from_a_replicate(tfscale_cli, dataset_directory):
    Path("barcodes.csv").write_text("AAAACCCCGG-1,T\nAAAAAAAAGG-1,B\n")
    Path("replicate1").write_text("chrA\t1\t90\tAAAACCCCGG-1\t1\n")
    Path("replicate2").write_text("chrA\t5\t25\tAAAAAAAAGG-1\t1\n")
    inputs = ["--genome", "genome.fa", "--barcodes", "barcodes.csv"]
    inputs += ["--accessibility", "x=replicate1", "--accessibility", "x=replicate2"]
    tfscale_cli(*COVERAGE, *inputs, "--out", "coverage")
    assert [track.sum() for track in read_tracks("coverage").values()] == [20, 89]


def test_bedgraph_without_job_file_gives_same_predictions_as_bigwig(
    tfscale_cli, dataset_directory, trained_model, reference_predictions
):
    rows = []
    for contig, values in read_bigwig("gamma.bw").items():
        run_boundaries = np.flatnonzero(np.diff(values, prepend=-1, append=-1))
        for start, end in pairwise(run_boundaries):
            rows.append((contig, start, end, values[start]))
    Path("gamma.bdg").write_text("track type=bedGraph\n" + format_rows(reversed(rows)))
    Path("tfscale.yaml").unlink()

    inputs = ["--genome", "genome.fa", "--accessibility", "new=gamma.bdg"]
    inputs += ["--model", trained_model.model_directory]
    output = tfscale_cli(*PREDICT, *inputs, "--out", "predictions")
    actual = read_tracks("predictions")["TFA.new.bw"]
    expected = read_tracks(reference_predictions)["TFA.gamma.bw"]
    np.testing.assert_allclose(actual, expected, atol=0.02)
    assert actual.max() > 0.1
    assert "unlike" not in output.err


@pytest.mark.parametrize(
    ("fragment_count", "expected_warning"),
    [(20, "far shallower"), (20_000, "another kind of signal")],
)
def test_distribution_shift_is_reported(
    tfscale_cli, dataset_directory, trained_model, fragment_count, expected_warning
):
    Path("fragments.bed").write_text(format_rows(generate_intervals(fragment_count)))
    inputs = ["--model", trained_model.model_directory, "--accessibility", "new=fragments.bed"]
    output = tfscale_cli(*PREDICT, *inputs, "--region", "tiny", "--out", "predictions")
    assert expected_warning in output.err
    run_metadata = json.loads(Path("predictions/run.json").read_text())
    assert expected_warning in str(run_metadata["findings"])


@pytest.mark.slow
@requires_real_data
def test_real_chip_seq_is_distinguished_from_accessibility(tfscale_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chr22_directory = SHARED_DATA_DIRECTORY / "chr22"
    job_path = chr22_directory / "tfscale.yaml"
    tfscale_cli(*COVERAGE, "-c", job_path, "--cell", "K562", "--out", "coverage")

    weights_path = SHARED_DATA_DIRECTORY / "reference/leopard/weights.h5"
    k562_path = "coverage/K562.accessibility.bw"
    tracks = ["--average", k562_path, "--reference", k562_path]
    tfscale_cli("import", "leopard", weights_path, "--tf", "CTCF", *tracks, "--out", "model")

    inputs = [
        f"--genome={chr22_directory}/chr22.fa.gz",
        f"--accessibility=atac={chr22_directory}/atac/MCF-7.bw",
        f"--accessibility=chip={chr22_directory}/signal/CTCF.macs-test.coverage.bw",
    ]
    region = "chr22:30000001-30001000"
    output = tfscale_cli(*PREDICT, "--model", "model", *inputs, "--region", region)
    assert "chip is unlike" in output.err
    assert "atac is unlike" not in output.err


# Each has 400 valid rows.
FRAGMENTS = format_rows(generate_intervals(400))
BEDGRAPH = format_rows(("chrA", start, start + 5, 1.5) for start in range(0, 2000, 5))
INVALID_TABLES = [
    (FRAGMENTS + "chrA\t9\t5\n" + FRAGMENTS, "line 401"),
    (FRAGMENTS + "chrA\tx\t5\n" + FRAGMENTS, "line 401: the start is 'x'"),
    (FRAGMENTS + "chrA\t5", "line 401"),
    (FRAGMENTS + "chrB\t70000\t70100\n", "line 401: the interval reaches base 70,100"),
    (BEDGRAPH + "chrA\t7\t9\t2\n", "line 401: the interval overlaps line 2"),
    (BEDGRAPH + "chrB\t7\t9\t-2\n", "line 401: coverage is finite and never negative"),
    (BEDGRAPH + "chrB\t7\t9\tlow\n", "line 401: the value 'low' is not a number"),
    ("scaffold\t1\t90\n", "no chromosome name in common"),
    ("chrA\t1\t90\tp\t0\t.\t1\t1\t1\t5\n", "the file is peaks"),
    ("fixedStep chrom=chrA start=1 step=1\n1\n", "wiggle"),
    ("", "holds no interval"),
]


@pytest.mark.parametrize(
    ("text", "expected_message"), INVALID_TABLES, ids=[message for _, message in INVALID_TABLES]
)
def test_invalid_table_is_rejected_with_reason(coverage_cli, text, expected_message):
    Path("table").write_text(text)
    output = coverage_cli("table", expected_exit_code=2)
    assert expected_message in output.err


def test_alignment_file_with_no_retained_read_is_rejected(coverage_cli):
    write_alignments("reads.bam", [Alignment("chrA", 50, mapping_quality=3)])
    output = coverage_cli("reads.bam", expected_exit_code=2)
    assert "no read passes the filters" in output.err


def test_truncated_bam_is_rejected(coverage_cli):
    alignments = [Alignment(contig, start) for contig, start, _ in generate_intervals(20_000)]
    write_alignments("complete.bam", alignments)
    Path("reads.bam").write_bytes(Path("complete.bam").read_bytes()[:-2000])
    output = coverage_cli("reads.bam", expected_exit_code=2)
    # The path in the message contains this test's name.
    _, _, reason = output.err.partition("reads.bam")
    assert "truncated" in reason


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ("TTTTCCCCGG-1,T\n", "none of the file's barcodes, such as AAAACCCCGG-1"),
        ("AAAACCCCGG-1,T\nAAAACCCCGG-1,B\n", "line 2: AAAACCCCGG-1 is also in"),
        (",barcode,cluster\n1,AAAACCCCGG-1,T\n2,AAAAAAAAGG-1,B\n", "of the cluster 'B'"),
        ("barcode,umap,score\nAAAACCCCGG-1,1,2\n", "named cluster"),
    ],
    ids=["no matching barcode", "duplicate barcode", "empty cluster", "no cluster column"],
)
def test_invalid_barcode_table_is_rejected_with_reason(coverage_cli, table, expected_message):
    Path("fragments").write_text("chrA\t1\t90\tAAAACCCCGG-1\t1\n")
    Path("barcodes.csv").write_text(table)
    output = coverage_cli("fragments", "--barcodes", "barcodes.csv", expected_exit_code=2)
    assert expected_message in output.err


def test_barcode_table_is_rejected_for_bam_without_cb_tags(coverage_cli):
    write_alignments("reads.bam", [Alignment("chrA", 50)])
    Path("barcodes.csv").write_text("AAAACCCCGG-1,T\n")
    output = coverage_cli("reads.bam", "--barcodes", "barcodes.csv", expected_exit_code=2)
    assert "only a fragments file" in output.err


@pytest.mark.s3
def test_reads_are_streamed_from_s3(tfscale_cli, s3_dataset, tmp_path):
    reads_directory = tmp_path / "reads"
    reads_directory.mkdir()
    write_alignments("reads/reads.bam", [Alignment("chrA", 500, REVERSE_STRAND)])
    Path("reads/fragments.bed").write_text("chrB\t5\t90\n")
    s3_dataset.upload_directory(reads_directory, "reads")

    root_uri = s3_dataset.root_uri
    inputs = [
        f"--accessibility=x={root_uri}/reads/reads.bam",
        f"--accessibility=x={root_uri}/reads/fragments.bed",
    ]
    tfscale_cli(*COVERAGE, *inputs, "--workdir", f"{root_uri}/work", "--out", "coverage")
    assert_coverage_equal(compute_depth([("chrA", 500, 530), ("chrB", 5, 90)]))


def run_bedtools_genomecov(reads_path, genome_path):
    """Return the lines of the bedGraph that bedtools computes."""
    if reads_path.suffix == ".bam":
        script = (
            'samtools view -u -F 3844 -q 30 "$0" chr22 | bedtools genomecov -ignoreD -bg -ibam -'
        )
    else:
        script = 'zcat "$0" | sort -k1,1 | bedtools genomecov -bg -i - -g "$1.fai"'
    command = ["sh", "-c", script, reads_path, genome_path]
    return subprocess.check_output(command, text=True).splitlines()


@pytest.mark.slow
@requires_real_data
@requires_bedtools
@pytest.mark.parametrize(
    ("dataset_name", "relative_path"),
    [
        ("chr22", "formats/reads/K562_CTCF_ENCFF494VZW.hg38.chr21-22.bam"),
        ("chr22", "formats/reads/10x_style.fragments.tsv.gz"),
        ("chr22", "chr22/signal/CTCF.macs-test.fragments.bed.gz"),
        ("yeast", "yeast/atac/SRR1822137.fragments.bed.gz"),
    ],
)
def test_coverage_of_real_files_equals_bedtools(
    tfscale_cli, tmp_path, monkeypatch, dataset_name, relative_path
):
    monkeypatch.chdir(tmp_path)
    (genome_path,) = (SHARED_DATA_DIRECTORY / dataset_name).glob("*.fa.gz")
    reads_path = SHARED_DATA_DIRECTORY / relative_path
    inputs = ["--genome", genome_path, "--accessibility", f"x={reads_path}"]
    tfscale_cli(*COVERAGE, *inputs, "--out", "coverage")

    expected_lines = run_bedtools_genomecov(reads_path, genome_path)
    assert expected_lines
    residuals_by_contig = read_bigwig("coverage/x.accessibility.bw")
    for line in expected_lines:
        contig, start, end, depth = line.split()
        residuals_by_contig[contig][int(start) : int(end)] -= int(depth)
    assert not any(residuals.any() for residuals in residuals_by_contig.values())
