"""Prepared peak files, and the binding labels and signal windows that are derived from them.

`LabelFiles.load_labels` is where peaks become labels. All positions are global coordinates.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np

from tfscale.genome.bins import BinGrid
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.labels import Labels
from tfscale.genome.peaks import Peaks
from tfscale.genome.signal_windows import SIGNAL_WINDOW_RADIUS, SignalWindows, select_signal_windows
from tfscale.store.records import read_record, write_record
from tfscale.store.tracks import StoredTrack, TrackReader

# The capacity of a LabelCache, in whole-genome label tracks.
MAX_CACHED_GENOME_TRACKS = 256


@dataclass(frozen=True)
class LabelFiles:
    """The prepared files that define the labels of one TF in one cell.

    Attributes:
        peak_paths: A peak record for each replicate. `labels.width` and `labels.motif_p_value`
            were applied when the records were prepared.
        relaxed_peak_paths: The peak records of the relaxed peaks.
        exclusion_paths: The records of unknown and blacklisted bases.
        bin_size: Each base takes the label of the bin of this size that is centered on it.
    """

    peak_paths: tuple[str, ...]
    relaxed_peak_paths: tuple[str, ...]
    exclusion_paths: tuple[str, ...]
    bin_size: int = 1

    def load_labels(self, region: IntervalSet) -> Labels:
        """Convert the peaks to a label for each base. The first rule that matches applies.

        1. Masked, if the base is outside `region` or its bin overlaps an excluded base.
        2. Bound, if a peak of any replicate covers half of its bin, or its bin covers half of
           such a peak. With a `bin_size` of 1, this means that the base is in a peak.
        3. Masked, if its bin is ambiguous (see `_find_ambiguous_centers`).
        4. Unbound.
        """
        bins = BinGrid(self.bin_size)
        excluded = bins.get_overlapping_centers(read_interval_union(self.exclusion_paths))
        replicates = [read_peak_record(path) for path in self.peak_paths]
        bound = IntervalSet.union(peaks.get_bound_bin_centers(bins) for peaks in replicates)
        ambiguous = self._find_ambiguous_centers(replicates, bins)
        return Labels.from_peaks(bound, ambiguous, region - excluded)

    def _find_ambiguous_centers(self, replicates: Sequence[Peaks], bins: BinGrid) -> IntervalSet:
        """Return the centers of the bins that cannot be labeled unbound."""
        # No replicate has data for the bin.
        uncovered = (
            peaks.get_overlapping_bin_centers(peaks.uncovered, bins) for peaks in replicates
        )
        ambiguous = [reduce(operator.and_, uncovered)]
        # A replicate marks the bin as ambiguous, such as with -1 or DREAM's "A".
        for peaks in replicates:
            ambiguous.append(peaks.get_overlapping_bin_centers(peaks.ambiguous, bins))
        # The bin overlaps a relaxed peak.
        for path in self.relaxed_peak_paths:
            peaks = read_peak_record(path)
            ambiguous.append(peaks.get_overlapping_bin_centers(peaks.intervals, bins))
        return IntervalSet.union(ambiguous)

    def read_summits(self) -> np.ndarray:
        """Return the sorted, distinct summit positions of all replicates."""
        summits = [read_peak_record(path).summits for path in self.peak_paths]
        return np.unique(np.concatenate(summits))


def write_peak_record(path: str, peaks: Peaks) -> None:
    """Write `peaks` to `path`, in a record that `read_interval_union` can also read."""
    write_record(
        path,
        starts=np.asarray(peaks.starts, np.int64),
        ends=np.asarray(peaks.ends, np.int64),
        summits=np.asarray(peaks.summits, np.int64),
        edges=peaks.intervals.boundaries,
        ambiguous=peaks.ambiguous.boundaries,
        uncovered=peaks.uncovered.boundaries,
        is_dream_binned=np.array([peaks.is_dream_binned], np.int8),
        unknown_contig_count=np.array([peaks.unknown_contig_count]),
        clipped_count=np.array([peaks.clipped_count]),
        summary=np.frombuffer(peaks.summary.encode(), np.uint8),
    )


def read_peak_record(path: str) -> Peaks:
    """Read the peaks that `write_peak_record` wrote to `path`."""
    record = read_record(path)
    return Peaks(
        starts=record["starts"],
        ends=record["ends"],
        summits=record["summits"],
        ambiguous=IntervalSet(record["ambiguous"]),
        uncovered=IntervalSet(record["uncovered"]),
        is_dream_binned=bool(record["is_dream_binned"].item()),
        unknown_contig_count=record["unknown_contig_count"].item(),
        clipped_count=record["clipped_count"].item(),
        summary=record["summary"].tobytes().decode(),
    )


def read_interval_union(paths: Iterable[str]) -> IntervalSet:
    """Return the union of the intervals in the `edges` column of each record in `paths`."""
    return IntervalSet.union(IntervalSet(read_record(path)["edges"]) for path in paths)


class LabelWindow:
    """The labels and summits of one TF and cell in the half-open range [start, end)."""

    def __init__(self, label_files: LabelFiles, contigs: IntervalSet, start: int, end: int) -> None:
        self.label_files = label_files
        self.start = start
        self.end = end
        self.labels = label_files.load_labels(contigs.clip(start, end))

    @cached_property
    def summits(self) -> np.ndarray:
        """The sorted summit positions within the window."""
        summits = self.label_files.read_summits()
        return summits[(summits >= self.start) & (summits < self.end)]


class LabelCache:
    """A cache of one `LabelWindow` per track, for a worker that advances along the genome.

    The window length is inversely proportional to `track_count`, which bounds the memory use.
    """

    def __init__(self, contigs: IntervalSet, track_count: int) -> None:
        self.contigs = contigs
        self.cached_windows: dict[LabelFiles, LabelWindow] = {}
        capacity = int(contigs.boundaries[-1]) * MAX_CACHED_GENOME_TRACKS
        self.window_length = max(capacity // max(track_count, 1), 1)

    def __call__(self, label_files: LabelFiles, start: int, end: int) -> LabelWindow:
        """Return a window of `label_files` that contains [start, end), loading it if necessary."""
        window = self.cached_windows.get(label_files)
        if window is None or start < window.start or end > window.end:
            padding = self.window_length // 2
            window = LabelWindow(label_files, self.contigs, start - padding, end + padding)
            self.cached_windows[label_files] = window
        return window


def read_signal_windows(track: StoredTrack, centers: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the values of `track` in the window at each center. Sorted `centers` are fastest."""
    reader = track.create_reader()
    load_chunk = lru_cache(2)(TrackReader.read_chunk)
    for center in centers.tolist():
        start = center - SIGNAL_WINDOW_RADIUS
        end = center + SIGNAL_WINDOW_RADIUS + 1
        yield reader.read(start, end, load_chunk)


@dataclass(frozen=True)
class SignalLabelFiles:
    """The prepared files that define the signal windows of one TF in one cell.

    Attributes:
        windows_path: The record that `write_windows` writes.
        track: The TF's ChIP-seq signal.
        label_files: The peaks, at which the windows are placed, and the excluded bases.
        use_paper_protocol: Whether to shift and filter the windows as the GNet paper does.
    """

    windows_path: str
    track: StoredTrack
    label_files: LabelFiles
    use_paper_protocol: bool

    def write_windows(self, contigs: IntervalSet) -> None:
        """Select the windows on `contigs`, and write them to `windows_path`."""
        windows = select_signal_windows(
            peaks=read_interval_union(self.label_files.peak_paths),
            contigs=contigs,
            excluded=read_interval_union(self.label_files.exclusion_paths),
            missing_contigs=self.track.get_missing_contigs(),
            read_window_maxima=self._read_window_maxima if self.use_paper_protocol else None,
        )
        write_record(
            self.windows_path,
            centers=windows.centers,
            peak_centers=windows.peak_centers,
            keys=windows.keys,
            is_positive=windows.is_positive.view(np.int8),
            status=windows.status,
        )

    def _read_window_maxima(self, centers: np.ndarray) -> np.ndarray:
        return np.array([window.max() for window in read_signal_windows(self.track, centers)])

    def load_windows(
        self, region: IntervalSet, random_split: tuple[str, int] | None = None
    ) -> SignalWindows:
        """Read the windows of the peaks in `region`.

        Args:
            region: The intervals that contain the peaks' centers.
            random_split: A split name and a seed, to select only that split's windows.
        """
        record = read_record(self.windows_path)
        windows = SignalWindows(
            centers=record["centers"],
            peak_centers=record["peak_centers"],
            keys=record["keys"],
            is_positive=record["is_positive"].view(bool),
            status=record["status"],
        )
        windows = windows.select_region(region)
        if random_split:
            return windows.select_random_split(*random_split)
        return windows
