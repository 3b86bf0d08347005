import tempfile
from pathlib import Path

import pytest
from encode_portal import (
    IDR_PEAKS,
    NARROWPEAK,
    TABLE_HOST_URL,
    build_metadata_row,
    build_metadata_table,
    format_files_txt,
    format_metadata_table,
)
from hypothesis import given
from hypothesis import strategies as st
from saved_forms import SAVED_FORMS
from strategies import DETERMINISTIC_SETTINGS

from tfscale.encode.listing import read_listing
from tfscale.errors import InputError
from tfscale.progress import Progress

ROWS = [
    build_metadata_row(1, 1, "bam", "alignments", "1"),
    build_metadata_row(2, 2, NARROWPEAK, IDR_PEAKS, "1, 2"),
]
FILE_ACCESSIONS = ["ENCFF001AAA", "ENCFF002AAA"]
EXPERIMENT_ACCESSIONS = ["ENCSR001AAA", "ENCSR002AAA"]
METADATA_TEXT = format_metadata_table(ROWS)
FILES_TEXT = format_files_txt(ROWS, "type=Experiment&files.preferred_default=true")
REPORT_TEXT = (
    f"2024-01-02 03:04:05.678\t{TABLE_HOST_URL}/report/?type=Experiment&accession=ENCSR001AAA\r\n"
    "ID\tAccession\tControls\r\n"
    "/experiments/ENCSR001AAA/\tENCSR001AAA\t\r\n"
    "/experiments/ENCSR002AAA/\tENCSR002AAA\t/experiments/ENCSR009AAA/\r\n"
)


def read_content(content, progress=None):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "listing")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_listing(str(path), progress or Progress())


@DETERMINISTIC_SETTINGS
@given(
    form=st.sampled_from(list(SAVED_FORMS)),
    name=st.sampled_from(["K562", "CD4-positive, alpha-beta T cell", "Peyer's patch", 'a "b"; c']),
    replicates=st.sets(st.integers(1, 12).map(str), min_size=1, max_size=3),
    title_rows=st.sampled_from([[], [["Selected files"]], [["# note"], []]]),
)
def test_saved_metadata_table_round_trips(form, name, replicates, title_rows):
    row = build_metadata_row(
        3, 3, "bam", "alignments", ", ".join(sorted(replicates)), Biosample_term_name=name
    )
    listing = read_content(SAVED_FORMS[form](title_rows + build_metadata_table([*ROWS, row])))
    assert listing.files[:2] == read_content(METADATA_TEXT).files
    file = listing.files[2]
    assert (file.biosample.term_name, file.replicates, file.md5) == (
        name,
        replicates,
        row["md5sum"],
    )
    assert file.download_path == "/files/ENCFF003AAA/@@download/ENCFF003AAA.bam"


@DETERMINISTIC_SETTINGS
@given(
    text=st.sampled_from([METADATA_TEXT, FILES_TEXT, REPORT_TEXT]),
    offset=st.integers(0, 1300),
    deleted_count=st.sampled_from([0, 1, 20, 2000]),
    inserted=st.sampled_from([b"", b"\t", b"\n", b'"', b"#", b"\xff", b"\0", b"/../", b"@["]),
)
def test_mutated_listing_gives_valid_paths_or_input_error(text, offset, deleted_count, inserted):
    content = text.encode()
    offset %= len(content)
    try:
        listing = read_content(content[:offset] + inserted + content[offset + deleted_count :])
    except InputError:
        return
    assert set(listing.listed_accessions) <= set(FILE_ACCESSIONS)
    valid_paths = {row["File download URL"].removeprefix(TABLE_HOST_URL) for row in ROWS}
    for file in listing.files:
        assert any(path.startswith(file.download_path) for path in valid_paths)


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_files_txt_gives_files_and_default_flag(form):
    rows = [[line.strip('"')] for line in FILES_TEXT.splitlines()]
    listing = read_content(SAVED_FORMS[form](rows))
    assert listing.listed_accessions == FILE_ACCESSIONS
    assert listing.has_default_files


@pytest.mark.parametrize(
    "text",
    [
        REPORT_TEXT,
        "ENCSR001AAA\nencsr002aaa",
        "ENCSR001AAA, ENCSR002AAA\n",
        "My experiments\n# ENCSR009AAA\nENCSR001AAA\tliver\nENCSR002AAA\theart\n",
        f"{TABLE_HOST_URL}/experiments/ENCSR001AAA/\n{TABLE_HOST_URL}/experiments/ENCSR002AAA/\n",
    ],
    ids=["report.tsv", "lines", "one line", "title and notes", "page URLs"],
)
def test_list_of_experiments_gives_accessions(text):
    assert read_content(text).named_accessions == EXPERIMENT_ACCESSIONS


@pytest.mark.parametrize(
    "text",
    [METADATA_TEXT.partition("\n")[2], "File accession,Size\nENCFF001AAA,1\nENCFF002AAA,2\n"],
    ids=["no header", "deleted columns"],
)
def test_incomplete_metadata_table_gives_files_to_look_up(text):
    listing = read_content(text)
    assert listing.listed_accessions == FILE_ACCESSIONS
    assert not listing.named_accessions


def test_nonbreaking_spaces_are_read_as_spaces():
    text = METADATA_TEXT.replace(IDR_PEAKS, IDR_PEAKS.replace(" ", "\xa0"))
    assert read_content(text).files[1].output_type == IDR_PEAKS


def test_concatenated_tables_are_read():
    assert read_content(METADATA_TEXT * 2).files == read_content(METADATA_TEXT).files * 2


def test_summary_counts_rows_that_spreadsheet_changed():
    progress = Progress()
    text = METADATA_TEXT.replace("\t1, 2\t", "\t2-Jan\t").replace("330000", "3.3E+05")
    listing = read_content(text, progress)
    assert [file.size_bytes for file in listing.files] == [330_000]
    assert listing.listed_accessions == ["ENCFF002AAA"]
    assert [summary for _, summary in progress.input_summaries] == [
        "metadata.tsv; 2 files; 1 row looked up on the portal, because of an invalid value "
        "(line 3: 'Biological replicate(s)' is '2-Jan')"
    ]


def test_summary_counts_files_of_other_archives():
    progress = Progress()
    read_content(f"{FILES_TEXT}{TABLE_HOST_URL}/files/SRR1/@@download/SRR1.fastq.gz\n", progress)
    assert [summary for _, summary in progress.input_summaries] == [
        "files.txt; 2 files; 1 file with no ENCFF accession left out"
    ]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (METADATA_TEXT[:-30], "line 3: the row is truncated"),
        (FILES_TEXT[:-30], "line 3: the download URL is truncated"),
        ("ENCSR01AAA\nENCSR002AAA\n", "line 1: expected .* not 'ENCSR01AAA'"),
        ("ENCSR001AAA\nK562\n", "line 2: expected .* not 'K562'"),
        (FILES_TEXT.splitlines()[0], "lists no ENCODE experiment"),
        ("", "lists no ENCODE experiment"),
    ],
    ids=["truncated table", "truncated URL", "typo", "other text", "no files", "empty"],
)
def test_invalid_listing_reports_reason(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_content(text)
