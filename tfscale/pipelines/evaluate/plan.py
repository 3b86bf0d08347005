"""The plans of binding and signal evaluations, which are validated before any work starts."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial

from tfscale.config.job_config import LabelConfig
from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.dataset.coverage import Coverage
from tfscale.dataset.labels import LabelStore
from tfscale.distributed import cost
from tfscale.errors import InputError
from tfscale.genome.bins import SINGLE_BASE_GRID, BinGrid, PoolingMethod
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.arguments import EvaluateArguments
from tfscale.pipelines.base import ResultSpec, Workload
from tfscale.pipelines.evaluate.regression_baseline import RegressionPlan, build_regression_plan
from tfscale.progress import Progress
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.scoring.method_set import MethodSet
from tfscale.scoring.model_binding import TRACK_COST_PER_BASE, resolve_label_settings
from tfscale.store.labels import LabelFiles, SignalLabelFiles, read_peak_record
from tfscale.store.output import build_track_file_names
from tfscale.store.result_schemas import CURVES_FILE_NAME, METRICS_FILE_NAME

# Scanning one base for one TF's motifs, relative to running Leopard's network over one base.
REGRESSION_COST_PER_BASE = 0.03
# Computing one pair's metrics and drawing its image, in the same unit.
METRICS_COST_PER_PAIR = 300_000
# Accessibility, the regression and mean binding. The chance baseline needs no track.
BASELINE_TRACKS_PER_PAIR = 3


@dataclass(frozen=True, kw_only=True)
class EvaluationPlan:
    """The fields that the plan of every task has."""

    method_set: MethodSet
    result_spec: ResultSpec


@dataclass(frozen=True, kw_only=True)
class BindingPlan(EvaluationPlan):
    """The plan of an evaluation against peaks.

    Attributes:
        bins: The bins that are scored.
        pooling: How the scores of a bin's bases are reduced to one.
        requested_regions: In each interval of the methods' region, the range from the first to the
            last center of a whole bin, in global coordinates.
        label_settings: How peaks become labels.
        labels: The labels of each scored pair.
        training_labels: The labels that the mean binding baseline averages, by TF and then by cell.
        accessibility_by_cell: The track of each scored cell that has one.
        regression_plan: The regression baseline.
        image_names: The file name of each pair's curves.
        estimated_seconds: The time that scoring would take on one core.
    """

    bins: BinGrid
    pooling: PoolingMethod
    requested_regions: IntervalSet
    label_settings: LabelConfig
    labels: dict[TfCellPair, LabelFiles]
    training_labels: dict[str, dict[str, LabelFiles]]
    accessibility_by_cell: dict[str, Coverage]
    regression_plan: RegressionPlan
    image_names: dict[TfCellPair, str]
    estimated_seconds: float


@dataclass(frozen=True, kw_only=True)
class SignalPlan(EvaluationPlan):
    """The plan of an evaluation against ChIP signal.

    Attributes:
        labels: The signal and the windows of each scored pair.
        random_split_seed: If it is set, only the test windows of this random split are scored.
    """

    labels: dict[TfCellPair, SignalLabelFiles]
    random_split_seed: int | None


def build_binding_plan(
    method_set: MethodSet, arguments: EvaluateArguments, progress: Progress
) -> BindingPlan:
    """Store the labels of the scored and the training cells, and plan the baselines."""
    dataset = method_set.dataset
    bins = arguments.options.bins
    pooling = arguments.options.pool
    image_names = build_track_file_names(method_set.pairs, dataset.sample_sheet.path, "png")

    label_store = LabelStore(dataset, progress)
    label_settings = _resolve_method_label_settings(method_set)
    prepare_labels = cache(partial(_prepare_binned_labels, label_store, label_settings, bins.size))
    labels = {(tf, cell): prepare_labels(tf, cell) for tf, cell in method_set.pairs}
    training_labels: dict[str, dict[str, LabelFiles]] = {}
    for tf in method_set.tfs:
        training_labels[tf] = {
            cell: prepare_labels(tf, cell)
            for cell in dataset.get_training_cells(tf)
            if cell not in method_set.test_cells[tf] and label_store.has_peaks(tf, cell)
        }

    accessibility_by_cell = {
        cell: dataset.get_accessibility(cell)
        for _, cell in method_set.pairs
        if dataset.sample_sheet.get_paths(ACCESSIBILITY, cell)
    }
    regression_plan = build_regression_plan(
        method_set=method_set,
        label_store=label_store,
        label_settings=label_settings,
        scored_accessibility=accessibility_by_cell,
        training_cells=training_labels,
    )
    requested_regions = _find_bin_center_ranges(method_set, bins)
    estimated_seconds = _estimate_binding_seconds(method_set, regression_plan, requested_regions)

    cache_inputs = [
        asdict(bins),
        pooling,
        [(pair, asdict(label_files)) for pair, label_files in labels.items()],
        [list(map(asdict, tf_labels.values())) for tf_labels in training_labels.values()],
        {cell: coverage.track.directory for cell, coverage in accessibility_by_cell.items()},
        regression_plan.fingerprint,
    ]
    file_names = [CURVES_FILE_NAME, *image_names.values()]
    return BindingPlan(
        method_set=method_set,
        result_spec=_build_result_spec(method_set, cache_inputs, file_names, estimated_seconds),
        bins=bins,
        pooling=pooling,
        requested_regions=requested_regions,
        label_settings=label_settings,
        labels=labels,
        training_labels=training_labels,
        accessibility_by_cell=accessibility_by_cell,
        regression_plan=regression_plan,
        image_names=image_names,
        estimated_seconds=estimated_seconds,
    )


def build_signal_plan(
    method_set: MethodSet, arguments: EvaluateArguments, progress: Progress
) -> SignalPlan:
    """Store the peaks of the scored pairs, and select the random split, if one applies."""
    if arguments.options.bins != SINGLE_BASE_GRID:
        raise InputError("--bin", "signal is scored in windows, base by base", "Remove --bin.")
    for file in method_set.prediction_files.values():
        if file.score_table:
            raise InputError(file.path, "a DREAM table is not a signal", "Give a bigWig.")

    has_explicit_region = arguments.selection.regions or arguments.options.regions_file
    seed = None if has_explicit_region else _find_random_split_seed(method_set)
    label_store = LabelStore(method_set.dataset, progress)
    labels = {
        (tf, cell): label_store.prepare_signal_labels(tf, cell, use_paper_protocol=seed is not None)
        for tf, cell in method_set.pairs
    }
    cache_inputs = [seed, [signal_files.windows_path for signal_files in labels.values()]]
    return SignalPlan(
        method_set=method_set,
        result_spec=_build_result_spec(method_set, cache_inputs),
        labels=labels,
        random_split_seed=seed,
    )


def _build_result_spec(
    method_set: MethodSet,
    task_cache_inputs: object,
    extra_file_names: Iterable[str] = (),
    estimated_seconds: float | None = None,
) -> ResultSpec:
    return ResultSpec(
        result_type="evaluation",
        cache_inputs=[method_set.fingerprint, task_cache_inputs],
        file_names=[METRICS_FILE_NAME, *extra_file_names],
        marker_name=METRICS_FILE_NAME,
        dataset=method_set.dataset,
        models=method_set.models,
        input_files=method_set.input_files,
        workload=Workload.INFERENCE if method_set.bindings else Workload.SHARDED_IO,
        estimated_seconds=estimated_seconds,
    )


def _resolve_method_label_settings(method_set: MethodSet) -> LabelConfig:
    """Return the job file's `labels`, or else those that the methods were trained on."""
    training_settings = [model.card.labels for model in method_set.models]
    for file in method_set.prediction_files.values():
        if file.model_entry:
            training_settings.append(file.model_entry.labels)
    return resolve_label_settings(method_set.dataset, training_settings)


def _prepare_binned_labels(
    label_store: LabelStore, settings: LabelConfig, bin_size: int, tf: str, cell: str
) -> LabelFiles:
    labels = label_store.prepare_labels(tf, cell, settings, bin_size)
    if all(read_peak_record(path).is_dream_binned for path in labels.peak_paths):
        # DREAM scores every bin of its tables, including those on unknown bases.
        return replace(labels, exclusion_paths=label_store.prepare_blacklist())
    return labels


def _find_bin_center_ranges(method_set: MethodSet, bins: BinGrid) -> IntervalSet:
    """Return `BindingPlan.requested_regions`, or raise InputError if no bin fits in the region."""
    assembly = method_set.dataset.assembly
    ranges = []
    for interval in assembly.to_intervals(method_set.region):
        centers = bins.get_centers_in_region(interval)
        if centers:
            contig_offset = assembly.offsets[interval.chrom]
            ranges.append((contig_offset + centers[0], contig_offset + centers[-1] + 1))
    if not ranges:
        reason = f"no whole bin of {bins.size:,} bases lies in {method_set.region_name}"
        raise InputError("--bin", reason, "Choose smaller bins or larger regions.")
    return IntervalSet.from_ranges(*ranges)


def _estimate_binding_seconds(
    method_set: MethodSet, regression_plan: RegressionPlan, regions: IntervalSet
) -> float:
    pair_count = len(method_set.pairs)
    track_count = method_set.track_count + BASELINE_TRACKS_PER_PAIR * pair_count
    cost_per_base = sum(binding.cost_per_base for binding in method_set.bindings)
    cost_per_base += TRACK_COST_PER_BASE * track_count
    cost_per_base += REGRESSION_COST_PER_BASE * len(regression_plan.labels)
    total_cost = regions.base_count * cost_per_base + METRICS_COST_PER_PAIR * pair_count
    return total_cost * cost.SECONDS_PER_INFERENCE_BASE


def _find_random_split_seed(method_set: MethodSet) -> int | None:
    """Return the job file's seed, or else the first method's; None if the job splits by region."""
    split = method_set.dataset.config.split
    if split.regions_by_split:
        return None
    seeds = [split.random]
    seeds += [binding.random_split_seed for binding in method_set.bindings]
    seeds += [file.random_split_seed for file in method_set.prediction_files.values()]
    return next((seed for seed in seeds if seed is not None), None)
