"""Runs a job spec in this process or on a cluster, and prints its result or its log."""

import atexit
import signal
import sys
from typing import TYPE_CHECKING

import typer

from tfscale import filesystem
from tfscale.cli.option_groups import ClusterOptions
from tfscale.cli.summaries import print_job_result
from tfscale.cli.terminal import get_terminal_progress
from tfscale.distributed.executor import ExecutionMode
from tfscale.errors import TfscaleError, format_list
from tfscale.pipelines import path_check
from tfscale.pipelines.arguments import JobArguments, SelectionArguments, TrainArguments
from tfscale.pipelines.job_spec import JobSpec
from tfscale.pipelines.jobs import open_job_context, run_job

if TYPE_CHECKING:
    from tfscale.distributed.job_client import JobClient, RemoteJobInfo

# The driver logs this when planning ends, and a client with --no-wait streams the log up to it.
JOB_ACCEPTED_MESSAGE = "The job has passed its checks"
COMMAND_NOT_FOUND_EXIT_CODE = 127


def submit_job(spec: JobSpec[JobArguments], cluster: ClusterOptions) -> None:
    """Run `spec` on the cluster at `cluster.address`, or locally if there is no address."""
    if cluster.address:
        _submit_remote_job(spec, cluster.address, cluster.wait)
    else:
        drive_job(spec, ExecutionMode(enable_dashboard=cluster.enable_dashboard))


def drive_job(spec: JobSpec[JobArguments], execution_mode: ExecutionMode) -> None:
    """Run `spec` with this process as its driver, and print the result."""
    atexit.register(filesystem.release_local_copies)
    progress = get_terminal_progress()
    with open_job_context(spec, progress, execution_mode) as context:
        if execution_mode.in_cluster:
            unchecked_nodes = path_check.require_paths_accessible(
                context.executor,
                input_paths=spec.list_input_paths(),
                output_paths=spec.list_output_paths(),
                client_marker_paths=spec.marker_paths,
            )
            checked_nodes = "every other node" if unchecked_nodes else "every node"
            progress.planning_complete_message = (
                f"{JOB_ACCEPTED_MESSAGE}, and {checked_nodes} can access its paths."
            )
        result = run_job(spec, context)
    # While Ray runs, stdout is redirected to its log.
    print_job_result(result)


def require_job_success(job_info: RemoteJobInfo) -> None:
    """Raise TfscaleError or typer.Exit if the ended job `job_info` did not succeed."""
    if job_info.status == "succeeded":
        return
    if job_info.exit_code == COMMAND_NOT_FOUND_EXIT_CODE:
        hint = "Start Ray on the head in an environment that has tfscale's dependencies."
        raise TfscaleError(job_info.job_id, "the cluster's head has no `python`", hint)
    if job_info.status == "failed" and job_info.exit_code in (1, 2):
        # The job's log already holds the error message.
        raise typer.Exit(job_info.exit_code)
    reason = f"{job_info.status} ({job_info.message})"
    raise TfscaleError(job_info.job_id, reason, "Run the same command again to resume the job.")


def _submit_remote_job(spec: JobSpec[JobArguments], address: str, wait: bool) -> None:
    """Submit `spec` through Ray's Jobs API, and stream its log."""
    from tfscale.distributed.job_client import JobClient

    client = JobClient(address)
    output_paths = spec.list_output_paths()
    with path_check.mark_output_directories(output_paths, on_cluster=False) as marker_paths:
        spec_json = spec.model_copy(update={"marker_paths": marker_paths}).to_json()
        job_id = client.submit_job(spec.arguments.command, _format_title(spec.arguments), spec_json)
        dashboard_url = client.get_dashboard_url(job_id)
        get_terminal_progress().log_info(f"Submitted {job_id}\nDashboard: {dashboard_url}")
        job_info = _follow_job(client, job_id, wait)
    if job_info:
        require_job_success(job_info)
    if not wait:
        print(job_id)


def _follow_job(client: JobClient, job_id: str, wait: bool) -> RemoteJobInfo | None:
    """Stream the log until the job ends or, without `wait`, until it has passed its checks.

    Returns:
        The final state of the job, or None if it is still running.
    """
    progress = get_terminal_progress()
    follow_command = f"tfscale logs --follow --address {client.address} {job_id}"
    # A closed terminal ends this client without stopping the job.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: sys.exit(1))
    try:
        stop_marker = None if wait else JOB_ACCEPTED_MESSAGE
        is_accepted = client.stream_logs(job_id, _write_stderr, stop_marker=stop_marker)
        if is_accepted:
            progress.log_info(f"Follow the job with: {follow_command}")
            return None
        return client.wait_for_job(job_id)
    except KeyboardInterrupt:
        progress.log_info(f"Stopping {job_id}; the same command resumes it.")
        client.stop_job(job_id)
        raise
    except TfscaleError as error:
        hint = f"The job may still be running: {follow_command}"
        raise TfscaleError(job_id, error.reason, hint) from None


def _format_title(arguments: JobArguments) -> str:
    """Return the title that `tfscale status` shows, such as "predict CTCF, REST"."""
    match arguments:
        case TrainArguments():
            tfs = arguments.tfs
        case SelectionArguments():
            tfs = arguments.selection.tfs
        case _:
            return arguments.command
    return f"{arguments.command} {format_list(tfs, 3) if tfs else 'every TF'}"


def _write_stderr(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
