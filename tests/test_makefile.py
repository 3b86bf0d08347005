"""`make install` names a missing system package before it changes anything."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import REPOSITORY_ROOT

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.mark.parametrize(
    ("missing_header", "expected_packages"),
    [("stdio.h", "gcc libc6-dev zlib1g-dev"), ("zlib.h", "zlib1g-dev"), ("Python.h", "python-dev")],
)
def test_missing_header_is_reported_in_one_line(tmp_path, missing_header, expected_packages):
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(REPOSITORY_ROOT / name, tmp_path)
    compiler_path = tmp_path / "compiler.sh"
    compiler_path.write_text(f'case "$*" in *{missing_header}*) exit 1;; esac')
    (tmp_path / "python").symlink_to(sys.executable)

    process = subprocess.run(
        ["make", "install", f"PYTHON={tmp_path}/python"],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "CC": f"sh {compiler_path}"},
        capture_output=True,
        text=True,
    )
    (line,) = process.stderr.splitlines()
    assert f"apt-get install {expected_packages}." in line
    assert process.returncode == 2
    assert not (tmp_path / ".venv").exists()
