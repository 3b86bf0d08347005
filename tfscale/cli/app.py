"""The entry point of `tfscale`, which assembles the commands and prints their errors.

Each command imports its dependencies when it runs, so that --help is instant.
"""

import errno
import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from tfscale import __version__
from tfscale.cli.analysis_commands import analysis_app
from tfscale.cli.cluster_commands import cluster_app
from tfscale.cli.fetch_commands import fetch_app
from tfscale.cli.import_commands import import_app
from tfscale.cli.local_commands import local_app
from tfscale.cli.result_commands import result_app
from tfscale.cli.submit_commands import submit_app
from tfscale.errors import TfscaleError, describe_encoding_error

# At the default threshold, garbage collection takes a tenth of the time to import PyTorch and Ray.
GC_ALLOCATION_THRESHOLD = 100_000

submit_app.add_typer(analysis_app)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(local_app)
app.add_typer(submit_app, name="submit")
app.add_typer(fetch_app, name="fetch")
app.add_typer(import_app, name="import")
app.add_typer(result_app)
app.add_typer(cluster_app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"tfscale {__version__}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Predict where transcription factors bind, at base resolution, in every cell type."""


def main() -> None:
    """Run the command in `sys.argv`, and exit. An expected error is printed as one message."""
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    # These signals raise KeyboardInterrupt, so that the same cleanup runs as after Ctrl-C.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) is not signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)
    # A name that stdout cannot encode must not fail a job.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run_app()
    except TfscaleError as error:
        _exit_with_error(error)
    except UnicodeEncodeError as error:
        _exit_with_error(describe_encoding_error(error))
    except OSError as error:
        _exit_with_error(_describe_os_error(error))


def _run_app() -> None:
    # This raises for bytes that the locale could not decode, which no result could store.
    for argument in sys.argv:
        argument.encode()
    try:
        app(prog_name="tfscale")
    except SystemExit:
        _flush_stdout()
        raise


def _describe_os_error(error: OSError) -> TfscaleError:
    # A failed write to an open stream has no file name. `filesystem` reports those of results.
    if error.filename:
        source = error.filename
    elif error.errno in (errno.ENOSPC, errno.EDQUOT):
        source = "stdout or a temporary file"
    else:
        source = "I/O"
    hint = "Free some space or correct the path, and run the same command again."
    return TfscaleError(source, error.strerror or str(error), hint)


def _flush_stdout() -> None:
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        hint = "Redirect stdout to a writable file."
        raise TfscaleError("stdout", str(error.strerror), hint) from None


def _exit_with_error(error: TfscaleError) -> NoReturn:
    try:
        _flush_stdout()
    except TfscaleError as stdout_error:
        error = stdout_error
        # Python flushes stdout again at exit, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with suppress(OSError):
        print(f"Error: {error}", file=sys.stderr)
    sys.exit(error.exit_code)
