"""Stored scores: the records of a prediction's shards, and prepared DREAM score tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.formats.bigwig_writer import BigWigFragment
from tfscale.genome.bins import DREAM_GRID
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.peaks import CalledSites
from tfscale.store.records import Record, RecordReader, read_record, write_record, write_records


def encode_score_record(
    fragment: BigWigFragment, sites: CalledSites, histogram_counts: np.ndarray
) -> Record:
    """Build the record of one track in one shard.

    Args:
        fragment: The shard's section of the track's bigWig file.
        sites: The sites that were called in the shard.
        histogram_counts: The score histograms of all regions, flattened and concatenated. Only
            the nonzero counts are stored.
    """
    nonzero_indices = np.flatnonzero(histogram_counts)
    return {
        "bigwig_data": fragment.data,
        "bigwig_blocks": fragment.blocks,
        "bigwig_zoom_records": fragment.coarsest_zoom_records,
        "site_starts": sites.starts,
        "site_ends": sites.ends,
        "site_summits": sites.summits,
        "site_scores": sites.peak_scores,
        "histogram_indices": nonzero_indices,
        "histogram_counts": histogram_counts[nonzero_indices],
    }


def accumulate_histogram_counts(record: Record, totals: np.ndarray) -> None:
    """Add the histogram counts of `record` to the flat array `totals`, in place."""
    totals[record["histogram_indices"]] += record["histogram_counts"]


def decode_score_record(record: Record) -> tuple[BigWigFragment, CalledSites]:
    """Return the bigWig fragment and the sites of `record`."""
    # Arrays that outlive the shard are copied, because a view would retain the whole record.
    fragment = BigWigFragment(
        data=record["bigwig_data"],
        blocks=record["bigwig_blocks"].copy().reshape(-1, 6),
        coarsest_zoom_records=record["bigwig_zoom_records"],
    )
    sites = CalledSites(
        starts=record["site_starts"].copy(),
        ends=record["site_ends"].copy(),
        summits=record["site_summits"].copy(),
        peak_scores=record["site_scores"].copy(),
    )
    return fragment, sites


@dataclass(frozen=True)
class ScoreTable:
    """A DREAM score table, prepared for random access by global coordinates.

    The score of a bin applies to its central 50 bases.
    """

    directory: str

    @property
    def _rows_path(self) -> str:
        return filesystem.join_path(self.directory, "rows.arrow")

    @property
    def _summary_path(self) -> str:
        return filesystem.join_path(self.directory, "summary.arrow")

    @cached_property
    def _summary(self) -> Record:
        return read_record(self._summary_path)

    def exists(self) -> bool:
        """Return whether the table has been written completely."""
        return all(map(filesystem.path_exists, (self._rows_path, self._summary_path)))

    def write(self, batches: Iterable[tuple[np.ndarray, np.ndarray]], source: str) -> None:
        """Write one record per batch, and then the summary.

        Args:
            batches: Pairs of bin centers and their scores.
            source: The input file to name in an error.

        Raises:
            InputError: A bin occurs more than once.
        """
        batch_intervals: list[IntervalSet] = []
        score_extremes = []
        row_count = 0

        def iter_records() -> Iterator[Record]:
            nonlocal row_count
            for centers, scores in batches:
                batch_intervals.append(DREAM_GRID.get_nearest_bases(centers))
                score_extremes.extend([scores.min(), scores.max()])
                row_count += len(centers)
                yield {"center_deltas": np.diff(centers, prepend=0), "scores": scores}

        write_records(self._rows_path, iter_records())
        covered = IntervalSet.union(batch_intervals)
        duplicate_count = row_count - covered.base_count // DREAM_GRID.step
        if duplicate_count:
            reason = f"{duplicate_count:,} rows repeat a bin"
            raise InputError(source, reason, "List each bin once.")
        record_bounds = [intervals.boundaries[[0, -1]] for intervals in batch_intervals]
        write_record(
            self._summary_path,
            edges=covered.boundaries,
            record_bounds=np.array(record_bounds),
            score_range=np.array([min(score_extremes), max(score_extremes)]),
        )

    def get_covered_intervals(self) -> IntervalSet:
        """Return the bases that have a score."""
        return IntervalSet(self._summary["edges"])

    def get_score_range(self) -> list[float]:
        """Return the minimum and the maximum score."""
        return self._summary["score_range"].tolist()

    def read(self, start: int, end: int, fill_value: float) -> np.ndarray:
        """Return the score of each base in [start, end), or `fill_value` where it has none."""
        step = DREAM_GRID.step
        reader = RecordReader(self._rows_path)
        # One step of padding on each side fits the bins that cross an end of the range.
        padded_values = np.full(end - start + 2 * step, fill_value, np.float32)
        windows = np.lib.stride_tricks.sliding_window_view(padded_values, step, writeable=True)
        record_starts, record_ends = self._summary["record_bounds"].reshape(-1, 2).T
        for record_index in np.flatnonzero((record_starts < end) & (record_ends > start)).tolist():
            record = reader[record_index]
            offsets = record["center_deltas"].cumsum() - step // 2 - start + step
            is_in_range = (offsets >= 0) & (offsets < len(windows))
            windows[offsets[is_in_range]] = record["scores"][is_in_range, None]
        return padded_values[step:-step]
