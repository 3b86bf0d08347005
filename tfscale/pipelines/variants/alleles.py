"""Stores the validated alleles of a list of variants in the workdir, in batches."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.formats.variant_layouts import ListedVariant
from tfscale.formats.variant_lists import open_variant_list
from tfscale.genome.assembly import Assembly
from tfscale.genome.sequence import NormalizedVariant
from tfscale.pipelines.variants.orientation import (
    STATUS_SCORED,
    AlleleValidator,
    SnvEvidence,
    ValidatedAllele,
)
from tfscale.store.records import Record, RecordReader, read_record, write_record, write_records
from tfscale.store.tracks import StoredTrack

ALLELE_BATCH_SIZE = 512


class AlleleCounts(NamedTuple):
    """How a list of variants was read.

    Attributes:
        layout_description: The layout.
        skipped_row_count: The number of titles, and of comments among the variants.
        by_status: The number of alleles with each status.
        by_orientation: The number of scorable alleles with each orientation.
    """

    layout_description: str
    skipped_row_count: int
    by_status: dict[str, int]
    by_orientation: dict[str, int]

    @property
    def allele_count(self) -> int:
        """The number of alleles, scorable or not."""
        return sum(self.by_status.values())

    def format_summary(self) -> str:
        """Return the summary for `Progress.log_input`."""
        clauses = [
            self.layout_description,
            f"{self.by_status[STATUS_SCORED]:,} of {self.allele_count:,} alleles used, oriented "
            f"to the genome ({format_counts(self.by_orientation)})",
        ]
        for status, count in self.by_status.items():
            if status != STATUS_SCORED:
                clauses.append(f"{count:,} not scored: {status}")
        if self.skipped_row_count:
            clauses.append(f"title and comment rows skipped: {self.skipped_row_count:,}")
        return "; ".join(clauses)


def format_counts(counts: Mapping[str, int]) -> str:
    """Format each status or orientation of `counts` with its count."""
    return "; ".join(f"{name}: {count:,}" for name, count in sorted(counts.items()))


def build_nothing_scored_error(path: str, counts_by_status: Mapping[str, int]) -> InputError:
    """Build the error for the list at `path`, none of whose statuses is STATUS_SCORED."""
    reason = f"no variant can be scored ({format_counts(counts_by_status)})"
    hint = "Give SNVs and short indels of A, C, G and T, for this genome and its accessibility."
    return InputError(path, reason, hint)


@dataclass(frozen=True)
class AlleleStore:
    """A directory that holds a list's validated alleles in order, ALLELE_BATCH_SIZE to a record."""

    directory: str

    @property
    def _batches_path(self) -> str:
        return filesystem.join_path(self.directory, "batches.arrow")

    @property
    def _counts_path(self) -> str:
        return filesystem.join_path(self.directory, "counts.arrow")

    def exists(self) -> bool:
        """Return whether `write` has completed."""
        return all(map(filesystem.path_exists, (self._batches_path, self._counts_path)))

    def read_counts(self) -> AlleleCounts:
        """Return how the list was read."""
        return AlleleCounts(*_decode_json_record(read_record(self._counts_path)))

    def read_batch(self, batch_index: int) -> list[ValidatedAllele]:
        """Return the alleles from index `batch_index * ALLELE_BATCH_SIZE` to the batch's end."""
        record = RecordReader(self._batches_path)[batch_index]
        alleles = []
        for allele_fields, status, orientation, variant_fields in _decode_json_record(record):
            variant = NormalizedVariant(*variant_fields) if variant_fields else None
            alleles.append(
                ValidatedAllele(ListedVariant(*allele_fields), status, orientation, variant)
            )
        return alleles

    def write(
        self, path: str, format_name: str, assembly: Assembly, sequence_track: StoredTrack
    ) -> None:
        """Validate the variants of `path` against the prepared genome, and store them.

        Raises:
            InputError: The list is malformed, does not fit the genome, or has no scorable allele.
        """

        def write_batches(evidence: SnvEvidence) -> tuple[AlleleValidator, AlleleCounts]:
            validator = AlleleValidator(assembly, sequence_track, evidence)
            with open_variant_list(path, assembly, format_name) as variant_list:
                alleles = map(validator.validate_allele, variant_list)
                batches = batched(alleles, ALLELE_BATCH_SIZE, strict=False)
                write_records(self._batches_path, map(_encode_json_record, batches))
            counts = AlleleCounts(
                layout_description=variant_list.layout.description,
                skipped_row_count=variant_list.skipped_row_count,
                by_status=validator.status_counts,
                by_orientation=validator.orientation_counts,
            )
            return validator, counts

        try:
            validator, counts = write_batches(SnvEvidence())
            # The evidence is known only at the end of the file. A VCF rarely needs a second pass.
            if validator.ambiguous_indel_count and validator.get_snv_evidence() != SnvEvidence():
                validator, counts = write_batches(validator.get_snv_evidence())
            validator.require_matching_genome(path, counts.layout_description)
            if STATUS_SCORED not in counts.by_status:
                raise build_nothing_scored_error(path, counts.by_status)
        except InputError:
            filesystem.remove_recursively(self.directory)
            raise
        write_record(self._counts_path, **_encode_json_record(counts))


def _encode_json_record(value: object) -> Record:
    return {"json": np.frombuffer(json.dumps(value).encode(), np.uint8)}


def _decode_json_record(record: Record) -> Any:
    return json.loads(record["json"].tobytes())
