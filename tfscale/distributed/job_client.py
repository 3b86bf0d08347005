"""Submit, monitor and stop jobs on a running cluster, through the Ray Jobs API."""

import asyncio
import getpass
import logging
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

import tfscale
from tfscale.distributed.local_cluster import override_environment
from tfscale.errors import InputError, TfscaleError, build_suggestion_hint

JOB_SPEC_FILENAME = "job_spec.json"
STOP_TIMEOUT_SECONDS = 30
STATUS_POLL_INTERVAL_SECONDS = 0.5
# A stop marker can span two chunks of a log, so this many earlier characters are searched again.
LOG_OVERLAP_LENGTH = 200


@dataclass(frozen=True)
class RemoteJobInfo:
    """The state of a job on a cluster.

    Attributes:
        status: Ray's job status in lower case, such as "running".
        is_terminal: Whether the job has succeeded, failed or been stopped.
        start_time: In seconds since the epoch, or None if the job has not started.
        exit_code: The driver's exit code, if it is known.
        message: The first line of Ray's status message.
    """

    job_id: str
    title: str
    user: str
    status: str
    is_terminal: bool
    start_time: float | None
    elapsed_seconds: float | None
    exit_code: int | None
    message: str


class JobClient:
    """A client for tfscale's jobs on the cluster whose dashboard is at `address`."""

    def __init__(self, address: str) -> None:
        self.address = _normalize_address(address)
        # Ray's client logs every upload and socket at the INFO level.
        logging.disable(logging.INFO)
        # Ray would otherwise prefer RAY_ADDRESS to the address argument.
        with (
            override_environment({"RAY_API_SERVER_ADDRESS": self.address}),
            self._convert_connection_errors(InputError),
        ):
            self.submission_client = JobSubmissionClient(self.address)

    def submit_job(self, command: str, title: str, job_spec_json: str) -> str:
        """Upload this package and the job spec, start the job, and return its ID.

        The job spec is sent as a file, so the entrypoint's command line contains no user input.

        Args:
            command: The name of the tfscale command, which becomes part of the job ID.
            title: The description that `list_jobs` returns.
            job_spec_json: The serialized job spec.
        """
        job_id = f"tfscale-{command}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_TIMEOUT_SECONDS), "TFSCALE_JOB": job_id}
        with tempfile.TemporaryDirectory() as working_directory, self._convert_connection_errors():
            shutil.copytree(
                Path(tfscale.__file__).parent,
                Path(working_directory, "tfscale"),
                ignore=shutil.ignore_patterns("__pycache__"),
            )
            Path(working_directory, JOB_SPEC_FILENAME).write_text(job_spec_json, encoding="utf-8")
            return self.submission_client.submit_job(
                submission_id=job_id,
                entrypoint=f"python -m tfscale run-job {JOB_SPEC_FILENAME}",
                runtime_env={"working_dir": working_directory, "env_vars": variables},
                metadata={"tfscale": title, "user": getpass.getuser()},
            )

    def get_dashboard_url(self, job_id: str) -> str:
        """Return the URL of the job's page in the Ray dashboard."""
        return f"{self.address}/#/jobs/{job_id}"

    def list_jobs(self) -> list[RemoteJobInfo]:
        """List the jobs that tfscale submitted, newest first."""
        with self._convert_connection_errors():
            all_job_details = self.submission_client.list_jobs()
        jobs = [
            _parse_job_details(details)
            for details in all_job_details
            if "tfscale" in (details.metadata or {})
        ]
        return sorted(jobs, key=lambda job: job.start_time or 0, reverse=True)

    def find_job(self, job_id: str | None) -> RemoteJobInfo:
        """Return the job with `job_id`, or the current user's newest job if `job_id` is None."""
        jobs = self.list_jobs()
        if job_id is None:
            user = getpass.getuser()
            for job in jobs:
                if job.user == user:
                    return job
            reason = f"user {user!r} has no tfscale job on this cluster"
            raise InputError(self.address, reason, "Specify a job ID, or submit a job.")
        for job in jobs:
            if job.job_id == job_id:
                return job
        hint = build_suggestion_hint(job_id, (job.job_id for job in jobs))
        raise InputError(self.address, f"no job {job_id!r}", hint)

    def get_logs(self, job_id: str) -> str:
        """Return the output that the job has written so far."""
        with self._convert_connection_errors():
            return self.submission_client.get_job_logs(job_id)

    def stream_logs(
        self, job_id: str, on_text: Callable[[str], None], stop_marker: str | None = None
    ) -> bool:
        """Pass each chunk of the job's log to `on_text`, until the job ends or logs `stop_marker`.

        Returns:
            Whether `stop_marker` was found.
        """

        async def forward_chunks() -> bool:
            log_tail = ""
            chunks: Any = self.submission_client.tail_job_logs(job_id)
            async with aclosing(chunks):
                async for chunk in chunks:
                    on_text(chunk)
                    log_tail = log_tail[-LOG_OVERLAP_LENGTH:] + chunk
                    if stop_marker and stop_marker in log_tail:
                        return True
            return False

        with self._convert_connection_errors():
            return asyncio.run(forward_chunks())

    def wait_for_job(self, job_id: str) -> RemoteJobInfo:
        """Poll the job until its status is terminal, and return its final state."""
        with self._convert_connection_errors():
            while True:
                job = _parse_job_details(self.submission_client.get_job_info(job_id))
                if job.is_terminal:
                    return job
                time.sleep(STATUS_POLL_INTERVAL_SECONDS)

    def stop_job(self, job_id: str) -> RemoteJobInfo:
        """Stop the job, wait for it to exit, and return its final state."""
        with self._convert_connection_errors():
            self.submission_client.stop_job(job_id)
        return self.wait_for_job(job_id)

    @contextmanager
    def _convert_connection_errors(
        self, error_class: type[TfscaleError] = TfscaleError
    ) -> Iterator[None]:
        """Raise `InputError` if authentication fails, and `error_class` if a request does."""
        try:
            yield
        except AuthenticationError:
            hint = (
                "Put the cluster's token in RAY_AUTH_TOKEN or ~/.ray/auth_token. A job that is "
                "submitted without --address runs locally, not on a cluster."
            )
            raise InputError(self.address, "the token is missing or wrong", hint) from None
        except (OSError, aiohttp.ClientError, RuntimeError, ValueError) as error:
            hint = "Check the address, whose port is usually 8265, and any tunnel to it."
            raise error_class(self.address, f"no Ray dashboard responds ({error})", hint) from None


def _normalize_address(address: str) -> str:
    if "://" not in address:
        address = f"http://{address}"
    address = address.rstrip("/")
    if "@" in address or "#" in address or not address.startswith(("http://", "https://")):
        # The value is not quoted, because it may contain a password.
        reason = "the value is not the URL of a Ray dashboard"
        hint = "Use the form http://HOST:8265, and pass the token in RAY_AUTH_TOKEN."
        raise InputError("--address", reason, hint)
    return address


def _parse_job_details(details: Any) -> RemoteJobInfo:
    """Convert Ray's `JobDetails`, whose timestamps are in milliseconds."""
    start_time = None
    elapsed_seconds = None
    if details.start_time:
        start_time = details.start_time / 1000
        end_time = details.end_time / 1000 if details.end_time else time.time()
        elapsed_seconds = max(end_time - start_time, 0)
    first_message_line = (details.message or "").partition("\n")[0]
    return RemoteJobInfo(
        job_id=details.submission_id,
        title=details.metadata["tfscale"],
        user=details.metadata.get("user", ""),
        status=str(details.status).lower(),
        is_terminal=details.status.is_terminal(),
        start_time=start_time,
        elapsed_seconds=elapsed_seconds,
        exit_code=details.driver_exit_code,
        message=first_message_line.partition(", last available logs")[0],
    )
