"""What `check` and `submit motifs` print about motifs."""

from pathlib import Path

import pytest

from tfscale.cli.summaries import print_job_result
from tfscale.store.analysis_schemas import MotifSummary, TfMotifSummary

MATRIX = "A 9 1\nC 1 9\nG 1 1\nT 1 1\n"


@pytest.mark.usefixtures("golden_dataset_directory")
def test_check_lists_every_matching_motif(tfscale_cli):
    Path("known.txt").write_text(f">M1 TFB::TFA\n{MATRIX}>M2 TFA\n{MATRIX}")
    output = tfscale_cli("check", "--motifs", "known.txt").out
    assert "TFA: M2 TFA is used; motifs.names can select another match: M1 TFB::TFA" in output
    assert "TFB: M1 TFB::TFA (matched as a subunit of TFB::TFA)" in output


@pytest.mark.usefixtures("golden_dataset_directory")
def test_unnamed_matrix_is_used_only_if_configured(tfscale_cli):
    Path("known.txt").write_text(MATRIX)
    output = tfscale_cli("check", "--motifs", "known.txt", "--set", "motifs.names.TFA=known").out
    assert "TFA: known\n" in output
    assert "TFB: none found; motifs.names can select the database's only motif, 'known'" in output


@pytest.mark.parametrize(
    ("windows_used", "best_match", "expected_text"),
    [
        (0, None, "exceeds the selection threshold at none of its 40 peaks"),
        (6, None, "needs 10 sites, and no candidate has that many in the 6 peaks used"),
        (20, "TYY1_HUMAN", "TYY1_HUMAN (own)"),
    ],
)
def test_motif_summary_explains_result(capsys, windows_used, best_match, expected_text):
    record = TfMotifSummary(
        tf="YY1",
        method="filters",
        windows=40,
        windows_used=windows_used,
        motifs=1 if best_match else 0,
        best_match=best_match,
        best_q_value=None,
    )
    print_job_result(("motifs", MotifSummary(region="chr1", tfs=[record])))
    assert expected_text in capsys.readouterr().out
