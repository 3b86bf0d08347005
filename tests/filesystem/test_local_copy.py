"""Node-local copies of S3 objects: one download, private files and bounded disk use."""

import fcntl
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import helpers
import numpy as np
import pytest

from tfscale import filesystem
from tfscale.errors import InputChangedError, TfscaleError
from tfscale.filesystem import copy_directory, local_copy
from tfscale.formats import bigwig_reader
from tfscale.genome.assembly import Assembly

OBJECT_SIZE = 100_000


@pytest.fixture
def root_directory(tmp_path, monkeypatch):
    """The directory of copies, in a temporary directory that no other test uses."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(copy_directory, "RETENTION_SECONDS", 0.2)
    yield tmp_path / f"tfscale-copies-{os.getuid()}"
    filesystem.release_local_copies()


def upload_object(s3_dataset, name, size=OBJECT_SIZE):
    uri = f"{s3_dataset.root_uri}/{name}"
    filesystem.write_bytes(uri, name[0].encode() * size)
    return uri


def read_copy(uri):
    with filesystem.ensure_local_copy(uri) as local_path:
        return Path(local_path).read_bytes()


def list_copy_names(root_directory):
    return sorted(path.name for path in root_directory.glob("*/*") if path.suffix != ".lock")


@pytest.mark.s3
def test_each_version_is_downloaded_once_and_removed_on_release(
    s3_dataset, root_directory, monkeypatch
):
    monkeypatch.setattr(local_copy, "DOWNLOAD_CHUNK_BYTES", 30_000)
    uri = upload_object(s3_dataset, "a.fa")
    s3_dataset.proxy.response_byte_count = 0
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read_copy, [uri] * 6)) == {b"a" * OBJECT_SIZE}
    assert OBJECT_SIZE < s3_dataset.proxy.response_byte_count < 2 * OBJECT_SIZE
    assert root_directory.stat().st_mode & 0o777 == 0o700

    upload_object(s3_dataset, "a.fa", size=0)
    assert read_copy(uri) == b""

    with copy_directory.hold_lock(root_directory / copy_directory.PROCESSES_LOCK, fcntl.LOCK_SH):
        filesystem.release_local_copies()
        assert list_copy_names(root_directory) == ["copy.fa", "copy.fa"]
    filesystem.release_local_copies()
    helpers.wait_until(lambda: not list_copy_names(root_directory), timeout_seconds=10)

    root_directory.chmod(0o777)
    with pytest.raises(TfscaleError, match="not private to this user"):
        read_copy(uri)


@pytest.mark.s3
@pytest.mark.parametrize("new_size", [1, OBJECT_SIZE + 1])
def test_object_replaced_during_download_leaves_no_copy(
    s3_dataset, root_directory, monkeypatch, new_size
):
    monkeypatch.setattr(local_copy, "DOWNLOAD_CHUNK_BYTES", 30_000)
    uri = upload_object(s3_dataset, "a.fa")

    def replace_object(root, required_bytes):
        if required_bytes == OBJECT_SIZE:
            upload_object(s3_dataset, "a.fa", new_size)

    monkeypatch.setattr(local_copy, "_free_disk_space", replace_object)
    with pytest.raises(InputChangedError, match=r"a\.fa: the file changed"):
        read_copy(uri)
    assert not list_copy_names(root_directory)


@pytest.mark.s3
def test_full_disk_evicts_only_unread_copies(s3_dataset, root_directory, monkeypatch):
    def get_disk_usage(path):
        total = 2.5 * OBJECT_SIZE
        used = sum(file.stat().st_size for file in root_directory.glob("*/*"))
        return SimpleNamespace(total=total, free=total - used)

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    uris = [upload_object(s3_dataset, name) for name in ("a.1", "b.2", "c.3")]
    with filesystem.ensure_local_copy(uris[0]):
        read_copy(uris[1])
        with filesystem.ensure_local_copy(uris[2]):
            assert list_copy_names(root_directory) == ["copy.1", "copy.3"]
            with pytest.raises(TfscaleError, match=r"b\.2: .*too full.*100,000 bytes.*TMPDIR"):
                read_copy(uris[1])


@pytest.mark.s3
def test_bigwig_is_downloaded_for_values_but_not_for_header(s3_dataset, root_directory, tmp_path):
    values = np.random.default_rng(0).random(1 << 19, np.float32)
    helpers.write_bigwig(tmp_path / "a.bw", {"a": values})
    file_size = (tmp_path / "a.bw").stat().st_size
    uri = f"{s3_dataset.root_uri}/a.bw"
    filesystem.link_or_copy(str(tmp_path / "a.bw"), uri)

    s3_dataset.proxy.response_byte_count = 0
    assembly = Assembly(bigwig_reader.read_bigwig_contig_sizes(uri))
    assert s3_dataset.proxy.response_byte_count < file_size / 2

    for start in (0, 9000, 18_000):
        global_start = assembly.offsets["a"] + start
        actual = bigwig_reader.read_bigwig_values(uri, assembly, global_start, global_start + 9)
        np.testing.assert_array_equal(actual, values[start : start + 9])
    assert file_size < s3_dataset.proxy.response_byte_count < 2 * file_size


def test_cleaner_removes_copies_after_last_process_releases_its_lock(root_directory):
    entry = root_directory / "entry"
    entry.mkdir(parents=True)
    (entry / "partial").touch()
    processes_path = root_directory / copy_directory.PROCESSES_LOCK
    with copy_directory.hold_lock(processes_path, fcntl.LOCK_SH):
        os.utime(processes_path, (0, 0))
        copy_directory.start_cleaner(root_directory)
        helpers.wait_until(lambda: processes_path.stat().st_mtime > 0, timeout_seconds=10)
        assert entry.exists()
    helpers.wait_until(lambda: not entry.exists(), timeout_seconds=10)
