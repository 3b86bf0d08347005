"""Packing a model into a zip archive, and loading a model from a directory or an archive."""

import lzma
import re
import shutil
import zipfile
from dataclasses import replace
from typing import BinaryIO

from tfscale import filesystem
from tfscale.errors import InputError, format_list
from tfscale.store.model import CARD_FILE_NAME, MODEL_FILE_NAME_PATTERN, StoredModel
from tfscale.store.output import require_outside_models
from tfscale.store.transaction import recover_directory
from tfscale.store.workdir import Workdir

ARCHIVE_SUFFIX = ".zip"
MAX_ARCHIVE_ENTRY_SIZE = 1 << 30
ARCHIVE_HINT = "Copy the archive again, or recreate it with `tfscale pack`."
# The offset and the bytes that identify each other kind of archive.
OTHER_ARCHIVE_SIGNATURES = {
    "a gzip file, such as a .tar.gz": (0, b"\x1f\x8b"),
    "a bzip2 file": (0, b"BZh"),
    "an xz file": (0, b"\xfd7zXZ"),
    "a Zstandard file": (0, b"\x28\xb5\x2f\xfd"),
    "a 7-Zip archive": (0, b"7z\xbc\xaf"),
    "a tar archive": (257, b"ustar"),
}


def get_model_marker_path(model_path: str) -> str:
    """Return the file that changes whenever the model does: its archive or its card."""
    if _is_archive(model_path):
        return model_path
    recover_directory(model_path)
    return filesystem.join_path(model_path, CARD_FILE_NAME)


def load_stored_model(path: str, workdir: Workdir) -> StoredModel:
    """Load the model directory or archive at `path`. An archive is extracted into `workdir`."""
    if not _is_archive(path):
        return StoredModel.load(path)
    directory = workdir.get_prepared_path("model", filesystem.get_fingerprint(path))
    _extract_archive(path, directory)
    return replace(StoredModel.load(directory), path=path, unpacked_directory=directory)


def _is_archive(model_path: str) -> bool:
    """Return whether `model_path` is a file, or does not exist and has the name of an archive."""
    if filesystem.is_directory(model_path):
        return False
    return model_path.endswith(ARCHIVE_SUFFIX) or filesystem.path_exists(model_path)


def _extract_archive(archive_path: str, directory: str) -> None:
    """Extract the model files that are missing from `directory`, or have the wrong size."""
    existing_sizes = filesystem.list_file_sizes(directory)
    try:
        with filesystem.open_input(archive_path, "a packed model", ARCHIVE_HINT) as stream:
            _reject_other_archives(stream, archive_path)
            with zipfile.ZipFile(stream) as archive:
                for name, entry in _find_model_entries(archive, archive_path).items():
                    path = filesystem.join_path(directory, name)
                    if existing_sizes.get(path) == entry.file_size:
                        continue
                    with archive.open(entry) as source, filesystem.open_atomic(path) as destination:
                        shutil.copyfileobj(source, destination)
    except (zipfile.BadZipFile, lzma.LZMAError, RuntimeError) as error:
        reason = f"the file is truncated, or is not a packed model ({error})"
        raise InputError(archive_path, reason, ARCHIVE_HINT) from None


def _reject_other_archives(stream: BinaryIO, archive_path: str) -> None:
    header = stream.read(512)
    for description, (offset, signature) in OTHER_ARCHIVE_SIGNATURES.items():
        if header.startswith(signature, offset):
            reason = f"the file is {description}, but a model is a directory or a zip file"
            hint = "Extract the file, and name the model's directory."
            raise InputError(archive_path, reason, hint)


def _find_model_entries(archive: zipfile.ZipFile, archive_path: str) -> dict[str, zipfile.ZipInfo]:
    """Return the entries of the model's files, by their paths in a model directory.

    An archive that was not made by `pack_model` may have the model in a subdirectory, other files
    beside it, and backslashes as separators.
    """
    entries_by_name = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
    prefix = _find_model_prefix(list(entries_by_name), archive_path)
    model_entries = {}
    for name, entry in entries_by_name.items():
        if entry.file_size > MAX_ARCHIVE_ENTRY_SIZE:
            reason = (
                f"{name} is too large for a model ({entry.file_size:,} bytes; "
                f"the limit is {MAX_ARCHIVE_ENTRY_SIZE:,})"
            )
            raise InputError(archive_path, reason, ARCHIVE_HINT)
        relative_name = name.removeprefix(prefix)
        # The pattern excludes every name that could escape from the destination directory.
        if name.startswith(prefix) and re.fullmatch(MODEL_FILE_NAME_PATTERN, relative_name):
            model_entries[relative_name] = entry
    return model_entries


def _find_model_prefix(names: list[str], archive_path: str) -> str:
    """Return the directory of the card that is closest to the archive's root, with its slash."""
    prefixes = [
        name.removesuffix(CARD_FILE_NAME)
        for name in names
        if name.rpartition("/")[2] == CARD_FILE_NAME
    ]
    if not prefixes:
        reason = f"not a packed model ({CARD_FILE_NAME} is missing)"
        raise InputError(archive_path, reason, ARCHIVE_HINT)
    outermost_prefix = min(prefixes, key=len)
    if not all(prefix.startswith(outermost_prefix) for prefix in prefixes):
        reason = f"the archive has several models: {format_list(sorted(prefixes))}"
        raise InputError(archive_path, reason, "Extract it, and name one model's directory.")
    return outermost_prefix


def pack_model(model: StoredModel, output_path: str, overwrite: bool) -> None:
    """Write `model` as a self-contained zip archive at `output_path`.

    Raises:
        InputError: The model is incomplete or corrupt, `output_path` is not a valid destination,
            or it exists and `overwrite` is false.
    """
    needs_average = any(member.network.difference_channel for member in model.card.members)
    if needs_average and not model.card.normalisation.average:
        reason = "the model is not self-contained: it reads accessibility.average from a job file"
        raise InputError(model.path, reason, "Import the model again with --average.")
    if not output_path.endswith(ARCHIVE_SUFFIX):
        hint = f"Choose a name that ends with {ARCHIVE_SUFFIX}."
        raise InputError(output_path, "a packed model is a zip file", hint)
    require_outside_models(output_path)
    if filesystem.path_exists(output_path) and not overwrite:
        hint = "Choose another --out, or add --overwrite."
        raise InputError(output_path, "the file already exists", hint)

    model.verify_integrity()
    if model.average_track:
        model.average_track.verify_integrity()
    with filesystem.open_atomic(output_path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for path in sorted(filesystem.list_file_sizes(model.root_directory)):
            name = path.removeprefix(f"{model.root_directory}/")
            if re.fullmatch(MODEL_FILE_NAME_PATTERN, name):
                archive.writestr(name, filesystem.read_bytes(path))
