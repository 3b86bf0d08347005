import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_forms import SAVED_FORMS
from strategies import DETERMINISTIC_SETTINGS

from tfscale.config.sample_sheet import Sample, read_sample_sheet
from tfscale.errors import InputError

VALID_SHEET = "cell,kind,tf,path\nNA,accessibility,,a b.bw\nNA,peaks,1e5,p.bed\n"


def parse_sheet(tmp_path, text):
    path = tmp_path / "samples.csv"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_sample_sheet(str(path))[0]


def describe_sheet(tmp_path):
    return read_sample_sheet(str(tmp_path / "samples.csv"))[1]


@pytest.mark.parametrize(
    "text",
    [
        VALID_SHEET,
        "\ufeff" + VALID_SHEET.replace("\n", "\r\n") + ",,,\r\n",
        VALID_SHEET.replace(",", ";"),
        "sep=;\n" + VALID_SHEET.replace(",", ";"),
        "My study\n" + VALID_SHEET,
        '"# made by Ann, 2026",,,\n' + VALID_SHEET,
        "#" + VALID_SHEET,
        VALID_SHEET + '# see, "the notes" first\n# and, "more\n',
        VALID_SHEET + "#1 is from Ann, 2 from Bo, and 3, too\n",
        "#cell,kind,path\n" + VALID_SHEET,
        'cell kind tf path\n1 NA accessibility NA "a b.bw"\n2 NA peaks 1e5 p.bed\n',
        VALID_SHEET.replace(",,", ",#N/A,"),
        VALID_SHEET.replace(",", "\t"),
        VALID_SHEET.replace(",", " , ").replace("cell", "Cell").replace("peaks", "Peaks"),
        '# note\n\npath,assay,"cell",tf,kind\n"a b.bw",ATAC,NA,,accessibility\np.bed,,NA,1e5,peaks',
    ],
)
def test_csv_dialects_give_same_samples(tmp_path, text):
    expected = [
        Sample(cell="NA", kind="accessibility", tf="", path=str(tmp_path / "a b.bw")),
        Sample(cell="NA", kind="peaks", tf="1e5", path=str(tmp_path / "p.bed")),
    ]
    assert parse_sheet(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_SHEET.replace("path", "file"), "one column named 'path'"),
        (VALID_SHEET.replace("peaks", "peak"), "line 3.*Did you mean 'peaks'"),
        (VALID_SHEET.replace("1e5", ""), "line 3: the tf is empty"),
        ("# note\n\n" + VALID_SHEET.replace("1e5", ""), "line 5: the tf is empty"),
        (VALID_SHEET + "NA,accessibility,,a b.bw", "line 4: this row duplicates line 2"),
        (VALID_SHEET + "na,accessibility,,c.bw", "also written 'NA'"),
        (VALID_SHEET + "NA,relaxed_peaks,X,c.bed", "relaxed peaks but no peaks"),
        (VALID_SHEET + "NA,peaks,X,c,d.bed", "5 values for 4 columns"),
        ("cell,kind,path,Fragment Length\na,tags,b,x", "the fragment_length is 'x'"),
        ("cell,kind,path,assay\na,tags,b,ATAC not shifted", "may or may not be shifted"),
        ("cell,kind,tf,path\n", "lists no file"),
        ("", "is empty"),
        ("a,tags,,b\n" + VALID_SHEET, "line 1: the row precedes the header"),
        (VALID_SHEET + "#N/A,accessibility,,c.bw", "line 4: the cell is '#N/A'"),
        (VALID_SHEET.replace("p.bed", "#REF!"), "line 3: the path is '#REF!'"),
        (VALID_SHEET.replace("1e5", "4-Oct"), "line 3: the tf is '4-Oct'.*date"),
        (VALID_SHEET.replace("1e5", "Oct-04"), "line 3: the tf is 'Oct-04'.*date"),
        (VALID_SHEET.replace("1e5", "2027-10-04"), "line 3: the tf is '2027-10-04'.*date"),
        ("cell,kind,path,assay_type,assay_name\na,tags,b,x,y", "one column named 'assay'"),
        ("cell,kind,path,barcode_sample\na,tags,b,x", "has no barcode table"),
    ],
)
def test_invalid_sheet_reports_reason(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_sheet(tmp_path, text)


def test_numbered_cell_is_not_a_comment(tmp_path):
    samples = parse_sheet(tmp_path, VALID_SHEET + "#2 heart,accessibility,,b.bw\n")
    assert [sample.cell for sample in samples] == ["NA", "NA", "#2 heart"]
    assert "not as comments: '#2 heart'" in describe_sheet(tmp_path)


@pytest.mark.parametrize("cell", ["#liver", "# 293T", "#22Rv1", "##2", "#293T", "#2"])
def test_commented_row_is_skipped_and_reported(tmp_path, cell):
    text = f"cell,kind,path\n# note\n22Rv1,tags,a.bw\n{cell},tags,b.bw\n"
    assert [sample.cell for sample in parse_sheet(tmp_path, text)] == ["22Rv1"]
    assert describe_sheet(tmp_path) == "sample sheet; 1 row; commented out: line 4"


@pytest.mark.parametrize("name", ["barcode_seq", "barcode2"])
def test_longer_or_numbered_column_name_is_ignored(tmp_path, name):
    (sample,) = parse_sheet(tmp_path, f"cell,kind,path,{name}\na,tags,b,ACGT\n")
    assert not sample.barcodes
    assert describe_sheet(tmp_path).endswith(f"ignored columns: {name!r}")


@pytest.mark.parametrize("name", ["assay_type", "Assay title", "asay"])
def test_similar_column_name_is_read_and_reported(tmp_path, name):
    (sample,) = parse_sheet(tmp_path, f"cell,kind,path,{name},assay_date\na,tags,b,ATAC,May\n")
    assert sample.needs_tn5_shift
    expected = f"column {name!r} read as assay; ignored columns: 'assay_date'"
    assert describe_sheet(tmp_path).endswith(expected)


def test_exact_column_name_takes_precedence(tmp_path):
    (sample,) = parse_sheet(tmp_path, "cell,kind,path,assay_type,assay\na,tags,b,bulk,ATAC\n")
    assert sample.assay == "ATAC"


def test_missing_read_options_are_empty(tmp_path):
    text = "cell,kind,path,fragment_length,barcodes,format\na,tags,b,NA,NA,nan\n"
    (sample,) = parse_sheet(tmp_path, text)
    assert (sample.fragment_length, sample.barcodes, sample.format) == (None, "", "")


def test_kind_may_have_a_space_and_tf_may_resemble_a_date(tmp_path):
    samples = parse_sheet(tmp_path, "cell,kind,tf,path\na,peaks,Oct-4,b\na,Relaxed peaks,Oct-4,c\n")
    assert (samples[1].kind, samples[1].tf) == ("relaxed_peaks", "Oct-4")


def test_cell_that_is_a_date_is_reported(tmp_path):
    (sample,) = parse_sheet(tmp_path, "cell,kind,path\n2-Jan,tags,b\n")
    assert sample.cell == "2-Jan"
    assert "dates: '2-Jan'" in describe_sheet(tmp_path)


def test_barcode_sample_selects_clusters(tmp_path):
    (tmp_path / "cells.csv").write_text("a#AAAACCCC-1,T\nb#AAAACCCC-1,B\nb#GGGGCCCC-1,NK\n")
    text = "cell,kind,path,barcodes,barcode_sample,format\nx,tags,f,cells.csv,b,Fragments\n"
    actual = [(sample.cell, sample.format) for sample in parse_sheet(tmp_path, text)]
    assert actual == [("x.B", "fragments"), ("x.NK", "fragments")]


@DETERMINISTIC_SETTINGS
@given(
    cells=st.lists(
        st.sampled_from(["liver", "#2 heart", "5 µM, 2 h", 'a "b"', "a;b", "293", "NA"]),
        min_size=1,
        unique=True,
    ),
    columns=st.permutations(["cell", "kind", "tf", "path", "notes"]),
    form=st.sampled_from(list(SAVED_FORMS)),
    titles=st.sampled_from([[], [["My study"]], [["# note"]]]),
)
def test_saved_forms_round_trip(cells, columns, form, titles):
    values = {"kind": "peaks", "tf": "CTCF", "path": "/p.bed", "notes": "x"}
    rows = [[values.get(column, cell) for column in columns] for cell in cells]
    with tempfile.TemporaryDirectory() as directory:
        actual = parse_sheet(Path(directory), SAVED_FORMS[form]([*titles, columns, *rows]))
    assert actual == [Sample(cell, "peaks", "CTCF", "/p.bed") for cell in cells]


@settings(DETERMINISTIC_SETTINGS, max_examples=150)
@given(
    position=st.integers(0, len(VALID_SHEET)),
    deleted_count=st.integers(0, 30),
    inserted=st.sampled_from([b"", b",", b"\t", b"\n", b'"', b"#", b"\xff", b"\0", b"\n#1"]),
)
def test_mutated_sheet_gives_samples_or_input_error(position, deleted_count, inserted):
    content = VALID_SHEET.encode()
    content = content[:position] + inserted + content[position + deleted_count :]
    with tempfile.TemporaryDirectory() as directory:
        try:
            samples = parse_sheet(Path(directory), content)
        except InputError:
            return
    assert all(sample.cell and sample.path for sample in samples)
