"""The atlas: accuracy on chr22 and yeast, and the speed of 130 tracks. See docs/benchmarks.md."""

import argparse
import csv
import json
import statistics
from dataclasses import asdict
from itertools import permutations
from pathlib import Path

import numpy as np
import pyBigWig
from measure import (
    build_training_options,
    read_json,
    run_numeric_script,
    run_tfscale,
    train_if_missing,
)
from real_data import (
    CHR22_LENGTH,
    HOCOMOCO_PATH,
    TEST_CELL,
    TEST_END,
    TEST_START,
    WARM_UP_REGION,
    is_in_test_region,
    read_starts_and_summits,
)

from tfscale.formats.bigwig_writer import TrackSegment, encode_bigwig_fragment, write_bigwig
from tfscale.store.analysis_schemas import REGRESSION_BASELINE

MOTIF_DATABASE_BY_DATASET = {
    "chr22": HOCOMOCO_PATH,
    "yeast": "motifs/JASPAR2024_CORE_fungi.jaspar",
}
REAL_CELLS = ("K562", "GM12878", "MCF-7")
MIXED_CELL_COUNT = 10
MIXING_BLOCK_LENGTH = 256
EXTENDED_SAMPLE_SHEET_NAME = "thirteen.csv"
# A summit is specific to its cell if the other cell has no summit within this many bases.
SPECIFIC_SUMMIT_DISTANCE = 200


def measure_accuracy(
    data_directory: Path, output_directory: Path, dataset_name: str, seed: int, use_motifs: bool
) -> dict[str, object]:
    """Train an atlas, and return its test average precision and that of its regression."""
    model_name = f"{dataset_name}-{seed}"
    job_options = ["-c", data_directory / dataset_name / "tfscale.yaml"]
    if use_motifs:
        job_options += ["--motifs", data_directory / MOTIF_DATABASE_BY_DATASET[dataset_name]]
    else:
        model_name += "-unknown"
    model_directory = output_directory / model_name
    training_options = ["--arch", "atlas", "--seed", seed, "--max-minutes", 10]
    train_if_missing(model_directory, *job_options, *training_options)

    evaluation_directory = output_directory / f"{model_name}-scores"
    command = ["submit", "evaluate", *job_options, "--model", model_name]
    run_tfscale(*command, "--out", evaluation_directory, cwd=output_directory)
    cell = TEST_CELL if dataset_name == "chr22" else None
    precisions_by_method = read_average_precisions(evaluation_directory, cell)
    (member,) = read_json(model_directory / "card.json")["members"]
    return {
        "atlas": precisions_by_method[model_name],
        REGRESSION_BASELINE: precisions_by_method[REGRESSION_BASELINE],
        "seconds": member["training"]["seconds"],
    }


def read_average_precisions(
    evaluation_directory: Path, cell: str | None = None
) -> dict[str, dict[str, float]]:
    """Return each method's value for each TF and cell, or only in `cell`, and their mean."""
    precisions_by_method: dict[str, dict[str, float]] = {}
    for pair in read_json(evaluation_directory / "metrics.json")["pairs"]:
        if cell and pair["cell"] != cell:
            continue
        for entry in pair["methods"]:
            average_precision = entry["figures"]["average_precision"]
            if average_precision is not None:
                precisions = precisions_by_method.setdefault(entry["method"], {})
                precisions[f"{pair['tf']} in {pair['cell']}"] = average_precision
    for precisions in precisions_by_method.values():
        precisions["mean"] = statistics.mean(precisions.values())
    return precisions_by_method


def measure_early_stop(data_directory: Path, output_directory: Path) -> dict[str, object]:
    """Stop the training of sixty TFs after 20 steps, and compare the atlas with its regression."""
    job_options = ["-c", data_directory / "chr22/panel.yaml"]
    job_options += ["--motifs", data_directory / HOCOMOCO_PATH]
    training_options = build_training_options(max_steps=20, validations=1)
    training_measurement = run_tfscale(
        "submit", "train", *job_options, *training_options, "--out", "early", cwd=output_directory
    )
    (member,) = read_json(output_directory / "early/card.json")["members"]
    records = member["validation"].values()

    command = ["submit", "evaluate", *job_options, "--model", "early"]
    command += ["--region", "chr22:36000001-40000000", "--cell", "K562", "--cell", "GM12878"]
    run_tfscale(*command, "--out", "early-scores", cwd=output_directory)
    precisions_by_method = read_average_precisions(output_directory / "early-scores")
    return {
        "train": asdict(training_measurement),
        "tf_count": len(records),
        "regressions_kept": sum(record["is_regression"] for record in records),
        "not_learned": sum(bool(record["failure"]) for record in records),
        "card": {
            "atlas": statistics.mean(record["average_precision"] for record in records),
            REGRESSION_BASELINE: statistics.mean(
                record["baselines"][REGRESSION_BASELINE] for record in records
            ),
        },
        "evaluate": {
            method: precisions["mean"] for method, precisions in precisions_by_method.items()
        },
    }


def read_chr22_track(path: Path, start: int = 0, end: int = CHR22_LENGTH) -> np.ndarray:
    """Return a bigWig's values in a 0-based half-open range of chr22, with 0 for missing ones."""
    with pyBigWig.open(str(path)) as bigwig:
        return np.nan_to_num(bigwig.values("chr22", start, end, numpy=True))


def read_sample_sheet(dataset_directory: Path) -> list[dict[str, str]]:
    """Return the rows of the dataset's sample sheet, with absolute paths."""
    with open(dataset_directory / "samples.csv") as sample_sheet:
        rows = csv.DictReader(sample_sheet)
        return [row | {"path": str(dataset_directory / row["path"])} for row in rows]


def read_test_summits(dataset_directory: Path) -> dict[str, dict[str, np.ndarray]]:
    """Return the summit positions in the test region, by TF and then by cell."""
    summits_by_tf: dict[str, dict[str, np.ndarray]] = {}
    for row in read_sample_sheet(dataset_directory):
        if row["kind"] == "peaks":
            _, summits = read_starts_and_summits(row["path"])
            summits_by_cell = summits_by_tf.setdefault(row["tf"], {})
            summits_by_cell[row["cell"]] = summits[is_in_test_region(summits)]
    return summits_by_tf


def measure_cell_specificity(
    dataset_directory: Path, prediction_directory: Path
) -> dict[str, object]:
    """Compare two cells' probabilities at the test summits that are specific to one of them."""
    test_cell_scores: list[tuple[float, float]] = []
    training_cell_scores: list[tuple[float, float]] = []
    for tf, summits_by_cell in read_test_summits(dataset_directory).items():
        tracks = {
            cell: read_chr22_track(prediction_directory / f"{tf}.{cell}.bw", TEST_START, TEST_END)
            for cell in summits_by_cell
        }
        for bound_cell, unbound_cell in permutations(summits_by_cell, 2):
            summits = summits_by_cell[bound_cell]
            distances = np.abs(summits[:, None] - summits_by_cell[unbound_cell])
            is_specific = (distances > SPECIFIC_SUMMIT_DISTANCE).all(axis=1)
            offsets = summits[is_specific] - TEST_START
            bound_scores = tracks[bound_cell][offsets].tolist()
            unbound_scores = tracks[unbound_cell][offsets].tolist()
            score_pairs = zip(bound_scores, unbound_scores, strict=True)
            if TEST_CELL in (bound_cell, unbound_cell):
                test_cell_scores.extend(score_pairs)
            else:
                training_cell_scores.extend(score_pairs)
    return {
        f"with {TEST_CELL}": summarize_score_pairs(test_cell_scores),
        "the training cells": summarize_score_pairs(training_cell_scores),
    }


def summarize_score_pairs(score_pairs: list[tuple[float, float]]) -> dict[str, float]:
    """Summarize each site's (score in the bound cell, score in the unbound cell)."""
    bound_mean, unbound_mean = np.mean(score_pairs, axis=0)
    bound_scores, unbound_scores = np.transpose(score_pairs)
    return {
        "sites": len(score_pairs),
        "mean where bound": bound_mean,
        "mean where not": unbound_mean,
        "higher where bound": np.mean(bound_scores > unbound_scores),
        "lower where bound": np.mean(bound_scores < unbound_scores),
    }


def mix_tracks(tracks: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return the sum of a random fraction of the blocks of each of the chr22 `tracks`."""
    block_count = CHR22_LENGTH // MIXING_BLOCK_LENGTH + 1
    random_values = rng.random((len(tracks), block_count))
    retained_fractions = rng.uniform(0.2, 0.8, (len(tracks), 1))
    block_masks = random_values < retained_fractions
    mixed_track = np.zeros_like(tracks[0])
    for track, block_mask in zip(tracks, block_masks, strict=True):
        base_mask = np.repeat(block_mask, MIXING_BLOCK_LENGTH)[:CHR22_LENGTH]
        mixed_track += np.where(base_mask, track, 0)
    return mixed_track


def write_extended_sample_sheet(dataset_directory: Path, output_directory: Path) -> None:
    """Write the accessibility of MIXED_CELL_COUNT more cells, and a sample sheet of all cells."""
    rows = read_sample_sheet(dataset_directory)
    real_tracks = [read_chr22_track(dataset_directory / f"atac/{cell}.bw") for cell in REAL_CELLS]
    rng = np.random.default_rng(0)
    for cell_index in range(MIXED_CELL_COUNT):
        cell = f"mixed{cell_index}"
        path = output_directory / f"{cell}.bw"
        fragment = encode_bigwig_fragment([TrackSegment(0, 0, mix_tracks(real_tracks, rng))])
        with open(path, "wb") as bigwig_file:
            write_bigwig(bigwig_file, {"chr22": CHR22_LENGTH}, [fragment])
        rows.append({"cell": cell, "kind": "accessibility", "tf": "", "path": str(path)})
    with open(output_directory / EXTENDED_SAMPLE_SHEET_NAME, "w") as sample_sheet:
        writer = csv.DictWriter(sample_sheet, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def measure_speed(
    dataset_directory: Path, tools_directory: Path, output_directory: Path
) -> dict[str, object]:
    """Predict thirteen cells with the chr22 model of seed 0, without and with bigWigs."""
    if not (output_directory / EXTENDED_SAMPLE_SHEET_NAME).exists():
        write_extended_sample_sheet(dataset_directory, output_directory)
    command = ["submit", "predict", "-c", dataset_directory / "tfscale.yaml", "--overwrite"]
    command += ["--set", f"samples={EXTENDED_SAMPLE_SHEET_NAME}", "--model", "chr22-0"]
    run_tfscale(*command, "--region", WARM_UP_REGION, cwd=output_directory)

    results = {}
    for name, options in (("sites", ["--no-bigwigs"]), ("bigwigs", [])):
        yardstick_rate = run_numeric_script(tools_directory / "yardstick.py", "predict")
        measurement = run_tfscale(*command, *options, "--out", name, cwd=output_directory)
        prediction_directory = output_directory / name
        track_count = len(list(prediction_directory.glob("*.narrowPeak")))
        mb_per_second = track_count * CHR22_LENGTH / 1e6 / measurement.seconds
        output_bytes = sum(path.stat().st_size for path in prediction_directory.iterdir())
        results[name] = asdict(measurement) | {
            "mb_per_second": mb_per_second,
            "yardstick": yardstick_rate,
            "yardsticks": mb_per_second / yardstick_rate,
            "megabytes": output_bytes / 1e6,
        }
    results["specificity"] = measure_cell_specificity(
        dataset_directory, output_directory / "bigwigs"
    )
    return results


def main() -> None:
    """Run one benchmark, and print its results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "benchmark",
        choices=["accuracy", "early-stop", "speed"],
        help="speed needs the model that accuracy trains",
    )
    parser.add_argument("data_directory", type=Path, help="contains chr22, yeast and motifs")
    parser.add_argument("output_directory", type=Path, help="for the models and the results")
    parser.add_argument("--tools", type=Path, help="the directory of yardstick.py")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--without-motifs", action="store_true")
    arguments = parser.parse_args()
    data_directory = arguments.data_directory.resolve()
    output_directory = arguments.output_directory.resolve()
    output_directory.mkdir(exist_ok=True)

    if arguments.benchmark == "speed":
        tools_directory = arguments.tools.resolve()
        results = measure_speed(data_directory / "chr22", tools_directory, output_directory)
    elif arguments.benchmark == "early-stop":
        results = measure_early_stop(data_directory, output_directory)
    else:
        results = {}
        for seed in range(arguments.seeds):
            for dataset_name in MOTIF_DATABASE_BY_DATASET:
                results[f"{dataset_name}, seed {seed}"] = measure_accuracy(
                    data_directory=data_directory,
                    output_directory=output_directory,
                    dataset_name=dataset_name,
                    seed=seed,
                    use_motifs=not arguments.without_motifs,
                )
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
