"""The pipeline of `submit motifs`, which writes each TF's motifs, logos and database matches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfscale import filesystem
from tfscale.config.inputs import JobInputs
from tfscale.config.job_config import LabelConfig
from tfscale.dataset.dataset import load_dataset
from tfscale.dataset.labels import LabelStore
from tfscale.distributed import cost
from tfscale.errors import InputError
from tfscale.formats.motifs import encode_meme
from tfscale.formats.tsv import encode_table
from tfscale.genome.motif import Motif
from tfscale.genome.signal_windows import select_signal_windows
from tfscale.interpret.motifs import MIN_TOMTOM_DATABASE_SIZE, TomtomMatch, find_motif_matches
from tfscale.pipelines.arguments import MotifArguments
from tfscale.pipelines.base import ResultSpec, ResultWriter, RunContext
from tfscale.pipelines.motifs.worker import MotifSearchResult, MotifSearchTask, find_motifs
from tfscale.progress import Progress
from tfscale.report.logos import plot_sequence_logos
from tfscale.scoring.inference_spec import InferenceSpec, TfCellPair
from tfscale.scoring.method_set import EvaluationOptions, MethodSet, build_method_set
from tfscale.scoring.model_binding import ModelBinding, prepare_inference_specs
from tfscale.scoring.model_selection import ModelSelection
from tfscale.store.analysis_schemas import MotifSummary, TfMotifSummary
from tfscale.store.labels import LabelFiles, read_interval_union
from tfscale.store.output import build_track_file_names

MEME_FILE_NAME = "motifs.meme"
MATCHES_FILE_NAME = "motif_matches.tsv"
MAX_WINDOWS_PER_TF = 4000
MAX_LOGOS_PER_TF = 12


@dataclass(frozen=True, kw_only=True)
class MotifPlan:
    """The plan of a motif search.

    Attributes:
        method_set: The models, with the TFs, cells and region whose peaks are searched.
        selection: The options that selected them.
        labels: The whole peaks of each pair.
        database: The known motifs to match; empty if the job names no database.
        logo_names: The file name of each TF's logos.
    """

    method_set: MethodSet
    selection: ModelSelection
    labels: dict[TfCellPair, LabelFiles]
    database: list[Motif]
    logo_names: dict[str, str]
    result_spec: ResultSpec


@dataclass(frozen=True)
class MotifPipeline:
    """Finds the motifs of each selected TF near its peaks in the test cells and regions."""

    inputs: JobInputs
    arguments: MotifArguments

    def build_plan(self, context: RunContext) -> MotifPlan:
        """Validate the models, the peaks and the motif database."""
        selection = self.arguments.selection
        dataset = load_dataset(self.inputs, context.workdir)
        method_set = build_method_set(dataset, selection, EvaluationOptions(), context.progress)
        return _build_motif_plan(method_set, selection, context.progress)

    def write_result(self, plan: MotifPlan, context: RunContext, writer: ResultWriter) -> None:
        """Search for motifs, match them to the database, and write the result's files."""
        results = _run_searches(plan, context)
        motifs = [motif for result in results for motif in result.motifs]
        matches = []
        if motifs and plan.database:
            context.progress.log_info(
                "Matching motifs; Tomtom is compiled on first use, which is slow"
            )
            matches = find_motif_matches(motifs, plan.database)

        filesystem.write_bytes(writer.get_staging_path(MEME_FILE_NAME), encode_meme(motifs))
        if plan.database:
            table = encode_table([TomtomMatch._fields, *matches])
            filesystem.write_bytes(writer.get_staging_path(MATCHES_FILE_NAME), table)
        tf_summaries = []
        for result in results:
            motif_names = {motif.name for motif in result.motifs}
            tf_matches = [match for match in matches if match.motif in motif_names]
            if result.motifs:
                logo_path = writer.get_staging_path(plan.logo_names[result.tf])
                _write_logos(logo_path, result.motifs[:MAX_LOGOS_PER_TF], tf_matches)
            tf_summaries.append(_summarize_search(result, tf_matches))
        summary = MotifSummary(region=plan.method_set.region_name, tfs=tf_summaries)
        summary.write(writer.staging_directory)

    def load_result(
        self, plan: MotifPlan, context: RunContext, directory: str
    ) -> tuple[str, MotifSummary]:
        """Return `directory` and the contents of its motifs.json."""
        return directory, MotifSummary.read(directory)


def _build_motif_plan(
    method_set: MethodSet, selection: ModelSelection, progress: Progress
) -> MotifPlan:
    dataset = method_set.dataset
    database = dataset.motif_database
    dataset.log_motif_database(progress)
    if 0 < len(database) < MIN_TOMTOM_DATABASE_SIZE:
        progress.log_warning(
            f"Tomtom's p-values are unreliable with fewer than {MIN_TOMTOM_DATABASE_SIZE} known "
            f"motifs, and the database has {len(database)}. Give a complete database"
        )
    label_store = LabelStore(dataset, progress)
    labels = {
        (tf, cell): label_store.prepare_labels(tf, cell, LabelConfig())
        for tf, cell in method_set.pairs
    }
    logo_keys = [(tf,) for tf in method_set.tfs]
    names_by_key = build_track_file_names(logo_keys, dataset.sample_sheet.path, "png")
    logo_names = {tf: name for (tf,), name in names_by_key.items()}

    database_path = dataset.config.motifs.database
    cache_inputs = [
        method_set.fingerprint,
        bool(selection.tfs),
        [(files.peak_paths, files.exclusion_paths) for files in labels.values()],
        filesystem.get_fingerprint(database_path) if database_path else None,
    ]
    result_spec = ResultSpec(
        result_type="motifs",
        cache_inputs=cache_inputs,
        file_names=[
            MotifSummary.file_name,
            MEME_FILE_NAME,
            MATCHES_FILE_NAME,
            *logo_names.values(),
        ],
        marker_name=MotifSummary.file_name,
        dataset=dataset,
        models=method_set.models,
    )
    return MotifPlan(
        method_set=method_set,
        selection=selection,
        labels=labels,
        database=database,
        logo_names=logo_names,
        result_spec=result_spec,
    )


def _run_searches(plan: MotifPlan, context: RunContext) -> list[MotifSearchResult]:
    """Prepare the models' inputs, and return the result of each TF's search, sorted by TF."""
    method_set = plan.method_set
    inference_specs = prepare_inference_specs(
        method_set.dataset, context.executor, method_set.bindings, exact=True
    )
    tasks = _build_search_tasks(plan, inference_specs, context.progress)
    window_count = sum(task.window_count for task in tasks)
    results = context.executor.map_tasks(
        title="Finding motifs",
        function=partial(find_motifs, inference_specs),
        tasks=tasks,
        estimated_seconds=window_count * cost.SECONDS_PER_MOTIF_WINDOW,
    )
    return sorted(results, key=lambda result: result.tf)


def _build_search_tasks(
    plan: MotifPlan, inference_specs: Sequence[InferenceSpec], progress: Progress
) -> list[MotifSearchTask]:
    """Return a task for each model and TF, and warn of any TF that has no usable peak.

    Raises:
        InputError: A TF that `--tf` names has no usable peak, or no TF has any.
    """
    method_set = plan.method_set
    tasks = []
    skipped_tfs = []
    for model_index, binding in enumerate(method_set.bindings):
        for tf in binding.tfs:
            centers_by_cell = _sample_peak_windows(plan, binding, inference_specs[model_index], tf)
            if centers_by_cell:
                tasks.append(MotifSearchTask(model_index, tf, centers_by_cell))
            else:
                skipped_tfs.append(tf)
    for tf in skipped_tfs:
        reason = f"no {tf} peak lies on usable bases of {method_set.region_name}"
        if plan.selection.tfs or not tasks:
            hint = "Choose other regions with --region."
            raise InputError(method_set.dataset.sample_sheet.path, reason, hint)
        progress.log_warning(f"{tf} is left out: {reason}")
    return tasks


def _sample_peak_windows(
    plan: MotifPlan, binding: ModelBinding, inference_spec: InferenceSpec, tf: str
) -> dict[str, np.ndarray]:
    """Return the sorted centers of a sample of the windows at peaks, for each cell that has any."""
    contigs = inference_spec.assembly.get_genome_intervals()
    region = plan.method_set.region & binding.covered_regions
    cells = [cell for pair_tf, cell in binding.pairs if pair_tf == tf]
    max_windows_per_cell = math.ceil(MAX_WINDOWS_PER_TF / len(cells))
    centers_by_cell = {}
    for cell in cells:
        label_files = plan.labels[tf, cell]
        peaks = read_interval_union(label_files.peak_paths)
        excluded_regions = read_interval_union(label_files.exclusion_paths)
        missing_regions = inference_spec.missing_regions[cell]
        windows = select_signal_windows(peaks, contigs, excluded_regions, missing_regions)
        windows = windows.select_region(region).retained_windows
        if binding.random_split_seed is not None and not plan.selection.regions:
            windows = windows.select_random_split("test", binding.random_split_seed)
        centers = np.random.default_rng(0).permutation(windows.centers[windows.is_positive])
        if len(centers):
            centers_by_cell[cell] = np.sort(centers[:max_windows_per_cell])
    return centers_by_cell


def _write_logos(path: str, motifs: Sequence[Motif], matches: Sequence[TomtomMatch]) -> None:
    """Draw `motifs` in one image. Each title names the first of the motif's `matches`."""
    best_matches: dict[str, TomtomMatch] = {}
    for match in matches:
        best_matches.setdefault(match.motif, match)
    logos = []
    for motif in motifs:
        title = f"{motif.name}: {motif.site_count:,} sites"
        best_match = best_matches.get(motif.name)
        if best_match:
            title += f"; nearest {best_match.target}, q = {best_match.q_value:.1g}"
        logos.append((title, motif.frequencies))
    with filesystem.open_atomic(path) as stream:
        plot_sequence_logos(stream, logos)


def _summarize_search(result: MotifSearchResult, matches: Sequence[TomtomMatch]) -> TfMotifSummary:
    """Return the TF's entry in motifs.json. `matches` are those of the motifs of `result`."""
    initial_motif = result.initial_motif
    return TfMotifSummary(
        tf=result.tf,
        method=result.method,
        windows=result.window_count,
        windows_used=result.selected_window_count,
        motifs=len(result.motifs),
        best_match=matches[0].target if matches else None,
        best_q_value=matches[0].q_value if matches else None,
        given_motif=initial_motif.name if initial_motif else None,
        given_motif_correlation=initial_motif.correlation if initial_motif else None,
    )
