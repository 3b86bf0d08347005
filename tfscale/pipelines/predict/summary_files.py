"""The files that describe all predicted tracks: their metrics, curves, regions and IGV session."""

from collections.abc import Iterator, Mapping, Sequence

from tfscale import filesystem
from tfscale.dataset.dataset import Dataset
from tfscale.pipelines.predict.merge import MergedTrack
from tfscale.pipelines.predict.plan import PredictionPlan
from tfscale.report.igv_session import IGV_SESSION_FILENAME, encode_igv_session
from tfscale.scoring.inference_spec import InferenceSpec, TfCellPair
from tfscale.scoring.model_binding import ModelBinding
from tfscale.scoring.region_files import encode_regions, get_spanned_contigs
from tfscale.store.result_schemas import (
    CURVES_FILE_NAME,
    REGIONS_FILE_NAME,
    ModelEntry,
    PredictionMetrics,
    ReportExamples,
    TrackEntry,
    TrackScore,
)


def build_metrics(
    plan: PredictionPlan,
    inference_specs: Sequence[InferenceSpec],
    merged_tracks: Mapping[TfCellPair, MergedTrack],
    devices: list[str],
) -> PredictionMetrics:
    """Return the contents of metrics.json.

    Args:
        plan: The job.
        inference_specs: One for each of `plan.bindings`.
        merged_tracks: Every predicted track.
        devices: The devices and precisions that the workers used.
    """
    model_entries = {}
    track_entries = []
    scores: list[TrackScore] = []
    for binding, inference_spec, regions in zip(
        plan.bindings, inference_specs, plan.scored_regions, strict=True
    ):
        model_entries[binding.model.path] = _build_model_entry(binding, inference_spec)
        held_out_by_region = {}
        for name, intervals in regions.intervals_by_name.items():
            predicted_intervals = intervals & plan.requested_regions
            if predicted_intervals:
                held_out_by_region[name] = binding.is_region_held_out(predicted_intervals)
        for pair in binding.pairs:
            track_entry = _build_track_entry(plan, binding, merged_tracks[pair])
            track_entries.append(track_entry)
            scores += _iter_track_scores(track_entry, merged_tracks[pair], held_out_by_region)

    assembly = plan.dataset.assembly
    listed_regions = plan.requested_regions
    is_partial = bool(assembly.get_genome_intervals() - listed_regions)
    if plan.regions_file:
        listed_regions = get_spanned_contigs(listed_regions, assembly)
    return PredictionMetrics(
        exact=plan.exact,
        devices=devices,
        regions=assembly.format_regions(listed_regions) if is_partial else None,
        regions_file=REGIONS_FILE_NAME if plan.regions_file else None,
        models=model_entries,
        tracks=track_entries,
        scores=scores,
    )


def _build_model_entry(binding: ModelBinding, inference_spec: InferenceSpec) -> ModelEntry:
    missing_contigs_by_cell = {
        cell: inference_spec.assembly.format_regions(intervals)
        for cell, intervals in inference_spec.missing_regions.items()
    }
    return ModelEntry(
        absent=missing_contigs_by_cell,
        bin_size=binding.bins.size,
        split=binding.split,
        labels=binding.model.card.labels,
        of_signal=not binding.task.outputs_are_probabilities,
    )


def _build_track_entry(
    plan: PredictionPlan, binding: ModelBinding, track: MergedTrack
) -> TrackEntry:
    tf, cell = track.task.pair
    return TrackEntry(
        tf=tf,
        cell=cell,
        file=plan.bigwig_file_names.get((tf, cell)),
        sites_file=plan.site_file_names[tf, cell],
        sites=track.site_count,
        calling=plan.peak_thresholds[tf],
        model=binding.model.path,
        calibrated=all(tf in member.calibrations for member in binding.get_tf_members(tf)),
        cell_held_out=binding.is_cell_held_out(tf, cell),
    )


def _iter_track_scores(
    entry: TrackEntry, track: MergedTrack, held_out_by_region: Mapping[str, bool | None]
) -> Iterator[TrackScore]:
    """Yield the track's metrics in the regions of `held_out_by_region`, which were predicted."""
    for region, metrics in track.metrics_by_region.items():
        if region in held_out_by_region:
            yield TrackScore(
                tf=entry.tf,
                cell=entry.cell,
                region=region,
                cell_held_out=entry.cell_held_out,
                region_held_out=held_out_by_region[region],
                **metrics,
            )


def write_regions(directory: str, plan: PredictionPlan) -> None:
    """Write the predicted regions as BED, because they may be too many for metrics.json."""
    with filesystem.open_atomic(filesystem.join_path(directory, REGIONS_FILE_NAME)) as stream:
        stream.writelines(encode_regions(plan.requested_regions, plan.dataset.assembly))


def write_curves(directory: str, merged_tracks: Mapping[TfCellPair, MergedTrack]) -> None:
    """Write curves.json, with the ROC and precision-recall curves of each track and baseline."""
    curves = []
    for (tf, cell), track in merged_tracks.items():
        region = track.task.report_region
        for method, points in track.curves_by_method.items():
            curves.append({"tf": tf, "cell": cell, "method": method, "region": region, **points})
    filesystem.write_json(filesystem.join_path(directory, CURVES_FILE_NAME), curves)


def write_igv_session(
    directory: str, dataset: Dataset, metrics: PredictionMetrics, examples: ReportExamples
) -> None:
    """Write a session that opens the tracks of `metrics` at the first locus of `examples`."""
    genome = dataset.assembly.assembly_name or dataset.config.genome
    locus = examples.loci[0].region if examples.loci else None
    session = encode_igv_session(genome, locus, metrics.tracks)
    filesystem.write_bytes(filesystem.join_path(directory, IGV_SESSION_FILENAME), session)
