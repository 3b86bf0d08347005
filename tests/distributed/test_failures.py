"""Local runs with killed processes, interrupts, concurrent jobs and a full disk."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess

import pytest
from helpers import (
    SMALL_SHARD_OPTIONS,
    TFSCALE_COMMAND,
    TRAIN_ARGUMENTS,
    ManagedProcess,
    assert_same_results,
    have_exited,
    requires_strace,
    run_tfscale,
    wait_until,
)
from tenacity import retry, retry_if_exception_message, stop_after_attempt

pytestmark = pytest.mark.ray

LOOPBACK_ADDRESSES = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.fixture
def predict_arguments(trained_model, dataset_directory):
    model_options = ["--model", trained_model.model_directory]
    return ["submit", "predict", *model_options, *SMALL_SHARD_OPTIONS, "--out", "p"]


def list_prediction_shards(dataset_directory):
    return sorted(dataset_directory.glob("tfscale-work/scratch/predictions-*/[0-9]*.arrow"))


def find_cluster_directory(job):
    command_lines = " ".join(" ".join(child.cmdline()) for child in job.children())
    return re.search(r"=(/\S*/tfscale-\w{8})/", command_lines)[1]


def test_prediction_retries_tasks_of_killed_actors(
    predict_arguments, dataset_directory, reference_predictions
):
    with ManagedProcess(*TFSCALE_COMMAND, *predict_arguments, "--workers", 2) as job:
        job.wait_until(lambda: len(list_prediction_shards(dataset_directory)) > 5)
        actors = job.find_descendants("MapWorker")
        assert actors
        for actor in actors:
            actor.kill()
        # The actors were killed before they had finished.
        assert len(list_prediction_shards(dataset_directory)) < 75
        assert "on 2 CPU workers" in job.wait_for_exit()
    assert_same_results("p", reference_predictions)
    assert not list(dataset_directory.glob("tfscale-work/scratch/*"))


def test_prediction_after_killed_driver_recomputes_only_missing_and_corrupt_shards(
    predict_arguments, dataset_directory, reference_predictions, tfscale_cli
):
    with ManagedProcess(*TFSCALE_COMMAND, *predict_arguments, "--workers", 2) as job:
        job.wait_until(lambda: len(list_prediction_shards(dataset_directory)) > 10)
        # The directory can contain the authentication token.
        assert os.stat(find_cluster_directory(job)).st_mode & 0o777 == 0o700
        job.kill_driver()
    assert not (dataset_directory / "p").exists()

    completed_shards = list_prediction_shards(dataset_directory)
    corrupt_shard = completed_shards[3]
    corrupt_shard.write_bytes(corrupt_shard.read_bytes()[:100])
    stderr = tfscale_cli(*predict_arguments).err

    total_count = int(re.search(rf"Resuming: {len(completed_shards)} of (\d+) shards", stderr)[1])
    missing_count = total_count - len(completed_shards)
    assert re.findall(r"Predicting: done.*\((\d+)/", stderr) == [str(missing_count), "1"]
    assert_same_results("p", reference_predictions)
    assert not list_prediction_shards(dataset_directory)


def test_training_survives_corrupt_shard_killed_driver_sigint_and_killed_worker(
    trained_model, dataset_directory, tfscale_cli
):
    # Preprocess the genome, and corrupt its shard.
    tfscale_cli("submit", "predict", "--model", trained_model.model_directory, "--region", "tiny")
    (shard_path,) = dataset_directory.glob("tfscale-work/prepared/genome-*/00000.arrow")
    shard_bytes = bytearray(shard_path.read_bytes())
    shard_bytes[2000:2050] = bytes(50)
    shard_path.write_bytes(shard_bytes)
    command = [*TFSCALE_COMMAND, *TRAIN_ARGUMENTS, "--out", "m"]

    with ManagedProcess(*command) as job:
        checkpoint_pattern = "tfscale-work/scratch/train-*/checkpoint.arrow"
        job.wait_until(lambda: any(dataset_directory.glob(checkpoint_pattern)))
        assert "is corrupt; rebuilding it" in job.output
        job.kill_driver()

    with ManagedProcess(*command) as job:
        job.wait_until(lambda: "resuming at step" in job.output)
        descendants = job.children(recursive=True)
        os.killpg(job.pid, signal.SIGINT)
        assert "Traceback" not in job.wait_for_exit(expected_exit_code=130)
        wait_until(lambda: have_exited(descendants), timeout_seconds=10)
    assert not (dataset_directory / "m").exists()

    with ManagedProcess(*command) as job:
        job.wait_until(lambda: "resuming at step" in job.output)
        job.find_descendants("RayTrainWorker")[-1].kill()
        assert job.wait_for_exit().count("resuming at step") == 2
    (member,) = json.loads((dataset_directory / "m/card.json").read_text())["members"]
    assert member["weights"] == trained_model.card["members"][0]["weights"]


def test_concurrent_jobs_in_one_workdir_do_not_interfere(predict_arguments, reference_predictions):
    command = [*TFSCALE_COMMAND, *predict_arguments]
    with (
        ManagedProcess(*command) as first_job,
        ManagedProcess(*command) as identical_job,
        ManagedProcess(*command, "--out", "q") as other_output_job,
    ):
        for job in (first_job, identical_job, other_output_job):
            job.wait_for_exit()
    assert_same_results("p", reference_predictions)
    assert_same_results("q", reference_predictions)


def test_full_disk_reports_error_and_leaves_no_output(predict_arguments, dataset_directory):
    (dataset_directory / "small").mkdir()
    # Run the command with a 200 kB file system at small/, and print its exit code and its output
    # files.
    script = 'mount -t tmpfs -o size=200k none small && { "$@"; echo $?; ls -A small/*; }; true'
    mount_prefix = ["unshare", "--mount", "sh", "-c", script, "sh"]
    if not shutil.which("unshare"):
        pytest.skip("unshare is not installed")
    if not subprocess.run([*mount_prefix, "true"], capture_output=True).stdout:
        pytest.skip("cannot mount a tmpfs")

    arguments = [*predict_arguments, "--exact", "--out", "small/p"]
    failed_process = run_tfscale(*arguments, cwd=dataset_directory, command_prefix=mount_prefix)
    assert failed_process.stdout == "1\n"
    assert "the disk is full" in failed_process.stderr
    assert "Traceback" not in failed_process.stderr

    resumed_process = run_tfscale(*arguments, cwd=dataset_directory)
    assert "Resuming" in resumed_process.stderr


@requires_strace
def test_local_run_uses_only_loopback_in_default_environment(dataset_directory, tmp_path_factory):
    if {name for _, name in socket.if_nameindex()} != {"lo"}:
        pytest.skip("only safe in a network namespace that has no interface except loopback")
    home_directory = tmp_path_factory.mktemp("empty-home")
    environment = {"PATH": os.environ["PATH"], "HOME": str(home_directory)}
    strace_prefix = ["strace", "-f", "-A", "--seccomp-bpf", "-yy", "-qq", "-s0", "-o", "trace"]
    strace_prefix += ["-e", "trace=connect,sendto,sendmsg,sendmmsg,listen"]

    # strace itself sometimes aborts with a ptrace error when a traced process is killed. The whole
    # command is then repeated, and the appended trace retains the connections of every attempt.
    @retry(
        retry=retry_if_exception_message(match=r"(?s).*strace: ptrace\("),
        stop=stop_after_attempt(3),
        reraise=True,
    )
    def run_with_strace(*arguments):
        return run_tfscale(
            *arguments,
            "--overwrite",
            cwd=dataset_directory,
            command_prefix=strace_prefix,
            env=environment,
        )

    run_with_strace(*TRAIN_ARGUMENTS, "--set", "training.max_steps=8", "--out", "m")
    process = run_with_strace("submit", "predict", "--model", "m", "--workers", 2, "--dashboard")
    assert "Dashboard: http://127.0.0.1:" in process.stderr

    trace = (dataset_directory / "trace").read_text()
    destination_addresses = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace)
    listening_addresses = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?([^\]]+?)\]?:\d+\]", trace)
    assert destination_addresses
    assert set(destination_addresses) <= LOOPBACK_ADDRESSES
    assert listening_addresses
    assert set(listening_addresses) <= LOOPBACK_ADDRESSES
    assert not list(home_directory.iterdir())
