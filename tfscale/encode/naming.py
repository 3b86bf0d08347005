"""Names the cell and the TF of each selected file, so that different biosamples stay apart."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.encode.file_types import find_sample_type
from tfscale.encode.metadata import ARCHIVED, Biosample, EncodeFile, remove_species_suffix
from tfscale.encode.portal import EncodePortalClient
from tfscale.encode.selection import SelectedFile
from tfscale.errors import TfscaleError, format_list
from tfscale.progress import Progress

# Treatments that degrade a protein that is tagged with a degron.
DEGRON_INDUCER_PATTERN = r"(?i)auxin|indole-3-acetic|naphthaleneacetic|\bIAA\b|dTAG|PROTAC"


def add_experiment_details(
    files: Sequence[EncodeFile], portal_client: EncodePortalClient, progress: Progress
) -> list[EncodeFile]:
    """Return `files` with the ages and release dates that their names depend on.

    metadata.tsv has no ages, and a spreadsheet rewrites its dates in an ambiguous order. If the
    portal does not respond, `progress` receives a warning and the values remain unknown.
    """
    experiments_by_name = defaultdict(set)
    for file in files:
        experiments_by_name[file.biosample.term_name, file.target].add(file.experiment_accession)
    accessions = set()
    for file in files:
        is_repeated = len(experiments_by_name[file.biosample.term_name, file.target]) > 1
        if file.biosample.is_age_missing or (is_repeated and not file.release_date):
            accessions.add(file.experiment_accession)
    try:
        details_by_accession = portal_client.fetch_experiment_details(accessions)
    except TfscaleError as error:
        progress.log_warning(
            f"the ages and release dates of {format_list(sorted(accessions))} could not be "
            f"looked up: {error.reason}"
        )
        return list(files)

    updated_files = []
    for file in files:
        details = details_by_accession.get(file.experiment_accession)
        if details:
            file = replace(file, release_date=file.release_date or details.release_date)
        if details and file.biosample.is_age_missing:
            file = replace(file, biosample=replace(file.biosample, age=details.age))
        updated_files.append(file)
    return updated_files


def name_files(files: Sequence[EncodeFile], progress: Progress) -> list[SelectedFile]:
    """Return the sample sheet rows of `files`, sorted by cell and TF."""
    accessibility_names = {
        _format_cell_name(file.biosample)
        for file in files
        if find_sample_type(file) == ACCESSIBILITY
    }
    selections = []
    for file in files:
        sample_type = find_sample_type(file)
        assert sample_type
        # A tagged line that has its own accessibility track is a cell of its own.
        if (
            _has_only_epitope_tag(file)
            and _format_cell_name(file.biosample) not in accessibility_names
        ):
            file = replace(file, biosample=_remove_modifications(file.biosample))
        cell = _format_cell_name(file.biosample)
        selections.append(SelectedFile(cell, sample_type, file.target, file))

    selections = _split_cells(selections, attrgetter("biosample.modification_details"))
    separated_selections = _split_cells(selections, _get_accession_if_age_is_missing)
    renamed_cells = {
        selection.cell
        for selection, separated in zip(selections, separated_selections, strict=True)
        if selection.cell != separated.cell
    }
    if renamed_cells:
        progress.log_warning(
            f"the ages of {format_list(sorted(renamed_cells))} are unknown, so each experiment is "
            "a cell of its own. In the sample sheet, give the same name to those of the same age"
        )
    return list(_rename_repeats(separated_selections, progress))


def _format_cell_name(biosample: Biosample) -> str:
    components = [biosample.term_name]
    if not biosample.is_cell_line:
        components.append(biosample.donors)
    if not biosample.is_cell_line and not biosample.has_human_donor:
        components.append(biosample.age)
    components.append(biosample.treatments)
    components.append(biosample.modification_categories)
    components.append(biosample.modification_targets)
    return " ".join(filter(None, components))


def _has_only_epitope_tag(file: EncodeFile) -> bool:
    """Return whether the only modification is a tag on the protein that ChIP-seq pulls down."""
    biosample = file.biosample
    modified_target = remove_species_suffix(biosample.modification_targets)
    # Older tables name the target after its tag, as in eGFP-CTCF.
    is_own_target = not modified_target or f"-{file.target}".endswith(f"-{modified_target}")
    return (
        bool(file.target)
        and biosample.modification_categories == "insertion"
        and is_own_target
        and not re.search(DEGRON_INDUCER_PATTERN, biosample.treatments)
    )


def _remove_modifications(biosample: Biosample) -> Biosample:
    return replace(
        biosample, modification_categories="", modification_targets="", modification_details=""
    )


def _get_accession_if_age_is_missing(file: EncodeFile) -> str:
    return file.experiment_accession if file.biosample.is_age_missing else ""


def _split_cells(
    selections: Sequence[SelectedFile], get_suffix: Callable[[EncodeFile], str]
) -> list[SelectedFile]:
    """Append each file's suffix to its cell name, in the cells that have several suffixes."""
    suffixes_by_cell = defaultdict(set)
    for selection in selections:
        suffixes_by_cell[selection.cell].add(get_suffix(selection.file))
    renamed_selections = []
    for selection in selections:
        suffix = get_suffix(selection.file)
        if suffix and len(suffixes_by_cell[selection.cell]) > 1:
            selection = selection._replace(cell=f"{selection.cell} {suffix}")
        renamed_selections.append(selection)
    return renamed_selections


def _count_problems(files: Sequence[EncodeFile]) -> tuple[int, int, int]:
    """Count an experiment's archived files, its audit errors, and all of its audits."""
    audits = {audit for file in files for audit in file.audits}
    return (
        sum(file.status == ARCHIVED for file in files),
        sum(audit.level == "ERROR" for audit in audits),
        len(audits),
    )


def _rename_repeats(selections: list[SelectedFile], progress: Progress) -> Iterator[SelectedFile]:
    """Yield `selections` in sorted order, with distinct names for distinct experiments.

    Sample sheet rows with the same cell and TF are treated as replicates. So only the primary
    experiment retains these names, and any other has its accession appended to the TF or the cell.
    """
    files_by_experiment = defaultdict(list)
    for selection in selections:
        files_by_experiment[selection.file.experiment_accession].append(selection.file)
    # The primary experiment is the newest of those with the fewest problems.
    by_priority = sorted(selections, key=attrgetter("file.release_date"), reverse=True)
    by_priority.sort(
        key=lambda entry: _count_problems(files_by_experiment[entry.file.experiment_accession])
    )
    primary_accessions: dict[tuple[str, str], str] = {}
    for selection in by_priority:
        key = (selection.cell, selection.tf)
        primary_accessions.setdefault(key, selection.file.experiment_accession)

    for selection in sorted(selections, key=attrgetter("cell", "tf", "sample_type")):
        accession = selection.file.experiment_accession
        primary_accession = primary_accessions[selection.cell, selection.tf]
        if accession == primary_accession:
            yield selection
            continue
        if selection.tf:
            renamed = selection._replace(tf=f"{selection.tf} {accession}")
            description = f"tf {renamed.tf!r}"
        else:
            renamed = selection._replace(cell=f"{selection.cell} {accession}")
            description = f"cell {renamed.cell!r}"
        progress.log_diagnostic(
            f"{accession} repeats {primary_accession}, so it is listed as the {description}"
        )
        yield renamed
