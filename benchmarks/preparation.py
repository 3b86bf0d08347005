"""Times the conversion of a simulated bigWig and FASTA file to shards, on a running Ray cluster."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from locus import write_indexed_fasta
from simulation import SimulatedDataset

from tfscale.config.accessibility_arguments import AccessibilityArguments
from tfscale.config.inputs import JobInputs
from tfscale.dataset.dataset import load_dataset
from tfscale.dataset.preprocess import prepare_inputs
from tfscale.pipelines.base import open_run_context

CONTIG_LENGTH = 150_000_000


def measure_preparation(directory: Path, contig_count: int) -> dict[str, float]:
    """Simulate the inputs in `directory`, and return the rate of preparing each, in Mb/s."""
    contig_sizes = {f"chr{index + 1}": CONTIG_LENGTH for index in range(contig_count)}
    simulation = SimulatedDataset(contig_sizes)
    write_indexed_fasta(directory / "genome.fa", contig_sizes, simulation.block.sequence)
    simulation.write_track(directory / "cell.bw", simulation.block.coverage["c0"])

    accessibility = AccessibilityArguments([("cell", str(directory / "cell.bw"))])
    inputs = JobInputs.from_arguments(None, str(directory / "genome.fa"), [], accessibility)
    megabases = contig_count * CONTIG_LENGTH / 1e6
    with open_run_context(str(directory / "work")) as context:
        context.executor.start_ray()
        start_time = time.perf_counter()
        dataset = load_dataset(inputs, context.workdir)
        prepare_inputs(context.executor, [], dataset)
        genome_end_time = time.perf_counter()
        prepare_inputs(context.executor, [dataset.get_accessibility("cell")])
        end_time = time.perf_counter()
    return {
        "fasta_mb_per_second": megabases / (genome_end_time - start_time),
        "bigwig_mb_per_second": megabases / (end_time - genome_end_time),
    }


def main() -> None:
    """Run the benchmark, and print its results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contigs", type=int, default=8, help="the number of contigs of 150 Mb")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(json.dumps(measure_preparation(Path(temporary_directory), arguments.contigs)))


if __name__ == "__main__":
    main()
