"""Evaluates signal: scores each method on windows at peaks and on windows upstream of them."""

import posixpath
from functools import partial

import numpy as np

from tfscale.dataset import preprocess
from tfscale.distributed import cost
from tfscale.errors import InputError
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.signal_windows import SIGNAL_WINDOW_LENGTH, SIGNAL_WINDOW_RADIUS, SignalWindows
from tfscale.metrics.signal import compute_signal_metrics
from tfscale.pipelines.base import ResultWriter, RunContext
from tfscale.pipelines.evaluate.plan import SignalPlan
from tfscale.pipelines.evaluate.signal_worker import (
    SCORES_PER_WINDOW,
    SignalWorker,
    SignalWorkerSpec,
)
from tfscale.progress import Progress
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.scoring.method_set import MethodSet, TrackKey
from tfscale.scoring.model_binding import prepare_inference_specs
from tfscale.scoring.sharded_map import ShardedMap, partition_intervals
from tfscale.store.analysis_schemas import SignalEvaluation, SignalMethodScore, SignalPairScores
from tfscale.store.records import ShardSet

# Scoring one window of one track, relative to running Leopard's network over one base.
COST_PER_WINDOW = 1000


def write_signal_evaluation(plan: SignalPlan, context: RunContext, writer: ResultWriter) -> None:
    """Score the methods, and write metrics.json.

    Raises:
        InputError: No window at a peak lies in the region that every method covers.
    """
    method_set = plan.method_set
    dataset = method_set.dataset
    chip_coverages = [dataset.get_chip_coverage(tf, cell) for tf, cell in method_set.pairs]
    preprocess.prepare_inputs(context.executor, chip_coverages, dataset)
    preprocess.prepare_signal_windows(context.executor, plan.labels.values(), dataset.assembly)

    candidate_windows = _load_candidate_windows(plan, context.progress)
    scored_windows = {pair: windows.retained_windows for pair, windows in candidate_windows.items()}
    if not any(windows.is_positive.any() for windows in scored_windows.values()):
        reason = (
            f"no window of {SIGNAL_WINDOW_LENGTH:,} bases at a peak lies in the part of this "
            "region that all methods cover"
        )
        raise InputError(method_set.region_name, reason, "Choose other regions with --region.")

    shards = _score_windows(plan, scored_windows, context, writer)
    scores_by_pair = _compute_method_scores(plan, scored_windows, shards)
    pair_scores = [
        SignalPairScores(
            tf=tf, cell=cell, windows=windows.window_counts, methods=scores_by_pair[tf, cell]
        )
        for (tf, cell), windows in candidate_windows.items()
    ]
    evaluation = SignalEvaluation(
        genome=posixpath.basename(dataset.config.genome),
        region=method_set.region_name,
        random_split=plan.random_split_seed,
        signal_pairs=pair_scores,
    )
    evaluation.write(writer.staging_directory)


def _load_candidate_windows(
    plan: SignalPlan, progress: Progress
) -> dict[TfCellPair, SignalWindows]:
    """Return each pair's windows, retained or dropped, in the region that all its files cover."""
    method_set = plan.method_set
    assembly = method_set.dataset.assembly
    regions = dict.fromkeys(method_set.pairs, method_set.region)
    for (_, tf, cell), file in method_set.prediction_files.items():
        regions[tf, cell] &= file.get_covered_regions(assembly, method_set.region, progress)
        if regions[tf, cell].base_count < method_set.region.base_count:
            progress.log_diagnostic(f"{file.path} covers only part of {method_set.region_name}")

    seed = plan.random_split_seed
    random_split = None if seed is None else ("test", seed)
    return {
        pair: label_files.load_windows(regions[pair], random_split)
        for pair, label_files in plan.labels.items()
    }


def _score_windows(
    plan: SignalPlan,
    windows_by_pair: dict[TfCellPair, SignalWindows],
    context: RunContext,
    writer: ResultWriter,
) -> ShardSet:
    """Run a `SignalWorker` on each partition of the genome that has a window."""
    method_set = plan.method_set
    dataset = method_set.dataset
    inference_specs = prepare_inference_specs(
        dataset, context.executor, method_set.bindings, method_set.exact
    )
    prediction_sources = _list_prediction_sources(method_set)
    worker_spec = SignalWorkerSpec(
        assembly=dataset.assembly,
        sequence_track=dataset.sequence_track,
        labels=plan.labels,
        windows=windows_by_pair,
        prediction_sources=prediction_sources,
    )
    sharded_map = ShardedMap(
        title="Scoring",
        inference_specs=inference_specs,
        worker_factory=partial(SignalWorker, worker_spec),
        record_keys=list(prediction_sources),
        track_count=method_set.track_count,
    )

    centers = np.concatenate([windows.centers for windows in windows_by_pair.values()])
    window_regions = IntervalSet.from_arrays(
        centers - SIGNAL_WINDOW_RADIUS, centers + SIGNAL_WINDOW_RADIUS + 1
    )
    partitions = partition_intervals(window_regions, dataset.config.compute.shard_bases)
    window_count = sum(len(windows_by_pair[tf, cell].centers) for _, tf, cell in prediction_sources)
    estimated_seconds = window_count * COST_PER_WINDOW * cost.SECONDS_PER_INFERENCE_BASE
    return writer.map_shards(sharded_map, partitions, estimated_seconds).shards


def _list_prediction_sources(method_set: MethodSet) -> dict[TrackKey, int | str]:
    """Return `SignalWorkerSpec.prediction_sources`, with the models' tracks first."""
    sources: dict[TrackKey, int | str] = {}
    for model_index, (method_name, binding) in enumerate(method_set.method_bindings):
        for tf, cell in binding.pairs:
            sources[method_name, tf, cell] = model_index
    for key, file in method_set.prediction_files.items():
        sources[key] = file.path
    return sources


def _compute_method_scores(
    plan: SignalPlan, windows_by_pair: dict[TfCellPair, SignalWindows], shards: ShardSet
) -> dict[TfCellPair, list[SignalMethodScore]]:
    """Compute each track's metrics from its window scores in `shards`."""
    provenance_by_key = plan.method_set.get_provenance(plan.random_split_seed)
    scores_by_pair: dict[TfCellPair, list[SignalMethodScore]] = {
        pair: [] for pair in windows_by_pair
    }
    for key, provenance in provenance_by_key.items():
        method_name, tf, cell = key
        shard_scores = [record["scores"] for record in shards.read_records(key)]
        window_scores = np.concatenate(shard_scores).reshape(-1, SCORES_PER_WINDOW)
        metrics = compute_signal_metrics(window_scores, windows_by_pair[tf, cell].is_positive)
        method_score = SignalMethodScore(
            method=method_name, figures=metrics, **provenance._asdict()
        )
        scores_by_pair[tf, cell].append(method_score)
    return scores_by_pair
