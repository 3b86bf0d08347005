"""The plan of a training job, which is made and validated before any work starts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from tfscale.config.job_config import SplitConfig
from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.dataset.coverage import Coverage
from tfscale.dataset.dataset import Dataset
from tfscale.dataset.labels import LabelStore
from tfscale.errors import FAIL_FAST, ErrorCollector, InputError, build_suggestion_hint, format_list
from tfscale.genome.motif import Motif
from tfscale.models.registry import NetworkSpec, get_architectures
from tfscale.pipelines.base import MODEL_RESULT_TYPE, ResultSpec, Workload
from tfscale.pipelines.train.base_model import select_tfs_to_add
from tfscale.pipelines.train.read_filters import select_training_read_filters
from tfscale.pipelines.train.run_specs import (
    NoPeakError,
    RunSpecBuilder,
    TrainingRunSpec,
    resolve_run_regions,
)
from tfscale.progress import Progress
from tfscale.scoring.model_binding import select_read_filters
from tfscale.store.labels import SignalLabelFiles
from tfscale.store.model import CARD_FILE_NAME, StoredModel
from tfscale.training.tasks import get_task


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The networks to train, and the tracks that they need.

    Attributes:
        dataset: The job's inputs, with the read filters of any base model.
        network_spec: The architecture of every network.
        base_model: The model that the TFs are added to, if any.
        split: The job's split, with the defaults filled in.
        has_named_tfs: Whether the user named the TFs, so that none may be left out.
        tfs: The TFs to train.
        untrainable_tfs: The sample sheet's other TFs, which have peaks in no training cell.
        run_specs: One for each trial of each network.
        motifs: Each TF's known motif, if the network reads accessibility.
        coverages_by_cell: The networks' input tracks, by cell and then by the name of the input.
        signal_files: The signal targets, by TF and cell, if the task has any.
        reference_coverages: The tracks whose mean distribution accessibility is normalized to.
        configured_average: The job file's `accessibility.average`, if it is used.
        coverages_to_average: By cell, the tracks from which the average is otherwise computed.
    """

    dataset: Dataset
    network_spec: NetworkSpec
    base_model: StoredModel | None
    split: SplitConfig
    has_named_tfs: bool
    tfs: tuple[str, ...]
    untrainable_tfs: list[str]
    run_specs: list[TrainingRunSpec] = field(default_factory=list)
    motifs: dict[str, Motif | None] = field(default_factory=dict)
    coverages_by_cell: dict[str, dict[str, Coverage]] = field(default_factory=dict)
    signal_files: dict[tuple[str, str], SignalLabelFiles] = field(default_factory=dict)
    reference_coverages: list[Coverage] = field(default_factory=list)
    configured_average: Coverage | None = None
    coverages_to_average: dict[str, Coverage] = field(default_factory=dict)

    @property
    def result_spec(self) -> ResultSpec:
        """What `run_pipeline` needs to know of the model."""
        run_keys = [self.compute_run_key(run_spec) for run_spec in self.run_specs]
        return ResultSpec(
            result_type=MODEL_RESULT_TYPE,
            cache_inputs=[run_keys, self.dataset.read_filters.model_dump()],
            file_names=[CARD_FILE_NAME],
            marker_name=CARD_FILE_NAME,
            dataset=self.dataset,
            workload=Workload.TRAINING,
            cached_message="This model was already trained; --overwrite trains it again.",
        )

    @property
    def coverages(self) -> list[Coverage]:
        """Every track that must be prepared."""
        coverages: list[Coverage] = []
        for cell_coverages in self.coverages_by_cell.values():
            coverages += cell_coverages.values()
        coverages += [self.dataset.get_chip_coverage(tf, cell) for tf, cell in self.signal_files]
        coverages += self.coverages_to_average.values()
        coverages += self.reference_coverages
        if self.configured_average:
            coverages.append(self.configured_average)
        return coverages

    def compute_run_key(self, run_spec: TrainingRunSpec) -> str:
        """Return a cache key that changes whenever the network of `run_spec` would."""
        input_tracks = {
            cell: [coverage.track.directory for coverage in self.coverages_by_cell[cell].values()]
            for cell in run_spec.cells
        }
        averaged_tracks = {
            cell: coverage.track.directory for cell, coverage in self.coverages_to_average.items()
        }
        window_paths = [
            files.windows_path for (tf, _), files in self.signal_files.items() if tf in run_spec.tfs
        ]
        motifs = [self.motifs.get(tf) for tf in run_spec.tfs]
        return self.dataset.workdir.compute_cache_key(
            input_tracks,
            averaged_tracks,
            [coverage.track.directory for coverage in self.reference_coverages],
            self.configured_average.track.directory if self.configured_average else None,
            window_paths,
            [(motif.name, motif.frequencies.tolist()) if motif else None for motif in motifs],
            self.base_model.fingerprint if self.base_model else None,
            asdict(self.network_spec),
            asdict(run_spec) | {"split": run_spec.split.model_dump()},
            # The worker count multiplies the batch size.
            self.dataset.config.compute.workers,
        )

    def format_summary_lines(self) -> list[str]:
        """Describe the split and the networks, for `check` and the start of training."""
        lines = self._describe_split()
        # One trial of each member stands for all of them.
        members = {(run_spec.tfs, run_spec.member_index): run_spec for run_spec in self.run_specs}
        lines += [self._describe_member(run_spec) for run_spec in members.values()]
        if self.network_spec.outputs > 1:
            run_spec = self.run_specs[0]
            for tf, site_count in run_spec.site_counts.items():
                cells = format_list(run_spec.list_tf_cells(tf, "train"))
                lines.append(f"  {tf}: {site_count:,} training sites in {cells}")
        tfs_without_motif = [tf for tf, motif in self.motifs.items() if not motif]
        if tfs_without_motif and self.network_spec.architecture_info.uses_initial_motifs:
            names = format_list(tfs_without_motif)
            lines.append(f"With no known motif, and so initialized from their peaks: {names}")
        if self.untrainable_tfs:
            names = format_list(self.untrainable_tfs)
            lines.append(f"Not trained, having peaks in no training cell: {names}")
        return lines

    def _describe_split(self) -> list[str]:
        regions = resolve_run_regions(self.dataset, self.split)
        lines = []
        for name, region_texts in self.split.regions_by_split.items():
            label = name.capitalize()
            if name not in self.dataset.config.split.regions_by_split:
                label += " (default split)"
            megabases = regions[name].base_count / 1e6
            lines.append(f"{label}: {format_list(region_texts)} ({megabases:,.1f} Mb)")
        if self.split.random is not None:
            lines.append("Windows are split at random, as in the GNet paper: overlapping ones leak")
        return lines

    def _describe_member(self, run_spec: TrainingRunSpec) -> str:
        title = run_spec.member_name
        if run_spec.settings.trials > 1:
            title += f", trials 1 to {run_spec.settings.trials}"
        line = (
            f"{title}: {run_spec.site_count:,} training sites in "
            f"{format_list(run_spec.training_labels)}; "
            f"validated in {format_list(run_spec.validation_labels)}"
        )
        if run_spec.split != self.split:
            line += f" on {format_list(run_spec.split.validation)}"
        return line


def build_training_plan(
    dataset: Dataset,
    progress: Progress,
    tfs: Sequence[str] = (),
    base_model: StoredModel | None = None,
    errors: ErrorCollector = FAIL_FAST,
) -> TrainingPlan:
    """Plan the training of `tfs`, and validate every input that it needs.

    Args:
        dataset: The job's inputs.
        progress: Receives warnings, such as of a TF that is left out.
        tfs: If empty, every TF that has peaks in a training cell.
        base_model: A model to add the TFs to.
        errors: Receives the errors that concern only one TF or cell.
    """
    if base_model:
        read_filters = select_read_filters(dataset.config, base_model, progress)
    else:
        read_filters = select_training_read_filters(dataset)
    dataset = dataset.with_read_filters(read_filters)
    sample_sheet = dataset.sample_sheet
    network_spec = build_network_spec(dataset)
    label_store = LabelStore(dataset, progress)
    builder = RunSpecBuilder(label_store, network_spec, base_model, has_named_tfs=bool(tfs))

    selected_tfs = tuple(dict.fromkeys(tfs))
    untrainable_tfs = []
    if not tfs:
        selected_tfs = tuple(tf for tf in sample_sheet.tfs if dataset.get_training_cells(tf))
        untrainable_tfs = [tf for tf in sample_sheet.tfs if tf not in selected_tfs]
    if not selected_tfs:
        hint = "Add peaks for a cell that is in neither test_cells nor validation_cells."
        raise InputError(sample_sheet.path, "no training cell has peaks", hint)
    if base_model:
        selected_tfs = select_tfs_to_add(
            dataset, base_model, network_spec, builder.split, selected_tfs, is_explicit=bool(tfs)
        )

    plan = TrainingPlan(
        dataset=dataset,
        network_spec=network_spec,
        base_model=base_model,
        split=builder.split,
        has_named_tfs=bool(tfs),
        tfs=selected_tfs,
        untrainable_tfs=untrainable_tfs,
    )
    plan = _plan_networks(plan, builder, _find_tf_errors(builder, selected_tfs), progress, errors)
    unknown_tfs = sorted(set(dataset.config.motifs.names) - set(sample_sheet.tfs))
    if unknown_tfs:
        progress.log_warning(
            f"motifs.names has TFs that the sample sheet lacks: {format_list(unknown_tfs)}"
        )
    return _plan_normalization(_plan_input_tracks(plan, label_store, errors))


def exclude_tfs(
    plan: TrainingPlan, tf_errors: Mapping[str, InputError], progress: Progress
) -> TrainingPlan:
    """Return `plan` without the TFs of `tf_errors`, and warn of each.

    Raises:
        InputError: The user named one of these TFs, or no TF remains.
    """
    label_store = LabelStore(plan.dataset, progress)
    builder = RunSpecBuilder(label_store, plan.network_spec, plan.base_model, plan.has_named_tfs)
    return _plan_networks(plan, builder, tf_errors, progress, FAIL_FAST)


def build_network_spec(dataset: Dataset) -> NetworkSpec:
    """Combine the architecture's defaults, the recipe's and the job file's `network` section."""
    options = dataset.config.network.model_dump(exclude_none=True)
    architecture = options.pop("architecture")
    if architecture not in get_architectures():
        hint = build_suggestion_hint(architecture, get_architectures())
        raise InputError("--arch", f"unknown architecture {architecture!r}", hint)
    if options.get("accessibility") is False:
        options["difference_channel"] = False
    recipe_options = dataset.config.training.resolved_recipe.network_options
    try:
        return replace(NetworkSpec.from_architecture(architecture, **recipe_options), **options)
    except ValueError as error:
        raise InputError(dataset.config_path, str(error), "Change --arch, or `network`.") from None


def _find_tf_errors(builder: RunSpecBuilder, tfs: Sequence[str]) -> dict[str, InputError]:
    """Plan each TF alone, and return the error of each that cannot be trained."""
    tf_errors = {}
    for tf in tfs:
        try:
            builder.build_run_specs((tf,))
        except InputError as error:
            if not error.is_collectable:
                raise
            tf_errors[tf] = error
    return tf_errors


def _plan_networks(
    plan: TrainingPlan,
    builder: RunSpecBuilder,
    tf_errors: Mapping[str, InputError],
    progress: Progress,
    errors: ErrorCollector,
) -> TrainingPlan:
    """Set the runs and motifs of those TFs of `plan` that are not in `tf_errors`."""
    tfs = tuple(tf for tf in plan.tfs if tf not in tf_errors)
    for tf, error in tf_errors.items():
        if isinstance(error, NoPeakError) and tfs and not plan.has_named_tfs:
            progress.log_warning(f"{tf} is left out: {error.reason}")
        else:
            errors.add(error)
    if not tfs:
        raise next(iter(tf_errors.values()))

    tf_groups = plan.network_spec.architecture_info.group_tfs(tfs)
    run_specs = []
    for tf_group in tf_groups:
        run_specs += builder.build_run_specs(tf_group)
    motifs = {}
    if plan.network_spec.accessibility:
        # The logistic regression baseline starts from these.
        plan.dataset.log_motif_database(progress)
        motifs = {tf: plan.dataset.get_motif(tf) for tf in tfs}
    network_spec = replace(plan.network_spec, outputs=len(tf_groups[0]))
    return replace(plan, tfs=tfs, network_spec=network_spec, run_specs=run_specs, motifs=motifs)


def _plan_input_tracks(
    plan: TrainingPlan, label_store: LabelStore, errors: ErrorCollector
) -> TrainingPlan:
    """Set the input tracks and signal targets of the cells that the runs of `plan` use."""
    cells = {cell for run_spec in plan.run_specs for cell in run_spec.cells}
    coverages_by_cell = {}
    for cell in sorted(cells):
        with errors.collect():
            coverages_by_cell[cell] = plan.dataset.get_input_coverages(cell, plan.network_spec)

    signal_files = {}
    if get_task(plan.network_spec).requires_signal_tracks:
        use_paper_protocol = plan.dataset.config.training.resolved_recipe.uses_fixed_windows
        for run_spec in plan.run_specs:
            (tf,) = run_spec.tfs
            for cell in run_spec.cells:
                with errors.collect():
                    signal_files[tf, cell] = label_store.prepare_signal_labels(
                        tf, cell, use_paper_protocol
                    )
    return replace(plan, coverages_by_cell=coverages_by_cell, signal_files=signal_files)


def _plan_normalization(plan: TrainingPlan) -> TrainingPlan:
    """Set the sources of the reference and the average. A base model has its own."""
    dataset = plan.dataset
    if plan.base_model or not plan.network_spec.accessibility:
        return plan
    plan = replace(plan, reference_coverages=dataset.get_reference_coverages())
    if not plan.network_spec.difference_channel:
        return plan
    average_path = dataset.config.accessibility.average
    if average_path:
        return replace(plan, configured_average=dataset.get_coverage_from_path(average_path))
    cells = dataset.sample_sheet.get_cells_with_samples(ACCESSIBILITY)
    coverages_to_average = {cell: dataset.get_accessibility(cell) for cell in cells}
    return replace(plan, coverages_to_average=coverages_to_average)
