"""Resolves the arguments of `fetch encode` to the files from which it selects."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tfscale import filesystem
from tfscale.encode.file_types import find_sample_type, is_accessibility_assay
from tfscale.encode.listing import ACCESSION_PATTERN, EncodeListing, read_listing
from tfscale.encode.metadata import METADATA_HINT, EncodeFile
from tfscale.encode.portal import EncodePortalClient
from tfscale.errors import InputError, TfscaleError, format_count, format_list
from tfscale.progress import Progress


@dataclass
class CandidateFiles:
    """Files, and how the user asked for them.

    Attributes:
        files: The files of the listings and from the portal. A file may occur several times.
        experiment_accessions: The experiments whose preferred files are to be selected.
        named_accessions: The files that must be selected.
        listed_accessions: The files of the listings, which may be selected even if archived.
    """

    files: list[EncodeFile] = field(default_factory=list)
    experiment_accessions: set[str] = field(default_factory=set)
    named_accessions: set[str] = field(default_factory=set)
    listed_accessions: set[str] = field(default_factory=set)


def group_by_experiment(files: Iterable[EncodeFile]) -> dict[str, list[EncodeFile]]:
    """Return the distinct files of each experiment, with both sorted by accession."""
    # Some raw reads have no accession.
    distinct_files = {
        (file.experiment_accession, file.accession or file.md5): file for file in files
    }
    files_by_experiment = defaultdict(list)
    for _, file in sorted(distinct_files.items()):
        files_by_experiment[file.experiment_accession].append(file)
    return dict(files_by_experiment)


@dataclass(frozen=True)
class CandidateResolver:
    """Reads listings, and asks the portal only for the metadata that they lack.

    Attributes:
        listed_only: Whether a listing of default files is used as it is.
    """

    portal_client: EncodePortalClient
    progress: Progress
    listed_only: bool = False

    def resolve_sources(self, sources: Sequence[str]) -> CandidateFiles:
        """Collect the files of `sources`, which are accessions and the paths of listings.

        Raises:
            InputError: A source is invalid, or the portal does not have a named accession.
        """
        accessions = []
        listings = []
        for source in sources:
            if re.fullmatch(ACCESSION_PATTERN, source):
                accessions.append(source.upper())
            else:
                listings.append(read_listing(_require_listing_path(source), self.progress))

        candidates = CandidateFiles()
        for listing in listings:
            self._add_listing(listing, candidates)
        self._add_accessions(accessions, candidates)
        _require_known_accessions(accessions, candidates.files)
        return candidates

    def _add_accessions(self, accessions: Sequence[str], candidates: CandidateFiles) -> None:
        experiment_accessions = {name for name in accessions if name.startswith("ENCSR")}
        file_accessions = set(accessions) - experiment_accessions
        candidates.experiment_accessions |= experiment_accessions
        candidates.named_accessions |= file_accessions
        unlisted_accessions = file_accessions - candidates.listed_accessions
        candidates.files += self.portal_client.fetch_experiment_files(experiment_accessions)
        candidates.files += self.portal_client.fetch_files(unlisted_accessions)

    def _add_listing(self, listing: EncodeListing, candidates: CandidateFiles) -> None:
        files = listing.files + self.portal_client.fetch_files(listing.listed_accessions)
        candidates.files += files
        candidates.listed_accessions.update(file.accession for file in files)
        candidates.experiment_accessions.update(file.experiment_accession for file in files)
        candidates.files += self._fetch_files_beyond_defaults(listing, files)
        self._add_accessions(listing.named_accessions, candidates)

        unknown_accessions = _find_unknown_accessions(
            listing.listed_accessions + listing.named_accessions, candidates.files
        )
        if unknown_accessions:
            self.progress.log_warning(
                f"left out {format_count(len(unknown_accessions), 'accession')} of {listing.path} "
                "(revoked, restricted, or not of an experiment on the portal): "
                f"{format_list(unknown_accessions)}"
            )

    def _fetch_files_beyond_defaults(
        self, listing: EncodeListing, files: list[EncodeFile]
    ) -> list[EncodeFile]:
        """Fetch all files of the accessibility experiments of which `files` has only defaults.

        The default files are peaks and one bigWig, which is a p-value or a single replicate.
        """
        files_by_experiment = group_by_experiment(
            file for file in files if is_accessibility_assay(file.assay)
        )
        if not files_by_experiment:
            return []
        try:
            accessions = self._find_default_experiments(listing, files_by_experiment)
            experiment_files = self.portal_client.fetch_experiment_files(accessions)
        except TfscaleError as error:
            reason = (
                f"{listing.path} lists no alignments, and looking them up failed: {error.reason}"
            )
            hint = "Try again, or add --listed-only to select among the listed files."
            raise TfscaleError(error.source, reason, hint) from None

        fetched_accessions = {file.experiment_accession for file in experiment_files}
        if fetched_accessions:
            self.progress.log_diagnostic(
                f"{listing.path} lists only the portal's default files of "
                f"{format_count(len(fetched_accessions), 'accessibility experiment')}, so the "
                "alignments were looked up. --listed-only selects among the listed files instead"
            )
        unknown_accessions = sorted(set(accessions) - fetched_accessions)
        if unknown_accessions:
            self.progress.log_warning(
                f"the portal has no files of {format_list(unknown_accessions)}, "
                "so only the listed files are considered"
            )
        unchanged_count = len(files_by_experiment) - len(accessions)
        if unchanged_count:
            cause = "--listed-only is set"
            if not self.listed_only:
                cause = "the list is not just the portal's default files"
            self.progress.log_diagnostic(
                f"{listing.path} is used as it is for "
                f"{format_count(unchanged_count, 'accessibility experiment')}, because {cause}"
            )
        return experiment_files

    def _find_default_experiments(
        self, listing: EncodeListing, files_by_experiment: dict[str, list[EncodeFile]]
    ) -> list[str]:
        """Return the experiments of which `listing` has only default files."""
        has_alignments = any(
            file.file_format == "bam" for files in files_by_experiment.values() for file in files
        )
        if self.listed_only or has_alignments or listing.has_default_files is False:
            return []
        if listing.has_default_files:
            return list(files_by_experiment)

        # metadata.tsv has no column that marks default files, so the portal is asked.
        accessions = [
            accession
            for accession, files in files_by_experiment.items()
            if not _has_several_tracks(files)
        ]
        default_files = group_by_experiment(
            self.portal_client.fetch_experiment_files(accessions, defaults_only=True)
        )
        return [
            accession
            for accession in accessions
            if _are_default_files(files_by_experiment[accession], default_files.get(accession, []))
        ]


def _has_several_tracks(files: list[EncodeFile]) -> bool:
    assemblies = [file.assembly for file in files if find_sample_type(file)]
    return len(assemblies) > len(set(assemblies))


def _are_default_files(files: list[EncodeFile], default_files: list[EncodeFile]) -> bool:
    """Return whether `files` are among `default_files`, or no file is marked as a default."""
    default_accessions = {file.accession for file in default_files}
    return not default_accessions or all(file.accession in default_accessions for file in files)


def _require_listing_path(source: str) -> str:
    if re.match(r"\W*https?://", source):
        hint = f"Download the file, and give its path. {METADATA_HINT}"
        raise InputError(source[:80], "the argument is a URL", hint)
    path = filesystem.to_absolute_path(source)
    if not filesystem.path_exists(path):
        hint = "Give ENCSR or ENCFF accessions, a files.txt or a metadata.tsv."
        raise InputError(path, "the argument is neither an accession nor a file", hint)
    return path


def _find_unknown_accessions(accessions: Sequence[str], files: Sequence[EncodeFile]) -> list[str]:
    known_accessions = {file.accession for file in files}
    known_accessions.update(file.experiment_accession for file in files)
    return sorted(set(accessions) - known_accessions)


def _require_known_accessions(accessions: Sequence[str], files: Sequence[EncodeFile]) -> None:
    unknown_accessions = _find_unknown_accessions(accessions, files)
    if unknown_accessions:
        reason = "the portal has no released or archived file of an experiment with this accession"
        hint = "Check on the portal that the accession exists, and is not revoked or restricted."
        raise InputError(format_list(unknown_accessions), reason, hint)
