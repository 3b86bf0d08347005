"""A CTCF model on human chr22: calibration, speed and memory. See docs/benchmarks.md."""

import argparse
import json
import statistics
import tempfile
from dataclasses import asdict
from pathlib import Path

from measure import read_json, run_numeric_script, run_tfscale
from real_data import CTCF_TEST_PEAKS_PATH, TEST_CELL, TEST_REGION, WARM_UP_REGION


def measure_prediction(
    dataset_directory: Path,
    tools_directory: Path,
    model_directory: Path,
    output_directory: Path,
    repeat_count: int,
) -> dict[str, object]:
    """Predict every cell `repeat_count` times, each after the yardstick, and score the result."""
    command = ["submit", "predict", "-c", dataset_directory / "tfscale.yaml"]
    command += ["--model", model_directory, "--all-cells", "--overwrite"]
    run_tfscale(*command, "--region", WARM_UP_REGION, cwd=output_directory)

    yardstick_rates = []
    measurements = []
    for _ in range(repeat_count):
        yardstick_rates.append(run_numeric_script(tools_directory / "yardstick.py", "predict"))
        measurements.append(run_tfscale(*command, "--out", "predictions", cwd=output_directory))

    card = read_json(model_directory / "card.json")
    metrics = read_json(output_directory / "predictions/metrics.json")
    megabases = len(metrics["tracks"]) * sum(card["genome"].values()) / 1e6
    median_seconds = statistics.median(measurement.seconds for measurement in measurements)
    mb_per_second = megabases / median_seconds
    test_average_precision = run_numeric_script(
        tools_directory / "score.py",
        output_directory / f"predictions/CTCF.{TEST_CELL}.bw",
        dataset_directory / CTCF_TEST_PEAKS_PATH,
        TEST_REGION,
    )
    return {
        "predict": [asdict(measurement) for measurement in measurements],
        "mb_per_second": mb_per_second,
        "yardstick_mb_per_second": yardstick_rates,
        "yardsticks": mb_per_second / statistics.median(yardstick_rates),
        "test_average_precision": test_average_precision,
        "validation_probability_per_bound_base": {
            score["cell"]: score["summed_probability"] / score["bound_bases"]
            for score in metrics["scores"]
            if score["region"] == "validation"
        },
    }


def main() -> None:
    """Run the benchmark, and print its results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_directory", type=Path, help="contains the chr22 job file")
    parser.add_argument("tools_directory", type=Path, help="contains yardstick.py and score.py")
    parser.add_argument("model_directory", type=Path, help="such as default-CTCF, from recipes.py")
    parser.add_argument("--repeats", type=int, default=3, help="the number of timed predictions")
    parser.add_argument("--keep", type=Path, help="work in this directory, and do not delete it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = (arguments.keep or Path(temporary_directory)).resolve()
        output_directory.mkdir(exist_ok=True)
        results = measure_prediction(
            dataset_directory=arguments.dataset_directory.resolve(),
            tools_directory=arguments.tools_directory,
            model_directory=arguments.model_directory.resolve(),
            output_directory=output_directory,
            repeat_count=arguments.repeats,
        )
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
