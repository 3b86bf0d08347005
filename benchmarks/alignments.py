"""Measures how many pairs a second `submit coverage` counts in a sorted, indexed BAM file.

    python benchmarks/alignments.py DIRECTORY [--pairs 10000000] [--checkout OTHER_CHECKOUT]

The BAM file is simulated once, and is stored in DIRECTORY. The same command is also timed on a file
of a few pairs. That time, which is start-up and writing the bigWig, is subtracted.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pysam

CONTIG_SIZES = {"chr1": 12_000_000, "chr2": 8_000_000}
READ_LENGTH = 50
MAX_FRAGMENT_LENGTH = 800
PAIRS_PER_CHUNK = 100_000
BASELINE_PAIR_COUNT = 1000
# Illumina's binned base qualities, in about their usual proportions.
QUALITY_SYMBOLS = b"F" * 46 + b":::,"
# Each CIGAR string aligns to READ_LENGTH bases of the reference, or to 6 fewer if it is clipped.
CIGAR_PROBABILITIES = {"50M": 0.95, "6S44M": 0.03, "25M1I12M1D12M": 0.02}


def write_genome(path: Path) -> dict[str, str]:
    """Write a random genome, and return the sequence of each contig."""
    rng = np.random.default_rng(0)
    alphabet = np.frombuffer(b"ACGT", np.uint8)
    sequences = {
        contig: rng.choice(alphabet, size).tobytes().decode()
        for contig, size in CONTIG_SIZES.items()
    }
    path.write_text("".join(f">{contig}\n{bases}\n" for contig, bases in sequences.items()))
    return sequences


def format_pairs(contig: str, sequence: str, first_index: int, pair_count: int) -> list[str]:
    """Return the SAM lines of random pairs with the names, flags and tags that Bowtie 2 writes."""
    rng = np.random.default_rng(first_index)
    starts = rng.integers(len(sequence) - MAX_FRAGMENT_LENGTH, size=pair_count)
    lengths = (READ_LENGTH + rng.gamma(1.5, 90, pair_count)).clip(max=MAX_FRAGMENT_LENGTH)
    mapping_qualities = rng.choice([42, 1], pair_count, p=[0.95, 0.05])
    cigars = rng.choice(list(CIGAR_PROBABILITIES), pair_count, p=[*CIGAR_PROBABILITIES.values()])
    quality_symbols = np.frombuffer(QUALITY_SYMBOLS, np.uint8)
    qualities = rng.choice(quality_symbols, (pair_count, 2, READ_LENGTH))
    columns = (starts, starts + lengths.astype(int), mapping_qualities, cigars)
    lines = []
    rows = zip(*(column.tolist() for column in columns), strict=True)
    for row_index, (start, end, mapping_quality, cigar) in enumerate(rows):
        tile, position = divmod(first_index + row_index, 1 << 20)
        name = f"A00887:312:HVKJ2DSXY:1:{1101 + tile}:{position % 32749}:{position // 29}"
        forward_flag, reverse_flag = (99, 147) if row_index % 2 else (163, 83)
        reverse_start = end - READ_LENGTH
        mates = [
            (forward_flag, start, cigar, reverse_start, end - start),
            (reverse_flag, reverse_start, "50M", start, start - end),
        ]
        for mate_index, (flag, read_start, read_cigar, mate_start, length) in enumerate(mates):
            lines.append(
                f"{name}\t{flag}\t{contig}\t{read_start + 1}\t{mapping_quality}\t{read_cigar}\t=\t"
                f"{mate_start + 1}\t{length}\t{sequence[read_start : read_start + READ_LENGTH]}\t"
                f"{qualities[row_index, mate_index].tobytes().decode()}\t"
                "AS:i:0\tXN:i:0\tXM:i:0\tNM:i:0\tMD:Z:50\tYS:i:0\tYT:Z:CP\n"
            )
    return lines


def write_sorted_bam(path: Path, sequences: dict[str, str], pair_count: int) -> None:
    """Write and index a coordinate-sorted BAM file of `pair_count` pairs."""
    sam_path = path.with_suffix(".sam")
    contigs = list(sequences)
    with open(sam_path, "w") as sam_file:
        sam_file.writelines(f"@SQ\tSN:{name}\tLN:{size}\n" for name, size in CONTIG_SIZES.items())
        for chunk_index, first_index in enumerate(range(0, pair_count, PAIRS_PER_CHUNK)):
            contig = contigs[chunk_index % len(contigs)]
            chunk_size = min(PAIRS_PER_CHUNK, pair_count - first_index)
            sam_file.writelines(format_pairs(contig, sequences[contig], first_index, chunk_size))
    pysam.sort("-@", "2", "-o", str(path), str(sam_path))
    pysam.index(str(path))
    sam_path.unlink()


def time_coverage(bam_path: Path, checkout: Path) -> np.ndarray:
    """Run `submit coverage` with an empty workdir, and return its wall-clock and CPU seconds."""
    run_directory = bam_path.parent / "run"
    shutil.rmtree(run_directory, ignore_errors=True)
    options = [
        f"--genome={bam_path.parent / 'genome.fa'}",
        f"--accessibility=x={bam_path}",
        "--assay=ATAC",
        f"--workdir={run_directory / 'work'}",
        f"--out={run_directory / 'coverage'}",
    ]
    start_times = np.array([time.perf_counter(), get_child_cpu_seconds()])
    # `python -m` imports the package from the working directory.
    command = [sys.executable, "-m", "tfscale", "submit", "coverage", *options]
    subprocess.run(command, cwd=checkout, check=True, stdout=sys.stderr)
    return np.array([time.perf_counter(), get_child_cpu_seconds()]) - start_times


def get_child_cpu_seconds() -> float:
    """Return the user and system time of the child processes that have exited."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    """Simulate any missing input, and print the times and the rates."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--pairs", type=int, default=10_000_000)
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parent.parent)
    arguments = parser.parse_args()
    directory = arguments.directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)

    sequences = write_genome(directory / "genome.fa")
    times = []
    for pair_count in (BASELINE_PAIR_COUNT, arguments.pairs):
        bam_path = directory / f"{pair_count}.bam"
        if not bam_path.with_suffix(".bam.bai").exists():
            write_sorted_bam(bam_path, sequences, pair_count)
        times.append(time_coverage(bam_path, arguments.checkout))

    baseline_times, total_times = times
    for label, baseline, total in zip(("wall", "CPU"), baseline_times, total_times, strict=True):
        rate = arguments.pairs / (total - baseline)
        print(
            f"{label}: {total:.2f} s, of which {baseline:.2f} s is the baseline; "
            f"{rate / 1e6:.2f} million pairs a second"
        )


if __name__ == "__main__":
    main()
