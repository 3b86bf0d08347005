"""`tfscale import`: the commands that convert published weights to a model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from tfscale.cli import options
from tfscale.cli.option_groups import expand_option_groups

if TYPE_CHECKING:
    from tfscale.pipelines.import_weights import ImportPipeline

import_app = typer.Typer(no_args_is_help=True, help="Convert published weights to a model.")


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """The options of every `import` command."""

    tf: Annotated[str, typer.Option(help="The TF that the weights predict.")]
    model_directory: Annotated[
        str, typer.Option("--out", metavar="MODEL", help="The model's directory.")
    ]
    overwrite: options.OverwriteOption = False
    workdir: options.WorkdirOption = options.DEFAULT_WORKDIR


@import_app.command("leopard")
@expand_option_groups
def import_leopard(
    *,
    weights: Annotated[list[str], typer.Argument(help="Keras files; several make an ensemble.")],
    import_options: ImportOptions,
    average_path: Annotated[
        str | None,
        typer.Option(
            "--average",
            metavar="BIGWIG",
            help="The average accessibility that the weights were trained with.",
        ),
    ] = None,
    reference_path: Annotated[
        str | None,
        typer.Option(
            "--reference", metavar="BIGWIG", help="The reference track of quantile normalization."
        ),
    ] = None,
) -> None:
    """Import the Keras weights of Leopard's authors."""
    from tfscale.pipelines.import_weights import ImportPipeline, read_leopard_weights

    pipeline = ImportPipeline(
        read_network=read_leopard_weights,
        weight_paths=weights,
        tf=import_options.tf,
        average_path=average_path,
        reference_path=reference_path,
    )
    _run_import(pipeline, import_options)


@import_app.command("gnet")
@expand_option_groups
def import_gnet(
    *,
    weights: Annotated[list[str], typer.Argument(help="Checkpoints; several make an ensemble.")],
    import_options: ImportOptions,
) -> None:
    """Import the PyTorch checkpoints of GNet's authors."""
    from tfscale.pipelines.import_weights import ImportPipeline, read_gnet_weights

    pipeline = ImportPipeline(
        read_network=read_gnet_weights, weight_paths=weights, tf=import_options.tf
    )
    _run_import(pipeline, import_options)


def _run_import(pipeline: ImportPipeline, import_options: ImportOptions) -> None:
    from tfscale.cli.summaries import print_model_summary
    from tfscale.cli.terminal import get_terminal_progress
    from tfscale.pipelines.base import open_run_context, run_pipeline

    model_directory = import_options.model_directory
    track_paths = [path for path in (pipeline.average_path, pipeline.reference_path) if path]
    with open_run_context(
        import_options.workdir,
        paths=[model_directory, *track_paths],
        progress=get_terminal_progress(),
    ) as context:
        model = run_pipeline(pipeline, context, model_directory, import_options.overwrite)
    print_model_summary(model)
