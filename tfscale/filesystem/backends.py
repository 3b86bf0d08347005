"""Path handling, fsspec filesystems and error translation for the local and S3 backends."""

import json
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import fsspec

from tfscale.errors import InputError, StorageError

S3_PREFIX = "s3://"
# Each bucket's endpoint, profile and anonymous flag, as JSON. Workers inherit the variable, which
# contains no secret.
BUCKETS_ENV_VAR = "TFSCALE_BUCKETS"
# With botocore's backoff, this tolerates an outage of about a minute.
MAX_S3_ATTEMPTS = 10
# The size of the S3 client's connection pool.
MAX_CONCURRENT_REQUESTS = 10
_S3_CLIENT_MODULES = ("botocore", "aiobotocore", "aiohttp")

join_path = posixpath.join


def is_remote(path: str) -> bool:
    """Return whether `path` is an s3:// URI."""
    return path.startswith(S3_PREFIX)


def to_absolute_path(path: str | os.PathLike[str], base_directory: str = ".") -> str:
    """Expand `~` in `path`, resolve it relative to `base_directory`, and normalize it.

    Raises:
        InputError: `path` is a URL that does not start with `s3://`.
    """
    path = os.path.expanduser(path)
    has_scheme = "://" in path or path.lower().startswith("s3:")
    if has_scheme and not is_remote(path):
        reason = "only local paths and s3://bucket/key can be used"
        hint = "Use one of these forms, and download any input that is hosted elsewhere."
        raise InputError(path, reason, hint)
    if not (is_remote(path) or os.path.isabs(path)):
        path = join_path(base_directory, path)
    if is_remote(path):
        return S3_PREFIX + posixpath.normpath(path.removeprefix(S3_PREFIX))
    if ".." in Path(path).parts:
        return os.path.realpath(path)
    return os.path.abspath(path)


def get_parent_directory(path: str) -> str:
    """Return `path` without its last component."""
    return posixpath.dirname(path)


def find_existing_ancestor(path: str) -> str:
    """Return the local `path` if it exists, or else its nearest ancestor that does."""
    while not os.path.lexists(path):
        path = get_parent_directory(path)
    return path


def map_requests[T, R](function: Callable[[T], R], items: Sequence[T], path: str) -> Iterator[R]:
    """Yield `function(item)` for each of `items`, in order.

    The calls run concurrently if `path` is on S3, where requests are bound by latency.
    """
    if not is_remote(path):
        yield from map(function, items)
        return
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        for start in range(0, len(items), MAX_CONCURRENT_REQUESTS):
            yield from pool.map(function, items[start : start + MAX_CONCURRENT_REQUESTS])


def configure_buckets(settings_by_bucket: Mapping[str, Mapping[str, object]]) -> None:
    """Set each bucket's `endpoint`, `profile` and `anonymous` for this process and its workers."""
    os.environ[BUCKETS_ENV_VAR] = json.dumps(settings_by_bucket)


def get_filesystem(path: str) -> fsspec.AbstractFileSystem:
    """Return the fsspec filesystem for `path`, with its bucket's settings if it is on S3."""
    if not is_remote(path):
        return fsspec.filesystem("file")
    bucket = path.removeprefix(S3_PREFIX).partition("/")[0]
    settings_by_bucket = json.loads(os.environ.get(BUCKETS_ENV_VAR, "{}"))
    settings = settings_by_bucket.get(bucket, {})
    return _get_s3_filesystem(
        endpoint=settings.get("endpoint"),
        profile=settings.get("profile"),
        anonymous=settings.get("anonymous", False),
    )


@cache
def _get_s3_filesystem(
    endpoint: str | None, profile: str | None, anonymous: bool
) -> fsspec.AbstractFileSystem:
    return fsspec.filesystem(
        "s3",
        endpoint_url=endpoint,
        profile=profile,
        anon=anonymous,
        # Other processes write to the bucket, so a cached listing would be stale.
        use_listings_cache=False,
        config_kwargs={"retries": {"mode": "standard", "max_attempts": MAX_S3_ATTEMPTS}},
    )


@contextmanager
def translate_s3_errors(path: str) -> Iterator[None]:
    """Translate the S3 client errors that remain after botocore's retries.

    FileNotFoundError and PermissionError propagate unchanged.

    Raises:
        InputError: The credentials are missing, or the bucket name in `path` is invalid.
        StorageError: The S3 client failed for another reason.
    """
    try:
        yield
    except Exception as error:
        if not _is_s3_error(error) or isinstance(error, (FileNotFoundError, PermissionError)):
            raise
        if type(error).__name__ in ("NoCredentialsError", "ProfileNotFound"):
            hint = "Set up AWS credentials, or describe the bucket under `buckets` in the job file."
            raise InputError(path, str(error), hint) from None
        if "ParamValidationError" in (type(error).__name__, type(error.__cause__).__name__):
            hint = "Correct the bucket name."
            raise InputError(path, "no bucket can have this name", hint) from None
        hint = "Check the connection to S3 and the credentials; the same command then resumes."
        raise StorageError(path, str(error).rstrip("."), hint) from None


def _is_s3_error(error: Exception) -> bool:
    # s3fs converts an error response to an OSError whose `__cause__` is botocore's error.
    return any(
        type(exception).__module__.startswith(_S3_CLIENT_MODULES)
        for exception in (error, error.__cause__)
    )
