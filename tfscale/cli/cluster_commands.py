"""The commands for jobs that were submitted to a cluster."""

import getpass
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfscale.errors import InputError, TfscaleError, format_list

if TYPE_CHECKING:
    from tfscale.distributed.job_client import JobClient, RemoteJobInfo

CLUSTER_HELP_PANEL = "Jobs on a cluster"
DEFAULT_DASHBOARD_ADDRESS = "http://127.0.0.1:8265"

DashboardAddressOption = Annotated[
    str, typer.Option("--address", metavar="URL", help="The cluster's Ray dashboard.")
]

cluster_app = typer.Typer()


@cluster_app.command("status", rich_help_panel=CLUSTER_HELP_PANEL)
def show_status(
    job_id: Annotated[str | None, typer.Argument(metavar="[JOB]", help="By default all.")] = None,
    address: DashboardAddressOption = DEFAULT_DASHBOARD_ADDRESS,
) -> None:
    """List a cluster's tfscale jobs, newest first."""
    from tfscale.cli.terminal import print_table
    from tfscale.distributed.job_client import JobClient

    client = JobClient(address)
    jobs = [client.find_job(job_id)] if job_id else client.list_jobs()
    if not jobs:
        print(f"No tfscale job at {client.address}")
        return
    header = ["job", "status", "title", "user", "started", "elapsed"]
    print_table(header, [_format_status_row(job) for job in jobs], no_wrap_column_count=2)


@cluster_app.command("logs", rich_help_panel=CLUSTER_HELP_PANEL)
def show_logs(
    job_id: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="By default your newest job.")
    ] = None,
    address: DashboardAddressOption = DEFAULT_DASHBOARD_ADDRESS,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stream the log until the job ends.")
    ] = False,
) -> None:
    """Print a job's log. With --follow, exit with the job's exit code."""
    from tfscale.cli.job_execution import require_job_success
    from tfscale.distributed.job_client import JobClient

    client = JobClient(address)
    job_id = client.find_job(job_id).job_id
    if not follow:
        print(client.get_logs(job_id), end="")
        return
    client.stream_logs(job_id, lambda text: print(text, end="", flush=True))
    job_info = client.wait_for_job(job_id)
    try:
        require_job_success(job_info)
    except TfscaleError as error:
        error.exit_code = max(job_info.exit_code or 1, 1)
        raise


@cluster_app.command("stop", rich_help_panel=CLUSTER_HELP_PANEL)
def stop_job(
    job_id: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="By default your only running job.")
    ] = None,
    address: DashboardAddressOption = DEFAULT_DASHBOARD_ADDRESS,
) -> None:
    """Stop a job. Submitting the job again resumes it."""
    from tfscale.distributed.job_client import JobClient

    client = JobClient(address)
    job_info = client.find_job(job_id) if job_id else _find_only_running_job(client)
    job_info = client.stop_job(job_info.job_id)
    print(f"{job_info.job_id}: {job_info.status}")


@cluster_app.command("run-job", hidden=True)
def run_submitted_job(spec_path: Path) -> None:
    """Run a serialized job spec. This is the entry point of `submit --address` on the head node."""
    from tfscale.cli.job_execution import drive_job
    from tfscale.distributed.executor import ExecutionMode
    from tfscale.pipelines.arguments import JobArguments
    from tfscale.pipelines.job_spec import JobSpec

    spec = JobSpec[JobArguments].model_validate_json(spec_path.read_bytes())
    drive_job(spec, ExecutionMode(in_cluster=True, job_name=os.environ.get("TFSCALE_JOB", "job")))


def _format_status_row(job_info: RemoteJobInfo) -> list[str]:
    from tfscale.cli.terminal import format_duration

    status = job_info.status
    if status == "failed":
        status += f" ({job_info.exit_code})"
    return [
        job_info.job_id,
        status,
        job_info.title,
        job_info.user,
        time.strftime("%m-%d %H:%M", time.localtime(job_info.start_time)),
        format_duration(job_info.elapsed_seconds or 0),
    ]


def _find_only_running_job(client: JobClient) -> RemoteJobInfo:
    """Return this user's running job, or raise InputError unless there is exactly one."""
    user = getpass.getuser()
    running_jobs = [job for job in client.list_jobs() if not job.is_terminal and job.user == user]
    if not running_jobs:
        hint = "`tfscale status` lists all jobs."
        raise InputError(client.address, "you have no running job", hint)
    if len(running_jobs) > 1:
        job_ids = format_list(job.job_id for job in running_jobs)
        reason = f"you have {len(running_jobs)} running jobs: {job_ids}"
        raise InputError(client.address, reason, "Name the job to stop.")
    return running_jobs[0]
