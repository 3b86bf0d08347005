"""Decides which networks to train: their TFs, cells, splits, seeds and trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import ceil
from typing import Literal, NamedTuple

from tfscale.config.job_config import LabelConfig, SplitConfig
from tfscale.config.sample_sheet import PEAKS
from tfscale.config.split import resolve_split_intervals, resolve_training_split
from tfscale.dataset.dataset import Dataset
from tfscale.dataset.labels import LabelStore
from tfscale.errors import InputError, build_suggestion_hint, format_list
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.signal_windows import PAPER_SPLIT_RANGES
from tfscale.models.registry import NetworkSpec
from tfscale.store.labels import LabelFiles, read_interval_union
from tfscale.store.model import StoredModel
from tfscale.training.settings import TrainingSettings
from tfscale.training.tasks import get_task

type SplitName = Literal["train", "validation"]
# By cell, and then by TF.
type LabelsByCell = dict[str, dict[str, LabelFiles]]


class NoPeakError(InputError):
    """A TF has no peak to train or validate on."""


@dataclass(frozen=True)
class TrainingRunSpec:
    """One network to train.

    Attributes:
        tfs: The TF of each output.
        member_name: Names the ensemble's member in messages.
        settings: Its hyperparameters and seed.
        split: The regions from which its labels are taken.
        training_labels: The labels of its training cells.
        validation_labels: The labels of its validation cells.
        site_counts: The number of training peaks of each TF.
        member_index: Its index in the ensemble. Of one member's trials, only the best is stored.
        trial_number: Which of that member's trials this is, from 1.
    """

    tfs: tuple[str, ...]
    member_name: str
    settings: TrainingSettings
    split: SplitConfig
    training_labels: LabelsByCell
    validation_labels: LabelsByCell
    site_counts: dict[str, int]
    member_index: int
    trial_number: int = 1

    @property
    def title(self) -> str:
        """The name of this run in messages."""
        if self.settings.trials == 1:
            return self.member_name
        return f"{self.member_name}, trial {self.trial_number}"

    @property
    def site_count(self) -> int:
        """The number of training peaks of all TFs."""
        return sum(self.site_counts.values())

    @property
    def cells(self) -> list[str]:
        """The training cells, followed by the other validation cells."""
        return list(self.training_labels | self.validation_labels)

    def get_labels(self, split_name: SplitName) -> LabelsByCell:
        """Return the training or the validation labels."""
        return self.training_labels if split_name == "train" else self.validation_labels

    def list_tf_cells(self, tf: str, split_name: SplitName) -> list[str]:
        """Return the cells of one split that have labels of `tf`."""
        return [cell for cell, labels in self.get_labels(split_name).items() if tf in labels]


class _CellAssignment(NamedTuple):
    training_cells: list[str]
    validation_cells: list[str]


class RunSpecBuilder:
    """Builds and validates the runs of a job, for any group of its TFs.

    Attributes:
        split: The job's split, with the defaults filled in.
    """

    def __init__(
        self,
        label_store: LabelStore,
        network_spec: NetworkSpec,
        base_model: StoredModel | None,
        has_named_tfs: bool,
    ) -> None:
        """Resolve the split.

        Args:
            label_store: Gives the dataset and its labels.
            network_spec: The architecture of every network.
            base_model: The model that TFs are added to, whose split is the default.
            has_named_tfs: Whether the user named the TFs, so that an empty peak file is an error.
        """
        self.label_store = label_store
        self.dataset = label_store.dataset
        self.network_spec = network_spec
        self.base_model = base_model
        self.has_named_tfs = has_named_tfs
        self._get_split = cache(self._resolve_split)
        self.split = self._get_split(0)

    def build_run_specs(self, tfs: tuple[str, ...]) -> list[TrainingRunSpec]:
        """Return a run for each trial of each member of the ensemble that predicts `tfs`.

        Raises:
            NoPeakError: A TF has no usable peak in the training or the validation region.
            InputError: A TF is unknown, or has peaks only in held-out cells.
        """
        settings = self.dataset.config.training
        name = tfs[0] if len(tfs) == 1 else f"{len(tfs)} TFs"
        assignments_by_member = self._list_folds(tfs) * settings.members
        is_ensemble = len(assignments_by_member) > 1
        run_specs = []
        for member_index, assignments in enumerate(assignments_by_member):
            training_cells, validation_cells = zip(*assignments, strict=True)
            member = TrainingRunSpec(
                tfs=tfs,
                member_name=f"{name} {member_index + 1}" if is_ensemble else name,
                settings=replace(settings, seed=settings.seed + member_index),
                split=self._get_split(member_index if settings.crisscross else 0),
                training_labels=self._prepare_labels(tfs, training_cells),
                validation_labels=self._prepare_labels(tfs, validation_cells),
                site_counts={},
                member_index=member_index,
            )
            site_counts = {tf: self._count_sites(member, tf, "train") for tf in tfs}
            for tf in tfs:
                # This raises if the TF cannot be validated.
                self._count_sites(member, tf, "validation")
            for trial, trial_settings in enumerate(member.settings.sample_trial_settings(), 1):
                run_specs.append(
                    replace(
                        member, trial_number=trial, settings=trial_settings, site_counts=site_counts
                    )
                )
        return run_specs

    def _resolve_split(self, partition_index: int) -> SplitConfig:
        config = self.dataset.config
        split = config.split
        recipe = config.training.resolved_recipe
        if split.random is not None and not recipe.uses_fixed_windows:
            reason = "split.random is for the fixed windows of the GNet paper's recipe"
            hint = "Remove split.random, or set training.recipe to paper."
            raise InputError(self.dataset.config_path, reason, hint)
        if not split.regions_by_split:
            if self.base_model and self.base_model.card.split:
                return split.model_copy(update=self.base_model.card.split.regions_by_split)
            if recipe.uses_fixed_windows:
                seed = config.training.seed if split.random is None else split.random
                return split.model_copy(update={"random": seed})
        return resolve_training_split(
            split,
            self.dataset.assembly,
            config.training.seed,
            self.dataset.config_path,
            partition_index,
            recipe.uses_paper_split,
        )

    def _list_folds(self, tfs: Sequence[str]) -> list[list[_CellAssignment]]:
        """Return the cells of each TF in each fold. Without crisscross, there is one fold."""
        assignments = [self._assign_cells(tf) for tf in tfs]
        if not self.dataset.config.training.crisscross:
            fold = [
                _CellAssignment(training_cells, validation_cells or training_cells)
                for training_cells, validation_cells in assignments
            ]
            return [fold]
        if not self.network_spec.architecture_info.can_crisscross(len(tfs)):
            architecture = self.network_spec.architecture
            reason = f"the architecture {architecture} does not support training.crisscross"
            hint = "Use training.members, or --arch leopard."
            raise InputError(self.dataset.config_path, reason, hint)
        # Each cell trains one network, which is validated on the next cell.
        training_cells, validation_cells = assignments[0]
        folds = []
        for index, cell in enumerate(training_cells):
            next_cell = training_cells[(index + 1) % len(training_cells)]
            folds.append([_CellAssignment([cell], validation_cells or [next_cell])])
        return folds

    def _assign_cells(self, tf: str) -> _CellAssignment:
        """Return the training cells of `tf`, and those of `split.validation_cells` that it has."""
        sample_sheet = self.dataset.sample_sheet
        if tf not in sample_sheet.tfs:
            hint = build_suggestion_hint(tf, sample_sheet.tfs)
            raise InputError(sample_sheet.path, f"no peaks for a TF named {tf!r}", hint)
        candidate_cells = self.dataset.get_training_cells(tf)
        if not candidate_cells:
            reason = f"{tf} has peaks only in held-out cells"
            raise InputError(sample_sheet.path, reason, f"Add peaks of {tf} in a training cell.")
        training_cells = self._select_cells_with_peaks(tf, candidate_cells)
        if not training_cells:
            source = _format_peak_paths(self.dataset, tf, candidate_cells)
            reason = f"every peak file of {tf} in a training cell is empty on this genome"
            raise NoPeakError(source, reason, "Give files that hold peaks.")
        validation_cells = sorted(set(self.split.validation_cells))
        return _CellAssignment(training_cells, self._select_cells_with_peaks(tf, validation_cells))

    def _select_cells_with_peaks(self, tf: str, cells: Sequence[str]) -> list[str]:
        return [cell for cell in cells if self.label_store.has_peaks(tf, cell, self.has_named_tfs)]

    def _prepare_labels(self, tfs: Sequence[str], cells_by_tf: Sequence[list[str]]) -> LabelsByCell:
        settings = self.dataset.config.labels
        if get_task(self.network_spec).requires_signal_tracks:
            # Signal windows are positioned by whole peaks.
            settings = LabelConfig()
        bin_size = self.network_spec.bins.size
        labels: LabelsByCell = {}
        for tf, cells in zip(tfs, cells_by_tf, strict=True):
            for cell in cells:
                label_files = self.label_store.prepare_labels(tf, cell, settings, bin_size)
                labels.setdefault(cell, {})[tf] = label_files
        return dict(sorted(labels.items()))

    def _count_sites(self, run_spec: TrainingRunSpec, tf: str, split_name: SplitName) -> int:
        """Count the peaks of `tf` in one split, or raise NoPeakError if it has none."""
        regions = resolve_run_regions(self.dataset, run_spec.split)
        region = regions.get(split_name, IntervalSet.from_ranges())
        region -= read_interval_union(self.label_store.prepare_blacklist())
        site_count = 0
        for cell in run_spec.list_tf_cells(tf, split_name):
            peak_paths = run_spec.get_labels(split_name)[cell][tf].peak_paths
            site_count += len(read_interval_union(peak_paths) & region)
        if not site_count:
            raise build_no_peak_error(self.dataset, run_spec, tf, split_name)
        if run_spec.split.random is None:
            return site_count
        start_fraction, end_fraction = PAPER_SPLIT_RANGES[split_name]
        return ceil(site_count * (end_fraction - start_fraction))


def resolve_run_regions(dataset: Dataset, split: SplitConfig) -> dict[str, IntervalSet]:
    """Return the regions of `split` by name. A random split draws from the whole genome."""
    if split.random is not None:
        return dict.fromkeys(("train", "validation"), dataset.assembly.get_genome_intervals())
    return resolve_split_intervals(split, dataset.assembly, dataset.config_path)


def build_no_peak_error(
    dataset: Dataset, run_spec: TrainingRunSpec, tf: str, split_name: SplitName
) -> NoPeakError:
    """Return the error for a TF that has no usable peak in one split of `run_spec`."""
    source = _format_peak_paths(dataset, tf, run_spec.list_tf_cells(tf, split_name))
    region_name = "training" if split_name == "train" else split_name
    regions = format_list(run_spec.split.regions_by_split.get(split_name, []), 3)
    reason = f"no {tf} peak lies on usable bases of the {region_name} region ({regions})"
    hint = (
        f"Change split.{split_name} in {dataset.config_path}, check the peaks' assembly, or "
        f"remove {tf} from the sample sheet."
    )
    return NoPeakError(source, reason, hint)


def _format_peak_paths(dataset: Dataset, tf: str, cells: Sequence[str]) -> str:
    paths = []
    for cell in cells:
        paths += dataset.sample_sheet.get_paths(PEAKS, cell, tf)
    return format_list(paths, 3)
