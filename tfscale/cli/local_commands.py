"""The top-level commands that set up, check or inspect a project on this machine."""

from typing import Annotated

import typer

from tfscale.cli import options
from tfscale.cli.option_groups import (
    DirectInputOptions,
    JobOptions,
    SelectionOptions,
    expand_option_groups,
)
from tfscale.errors import ErrorCollector
from tfscale.progress import WARNING_PREFIX

local_app = typer.Typer()


@local_app.command("demo")
def show_demo(
    output_directory: Annotated[
        str,
        typer.Option(
            "--out", metavar="DIR", help="The directory for the dataset, model and predictions."
        ),
    ] = "tfscale-demo",
    enable_dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Serve Ray's dashboard during the run.")
    ] = False,
) -> None:
    """Simulate a small dataset, train a model on it, and predict it."""
    from tfscale.cli.summaries import print_prediction_summary
    from tfscale.cli.terminal import get_terminal_progress
    from tfscale.distributed.executor import ExecutionMode
    from tfscale.pipelines.demo import run_demo

    execution_mode = ExecutionMode(enable_dashboard=enable_dashboard)
    results = run_demo(output_directory, execution_mode, get_terminal_progress())
    print("Scores on simulated data, in a held-out cell type and chromosome:")
    print_prediction_summary(results, held_out_only=True)
    print(f"The model and the simulated dataset, with its job file, are also in {output_directory}")


@local_app.command("init")
def write_templates(config_path: options.ConfigOption = None) -> None:
    """Write templates of a job file and a sample sheet."""
    from tfscale.config.inputs import DEFAULT_JOB_FILE
    from tfscale.pipelines.init import write_job_templates

    for path in write_job_templates(config_path or DEFAULT_JOB_FILE):
        print(f"Wrote {path}")
    print("Enter the paths of your files in them, then run `tfscale check`.")


@local_app.command("check")
@expand_option_groups
def check_inputs(
    *,
    config_path: options.ConfigOption = None,
    architecture: options.ArchitectureOption = None,
    tfs: options.TfsOption = None,
    motif_database: options.MotifDatabaseOption = None,
    workdir_path: options.WorkdirOption = options.DEFAULT_WORKDIR,
    set_options: options.OverridesOption = None,
    direct_inputs: DirectInputOptions,
) -> None:
    """Validate a job file and every input, and print every error or else the plan."""
    from tfscale.cli.terminal import get_terminal_progress
    from tfscale.config.inputs import JobInputs
    from tfscale.distributed.executor import ExecutionMode
    from tfscale.pipelines.base import open_run_context
    from tfscale.pipelines.check import check_job

    progress = get_terminal_progress()
    config_values = {"network.architecture": architecture, "motifs.database": motif_database}
    overrides = options.build_config_overrides(set_options, config_values)
    errors = ErrorCollector()
    with errors.collect():
        inputs = JobInputs.from_arguments(
            job_file=config_path,
            genome=direct_inputs.genome_path,
            overrides=overrides,
            accessibility=direct_inputs.parse_accessibility(),
            errors=errors,
        )
        with open_run_context(
            workdir_path, execution_mode=ExecutionMode(in_process=True), progress=progress
        ) as context:
            plan_lines = check_job(inputs, context, tfs or (), errors)
    errors.raise_errors()

    print(*plan_lines, sep="\n")
    warning_count = sum(message.startswith(WARNING_PREFIX) for message in progress.findings)
    if warning_count:
        print(f"No error found. Warnings: {warning_count}.")
    else:
        print("No problem found.")


@local_app.command("explain")
@expand_option_groups
def explain_locus(
    *,
    region: Annotated[str, typer.Argument(help="Such as chr1:12678147-12680147 (1-based).")],
    models: options.ModelsOption = None,
    tfs: options.TfsOption = None,
    cells: Annotated[
        list[str] | None, typer.Option("--cell", help="A cell type; by default all. Repeatable.")
    ] = None,
    motif_database: options.MotifDatabaseOption = None,
    direct_inputs: DirectInputOptions,
    job: JobOptions,
) -> None:
    """Plot one locus: peaks, prediction, saliency, inputs and motif, with a column per cell."""
    from tfscale.cli.job_execution import drive_job
    from tfscale.distributed.executor import ExecutionMode
    from tfscale.pipelines.arguments import ExplainArguments

    selection = SelectionOptions(models=models, cells=cells, tfs=tfs).build_selection([region])
    arguments = ExplainArguments(selection=selection)
    spec = job.build_job_spec(arguments, {"motifs.database": motif_database}, direct_inputs)
    drive_job(spec, ExecutionMode(in_process=True))


@local_app.command("workdir")
def show_workdir(
    workdir_path: options.WorkdirOption = options.DEFAULT_WORKDIR,
    subdirectories_to_clean: Annotated[
        list[options.WorkdirSubdirectoryChoice] | None,
        typer.Option("--free", help="Delete this subdirectory's files first. Repeatable."),
    ] = None,
    config_path: Annotated[
        str | None,
        typer.Option("--config", "-c", metavar="FILE", help="A job file, for its `buckets`."),
    ] = None,
) -> None:
    """Show a workdir's disk usage, and delete files that can be recomputed."""
    from rich.filesize import decimal

    from tfscale import filesystem
    from tfscale.cli.terminal import print_table
    from tfscale.config.inputs import JobInputs
    from tfscale.pipelines.workdir import clean_subdirectory, compute_disk_usage
    from tfscale.store.workdir import Workdir

    if config_path:
        JobInputs.from_job_file(config_path).configure_buckets()
    workdir = Workdir(filesystem.to_absolute_path(workdir_path))
    for subdirectory in subdirectories_to_clean or ():
        clean_subdirectory(workdir, subdirectory)
    rows = [
        [usage.subdirectory, f"{usage.file_count:,}", decimal(usage.size_bytes), usage.description]
        for usage in compute_disk_usage(workdir)
    ]
    print(workdir.root)
    print_table(["directory", "files", "size", "contents"], rows)
