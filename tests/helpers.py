"""Constants, process management, file readers and model builders that tests share."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import oxbow
import psutil
import pyBigWig
import pytest
import torch

from tfscale.genome.simulation import SIMULATED_MOTIFS
from tfscale.models.base import ModelInputs
from tfscale.models.registry import NetworkSpec

REPOSITORY_ROOT = Path(__file__).parents[1]
GOLDEN_DIRECTORY = REPOSITORY_ROOT / "tests" / "golden" / "v1"
SHARED_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data"
LEOPARD_REFERENCE_DIRECTORY = SHARED_DATA_DIRECTORY / "reference" / "leopard"

requires_real_data = pytest.mark.skipif(
    not SHARED_DATA_DIRECTORY.is_dir(), reason="no real data in ../shared/data"
)
requires_strace = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")

SIMULATED_CONTIG_SIZES = {"chrA": 200_003, "chrB": 60_000, "chrC": 70_017, "tiny": 700}
TFSCALE_COMMAND = [sys.executable, "-m", "tfscale"]
# This produces enough shards for a test to interrupt a run.
SMALL_SHARD_OPTIONS = ["--set", "compute.shard_bases=4096"]
# A shell's background job ignores SIGINT. `signal.signal` is bound on import, because the
# `tfscale_cli` fixture replaces it.
RESET_SIGINT = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)


def build_training_options(**settings):
    """Return options for a short training run whose result does not depend on elapsed time."""
    default_settings = {"max_minutes": "", "batch_size": 16}
    options = []
    for key, value in (default_settings | settings).items():
        options += ["--set", f"training.{key}={value}"]
    return options


TRAIN_ARGUMENTS = [
    *["submit", "train", "--tf", "TFA", "--workers", 2],
    *build_training_options(max_steps=96, validations=3),
]


def wait_until(condition, timeout_seconds=400):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(0.1)


class ManagedProcess(psutil.Popen):
    """A subprocess with captured output. Exiting the context kills it and its descendants."""

    def __init__(self, *command, **options):
        self.log_file = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        with open(self.log_file.name, "a") as log_stream:
            super().__init__(
                [str(argument) for argument in command],
                stdout=log_stream,
                stderr=log_stream,
                start_new_session=True,
                preexec_fn=RESET_SIGINT,
                **options,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.kill_process_tree()

    @property
    def output(self):
        """Everything that the process has written to stdout and stderr."""
        return Path(self.log_file.name).read_text()

    def wait_until(self, condition):
        """Wait until `condition` is true, and fail if the process exits first."""
        wait_until(lambda: condition() or self.poll() is not None)
        assert self.poll() is None, self.output

    def wait_for_exit(self, expected_exit_code=0):
        """Wait for the process to exit with `expected_exit_code`, and return its output."""
        assert self.wait(timeout=600) == expected_exit_code, self.output
        return self.output

    def find_descendants(self, command_substring):
        """Return the descendants whose command line contains `command_substring`."""
        matches = []
        for child in self.children(recursive=True):
            with suppress(psutil.Error):
                if command_substring in " ".join(child.cmdline()):
                    matches.append(child)
        return matches

    def kill_driver(self):
        """Send SIGKILL to this process only, and wait for its descendants to exit by themselves."""
        # Ray's two agents run no tasks and take a minute to exit, so they are killed instead.
        agents = self.find_descendants("Agent")
        other_descendants = [
            process for process in self.children(recursive=True) if process not in agents
        ]
        self.kill()
        wait_until(lambda: have_exited(other_descendants), timeout_seconds=90)
        _kill_processes(agents)

    def kill_process_tree(self):
        """Send SIGKILL to this process and all its descendants."""
        with suppress(psutil.NoSuchProcess):
            _kill_processes([*self.children(recursive=True), self])
        self.wait()


def _kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def have_exited(processes):
    """Return whether all `processes` have exited. A zombie counts as exited."""
    return not any(_is_alive(process) for process in processes)


def run_tfscale(*arguments, cwd, expected_exit_code=0, command_prefix=(), **options):
    """Run the CLI in a subprocess, check its exit code, and return the `CompletedProcess`."""
    completed_process = subprocess.run(
        [*command_prefix, *TFSCALE_COMMAND, *map(str, arguments)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
    assert completed_process.returncode == expected_exit_code, completed_process.stderr
    return completed_process


def read_bigwig(path):
    """Read each contig's values with pyBigWig. Bases without data are 0."""
    with pyBigWig.open(str(path)) as bigwig:
        return {
            contig: np.nan_to_num(bigwig.values(contig, 0, length, numpy=True))
            for contig, length in bigwig.chroms().items()
        }


def read_with_bigtools(source, contig, length):
    """Read one contig with a second reader. `source` is a path, or a function that opens it."""
    values = np.zeros(length, np.float32)
    for batch in oxbow.from_bigwig(source, regions=f"{contig}:[0,{length})").batches():
        columns = [batch[name].to_pylist() for name in ("start", "end", "value")]
        for start, end, value in zip(*columns, strict=True):
            values[start:end] = value
    return values


def write_bigwig(path, values_by_contig):
    """Write a bigWig with pyBigWig, so that tfscale's reader is not tested against its writer."""
    with pyBigWig.open(str(path), "w") as bigwig:
        bigwig.addHeader([(contig, len(values)) for contig, values in values_by_contig.items()])
        for contig, values in values_by_contig.items():
            bigwig.addEntries(contig, 0, values=np.asarray(values, float).tolist(), span=1, step=1)


def read_tracks(output_directory):
    """Read each bigWig in `output_directory` with its contigs concatenated, by file name."""
    return {
        path.name: np.concatenate(list(read_bigwig(path).values()))
        for path in sorted(Path(output_directory).glob("*.bw"))
    }


def read_metric_scores(output_directory):
    """Read the `scores` list of a prediction's metrics.json."""
    return json.loads(Path(output_directory, "metrics.json").read_text())["scores"]


def assert_same_results(actual_directory, expected_directory, tolerance=0):
    """Compare two predictions' tracks. If `tolerance` is 0, also compare their metrics."""
    actual_tracks = read_tracks(actual_directory)
    expected_tracks = read_tracks(expected_directory)
    assert actual_tracks
    assert actual_tracks.keys() == expected_tracks.keys()
    for file_name, actual in actual_tracks.items():
        assert actual.any()
        np.testing.assert_allclose(actual, expected_tracks[file_name], rtol=0, atol=tolerance)
    if tolerance == 0:
        assert read_metric_scores(actual_directory) == read_metric_scores(expected_directory)


def read_directory_bytes(directory):
    """Read every file under `directory`, by path."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def build_random_leopard(seed=0, **spec):
    """Build Leopard with random weights and batch norms, some of whose scales are negative."""
    torch.manual_seed(seed)
    network = NetworkSpec(**spec).build_network().eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.uniform_(1.5, 2.5)
            module.weight.mul_(torch.randn_like(module.weight).add(1).sign())
            module.bias.normal_(0, 0.3)
            module.running_mean.normal_(0.2, 0.1)
            module.running_var.uniform_(0.5, 1.5)
    return network


def build_random_atlas(seed=0, output_count=3):
    """Build an atlas with random noise added to every initial weight."""
    torch.manual_seed(seed)
    spec = NetworkSpec.from_architecture("atlas", outputs=output_count)
    network = spec.build_network().eval().requires_grad_(False)
    for weight in (*network.parameters(), network.motif_scanner.motifs):
        weight.add_(torch.randn_like(weight) * 0.3)
    return network


def build_random_inputs(length, window_count=1, cell_count=1, seed=0):
    """Build random `ModelInputs` on the CPU, for windows of `length` bases."""
    rng = np.random.default_rng(seed)
    window_shape = (window_count, length)
    cell_shape = (window_count, cell_count, length)
    arrays = {
        "sequence": rng.integers(1, 5, window_shape, np.uint8),
        "accessibility": rng.exponential(2, cell_shape).astype(np.float32),
        "average": rng.exponential(2, window_shape).astype(np.float32),
        "tags": rng.poisson(0.3, cell_shape).astype(np.float32),
    }
    return ModelInputs.from_arrays(torch.device("cpu"), arrays)


def get_first_window(inputs):
    """Return the first window of each tensor in `inputs` as an array, by field name."""
    return {name: tensor[0].numpy() for name, tensor in inputs._asdict().items()}


def append_sample_sheet_rows(*rows):
    """Append CSV lines to samples.csv in the working directory."""
    with open("samples.csv", "a") as sample_sheet:
        sample_sheet.writelines(f"{row}\n" for row in rows)


def read_summit_positions(path, chrom):
    """Read the 0-based start positions on `chrom` from a three-column BED file."""
    rows = [line.split() for line in Path(path).read_text().splitlines()]
    return np.array([int(start) for contig, start, _ in rows if contig == chrom], int)


def read_bound_mask(path, chrom):
    """Return the simulated dataset's labels on `chrom`: the 40 bases around each summit."""
    is_bound = np.zeros(SIMULATED_CONTIG_SIZES[chrom], bool)
    is_bound[read_summit_positions(path, chrom)[:, None] + np.arange(-20, 20)] = True
    return is_bound


def write_simulated_motifs(path):
    """Write the motifs that the simulation plants to `path` in JASPAR format, and return `path`."""
    lines = []
    for tf, consensus in SIMULATED_MOTIFS.items():
        lines.append(f">{tf}\n")
        for base in b"ACGT":
            counts = ["97" if consensus_base == base else "1" for consensus_base in consensus]
            lines.append(" ".join(counts) + "\n")
    Path(path).write_text("".join(lines))
    return path


def read_evaluation_metrics(output_directory):
    """Read an evaluation of one TF and cell as a flat dictionary of metrics for each method."""
    (pair,) = json.loads(Path(output_directory, "metrics.json").read_text())["pairs"]
    counts = {"scored": pair["scored"], "bound": pair["bound"]}
    return {entry["method"]: entry | entry["figures"] | counts for entry in pair["methods"]}
