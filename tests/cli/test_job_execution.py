"""`submit --address`, with a stub in place of the Jobs API's client."""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest

from tfscale.cli import job_execution
from tfscale.distributed import job_client

PREDICT_ARGUMENTS = ["submit", "predict", "--model", "model", "--tf", "TFA", "--out", "out"]
ADDRESS_OPTIONS = ["--address", "stub"]


@pytest.fixture
def client(monkeypatch, golden_dataset_directory):
    stub = create_autospec(job_client.JobClient, instance=True)
    stub.address = "stub"
    stub.submit_job.return_value = "job-1"
    stub.stream_logs.return_value = False
    stub.wait_for_job.return_value = SimpleNamespace(status="succeeded")
    monkeypatch.setattr(job_client, "JobClient", lambda address: stub)
    return stub


def test_submit_sends_spec_with_absolute_paths_and_markers(tfscale_cli, client):
    assert not tfscale_cli(*PREDICT_ARGUMENTS, *ADDRESS_OPTIONS).out
    command, title, spec_json = client.submit_job.call_args.args
    assert command == "predict"
    assert title == "predict TFA"
    spec = json.loads(spec_json)
    assert spec["arguments"]["selection"]["models"] == [str(Path("model").absolute())]
    assert list(spec["marker_paths"]) == [spec["workdir"], str(Path("out").absolute())]
    assert not list(Path().glob(".tfscale-*"))


def test_driver_receives_spec_of_local_run(tfscale_cli, client, monkeypatch):
    specs = []
    monkeypatch.setattr(job_execution, "drive_job", lambda spec, mode: specs.append(spec))
    tfscale_cli(*PREDICT_ARGUMENTS)
    tfscale_cli(*PREDICT_ARGUMENTS, *ADDRESS_OPTIONS)
    Path("spec.json").write_text(client.submit_job.call_args.args[2])
    tfscale_cli("run-job", "spec.json")
    expected, actual = specs
    assert actual.arguments == expected.arguments
    assert actual.inputs == expected.inputs
    assert actual.list_output_paths() == expected.list_output_paths()


def test_no_wait_prints_job_id_after_checks(tfscale_cli, client):
    client.stream_logs.return_value = True
    assert tfscale_cli(*PREDICT_ARGUMENTS, *ADDRESS_OPTIONS, "--no-wait").out == "job-1\n"
    client.wait_for_job.assert_not_called()


def test_failed_job_sets_exit_code(tfscale_cli, client):
    client.wait_for_job.return_value = SimpleNamespace(status="failed", exit_code=2)
    output = tfscale_cli(*PREDICT_ARGUMENTS, *ADDRESS_OPTIONS, "--no-wait", expected_exit_code=2)
    assert not output.out


def test_interrupt_stops_job(tfscale_cli, client):
    client.stream_logs.side_effect = KeyboardInterrupt
    tfscale_cli(*PREDICT_ARGUMENTS, *ADDRESS_OPTIONS, expected_exit_code=130)
    client.stop_job.assert_called_once_with("job-1")
