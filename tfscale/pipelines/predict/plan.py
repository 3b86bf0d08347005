"""The plan of `submit predict`: its models, files, thresholds, labels and regions."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tfscale import filesystem
from tfscale.config.split import resolve_split_intervals
from tfscale.dataset.dataset import Dataset
from tfscale.dataset.labels import LabelStore
from tfscale.errors import InputError
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.arguments import PredictArguments
from tfscale.pipelines.base import ResultSpec, Workload
from tfscale.pipelines.predict.thresholds import select_peak_threshold
from tfscale.pipelines.predict.worker import PredictionSpec, ScoredRegions
from tfscale.progress import Progress
from tfscale.report.igv_session import IGV_SESSION_FILENAME
from tfscale.scoring.inference_spec import InferenceSpec, TfCellPair
from tfscale.scoring.interval_windows import INTERVAL_OVERHEAD_BASES
from tfscale.scoring.model_binding import ModelBinding
from tfscale.scoring.model_selection import bind_models, estimate_inference_seconds
from tfscale.scoring.region_files import get_spanned_contigs, read_requested_regions
from tfscale.store.labels import LabelFiles
from tfscale.store.output import build_track_file_names
from tfscale.store.result_schemas import (
    CURVES_FILE_NAME,
    METRICS_FILE_NAME,
    REGIONS_FILE_NAME,
    PeakThreshold,
)


@dataclass(frozen=True, kw_only=True)
class PredictionPlan:
    """A validated prediction job.

    Attributes:
        dataset: The job's inputs.
        bindings: The models, each with the TF and cell pairs that it predicts.
        exact: Whether to compute in float32 and write unrounded scores.
        bigwig_file_names: Each pair's bigWig; empty with --no-bigwigs.
        site_file_names: Each pair's narrowPeak file.
        peak_thresholds: The score at which sites are called, by TF.
        labels: The labels of each pair that has peaks to be scored against.
        regions_file: The file of `--regions`, if one is given.
        requested_regions: The bases to predict, in global coordinates.
        scored_regions: The regions in which each of `bindings` is scored.
    """

    dataset: Dataset
    bindings: list[ModelBinding]
    exact: bool
    bigwig_file_names: dict[TfCellPair, str]
    site_file_names: dict[TfCellPair, str]
    peak_thresholds: dict[str, PeakThreshold]
    labels: dict[TfCellPair, LabelFiles]
    regions_file: filesystem.InputFile | None
    requested_regions: IntervalSet
    scored_regions: list[ScoredRegions]

    @property
    def estimated_seconds(self) -> float:
        """The time that one core would take to predict every track."""
        windows = self.requested_regions.expand_intervals(INTERVAL_OVERHEAD_BASES // 2)
        return estimate_inference_seconds(self.bindings, windows.base_count)

    @property
    def result_spec(self) -> ResultSpec:
        """The result's files and cache inputs."""
        return ResultSpec(
            result_type="predictions",
            cache_inputs=self._collect_cache_inputs(),
            file_names=[
                METRICS_FILE_NAME,
                CURVES_FILE_NAME,
                IGV_SESSION_FILENAME,
                *([REGIONS_FILE_NAME] if self.regions_file else []),
                *self.bigwig_file_names.values(),
                *self.site_file_names.values(),
            ],
            marker_name=METRICS_FILE_NAME,
            dataset=self.dataset,
            models=[binding.model for binding in self.bindings],
            input_files=[self.regions_file] if self.regions_file else [],
            workload=Workload.INFERENCE,
            estimated_seconds=self.estimated_seconds,
        )

    def _collect_cache_inputs(self) -> dict[str, object]:
        scored_boundaries = []
        for regions in self.scored_regions:
            boundaries_by_name = {
                name: intervals.boundaries.tolist()
                for name, intervals in regions.intervals_by_name.items()
            }
            scored_boundaries.append(boundaries_by_name)
        return {
            "exact": self.exact,
            "write_bigwigs": bool(self.bigwig_file_names),
            "precision": self.dataset.config.calls.precision,
            "has_sample_sheet": bool(self.dataset.config.samples),
            "regions_file": self.regions_file.fingerprint if self.regions_file else None,
            "requested_regions": self.requested_regions.boundaries.tolist(),
            "models": [binding.fingerprint for binding in self.bindings],
            "labels": [(pair, asdict(label_files)) for pair, label_files in self.labels.items()],
            "scored_regions": scored_boundaries,
        }

    def build_spec(self, inference_specs: list[InferenceSpec]) -> PredictionSpec:
        """Describe the job for its workers, given an inference spec for each of `bindings`."""
        return PredictionSpec(
            assembly=self.dataset.assembly,
            inference_specs=inference_specs,
            scored_regions=self.scored_regions,
            labels=self.labels,
            thresholds={tf: entry.threshold for tf, entry in self.peak_thresholds.items()},
            write_bigwigs=bool(self.bigwig_file_names),
        )


def build_prediction_plan(
    dataset: Dataset, arguments: PredictArguments, progress: Progress
) -> PredictionPlan:
    """Validate `arguments` against `dataset`, and send any warnings to `progress`."""
    selection = arguments.selection
    bindings = bind_models(dataset, selection, progress)
    pairs = []
    for binding in bindings:
        pairs += binding.pairs

    sample_sheet_path = dataset.sample_sheet.path
    site_file_names = build_track_file_names(pairs, sample_sheet_path, "narrowPeak")
    bigwig_file_names = {}
    if arguments.write_bigwigs:
        bigwig_file_names = build_track_file_names(pairs, sample_sheet_path)

    precision = dataset.config.calls.precision
    peak_thresholds = {}
    for binding in bindings:
        for tf in binding.tfs:
            peak_thresholds[tf] = select_peak_threshold(binding, tf, precision, progress)

    labels = _prepare_labels(LabelStore(dataset, progress), bindings)
    regions_file = None
    if arguments.regions_path:
        regions_file = filesystem.InputFile.from_path(arguments.regions_path)
        file_regions = read_requested_regions(
            regions_file.path, selection.regions, dataset.assembly, progress
        )
        requested_regions = _restrict_file_regions(
            dataset, bindings, file_regions, regions_file.path
        )
        if labels:
            progress.log_diagnostic(
                f"The metrics count only the bases of {regions_file.path}, so they are not "
                "comparable with metrics of whole chromosomes"
            )
    else:
        requested_regions = _resolve_requested_regions(dataset, bindings, selection.regions)
    return PredictionPlan(
        dataset=dataset,
        bindings=bindings,
        exact=selection.exact,
        bigwig_file_names=bigwig_file_names,
        site_file_names=site_file_names,
        peak_thresholds=peak_thresholds,
        labels=labels,
        regions_file=regions_file,
        requested_regions=requested_regions,
        scored_regions=_select_scored_regions(dataset, bindings, requested_regions),
    )


def _prepare_labels(
    label_store: LabelStore, bindings: Sequence[ModelBinding]
) -> dict[TfCellPair, LabelFiles]:
    """Return the labels of each pair that has peaks, and whose model predicts probabilities."""
    labels = {}
    for binding in bindings:
        if not binding.task.outputs_are_probabilities:
            continue
        for tf, cell in binding.pairs:
            if label_store.has_peaks(tf, cell):
                labels[tf, cell] = label_store.prepare_labels(
                    tf, cell, binding.label_settings, binding.bins.size
                )
    return labels


def _resolve_requested_regions(
    dataset: Dataset, bindings: Sequence[ModelBinding], region_texts: Sequence[str]
) -> IntervalSet:
    """Return the bases of `region_texts`, or else of the genome, that some model can predict."""
    regions = dataset.assembly.parse_regions(list(region_texts), "--region")
    if not regions:
        regions = dataset.assembly.get_genome_intervals()
    return IntervalSet.union(
        binding.restrict_to_covered_regions(regions, is_explicit=bool(region_texts))
        for binding in bindings
    )


def _restrict_file_regions(
    dataset: Dataset, bindings: Sequence[ModelBinding], file_regions: IntervalSet, path: str
) -> IntervalSet:
    """Return the bases of `file_regions`, from the file `path`, that some model can predict."""
    contigs = get_spanned_contigs(file_regions, dataset.assembly)
    regions = file_regions & IntervalSet.union(
        binding.restrict_to_covered_regions(contigs, is_explicit=False) for binding in bindings
    )
    if not regions:
        reason = "no model has an average accessibility for any chromosome of these intervals"
        raise InputError(path, reason, "Choose other regions, or train on these chromosomes.")
    return regions


def _select_scored_regions(
    dataset: Dataset, bindings: Sequence[ModelBinding], requested_regions: IntervalSet
) -> list[ScoredRegions]:
    """Return for each model the job file's split, or else the model's, or else the genome."""
    job_split = resolve_split_intervals(dataset.config.split, dataset.assembly, dataset.config_path)
    whole_genome = {"all": dataset.assembly.get_genome_intervals()}
    scored_regions = []
    for binding in bindings:
        intervals_by_name = job_split or binding.split_regions or whole_genome
        report_region = _select_report_region(intervals_by_name, requested_regions)
        scored_regions.append(ScoredRegions(intervals_by_name, report_region))
    return scored_regions


def _select_report_region(
    intervals_by_name: dict[str, IntervalSet], requested_regions: IntervalSet
) -> str | None:
    """Return the predicted region that training used least: test, then validation, then train."""
    for name, intervals in reversed(intervals_by_name.items()):
        if intervals & requested_regions:
            return name
    return None
