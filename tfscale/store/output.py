"""Output directories: result file names, whether a result is current, and what it may replace."""

import os
import posixpath
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tfscale import filesystem
from tfscale.errors import InputError, TfscaleError, format_list
from tfscale.store.model import CARD_FILE_NAME, MODEL_FILE_NAME_PATTERN, is_model_directory
from tfscale.store.result_schemas import REPORT_FILE_NAMES, RUN_FILE_NAME, RunMetadata
from tfscale.store.transaction import (
    BACKUP_PREFIX,
    STAGING_PREFIX,
    OutputManifest,
    commit_result,
    find_existing_files,
    get_result_type,
    is_relative_name,
    lock_output,
    recover_directory,
)

MAX_FILE_NAME_LENGTH = 255
# This file exists in a staging directory until another job's commit deletes that directory.
STAGING_MARKER = f"marker{filesystem.PARTIAL_SUFFIX}"
UNKNOWN_FILE_SIZE = -1
OTHER_OUTPUT_HINT = "Choose another --out."


def build_safe_file_name(*components: str) -> str:
    """Join `components` with dots, replacing characters special to paths or shells with `_`."""
    return re.sub(r"[^\w.+-]|^[.-]", "_", ".".join(components))


def build_track_file_names[TrackKey: tuple[str, ...]](
    track_keys: Sequence[TrackKey], source: str, suffix: str = "bw"
) -> dict[TrackKey, str]:
    """Map each track to a unique file name, such as `<TF>.<cell>.bw`.

    Args:
        track_keys: The name components of each track, such as its TF and cell.
        source: The input to name in an error.
        suffix: The file extension, without a dot.

    Raises:
        InputError: A name is too long, or two names are equal if case is ignored.
    """
    name_by_key: dict[TrackKey, str] = {}
    key_by_folded_name: dict[str, TrackKey] = {}
    for key in track_keys:
        name = build_safe_file_name(*key, suffix)
        if len(name.encode()) > MAX_FILE_NAME_LENGTH:
            reason = f"the file name {name[:40]}... is longer than {MAX_FILE_NAME_LENGTH} bytes"
            raise InputError(source, reason, "Shorten the name of the TF or the cell.")
        other_key = key_by_folded_name.setdefault(name.casefold(), key)
        if other_key != key:
            tracks = f"{' in '.join(key)} and {' in '.join(other_key)}"
            reason = f"{tracks} would both be written to {name}"
            raise InputError(source, reason, "Rename one of the TFs or cells.")
        name_by_key[key] = name
    return name_by_key


@dataclass(frozen=True)
class OutputDirectory:
    """The destination of one job's result.

    Attributes:
        path: The directory.
        cache_key: Equal for jobs that give the same result. It is `<result type>-<hash>`, or only
            `<hash>` for a model.
        overwrite: Whether an existing result of the same type may be replaced.
        input_paths: Files that are never replaced or deleted, even with `overwrite`.
    """

    path: str
    cache_key: str
    overwrite: bool = False
    input_paths: Sequence[str] = ()

    @property
    def result_type(self) -> str:
        """The type of the result, such as "predictions" or "model"."""
        return get_result_type(self.cache_key)

    def is_cached(self) -> bool:
        """Return whether this job's result is present and unchanged, and `overwrite` is false."""
        recover_directory(self.path)
        manifest = OutputManifest.read(self.path)
        if self.overwrite or not manifest:
            return False
        if manifest.run != self.cache_key or not manifest.complete:
            return False
        existing_sizes = find_existing_files(self.path, manifest.files)
        missing_names = set(manifest.files) - set(existing_sizes) - set(REPORT_FILE_NAMES)
        if missing_names:
            return False
        return not manifest.find_changed_files(self.path, existing_sizes)

    def run_if_not_cached(self, file_names: Sequence[str], execute: Callable[[], None]) -> bool:
        """Call `execute`, unless the result is cached.

        Args:
            file_names: The files that `execute` writes, which are checked for conflicts first.
            execute: Computes the result, and publishes it with `stage_result`.

        Returns:
            Whether `execute` was called.
        """
        if self.is_cached():
            return False
        filesystem.require_writable(self.path)
        self._plan_replacement(file_names)
        try:
            execute()
        except Exception:
            # Concurrent runs of one job share scratch files, which the first to finish deletes.
            with suppress(TfscaleError):
                if self.is_cached():
                    return True
            raise
        return True

    @contextmanager
    def stage_result(self, marker_name: str) -> Iterator[str]:
        """Yield a staging directory, and commit its files if the block exits normally.

        Args:
            marker_name: The file that is moved last, so that it indicates a complete result.
        """
        staging_directory = filesystem.join_path(self.path, STAGING_PREFIX + uuid.uuid4().hex[:12])
        try:
            filesystem.write_bytes(filesystem.join_path(staging_directory, STAGING_MARKER), b"")
            yield staging_directory
            with lock_output(self.path):
                self._publish_result(staging_directory, marker_name)
        finally:
            # A cleanup error must not mask the job's error.
            with suppress(OSError, TfscaleError):
                filesystem.remove_recursively(staging_directory)

    def _publish_result(self, staging_directory: str, marker_name: str) -> None:
        staged_sizes = {
            path.removeprefix(f"{staging_directory}/"): size
            for path, size in filesystem.list_file_sizes(staging_directory).items()
        }
        if STAGING_MARKER not in staged_sizes:
            reason = "another job committed a result to this directory while this job was running"
            raise TfscaleError(self.path, reason, OTHER_OUTPUT_HINT)
        if self.is_cached():
            # A concurrent run of the same job finished first.
            return
        names = [name for name in staged_sizes if not name.endswith(filesystem.PARTIAL_SUFFIX)]
        names.sort(key=lambda name: (name == marker_name, name))
        file_sizes = {name: staged_sizes[name] for name in names}
        manifest = OutputManifest(run=self.cache_key, files=file_sizes)
        commit_result(self.path, staging_directory, manifest, self._plan_replacement(names))
        # The result is already published, so a cleanup error is not a failure.
        with suppress(OSError, TfscaleError):
            self._remove_temporary_directories()

    def _remove_temporary_directories(self) -> None:
        """Delete all staging and backup directories, including those of killed jobs."""
        for name in filesystem.list_directory(self.path):
            if name.startswith((STAGING_PREFIX, BACKUP_PREFIX)):
                filesystem.remove_file(filesystem.join_path(self.path, name, STAGING_MARKER))
                filesystem.remove_recursively(filesystem.join_path(self.path, name))

    def _read_existing_manifest(self) -> OutputManifest | None:
        """Return the stored or inferred manifest of the result that is in the directory."""
        manifest = OutputManifest.read(self.path)
        if not manifest:
            return _infer_manifest(self.path)
        if self.overwrite and manifest.find_changed_files(self.path, [RUN_FILE_NAME]):
            # Another result was copied over this one, without its manifest.
            copied_manifest = _infer_manifest(self.path)
            if copied_manifest:
                file_sizes = copied_manifest.files | manifest.files
                return OutputManifest(run=copied_manifest.run, files=file_sizes)
        return manifest

    def _plan_replacement(self, new_names: Sequence[str]) -> list[str]:
        """Return the existing files that a result with `new_names` replaces.

        Raises:
            InputError: Any of those files must not be replaced.
        """
        manifest = self._read_existing_manifest()
        if manifest and get_result_type(manifest.run) != self.result_type:
            # Even --overwrite must not delete the predictions that are being evaluated.
            existing_type = get_result_type(manifest.run)
            reason = f"the directory contains another kind of result ({existing_type})"
            raise InputError(self.path, reason, OTHER_OUTPUT_HINT)

        entry_names = filesystem.list_directory(self.path)
        old_names = list(manifest.files) if manifest else []
        candidates = [*sorted(set(new_names) - set(old_names)), *old_names]
        if filesystem.is_remote(self.path):
            # Filtering by the listing saves one request for each missing file.
            candidates = [name for name in candidates if name.partition("/")[0] in entry_names]
        replaced_names = list(find_existing_files(self.path, candidates))
        replaced_paths = [filesystem.join_path(self.path, name) for name in replaced_names]
        require_not_inputs(replaced_paths, self.input_paths)
        for name in entry_names.intersection(new_names).difference(replaced_names):
            path = filesystem.join_path(self.path, name)
            if filesystem.is_directory(path):
                reason = "this is a directory, but the result has a file with the same name"
                raise InputError(path, reason, OTHER_OUTPUT_HINT)

        if not replaced_names:
            return []
        if not self.overwrite:
            self._require_same_unchanged_result(manifest, replaced_names)
        elif not manifest:
            self._require_no_leftover_files(replaced_names, entry_names.difference(new_names))
        return replaced_names

    def _require_same_unchanged_result(
        self, manifest: OutputManifest | None, replaced_names: list[str]
    ) -> None:
        """Reject replacing files, unless an identical job wrote them and they are unchanged."""
        if not manifest or manifest.run != self.cache_key:
            names = format_list(sorted(replaced_names), 3)
            reason = f"the directory already contains a different result ({names})"
            hint = "Choose another --out, or add --overwrite to delete all of that result."
            raise InputError(self.path, reason, hint)
        changed_names = manifest.find_changed_files(self.path, replaced_names)
        if changed_names:
            reason = f"{format_list(changed_names, 3)} changed after tfscale wrote this result"
            hint = "Choose another --out, or add --overwrite to discard the changes."
            raise InputError(self.path, reason, hint)

    def _require_no_leftover_files(self, replaced_names: list[str], other_names: set[str]) -> None:
        """Reject a partial replacement of a result that has no list of its files."""
        suffixes = {posixpath.splitext(name)[1] for name in replaced_names}
        if ".json" not in suffixes:
            # No result document is being replaced, so the other files belong to the user.
            return
        suffixes = (suffixes | {".bw", ".narrowPeak", ".png"}) - {"", ".json"}
        leftover_names = sorted(name for name in other_names if name.endswith(tuple(suffixes)))
        if leftover_names:
            reason = (
                f"the directory has no {RUN_FILE_NAME} to determine whether "
                f"{format_list(leftover_names, 3)} belong to the result that would be replaced"
            )
            hint = "Delete the old result manually, or choose another --out."
            raise InputError(self.path, reason, hint)


def _infer_manifest(directory: str) -> OutputManifest | None:
    """List the files of a result that was copied without its hidden manifest."""
    if is_model_directory(directory):
        names = []
        for path in filesystem.list_file_sizes(directory):
            name = path.removeprefix(f"{directory}/")
            if re.fullmatch(MODEL_FILE_NAME_PATTERN, name) and name != CARD_FILE_NAME:
                names.append(name)
        # The card is last, because it is a model's marker file.
        names += [*REPORT_FILE_NAMES, CARD_FILE_NAME]
        return OutputManifest(run="unknown", files=dict.fromkeys(names, UNKNOWN_FILE_SIZE))
    if not filesystem.path_exists(filesystem.join_path(directory, RUN_FILE_NAME)):
        return None
    try:
        metadata = RunMetadata.read(directory)
    except InputError:
        return None
    names = [*REPORT_FILE_NAMES, *filter(is_relative_name, metadata.files)]
    file_sizes = dict.fromkeys(names, UNKNOWN_FILE_SIZE)
    return OutputManifest(run=f"{metadata.kind}-unknown", files=file_sizes)


def require_not_inputs(paths: Sequence[str], input_paths: Sequence[str]) -> None:
    """Raise InputError if any of `paths` is one of `input_paths`, or a link to or from one."""
    if not paths:
        return
    input_ids = {_get_file_id(path) for path in input_paths}
    for path in paths:
        if _get_file_id(path) in input_ids:
            reason = "this is an input of the job, and the result would replace it"
            hint = "Choose another --out; --overwrite never replaces an input."
            raise InputError(path, reason, hint)


def _get_file_id(path: str) -> object:
    """Return a value that is equal for all paths that resolve to the same file."""
    if filesystem.is_remote(path) or not os.path.exists(path):
        return path
    stat = os.stat(path)
    return stat.st_dev, stat.st_ino


def require_outside_models(path: str) -> None:
    """Raise InputError if the absolute output path `path` is below a model directory."""
    real_path = path if filesystem.is_remote(path) else os.path.realpath(path)
    directory = filesystem.get_parent_directory(real_path)
    while directory not in ("/", "s3:"):
        try:
            is_model = is_model_directory(directory)
        except InputError:
            # The credentials may cover only the prefix that is written.
            return
        if is_model:
            reason = f"the output path is inside the model {directory}"
            raise InputError(path, reason, OTHER_OUTPUT_HINT)
        directory = filesystem.get_parent_directory(directory)
