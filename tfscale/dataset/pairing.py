"""Joins mates into fragments, filters them, and removes duplicates.

A table of alignments has the columns of `formats.bam_decoder`, and `barcode_matches`. A *template*
is a pair or a single read. A table of *fragments* has the templates that pass the filters, with
the columns `positions`, `lengths`, `strands`, `barcode_hashes` and `barcode_matches`.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tfscale.genome.read_table import (
    FLAG_DUPLICATE,
    FLAG_FAILED_QC,
    FLAG_FIRST_MATE,
    FLAG_MATE_REVERSE,
    FLAG_MATE_UNMAPPED,
    FLAG_PAIRED,
    FLAG_PROPER_PAIR,
    FLAG_REVERSE,
    FLAG_SECOND_MATE,
    FLAG_SECONDARY,
    FLAG_SUPPLEMENTARY,
    FLAG_UNMAPPED,
    HASH_MULTIPLIER,
    ReadTable,
)
from tfscale.genome.reads import (
    BOTH_STRANDS,
    MINUS_STRAND,
    PLUS_STRAND,
    CategoricalColumn,
    DropReason,
    ReadBatch,
    apply_filters,
    subtract_skips,
)

# A fragment's position is `contig_id << CONTIG_SHIFT | start`.
CONTIG_SHIFT = 32
# The columns that a template takes from one of its alignments.
_SHARED_COLUMNS = ("contig_ids", "flags", "mapping_qualities", "barcode_hashes", "barcode_matches")


@dataclass(frozen=True)
class FragmentBuilder:
    """Converts alignments to fragments. The result does not depend on how a file is batched.

    Attributes:
        min_mapq: The minimum mapping quality of a single read, and of each mate of a pair.
        max_fragment_length: The maximum length in bases of a pair, excluding its skips.
        dropped_counts: The number of templates that each filter has removed so far.
    """

    min_mapq: int
    max_fragment_length: int
    dropped_counts: Counter[str] = field(default_factory=Counter)

    def convert_batch(self, alignments: ReadTable) -> tuple[ReadTable, ReadTable]:
        """Return the batch's fragments, and the paired alignments whose mates it lacks."""
        flags = alignments["flags"]
        is_primary = flags & (FLAG_SECONDARY | FLAG_SUPPLEMENTARY) == 0
        self.dropped_counts[DropReason.SECONDARY] += int(np.count_nonzero(~is_primary))
        is_paired = flags & FLAG_PAIRED > 0
        single_rows = np.flatnonzero(is_primary & ~is_paired)
        *mate_rows, unmatched_rows = _match_by_position(alignments, is_primary & is_paired)
        templates = [
            _build_single_reads(alignments, single_rows),
            _join_mates(alignments, *mate_rows),
        ]
        return self._filter_templates(templates), alignments.select_rows(unmatched_rows)

    def convert_unmatched(self, alignments: ReadTable) -> ReadTable:
        """Return the fragments of the alignments that `convert_batch` returned.

        `alignments` must have all such alignments of the file for each name hash that it has.
        """
        *mate_rows, unmatched_rows = _match_by_position(alignments, np.ones(len(alignments), bool))
        *named_rows, orphan_rows = _match_by_name(alignments, unmatched_rows)
        templates = [
            _join_mates(alignments, *mate_rows),
            _join_mates(alignments, *named_rows),
            _extend_orphans(alignments, orphan_rows),
        ]
        return self._filter_templates(templates)

    def _filter_templates(self, tables: list[ReadTable]) -> ReadTable:
        """Return the fragments of the templates that pass every filter."""
        templates = ReadTable.concatenate(tables)
        flags = templates["flags"]
        is_pair = templates["strands"] == BOTH_STRANDS
        lengths = templates["ends"] - templates["starts"]
        covered_lengths = lengths
        if len(templates.skips):
            starts, ends, rows = subtract_skips(
                templates["starts"], templates["ends"], templates.skips
            )
            covered_lengths = np.bincount(rows, ends - starts, len(templates)).astype(np.int64)
        # A MAPQ of 255, which means "unavailable" or, from STAR, "unique", passes any threshold.
        filter_masks: dict[str, np.ndarray] = {
            DropReason.UNMAPPED: (flags & FLAG_UNMAPPED > 0)
            | (is_pair & (flags & FLAG_MATE_UNMAPPED > 0)),
            DropReason.FAILED_QC: flags & FLAG_FAILED_QC > 0,
            DropReason.MARKED_DUPLICATE: flags & FLAG_DUPLICATE > 0,
            DropReason.IMPROPER_PAIR: is_pair & (flags & FLAG_PROPER_PAIR == 0),
            DropReason.LOW_MAPQ: templates["mapping_qualities"] < self.min_mapq,
            DropReason.UNKNOWN_LENGTH: lengths <= 0,
            DropReason.TOO_LONG: is_pair & (covered_lengths > self.max_fragment_length),
        }
        is_retained = apply_filters(filter_masks, self.dropped_counts)

        columns = {
            "positions": templates["contig_ids"] << CONTIG_SHIFT | templates["starts"],
            "lengths": lengths.astype(np.uint32),
            "strands": templates["strands"],
            "barcode_hashes": templates["barcode_hashes"],
            "barcode_matches": templates["barcode_matches"],
        }
        return ReadTable(columns, templates.skips).select_rows(np.flatnonzero(is_retained))


def remove_duplicates(fragments: ReadTable) -> ReadTable:
    """Retain one of the pairs that have the same ends, skips and barcode, and all single reads."""
    identities = _hash_columns(
        fragments["positions"], fragments["lengths"], fragments["barcode_hashes"]
    )
    if len(fragments.skips):
        # Two mates may have the same skip.
        rows, skip_starts, skip_ends = np.unique(fragments.skips, axis=0).T
        np.add.at(identities, rows, _hash_columns(skip_starts, skip_ends))
    pair_rows = np.flatnonzero(fragments["strands"] == BOTH_STRANDS)
    pair_rows = pair_rows[identities[pair_rows].argsort()]
    identities = identities[pair_rows]
    is_retained = np.ones(len(fragments), bool)
    is_retained[pair_rows[1:][identities[1:] == identities[:-1]]] = False
    return fragments.select_rows(np.flatnonzero(is_retained))


def build_read_batch(fragments: ReadTable, contig_names: list[str]) -> ReadBatch:
    """Convert `fragments` to a batch, given the names of the contigs in the file's header."""
    starts = fragments["positions"] & (1 << CONTIG_SHIFT) - 1
    return ReadBatch(
        contigs=CategoricalColumn(contig_names, fragments["positions"] >> CONTIG_SHIFT),
        starts=starts,
        ends=starts + fragments["lengths"],
        strands=fragments["strands"],
        skips=fragments.skips,
    )


def _hash_columns(*columns: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each row of the integer `columns`."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes ^= column.astype(np.int64, copy=False).view(np.uint64)
        hashes *= HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _match_by_position(
    alignments: ReadTable, is_candidate: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Match the candidates that have the same name and that state each other's position.

    Returns:
        The rows of the earlier mates, those of the later mates, and the other candidates' rows.
    """
    from tfscale.formats import bam_decoder

    is_second = alignments["flags"] & FLAG_SECOND_MATE > 0
    # A copy has one array type, for which numba has compiled, whether or not it was stored.
    mate_rows = bam_decoder.match_keys(alignments["pair_keys"].copy(), is_second, is_candidate)
    first_rows = np.flatnonzero(mate_rows >= 0)
    second_rows = mate_rows[first_rows]
    is_unmatched = is_candidate.copy()
    is_unmatched[first_rows] = False
    is_unmatched[second_rows] = False
    return first_rows, second_rows, np.flatnonzero(is_unmatched)


def _match_by_name(
    alignments: ReadTable, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Match the `rows` that are the only two with their name, as `_match_by_position` does.

    These are mates whose PNEXT or TLEN was not updated when they were trimmed or shifted.
    """
    names = alignments["name_hashes"][rows]
    rows = rows[np.lexsort([alignments["flags"][rows], names])]
    _, group_starts, group_sizes = np.unique(np.sort(names), return_index=True, return_counts=True)
    first_rows = rows[group_starts[group_sizes == 2]]
    second_rows = rows[group_starts[group_sizes == 2] + 1]
    common_flags = alignments["flags"][first_rows] & alignments["flags"][second_rows]
    are_mates = common_flags & (FLAG_FIRST_MATE | FLAG_SECOND_MATE) == 0
    first_rows = first_rows[are_mates]
    second_rows = second_rows[are_mates]
    return first_rows, second_rows, np.setdiff1d(rows, np.r_[first_rows, second_rows])


def _build_single_reads(alignments: ReadTable, rows: np.ndarray) -> ReadTable:
    columns = {name: alignments[name][rows] for name in (*_SHARED_COLUMNS, "starts", "ends")}
    strands = np.where(columns["flags"] & FLAG_REVERSE, MINUS_STRAND, PLUS_STRAND)
    columns["strands"] = strands.astype(np.int8)
    return ReadTable(columns, alignments.select_skips(rows))


def _join_mates(
    alignments: ReadTable, first_rows: np.ndarray, second_rows: np.ndarray
) -> ReadTable:
    """Return the templates that extend from one mate's aligned 5' end to the other's."""
    is_swapped = alignments["flags"][first_rows] & FLAG_REVERSE > 0
    forward_rows = np.where(is_swapped, second_rows, first_rows)
    reverse_rows = np.where(is_swapped, first_rows, second_rows)
    names = (*_SHARED_COLUMNS, "starts", "ends")
    forward = {name: alignments[name].take(forward_rows) for name in names}
    reverse = {name: alignments[name].take(reverse_rows) for name in names}

    # The 3' end of an inward mate may run past the other mate's 5' end, into the adapter.
    is_inward = (forward["flags"] ^ reverse["flags"]) & FLAG_REVERSE > 0
    is_inward &= forward["starts"] < reverse["ends"]
    outer_starts = np.minimum(forward["starts"], reverse["starts"])
    outer_ends = np.maximum(forward["ends"], reverse["ends"])
    is_proper = forward["flags"] & reverse["flags"] & FLAG_PROPER_PAIR > 0
    is_proper &= forward["contig_ids"] == reverse["contig_ids"]
    flags = forward["flags"] | reverse["flags"]
    has_barcode = forward["barcode_hashes"] != 0
    columns = {
        "contig_ids": forward["contig_ids"],
        "starts": np.where(is_inward, forward["starts"], outer_starts),
        "ends": np.where(is_inward, reverse["ends"], outer_ends),
        "strands": np.full(len(flags), BOTH_STRANDS, np.int8),
        "flags": np.where(is_proper, flags, flags & ~FLAG_PROPER_PAIR),
        "mapping_qualities": np.minimum(forward["mapping_qualities"], reverse["mapping_qualities"]),
    }
    for name in ("barcode_hashes", "barcode_matches"):
        columns[name] = np.where(has_barcode, forward[name], reverse[name])
    skips = [alignments.select_skips(first_rows), alignments.select_skips(second_rows)]
    return ReadTable(columns, np.concatenate(skips))


def _extend_orphans(alignments: ReadTable, rows: np.ndarray) -> ReadTable:
    """Return the templates of paired alignments whose mates are not in the file."""
    orphans = alignments.select_rows(rows)
    flags = orphans["flags"]
    mate_starts = orphans["mate_starts"]
    template_lengths = orphans["template_lengths"]
    # PNEXT is the aligned 5' end of a forward mate, whereas TLEN may include soft-clipped bases.
    has_forward_mate = flags & (FLAG_REVERSE | FLAG_MATE_REVERSE) == FLAG_REVERSE
    has_forward_mate &= mate_starts < orphans["ends"]
    starts_at_mate = has_forward_mate | ((mate_starts < orphans["starts"]) & (template_lengths < 0))
    starts = np.where(starts_at_mate, mate_starts, orphans["starts"])
    is_on_one_contig = (orphans["contig_ids"] == orphans["mate_contig_ids"]) & (mate_starts >= 0)

    columns = {name: orphans[name] for name in _SHARED_COLUMNS}
    columns["flags"] = np.where(is_on_one_contig, flags, flags & ~FLAG_PROPER_PAIR)
    columns["starts"] = starts
    columns["ends"] = np.where(has_forward_mate, orphans["ends"], starts + np.abs(template_lengths))
    columns["strands"] = np.full(len(rows), BOTH_STRANDS, np.int8)
    return ReadTable(columns, orphans.skips)
