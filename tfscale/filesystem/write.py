"""Atomic writes, moves and deletions, on disk or S3."""

import errno
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tfscale.errors import InputError, TfscaleError
from tfscale.filesystem.backends import (
    find_existing_ancestor,
    get_filesystem,
    get_parent_directory,
    is_remote,
    join_path,
    map_requests,
    translate_s3_errors,
)
from tfscale.filesystem.read import list_file_sizes, open_binary

PARTIAL_SUFFIX = ".partial"
_UNWRITABLE_PATH_ERRORS = (PermissionError, NotADirectoryError, FileExistsError, IsADirectoryError)


@contextmanager
def translate_output_errors(path: str) -> Iterator[None]:
    """Translate the errors that the block raises while writing to `path`.

    Raises:
        TfscaleError: The disk is full, or the quota is exceeded.
        InputError: `path` is not a writable location.
    """
    try:
        with translate_s3_errors(path):
            yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            hint = "Free some space (see `tfscale workdir`) and run the same command again."
            raise TfscaleError(path, "the disk is full", hint) from None
        is_bucket_missing = is_remote(path) and isinstance(error, FileNotFoundError)
        if (
            isinstance(error, _UNWRITABLE_PATH_ERRORS)
            or is_bucket_missing
            or error.errno in (errno.EROFS, errno.ENAMETOOLONG)
        ):
            reason = f"cannot be written ({error.strerror or error})"
            raise InputError(path, reason, "Choose another --out or --workdir.") from None
        raise


@contextmanager
def open_atomic(path: str) -> Iterator[BinaryIO]:
    """Open a seekable temporary file, which replaces `path` only if the block exits normally."""
    staging_directory = tempfile.gettempdir() if is_remote(path) else get_parent_directory(path)
    partial_path = join_path(staging_directory, f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with translate_output_errors(path):
            os.makedirs(staging_directory, exist_ok=True)
            with open(partial_path, "wb") as stream:
                yield stream
            if is_remote(path):
                get_filesystem(path).put_file(partial_path, path)
            else:
                os.replace(partial_path, path)
    finally:
        with suppress(OSError):
            os.remove(partial_path)


def write_bytes(path: str, data: bytes) -> None:
    """Write `data` to `path` atomically."""
    with open_atomic(path) as stream:
        stream.write(data)


def write_json(path: str, value: object) -> None:
    """Write `value` to `path` atomically as indented JSON. NaN and infinity raise ValueError."""
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def require_writable(directory: str) -> None:
    """Raise InputError unless a file can be created in `directory`.

    On disk, the probe file is created in the nearest existing ancestor, so that the check does
    not create any directory.
    """
    with translate_output_errors(directory):
        if is_remote(directory):
            probe_path = join_path(directory, f".{uuid.uuid4().hex}")
            get_filesystem(directory).pipe_file(probe_path, b"")
            get_filesystem(directory).rm_file(probe_path)
        else:
            tempfile.TemporaryFile(dir=find_existing_ancestor(directory)).close()


def link_or_copy(source: str, destination: str) -> None:
    """Hard-link the immutable file `source` to `destination`, or copy it if linking fails."""
    if not (is_remote(source) or is_remote(destination)):
        with suppress(OSError):
            os.makedirs(get_parent_directory(destination), exist_ok=True)
            os.link(source, destination)
            return
    with open_binary(source) as source_stream, open_atomic(destination) as destination_stream:
        shutil.copyfileobj(source_stream, destination_stream)


def move_file(source: str, destination: str) -> None:
    """Move `source` to `destination`, which must be on the same filesystem or bucket."""
    with translate_output_errors(destination):
        if is_remote(source):
            get_filesystem(source).cp_file(source, destination)
            get_filesystem(source).rm_file(source)
        else:
            os.makedirs(get_parent_directory(destination), exist_ok=True)
            os.replace(source, destination)


def remove_file(path: str) -> None:
    """Delete the file at `path`, if it exists. A directory is never deleted."""
    with suppress(FileNotFoundError), translate_s3_errors(path):
        if is_remote(path):
            get_filesystem(path).rm_file(path)
        else:
            os.remove(path)


def remove_recursively(path: str) -> None:
    """Delete the file or directory tree at `path`, if it exists. Globs are not expanded."""
    with suppress(FileNotFoundError), translate_s3_errors(path):
        if is_remote(path):
            remove_object = get_filesystem(path).rm_file
            object_paths = list(list_file_sizes(path))
            list(map_requests(remove_object, object_paths, path))
        elif os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            os.remove(path)
