"""The commands that read the directories of finished jobs."""

from typing import Annotated

import typer

from tfscale.cli import options
from tfscale.errors import InputError

result_app = typer.Typer()


@result_app.command("report")
def render_report(
    directories: Annotated[list[str], typer.Argument(metavar="DIR...", help="Models or results.")],
    output_path: Annotated[
        str | None, typer.Option("--out", metavar="FILE", help="By default DIR/report.html.")
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Rebuild a directory's report.html, or combine several directories in one page."""
    from tfscale.pipelines.report import write_report

    print(write_report(directories, output_path, overwrite))


@result_app.command("differential")
def compare_cells(
    predictions_directory: Annotated[
        str, typer.Argument(metavar="DIR", help="A result of `submit predict`.")
    ],
    first_cell: Annotated[str, typer.Argument(metavar="FIRST", help="A cell type or condition.")],
    second_cell: Annotated[
        str, typer.Argument(metavar="SECOND", help="Another; a difference is SECOND minus FIRST.")
    ],
    output_directory: Annotated[
        str, typer.Option("--out", metavar="DIR", help="The directory for the table.")
    ] = "differential",
    tfs: options.TfsOption = None,
    min_fold_change: Annotated[
        float, typer.Option("--fold", min=1, max=1e6, help="The minimum ratio of the two scores.")
    ] = 2,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Rank the sites whose predicted binding differs between two cells."""
    from tfscale import filesystem
    from tfscale.cli.summaries import print_outcome_counts
    from tfscale.cli.terminal import get_terminal_progress
    from tfscale.pipelines.base import open_run_context, run_pipeline
    from tfscale.pipelines.differential import DifferentialPipeline

    pipeline = DifferentialPipeline(
        predictions_directory=filesystem.to_absolute_path(predictions_directory),
        cells=(first_cell, second_cell),
        tfs=tfs or (),
        min_fold_change=min_fold_change,
    )
    # With an explicit output directory, this pipeline creates no workdir.
    output_directory = filesystem.to_absolute_path(output_directory)
    with open_run_context(
        progress=get_terminal_progress(), command_line=options.get_command_line()
    ) as context:
        directory, summary = run_pipeline(pipeline, context, output_directory, overwrite)
    print_outcome_counts(directory, summary)


@result_app.command("pack")
def pack_model(
    model_path: Annotated[str, typer.Argument(metavar="MODEL", help="A model's directory.")],
    output_path: Annotated[
        str | None, typer.Option("--out", metavar="ZIP", help="By default MODEL.zip.")
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a model as one self-contained zip file, which --model accepts on any machine."""
    from tfscale import filesystem
    from tfscale.store import model_archive
    from tfscale.store.model import StoredModel

    directory = filesystem.to_absolute_path(model_path)
    if model_path.endswith(model_archive.ARCHIVE_SUFFIX) and not filesystem.is_directory(directory):
        raise InputError(model_path, "a zip file is packed already", "Name a model's directory.")
    model = StoredModel.load(directory)
    if output_path:
        archive_path = filesystem.to_absolute_path(output_path)
    else:
        archive_path = model.path + model_archive.ARCHIVE_SUFFIX
    model_archive.pack_model(model, archive_path, overwrite)
    print(archive_path)


@result_app.command("table")
def tabulate_evaluations(
    directories: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Evaluations of signal models.")
    ],
) -> None:
    """Combine evaluations of signal, such as one per species, in a table of train by test."""
    from tfscale import filesystem
    from tfscale.cli.summaries import print_signal_table
    from tfscale.report.html_report import ReportData
    from tfscale.store.analysis_schemas import SignalEvaluation

    evaluations = []
    for directory in map(filesystem.to_absolute_path, directories):
        result = ReportData(directory).result
        if not isinstance(result, SignalEvaluation):
            hint = "`tfscale report` combines results of any type."
            raise InputError(directory, "this is not an evaluation of signal", hint)
        evaluations.append(result)
    print_signal_table(evaluations)
