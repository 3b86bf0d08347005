"""Plans and fits the logistic regression baseline: the regression that initializes an atlas."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial

from tfscale.config.job_config import LabelConfig
from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.dataset.coverage import Coverage
from tfscale.dataset.labels import LabelStore
from tfscale.dataset.normalization import normalize_coverages, prepare_reference_distribution
from tfscale.distributed import cost
from tfscale.distributed.executor import Executor
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.motif import Motif
from tfscale.scoring.method_set import MethodProvenance, MethodSet
from tfscale.scoring.regression import RegressionTask
from tfscale.scoring.track_scorers import MethodScorer, predict_regression
from tfscale.store.labels import LabelFiles
from tfscale.store.tracks import NormalizedTrack, StoredTrack


@dataclass(frozen=True, kw_only=True)
class RegressionPlan:
    """The inputs of one regression for each TF that has a training cell with accessibility.

    Attributes:
        sequence_track: The genome.
        labels: The labels to fit on, by TF and then by cell.
        motifs: The known motif of each TF of `labels`, if it has one.
        accessibility_by_cell: The tracks of the scored and the training cells.
        reference_coverages: The tracks whose mean distribution accessibility is normalized to.
        training_region: The bases to fit on, in global coordinates.
        is_region_held_out: Whether `training_region` is disjoint from the scored region.
    """

    sequence_track: StoredTrack
    labels: dict[str, dict[str, LabelFiles]]
    motifs: dict[str, Motif | None]
    accessibility_by_cell: dict[str, Coverage]
    reference_coverages: list[Coverage]
    training_region: IntervalSet
    is_region_held_out: bool

    @property
    def coverages(self) -> list[Coverage]:
        """Every track that must be prepared before `fit_regression_baseline`."""
        return [*self.accessibility_by_cell.values(), *self.reference_coverages]

    @property
    def fingerprint(self) -> object:
        """A JSON-serializable value that changes whenever the baseline's scores would."""
        return [
            self.training_region.boundaries.tolist(),
            [coverage.track.directory for coverage in self.coverages],
            [list(map(asdict, tf_labels.values())) for tf_labels in self.labels.values()],
            [motif.frequencies.tolist() if motif else None for motif in self.motifs.values()],
        ]

    def get_provenance(self, tf: str, cell: str) -> MethodProvenance:
        """Return whether the regression of `tf` is fitted without `cell` and the scored region."""
        is_cell_held_out = cell not in self.labels.get(tf, {})
        return MethodProvenance(None, is_cell_held_out, self.is_region_held_out)


@dataclass(frozen=True)
class RegressionBaseline:
    """The fitted regressions.

    Attributes:
        tasks: The regression of each TF that has a peak to fit on.
        signals: The normalized accessibility of each cell.
    """

    tasks: dict[str, RegressionTask]
    signals: dict[str, NormalizedTrack]

    def get_scorer(self, tf: str, cell: str) -> MethodScorer | None:
        """Return the scorer of `tf` in `cell`, or None if `tf` has no regression."""
        if tf not in self.tasks:
            return None
        return MethodScorer(partial(predict_regression, self.tasks[tf], self.signals[cell]))


def build_regression_plan(
    *,
    method_set: MethodSet,
    label_store: LabelStore,
    label_settings: LabelConfig,
    scored_accessibility: Mapping[str, Coverage],
    training_cells: Mapping[str, Iterable[str]],
) -> RegressionPlan:
    """Select the cells and the region that each TF's regression is fitted on.

    Args:
        method_set: Gives the dataset, the scored pairs, the scored region and the split.
        label_store: Stores the training cells' peaks.
        label_settings: How peaks become labels.
        scored_accessibility: The track of each scored cell that has one.
        training_cells: For each TF, the cells whose peaks may be fitted on.
    """
    dataset = method_set.dataset
    labels: dict[str, dict[str, LabelFiles]] = {}
    accessibility_by_cell = {}
    for tf, scored_cell in method_set.pairs:
        if scored_cell not in scored_accessibility:
            continue
        accessibility_by_cell[scored_cell] = scored_accessibility[scored_cell]
        for cell in training_cells[tf]:
            if dataset.sample_sheet.get_paths(ACCESSIBILITY, cell):
                tf_labels = labels.setdefault(tf, {})
                tf_labels[cell] = label_store.prepare_labels(tf, cell, label_settings)
                accessibility_by_cell[cell] = dataset.get_accessibility(cell)
    dataset.log_motif_database(label_store.progress)
    motifs = {tf: dataset.get_motif(tf) for tf in labels}

    # Test cells that only the models name are excluded from the reference, as in training.
    model_test_cells: set[str] = set()
    for tf in labels:
        configured_cells = dataset.config.split.get_test_cells(tf)
        model_test_cells |= method_set.test_cells[tf].difference(configured_cells)
    reference_coverages = dataset.get_reference_coverages(model_test_cells) if labels else []

    training_region = _select_training_region(method_set)
    return RegressionPlan(
        sequence_track=dataset.sequence_track,
        labels=labels,
        motifs=motifs,
        accessibility_by_cell=accessibility_by_cell,
        reference_coverages=reference_coverages,
        training_region=training_region,
        is_region_held_out=not (training_region & method_set.region),
    )


def fit_regression_baseline(plan: RegressionPlan, executor: Executor) -> RegressionBaseline:
    """Fit the regressions that are not cached. `plan.coverages` must have been prepared."""
    reference_path = None
    if plan.reference_coverages:
        reference_path = prepare_reference_distribution(executor, plan.reference_coverages)
    coverages = list(plan.accessibility_by_cell.values())
    normalized_tracks = normalize_coverages(executor, coverages, reference_path)
    signals = dict(zip(plan.accessibility_by_cell, normalized_tracks, strict=True))

    tasks = {}
    for tf, tf_labels in plan.labels.items():
        task = RegressionTask.from_inputs(
            workdir=executor.workdir,
            sequence=plan.sequence_track,
            cells=[(signals[cell], labels) for cell, labels in tf_labels.items()],
            region=plan.training_region,
            known_motif=plan.motifs[tf],
        )
        if task.is_fitted or task.has_peaks:
            tasks[tf] = task
    unfitted_tasks = [task for task in tasks.values() if not task.is_fitted]
    estimated_seconds = len(unfitted_tasks) * cost.SECONDS_PER_REGRESSION
    executor.map_tasks("Fitting regressions", RegressionTask.fit, unfitted_tasks, estimated_seconds)
    return RegressionBaseline(tasks, signals)


def _select_training_region(method_set: MethodSet) -> IntervalSet:
    """Return the split's training region, or else the unscored bases, or else the genome."""
    split_region = method_set.get_split_region("train")
    if split_region:
        return split_region
    genome_intervals = method_set.dataset.assembly.get_genome_intervals()
    return (genome_intervals - method_set.region) or genome_intervals
