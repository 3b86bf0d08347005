"""Parses the rows of the ENCODE portal's metadata.tsv, which has one row for each file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfscale.formats.table_values import is_missing_value, normalize_column_name

METADATA_HINT = "Give the files.txt of the portal's Download button, or its metadata.tsv."
REQUIRED_COLUMNS = (
    "File accession",
    "File format",
    "Output type",
    "File assembly",
    "Experiment accession",
    "Assay",
    "Biosample term name",
    "Biological replicate(s)",
    "md5sum",
    "File download URL",
    "File Status",
)
# By normalized name. Older tables have the name on the left.
COLUMN_ALIASES = {"assembly": "fileassembly"}
EXPERIMENT_ACCESSION_PATTERN = r"ENCSR[0-9A-Z]{6}"
FILE_ACCESSION_PATTERN = r"ENCFF[0-9A-Z]{6}"
DOWNLOAD_PATH_PATTERN = rf"/files/({FILE_ACCESSION_PATTERN})/@@download/\1(\.[A-Za-z]+){{1,3}}"
RELEASED = "released"
ARCHIVED = "archived"
# The audit levels that put a file's quality in doubt. WARNING is omitted, as it is less severe.
AUDIT_LEVELS = ("ERROR", "NOT_COMPLIANT")
UNKNOWN_AUDIT_LEVEL = "level not stated"
MODIFICATION_DETAIL_COLUMNS = ("methods", "gene targets", "site coordinates", "zygosity")


class EncodeAudit(NamedTuple):
    """A problem that the portal's audit found. `level` is one of AUDIT_LEVELS, or unknown."""

    level: str
    category: str


@dataclass(frozen=True)
class Biosample:
    """The material of an experiment. A field with several values has them sorted and joined.

    Attributes:
        term_name: The cell type or tissue.
        classification: The biosample's type, such as "cell line" or "tissue".
        donors: The donors' accessions. The donor of a model organism is a strain.
        has_human_donor: Whether the donors are human individuals, which determine the age.
        age: The life stage and age, or "" if they are unknown. Only old tables have them.
        treatments: The treatments' names, amounts and durations.
        modification_categories: The categories of the genetic modifications.
        modification_targets: The targets of the genetic modifications, such as "CTCF-human".
        modification_details: The values of MODIFICATION_DETAIL_COLUMNS.
    """

    term_name: str
    classification: str
    donors: str
    has_human_donor: bool
    age: str
    treatments: str
    modification_categories: str
    modification_targets: str
    modification_details: str

    @property
    def is_cell_line(self) -> bool:
        """Whether the biosample is a cell line, whose name implies its donor."""
        return self.classification.casefold() == "cell line"

    @property
    def is_age_missing(self) -> bool:
        """Whether biosamples of different ages could have these same values."""
        return not (self.is_cell_line or self.has_human_donor or self.age)


@dataclass(frozen=True)
class EncodeFile:
    """The metadata of one file.

    Attributes:
        target: The experiment's target without its species suffix, or "" if there is none.
        assembly: The assembly, or "" for raw reads.
        replicates: The numbers of the biological replicates in the file.
        status: The portal's file status, such as "released" or "archived".
        analysis_titles: The titles of the analyses that include the file.
        is_superseded: Whether the file is in analyses, of which none is released.
        audits: The problems of the file and of its experiment.
        release_date: The experiment's release date, or "" unless the table has it in ISO 8601.
        size_bytes: The file's size, or 0 if it is unknown.
        download_path: The path of the download URL, or "" if the URL does not have the portal's
            form. The host is discarded, so that files come from the configured portal.
    """

    accession: str
    experiment_accession: str
    assay: str
    biosample: Biosample
    target: str
    file_format: str
    output_type: str
    assembly: str
    replicates: frozenset[str]
    status: str
    analysis_titles: frozenset[str]
    is_superseded: bool
    audits: frozenset[EncodeAudit]
    release_date: str
    size_bytes: int
    md5: str
    download_path: str

    @property
    def filename(self) -> str:
        """The last component of `download_path`."""
        return self.download_path.rpartition("/")[2]


class MetadataHeader:
    """The header of a metadata.tsv, which parses the rows below it.

    Attributes:
        names: The normalized column names.
    """

    def __init__(self, values: Sequence[str]) -> None:
        names = map(normalize_column_name, values)
        self.names = [COLUMN_ALIASES.get(name, name) for name in names]

    def find_missing_columns(self, columns: Sequence[str] = REQUIRED_COLUMNS) -> list[str]:
        """Return those of `columns` that the header lacks."""
        return [column for column in columns if normalize_column_name(column) not in self.names]

    def parse_row(self, values: Sequence[str]) -> EncodeFile:
        """Parse the `values` of one row.

        Raises:
            ValueError: A value that selection or verification depends on is invalid.
        """
        row = _MetadataRow(self.names, values)
        analysis_statuses = row.get_values("File analysis status")
        download_match = re.search(f"{DOWNLOAD_PATH_PATTERN}$", row.get_text("File download URL"))
        date_match = re.match(r"\d{4}-\d\d-\d\d", row.get_text("Experiment date released"))
        return EncodeFile(
            accession=row.get_text("File accession"),
            experiment_accession=row.require_text(
                "Experiment accession", EXPERIMENT_ACCESSION_PATTERN
            ),
            assay=row.get_text("Assay"),
            biosample=_parse_biosample(row),
            target=remove_species_suffix(row.get_text("Experiment target")),
            file_format=row.get_text("File format"),
            output_type=row.get_text("Output type"),
            assembly=row.get_text("File assembly"),
            replicates=_parse_replicates(row),
            status=row.require_text("File Status", r"[A-Za-z ]+").lower(),
            analysis_titles=frozenset(row.get_values("File analysis title")),
            is_superseded=bool(analysis_statuses)
            and RELEASED not in map(str.lower, analysis_statuses),
            audits=_parse_audits(row),
            release_date=date_match[0] if date_match else "",
            size_bytes=_parse_size(row.get_text("Size")),
            md5=row.require_text("md5sum", r"([0-9a-fA-F]{32})?").lower(),
            download_path=download_match[0] if download_match else "",
        )


class _MetadataRow:
    """The values of a row, by the portal's column names. A missing value is ""."""

    def __init__(self, names: Sequence[str], values: Sequence[str]) -> None:
        # Splitting also replaces the nonbreaking spaces of text that was pasted from a web page.
        texts = ["" if is_missing_value(value) else " ".join(value.split()) for value in values]
        self.text_by_name = dict(zip(names, texts, strict=False))
        self.extra_texts = [text for text in texts[len(names) :] if text]

    def get_text(self, column: str) -> str:
        return self.text_by_name.get(normalize_column_name(column), "")

    def require_text(self, column: str, pattern: str) -> str:
        text = self.get_text(column)
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{column!r} is {text[:40]!r}")
        return text

    def get_values(self, column: str) -> list[str]:
        """Split a multi-valued `column`, whose values the portal lists in arbitrary order."""
        return sorted(value for value in self.get_text(column).split(", ") if value)

    def join_values(self, *columns: str) -> str:
        """Join the values of `columns`, and reduce a path such as /targets/X/ to X."""
        texts = [" and ".join(self.get_values(column)) for column in columns]
        return re.sub(r"/[a-z-]+/([^/]*)/", r"\1", " ".join(filter(None, texts)))


def remove_species_suffix(target_name: str) -> str:
    """Convert a target's name, such as "CTCF-human", to its label."""
    return re.sub(r"-[a-z]+$", "", target_name)


def _parse_biosample(row: _MetadataRow) -> Biosample:
    prefix = "Biosample genetic modifications"
    detail_columns = [f"{prefix} {suffix}" for suffix in MODIFICATION_DETAIL_COLUMNS]
    return Biosample(
        term_name=row.get_text("Biosample term name"),
        classification=row.get_text("Biosample type"),
        donors=row.join_values("Donor(s)"),
        has_human_donor="/human-donors/" in row.get_text("Donor(s)"),
        age=row.join_values("Biosample life stage", "Biosample Age"),
        treatments=row.join_values(
            "Biosample treatments", "Biosample treatments amount", "Biosample treatments duration"
        ),
        modification_categories=row.join_values(f"{prefix} categories"),
        modification_targets=row.join_values(f"{prefix} targets"),
        modification_details=row.join_values(*detail_columns),
    )


def _parse_replicates(row: _MetadataRow) -> frozenset[str]:
    # pandas writes 1 as 1.0. A spreadsheet may convert "1, 2" to 1.2, or to a date, which fails.
    text = row.require_text("Biological replicate(s)", r"(\d{1,4}(\.\d\d?|(, ?\d{1,4})*))?")
    return frozenset(re.findall(r"\d+", re.sub(r"\.00?$", "", text)))


def _parse_audits(row: _MetadataRow) -> frozenset[EncodeAudit]:
    audits: set[EncodeAudit] = set()
    for level in AUDIT_LEVELS:
        audits.update(EncodeAudit(level, text) for text in row.get_values(f"Audit {level}"))
    # The audit columns are the last, so a value beyond the header is also an audit's.
    audits.update(EncodeAudit(UNKNOWN_AUDIT_LEVEL, text) for text in row.extra_texts)
    return frozenset(audits)


def _parse_size(text: str) -> int:
    """Parse a size, which may be rounded to 1.2E+09. Downloads are verified without it."""
    if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d\d?|\d{1,15}\.00?", text):
        return int(float(text.replace(",", ".")))
    digits = re.sub(r"[,.'\s]", "", text)
    return int(digits) if re.fullmatch(r"\d{1,15}", digits) else 0
