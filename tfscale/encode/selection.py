"""Selects the files to use from each ENCODE experiment, and counts those that are left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tfscale.config.sample_sheet import ACCESSIBILITY, PEAKS, SIGNAL
from tfscale.encode.candidates import CandidateFiles, group_by_experiment
from tfscale.encode.file_types import (
    PREFERRED_FILE_TYPES,
    SAMPLE_TYPES_BY_ASSAY,
    find_sample_type,
    normalize_assembly_name,
)
from tfscale.encode.metadata import ARCHIVED, RELEASED, EncodeFile
from tfscale.errors import InputError, format_count, format_list
from tfscale.progress import Progress


class SelectedFile(NamedTuple):
    """A file to download, with the `cell`, `kind` and `tf` of its sample sheet row."""

    cell: str
    sample_type: str
    tf: str
    file: EncodeFile


class FileSelector:
    """Selects the named files, and the preferred files of the requested experiments.

    Attributes:
        candidates: The files to select from.
        assembly_name: Any name of the assembly that the files must have.
        include_signal: Whether to select ChIP-seq signal tracks as well as peaks.
    """

    def __init__(self, candidates: CandidateFiles, assembly_name: str, include_signal: bool):
        self.candidates = candidates
        self.assembly_name = assembly_name
        self.include_signal = include_signal

    def select_files(self, progress: Progress) -> list[EncodeFile]:
        """Return the selected files, and report to `progress` why each other one is left out.

        Raises:
            InputError: A named file is unusable, or shares a replicate with another.
        """
        selected_files = []
        file_counts_by_reason: Counter[str] = Counter()
        experiments_by_reason = defaultdict(list)
        for accession, files in group_by_experiment(self.candidates.files).items():
            selections = self._select_experiment_files(files)
            selected_files.extend(selections)
            file_counts_by_reason.update(
                self._find_exclusion_reason(file) or "another file of the experiment is preferred"
                for file in files
                if file not in selections
            )
            if selections:
                _warn_about_quality(selections, progress)
            else:
                reason, detail = self._explain_empty_selection(files)
                experiments_by_reason[reason].append(f"{accession} ({detail})")

        for reason, descriptions in experiments_by_reason.items():
            progress.log_diagnostic(
                f"left out {format_count(len(descriptions), 'experiment')} with {reason}: "
                f"{format_list(descriptions)}"
            )
        for reason, count in file_counts_by_reason.most_common():
            progress.log_diagnostic(f"left out {format_count(count, 'file')}: {reason}")
        return selected_files

    def _has_assembly(self, file: EncodeFile) -> bool:
        expected_name = normalize_assembly_name(self.assembly_name)
        return bool(file.assembly) and normalize_assembly_name(file.assembly) == expected_name

    def _find_exclusion_reason(self, file: EncodeFile) -> str | None:
        """Return why `file` cannot be selected, or None if it can."""
        sample_type = find_sample_type(file)
        is_named = file.accession in self.candidates.named_accessions
        is_listed = file.accession in self.candidates.listed_accessions
        checks = (
            (file.assay in SAMPLE_TYPES_BY_ASSAY, "the assay is not supported"),
            (file.assembly, "raw data, with no assembly"),
            (self._has_assembly(file), f"for {file.assembly}, not {self.assembly_name}"),
            (sample_type, "the output type is not supported"),
            (sample_type == ACCESSIBILITY or file.target, "the experiment has no target"),
            (file.status in (RELEASED, ARCHIVED), f"the status is {file.status}"),
            (file.status != ARCHIVED or is_named or is_listed, "archived, and not named"),
            (file.md5 and file.download_path, "no md5sum, or no download URL of the portal"),
            (sample_type != SIGNAL or is_named or self.include_signal, "signal, without --signal"),
        )
        return next((reason for is_passed, reason in checks if not is_passed), None)

    def _select_experiment_files(self, files: list[EncodeFile]) -> list[EncodeFile]:
        """Select from the `files` of one experiment."""
        selections = [file for file in files if file.accession in self.candidates.named_accessions]
        for file in selections:
            self._require_usable(file)
        _require_disjoint_replicates(selections)
        if files[0].experiment_accession not in self.candidates.experiment_accessions:
            return selections

        named_types = set(map(find_sample_type, selections))
        usable_files = [file for file in files if not self._find_exclusion_reason(file)]
        for sample_type, preferred_types in PREFERRED_FILE_TYPES.items():
            typed_files = [file for file in usable_files if find_sample_type(file) == sample_type]
            if typed_files and sample_type not in named_types:
                selections.extend(_select_preferred_files(typed_files, preferred_types))
        return selections

    def _require_usable(self, file: EncodeFile) -> None:
        reason = self._find_exclusion_reason(file)
        if not reason:
            return
        description = f"{file.file_format} {file.output_type} of {file.assay}"
        hint = f"Give the experiment's accession, {file.experiment_accession}."
        if file.assembly and not self._has_assembly(file):
            hint = f"{hint} To use this file, add --assembly {file.assembly}."
        raise InputError(file.accession, f"the file ({description}) is unusable: {reason}", hint)

    def _explain_empty_selection(self, files: list[EncodeFile]) -> tuple[str, str]:
        """Return why none of an experiment's `files` is selected, and what it has instead."""
        if files[0].assay not in SAMPLE_TYPES_BY_ASSAY:
            return "an unsupported assay", files[0].assay
        assembly_files = [file for file in files if self._has_assembly(file)]
        if not assembly_files:
            assemblies = sorted({file.assembly for file in files if file.assembly})
            reason = f"no file for --assembly {self.assembly_name}"
            return reason, format_list(assemblies) if assemblies else "only raw data"
        typed_files = [
            file for file in assembly_files if find_sample_type(file) in (ACCESSIBILITY, PEAKS)
        ]
        if not typed_files:
            output_types = sorted({file.output_type for file in assembly_files})
            reason = "no accessibility track or ChIP-seq peaks among the files considered"
            return reason, format_list(output_types, 3)
        details = [f"{file.accession}: {self._find_exclusion_reason(file)}" for file in typed_files]
        return "only unusable files", "; ".join(details[:3])


def _require_disjoint_replicates(files: list[EncodeFile]) -> None:
    """Reject tracks of one sample type that share a replicate, because tracks are summed."""
    for index, file in enumerate(files):
        sample_type = find_sample_type(file)
        if sample_type == PEAKS:
            continue
        for previous in files[:index]:
            if find_sample_type(previous) == sample_type and file.replicates & previous.replicates:
                reason = f"the file has a replicate that {previous.accession} also has"
                raise InputError(file.accession, reason, "Give one file for each replicate.")


def _parse_pipeline_version(analysis_title: str) -> list[int]:
    """Return the numbers of "ENCODE4 v1.5.1 GRCh38". A lab's own analysis has none."""
    match = re.match(r"ENCODE\d{1,4}( v\d{1,4}(\.\d{1,4})*)?", analysis_title)
    return [int(number) for number in re.findall(r"\d+", match[0])] if match else []


def _select_preferred_files(
    files: list[EncodeFile], preferred_types: list[tuple[str, str]]
) -> list[EncodeFile]:
    """Select `files` of one type from one analysis, with each replicate in only one file.

    A file that pools replicates is preferred to files of single replicates.
    """

    def get_rank(file: EncodeFile) -> tuple[bool, bool, list[int], int]:
        version = max(map(_parse_pipeline_version, file.analysis_titles), default=[])
        type_index = preferred_types.index((file.file_format, file.output_type))
        return file.status == RELEASED, not file.is_superseded, version, -type_index

    def get_type_and_status(file: EncodeFile) -> tuple[str, str, str, bool]:
        return file.file_format, file.output_type, file.status, file.is_superseded

    ranked_files = sorted(
        files,
        key=lambda file: (get_rank(file), len(file.replicates), file.size_bytes),
        reverse=True,
    )
    best_file = ranked_files[0]
    selected_files = [best_file]
    selected_replicates = set(best_file.replicates)
    for file in ranked_files[1:]:
        # A file can be in several analyses, and any that it shares with `best_file` suffices.
        shares_analysis = bool(file.analysis_titles & best_file.analysis_titles)
        is_same_analysis = shares_analysis or get_rank(file) == get_rank(best_file)
        is_same_type = get_type_and_status(file) == get_type_and_status(best_file)
        is_new = bool(file.replicates) and file.replicates.isdisjoint(selected_replicates)
        if is_same_analysis and is_same_type and is_new:
            selected_files.append(file)
            selected_replicates.update(file.replicates)
    return selected_files


def _warn_about_quality(files: Sequence[EncodeFile], progress: Progress) -> None:
    """Warn about the audits and the archived files among the selected `files` of an experiment."""
    accession = files[0].experiment_accession
    audits = sorted({audit for file in files for audit in file.audits})
    if audits:
        audit_list = "; ".join(f"{audit.category} ({audit.level})" for audit in audits)
        progress.log_warning(f"the portal's audit of {accession} found {audit_list}")
    for file in files:
        if file.status == ARCHIVED:
            progress.log_warning(f"{file.accession} of {accession} is archived, so may be outdated")


def warn_about_accessibility(selections: Sequence[SelectedFile], progress: Progress) -> None:
    """Warn if the accessibility tracks are of several types, or if a cell has none."""
    tracks = [selection for selection in selections if selection.sample_type == ACCESSIBILITY]
    track_types = {f"{track.file.assay} {track.file.output_type}" for track in tracks}
    if len(track_types) > 1:
        type_list = format_list(sorted(track_types))
        progress.log_warning(f"accessibility is of several types ({type_list}); keep one")
    all_cells = {selection.cell for selection in selections}
    cells_without_accessibility = all_cells - {track.cell for track in tracks}
    if cells_without_accessibility:
        cell_list = format_list(sorted(cells_without_accessibility))
        progress.log_warning(
            f"cells with peaks but no accessibility, which a model of binding needs: {cell_list}"
        )
