"""Atomic replacement of the files of an output directory, on disk or S3.

A commit writes a journal, moves the old files to a backup directory, moves the new files in, and
then replaces the manifest. That last step is the commit point: a journal whose manifest was not
written is rolled back. The rollback is idempotent, so it may itself be interrupted.
"""

import os
import posixpath
import re
import signal
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Annotated, Literal

import pydantic

from tfscale import filesystem
from tfscale.errors import InputError, TfscaleError, format_list

MANIFEST_NAME = ".tfscale.json"
JOURNAL_NAME = ".tfscale-journal.json"
BACKUP_PREFIX = ".tfscale-backup-"
STAGING_PREFIX = ".tfscale-staging-"


def is_relative_name(name: str) -> bool:
    """Return whether `name` is a relative path that cannot escape from its directory."""
    return not {"", ".", ".."} & set(name.split("/"))


def _validate_relative_name(name: str) -> str:
    if not is_relative_name(name):
        raise ValueError(f"{name!r} is not a path inside the directory")
    return name


RelativeName = Annotated[str, pydantic.AfterValidator(_validate_relative_name)]


def get_result_type(cache_key: str) -> str:
    """Extract the result type from `<result type>-<hash>`. A bare `<hash>` denotes a model."""
    return cache_key.rpartition("-")[0] or "model"


def join_contained_path(directory: str, name: str) -> str:
    """Join `name` to `directory`, and raise InputError if it escapes through a symbolic link."""
    path = filesystem.join_path(directory, name)
    if "/" in name and not filesystem.is_remote(path):
        real_directory = os.path.realpath(directory)
        real_parent = os.path.realpath(filesystem.get_parent_directory(path))
        if not real_parent.startswith(filesystem.join_path(real_directory, "")):
            reason = f"the path passes through a symbolic link that leaves {directory}"
            raise InputError(path, reason, "Remove the link, or choose another --out.")
    return path


def find_existing_files(directory: str, names: Iterable[str]) -> dict[str, int]:
    """Return the size of each of `names` that is a file in `directory`, in the same order."""
    unique_names = list(dict.fromkeys(names))
    paths = [join_contained_path(directory, name) for name in unique_names]
    sizes = filesystem.map_requests(filesystem.find_file_size, paths, directory)
    return {name: size for name, size in zip(unique_names, sizes, strict=True) if size is not None}


def compute_checksums(directory: str, names: Sequence[str]) -> dict[str, str]:
    """Return the checksum of each of the files `names` in `directory`."""
    paths = [filesystem.join_path(directory, name) for name in names]
    checksums = filesystem.map_requests(filesystem.compute_checksum, paths, directory)
    return dict(zip(names, checksums, strict=True))


class OutputManifest(pydantic.BaseModel):
    """The contents of .tfscale.json, which records the job that wrote a directory's files.

    Attributes:
        format_version: The version of this schema.
        run: The job's cache key.
        files: The size of each file in bytes. The last file is the marker of a complete result.
        complete: False only if the first release was interrupted while it wrote the result.
        checksums: The checksum of each file. The first release wrote none.
        transaction_id: The commit that wrote the manifest. The first release wrote none.
    """

    format_version: Literal[1] = 1
    run: str
    files: dict[RelativeName, int]
    complete: bool = True
    checksums: dict[str, str] = {}
    transaction_id: str | None = None

    @classmethod
    def read(cls, directory: str) -> OutputManifest | None:
        """Read the manifest of `directory`, or return None if it is missing or invalid."""
        path = filesystem.join_path(directory, MANIFEST_NAME)
        if filesystem.find_file_size(path) is None:
            return None
        try:
            return cls.model_validate_json(filesystem.read_bytes(path))
        except pydantic.ValidationError:
            return None

    def write(self, directory: str) -> None:
        """Replace the manifest of `directory`."""
        filesystem.write_json(filesystem.join_path(directory, MANIFEST_NAME), self.model_dump())

    def find_changed_files(self, directory: str, names: Iterable[str]) -> list[str]:
        """Return those of `names` that exist in `directory` and do not match the manifest."""
        sizes = find_existing_files(directory, names)
        changed_names = [name for name, size in sizes.items() if size != self.files.get(name)]
        # A result that was copied between disk and S3 has checksums of the other algorithm.
        algorithm = "etag:" if filesystem.is_remote(directory) else "crc32:"
        comparable = [name for name in sizes if self.checksums.get(name, "").startswith(algorithm)]
        for name, checksum in compute_checksums(directory, comparable).items():
            if checksum != self.checksums[name] and name not in changed_names:
                changed_names.append(name)
        return changed_names


class Journal(pydantic.BaseModel):
    """The record of a commit in progress, from which the commit can be rolled back.

    Attributes:
        format_version: The version of this schema.
        transaction_id: The identifier of this commit.
        previous_transaction_id: The identifier in the manifest that is being replaced.
        staging_name: The name of the directory that contains the new files.
        replaced_names: The old files. The last is the marker of a complete result.
        manifest: The manifest of the new result.
    """

    format_version: Literal[1] = 1
    transaction_id: str = pydantic.Field(pattern="^[0-9a-f]+$")
    previous_transaction_id: str | None
    staging_name: str = pydantic.Field(pattern=f"^{re.escape(STAGING_PREFIX)}[0-9a-f]+$")
    replaced_names: list[RelativeName]
    manifest: OutputManifest

    @property
    def backup_name(self) -> str:
        """The name of the directory that the old files are moved to."""
        return BACKUP_PREFIX + self.transaction_id


def recover_directory(directory: str) -> None:
    """Restore a complete result in `directory` if a process was killed while it committed."""
    if filesystem.find_file_size(filesystem.join_path(directory, JOURNAL_NAME)) is not None:
        with lock_output(directory):
            pass


@contextmanager
def lock_output(directory: str) -> Iterator[None]:
    """Exclude other commits from `directory`, after resolving any unfinished one."""
    with filesystem.lock_directory(directory):
        journal = _read_journal(directory)
        if journal:
            _resolve_journal(directory, journal)
        yield


def commit_result(
    directory: str, staging_directory: str, manifest: OutputManifest, replaced_names: Sequence[str]
) -> None:
    """Move a staged result into `directory`. The caller holds `lock_output`.

    Args:
        directory: The output directory.
        staging_directory: Holds the files that `manifest` lists.
        manifest: Describes the new result, without checksums.
        replaced_names: The existing files to delete, with the old result's marker file last.
    """
    names = list(manifest.files)
    is_remote = filesystem.is_remote(directory)
    transaction_id = uuid.uuid4().hex[:12]
    checksums = {} if is_remote else compute_checksums(staging_directory, names)
    manifest = manifest.model_copy(
        update={"checksums": checksums, "transaction_id": transaction_id}
    )
    journal = Journal(
        transaction_id=transaction_id,
        previous_transaction_id=_read_transaction_id(directory),
        staging_name=posixpath.basename(staging_directory),
        replaced_names=list(replaced_names),
        manifest=manifest,
    )
    journal_path = filesystem.join_path(directory, JOURNAL_NAME)
    backup_directory = filesystem.join_path(directory, journal.backup_name)
    with _defer_signals():
        try:
            filesystem.write_json(journal_path, journal.model_dump())
            # The marker file is moved out first and moved in last, so a partial result has none.
            _move_files(directory, backup_directory, replaced_names[-1:])
            _move_files(directory, backup_directory, replaced_names[:-1])
            _move_files(staging_directory, directory, names[:-1])
            _move_files(staging_directory, directory, names[-1:])
            if is_remote:
                # The ETag of a copy can differ from that of its source.
                manifest.checksums = compute_checksums(directory, names)
            if _read_journal(directory) is None:
                reason = "this job stalled, and another command rolled back its commit"
                raise TfscaleError(directory, reason, "Run the same command again.")
            manifest.write(directory)
        finally:
            # If this fails too, the journal remains, and the next command resolves it.
            with suppress(OSError, TfscaleError):
                _resolve_journal(directory, journal)


def _move_files(source_directory: str, target_directory: str, names: Sequence[str]) -> None:
    def move_file(name: str) -> None:
        source_path = join_contained_path(source_directory, name)
        target_path = join_contained_path(target_directory, name)
        filesystem.move_file(source_path, target_path)

    list(filesystem.map_requests(move_file, names, target_directory))


def _read_journal(directory: str) -> Journal | None:
    journal_path = filesystem.join_path(directory, JOURNAL_NAME)
    if filesystem.find_file_size(journal_path) is None:
        return None
    try:
        return Journal.model_validate_json(filesystem.read_bytes(journal_path))
    except pydantic.ValidationError:
        hint = f"Restore any files that you need from {BACKUP_PREFIX}*, then delete the journal."
        raise InputError(journal_path, "not a valid journal of an interrupted job", hint) from None


def _read_transaction_id(directory: str) -> str | None:
    manifest = OutputManifest.read(directory)
    return manifest.transaction_id if manifest else None


def _resolve_journal(directory: str, journal: Journal) -> None:
    """Roll the transaction back if no manifest has been written since, then delete its files."""
    with _defer_signals():
        # This comes first, so that a stalled writer that resumes has nothing to move in.
        filesystem.remove_recursively(filesystem.join_path(directory, journal.staging_name))
        if _read_transaction_id(directory) == journal.previous_transaction_id:
            _roll_back(directory, journal)
        filesystem.remove_recursively(filesystem.join_path(directory, journal.backup_name))
        if not filesystem.is_remote(directory):
            _remove_empty_directories(directory, [*journal.replaced_names, *journal.manifest.files])
        filesystem.remove_file(filesystem.join_path(directory, JOURNAL_NAME))


def _roll_back(directory: str, journal: Journal) -> None:
    backup_directory = join_contained_path(directory, journal.backup_name)
    backup_sizes = find_existing_files(backup_directory, journal.replaced_names)
    unmoved_names = set(journal.replaced_names) - set(backup_sizes)
    new_names = [name for name in journal.manifest.files if name not in unmoved_names]
    present_sizes = find_existing_files(directory, [*new_names, *backup_sizes])
    changed_names = journal.manifest.find_changed_files(directory, present_sizes)
    if filesystem.is_remote(directory):
        # On S3 a move is a copy and a delete, so an old file can be in both directories.
        changed_names = [
            name for name in changed_names if present_sizes[name] != backup_sizes.get(name)
        ]
    if changed_names:
        reason = f"{format_list(changed_names, 3)} changed after a job was interrupted here"
        hint = "Move the changed files to another directory, and run the command again."
        raise InputError(directory, reason, hint)
    for name in reversed(new_names):
        if name in present_sizes:
            filesystem.remove_file(filesystem.join_path(directory, name))
    backup_names = list(backup_sizes)
    _move_files(backup_directory, directory, backup_names[:-1])
    _move_files(backup_directory, directory, backup_names[-1:])


def _remove_empty_directories(directory: str, names: Sequence[str]) -> None:
    for parent_name in {filesystem.get_parent_directory(name) for name in names if "/" in name}:
        # The removal stops at `directory`, which still contains the journal.
        with suppress(OSError):
            os.removedirs(join_contained_path(directory, parent_name))


@contextmanager
def _defer_signals() -> Iterator[None]:
    """Deliver the first termination signal only when the block has ended."""
    received_signals: list[int] = []

    def record_signal(signal_number: int, frame: FrameType | None) -> None:
        received_signals.append(signal_number)

    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    handler = signal.getsignal(signal_number)
                    if handler not in (None, signal.SIG_IGN):
                        stack.callback(signal.signal, signal_number, handler)
                        signal.signal(signal_number, record_signal)
            yield
    finally:
        if received_signals:
            signal.raise_signal(received_signals[0])
