"""The data that a prediction's report draws: reliability curves, and each TF's top site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.formats.bigwig_writer import decode_bigwig_fragment
from tfscale.genome.assembly import Assembly, Interval
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.predict.merge import MergedTrack
from tfscale.pipelines.predict.worker import PredictionSpec
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.store.labels import read_interval_union
from tfscale.store.records import ShardSet
from tfscale.store.result_schemas import ExampleLocus, ReliabilityCurve, ReportExamples
from tfscale.store.scores import decode_score_record

MAX_EXAMPLE_TFS = 6
MAX_EXAMPLE_CELLS = 4
LOCUS_RADIUS = 800
BASES_PER_POINT = 8


@dataclass(frozen=True)
class ScoreReader:
    """Reads a locus from the score shards, because a bigWig on S3 would be downloaded whole.

    Attributes:
        assembly: The genome.
        shards: The shards of a prediction that writes bigWigs.
        partitions: The bases of each shard, in global coordinates.
    """

    assembly: Assembly
    shards: ShardSet
    partitions: Sequence[IntervalSet]

    def read_scores(self, pair: TfCellPair, interval: Interval) -> np.ndarray:
        """Return the values that the bigWig of `pair` has in `interval`."""
        start, end = self.assembly.to_global_coordinates(interval)
        paths = [
            path
            for path, partition in zip(self.shards.paths, self.partitions, strict=True)
            if partition.clip(start, end)
        ]
        contig_id = self.assembly.names.index(interval.chrom)
        scores = np.zeros(len(interval), np.float32)
        for record in replace(self.shards, paths=paths).read_records(pair):
            fragment, _ = decode_score_record(record)
            scores += decode_bigwig_fragment(fragment, contig_id, interval.start, interval.end)
        return scores


def build_report_examples(
    spec: PredictionSpec,
    regions: IntervalSet,
    merged_tracks: Mapping[TfCellPair, MergedTrack],
    score_reader: ScoreReader,
) -> ReportExamples:
    """Return each track's reliability curve and, if bigWigs were written, a locus for each TF."""
    reliability_curves = []
    summit_by_tf: dict[str, int] = {}
    for (tf, cell), track in merged_tracks.items():
        if track.reliability_curve:
            curve = ReliabilityCurve(tf=tf, cell=cell, points=track.reliability_curve)
            reliability_curves.append(curve)
        if not track.task.bigwig_path:
            continue
        if track.top_summit is not None and len(summit_by_tf) < MAX_EXAMPLE_TFS:
            summit_by_tf.setdefault(tf, track.top_summit)
    loci = [
        _read_locus(spec, regions, score_reader, tf, summit) for tf, summit in summit_by_tf.items()
    ]
    return ReportExamples(calibration=reliability_curves, loci=loci)


def _read_locus(
    spec: PredictionSpec,
    regions: IntervalSet,
    score_reader: ScoreReader,
    tf: str,
    summit: int,
) -> ExampleLocus:
    """Read the prediction, accessibility and peaks of `tf` around the global position `summit`."""
    assembly = spec.assembly
    # Outside the summit's region, the bigWig may have no values, which would be drawn as zeros.
    nearby_regions = regions.clip(summit - LOCUS_RADIUS, summit + LOCUS_RADIUS)
    summit_range = next((start, end) for start, end in nearby_regions if end > summit)
    (interval,) = assembly.iter_intervals(*summit_range)
    start, end = assembly.to_global_coordinates(interval)
    cells = [cell for track_tf, cell in spec.list_ordered_pairs() if track_tf == tf]
    inference_spec = next(
        candidate for candidate in spec.inference_specs if (tf, cells[0]) in candidate.pairs
    )

    points_by_cell = {}
    for cell in cells[:MAX_EXAMPLE_CELLS]:
        tracks = {"prediction": score_reader.read_scores((tf, cell), interval)}
        accessibility_track = inference_spec.signals[cell].get(ACCESSIBILITY)
        if accessibility_track:
            tracks[ACCESSIBILITY] = accessibility_track.create_reader().read(start, end)
        label_files = spec.labels.get((tf, cell))
        if label_files:
            tracks["peaks"] = read_interval_union(label_files.peak_paths).to_mask(start, end)
        points_by_cell[cell] = {name: _downsample_track(values) for name, values in tracks.items()}
    return ExampleLocus(tf=tf, region=str(interval), cells=points_by_cell)


def _downsample_track(values: np.ndarray) -> list[float]:
    """Return the maximum of each BASES_PER_POINT values, to three decimals."""
    bin_starts = np.arange(0, len(values), BASES_PER_POINT)
    bin_maxima = np.maximum.reduceat(values.astype(float), bin_starts)
    return bin_maxima.round(3).tolist()
