"""Selects how a new model counts reads, which its card then stores."""

from tfscale.config.job_config import ReadFilterConfig
from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.dataset.dataset import Dataset
from tfscale.errors import InputError


def select_training_read_filters(dataset: Dataset) -> ReadFilterConfig:
    """Return the job file's `reads`, with `count` set to cut sites if that is the job's default.

    It is the default if the recipe prefers cut sites and every accessibility track can count them.
    """
    config = dataset.config
    settings = config.accessibility
    # A reference or an average that the job file names is coverage, not cut sites.
    is_self_normalized = (
        settings.normalise == "quantile" and not settings.reference and not settings.average
    )
    uses_cut_sites = (
        "count" not in config.reads.model_fields_set
        and config.training.resolved_recipe.prefers_cut_sites
        and is_self_normalized
        and _is_accessibility_from_reads(dataset)
    )
    if uses_cut_sites:
        return config.reads.model_copy(update={"count": "cut_sites"})
    return config.reads


def _is_accessibility_from_reads(dataset: Dataset) -> bool:
    """Return whether there is accessibility, all of it reads that are not to be extended."""
    samples = [sample for sample in dataset.sample_sheet.samples if sample.kind == ACCESSIBILITY]
    if not samples or any(sample.fragment_length for sample in samples):
        return False
    try:
        return all(dataset.get_coverage(sample).is_from_reads for sample in samples)
    except InputError:
        # The step that needs the invalid file reports it, together with any other errors.
        return False
