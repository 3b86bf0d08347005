"""Fixtures for all tests, and the hook that marks the tests that start Ray."""

import json
import os
import pickle
import shutil
import sys
import uuid
from types import SimpleNamespace

import boto3
import pytest
import torch
from filelock import FileLock
from helpers import (
    GOLDEN_DIRECTORY,
    REPOSITORY_ROOT,
    SIMULATED_CONTIG_SIZES,
    SMALL_SHARD_OPTIONS,
    TRAIN_ARGUMENTS,
    run_tfscale,
)
from servers import BUCKET_NAME, TcpProxy, run_s3_server
from without_ray import train_in_process

from tfscale import api, filesystem
from tfscale.cli import app, terminal
from tfscale.distributed import local_cluster
from tfscale.distributed.executor import Executor
from tfscale.pipelines.demo import write_demo_dataset

# The fixtures that start Ray, directly or through another fixture.
RAY_FIXTURE_NAMES = {
    "atlas_options",
    "demo_run",
    "leopard_options",
    "reference_predictions",
    "trained_model",
}


# This must run before pytest deselects tests by marker.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Add the `ray` marker to each test that uses a fixture that starts Ray."""
    for item in items:
        fixture_names = set(item.fixturenames)
        if hasattr(item, "callspec"):
            # A parameter can name a fixture for `request.getfixturevalue`.
            parameter_values = item.callspec.params.values()
            fixture_names.update(value for value in parameter_values if isinstance(value, str))
        if fixture_names & RAY_FIXTURE_NAMES:
            item.add_marker(pytest.mark.ray)


def pytest_make_parametrize_id(val, argname):
    """Omit bytes from test IDs: xdist workers must agree on them, and archives have timestamps."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Keep tests from cloud metadata addresses and from the user's credentials and cluster."""
    home_directory = tmp_path_factory.mktemp("home")
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "RAY_")):
                patch.delenv(name)
        for name, value in local_cluster.LOCAL_CLUSTER_ENVIRONMENT.items():
            patch.setenv(name, value)
        patch.setenv("HOME", str(home_directory))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "tfscale-test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", f"secret-{uuid.uuid4().hex}")
        patch.setenv("COLUMNS", "200")
        yield


@pytest.fixture(scope="session", autouse=True)
def cpu_usage_limits():
    """Reduce the CPU time of this process and of the processes that tests start."""
    # Additional threads would busy-wait while another test occupies the cores.
    torch.set_num_threads(1)
    # Without cached bytecode, every Ray process would compile tfscale.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    python_paths = [str(REPOSITORY_ROOT / "tests/startup")]
    if os.environ.get("PYTHONPATH"):
        python_paths.append(os.environ["PYTHONPATH"])
    os.environ["PYTHONPATH"] = os.pathsep.join(python_paths)


@pytest.fixture(scope="session")
def compute_once(tmp_path_factory, worker_id):
    """A function that calls `function(directory)` once for all xdist workers.

    The result is pickled under `function.__name__`, so that name must be unique.
    """
    cache_directory = tmp_path_factory.getbasetemp()
    if worker_id != "master":
        cache_directory = cache_directory.parent

    def get_result(function):
        cache_path = cache_directory / f"{function.__name__}.pickle"
        with FileLock(cache_path.with_suffix(".lock")):
            if not cache_path.exists():
                result = function(tmp_path_factory.mktemp(function.__name__))
                cache_path.write_bytes(pickle.dumps(result))
        return pickle.loads(cache_path.read_bytes())

    return get_result


@pytest.fixture(scope="session")
def simulated_dataset(compute_once):
    """The directory of a small simulated dataset, which tests must not modify."""

    def write_dataset(directory):
        write_demo_dataset(str(directory), SIMULATED_CONTIG_SIZES)
        with open(directory / "tfscale.yaml", "a") as job_file:
            job_file.write("network:\n  architecture: leopard\n")
        return directory

    return compute_once(write_dataset)


@pytest.fixture
def dataset_directory(simulated_dataset, tmp_path, monkeypatch):
    """The working directory, which contains a copy of the simulated dataset."""
    shutil.copytree(simulated_dataset, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def golden_dataset_directory(tmp_path, monkeypatch):
    """The working directory, with the golden dataset and its atlas in `model`. It needs no Ray."""
    shutil.copytree(GOLDEN_DIRECTORY / "study", tmp_path, dirs_exist_ok=True)
    shutil.copytree(GOLDEN_DIRECTORY / "models" / "atlas", tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def trained_model(simulated_dataset, compute_once):
    """A model of TFA, trained by the real command on two DDP workers."""

    def train_model(directory):
        job_path = simulated_dataset / "tfscale.yaml"
        process = run_tfscale(*TRAIN_ARGUMENTS, "-c", job_path, "--out", "model", cwd=directory)
        return SimpleNamespace(
            model_directory=directory / "model",
            working_directory=directory,
            card=json.loads((directory / "model" / "card.json").read_text()),
            completed_process=process,
        )

    return compute_once(train_model)


@pytest.fixture(scope="session")
def demo_run(compute_once):
    """A completed `tfscale demo`, whose model has learned the planted motifs."""

    def run_demo(directory):
        return SimpleNamespace(
            completed_process=run_tfscale("demo", cwd=directory),
            output_directory=directory / "tfscale-demo",
        )

    return compute_once(run_demo)


@pytest.fixture(scope="session")
def leopard_options(demo_run, compute_once):
    """Options that select the demo's dataset and a Leopard model that has learned TFA's motif."""
    job_path = demo_run.output_directory / "study/tfscale.yaml"
    workdir = demo_run.output_directory / "work"
    settings = {
        "training.max_minutes": None,
        "training.batch_size": 16,
        "training.max_steps": 800,
        "training.validations": 2,
        "network.architecture": "leopard",
    }

    def train_leopard(directory):
        model_directory = directory / "m"
        with train_in_process():
            project = api.Project(job_path, settings=settings, workdir=workdir)
            project.train("TFA", out=model_directory)
        return ["-c", job_path, "--workdir", workdir, "--model", model_directory]

    return compute_once(train_leopard)


@pytest.fixture(scope="session")
def atlas_options(demo_run):
    """Options that select the demo's dataset and its atlas model of both TFs."""
    job_path = demo_run.output_directory / "study/tfscale.yaml"
    workdir = demo_run.output_directory / "work"
    return ["-c", job_path, "--workdir", workdir, "--model", demo_run.output_directory / "model"]


@pytest.fixture(scope="session")
def reference_predictions(simulated_dataset, trained_model, compute_once):
    """The output directory of `trained_model`'s predictions, from a local run with no failures."""

    def run_prediction(directory):
        job_path = simulated_dataset / "tfscale.yaml"
        options = ["-c", job_path, "--model", trained_model.model_directory, *SMALL_SHARD_OPTIONS]
        run_tfscale("submit", "predict", *options, "--out", "p", cwd=directory)
        return directory / "p"

    return compute_once(run_prediction)


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    """The port of an S3 server on loopback. TFSCALE_TEST_S3 selects moto or seaweedfs."""
    server_type = os.environ.get("TFSCALE_TEST_S3", "moto")
    with run_s3_server(server_type, tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def s3_dataset(s3_port, simulated_dataset, tmp_path, monkeypatch):
    """The simulated dataset under a new S3 prefix. The working directory has only its job file.

    tfscale connects through `proxy`. `client` and the three functions connect directly.
    """
    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{s3_port}")
    prefix = uuid.uuid4().hex[:8]
    root_uri = f"s3://{BUCKET_NAME}/{prefix}"

    def upload_directory(directory, name):
        for path in directory.rglob("*"):
            if path.is_file():
                key = f"{prefix}/{name}/{path.relative_to(directory)}"
                client.upload_file(path, BUCKET_NAME, key)

    def list_keys(name=""):
        paginator = client.get_paginator("list_objects_v2")
        keys = []
        for page in paginator.paginate(Bucket=BUCKET_NAME, Prefix=f"{prefix}/{name}"):
            keys += [item["Key"] for item in page.get("Contents", [])]
        return keys

    def download_directory(name):
        for key in list_keys(f"{name}/"):
            path = tmp_path / key.removeprefix(f"{prefix}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            client.download_file(BUCKET_NAME, key, path)
        return tmp_path / name

    upload_directory(simulated_dataset, "study")
    monkeypatch.chdir(tmp_path)
    with TcpProxy(s3_port) as proxy:
        endpoint = f"http://127.0.0.1:{proxy.port}"
        buckets_json = json.dumps({BUCKET_NAME: {"endpoint": endpoint}})
        job_text = (simulated_dataset / "tfscale.yaml").read_text()
        for file_name in ("genome.fa", "samples.csv"):
            job_text = job_text.replace(file_name, f"{root_uri}/study/{file_name}")
        (tmp_path / "tfscale.yaml").write_text(f"{job_text}buckets: {buckets_json}\n")
        monkeypatch.setenv(filesystem.BUCKETS_ENV_VAR, buckets_json)
        yield SimpleNamespace(
            root_uri=root_uri,
            endpoint=endpoint,
            proxy=proxy,
            client=client,
            prefix=prefix,
            upload_directory=upload_directory,
            download_directory=download_directory,
            list_keys=list_keys,
        )


@pytest.fixture
def tfscale_cli(monkeypatch, capfd):
    """A function that runs the CLI in this process, and fails the test if it starts Ray."""

    def fail_test(executor):
        pytest.fail("Ray was started")

    def run_command(*arguments, expected_exit_code=0):
        monkeypatch.setattr(sys, "argv", ["tfscale", *map(str, arguments)])
        terminal.get_terminal_progress.cache_clear()
        with pytest.raises(SystemExit) as exit_info:
            app.main()
        output = capfd.readouterr()
        assert exit_info.value.code == expected_exit_code, output.err
        return output

    monkeypatch.setattr(Executor, "start_ray", fail_test)
    monkeypatch.setattr("signal.signal", lambda signal_number, handler: None)
    return run_command


@pytest.fixture
def train_cli(tfscale_cli):
    """A function that runs `tfscale submit train` in this process, with one worker."""

    def run_train_command(*arguments, expected_exit_code=0):
        with train_in_process():
            return tfscale_cli("submit", "train", *arguments, expected_exit_code=expected_exit_code)

    return run_train_command
