"""The classification of workers' errors, and the messages that users see."""

import errno

import pytest
import ray.exceptions
import torch
from helpers import build_training_options, run_tfscale

from tfscale.distributed.worker_errors import convert_worker_error, is_transient_error
from tfscale.errors import InputError
from tfscale.scoring.model_runner import ModelRunner


def exhaust_memory(*arguments, **options):
    torch.empty(1 << 60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.ESTALE, "Stale file handle"), True),
        (ray.exceptions.WorkerCrashedError(), True),
        (RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer"), True),
        (ValueError("shapes differ"), False),
        (InputError("file", "reason", "hint"), False),
    ],
)
def test_only_lost_processes_and_io_errors_are_transient(error, expected):
    assert is_transient_error(error) == expected


def test_out_of_memory_error_is_not_transient_and_has_hint():
    with pytest.raises(RuntimeError) as error_info:
        exhaust_memory()
    assert not is_transient_error(error_info.value)
    converted_error = convert_worker_error(error_info.value, "Training", "the batch")
    assert "Reduce the batch" in str(converted_error)


@pytest.mark.ray
def test_training_worker_out_of_memory_is_reported_without_restart(golden_dataset_directory):
    arguments = ["submit", "train", "--tf", "TFA", "--workers", 1]
    arguments += build_training_options(batch_size=10**15)
    stderr = run_tfscale(*arguments, cwd=golden_dataset_directory, expected_exit_code=1).stderr
    assert "ran out of memory" in stderr
    assert "Reduce training.batch_size" in stderr
    assert stderr.count("1 CPU worker (") == 1
    assert "Traceback" not in stderr


def test_prediction_worker_out_of_memory_names_the_setting(
    tfscale_cli, golden_dataset_directory, monkeypatch
):
    monkeypatch.setattr(ModelRunner, "read_inputs", exhaust_memory)
    stderr = tfscale_cli("submit", "predict", "--model", "model", expected_exit_code=1).err
    assert "ran out of memory" in stderr
    assert "compute.shard_bases" in stderr
