"""The filesystem layer detects an input that changes while it is open, or between jobs."""

import os
from pathlib import Path

import pytest

from tfscale import filesystem
from tfscale.errors import InputChangedError
from tfscale.filesystem import hashing

pytestmark = pytest.mark.usefixtures("golden_dataset_directory")


def test_file_modified_in_place_while_open_is_rejected():
    path = os.path.abspath("samples.csv")
    with pytest.raises(InputChangedError), filesystem.open_lines(path, "a sheet", "") as lines:
        next(lines)
        with open(path, "a") as sample_sheet:
            sample_sheet.write("delta,accessibility,,alpha.bw\n")


@pytest.mark.s3
def test_s3_object_replaced_while_open_is_rejected(s3_dataset):
    path = f"{s3_dataset.root_uri}/large"
    filesystem.write_bytes(path, b"a" * 2_000_000)
    with pytest.raises(InputChangedError), filesystem.open_input(path, "a file", "") as stream:
        stream.read(10)
        filesystem.write_bytes(path, b"b" * 2_000_000)
        stream.read()


@pytest.mark.parametrize("max_fully_hashed_size", [1 << 24, 1 << 17])
def test_edit_with_same_size_and_mtime_changes_fingerprint(monkeypatch, max_fully_hashed_size):
    monkeypatch.setattr(hashing, "MAX_FULLY_HASHED_SIZE", max_fully_hashed_size)
    path = Path("data").resolve()
    path.write_bytes(b"A" * 300_000)
    original_stat = path.stat()
    original_fingerprint = filesystem.get_fingerprint(str(path))

    Path("edited").write_bytes(b"A" * 150_000 + b"C" + b"A" * 149_999)
    os.utime("edited", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    os.replace("edited", path)
    assert filesystem.get_fingerprint(str(path)) != original_fingerprint
