import subprocess
import sys

import pytest


@pytest.mark.slow
def test_numba_loads_beside_a_directory_named_coverage(tmp_path):
    (tmp_path / "coverage").mkdir()
    script = "import tfscale.formats.bam_decoder, numba; print(numba.__name__)"
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert process.stdout == b"numba\n", process.stderr
