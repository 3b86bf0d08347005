"""A genome's contigs, and the global coordinates that concatenate them into one axis.

Shards, labels and regions all use global coordinates, so thousands of small contigs need no more
files or tasks than one long contig. All coordinates are 0-based and half-open, except in text.
"""

from __future__ import annotations

import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfscale.errors import InputError, build_suggestion_hint, format_list
from tfscale.genome.contig_names import (
    ContigNameResolver,
    is_chromosome_name,
    normalize_contig_name,
)
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.reference_assemblies import (
    detect_assembly_name,
    find_assemblies_with_position,
)

# The number of empty bases around each contig, so that a window at the end of one contig does not
# overlap the next.
CONTIG_PADDING = 1024
# A file may have this fraction of its records, or this many, on contigs that the genome lacks.
MAX_UNKNOWN_FRACTION = 0.2
MAX_IGNORED_UNKNOWN_COUNT = 5
CONTIG_NAME_HINT = "Use a file for this genome, or name a table of aliases in chromosomes.aliases."


@dataclass(frozen=True)
class Interval:
    """Bases `start` to `end` of the contig `chrom`: 0-based, half-open and not empty."""

    chrom: str
    start: int
    end: int

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.end:
            raise ValueError(f"{self.chrom} {self.start} to {self.end} is not an interval")

    def __len__(self) -> int:
        return self.end - self.start

    def __str__(self) -> str:
        return f"{self.chrom}:{self.start + 1}-{self.end}"


class Assembly:
    """The contigs of a genome, in order.

    Attributes:
        sizes: The length of each contig, in bases.
        names: The contigs' names.
        offsets: The global coordinate of each contig's first base.
        length: The end of the global coordinates, including all padding.
        alias_groups: The user's aliases. The names in a group denote one contig.
        skips_unknown_contigs: Whether a file may have most of its records on other contigs.
    """

    def __init__(
        self,
        sizes: Mapping[str, int],
        alias_groups: Sequence[Sequence[str]] = (),
        skips_unknown_contigs: bool = False,
    ) -> None:
        self.alias_groups = alias_groups
        self.skips_unknown_contigs = skips_unknown_contigs
        self.sizes = dict(sizes)
        self.names = list(sizes)
        self.offsets: dict[str, int] = {}
        self.length = CONTIG_PADDING
        for name, size in sizes.items():
            self.offsets[name] = self.length
            self.length += size + CONTIG_PADDING

        self._contig_starts = list(self.offsets.values())
        contig_ends = [offset + sizes[name] for name, offset in self.offsets.items()]
        self._genome_intervals = IntervalSet.from_arrays(self._contig_starts, contig_ends)

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for assemblies with the same global coordinates."""
        return hashlib.sha256(repr((CONTIG_PADDING, self.sizes)).encode()).hexdigest()

    @cached_property
    def input_cache_key(self) -> str:
        """A hash that is equal for assemblies on which every input file is read identically."""
        settings = (self.fingerprint, self.alias_groups, self.skips_unknown_contigs)
        return hashlib.sha256(repr(settings).encode()).hexdigest()

    @cached_property
    def _name_resolver(self) -> ContigNameResolver:
        return ContigNameResolver(self.names, self.assembly_name, self.alias_groups)

    @cached_property
    def assembly_name(self) -> str | None:
        """The name of the matching reference assembly, such as "hg38", or None."""
        return detect_assembly_name(self.sizes)

    @property
    def base_count(self) -> int:
        """The total length of the contigs, without padding."""
        return sum(self.sizes.values())

    def resolve_contig_name(self, chrom: str) -> str | None:
        """Return this assembly's name for `chrom`, or None: `1` matches `chr1`, `MT` `chrM`."""
        if chrom in self.sizes:
            return chrom
        return self._name_resolver.resolve(chrom)

    def require_matching_names(
        self, counts: Mapping[str, int], source: str, unit: str, has_matching_lengths: bool = False
    ) -> None:
        """Raise InputError if much of a file is lost to contig names that this assembly lacks.

        The loss is accepted if the genome is evidently a subset of the file's: the lost records
        are on whole chromosomes, and the file has records on nearly all of the genome.

        Args:
            counts: The number of records on each contig, by the file's name for it.
            source: The file's path.
            unit: What the records are, in the plural, such as "peaks".
            has_matching_lengths: Whether the file's header has confirmed its contigs' lengths. The
                lost records may then be on contigs of any name.
        """
        names = {name: self.resolve_contig_name(name) for name, count in counts.items() if count}
        unknown_names = [name for name, resolved_name in names.items() if not resolved_name]
        if not unknown_names:
            return
        unknown_names.sort(key=counts.__getitem__, reverse=True)
        matched_names = {name for name in names.values() if name}
        if not matched_names:
            raise self.build_no_common_contigs_error(unknown_names, source)

        matched_base_count = sum(self.sizes[name] for name in matched_names)
        is_genome_covered = matched_base_count >= (1 - MAX_UNKNOWN_FRACTION) * self.base_count
        suspect_count = 0
        for name in unknown_names:
            is_mitochondrion = normalize_contig_name(name.removeprefix("another-")) == "m"
            is_omitted = is_genome_covered and (has_matching_lengths or is_chromosome_name(name))
            if not (is_mitochondrion or is_omitted):
                suspect_count += counts[name]
        total_count = sum(counts.values())
        max_count = max(MAX_UNKNOWN_FRACTION * total_count, MAX_IGNORED_UNKNOWN_COUNT)
        if suspect_count <= max_count or self.skips_unknown_contigs:
            return
        unknown_count = sum(counts[name] for name in unknown_names)
        unmatched_names = [name for name in self.names if name not in matched_names]
        reason = (
            f"{unknown_count:,} of {total_count:,} {unit} are on chromosomes that the genome "
            f"lacks (the file has {format_list(unknown_names, 4)}; the genome has "
            f"{format_list(unmatched_names or self.names, 4)})"
        )
        hint = f"{CONTIG_NAME_HINT} To omit these {unit}, set chromosomes.skip_unknown to true."
        raise InputError(source, reason, hint)

    def match_contigs(self, sizes: Mapping[str, int], source: str) -> dict[str, str]:
        """Map this assembly's name to a file's name for each contig that both have.

        A mitochondrion of a different length is omitted, unless it is the only common contig.

        Args:
            sizes: The length of each contig in the file.
            source: The file's path, for errors.

        Raises:
            InputError: If no contig is common to both, or a common contig differs in length.
        """
        source_names = {}
        for source_name in sizes:
            name = self.resolve_contig_name(source_name)
            if name:
                source_names[name] = source_name
        # An exact match takes precedence over an alias.
        source_names |= {name: name for name in sizes if name in self.sizes}
        if not source_names:
            raise self.build_no_common_contigs_error(list(sizes), source)

        mismatched_mitochondrion = self.find_mismatched_mitochondrion(sizes)
        compatible_names = {
            name: source_name
            for name, source_name in source_names.items()
            if source_name != mismatched_mitochondrion
        }
        if compatible_names:
            source_names = compatible_names

        for name, source_name in source_names.items():
            if sizes[source_name] != self.sizes[name]:
                raise self._build_size_mismatch_error(name, source_name, sizes, source)
        return source_names

    def find_mismatched_mitochondrion(self, sizes: Mapping[str, int]) -> str | None:
        """Return the mitochondrion's name in `sizes` if its length differs from this assembly's.

        This is the only difference between hg19 and GRCh37.
        """
        mitochondrion = self.resolve_contig_name("chrM")
        if not mitochondrion:
            return None
        for name, size in sizes.items():
            is_mitochondrion = self.resolve_contig_name(name) == mitochondrion
            if is_mitochondrion and size != self.sizes[mitochondrion]:
                return name
        return None

    def get_compatible_contig_names(self, sizes: Mapping[str, int], source: str) -> list[str]:
        """Validate a file's `sizes` as `match_contigs` does, and return its contig names.

        A mismatched mitochondrion is renamed, so that it does not resolve in this assembly.
        """
        self.match_contigs(sizes, source)
        mismatched_name = self.find_mismatched_mitochondrion(sizes)
        return [f"another-{name}" if name == mismatched_name else name for name in sizes]

    def build_out_of_bounds_error(self, chrom: str, end: int, source: str) -> InputError:
        """Build the error for an interval in `source` whose `end` is past the end of `chrom`."""
        reason = f"the interval reaches base {end:,}, but {chrom} has only {self.sizes[chrom]:,}"
        if self.assembly_name:
            reason += f" in {self.assembly_name}"
        reason += ", so the file is for another assembly"
        candidates = find_assemblies_with_position(chrom, end, self.assembly_name)
        if candidates:
            reason += f", perhaps {' or '.join(candidates)}"
        hint = "Use a file for the genome's assembly, or lift this file over."
        return InputError(source, reason, hint)

    def build_no_common_contigs_error(self, chroms: list[str], source: str) -> InputError:
        """Build the error for a file `source` none of whose `chroms` is in this assembly."""
        hint = CONTIG_NAME_HINT
        if any(self.resolve_contig_name(chrom.rpartition("_")[2]) for chrom in chroms):
            hint = f"The names have a genome's prefix, as in a reference of two species. {hint}"
        return InputError(
            source,
            f"no chromosome name in common with the genome (the file has {format_list(chroms, 4)}; "
            f"the genome has {format_list(self.names, 4)})",
            hint,
        )

    def parse_region(self, text: str, source: str) -> Interval:
        """Parse `chr1` or `chr1:101-200`, which is 1-based and inclusive.

        Raises:
            InputError: If `text` is not a region of this assembly. The error names `source`.
        """
        # A contig's name may contain a colon, so the whole text is tried first.
        chrom = self.resolve_contig_name(text)
        if chrom:
            return Interval(chrom, 0, self.sizes[chrom])

        name, _, range_text = text.rpartition(":")
        chrom = self.resolve_contig_name(name)
        if not chrom:
            unknown_name = name or text
            reason = f"the genome has no chromosome {unknown_name!r}"
            raise InputError(source, reason, build_suggestion_hint(unknown_name, self.names))

        match = re.fullmatch(r"(\d{1,12})-(\d{1,12})", range_text.replace(",", ""))
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= self.sizes[chrom]:
            raise InputError(
                source,
                f"{text!r} is not a region of {chrom}",
                f"Write {chrom}:START-END, with 1 <= START <= END <= {self.sizes[chrom]}.",
            )
        return Interval(chrom, int(match[1]) - 1, int(match[2]))

    def parse_regions(self, regions: list[str], source: str) -> IntervalSet:
        """Parse `regions` with `parse_region`, and return their union in global coordinates."""
        ranges = [self.to_global_coordinates(self.parse_region(text, source)) for text in regions]
        return IntervalSet.from_ranges(*ranges)

    def format_regions(self, intervals: IntervalSet) -> list[str]:
        """Format `intervals`, in global coordinates, as the text that `parse_regions` accepts."""
        return [
            interval.chrom if len(interval) == self.sizes[interval.chrom] else str(interval)
            for interval in self.to_intervals(intervals)
        ]

    def to_global_coordinates(self, interval: Interval) -> tuple[int, int]:
        """Return the start and end of `interval` in global coordinates."""
        offset = self.offsets[interval.chrom]
        return offset + interval.start, offset + interval.end

    def to_intervals(self, interval_set: IntervalSet) -> list[Interval]:
        """Convert `interval_set` from global to contig coordinates, omitting the padding."""
        intervals: list[Interval] = []
        for start, end in interval_set:
            intervals.extend(self.iter_intervals(start, end))
        return intervals

    def get_genome_intervals(self) -> IntervalSet:
        """Return one interval for each contig, in global coordinates."""
        return self._genome_intervals

    def iter_intervals(self, start: int, end: int) -> Iterator[Interval]:
        """Yield the intersection of each contig with the global range [`start`, `end`)."""
        start_index = max(bisect_right(self._contig_starts, start) - 1, 0)
        end_index = bisect_right(self._contig_starts, end)
        for name in self.names[start_index:end_index]:
            offset = self.offsets[name]
            local_start = max(start - offset, 0)
            local_end = min(end - offset, self.sizes[name])
            if local_start < local_end:
                yield Interval(name, local_start, local_end)

    def locate_contigs(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index and the offset of the contig of each of the global `positions`."""
        contig_starts = np.array(self._contig_starts)
        contig_indices = contig_starts.searchsorted(positions, "right") - 1
        return contig_indices, contig_starts[contig_indices]

    def remap_from(self, intervals: IntervalSet, source_assembly: Assembly) -> IntervalSet:
        """Convert `intervals` from the global coordinates of `source_assembly` to this one's.

        Contigs are matched by name, and intervals on contigs that this assembly lacks are dropped.
        """
        if source_assembly.fingerprint == self.fingerprint:
            return intervals
        ranges = []
        for interval in source_assembly.to_intervals(intervals):
            chrom = self.resolve_contig_name(interval.chrom)
            if chrom:
                ranges.append(self.to_global_coordinates(replace(interval, chrom=chrom)))
        return IntervalSet.from_ranges(*ranges)

    def _build_size_mismatch_error(
        self, name: str, source_name: str, source_sizes: Mapping[str, int], source: str
    ) -> InputError:
        source_suffix = _format_assembly_suffix(detect_assembly_name(source_sizes))
        genome_suffix = _format_assembly_suffix(self.assembly_name)
        return InputError(
            source,
            f"{source_name} has {source_sizes[source_name]:,} bases in this file{source_suffix} "
            f"but {self.sizes[name]:,} in the genome{genome_suffix}, so the file and the genome "
            "are for different assemblies",
            "Use input files that are all for the same assembly.",
        )


def _format_assembly_suffix(assembly_name: str | None) -> str:
    return f" (as in {assembly_name})" if assembly_name else ""
