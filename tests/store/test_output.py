import errno

import pytest
from helpers import read_directory_bytes

from tfscale import filesystem
from tfscale.errors import InputError, TfscaleError
from tfscale.store.output import OutputDirectory, build_track_file_names


def publish_result(directory, cache_key, file_names, overwrite=False):
    """Publish files that each contain `cache_key`. The first file is the marker."""
    output = OutputDirectory(str(directory), cache_key, overwrite)
    with output.stage_result(marker_name=file_names[0]) as staging_directory:
        for name in file_names:
            filesystem.write_bytes(f"{staging_directory}/{name}", cache_key.encode())
    return output


def read_visible_files(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


def test_different_result_is_replaced_only_with_overwrite_and_user_files_remain(tmp_path):
    (tmp_path / "notes").write_text("user data")
    assert publish_result(tmp_path, "old", ["index", "a"]).is_cached()
    expected = read_directory_bytes(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        publish_result(tmp_path, "new", ["other"])
    assert read_directory_bytes(tmp_path) == expected
    publish_result(tmp_path, "new", ["index", "b"], overwrite=True)
    assert read_visible_files(tmp_path) == {"notes": "user data", "index": "new", "b": "new"}


def test_user_file_with_result_file_name_is_not_replaced(tmp_path):
    (tmp_path / "index").write_text("user data")
    with pytest.raises(InputError):
        publish_result(tmp_path, "new", ["index"])
    assert read_visible_files(tmp_path) == {"index": "user data"}


def test_failed_job_leaves_previous_result_unchanged(tmp_path):
    publish_result(tmp_path, "old", ["index"])
    expected = read_directory_bytes(tmp_path)
    output = OutputDirectory(str(tmp_path), "new", overwrite=True)
    with (
        pytest.raises(TfscaleError, match="disk is full"),
        output.stage_result("index") as staging_directory,
    ):
        filesystem.write_bytes(f"{staging_directory}/a", b"a")
        with filesystem.open_atomic(f"{staging_directory}/index"):
            raise OSError(errno.ENOSPC, "No space left on device")
    assert read_directory_bytes(tmp_path) == expected


def test_manifest_cannot_delete_file_outside_its_directory(tmp_path):
    (tmp_path / "outside").write_text("data")
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    manifest = '{"run": "x", "files": {"../outside": 4}, "complete": true}'
    (output_directory / ".tfscale.json").write_text(manifest)
    publish_result(output_directory, "new", ["index"], overwrite=True)
    assert (tmp_path / "outside").exists()


def test_track_file_names_are_sanitized():
    actual = build_track_file_names([("CTCF", "MCF-7"), ("../x", "CD4+ T/$(id)")], "")
    assert list(actual.values()) == ["CTCF.MCF-7.bw", "_._x.CD4+_T___id_.bw"]


def test_colliding_track_file_names_are_rejected():
    with pytest.raises(InputError, match="both be written"):
        build_track_file_names([("A", "b c"), ("A", "b/c")], "")


def test_job_whose_staging_directory_was_deleted_publishes_nothing(tmp_path):
    slow_output = OutputDirectory(str(tmp_path), "key", overwrite=True)
    with (
        pytest.raises(TfscaleError, match="another job"),
        slow_output.stage_result("index") as staging_directory,
    ):
        filesystem.write_bytes(f"{staging_directory}/a", b"slow")
        publish_result(tmp_path, "key", ["index", "a"])
        filesystem.write_bytes(f"{staging_directory}/index", b"slow")
    assert read_visible_files(tmp_path) == {"index": "key", "a": "key"}


def test_truncated_result_is_not_cached(tmp_path):
    output = publish_result(tmp_path, "key", ["index", "a"])
    (tmp_path / "a").write_text("")
    assert not output.is_cached()
