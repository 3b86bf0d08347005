"""Every feature as users call it, on a simulated input and on one ten times larger.

Prints a Markdown table. See docs/benchmarks.md.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import boto3
from measure import Measurement, build_training_options, run_python, run_tfscale
from moto.server import ThreadedMotoServer
from simulation import JOB_FILE_TEXT, SimulatedDataset

from tfscale.models.registry import get_architecture, get_architectures

type NamedMeasurements = Iterator[tuple[str, Measurement]]
# Takes a new working directory and the factor by which the input is scaled.
type BenchmarkGroup = Callable[[Path, int], NamedMeasurements]

MEGABASE = 1_000_000
REGION_LENGTH = 500
# A signal network predicts a region that is shorter than the genome by this factor.
SIGNAL_REGION_DIVISOR = 10
API_PREDICTION_SCRIPT = """
import sys
from tfscale.api import Project, load_model
load_model("atlas").predict(Project("tfscale.yaml"), sys.argv[1])
"""


def simulate_dataset(scale: int) -> SimulatedDataset:
    """Simulate two cells and two TFs on one contig of `3 * scale` megabases."""
    return SimulatedDataset({"chrA": 3 * scale * MEGABASE}, cell_count=2, tf_count=2)


def submit_job(directory: Path, command: str, output_path: str, *options: object) -> Measurement:
    """Run and measure `tfscale submit COMMAND` in `directory`."""
    return run_tfscale("submit", command, "--out", output_path, *options, cwd=directory)


def train_model(
    directory: Path, architecture: str, step_count: int, *options: object
) -> Measurement:
    """Train one network, in a model directory that is named after `architecture`."""
    training_options = ["--arch", architecture]
    if not get_architecture(architecture).predicts_multiple_tfs:
        training_options += ["--tf", "TF0"]
    training_options += build_training_options(max_steps=step_count, validations=1)
    return submit_job(directory, "train", architecture, *training_options, *options)


def measure_formats(directory: Path, scale: int) -> NamedMeasurements:
    """Measure `check`, and the conversion of each input format to a bigWig."""
    dataset = simulate_dataset(scale)
    dataset.write_inputs(directory)
    yield "check", run_tfscale("check", cwd=directory)
    read_file_names = dataset.write_reads(directory, scale * 1_000_000)
    for name in ["c0.bw", *read_file_names]:
        inputs = ["--genome", "genome.fa", "--accessibility", f"x={name}"]
        yield f"coverage of {name}", submit_job(directory, "coverage", f"of-{name}", *inputs)


def measure_networks(directory: Path, scale: int) -> NamedMeasurements:
    """Train and predict with each architecture, and then measure the commands that use them."""
    dataset = simulate_dataset(scale)
    dataset.write_inputs(directory, include_signal=True)
    dataset.write_snvs(directory / "snvs.vcf", scale * 1000)
    for name, architecture in get_architectures().items():
        if architecture.task_name == "signal":
            step_count = 10 * scale
            base_count = dataset.contig_sizes["chrA"] // SIGNAL_REGION_DIVISOR
        else:
            step_count = 30 * scale
            base_count = dataset.contig_sizes["chrA"]
        yield f"train {name}", train_model(directory, name, step_count)
        selection = ["--model", name, "--region", f"chrA:1-{base_count}"]
        yield f"predict {name}", submit_job(directory, "predict", f"by-{name}", *selection)
    _write_regions(directory / "regions.bed", dataset.contig_sizes["chrA"], scale * 1000)
    for name in ("atlas", "leopard"):
        selection = ["--model", name, "--regions", "regions.bed"]
        measurement = submit_job(directory, "predict", f"regions-by-{name}", *selection)
        yield f"predict {name} in peaks", measurement
    yield from _measure_analyses(directory, scale)


def _write_regions(path: Path, contig_length: int, region_count: int) -> None:
    """Write evenly spaced regions of REGION_LENGTH bases on chrA."""
    starts = range(0, contig_length - REGION_LENGTH, contig_length // region_count)
    path.write_text("".join(f"chrA\t{start}\t{start + REGION_LENGTH}\n" for start in starts))


def _measure_analyses(directory: Path, scale: int) -> NamedMeasurements:
    atlas_options = ["--model", "atlas"]
    options_by_evaluated_method = {
        "atlas": [*atlas_options, "--region", "chrA"],
        "bigWigs": ["--predictions", "by-atlas"],
        "gnet": ["--model", "gnet"],
    }
    for method, options in options_by_evaluated_method.items():
        yield f"evaluate {method}", submit_job(directory, "evaluate", f"{method}-scores", *options)
    yield "motifs", submit_job(directory, "motifs", "motifs", *atlas_options)
    yield "variants", submit_job(directory, "variants", "variants", "snvs.vcf", *atlas_options)
    yield "stability", submit_job(directory, "stability", "stability")

    arguments_by_local_command = {
        "explain": [f"chrA:1-{scale * 2000}", *atlas_options],
        "differential": ["by-atlas", "c0", "c1", "--out", "differential"],
        "report": ["by-atlas"],
    }
    for command, arguments in arguments_by_local_command.items():
        yield command, run_tfscale(command, *arguments, cwd=directory)
    region = f"chrA:1-{scale * MEGABASE}"
    yield "Python: a region", run_python("-c", API_PREDICTION_SCRIPT, region, cwd=directory)


def measure_s3(directory: Path, scale: int) -> NamedMeasurements:
    """Train and predict with the inputs and the workdir on a moto server, on the same cores."""
    simulate_dataset(scale).write_inputs(directory)
    os.environ.update(AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        _, port = server.get_host_and_port()
        bucket = f"dataset{scale}"
        _upload_dataset(directory, f"http://127.0.0.1:{port}", bucket)
        options = ["--workdir", f"s3://{bucket}/work"]
        yield "S3: train atlas", train_model(directory, "atlas", scale * 30, *options)
        yield "S3: predict atlas", submit_job(directory, "predict", f"s3://{bucket}/out", *options)
    finally:
        server.stop()


def _upload_dataset(directory: Path, endpoint: str, bucket: str) -> None:
    """Copy the files of `directory` to a new bucket, and make its job file name the copies."""
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint)
    client.create_bucket(Bucket=bucket)
    for path in directory.iterdir():
        client.upload_file(path, bucket, path.name)
    job_text = JOB_FILE_TEXT
    for file_name in ("genome.fa", "samples.csv"):
        job_text = job_text.replace(file_name, f"s3://{bucket}/{file_name}")
    job_text += f"buckets: {{{bucket}: {{endpoint: '{endpoint}'}}}}"
    (directory / "tfscale.yaml").write_text(job_text)


def measure_many_contigs(directory: Path, scale: int) -> NamedMeasurements:
    """Measure the atlas on `500 * scale` short contigs."""
    contig_sizes = {f"s{index}": 3000 for index in range(500 * scale)}
    dataset = SimulatedDataset(contig_sizes, cell_count=2, tf_count=2)
    return _measure_atlas("contigs", dataset, directory)


def measure_many_cells(directory: Path, scale: int) -> NamedMeasurements:
    """Measure the atlas in `10 * scale` cells."""
    dataset = SimulatedDataset({"chrA": 2 * MEGABASE}, cell_count=10 * scale, tf_count=2)
    return _measure_atlas("cells", dataset, directory)


def measure_many_tfs(directory: Path, scale: int) -> NamedMeasurements:
    """Measure an atlas of `20 * scale` TFs."""
    dataset = SimulatedDataset({"chrA": 2 * MEGABASE}, cell_count=2, tf_count=20 * scale)
    return _measure_atlas("TFs", dataset, directory)


def _measure_atlas(title: str, dataset: SimulatedDataset, directory: Path) -> NamedMeasurements:
    dataset.write_inputs(directory)
    yield f"{title}: train", train_model(directory, "atlas", step_count=100)
    yield f"{title}: predict", submit_job(directory, "predict", "predictions")
    yield f"{title}: evaluate", submit_job(directory, "evaluate", "scores", "--cell", "c0")


BENCHMARK_GROUPS: dict[str, BenchmarkGroup] = {
    "formats": measure_formats,
    "networks": measure_networks,
    "s3": measure_s3,
    "contigs": measure_many_contigs,
    "cells": measure_many_cells,
    "tfs": measure_many_tfs,
}


def print_group_rows(measure_group: BenchmarkGroup, directory: Path) -> None:
    """Run a group at both scales, and print a table row for each of its features."""
    small_measurements = dict(measure_group(directory / "1", 1))
    large_measurements = dict(measure_group(directory / "10", 10))
    for name, small in small_measurements.items():
        large = large_measurements[name]
        values = [small.seconds, large.seconds, small.all_processes_gb, large.all_processes_gb]
        columns = " | ".join(f"{value:.1f}" for value in values)
        print(f"| {name} | {columns} |", flush=True)


def main() -> None:
    """Run the selected groups, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHMARK_GROUPS, action="append", help="repeatable")
    parser.add_argument("--keep", type=Path, help="work in this new directory; do not delete it")
    arguments = parser.parse_args()
    print("| | seconds | x10 | GB | x10 |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = (arguments.keep or Path(temporary_directory)).resolve()
        for group_name in arguments.only or BENCHMARK_GROUPS:
            print_group_rows(BENCHMARK_GROUPS[group_name], output_directory / group_name)


if __name__ == "__main__":
    main()
