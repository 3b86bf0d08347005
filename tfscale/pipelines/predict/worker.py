"""Predicts every track on one partition of the genome, and encodes a record for each track.

A record holds a compressed bigWig fragment, the called sites and the statistics for the metrics.
Only the bigWig's values are rounded: to multiples of 0.001, in `_encode_rounded_bigwig`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.formats.bigwig_writer import BigWigFragment, TrackSegment, encode_bigwig_fragment
from tfscale.genome.assembly import Assembly, Interval
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.labels import Labels
from tfscale.metrics.track_statistics import TRACK_STATISTICS_LENGTH, TrackStatistics
from tfscale.pipelines.predict.sites import call_sites
from tfscale.scoring.inference_spec import InferenceSpec, TfCellPair
from tfscale.scoring.interval_windows import predict_regions
from tfscale.scoring.sharded_map import list_record_pairs
from tfscale.store.labels import LabelCache, LabelFiles
from tfscale.store.records import KeyedRecord
from tfscale.store.scores import encode_score_record

if TYPE_CHECKING:
    from tfscale.scoring.model_runner import ModelRunner

# Without --exact, bigWig values are rounded to multiples of 1 / BIGWIG_QUANTIZATION_STEPS = 0.001.
BIGWIG_QUANTIZATION_STEPS = 1000


@dataclass(frozen=True)
class ScoredRegions:
    """The regions in which one model's tracks are scored against their labels.

    Attributes:
        intervals_by_name: Such as "train" and "test", in global coordinates.
        report_region: The name of the region whose curves the report draws, if any is predicted.
    """

    intervals_by_name: dict[str, IntervalSet]
    report_region: str | None


@dataclass(frozen=True, kw_only=True)
class PredictionSpec:
    """The picklable part of a prediction plan, which is sent to each worker.

    Attributes:
        assembly: The contigs, which define global coordinates.
        inference_specs: The models and their prepared inputs.
        scored_regions: The regions of each of `inference_specs`.
        labels: The labels of each pair that is scored.
        thresholds: The score at which sites are called, by TF; None to call no site.
        write_bigwigs: If False, each record's bigWig fragment is empty.
    """

    assembly: Assembly
    inference_specs: list[InferenceSpec]
    scored_regions: list[ScoredRegions]
    labels: dict[TfCellPair, LabelFiles]
    thresholds: dict[str, float | None]
    write_bigwigs: bool

    def list_ordered_pairs(self) -> list[TfCellPair]:
        """Return the pairs of all models, in the order in which a worker yields them."""
        return list_record_pairs(self.inference_specs)


class _TrackScores(NamedTuple):
    """One track's unrounded scores on a partition.

    Attributes:
        regions: The predicted bases, in global coordinates.
        intervals: The same in contig coordinates.
        interval_scores: The scores [base] of each of `intervals`.
        scores: Their concatenation.
    """

    regions: IntervalSet
    intervals: list[Interval]
    interval_scores: list[np.ndarray]
    scores: np.ndarray


class PredictionWorker:
    """Computes a partition's records. `model_runners` has one for each inference spec."""

    def __init__(self, spec: PredictionSpec, model_runners: list[ModelRunner]) -> None:
        self.spec = spec
        self.model_runners = model_runners
        self.contig_ids = {name: index for index, name in enumerate(spec.assembly.names)}
        self.label_cache = LabelCache(spec.assembly.get_genome_intervals(), len(spec.labels))

    def __call__(self, partition: IntervalSet) -> Iterator[KeyedRecord]:
        """Yield the record of each (tf, cell) on `partition`, which is in global coordinates."""
        for runner, regions in zip(self.model_runners, self.spec.scored_regions, strict=True):
            for (tf, cell), track in self._predict_tracks(runner, partition):
                fragment = self._encode_rounded_bigwig(track, runner.spec.exact)
                threshold = self.spec.thresholds[tf] or np.inf
                sites = call_sites(track.scores, threshold, track.regions)
                statistics = self._compute_statistics(runner, (tf, cell), regions, track)
                yield (tf, cell), encode_score_record(fragment, sites, statistics.ravel())

    def _predict_tracks(
        self, runner: ModelRunner, partition: IntervalSet
    ) -> Iterator[tuple[TfCellPair, _TrackScores]]:
        """Yield each track's scores, without the contigs on which its cell has no input."""
        regions = partition & runner.spec.covered_regions
        intervals = self.spec.assembly.to_intervals(regions)
        for (tf, cell), all_scores in predict_regions(runner, regions):
            is_present = ~runner.spec.missing_regions[cell].contains(regions.starts)
            selectors = is_present.tolist()
            interval_scores = list(compress(all_scores, selectors))
            track = _TrackScores(
                regions=IntervalSet(regions.boundaries[is_present.repeat(2)]),
                intervals=list(compress(intervals, selectors)),
                interval_scores=interval_scores,
                scores=_concatenate_scores(interval_scores),
            )
            yield (tf, cell), track

    def _encode_rounded_bigwig(self, track: _TrackScores, exact: bool) -> BigWigFragment:
        """Round the scores to the nearest 0.001 unless `exact`, and compress them.

        `encode_bigwig_fragment` applies the rounding, with `bigwig_writer.round_bigwig_values`.
        It lengthens the runs of equal values, and scores that round to 0 are not stored.
        """
        if not self.spec.write_bigwigs:
            return encode_bigwig_fragment([])
        track_segments = (
            TrackSegment(self.contig_ids[interval.chrom], interval.start, scores)
            for interval, scores in zip(track.intervals, track.interval_scores, strict=True)
        )
        quantization_steps = None if exact else BIGWIG_QUANTIZATION_STEPS
        return encode_bigwig_fragment(track_segments, quantization_steps)

    def _compute_statistics(
        self,
        runner: ModelRunner,
        pair: TfCellPair,
        regions: ScoredRegions,
        track: _TrackScores,
    ) -> np.ndarray:
        """Return [region + 1, TRACK_STATISTICS_LENGTH], or an empty array if `pair` has no labels.

        The last row is the baseline that ranks the report region's bases by accessibility.
        """
        if pair not in self.spec.labels:
            return np.zeros(0, np.int64)
        _, cell = pair
        accessibility_track = runner.spec.signals[cell].get(ACCESSIBILITY)
        sums = np.zeros((len(regions.intervals_by_name) + 1, TRACK_STATISTICS_LENGTH), np.int64)
        for index, (name, region) in enumerate(regions.intervals_by_name.items()):
            ranges = track.regions & region
            if not ranges:
                continue
            scores = _concatenate_scores(
                [track.scores[start:end] for start, end in _to_ranks(ranges, track.regions)]
            )
            labels = self._read_labels(pair, ranges)
            TrackStatistics(sums[index]).add_probabilities(scores, labels)
            if accessibility_track and name == regions.report_region:
                reader = runner.get_reader(accessibility_track)
                accessibility = np.concatenate(
                    [reader.read(start, end, runner.load_chunk) for start, end in ranges]
                )
                TrackStatistics(sums[-1]).add_signal(accessibility, labels)
        return sums

    def _read_labels(self, pair: TfCellPair, regions: IntervalSet) -> np.ndarray:
        """Return the label of each base of `regions`, which is in global coordinates."""
        window_start, window_end = regions.boundaries[[0, -1]].tolist()
        labels = self.label_cache(self.spec.labels[pair], window_start, window_end).labels
        ranked_labels = Labels(
            bound=_to_ranks(labels.bound, regions), scored=_to_ranks(labels.scored, regions)
        )
        return ranked_labels.to_dense(0, regions.base_count)


def _to_ranks(intervals: IntervalSet, regions: IntervalSet) -> IntervalSet:
    """Return the 0-based ranks, among the bases of `regions`, of those that are in `intervals`."""
    shared = intervals.clip(*regions.boundaries[[0, -1]].tolist()) & regions
    # The number of bases before each region that are in no region.
    rank_offsets = regions.ends - np.cumsum(regions.ends - regions.starts)
    offsets = rank_offsets[regions.starts.searchsorted(shared.starts, "right") - 1]
    return IntervalSet.from_arrays(shared.starts - offsets, shared.ends - offsets)


def _concatenate_scores(arrays: list[np.ndarray]) -> np.ndarray:
    # Most partitions of a whole genome are one interval, which need not be copied.
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([np.zeros(0, np.float32), *arrays])
