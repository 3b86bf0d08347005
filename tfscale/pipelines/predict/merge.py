"""Merges one track's records from all shards into its bigWig, narrowPeak file and metrics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfscale import filesystem
from tfscale.formats.bed import encode_narrowpeak
from tfscale.formats.bigwig_writer import BigWigFragment, write_bigwig
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.peaks import CalledSites
from tfscale.metrics.curves import compute_calibration_curve, compute_curve_points
from tfscale.metrics.histogram import ScoreHistogram
from tfscale.metrics.track_statistics import TRACK_STATISTICS_LENGTH, TrackStatistics
from tfscale.pipelines.predict.sites import join_sites
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.store.output import build_safe_file_name
from tfscale.store.records import ShardSet
from tfscale.store.scores import accumulate_histogram_counts, decode_score_record

type CurvePoints = dict[str, list[float]]


@dataclass(frozen=True, kw_only=True)
class TrackMergeTask:
    """One track to merge.

    Attributes:
        pair: The track's TF and cell, which is the key of its records.
        region_names: The regions in which it is scored; empty if it has no labels.
        report_region: The region whose curves the report draws.
        bigwig_path: The bigWig to write, or None to write none.
        sites_path: The narrowPeak file to write.
    """

    pair: TfCellPair
    region_names: list[str]
    report_region: str | None
    bigwig_path: str | None
    sites_path: str


@dataclass(frozen=True, kw_only=True)
class MergedTrack:
    """The summary of a track whose files have been written.

    Attributes:
        task: The track and its files.
        metrics_by_region: The counts and metrics in each region, by their stored keys.
        curves_by_method: The ROC and precision-recall curves in the report region.
        reliability_curve: (mean probability, fraction of bases bound) in the report region.
        site_count: The number of called sites.
        top_summit: The global position of the highest-scoring site's summit, if there is a site.
    """

    task: TrackMergeTask
    metrics_by_region: dict[str, dict[str, Any]]
    curves_by_method: dict[str, CurvePoints]
    reliability_curve: list[tuple[float, float]]
    site_count: int
    top_summit: int | None


def merge_track_shards(
    assembly: Assembly, regions: IntervalSet, shards: ShardSet, task: TrackMergeTask
) -> MergedTrack:
    """Write the files of `task` in one pass over the `shards` of `regions`, and summarize it."""
    # As in each record: a row for each region, and a last row for the accessibility baseline.
    sums = np.zeros((len(task.region_names) + 1, TRACK_STATISTICS_LENGTH), np.int64)
    site_batches = []

    def iter_fragments() -> Iterator[BigWigFragment]:
        """Yield each shard's fragment, and accumulate `sums` and `site_batches`."""
        for record in shards.read_records(task.pair):
            accumulate_histogram_counts(record, sums.reshape(-1))
            fragment, shard_sites = decode_score_record(record)
            site_batches.append(shard_sites)
            yield fragment

    if task.bigwig_path:
        with filesystem.open_atomic(task.bigwig_path) as stream:
            write_bigwig(stream, assembly.sizes, iter_fragments())
    else:
        for _ in iter_fragments():
            pass

    sites = join_sites(site_batches, regions)
    with filesystem.open_atomic(task.sites_path) as stream:
        stream.writelines(encode_narrowpeak(sites, assembly, build_safe_file_name(*task.pair)))
    return _summarize_track(task, sums, sites)


def _summarize_track(task: TrackMergeTask, sums: np.ndarray, sites: CalledSites) -> MergedTrack:
    metrics_by_region = {}
    report_histogram = TrackStatistics().logit_histogram
    for index, name in enumerate(task.region_names):
        statistics = TrackStatistics(sums[index])
        metrics_by_region[name] = statistics.summarize()
        if name == task.report_region:
            report_histogram = statistics.logit_histogram
    accessibility_histogram = TrackStatistics(sums[-1]).logit_histogram

    site_count = len(sites.starts)
    return MergedTrack(
        task=task,
        metrics_by_region=metrics_by_region,
        curves_by_method=_compute_curves(report_histogram, accessibility_histogram),
        reliability_curve=compute_calibration_curve(report_histogram),
        site_count=site_count,
        top_summit=int(sites.summits[sites.peak_scores.argmax()]) if site_count else None,
    )


def _compute_curves(
    model_histogram: ScoreHistogram, accessibility_histogram: ScoreHistogram
) -> dict[str, CurvePoints]:
    """Return the curves of the model and its baselines, without those that are undefined."""
    histograms_by_method = {
        "tfscale": model_histogram,
        "accessibility": accessibility_histogram,
        "chance": model_histogram.to_constant_scores(),
    }
    curves_by_method = {}
    for method, histogram in histograms_by_method.items():
        points = compute_curve_points(histogram)
        if points:
            curves_by_method[method] = points
    return curves_by_method
