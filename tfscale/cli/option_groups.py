"""Groups of options that several commands share, each declared once as a dataclass."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfscale.cli import options
from tfscale.errors import InputError

if TYPE_CHECKING:
    from tfscale.config.accessibility_arguments import AccessibilityArguments
    from tfscale.pipelines.arguments import JobArguments
    from tfscale.pipelines.job_spec import JobSpec
    from tfscale.scoring.model_selection import ModelSelection

EXECUTION_HELP_PANEL = "Execution"
DIRECT_INPUT_HELP_PANEL = "Inputs without a job file or a sample sheet"


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command so that a parameter whose type is a dataclass stands for its fields.

    Typer has no option groups. It sees each field as an option, and `command` gets an instance of
    the dataclass. The names of a command's parameters and fields must be distinct.
    """
    group_classes: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            group_classes[name] = parameter.annotation
            parameters += inspect.signature(group_classes[name]).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def call_command(**values: object) -> None:
        groups = {}
        for name, group_class in group_classes.items():
            field_names = inspect.signature(group_class).parameters
            groups[name] = group_class(**{field: values.pop(field) for field in field_names})
        command(**values, **groups)

    keyword_parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters
    ]
    call_command.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
    return call_command


@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    """The options that select models, TFs and cells."""

    models: options.ModelsOption = None
    all_cells: Annotated[
        bool, typer.Option("--all-cells", help="Every cell that can be predicted.")
    ] = False
    cells: options.CellsOption = None
    tfs: options.TfsOption = None

    def __post_init__(self) -> None:
        if self.all_cells and self.cells:
            raise InputError("--all-cells", "--cell was given too", "Use one or the other.")

    def build_selection(
        self, regions: Sequence[str] | None = None, exact: bool = False
    ) -> ModelSelection:
        """Combine these options with a command's --region and --exact."""
        from tfscale.scoring.model_selection import ModelSelection

        return ModelSelection(
            models=tuple(self.models or ()),
            tfs=tuple(self.tfs or ()),
            cells=tuple(self.cells or ()),
            regions=tuple(regions or ()),
            exact=exact,
        )


@dataclass(frozen=True, kw_only=True)
class DirectInputOptions:
    """A genome that replaces the job file, and accessibility that replaces the sample sheet."""

    genome_path: Annotated[
        str | None,
        typer.Option(
            "--genome",
            metavar="FASTA",
            help="A FASTA or 2bit genome, instead of a job file.",
            rich_help_panel=DIRECT_INPUT_HELP_PANEL,
        ),
    ] = None
    accessibility: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FILE",
            help="A cell's bigWig, BAM, CRAM, fragments, tagAlign or bedGraph. Repeatable.",
            rich_help_panel=DIRECT_INPUT_HELP_PANEL,
        ),
    ] = None
    assays: Annotated[
        list[str] | None,
        typer.Option(
            "--assay",
            metavar="[NAME=]ASSAY",
            help="ATAC, which shifts reads to the Tn5 cut sites; 'shifted ATAC'; or DNase. "
            "NAME selects a cell or a file. Repeatable.",
            rich_help_panel=DIRECT_INPUT_HELP_PANEL,
        ),
    ] = None
    file_formats: Annotated[
        list[str] | None,
        typer.Option(
            "--input-format",
            metavar="[NAME=]FORMAT",
            help="The format of an --accessibility file whose content is ambiguous. Repeatable.",
            rich_help_panel=DIRECT_INPUT_HELP_PANEL,
        ),
    ] = None
    barcodes_path: Annotated[
        str,
        typer.Option(
            "--barcodes",
            metavar="CSV",
            help="A table of barcodes and clusters. Each cluster is a cell type.",
            rich_help_panel=DIRECT_INPUT_HELP_PANEL,
        ),
    ] = ""
    barcode_samples: Annotated[
        list[str] | None,
        typer.Option(
            "--barcode-sample",
            metavar="[NAME=]SAMPLE",
            help="Which of the barcode table's samples a file is. Repeatable.",
            rich_help_panel=DIRECT_INPUT_HELP_PANEL,
        ),
    ] = None

    def parse_accessibility(self) -> AccessibilityArguments:
        """Parse --accessibility, or raise InputError if a value names no cell."""
        from tfscale.config.accessibility_arguments import AccessibilityArguments

        cell_paths = [self._parse_cell_path(text) for text in self.accessibility or ()]
        file_options = {
            "assay": _parse_named_values(self.assays),
            "format": _parse_named_values(self.file_formats),
            "barcode_sample": _parse_named_values(self.barcode_samples),
        }
        return AccessibilityArguments(cell_paths, self.barcodes_path, file_options)

    def _parse_cell_path(self, text: str) -> tuple[str, str]:
        cell, _, path = text.partition("=")
        if cell.strip() and path:
            return cell, path
        if self.barcodes_path:
            # The clusters name the cells.
            return "", text
        raise InputError(f"--accessibility {text}", "the cell has no name", "Write NAME=FILE.")


def _parse_named_values(texts: Sequence[str] | None) -> list[tuple[str, str]]:
    """Split each `[NAME=]VALUE` into a name, which may be empty, and a value."""
    pairs = [text.rpartition("=") for text in texts or () if text]
    return [(name.strip(), value.strip()) for name, _, value in pairs]


@dataclass(frozen=True, kw_only=True)
class ComputeOptions:
    """The options that stand for the job file's `compute` section."""

    device: Annotated[
        options.DeviceChoice | None,
        typer.Option(
            help="By default a GPU if one is available.", rich_help_panel=EXECUTION_HELP_PANEL
        ),
    ] = None
    worker_count: Annotated[
        int | None,
        typer.Option(
            "--workers",
            min=1,
            help="The worker count; by default the most that the resources allow.",
            rich_help_panel=EXECUTION_HELP_PANEL,
        ),
    ] = None

    @property
    def config_values(self) -> dict[str, object]:
        """These options by their keys in the job file."""
        return {"compute.device": self.device, "compute.workers": self.worker_count}


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """The options that select the Ray cluster of a `submit` command."""

    address: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Run on the Ray cluster with this dashboard address, not locally.",
            rich_help_panel=EXECUTION_HELP_PANEL,
        ),
    ] = None
    wait: Annotated[
        bool,
        typer.Option(
            help="With --address: stream the log until the job ends.",
            rich_help_panel=EXECUTION_HELP_PANEL,
        ),
    ] = True
    enable_dashboard: Annotated[
        bool,
        typer.Option(
            "--dashboard",
            help="Serve Ray's dashboard during a local run.",
            rich_help_panel=EXECUTION_HELP_PANEL,
        ),
    ] = False

    def __post_init__(self) -> None:
        if not (self.wait or self.address):
            raise InputError("--no-wait", "a local job ends with its command", "Add --address.")


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """The options of every job: its job file, its workdir and its output directory."""

    config_path: options.ConfigOption = None
    output_directory: Annotated[
        str | None,
        typer.Option(
            "--out", metavar="DIR", help="The output directory; by default one in the workdir."
        ),
    ] = None
    overwrite: options.OverwriteOption = False
    workdir: options.WorkdirOption = options.DEFAULT_WORKDIR
    overrides: options.OverridesOption = None

    def build_job_spec(
        self,
        arguments: JobArguments,
        config_values: Mapping[str, object] | None = None,
        direct_inputs: DirectInputOptions | None = None,
    ) -> JobSpec[JobArguments]:
        """Read the job file and the sample sheet, and describe the job.

        Args:
            arguments: The command's own arguments.
            config_values: The values of the options that stand for keys of the job file, by key.
            direct_inputs: Inputs that replace the job file or the sample sheet.
        """
        from tfscale.config.inputs import JobInputs
        from tfscale.pipelines.job_spec import JobSpec

        direct_inputs = direct_inputs or DirectInputOptions()
        inputs = JobInputs.from_arguments(
            job_file=self.config_path,
            genome=direct_inputs.genome_path,
            overrides=options.build_config_overrides(self.overrides, config_values or {}),
            accessibility=direct_inputs.parse_accessibility(),
        )
        return JobSpec(
            arguments=arguments,
            inputs=inputs,
            workdir=self.workdir,
            output_directory=self.output_directory,
            overwrite=self.overwrite,
            command_line=options.get_command_line(),
        )
