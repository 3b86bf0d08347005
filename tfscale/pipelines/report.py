"""`tfscale report`: renders the HTML report of finished results."""

from collections.abc import Sequence

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.report.html_report import render_html_report
from tfscale.store.output import require_not_inputs, require_outside_models
from tfscale.store.result_schemas import REPORT_FILE_NAME, RunMetadata
from tfscale.store.transaction import OutputManifest, lock_output


def write_report(
    result_directories: Sequence[str], output_path: str | None, overwrite: bool
) -> str:
    """Write one HTML page that describes all of `result_directories`, and return its path.

    Args:
        result_directories: Models or results.
        output_path: By default, the report.html of the only directory, which is rebuilt.
        overwrite: Whether to replace a page at `output_path`, or an edited report.html.

    Raises:
        InputError: A directory holds no result, or the page would replace another file.
    """
    directories = [filesystem.to_absolute_path(directory) for directory in result_directories]
    if not output_path and len(directories) > 1:
        reason = "the combined report of several directories has no default path"
        raise InputError("--out", reason, "Name the HTML file with --out.")
    default_path = filesystem.join_path(directories[0], REPORT_FILE_NAME)
    path = filesystem.to_absolute_path(output_path) if output_path else default_path
    if filesystem.is_directory(path):
        raise InputError(path, "this is a directory", f"Name a file, such as {REPORT_FILE_NAME}.")

    page = render_html_report(directories)
    if output_path and filesystem.path_exists(path):
        if not overwrite:
            raise InputError(
                path, "the file already exists", "Choose another --out, or add --overwrite."
            )
        _require_replaceable(path, directories)
    if path == default_path:
        _rebuild_report(directories[0], page, overwrite)
    else:
        require_outside_models(path)
        filesystem.write_bytes(path, page)
    return path


def _require_replaceable(path: str, result_directories: Sequence[str]) -> None:
    """Refuse to replace anything but an HTML page, which protects every input and result."""
    sample_paths = []
    for directory in result_directories:
        sample_paths += [sample.path for sample in RunMetadata.read(directory).samples]
    require_not_inputs([path], sample_paths)
    if path.lower().endswith((".html", ".htm")):
        return
    with filesystem.open_binary(path) as stream:
        is_report = b"<title>tfscale:" in stream.read(1024)
    if not is_report:
        reason = "this is not an HTML page, and may be an input or a result"
        raise InputError(path, reason, "Choose another --out.")


def _rebuild_report(directory: str, page: bytes, overwrite: bool) -> None:
    """Replace the report.html of `directory`, and record the new file in its manifest."""
    path = filesystem.join_path(directory, REPORT_FILE_NAME)
    with lock_output(directory):
        manifest = OutputManifest.read(directory)
        is_recorded = manifest and not manifest.find_changed_files(directory, [REPORT_FILE_NAME])
        is_replaceable = overwrite or is_recorded or not filesystem.path_exists(path)
        if not is_replaceable and filesystem.read_bytes(path) != page:
            reason = "the file differs from the recorded report, so it may have been edited"
            raise InputError(path, reason, "Name another file with --out, or add --overwrite.")
        filesystem.write_bytes(path, page)
        if manifest and REPORT_FILE_NAME in manifest.files:
            manifest.files[REPORT_FILE_NAME] = len(page)
            manifest.checksums[REPORT_FILE_NAME] = filesystem.compute_checksum(path)
            manifest.write(directory)
