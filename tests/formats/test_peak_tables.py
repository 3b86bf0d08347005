"""Each tool's peak table gives the same peaks, however it is saved, or is refused with a cause."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_forms import SAVED_FORMS, encode_text
from strategies import DETERMINISTIC_SETTINGS

from tfscale.errors import EmptyFileError, InputError
from tfscale.formats.bed import read_bed
from tfscale.formats.peaks import read_peaks
from tfscale.genome.assembly import Assembly

ASSEMBLY = Assembly({"chr1": 100_000, "chr2": 10_000})
# Contig, 0-based start, end and summit.
PEAKS = [("chr1", start, start + 400, start + 50) for start in range(1000, 33_000, 2000)]
PEAKS += [("chr2", 1000, 1400, 1050), ("chr2", 3000, 3400, 3050)]
NARROWPEAK = "{chrom}|{start}|{end}|p{index}|544|.|3.5|-1|4.2|{offset}"
NINE_NAMES = "chr|start|end|name|score|strand|fold|p|q"
GRANGES = "{chrom}|{start1}|{end}|{width}|*"
GRANGES_HEADER = "seqnames|start|end|width|strand"
HOMER = "{chrom}-{index}|{chrom}|{start1}|{end}|+|55.5"
MACS = "{chrom}|{start1}|{end}|{width}|{summit1}|20|9.5|4.2|7.1|p{index}"

# The header, the template of a row, the start of the summary, and whether there are summits.
LAYOUTS = {
    "BED3": ("", "{chrom}|{start}|{end}", "BED (0-based)", False),
    "numbered peaks": ("", "{chrom}|{start}|{end}|{index}", "BED (0-based)", False),
    "BED header": ("chrom|start|end", "{chrom}|{start}|{end}", "table with a header (0", False),
    "pandas": ("|0|1|2", "{index}|" + NARROWPEAK, "narrowPeak", True),
    "narrowPeak": ("", NARROWPEAK, "narrowPeak (0-based)", True),
    "extra column": ("", NARROWPEAK + "|GENE", "narrowPeak", True),
    "decimal commas": ("", NARROWPEAK.replace("3.5", "3,5"), "narrowPeak", True),
    "Latin-1": ("", NARROWPEAK.replace("|p{", "|µ{"), "narrowPeak", True),
    "IDR": ("", NARROWPEAK + "|2.5|2.7" + "|{start}|{end}|25.1|7" * 2, "narrowPeak", True),
    "Genrich": ("", "{chrom}|{start}|{end}|peak_0|1000|.|812.5|6.5|-1|{offset}", "narrow", True),
    "UCSC": (
        "#bin|chrom|chromStart|chromEnd|name|score|strand|signalValue|pValue|qValue|peak",
        "585|" + NARROWPEAK,
        "table with a header (0",
        True,
    ),
    "broadPeak": ("", "{chrom}|{start}|{end}|p|50|.|3.5|6.1|4.2", "broadPeak", False),
    "count": ("", "{chrom}|{start}|{end}|p|50|.|3.5|6.1|4.2|2", "BED", False),
    "float": ("", "{chrom}|{start}|{end}|p|8.5|+|{chrom}|950|1450|1.25", "BED", False),
    "gappedPeak": (
        "",
        "{chrom}|{start}|{end}|p|9|.|0|0|0|3|1,9,1|0,20,39|3.5|6.1|4.2",
        "gappedPeak",
        False,
    ),
    "BED9": ("", "{chrom}|{start}|{end}|p|9|+|{start}|{end}|255,0,0", "BED", False),
    "ReMap": ("", "{chrom}|{start}|{end}|p|12.5|.|{summit}|{summit1}|10,20,30", "ReMap", True),
    "SEACR": ("", "{chrom}|{start}|{end}|812.5|6.5|{chrom}:{summit}-{summit1}", "SEACR", True),
    "MACS 1.4": (
        "chr|start|end|length|summit|tags|-10*log10(pvalue)|fold_enrichment|FDR(%)",
        "{chrom}|{start1}|{end}|{width}|{offset1}|40|95.5|12.2|0.5",
        "MACS 1.4 table (1-based)",
        True,
    ),
    "MACS": (
        "chr|start|end|length|abs_summit|pileup|-log10(pvalue)|fold_enrichment|-log10(qvalue)|name",
        MACS,
        "MACS table (1-based)",
        True,
    ),
    "MACS without header": ("", MACS.replace("|20|", "|20.5|"), "MACS table", True),
    "GRanges": (GRANGES_HEADER, GRANGES, "GRanges table (1-based)", False),
    "GRanges without header": ("", GRANGES, "GRanges table (1-based)", False),
    "write.csv": ("|" + GRANGES_HEADER, "{index}|" + GRANGES, "GRanges", False),
    "write.table": (
        GRANGES_HEADER + "|signalValue|peak",
        "{index}|" + GRANGES + "|3.5|{offset}",
        "GRanges",
        True,
    ),
    "peak number": (GRANGES_HEADER + "|peak", GRANGES + "|{index}", "GRanges", False),
    "ChIPseeker": (
        GRANGES_HEADER + "|V4|V10|annotation|geneChr|geneStart|geneEnd|geneLength",
        GRANGES + "|p|{offset}|Promoter (<=1kb)|1|500|900|401",
        "GRanges",
        True,
    ),
    "ArchR": ("seqnames|idx|start|end|FDR", "{chrom}|{index}|{start1}|{end}|0.1", "GRanges", False),
    "DiffBind": (GRANGES_HEADER + "|Conc|Fold", GRANGES + "|5.5|2", "GRanges", False),
    "TOBIAS": (
        "TFBS_chr|TFBS_start|TFBS_end|TFBS_name|peak_chr|peak_start|peak_end",
        "{chrom}|{start}|{end}|CTCF|{chrom}|500|9000",
        "table with a header (0",
        False,
    ),
    "summit with another name": (NINE_NAMES + "|peakCenter", NARROWPEAK, "table", True),
    "named count": (NINE_NAMES + "|reads", NARROWPEAK, "table", False),
    "missing statistics": ("", NARROWPEAK.replace(".|3.5|-1", "0|3.5|N/A"), "narrowPeak", True),
    "1-based length": ("chr|start|end|length", "{chrom}|{start1}|{end}|{width}", "table", False),
    "0-based width": ("seqnames|start|end|width", "{chrom}|{start}|{end}|{width}", "GRan", False),
    "summit position": ("chr|start|end|summit", "{chrom}|{start}|{end}|{summit}", "table", True),
    "reordered": ("End|Summit|Chr|Start", "{end}|{offset}|{chrom}|{start}", "table", True),
    "findPeaks": ("#PeakID|chr|start|end|strand|Normalized Tag Count", HOMER, "HOMER", False),
    "annotatePeaks": (
        "PeakID (cmd=annotatePeaks.pl a.bed hg38)|Chr|Start|End|Strand|Peak Score",
        HOMER,
        "HOMER table (1-based)",
        False,
    ),
    "SAF": ("GeneID|Chr|Start|End|Strand", "p{index}|{chrom}|{start1}|{end}|.", "SAF", False),
    "SAF without header": ("", "p{index}|{chrom}|{start1}|{end}|.", "SAF (1-based)", False),
    "GFF": ("##gff-version 3", "{chrom}|x|peak|{start1}|{end}|0|.|.|ID=p", "GFF", False),
}


def build_rows(template, header="", peaks=PEAKS):
    rows = [header.split("|")] if header else []
    for index, (chrom, start, end, summit) in enumerate(peaks, 1):
        fields = {"start": start, "summit": summit, "offset": summit - start}
        fields |= {f"{name}1": value + 1 for name, value in fields.items()}
        line = template.format(chrom=chrom, end=end, width=end - start, index=index, **fields)
        rows.append(line.split("|"))
    return rows


def build_text(template, header="", peaks=PEAKS):
    return encode_text(build_rows(template, header, peaks)).decode()


def read_content(content, assembly=ASSEMBLY, reader=read_peaks, **options):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "peaks.txt")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return reader(str(path), assembly, **options)


def list_peaks(peaks, assembly=ASSEMBLY):
    contig_ids, offsets = assembly.locate_contigs(peaks.starts)
    names = [assembly.names[contig_id] for contig_id in contig_ids]
    positions = [(array - offsets).tolist() for array in (peaks.starts, peaks.ends, peaks.summits)]
    return list(zip(names, *positions, strict=True))


def replace_summits_with_midpoints(peaks):
    return [(chrom, start, end, (start + end) // 2) for chrom, start, end, _ in peaks]


MIDPOINT_PEAKS = replace_summits_with_midpoints(PEAKS)


@pytest.mark.parametrize("layout_name", LAYOUTS)
def test_layout_gives_the_same_peaks_in_every_saved_form(layout_name):
    header, template, title, has_summits = LAYOUTS[layout_name]
    rows = build_rows(template, header)
    for form_name, encode in SAVED_FORMS.items():
        peaks = read_content(encode(rows))
        assert list_peaks(peaks) == (PEAKS if has_summits else MIDPOINT_PEAKS), form_name
        assert peaks.summary.startswith(title), form_name

    summary = read_content(encode_text(rows), peak_width=20).summary
    assert f"18 peaks; {'summits' if has_summits else 'midpoints'} are used" in summary


@DETERMINISTIC_SETTINGS
@given(
    layout_name=st.sampled_from(sorted(LAYOUTS)),
    form_name=st.sampled_from(sorted(SAVED_FORMS)),
    sizes=st.lists(st.tuples(st.integers(100, 900), st.integers(30, 70)), min_size=10, max_size=30),
    title=st.sampled_from([[], [["Table S2: CTCF peaks"]], [["# exported 2024-10-15"]]]),
)
def test_random_peaks_survive_a_round_trip(layout_name, form_name, sizes, title):
    header, template, _, has_summits = LAYOUTS[layout_name]
    peaks = []
    for index, (width, summit_percent) in enumerate(sizes, 1):
        start = 1000 * index
        peaks.append(("chr1", start, start + width, start + width * summit_percent // 100))
    content = SAVED_FORMS[form_name](title + build_rows(template, header, peaks))
    expected = peaks if has_summits else replace_summits_with_midpoints(peaks)
    assert list_peaks(read_content(content)) == expected


@settings(DETERMINISTIC_SETTINGS, max_examples=300)
@given(
    layout_name=st.sampled_from(sorted(LAYOUTS)),
    edits=st.lists(
        st.tuples(
            st.integers(0, 250),
            st.integers(0, 12),
            st.sampled_from([b"", b"\t", b"\n", b"#", b'"', b"-", b" ", b"9" * 25, b"\xff", b"\0"]),
        ),
        max_size=4,
    ),
    format_name=st.sampled_from(["", "", "bed", "macs", "gem", "granges", "bedgraph", "dream"]),
)
def test_mutated_table_gives_valid_peaks_or_an_input_error(layout_name, edits, format_name):
    header, template, _, _ = LAYOUTS[layout_name]
    content = bytearray(build_text(template, header, PEAKS[:3]).encode())
    for offset, length, replacement in edits:
        content[offset : offset + length] = replacement
    try:
        peaks = read_content(bytes(content), peak_width=20, format_name=format_name)
    except InputError as error:
        assert "peaks.txt" in error.source
    else:
        assert not peaks.intervals - ASSEMBLY.get_genome_intervals()


def test_summary_states_what_is_available_without_a_width():
    summary = read_content(build_text(NARROWPEAK) + "chr1\t5\t9\tp\t0\t.\t1\t1\t1\t-1\n").summary
    assert summary == (
        "narrowPeak (0-based); 19 peaks; whole peaks are used (labels.width would use 18 summits "
        "and 1 midpoint)"
    )


@pytest.mark.parametrize(
    "offsets", [[395, 398, 390], [50, 51, 52], [5] * 12 + [200] * 6], ids=["end", "steps", "start"]
)
def test_unusual_summits_are_not_taken_for_counts(offsets):
    expected = [
        (chrom, start, end, start + offset)
        for (chrom, start, end, _), offset in zip(PEAKS, offsets, strict=False)
    ]
    assert list_peaks(read_content(build_text(NARROWPEAK, peaks=expected))) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("chr1\t100\t101\t1\nchr1\t200\t201\t2\n", [(100, 101), (200, 201)]),
        ("chr1\t10\t20\t1\nchr1\t20\t30\t2\nchr1\t30\t40\t3\n", [(10, 20), (20, 30), (30, 40)]),
        ("chr1\t10\t20\t5.5\nchr1\t20\t30\t2.1\n", [(10, 20), (20, 30)]),
        ("chr1\t10\t20\t-1\nchr1\t50\t60\t-1\n", [(10, 20), (50, 60)]),
        ("chr1\t0\t20\t0\nchr1\t20\t30\t1\n", [(20, 30)]),
        ("chr1\t0\t500\t1000\t+\n", [(0, 500)]),
        ("chr1\t10\t500\t7\t.\n", [(10, 500)]),
        ('chr1\t10\t20\t"High" signal\n', [(10, 20)]),
    ],
    ids=["events", "numbers", "scores", "no score", "bedGraph", "start 0", "start 10", "quote"],
)
def test_small_bed_file_needs_no_format(content, expected):
    assert [peak[1:3] for peak in list_peaks(read_content(content))] == expected


def test_macs_summits_are_single_base_summits():
    peaks = read_content(build_text("{chrom}|{summit}|{summit1}|p|21.4"), peak_width=20)
    assert list_peaks(peaks)[0] == ("chr1", 1040, 1060, 1050)
    assert "summits are used" in peaks.summary


@pytest.mark.parametrize(
    ("content", "expected_message", "expected_by_format"),
    [
        (
            "chr1\t100\t500\tp\t50\t.\t3.5\t6.1\t4.2\t2\n",
            "both narrowPeak.* and BED",
            {"narrowPeak": [102], "bed": [300]},
        ),
        (
            "a\tchr1\t101\t500\n",
            "both BED.* and SAF",
            {"bed": [300], "saf": [300], "homer": [300]},
        ),
        (
            "chr1\t100\t200\t0\nchr1\t300\t400\t1\n",
            "both bedGraph.* and BED",
            {"bedGraph": [350], "bed": [150, 350]},
        ),
        ("chr1:101-501\n", "0-based.*1-based", {"bed": [301], "one_based": [300]}),
        (
            "p_val\tgene\nchr1-101-501\t0.01\tA\n",
            "0-based.*1-based",
            {"bed": [301], "one_based": [300]},
        ),
        (
            "Chr,Start,End,Conc\nchr1,101,501,5.5\n",
            "DiffBind.*0-based.*1-based",
            {"bed": [301], "one_based": [300]},
        ),
        (
            build_text(NARROWPEAK, NINE_NAMES + "|extra", PEAKS[:1]),
            "both narrowPeak.*'extra'.* and BED",
            {"narrowpeak": [1050], "bed": [1200]},
        ),
        (
            build_text(NARROWPEAK, peaks=PEAKS[:2]) + "chr1\t0\t100\tp\t0\t.\t1\t1\t1\t150\n",
            "line 3.*offset 150.*write bed",
            {"bed": [1200, 3200, 50]},
        ),
    ],
    ids=[
        "count",
        "identifier",
        "bedGraph",
        "region",
        "Signac",
        "DiffBind",
        "name",
        "summit outside",
    ],
)
def test_ambiguous_table_is_refused_until_a_format_is_named(
    content, expected_message, expected_by_format
):
    with pytest.raises(InputError, match=expected_message):
        read_content(content, peak_width=20)
    for format_name, expected in expected_by_format.items():
        peaks = read_content(content, peak_width=20, format_name=format_name)
        assert [summit for *_, summit in list_peaks(peaks)] == expected


@pytest.mark.parametrize(("format_name", "expected_start"), [("bed", 101), ("one_based", 100)])
@pytest.mark.parametrize(
    "content",
    ["chr1\t101\t500\n", "a\tchr1\t101\t500\n", "chr,start,end\n1,101,500\n", "1-101-500"],
)
def test_format_sets_the_coordinate_convention(content, format_name, expected_start):
    peaks = read_content(content, format_name=format_name)
    assert list_peaks(peaks) == [("chr1", expected_start, 500, 300)]


@pytest.mark.parametrize(
    ("format_name", "expected_message"),
    [
        ("narowpeak", "Did you mean 'narrowpeak'"),
        ("narrowpeak", "line 1.*3 of 10 columns"),
        ("bigwig", "does not have the format bigwig"),
        ("bedgraph", "not a bedGraph"),
    ],
)
def test_wrong_format_is_refused(format_name, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_content("chr1\t5\t9\n", format_name=format_name)


@pytest.mark.parametrize(
    ("content", "expected_note"),
    [
        ("Table 2\n" + build_text(NARROWPEAK) + "Total\t18\n", "2 rows of text"),
        (build_text(NARROWPEAK) + "Source: our own data", "1 row of text"),
        ("#chr1\t5\t9\tp\t0\t.\t1\t1\t1\t2\n" + build_text(NARROWPEAK), "1 row commented out"),
        (build_text(NARROWPEAK).rstrip(), "1 row with no final newline"),
        (build_text("#{index}|" + NARROWPEAK), "18 rows with an identifier that starts with #"),
        (build_text(NARROWPEAK + "|1,2").replace("\t", " "), "18 peaks"),
        ("# chrom start end\n" + build_text(NARROWPEAK).replace("\t", " "), "18 peaks"),
        (
            "".join(
                build_text(MACS, LAYOUTS["MACS"][0], peaks) for peaks in (PEAKS[:9], PEAKS[9:])
            ),
            "18 peaks",
        ),
    ],
    ids=["title", "footer", "comment", "no newline", "# data", "spaces", "# header", "cat"],
)
def test_irregular_rows_are_counted_and_no_peak_is_lost(content, expected_note):
    peaks = read_content(content)
    assert list_peaks(peaks) == PEAKS
    assert expected_note in peaks.summary


def test_region_with_thousands_separators_is_one_value():
    peaks = read_content("chr1:1,001-1,400\nchr1:3,001-3,400\n")
    assert list_peaks(peaks) == MIDPOINT_PEAKS[:2]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (build_text(NARROWPEAK) + "ch", "line 19.*truncated"),
        (build_text(NARROWPEAK) + "chr1\t5000\t5400\tp", "line 19.*truncated"),
        (build_text(HOMER) + "chr1-19", "line 19.*truncated"),
        ("chr1\t5\t9\nsecond replicate\nchr1\t5\t9\n", "line 2: 'second replicate' is not"),
        ("chr1\t5\t9\nchr1\tNA\tNA\n", "line 2: the start is 'NA'"),
        ("chr1\t1000 1400\n", "line 1: the start is '1000 1400'"),
        ("gene\tscore\nA\t1\n", "line 1: 'gene score' is not"),
        (f"chr1\t5\t{'9' * 30}\n", "line 1.*64 bits"),
        ("chr\tstart\tend\nchr1\t5\t9\nchr\tend\tstart\nchr1\t9\t5\n", "line 3.*header differs"),
        ("a\tchr1-5-9\tchr1-7-20\n", "columns 2, 3 all contain regions"),
        (",start,end\n1,5,9\n2,7,20\n", "line 1.*no chromosome column"),
        ("chr2\t9800\t12000\n", "line 1.*another assembly"),
    ],
)
def test_malformed_table_reports_line_and_reason(content, expected_message):
    with pytest.raises(InputError, match=expected_message) as error_info:
        read_content(content)
    assert not isinstance(error_info.value, EmptyFileError)


def test_overhanging_peaks_are_clipped_and_counted():
    peaks = read_content("chr2\t9800\t10021\nchr2\t-20\t100\nchrUn\t1\t2\n", reader=read_bed)
    assert list_peaks(peaks) == [("chr2", 9800, 10_000, 9910), ("chr2", 0, 100, 40)]
    assert peaks.summary == (
        "BED (0-based); 2 intervals; 2 intervals clipped to the chromosome; "
        "1 interval on unknown chromosomes, skipped"
    )


def test_upper_case_and_zero_padded_names_match():
    assembly = Assembly({"Chr1": 1000, "Chr10": 1000})
    peaks = read_content("chr01\t10\t20\nCHR10\t30\t40\n", assembly)
    assert list_peaks(peaks, assembly) == [("Chr1", 10, 20, 15), ("Chr10", 30, 40, 35)]


def test_many_unknown_contigs_are_an_error_and_a_tiny_outside_file_is_empty():
    unknown_rows = "scaffold\t5\t9\n" * 20
    with pytest.raises(InputError, match="20 of 38 intervals are on chromosomes"):
        read_content(build_text("{chrom}|{start}|{end}") + unknown_rows)
    with pytest.raises(EmptyFileError):
        read_content(unknown_rows)
    with pytest.raises(InputError, match="no chromosome name in common") as error_info:
        read_content(unknown_rows * 2)
    assert not isinstance(error_info.value, EmptyFileError)
