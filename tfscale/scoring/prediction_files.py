"""Finds and validates the files that `--predictions` names, whichever tool wrote them."""

import json
import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from functools import partial

from tfscale import filesystem
from tfscale.config.job_config import SplitConfig
from tfscale.config.sample_sheet import PEAKS, SampleSheet
from tfscale.dataset.dataset import Dataset
from tfscale.errors import InputError, format_list
from tfscale.formats import bigwig_reader, dream
from tfscale.formats.bed import read_bed
from tfscale.genome.assembly import Assembly
from tfscale.genome.bins import DREAM_GRID
from tfscale.genome.intervals import IntervalSet
from tfscale.metrics.segment_histogram import ScoreBinning
from tfscale.progress import Progress
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.scoring.model_selection import ModelSelection
from tfscale.scoring.track_scorers import MethodScorer, read_bigwig_scores, read_table_scores
from tfscale.store.output import build_safe_file_name
from tfscale.store.result_schemas import METRICS_FILE_NAME, ModelEntry, PredictionMetrics
from tfscale.store.scores import ScoreTable
from tfscale.store.transaction import recover_directory

# A bigWig whose values span less of the scored bases than this causes a warning.
MIN_SPANNED_FRACTION = 0.5
# Matches a case-folded file name.
FILE_NAME_PATTERN = re.compile(r"(?P<stem>.+)\.(bw|bigwig|(tab|tsv)(\.gz)?)")
DREAM_ROUND_PREFIXES = ("L.", "F.", "B.")
FILE_NAMING_HINT = (
    "Name files <TF>.<cell>.bw or <L|F|B>.<TF>.<cell>.tab.gz, as in the sample sheet, or give "
    "one file with one --tf and one --cell."
)


@dataclass(frozen=True)
class PredictionFile:
    """A bigWig or a DREAM table that predicts one TF in one cell.

    `validate_prediction_file` sets `input_file` and `score_table`. The later fields are known only
    for the bigWigs of `submit predict`, from the metrics.json beside them.

    Attributes:
        path: The user's file.
        input_file: Its fingerprint.
        score_table: Where a DREAM table is prepared; None for a bigWig.
        predicted_regions: The regions that were predicted, in global coordinates.
        cell_held_out: Whether the model was trained without the peaks of this TF and cell.
        model_entry: The description of the model.
        split_regions: The regions of the model's split by name, in global coordinates.
        metrics_digest: The SHA-256 of metrics.json.
    """

    path: str
    input_file: filesystem.InputFile | None = None
    score_table: ScoreTable | None = None
    predicted_regions: IntervalSet | None = None
    cell_held_out: bool | None = None
    model_entry: ModelEntry | None = None
    split_regions: dict[str, IntervalSet] = field(default_factory=dict)
    metrics_digest: str = ""

    @property
    def split(self) -> SplitConfig | None:
        """The model's split, if it is known."""
        return self.model_entry.split if self.model_entry else None

    @property
    def random_split_seed(self) -> int | None:
        """The seed of the model's split, if it split windows at random."""
        return self.split.random if self.split else None

    @property
    def bin_size(self) -> int:
        """The number of bases that the score at one base stands for."""
        if self.score_table:
            return DREAM_GRID.size
        return self.model_entry.bin_size if self.model_entry else 1

    @property
    def fingerprint(self) -> object:
        """A JSON-serializable value that changes with the file or its metrics.json."""
        file_fingerprint = self.input_file.fingerprint if self.input_file else None
        return file_fingerprint, self.metrics_digest

    def build_scorer(self) -> MethodScorer:
        """Return the scorer of this file. A `score_table` must have been written."""
        if self.score_table:
            binning = ScoreBinning(*self.score_table.get_score_range())
            read_scores = partial(read_table_scores, self.score_table)
        else:
            binning = ScoreBinning(*bigwig_reader.read_bigwig_value_range(self.path))
            read_scores = partial(read_bigwig_scores, self.path, binning)
        return MethodScorer(read_scores, binning, self.bin_size)

    def get_covered_regions(
        self, assembly: Assembly, requested_regions: IntervalSet, progress: Progress
    ) -> IntervalSet:
        """Return the regions that the file predicts. Only those in `requested_regions` are sought.

        Warnings about a bigWig that seems to be incomplete go to `progress`.
        """
        if self.score_table:
            return self.score_table.get_covered_intervals()
        header_sizes = bigwig_reader.read_bigwig_contig_sizes(self.path)
        header_contigs = list(assembly.match_contigs(header_sizes, self.path))
        if self.predicted_regions is not None:
            return self.predicted_regions & assembly.parse_regions(header_contigs, self.path)

        # The headers of Leopard and other tools list every contig, whichever were predicted.
        contig_names = {interval.chrom for interval in assembly.to_intervals(requested_regions)}
        contig_names.intersection_update(header_contigs)
        extents = bigwig_reader.read_bigwig_extents(self.path, assembly, contig_names)
        nonempty_contigs = [extent.chrom for extent in extents]
        empty_contigs = sorted(contig_names.difference(nonempty_contigs))
        if empty_contigs:
            progress.log_warning(
                f"{self.path} has no value on {format_list(empty_contigs, 4)}, "
                "taken as not predicted"
            )

        covered_regions = assembly.parse_regions(nonempty_contigs, self.path)
        spanned_regions = IntervalSet.from_ranges(*map(assembly.to_global_coordinates, extents))
        spanned_count = (requested_regions & spanned_regions).base_count
        scored_count = (requested_regions & covered_regions).base_count
        if spanned_count < MIN_SPANNED_FRACTION * scored_count:
            progress.log_warning(
                f"{self.path} has values only across {spanned_count / scored_count:.0%} of the "
                "scored bases, and the other bases count as unbound; if the file predicts a "
                "smaller region, give that region as --region"
            )
        return covered_regions


def parse_named_path(text: str) -> tuple[str, str]:
    """Parse `[NAME=]PATH` into a method's name and an absolute path.

    The default name is the last component of the path.
    """
    name, _, path = text.partition("=")
    if name and path and "/" not in name and not os.path.exists(text):
        return name, filesystem.to_absolute_path(path)
    path = filesystem.to_absolute_path(text)
    return posixpath.basename(path), path


def find_prediction_files(
    dataset: Dataset, path: str, selection: ModelSelection, progress: Progress
) -> dict[TfCellPair, PredictionFile]:
    """Match the files at `path` to TFs and cells, by metrics.json or else by their names.

    Args:
        dataset: Gives the TFs and cells that have peaks.
        path: A directory or a file.
        selection: If it has one TF and one cell, a single file of any name is scored as that pair.
        progress: Receives a diagnostic for files that are skipped or assigned to another pair.

    Raises:
        InputError: No file matches, or two files match the same TF and cell.
    """
    is_directory = filesystem.is_directory(path)
    directory = path if is_directory else filesystem.get_parent_directory(path)
    recover_directory(directory)
    # This raises if the path does not exist.
    filesystem.get_fingerprint(path)

    selected_pair = None
    if is_directory:
        file_names = sorted(filesystem.list_directory(path))
    else:
        file_names = [posixpath.basename(path)]
        if len(selection.tfs) == len(selection.cells) == 1:
            selected_pair = (selection.tfs[0], selection.cells[0])

    recorded_tracks = _read_recorded_tracks(dataset.assembly, directory)
    pair_by_stem = _index_pairs_by_stem(dataset.sample_sheet)
    file_by_pair: dict[TfCellPair, PredictionFile] = {}
    unmatched_names = []
    for name in file_names:
        name_match = FILE_NAME_PATTERN.fullmatch(name.casefold())
        pair = pair_by_stem.get(name_match["stem"]) if name_match else None
        file = PredictionFile(filesystem.join_path(directory, name))
        if name in recorded_tracks:
            pair, file = recorded_tracks[name]
        if pair and selected_pair and pair != selected_pair:
            progress.log_diagnostic(
                f"{file.path} predicts {_format_pair(pair)}, and is scored as "
                f"{_format_pair(selected_pair)}"
            )
            file = replace(file, cell_held_out=None)

        pair = selected_pair or pair
        if pair is None:
            if name_match:
                unmatched_names.append(name)
        elif pair in file_by_pair:
            other_path = file_by_pair[pair].path
            reason = f"this file predicts {_format_pair(pair)}, and so does {other_path}"
            raise InputError(file.path, reason, "Give each file its own --predictions.")
        else:
            file_by_pair[pair] = file

    if not file_by_pair:
        reason = "no file at this path is named after a TF and a cell with peaks"
        raise InputError(path, reason, FILE_NAMING_HINT)
    if unmatched_names:
        progress.log_diagnostic(
            f"{path}: files that are not named after a TF and a cell with peaks are left out: "
            f"{format_list(unmatched_names, 6)}"
        )
    return file_by_pair


def validate_prediction_file(dataset: Dataset, file: PredictionFile) -> PredictionFile:
    """Check the file's header or first rows, and return it with `input_file` and `score_table`."""
    assembly = dataset.assembly
    input_file = filesystem.InputFile.from_path(file.path)
    if bigwig_reader.is_bigwig(file.path):
        assembly.match_contigs(bigwig_reader.read_bigwig_contig_sizes(file.path), file.path)
        return replace(file, input_file=input_file)
    next(dream.read_dream_scores(file.path, assembly))
    table_directory = dataset.workdir.get_prepared_path(
        "table", assembly.input_cache_key, input_file.fingerprint
    )
    return replace(file, input_file=input_file, score_table=ScoreTable(table_directory))


def _format_pair(pair: TfCellPair) -> str:
    tf, cell = pair
    return f"{tf} in {cell}"


def _index_pairs_by_stem(sample_sheet: SampleSheet) -> dict[str, TfCellPair]:
    """Map each case-folded file name without its extension to the pair with peaks that it names."""
    pairs = [(sample.tf, sample.cell) for sample in sample_sheet.samples if sample.kind == PEAKS]
    pair_by_stem = {}
    # The empty prefix is last, so that it takes precedence for a TF that is named like a round.
    for prefix in (*DREAM_ROUND_PREFIXES, ""):
        for pair in pairs:
            for stem in (build_safe_file_name(*pair), ".".join(pair)):
                pair_by_stem[(prefix + stem).casefold()] = pair
    return pair_by_stem


def _read_recorded_tracks(
    assembly: Assembly, directory: str
) -> dict[str, tuple[TfCellPair, PredictionFile]]:
    """Return the bigWigs that `submit predict` recorded in `directory`, by file name."""
    metrics_path = filesystem.join_path(directory, METRICS_FILE_NAME)
    if not filesystem.path_exists(metrics_path):
        return {}
    metrics_json = filesystem.read_bytes(metrics_path)
    if not _is_prediction_metrics(metrics_json):
        return {}

    metrics = PredictionMetrics.read(directory)
    metrics_digest = filesystem.compute_sha256(metrics_json)
    requested_regions = assembly.get_genome_intervals()
    if metrics.regions_file:
        regions_path = filesystem.join_path(directory, metrics.regions_file)
        requested_regions = read_bed(regions_path, assembly).intervals
    elif metrics.regions:
        requested_regions = _parse_known_regions(assembly, metrics.regions)

    recorded_tracks = {}
    for model_name, model_entry in metrics.models.items():
        regions_by_split = model_entry.split.regions_by_split if model_entry.split else {}
        split_regions = {
            split_name: _parse_known_regions(assembly, regions)
            for split_name, regions in regions_by_split.items()
        }
        predicted_regions = {
            cell: requested_regions - _parse_known_regions(assembly, missing_contigs)
            for cell, missing_contigs in model_entry.absent.items()
        }
        for track in metrics.tracks:
            if not track.file or track.model != model_name:
                continue
            file = PredictionFile(
                path=filesystem.join_path(directory, track.file),
                predicted_regions=predicted_regions[track.cell],
                cell_held_out=track.cell_held_out,
                model_entry=model_entry,
                split_regions=split_regions,
                metrics_digest=metrics_digest,
            )
            recorded_tracks[track.file] = ((track.tf, track.cell), file)
    return recorded_tracks


def _is_prediction_metrics(metrics_json: bytes) -> bool:
    """Return whether `submit predict` wrote this metrics.json, and not another command or tool."""
    try:
        keys = set(json.loads(metrics_json))
    except ValueError, TypeError:
        return False
    return {"tfscale_version", "tracks"} <= keys


def _parse_known_regions(assembly: Assembly, regions: list[str]) -> IntervalSet:
    """Parse those of `regions` that are on the contigs of `assembly`."""
    known_regions = []
    for region in regions:
        contig_name = region.rpartition(":")[0]
        if assembly.resolve_contig_name(region) or assembly.resolve_contig_name(contig_name):
            known_regions.append(region)
    return assembly.parse_regions(known_regions, METRICS_FILE_NAME)
