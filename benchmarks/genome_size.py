"""From FASTA and bigWig to bigWigs and metrics, on a simulated hg38. See docs/benchmarks.md."""

import argparse
import json
import tempfile
from dataclasses import asdict
from pathlib import Path

from measure import build_training_options, read_json, run_numeric_script, run_tfscale
from simulation import SimulatedDataset

from tfscale.genome.reference_assemblies import CHROMOSOME_LENGTHS_BY_ASSEMBLY


def get_size_gb(directory: Path) -> float:
    """Return the total size of everything under `directory`, in gigabytes."""
    return sum(path.stat().st_size for path in directory.rglob("*")) / 1e9


def write_simulated_hg38(directory: Path, size_divisor: int) -> int:
    """Write a dataset with hg38's chromosome sizes over `size_divisor`; return its base count."""
    contig_sizes = {
        f"chr{name.upper()}": size // size_divisor
        for name, size in CHROMOSOME_LENGTHS_BY_ASSEMBLY["hg38"].items()
    }
    SimulatedDataset(contig_sizes).write_inputs(directory)
    return sum(contig_sizes.values())


def measure_architecture(
    directory: Path, yardstick_path: Path, base_count: int, architecture: str, *options: str
) -> dict[str, object]:
    """Train for half a minute, and predict the genome between two runs of the yardstick.

    Args:
        directory: Contains the dataset, and receives the model and the predictions.
        yardstick_path: The script that prints the reference rate.
        base_count: The size of the genome.
        architecture: The value of --arch, and the name of the model's directory.
        options: Further options for `submit predict`.
    """
    model_directory = directory / architecture
    prediction_directory = directory / f"by-{architecture}"
    training_options = ["--arch", architecture, "--max-minutes", 0.5, "--out", model_directory]
    training_measurement = run_tfscale("submit", "train", *training_options, cwd=directory)

    prediction_options = ["--model", model_directory, *options, "--out", prediction_directory]
    rate_before = run_numeric_script(yardstick_path, "predict")
    prediction_measurement = run_tfscale("submit", "predict", *prediction_options, cwd=directory)
    rate_after = run_numeric_script(yardstick_path, "predict")
    mb_per_second = base_count / prediction_measurement.seconds / 1e6
    return {
        "train": asdict(training_measurement),
        "predict": asdict(prediction_measurement),
        "mb_per_second": mb_per_second,
        "yardstick_before_and_after": (rate_before, rate_after),
        "yardsticks": 2 * mb_per_second / (rate_before + rate_after),
        "model_gb": get_size_gb(model_directory),
        "predictions_gb": get_size_gb(prediction_directory),
    }


def measure_paper_training(directory: Path, yardstick_path: Path) -> dict[str, float]:
    """Return the rate of training Leopard with the paper's recipe."""
    options = build_training_options(recipe="paper", max_steps=60, validations=1)
    run_tfscale("submit", "train", "--arch", "leopard", *options, "--out", "paper", cwd=directory)
    training = read_json(directory / "paper/card.json")["members"][0]["training"]
    window_count = training["steps"] * training["settings"]["batch_size"]
    windows_per_second = window_count / training["seconds"]
    return {
        "windows_per_second": windows_per_second,
        "yardsticks": windows_per_second / run_numeric_script(yardstick_path, "train"),
        "share_waiting_for_data": training["seconds_waiting_for_data"] / training["seconds"],
    }


def measure_genome(directory: Path, yardstick_path: Path, base_count: int) -> dict[str, object]:
    """Measure Leopard and the atlas on the dataset in `directory`."""
    results: dict[str, object] = {"inputs_gb": get_size_gb(directory)}
    for architecture in ("leopard", "atlas"):
        results[architecture] = measure_architecture(
            directory, yardstick_path, base_count, architecture
        )
    selection = ["--model", "leopard", "--region", "chr2:1-1000000"]
    results["1 Mb"] = asdict(run_tfscale("submit", "predict", *selection, cwd=directory))
    results["the paper's windows"] = measure_paper_training(directory, yardstick_path)
    results["prepared_gb"] = get_size_gb(directory / "tfscale-work/prepared")
    return results


def main() -> None:
    """Run the benchmark, and print its results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools_directory", type=Path, help="contains yardstick.py")
    parser.add_argument("--shrink", type=int, default=1, help="divides each chromosome's length")
    parser.add_argument(
        "--new-cell", action="store_true", help="only Leopard, with no peaks to score"
    )
    parser.add_argument("--keep", type=Path, help="work in this new directory; do not delete it")
    arguments = parser.parse_args()
    yardstick_path = arguments.tools_directory.resolve() / "yardstick.py"
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.keep or Path(temporary_directory)).resolve()
        base_count = write_simulated_hg38(directory, arguments.shrink)
        if arguments.new_cell:
            inputs = ["--genome", "genome.fa", "--accessibility", "new=c0.bw"]
            results = measure_architecture(
                directory, yardstick_path, base_count, "leopard", *inputs
            )
        else:
            results = measure_genome(directory, yardstick_path, base_count)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
