"""A node's directory of downloaded files: its locks, and the removal of its copies.

Each copy has a subdirectory. The locks are `flock` locks, which the kernel releases when their
holder is killed:

| lock | holder |
|---|---|
| PROCESSES_LOCK | shared: every process that has used a copy, until it exits |
| ENTRIES_LOCK | exclusive: a process that adds or removes a subdirectory |
| CLEANER_LOCK | exclusive: the cleaner |
| READERS_LOCK, in a subdirectory | shared: every block that is reading the copy |
| DOWNLOAD_LOCK, in a subdirectory | exclusive: the process that downloads it |

Ray kills its workers, so they cannot remove copies at exit. A detached cleaner process does, which
runs this file as a script. The file therefore imports only the standard library.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PROCESSES_LOCK = "processes.lock"
ENTRIES_LOCK = "entries.lock"
CLEANER_LOCK = "cleaner.lock"
READERS_LOCK = "readers.lock"
DOWNLOAD_LOCK = "download.lock"

# Copies outlive the last process that used one by this long, for the workers that replace it.
RETENTION_SECONDS = 60.0
POLLS_PER_RETENTION = 60


@contextmanager
def hold_lock(path: Path, operation: int) -> Iterator[int | None]:
    """Yield the descriptor of the locked `path`, or None if a LOCK_NB `operation` would block."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, operation)
            is_locked = True
        except BlockingIOError:
            is_locked = False
        yield descriptor if is_locked else None
    finally:
        os.close(descriptor)


def list_entries(root: Path) -> list[Path]:
    """Return the subdirectory of each copy."""
    return [path for path in root.iterdir() if path.is_dir()]


def remove_unread_copies(root: Path, target_free_bytes: float = float("inf")) -> None:
    """Remove copies that no block is reading, least recently used first.

    Args:
        root: The directory of copies.
        target_free_bytes: The free disk space at which to stop. By default, all are removed.
    """
    with hold_lock(root / ENTRIES_LOCK, fcntl.LOCK_EX):
        for entry in sorted(list_entries(root), key=os.path.getmtime):
            if shutil.disk_usage(root).free >= target_free_bytes:
                return
            with hold_lock(entry / READERS_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB) as lock:
                if lock is not None:
                    shutil.rmtree(entry, ignore_errors=True)


def start_cleaner(root: Path) -> None:
    """Start the cleaner unless it is running. The caller must hold PROCESSES_LOCK."""
    with hold_lock(root / CLEANER_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB) as lock:
        if lock is None:
            return
        subprocess.run(
            [sys.executable, "-I", "-S", __file__, root, str(lock), str(RETENTION_SECONDS)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[lock],
            start_new_session=True,
            check=True,
        )


def run_cleaner(root: Path, cleaner_lock: int, retention_seconds: float) -> None:
    """Wait until no process has used a copy for `retention_seconds`, and remove the copies."""
    processes_path = root / PROCESSES_LOCK
    while True:
        time.sleep(retention_seconds / POLLS_PER_RETENTION)
        with hold_lock(processes_path, fcntl.LOCK_EX | fcntl.LOCK_NB) as lock:
            if lock is None:
                os.utime(processes_path)
                continue
            idle_seconds = time.time() - os.path.getmtime(processes_path)
            if idle_seconds >= retention_seconds or not list_entries(root):
                remove_unread_copies(root)
                # The next process to acquire PROCESSES_LOCK must be able to start a cleaner.
                os.close(cleaner_lock)
                return


# The parent exits at once, so that the cleaner is not a child of a Ray worker.
if __name__ == "__main__" and not os.fork():
    run_cleaner(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
