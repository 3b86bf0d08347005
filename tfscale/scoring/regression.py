"""Initializes and fits a TF's logistic regression, and caches it for training and evaluation."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import chain
from typing import Self

import numpy as np

from tfscale import filesystem
from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.dataset.cell_files import CellFiles, open_cells
from tfscale.genome import motif_init
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.motif import Motif
from tfscale.models.regression import RegressionParameters
from tfscale.store.labels import LabelFiles
from tfscale.store.records import read_record, write_record
from tfscale.store.tracks import NormalizedTrack, StoredTrack, TrackReader
from tfscale.store.workdir import Workdir

MAX_MOTIF_INIT_SITES = 2000
CACHED_CHUNK_COUNT = 8
# A motif match counts over half the median peak's width, which is clipped to this range of bases.
PEAK_WIDTH_RANGE = (2, 160)


@dataclass(frozen=True)
class RegressionTask:
    """The fitting of one TF's regression, which reads labels only in its cells' regions.

    Attributes:
        path: Where the fitted parameters are cached.
        sequence: The prepared genome.
        cells: The training cells.
        known_motif: The TF's motif in the database, if it has one.
    """

    path: str
    sequence: StoredTrack
    cells: list[CellFiles]
    known_motif: Motif | None

    @classmethod
    def from_inputs(
        cls,
        workdir: Workdir,
        sequence: StoredTrack,
        cells: Sequence[tuple[NormalizedTrack, LabelFiles]],
        region: IntervalSet,
        known_motif: Motif | None,
    ) -> Self:
        """Describe a regression on `region`, from each cell's accessibility and labels."""
        cell_keys = [
            [signal.track.directory, signal.quantile_map_path, asdict(labels)]
            for signal, labels in cells
        ]
        motif_key = known_motif.frequencies.tolist() if known_motif else None
        stem = workdir.get_prepared_path(
            "regression", cell_keys, region.boundaries.tolist(), motif_key
        )
        cell_files = []
        for signal, labels in cells:
            cell_region = region - signal.track.get_missing_contigs()
            cell_files.append(CellFiles({ACCESSIBILITY: signal}, [labels], cell_region))
        return cls(f"{stem}.arrow", sequence, cell_files, known_motif)

    @property
    def is_fitted(self) -> bool:
        """Whether the parameters are in the cache."""
        return filesystem.path_exists(self.path)

    @property
    def has_peaks(self) -> bool:
        """Whether any cell has a bound base to fit on."""
        return any(cell.load_bound_intervals(0) for cell in self.cells)

    def fit(self, local_cache_directory: str | None = None) -> None:
        """Fit and store the regression, unless it is stored already."""
        if self.is_fitted:
            return
        import torch

        from tfscale.training.regression import fit_regression

        thread_count = torch.get_num_threads()
        # One thread rounds identically in every process.
        torch.set_num_threads(1)
        try:
            shared_tracks = {"sequence": self.sequence}
            cells = open_cells(self.cells, shared_tracks, CACHED_CHUNK_COUNT, local_cache_directory)
            motifs, log_radius = self._initialize_motifs(local_cache_directory)
            regression = fit_regression(cells, motifs, log_radius)
        finally:
            torch.set_num_threads(thread_count)
        write_record(
            self.path,
            motifs=regression.motifs,
            log_radius=regression.log_radius,
            coefficients=regression.coefficients,
        )

    def load(self) -> RegressionParameters:
        """Read the parameters that `fit` stored."""
        record = read_record(self.path)
        return RegressionParameters(
            motifs=record["motifs"].reshape(-1, motif_init.MOTIF_FILTER_WIDTH, 4),
            log_radius=record["log_radius"],
            coefficients=record["coefficients"],
        )

    def _initialize_motifs(
        self, local_cache_directory: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the filters (the known motif, then enriched ones) and their log radius."""
        bound_by_cell = [cell.load_bound_intervals(0) for cell in self.cells]
        reader = self.sequence.create_reader().set_local_cache(local_cache_directory)
        load_chunk = lru_cache(2)(TrackReader.read_chunk)
        flank_size = motif_init.SUMMIT_FLANK_SIZE
        windows = [
            reader.read(summit - flank_size, summit + flank_size + 1, load_chunk)
            for summit in self._select_summits(bound_by_cell).tolist()
        ]
        known_frequencies = [self.known_motif.frequencies] if self.known_motif else []
        motifs = chain(known_frequencies, motif_init.find_enriched_motifs(np.stack(windows)))
        filters = np.zeros((motif_init.MOTIFS_PER_TF, motif_init.MOTIF_FILTER_WIDTH, 4), np.float32)
        for motif_filter, frequencies in zip(filters, motifs, strict=False):
            motif_filter[:] = motif_init.build_motif_filter(frequencies)
        peak_widths = np.concatenate([bound.ends - bound.starts for bound in bound_by_cell])
        radius = np.median(peak_widths).clip(*PEAK_WIDTH_RANGE) / 2
        return filters, np.log([radius], dtype=np.float32)

    def _select_summits(self, bound_by_cell: list[IntervalSet]) -> np.ndarray:
        summits_by_cell = []
        for cell, bound in zip(self.cells, bound_by_cell, strict=True):
            assert cell.label_files[0]
            cell_summits = cell.label_files[0].read_summits()
            summits_by_cell.append(cell_summits[bound.contains(cell_summits)])
        summits = np.unique(np.concatenate(summits_by_cell))
        if not len(summits):
            # The labels were clipped to motifs, or the summits are masked.
            bound = IntervalSet.union(bound_by_cell)
            summits = (bound.starts + bound.ends) // 2
        # A site that several cells share must count only once.
        distances = np.diff(summits, prepend=-motif_init.SUMMIT_FLANK_SIZE)
        summits = summits[distances > motif_init.SUMMIT_SEARCH_RADIUS]
        return np.sort(np.random.default_rng(0).permutation(summits)[:MAX_MOTIF_INIT_SITES])
