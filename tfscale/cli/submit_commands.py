"""`tfscale submit`: the jobs that train a model, and those that compute tracks or scores."""

from typing import Annotated

import typer

from tfscale.cli import options
from tfscale.cli.option_groups import (
    ClusterOptions,
    ComputeOptions,
    DirectInputOptions,
    JobOptions,
    SelectionOptions,
    expand_option_groups,
)
from tfscale.errors import InputError

submit_app = typer.Typer(no_args_is_help=True, help="Run a job on this machine or on a cluster.")


@submit_app.command("train")
@expand_option_groups
def train_model(
    *,
    architecture: options.ArchitectureOption = None,
    tfs: options.TfsOption = None,
    motif_database: options.MotifDatabaseOption = None,
    base_model_path: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="An atlas model to add the TFs to."),
    ] = None,
    max_minutes: Annotated[
        float | None, typer.Option(help="The limit on each network's training time.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="The random seed of the initial weights and the sampler.")
    ] = None,
    job: JobOptions,
    compute: ComputeOptions,
    cluster: ClusterOptions,
) -> None:
    """Train a model of the TFs on the training cells and regions."""
    from tfscale.cli.job_execution import submit_job
    from tfscale.pipelines.arguments import TrainArguments

    arguments = TrainArguments(tfs=tuple(tfs or ()), base_model_path=base_model_path)
    config_values = {
        "network.architecture": architecture,
        "training.max_minutes": max_minutes,
        "training.seed": seed,
        "motifs.database": motif_database,
        **compute.config_values,
    }
    submit_job(job.build_job_spec(arguments, config_values), cluster)


@submit_app.command("predict")
@expand_option_groups
def predict_tracks(
    *,
    selection_options: SelectionOptions,
    regions: Annotated[
        list[str] | None,
        typer.Option(
            "--region", help="chr1 or chr1:101-200 (1-based); by default the genome. Repeatable."
        ),
    ] = None,
    regions_path: Annotated[
        str | None,
        typer.Option(
            "--regions", metavar="BED", help="Peaks or intervals to predict, within any --region."
        ),
    ] = None,
    sequences_path: Annotated[
        str | None,
        typer.Option(
            "--sequences", metavar="FASTA", help="Score each sequence, and write no track."
        ),
    ] = None,
    exact: options.ExactOption = False,
    precision: Annotated[
        float | None,
        typer.Option(help="Call sites at this validation precision, not at the best F1."),
    ] = None,
    write_bigwigs: Annotated[
        bool,
        typer.Option("--bigwigs/--no-bigwigs", help="Write bigWigs besides sites and metrics."),
    ] = True,
    direct_inputs: DirectInputOptions,
    job: JobOptions,
    compute: ComputeOptions,
    cluster: ClusterOptions,
) -> None:
    """Write a bigWig and sites for each TF and cell type, and score those that have peaks."""
    from tfscale.cli.job_execution import submit_job
    from tfscale.pipelines.arguments import PredictArguments, SequenceArguments

    selection = selection_options.build_selection(regions, exact)
    arguments: PredictArguments | SequenceArguments
    if sequences_path:
        if selection.regions or regions_path or selection.cells:
            reason = "the sequences have no region or cell"
            raise InputError("--sequences", reason, "Remove --region, --regions and --cell.")
        arguments = SequenceArguments(selection=selection, sequences_path=sequences_path)
    else:
        arguments = PredictArguments(
            selection=selection, regions_path=regions_path, write_bigwigs=write_bigwigs
        )
    config_values = {"calls.precision": precision, **compute.config_values}
    submit_job(job.build_job_spec(arguments, config_values, direct_inputs), cluster)


@submit_app.command("variants")
@expand_option_groups
def score_variants(
    *,
    vcf: Annotated[
        str, typer.Argument(metavar="VARIANTS", help="SNVs and short indels, as a VCF or a table.")
    ],
    selection_options: SelectionOptions,
    variant_format: Annotated[
        str,
        typer.Option(
            metavar="LAYOUT",
            help="The layout of VARIANTS, such as vcf, bed or plink; by default it is detected.",
            show_default=False,
        ),
    ] = "",
    radius: Annotated[
        int,
        typer.Option(
            "--reach", min=0, max=1000, help="A score is the maximum within this many bases."
        ),
    ] = 50,
    table_format: Annotated[
        options.TableFormatChoice, typer.Option("--format", help="The output table's file format.")
    ] = options.TableFormatChoice.TSV,
    direct_inputs: DirectInputOptions,
    job: JobOptions,
    compute: ComputeOptions,
    cluster: ClusterOptions,
) -> None:
    """Score how each allele changes the binding of each TF in each cell type."""
    from tfscale.cli.job_execution import submit_job
    from tfscale.pipelines.arguments import VariantArguments

    arguments = VariantArguments(
        selection=selection_options.build_selection(),
        vcf_path=vcf,
        variant_format=variant_format,
        radius=radius,
        as_parquet=table_format is options.TableFormatChoice.PARQUET,
    )
    submit_job(job.build_job_spec(arguments, compute.config_values, direct_inputs), cluster)


@submit_app.command("coverage")
@expand_option_groups
def export_coverage(
    *,
    cells: options.CellsOption = None,
    direct_inputs: DirectInputOptions,
    job: JobOptions,
    cluster: ClusterOptions,
) -> None:
    """Write accessibility and signal as bigWigs, counted from reads as every job counts them."""
    from tfscale.cli.job_execution import submit_job
    from tfscale.pipelines.arguments import CoverageArguments

    arguments = CoverageArguments(cells=tuple(cells or ()))
    submit_job(job.build_job_spec(arguments, direct_inputs=direct_inputs), cluster)
