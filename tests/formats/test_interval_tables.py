"""Text files of fragments, reads and coverage: their layouts, their values and their errors."""

import json
import tempfile
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_forms import SAVED_FORMS, encode_text
from strategies import DETERMINISTIC_SETTINGS

from tfscale.errors import InputError
from tfscale.formats import interval_tables
from tfscale.formats.interval_table_layout import detect_interval_table_layout
from tfscale.formats.interval_tables import read_interval_table

BARCODE = "ACGTACGTACGTACGT-1"
SHARE_BARCODE = "R1.03,R2.03,R3.01,P1.05"
FRAGMENTS = [("chr1", 100 * index, 100 * index + 40 + 17 * index) for index in range(20)]
READS = [("chr1", 100 * index, 100 * index + 50) for index in range(20)]
INSERTIONS = [("chr1", 100 * index, 100 * index + 1) for index in range(20)]
BEDGRAPH = "chr1\t0\t5\t1.5\nchr1\t5\t9\t2\nchr1\t9\t12\t0\n"


def append_columns(intervals, *values):
    return [(*interval, *values) for interval in intervals]


def read_rows(path, layout):
    """Return (contig, start, end, strand, value, barcode, line) rows, and the dropped counts."""
    rows = []
    dropped_counts = Counter()
    for batch in read_interval_table(str(path), layout, include_barcodes=True):
        missing = [None] * len(batch.starts)
        contigs = [batch.contigs.categories[code] for code in batch.contigs.codes]
        barcodes = missing
        if batch.barcodes:
            barcodes = [batch.barcodes.categories[code] for code in batch.barcodes.codes]
        values = missing if batch.values is None else batch.values.tolist()
        coordinates = (batch.starts.tolist(), batch.ends.tolist(), batch.strands.tolist())
        line_numbers = batch.line_numbers.tolist()
        rows += zip(contigs, *coordinates, values, barcodes, line_numbers, strict=True)
        dropped_counts.update(batch.dropped_counts)
    return rows, dropped_counts


def read_content(content, format_name=""):
    """Return the layout, the rows and the dropped counts of bytes, text or a list of rows."""
    if isinstance(content, list):
        content = encode_text(content)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        layout = detect_interval_table_layout(str(path), format_name)
        return layout, *read_rows(path, layout)


FRAGMENT_TABLES = {
    "BED3": (FRAGMENTS, None),
    "10x": (append_columns(FRAGMENTS, BARCODE, 5), BARCODE),
    "10x with strands": (append_columns(FRAGMENTS, BARCODE, 5, "-"), BARCODE),
    "10x with no strand": (append_columns(FRAGMENTS, BARCODE, 5, "."), BARCODE),
    "merged suffix": (append_columns(FRAGMENTS, f"{BARCODE}_2", 1, "+"), f"{BARCODE}_2"),
    "numbered barcodes": (append_columns(FRAGMENTS, 1111, 5), "1111"),
    "SHARE-seq": (append_columns(FRAGMENTS, SHARE_BARCODE), SHARE_BARCODE),
    "Chromap": (append_columns(FRAGMENTS, "N", 60, "+"), None),
    "Chromap with duplicate counts": (append_columns(FRAGMENTS, "N", 60, "-", 2), None),
    "length column": ([(*row, row[2] - row[1]) for row in FRAGMENTS], None),
    "title": ([["Fragments of 2026"], *FRAGMENTS], None),
    "reordered header": (
        [("Barcode", "End", "Start", "Chromosome"), *[("c7", *row[::-1]) for row in FRAGMENTS]],
        "c7",
    ),
    "pandas' defaults": (
        [("", 0, 1, 2), *[(index, *row) for index, row in enumerate(FRAGMENTS)]],
        None,
    ),
    "R's row names": (
        [("V1", "V2", "V3"), *[(index, *row) for index, row in enumerate(FRAGMENTS, 1)]],
        None,
    ),
    "GRanges": (
        [
            ("seqnames", "start", "end", "width", "strand"),
            *[(contig, start + 1, end, end - start, "*") for contig, start, end in FRAGMENTS],
        ],
        None,
    ),
}


@pytest.mark.parametrize(("table", "barcode"), FRAGMENT_TABLES.values(), ids=FRAGMENT_TABLES)
def test_fragment_layouts_give_same_fragments(table, barcode):
    layout, rows, _ = read_content(table)
    assert [row[:6] for row in rows] == append_columns(FRAGMENTS, 0, None, barcode)
    assert layout.table_format == "fragments"
    assert layout.is_tn5_shifted
    assert layout.has_barcodes == bool(barcode)
    assert json.loads(json.dumps(asdict(layout)))["description"].startswith("fragments")


@pytest.mark.parametrize(
    ("extra_values", "is_tn5_shifted"),
    [
        (("N", 1000, "-"), False),
        (("N", 60, "-"), False),
        (("N", 60, "-", 1), True),
        (("A01:7_ACGTACGT", 42, "-"), False),
        ((BARCODE, 5, "-"), False),
    ],
    ids=["tagAlign", "Chromap", "Chromap with duplicate counts", "bamtobed", "SnapATAC2"],
)
def test_single_read_layouts_give_stranded_reads(extra_values, is_tn5_shifted):
    layout, rows, _ = read_content(append_columns(READS, *extra_values))
    assert [row[:4] for row in rows] == append_columns(READS, -1)
    assert layout.table_format == "reads"
    assert layout.is_tn5_shifted == is_tn5_shifted


def test_tagalign_reads_may_have_any_length():
    _, rows, _ = read_content(append_columns(FRAGMENTS, "N", 1000, "+"))
    assert [row[:4] for row in rows] == append_columns(FRAGMENTS, 1)


@pytest.mark.parametrize("extra_values", [("-",), ("read", "-")])
def test_strand_may_be_the_fourth_or_fifth_column(extra_values):
    _, rows, _ = read_content(append_columns(READS, *extra_values))
    assert [row[:4] for row in rows] == append_columns(READS, -1)


def test_cell_ranger_comment_identifies_fragments_of_one_length():
    table = [["# pipeline_name=cellranger-atac"], *append_columns(READS, BARCODE, 1, "+")]
    _, rows, _ = read_content(table)
    assert [row[:4] for row in rows] == append_columns(READS, 0)


@pytest.mark.parametrize("extra_values", [(), (BARCODE, 1), (BARCODE, "-")])
def test_insertion_has_one_5_prime_end_and_is_not_shifted_again(extra_values):
    layout, rows, _ = read_content(append_columns(INSERTIONS, *extra_values))
    assert [row[:4] for row in rows] == append_columns(INSERTIONS, 1)
    assert layout.is_tn5_shifted


def test_bedpe_gives_fragments_and_counts_other_pairs():
    layout, rows, dropped_counts = read_content(
        [
            (".", -1, -1, ".", -1, -1, "r0", 0, ".", "."),
            ("chr1", 100, 140, "chr1", 260, 300, "r1", 42, "+", "-"),
            ("chr1", 560, 600, "chr1", 400, 440, "r2", 42, "-", "+"),
            ("chr1", 695, 735, "chr1", 700, 740, "r3", 42, "-", "+"),
            ("chr1", 100, 140, "chr2", 260, 300, "r4", 42, "+", "-"),
            ("chr1", 100, 140, "chr1", 260, 300, "r5", 42, "+", "+"),
            ("chr1", 100, 140, "chr1", 260, 300, "r6", 42, "-", "+"),
            ("chr1", 100, 140, ".", -1, -1, "r7", 0, "+", "."),
        ]
    )
    assert [row[1:4] for row in rows] == [(100, 300, 0), (400, 600, 0), (700, 735, 0)]
    assert dropped_counts == {
        "with an unmapped mate": 2,
        "between two chromosomes": 1,
        "with mates that do not face each other": 2,
    }
    assert not layout.is_tn5_shifted


@pytest.mark.parametrize(
    ("text", "format_name"), [("chr1\t1\t50\tchr1\t200\t250\n", ""), ("chr1\t1\t250\n", "bedpe")]
)
def test_bedpe_without_strands_gives_unshifted_fragment(text, format_name):
    layout, rows, _ = read_content(text, format_name)
    assert [row[:4] for row in rows] == [("chr1", 1, 250, 0)]
    assert not layout.is_tn5_shifted


@pytest.mark.parametrize(
    "text",
    [
        "chr1\t0\t150\t7.75\nchr1\t200\t350\t1.125\n",
        "chr1\t0\t150\t7,75\nchr1\t200\t350\t1,125\n",
        "chr1;0;150;7,75\nchr1;200;350;1,125\n",
        'browser hide all\ntrack type=bedGraph name="a b"\nchr1 0 150 7.75\nchr1  200 350 1.125',
        "# chrom start end value\nchr1 0 150 7.75\nchr1 200 350 1.125\n",
        "track type=bedGraph\n#chr start end pvalue\nchr1 0 150 7.75\nchr1 200 350 1.125\n",
        "score,chr,start,end\n7.75,chr1,0,150\n1.125,chr1,200,350\n",
        "seqnames,start,end,width,strand,score\nchr1,1,150,150,*,7.75\nchr1,201,350,150,*,1.125\n",
    ],
)
def test_bedgraph_forms_give_same_values(text):
    _, rows, _ = read_content(text)
    assert [(*row[:3], row[4]) for row in rows] == [
        ("chr1", 0, 150, 7.75),
        ("chr1", 200, 350, 1.125),
    ]


@pytest.mark.parametrize("value", ["nan", "NaN", "-nan", "NA", "#N/A", ".", ""])
def test_bedgraph_row_without_value_is_counted(value):
    _, rows, dropped_counts = read_content(f"chr2\t0\t5\t{value}\n{BEDGRAPH}")
    assert [(row[4], row[6]) for row in rows] == [(1.5, 2), (2, 3), (0, 4)]
    assert dropped_counts == {"with no value": 1}


@pytest.mark.parametrize(
    ("table", "other_format"),
    [
        (append_columns(READS[:3], "N", 60, "+", 1), "reads"),
        (append_columns(FRAGMENTS, 1111), "bedgraph"),
    ],
)
def test_ambiguous_table_names_both_formats_and_format_selects_one(table, other_format):
    with pytest.raises(InputError, match=f"format.* to fragments or {other_format}"):
        read_content(table)
    for format_name in ("fragments", other_format):
        layout, rows, _ = read_content(table, format_name)
        assert layout.table_format.casefold() == format_name
        assert [row[:3] for row in rows] == [row[:3] for row in table]


@pytest.mark.parametrize(
    ("table", "expected_format", "other_format"),
    [
        (append_columns(READS[:3], BARCODE, 1, "+"), "fragments", "reads"),
        (append_columns(READS[:3], "N", 60, "+"), "reads", "fragments"),
        (append_columns([*READS[:3], ("chr1", 400, 5400)], "r/1", 42, "+"), "reads", "fragments"),
        (append_columns(READS, 50), "bedgraph", "fragments"),
        ([("chr1", start, start + 9, "cell", 1) for start in (0, 9, 18)], "fragments", "bedgraph"),
    ],
)
def test_inconclusive_table_has_usual_format_and_names_other(table, expected_format, other_format):
    layout, _, _ = read_content(table)
    assert layout.table_format.casefold() == expected_format
    assert f"assumed: set the format to {other_format}" in layout.description
    layout, _, _ = read_content(table, other_format)
    assert layout.table_format.casefold() == other_format
    assert "assumed" not in layout.description


def test_adjacent_fragments_with_trailing_tabs_are_not_coverage():
    _, rows, _ = read_content("chr1\t1\t50\t\nchr1\t50\t90\t\nchr1\t90\t190\t\n")
    assert [row[1:3] for row in rows] == [(1, 50), (50, 90), (90, 190)]


@pytest.mark.parametrize("name", ["ACGTACGTACGTACGT:1234", "ACGTACGTACGTACGT.r7/1"])
def test_read_name_with_barcode_is_not_a_fragment(name):
    layout, _, _ = read_content(append_columns(FRAGMENTS, name, 42, "+"), "bed")
    assert layout.table_format == "reads"


@pytest.mark.parametrize(
    ("text", "format_name", "message"),
    [
        ("", "", "holds no interval"),
        ("chrom\tstart\tend\n", "", "holds no interval"),
        ("fixedStep chrom=chr1 start=1 step=1\n1\n", "", "wiggle"),
        ("chr1\t1\t90\tp\t0\t.\t1\t1\t1\t5\n", "fragments", "the file is peaks"),
        ("chr1\t1\t90\tx_peak_1\t7\t.\n", "", "the file is peaks"),
        ("chr\tstart\tend\tabs_summit\nchr1\t1\t90\t40\n", "", "the file is peaks"),
        ("chr1\t1\t90\t310.5\t7.5\tchr1:20-40\n", "", "the file is peaks"),
        ("chr1\t1\t2\ta\t7\n", "", "summits"),
        ("chr1,0,5,7,75\nchr1,5,9,0,5\nchr1,9,12,1,5\n", "", "bedgraph or fragments"),
        ("chr1\t0\t5\t1.5\t2\n", "", "bedgraph or fragments"),
        (BEDGRAPH, "bedgrph", "Did you mean 'bedgraph'"),
        (BEDGRAPH, "reads", "no strand column"),
        ("chr1\t1\t50\tchr1\t200\t250\n", "reads", "as in BEDPE"),
        ("chr1\tx\t5\n" + BEDGRAPH, "", "line 1: expected a chromosome.*'x'"),
        (BEDGRAPH + "chr1\tx\t5\t1\n", "", "line 4: the start is 'x'"),
        (BEDGRAPH + "\t20\t25\t1\n", "", "line 4: the chromosome is empty"),
        (BEDGRAPH + "# note\nchr1\t9\t5\t1\n", "", "line 5: the start and the end"),
        (BEDGRAPH + f"chr1\t9\t{10**30}\t1\n", "", "line 4: the end .* is out of range"),
        (BEDGRAPH + "chr1\t20\t25\t-1\n", "", "line 4: coverage is finite and never negative"),
        (BEDGRAPH + "chr1\t20\t25\t1e300\n", "", "line 4: coverage is finite"),
        (BEDGRAPH + "chr1\t20\t25\thigh\n", "", "line 4: the value 'high' is not a number"),
        (BEDGRAPH + "chr1\t20\t25\t1,234\n", "", "line 4.*decimal comma or a thousands"),
        (BEDGRAPH + "chr1\t20\t25\t1,5\n", "", "line 1.*others have decimal commas"),
        (f"chr1\t1\t90\t{BARCODE}\t1\nchr1\t5\t95\tACG", "", "line 2.*may be truncated"),
        ("chr1\t1\t9\t.\t0\t+\n" * 2 + "chr1\t1\t9\t.\t0\t.\n", "", "line 3: the strand"),
    ],
)
def test_invalid_table_reports_reason(text, format_name, message):
    with pytest.raises(InputError, match=message):
        read_content(text, format_name)


intervals = st.builds(
    lambda contig, start, length: (contig, start, start + length),
    st.sampled_from(["chr1", "2", "chrUn_x"]),
    st.integers(0, 10**9),
    st.integers(2, 500),
)
strands = st.sampled_from("+-")
barcodes = st.sampled_from([BARCODE, f"a#{BARCODE}", SHARE_BARCODE])
EXTRA_VALUES = {
    "fragments": st.tuples(barcodes, st.integers(1, 9)),
    "reads": st.tuples(st.just("N"), st.just(1000), strands),
    "bedgraph": st.tuples(st.floats(0, 1e6) | st.sampled_from(["nan", "NA", 3])),
    "bedpe": st.builds(
        lambda mate, strand, mate_strand: (*mate, "r", 1, strand, mate_strand),
        intervals.map(lambda interval: (".", *interval[1:])) | intervals,
        strands,
        strands,
    ),
}


@st.composite
def tables(draw, format_names=tuple(EXTRA_VALUES)):
    """Draw a format name, and rows in that format."""
    format_name = draw(st.sampled_from(format_names))
    rows = draw(st.lists(st.tuples(intervals, EXTRA_VALUES[format_name]), min_size=1, max_size=12))
    return format_name, [(*interval, *extra_values) for interval, extra_values in rows]


@DETERMINISTIC_SETTINGS
@given(table=tables(["fragments"]), form=st.sampled_from(list(SAVED_FORMS)), header=st.booleans())
def test_saved_forms_round_trip(table, form, header):
    _, expected = table
    header_rows = [("chrom", "start", "end", "barcode", "count")] if header else []
    _, rows, _ = read_content(SAVED_FORMS[form](header_rows + expected))
    assert [(*row[:3], row[5]) for row in rows] == [row[:4] for row in expected]


@settings(DETERMINISTIC_SETTINGS, max_examples=100)
@given(
    table=tables(),
    block_length=st.integers(1, 400),
    inserted_line=st.sampled_from(["", "\n", "# a\tb\n", "track name=x\n", "#chr1\t1\t2\t3\n"]),
    position=st.integers(0, 12),
    delimiter=st.sampled_from(["\t", " ", "  "]),
)
def test_arrow_and_table_reader_give_same_rows(
    table, block_length, inserted_line, position, delimiter
):
    format_name, rows = table
    lines = [delimiter.join(map(str, row)).replace(",", ".") + "\n" for row in rows]
    lines.insert(position, inserted_line)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table")
        path.write_text("".join(lines))
        layout = detect_interval_table_layout(str(path), format_name)
        # Arrow is not used for a table that has no delimiter.
        expected = read_rows(path, replace(layout, delimiter=None))
        with patch.object(interval_tables, "BLOCK_BYTES", block_length):
            assert read_rows(path, layout) == expected
    assert len(expected[0]) + expected[1].total() == len(rows)


def test_irregular_block_does_not_disable_arrow_for_later_blocks():
    parse_rows = interval_tables._parse_table_rows
    with (
        patch.object(interval_tables, "BLOCK_BYTES", 1),
        patch.object(interval_tables, "_parse_table_rows", wraps=parse_rows) as slow_parser,
    ):
        _, rows, _ = read_content("chr1\t0\t5\nchr1\t1e+05\t100050\nchr1\t7\t9\n")
    assert [(row[1], row[6]) for row in rows] == [(0, 1), (100_000, 2), (7, 3)]
    assert [row.line_number for row in slow_parser.call_args.args[1]] == [2]


def test_comments_between_rows_do_not_disable_arrow():
    with patch.object(interval_tables, "_parse_table_rows", side_effect=AssertionError):
        _, rows, _ = read_content(f'# "a"\n{BEDGRAPH}\n# "b"\nchr2\t0\t5\tNA\nchr2\t5\t9\t4\n')
    assert [row[6] for row in rows] == [2, 3, 4, 8]


@settings(DETERMINISTIC_SETTINGS, max_examples=100)
@given(
    table=tables(),
    infers_format=st.booleans(),
    position=st.integers(0, 120),
    deleted_count=st.integers(0, 30),
    inserted=st.sampled_from(
        [b"", b"\t", b"\n", b"\r", b'"', b"#", b"-", b",", b"\xff", b"\0", b"9" * 30, b"start\tend"]
    ),
)
def test_mutated_table_gives_intervals_or_input_error(
    table, infers_format, position, deleted_count, inserted
):
    format_name, rows = table
    content = encode_text(rows)
    content = content[:position] + inserted + content[position + deleted_count :]
    try:
        _, actual, _ = read_content(content, "" if infers_format else format_name)
    except InputError:
        return
    assert all(0 <= start <= end for _, start, end, *_ in actual)
