import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_forms import SAVED_FORMS
from strategies import DETERMINISTIC_SETTINGS

from tfscale.errors import InputError
from tfscale.formats.variant_lists import open_variant_list
from tfscale.genome.assembly import Assembly

ASSEMBLY = Assembly({"chr1": 5000, "chrM": 16_571})
VCF_HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
VARIANTS = [("1", 100, "A", "G"), ("1", 2000, "CT", "C"), ("1", 3000, "T", "TAA")]
# A header, which may be empty, and the template of a row.
LAYOUTS = {
    "vcf": (
        "#CHROM POS ID REF ALT QUAL FILTER INFO",
        "{chrom} {pos} rs7 {ref} {alt} 50.5 PASS AC=1",
    ),
    "vcf with a lowercase header": ("Chrom Pos ID REF ALT", "{chrom} {pos} rs7 {ref} {alt}"),
    "vcf without a header": ("", "{chrom} {pos} . {ref} {alt}"),
    "bed": ("", "{chrom} {start} {end} {ref} {alt} rs7"),
    "bed with names": ("", "{chrom} {start} {end} rs7 {ref} {alt}"),
    "bed with a header": ("chrom start end ref alt", "{chrom} {start} {end} {ref} {alt}"),
    "vcf2bed": ("", "{chrom} {start} {pos} rs7 50 {ref} {alt} PASS"),
    "annovar": ("Chr Start End Ref Alt", "{chrom} {pos} {end} {ref} {alt}"),
    "chrombpnet": ("", "{chrom} {pos} {ref} {alt} rs7"),
    "four columns": ("", "{chrom} {pos} {ref} {alt}"),
    "bim": ("", "{chrom} rs7 0.25 {pos} {alt} {ref}"),
    "plink2": ("", "{chrom} rs7 {pos} {ref} {alt}"),
    "id first": ("", "rs7 {chrom} {pos} {ref} {alt}"),
    "plink assoc": ("CHR SNP BP A1 F_A F_U A2 P", "{chrom} rs7 {pos} {alt} 0.1 0.2 {ref} NA"),
    "plink2 glm": ("#CHROM POS ID REF ALT A1 TEST", "{chrom} {pos} rs7 {ref} {alt} {ref} ADD"),
    "gwas-ssf": (
        "chromosome base_pair_location effect_allele other_allele beta ref_allele",
        "{chrom} {pos} {alt} {ref} 0.1 OA",
    ),
    "harmonized": (
        "hm_variant_id hm_chrom hm_pos hm_other_allele hm_effect_allele chromosome bp",
        "#NA {chrom} {pos} {ref} {alt} 9 7",
    ),
    "regenie": ("CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ", "{chrom} {pos} rs7 {ref} {alt} 0.1"),
    "bolt": ("SNP CHR BP GENPOS ALLELE1 ALLELE0", "rs7 {chrom} {pos} 3 {alt} {ref}"),
    "saige": ("CHR POS MarkerID Allele1 Allele2 AF_Allele2", "{chrom} {pos} rs7 {ref} {alt} 0.1"),
    "metal": ("MarkerName Allele1 Allele2 Direction", "{chrom}:{pos} {ref} {alt} +-"),
    "bqtl": ("chrom pos1 hg38_base REF ALT ALTdepth", "{chrom} {pos} N {ref} {alt} 3"),
    "pos0": ("CHR POS0 REF ALT", "{chrom} {start} {ref} {alt}"),
    "r row names": ("chr pos ref alt", "7 {chrom} {pos} {ref} {alt}"),
    "gtex ids": ("", "{chrom}_{pos}_{ref}_{alt}_b38"),
    "colon ids": ("variant", "{chrom}:{pos}:{ref}:{alt}"),
    "gnomad ids": ("", "{chrom}-{pos}-{ref}-{alt}"),
    "gtex pairs": ("gene_id variant_id slope", "ENSG1.2 {chrom}_{pos}_{ref}_{alt}_b38 0.5"),
}


def build_rows(layout_name, variants):
    header, template = LAYOUTS[layout_name]
    rows = [header.split()] if header else []
    for chrom, pos, ref, alt in variants:
        coordinates = {"pos": pos, "start": pos - 1, "end": pos - 1 + len(ref)}
        rows.append(template.format(chrom=chrom, ref=ref, alt=alt, **coordinates).split())
    return rows


def read_variants(content, format_name="", file_name="list"):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, file_name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_variant_list(str(path), ASSEMBLY, format_name) as variant_list:
            return list(variant_list)


def read_loci(content, format_name="", file_name="list"):
    variants = read_variants(content, format_name, file_name)
    return [(variant.chrom, variant.pos, variant.ref, variant.alt) for variant in variants]


@pytest.mark.parametrize("layout_name", LAYOUTS)
def test_layout_gives_same_variants_in_every_saved_form(layout_name):
    rows = build_rows(layout_name, VARIANTS)
    for form_name, encode in SAVED_FORMS.items():
        # A spreadsheet has no rows of different lengths.
        if (layout_name, form_name) != ("r row names", "xlsx"):
            assert read_loci(encode(rows)) == VARIANTS, form_name
            assert read_loci(encode([["Table S1: lead variants"], *rows])) == VARIANTS, form_name
    assert read_loci("".join(f"  {'   '.join(row)}\n" for row in rows)) == VARIANTS


@pytest.mark.parametrize(
    ("layout_name", "expected"),
    [
        ("vcf", ("", "A")),
        ("plink2 glm", ("A", "A")),
        ("gwas-ssf", ("G", "A")),
        ("bim", ("G", "")),
        ("regenie", ("G", "")),
        ("saige", ("G", "")),
        ("metal", ("A", "")),
    ],
)
def test_layout_declares_effect_and_reference_alleles(layout_name, expected):
    (variant,) = read_variants(SAVED_FORMS["tsv"](build_rows(layout_name, VARIANTS[:1])))
    assert (variant.effect_allele, variant.reference_allele) == expected


@pytest.mark.parametrize(
    ("text", "positions_by_format"),
    [
        ("1\t99\t100\tA\tG\n", {"vcf": 99, "bed": 100}),
        ("chr,start,ref,alt\n1,99,A,G\n", {"bed": 100, "annovar": 99}),
        ("NC_000001.11:99:A:G\n", {"ids": 99, "spdi": 100}),
    ],
)
def test_ambiguous_table_requires_format(text, positions_by_format):
    with pytest.raises(InputError, match=r"can be read as .* and as") as error_info:
        read_variants(text)
    for format_name, expected in positions_by_format.items():
        assert f"--variant-format {format_name}" in str(error_info.value)
        assert read_variants(text, format_name)[0].pos == expected


def test_vcf_extension_selects_among_fitting_layouts():
    assert read_loci("1\t99\t100\tA\tG\n", file_name="a.vcf") == [("1", 99, "A", "G")]


@pytest.mark.parametrize("position", [1, 7])
def test_five_columns_with_numeric_ids_are_a_vcf(position):
    text = f"1\t{position}\t100\tA\tG\n"
    assert read_loci(text) == [("1", position, "A", "G")]
    assert read_variants(text, "plink2")[0].pos == 100


@pytest.mark.parametrize(
    "text",
    [
        "1 5 . A G,T\n1 7 . A G\n1 9 . A G\n",
        "1 5 . A G\n1 5 . A T\n1 7 . A G\n1 9 a,b A G\n",
        "1 5 . A G,T . PASS AF=0.1;DP=3\n1 7 . A G . PASS AF=0.1;DP=3\n1 9 . A G . . AF=1;DP=3\n",
    ],
)
def test_space_separated_vcf_is_not_split_at_punctuation(text):
    expected = [("1", 5, "A", "G"), ("1", 5, "A", "T"), ("1", 7, "A", "G"), ("1", 9, "A", "G")]
    assert read_loci(text) == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no variant records"),
        (VCF_HEADER, "no variant records"),
        ("rs1\nrs2\n", "line 1: .*rsIDs are not looked up"),
        ("CHR SNP BP A1 BETA\n1 rs1 100 A 0.1\n", "Both alleles are required"),
        ("chr hg19 hg38 ref alt p\n1 100 300 A G 0.1\n", "line 1: the column names"),
        ("1\t1e\t.\tA\tG\n1\t5\t.\tA\tG\n", "line 1: the position is '1e'"),
        ("chr,pos,ref,alt\n1,5,A,G\n1,1.7E+07,A,G\n", r"line 3: the position is '1.7E\+07'"),
        ("chr,pos,ref,alt\n1,5,A,G,T\n", "line 2: the row has over 4"),
        ("1\t4\t5\tA\tG\tv1\n1\t9\t9\tA\tG\tv2\n1\t6\t7\tA\tG\tv3\n", "line 2: the start 9"),
        ("chr pos ref alt p\n1 5 A G 0.1\n1 9 A AT", "line 3: truncated"),
        (f"{VCF_HEADER}1\t5\t.\tA\tG\t.\t.\t.\n1\t9\t.\tA\tAT\t.\t.", "line 4: truncated"),
        (f"{VCF_HEADER}1\t5\t.\tA\n", "line 3: the row has too few columns"),
        (f"##contig=<ID=1,length=9>\n{VCF_HEADER}1\t5\t.\tA\tG\n", "different assemblies"),
    ],
)
def test_invalid_list_is_rejected_with_cause(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_variants(text)


def test_unknown_format_name_gets_suggestion():
    with pytest.raises(InputError, match="Did you mean 'plink'"):
        read_variants("1 100 A G\n", "plinc")


def test_format_applies_to_table_with_unknown_column_names():
    assert read_loci("c p a b\n1 100 A G\n", "chrombpnet") == [("1", 100, "A", "G")]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16"])
def test_vcf_with_stale_contig_header_is_read(encoding):
    header = f"##source=Müller lab\n##contig=<ID=chromosome1,length=5000>\n{VCF_HEADER}"
    content = f"{header}1\t100\t.\tA\tG,T\t.\t.\t.\n".encode(encoding)
    assert read_loci(content) == [("1", 100, "A", "G"), ("1", 100, "A", "T")]


@pytest.mark.parametrize("header", [VCF_HEADER, ""])
def test_vcf_columns_may_be_long_and_have_unmatched_quotes(header):
    record = f'1\t100\t.\tA\tG\t.\tPASS\t"{"x" * 200_000}\tGT' + "\t0|1" * 50_000
    assert read_loci(f"{header}{record}\n{record}\n") == [("1", 100, "A", "G")] * 2


def test_mismatched_mitochondrion_is_rejected_only_if_it_has_records():
    contig_lines = "##contig=<ID=1,length=5000>\n##contig=<ID=MT,length=16569>\n"
    text = f"{contig_lines}{VCF_HEADER}1\t7\t.\tA\tC\n"
    assert read_loci(text) == [("1", 7, "A", "C")]
    with pytest.raises(InputError, match="not the genome's mitochondrial sequence"):
        read_variants(text + "MT\t7\t.\tA\tC\n")


def test_rows_without_position_are_retained():
    assert [variant.pos for variant in read_variants("rs1\n1:5:A:G\nrs2\n")] == [None, 5, None]
    text = "chr pos ref alt\nNA NA A G\n1 5 A G\n"
    assert [variant.pos for variant in read_variants(text)] == [None, 5]


def test_sorted_and_concatenated_tables_lose_no_row():
    text = "1 5 A G\nchr pos ref alt\n1 6 A G\nchr pos ref alt\n1 7 A G\n"
    assert [variant.pos for variant in read_variants(text)] == [5, 6, 7]


indels = st.tuples(
    st.just("1"), st.integers(1, 4000), *[st.text("ACGT", min_size=1, max_size=4)] * 2
)
# Only an SNV's end shows whether its start is 0-based.
variant_lists = st.lists(indels, max_size=3).map(lambda rows: [VARIANTS[0]] * 4 + rows)
layout_names = st.sampled_from(sorted(LAYOUTS.keys() - {"r row names"}))
saved_forms = st.sampled_from(list(SAVED_FORMS.values()))


@DETERMINISTIC_SETTINGS
@given(layout_name=layout_names, variants=variant_lists, encode=saved_forms)
def test_variants_round_trip(layout_name, variants, encode):
    assert read_loci(encode(build_rows(layout_name, variants))) == variants


@DETERMINISTIC_SETTINGS
@given(
    layout_name=layout_names,
    encode=saved_forms,
    edits=st.lists(st.tuples(st.integers(0, 2000), st.binary(max_size=3)), max_size=4),
)
def test_mutated_list_gives_variants_or_input_error(layout_name, encode, edits):
    content = bytearray(encode(build_rows(layout_name, VARIANTS)))
    for offset, replacement in edits:
        start = offset % len(content)
        content[start : start + 1] = replacement
    try:
        assert read_variants(bytes(content))
    except InputError as error:
        assert "list" in error.source
