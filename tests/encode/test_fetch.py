from pathlib import Path

import numpy as np
import pytest
from encode_portal import (
    IDR_PEAKS,
    NARROWPEAK,
    build_file_content,
    build_metadata_row,
    format_files_txt,
    format_metadata_table,
    run_portal_server,
)
from helpers import SHARED_DATA_DIRECTORY, requires_real_data

from tfscale.config.sample_sheet import read_sample_sheet
from tfscale.encode import portal

ACCESSION_LENGTH = len("ENCFF000AAA")
ARCHIVED = {"File_analysis_title": "ENCODE3 GRCh38", "File_analysis_status": "archived"}
TREATED = {"Biosample_treatments": "estradiol", "Biosample_treatments_amount": "10 nM"}
METADATA_ROWS = [
    build_metadata_row(1, 1, "bam", "alignments", "1"),
    build_metadata_row(2, 1, "bam", "alignments", "2"),
    build_metadata_row(3, 1, "bam", "alignments", "1", **ARCHIVED),
    build_metadata_row(4, 1, "bam", "unfiltered alignments", "1"),
    build_metadata_row(5, 1, "bam", "alignments", "3", File_Status="revoked"),
    build_metadata_row(6, 1, "bam", "alignments", "1", File_assembly="hg19"),
    build_metadata_row(7, 1, "bigWig", "read-depth normalized signal", "1"),
    build_metadata_row(8, 1, "fastq", "reads", "1", File_assembly=""),
    build_metadata_row(10, 2, NARROWPEAK, IDR_PEAKS, "1"),
    build_metadata_row(11, 2, NARROWPEAK, IDR_PEAKS, "1, 2"),
    build_metadata_row(12, 2, NARROWPEAK, f"conservative {IDR_PEAKS}", "1, 2", **ARCHIVED),
    build_metadata_row(14, 2, NARROWPEAK, "peaks", "1, 2", File_analysis_title="Lab custom GRCh38"),
    build_metadata_row(15, 2, NARROWPEAK, "peaks", "1", File_download_URL=""),
    build_metadata_row(13, 2, "bigWig", "signal p-value", "1, 2"),
    build_metadata_row(20, 3, "bam", "alignments", "1", **TREATED),
    build_metadata_row(30, 4, "bam", "alignments", "1", Experiment_date_released="2012-01-01"),
    build_metadata_row(40, 5, NARROWPEAK, IDR_PEAKS, "1", Audit_ERROR="extremely low read depth"),
    build_metadata_row(
        50, 6, "bam", "alignments", "1", Biosample_term_name="=liver", Biosample_type="tissue"
    ),
]


@pytest.fixture
def portal_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(portal, "RETRY_DELAYS", (0.01, 0.01))
    with run_portal_server(METADATA_ROWS) as server:
        yield server


@pytest.fixture
def run_fetch(tfscale_cli, portal_server):
    portal_url = f"http://127.0.0.1:{portal_server.server_port}"

    def run_command(*arguments, **options):
        return tfscale_cli("fetch", "encode", *arguments, "--portal", portal_url, **options)

    return run_command


def read_verified_sample_sheet():
    """Check the content of each downloaded file, and return (cell, kind, tf, file ID) rows."""
    rows = []
    for sample in read_sample_sheet(str(Path("encode/samples.csv").absolute()))[0]:
        path = Path(sample.path)
        accession = path.name[:ACCESSION_LENGTH]
        assert path.read_bytes() == build_file_content(accession)
        file_id = int(accession.removeprefix("ENCFF").removesuffix("AAA"))
        rows.append((sample.cell, sample.kind, sample.tf, file_id))
    return rows


@pytest.mark.parametrize(
    "sources",
    [[f"ENCSR00{index}AAA" for index in range(1, 7)], ["metadata.tsv"]],
    ids=["accessions", "table"],
)
def test_fetch_selects_one_file_per_replicate_and_separates_experiments(
    run_fetch, portal_server, sources
):
    Path("metadata.tsv").write_text(format_metadata_table(METADATA_ROWS))
    output = run_fetch(*sources)
    assert read_verified_sample_sheet() == [
        ("'=liver ENCDO000AAA", "accessibility", "", 50),
        ("K562", "accessibility", "", 1),
        ("K562", "accessibility", "", 2),
        ("K562 ENCSR004AAA", "accessibility", "", 30),
        ("K562", "peaks", "CTCF", 11),
        ("K562", "peaks", "CTCF ENCSR005AAA", 40),
        ("K562 estradiol 10 nM", "accessibility", "", 20),
    ]
    assert "ENCFF011AAA.bed.gz of ENCSR002AAA (IDR thresholded peaks" in output.out
    assert "extremely low read depth" in output.err
    # The portal's rate limit is ten requests a second.
    timestamps = np.array([request.timestamp for request in portal_server.request_log])
    assert (timestamps[10:] - timestamps[:-10]).min() > 1


def test_fetch_takes_unshifted_atac_alignments_for_default_files(run_fetch, portal_server):
    bigwig = build_metadata_row(1, 1, "bigWig", "signal p-value", "1", Assay="ATAC-seq")
    portal_server.rows = [
        bigwig,
        build_metadata_row(2, 1, "bam", "alignments", "1", Assay="ATAC-seq"),
    ]
    query = "type=Experiment&files.preferred_default=true"
    Path("files.txt").write_text(format_files_txt([bigwig], query))
    assert "the alignments were looked up" in run_fetch("files.txt").err
    assert read_verified_sample_sheet() == [("K562", "accessibility", "", 2)]
    (sample,) = read_sample_sheet(str(Path("encode/samples.csv").absolute()))[0]
    assert sample.assay == "ATAC-seq"
    assert sample.needs_tn5_shift

    output = run_fetch("files.txt", "--listed-only", expected_exit_code=2)
    assert "ENCSR001AAA (signal p-value)" in output.err


def test_fetch_selects_requested_file_and_signal(run_fetch):
    run_fetch("ENCFF007AAA", "encsr002aaa", "--signal")
    assert [file_id for *_, file_id in read_verified_sample_sheet()] == [7, 11, 13]


def test_fetch_warns_about_mixed_or_missing_accessibility(run_fetch):
    assert "several types" in run_fetch("ENCFF007AAA", "ENCSR003AAA", "--dry-run").err
    assert "binding needs: K562" in run_fetch("ENCSR002AAA", "ENCSR003AAA", "--dry-run").err


def test_fetch_does_not_replace_different_sample_sheet(run_fetch):
    run_fetch("ENCFF007AAA")
    output = run_fetch("ENCSR001AAA", expected_exit_code=2)
    assert "a different sample sheet already exists" in output.err


def test_dry_run_lists_files_of_assembly_without_downloading(run_fetch):
    assert "ENCFF006AAA" in run_fetch("ENCSR001AAA", "--assembly", "hg19", "--dry-run").out
    assert not Path("encode/ENCFF006AAA.bam").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["ENCFF005AAA"], "is not revoked or restricted"),
        (["ENCFF006AAA"], "for hg19"),
        (["ENCFF004AAA"], "unfiltered alignments of DNase-seq) is unusable"),
        (["ENCFF001AAA", "ENCFF003AAA"], "has a replicate that"),
        (["ENCSR999AAA"], "no released or archived file"),
        (["ENCSR002AAA", "--assembly", "mm10"], "The files are for GRCh38"),
        (["http://127.0.0.1:9/metadata/?type=Experiment"], "the argument is a URL"),
        (["ENCSR1"], "neither an accession nor a file"),
    ],
)
def test_invalid_source_reports_reason(run_fetch, arguments, expected_message):
    assert expected_message in run_fetch(*arguments, expected_exit_code=2).err


@pytest.mark.parametrize(
    ("faults", "expects_range_request"),
    [
        (["truncate"], True),
        ([503, 429], False),
        (["corrupt"], False),
        (["truncate", "ignore_range"], True),
    ],
)
def test_download_recovers_from_transient_faults(
    run_fetch, portal_server, faults, expects_range_request
):
    portal_server.faults = list(faults)
    run_fetch("ENCFF001AAA")
    assert len(read_verified_sample_sheet()) == 1
    assert not list(Path("encode").glob("*.partial"))
    assert bool(portal_server.request_log[-1].range_header) == expects_range_request


def test_rerun_resumes_failed_download_and_skips_complete_one(run_fetch, portal_server):
    portal_server.faults = ["truncate", 403]
    assert "secret" not in run_fetch("ENCFF001AAA", expected_exit_code=1).err
    assert [path.suffix for path in Path("encode").iterdir()] == [".partial"]

    run_fetch("ENCFF001AAA")
    assert portal_server.request_log[-1].range_header
    assert read_verified_sample_sheet()

    run_fetch("ENCFF001AAA")
    assert portal_server.request_log[-1].path == "/metadata/"


def test_repeated_checksum_mismatch_fails_and_leaves_no_file(run_fetch, portal_server):
    portal_server.faults = ["corrupt", "corrupt"]
    output = run_fetch("ENCFF002AAA", "--out", "other", expected_exit_code=1)
    assert "md5sum was wrong" in output.err
    assert not list(Path("other").iterdir())


@requires_real_data
def test_real_metadata_table_gives_one_peak_file_per_experiment(run_fetch):
    table_path = SHARED_DATA_DIRECTORY / "formats/metadata/encode_portal_metadata.tsv"
    output = run_fetch(table_path, "--dry-run")
    assert "peaks but no accessibility" in output.err
    file_lines = output.out.splitlines()[:-1]
    experiment_accessions = {line.split(" of ")[1][:ACCESSION_LENGTH] for line in file_lines}
    assert len(file_lines) == len(experiment_accessions) == 7
    for line in file_lines:
        assert "GRCh38" in line
        assert ".bed.gz" in line
