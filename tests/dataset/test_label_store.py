"""The label store applies the sample sheet's format, and logs how each file was read."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("golden_dataset_directory")


def set_peak_format(path, format_name):
    header, *rows = Path("samples.csv").read_text().splitlines()
    rows = [f"{row},{format_name if row.endswith(path) else ''}" for row in rows]
    Path("samples.csv").write_text("\n".join([f"{header},format", *rows]) + "\n")


def test_check_describes_peaks_and_blacklist_also_from_the_cache(tfscale_cli):
    Path("blacklist.bed").write_text("chrA\t10\t20\nchrUn\t1\t2\n")
    for _ in range(2):
        log = tfscale_cli("check", "--set=blacklist=blacklist.bed", "--set=labels.width=20").err
        assert "blacklist.bed: BED (0-based); 1 interval; 1 interval on unknown chromosomes" in log
        assert log.count("TFA.alpha.bed: BED (0-based)") == 1
        assert "are used (labels.width is 20)" in log


def test_sample_sheet_format_is_applied_to_a_cached_file(tfscale_cli):
    assert "TFA.alpha.bed: BED (0-based)" in tfscale_cli("check").err
    set_peak_format("TFA.alpha.bed", "one_based")
    assert "TFA.alpha.bed: GRanges table (1-based)" in tfscale_cli("check").err
