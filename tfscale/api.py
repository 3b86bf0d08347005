"""The Python API. docs/python.md has examples.

Invalid input raises `tfscale.errors.InputError`. Only the jobs of a `Project` can start Ray.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tfscale import filesystem
from tfscale.config.accessibility_arguments import AccessibilityArguments
from tfscale.config.inputs import JobInputs
from tfscale.config.job_config import PATH_KEYS
from tfscale.errors import InputError
from tfscale.genome.assembly import Interval
from tfscale.pipelines.arguments import (
    EvaluateArguments,
    JobArguments,
    MotifArguments,
    PredictArguments,
    TrainArguments,
    VariantArguments,
)
from tfscale.pipelines.base import DEFAULT_WORKDIR, RunContext
from tfscale.pipelines.job_spec import JobSpec
from tfscale.pipelines.jobs import open_job_context, run_job
from tfscale.pipelines.model_cache import LoadedModel, ModelCache, preserve_thread_count
from tfscale.progress import Progress
from tfscale.scoring.model_selection import ModelSelection
from tfscale.store import model_archive
from tfscale.store.analysis_schemas import (
    BindingEvaluation,
    MotifSummary,
    SignalEvaluation,
    VariantSummary,
)
from tfscale.store.model_card import ModelCard
from tfscale.store.result_schemas import PredictionResults
from tfscale.store.workdir import Workdir

__all__ = ["Model", "Prediction", "Project", "load_model"]

type Path = str | os.PathLike[str]
# One name, or several.
type Names = str | Sequence[str]
# One value for all files, or a value for each cell name or path.
type FileOption = str | Mapping[Any, str]

# One gibibyte of float32.
MAX_PREDICTION_VALUES = 1 << 28


@dataclass(frozen=True)
class Prediction:
    """The result of `Model.predict`.

    Attributes:
        region: The predicted bases, 0-based and half-open.
        cells: The labels of the first axis of `values`.
        tfs: The labels of the second axis.
        values: Shape [cell, TF, position]; NaN for a cell that has no track on the chromosome.
    """

    region: Interval
    cells: list[str]
    tfs: list[str]
    values: np.ndarray


class Project:
    """A genome and its cells, on which models are trained and run.

    Each method runs the `tfscale submit` command of the same name, and reuses an identical earlier
    result. A large job starts a private Ray cluster, and raises InputError if this process has
    already initialized Ray.
    """

    def __init__(
        self,
        job_file: Path | None = None,
        *,
        genome: Path | None = None,
        accessibility: Mapping[str, Path | Sequence[Path]] | None = None,
        assay: FileOption = "",
        format: FileOption = "",
        barcodes: Path = "",
        barcode_sample: FileOption = "",
        settings: Mapping[str, object] | None = None,
        workdir: Path = DEFAULT_WORKDIR,
        progress: Progress | None = None,
    ) -> None:
        """Read a job file and its sample sheet, or the inputs that replace them.

        Args:
            job_file: By default tfscale.yaml, unless `genome` is given.
            genome: A FASTA or 2bit file, instead of a job file.
            accessibility: Each cell's file or replicate files, instead of a sample sheet.
            assay: "ATAC", "shifted ATAC" or "DNase", for the reads in `accessibility`.
            format: The format of those files, if their content is ambiguous.
            barcodes: A table that assigns the barcodes in `accessibility` to clusters.
            barcode_sample: Which of that table's samples each file is.
            settings: Overrides of the job file's keys, such as `{"training.seed": 1}`.
            workdir: The directory or S3 address for prepared inputs and scratch files.
            progress: Receives messages and progress bars. By default nothing is displayed.

        Raises:
            InputError: The job file, the sample sheet or a setting is invalid, or both `job_file`
                and `genome` are given.
        """
        cell_paths = _list_cell_paths(accessibility or {})
        file_options = {
            "assay": _list_named_values(assay),
            "format": _list_named_values(format),
            "barcode_sample": _list_named_values(barcode_sample),
        }
        self._inputs = JobInputs.from_arguments(
            job_file=os.fspath(job_file) if job_file else None,
            genome=os.fspath(genome) if genome else None,
            overrides=[_format_override(key, value) for key, value in (settings or {}).items()],
            accessibility=AccessibilityArguments(cell_paths, os.fspath(barcodes), file_options),
        )
        self._workdir = Workdir(filesystem.to_absolute_path(workdir))
        self._progress = progress or Progress()
        self._model_cache = ModelCache(self._inputs, self._workdir, self._progress)

    def train(self, tfs: Names = (), *, out: Path | None = None, overwrite: bool = False) -> Model:
        """Train a model on the training cells and regions.

        Args:
            tfs: By default, every TF that has peaks in a training cell.
            out: The model's directory; by default one in the workdir.
            overwrite: Whether to replace an earlier model in `out`.

        Returns:
            The trained model.

        Raises:
            InputError: An input is invalid, or `out` holds another result.
        """
        spec = self._build_job_spec(TrainArguments(tfs=_to_tuple(tfs)), out, overwrite)
        with self._open_context(spec) as context:
            stored_model = run_job(spec, context)
        return Model(stored_model.path, stored_model.card)

    def predict(
        self,
        model: Model | Path,
        *,
        tfs: Names = (),
        cells: Names = (),
        regions: Names = (),
        regions_file: Path | None = None,
        exact: bool = False,
        bigwigs: bool = True,
        out: Path | None = None,
        overwrite: bool = False,
    ) -> PredictionResults:
        """Write a bigWig and sites for each TF and cell, and score those that have peaks.

        Args:
            model: A model, or the path of its directory or zip file.
            tfs: By default, every TF of the model.
            cells: By default, every cell that can be predicted.
            regions: Such as "chr1" or "chr1:101-200", 1-based and inclusive; by default the genome.
            regions_file: A BED file or peak table of the intervals to predict, within `regions`.
            exact: Whether to compute in float32 and write unrounded scores.
            bigwigs: If false, only sites and metrics are written.
            out: The output directory; by default one in the workdir.
            overwrite: Whether to replace earlier predictions in `out`.

        Returns:
            The output directory, as `folder`, and the contents of its metrics.json, as `metrics`.

        Raises:
            InputError: An input is invalid, or `out` holds another result.
        """
        selection = _build_selection(model, tfs, cells, regions, exact)
        arguments = PredictArguments(
            selection=selection,
            regions_path=os.fspath(regions_file) if regions_file else None,
            write_bigwigs=bigwigs,
        )
        spec = self._build_job_spec(arguments, out, overwrite)
        with self._open_context(spec) as context:
            return run_job(spec, context)

    def evaluate(
        self,
        model: Model | Path,
        *,
        tfs: Names = (),
        cells: Names = (),
        regions: Names = (),
        out: Path | None = None,
        overwrite: bool = False,
    ) -> tuple[str, BindingEvaluation | SignalEvaluation]:
        """Score a model and the baselines against the peaks or signal of the sample sheet.

        Args:
            model: A model, or the path of its directory or zip file.
            tfs: By default, every TF of the model that has peaks.
            cells: By default, the test cells.
            regions: As in `predict`; by default the test regions.
            out: The output directory; by default one in the workdir.
            overwrite: Whether to replace an earlier evaluation in `out`.

        Returns:
            The output directory, and the contents of its metrics.json, whose type depends on
            whether the model predicts binding or signal.

        Raises:
            InputError: An input is invalid, or `out` holds another result.
        """
        arguments = EvaluateArguments(selection=_build_selection(model, tfs, cells, regions))
        spec = self._build_job_spec(arguments, out, overwrite)
        with self._open_context(spec) as context:
            return run_job(spec, context)

    def motifs(
        self,
        model: Model | Path,
        *,
        tfs: Names = (),
        out: Path | None = None,
        overwrite: bool = False,
    ) -> tuple[str, MotifSummary]:
        """Find the motifs that a model has learned, and match them with `motifs.database`.

        Args:
            model: A model, or the path of its directory or zip file.
            tfs: By default, every TF of the model that has peaks.
            out: The output directory; by default one in the workdir.
            overwrite: Whether to replace earlier motifs in `out`.

        Returns:
            The output directory, and a summary with a record for each TF.

        Raises:
            InputError: An input is invalid, or `out` holds another result.
        """
        arguments = MotifArguments(selection=_build_selection(model, tfs))
        spec = self._build_job_spec(arguments, out, overwrite)
        with self._open_context(spec) as context:
            return run_job(spec, context)

    def variants(
        self,
        model: Model | Path,
        vcf: Path,
        *,
        tfs: Names = (),
        cells: Names = (),
        variant_format: str = "",
        parquet: bool = False,
        out: Path | None = None,
        overwrite: bool = False,
    ) -> tuple[str, VariantSummary]:
        """Score how each allele changes the prediction for each TF in each cell.

        Args:
            model: A model, or the path of its directory or zip file.
            vcf: SNVs and short indels, as a VCF or a table.
            tfs: By default, every TF of the model.
            cells: By default, every cell that can be predicted.
            variant_format: The layout of `vcf`, such as "bed"; by default it is detected.
            parquet: Whether the table is Parquet, and not TSV.
            out: The output directory; by default one in the workdir.
            overwrite: Whether to replace earlier variant scores in `out`.

        Returns:
            The output directory, and a summary with the table's file name and outcome counts.

        Raises:
            InputError: An input is invalid, or `out` holds another result.
        """
        arguments = VariantArguments(
            variant_format=variant_format,
            selection=_build_selection(model, tfs, cells),
            vcf_path=os.fspath(vcf),
            as_parquet=parquet,
        )
        spec = self._build_job_spec(arguments, out, overwrite)
        with self._open_context(spec) as context:
            return run_job(spec, context)

    def _build_job_spec[Arguments: JobArguments](
        self, arguments: Arguments, output_directory: Path | None, overwrite: bool
    ) -> JobSpec[Arguments]:
        return JobSpec(
            arguments=arguments,
            inputs=self._inputs,
            workdir=self._workdir.root,
            output_directory=os.fspath(output_directory) if output_directory else None,
            overwrite=overwrite,
        )

    @contextmanager
    def _open_context(self, spec: JobSpec[Any]) -> Iterator[RunContext]:
        # A report lists only the diagnostics of its own job.
        self._progress.clear_diagnostics()
        with preserve_thread_count(), open_job_context(spec, self._progress) as context:
            yield context


@dataclass(frozen=True)
class Model:
    """A trained or imported model, from `load_model` or `Project.train`.

    Its methods run in this process and never import Ray. The first call summarizes each whole
    accessibility track. A call prepares only the shards around its region, in the project's
    workdir, and later calls reuse them and the loaded networks.

    Attributes:
        path: The model's directory or zip file.
        card: The contents of its card.json.
    """

    path: str
    card: ModelCard

    @property
    def tfs(self) -> list[str]:
        """The TFs that the model predicts."""
        return self.card.tfs

    def predict(
        self,
        project: Project,
        region: str,
        *,
        tfs: Names = (),
        cells: Names = (),
        exact: bool = False,
    ) -> Prediction:
        """Predict one region in memory. A track unlike the training tracks causes a UserWarning.

        Args:
            project: Gives the genome and the cells.
            region: Such as "chr1:101-200", 1-based and inclusive.
            tfs: By default, every TF of the model.
            cells: By default, every cell that can be predicted.
            exact: Whether to compute in float32 on the CPU.

        Returns:
            The predictions, with `tfs` and `cells` in the order given.

        Raises:
            InputError: An input is invalid, or the result would have more than 2^28 values.
        """
        selection = _build_selection(self, tfs, cells, exact=exact)
        predict_region = partial(_predict_region, selection, region)
        return project._model_cache.call_with_model(selection, predict_region)

    def explain(
        self, project: Project, region: str, *, tf: str, cell: str
    ) -> dict[str, np.ndarray]:
        """Compute the prediction, the saliency and the inputs at each base of one region.

        Args:
            project: Gives the genome and the cells.
            region: Such as "chr1:101-200", 1-based and inclusive, of at most 100,000 bases.
            tf: A TF of the model.
            cell: A cell of the project.

        Returns:
            Arrays of shape [position], named as in `tfscale explain`: "prediction" and
            "sequence_saliency", and "accessibility", "accessibility_saliency" and
            "accessibility_difference" if the model reads those inputs.

        Raises:
            InputError: An input is invalid, or `cell` has no accessibility on the chromosome.
        """
        from tfscale.pipelines.explain.tracks import compute_explanations, parse_locus

        def explain_region(model: LoadedModel) -> dict[str, np.ndarray]:
            interval = parse_locus(model.binding.dataset, region)
            ((_, _, tracks),) = compute_explanations(model.prepare_runner(interval), interval)
            if not tracks:
                reason = f"{cell} has no accessibility on this chromosome"
                raise InputError(interval, reason, "Choose another region.")
            return {name: values for name, values in tracks.items() if values is not None}

        selection = _build_selection(self, tf, cell, exact=True)
        return project._model_cache.call_with_model(selection, explain_region)


def load_model(path: Path, workdir: Path = DEFAULT_WORKDIR) -> Model:
    """Load a model's card. The weights are loaded when the model first predicts.

    Args:
        path: A model's directory, or a zip file from `tfscale pack`.
        workdir: The directory in which a zip file is unpacked.

    Returns:
        The model.

    Raises:
        InputError: `path` is not a valid model.
    """
    stored_model = model_archive.load_stored_model(
        filesystem.to_absolute_path(path), Workdir(filesystem.to_absolute_path(workdir))
    )
    return Model(stored_model.path, stored_model.card)


def _predict_region(selection: ModelSelection, region: str, model: LoadedModel) -> Prediction:
    binding = model.binding
    interval = binding.dataset.assembly.parse_region(region, "region")
    track_count = len(binding.pairs)
    if len(interval) * track_count > MAX_PREDICTION_VALUES:
        reason = (
            f"{track_count} tracks of {len(interval):,} bases are over the limit of "
            f"{MAX_PREDICTION_VALUES:,} values"
        )
        raise InputError(interval, reason, "Use Project.predict, which writes files.")

    runner = model.prepare_runner(interval)
    tracks = {pair: track for pair, (track,) in runner([interval])}
    tfs = list(selection.tfs or binding.tfs)
    cells = list(selection.cells or binding.signals)
    tracks_by_cell = []
    for cell in cells:
        tracks_by_cell.append([tracks[tf, cell] for tf in tfs])
    values: np.ndarray = np.array(tracks_by_cell)
    start, _ = binding.dataset.assembly.to_global_coordinates(interval)
    for cell_index, cell in enumerate(cells):
        if runner.spec.missing_regions[cell].contains(start):
            values[cell_index] = np.nan
    return Prediction(interval, cells, tfs, values)


def _build_selection(
    model: Model | Path,
    tfs: Names = (),
    cells: Names = (),
    regions: Names = (),
    exact: bool = False,
) -> ModelSelection:
    return ModelSelection(
        models=(model.path if isinstance(model, Model) else os.fspath(model),),
        tfs=_to_tuple(tfs),
        cells=_to_tuple(cells),
        regions=_to_tuple(regions),
        exact=exact,
    )


def _to_tuple(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _list_named_values(option: FileOption) -> list[tuple[str, str]]:
    if isinstance(option, str):
        return [("", option)] if option else []
    return [(os.fspath(name), value) for name, value in option.items()]


def _list_cell_paths(paths_by_cell: Mapping[str, Path | Sequence[Path]]) -> list[tuple[str, str]]:
    cell_paths = []
    for cell, paths in paths_by_cell.items():
        replicate_paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        cell_paths += [(cell, os.fspath(path)) for path in replicate_paths]
    return cell_paths


def _format_override(key: str, value: object) -> str:
    """Format a setting as --set takes it: a path verbatim, and any other value as YAML."""
    if key in PATH_KEYS and value:
        return f"{key}={value}"
    # JSON is a subset of YAML.
    return f"{key}={json.dumps(value, ensure_ascii=False)}"
