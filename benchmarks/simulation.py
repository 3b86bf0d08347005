"""Simulated datasets of any size: one block like `tfscale demo`'s, repeated along the genome."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pysam

from tfscale.formats.bigwig_writer import TrackSegment, encode_bigwig_fragment, write_bigwig
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.sequence import decode_sequence
from tfscale.genome.simulation import SIMULATED_MOTIFS, simulate_contig

MAX_BLOCK_LENGTH = 5_000_000
JOB_FILE_TEXT = "genome: genome.fa\nsamples: samples.csv\nlabels: {width: 40}\n"
# A TF binds this fraction of its motif's open sites, so that TFs with the same motif differ.
BOUND_FRACTION = 0.9
SIGNAL_RADIUS = 50

READ_LENGTH = 50
MIN_FRAGMENT_LENGTH = 60
MAX_FRAGMENT_LENGTH = 500
BARCODE_COUNT = 10_000
BARCODE_LENGTH = 16


class GenomeSegment(NamedTuple):
    """A range of a contig that is a copy of a range of the block.

    Attributes:
        contig_id: The contig's index in the genome.
        contig: The contig's name.
        start: The 0-based position of the segment on the contig.
        block_slice: The range of the block.
    """

    contig_id: int
    contig: str
    start: int
    block_slice: slice


class SimulatedDataset:
    """A dataset whose cells are named c0, c1 and so on, and whose TFs TF0, TF1 and so on."""

    def __init__(
        self, contig_sizes: Mapping[str, int], cell_count: int = 1, tf_count: int = 1
    ) -> None:
        self.contig_sizes = dict(contig_sizes)
        self.cells = [f"c{index}" for index in range(cell_count)]
        self.tfs = [f"TF{index}" for index in range(tf_count)]
        self.rng = np.random.default_rng([len(contig_sizes), cell_count, tf_count])
        self.block_length = min(sum(contig_sizes.values()), MAX_BLOCK_LENGTH)
        self.block = simulate_contig(self.block_length, dict.fromkeys(self.cells, 1.0), self.rng)

    def write_inputs(self, directory: Path, include_signal: bool = False) -> None:
        """Write a job file and its inputs, with `include_signal` a ChIP track for each TF too."""
        directory.mkdir(parents=True, exist_ok=True)
        self._write_fasta(directory / "genome.fa")
        rows = ["cell,kind,tf,path"]
        for cell in self.cells:
            self.write_track(directory / f"{cell}.bw", self.block.coverage[cell])
            rows.append(f"{cell},accessibility,,{cell}.bw")
            for tf_index, tf in enumerate(self.tfs):
                summits = self._sample_summits(tf_index, cell)
                peaks_name = f"{tf}.{cell}.bed"
                self._write_peaks(directory / peaks_name, summits)
                rows.append(f"{cell},peaks,{tf},{peaks_name}")
                if include_signal:
                    signal_name = f"{tf}.{cell}.signal.bw"
                    self.write_track(directory / signal_name, self._compute_signal(summits))
                    rows.append(f"{cell},signal,{tf},{signal_name}")
        (directory / "samples.csv").write_text("\n".join(rows) + "\n")
        (directory / "tfscale.yaml").write_text(JOB_FILE_TEXT)

    def write_track(
        self, path: Path, block_values: np.ndarray, quantization_steps: int | None = None
    ) -> None:
        """Write a bigWig that repeats `block_values` [position] along the genome.

        With `quantization_steps`, the values are rounded to multiples of its reciprocal.
        """
        track_segments = (
            TrackSegment(segment.contig_id, segment.start, block_values[segment.block_slice])
            for segment in self._iter_segments()
        )
        fragments = (
            encode_bigwig_fragment([segment], quantization_steps) for segment in track_segments
        )
        with open(path, "wb") as bigwig_file:
            write_bigwig(bigwig_file, self.contig_sizes, fragments)

    def write_snvs(self, path: Path, snv_count: int) -> None:
        """Write a VCF file of random SNVs in the first block of the first contig."""
        segment = next(self._iter_segments())
        sequence = decode_sequence(self.block.sequence[segment.block_slice]).decode()
        positions = np.sort(self.rng.choice(len(sequence), snv_count, replace=False))
        with open(path, "w") as vcf_file:
            for position in positions.tolist():
                ref_base = sequence[position]
                alt_base = "C" if ref_base == "A" else "A"
                vcf_file.write(f"{segment.contig}\t{position + 1}\t.\t{ref_base}\t{alt_base}\n")

    def write_reads(self, directory: Path, row_count: int) -> list[str]:
        """Write about `row_count` rows on the first contig, in each text format of reads.

        Returns:
            The names of the files.
        """
        contig, contig_size = next(iter(self.contig_sizes.items()))
        rng = self.rng
        starts = np.sort(rng.integers(0, contig_size - MAX_FRAGMENT_LENGTH, row_count))
        ends = starts + rng.integers(MIN_FRAGMENT_LENGTH, MAX_FRAGMENT_LENGTH, row_count)
        barcodes = pa.array(self._generate_barcode() for _ in range(BARCODE_COUNT))
        bin_values = rng.poisson(3, row_count)
        strands = rng.choice(["+", "-"], row_count)

        contigs = pa.repeat(contig, row_count)
        read_names = pa.repeat("N", row_count)
        ones = pa.repeat(1, row_count)
        bin_edges = np.arange(row_count + 1) * (contig_size // row_count)
        row_barcodes = barcodes.take(starts % BARCODE_COUNT)
        columns_by_file_name = {
            "coverage.bedGraph.gz": [contigs, bin_edges[:-1], bin_edges[1:], bin_values],
            "fragments.tsv.gz": [contigs, starts, ends, row_barcodes, ones],
            "reads.tagAlign.gz": [contigs, starts, starts + READ_LENGTH, read_names, ones, strands],
        }
        for file_name, columns in columns_by_file_name.items():
            _write_bgzip_table(directory / file_name, columns)
        return list(columns_by_file_name)

    def _iter_segments(self) -> Iterator[GenomeSegment]:
        """Yield the segments of the genome in order. The block continues across contigs."""
        block_start = 0
        for contig_id, (contig, contig_size) in enumerate(self.contig_sizes.items()):
            start = 0
            while start < contig_size:
                length = min(contig_size - start, self.block_length - block_start)
                block_end = block_start + length
                yield GenomeSegment(contig_id, contig, start, slice(block_start, block_end))
                start += length
                block_start = block_end % self.block_length

    def _write_fasta(self, path: Path) -> None:
        with open(path, "wb") as fasta_file:
            for segment in self._iter_segments():
                if segment.start == 0:
                    fasta_file.write(f">{segment.contig}\n".encode())
                fasta_file.write(decode_sequence(self.block.sequence[segment.block_slice]) + b"\n")

    def _sample_summits(self, tf_index: int, cell: str) -> np.ndarray:
        """Return the positions in the block at which a TF is bound. TFs cycle through motifs."""
        motif_name = list(SIMULATED_MOTIFS)[tf_index % len(SIMULATED_MOTIFS)]
        summits = self.block.summits[motif_name, cell]
        return summits[self.rng.random(len(summits)) < BOUND_FRACTION]

    def _compute_signal(self, summits: np.ndarray) -> np.ndarray:
        """Return the block's ChIP signal, which has a triangular peak at each of `summits`."""
        intervals = IntervalSet.from_arrays(summits - SIGNAL_RADIUS, summits + SIGNAL_RADIUS)
        kernel = np.full(2 * SIGNAL_RADIUS, 0.2, np.float32)
        return np.convolve(intervals.to_mask(0, self.block_length), kernel, "same")

    def _write_peaks(self, path: Path, block_summits: np.ndarray) -> None:
        with open(path, "w") as bed_file:
            for _, contig, start, block_slice in self._iter_segments():
                start_index = block_summits.searchsorted(block_slice.start)
                end_index = block_summits.searchsorted(block_slice.stop)
                summits = block_summits[start_index:end_index] - block_slice.start + start
                bed_file.writelines(f"{contig}\t{summit}\t{summit + 1}\n" for summit in summits)

    def _generate_barcode(self) -> str:
        return "".join(self.rng.choice(list("ACGT"), BARCODE_LENGTH)) + "-1"


def _write_bgzip_table(path: Path, columns: list[pa.Array | np.ndarray]) -> None:
    """Write `columns` as tab-separated text with no header, compressed with bgzip."""
    table = pa.table(columns, names=[str(index) for index in range(len(columns))])
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    uncompressed_path = path.with_suffix("")
    pyarrow.csv.write_csv(table, uncompressed_path, options)
    pysam.tabix_compress(str(uncompressed_path), str(path), force=True)
    uncompressed_path.unlink()
