"""Called sites and variants on chr22. See docs/benchmarks.md."""

import argparse
import csv
import json
import shutil
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import run_tfscale
from numpy.lib.stride_tricks import sliding_window_view
from real_data import (
    CTCF_TEST_PEAKS_PATH,
    TEST_CELL,
    TEST_END,
    TEST_REGION,
    is_in_test_region,
    read_starts_and_summits,
)

from tfscale.formats.fasta import read_fasta_blocks
from tfscale.formats.motifs import read_motifs
from tfscale.genome.motif import Motif
from tfscale.genome.motif_names import find_motif
from tfscale.genome.sequence import encode_sequence

# Each key also names the directory of the sites that are called with its options.
OPTIONS_BY_THRESHOLD = {"best F1": [], "0.7": ["--precision", 0.7]}
SITES_FILE_NAME = f"CTCF.{TEST_CELL}.narrowPeak"
# A site is this many bases on each side of its summit.
SITE_RADIUS = 50

MAX_MOTIF_P_VALUE = 1e-5
INDEL_DISTANCE = 40
RANDOM_SNV_COUNT = 100_000
RANDOM_SNV_START = 17_000_000
ALT_BASE_BY_REF_BASE = {"A": "C", "C": "A", "G": "T"}


class Variant(NamedTuple):
    """A VCF record on chr22, whose `position` is 0-based."""

    position: int
    ref: str
    alt: str


def measure_sites(
    dataset_directory: Path, model_options: list[object], output_directory: Path
) -> dict[str, object]:
    """Return the precision and recall of the sites that each threshold calls in the test region.

    A called site is correct if its summit is within SITE_RADIUS of a peak's summit.
    """
    peak_starts, peak_summits = read_starts_and_summits(dataset_directory / CTCF_TEST_PEAKS_PATH)
    peak_summits = peak_summits[is_in_test_region(peak_starts)]
    command = ["submit", "predict", *model_options, "--region", TEST_REGION]
    results = {}
    for name, options in OPTIONS_BY_THRESHOLD.items():
        run_tfscale(*command, *options, "--out", name, cwd=output_directory)
        _, site_summits = read_starts_and_summits(output_directory / name / SITES_FILE_NAME)
        # [site, peak]
        offsets = site_summits[:, None] - peak_summits
        is_match = (offsets >= -SITE_RADIUS) & (offsets < SITE_RADIUS)
        results[name] = {
            "sites": len(site_summits),
            "precision": is_match.any(axis=1).mean(),
            "recall": is_match.any(axis=0).mean(),
        }
    return results


def read_sequence(fasta_path: Path) -> str:
    """Return the upper-case bases of a FASTA file that has one contig."""
    blocks = (block for _, block in read_fasta_blocks(str(fasta_path)))
    return b"".join(blocks).decode().upper()


def build_snv(sequence: str, position: int) -> Variant:
    """Return a substitution of the base at `position`."""
    ref_base = sequence[position]
    return Variant(position, ref_base, ALT_BASE_BY_REF_BASE.get(ref_base, "G"))


def find_motif_starts(sequence: str, motif: Motif, summits: np.ndarray) -> list[int]:
    """Return the start of each site's best plus-strand match, if it is below MAX_MOTIF_P_VALUE."""
    base_codes = encode_sequence(sequence.encode())
    motif_starts = []
    for summit in summits.tolist():
        site_start = summit - SITE_RADIUS
        windows = sliding_window_view(base_codes[site_start : summit + SITE_RADIUS], motif.width)
        scores = motif.weights[np.arange(motif.width), windows].sum(axis=1)
        if motif.p_values[scores.max()] < MAX_MOTIF_P_VALUE:
            motif_starts.append(site_start + int(scores.argmax()))
    return motif_starts


def build_motif_variants(
    sequence: str, motif: Motif, summits: np.ndarray
) -> dict[str, list[Variant]]:
    """Return SNVs of each motif match's most conserved base, and one-base indels before it."""
    conserved_offset = int(motif.frequencies.max(axis=1).argmax())
    snvs = []
    indels = []
    for motif_start in find_motif_starts(sequence, motif, summits):
        snvs.append(build_snv(sequence, motif_start + conserved_offset))
        position = motif_start - INDEL_DISTANCE
        anchor_base = sequence[position]
        indels.append(Variant(position, ref=sequence[position : position + 2], alt=anchor_base))
        indels.append(Variant(position, ref=anchor_base, alt=anchor_base + "T"))
    return {"in the motif": snvs, f"indels {INDEL_DISTANCE} bases before it": indels}


def score_variants(
    name: str, variants: list[Variant], model_options: list[object], output_directory: Path
) -> tuple[float, np.ndarray]:
    """Run `submit variants`, and return its seconds and the score differences, NaN if unscored."""
    lines = (f"chr22\t{position + 1}\t.\t{ref}\t{alt}\n" for position, ref, alt in variants)
    (output_directory / f"{name}.vcf").write_text("".join(lines))
    command = ["submit", "variants", f"{name}.vcf", *model_options, "--out", name]
    measurement = run_tfscale(*command, cwd=output_directory)
    with open(output_directory / name / "variants.tsv") as table_file:
        rows = csv.DictReader(table_file, delimiter="\t")
        differences = np.array([float(row["difference"] or "nan") for row in rows])
    return measurement.seconds, differences


def measure_variants(
    data_directory: Path, model_options: list[object], output_directory: Path
) -> dict[str, object]:
    """Score variants at the sites that `measure_sites` called, and time random SNVs."""
    sequence = read_sequence(data_directory / "chr22/chr22.fa.gz")
    database = read_motifs(str(data_directory / "motifs/JASPAR2024_CORE_vertebrates.jaspar"))
    motif = find_motif(database, "CTCF", "")
    assert motif
    _, summits = read_starts_and_summits(output_directory / "0.7" / SITES_FILE_NAME)

    results: dict[str, object] = {}
    for name, variants in build_motif_variants(sequence, motif, summits).items():
        seconds, differences = score_variants(name, variants, model_options, output_directory)
        results[name] = {
            "alleles": len(differences),
            "seconds": seconds,
            "lowered": (differences < 0).mean(),
            "median": np.median(differences),
            "median size": np.median(np.abs(differences)),
        }

    rng = np.random.default_rng(0)
    positions = np.sort(rng.integers(RANDOM_SNV_START, TEST_END, RANDOM_SNV_COUNT))
    random_snvs = [build_snv(sequence, position) for position in positions]
    seconds, _ = score_variants("snvs", random_snvs, model_options, output_directory)
    results["snvs_per_second"] = RANDOM_SNV_COUNT / seconds
    return results


def measure_start_up(job_path: Path, output_directory: Path) -> dict[str, object]:
    """Return the seconds of `--help`, and of `check` with an empty workdir."""
    empty_workdir = output_directory / "unused"
    shutil.rmtree(empty_workdir, ignore_errors=True)
    help_seconds = [run_tfscale("--help", cwd=output_directory).seconds for _ in range(5)]
    check_measurement = run_tfscale(
        "check", "-c", job_path, "--workdir", empty_workdir, cwd=output_directory
    )
    return {"help": statistics.median(help_seconds), "first check": check_measurement.seconds}


def main() -> None:
    """Run the benchmark, and print its results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="contains chr22 and motifs")
    parser.add_argument("output_directory", type=Path, help="for the model and the results")
    parser.add_argument("--model", type=Path, help="by default Leopard, trained for two minutes")
    arguments = parser.parse_args()
    data_directory = arguments.data_directory.resolve()
    output_directory = arguments.output_directory.resolve()
    output_directory.mkdir(exist_ok=True)

    job_path = data_directory / "chr22/tfscale.yaml"
    results = measure_start_up(job_path, output_directory)

    model_directory = (arguments.model or output_directory / "model").resolve()
    if not (model_directory / "card.json").exists():
        command = ["submit", "train", "-c", job_path, "--arch", "leopard", "--tf", "CTCF"]
        run_tfscale(*command, "--max-minutes", 2, "--out", model_directory, cwd=output_directory)

    model_options = ["-c", job_path, "--model", model_directory, "--overwrite"]
    model_options += ["--tf", "CTCF", "--cell", TEST_CELL]
    results["sites"] = measure_sites(job_path.parent, model_options, output_directory)
    results["variants"] = measure_variants(data_directory, model_options, output_directory)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
