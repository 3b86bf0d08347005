"""Barcode tables as single-cell programs write them, and their matching to a file's barcodes."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_forms import SAVED_FORMS, encode_text
from strategies import DETERMINISTIC_SETTINGS

from tfscale.config.barcode_table import read_barcode_table
from tfscale.errors import InputError

SEQUENCES = ["AAAACCCCGGGGTTTT", "CCCCAAAATTTTGGGG", "GGGGAAAATTTTCCCC", "TTTTAAAACCCCGGGG"]
CLUSTERS = ["C1", "C2", "C1", "C2"]
FILE_BARCODES = [f"{sequence}-1" for sequence in SEQUENCES]


def format_rows(template, clusters=CLUSTERS):
    """Format `template` with the sequence, cluster and index of each cell."""
    return "".join(
        template.format(sequence=sequence, cluster=cluster, index=index) + "\n"
        for index, (sequence, cluster) in enumerate(zip(SEQUENCES, clusters, strict=False))
    )


def parse_table(content, barcode_sample=""):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "barcodes")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_barcode_table(str(path), barcode_sample)


def find_clusters(table, file_barcodes=FILE_BARCODES):
    """Return the cluster of each of `file_barcodes`, after checking that the table matches them."""
    matches = table.find_matches(file_barcodes)
    entries = table.select_entries(matches, table.get_best_rank(matches))
    is_matched = np.isin(np.arange(len(table.barcodes)), entries)
    table.require_matches(is_matched, ["fragments.tsv"], file_barcodes)
    return [
        table.cluster_names[table.cluster_indices[entry]] if entry >= 0 else None
        for entry in entries
    ]


TABLES = {
    "no header": ("", "{sequence}-1,{cluster}"),
    "spaces": ("", "{sequence}-1 {cluster}"),
    "Cell Ranger": ("Barcode,Cluster\n", "{sequence}-1,{cluster}"),
    "Loupe": ("Barcode,My groups\n", "{sequence}-1,{cluster}"),
    "title": ("Clusters\nbarcode,cluster\n", "{sequence}-1,{cluster}"),
    "padded title": ("Clusters of 2026,\nCB,leiden\n", "{sequence}-1,{cluster}"),
    "commented header": ("#cluster\tn\tbarcode\n", "{cluster}\t7\t{sequence}-1"),
    "cluster first": ("", "{cluster},{sequence}-1"),
    "R vector": ("x\n", "{sequence}-1\t{cluster}"),
    "R data frame": ('"orig.ident" "cell_type"\n', '"{sequence}-1" "s1" "{cluster}"'),
    "pandas index": (",barcode,group\n", "{index},{sequence}-1,{cluster}"),
    "Seurat": (
        '"","orig.ident","ATAC_snn_res.0.8","seurat_clusters"\n',
        '"{sequence}-1","pbmc",{index},"{cluster}"',
    ),
    "Signac": (
        ",orig.ident,cell_id,is__cell_barcode,cluster\n",
        "{sequence}-1,pbmc,{sequence}-1,1,{cluster}",
    ),
    "ArchR": ('"","Sample","nFrags","Clusters"\n', '"pbmc#{sequence}-1","pbmc",40,"{cluster}"'),
    "scanpy": (",leiden,cell_type\n", "{sequence}-1-0,{index},{cluster}"),
    "SnapATAC2": ("index,n_fragment,tsse,leiden\n", "{sequence}-1,900,7.5,{cluster}"),
    "other barcodes as row names": (
        ",barcode,cluster\n",
        "ACACACAC-{index},{sequence}-1,{cluster}",
    ),
    "prefix": ("", "pbmc_{sequence}-1,{cluster}"),
    "merge suffix": ("", "{sequence}-1_2,{cluster}"),
    "aggr suffix": ("", "{sequence}-2,{cluster}"),
    "no suffix": ("", "{sequence},{cluster}"),
    "R's period": ("", "{sequence}.1,{cluster}"),
}


@pytest.mark.parametrize(("header", "template"), TABLES.values(), ids=TABLES)
def test_table_layouts_give_same_clusters(header, template):
    assert find_clusters(parse_table(header + format_rows(template))) == CLUSTERS


@pytest.mark.parametrize(
    ("header", "barcode"),
    [
        ("", "R1.0{index},R2.00,R3.01,P1.05"),
        ("", "100{index}"),
        ("cell_index\tannotation\n", "100{index}"),
        ("id\tgroup\n", "cell{index}"),
        ("V1\tV2\n", "100{index}"),
        ("Run 7\nbarcode\tcluster\n", "cell{index}"),
    ],
)
def test_barcodes_need_not_be_dna(header, barcode):
    table = parse_table(header + format_rows(barcode + "\t{cluster}"))
    assert find_clusters(table, format_rows(barcode).split()) == CLUSTERS
    assert table.cluster_names == ["C1", "C2"]


@pytest.mark.parametrize("missing_value", ["", "NA", "nan", "#N/A", "<NA>"])
def test_barcode_with_missing_cluster_is_counted(missing_value):
    clusters = ["C1", "C2", missing_value, missing_value]
    table = parse_table(
        "barcode,leiden,cluster\n" + format_rows("{sequence},1,{cluster}", clusters)
    )
    assert find_clusters(table) == ["C1", "C2", None, None]
    assert table.description == (
        "barcodes from column 'barcode', clusters from column 'cluster' (not from 'leiden')"
        "; 2 barcodes in 2 clusters; 2 with no cluster"
    )


@pytest.mark.parametrize(
    ("header", "template"), [("", "{sequence}-1"), ('"","x"\n', "{index},{sequence}-1")]
)
def test_list_of_barcodes_is_one_unnamed_cluster(header, template):
    table = parse_table(header + format_rows(template, CLUSTERS[:3]))
    assert find_clusters(table) == ["", "", "", None]


def test_singlecell_csv_selects_flagged_barcodes():
    header = "barcode,total,is__cell_barcode\nNO_BARCODE,9,0\n"
    table = parse_table(header + format_rows("{sequence}-1,5,{cluster}", [1, 0, 0, 1]))
    assert find_clusters(table) == ["", None, None, ""]


@pytest.mark.parametrize(
    ("header", "first_template", "second_template", "barcode_sample", "listed_samples"),
    [
        ("", "a#{sequence}-1", "b#{sequence}-1", "b", "'a', 'b'"),
        ("", "a_{sequence}-1", "b_{sequence}-1", "b_", "'a', 'b'"),
        ("", "{sequence}-1_1", "{sequence}-1_2", "2", "'1', '2'"),
        ("", "{sequence}-1", "{sequence}-1_2", "2", "'1', '2'"),
        ("", "{sequence}-1", "{sequence}-2", "2", "'1', '2'"),
        (",orig.ident,cluster\n", "{sequence}-1_1,a", "{sequence}-1_2,b", "b", r"'2' \('b'\)"),
        ("barcode,sample,cluster\n", "{sequence}-1,a", "{sequence}-1,b", "b", "'a', 'b'"),
    ],
)
def test_barcode_sample_selects_one_of_several_samples(
    header, first_template, second_template, barcode_sample, listed_samples
):
    text = header + format_rows(first_template + ",T") + format_rows(second_template + ",{cluster}")
    table = parse_table(text, barcode_sample)
    assert find_clusters(table) == CLUSTERS
    assert "4 of samples other than" in table.description
    for wrong_sample in ("", "c"):
        with pytest.raises(InputError, match=f"{listed_samples}.*barcode_sample"):
            find_clusters(parse_table(text, wrong_sample))


@pytest.mark.parametrize("templates", [("a_{}-1", "b_{}-1"), ("{}-1", "{}-2")])
def test_file_with_sample_names_needs_no_barcode_sample(templates):
    first_barcodes = [templates[0].format(sequence) for sequence in SEQUENCES]
    second_barcodes = [templates[1].format(sequence) for sequence in SEQUENCES]
    rows = [(barcode, "T") for barcode in first_barcodes]
    rows += zip(second_barcodes, CLUSTERS, strict=True)
    table = parse_table(encode_text(rows))
    assert find_clusters(table, first_barcodes + second_barcodes) == ["T"] * 4 + CLUSTERS
    assert find_clusters(table, second_barcodes) == CLUSTERS


@pytest.mark.parametrize(
    ("template", "barcode_sample"),
    [("{sequence}-2", ""), ("x#{sequence}-2", ""), ("{sequence}", "2")],
)
def test_other_samples_of_aggregated_file_do_not_match(template, barcode_sample):
    table = parse_table(format_rows(template + ",{cluster}"), barcode_sample)
    file_barcodes = FILE_BARCODES + format_rows("{sequence}-2").split()
    assert find_clusters(table, file_barcodes) == [None] * 4 + CLUSTERS


def test_many_unmatched_barcodes_are_reported_with_examples():
    table = parse_table(format_rows("{sequence}-1,{cluster}"))
    message = f"2 of 4 barcodes match no fragment.*{FILE_BARCODES[2]}.*have {FILE_BARCODES[0]}"
    with pytest.raises(InputError, match=message):
        find_clusters(table, FILE_BARCODES[:2])


def test_unmatched_cluster_is_reported():
    table = parse_table(format_rows("{sequence}-1,{cluster}", ["T", "T", "T", "B"]))
    assert find_clusters(table, FILE_BARCODES[1:]) == ["T", "T", "B"]
    with pytest.raises(InputError, match="1 of 1 barcodes of the cluster 'B'"):
        find_clusters(table, FILE_BARCODES[:3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no barcode"),
        ("barcode,cluster\n", "lists no barcode"),
        ("AAAACCCC-1,NA\n", "assigns no barcode"),
        ("AAAACCCC-1,T\nAAAACCCC-1,B\n", "line 2: AAAACCCC-1 is also in the cluster 'T'"),
        ("AAAACCCC-1,T\nCCCCAAAA-1,T\nGGGGAAAA-1,B,x\n", "line 3: the row has 3 values"),
        ("AAAACCCC-1,T\nCCCCAAAA-1,T\n,B\n", "line 3: the barcode is ''"),
        ("barcode,umap,score\nAAAACCCC-1,1,2\n", "named cluster.*'umap'.*'score'"),
        ("barcode,tsse\nAAAACCCC-1,7.1234\n", "named cluster"),
        ("barcode,leiden,louvain\nAAAACCCC-1,1,2\n", "'leiden', column 'louvain'"),
        ("rna,atac,cluster\nAAAACCCC-1,GGGGAAAA-1,T\n", "'rna', column 'atac'"),
    ],
)
def test_invalid_table_reports_reason(text, message):
    with pytest.raises(InputError, match=message):
        parse_table(text)


cluster_by_barcode = st.dictionaries(
    st.text("ACGT", min_size=12, max_size=12).map(lambda sequence: f"{sequence}-1"),
    st.sampled_from(["T cell", "0", "CD4+, naïve", 'a "b"', "#2", "label"]),
    min_size=1,
    max_size=8,
)


@DETERMINISTIC_SETTINGS
@given(
    expected=cluster_by_barcode,
    form=st.sampled_from(list(SAVED_FORMS)),
    header=st.sampled_from([[], [("Barcode", "Cluster")], [("My cells",), ("", "x")]]),
)
def test_saved_forms_round_trip(expected, form, header):
    table = parse_table(SAVED_FORMS[form]([*header, *expected.items()]))
    assert find_clusters(table, list(expected)) == list(expected.values())


@settings(DETERMINISTIC_SETTINGS, max_examples=100)
@given(
    layout=st.sampled_from(list(TABLES.values())),
    position=st.integers(0, 90),
    deleted_count=st.integers(0, 120),
    inserted=st.sampled_from([b"", b",", b"\t", b"\n", b'"', b"#", b"\xff", b"\0", b"cluster"]),
)
def test_mutated_table_gives_clusters_or_input_error(layout, position, deleted_count, inserted):
    header, template = layout
    content = (header + format_rows(template)).encode()
    try:
        table = parse_table(content[:position] + inserted + content[position + deleted_count :])
        clusters = find_clusters(table)
    except InputError:
        return
    assert any(cluster is not None for cluster in clusters)


def test_small_unmatched_sample_requires_barcode_sample():
    table = parse_table(format_rows("{sequence}-1,{cluster}") + "ACACACACAC-2,C1\n")
    with pytest.raises(InputError, match=r"1 of 5 barcodes.*barcode_sample"):
        find_clusters(table)
