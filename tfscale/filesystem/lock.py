"""An exclusive lock on a directory, on disk or S3, that is released if its holder is killed."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from threading import Event, Thread

from tfscale.errors import TfscaleError
from tfscale.filesystem.backends import get_filesystem, is_remote, join_path
from tfscale.filesystem.read import list_directory, translate_input_errors
from tfscale.filesystem.write import remove_file, translate_output_errors

LOCK_NAME = ".tfscale-lock"
LEASE_TIMEOUT_SECONDS = 30.0
LEASE_RENEWAL_SECONDS = 2.0
POLL_INTERVAL_SECONDS = 0.2


def lock_directory(directory: str) -> AbstractContextManager[None]:
    """Block until no other process holds the lock of `directory`, which must exist."""
    return _hold_lease(directory) if is_remote(directory) else _hold_file_lock(directory)


@contextmanager
def _hold_file_lock(directory: str) -> Iterator[None]:
    from filelock import FileLock

    lock_path = join_path(directory, LOCK_NAME)
    with ExitStack() as stack:
        with translate_output_errors(directory):
            stack.enter_context(FileLock(lock_path, mode=0o666))
        try:
            yield
        finally:
            # A waiter that locked the unlinked file retries.
            with suppress(OSError):
                os.remove(lock_path)


@contextmanager
def _hold_lease(directory: str) -> Iterator[None]:
    """Acquire a lease on the S3 `directory`, and renew it in a thread until the block exits."""
    import tenacity

    # The random delay prevents competing processes from colliding on every attempt.
    retry_until_acquired = tenacity.Retrying(
        retry=tenacity.retry_if_not_result(bool),
        wait=tenacity.wait_random(0, POLL_INTERVAL_SECONDS),
    )
    lease_name = f"{LOCK_NAME}-{uuid.uuid4().hex}"
    lease_path = join_path(directory, lease_name)
    released = Event()
    renewal_thread = Thread(target=_renew_lease, args=(lease_path, released), daemon=True)
    try:
        retry_until_acquired(_try_acquire_lease, directory, lease_name)
        renewal_thread.start()
        yield
    finally:
        released.set()
        if renewal_thread.is_alive():
            renewal_thread.join()
        # A lease that cannot be deleted expires.
        with suppress(OSError, TfscaleError):
            remove_file(lease_path)


def _try_acquire_lease(directory: str, lease_name: str) -> bool:
    """Write a lease object, and return whether a listing then shows no other lease.

    If there are other leases, delete this one and wait for their release before returning False.
    This needs only read-after-write consistency, and not conditional writes, which several
    S3-compatible stores lack.
    """
    lease_path = join_path(directory, lease_name)
    _write_lease(lease_path)
    other_names = _list_leases(directory) - {lease_name}
    if not other_names:
        return True
    remove_file(lease_path)
    for name in other_names:
        _wait_for_release(join_path(directory, name))
    return False


def _list_leases(directory: str) -> set[str]:
    return {name for name in list_directory(directory) if name.startswith(f"{LOCK_NAME}-")}


def _write_lease(path: str) -> None:
    with translate_output_errors(path):
        get_filesystem(path).pipe_file(path, uuid.uuid4().bytes)


def _renew_lease(path: str, released: Event) -> None:
    while not released.wait(LEASE_RENEWAL_SECONDS):
        with suppress(OSError, TfscaleError):
            _write_lease(path)


def _wait_for_release(path: str) -> None:
    """Return when the lease is released. Delete a lease that is not renewed within the timeout."""
    last_content = None
    last_renewal_time = time.monotonic()
    while time.monotonic() - last_renewal_time < LEASE_TIMEOUT_SECONDS:
        with translate_input_errors(path):
            try:
                content = get_filesystem(path).cat_file(path)
            except FileNotFoundError:
                return
        if content != last_content:
            last_content = content
            last_renewal_time = time.monotonic()
        time.sleep(POLL_INTERVAL_SECONDS)
    remove_file(path)
