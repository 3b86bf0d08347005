"""Counts the scores of every track of a binding evaluation in one partition of the genome."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfscale.genome.assembly import Assembly
from tfscale.genome.bins import SINGLE_BASE_GRID, BinGrid, PoolingMethod
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.labels import MASKED
from tfscale.metrics.segment_histogram import (
    MAX_SUMMIT_DISTANCE,
    SEGMENT_LENGTH,
    SegmentHistogram,
    compute_segment_histogram,
    compute_summit_max_bins,
)
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.scoring.method_set import TrackKey
from tfscale.scoring.track_scorers import MethodScorer, ShardContext
from tfscale.store.labels import LabelCache, LabelFiles
from tfscale.store.records import KeyedRecord
from tfscale.store.tracks import StoredTrack

if TYPE_CHECKING:
    from tfscale.scoring.model_runner import ModelRunner

MAX_CACHED_LABEL_ARRAYS = 8
# Predicting across a gap of twice this many bases costs no more than starting another window.
MAX_GAP_RADIUS = 1024


@dataclass(frozen=True)
class MethodTrack:
    """One method's or baseline's track for one TF and cell."""

    method_name: str
    pair: TfCellPair
    scorer: MethodScorer

    @property
    def key(self) -> TrackKey:
        """The key of the track's record in each shard."""
        return (self.method_name, *self.pair)


@dataclass(frozen=True, kw_only=True)
class BindingWorkerSpec:
    """The picklable inputs of a `BindingWorker`.

    Attributes:
        assembly: Defines global coordinates.
        sequence_track: The prepared genome.
        bins: The bins that are scored.
        pooling: How the scores of a bin's bases are reduced to one.
        labels: The labels of each scored pair.
        label_track_count: The number of distinct label tracks, including the baselines'.
        scored_regions: For each pair, the bases that every method covers. A bin is scored only if
            its center is among them.
        method_tracks: The models' tracks, in the order of their runners, and then the others.
    """

    assembly: Assembly
    sequence_track: StoredTrack
    bins: BinGrid
    pooling: PoolingMethod
    labels: dict[TfCellPair, LabelFiles]
    label_track_count: int
    scored_regions: dict[TfCellPair, IntervalSet]
    method_tracks: list[MethodTrack]


class _ShardSegment(NamedTuple):
    """The bins of one segment that are centered in a partition.

    Attributes:
        start: The start of the segment, in global coordinates.
        bases: Selects the bases of those bins from the arrays of a `ShardContext`.
    """

    start: int
    bases: slice


class BindingWorker:
    """Computes one `SegmentHistogram` record for each track of a partition."""

    def __init__(self, spec: BindingWorkerSpec, model_runners: list[ModelRunner]) -> None:
        self.spec = spec
        self.model_runners = model_runners
        self.label_cache = LabelCache(spec.assembly.get_genome_intervals(), spec.label_track_count)
        # The bases beyond each end of a partition that its summits or its bins need.
        self.halo_size = MAX_SUMMIT_DISTANCE if spec.bins == SINGLE_BASE_GRID else spec.bins.size

    def __call__(self, intervals: IntervalSet) -> Iterator[KeyedRecord]:
        """Yield the records of the partition `intervals`, in the order of `spec.method_tracks`."""
        partition_start, partition_end = intervals.boundaries[[0, -1]].tolist()
        context = ShardContext(
            assembly=self.spec.assembly,
            sequence_track=self.spec.sequence_track,
            label_cache=self.label_cache,
            start=partition_start - self.halo_size,
            end=partition_end + self.halo_size,
        )
        load_labels = lru_cache(MAX_CACHED_LABEL_ARRAYS)(
            partial(self._load_labels, context.start, context.end)
        )
        model_scores = self._iter_model_scores(intervals, context)
        segments = list(self._iter_segments(partition_start, partition_end, context.start))
        for track in self.spec.method_tracks:
            scorer = track.scorer
            labels, summits = load_labels(track.pair)
            scores = scorer.read_scores(context) if scorer.read_scores else next(model_scores)
            start_index, end_index = summits.searchsorted([partition_start, partition_end])
            summit_offsets = summits[start_index:end_index] - context.start
            histogram = self._count_scores(scorer, scores, labels, segments, summit_offsets)
            yield track.key, histogram._asdict()

    def _load_labels(self, start: int, end: int, pair: TfCellPair) -> tuple[np.ndarray, np.ndarray]:
        """Return the label of each base from `start` to `end`, and the summits in and near them.

        The summits are sorted, in global coordinates. There are none if bins are scored.
        """
        label_window = self.label_cache(self.spec.labels[pair], start, end)
        labels = label_window.labels.to_dense(start, end)
        scored_regions = self.spec.scored_regions[pair].clip(start, end)
        unscored_regions = IntervalSet.from_ranges((start, end)) - scored_regions
        unscored_regions.fill_array(labels, start, MASKED)
        if self.spec.bins != SINGLE_BASE_GRID:
            return labels, np.zeros(0, int)
        return labels, label_window.summits

    def _iter_model_scores(
        self, intervals: IntervalSet, context: ShardContext
    ) -> Iterator[np.ndarray]:
        """Yield each model track's scores over `context`. Bases far from `intervals` are 0."""
        assembly = self.spec.assembly
        expanded_intervals = intervals.expand_intervals(self.halo_size + MAX_GAP_RADIUS)
        required_regions = expanded_intervals.clip(context.start, context.end)
        for runner in self.model_runners:
            contig_intervals = assembly.to_intervals(required_regions & runner.spec.covered_regions)
            for _, predictions in runner(contig_intervals):
                scores = np.zeros(context.end - context.start, np.float32)
                for interval, values in zip(contig_intervals, predictions, strict=True):
                    start, end = assembly.to_global_coordinates(interval)
                    scores[start - context.start : end - context.start] = values
                yield scores

    def _iter_segments(self, start: int, end: int, array_start: int) -> Iterator[_ShardSegment]:
        """Yield the segments that have a bin centered from `start` to `end`.

        All three arguments are global coordinates. Each slice is relative to `array_start`.
        """
        assembly = self.spec.assembly
        bins = self.spec.bins
        for interval in assembly.iter_intervals(start, end):
            contig_offset = assembly.offsets[interval.chrom]
            array_offset = contig_offset - array_start
            aligned_start = interval.start // SEGMENT_LENGTH * SEGMENT_LENGTH
            for segment_start in range(aligned_start, interval.end, SEGMENT_LENGTH):
                centers = bins.get_centers(
                    max(segment_start, interval.start),
                    min(segment_start + SEGMENT_LENGTH, interval.end),
                )
                if centers:
                    bases_start, bases_end = bins.get_covered_range(centers)
                    bases = slice(array_offset + bases_start, array_offset + bases_end)
                    yield _ShardSegment(contig_offset + segment_start, bases)

    def _count_scores(
        self,
        scorer: MethodScorer,
        scores: np.ndarray,
        labels: np.ndarray,
        segments: list[_ShardSegment],
        summit_offsets: np.ndarray,
    ) -> SegmentHistogram:
        """Count one track's binned `scores` by segment. `summit_offsets` index both arrays."""
        bins = self.spec.bins
        binned_segments = (
            (
                segment.start,
                bins.pool_values(scores[segment.bases], self.spec.pooling, scorer.bin_size),
                bins.select_center_values(labels[segment.bases]),
            )
            for segment in segments
        )
        unmasked_summits = summit_offsets[labels[summit_offsets] != MASKED]
        summit_max_bins = compute_summit_max_bins(unmasked_summits, scores, labels, scorer.binning)
        return compute_segment_histogram(binned_segments, scorer.binning, summit_max_bins)
