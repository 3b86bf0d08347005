"""A comparison of Leopard's recipes on chr22, and ChIP-exo in yeast. See docs/benchmarks.md."""

import argparse
import json
from pathlib import Path

from measure import read_json, run_tfscale, train_if_missing
from real_data import HOCOMOCO_PATH

OPTIONS_BY_RECIPE = {
    "paper": ["--set", "training.recipe=paper", "--max-minutes", 10],
    "default": ["--max-minutes", 2],
    "crisscross": ["--set", "training.crisscross=true", "--max-minutes", 2],
}
TFS_BY_GROUP = {"CTCF": ["CTCF"], "others": ["EGR1", "GABPA", "JUND", "REST"]}
# In bases from a peak's center.
REPORTED_DISTANCES = (0, 5, 10, 50, 100)


def train_leopard(
    job_path: Path, model_directory: Path, tfs: list[str], options: list[object]
) -> None:
    """Train a Leopard network for each of `tfs`, unless the model exists."""
    tf_options = [f"--tf={tf}" for tf in tfs]
    train_if_missing(model_directory, "-c", job_path, "--arch", "leopard", *tf_options, *options)


def evaluate_models(
    job_path: Path, model_directories: list[Path], motif_database_path: Path, output_directory: Path
) -> dict[str, dict[str, object]]:
    """Return a summary of the models and the baselines, by TF and then by method."""
    evaluation_directory = output_directory / f"{job_path.parent.name}-evaluation"
    command = ["submit", "evaluate", "-c", job_path, "--motifs", motif_database_path]
    for model_directory in model_directories:
        command += ["--model", model_directory]
    run_tfscale(*command, "--out", evaluation_directory, "--overwrite", cwd=output_directory)

    results = {}
    for pair in read_json(evaluation_directory / "metrics.json")["pairs"]:
        tf = pair["tf"]
        results[tf] = {entry["method"]: summarize_method(tf, entry) for entry in pair["methods"]}
    return results


def summarize_method(tf: str, entry: dict) -> dict[str, object]:
    """Select the reported values of one method's `entry` in an evaluation's metrics.json."""
    metrics = entry["figures"]
    confidence_interval = None
    if metrics["intervals"]:
        confidence_interval = metrics["intervals"]["average_precision"]
    peak_fractions = None
    if metrics["resolution"] and metrics["resolution"]["within"]:
        fractions = metrics["resolution"]["within"]
        peak_fractions = {distance: fractions[distance] for distance in REPORTED_DISTANCES}
    return {
        "average_precision": metrics["average_precision"],
        "interval": confidence_interval,
        "peaks_within": peak_fractions,
        # A baseline has no source.
        "training": read_training_costs(Path(entry["source"]), tf) if entry["source"] else [],
    }


def read_training_costs(model_directory: Path, tf: str) -> list[dict[str, float]]:
    """Return the seconds, workers and steps of each of the model's networks that predicts `tf`."""
    costs = []
    for member in read_json(model_directory / "card.json")["members"]:
        if tf in member["tfs"]:
            costs.append({key: member["training"][key] for key in ("seconds", "workers", "steps")})
    return costs


def main() -> None:
    """Train and evaluate every model, and print the results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="contains chr22, yeast and motifs")
    parser.add_argument("output_directory", type=Path, help="for the models and the evaluations")
    arguments = parser.parse_args()
    data_directory = arguments.data_directory.resolve()
    output_directory = arguments.output_directory.resolve()
    output_directory.mkdir(exist_ok=True)

    yeast_job_path = data_directory / "yeast/tfscale.yaml"
    yeast_model_directory = output_directory / "yeast"
    train_leopard(yeast_job_path, yeast_model_directory, ["Reb1"], ["--max-minutes", 3])

    chr22_job_path = data_directory / "chr22/tfscale.yaml"
    chr22_model_directories = []
    for recipe_name, options in OPTIONS_BY_RECIPE.items():
        for group_name, tfs in TFS_BY_GROUP.items():
            model_directory = output_directory / f"{recipe_name}-{group_name}"
            train_leopard(chr22_job_path, model_directory, tfs, options)
            chr22_model_directories.append(model_directory)

    yeast_results = evaluate_models(
        job_path=yeast_job_path,
        model_directories=[yeast_model_directory],
        motif_database_path=data_directory / "motifs/JASPAR2024_CORE_fungi.meme",
        output_directory=output_directory,
    )
    chr22_results = evaluate_models(
        job_path=chr22_job_path,
        model_directories=chr22_model_directories,
        motif_database_path=data_directory / HOCOMOCO_PATH,
        output_directory=output_directory,
    )
    print(json.dumps(yeast_results | chr22_results, indent=2))


if __name__ == "__main__":
    main()
