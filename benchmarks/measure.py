"""Runs tfscale in a subprocess, measures its time and memory, and reads its results."""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

SAMPLING_INTERVAL_SECONDS = 0.5
STAGE_TIME_PATTERN = re.compile(r"(.+): done in (\d+):(\d+):(\d+)")


@dataclass(frozen=True)
class Measurement:
    """The time and memory of one command. The benchmarks print these field names.

    Attributes:
        seconds: The wall-clock time.
        largest_process_gb: The peak resident memory of any one process.
        all_processes_gb: The peak of the sum, which counts shared pages once for each process.
        stages: The seconds that the command printed for each stage, by title.
    """

    seconds: float
    largest_process_gb: float
    all_processes_gb: float
    stages: dict[str, int]


def run_tfscale(*arguments: object, cwd: Path) -> Measurement:
    """Run and measure `tfscale` with `arguments`."""
    return run_python("-m", "tfscale", *arguments, cwd=cwd)


def run_python(*arguments: object, cwd: Path) -> Measurement:
    """Run and measure Python with `arguments`, and copy its output to stderr.

    Raises:
        SystemExit: The command failed.
    """
    command = [sys.executable, *map(str, arguments)]
    start_time = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log_file:
        process = psutil.Popen(command, cwd=cwd, stdout=log_file, stderr=log_file)
        max_process_bytes, max_total_bytes = _monitor_memory(process)
        elapsed_seconds = time.perf_counter() - start_time
        log_file.seek(0)
        log_text = log_file.read()
    print(log_text, end="", file=sys.stderr)
    if process.returncode:
        raise SystemExit(f"tfscale exited with code {process.returncode}")
    return Measurement(
        seconds=elapsed_seconds,
        largest_process_gb=max_process_bytes / 1e9,
        all_processes_gb=max_total_bytes / 1e9,
        stages=_parse_stage_seconds(log_text),
    )


def _monitor_memory(process: psutil.Popen) -> tuple[int, int]:
    """Wait for `process`, and return the peak resident bytes of one process and of its tree."""
    max_process_bytes = 0
    max_total_bytes = 0
    while process.poll() is None:
        resident_sizes = _list_resident_sizes(process)
        max_process_bytes = max([max_process_bytes, *resident_sizes])
        max_total_bytes = max(max_total_bytes, sum(resident_sizes))
        with suppress(psutil.TimeoutExpired):
            process.wait(SAMPLING_INTERVAL_SECONDS)
    return max_process_bytes, max_total_bytes


def _list_resident_sizes(root_process: psutil.Process) -> list[int]:
    resident_sizes = []
    # Any process may exit while it is sampled.
    with suppress(psutil.Error):
        for process in [root_process, *root_process.children(recursive=True)]:
            with suppress(psutil.Error):
                resident_sizes.append(process.memory_info().rss)
    return resident_sizes


def _parse_stage_seconds(log_text: str) -> dict[str, int]:
    return {
        title: int(hours) * 3600 + int(minutes) * 60 + int(seconds)
        for title, hours, minutes, seconds in STAGE_TIME_PATTERN.findall(log_text)
    }


def run_numeric_script(script_path: Path, *arguments: object) -> float:
    """Run a Python script that prints one number, and return that number."""
    return float(subprocess.check_output([sys.executable, script_path, *map(str, arguments)]))


def build_training_options(**settings: object) -> list[str]:
    """Return a `--set training.KEY=VALUE` option for each of `settings`."""
    options = []
    for key, value in settings.items():
        options += ["--set", f"training.{key}={value}"]
    return options


def train_if_missing(model_directory: Path, *options: object) -> None:
    """Train a model unless `model_directory` has one, so that an interrupted benchmark resumes."""
    if not (model_directory / "card.json").exists():
        command = ["submit", "train", *options, "--out", model_directory]
        run_tfscale(*command, cwd=model_directory.parent)


def read_json(path: Path) -> Any:
    """Parse the JSON file at `path`."""
    return json.loads(path.read_text())
