"""A rate-limited client for the ENCODE portal, with resumable and verified downloads."""

import csv
import fcntl
import hashlib
import io
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from http import HTTPStatus
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pydantic
import requests
import tenacity

from tfscale import __version__
from tfscale.encode.metadata import EncodeFile, MetadataHeader
from tfscale.errors import InputError, TfscaleError, format_list

# The portal blocks clients that send more than ten requests a second.
MIN_REQUEST_INTERVAL_SECONDS = 0.125
# The delay in seconds before each retry of a request.
RETRY_DELAYS = (0.5, 2, 10, 30)
# A command can continue without an experiment's details, so it retries those only this often.
DETAILS_RETRY_COUNT = 2
REQUEST_TIMEOUT_SECONDS = 120
DOWNLOAD_BLOCK_BYTES = 1 << 16
ACCESSION_BATCH_SIZE = 50
# A checksum mismatch may come from the partial file of an earlier command, so the download is
# repeated once from the start.
MAX_DOWNLOAD_ATTEMPTS = 2
DETAIL_FIELDS = (
    "accession",
    "date_released",
    "life_stage_age",
    "replicates.library.biosample.life_stage",
    "replicates.library.biosample.age_display",
)
PORTAL_HINT = "Check that --portal is the ENCODE portal or a mirror, and try again."


class ExperimentDetails(NamedTuple):
    """An experiment's life stage and age, and its release date. Either is "" if unknown."""

    age: str
    release_date: str


def _define_biosample_field(name: str) -> Any:
    return pydantic.Field("", validation_alias=pydantic.AliasPath("library", "biosample", name))


class _PortalReplicate(pydantic.BaseModel):
    life_stage: str = _define_biosample_field("life_stage")
    age_display: str = _define_biosample_field("age_display")


class _PortalExperiment(pydantic.BaseModel):
    """The DETAIL_FIELDS of a search result. The portal omits a field that has no value."""

    accession: str
    date_released: str = ""
    life_stage_age: str = ""
    replicates: list[_PortalReplicate] = []

    def format_age(self) -> str:
        """Return `life_stage_age`, or else the ages of the replicates."""
        ages = {
            f"{replicate.life_stage} {replicate.age_display}".strip()
            for replicate in self.replicates
            if replicate.age_display
        }
        return self.life_stage_age or " and ".join(sorted(ages))


class _PortalSearchResult(pydantic.BaseModel):
    experiments: list[_PortalExperiment] = pydantic.Field(alias="@graph")


class RateLimitedSession(requests.Session):
    """A session that waits MIN_REQUEST_INTERVAL_SECONDS between requests."""

    last_request_time = 0.0

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Send `request` when the rate limit allows. Redirects also pass through this method."""
        next_request_time = self.last_request_time + MIN_REQUEST_INTERVAL_SECONDS
        time.sleep(max(next_request_time - time.monotonic(), 0))
        self.last_request_time = time.monotonic()
        return super().send(request, **options)


class EncodePortalClient:
    """A client for the ENCODE portal, or a mirror of it, at `base_url`."""

    def __init__(self, base_url: str) -> None:
        self.base_url = base_url.rstrip("/")
        self.session = RateLimitedSession()
        self.session.headers["User-Agent"] = f"tfscale/{__version__}"

    def fetch_files(self, accessions: Iterable[str]) -> list[EncodeFile]:
        """Return the metadata of the files of experiments that have one of `accessions`."""
        return self._fetch_metadata("files.accession", accessions, {})

    def fetch_experiment_files(
        self, accessions: Iterable[str], defaults_only: bool = False
    ) -> list[EncodeFile]:
        """Return all files of the experiments with `accessions`, or only their default files."""
        filters = {"files.preferred_default": "true"} if defaults_only else {}
        return self._fetch_metadata("accession", accessions, filters)

    def fetch_experiment_details(self, accessions: Iterable[str]) -> dict[str, ExperimentDetails]:
        """Return the details of the experiments with `accessions`, by accession."""
        url = f"{self.base_url}/search/"
        query = {"format": "json", "limit": "all", "field": DETAIL_FIELDS}
        retry_delays = RETRY_DELAYS[:DETAILS_RETRY_COUNT]
        details_by_accession = {}
        for content in self._search_in_batches(url, "accession", accessions, query, retry_delays):
            try:
                result = _PortalSearchResult.model_validate_json(content)
            except pydantic.ValidationError:
                raise TfscaleError(
                    url, "the response is not a search result", PORTAL_HINT
                ) from None
            for experiment in result.experiments:
                details = ExperimentDetails(experiment.format_age(), experiment.date_released)
                details_by_accession[experiment.accession] = details
        return details_by_accession

    def download_file(
        self, file: EncodeFile, output_directory: Path, on_progress: Callable[[int], None]
    ) -> None:
        """Download `file` to `<filename>.partial`, and rename it when its md5sum is verified.

        An existing partial file is resumed, and an existing complete file is only verified.

        Args:
            file: The file to download.
            output_directory: An existing local directory.
            on_progress: Called with the size of the partial file in bytes after each block.

        Raises:
            InputError: The file exists with another md5sum.
            TfscaleError: A request fails, the downloaded md5sum is wrong, or another process is
                downloading the file.
        """
        path = output_directory / file.filename
        partial_path = output_directory / f"{file.filename}.partial"
        if path.exists():
            if _compute_md5(path) != file.md5:
                reason = f"the file's md5sum is not the portal's ({file.md5})"
                raise InputError(path, reason, "Move or delete the file, to fetch it again.")
            return
        with open(partial_path, "ab") as stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                reason = "another command is fetching the file"
                raise TfscaleError(path, reason, "Wait until that command ends.") from None
            retry_on_mismatch = tenacity.Retrying(
                retry=tenacity.retry_if_not_result(bool),
                stop=tenacity.stop_after_attempt(MAX_DOWNLOAD_ATTEMPTS),
                retry_error_callback=lambda retry_state: False,
            )
            is_verified = retry_on_mismatch(
                self._download_and_verify, file, stream, partial_path, on_progress
            )
            if is_verified:
                os.replace(partial_path, path)
                return
        partial_path.unlink()
        reason = "the downloaded file's md5sum was wrong twice"
        raise TfscaleError(file.accession, reason, "Try again later.")

    def _fetch_metadata(
        self, query_field: str, accessions: Iterable[str], filters: dict[str, str]
    ) -> list[EncodeFile]:
        url = f"{self.base_url}/metadata/"
        files = []
        for content in self._search_in_batches(url, query_field, accessions, filters, RETRY_DELAYS):
            files.extend(_parse_metadata_response(content, url))
        return files

    def _search_in_batches(
        self,
        url: str,
        query_field: str,
        accessions: Iterable[str],
        query: dict[str, Any],
        retry_delays: Sequence[float],
    ) -> Iterator[bytes]:
        """Search for experiments whose `query_field` is in `accessions`; yield each response."""
        for batch in batched(sorted(set(accessions)), ACCESSION_BATCH_SIZE, strict=False):
            parameters = {"type": "Experiment", query_field: batch, **query}
            send_request = partial(self._request_search, url, parameters)
            content = _call_with_retries(send_request, self.base_url, retry_delays)
            if content is not None:
                yield content

    def _request_search(self, url: str, parameters: dict[str, Any]) -> bytes | None:
        response = self.session.get(url, params=parameters, timeout=REQUEST_TIMEOUT_SECONDS)
        # The portal responds with 404 to a search that has no results.
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        response.raise_for_status()
        return response.content

    def _download_and_verify(
        self,
        file: EncodeFile,
        stream: BinaryIO,
        partial_path: Path,
        on_progress: Callable[[int], None],
    ) -> bool:
        """Complete the partial file, and return whether its md5sum matches. If not, empty it."""
        url = self.base_url + file.download_path
        resume_download = partial(self._resume_download, url, stream, on_progress)
        _call_with_retries(resume_download, url, RETRY_DELAYS)
        stream.flush()
        if _compute_md5(partial_path) == file.md5:
            return True
        stream.truncate(0)
        return False

    def _resume_download(
        self, url: str, stream: BinaryIO, on_progress: Callable[[int], None]
    ) -> None:
        """Append the bytes of `url` that `stream` does not have yet."""
        byte_count = stream.seek(0, os.SEEK_END)
        headers = {"Accept-Encoding": "identity"}
        if byte_count:
            headers["Range"] = f"bytes={byte_count}-"
        with self.session.get(
            url, headers=headers, stream=True, timeout=REQUEST_TIMEOUT_SECONDS
        ) as response:
            # The range starts at the end of the file, so the download is complete.
            if response.status_code == HTTPStatus.RANGE_NOT_SATISFIABLE:
                return
            response.raise_for_status()
            # A server that does not support ranges sends the whole file.
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                byte_count = stream.truncate(0)
            for block in response.iter_content(DOWNLOAD_BLOCK_BYTES):
                byte_count += stream.write(block)
                on_progress(byte_count)


def _parse_metadata_response(content: bytes, url: str) -> list[EncodeFile]:
    stream = io.StringIO(content.decode(errors="replace"), newline="")
    rows = csv.reader(stream, delimiter="\t")
    try:
        header = MetadataHeader(next(rows, []))
        missing_columns = header.find_missing_columns()
        if missing_columns:
            raise ValueError(f"missing columns: {format_list(missing_columns, 3)}")
        return [header.parse_row(values) for values in rows if values]
    except (ValueError, csv.Error) as error:
        reason = f"the response is not a valid metadata.tsv ({error})"
        raise TfscaleError(url, reason, PORTAL_HINT) from None


def _compute_md5(path: Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _call_with_retries[T](
    send_request: Callable[[], T], url: str, retry_delays: Sequence[float]
) -> T:
    """Call `send_request`, and retry a transient error after each of `retry_delays`.

    Raises:
        TfscaleError: The error is permanent, or the retries are exhausted. Its source is `url`.
    """
    retry_on_transient_error = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient_error),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, retry_delays)),
        stop=tenacity.stop_after_attempt(1 + len(retry_delays)),
        reraise=True,
    )
    try:
        return retry_on_transient_error(send_request)
    except requests.RequestException as error:
        reason = _describe_request_error(error)
        raise TfscaleError(url, reason, "The same command resumes.") from None


def _is_transient_error(error: BaseException) -> bool:
    """Return whether `error` is a failed connection, or an HTTP status of 429 or at least 500."""
    # The errors for a malformed URL or header are also instances of ValueError.
    if not isinstance(error, requests.RequestException) or isinstance(error, ValueError):
        return False
    if error.response is None:
        return True
    status_code = error.response.status_code
    return status_code == HTTPStatus.TOO_MANY_REQUESTS or status_code >= 500


def _describe_request_error(error: requests.RequestException) -> str:
    # The error's own message is not used, because it may contain a signed URL.
    if error.response is None:
        return f"the server did not respond ({type(error).__name__})"
    return f"the server responded with HTTP status {error.response.status_code}"
