"""GNet on chr22: accuracy, motifs, and the other architectures. See docs/benchmarks.md."""

import argparse
import json
import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
from measure import build_training_options, read_json, run_tfscale, train_if_missing
from real_data import HOCOMOCO_PATH, TEST_REGION, read_starts_and_summits

METRIC_NAMES = ("mse", "pcc", "auc", "auprc")
OPTIONS_BY_ABLATION = {
    "gnet": [],
    "fcnsignal": ["--arch", "fcnsignal"],
    "bpnet": ["--arch", "bpnet"],
    "external attention": ["--set", "network.attention=external"],
    "self-attention": ["--set", "network.attention=self"],
    "no attention": ["--set", "network.attention=none"],
    "no gates": ["--set", "network.gates=false"],
    "one-hot only": ["--set", "network.features=one_hot"],
}


def train_gnet(job_path: Path, model_directory: Path, *options: object) -> None:
    """Train GNet, or the architecture that `options` selects, unless the model exists."""
    train_if_missing(model_directory, "-c", job_path, "--arch", "gnet", *options)


def evaluate_methods(job_path: Path, output_directory: Path, *options: object) -> dict[str, dict]:
    """Return the metrics of each model or prediction that `options` names, by method."""
    command = ["submit", "evaluate", "-c", job_path, *options, "--out", "scores", "--overwrite"]
    run_tfscale(*command, cwd=output_directory)
    (pair,) = read_json(output_directory / "scores/metrics.json")["signal_pairs"]
    return {entry["method"]: entry["figures"] for entry in pair["methods"]}


def measure_sites(job_path: Path, prediction_directory: Path) -> dict[str, float]:
    """Compare the stated precision with the fraction of called summits that lie in a peak."""
    peaks_path = job_path.parent / "signal/CTCF.macs-test.narrowPeak.gz"
    peak_starts, peak_ends = np.loadtxt(peaks_path, int, usecols=(1, 2)).T
    (track,) = read_json(prediction_directory / "metrics.json")["tracks"]
    _, summits = read_starts_and_summits(prediction_directory / track["sites_file"])
    # [site, peak]
    is_in_peak = (peak_starts <= summits[:, None]) & (summits[:, None] < peak_ends)
    return track["calling"] | {
        "site_count": len(summits),
        "test_precision": is_in_peak.any(axis=1).mean(),
        "peaks_found": int(is_in_peak.any(axis=0).sum()),
    }


def measure_default_gnet(
    job_path: Path, motif_database_path: Path, output_directory: Path
) -> dict[str, object]:
    """Train for up to five minutes, and return the test metrics, the sites and the motifs."""
    model_directory = output_directory / "five-minutes"
    train_gnet(job_path, model_directory, "--max-minutes", 5)

    model_options = ["-c", job_path, "--model", model_directory, "--overwrite"]
    prediction_options = [*model_options, "--region", TEST_REGION, "--out", "tiled"]
    measurement = run_tfscale("submit", "predict", *prediction_options, cwd=output_directory)
    motif_options = [*model_options, "--database", motif_database_path, "--out", "motifs"]
    run_tfscale("submit", "motifs", *motif_options, cwd=output_directory)

    sources = ["--model", model_directory, "--predictions", "tiled"]
    return evaluate_methods(job_path, output_directory, *sources) | {
        "sites": measure_sites(job_path, output_directory / "tiled"),
        "predict": asdict(measurement),
        "motifs": read_json(output_directory / "motifs/motifs.json")["tfs"],
    }


def split_ensemble(model_directory: Path) -> list[Path]:
    """Copy each member to a model named "NAME SEED", and return those models' directories."""
    card = read_json(model_directory / "card.json")
    member_directories = []
    for seed, member in enumerate(card["members"]):
        member_directory = model_directory.with_name(f"{model_directory.name} {seed}")
        shutil.copytree(model_directory, member_directory, dirs_exist_ok=True)
        (member_directory / "card.json").write_text(json.dumps(card | {"members": [member]}))
        member_directories.append(member_directory)
    return member_directories


def summarize_seeds(metrics_by_seed: list[dict]) -> dict[str, str]:
    """Format the mean and the standard deviation of each metric."""
    summary = {}
    for metric_name in METRIC_NAMES:
        values = [metrics[metric_name] for metrics in metrics_by_seed]
        summary[metric_name] = f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"
    return summary


def measure_ablations(
    job_path: Path, output_directory: Path, seed_count: int, step_count: int
) -> dict[str, object]:
    """Train each ablation's seeds as one ensemble, and evaluate each seed separately."""
    common_options = build_training_options(members=seed_count, max_steps=step_count, validations=4)
    common_options += ["--workers", "1"]

    def train_ablation(name: str) -> None:
        train_gnet(job_path, output_directory / name, *OPTIONS_BY_ABLATION[name], *common_options)

    # Two concurrent jobs leave no core idle. The step count is fixed, so contention is harmless.
    with ThreadPoolExecutor(max_workers=2) as pool:
        list(pool.map(train_ablation, OPTIONS_BY_ABLATION))

    sources = []
    for name in OPTIONS_BY_ABLATION:
        for member_directory in split_ensemble(output_directory / name):
            sources += ["--model", member_directory]
    metrics_by_method = evaluate_methods(job_path, output_directory, *sources)

    results = {}
    for name in OPTIONS_BY_ABLATION:
        metrics_by_seed = [metrics_by_method[f"{name} {seed}"] for seed in range(seed_count)]
        results[name] = summarize_seeds(metrics_by_seed)
    return results


def main() -> None:
    """Run one benchmark, and print its results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "benchmark",
        choices=["headline", "forms"],
        help="the default GNet, or the other architectures and the ablations",
    )
    parser.add_argument("data_directory", type=Path, help="contains chr22 and motifs")
    parser.add_argument("output_directory", type=Path, help="for the models and the results")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=800)
    arguments = parser.parse_args()
    data_directory = arguments.data_directory.resolve()
    output_directory = arguments.output_directory.resolve()
    output_directory.mkdir(exist_ok=True)

    job_path = data_directory / "chr22/signal.yaml"
    if arguments.benchmark == "headline":
        results = measure_default_gnet(job_path, data_directory / HOCOMOCO_PATH, output_directory)
    else:
        results = measure_ablations(job_path, output_directory, arguments.seeds, arguments.steps)
    print(json.dumps(results, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    main()
