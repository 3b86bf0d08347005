"""Compares the methods of one TF and cell: their binding metrics, paired tests and curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tfscale import filesystem
from tfscale.genome.bins import SINGLE_BASE_GRID, BinGrid
from tfscale.metrics.binding import BindingMetricsResult, compute_binding_metrics
from tfscale.metrics.segment_histogram import MAX_SUMMIT_DISTANCE, ScoreBinning, SegmentHistogram
from tfscale.metrics.uncertainty import PairedTestResult, compute_paired_test
from tfscale.scoring.method_set import MethodProvenance
from tfscale.store.analysis_schemas import (
    BASELINE_NAMES,
    CHANCE_BASELINE,
    BindingMethodScore,
    BindingPairScores,
)
from tfscale.store.records import ShardSet


@dataclass(frozen=True)
class ComparedMethod:
    """A method or a baseline that has a record in each shard, with that record's binning."""

    binning: ScoreBinning
    provenance: MethodProvenance


@dataclass(frozen=True, kw_only=True)
class PairComparison:
    """The input of `compare_methods`.

    Attributes:
        tf: The scored TF.
        cell: The scored cell.
        image_name: The file name of the curves.
        methods: By name, in the order of their records, so that the baselines are last.
        unavailable_baselines: The reason why each other baseline has no track.
    """

    tf: str
    cell: str
    image_name: str
    methods: dict[str, ComparedMethod]
    unavailable_baselines: dict[str, str]


class ComparisonResult(NamedTuple):
    """One pair's entry in metrics.json, and its entries in curves.json."""

    scores: BindingPairScores
    curves: list[dict[str, object]]


def compare_methods(
    shards: ShardSet, bins: BinGrid, output_directory: str, comparison: PairComparison
) -> ComparisonResult:
    """Compute one pair's metrics from `shards`, and write its image to `output_directory`."""
    # Imported here, so that only a process that draws an image loads Matplotlib.
    from tfscale.report.plots import plot_performance_curves

    tf = comparison.tf
    cell = comparison.cell
    results = _compute_method_metrics(shards, comparison, bins == SINGLE_BASE_GRID)
    method_scores = []
    curves: list[dict[str, object]] = []
    for name, result in results.items():
        method = comparison.methods.get(name)
        provenance = method.provenance if method else MethodProvenance()
        method_score = BindingMethodScore(
            method=name,
            source=provenance.source,
            cell_held_out=provenance.cell_held_out,
            region_held_out=provenance.region_held_out,
            figures=result.metrics,
            against=_compute_paired_tests(name, results, comparison),
        )
        method_scores.append(method_score)
        if result.curve:
            curves.append({"tf": tf, "cell": cell, "method": name, **result.curve})

    image_path = filesystem.join_path(output_directory, comparison.image_name)
    with filesystem.open_atomic(image_path) as stream:
        plot_performance_curves(stream, f"{tf} in {cell}", results, BASELINE_NAMES)
    pair_scores = BindingPairScores(
        tf=tf,
        cell=cell,
        image=comparison.image_name,
        scored=results[CHANCE_BASELINE].scored_count,
        bound=results[CHANCE_BASELINE].bound_count,
        methods=method_scores,
    )
    return ComparisonResult(pair_scores, curves)


def _compute_method_metrics(
    shards: ShardSet, comparison: PairComparison, is_base_resolution: bool
) -> dict[str, BindingMetricsResult]:
    """Return the metrics of each method, and then those of each of BASELINE_NAMES."""

    def read_histograms(method_name: str) -> Iterator[SegmentHistogram]:
        for record in shards.read_records((method_name, comparison.tf, comparison.cell)):
            histogram = SegmentHistogram(**record)
            summit_max_bins = histogram.summit_max_bins.reshape(-1, MAX_SUMMIT_DISTANCE + 1)
            yield histogram._replace(summit_max_bins=summit_max_bins)

    def read_chance_histograms() -> Iterator[SegmentHistogram]:
        # Every method has the same labels, and the last has the fewest distinct scores to read.
        last_method_name = next(reversed(comparison.methods))
        return map(SegmentHistogram.to_constant_scores, read_histograms(last_method_name))

    results = {
        name: BindingMetricsResult.from_undefined_reason(reason)
        for name, reason in comparison.unavailable_baselines.items()
    }
    for name, method in comparison.methods.items():
        results[name] = compute_binding_metrics(
            partial(read_histograms, name), method.binning, is_base_resolution
        )
    results[CHANCE_BASELINE] = compute_binding_metrics(
        read_chance_histograms, ScoreBinning(), is_base_resolution
    )
    method_names = [name for name in comparison.methods if name not in BASELINE_NAMES]
    return {name: results[name] for name in (*method_names, *BASELINE_NAMES)}


def _compute_paired_tests(
    method_name: str, results: dict[str, BindingMetricsResult], comparison: PairComparison
) -> dict[str, PairedTestResult]:
    """Test a method against every other method and available baseline. A baseline has no tests."""
    if method_name in BASELINE_NAMES:
        return {}
    average_precisions = results[method_name].segment_average_precisions
    return {
        other_name: compute_paired_test(average_precisions, other.segment_average_precisions)
        for other_name, other in results.items()
        if other_name != method_name and other_name not in comparison.unavailable_baselines
    }
