"""`train --from`: adds TFs to a trained model, whose own networks stay unchanged."""

from collections.abc import Sequence

from tfscale.config.job_config import SplitConfig
from tfscale.dataset.dataset import Dataset
from tfscale.errors import InputError, format_list
from tfscale.models.registry import NetworkSpec
from tfscale.store.model import StoredModel
from tfscale.training.state import NamedArrays


def select_tfs_to_add(
    dataset: Dataset,
    base_model: StoredModel,
    network_spec: NetworkSpec,
    split: SplitConfig,
    tfs: Sequence[str],
    is_explicit: bool,
) -> tuple[str, ...]:
    """Check that the job can extend `base_model`, and return those of `tfs` that it lacks.

    Args:
        dataset: The job's inputs.
        base_model: The model to extend.
        network_spec: The job's architecture.
        split: The job's split.
        tfs: The TFs that the job would train.
        is_explicit: Whether the user named them, so that one which the model has is an error.
    """
    _require_compatible_job(dataset, base_model, network_spec, split)
    existing_tfs = [tf for tf in tfs if tf in base_model.card.tfs]
    if existing_tfs and (is_explicit or len(existing_tfs) == len(tfs)):
        reason = f"the model already has {format_list(existing_tfs)}"
        raise InputError(base_model.path, reason, "Name a new TF with --tf.")
    base_model.verify_integrity()
    return tuple(tf for tf in tfs if tf not in existing_tfs)


def load_shared_weights(base_model: StoredModel | None) -> NamedArrays:
    """Return the weights of `base_model` from which the networks of new TFs start."""
    if not base_model:
        return {}
    member = base_model.card.members[0]
    select_shared_weights = member.network.architecture_info.select_shared_weights
    assert select_shared_weights
    return select_shared_weights(base_model.load_weights(member))


def merge_base_split(base_model: StoredModel | None, split: SplitConfig) -> SplitConfig:
    """Return `split`, with the test cells that the TFs of `base_model` were trained with."""
    if not (base_model and base_model.card.split):
        return split
    test_cells_by_tf = dict(base_model.card.split.test_cells_by_tf)
    for tf, cells in split.test_cells_by_tf.items():
        if tf not in base_model.card.tfs:
            test_cells_by_tf[tf] = cells
    return split.model_copy(update={"test_cells_by_tf": test_cells_by_tf})


def _require_compatible_job(
    dataset: Dataset, base_model: StoredModel, network_spec: NetworkSpec, split: SplitConfig
) -> None:
    """A model has one architecture, genome, split and definition of labels for all of its TFs."""
    card = base_model.card
    base_spec = card.members[0].network
    if base_spec.architecture_info.select_shared_weights is None:
        reason = f"TFs cannot be added to a model with the architecture {base_spec.architecture}"
        raise InputError(base_model.path, reason, "Train them as a separate model, without --from.")
    if network_spec.architecture != base_spec.architecture:
        reason = (
            f"the base model's architecture is {base_spec.architecture}, and the job's is "
            f"{network_spec.architecture}"
        )
        raise InputError("--arch", reason, f"Give --arch {base_spec.architecture}.")

    differences = []
    if not base_model.assembly or base_model.assembly.fingerprint != dataset.assembly.fingerprint:
        differences.append("genome")
    if not card.split or _get_shared_split(card.split) != _get_shared_split(split):
        differences.append("split")
    if card.labels != dataset.config.labels:
        differences.append("labels")
    if base_spec.difference_channel != network_spec.difference_channel:
        differences.append("network")
    if differences:
        reason = f"the model and this job differ in their {' and '.join(differences)}"
        raise InputError(base_model.path, reason, "Give the job the values in its card.json.")


def _get_shared_split(split: SplitConfig) -> object:
    """Return the parts of `split` that apply to every TF."""
    return split.regions_by_split, set(split.test_cells), set(split.validation_cells)
