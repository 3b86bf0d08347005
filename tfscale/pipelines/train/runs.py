"""Prepares a plan's inputs, and turns its run specs into runs that workers can execute."""

from dataclasses import dataclass
from typing import NamedTuple

from tfscale.config.sample_sheet import ACCESSIBILITY, SIGNAL
from tfscale.dataset import preprocess
from tfscale.dataset.cell_files import CellFiles, SignalCellFiles
from tfscale.dataset.normalization import (
    normalize_coverages,
    prepare_average_track,
    prepare_network_inputs,
    prepare_reference_distribution,
)
from tfscale.distributed.executor import Executor
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.train.base_model import load_shared_weights
from tfscale.pipelines.train.plan import TrainingPlan
from tfscale.pipelines.train.run_specs import (
    NoPeakError,
    SplitName,
    TrainingRunSpec,
    build_no_peak_error,
    resolve_run_regions,
)
from tfscale.pipelines.train.worker import TrainingRun
from tfscale.scoring.regression import RegressionTask
from tfscale.store.tracks import NormalizedTrack, StoredTrack


@dataclass(frozen=True)
class PreparedInputs:
    """The tracks that the networks read.

    Attributes:
        reference_path: The distribution that accessibility is normalized to, if it is.
        average_track: The average accessibility, if the networks read it.
        signals: By cell, and then by the name of the input.
    """

    reference_path: str | None
    average_track: StoredTrack | None
    signals: dict[str, dict[str, NormalizedTrack]]


class PreparedRun(NamedTuple):
    """A run, with the spec that names its TFs and cells."""

    spec: TrainingRunSpec
    run: TrainingRun


def prepare_training_inputs(plan: TrainingPlan, executor: Executor) -> PreparedInputs:
    """Write the shards, signal windows, quantile maps and average track that `plan` needs."""
    assembly = plan.dataset.assembly
    preprocess.prepare_inputs(executor, plan.coverages, plan.dataset)
    preprocess.prepare_signal_windows(executor, plan.signal_files.values(), assembly)

    reference_path = None
    if plan.base_model:
        reference_path = plan.base_model.reference_path
    elif plan.reference_coverages:
        reference_path = prepare_reference_distribution(executor, plan.reference_coverages)
    signals = prepare_network_inputs(executor, plan.coverages_by_cell, reference_path)

    average_track = None
    if plan.base_model:
        average_track = plan.base_model.average_track
    elif plan.configured_average:
        average_track = plan.configured_average.track
    elif plan.coverages_to_average:
        coverages = list(plan.coverages_to_average.values())
        tracks = normalize_coverages(executor, coverages, reference_path)
        average_track = prepare_average_track(executor, tracks, assembly)
    return PreparedInputs(reference_path, average_track, signals)


def build_runs(plan: TrainingPlan, inputs: PreparedInputs, model_path: str) -> list[PreparedRun]:
    """Return a run for each of `plan.run_specs`. `model_path` keeps two jobs' checkpoints apart."""
    shared_tracks = {"sequence": plan.dataset.sequence_track}
    if inputs.average_track:
        shared_tracks["average"] = inputs.average_track
    pretrained_weights = load_shared_weights(plan.base_model)
    runs = []
    for spec in plan.run_specs:
        regions = resolve_run_regions(plan.dataset, spec.split)
        run_key = plan.compute_run_key(spec)
        run = TrainingRun(
            title=f"Training {spec.title}",
            checkpoint_directory=plan.dataset.workdir.get_scratch_path(
                "train", run_key, model_path
            ),
            network_spec=plan.network_spec,
            settings=spec.settings,
            site_count=spec.site_count,
            shared_tracks=shared_tracks,
            training_cells=_build_cell_files(plan, inputs, spec, "train", regions),
            validation_cells=_build_cell_files(plan, inputs, spec, "validation", regions),
            regression_tasks=_build_regression_tasks(plan, inputs, spec, regions["train"]),
            pretrained_weights=pretrained_weights,
        )
        runs.append(PreparedRun(spec, run))
    return runs


def find_tfs_without_peaks(plan: TrainingPlan, runs: list[PreparedRun]) -> dict[str, NoPeakError]:
    """Return an error for each TF whose peaks all lie on N bases or on contigs with no signal.

    Only the prepared inputs show this, so the plan could not.
    """
    errors: dict[str, NoPeakError] = {}
    for spec, run in runs:
        cells_by_split: dict[SplitName, list[CellFiles]] = {
            "train": run.training_cells,
            "validation": run.validation_cells,
        }
        for split_name, cells in cells_by_split.items():
            for output_index, tf in enumerate(spec.tfs):
                if not any(cell.load_bound_intervals(output_index) for cell in cells):
                    errors.setdefault(tf, build_no_peak_error(plan.dataset, spec, tf, split_name))
    return errors


def describe_examples(runs: list[PreparedRun]) -> list[str]:
    """Return a log line for each distinct cell and split whose examples have a summary."""
    lines = []
    for spec, run in runs:
        for split_label, cell_names, cells in (
            ("training", spec.training_labels, run.training_cells),
            ("validation", spec.validation_labels, run.validation_cells),
        ):
            for cell_name, cell in zip(cell_names, cells, strict=True):
                description = cell.describe_examples()
                if description:
                    lines.append(f"{spec.tfs[0]} in {cell_name}, {split_label}: {description}")
    return list(dict.fromkeys(lines))


def _build_cell_files(
    plan: TrainingPlan,
    inputs: PreparedInputs,
    spec: TrainingRunSpec,
    split_name: SplitName,
    regions: dict[str, IntervalSet],
) -> list[CellFiles]:
    region = regions[split_name]
    cells: list[CellFiles] = []
    for cell, labels_by_tf in spec.get_labels(split_name).items():
        label_files = [labels_by_tf.get(tf) for tf in spec.tfs]
        signal_files = plan.signal_files.get((spec.tfs[0], cell))
        if signal_files:
            signals = {SIGNAL: NormalizedTrack(signal_files.track)}
            random_split = spec.split.get_random_split(split_name)
            cells.append(SignalCellFiles(signals, label_files, region, signal_files, random_split))
            continue
        tracks = [signal.track for signal in inputs.signals[cell].values()]
        if inputs.average_track:
            tracks.append(inputs.average_track)
        missing_contigs = IntervalSet.union(track.get_missing_contigs() for track in tracks)
        cells.append(CellFiles(inputs.signals[cell], label_files, region - missing_contigs))
    return cells


def _build_regression_tasks(
    plan: TrainingPlan, inputs: PreparedInputs, spec: TrainingRunSpec, region: IntervalSet
) -> list[RegressionTask]:
    if not plan.network_spec.accessibility:
        return []
    tasks = []
    for tf in spec.tfs:
        cells = [
            (inputs.signals[cell][ACCESSIBILITY], spec.training_labels[cell][tf])
            for cell in spec.list_tf_cells(tf, "train")
        ]
        task = RegressionTask.from_inputs(
            plan.dataset.workdir, plan.dataset.sequence_track, cells, region, plan.motifs[tf]
        )
        tasks.append(task)
    return tasks
