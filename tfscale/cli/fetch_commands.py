"""`tfscale fetch`: the commands that download public data."""

from typing import Annotated

import typer

fetch_app = typer.Typer(
    no_args_is_help=True, help="Download public data, and write a sample sheet for it."
)


@fetch_app.command("encode")
def fetch_encode(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="ACCESSION|FILE...",
            help="ENCSR..., ENCFF..., or the portal's files.txt, metadata.tsv or report.tsv.",
        ),
    ],
    output_directory: Annotated[
        str,
        typer.Option("--out", metavar="DIR", help="The directory for the files and the sheet."),
    ] = "encode",
    assembly: Annotated[str, typer.Option(help="Such as GRCh38, hg19, mm10 or mm39.")] = "GRCh38",
    include_signal: Annotated[
        bool, typer.Option("--signal", help="Also download ChIP-seq signal, for signal models.")
    ] = False,
    listed_only: Annotated[
        bool,
        typer.Option(
            "--listed-only", help="Do not look up the alignments for a list of default files."
        ),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the selected files without downloading them.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the sample sheet.")
    ] = False,
    portal_url: Annotated[
        str, typer.Option("--portal", metavar="URL", help="The ENCODE portal, or a mirror.")
    ] = "https://www.encodeproject.org",
) -> None:
    """Select, download and verify ENCODE's accessibility and peak files."""
    from tfscale.cli.summaries import print_selected_files
    from tfscale.cli.terminal import get_terminal_progress
    from tfscale.encode.portal import EncodePortalClient
    from tfscale.pipelines.fetch import EncodeFetcher

    fetcher = EncodeFetcher(EncodePortalClient(portal_url), get_terminal_progress())
    selected_files = fetcher.plan_downloads(sources, assembly, include_signal, listed_only)
    print_selected_files(selected_files)
    if not dry_run:
        sheet_path = fetcher.download_files(selected_files, output_directory, overwrite)
        print(f"Sample sheet: {sheet_path}")
