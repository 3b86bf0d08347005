"""Binds a trained model to a dataset: the tracks that it reads, and what its training has seen."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from tfscale.config.job_config import JobConfig, LabelConfig, ReadFilterConfig, SplitConfig
from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.config.split import is_region_held_out, resolve_split_intervals
from tfscale.dataset import preprocess
from tfscale.dataset.coverage import Coverage
from tfscale.dataset.dataset import Dataset
from tfscale.dataset.normalization import prepare_network_inputs, prepare_reference_distribution
from tfscale.distributed.executor import Executor
from tfscale.errors import InputError, format_list
from tfscale.genome.assembly import Assembly
from tfscale.genome.bins import BinGrid
from tfscale.genome.intervals import IntervalSet
from tfscale.progress import Progress
from tfscale.scoring.diagnostics import iter_failure_warnings
from tfscale.scoring.distribution_shift import detect_distribution_shift
from tfscale.scoring.inference_spec import InferenceSpec, TfCellPair
from tfscale.store.model import StoredModel
from tfscale.store.model_card import ModelMember
from tfscale.store.tracks import StoredTrack
from tfscale.training.tasks import Task, get_task

# Post-processing one base of one track, relative to running Leopard's network over one base.
TRACK_COST_PER_BASE = 0.015
# The bases beyond the networks' context that are prepared too, for motif scores, the report's loci
# and the detection of long runs of N.
PREPARED_FLANK_SIZE = 1 << 16


class ModelBinding:
    """A model, the TF and cell pairs that it is to predict, and its inputs in a dataset.

    Attributes:
        dataset: The job's dataset, with the model's read filters.
        model: The verified model.
        pairs: The tracks to predict.
        members: The networks that predict any TF of `pairs`.
        signals: The tracks that the networks read, by cell and then by the name of the input.
        configured_reference: The job's `accessibility.reference`, if the model lacks its own.
        configured_average: The job's `accessibility.average`, if the model lacks its own.
        covered_regions: The contigs that the model can predict, in global coordinates.
    """

    def __init__(
        self, dataset: Dataset, model: StoredModel, pairs: list[TfCellPair], progress: Progress
    ) -> None:
        """Validate that `model` can predict `pairs`, and send any warnings to `progress`."""
        model.verify_integrity()
        read_filters = select_read_filters(dataset.config, model, progress)
        self.dataset = dataset.with_read_filters(read_filters)
        self.model = model
        self.pairs = pairs
        self._progress = progress
        self.members = [member for member in model.card.members if set(member.tfs) & set(self.tfs)]

        networks = [member.network for member in self.members]
        cells = dict.fromkeys(cell for _, cell in pairs)
        self.signals = {cell: self.dataset.get_input_coverages(cell, *networks) for cell in cells}
        for warning in iter_failure_warnings(self.members, self.tfs):
            progress.log_warning(warning)

        self.configured_reference = self._find_configured_reference(dataset)
        self.configured_average = self._find_configured_average(dataset)
        normalization = model.card.normalisation
        settings = dataset.config.accessibility
        has_unused_average = normalization.average and settings.average
        has_unused_reference = normalization.method and settings.reference
        if has_unused_average or has_unused_reference:
            progress.log_diagnostic(f"{model.path} uses its own average and reference, as trained")

        assembly = dataset.assembly
        self.covered_regions = assembly.get_genome_intervals()
        if normalization.average and model.card.genome:
            shared_contigs = assembly.match_contigs(model.card.genome, model.path)
            self.covered_regions = assembly.parse_regions(list(shared_contigs), "")

    def _find_configured_reference(self, dataset: Dataset) -> Coverage | None:
        settings = dataset.config.accessibility
        if self.model.card.normalisation.method or settings.normalise == "none":
            return None
        if not settings.reference:
            alternative = " (or `normalise: none` for normalized tracks)"
            raise self._build_missing_track_error("reference", alternative)
        return dataset.get_coverage_from_path(settings.reference)

    def _find_configured_average(self, dataset: Dataset) -> Coverage | None:
        needs_average = any(member.network.difference_channel for member in self.members)
        if self.model.card.normalisation.average or not needs_average:
            return None
        if not dataset.config.accessibility.average:
            raise self._build_missing_track_error("average")
        return dataset.get_coverage_from_path(dataset.config.accessibility.average)

    def _build_missing_track_error(self, track_name: str, alternative: str = "") -> InputError:
        reason = (
            f"this imported model has no {track_name} track, and predictions without the track "
            "that it was trained with would be wrong"
        )
        hint = (
            f"Import the model again with --{track_name}, or set "
            f"accessibility.{track_name}{alternative} in {self.dataset.config_path}."
        )
        return InputError(self.model.path, reason, hint)

    @cached_property
    def tfs(self) -> list[str]:
        """The TFs of `pairs`, in order."""
        return list(dict.fromkeys(tf for tf, _ in self.pairs))

    @property
    def coverages(self) -> list[Coverage]:
        """Every track that must be prepared before `build_inference_spec`."""
        coverages: list[Coverage] = []
        for cell_coverages in self.signals.values():
            coverages += cell_coverages.values()
        for configured_coverage in (self.configured_reference, self.configured_average):
            if configured_coverage:
                coverages.append(configured_coverage)
        return coverages

    @property
    def fingerprint(self) -> object:
        """A JSON-serializable value that changes whenever the predictions would."""
        track_directories = [coverage.track.directory for coverage in self.coverages]
        sequence_directory = self.dataset.sequence_track.directory
        return self.model.fingerprint, sequence_directory, self.pairs, track_directories

    @property
    def bins(self) -> BinGrid:
        """The bins that the model's output at a base stands for."""
        return self.members[0].network.bins

    @property
    def task(self) -> Task:
        """What the model predicts."""
        return get_task(self.members[0].network)

    @property
    def label_settings(self) -> LabelConfig:
        """How peaks become the labels that the predictions are scored on."""
        return resolve_label_settings(self.dataset, [self.model.card.labels])

    @property
    def cost_per_base(self) -> float:
        """The work of predicting all `pairs` at one base, where Leopard's network costs 1."""
        total_cost = TRACK_COST_PER_BASE * len(self.pairs)
        for member in self.members:
            member_tfs = set(member.tfs)
            pass_count = 1
            if member.network.accessibility:
                pass_count = len({cell for tf, cell in self.pairs if tf in member_tfs})
            total_cost += member.network.architecture_info.relative_cost * pass_count
        return total_cost

    def get_tf_members(self, tf: str) -> list[ModelMember]:
        """Return the ensemble that predicts `tf`."""
        return [member for member in self.members if tf in member.tfs]

    @cached_property
    def split(self) -> SplitConfig | None:
        """The model's split; None if it was imported, or trained on another assembly."""
        if is_model_compatible(self.model, self.dataset.assembly):
            return self.model.card.split
        return None

    @cached_property
    def split_regions(self) -> dict[str, IntervalSet]:
        """The regions of `split` by name, in the dataset's global coordinates."""
        model_assembly = self.model.assembly
        if not (self.split and model_assembly):
            return {}
        regions = resolve_split_intervals(self.split, model_assembly, self.model.path)
        return {
            name: self.dataset.assembly.remap_from(intervals, model_assembly)
            for name, intervals in regions.items()
        }

    @property
    def random_split_seed(self) -> int | None:
        """The seed of the model's split, if it split windows at random."""
        return self.split.random if self.split else None

    def is_region_held_out(self, region: IntervalSet) -> bool | None:
        """Return whether training and validation avoided `region`, or None if that is unknown."""
        if self.random_split_seed is not None:
            return False
        return is_region_held_out(region, self.split_regions)

    def is_cell_held_out(self, tf: str, cell: str) -> bool | None:
        """Return whether no network saw the peaks of `tf` in `cell`, or None if that is unknown."""
        if not self.dataset.config.samples:
            # A name that is given with --accessibility identifies no cell type.
            return None
        trainings = [member.training for member in self.get_tf_members(tf)]
        if any(training and cell in training.cells_of[tf] for training in trainings):
            return False
        return True if all(trainings) else None

    def restrict_to_covered_regions(
        self, requested_regions: IntervalSet, is_explicit: bool
    ) -> IntervalSet:
        """Remove from `requested_regions` the contigs that the model's average track lacks.

        Raises:
            InputError: A contig would be removed, and the user named it (`is_explicit`).
        """
        uncovered = self.dataset.assembly.to_intervals(requested_regions - self.covered_regions)
        if uncovered:
            contig_names = format_list([interval.chrom for interval in uncovered], 4)
            reason = f"the model has no average accessibility for {contig_names}"
            if is_explicit:
                hint = "Choose other regions, or train on a genome that has these contigs."
                raise InputError(self.model.path, reason, hint)
            self._progress.log_diagnostic(f"{self.model.path}: {reason}, so they are left out")
        return requested_regions & self.covered_regions

    def get_input_regions(self, regions: IntervalSet) -> IntervalSet:
        """Return the bases that must be prepared to predict `regions`, in global coordinates."""
        assembly = self.dataset.assembly
        network_classes = {member.network.get_network_class() for member in self.members}
        ranges = []
        for interval in assembly.to_intervals(regions):
            offset = assembly.offsets[interval.chrom]
            for network_class in network_classes:
                start, end = network_class.get_context_range(
                    interval.start, interval.end, assembly.sizes[interval.chrom]
                )
                ranges.append((offset + start, offset + end))
        return IntervalSet.from_ranges(*ranges).expand_intervals(PREPARED_FLANK_SIZE)

    def build_inference_spec(self, executor: Executor, exact: bool) -> InferenceSpec:
        """Normalize the prepared `coverages`, and describe the model and inputs for a worker."""
        assembly = self.dataset.assembly
        reference_path = self.model.reference_path
        if self.configured_reference:
            reference_path = prepare_reference_distribution(executor, [self.configured_reference])
        signals = prepare_network_inputs(executor, self.signals, reference_path)
        average = self._get_average()
        self._warn_of_distribution_shift(average, is_normalized=bool(reference_path))

        ensembles: dict[tuple[str, ...], list[ModelMember]] = {}
        for member in self.members:
            ensembles.setdefault(tuple(member.tfs), []).append(member)

        covered_regions = self.covered_regions
        if average:
            average_track, average_assembly = average
            missing_contigs = average_track.get_missing_contigs()
            covered_regions -= assembly.remap_from(missing_contigs, average_assembly)
        uncovered_regions = assembly.get_genome_intervals() - covered_regions
        missing_regions = {}
        for cell, cell_signals in signals.items():
            gaps = [signal.track.get_missing_contigs() for signal in cell_signals.values()]
            missing_regions[cell] = IntervalSet.union([uncovered_regions, *gaps])

        return InferenceSpec(
            model=self.model,
            ensembles=list(ensembles.values()),
            pairs=frozenset(self.pairs),
            assembly=assembly,
            sequence_track=self.dataset.sequence_track,
            signals=signals,
            average=average,
            covered_regions=covered_regions,
            missing_regions=missing_regions,
            exact=exact,
            tile_size=self.dataset.config.compute.tile_bases,
        )

    def _get_average(self) -> tuple[StoredTrack, Assembly] | None:
        if self.model.average_track and self.model.assembly:
            return self.model.average_track, self.model.assembly
        if self.configured_average:
            return self.configured_average.track, self.configured_average.assembly
        return None

    def _warn_of_distribution_shift(
        self, average: tuple[StoredTrack, Assembly] | None, is_normalized: bool
    ) -> None:
        tracks = {cell: inputs[ACCESSIBILITY] for cell, inputs in self.signals.items() if inputs}
        for cell, reason in detect_distribution_shift(self.model, tracks, average, is_normalized):
            self._progress.log_warning(f"{cell} is unlike the training tracks: {reason}")


def prepare_inference_specs(
    dataset: Dataset,
    executor: Executor,
    bindings: Sequence[ModelBinding],
    exact: bool,
    extra_coverages: Iterable[Coverage] = (),
    regions: IntervalSet | None = None,
) -> list[InferenceSpec]:
    """Prepare the genome and every model's inputs, and return a spec for each of `bindings`.

    Args:
        dataset: Gives the genome.
        executor: Writes the shards.
        bindings: The models.
        exact: Whether the networks are to compute in float32.
        extra_coverages: Other tracks to prepare in the same pass.
        regions: The only bases that will be predicted, in global coordinates; by default, all.
            The summary of the genome's N bases is then not guaranteed to exist.
    """
    coverages = []
    for binding in bindings:
        tf_names = format_list(binding.tfs, 6)
        executor.progress.log_info(f"The model of {tf_names} is {binding.model.path}")
        coverages += binding.coverages
    input_regions = None
    if regions is not None and dataset.assembly.get_genome_intervals() - regions:
        input_regions = IntervalSet.union(
            binding.get_input_regions(regions) for binding in bindings
        )
    preprocess.prepare_inputs(executor, [*coverages, *extra_coverages], dataset, input_regions)
    return [binding.build_inference_spec(executor, exact) for binding in bindings]


def select_read_filters(
    config: JobConfig, model: StoredModel | None, progress: Progress
) -> ReadFilterConfig:
    """Return the filters that `model` was trained with, overridden by any that `config` sets."""
    if not (model and model.card.reads):
        return config.reads
    filters = model.card.reads.model_copy(update=config.reads.model_dump(exclude_unset=True))
    if filters != model.card.reads:
        progress.log_warning(
            f"reads are counted with {filters}, as the job asks, but {model.path} was trained "
            f"with {model.card.reads}"
        )
    return filters


def resolve_label_settings(
    dataset: Dataset, training_label_settings: Iterable[LabelConfig | None]
) -> LabelConfig:
    """Return the job file's `labels` if it sets them, or else those that the models trained on.

    Raises:
        InputError: The models' settings differ, and the job file sets none.
    """
    if "labels" in dataset.config.model_fields_set:
        return dataset.config.labels
    distinct_settings = {settings for settings in training_label_settings if settings}
    if len(distinct_settings) > 1:
        description = " and ".join(map(str, distinct_settings))
        reason = f"the methods were trained on different labels ({description})"
        raise InputError(dataset.config_path, reason, "Set `labels` to the ones to score on.")
    return distinct_settings.pop() if distinct_settings else dataset.config.labels


def is_model_compatible(model: StoredModel, assembly: Assembly) -> bool:
    """Return whether `model` names no genome, or one that shares contigs with `assembly`."""
    if not model.card.genome:
        return True
    try:
        return bool(assembly.match_contigs(model.card.genome, model.path))
    except InputError:
        return False
