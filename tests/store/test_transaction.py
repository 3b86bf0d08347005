"""A failure at any file operation of a commit leaves the old result or the new one, complete."""

import builtins
import errno
import itertools
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import pytest
from s3fs import S3FileSystem

from tfscale import filesystem
from tfscale.errors import InputError, TfscaleError
from tfscale.filesystem import lock
from tfscale.store.model import StoredModel
from tfscale.store.output import OutputDirectory
from tfscale.store.transaction import JOURNAL_NAME, OutputManifest, recover_directory

# Each result has a file that the other lacks. The first name marks a complete result.
RESULT_FILE_NAMES = {"old": ["index", "shared", "old/only"], "new": ["index", "shared", "new/only"]}
USER_FILES = {"notes": "user data"}
OS_FUNCTION_NAMES = [
    "open",
    "mkdir",
    "replace",
    "remove",
    "unlink",
    "rmdir",
    "stat",
    "lstat",
    "scandir",
    "listdir",
]
DISK_OPERATIONS = [(builtins, "open"), *((os, name) for name in OS_FUNCTION_NAMES)]
S3_WRITES = ("put_object", "copy_object", "delete_object")


def publish_result(directory, cache_key, fault_context=None):
    """Publish a result. `fault_context` yields a function to call once the files are staged."""
    output = OutputDirectory(directory, cache_key, overwrite=True)
    with (
        fault_context or nullcontext() as enable_faults,
        output.stage_result("index") as staging_directory,
    ):
        for name in RESULT_FILE_NAMES[cache_key]:
            filesystem.write_bytes(f"{staging_directory}/{name}", f"{cache_key} {name}".encode())
        if enable_faults:
            enable_faults()


def read_visible_files(directory):
    names = [path.removeprefix(f"{directory}/") for path in filesystem.list_file_sizes(directory)]
    return {
        name: filesystem.read_bytes(f"{directory}/{name}").decode()
        for name in names
        if not name.startswith(".")
    }


def build_expected_files(cache_key):
    return {name: f"{cache_key} {name}" for name in RESULT_FILE_NAMES[cache_key]} | USER_FILES


def require_complete_result(directory):
    """Assert that `directory` has one complete result and the user's files. Return its key."""
    cache_key = OutputManifest.read(directory).run
    assert read_visible_files(directory) == build_expected_files(cache_key)
    assert OutputDirectory(directory, cache_key).is_cached()
    return cache_key


def assert_marker_implies_complete_result(directory):
    """Assert that if `index` exists, even before recovery, its result is complete."""
    actual = read_visible_files(directory)
    if "index" in actual:
        cache_key = actual["index"].split()[0]
        assert actual == build_expected_files(cache_key)


def create_old_result(directory):
    filesystem.write_bytes(f"{directory}/notes", b"user data")
    publish_result(directory, "old")
    return directory


class FaultInjector:
    """Counts operations, and calls `on_fault(name, is_first)` from `fault_index` onward."""

    def __init__(self, fault_index, on_fault):
        self.fault_index = fault_index
        self.on_fault = on_fault
        self.operation_count = 0
        self.is_enabled = False

    @property
    def has_fired(self):
        return self.operation_count > self.fault_index

    def enable(self):
        self.is_enabled = True

    def count_operation(self, name):
        if self.is_enabled:
            self.operation_count += 1
            if self.has_fired:
                self.on_fault(name, self.operation_count == self.fault_index + 1)

    @contextmanager
    def patch_disk(self):
        def wrap_operation(name, function):
            def wrapper(*args, **kwargs):
                self.count_operation("create" if "wb" in args else name)
                return function(*args, **kwargs)

            return wrapper

        with pytest.MonkeyPatch.context() as patch:
            for module, name in DISK_OPERATIONS:
                patch.setattr(module, name, wrap_operation(name, getattr(module, name)))
            yield self.enable

    @contextmanager
    def patch_s3(self, only_writes, after_request):
        call_s3 = S3FileSystem._call_s3

        async def wrapper(s3, method, *args, **kwargs):
            is_counted = method in S3_WRITES or not only_writes
            if is_counted and not after_request:
                self.count_operation(method)
            response = await call_s3(s3, method, *args, **kwargs)
            if is_counted and after_request:
                self.count_operation(method)
            return response

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(S3FileSystem, "_call_s3", wrapper)
            yield self.enable


def fail_once(name, is_first):
    if is_first:
        raise OSError(errno.EIO, "Input/output error")


def fill_disk(name, is_first):
    if name in ("create", "mkdir"):
        raise OSError(errno.ENOSPC, "No space left on device")


def interrupt_repeatedly(name, is_first):
    signal.raise_signal(signal.SIGINT)


def drop_connection(name, is_first):
    raise OSError(errno.EIO, "Input/output error")


@pytest.fixture(autouse=True)
def default_sigint_handler():
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize("on_fault", [fail_once, fill_disk, interrupt_repeatedly])
@pytest.mark.slow
def test_disk_fault_at_every_operation_leaves_complete_result(tmp_path, on_fault):
    surviving_keys = []
    for fault_index in itertools.count():
        directory = create_old_result(str(tmp_path / str(fault_index)))
        injector = FaultInjector(fault_index, on_fault)
        try:
            publish_result(directory, "new", injector.patch_disk())
        except OSError, TfscaleError, KeyboardInterrupt:
            surviving_keys.append(require_complete_result(directory))
        else:
            assert require_complete_result(directory) == "new"
            assert not (injector.has_fired and on_fault is interrupt_repeatedly)
        publish_result(directory, "new")
        assert [path.name for path in Path(directory).glob(".*")] == [".tfscale.json"]
        if not injector.has_fired:
            break
    assert fault_index > 25
    assert "old" in surviving_keys
    assert not Path(directory, "old").exists()


def kill_process(name, is_first):
    os.kill(os.getpid(), signal.SIGKILL)


def run_until_killed(function, fault_index):
    """Run `function(injector)` in a child process, and return whether SIGKILL ended it."""
    injector = FaultInjector(fault_index, kill_process)
    process = multiprocessing.get_context("fork").Process(target=function, args=[injector])
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def kill_commit(directory, fault_index):
    create_old_result(directory)
    return run_until_killed(
        lambda injector: publish_result(directory, "new", injector.patch_disk()), fault_index
    )


def kill_commit_before_manifest(tmp_path):
    """Return a directory in which the new files have moved in, but are not yet committed."""
    for fault_index in itertools.count():
        directory = str(tmp_path / f"killed-{fault_index}")
        assert kill_commit(directory, fault_index)
        if read_visible_files(directory).get("index") == "new index":
            break
    return directory, fault_index


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_sigkill_at_every_operation_is_recovered_by_next_reader(tmp_path):
    recovered_keys = set()
    for fault_index in itertools.count():
        directory = str(tmp_path / str(fault_index))
        if not kill_commit(directory, fault_index):
            break
        assert_marker_implies_complete_result(directory)
        StoredModel.has_card(directory)
        assert not Path(directory, JOURNAL_NAME).exists()
        recovered_keys.add(require_complete_result(directory))
    assert recovered_keys == {"old", "new"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_sigkill_at_every_operation_of_recovery_is_recovered(tmp_path):
    _, commit_fault_index = kill_commit_before_manifest(tmp_path)
    for fault_index in itertools.count():
        directory = str(tmp_path / str(fault_index))
        kill_commit(directory, commit_fault_index)

        def recover_with_faults(injector, directory=directory):
            with injector.patch_disk() as enable_faults:
                enable_faults()
                recover_directory(directory)

        was_killed = run_until_killed(recover_with_faults, fault_index)
        assert_marker_implies_complete_result(directory)
        recover_directory(directory)
        assert require_complete_result(directory) == "old"
        if not was_killed:
            break
    assert fault_index > 10


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_recovery_preserves_file_edited_after_sigkill(tmp_path):
    directory, _ = kill_commit_before_manifest(tmp_path)
    Path(directory, "shared").write_text("my edit   ")
    with pytest.raises(InputError, match="shared changed after a job was interrupted"):
        recover_directory(directory)
    assert Path(directory, "shared").read_text() == "my edit   "
    Path(directory, "shared").unlink()
    recover_directory(directory)
    assert require_complete_result(directory) == "old"


@pytest.fixture
def short_lease_timeout(monkeypatch):
    monkeypatch.setattr(lock, "LEASE_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "POLL_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(lock, "LEASE_RENEWAL_SECONDS", 600)


@pytest.mark.s3
@pytest.mark.parametrize(
    ("on_fault", "only_writes", "after_request"),
    [(fail_once, False, False), (fail_once, True, True), (drop_connection, True, False)],
    ids=["failed request", "lost response", "killed client"],
)
@pytest.mark.slow
def test_s3_fault_at_every_request_leaves_complete_result(
    s3_dataset, short_lease_timeout, on_fault, only_writes, after_request
):
    directory = f"{s3_dataset.root_uri}/result"
    surviving_keys = set()
    cache_key = None
    for fault_index in itertools.count():
        if cache_key != "old":
            create_old_result(directory)
        injector = FaultInjector(fault_index, on_fault)
        with suppress(OSError, TfscaleError):
            publish_result(directory, "new", injector.patch_s3(only_writes, after_request))
        if on_fault is drop_connection:
            # The client could not roll back, so the next command does.
            assert_marker_implies_complete_result(directory)
            recover_directory(directory)
        cache_key = require_complete_result(directory)
        surviving_keys.add(cache_key)
        if not injector.has_fired:
            break
    assert fault_index > 12
    assert cache_key == "new"
    assert surviving_keys == {"old", "new"}
    assert len(s3_dataset.list_keys("result/")) == len(RESULT_FILE_NAMES["new"]) + 2


@pytest.mark.parametrize("storage", ["disk", pytest.param("s3", marks=pytest.mark.s3)])
def test_reader_waits_for_commit_in_progress(request, tmp_path, monkeypatch, storage):
    root = request.getfixturevalue("s3_dataset").root_uri if storage == "s3" else tmp_path
    directory = create_old_result(f"{root}/result")
    is_paused = threading.Event()
    may_continue = threading.Event()
    move_file = filesystem.move_file

    def move_after_pause(source, target):
        if target == f"{directory}/index":
            is_paused.set()
            may_continue.wait()
        move_file(source, target)

    monkeypatch.setattr(filesystem, "move_file", move_after_pause)
    with ThreadPoolExecutor(2) as pool:
        writer = pool.submit(publish_result, directory, "new")
        is_paused.wait()
        reader = pool.submit(recover_directory, directory)
        try:
            with pytest.raises(TimeoutError):
                reader.result(timeout=1)
            assert filesystem.read_bytes(f"{directory}/shared") == b"new shared"
        finally:
            may_continue.set()
        writer.result()
        reader.result()
    assert require_complete_result(directory) == "new"


@pytest.mark.parametrize("move_index", range(7))
def test_writer_that_lost_its_lock_publishes_nothing(tmp_path, monkeypatch, move_index):
    """On S3, another command rolls a commit back if its writer stalls until the lease expires."""
    directory = create_old_result(str(tmp_path))
    move_file = filesystem.move_file
    move_indices = itertools.count(1)

    def move_and_stall(source, target):
        move_file(source, target)
        if next(move_indices) == move_index:
            recover_directory(directory)

    monkeypatch.setattr(filesystem, "lock_directory", lambda directory: nullcontext())
    monkeypatch.setattr(filesystem, "move_file", move_and_stall)
    if move_index == 0:
        # Moves are numbered from 1, so this writer never stalls.
        publish_result(directory, "new")
        assert require_complete_result(directory) == "new"
    else:
        with pytest.raises((TfscaleError, OSError)):
            publish_result(directory, "new")
        assert require_complete_result(directory) == "old"


@pytest.mark.s3
def test_changed_s3_object_is_named_in_error(s3_dataset):
    directory = create_old_result(f"{s3_dataset.root_uri}/result")
    filesystem.write_bytes(f"{directory}/shared", b"\0" * len("old shared"))
    output = OutputDirectory(directory, "old")
    with pytest.raises(InputError, match="shared changed after tfscale wrote"):
        output.run_if_not_cached(RESULT_FILE_NAMES["old"], pytest.fail)
