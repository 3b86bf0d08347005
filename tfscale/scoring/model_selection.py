"""Selects the models that a job uses, and the TFs and cells that each predicts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfscale import filesystem
from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.dataset.dataset import Dataset
from tfscale.distributed import cost
from tfscale.errors import InputError, TfscaleError, build_suggestion_hint, format_list
from tfscale.progress import Progress
from tfscale.scoring.model_binding import ModelBinding, is_model_compatible
from tfscale.store.model import StoredModel
from tfscale.store.model_archive import load_stored_model

# The cell name of a sequence-only model's predictions when the job names no cell.
ANY_CELL = "any"


@dataclass(frozen=True)
class ModelSelection:
    """The options that select what a job predicts.

    Attributes:
        models: Paths of model directories or archives; if empty, each TF's newest model.
        tfs: If empty, every TF of the models.
        cells: If empty, every cell that can be predicted.
        regions: Such as "chr1:101-200", 1-based and inclusive; if empty, the command's default.
        exact: Whether to compute in float32 and write unrounded scores.
    """

    models: tuple[str, ...] = ()
    tfs: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    exact: bool = False


def list_predictable_cells(dataset: Dataset, model: StoredModel) -> list[str]:
    """Return the cells that have the inputs of `model`, or raise InputError if none has."""
    if not any(member.network.accessibility for member in model.card.members):
        return sorted(dataset.sample_sheet.cells) or [ANY_CELL]
    cells = dataset.sample_sheet.get_cells_with_samples(ACCESSIBILITY)
    if not cells:
        hint = "Give NAME=FILE."
        if dataset.config.samples:
            hint = "Give each cell a row of kind accessibility."
        raise InputError(dataset.sample_sheet.path, "no cell has an accessibility track", hint)
    return cells


def bind_models(
    dataset: Dataset, selection: ModelSelection, progress: Progress
) -> list[ModelBinding]:
    """Bind models so that each selected TF is predicted in each selected cell by one of them."""
    selected_cells = list(dict.fromkeys(selection.cells))
    dataset.sample_sheet.require_cells(selected_cells)
    bindings = []
    for model, tfs in select_models(dataset, selection.models, selection.tfs, progress):
        cells = selected_cells or list_predictable_cells(dataset, model)
        pairs = [(tf, cell) for tf in tfs for cell in cells]
        bindings.append(ModelBinding(dataset, model, pairs, progress))
    return bindings


def estimate_inference_seconds(bindings: Iterable[ModelBinding], base_count: int) -> float:
    """Return the time that one core takes to predict `base_count` bases with all `bindings`."""
    cost_per_base = sum(binding.cost_per_base for binding in bindings)
    return base_count * cost_per_base * cost.SECONDS_PER_INFERENCE_BASE


def select_models(
    dataset: Dataset, model_paths: Sequence[str], tfs: Sequence[str], progress: Progress
) -> list[tuple[StoredModel, list[str]]]:
    """Load the models, and assign each TF to one of them.

    Args:
        dataset: Gives the genome and the workdir.
        model_paths: If empty, the workdir's newest model of each TF is used.
        tfs: If empty, every TF of the models.
        progress: Receives a warning for each registered model that cannot be read.

    Returns:
        Each model that is assigned a TF, with its TFs in sorted order.

    Raises:
        InputError: No model predicts one of `tfs`, or two of `model_paths` do.
    """
    if model_paths:
        unique_paths = dict.fromkeys(map(filesystem.to_absolute_path, model_paths))
        models = [load_stored_model(path, dataset.workdir) for path in unique_paths]
    else:
        models = _load_registered_models(dataset, progress)
    if not models:
        hint = "Run `tfscale submit train` first, or name a model with --model."
        raise InputError(dataset.workdir.root, "the workdir has no model for this genome", hint)

    model_by_tf: dict[str, StoredModel] = {}
    for model in models:
        for tf in model.card.tfs:
            assigned_model = model_by_tf.setdefault(tf, model)
            is_requested = tf in tfs or not tfs
            if assigned_model is not model and model_paths and is_requested:
                reason = f"this model predicts {tf}, and so does {assigned_model.path}"
                raise InputError(model.path, reason, "Name one model for each TF.")
    for tf in tfs:
        if tf not in model_by_tf:
            source = format_list([model.path for model in models], 3)
            hint = build_suggestion_hint(tf, model_by_tf)
            raise InputError(source, f"no network for a TF named {tf!r}", hint)

    selected_tfs = sorted(set(tfs or model_by_tf))
    assignments = []
    for model in models:
        model_tfs = [tf for tf in selected_tfs if model_by_tf[tf] is model]
        if model_tfs:
            assignments.append((model, model_tfs))
    return assignments


def _load_registered_models(dataset: Dataset, progress: Progress) -> list[StoredModel]:
    """Return the workdir's readable models for this genome that are some TF's newest."""
    models: list[StoredModel] = []
    covered_tfs: set[str] = set()
    for directory in dataset.workdir.list_registered_models():
        try:
            if not StoredModel.has_card(directory):
                continue
            model = StoredModel.load(directory)
            if not is_model_compatible(model, dataset.assembly):
                continue
            if covered_tfs.issuperset(model.card.tfs):
                continue
            model.verify_integrity()
        except (TfscaleError, OSError) as error:
            reason = f"{error.source}: {error.reason}" if isinstance(error, TfscaleError) else error
            progress.log_warning(f"the model {directory} is skipped ({reason})")
            continue
        models.append(model)
        covered_tfs.update(model.card.tfs)
    return models
