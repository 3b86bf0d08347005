"""File metadata and reading, on disk or S3.

Missing, truncated, undecodable and concurrently modified inputs are reported as InputError.
"""

import io
import os
import posixpath
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, BinaryIO, cast

import chardet
from isal import isal_zlib
from xopen import xopen

from tfscale import limits
from tfscale.errors import InputChangedError, InputError, describe_encoding_error
from tfscale.filesystem.backends import (
    S3_PREFIX,
    get_filesystem,
    is_remote,
    join_path,
    translate_s3_errors,
)

S3_READ_AHEAD_BYTES = 1 << 18
ENCODING_SAMPLE_BYTES = 1 << 20
TEXT_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")

BGZF_EOF = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
CRAM_3_EOF = bytes.fromhex(
    "0f000000ffffffff0fe0454f4600000000010005bdd94f0001000606010001000100ee63014b"
)
# Only the suffix of version 2.1's marker, because writers differ in one of the preceding bytes.
CRAM_2_1_EOF = bytes.fromhex("e0454f460000000001000001000606010001000100")

_DECODING_ERRORS: Any = (OSError, EOFError, zlib.error, isal_zlib.error)


@contextmanager
def translate_input_errors(path: str) -> Iterator[None]:
    """Raise InputError if the block finds `path` missing, unreadable or a directory."""
    try:
        with translate_s3_errors(path):
            yield
    except FileNotFoundError, NotADirectoryError:
        raise InputError(path, "no such file", "Check the path.") from None
    except UnicodeEncodeError as error:
        raise describe_encoding_error(error) from None
    except IsADirectoryError:
        raise InputError(path, "this is a directory", "Give the path of a file.") from None
    except PermissionError:
        raise InputError(path, "permission denied", "Check your access to this path.") from None


def find_file_size(path: str) -> int | None:
    """Return the size in bytes of the file at `path`, or None if it is missing or a directory."""
    with translate_input_errors(path), suppress(FileNotFoundError, NotADirectoryError):
        if not is_remote(path):
            file_stat = os.lstat(path)
            return None if stat.S_ISDIR(file_stat.st_mode) else file_stat.st_size
        info = get_filesystem(path).info(path)
        return int(info["size"]) if info["type"] == "file" else None
    return None


def get_file_size(path: str) -> int:
    """Return the size in bytes of the file at `path`, which must exist."""
    with translate_input_errors(path):
        return int(get_filesystem(path).size(path))


def path_exists(path: str) -> bool:
    """Return whether a file or a directory exists at `path`."""
    with translate_input_errors(path):
        return bool(get_filesystem(path).exists(path))


def is_directory(path: str) -> bool:
    """Return whether `path` is a local directory or an S3 prefix."""
    with translate_input_errors(path):
        return bool(get_filesystem(path).isdir(path))


def list_directory(directory: str) -> set[str]:
    """Return the names of the entries in `directory`, or an empty set if it does not exist."""
    with translate_input_errors(directory), suppress(FileNotFoundError, NotADirectoryError):
        if not is_remote(directory):
            return set(os.listdir(directory))
        paths = get_filesystem(directory).ls(directory, detail=False)
        return {posixpath.basename(path) for path in paths}
    return set()


def list_file_sizes(path: str) -> dict[str, int]:
    """Map the path of every file at or below `path` to its size in bytes."""
    with translate_input_errors(path):
        if is_remote(path):
            entries = get_filesystem(path).find(path, detail=True)
            return {S3_PREFIX + name: info["size"] for name, info in entries.items()}
        # fsspec omits directories that it fails to list, which would publish an incomplete result.
        sizes = {file_path: find_file_size(file_path) for file_path in [path, *_walk_files(path)]}
    return {file_path: size for file_path, size in sizes.items() if size is not None}


def _walk_files(directory: str) -> Iterator[str]:
    def raise_unless_missing(error: OSError) -> None:
        if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
            raise error

    for root, _, filenames in os.walk(directory, onerror=raise_unless_missing):
        for filename in filenames:
            yield join_path(root, filename)


def open_binary(path: str) -> BinaryIO:
    """Open `path` for binary reading, without translating errors."""
    if is_remote(path):
        return get_filesystem(path).open(path, block_size=S3_READ_AHEAD_BYTES)
    return open(path, "rb")


def read_bytes(path: str) -> bytes:
    """Return the content of the file at `path`."""
    with translate_input_errors(path), open_binary(path) as stream:
        return stream.read()


@contextmanager
def open_input(path: str, format_description: str, hint: str) -> Iterator[BinaryIO]:
    """Open a user-supplied file for binary reading.

    Args:
        path: A local path or an s3:// URI.
        format_description: The expected format for error messages, such as "a FASTA file".
        hint: The hint of the error that is raised if the file cannot be decoded.

    Raises:
        InputError: The file cannot be opened, or the block fails to decode it.
        InputChangedError: The file is modified during the block.
    """
    try:
        with (
            translate_input_errors(path),
            open_binary(path) as stream,
            _detect_writes(stream, path),
        ):
            yield stream
    except UnicodeError as error:
        reason = f"the file is not {format_description}, or its text has mixed encodings ({error})"
        raise InputError(path, reason, f"Save text as UTF-8. {hint}") from None
    except _DECODING_ERRORS as error:
        # An errno indicates a failed system call, not invalid content.
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(path, f"truncated, or not {format_description} ({error})", hint) from None


@contextmanager
def _detect_writes(stream: BinaryIO, path: str) -> Iterator[None]:
    """Raise InputChangedError if the open file is written to during the block."""
    if is_remote(path):
        from s3fs.utils import FileExpired

        try:
            yield
        except FileExpired:
            # s3fs makes every range request conditional on the ETag from when the file was opened.
            raise InputChangedError.from_path(path) from None
        return
    before = os.fstat(stream.fileno())
    yield
    if os.path.isfile(path):
        after = os.stat(path)
        is_modified = (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns)
        if os.path.samestat(before, after) and is_modified:
            raise InputChangedError.from_path(path)


@contextmanager
def open_text(path: str, format_description: str, hint: str, mode: str = "rt") -> Iterator[IO[Any]]:
    """Open text that may be compressed, with the arguments and errors of `open_input`.

    The text may have any of TEXT_ENCODINGS. With `mode="rb"`, the stream returns the decompressed
    bytes without decoding them.
    """
    with open_input(path, format_description, hint) as raw_stream:
        if raw_stream.seekable():
            require_eof_marker(raw_stream, path)
        buffered_stream = io.BufferedReader(cast(Any, raw_stream))
        with xopen(buffered_stream, "rb", threads=0) as decompressed_stream:
            stream = io.BufferedReader(cast(Any, decompressed_stream), ENCODING_SAMPLE_BYTES)
            if mode == "rb":
                yield stream
            else:
                yield io.TextIOWrapper(stream, detect_encoding(stream.peek()))


def detect_encoding(sample: bytes) -> str:
    """Return the codec of the text that starts with `sample`."""
    encoding = chardet.detect(
        sample, max_bytes=ENCODING_SAMPLE_BYTES, include_encodings=TEXT_ENCODINGS
    )["encoding"]
    # Text that starts as ASCII may continue as UTF-8.
    return "utf-8" if encoding in ("ascii", None) else str(encoding)


def is_bgzf_header(header: bytes) -> bool:
    """Return whether a file that starts with `header` is compressed with bgzip."""
    return header.startswith(BGZF_EOF[:4]) and header[12:14] == b"BC"


def require_eof_marker(stream: BinaryIO, path: str) -> None:
    """Raise InputError if `stream` is BGZF or CRAM and lacks its EOF marker; otherwise rewind it.

    Such a file decodes without an error if it is truncated between two blocks.
    """
    header = stream.read(len(BGZF_EOF))
    marker = None
    if is_bgzf_header(header):
        marker = BGZF_EOF
    elif header.startswith(b"CRAM\x03"):
        marker = CRAM_3_EOF
    elif header.startswith(b"CRAM\x02\x01"):
        marker = CRAM_2_1_EOF
    if marker:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - len(marker), 0))
        if stream.read() != marker:
            hint = "Download or copy the file again, or wait until it has been written completely."
            raise InputError(path, "truncated: the file has no EOF block", hint)
    stream.seek(0)


@contextmanager
def open_lines(path: str, format_description: str, hint: str) -> Iterator[Iterator[str]]:
    """Open a file as `open_text` does, and yield an iterator over its lines.

    A line longer than `limits.MAX_LINE_LENGTH` raises InputError, so that a file without newlines
    cannot exhaust memory.
    """
    with open_text(path, format_description, hint) as stream:
        yield _iter_bounded_lines(stream, path)


def _iter_bounded_lines(stream: IO[str], path: str) -> Iterator[str]:
    read_line = partial(stream.readline, limits.MAX_LINE_LENGTH + 1)
    for line_number, line in enumerate(iter(read_line, ""), 1):
        if len(line) > limits.MAX_LINE_LENGTH:
            raise limits.build_line_length_error(f"{path}, line {line_number}")
        yield line


def read_line_remainder(stream: IO[bytes], path: str) -> bytes:
    """Read up to the end of the current line, to complete a block that ended within it."""
    remainder = stream.readline(limits.MAX_LINE_LENGTH)
    if len(remainder) == limits.MAX_LINE_LENGTH:
        raise limits.build_line_length_error(path)
    return remainder
