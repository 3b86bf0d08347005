"""`explain` and the API's `predict` on one locus of a simulated, indexed hg38.

The model is the tests' stored atlas, so nothing is trained. It predicts only its own short contigs,
so the first of those precedes the simulated chromosomes, and the others follow them.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
from measure import run_tfscale
from simulation import SimulatedDataset

from tfscale import api
from tfscale.genome.reference_assemblies import CHROMOSOME_LENGTHS_BY_ASSEMBLY
from tfscale.genome.sequence import decode_sequence

LINE_LENGTH = 60
MODEL_DIRECTORY = Path(__file__).resolve().parents[1] / "tests/golden/v1/models/atlas"
LOCI = ("chrA:10001-12000", "chrC:10001-12000")


def write_indexed_fasta(path: Path, contig_sizes: Mapping[str, int], codes: np.ndarray) -> None:
    """Write a FASTA file, each of whose contigs repeats the base `codes`, and its .fai index."""
    bases = decode_sequence(codes)
    line_starts = range(0, len(bases) - LINE_LENGTH + 1, LINE_LENGTH)
    block = b"".join(bases[start : start + LINE_LENGTH] + b"\n" for start in line_starts)
    with open(path, "wb") as fasta_file, open(f"{path}.fai", "w") as index_file:
        for name, size in contig_sizes.items():
            fasta_file.write(f">{name}\n".encode())
            fields = (name, size, fasta_file.tell(), LINE_LENGTH, LINE_LENGTH + 1)
            print(*fields, sep="\t", file=index_file)
            byte_count = size + (size - 1) // LINE_LENGTH
            for offset in range(0, byte_count, len(block)):
                fasta_file.write(block[: byte_count - offset])
            fasta_file.write(b"\n")


def write_inputs(
    directory: Path, model_sizes: Mapping[str, int], size_divisor: int, is_sparse: bool
) -> int:
    """Write genome.fa and cell.bw, and return the number of bases in the genome."""
    contig_sizes = {"chrA": model_sizes["chrA"]}
    for name, size in CHROMOSOME_LENGTHS_BY_ASSEMBLY["hg38"].items():
        contig_sizes[f"chr{name.upper()}"] = size // size_divisor
    contig_sizes.update(model_sizes)
    track_sizes = contig_sizes
    if is_sparse:
        track_sizes = {"chr22": contig_sizes["chr22"], **model_sizes}
    dataset = SimulatedDataset(track_sizes)
    write_indexed_fasta(directory / "genome.fa", contig_sizes, dataset.block.sequence)
    dataset.write_track(directory / "cell.bw", dataset.block.coverage["c0"])
    return sum(contig_sizes.values())


def count_shards(workdir: Path) -> dict[str, int]:
    """Return the number of stored shards of the genome and of the accessibility."""
    return {
        f"{prefix}_shards": len(list(workdir.glob(f"prepared/{prefix}-*/0*.arrow")))
        for prefix in ("genome", "coverage")
    }


def measure_explain(directory: Path, model: api.Model) -> dict[str, object]:
    """Run `tfscale explain` on each of LOCI, starting from an empty workdir."""
    workdir = directory / "explain-work"
    options = ["--genome", "genome.fa", "--accessibility", "cell=cell.bw", "--workdir", workdir]
    options += ["--model", model.path, "--tf", model.tfs[0]]
    results: dict[str, object] = {}
    for locus in LOCI:
        measurement = run_tfscale("explain", locus, *options, cwd=directory)
        results[locus] = asdict(measurement) | count_shards(workdir)
    return results


def measure_api(directory: Path, model: api.Model) -> dict[str, object]:
    """Call `Model.predict` on each of LOCI, starting from an empty workdir."""
    workdir = directory / "api-work"
    accessibility = {"cell": directory / "cell.bw"}
    project = api.Project(
        genome=directory / "genome.fa", accessibility=accessibility, workdir=workdir
    )
    results: dict[str, object] = {}
    for locus in LOCI:
        start_time = time.perf_counter()
        model.predict(project, locus)
        results[locus] = {"seconds": time.perf_counter() - start_time} | count_shards(workdir)
    return results


def main() -> None:
    """Run the benchmark, and print its results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divides each chromosome's length")
    parser.add_argument(
        "--sparse", action="store_true", help="omit all chromosomes but chr22 from the bigWig"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        model = api.load_model(MODEL_DIRECTORY)
        base_count = write_inputs(directory, model.card.genome, arguments.shrink, arguments.sparse)
        results = {
            "bases": base_count,
            "explain": measure_explain(directory, model),
            "api_predict": measure_api(directory, model),
        }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
