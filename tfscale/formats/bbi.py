"""Opening bigWig and bigBed (BBI) files with pyBigWig, and reading a bigBed's records."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from threading import Lock
from typing import Any

from tfscale import filesystem
from tfscale.errors import InputChangedError, TfscaleError
from tfscale.formats.bbi_validation import (
    BBI_HINT,
    BbiValidator,
    build_corruption_error,
    build_signature,
)
from tfscale.genome.assembly import Assembly

# The range of one bigBed query, which bounds the number of records in memory.
BIGBED_BATCH_BASES = 1 << 22
MAX_CACHED_FILE_COUNT = 512

_C_STDERR_SYMBOL = "__stderrp" if sys.platform == "darwin" else "stderr"
_C_STDERR_LOCK = Lock()


@dataclass(frozen=True)
class BbiMetadata:
    """The result of validating one version of a file, which each process computes once.

    Attributes:
        path: The user's path.
        contig_sizes: Contig lengths, by the file's contig names.
        nonempty_contigs: The file's names of the contigs that have blocks.
        declared_count: A bigBed's number of records, or a bigWig's number of blocks.
    """

    path: str
    contig_sizes: dict[str, int]
    nonempty_contigs: set[str]
    declared_count: int
    _source_names_by_assembly: dict[str, dict[str, str]] = field(default_factory=dict)

    def match_nonempty_contigs(self, assembly: Assembly) -> dict[str, str]:
        """Return the result of `assembly.match_contigs`, without contigs that have no blocks."""
        key = assembly.input_cache_key
        if key not in self._source_names_by_assembly:
            source_names = assembly.match_contigs(self.contig_sizes, self.path)
            self._source_names_by_assembly[key] = {
                name: source_name
                for name, source_name in source_names.items()
                if source_name in self.nonempty_contigs
            }
        return self._source_names_by_assembly[key]


@dataclass(frozen=True)
class BbiFile:
    """A validated file that is open in pyBigWig."""

    metadata: BbiMetadata
    handle: Any

    def query(self, method_name: str, contig: str, start: int, end: int, **options: bool) -> Any:
        """Call the `values`, `intervals` or `entries` method of pyBigWig on a non-empty range.

        Raises:
            InputError: A block in the range is corrupt.
        """
        method = getattr(self.handle, method_name)
        try:
            return _call_without_stderr(method, contig, int(start), int(end), **options)
        except RuntimeError:
            detail = f"a block in {contig}:{start + 1}-{end} cannot be decoded"
            raise build_corruption_error(self.metadata.path, detail) from None


def has_bbi_signature(format_name: str, path: str) -> bool:
    """Return whether `path` starts with the magic number of `format_name`, bigWig or bigBed."""
    signature = build_signature(format_name)
    with filesystem.open_input(path, f"a {format_name}", BBI_HINT) as stream:
        return stream.read(len(signature)) in (signature, signature[::-1])


@contextmanager
def open_bbi_header(format_name: str, path: str) -> Iterator[BbiValidator]:
    """Read the header and the contigs of `path`. A file on S3 is read by range, not downloaded."""
    with filesystem.open_input(path, f"a {format_name}", BBI_HINT) as stream:
        yield BbiValidator(stream, format_name, path)


@contextmanager
def open_bbi(format_name: str, path: str) -> Iterator[BbiFile]:
    """Open `path`, or this node's copy if it is on S3, as a "bigWig" or a "bigBed".

    Raises:
        InputError: The file has another format, or is truncated or corrupt.
        InputChangedError: The file is modified during the block.
    """
    with (
        filesystem.ensure_local_copy(path) as local_path,
        filesystem.open_input(local_path, f"a {format_name}", BBI_HINT) as stream,
    ):
        version = _get_file_version(os.fstat(stream.fileno()))
        metadata = _validate_file(format_name, path, local_path, version)
        with _open_with_pybigwig(local_path, path) as handle:
            # A file that replaced the validated one must not be queried.
            if not os.path.samestat(os.fstat(stream.fileno()), os.stat(local_path)):
                raise InputChangedError.from_path(path)
            yield BbiFile(metadata, handle)


def _get_file_version(file_stat: os.stat_result) -> tuple[int, ...]:
    return file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns


@lru_cache(MAX_CACHED_FILE_COUNT)
def _validate_file(
    format_name: str, path: str, local_path: str, version: tuple[int, ...]
) -> BbiMetadata:
    """Validate the file at `local_path`. `version` only invalidates the cached result."""
    with filesystem.open_input(local_path, f"a {format_name}", BBI_HINT) as stream:
        validator = BbiValidator(stream, format_name, path)
        return BbiMetadata(
            path=path,
            contig_sizes=validator.contig_sizes,
            nonempty_contigs=validator.validate_index(),
            declared_count=validator.read_declared_count(),
        )


def _open_with_pybigwig(local_path: str, path: str) -> Any:
    import pyBigWig

    if not pyBigWig.numpy:
        hint = "Run `pip install --force-reinstall --no-cache-dir pyBigWig`."
        raise TfscaleError("pyBigWig", "the library was built without numpy", hint)
    # pyBigWig takes some paths for URLs, and crashes on one that is not UTF-8, so it gets a link.
    with tempfile.TemporaryDirectory(prefix="tfscale-") as directory:
        link_path = os.path.join(directory, "file")
        os.symlink(os.path.realpath(local_path), link_path)
        try:
            return _call_without_stderr(pyBigWig.open, link_path)
        except RuntimeError:
            raise build_corruption_error(path, "pyBigWig cannot read its header") from None


def _call_without_stderr(function: Callable[..., Any], *arguments: object, **options: bool) -> Any:
    """Call a function of pyBigWig, and discard the diagnostics that it prints.

    This replaces the C library's `stderr` stream and not file descriptor 2, so the output of other
    Python threads is retained.
    """
    with _C_STDERR_LOCK:
        stderr_variable, null_stream = _load_c_streams()
        original_stream = stderr_variable.value
        try:
            stderr_variable.value = null_stream
            return function(*arguments, **options)
        finally:
            stderr_variable.value = original_stream


@cache
def _load_c_streams() -> tuple[ctypes.c_void_p, int]:
    """Return the C library's `stderr` variable, and a `FILE *` of the null device."""
    c_library = ctypes.CDLL(None, use_errno=True)
    c_library.fopen.restype = ctypes.c_void_p
    null_stream = c_library.fopen(os.devnull.encode(), b"w")
    if not null_stream:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), os.devnull)
    return ctypes.c_void_p.in_dll(c_library, _C_STDERR_SYMBOL), null_stream


def is_bigbed(path: str) -> bool:
    """Return whether the file at `path` starts with the bigBed magic number."""
    return has_bbi_signature("bigBed", path)


def read_bigbed_lines(path: str, assembly: Assembly) -> Iterator[str]:
    """Yield the records of a bigBed as BED lines, after checking its contigs against `assembly`."""
    with open_bbi("bigBed", path) as bigbed:
        metadata = bigbed.metadata
        contig_names = assembly.get_compatible_contig_names(metadata.contig_sizes, path)
        record_count = 0
        for source_name, name in zip(metadata.contig_sizes, contig_names, strict=True):
            if source_name not in metadata.nonempty_contigs:
                continue
            for start, end, extra_columns in _iter_bigbed_records(bigbed, source_name):
                record_count += 1
                yield f"{name}\t{start}\t{end}\t{extra_columns}".rstrip() + "\n"
        if record_count < metadata.declared_count:
            detail = f"{record_count:,} of its {metadata.declared_count:,} records are readable"
            raise build_corruption_error(path, detail)


def _iter_bigbed_records(bigbed: BbiFile, contig: str) -> Iterator[tuple[int, int, str]]:
    size = bigbed.metadata.contig_sizes[contig]
    for start in range(0, size, BIGBED_BATCH_BASES):
        end = min(start + BIGBED_BATCH_BASES, size)
        # A query omits a zero-length record at its start, so it begins one base earlier.
        for record in bigbed.query("entries", contig, max(start - 1, 0), end) or ():
            if record[0] >= start:
                yield record
