"""Redirects Ray's output, which its C++ core writes directly to the terminal, to a log file."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from tfscale import filesystem
from tfscale.errors import TfscaleError


@contextmanager
def redirect_output(log_path: str) -> Iterator[None]:
    """Send file descriptors 1 and 2 to `log_path`. A log on S3 is uploaded on exit."""
    with ExitStack() as stack:
        log_file: IO[bytes]
        if filesystem.is_remote(log_path):
            log_file = stack.enter_context(tempfile.TemporaryFile())
            stack.callback(_upload_log, log_file, log_path)
        else:
            filesystem.write_bytes(log_path, b"")
            log_file = stack.enter_context(open(log_path, "ab"))
        for stream, descriptor in ((sys.stdout, 1), (sys.stderr, 2)):
            stream.flush()
            original_descriptor = os.dup(descriptor)
            stack.callback(os.close, original_descriptor)
            stack.callback(os.dup2, original_descriptor, descriptor)
            stack.callback(_flush_stream, stream)
            os.dup2(log_file.fileno(), descriptor)
        yield


def _flush_stream(stream: IO[str]) -> None:
    # A full disk must not hide the error that ended the job.
    with suppress(OSError):
        stream.flush()


def _upload_log(log_file: IO[bytes], log_path: str) -> None:
    log_file.seek(0)
    # A failed upload must neither fail the job nor hide the job's own error.
    with suppress(TfscaleError):
        filesystem.write_bytes(log_path, log_file.read())
