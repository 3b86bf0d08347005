"""Evaluates binding: counts every track's scores shard by shard, then compares each pair's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from tfscale import filesystem
from tfscale.dataset.coverage import Coverage
from tfscale.distributed.executor import Executor
from tfscale.errors import InputError
from tfscale.formats import dream
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet
from tfscale.metrics.segment_histogram import SCORE_BIN_COUNT, ExactBinning
from tfscale.pipelines.base import ResultWriter, RunContext
from tfscale.pipelines.evaluate.binding_worker import BindingWorker, BindingWorkerSpec, MethodTrack
from tfscale.pipelines.evaluate.comparison import ComparedMethod, PairComparison, compare_methods
from tfscale.pipelines.evaluate.plan import BindingPlan
from tfscale.pipelines.evaluate.regression_baseline import (
    RegressionBaseline,
    fit_regression_baseline,
)
from tfscale.progress import Progress
from tfscale.scoring.inference_spec import InferenceSpec, TfCellPair
from tfscale.scoring.method_set import MethodProvenance
from tfscale.scoring.model_binding import prepare_inference_specs
from tfscale.scoring.prediction_files import PredictionFile
from tfscale.scoring.sharded_map import ShardedMap, partition_intervals
from tfscale.scoring.track_scorers import (
    MethodScorer,
    compute_mean_binding,
    read_accessibility_scores,
)
from tfscale.store.analysis_schemas import (
    ACCESSIBILITY_BASELINE,
    MEAN_BINDING_BASELINE,
    REGRESSION_BASELINE,
    BindingEvaluation,
)
from tfscale.store.labels import LabelFiles
from tfscale.store.result_schemas import CURVES_FILE_NAME
from tfscale.store.workdir import guard_cache


def write_binding_evaluation(plan: BindingPlan, context: RunContext, writer: ResultWriter) -> None:
    """Score the methods and the baselines, and write the metrics, the curves and the images."""
    method_set = plan.method_set
    executor = context.executor
    inference_specs = prepare_inference_specs(
        dataset=method_set.dataset,
        executor=executor,
        bindings=method_set.bindings,
        exact=method_set.exact,
        extra_coverages=[*plan.accessibility_by_cell.values(), *plan.regression_plan.coverages],
    )
    regression_baseline = fit_regression_baseline(plan.regression_plan, executor)
    _prepare_score_tables(plan, executor)

    worker_spec = _build_worker_spec(plan, inference_specs, regression_baseline, context.progress)
    sharded_map = ShardedMap(
        title="Scoring",
        inference_specs=inference_specs,
        worker_factory=partial(BindingWorker, worker_spec),
        record_keys=[track.key for track in worker_spec.method_tracks],
        track_count=method_set.track_count,
    )
    # Many pairs have the same region, which the set reduces to one.
    scored_regions = IntervalSet.union(set(worker_spec.scored_regions.values()))
    partitions = partition_intervals(scored_regions, method_set.dataset.config.compute.shard_bases)
    shards = writer.map_shards(sharded_map, partitions, plan.estimated_seconds).shards

    results = executor.map_tasks(
        title="Comparing",
        function=partial(compare_methods, shards, plan.bins, writer.staging_directory),
        tasks=_list_comparisons(plan, worker_spec.method_tracks),
        estimated_seconds=plan.estimated_seconds,
    )
    curves = [curve for result in results for curve in result.curves]
    filesystem.write_json(writer.get_staging_path(CURVES_FILE_NAME), curves)
    evaluation = BindingEvaluation(
        region=method_set.region_name,
        bins=plan.bins,
        pool=plan.pooling,
        labels=plan.label_settings,
        pairs=[result.scores for result in results],
    )
    evaluation.write(writer.staging_directory)


def _prepare_score_tables(plan: BindingPlan, executor: Executor) -> None:
    """Convert each DREAM table that is not in the workdir's cache."""
    file_by_directory = {
        file.score_table.directory: file
        for file in plan.method_set.prediction_files.values()
        if file.score_table and not file.score_table.exists()
    }
    sources = {
        directory: [file.input_file]
        for directory, file in file_by_directory.items()
        if file.input_file
    }
    write_table = partial(_write_score_table, plan.method_set.dataset.assembly)
    files = list(file_by_directory.values())
    with guard_cache(sources):
        executor.map_tasks("Reading tables", write_table, files, plan.estimated_seconds)


def _write_score_table(assembly: Assembly, file: PredictionFile) -> None:
    assert file.score_table
    file.score_table.write(dream.read_dream_scores(file.path, assembly), file.path)


def _build_worker_spec(
    plan: BindingPlan,
    inference_specs: Sequence[InferenceSpec],
    regression_baseline: RegressionBaseline,
    progress: Progress,
) -> BindingWorkerSpec:
    """List every track in the order in which a worker computes them, and find their regions."""
    method_set = plan.method_set
    training_labels = {tf: _select_scored_training_labels(plan, tf) for tf in method_set.tfs}

    tracks = []
    for (method_name, binding), spec in zip(
        method_set.method_bindings, inference_specs, strict=True
    ):
        model_scorer = MethodScorer(bin_size=binding.bins.size)
        for pair in spec.list_ordered_pairs():
            tracks.append(MethodTrack(method_name, pair, model_scorer))
    for pair in method_set.pairs:
        tf, cell = pair
        for method_name in method_set.method_names:
            file = method_set.prediction_files.get((method_name, tf, cell))
            if file:
                tracks.append(MethodTrack(method_name, pair, file.build_scorer()))
        tracks += _iter_baseline_tracks(plan, regression_baseline, pair, training_labels[tf])

    regions = plan.requested_regions
    max_bin_count = regions.base_count // plan.bins.step + len(regions)
    if max_bin_count <= SCORE_BIN_COUNT:
        tracks = [
            replace(track, scorer=replace(track.scorer, binning=ExactBinning())) for track in tracks
        ]

    distinct_labels = set(plan.labels.values()).union(*training_labels.values())
    return BindingWorkerSpec(
        assembly=method_set.dataset.assembly,
        sequence_track=method_set.dataset.sequence_track,
        bins=plan.bins,
        pooling=plan.pooling,
        labels=plan.labels,
        label_track_count=len(distinct_labels),
        scored_regions=_find_scored_regions(plan, inference_specs, progress),
        method_tracks=tracks,
    )


def _select_scored_training_labels(plan: BindingPlan, tf: str) -> tuple[LabelFiles, ...]:
    """Return those training labels of `tf` that have an unmasked base in the requested regions."""
    return tuple(
        label_files
        for label_files in plan.training_labels[tf].values()
        if label_files.load_labels(plan.requested_regions).scored
    )


def _iter_baseline_tracks(
    plan: BindingPlan,
    regression_baseline: RegressionBaseline,
    pair: TfCellPair,
    training_labels: tuple[LabelFiles, ...],
) -> Iterator[MethodTrack]:
    """Yield the track of each baseline that is available for `pair`."""
    tf, cell = pair
    accessibility = plan.accessibility_by_cell.get(cell)
    if accessibility:
        read_scores = partial(read_accessibility_scores, accessibility.track)
        yield MethodTrack(ACCESSIBILITY_BASELINE, pair, MethodScorer(read_scores))
        regression_scorer = regression_baseline.get_scorer(tf, cell)
        if regression_scorer:
            yield MethodTrack(REGRESSION_BASELINE, pair, regression_scorer)

    # A training cell that is scored must not be predicted from its own labels.
    excluded_labels = plan.labels[pair] if plan.labels[pair] in training_labels else None
    min_cell_count = 2 if excluded_labels else 1
    if len(training_labels) >= min_cell_count:
        read_scores = partial(compute_mean_binding, training_labels, excluded_labels)
        scorer = MethodScorer(read_scores, bin_size=plan.bins.size)
        yield MethodTrack(MEAN_BINDING_BASELINE, pair, scorer)


def _find_scored_regions(
    plan: BindingPlan, inference_specs: Sequence[InferenceSpec], progress: Progress
) -> dict[TfCellPair, IntervalSet]:
    """Return, for each pair, the requested regions that all of its methods and inputs cover.

    Raises:
        InputError: A model, a track or a prediction file covers none of the requested regions.
    """
    sources_by_pair, regions_by_source = _find_source_regions(plan, inference_specs, progress)
    requested_regions = plan.requested_regions
    region_name = plan.method_set.region_name
    for source, covered_regions in regions_by_source.items():
        if not requested_regions & covered_regions:
            reason = f"this input covers nothing of {region_name}"
            raise InputError(source, reason, "Choose other regions with --region or --regions.")
        missing_count = (requested_regions - covered_regions).base_count
        if missing_count:
            progress.log_diagnostic(
                f"{source} lacks {missing_count:,} of the {requested_regions.base_count:,} bases "
                f"of {region_name}, so no method is scored there"
            )

    @cache
    def intersect_sources(*sources: str) -> IntervalSet:
        regions = requested_regions
        for source in sources:
            regions &= regions_by_source[source]
        return regions

    return {pair: intersect_sources(*sources) for pair, sources in sources_by_pair.items()}


def _find_source_regions(
    plan: BindingPlan, inference_specs: Sequence[InferenceSpec], progress: Progress
) -> tuple[dict[TfCellPair, list[str]], dict[str, IntervalSet]]:
    """Return the paths of the models, tracks and files of each pair, and what each path covers."""
    method_set = plan.method_set
    assembly = method_set.dataset.assembly
    sources_by_pair: dict[TfCellPair, list[str]] = {pair: [] for pair in method_set.pairs}
    regions_by_source: dict[str, IntervalSet] = {}

    def restrict_source(source: str, regions: IntervalSet) -> None:
        # One file can be both a cell's accessibility and a method's predictions.
        regions_by_source[source] = regions_by_source.get(source, regions) & regions

    def add_coverage(pair: TfCellPair, coverage: Coverage) -> None:
        source = coverage.source_description
        sources_by_pair[pair].append(source)
        if source not in regions_by_source:
            missing_contigs = coverage.track.get_missing_contigs()
            restrict_source(source, assembly.get_genome_intervals() - missing_contigs)

    for binding, spec in zip(method_set.bindings, inference_specs, strict=True):
        restrict_source(binding.model.path, spec.covered_regions)
        for tf, cell in binding.pairs:
            sources_by_pair[tf, cell].append(binding.model.path)
            for coverage in binding.signals[cell].values():
                add_coverage((tf, cell), coverage)
    for tf, cell in method_set.pairs:
        if cell in plan.accessibility_by_cell:
            add_coverage((tf, cell), plan.accessibility_by_cell[cell])
    for (_, tf, cell), file in method_set.prediction_files.items():
        sources_by_pair[tf, cell].append(file.path)
        covered_regions = file.get_covered_regions(assembly, plan.requested_regions, progress)
        if file.bin_size < plan.bins.size:
            # Pooling reads every base of a bin.
            covered_regions = plan.bins.get_contained_centers(covered_regions)
        restrict_source(file.path, covered_regions)
    return sources_by_pair, regions_by_source


def _list_comparisons(plan: BindingPlan, tracks: Sequence[MethodTrack]) -> list[PairComparison]:
    """Group `tracks` by pair."""
    pairs = plan.method_set.pairs
    provenance_by_key = plan.method_set.get_provenance()
    for tf, cell in pairs:
        regression_provenance = plan.regression_plan.get_provenance(tf, cell)
        provenance_by_key[REGRESSION_BASELINE, tf, cell] = regression_provenance

    methods_by_pair: dict[TfCellPair, dict[str, ComparedMethod]] = {pair: {} for pair in pairs}
    for track in tracks:
        provenance = provenance_by_key.get(track.key, MethodProvenance())
        method = ComparedMethod(track.scorer.binning, provenance)
        methods_by_pair[track.pair][track.method_name] = method
    return [
        PairComparison(
            tf=tf,
            cell=cell,
            image_name=plan.image_names[tf, cell],
            methods=methods,
            unavailable_baselines=_explain_unavailable_baselines(tf, cell, methods),
        )
        for (tf, cell), methods in methods_by_pair.items()
    ]


def _explain_unavailable_baselines(
    tf: str, cell: str, methods: dict[str, ComparedMethod]
) -> dict[str, str]:
    """Return the reason for each baseline with a track that `methods` lacks."""
    reasons = {}
    if ACCESSIBILITY_BASELINE not in methods:
        reasons[ACCESSIBILITY_BASELINE] = f"{cell} has no accessibility track"
        reasons[REGRESSION_BASELINE] = reasons[ACCESSIBILITY_BASELINE]
    elif REGRESSION_BASELINE not in methods:
        reasons[REGRESSION_BASELINE] = (
            f"no training cell with accessibility has peaks of {tf} to fit it on"
        )
    if MEAN_BINDING_BASELINE not in methods:
        reasons[MEAN_BINDING_BASELINE] = (
            f"no other training cell has labels of {tf} in the scored regions"
        )
    return reasons
