"""Node-local copies of files on S3, for libraries that read only from disk."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from threading import Lock
from typing import cast

from tfscale.errors import InputChangedError, TfscaleError
from tfscale.filesystem import copy_directory
from tfscale.filesystem.backends import get_filesystem, is_remote, map_requests
from tfscale.filesystem.copy_directory import hold_lock
from tfscale.filesystem.hashing import InputFile, compute_cache_key
from tfscale.filesystem.read import translate_input_errors

DOWNLOAD_CHUNK_BYTES = 1 << 23
# Copies that are not being read are removed to leave this fraction of the disk for other files.
FREE_DISK_FRACTION = 0.1
MAX_SUFFIX_LENGTH = 16

# This process's hold on the PROCESSES_LOCK of each directory of copies that it has used.
_process_locks: dict[Path, ExitStack] = {}
_process_locks_mutex = Lock()


@contextmanager
def ensure_local_copy(path: str) -> Iterator[str]:
    """Yield `path` if it is local, and otherwise the path of this node's copy of it.

    The processes of a node share one download of each version of an object. The copy has the
    object's last suffix, and a directory of its own. It may be removed once the block has exited.

    Raises:
        InputError: The object is missing or unreadable.
        InputChangedError: The object is replaced during the download.
        TfscaleError: The temporary directory's disk is full.
    """
    if not is_remote(path):
        yield path
        return
    input_file = InputFile.from_path(path)
    root = _get_root_directory()
    entry = root / compute_cache_key(input_file.fingerprint)
    copy_path = entry / f"copy{PurePosixPath(path).suffix[:MAX_SUFFIX_LENGTH]}"
    with ExitStack() as stack:
        with _translate_full_disk(input_file):
            _register_process(root)
            with hold_lock(root / copy_directory.ENTRIES_LOCK, fcntl.LOCK_EX):
                entry.mkdir(mode=0o700, exist_ok=True)
                stack.enter_context(hold_lock(entry / copy_directory.READERS_LOCK, fcntl.LOCK_SH))
                os.utime(entry)
            with hold_lock(entry / copy_directory.DOWNLOAD_LOCK, fcntl.LOCK_EX):
                if not copy_path.exists():
                    _download_atomically(input_file, copy_path, root)
        yield str(copy_path)


def release_local_copies() -> None:
    """End this process's use of the node's copies, and remove them if no other process uses any."""
    with _process_locks_mutex:
        while _process_locks:
            _process_locks.popitem()[1].close()
    # The cleaner removes whatever remains.
    with suppress(OSError):
        root = _get_root_directory()
        if not _is_private_directory(root):
            return
        with hold_lock(root / copy_directory.PROCESSES_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB) as lock:
            if lock is not None:
                copy_directory.remove_unread_copies(root)


def _get_root_directory() -> Path:
    return Path(tempfile.gettempdir(), f"tfscale-copies-{os.getuid()}")


def _is_private_directory(path: Path) -> bool:
    path_stat = path.lstat()
    is_owned = stat.S_ISDIR(path_stat.st_mode) and path_stat.st_uid == os.getuid()
    return is_owned and not path_stat.st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def _register_process(root: Path) -> None:
    """Create `root`, and retain its copies for as long as this process lives."""
    with suppress(FileExistsError):
        root.mkdir(mode=0o700)
    if not _is_private_directory(root):
        reason = "the directory for copies of S3 files is not private to this user"
        raise TfscaleError(root, reason, "Remove it, or set TMPDIR to another directory.")
    lock_path = root / copy_directory.PROCESSES_LOCK
    with _process_locks_mutex:
        if root not in _process_locks:
            stack = ExitStack()
            stack.enter_context(hold_lock(lock_path, fcntl.LOCK_SH))
            _process_locks[root] = stack
    lock_path.touch(mode=0o600)
    copy_directory.start_cleaner(root)


def _download_atomically(input_file: InputFile, copy_path: Path, root: Path) -> None:
    partial_path = copy_path.with_name("partial")
    try:
        with open(partial_path, "wb") as stream:
            _free_disk_space(root, _get_size(input_file))
            for chunk in _iter_chunks(input_file):
                # Concurrent downloads may have taken the space since the previous chunk.
                _free_disk_space(root, _get_size(input_file) - stream.tell())
                stream.write(chunk)
        if partial_path.stat().st_size != _get_size(input_file):
            raise InputChangedError.from_path(input_file.path)
        partial_path.chmod(0o400)
        partial_path.replace(copy_path)
    finally:
        partial_path.unlink(missing_ok=True)


def _iter_chunks(input_file: InputFile) -> Iterator[bytes]:
    """Yield the object's content from concurrent range requests, and verify its ETag afterwards."""
    path = input_file.path
    size = _get_size(input_file)

    def read_chunk(start: int) -> bytes:
        end = min(start + DOWNLOAD_CHUNK_BYTES, size)
        with translate_input_errors(path):
            return get_filesystem(path).cat_file(path, start=start, end=end)

    try:
        yield from map_requests(read_chunk, range(0, size, DOWNLOAD_CHUNK_BYTES), path)
    except TfscaleError:
        # A request fails if a shorter object has replaced this one.
        input_file.require_unchanged()
        raise
    input_file.require_unchanged()


def _get_size(input_file: InputFile) -> int:
    return cast(int, input_file.fingerprint[1])


def _free_disk_space(root: Path, required_bytes: int) -> None:
    """Remove unread copies as necessary, and raise ENOSPC if `required_bytes` still do not fit."""
    reserved_bytes = FREE_DISK_FRACTION * shutil.disk_usage(root).total
    copy_directory.remove_unread_copies(root, required_bytes + reserved_bytes)
    if shutil.disk_usage(root).free < required_bytes:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@contextmanager
def _translate_full_disk(input_file: InputFile) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        reason = (
            f"the disk of {tempfile.gettempdir()} is too full for a copy of this file "
            f"({_get_size(input_file):,} bytes)"
        )
        hint = "Free some space on every node, or set TMPDIR to a directory on a larger disk."
        raise TfscaleError(input_file.path, reason, hint) from None
