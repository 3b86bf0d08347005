"""Jobs submitted through the Jobs API of a real cluster with two worker nodes, with files on S3."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import requests
from helpers import (
    SMALL_SHARD_OPTIONS,
    TFSCALE_COMMAND,
    TRAIN_ARGUMENTS,
    ManagedProcess,
    assert_same_results,
    build_training_options,
    read_directory_bytes,
    read_evaluation_metrics,
    run_tfscale,
    wait_until,
)
from servers import LoopbackRayCluster, find_free_ports

pytestmark = [pytest.mark.ray, pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def shared_cluster():
    """The cluster, with the worker nodes that earlier tests have left."""
    with LoopbackRayCluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """The cluster, with two worker nodes."""
    while len(shared_cluster.worker_nodes) < 2:
        shared_cluster.add_node()
    return shared_cluster


def build_remote_options(cluster, s3_dataset, output_name):
    return [
        *["--address", cluster.dashboard_url],
        *["--workdir", f"{s3_dataset.root_uri}/work"],
        *["--out", f"{s3_dataset.root_uri}/{output_name}"],
    ]


def fetch_url(url):
    headers = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    return requests.get(url, headers=headers, timeout=30).text


def query_dashboard(cluster, path):
    return fetch_url(cluster.dashboard_url + path)


def is_gauge_exported(cluster, gauge_name):
    # Limit the rate at which `wait_until` scrapes the endpoint.
    time.sleep(1)
    return f"ray_tfscale_{gauge_name}{{" in fetch_url(f"http://127.0.0.1:{cluster.metrics_port}")


def find_training_nodes(cluster):
    return [node for node in cluster.worker_nodes if node.find_descendants("RayTrainWorker")]


def download_model_card(s3_dataset, output_name):
    return json.loads((s3_dataset.download_directory(output_name) / "card.json").read_text())


@pytest.mark.s3
def test_remote_jobs_match_local_results_and_leak_no_secrets(
    cluster, s3_dataset, trained_model, reference_predictions, tmp_path
):
    # --address must take precedence over RAY_ADDRESS.
    (unused_port,) = find_free_ports(1)
    environment = os.environ | {"RAY_ADDRESS": f"http://127.0.0.1:{unused_port}"}
    train_arguments = [*TRAIN_ARGUMENTS, *build_remote_options(cluster, s3_dataset, "m")]
    with ManagedProcess(*TFSCALE_COMMAND, *train_arguments, env=environment) as job:
        job.wait_until(lambda: is_gauge_exported(cluster, "validation_auprc"))
        train_output = job.wait_for_exit()
    assert f"Dashboard: {cluster.dashboard_url}/#/jobs/tfscale-train-" in train_output
    assert "2 CPU workers" in train_output
    card = download_model_card(s3_dataset, "m")
    assert card["members"][0]["weights"] == trained_model.card["members"][0]["weights"]
    assert "TrainingTFA" in query_dashboard(cluster, "/api/train/v2/runs/v1")

    predict_options = [*SMALL_SHARD_OPTIONS, *build_remote_options(cluster, s3_dataset, "p")]
    with ManagedProcess(*TFSCALE_COMMAND, "submit", "predict", *predict_options) as job:
        job.wait_until(lambda: is_gauge_exported(cluster, "bases_per_second"))
        predict_output = job.wait_for_exit()
    assert_same_results(s3_dataset.download_directory("p"), reference_predictions)
    assert not s3_dataset.list_keys("work/scratch")
    assert not (tmp_path / "tfscale-work").exists()
    assert "MapWorker(Map(Predicting))" in query_dashboard(cluster, "/api/v0/actors?limit=1000")

    evaluate_options = build_remote_options(cluster, s3_dataset, "e")
    evaluate_options += ["--predictions", f"all={s3_dataset.root_uri}/p"]
    evaluate_options += ["--predictions", f"{s3_dataset.root_uri}/p/TFA.gamma.bw"]
    run_tfscale("submit", "evaluate", *evaluate_options, cwd=tmp_path)
    metrics = read_evaluation_metrics(s3_dataset.download_directory("e"))
    assert metrics["all"]["auroc"] == metrics["TFA.gamma.bw"]["auroc"] > 0.5

    s3_dataset.download_directory("work")
    upload_directory = next(cluster.temporary_directory.glob("*/session_2*/runtime_resources"))
    exposed_contents = [
        train_output.encode(),
        predict_output.encode(),
        query_dashboard(cluster, "/api/jobs/").encode(),
        *read_directory_bytes(tmp_path).values(),
        *read_directory_bytes(upload_directory).values(),
    ]
    exposed_bytes = b"".join(exposed_contents)
    # Check that the search covers the job's entrypoint and Ray's log.
    assert b"run-job" in exposed_bytes
    assert b"Connected to Ray" in exposed_bytes
    for variable_name in ("AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN"):
        assert os.environ[variable_name].encode() not in exposed_bytes


def test_no_wait_job_supports_status_logs_and_stop(cluster, s3_dataset, tmp_path):
    def run_command(*arguments, **options):
        address_options = ["--address", cluster.dashboard_url]
        return run_tfscale(*arguments, *address_options, cwd=tmp_path, **options).stdout

    def have_both_runs_started():
        # The two TFs train concurrently, and each run logs its allocation.
        return query_dashboard(cluster, f"/api/jobs/{job_id}/logs").count("1 CPU worker (") == 2

    train_options = build_training_options(max_steps=100_000)
    train_options += build_remote_options(cluster, s3_dataset, "m")
    job_id = run_command("submit", "train", *train_options, "--no-wait").strip()
    wait_until(have_both_runs_started)
    assert run_command("logs").count("1 CPU worker (") == 2
    assert "running" in run_command("status", job_id)

    assert run_command("stop") == f"{job_id}: stopped\n"
    assert "stopped" in run_command("status", job_id)
    assert "Training TFB" in run_command("logs", job_id, "--follow", expected_exit_code=1)
    wait_until(lambda: not find_training_nodes(cluster), timeout_seconds=60)
    run_command("stop", expected_exit_code=2)


def test_invalid_submission_exits_2_with_hint(cluster, s3_dataset, simulated_dataset, tmp_path):
    def submit_invalid_job(*arguments, **options):
        command = ["submit", "train", *build_remote_options(cluster, s3_dataset, "m"), *arguments]
        return run_tfscale(*command, cwd=tmp_path, expected_exit_code=2, **options).stderr

    # This path resolves differently in each process, like a local disk on separate machines.
    unshared_directory = Path("/proc/self/cwd")
    (tmp_path / "genome.fa").symlink_to(simulated_dataset / "genome.fa")
    unshared_input = ["--set", f"genome={unshared_directory}/genome.fa"]
    unshared_output = ["--out", unshared_directory / "m"]
    for path_options in (unshared_input, unshared_output):
        stderr = submit_invalid_job(*path_options, "--no-wait")
        assert "cannot see this" in stderr
        assert "Put it on S3" in stderr

    stderr = submit_invalid_job("--workers", 3, "--no-wait")
    assert "3 CPU workers cannot run: the available capacity is 2" in stderr

    assert "no peaks for a TF named 'TFC'" in submit_invalid_job("--tf", "TFC", "--no-wait")
    logs_arguments = ["logs", "--follow", "--address", cluster.dashboard_url]
    assert "'TFC'" in run_tfscale(*logs_arguments, cwd=tmp_path, expected_exit_code=2).stdout

    stderr = submit_invalid_job(env=os.environ | {"RAY_AUTH_TOKEN": "wrong"})
    assert "token is missing or wrong" in stderr

    (unused_port,) = find_free_ports(1)
    assert "no Ray dashboard" in submit_invalid_job("--address", f"127.0.0.1:{unused_port}")
    assert not list(tmp_path.glob(".tfscale*"))


PATH_CHECK_WITH_HANGING_NODE_SCRIPT = """
import sys
import time
from types import SimpleNamespace

import ray

from tfscale.distributed import cluster_state
from tfscale.pipelines.path_check import require_paths_accessible

ray.init(sys.argv[1])
hanging_node_id = next(node["NodeID"] for node in ray.nodes() if node["Resources"].get("CPU"))

def hang_on_one_node():
    if ray.get_runtime_context().get_node_id() == hanging_node_id:
        time.sleep(600)

run_on_all_nodes = cluster_state.run_on_all_nodes
# Start a worker process on each node before reducing the timeout.
run_on_all_nodes(lambda: None)
cluster_state.NODE_TIMEOUT_SECONDS = 8
cluster_state.run_on_all_nodes = lambda function: run_on_all_nodes(hang_on_one_node)
executor = SimpleNamespace(start_ray=lambda: None, progress=SimpleNamespace(log_warning=print))
require_paths_accessible(executor, input_paths=[], output_paths=[], client_marker_paths={})
"""


def test_path_check_names_unresponsive_node(cluster):
    command = [sys.executable, "-c", PATH_CHECK_WITH_HANGING_NODE_SCRIPT, cluster.gcs_address]
    output = subprocess.check_output(command, text=True, timeout=300)
    assert f"node {socket.gethostname()} (127.0.0.1) did not answer" in output


@pytest.mark.s3
def test_prediction_survives_node_loss(cluster, s3_dataset, trained_model, reference_predictions):
    s3_dataset.upload_directory(trained_model.model_directory, "m")
    arguments = ["submit", "predict", "--model", f"{s3_dataset.root_uri}/m", *SMALL_SHARD_OPTIONS]
    arguments += build_remote_options(cluster, s3_dataset, "p")
    with ManagedProcess(*TFSCALE_COMMAND, *arguments) as job:
        job.wait_until(lambda: len(s3_dataset.list_keys("work/scratch")) > 10)
        assert cluster.worker_nodes[-1].find_descendants("Predicting")
        cluster.worker_nodes.pop().kill_process_tree()
        # The node was killed before the prediction had finished.
        assert len(s3_dataset.list_keys("work/scratch")) < 75
        job.wait_for_exit()
    assert_same_results(s3_dataset.download_directory("p"), reference_predictions)


@pytest.mark.s3
def test_training_resumes_with_fewer_workers_after_node_loss(cluster, s3_dataset):
    def has_checkpoint():
        return any("checkpoint.arrow" in key for key in s3_dataset.list_keys("work/scratch"))

    arguments = ["submit", "train", "--tf", "TFA"]
    arguments += build_training_options(max_steps=160, validations=5)
    arguments += build_remote_options(cluster, s3_dataset, "m")
    with ManagedProcess(*TFSCALE_COMMAND, *arguments) as job:
        job.wait_until(has_checkpoint)
        # Ray Train may not use a node that has only just joined, so select one that has a worker.
        node = find_training_nodes(cluster)[0]
        cluster.worker_nodes.remove(node)
        node.kill_process_tree()
        output = job.wait_for_exit()

    start_messages = [line for line in output.splitlines() if "at most" in line]
    assert "1 CPU worker" in start_messages[-1], output
    assert "resuming at step" in start_messages[-1], output
    history = download_model_card(s3_dataset, "m")["members"][0]["training"]["history"]
    assert [validation["step"] for validation in history] == [32, 64, 96, 128, 160]


REPORT_TWO_NODE_CAPACITY_SCRIPT = """
import sys

from ray._raylet import GcsClient
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig

node_group = NodeGroupConfig(name="spot", resources={"CPU": 1}, max_count=2)
cluster_config = ClusterConfig(node_group_configs=[node_group])
GcsClient(sys.argv[1]).report_cluster_config(cluster_config.SerializeToString())
"""


def test_actor_pool_scales_up_from_zero_nodes(
    shared_cluster, s3_dataset, simulated_dataset, trained_model, tfscale_cli
):
    """The test acts as the autoscaler: it reports its capacity, and starts nodes on demand."""
    worker_nodes = shared_cluster.worker_nodes
    while worker_nodes:
        worker_nodes.pop().kill_process_tree()
    wait_until(lambda: query_dashboard(shared_cluster, "/api/v0/nodes").count('"ALIVE"') == 1)
    script_command = [sys.executable, "-c", REPORT_TWO_NODE_CAPACITY_SCRIPT]
    subprocess.run([*script_command, shared_cluster.gcs_address], check=True)

    # With this many shards, the job lasts until the second node has started.
    predict_arguments = ["submit", "predict", "--set", "compute.shard_bases=2048"]
    local_options = ["-c", simulated_dataset / "tfscale.yaml", "--out", "expected"]
    tfscale_cli(*predict_arguments, *local_options, "--model", trained_model.model_directory)

    s3_dataset.upload_directory(trained_model.model_directory, "m")
    remote_options = build_remote_options(shared_cluster, s3_dataset, "p")
    remote_options += ["--model", f"{s3_dataset.root_uri}/m"]
    with ManagedProcess(*TFSCALE_COMMAND, *predict_arguments, *remote_options) as job:
        job.wait_until(lambda: "every node" in job.output)
        shared_cluster.add_node()
        job.wait_until(lambda: "on 2 CPU workers" in job.output)
        shared_cluster.add_node()
        job.wait_until(lambda: all(node.find_descendants("Predicting") for node in worker_nodes))
        job.wait_for_exit()
    assert_same_results(s3_dataset.download_directory("p"), "expected")
