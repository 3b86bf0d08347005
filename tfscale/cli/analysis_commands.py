"""`tfscale submit`: the jobs that evaluate or interpret a model."""

from typing import Annotated

import typer

from tfscale.cli import options
from tfscale.cli.option_groups import (
    ClusterOptions,
    ComputeOptions,
    JobOptions,
    SelectionOptions,
    expand_option_groups,
)
from tfscale.errors import InputError

MAX_BIN_SIZE = 100_000

analysis_app = typer.Typer()


@analysis_app.command("evaluate")
@expand_option_groups
def evaluate_methods(
    *,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", help="A model to run; without --predictions, the newest. Repeatable."
        ),
    ] = None,
    predictions: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]PATH",
            help="Any tool's bigWig or DREAM table, or a directory of them. Repeatable.",
        ),
    ] = None,
    all_cells: Annotated[
        bool, typer.Option("--all-cells", help="Every cell with peaks, not only the test cells.")
    ] = False,
    cells: options.CellsOption = None,
    tfs: options.TfsOption = None,
    regions: Annotated[
        list[str] | None,
        typer.Option(
            "--region", help="chr1 or chr1:101-200; by default the test regions. Repeatable."
        ),
    ] = None,
    regions_path: Annotated[
        str | None,
        typer.Option("--regions", metavar="BED", help="Intervals to score, within any --region."),
    ] = None,
    bin_size: Annotated[
        int, typer.Option("--bin", min=1, max=MAX_BIN_SIZE, help="The bin size, in bases.")
    ] = 1,
    step: Annotated[
        int | None,
        typer.Option(
            min=1, help="The stride of the bins; by default --bin. DREAM has --bin 200 --step 50."
        ),
    ] = None,
    pooling: options.PoolingOption = options.PoolingChoice.MAX,
    is_signal: Annotated[
        bool, typer.Option("--signal", help="Another tool's bigWigs hold log10(1 + signal).")
    ] = False,
    motif_database: options.MotifDatabaseOption = None,
    exact: options.ExactOption = False,
    job: JobOptions,
    compute: ComputeOptions,
    cluster: ClusterOptions,
) -> None:
    """Score models and other tools' predictions against peaks, with four baselines."""
    from tfscale.cli.job_execution import submit_job
    from tfscale.genome.bins import BinGrid
    from tfscale.pipelines.arguments import EvaluateArguments
    from tfscale.scoring.method_set import EvaluationOptions
    from tfscale.scoring.prediction_files import parse_named_path

    if step and step > bin_size:
        reason = f"{step} is more than --bin ({bin_size})"
        raise InputError("--step", reason, "Reduce --step, so that the bins leave no gap.")
    selection_options = SelectionOptions(models=models, all_cells=all_cells, cells=cells, tfs=tfs)
    evaluation_options = EvaluationOptions(
        predictions=tuple(parse_named_path(text) for text in predictions or ()),
        all_cells=all_cells,
        regions_file=regions_path,
        bins=BinGrid(bin_size, step or bin_size),
        pool=pooling.value,
        signal=is_signal,
    )
    arguments = EvaluateArguments(
        selection=selection_options.build_selection(regions, exact), options=evaluation_options
    )
    config_values = {"motifs.database": motif_database, **compute.config_values}
    submit_job(job.build_job_spec(arguments, config_values), cluster)


@analysis_app.command("motifs")
@expand_option_groups
def discover_motifs(
    *,
    model: Annotated[
        str | None, typer.Option(help="A model's directory; by default each TF's newest.")
    ] = None,
    tfs: options.TfsOption = None,
    cells: options.CellsOption = None,
    regions: Annotated[
        list[str] | None,
        typer.Option(
            "--region",
            help="A region whose peaks are used; by default the test regions. Repeatable.",
        ),
    ] = None,
    motif_database: Annotated[
        str | None,
        typer.Option(
            "--database",
            "--motifs",
            metavar="DB",
            help="Known motifs to match, as MEME, JASPAR, HOMER or similar.",
        ),
    ] = None,
    job: JobOptions,
    cluster: ClusterOptions,
) -> None:
    """Find the motifs that a model has learned, and match them with known motifs."""
    from tfscale.cli.job_execution import submit_job
    from tfscale.pipelines.arguments import MotifArguments

    selection_options = SelectionOptions(models=[model] if model else None, cells=cells, tfs=tfs)
    arguments = MotifArguments(selection=selection_options.build_selection(regions))
    submit_job(job.build_job_spec(arguments, {"motifs.database": motif_database}), cluster)


@analysis_app.command("dream")
@expand_option_groups
def write_dream_submission(
    *,
    regions_path: Annotated[
        str, typer.Option("--regions", metavar="BED", help="The challenge's merged regions.")
    ],
    selection_options: SelectionOptions,
    challenge_round: Annotated[
        options.DreamRoundChoice,
        typer.Option("--round", help="The first letter of each file's name."),
    ] = options.DreamRoundChoice.FINAL,
    pooling: options.PoolingOption = options.PoolingChoice.MAX,
    exact: Annotated[bool, typer.Option("--exact", help="Compute in float32.")] = False,
    job: JobOptions,
    compute: ComputeOptions,
    cluster: ClusterOptions,
) -> None:
    """Write an ENCODE-DREAM submission file for each TF and cell type."""
    from tfscale.cli.job_execution import submit_job
    from tfscale.pipelines.arguments import DreamArguments

    arguments = DreamArguments(
        selection=selection_options.build_selection(exact=exact),
        regions_path=regions_path,
        round_letter=challenge_round.value,
        pool=pooling.value,
    )
    submit_job(job.build_job_spec(arguments, compute.config_values), cluster)


@analysis_app.command("stability")
@expand_option_groups
def measure_stability(*, job: JobOptions, cluster: ClusterOptions) -> None:
    """Measure how much the average accessibility changes when cell types are excluded."""
    from tfscale.cli.job_execution import submit_job
    from tfscale.pipelines.arguments import StabilityArguments

    submit_job(job.build_job_spec(StabilityArguments()), cluster)
