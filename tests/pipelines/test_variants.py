import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from helpers import (
    LEOPARD_REFERENCE_DIRECTORY,
    SHARED_DATA_DIRECTORY,
    SIMULATED_CONTIG_SIZES,
    read_bigwig,
    read_summit_positions,
    requires_real_data,
    run_tfscale,
    write_bigwig,
)

from tfscale import api
from tfscale.formats.fasta import read_fasta_blocks
from tfscale.formats.motifs import read_motifs
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.motif_names import find_motif
from tfscale.genome.sequence import encode_sequence

VCF_HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
SUBSTITUTIONS = {"A": "C", "C": "A", "G": "T", "T": "G"}


def read_genome(fasta_path):
    blocks_by_contig = {}
    for chrom, bases in read_fasta_blocks(str(fasta_path)):
        blocks_by_contig.setdefault(chrom, []).append(bases.decode().upper())
    return {chrom: "".join(blocks) for chrom, blocks in blocks_by_contig.items()}


def build_snv(genome, chrom, position):
    ref = genome[chrom][position]
    return chrom, position, ref, SUBSTITUTIONS.get(ref, "A")


def write_vcf(*records):
    """Write v.vcf from (chrom, 0-based position, REF, ALT) records."""
    lines = [
        f"{chrom}\t{position + 1}\t.\t{ref}\t{alt}\t.\t.\t.\n"
        for chrom, position, ref, alt in records
    ]
    Path("v.vcf").write_text(VCF_HEADER + "".join(lines))


def read_table(output_directory="v"):
    with open(f"{output_directory}/variants.tsv") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


def read_column(name):
    return np.array([float(row[name]) for row in read_table()])


@pytest.fixture
def score_variants(tfscale_cli, dataset_directory, trained_model):
    def run_command(*options, expected_exit_code=0):
        command = ["submit", "variants", "v.vcf", "--model", trained_model.model_directory]
        command += ["--cell", "gamma", "--out", "v", "--overwrite"]
        return tfscale_cli(*command, *options, expected_exit_code=expected_exit_code)

    return run_command


@pytest.mark.parametrize(
    ("architecture", "radius"), [("leopard", 0), ("leopard", 50), ("atlas", 50)]
)
def test_snv_scores_match_exact_predictions_of_both_genomes(
    tfscale_cli, dataset_directory, trained_model, demo_run, architecture, radius
):
    model_directory = trained_model.model_directory
    if architecture == "atlas":
        shutil.copytree(demo_run.output_directory / "study", dataset_directory, dirs_exist_ok=True)
        model_directory = demo_run.output_directory / "model"
    model_options = ["--model", model_directory, "--tf", "TFA"]

    genome = read_genome("genome.fa")
    summit = read_summit_positions("TFA.gamma.bed", "chrC")[2]
    # A summit's score can be too near 1 for any change to show, so other loci are included.
    interior_loci = [("chrC", summit), ("chrA", 9_000), ("chrA", 19_000), ("chrB", 9_000)]
    loci = [*interior_loci, ("chrA", 3), ("chrB", len(genome["chrB"]) - 1)]
    if "tiny" in genome:
        loci.append(("tiny", 350))
    snvs = [build_snv(genome, chrom, position) for chrom, position in loci]
    write_vcf(*snvs)
    options = ["--cell", "gamma", "--reach", radius, "--out", "v"]
    tfscale_cli("submit", "variants", "v.vcf", *model_options, *options)

    for chrom, position, _, alt in snvs:
        genome[chrom] = genome[chrom][:position] + alt + genome[chrom][position + 1 :]
    Path("alt.fa").write_text("".join(f">{chrom}\n{bases}\n" for chrom, bases in genome.items()))
    for fasta_path, column_name in (("genome.fa", "ref_score"), ("alt.fa", "alt_score")):
        inputs = ["--genome", fasta_path, "--accessibility", "gamma=gamma.bw", *model_options]
        tfscale_cli("submit", "predict", *inputs, "--exact", "--out", column_name)
        track = read_bigwig(f"{column_name}/TFA.gamma.bw")
        expected = [
            track[chrom][max(position - radius, 0) : position + radius + 1].max()
            for chrom, position in loci
        ]
        np.testing.assert_allclose(read_column(column_name), expected, rtol=1e-4)
    assert abs(read_column("log2_ratio")[: len(interior_loci)]).max() > 0.01


def test_indel_scores_are_independent_of_padding(score_variants):
    sequence = read_genome("genome.fa")["chrC"]
    position = read_summit_positions("TFA.gamma.bed", "chrC")[2]
    anchor = sequence[position]
    ref = sequence[position : position + 4]
    write_vcf(("chrC", position, ref, anchor), ("chrC", position, anchor, anchor + "GATTACA"))
    score_variants()
    assert (abs(read_column("difference")) > 1e-3).all()
    expected = [read_column("ref_score")[0], read_column("alt_score")[0]]

    padding = sequence[position - 2 : position]
    write_vcf(("chrC", position - 2, padding + ref, padding + anchor))
    score_variants()
    actual = [read_column("ref_score")[0], read_column("alt_score")[0]]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("position", [0, SIMULATED_CONTIG_SIZES["tiny"] - 3])
def test_indels_at_contig_ends_are_scored(score_variants, position):
    ref = read_genome("genome.fa")["tiny"][position : position + 3]
    write_vcf(("tiny", position, ref, f"{ref[0]},{ref[2]},{ref}AAAA,TTTT{ref}"))
    score_variants()
    assert len(read_table()) == 4
    assert (read_column("alt_score") > 0).all()


def test_unscorable_alleles_are_reported_with_status(score_variants):
    ref = read_genome("genome.fa")["chrB"][5000]
    first_alt, second_alt, third_alt = sorted(set("ACGT") - {ref})
    write_vcf(
        ("B", 5000, ref.lower(), f"{first_alt},{second_alt},*"),
        ("chrB", 5000, first_alt, second_alt),
        ("chrB", 5000, third_alt, ref),
        ("chrB", 5000, ref, "<DEL>"),
        ("chrB", 5000, ref, ref + "AC" * 30),
        ("chrB", 90_000, "A", "C"),
        ("=cmd", 5, "A", "C"),
    )
    assert "1 of 9 alleles are not scored: REF is not the genome's" in score_variants().err
    expected_statuses = [
        "scored",
        "scored",
        "A, C, G",
        "REF is not",
        "scored",
        "A, C, G",
        "50 bases",
        "outside",
        "lacks",
    ]
    rows = read_table()
    for row, expected_status in zip(rows, expected_statuses, strict=True):
        assert expected_status in row["status"]
        assert bool(row["difference"]) == (expected_status == "scored")
    assert [row["alt"] for row in rows[:3]] == [first_alt, second_alt, "*"]
    assert rows[-1]["chrom"] == "'=cmd"

    score_variants("--format", "parquet")
    parquet_rows = pyarrow.parquet.read_table("v/variants.parquet").to_pylist()
    assert parquet_rows[0]["alt_score"] == pytest.approx(float(rows[0]["alt_score"]), rel=1e-5)
    assert parquet_rows[-1]["chrom"] == "=cmd"
    assert parquet_rows[-1]["difference"] is None


def test_contig_without_accessibility_is_not_scored(score_variants):
    write_bigwig("gamma.bw", {"chrA": read_bigwig("gamma.bw")["chrA"]})
    genome = read_genome("genome.fa")
    write_vcf(build_snv(genome, "chrA", 5000), build_snv(genome, "chrB", 5000))
    assert "1 rows of gamma are not scored" in score_variants().err
    assert [bool(row["difference"]) for row in read_table()] == [True, False]
    assert json.loads(Path("v/variants.json").read_text())["counts"]["scored"] == 1


def test_mismatched_truncated_or_empty_vcf_is_rejected(score_variants):
    write_vcf(*(("chrB", position, "A", "C") for position in range(5000, 5100)))
    assert "for another assembly" in score_variants(expected_exit_code=2).err
    for text, expected_message in (
        (f"##contig=<ID=chrB,length=5>\n{VCF_HEADER}chrB\t1\t.\tA\tC\n", "different assemblies"),
        (f"{VCF_HEADER}chrB\t1\t.\tA", "line 3"),
        (VCF_HEADER, "no variant"),
    ):
        Path("v.vcf").write_text(text)
        assert expected_message in score_variants(expected_exit_code=2).err
    assert not Path("v").exists()


@pytest.mark.ray
def test_ray_actors_write_same_table_as_single_process(
    score_variants, trained_model, dataset_directory
):
    genome = read_genome("genome.fa")
    positions = np.random.default_rng(0).integers(SIMULATED_CONTIG_SIZES["chrB"], size=600).tolist()
    write_vcf(*(build_snv(genome, "chrB", position) for position in positions))
    score_variants()
    command = ["submit", "variants", "v.vcf", "--model", trained_model.model_directory]
    run_tfscale(*command, "--cell", "gamma", "--workers", 2, "--out", "ray", cwd=dataset_directory)
    expected = read_table()
    assert read_table("ray") == expected
    assert [int(row["pos"]) - 1 for row in expected] == positions


@requires_real_data
@pytest.mark.slow
def test_ctcf_score_drops_for_mutated_motif_but_not_for_nearby_indel(
    tfscale_cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    weights_path = LEOPARD_REFERENCE_DIRECTORY / "weights.h5"
    tfscale_cli("import", "leopard", weights_path, "--tf", "CTCF", "--out", "m")
    model = api.load_model("m")
    project = api.Project(LEOPARD_REFERENCE_DIRECTORY / "tfscale.yaml")
    sequence = read_genome(LEOPARD_REFERENCE_DIRECTORY / "slice.fa")["slice"]
    database_path = SHARED_DATA_DIRECTORY / "motifs" / "JASPAR2024_CORE_vertebrates.jaspar"
    motif = find_motif(read_motifs(str(database_path)), "CTCF", "")
    is_match = motif.compute_significance(encode_sequence(sequence.encode()), 1e-5) > 0
    track = model.predict(project, "slice").values[0, 0]
    matches = IntervalSet.from_mask(is_match)
    bound_matches = [(start, end) for start, end in matches if track[start:end].max() > 0.15][:8]
    assert len(bound_matches) >= 3

    motif_mutations = []
    nearby_deletions = []
    for start, end in bound_matches:
        ref = sequence[start:end]
        motif_mutations.append(("slice", start, ref, "".join(map(SUBSTITUTIONS.get, ref))))
        anchor = start - 41
        nearby_deletions.append(("slice", anchor, sequence[anchor : anchor + 2], sequence[anchor]))
    write_vcf(*motif_mutations, *nearby_deletions)
    project.variants(model, "v.vcf", out="v")
    mutation_effects, deletion_effects = read_column("difference").reshape(2, -1)
    assert mutation_effects.max() < 0
    assert mutation_effects.min() < -0.1
    assert abs(deletion_effects).max() < 0.02


@requires_real_data
def test_signal_model_variant_scores_match_its_tracks(tfscale_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights_path = SHARED_DATA_DIRECTORY / "reference/gnet/CTCF.GM12878.pth"
    tfscale_cli("import", "gnet", weights_path, "--tf", "X", "--out", "m")
    model = api.load_model("m")
    fasta_path = LEOPARD_REFERENCE_DIRECTORY / "slice.fa"
    project = api.Project(genome=fasta_path)
    genome = read_genome(fasta_path)
    positions = [646_412, 300_123, 20]
    snvs = [build_snv(genome, "slice", position) for position in positions]
    deletion = ("slice", 646_350, genome["slice"][646_350:646_352], genome["slice"][646_350])
    write_vcf(*snvs, deletion)
    project.variants(model, "v.vcf", out="v")

    regions = [f"slice:{max(position - 49, 1)}-{position + 51}" for position in positions]
    expected = [model.predict(project, region, exact=True).values.max() for region in regions]
    ref_scores = read_column("ref_score")
    np.testing.assert_allclose(ref_scores[:3], expected, rtol=1e-4)
    assert abs(read_column("difference")[3]) < 0.05 * ref_scores[3]
