"""Selects the methods that a job compares, and the TFs, cells and region that they are scored on.

A method is a named set of tracks, each of which comes from a model or from a prediction file.
"""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfscale import filesystem
from tfscale.config.sample_sheet import PEAKS
from tfscale.config.split import is_region_held_out, resolve_split_intervals
from tfscale.dataset.dataset import Dataset
from tfscale.dataset.labels import LabelStore
from tfscale.errors import InputError, build_suggestion_hint, format_list
from tfscale.genome.assembly import Assembly
from tfscale.genome.bins import SINGLE_BASE_GRID, BinGrid, PoolingMethod
from tfscale.genome.intervals import IntervalSet
from tfscale.progress import Progress
from tfscale.scoring.inference_spec import TfCellPair
from tfscale.scoring.model_binding import ModelBinding
from tfscale.scoring.model_selection import ModelSelection, list_predictable_cells, select_models
from tfscale.scoring.prediction_files import (
    PredictionFile,
    find_prediction_files,
    validate_prediction_file,
)
from tfscale.scoring.region_files import read_requested_regions
from tfscale.store.analysis_schemas import BASELINE_NAMES
from tfscale.store.model import StoredModel
from tfscale.training.tasks import BINDING_TASK, SIGNAL_TASK, Task

DEFAULT_METHOD_NAME = "tfscale"

# A method's name, a TF and a cell. It is also the key of the track's record in a shard.
type TrackKey = tuple[str, str, str]
# The source of each track that one method can predict.
type AvailableTracks = dict[TfCellPair, StoredModel | PredictionFile]


@dataclass(frozen=True)
class EvaluationOptions:
    """What is scored besides the selected models, and how.

    Attributes:
        predictions: Each method's name, with the path of a file or of a directory.
        all_cells: Whether to score every cell with peaks, and not only the test cells.
        regions_file: A BED file of the regions to score.
        bins: The bins in which binding is scored.
        pool: How the scores of a bin's bases are reduced to one.
        signal: Whether prediction files hold log10(1 + signal).
    """

    predictions: tuple[tuple[str, str], ...] = ()
    all_cells: bool = False
    regions_file: str | None = None
    bins: BinGrid = SINGLE_BASE_GRID
    pool: PoolingMethod = "max"
    signal: bool = False


class MethodProvenance(NamedTuple):
    """The model or file that a track comes from, and what was held out of its training.

    A field is None if it is unknown, or does not apply to a baseline.
    """

    source: str | None = None
    cell_held_out: bool | None = None
    region_held_out: bool | None = None


@dataclass(frozen=True, kw_only=True)
class MethodSet:
    """The validated methods of a job. `build_method_set` creates it.

    Attributes:
        dataset: The job's dataset, with the read filters of the first model that records any.
        task: What every method predicts.
        exact: Whether the models compute in float32.
        method_names: In the order of the command line, with the models first.
        pairs: The TFs and cells that are scored, sorted.
        test_cells: By TF: the job file's test cells, or else those of the TF's models.
        method_bindings: Each model that predicts any of `pairs`, after its method's name.
        prediction_files: The tracks that come from files.
        region: The bases to score, in global coordinates.
        region_name: Describes `region` in messages and results.
        input_files: The prediction files and the BED file of `--regions`.
    """

    dataset: Dataset
    task: Task
    exact: bool
    method_names: list[str]
    pairs: list[TfCellPair]
    test_cells: dict[str, set[str]]
    method_bindings: list[tuple[str, ModelBinding]]
    prediction_files: dict[TrackKey, PredictionFile]
    region: IntervalSet
    region_name: str
    input_files: list[filesystem.InputFile]

    @property
    def tfs(self) -> list[str]:
        """The TFs of `pairs`, in order."""
        return list(dict.fromkeys(tf for tf, _ in self.pairs))

    @property
    def track_count(self) -> int:
        """The number of tracks of all methods."""
        return len(self.prediction_files) + sum(len(binding.pairs) for binding in self.bindings)

    @property
    def bindings(self) -> list[ModelBinding]:
        """The bindings of `method_bindings`, in the same order."""
        return [binding for _, binding in self.method_bindings]

    @property
    def models(self) -> list[StoredModel]:
        """The models of `bindings`."""
        return [binding.model for binding in self.bindings]

    @property
    def fingerprint(self) -> object:
        """A JSON-serializable value that changes with any method's tracks, or with the region."""
        return [
            self.exact,
            self.region_name,
            self.region.boundaries.tolist(),
            self.dataset.sequence_track.directory,
            [(method_name, binding.fingerprint) for method_name, binding in self.method_bindings],
            [(key, file.fingerprint) for key, file in self.prediction_files.items()],
        ]

    def get_split_region(self, split_name: str) -> IntervalSet:
        """Return the job file's regions of `split_name`, or else the union of the models'."""
        files = self.prediction_files.values()
        return _resolve_split_region(self.dataset, [*self.bindings, *files], split_name)

    def get_provenance(
        self, random_split_seed: int | None = None
    ) -> dict[TrackKey, MethodProvenance]:
        """Return the provenance of each track, with the models' tracks first.

        Args:
            random_split_seed: The seed of the random split whose test windows are scored, if any.
        """

        def build_provenance(
            path: str,
            is_cell_held_out: bool | None,
            model_seed: int | None,
            is_outside_split: bool | None,
        ) -> MethodProvenance:
            if model_seed is None:
                return MethodProvenance(path, is_cell_held_out, is_outside_split)
            # A random split assigns windows by their peaks, so it holds only for a training cell.
            is_test_split = model_seed == random_split_seed and is_cell_held_out is False
            return MethodProvenance(path, is_cell_held_out, is_test_split)

        provenance = {}
        for method_name, binding in self.method_bindings:
            is_outside_split = is_region_held_out(self.region, binding.split_regions)
            for tf, cell in binding.pairs:
                provenance[method_name, tf, cell] = build_provenance(
                    path=binding.model.path,
                    is_cell_held_out=binding.is_cell_held_out(tf, cell),
                    model_seed=binding.random_split_seed,
                    is_outside_split=is_outside_split,
                )
        for key, file in self.prediction_files.items():
            provenance[key] = build_provenance(
                path=file.path,
                is_cell_held_out=file.cell_held_out,
                model_seed=file.random_split_seed,
                is_outside_split=is_region_held_out(self.region, file.split_regions),
            )
        return provenance


def build_method_set(
    dataset: Dataset, selection: ModelSelection, options: EvaluationOptions, progress: Progress
) -> MethodSet:
    """Load and validate the models of `selection` and the prediction files of `options`.

    Raises:
        InputError: A method is invalid, the methods predict different tasks, or no selected TF and
            cell has both peaks and predictions.
    """
    tracks_by_method = _find_available_tracks(dataset, selection, options, progress)
    test_cells = _find_test_cells(dataset, tracks_by_method.values())
    pairs = _select_pairs(
        label_store=LabelStore(dataset, progress),
        predicted_pairs={pair for tracks in tracks_by_method.values() for pair in tracks},
        selection=selection,
        preferred_cells={} if options.all_cells else test_cells,
    )

    method_bindings = []
    prediction_files = {}
    for method_name, available_tracks in tracks_by_method.items():
        tracks = {pair: available_tracks[pair] for pair in pairs if pair in available_tracks}
        if not tracks:
            progress.log_diagnostic(f"{method_name} has none of the TFs and cells that are scored")
        for (tf, cell), source in tracks.items():
            if isinstance(source, PredictionFile):
                prediction_files[method_name, tf, cell] = validate_prediction_file(dataset, source)
        for binding in _bind_method_models(dataset, tracks, progress):
            method_bindings.append((method_name, binding))
    bindings = [binding for _, binding in method_bindings]
    files = prediction_files.values()

    input_files = [file.input_file for file in files if file.input_file]
    if options.regions_file:
        input_files.append(filesystem.InputFile.from_path(options.regions_file))
    region_name, region = _select_region(
        assembly=dataset.assembly,
        test_region=_resolve_split_region(dataset, [*bindings, *files], "test"),
        named_regions=selection.regions,
        bed_path=options.regions_file,
        progress=progress,
    )

    filtered_datasets = (binding.dataset for binding in bindings if binding.model.card.reads)
    return MethodSet(
        dataset=next(filtered_datasets, dataset),
        task=_select_task(bindings, files, options.signal),
        exact=selection.exact,
        method_names=list(tracks_by_method),
        pairs=pairs,
        test_cells=test_cells,
        method_bindings=method_bindings,
        prediction_files=prediction_files,
        region=region,
        region_name=region_name,
        input_files=input_files,
    )


def _find_available_tracks(
    dataset: Dataset, selection: ModelSelection, options: EvaluationOptions, progress: Progress
) -> dict[str, AvailableTracks]:
    """Return what each method can predict. Sources with the same name are one method."""
    model_paths_by_method = _name_model_methods(selection.models)
    if not selection.models and not options.predictions:
        # Without paths, `select_models` uses the workdir's models.
        model_paths_by_method = {DEFAULT_METHOD_NAME: []}

    named_tracks: list[tuple[str, AvailableTracks]] = []
    for method_name, model_paths in model_paths_by_method.items():
        for model, tfs in select_models(dataset, model_paths, (), progress):
            cells = list_predictable_cells(dataset, model)
            named_tracks.append((method_name, {(tf, cell): model for tf in tfs for cell in cells}))
    for method_name, path in options.predictions:
        files = find_prediction_files(dataset, path, selection, progress)
        named_tracks.append((method_name, dict(files)))

    tracks_by_method: dict[str, AvailableTracks] = {}
    for method_name, tracks in named_tracks:
        method_tracks = tracks_by_method.setdefault(method_name, {})
        if method_name in BASELINE_NAMES or method_tracks.keys() & tracks.keys():
            hint = "Give each method a unique name, as in --predictions NAME=PATH."
            raise InputError(method_name, "two methods have this name", hint)
        method_tracks.update(tracks)
    return tracks_by_method


def _name_model_methods(model_paths: Sequence[str]) -> dict[str, list[str]]:
    """Name a method after each model's base name, or after its path if two base names collide."""
    paths_by_name = {posixpath.basename(path): [path] for path in model_paths}
    if len(paths_by_name) < len(set(model_paths)):
        return {path: [path] for path in model_paths}
    return paths_by_name


def _find_test_cells(dataset: Dataset, methods: Iterable[AvailableTracks]) -> dict[str, set[str]]:
    """Return each TF's test cells: the job file's, or else those of the TF's models."""
    model_test_cells: dict[str, set[str]] = {}
    for tracks in methods:
        for (tf, _), source in tracks.items():
            tf_cells = model_test_cells.setdefault(tf, set())
            split = source.card.split if isinstance(source, StoredModel) else source.split
            if split:
                tf_cells.update(split.get_test_cells(tf))
    return {
        tf: set(dataset.config.split.get_test_cells(tf)) or cells
        for tf, cells in model_test_cells.items()
    }


def _select_pairs(
    label_store: LabelStore,
    predicted_pairs: set[TfCellPair],
    selection: ModelSelection,
    preferred_cells: dict[str, set[str]],
) -> list[TfCellPair]:
    """Return the pairs of `selection` that have both peaks and predictions.

    If `selection` names no cell, a TF is scored in its `preferred_cells`, or in all its cells if
    none of those is predicted.
    """
    sample_sheet = label_store.dataset.sample_sheet
    sample_sheet.require_cells(selection.cells)
    cells_by_tf: dict[str, list[str]] = {}
    for tf, cell in sorted(predicted_pairs):
        if sample_sheet.get_paths(PEAKS, cell, tf):
            cells_by_tf.setdefault(tf, []).append(cell)

    pairs = []
    for tf in sorted(set(selection.tfs or cells_by_tf)):
        if tf not in cells_by_tf:
            reason = f"no cell has both peaks and predictions for a TF named {tf!r}"
            raise InputError("--tf", reason, build_suggestion_hint(tf, cells_by_tf))
        tf_cells = cells_by_tf[tf]
        if selection.cells:
            cells = [cell for cell in tf_cells if cell in selection.cells]
        else:
            cells = [cell for cell in tf_cells if cell in preferred_cells.get(tf, ())] or tf_cells
        for cell in cells:
            if label_store.has_peaks(tf, cell, strict=bool(selection.tfs)):
                pairs.append((tf, cell))

    missing_cells = sorted(set(selection.cells) - {cell for _, cell in pairs})
    if missing_cells or not pairs:
        subject = format_list(missing_cells) if missing_cells else "every cell"
        hint = "Add rows of kind peaks for the predicted TFs and cells."
        raise InputError(sample_sheet.path, f"{subject} lacks peaks or predictions", hint)
    return pairs


def _bind_method_models(
    dataset: Dataset, tracks: AvailableTracks, progress: Progress
) -> list[ModelBinding]:
    """Bind each model among the sources of `tracks` to the pairs that it predicts."""
    model_by_path: dict[str, StoredModel] = {}
    pairs_by_path: dict[str, list[TfCellPair]] = {}
    for pair, source in tracks.items():
        if isinstance(source, StoredModel):
            model_by_path.setdefault(source.path, source)
            pairs_by_path.setdefault(source.path, []).append(pair)
    return [
        ModelBinding(dataset, model_by_path[path], pairs, progress)
        for path, pairs in pairs_by_path.items()
    ]


def _resolve_split_region(
    dataset: Dataset, sources: Iterable[ModelBinding | PredictionFile], split_name: str
) -> IntervalSet:
    """Return the job file's regions of `split_name`, or else the union of those of `sources`."""
    configured_regions = resolve_split_intervals(
        dataset.config.split, dataset.assembly, dataset.config_path
    )
    model_regions = {source.split_regions.get(split_name) for source in sources}
    configured_region = configured_regions.get(split_name)
    return configured_region or IntervalSet.union(region for region in model_regions if region)


def _select_region(
    assembly: Assembly,
    test_region: IntervalSet,
    named_regions: Sequence[str],
    bed_path: str | None,
    progress: Progress,
) -> tuple[str, IntervalSet]:
    """Return the description and the intervals of the region to score.

    Args:
        assembly: The genome, which is scored whole if no other argument gives a region.
        test_region: The default. It may be empty.
        named_regions: The values of `--region`.
        bed_path: The value of `--regions`. It is intersected with any `named_regions`.
        progress: Receives the summary of `bed_path`.
    """
    if bed_path:
        name = f"{bed_path} within {format_list(named_regions)}" if named_regions else bed_path
        return name, read_requested_regions(bed_path, named_regions, assembly, progress)
    if named_regions:
        return format_list(named_regions), assembly.parse_regions(list(named_regions), "--region")
    if test_region:
        return "the test regions", test_region
    return "the whole genome", assembly.get_genome_intervals()


def _select_task(
    bindings: Iterable[ModelBinding], files: Collection[PredictionFile], has_signal_option: bool
) -> Task:
    """Return the task that every method predicts. `has_signal_option` is `--signal`."""
    source_by_task = {binding.task.name: binding.model.path for binding in bindings}
    for file in files:
        if file.model_entry:
            task = SIGNAL_TASK if file.model_entry.of_signal else BINDING_TASK
            source_by_task[task.name] = file.path
    if not has_signal_option and SIGNAL_TASK.name not in source_by_task:
        return BINDING_TASK

    for file in files:
        if not file.model_entry and not has_signal_option:
            reason = "this file would be compared with signal, but its type of score is unknown"
            raise InputError(file.path, reason, "Add --signal if the file holds log10(1 + signal).")
    if BINDING_TASK.name in source_by_task:
        signal_source = source_by_task.get(SIGNAL_TASK.name, "--signal")
        reason = f"this method predicts binding, and {signal_source} is for signal"
        hint = "Evaluate binding and signal separately: see --model and --tf."
        raise InputError(source_by_task[BINDING_TASK.name], reason, hint)
    return SIGNAL_TASK
