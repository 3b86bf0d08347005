"""Coverage tracks: the sum of replicates, each a bigWig, a bedGraph or a file of reads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tfscale import filesystem
from tfscale.config.job_config import ReadFilterConfig
from tfscale.config.sample_sheet import Sample
from tfscale.dataset.bigwig_input import is_bigwig_sample
from tfscale.dataset.streamed_input import StreamedInput, build_no_barcodes_error
from tfscale.errors import InputError
from tfscale.formats import bigwig_reader
from tfscale.formats.bigwig_contigs import inspect_bigwig
from tfscale.formats.interval_table_layout import IntervalTableFormat
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet
from tfscale.progress import Progress
from tfscale.store.interval_store import ShardedIntervalStore
from tfscale.store.tracks import StoredTrack
from tfscale.store.workdir import Workdir


@dataclass(frozen=True)
class Replicate:
    """One file's contribution to a coverage track.

    Attributes:
        input_file: The user's file.
        streamed_input: How the file is read; None for a bigWig, which is read by region.
        cluster: For a fragments file with barcodes, the cluster whose fragments count.
        bigwig_summary: For a bigWig, how its chromosomes match the genome's.
    """

    input_file: filesystem.InputFile
    streamed_input: StreamedInput | None = None
    cluster: str = ""
    bigwig_summary: str = ""

    @classmethod
    def from_sample(
        cls, sample: Sample, read_filters: ReadFilterConfig, assembly: Assembly, workdir: Workdir
    ) -> Replicate:
        """Detect the format of the sample's file, and validate its header against `assembly`."""
        if not is_bigwig_sample(sample):
            streamed_input = StreamedInput.from_sample(sample, read_filters, assembly, workdir)
            return cls(streamed_input.input_files[0], streamed_input, sample.cluster)
        if sample.barcodes:
            raise build_no_barcodes_error(sample.path)
        input_file = filesystem.InputFile.from_path(sample.path)
        return cls(input_file, bigwig_summary=inspect_bigwig(sample.path, assembly))

    @property
    def path(self) -> str:
        """The path of the user's file."""
        return self.input_file.path

    @property
    def fingerprint(self) -> object:
        """A JSON-serializable value that changes whenever the coverage would."""
        if self.streamed_input:
            return [self.streamed_input.interval_store.directory, self.cluster]
        return self.input_file.fingerprint

    def read_shard(self, assembly: Assembly, track: StoredTrack, shard_index: int) -> np.ndarray:
        """Return the coverage of each base in one shard of `track`."""
        start, end = track.get_shard_bounds(shard_index)
        if not self.streamed_input:
            values = bigwig_reader.read_bigwig_coverage(self.path, assembly, start, end)
            self.input_file.require_unchanged()
            return values
        interval_store = self.streamed_input.interval_store
        if self.streamed_input.table_format == IntervalTableFormat.BEDGRAPH:
            values = interval_store.read_bedgraph_values(shard_index, self.path)
        else:
            values = interval_store.compute_depth(self.cluster, shard_index)
        return values[: end - start]


@dataclass(frozen=True)
class Coverage:
    """The sum of some replicates, and the workdir's track that stores it once it is prepared."""

    replicates: tuple[Replicate, ...]
    assembly: Assembly
    track: StoredTrack

    @classmethod
    def from_replicates(
        cls, replicates: Iterable[Replicate], assembly: Assembly, workdir: Workdir
    ) -> Coverage:
        """Name the track after the contents of `replicates`. Nothing is written."""
        replicates = tuple(replicates)
        fingerprints = [replicate.fingerprint for replicate in replicates]
        directory = workdir.get_prepared_path("coverage", assembly.input_cache_key, fingerprints)
        return cls(replicates, assembly, StoredTrack(directory, assembly.length))

    @property
    def is_from_reads(self) -> bool:
        """Whether every replicate is a file of reads or fragments, and not of coverage values."""
        return all(
            replicate.streamed_input
            and replicate.streamed_input.table_format != IntervalTableFormat.BEDGRAPH
            for replicate in self.replicates
        )

    @property
    def counts_cut_sites(self) -> bool:
        """Whether every replicate counts only the 5' ends of its reads."""
        return all(
            replicate.streamed_input and replicate.streamed_input.counting_config.five_prime_ends
            for replicate in self.replicates
        )

    @property
    def source_description(self) -> str:
        """The replicates' files and clusters, for messages."""
        descriptions = []
        for replicate in self.replicates:
            suffix = f" (cluster {replicate.cluster})" if replicate.cluster else ""
            descriptions.append(replicate.path + suffix)
        return " + ".join(descriptions)

    def require_fragments(
        self, get_nonempty_groups: Callable[[ShardedIntervalStore], set[str]]
    ) -> None:
        """Raise InputError if this is a cluster that has no fragment in any replicate."""
        for replicate in self.replicates:
            if not (replicate.streamed_input and replicate.cluster):
                return
            if replicate.cluster in get_nonempty_groups(replicate.streamed_input.interval_store):
                return
        last_replicate = self.replicates[-1]
        reason = f"no fragment has a barcode of the cluster {last_replicate.cluster!r}"
        hint = "Remove the cluster from the barcode table, or select others with --cell."
        raise InputError(last_replicate.path, reason, hint)

    def log_bigwigs(self, progress: Progress) -> None:
        """Report how each replicate that is a bigWig is read."""
        for replicate in self.replicates:
            if replicate.bigwig_summary:
                progress.log_input(replicate.path, replicate.bigwig_summary)

    def list_covered_shards(self) -> Sequence[int]:
        """Return the ascending indices of the shards that may have a nonzero value."""
        if any(replicate.streamed_input for replicate in self.replicates):
            return self.track.shard_indices
        assembly = self.assembly
        extents = []
        for replicate in self.replicates:
            extents += bigwig_reader.read_bigwig_extents(replicate.path, assembly, assembly.names)
        regions = IntervalSet.from_ranges(*map(assembly.to_global_coordinates, extents))
        return self.track.list_overlapping_shards(regions)

    def compute_shard(self, shard_index: int) -> np.ndarray:
        """Return the sum of the replicates over one shard, as float32."""
        start, end = self.track.get_shard_bounds(shard_index)
        total = np.zeros(end - start, np.float32)
        for replicate in self.replicates:
            total += replicate.read_shard(self.assembly, self.track, shard_index)
        return total
