"""Tests of which files `fetch encode` selects from a listing, and of how it names them."""

from pathlib import Path

import pytest
from encode_portal import (
    IDR_PEAKS,
    NARROWPEAK,
    build_metadata_row,
    format_files_txt,
    format_metadata_table,
    run_portal_server,
)

from tfscale.encode import portal
from tfscale.errors import InputError, TfscaleError
from tfscale.pipelines.fetch import EncodeFetcher
from tfscale.progress import Progress

DNASE_SIGNAL = "read-depth normalized signal"
DEFAULT = {"properties": {"preferred_default": True}}
DEFAULT_QUERY = "type=Experiment&files.analyses.status=released&files.preferred_default=true"
MOUSE_LIVER = {
    "File_assembly": "mm10",
    "Donor(s)": "/mouse-donors/ENCDO111AAA/",
    "Biosample_term_name": "liver",
    "Biosample_type": "tissue",
}
EXPERIMENT_ROWS = [
    build_metadata_row(1, 1, "bam", "alignments", "1"),
    build_metadata_row(2, 1, "bam", "alignments", "2"),
    build_metadata_row(3, 1, "bigWig", DNASE_SIGNAL, "1"),
    build_metadata_row(4, 1, "bigWig", DNASE_SIGNAL, "2", **DEFAULT),
    build_metadata_row(5, 2, "bam", "alignments", "1", Assay="ATAC-seq", Biosample_term_name="A"),
    build_metadata_row(
        6, 2, "bigWig", "signal p-value", "1", Assay="ATAC-seq", Biosample_term_name="A", **DEFAULT
    ),
    build_metadata_row(7, 3, NARROWPEAK, IDR_PEAKS, "1, 2", **DEFAULT),
    build_metadata_row(8, 3, NARROWPEAK, f"conservative {IDR_PEAKS}", "1, 2"),
]


class FetchPlanner:
    """Plans downloads against a mock portal, and retains the messages of the last plan."""

    def __init__(self, server):
        self.server = server
        self.messages = ""

    def plan_sources(self, *sources, assembly="GRCh38", listed_only=False):
        """Return the cell and TF of each selected file, by file ID."""
        progress = Progress()
        client = portal.EncodePortalClient(f"http://127.0.0.1:{self.server.server_port}")
        try:
            fetcher = EncodeFetcher(client, progress)
            selections = fetcher.plan_downloads(sources, assembly, False, listed_only)
        finally:
            self.messages = "\n".join(progress.findings)
        return {
            int(entry.file.accession[5:8]): f"{entry.cell}/{entry.tf}".rstrip("/")
            for entry in selections
        }

    def plan_text(self, text, **options):
        Path("listing").write_text(text)
        return self.plan_sources("listing", **options)

    def plan_table(self, rows, **options):
        return self.plan_text(format_metadata_table(rows), **options)


@pytest.fixture
def planner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(portal, "RETRY_DELAYS", (0,))
    monkeypatch.setattr(portal, "MIN_REQUEST_INTERVAL_SECONDS", 0)
    with run_portal_server(EXPERIMENT_ROWS) as server:
        yield FetchPlanner(server)


def select_rows(*file_ids):
    return [EXPERIMENT_ROWS[file_id - 1] for file_id in file_ids]


def build_alignments(file_id, **overrides):
    return build_metadata_row(file_id, file_id, "bam", "alignments", "1", **overrides)


def build_peaks(file_id, **overrides):
    return build_metadata_row(file_id, file_id, NARROWPEAK, IDR_PEAKS, "1, 2", **overrides)


def build_modification(target, treatment="", category="insertion", method="CRISPR"):
    return {
        "Biosample_treatments": treatment,
        "Biosample_genetic_modifications_methods": method,
        "Biosample_genetic_modifications_categories": category,
        "Biosample_genetic_modifications_targets": f"/targets/{target}-human/",
    }


@pytest.mark.parametrize(
    "text",
    [
        format_metadata_table(select_rows(4, 6, 7)),
        format_files_txt(select_rows(4, 6, 7), DEFAULT_QUERY),
        format_files_txt(select_rows(4, 6, 7), DEFAULT_QUERY, ["ENCSR001AAA", "ENCSR002AAA"]),
        format_files_txt(select_rows(4, 6, 7), DEFAULT_QUERY).partition("\n")[2],
    ],
    ids=["metadata.tsv", "files.txt", "cart", "only file URLs"],
)
def test_default_files_are_replaced_by_alignments(planner, text):
    assert planner.plan_text(text) == {1: "K562", 2: "K562", 5: "A", 7: "K562/CTCF"}
    assert "default files of 2 accessibility experiments" in planner.messages


@pytest.mark.parametrize("file_ids", [(1,), (3,), (3, 4)])
def test_filtered_table_is_used_as_it_is(planner, file_ids):
    assert tuple(planner.plan_table(select_rows(*file_ids))) == file_ids
    assert "used as it is for 1 accessibility experiment" in planner.messages


def test_files_txt_of_filtered_search_is_used_as_it_is(planner):
    text = format_files_txt(select_rows(4), "type=Experiment&files.file_type=bigWig")
    assert planner.plan_text(text) == {4: "K562"}


def test_listed_only_uses_default_files_without_request(planner):
    assert planner.plan_table(select_rows(4, 7), listed_only=True) == {4: "K562", 7: "K562/CTCF"}
    assert "--listed-only is set" in planner.messages
    assert not planner.server.request_log


def test_failed_lookup_of_alignments_suggests_listed_only(planner):
    planner.server.shutdown()
    planner.server.server_close()
    with pytest.raises(TfscaleError, match=r"lists no alignments.*--listed-only"):
        planner.plan_table(select_rows(4))


def test_files_that_portal_lacks_are_counted(planner):
    text = format_files_txt([*select_rows(1), build_alignments(99)], "type=Experiment")
    assert planner.plan_text(text) == {1: "K562"}
    assert "left out 1 accession of" in planner.messages
    assert "ENCFF099AAA" in planner.messages


def test_every_excluded_file_and_experiment_is_counted(planner):
    rows = [
        *select_rows(1, 3, 4),
        build_metadata_row(10, 1, "fastq", "reads", "1", File_assembly=""),
        build_metadata_row(11, 1, "bam", "unfiltered alignments", "1"),
        build_metadata_row(12, 1, "bam", "alignments", "2", File_Status="revoked"),
        build_alignments(13, Assay="total RNA-seq"),
        build_alignments(14, File_assembly="hg19"),
        build_alignments(15, File_download_URL="http://127.0.0.1:9/ENCFF015AAA.bam"),
    ]
    assert planner.plan_table(rows) == {1: "K562"}
    assert set(planner.messages.splitlines()[1:]) == {
        "left out 1 experiment with an unsupported assay: ENCSR013AAA (total RNA-seq)",
        "left out 1 experiment with no file for --assembly GRCh38: ENCSR014AAA (hg19)",
        "left out 1 experiment with only unusable files: "
        "ENCSR015AAA (ENCFF015AAA: no md5sum, or no download URL of the portal)",
        "left out 2 files: another file of the experiment is preferred",
        "left out 1 file: raw data, with no assembly",
        "left out 1 file: the output type is not supported",
        "left out 1 file: the status is revoked",
        "left out 1 file: the assay is not supported",
        "left out 1 file: for hg19, not GRCh38",
        "left out 1 file: no md5sum, or no download URL of the portal",
    }


def test_different_depletions_are_different_cells(planner):
    rows = [
        build_alignments(1, **build_modification("CTCF", "auxin")),
        build_peaks(2, **build_modification("CDK7", "auxin")),
        build_peaks(3, **build_modification("CTCF", "auxin")),
    ]
    assert planner.plan_table(rows) == {
        1: "K562 auxin insertion CTCF-human",
        2: "K562 auxin insertion CDK7-human/CTCF",
        3: "K562 auxin insertion CTCF-human/CTCF",
    }


@pytest.mark.parametrize(
    ("treatment", "expected_cell"),
    [("", "K562"), ("estradiol", "K562 estradiol"), ("auxin", "K562 auxin insertion CTCF-human")],
)
def test_epitope_tag_is_ignored_unless_it_is_an_induced_degron(planner, treatment, expected_cell):
    rows = [build_peaks(1, **build_modification("CTCF", treatment))]
    assert planner.plan_table(rows) == {1: f"{expected_cell}/CTCF"}


def test_tagged_line_is_matched_with_its_own_accessibility(planner):
    tag = build_modification("CTCF")
    assert planner.plan_table(
        [build_alignments(1), build_alignments(2, **tag), build_peaks(3, **tag)]
    ) == {1: "K562", 2: "K562 insertion CTCF-human", 3: "K562 insertion CTCF-human/CTCF"}


def test_different_modification_methods_are_different_cells(planner):
    rows = [
        build_alignments(1, **build_modification("REST", category="interference")),
        build_peaks(2, **build_modification("REST", category="interference", method="RNAi")),
    ]
    assert planner.plan_table(rows) == {
        1: "K562 interference REST-human CRISPR",
        2: "K562 interference REST-human RNAi/CTCF",
    }


def test_mouse_ages_are_looked_up(planner):
    embryo = {"life_stage_age": "embryonic 14.5 days"}
    biosamples = [{"life_stage": "adult", "age_display": f"{age} weeks"} for age in (8, 9)]
    adults = {"replicates": [{"library": {"biosample": entry}} for entry in biosamples]}
    planner.server.rows = [
        build_alignments(1, **MOUSE_LIVER, properties=embryo),
        build_peaks(2, **MOUSE_LIVER, properties=embryo),
        build_peaks(3, **MOUSE_LIVER, properties=adults),
    ]
    assert planner.plan_table(planner.server.rows, assembly="mm10") == {
        1: "liver ENCDO111AAA embryonic 14.5 days",
        2: "liver ENCDO111AAA embryonic 14.5 days/CTCF",
        3: "liver ENCDO111AAA adult 8 weeks and adult 9 weeks/CTCF",
    }


@pytest.mark.parametrize("search_status", [200, 503])
def test_experiments_of_unknown_age_are_different_cells(planner, search_status):
    planner.server.search_status = search_status
    planner.server.rows = [build_alignments(1, **MOUSE_LIVER), build_peaks(2, **MOUSE_LIVER)]
    assert planner.plan_table(planner.server.rows, assembly="mm10") == {
        1: "liver ENCDO111AAA ENCSR001AAA",
        2: "liver ENCDO111AAA ENCSR002AAA/CTCF",
    }
    assert "the ages of liver ENCDO111AAA are unknown" in planner.messages


def test_audits_are_shown_and_rank_repeated_experiments(planner):
    rows = [
        build_peaks(1, Audit_ERROR="extremely low read depth"),
        build_peaks(2, Audit_NOT_COMPLIANT="insufficient read depth, severe bottlenecking"),
        build_peaks(3, Experiment_date_released="2012-01-01"),
    ]
    assert planner.plan_table(rows)[3] == "K562/CTCF"
    assert "ENCSR001AAA found extremely low read depth (ERROR)" in planner.messages
    assert "; severe bottlenecking (NOT_COMPLIANT)" in planner.messages
    assert planner.plan_table(rows[:2]) == {1: "K562/CTCF ENCSR001AAA", 2: "K562/CTCF"}


def test_audit_of_second_replicate_or_beyond_header_is_shown(planner):
    rows = [*select_rows(1), build_metadata_row(2, 1, "bam", "alignments", "2", Audit_ERROR="\tx")]
    assert list(planner.plan_table(rows)) == [1, 2]
    assert "ENCSR001AAA found x (level not stated)" in planner.messages


def test_rewritten_dates_are_looked_up_to_rank_repeats(planner):
    planner.server.rows = [
        build_peaks(1, Experiment_date_released="2020-01-02"),
        build_peaks(2, Experiment_date_released="2020-02-01"),
    ]
    text = format_metadata_table(planner.server.rows)
    text = text.replace("2020-01-02", "02/01/2020").replace("2020-02-01", "01/02/2020")
    assert planner.plan_text(text) == {1: "K562/CTCF ENCSR001AAA", 2: "K562/CTCF"}


@pytest.mark.parametrize("other_version", ["v1.4.0", "v1.5.1"])
def test_file_in_two_analyses_is_selected_with_other_replicate(planner, other_version):
    both_analyses = {
        "File_analysis_title": "ENCODE4 v1.4.0 GRCh38, ENCODE4 v1.5.1 GRCh38",
        "File_analysis_status": "archived, released",
    }
    other_title = f"ENCODE4 {other_version} GRCh38"
    rows = [
        build_metadata_row(1, 1, "bam", "alignments", "1", **both_analyses),
        build_metadata_row(2, 1, "bam", "alignments", "2", File_analysis_title=other_title),
        build_metadata_row(3, 1, "bam", "alignments", "3", File_analysis_title="ENCODE3 GRCh38"),
    ]
    assert sorted(planner.plan_table(rows)) == [1, 2]


def test_archived_file_is_selected_only_if_named_or_listed(planner):
    archived = build_alignments(1, File_Status="archived")
    planner.server.rows = [archived]
    assert planner.plan_sources("ENCFF001AAA") == {1: "K562"}
    assert planner.plan_table([archived]) == {1: "K562"}
    assert "ENCFF001AAA of ENCSR001AAA is archived" in planner.messages
    assert planner.plan_table([archived, *select_rows(3)]) == {3: "K562"}
    with pytest.raises(InputError, match="no usable GRCh38 file"):
        planner.plan_sources("ENCSR001AAA")
    assert "ENCFF001AAA: archived, and not named" in planner.messages


@pytest.mark.parametrize(
    ("alias", "portal_name"),
    [
        ("mm39", "GRCm39"),
        ("grcm39", "GRCm39"),
        ("hg38", "GRCh38"),
        ("GRCh38.p14", "GRCh38"),
        ("GRCh37", "hg19"),
        ("GRCm38", "mm10"),
        ("hs1", "T2T-CHM13"),
    ],
)
def test_assembly_alias_selects_files(planner, alias, portal_name):
    rows = [
        build_alignments(1, File_assembly=portal_name),
        build_alignments(2, File_assembly="mm9"),
    ]
    assert planner.plan_table(rows, assembly=alias) == {1: "K562"}
