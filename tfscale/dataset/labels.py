"""Reads a dataset's peak files and stores them in the workdir, as the sources of labels.

`store.labels.LabelFiles.load_labels` turns the stored peaks into per-base labels.
"""

from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache, partial

import numpy as np

from tfscale import filesystem
from tfscale.config.job_config import LabelConfig
from tfscale.config.sample_sheet import PEAKS, RELAXED_PEAKS
from tfscale.dataset.dataset import Dataset
from tfscale.dataset.genome import write_sequence_shards
from tfscale.errors import EmptyFileError, InputError, format_list
from tfscale.formats.bed import read_bed
from tfscale.formats.peaks import read_peaks
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.motif import Motif
from tfscale.genome.peaks import Peaks
from tfscale.progress import Progress
from tfscale.store.labels import LabelFiles, SignalLabelFiles, read_peak_record, write_peak_record
from tfscale.store.tracks import StoredTrack, TrackReader
from tfscale.store.workdir import guard_cache

SCAN_BATCH_BASES = 1 << 18


class LabelStore:
    """The workdir's cache of a dataset's peak files and blacklist.

    These files are small, so each is parsed and stored when it is first requested. A bad file is
    therefore reported while a job is planned, before Ray starts.
    """

    def __init__(self, dataset: Dataset, progress: Progress) -> None:
        self.dataset = dataset
        self.progress = progress
        self._empty_file_errors: dict[str, EmptyFileError] = {}
        self._verified_paths: set[str] = set()
        self._formats_by_path: dict[str, set[str]] = {}
        for sample in dataset.sample_sheet.samples:
            if sample.kind in (PEAKS, RELAXED_PEAKS) and sample.format:
                self._formats_by_path.setdefault(sample.path, set()).add(sample.format)

    def prepare_labels(
        self, tf: str, cell: str, settings: LabelConfig | None = None, bin_size: int = 1
    ) -> LabelFiles:
        """Store the peaks of `tf` in `cell`, and return the files that define its labels.

        Args:
            tf: A TF of the sample sheet.
            cell: A cell in which it has peaks.
            settings: How peaks become labels; by default the job file's `labels`.
            bin_size: A base takes the label of the bin of this many bases that is centered on it.
        """
        settings = settings or self.dataset.config.labels
        peak_paths = self._prepare_replicates(PEAKS, tf, cell, settings.width)
        relaxed_paths = self._prepare_replicates(RELAXED_PEAKS, tf, cell, settings.width)
        if settings.motif_p_value:
            clip_to_motif = partial(self._clip_to_motif, tf=tf, p_value=settings.motif_p_value)
            peak_paths = [clip_to_motif(path) for path in peak_paths]
            relaxed_paths = [clip_to_motif(path) for path in relaxed_paths]
        return LabelFiles(
            peak_paths=tuple(peak_paths),
            relaxed_peak_paths=tuple(relaxed_paths),
            exclusion_paths=(self.dataset.sequence_track.summary_path, *self.prepare_blacklist()),
            bin_size=bin_size,
        )

    def prepare_signal_labels(
        self, tf: str, cell: str, use_paper_protocol: bool
    ) -> SignalLabelFiles:
        """Return the files that define the signal targets of `tf` in `cell`.

        Windows are positioned by whole peaks, whatever the job file's `labels`. With
        `use_paper_protocol`, they are the GNet paper's fixed windows.
        """
        labels = self.prepare_labels(tf, cell, LabelConfig())
        track = self.dataset.get_chip_coverage(tf, cell).track
        stem = self.dataset.workdir.get_prepared_path(
            "signal", asdict(labels), track.directory, use_paper_protocol
        )
        return SignalLabelFiles(f"{stem}.arrow", track, labels, use_paper_protocol)

    def has_peaks(self, tf: str, cell: str, strict: bool = False) -> bool:
        """Store the peak files of `tf` in `cell`, and return whether any has a peak.

        With `strict`, an empty file raises EmptyFileError.
        """
        width = self.dataset.config.labels.width
        paths = self.dataset.sample_sheet.get_paths(PEAKS, cell, tf)
        stored_paths = [self.prepare_peaks(path, width, cell, strict) for path in paths]
        return any(stored_paths)

    def prepare_blacklist(self) -> tuple[str, ...]:
        """Store the job's blacklist, and return its path; or an empty tuple if there is none."""
        path = self.dataset.config.blacklist
        if not path:
            return ()
        read_intervals = partial(read_bed, path, self.dataset.assembly)
        return (self._store_intervals(path, ["blacklist"], read_intervals),)

    def prepare_peaks(
        self, path: str, width: int | None, cell: str, strict: bool = False
    ) -> str | None:
        """Store one peak file.

        Args:
            path: The user's file.
            width: The bases around each summit that count as bound, or None for whole peaks.
            cell: Selects the column of a table that has labels for several cells.
            strict: Whether a file with no peak on the genome is an error, and not a warning.

        Returns:
            The path of the stored peaks, or None if the file is empty.
        """
        if path not in self._empty_file_errors:
            format_name = self._get_format_name(path)
            assembly = self.dataset.assembly
            read_intervals = partial(read_peaks, path, assembly, width, cell, format_name)
            try:
                return self._store_intervals(path, [width, cell, format_name], read_intervals)
            except EmptyFileError as error:
                self._empty_file_errors[path] = error
        if strict:
            raise self._empty_file_errors[path]
        self.progress.log_warning(f"{path} is left out: {self._empty_file_errors[path].reason}")
        return None

    def _get_format_name(self, path: str) -> str:
        """Return the `format` that the sample sheet gives the peak file `path`, or ""."""
        format_names = sorted(self._formats_by_path.get(path, {""}))
        if len(format_names) > 1:
            reason = f"the file is listed with the formats {format_list(format_names)}"
            raise InputError(path, reason, "Give it the same format in every row.")
        return format_names[0]

    def _prepare_replicates(
        self, sample_type: str, tf: str, cell: str, width: int | None
    ) -> list[str]:
        stored_paths = []
        for path in self.dataset.sample_sheet.get_paths(sample_type, cell, tf):
            stored_path = self.prepare_peaks(path, width, cell)
            if stored_path:
                stored_paths.append(stored_path)
        return stored_paths

    def _store_intervals(
        self, path: str, settings: object, read_intervals: Callable[[], Peaks]
    ) -> str:
        """Store the result of `read_intervals` unless it is cached, log it, and return its path."""
        input_file = filesystem.InputFile.from_path(path)
        stem = self.dataset.workdir.get_prepared_path(
            "peaks", self.dataset.assembly.input_cache_key, input_file.fingerprint, settings
        )
        stored_path = f"{stem}.arrow"
        if stored_path in self._verified_paths:
            return stored_path
        if not filesystem.path_exists(stored_path):
            with guard_cache({stored_path: [input_file]}):
                peaks = read_intervals()
            write_peak_record(stored_path, peaks)
        peaks = read_peak_record(stored_path)
        self._verified_paths.add(stored_path)
        self.progress.log_input(path, peaks.summary)
        return stored_path

    def _clip_to_motif(self, stored_path: str, tf: str, p_value: float) -> str:
        """Store the parts of the stored peaks that match the motif of `tf`, and return the path."""
        dataset = self.dataset
        motif = dataset.get_motif(tf)
        if not motif:
            explanation = dataset.get_missing_motif_reason(tf)
            reason = f"labels.motif_p_value needs the motif of {tf}, but {explanation}"
            hint = "Name the motif, or remove labels.motif_p_value."
            raise InputError(dataset.config_path, reason, hint)
        stem = dataset.workdir.get_prepared_path(
            "hits", stored_path, motif.frequencies.tolist(), p_value
        )
        clipped_path = f"{stem}.arrow"
        if not filesystem.path_exists(clipped_path):
            if any(dataset.sequence_track.find_missing_files()):
                write_sequence_shards(dataset.genome_file, dataset.assembly, dataset.sequence_track)
            peaks = read_peak_record(stored_path)
            hits = find_motif_hits(motif, p_value, dataset.sequence_track, peaks.intervals)
            write_peak_record(clipped_path, peaks.clip_to_intervals(hits))
        return clipped_path


def find_motif_hits(
    motif: Motif, p_value: float, sequence_track: StoredTrack, peaks: IntervalSet
) -> IntervalSet:
    """Return the matches of `motif` below `p_value` that overlap `peaks`, and some near them."""
    reader = sequence_track.create_reader()
    load_chunk = lru_cache(2)(TrackReader.read_chunk)
    expanded_peaks = peaks.expand_intervals(motif.width)
    batch_indices = (expanded_peaks.ends - expanded_peaks.starts).cumsum() // SCAN_BATCH_BASES
    hits = []
    for batch in expanded_peaks.split_by_group(batch_indices):
        # The intervals are concatenated. A match across a junction overlaps no peak.
        codes = np.concatenate([reader.read(start, end, load_chunk) for start, end in batch])
        matches = IntervalSet.from_mask(motif.compute_significance(codes, p_value) > 0)
        starts = batch.get_positions_by_rank(matches.starts)
        ends = batch.get_positions_by_rank(matches.ends - 1) + 1
        hits.append(IntervalSet.from_arrays(starts, ends) & batch)
    return IntervalSet.union(hits)
