"""The speed and memory of `submit evaluate` on a small and a large region of a simulated genome."""

import argparse
import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
from measure import run_tfscale
from scipy.ndimage import uniform_filter1d
from scipy.special import expit
from simulation import MAX_BLOCK_LENGTH, SimulatedDataset

SMALL_REGION_MEGABASES = 50
# The width of CTCF's motif.
MOTIF_WIDTH = 19
# `submit predict` rounds probabilities to multiples of 1 / QUANTIZATION_STEPS.
QUANTIZATION_STEPS = 1000


def write_evaluation_inputs(dataset: SimulatedDataset, directory: Path) -> float:
    """Write a prediction track, and the motif and the second cell that the baselines need.

    Returns:
        The fraction of the track's bases that are above 0 after rounding.
    """
    rng = np.random.default_rng(0)
    smooth_noise = uniform_filter1d(rng.normal(size=MAX_BLOCK_LENGTH), 100) * 15
    logits = smooth_noise + rng.normal(-8.6, 0.1, MAX_BLOCK_LENGTH)
    probabilities = expit(logits).astype(np.float32)
    dataset.write_track(directory / "TF0.c0.bw", probabilities, QUANTIZATION_STEPS)

    base_frequencies = rng.dirichlet(np.full(4, 0.3), MOTIF_WIDTH).T
    np.savetxt(directory / "motif.txt", base_frequencies, "%.4f", header=">TF0", comments="")
    with open(directory / "samples.csv", "a") as sample_sheet:
        sample_sheet.write("other,peaks,TF0,TF0.c0.bed\n")
    return float((probabilities >= 0.5 / QUANTIZATION_STEPS).mean())


def measure_evaluation(directory: Path, genome_megabases: int) -> dict[str, object]:
    """Evaluate the small region and the whole genome, and derive a rate from the difference."""
    dataset = SimulatedDataset({"chr1": genome_megabases * 1_000_000})
    dataset.write_inputs(directory)
    nonzero_fraction = write_evaluation_inputs(dataset, directory)

    command = ["submit", "evaluate", "--predictions", "TF0.c0.bw", "--motifs", "motif.txt"]
    # With a fixed training region, every run uses the same regression.
    command += ["--set", "split.train=[chr1:1-5000000]"]
    # Both sizes then use Ray, and have the same start-up time.
    command += ["--workers", "2"]
    # This run prepares the inputs.
    run_tfscale(*command, "--region", "chr1:1-1000", cwd=directory)

    small_region = f"chr1:1-{SMALL_REGION_MEGABASES * 1_000_000}"
    small_measurement = run_tfscale(*command, "--region", small_region, cwd=directory)
    large_measurement = run_tfscale(*command, cwd=directory)
    extra_megabases = genome_megabases - SMALL_REGION_MEGABASES
    extra_seconds = large_measurement.seconds - small_measurement.seconds
    return {
        "share_above_zero": nonzero_fraction,
        f"{SMALL_REGION_MEGABASES}_mb": asdict(small_measurement),
        f"{genome_megabases}_mb": asdict(large_measurement),
        "mb_per_second_after_start_up": extra_megabases / extra_seconds,
    }


def main() -> None:
    """Run the benchmark, and print its results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "megabases", type=int, help=f"the genome's size, more than {SMALL_REGION_MEGABASES}"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = measure_evaluation(Path(temporary_directory), arguments.megabases)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
