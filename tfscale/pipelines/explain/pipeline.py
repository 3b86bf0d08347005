"""`explain`: one locus, computed in this process, as an image for each TF and as bigWigs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfscale import filesystem
from tfscale.config.inputs import JobInputs
from tfscale.config.sample_sheet import SIGNAL
from tfscale.dataset import preprocess
from tfscale.dataset.dataset import Dataset, load_dataset
from tfscale.dataset.labels import LabelStore
from tfscale.distributed.executor import Executor
from tfscale.errors import InputError
from tfscale.formats import bigwig_reader
from tfscale.formats.bigwig_writer import TrackSegment, encode_bigwig_fragment, write_bigwig
from tfscale.genome.assembly import Assembly, Interval
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.motif import MAX_MOTIF_WIDTH, Motif
from tfscale.pipelines.arguments import ExplainArguments
from tfscale.pipelines.base import ResultSpec, ResultWriter, RunContext
from tfscale.pipelines.explain.tracks import ExplanationTracks, compute_explanations, parse_locus
from tfscale.progress import Progress
from tfscale.report.plots import plot_locus
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.scoring.model_binding import ModelBinding, prepare_inference_specs
from tfscale.scoring.model_runner import ModelRunner
from tfscale.scoring.model_selection import bind_models
from tfscale.store.labels import read_interval_union
from tfscale.store.output import build_track_file_names

MAX_EXPLAINED_CELLS = 16
# As in the Leopard paper.
MOTIF_P_VALUE = 0.01
# In the order of the image's rows.
EXPLANATION_TRACK_NAMES = (
    "signal",
    "peaks",
    "prediction",
    "sequence_saliency",
    "accessibility_saliency",
    "accessibility",
    "accessibility_difference",
    "motif_score",
)


@dataclass(frozen=True, kw_only=True)
class ExplanationPlan:
    """A validated job that explains one locus.

    Attributes:
        dataset: The job's inputs.
        bindings: The models, each with the TF and cell pairs that it explains.
        region: The locus.
        observed_tracks: Each pair's ChIP signal and peaks on `region`, if it has any.
        motifs: Each TF's known motif, if the database has one.
        image_names: Each TF's image.
        bigwig_names: The bigWig of each (tf, cell, track name). Unavailable tracks get no file.
    """

    dataset: Dataset
    bindings: list[ModelBinding]
    region: Interval
    observed_tracks: dict[TfCellPair, dict[str, np.ndarray]]
    motifs: dict[str, Motif | None]
    image_names: dict[str, str]
    bigwig_names: dict[tuple[str, str, str], str]

    @property
    def result_spec(self) -> ResultSpec:
        """The result's files and cache inputs."""
        track_checksums = []
        for pair, tracks in self.observed_tracks.items():
            for name, values in tracks.items():
                track_checksums.append([pair, name, filesystem.compute_sha256(values.tobytes())])
        motif_frequencies = [
            motif.frequencies.tolist() if motif else None for motif in self.motifs.values()
        ]
        image_names = list(self.image_names.values())
        return ResultSpec(
            result_type="explanation",
            cache_inputs={
                "region": str(self.region),
                "models": [binding.fingerprint for binding in self.bindings],
                "observed_tracks": track_checksums,
                "motifs": motif_frequencies,
            },
            file_names=[*image_names, *self.bigwig_names.values()],
            marker_name=image_names[-1],
            dataset=self.dataset,
            models=[binding.model for binding in self.bindings],
        )


@dataclass(frozen=True)
class ExplainPipeline:
    """Explains the selected TFs and cells at the selection's single region."""

    inputs: JobInputs
    arguments: ExplainArguments

    def build_plan(self, context: RunContext) -> ExplanationPlan:
        """Bind the models, and read the observed tracks, on which the cache key depends."""
        dataset = load_dataset(self.inputs, context.workdir)
        (region_text,) = self.arguments.selection.regions
        region = parse_locus(dataset, region_text)
        bindings = bind_models(dataset, self.arguments.selection, context.progress)
        pairs = []
        for binding in bindings:
            pairs += binding.pairs

        sample_sheet_path = dataset.sample_sheet.path
        cell_count = len({cell for _, cell in pairs})
        if cell_count > MAX_EXPLAINED_CELLS:
            reason = f"{cell_count} cells are selected, and the limit is {MAX_EXPLAINED_CELLS}"
            raise InputError(sample_sheet_path, reason, "Select fewer cells with --cell.")
        locus = IntervalSet.from_ranges(dataset.assembly.to_global_coordinates(region))
        for binding in bindings:
            binding.restrict_to_covered_regions(locus, is_explicit=True)

        dataset.log_motif_database(context.progress)
        tfs = list(dict.fromkeys(tf for tf, _ in pairs))
        image_names = build_track_file_names([(tf,) for tf in tfs], sample_sheet_path, "png")
        track_keys = []
        for tf, cell in pairs:
            track_keys += [(tf, cell, name) for name in EXPLANATION_TRACK_NAMES]
        bigwig_names = build_track_file_names(track_keys, sample_sheet_path)
        return ExplanationPlan(
            dataset=dataset,
            bindings=bindings,
            region=region,
            observed_tracks=_read_observed_tracks(dataset, context, bindings, region),
            motifs={tf: dataset.get_motif(tf) for tf in tfs},
            image_names={tf: name for (tf,), name in image_names.items()},
            bigwig_names=bigwig_names,
        )

    def write_result(
        self, plan: ExplanationPlan, context: RunContext, writer: ResultWriter
    ) -> None:
        """Run the models on the locus, and write each TF's bigWigs and image."""
        for tf, tracks_by_cell in _compute_model_tracks(plan, context.executor).items():
            motif_scores = _compute_motif_scores(plan, tf, context.progress)
            for tracks in tracks_by_cell.values():
                tracks["motif_score"] = motif_scores
            _write_tf_files(plan, writer, tf, tracks_by_cell)

    def load_result(self, plan: ExplanationPlan, context: RunContext, directory: str) -> list[str]:
        """Return the paths of the images."""
        return [filesystem.join_path(directory, name) for name in plan.image_names.values()]


def _read_observed_tracks(
    dataset: Dataset, context: RunContext, bindings: Sequence[ModelBinding], region: Interval
) -> dict[TfCellPair, dict[str, np.ndarray]]:
    """Return each pair's `signal` and `peaks` on `region`, where the sample sheet has them."""
    label_store = LabelStore(dataset, context.progress)
    start, end = dataset.assembly.to_global_coordinates(region)
    tracks_by_pair = {}
    for binding in bindings:
        for tf, cell in binding.pairs:
            tracks = {}
            signal = _read_chip_signal(dataset, context.executor, (tf, cell), start, end)
            if signal is not None:
                tracks["signal"] = binding.task.transform_target(signal)
            if label_store.has_peaks(tf, cell):
                label_files = label_store.prepare_labels(tf, cell, binding.label_settings)
                peaks = read_interval_union(label_files.peak_paths)
                tracks["peaks"] = peaks.to_mask(start, end).astype(np.float32)
            tracks_by_pair[tf, cell] = tracks
    return tracks_by_pair


def _read_chip_signal(
    dataset: Dataset, executor: Executor, pair: TfCellPair, start: int, end: int
) -> np.ndarray | None:
    """Return the sum of the replicates of `pair` in a global range, or None if it has none."""
    tf, cell = pair
    paths = dataset.sample_sheet.get_paths(SIGNAL, cell, tf)
    if not paths:
        return None
    if all(map(bigwig_reader.is_bigwig, paths)):
        # The signal is only drawn, so it may be negative, which a prepared track may not be.
        replicates = [
            bigwig_reader.read_bigwig_values(path, dataset.assembly, start, end) for path in paths
        ]
        return np.sum(replicates, axis=0)
    coverage = dataset.get_chip_coverage(tf, cell)
    preprocess.prepare_inputs(executor, [coverage], regions=IntervalSet.from_ranges((start, end)))
    return coverage.track.create_reader().read(start, end)


def _compute_model_tracks(
    plan: ExplanationPlan, executor: Executor
) -> dict[str, dict[str, ExplanationTracks]]:
    """Return the models' tracks together with the observed ones, by TF and then by cell.

    Raises:
        InputError: A TF has no prediction in any cell.
    """
    tracks_by_tf: dict[str, dict[str, ExplanationTracks]] = {}
    locus = IntervalSet.from_ranges(plan.dataset.assembly.to_global_coordinates(plan.region))
    specs = prepare_inference_specs(
        plan.dataset, executor, plan.bindings, exact=True, regions=locus
    )
    for spec in specs:
        runner = ModelRunner(spec, use_gpu=False)
        for tf, cell, model_tracks in compute_explanations(runner, plan.region):
            tracks: ExplanationTracks = dict.fromkeys(EXPLANATION_TRACK_NAMES)
            tracks.update(plan.observed_tracks[tf, cell])
            tracks.update(model_tracks)
            tracks_by_tf.setdefault(tf, {})[cell] = tracks
    for tf, tracks_by_cell in tracks_by_tf.items():
        if all(tracks["prediction"] is None for tracks in tracks_by_cell.values()):
            reason = f"{tf} cannot be predicted: no accessibility covers {plan.region.chrom}"
            raise InputError(plan.region, reason, "Choose another region or cell.")
    return tracks_by_tf


def _compute_motif_scores(plan: ExplanationPlan, tf: str, progress: Progress) -> np.ndarray | None:
    """Return the significance of the known motif of `tf` at each base, or None if it has none."""
    dataset = plan.dataset
    motif = plan.motifs[tf]
    if not motif:
        explanation = dataset.get_missing_motif_reason(tf)
        progress.log_info(f"{tf} has no motif score, because {explanation}")
        return None
    start, end = dataset.assembly.to_global_coordinates(plan.region)
    reader = dataset.sequence_track.create_reader()
    codes = reader.read(start - MAX_MOTIF_WIDTH, end + MAX_MOTIF_WIDTH)
    return motif.compute_significance(codes, MOTIF_P_VALUE)[MAX_MOTIF_WIDTH:-MAX_MOTIF_WIDTH]


def _write_tf_files(
    plan: ExplanationPlan,
    writer: ResultWriter,
    tf: str,
    tracks_by_cell: Mapping[str, ExplanationTracks],
) -> None:
    for cell, tracks in tracks_by_cell.items():
        for name, values in tracks.items():
            if values is not None:
                path = writer.get_staging_path(plan.bigwig_names[tf, cell, name])
                _write_locus_bigwig(path, plan.dataset.assembly, plan.region, values)
    with filesystem.open_atomic(writer.get_staging_path(plan.image_names[tf])) as stream:
        plot_locus(stream, f"{tf} at {plan.region}", plan.region, tracks_by_cell)


def _write_locus_bigwig(
    path: str, assembly: Assembly, region: Interval, values: np.ndarray
) -> None:
    segment = TrackSegment(assembly.names.index(region.chrom), region.start, values)
    with filesystem.open_atomic(path) as stream:
        write_bigwig(stream, assembly.sizes, [encode_bigwig_fragment([segment])])
