import csv
import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import GOLDEN_DIRECTORY, read_bigwig, write_bigwig

from tfscale.genome.assembly import Assembly
from tfscale.genome.sequence import encode_sequence
from tfscale.pipelines.variants.alleles import AlleleStore
from tfscale.store.tracks import StoredTrack

FASTA_TEXT = gzip.decompress((GOLDEN_DIRECTORY / "study/genome.fa.gz").read_bytes()).decode()
SEQUENCE = "".join(FASTA_TEXT.split(">chrC")[1].splitlines()[1:]).upper()
TRANSITIONS = str.maketrans("ACGT", "GTAC")
COMPLEMENTS = str.maketrans("ACGT", "TGCA")
# (1-based position, the genome's allele, the other allele).
SNVS = [
    (position, SEQUENCE[position - 1], SEQUENCE[position - 1].translate(TRANSITIONS))
    for position in range(2000, 8000, 200)
]
DELETION = (9000, SEQUENCE[8999:9002], SEQUENCE[8999])
VCF_ROW = "chrC\t{pos}\t.\t{ref}\t{alt}\n"
SSF_HEADER = "chromosome\tbase_pair_location\teffect_allele\tother_allele\n"
SSF_ROW = "C\t{pos}\t{alt}\t{ref}\n"


def format_rows(template, variants):
    return "".join(
        template.format(pos=pos, start=pos - 1, ref=ref, alt=alt) for pos, ref, alt in variants
    )


def swap_alleles(variants):
    return [(pos, alt, ref) for pos, ref, alt in variants]


def select_columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


@pytest.fixture
def run_variants(tfscale_cli, golden_dataset_directory):
    def run_command(text, *options, expected_exit_code=0):
        Path("list.txt").write_text(text)
        command = ["submit", "variants", "list.txt", "--model", "model", "--tf", "TFA"]
        command += ["--cell", "gamma", "--out", "v", "--overwrite", *options]
        return tfscale_cli(*command, expected_exit_code=expected_exit_code).err

    return run_command


@pytest.fixture
def score_rows(run_variants):
    def read_rows(text, *options):
        run_variants(text, *options)
        with open("v/variants.tsv") as stream:
            return list(csv.DictReader(stream, delimiter="\t"))

    return read_rows


def test_layouts_and_allele_orders_give_scores_of_vcf(score_rows):
    names = ("pos", "ref", "alt", "ref_score", "alt_score", "difference", "status")
    expected = select_columns(score_rows(format_rows(VCF_ROW, SNVS)), *names)
    assert any(float(row[5]) for row in expected)
    mixed_snvs = swap_alleles(SNVS[:10]) + SNVS[10:]
    for text in (
        format_rows("chrC\t{start}\t{pos}\t{ref}\t{alt}\trs1\n", SNVS),
        format_rows("chrC\t{pos}\t{ref}\t{alt}\trs1\n", SNVS),
        format_rows("C\trs1\t0\t{pos}\t{alt}\t{ref}\n", mixed_snvs),
        format_rows(VCF_ROW, mixed_snvs),
        SSF_HEADER + format_rows(SSF_ROW, mixed_snvs),
    ):
        rows = score_rows(text)
        assert select_columns(rows, *names) == expected

    assert [row["orientation"] for row in rows] == ["swapped"] * 10 + ["as given"] * 20
    assert [row["effect_allele"] for row in rows] == [alt for _, _, alt in mixed_snvs]
    summary = json.loads(Path("v/variants.json").read_text())
    assert summary["orientations"] == {"swapped": 10, "as given": 20}


def test_summary_is_reported_for_cached_alleles(run_variants, tfscale_cli):
    run_variants(format_rows(VCF_ROW, [*swap_alleles(SNVS[:2]), *SNVS[2:], (5, "A", "<DEL>")]))
    tfscale_cli("submit", "variants", "list.txt", "--model", "model", "--out", "again")
    inputs = dict(json.loads(Path("again/run.json").read_text())["inputs"])
    assert inputs[str(Path("list.txt").resolve())] == (
        "VCF (CHROM, 1-based POS, ID, REF, ALT); 30 of 31 alleles used, oriented to the genome "
        "(as given: 28; swapped: 2); 1 not scored: an allele is not of A, C, G and T"
    )


def test_format_option_settles_ambiguous_table(run_variants, score_rows):
    text = format_rows("chrC\t{start}\t{pos}\t{ref}\t{alt}\n", SNVS)
    assert "--variant-format bed" in run_variants(text, expected_exit_code=2)
    rows = score_rows(text, "--variant-format", "BED")
    assert [int(row["pos"]) for row in rows] == [pos for pos, _, _ in SNVS]
    assert "off by one" in run_variants(text, "--variant-format", "vcf", expected_exit_code=2)


def test_indel_that_matches_with_both_alleles_is_oriented_only_by_evidence(score_rows):
    def read_last_row(header, template, variants):
        rows = score_rows(header + format_rows(template, variants))
        return select_columns(rows, "ref", "status", "orientation")[-1]

    _, ref, anchor = DELETION
    mixed_snvs = swap_alleles(SNVS[:10]) + SNVS[10:]
    assert read_last_row("", VCF_ROW, [*SNVS, DELETION]) == (ref, "scored", "as given")
    expected = (ref, "scored", "as given, both alleles match")
    assert read_last_row("", VCF_ROW, [*mixed_snvs, DELETION]) == expected
    assert read_last_row(SSF_HEADER, SSF_ROW, [*SNVS, DELETION]) == expected
    expected = (ref, "scored", "swapped, both alleles match")
    assert read_last_row(SSF_HEADER, SSF_ROW, swap_alleles([*SNVS, DELETION])) == expected
    expected = (ref, "either allele of the indel may be the genome's", "")
    assert read_last_row(SSF_HEADER, SSF_ROW, [*mixed_snvs, DELETION]) == expected

    insertion = (9000, anchor + ref[1:].translate(COMPLEMENTS), anchor)
    assert read_last_row(SSF_HEADER, SSF_ROW, [insertion]) == (anchor, "scored", "swapped")
    assert read_last_row("", VCF_ROW, [*mixed_snvs, insertion]) == (anchor, "scored", "swapped")
    assert read_last_row("", VCF_ROW, [*SNVS, insertion])[1] == "REF is not the genome's"


def test_unanchored_deletion_has_scores_of_anchored_deletion(score_rows):
    variants = [DELETION, (9001, DELETION[1][1:], "-"), (9001, "-", "GG")]
    anchored, unanchored, insertion = score_rows(format_rows(VCF_ROW, variants))
    assert unanchored["alt_score"] == anchored["alt_score"] != ""
    assert insertion["status"] == "the indel has no anchor base"


def test_strand_is_never_flipped_and_palindromes_are_marked(score_rows):
    pos, ref, alt = SNVS[0]
    flipped = (pos, ref.translate(COMPLEMENTS), alt.translate(COMPLEMENTS))
    palindrome = (pos, ref.translate(COMPLEMENTS), ref)
    rows = score_rows(SSF_HEADER + format_rows(SSF_ROW, [flipped, palindrome, *SNVS]))
    assert select_columns(rows[:2], "status", "orientation") == [
        ("REF is not the genome's", ""),
        ("scored", "swapped, palindromic"),
    ]
    assert "mixes strands" in Path("v/run.json").read_text()


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (format_rows(VCF_ROW, [(pos + 1, *alleles) for pos, *alleles in SNVS[:8]]), "add -1"),
        (format_rows(VCF_ROW, [(pos + 77, *alleles) for pos, *alleles in SNVS]), "another assem"),
        (format_rows(VCF_ROW, SNVS) + "Chr_two\t5\t.\tA\tG\n" * 30, "30 of 60 alleles are on"),
        ("chrC\t5\t.\tA\t<DEL>\n", "no variant can be scored"),
    ],
    ids=["off by one", "other assembly", "unknown names", "nothing scorable"],
)
def test_list_that_does_not_fit_genome_is_rejected(run_variants, text, expected_message):
    assert expected_message in run_variants(text, expected_exit_code=2)
    assert not Path("v/variants.tsv").exists()


def test_list_without_accessibility_on_any_variant_is_rejected(run_variants):
    write_bigwig("gamma.bw", {"chrA": read_bigwig("gamma.bw")["chrA"]})
    message = run_variants(format_rows(VCF_ROW, SNVS), expected_exit_code=2)
    assert "no accessibility on the chromosome: 30" in message


def test_plink_code_23_is_human_x(tmp_path):
    assembly = Assembly({"chr22": 10, "chrX": 10})
    track = StoredTrack(str(tmp_path / "sequence"), assembly.length)
    track.write_shard(0, np.repeat(encode_sequence(b"A"), assembly.length))
    (tmp_path / "a.bim").write_text("23 rs1 0 5 G A\n")
    store = AlleleStore(str(tmp_path / "alleles"))
    store.write(str(tmp_path / "a.bim"), "", assembly, track)
    (allele,) = store.read_batch(0)
    assert allele.variant == (assembly.offsets["chrX"] + 4, 1, "G")
