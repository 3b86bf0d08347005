"""Reads a user's listing of ENCODE data: files.txt, metadata.tsv, report.tsv or accessions.

Only accessions and download paths are taken from the URLs in a listing. No URL is requested.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from tfscale import filesystem
from tfscale.encode.metadata import (
    EXPERIMENT_ACCESSION_PATTERN,
    FILE_ACCESSION_PATTERN,
    METADATA_HINT,
    EncodeFile,
    MetadataHeader,
)
from tfscale.errors import InputError, format_count, format_list
from tfscale.formats.tables import PREVIEW_ROW_COUNT, Table, TableRow, is_spreadsheet, open_table
from tfscale.progress import Progress

LISTING_DESCRIPTION = "a list of ENCODE files"
FILES_TXT = "files.txt"
ACCESSION_PATTERN = rf"(?i){EXPERIMENT_ACCESSION_PATTERN}|{FILE_ACCESSION_PATTERN}"
METADATA_URL_PATTERN = r"[\s\"']*https?://[^/\s]+(/\S*)?/metadata[/?]"
# The parameter that the portal's "Download default files" adds to a search.
DEFAULT_FILES_PATTERN = r"(?i)files\.preferred_default(=|%3D)true"
# The normalized names of a column that identifies a row, in order of preference.
ACCESSION_COLUMNS = ("fileaccession", "accession", "experimentaccession", "id")
PERTURBATION_COLUMNS = ("Biosample treatments", "Biosample genetic modifications categories")


@dataclass
class EncodeListing:
    """The contents of one of the user's files.

    Attributes:
        path: The file.
        files: The listed files whose metadata the listing has.
        listed_accessions: The listed files whose metadata must come from the portal.
        named_accessions: The experiments and files that count as command-line arguments.
        has_default_files: Whether the portal was asked for default files, or None if unknown.
    """

    path: str
    files: list[EncodeFile] = field(default_factory=list)
    listed_accessions: list[str] = field(default_factory=list)
    named_accessions: list[str] = field(default_factory=list)
    has_default_files: bool | None = None


def read_listing(path: str, progress: Progress) -> EncodeListing:
    """Read the listing at `path`, and report to `progress` what it was read as.

    Raises:
        InputError: The file is malformed or truncated, or lists nothing.
    """
    reader = _ListingReader(EncodeListing(path), progress)
    if _has_metadata_url(path):
        # The first line of a cart's files.txt is part of a shell command, and not a table row.
        with filesystem.open_lines(path, LISTING_DESCRIPTION, METADATA_HINT) as lines:
            for line_number, line in enumerate(lines, 1):
                reader.add_list_row(re.findall(r"[^\s,;\"']+", line), f"{path}, line {line_number}")
    else:
        with open_table(path, LISTING_DESCRIPTION, METADATA_HINT) as table:
            reader.add_table(table)
    return reader.finish_listing()


def _has_metadata_url(path: str) -> bool:
    if is_spreadsheet(path):
        return False
    with filesystem.open_lines(path, LISTING_DESCRIPTION, METADATA_HINT) as lines:
        preview_lines = islice(lines, PREVIEW_ROW_COUNT)
        return any(re.match(METADATA_URL_PATTERN, line) for line in preview_lines)


def _find_accession_column(names: Sequence[str]) -> int | None:
    return next((names.index(name) for name in ACCESSION_COLUMNS if name in names), None)


def _find_accessions(values: Iterable[str]) -> list[str]:
    """Return the values that are accessions, or the paths or URLs of pages, as accessions."""
    components = [value.rstrip("/").rpartition("/")[2] for value in values]
    return [text.upper() for text in components if re.fullmatch(ACCESSION_PATTERN, text)]


class _ListingReader:
    """Adds rows to `listing`, and counts those that it skips."""

    def __init__(self, listing: EncodeListing, progress: Progress) -> None:
        self.listing = listing
        self.progress = progress
        self.format_name = "a list of accessions"
        self.comment_count = 0
        self.external_file_count = 0
        self.invalid_value_messages: list[str] = []

    @property
    def is_empty(self) -> bool:
        listing = self.listing
        return not (listing.files or listing.listed_accessions or listing.named_accessions)

    def add_table(self, table: Table) -> None:
        header = None
        for row in table.rows:
            location = table.format_location(row)
            # Concatenated tables have several headers.
            if self._is_header(row):
                header = MetadataHeader(row.values)
                self._describe_header(header)
            elif header is None or row.is_comment:
                self.add_list_row(row.values, location)
            elif header.find_missing_columns():
                self._add_report_row(header, row, location)
            else:
                self._add_metadata_row(header, row, location)

    def add_list_row(self, values: Sequence[str], location: str) -> None:
        """Add a row that has no header: URLs, accessions, or a title above them."""
        text = " ".join(values)
        if not text:
            return
        download_names = re.findall(r"/files/([^/\s]+)/@@download/\1\.", text)
        accessions = _find_accessions(text.split())
        if text.startswith("#"):
            self.comment_count += 1
        elif re.match(METADATA_URL_PATTERN, text):
            is_default = re.search(DEFAULT_FILES_PATTERN, text) is not None
            is_consistent = self.is_empty or self.listing.has_default_files == is_default
            self.listing.has_default_files = is_default if is_consistent else None
        elif download_names:
            self.format_name = FILES_TXT
            for name in download_names:
                self._add_listed_file(name)
        elif self.format_name == FILES_TXT and text.startswith("http"):
            reason = f"the download URL is truncated or malformed: {text[:100]!r}"
            raise InputError(location, reason, "Download files.txt again, or delete the row.")
        elif self.is_empty and "/report/" in text:
            self.comment_count += 1
        elif accessions or re.search(r"(?i)ENC(SR|FF)|/files/", text) or not self.is_empty:
            self._require_accessions(text, accessions, location)
            self.listing.named_accessions.extend(accessions)
        else:
            self.comment_count += 1

    def finish_listing(self) -> EncodeListing:
        listing = self.listing
        if self.is_empty:
            reason = "the file lists no ENCODE experiment (ENCSR) or file (ENCFF)"
            raise InputError(listing.path, reason, METADATA_HINT)
        counts = (
            (len(listing.files) + len(listing.listed_accessions), "file", ""),
            (len(listing.named_accessions), "accession", ""),
            (self.external_file_count, "file", " with no ENCFF accession left out"),
            (self.comment_count, "row", " skipped as a title or comment"),
        )
        clauses = [format_count(count, noun) + suffix for count, noun, suffix in counts if count]
        if self.invalid_value_messages:
            clauses.append(
                f"{format_count(len(self.invalid_value_messages), 'row')} looked up on the portal, "
                f"because of an invalid value ({self.invalid_value_messages[0]})"
            )
        self.progress.log_input(listing.path, "; ".join([self.format_name, *clauses]))
        return listing

    def _is_header(self, row: TableRow) -> bool:
        if any("ENCFF" in value or "ENCSR" in value for value in row.values):
            return False
        return _find_accession_column(MetadataHeader(row.values).names) is not None

    def _describe_header(self, header: MetadataHeader) -> None:
        if header.find_missing_columns():
            self.format_name = "a table with a column of accessions"
            return
        self.format_name = "metadata.tsv"
        missing_columns = header.find_missing_columns(PERTURBATION_COLUMNS)
        if missing_columns:
            self.progress.log_warning(
                f"{self.listing.path} has no column {format_list(map(repr, missing_columns))}, "
                "so perturbed and unperturbed biosamples may get the same cell name"
            )

    def _add_listed_file(self, name: str) -> None:
        if re.fullmatch(FILE_ACCESSION_PATTERN, name):
            self.listing.listed_accessions.append(name)
        else:
            # Raw reads that another archive hosts have that archive's accession.
            self.external_file_count += 1

    def _add_report_row(self, header: MetadataHeader, row: TableRow, location: str) -> None:
        """Add a row of which only the accession is used."""
        column_index = _find_accession_column(header.names) or 0
        text = "".join(row.values[column_index : column_index + 1])
        accessions = _find_accessions([text])
        if not accessions and re.fullmatch(r"(/files/)?[SED]RR\d+/?", text):
            self.external_file_count += 1
            return
        self._require_accessions(text, accessions, location)
        # The rows of a search for files include those that tfscale has no use for.
        if accessions[0].startswith("ENCFF") and len(header.names) > 1:
            self.listing.listed_accessions.extend(accessions)
        else:
            self.listing.named_accessions.extend(accessions)

    def _add_metadata_row(self, header: MetadataHeader, row: TableRow, location: str) -> None:
        min_value_count = header.names.index("filestatus") + 1
        if not row.has_newline:
            min_value_count = len(header.names)
        if len(row.values) < min_value_count:
            reason = (
                f"the row is truncated: it has {len(row.values)} values "
                f"for {len(header.names)} columns"
            )
            raise InputError(location, reason, "Download the table again, or delete the row.")
        try:
            self.listing.files.append(header.parse_row(row.values))
        except ValueError as error:
            accessions = _find_accessions([row.values[header.names.index("fileaccession")]])
            if not accessions:
                reason = f"the row has no file accession, and {error}"
                raise InputError(location, reason, "Correct or delete the row.") from None
            self.invalid_value_messages.append(f"{location.rpartition(', ')[2]}: {error}")
            self.listing.listed_accessions.extend(accessions)

    @staticmethod
    def _require_accessions(text: str, accessions: Sequence[str], location: str) -> None:
        """Raise InputError unless `accessions` has every accession that `text` begins."""
        if not accessions or len(re.findall(r"(?i)ENC(?:SR|FF)", text)) > len(accessions):
            reason = f"expected an ENCSR or ENCFF accession or a download URL, not {text[:80]!r}"
            raise InputError(location, reason, "Correct or delete the row.")
