"""Compares models trained on whole fragments and on cut sites. See docs/benchmarks.md.

Only validation data is scored, because the result selects the default of `reads.count`.
"""

import argparse
import csv
import json
import statistics
from pathlib import Path

from measure import build_training_options, read_json, run_tfscale, train_if_missing
from real_data import HOCOMOCO_PATH

CELL = "K562"
# The files of each sample in the chr22 dataset, and their assay.
READ_SAMPLES = {
    "bulk ATAC": (["reads/K562.ATAC.tagAlign.gz"], "shifted ATAC"),
    "single-cell ATAC": ([f"reads/K562.cluster{number}.fragments.tsv.gz" for number in (1, 2)], ""),
    "DNase": (["reads/K562.DNase.bam"], "DNase"),
}
SAMPLES = READ_SAMPLES | {"coverage bigWig": (["atac/K562.bw"], "")}
# Both regions precede the test region of the chr22 job file.
SPLIT = {"train": ["chr22:17000001-32000000"], "validation": ["chr22:32000001-40000000"]}


def write_job_file(dataset_directory: Path, sample_name: str, output_directory: Path) -> Path:
    """Write a job file with one sample's reads and the peaks of CELL, and return its path."""
    file_names, assay = SAMPLES[sample_name]
    rows = [("cell", "kind", "tf", "path", "assay")]
    for file_name in file_names:
        rows.append((CELL, "accessibility", "", f"{dataset_directory}/{file_name}", assay))
    with (dataset_directory / "samples.csv").open() as stream:
        for row in csv.DictReader(stream):
            if row["cell"] == CELL and row["tf"]:
                path = str(dataset_directory / row["path"])
                rows.append((CELL, row["kind"], row["tf"], path, ""))
    sheet_path = output_directory / f"{sample_name}.csv"
    with sheet_path.open("w") as stream:
        csv.writer(stream).writerows(rows)

    settings = {
        "genome": str(dataset_directory / "chr22.fa.gz"),
        "samples": sheet_path.name,
        "split": SPLIT,
        "labels": {"width": 100},
    }
    job_path = sheet_path.with_suffix(".yaml")
    job_path.write_text(json.dumps(settings))
    return job_path


def score_model(model_directory: Path, job_path: Path) -> float:
    """Return a model's mean average precision over the TFs, on one sample's validation region."""
    options = ["-c", job_path, "--model", model_directory, "--region", *SPLIT["validation"]]
    options += ["--no-bigwigs", "--out", "predictions", "--overwrite"]
    run_tfscale("submit", "predict", *options, cwd=job_path.parent)
    scores = read_json(job_path.parent / "predictions/metrics.json")["scores"]
    return statistics.mean(
        score["average_precision"] for score in scores if score["region"] == "validation"
    )


def main() -> None:
    """Train each model, and print its score on every sample as a line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="contains chr22/ and motifs/")
    parser.add_argument("output_directory", type=Path, help="models that exist here are reused")
    parser.add_argument("--steps", type=int, default=600, help="the steps of each training")
    parser.add_argument("--sample", choices=READ_SAMPLES, help="train on only this sample")
    parser.epilog = "Other options, such as --arch, are passed to `tfscale submit train`."
    arguments, training_options = parser.parse_known_args()
    data_directory = arguments.data_directory.resolve()
    output_directory = arguments.output_directory.resolve()
    output_directory.mkdir(exist_ok=True)

    job_paths = {
        name: write_job_file(data_directory / "chr22", name, output_directory) for name in SAMPLES
    }
    for sample_name in [arguments.sample] if arguments.sample else READ_SAMPLES:
        for count in ("fragments", "cut_sites"):
            model_directory = output_directory / f"{sample_name} {count}"
            options = ["-c", job_paths[sample_name], "--motifs", data_directory / HOCOMOCO_PATH]
            options += ["--workers", 1, "--set", f"reads.count={count}"]
            options += build_training_options(max_steps=arguments.steps, validations=2)
            train_if_missing(model_directory, *options, *training_options)
            scores = {name: score_model(model_directory, path) for name, path in job_paths.items()}
            print(json.dumps({"trained_on": sample_name, "count": count} | scores), flush=True)


if __name__ == "__main__":
    main()
