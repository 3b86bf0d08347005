"""One cell's prepared tracks and labels, which a worker opens for training or validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from tfscale.config.sample_sheet import ACCESSIBILITY, SIGNAL
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.labels import Labels, MultitaskLabels
from tfscale.genome.signal_windows import PAPER_SPLIT_RANGES, SIGNAL_WINDOW_RADIUS, SignalWindows
from tfscale.store.labels import LabelFiles, SignalLabelFiles, read_interval_union
from tfscale.store.tracks import NormalizedTrack, StoredTrack, TrackReader
from tfscale.training.batches import CellData, ReadTracksFunction, SignalCellData

# A signal model's summit counts as correct within this many bases of a narrow peak's summit.
MIN_SITE_RADIUS = 50


@dataclass(frozen=True)
class CellFiles:
    """The paths of one cell's inputs and binding labels.

    Attributes:
        signals: The cell's tracks, by the name of the network's input.
        label_files: For each output of the network; None where that TF was not assayed.
        region: The only bases whose labels are read, in global coordinates.
    """

    signals: dict[str, NormalizedTrack]
    label_files: list[LabelFiles | None]
    region: IntervalSet

    def load_bound_intervals(self, output_index: int) -> IntervalSet:
        """Return the bases of `region` that are positive examples for one output."""
        label_files = self.label_files[output_index]
        if not label_files:
            return IntervalSet.from_ranges()
        return label_files.load_labels(self.region).bound

    def load_cell(self, read_tracks: ReadTracksFunction) -> CellData:
        """Load the labels, and pair them with `read_tracks`, which reads the inputs."""
        tf_labels = [
            files.load_labels(self.region) if files else None for files in self.label_files
        ]
        if len(tf_labels) == 1 and tf_labels[0]:
            labels = tf_labels[0]
        else:
            labels = MultitaskLabels.from_tf_labels(tf_labels)
        return CellData(labels, self._load_top_bins(ACCESSIBILITY), read_tracks)

    def describe_examples(self) -> str | None:
        """Summarize the examples for the log, if that adds to the plan's count of peaks."""
        return None

    def _load_top_bins(self, track_name: str) -> IntervalSet:
        signal = self.signals.get(track_name)
        return signal.track.get_top_bins() if signal else IntervalSet.from_ranges()


@dataclass(frozen=True)
class SignalCellFiles(CellFiles):
    """The paths of one cell's ChIP signal and of its windows.

    Attributes:
        signal_files: The signal track and its stored windows.
        random_split: The split's name and seed, if windows are split at random.
    """

    signal_files: SignalLabelFiles
    random_split: tuple[str, int] | None

    def load_windows(self) -> SignalWindows:
        """Return the windows in `region` that belong to this split."""
        return self.signal_files.load_windows(self.region, self.random_split)

    def load_bound_intervals(self, output_index: int) -> IntervalSet:
        """Return the centers of the windows at peaks."""
        windows = self.load_windows().retained_windows
        return _to_single_bases(windows.centers[windows.is_positive])

    def load_cell(self, read_tracks: ReadTracksFunction) -> SignalCellData:
        """Load the windows and site labels, and pair them with `read_tracks`."""
        windows = self.load_windows().retained_windows
        positive_centers = _to_single_bases(windows.centers[windows.is_positive])
        negative_centers = _to_single_bases(windows.centers[~windows.is_positive])
        scored = self.region - read_interval_union(self.signal_files.label_files.exclusion_paths)
        scored -= self.signal_files.track.get_missing_contigs()
        site_labels = self._load_site_labels(scored)

        use_paper_protocol = self.signal_files.use_paper_protocol
        if use_paper_protocol:
            # Every base outside the paper's fixed windows is masked, whatever is sampled.
            scored &= IntervalSet.from_arrays(
                windows.centers - SIGNAL_WINDOW_RADIUS, windows.centers + SIGNAL_WINDOW_RADIUS + 1
            )
            background = negative_centers
        else:
            background = self._load_top_bins(SIGNAL)

        peak_fraction = 1.0
        if self.random_split:
            start_fraction, end_fraction = PAPER_SPLIT_RANGES[self.random_split[0]]
            peak_fraction = end_fraction - start_fraction
        return SignalCellData(
            Labels(positive_centers, scored),
            background,
            read_tracks,
            negative_centers,
            smooths_peaks=use_paper_protocol,
            site_labels=site_labels,
            peak_fraction=peak_fraction,
        )

    def describe_examples(self) -> str:
        """Count the windows that were retained and dropped."""
        return str(self.load_windows().window_counts)

    def _load_site_labels(self, usable_region: IntervalSet) -> Labels:
        """Label whole peaks. With a random split, the other splits' peaks are masked."""
        summits = self.signal_files.label_files.read_summits()
        peaks = read_interval_union(self.signal_files.label_files.peak_paths)
        peaks |= IntervalSet.from_arrays(summits - MIN_SITE_RADIUS, summits + MIN_SITE_RADIUS)
        if not self.random_split:
            return Labels(peaks & usable_region, usable_region)
        windows = self.load_windows()
        indices = peaks.starts.searchsorted(windows.peak_centers[windows.is_positive], "right") - 1
        split_peaks = IntervalSet.from_arrays(peaks.starts[indices], peaks.ends[indices])
        return Labels.from_peaks(split_peaks, peaks, usable_region)


def open_cells(
    cells: Sequence[CellFiles],
    shared_tracks: Mapping[str, StoredTrack],
    cached_chunk_count: int,
    local_cache_directory: str | None = None,
) -> list[CellData]:
    """Load the labels of `cells`, and open readers for their tracks.

    Args:
        cells: The cells.
        shared_tracks: The inputs that are the same in every cell, such as the sequence.
        cached_chunk_count: The size of the cache of decoded chunks that all readers share.
        local_cache_directory: Where shards on S3 are copied when they are first read.
    """
    load_chunk = lru_cache(cached_chunk_count)(TrackReader.read_chunk)

    def open_readers(tracks: Mapping[str, StoredTrack | NormalizedTrack]) -> dict[str, TrackReader]:
        return {
            name: track.create_reader().set_local_cache(local_cache_directory)
            for name, track in tracks.items()
        }

    def read_tracks(readers: dict[str, TrackReader], start: int, end: int) -> dict[str, np.ndarray]:
        return {name: reader.read(start, end, load_chunk) for name, reader in readers.items()}

    shared_readers = open_readers(shared_tracks)
    return [
        cell.load_cell(partial(read_tracks, shared_readers | open_readers(cell.signals)))
        for cell in cells
    ]


def _to_single_bases(positions: np.ndarray) -> IntervalSet:
    return IntervalSet.from_arrays(positions, positions + 1)
