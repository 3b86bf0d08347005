"""`tfscale differential`: ranks the sites whose predicted binding differs between two cells."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfscale import filesystem
from tfscale.errors import InputError, build_suggestion_hint
from tfscale.formats import bigwig_reader
from tfscale.formats.bed import read_bed
from tfscale.formats.tsv import encode_table
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.base import ResultSpec, ResultWriter, RunContext
from tfscale.store.analysis_schemas import DifferentialSummary
from tfscale.store.result_schemas import METRICS_FILE_NAME, PredictionMetrics, TrackEntry

TABLE_FILE_NAME = "differential.tsv"
MAX_REPORT_ROWS = 50
READ_BATCH_BASES = 1 << 22

# One TF's predictions in the first cell and in the second.
type TrackPair = tuple[TrackEntry, TrackEntry]


class DifferentialSite(NamedTuple):
    """A row of the table. Coordinates are 0-based and half-open.

    Attributes:
        summit: The position of the maximum in the cell `higher_in`.
        first_score: The maximum prediction within the site in the first cell.
        second_score: The same in the second cell.
        difference: `second_score` minus `first_score`.
        called_in_both: "yes" or "no".
    """

    tf: str
    chrom: str
    start: int
    end: int
    summit: int
    first_score: float
    second_score: float
    difference: float
    higher_in: str
    called_in_both: str

    def is_differential(self, min_fold_change: float) -> bool:
        """Return whether the scores differ, and by a factor of at least `min_fold_change`."""
        low_score, high_score = sorted((self.first_score, self.second_score))
        return high_score >= min_fold_change * low_score and high_score > low_score


@dataclass(frozen=True)
class DifferentialPlan:
    """The tracks to compare, and the metrics.json of the predictions that they belong to."""

    metrics: PredictionMetrics
    track_pairs: list[TrackPair]
    result_spec: ResultSpec


@dataclass(frozen=True, kw_only=True)
class DifferentialPipeline:
    """Compares two cells in a result of `submit predict`. It writes nothing to the workdir.

    Attributes:
        predictions_directory: The absolute path of that result.
        cells: The two cells.
        tfs: If empty, every TF that is predicted in both.
        min_fold_change: The ratio of scores from which a site is in the table.
    """

    predictions_directory: str
    cells: tuple[str, str]
    tfs: Sequence[str]
    min_fold_change: float

    def build_plan(self, context: RunContext) -> DifferentialPlan:
        """Select the pairs of tracks, and fingerprint their files."""
        metrics = PredictionMetrics.read(self.predictions_directory)
        track_pairs = self._select_track_pairs(metrics)
        input_names = [METRICS_FILE_NAME]
        for track_pair in track_pairs:
            for track in track_pair:
                input_names += [str(track.file), track.sites_file]
        input_files = [filesystem.InputFile.from_path(self._get_path(name)) for name in input_names]
        fingerprints = [input_file.fingerprint for input_file in input_files]
        result_spec = ResultSpec(
            result_type="differential",
            cache_inputs=(fingerprints, self.cells, sorted(self.tfs), self.min_fold_change),
            file_names=[TABLE_FILE_NAME, DifferentialSummary.file_name],
            marker_name=DifferentialSummary.file_name,
            input_files=input_files,
        )
        return DifferentialPlan(metrics, track_pairs, result_spec)

    def write_result(
        self, plan: DifferentialPlan, context: RunContext, writer: ResultWriter
    ) -> None:
        """Write the table of differential sites, largest difference first, and its summary."""
        differential_sites = []
        outcome_counts = Counter[str]()
        for track_pair in plan.track_pairs:
            for site in self._compare_tracks(plan.metrics, track_pair):
                if site.is_differential(self.min_fold_change):
                    differential_sites.append(site)
                    outcome_counts[f"{site.tf}: higher in {site.higher_in}"] += 1
                else:
                    outcome_counts[f"{site.tf}: alike"] += 1
        differential_sites.sort(key=lambda site: -abs(site.difference))

        table = encode_table([DifferentialSite._fields, *differential_sites])
        filesystem.write_bytes(writer.get_staging_path(TABLE_FILE_NAME), table)
        summary = DifferentialSummary(
            table=TABLE_FILE_NAME,
            counts=dict(sorted(outcome_counts.items())),
            largest=[site._asdict() for site in differential_sites[:MAX_REPORT_ROWS]],
            predictions=self.predictions_directory,
            cells=self.cells,
            fold=self.min_fold_change,
        )
        summary.write(writer.staging_directory)

    def load_result(
        self, plan: DifferentialPlan, context: RunContext, directory: str
    ) -> tuple[str, DifferentialSummary]:
        """Return `directory` and its summary."""
        return directory, DifferentialSummary.read(directory)

    def _get_path(self, file_name: str) -> str:
        return filesystem.join_path(self.predictions_directory, file_name)

    def _select_track_pairs(self, metrics: PredictionMetrics) -> list[TrackPair]:
        tracks = {(track.tf, track.cell): track for track in metrics.tracks}
        predicted_tfs = sorted({tf for tf, _ in tracks})
        predicted_cells = sorted({cell for _, cell in tracks})
        self._require_names("cell", self.cells, predicted_cells)
        self._require_names("TF", self.tfs, predicted_tfs)
        first_cell, second_cell = self.cells
        if first_cell == second_cell:
            reason = "the cell would be compared with itself"
            raise InputError(first_cell, reason, "Name two different cells.")
        if not all(track.file for track in metrics.tracks):
            hint = "Predict again without --no-bigwigs."
            raise InputError(self.predictions_directory, "the predictions have no bigWigs", hint)

        track_pairs = []
        for tf in sorted(set(self.tfs) or predicted_tfs):
            if (tf, first_cell) in tracks and (tf, second_cell) in tracks:
                track_pairs.append((tracks[tf, first_cell], tracks[tf, second_cell]))
        return track_pairs

    def _require_names(
        self, name_type: str, requested_names: Sequence[str], predicted_names: Sequence[str]
    ) -> None:
        for name in requested_names:
            if name not in predicted_names:
                reason = f"the predictions have no {name_type} named {name!r}"
                hint = build_suggestion_hint(name, predicted_names)
                raise InputError(self.predictions_directory, reason, hint)

    def _read_called_sites(self, track: TrackEntry, assembly: Assembly) -> IntervalSet:
        if not track.sites:
            return IntervalSet.from_ranges()
        return read_bed(self._get_path(track.sites_file), assembly).intervals

    def _compare_tracks(
        self, metrics: PredictionMetrics, track_pair: TrackPair
    ) -> Iterator[DifferentialSite]:
        """Yield each site that is called in either cell, on the contigs that both cells have."""
        bigwig_paths = [self._get_path(str(track.file)) for track in track_pair]
        assembly = Assembly(bigwig_reader.read_bigwig_contig_sizes(bigwig_paths[0]))
        called_sites = [self._read_called_sites(track, assembly) for track in track_pair]
        missing_contigs = []
        for track in track_pair:
            missing_contigs += metrics.models[track.model].absent[track.cell]
        missing_region = assembly.parse_regions(missing_contigs, self.predictions_directory)
        sites = IntervalSet.union(called_sites) - missing_region
        if not sites:
            return

        for batch in sites.split_by_group(sites.starts // READ_BATCH_BASES):
            batch_start, batch_end = batch.boundaries[[0, -1]].tolist()
            batch_values = [
                bigwig_reader.read_bigwig_values(path, assembly, batch_start, batch_end)
                for path in bigwig_paths
            ]
            for start, end in batch:
                site_slice = slice(start - batch_start, end - batch_start)
                profiles = [values[site_slice] for values in batch_values]
                first_score, second_score = (round(float(profile.max()), 6) for profile in profiles)
                higher_index = 1 if second_score > first_score else 0
                interval = next(assembly.iter_intervals(start, end))
                is_called_in_both = all(intervals.clip(start, end) for intervals in called_sites)
                yield DifferentialSite(
                    tf=track_pair[0].tf,
                    chrom=interval.chrom,
                    start=interval.start,
                    end=interval.end,
                    summit=interval.start + int(profiles[higher_index].argmax()),
                    first_score=first_score,
                    second_score=second_score,
                    difference=second_score - first_score,
                    higher_in=track_pair[higher_index].cell,
                    called_in_both="yes" if is_called_in_both else "no",
                )
