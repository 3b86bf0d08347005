"""`fetch encode`: download the files of accessions or listings, and write a sample sheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfscale import filesystem
from tfscale.encode.candidates import CandidateResolver
from tfscale.encode.metadata import EncodeFile
from tfscale.encode.naming import add_experiment_details, name_files
from tfscale.encode.portal import EncodePortalClient
from tfscale.encode.selection import FileSelector, SelectedFile, warn_about_accessibility
from tfscale.errors import InputError, format_list
from tfscale.formats.tsv import encode_table
from tfscale.progress import Progress

SAMPLE_SHEET_FILE_NAME = "samples.csv"
SAMPLE_SHEET_COLUMNS = (
    "cell",
    "kind",
    "tf",
    "path",
    "assay",
    "experiment",
    "output_type",
    "replicates",
)


@dataclass(frozen=True)
class EncodeFetcher:
    """The two steps of `fetch encode`: select the files, and download them."""

    portal_client: EncodePortalClient
    progress: Progress

    def plan_downloads(
        self,
        sources: Sequence[str],
        assembly_name: str,
        include_signal: bool,
        listed_only: bool = False,
    ) -> list[SelectedFile]:
        """Select the files to download, reading only metadata.

        Args:
            sources: Experiment accessions (ENCSR), file accessions (ENCFF), and paths of
                listings, such as files.txt and metadata.tsv.
            assembly_name: The assembly that the files must have.
            include_signal: Whether to select ChIP-seq signal tracks as well as peaks.
            listed_only: Whether a listing of default files is used without adding alignments.

        Raises:
            InputError: A source is invalid or unknown, or no file is selected.
        """
        resolver = CandidateResolver(self.portal_client, self.progress, listed_only)
        candidates = resolver.resolve_sources(sources)
        files = FileSelector(candidates, assembly_name, include_signal).select_files(self.progress)
        if not files:
            assemblies = sorted({file.assembly for file in candidates.files if file.assembly})
            reason = f"no usable {assembly_name} file of accessibility or peaks"
            hint = f"Check the assays and --assembly. The files are for {format_list(assemblies)}."
            raise InputError(format_list(sources, 3), reason, hint)
        files = add_experiment_details(files, self.portal_client, self.progress)
        selected_files = name_files(files, self.progress)
        warn_about_accessibility(selected_files, self.progress)
        return selected_files

    def download_files(
        self, selected_files: Sequence[SelectedFile], output_directory: str, overwrite: bool
    ) -> str:
        """Download `selected_files`, then write their sample sheet and return its path.

        Args:
            selected_files: The result of `plan_downloads`.
            output_directory: A local directory, which is created if necessary.
            overwrite: Whether to replace an existing sample sheet that has other content.
        """
        directory = filesystem.to_absolute_path(output_directory)
        if filesystem.is_remote(directory):
            reason = "--out must be a local directory"
            raise InputError(output_directory, reason, "Copy the directory to S3 afterwards.")

        rows = [_build_sample_sheet_row(selection) for selection in selected_files]
        sample_sheet = encode_table([SAMPLE_SHEET_COLUMNS, *rows], delimiter=",")
        sample_sheet_path = filesystem.join_path(directory, SAMPLE_SHEET_FILE_NAME)
        if (
            not overwrite
            and filesystem.path_exists(sample_sheet_path)
            and filesystem.read_bytes(sample_sheet_path) != sample_sheet
        ):
            hint = "Choose another --out, or add --overwrite to replace the sample sheet."
            raise InputError(sample_sheet_path, "a different sample sheet already exists", hint)

        with filesystem.translate_output_errors(directory):
            Path(directory).mkdir(parents=True, exist_ok=True)
            for selection in selected_files:
                self._download_file(selection.file, Path(directory))
        filesystem.write_bytes(sample_sheet_path, sample_sheet)
        return sample_sheet_path

    def _download_file(self, file: EncodeFile, output_directory: Path) -> None:
        with self.progress.bar(file.filename) as update_progress:

            def report_byte_count(byte_count: int) -> None:
                fraction = min(byte_count / max(file.size_bytes, 1), 1)
                update_progress(fraction, f"{byte_count / 1e6:,.0f} MB")

            self.portal_client.download_file(file, output_directory, report_byte_count)
            update_progress(1, "md5sum checked")


def _build_sample_sheet_row(selection: SelectedFile) -> tuple[str, ...]:
    """Return the values of SAMPLE_SHEET_COLUMNS."""
    file = selection.file
    return (
        selection.cell,
        selection.sample_type,
        selection.tf,
        file.filename,
        # ENCODE shifts ATAC-seq reads only after the BAM file, so the assay is not `shifted ATAC`.
        file.assay,
        file.experiment_accession,
        file.output_type,
        " ".join(sorted(file.replicates)),
    )
