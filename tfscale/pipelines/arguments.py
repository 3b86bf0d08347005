"""The typed arguments of each command that runs on a dataset.

Validation makes every path absolute, so that the arguments mean the same on another machine.
"""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tfscale import filesystem
from tfscale.config.job_config import StrictModel
from tfscale.genome.bins import PoolingMethod
from tfscale.scoring.method_set import EvaluationOptions
from tfscale.scoring.model_selection import ModelSelection
from tfscale.store.model_archive import get_model_marker_path


def _resolve_path(path: str) -> str:
    return filesystem.to_absolute_path(path)


def _resolve_optional_path(path: str | None) -> str | None:
    return _resolve_path(path) if path else None


def _resolve_selection_paths(selection: ModelSelection) -> ModelSelection:
    return replace(selection, models=tuple(_resolve_path(path) for path in selection.models))


def _resolve_evaluation_paths(options: EvaluationOptions) -> EvaluationOptions:
    return replace(
        options,
        predictions=tuple((name, _resolve_path(path)) for name, path in options.predictions),
        regions_file=_resolve_optional_path(options.regions_file),
    )


AbsolutePath = Annotated[str, AfterValidator(_resolve_path)]
OptionalAbsolutePath = Annotated[str | None, AfterValidator(_resolve_optional_path)]


class BaseArguments(StrictModel):
    """What one command takes besides the job file. The field `command` identifies a subclass."""

    def list_input_paths(self) -> list[str]:
        """Return the paths that these arguments make the job read."""
        return []


class SelectionArguments(BaseArguments):
    """The arguments of a command that runs trained models."""

    selection: Annotated[ModelSelection, AfterValidator(_resolve_selection_paths)]

    def list_input_paths(self) -> list[str]:
        return [get_model_marker_path(path) for path in self.selection.models]


class TrainArguments(BaseArguments):
    """The arguments of `submit train`.

    Attributes:
        tfs: If empty, every TF that has peaks in a training cell.
        base_model_path: A multitask model to which the TFs are added.
    """

    command: Literal["train"] = "train"
    tfs: tuple[str, ...] = ()
    base_model_path: OptionalAbsolutePath = None

    def list_input_paths(self) -> list[str]:
        return [get_model_marker_path(self.base_model_path)] if self.base_model_path else []


class PredictArguments(SelectionArguments):
    """The arguments of `submit predict`.

    Attributes:
        regions_path: A file of the intervals to predict, within any of `selection.regions`.
        write_bigwigs: If False, only sites and metrics are written.
    """

    command: Literal["predict"] = "predict"
    regions_path: OptionalAbsolutePath = None
    write_bigwigs: bool = True

    def list_input_paths(self) -> list[str]:
        paths = super().list_input_paths()
        if self.regions_path:
            paths.append(self.regions_path)
        return paths


class SequenceArguments(SelectionArguments):
    """The arguments of `submit predict --sequences`, which scores each record of a FASTA file."""

    command: Literal["sequences"] = "sequences"
    sequences_path: AbsolutePath

    def list_input_paths(self) -> list[str]:
        return [*super().list_input_paths(), self.sequences_path]


class EvaluateArguments(SelectionArguments):
    """The arguments of `submit evaluate`."""

    command: Literal["evaluate"] = "evaluate"
    options: Annotated[EvaluationOptions, AfterValidator(_resolve_evaluation_paths)] = (
        EvaluationOptions()
    )

    def list_input_paths(self) -> list[str]:
        paths = super().list_input_paths()
        paths += [path for _, path in self.options.predictions]
        if self.options.regions_file:
            paths.append(self.options.regions_file)
        return paths


class VariantArguments(SelectionArguments):
    """The arguments of `submit variants`.

    Attributes:
        vcf_path: The variants, as a VCF or a table.
        variant_format: The name of the file's layout, or "" to detect it.
        radius: An allele's score is the maximum prediction within this many bases of it.
        as_parquet: Whether the table is Parquet, and not TSV.
    """

    command: Literal["variants"] = "variants"
    vcf_path: AbsolutePath
    variant_format: Annotated[str, AfterValidator(str.lower)] = ""
    radius: int = 50
    as_parquet: bool = False

    def list_input_paths(self) -> list[str]:
        return [*super().list_input_paths(), self.vcf_path]


class CoverageArguments(BaseArguments):
    """The arguments of `submit coverage`. Empty `cells` selects every cell."""

    command: Literal["coverage"] = "coverage"
    cells: tuple[str, ...] = ()


class MotifArguments(SelectionArguments):
    """The arguments of `submit motifs`."""

    command: Literal["motifs"] = "motifs"


class DreamArguments(SelectionArguments):
    """The arguments of `submit dream`.

    Attributes:
        regions_path: A BED file of the challenge's merged regions.
        round_letter: The first letter of each file's name.
        pool: How a bin's score is computed from the scores of its bases.
    """

    command: Literal["dream"] = "dream"
    regions_path: AbsolutePath
    round_letter: str
    pool: PoolingMethod

    def list_input_paths(self) -> list[str]:
        return [*super().list_input_paths(), self.regions_path]


class StabilityArguments(BaseArguments):
    """The arguments of `submit stability`, which has none besides the job file."""

    command: Literal["stability"] = "stability"


class ExplainArguments(SelectionArguments):
    """The arguments of `explain`. The locus is the one item of `selection.regions`."""

    command: Literal["explain"] = "explain"


type JobArguments = Annotated[
    TrainArguments
    | PredictArguments
    | SequenceArguments
    | EvaluateArguments
    | VariantArguments
    | CoverageArguments
    | MotifArguments
    | DreamArguments
    | StabilityArguments
    | ExplainArguments,
    Field(discriminator="command"),
]
