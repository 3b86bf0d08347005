import logging
import subprocess
import sys

import pytest

from tfscale.progress import Progress


class RecordingProgress(Progress):
    """Overrides `note` without calling the base method."""

    def __init__(self):
        super().__init__()
        self.notes = []

    def note(self, text):
        self.notes.append(text)


@pytest.fixture
def progress(caplog):
    caplog.set_level(logging.INFO, logger="tfscale")
    return RecordingProgress()


def test_log_info_logs_and_displays_every_message(progress, caplog):
    progress.log_info("50% done")
    progress.log_info("50% done")
    assert caplog.record_tuples == [("tfscale", logging.INFO, "50% done")] * 2
    assert progress.notes == ["50% done"] * 2
    assert not progress.findings


@pytest.mark.parametrize("method_name", ["log_diagnostic", "finding"])
def test_diagnostic_is_logged_displayed_and_recorded_once(progress, caplog, method_name):
    for _ in range(2):
        getattr(progress, method_name)("chrM is skipped")
    assert caplog.record_tuples == [("tfscale", logging.INFO, "chrM is skipped")]
    assert progress.notes == ["chrM is skipped"]
    assert list(progress.findings) == ["chrM is skipped"]


def test_warning_is_logged_without_prefix_and_displayed_with_prefix(progress, caplog):
    progress.log_warning("CTCF has no peaks")
    progress.log_diagnostic("Warning: CTCF has no peaks")
    assert caplog.record_tuples == [("tfscale", logging.WARNING, "CTCF has no peaks")]
    assert progress.notes == ["Warning: CTCF has no peaks"]
    assert list(progress.findings) == ["Warning: CTCF has no peaks"]


def test_overridden_finding_receives_diagnostics_and_warnings():
    received = []

    class FindingProgress(Progress):
        def finding(self, text):
            received.append(text)

    progress = FindingProgress()
    progress.log_diagnostic("chrM is skipped")
    progress.log_warning("CTCF has no peaks")
    assert received == ["chrM is skipped", "Warning: CTCF has no peaks"]


def test_progress_prints_nothing_when_logging_is_not_configured():
    # pytest installs logging handlers, so this needs a new process.
    script = "from tfscale.progress import Progress; Progress().log_warning('CTCF has no peaks')"
    completed_process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True
    )
    assert completed_process.stdout == b""
    assert completed_process.stderr == b""
