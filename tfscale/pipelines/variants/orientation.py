"""Compares listed variants with the genome: orients each one, and rejects an unusable list."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from tfscale.errors import InputError
from tfscale.formats.variant_layouts import ListedVariant
from tfscale.genome.assembly import Assembly
from tfscale.genome.sequence import NormalizedVariant, decode_sequence
from tfscale.store.tracks import StoredTrack, TrackReader

MAX_CACHED_CHUNKS = 1024
MAX_ALLELE_LENGTH = 50
# An indel in a repeat is left-aligned by at most this many bases.
MAX_REPEAT_LENGTH = 200

# Values of the table's `status` column.
STATUS_SCORED = "scored"
STATUS_REF_MISMATCH = "REF is not the genome's"
STATUS_AMBIGUOUS_INDEL = "either allele of the indel may be the genome's"
STATUS_UNANCHORED_INDEL = "the indel has no anchor base"
STATUS_NO_POSITION = "the row has no position"
STATUS_UNKNOWN_CONTIG = "the genome lacks the chromosome"
STATUS_OUT_OF_BOUNDS = "outside the chromosome"
STATUS_INVALID_BASES = "an allele is not of A, C, G and T"
STATUS_TOO_LONG = f"it changes over {MAX_ALLELE_LENGTH} bases"

# Values of the table's `orientation` column. The first two may be followed by a suffix.
AS_GIVEN = "as given"
SWAPPED = "swapped"
PALINDROMIC_SUFFIX = ", palindromic"
AMBIGUOUS_SUFFIX = ", both alleles match"

# At a wrong position, one of an SNV's two alleles matches by chance in half of the variants.
MAX_MISMATCH_FRACTION = 0.25
MAX_IGNORED_MISMATCH_COUNT = 2
# The positions are off by one if this fraction of the SNVs matches at an offset, and the number of
# matches exceeds that at offset 0 by the minimum gain.
POSITION_OFFSETS = (-1, 0, 1)
MIN_OFFSET_MATCH_FRACTION = 0.9
MIN_OFFSET_GAIN = 2
MIN_OFFSET_GAIN_WITHOUT_MISMATCH = 5
# A column holds the genome's allele if it does so in this fraction of at least this many SNVs.
MIN_CONSISTENT_FRACTION = 0.99
MIN_CONSISTENT_COUNT = 20

# The codes of PLINK, REGENIE and GWAS-SSF for a genome with 22 autosomes. They disagree on 25.
HUMAN_CHROMOSOME_CODES = {"23": "X", "24": "Y", "26": "MT", "XY": "X", "PAR1": "X", "PAR2": "X"}
_BASES_PATTERN = re.compile("[ACGT]+")
_COMPLEMENT_TABLE = str.maketrans("ACGT", "TGCA")


class ValidatedAllele(NamedTuple):
    """One alternative allele of a list of variants.

    Attributes:
        allele: The file's fields. If the allele can be scored, `ref` is the genome's allele.
        status: STATUS_SCORED, or the reason why the allele cannot be scored.
        orientation: How `ref` and `alt` relate to the file's, if the allele can be scored.
        variant: The change in global coordinates, if the allele can be scored.
    """

    allele: ListedVariant
    status: str
    orientation: str = ""
    variant: NormalizedVariant | None = None


class SnvEvidence(NamedTuple):
    """What a file's SNVs show about the order of its alleles, which orients ambiguous indels.

    Attributes:
        trusts_declarations: Whether the declared reference allele is nearly always the genome's.
        orientation: The one orientation of nearly all SNVs, if it differs from a declaration or
            none is made.
    """

    trusts_declarations: bool = True
    orientation: str | None = None


class AlleleValidator:
    """Orients the alleles of one file to the genome, and counts the outcomes.

    Attributes:
        status_counts: The number of alleles with each status.
        orientation_counts: The number of scorable alleles with each orientation.
        ambiguous_indel_count: The number of indels whose outcome depends on the SnvEvidence.
    """

    def __init__(
        self, assembly: Assembly, sequence_track: StoredTrack, evidence: SnvEvidence
    ) -> None:
        self.status_counts = Counter[str]()
        self.orientation_counts = Counter[str]()
        self.ambiguous_indel_count = 0
        self._assembly = assembly
        self._evidence = evidence
        self._reader = sequence_track.create_reader()
        self._load_chunk = lru_cache(MAX_CACHED_CHUNKS)(TrackReader.read_chunk)
        self._contig_counts = Counter[str]()
        self._compared_count = 0
        self._snv_count = 0
        self._contradicted_count = 0
        self._has_undeclared_reference = False
        self._snv_counts_by_orientation = Counter[str]()
        self._snv_counts_by_matching_offset = Counter[int]()
        self._contig_names_by_code: dict[str, str] = {}
        if assembly.resolve_contig_name("22") and not assembly.resolve_contig_name("23"):
            self._contig_names_by_code = HUMAN_CHROMOSOME_CODES

    def validate_allele(self, allele: ListedVariant) -> ValidatedAllele:
        """Return `allele` with its status and orientation, and count them."""
        validated_allele = self._validate_allele(allele)
        self.status_counts[validated_allele.status] += 1
        if validated_allele.orientation:
            self.orientation_counts[validated_allele.orientation] += 1
        return validated_allele

    def get_snv_evidence(self) -> SnvEvidence:
        """Return what the SNVs so far show."""
        counts = self._snv_counts_by_orientation
        min_count = MIN_CONSISTENT_FRACTION * counts.total()
        trusts_declarations = counts.total() - self._contradicted_count >= min_count
        if trusts_declarations and not self._has_undeclared_reference:
            return SnvEvidence()
        for orientation, count in counts.items():
            if count >= max(min_count, MIN_CONSISTENT_COUNT):
                return SnvEvidence(trusts_declarations, orientation)
        return SnvEvidence(trusts_declarations)

    def require_matching_genome(self, path: str, layout_description: str) -> None:
        """Raise InputError if the alleles so far show that `path` does not fit the genome."""
        self._assembly.require_matching_names(self._contig_counts, path, "alleles")
        counts = self.status_counts
        mismatch_count = counts[STATUS_REF_MISMATCH] + counts[STATUS_OUT_OF_BOUNDS]
        reason = (
            f"{mismatch_count:,} of {self._compared_count:,} variants match the genome with "
            f"neither allele, when the file is read as {layout_description}"
        )
        match_counts = self._snv_counts_by_matching_offset
        min_gain = MIN_OFFSET_GAIN if mismatch_count else MIN_OFFSET_GAIN_WITHOUT_MISMATCH
        min_count = max(MIN_OFFSET_MATCH_FRACTION * self._snv_count, match_counts[0] + min_gain)
        for offset, count in match_counts.items():
            if count >= min_count:
                direction = "later" if offset > 0 else "earlier"
                reason += f". {count:,} of {self._snv_count:,} SNVs match one base {direction}"
                hint = (
                    f"The positions are off by one: add {offset} to each, or give --variant-format."
                )
                raise InputError(path, reason, hint)

        max_mismatch_count = MAX_MISMATCH_FRACTION * self._compared_count
        if mismatch_count > max(max_mismatch_count, MAX_IGNORED_MISMATCH_COUNT):
            reason += (
                ". The file is for another assembly or has alleles of both strands, so even the "
                "variants that match may do so by chance"
            )
            hint = "Use the variants' own genome, or convert them to this one's forward strand."
            raise InputError(path, reason, hint)

    def _validate_allele(self, allele: ListedVariant) -> ValidatedAllele:
        if allele.pos is None:
            return ValidatedAllele(allele, STATUS_NO_POSITION)
        contig_name = self._contig_names_by_code.get(allele.chrom, allele.chrom)
        self._contig_counts[contig_name] += 1
        chrom = self._assembly.resolve_contig_name(contig_name)
        if not chrom:
            return ValidatedAllele(allele, STATUS_UNKNOWN_CONTIG)

        ref = allele.ref.upper()
        alt = allele.alt.upper()
        # Tools agree on the position of a deletion without an anchor, but not of an insertion.
        is_deletion = alt == "-" and allele.reference_allele == allele.ref != "-"
        if "-" in (ref, alt) and not is_deletion:
            return ValidatedAllele(allele, STATUS_UNANCHORED_INDEL)
        if not (_BASES_PATTERN.fullmatch(ref) and (is_deletion or _BASES_PATTERN.fullmatch(alt))):
            return ValidatedAllele(allele, STATUS_INVALID_BASES)
        if is_deletion:
            alt = ""

        self._compared_count += 1
        if not 1 <= allele.pos <= self._assembly.sizes[chrom]:
            return ValidatedAllele(allele, STATUS_OUT_OF_BOUNDS)
        start = self._assembly.offsets[chrom] + allele.pos - 1
        orientation = self._orient_alleles(allele, start, ref, alt)
        if orientation in (STATUS_REF_MISMATCH, STATUS_AMBIGUOUS_INDEL):
            is_past_end = allele.pos + len(ref) - 1 > self._assembly.sizes[chrom]
            return ValidatedAllele(allele, STATUS_OUT_OF_BOUNDS if is_past_end else orientation)

        oriented_allele = allele
        if orientation.startswith(SWAPPED):
            oriented_allele = allele._replace(ref=allele.alt, alt=allele.ref)
            ref, alt = alt, ref
        variant = self._normalize_variant(start, allele.pos, ref, alt)
        if max(variant.deleted_length, len(variant.inserted_bases)) > MAX_ALLELE_LENGTH:
            return ValidatedAllele(allele, STATUS_TOO_LONG)
        return ValidatedAllele(oriented_allele, STATUS_SCORED, orientation, variant)

    def _orient_alleles(self, allele: ListedVariant, start: int, ref: str, alt: str) -> str:
        """Return the orientation of `ref` and `alt` at the global `start`, or else a status."""
        # With one more base on each side. The padding around a contig is N.
        context = self._read_bases(start - 1, start + max(len(ref), len(alt)) + 1)
        matches_ref = context.startswith(ref, 1)
        matches_alt = bool(alt) and alt != ref and context.startswith(alt, 1)
        is_snv = len(ref) == len(alt) == 1
        if is_snv:
            self._snv_count += 1
            reference_bases = allele.reference_allele.upper() or ref + alt
            for offset in POSITION_OFFSETS:
                if context[1 + offset] in reference_bases:
                    self._snv_counts_by_matching_offset[offset] += 1

        if matches_ref and matches_alt:
            return self._orient_ambiguous_indel(allele)
        if not (matches_ref or matches_alt):
            return STATUS_REF_MISMATCH
        if matches_alt and len(alt) < len(ref) and allele.reference_allele == allele.ref:
            # An anchor base alone overrules a declared REF only in a file that also swaps SNVs.
            self.ambiguous_indel_count += 1
            if self._evidence.trusts_declarations:
                return STATUS_REF_MISMATCH

        orientation = AS_GIVEN if matches_ref else SWAPPED
        is_declared = allele.reference_allele == (allele.ref if matches_ref else allele.alt)
        if is_snv:
            self._snv_counts_by_orientation[orientation] += 1
            if not allele.reference_allele:
                self._has_undeclared_reference = True
            elif not is_declared:
                self._contradicted_count += 1
        if not is_declared and ref == alt[::-1].translate(_COMPLEMENT_TABLE):
            return orientation + PALINDROMIC_SUFFIX
        return orientation

    def _orient_ambiguous_indel(self, allele: ListedVariant) -> str:
        """Orient an indel such as AT/A on the genome's AT: a deletion, or else an insertion."""
        self.ambiguous_indel_count += 1
        orientation = self._evidence.orientation
        if allele.reference_allele:
            declared_orientation = AS_GIVEN if allele.reference_allele == allele.ref else SWAPPED
            if self._evidence.trusts_declarations:
                return declared_orientation
            orientation = orientation or declared_orientation
        return orientation + AMBIGUOUS_SUFFIX if orientation else STATUS_AMBIGUOUS_INDEL

    def _normalize_variant(self, start: int, pos: int, ref: str, alt: str) -> NormalizedVariant:
        if len(ref) == len(alt):
            return NormalizedVariant.from_alleles(start, ref, alt)
        # With the preceding bases, an indel in a repeat is left-aligned however it was written.
        prefix_length = min(pos - 1, MAX_REPEAT_LENGTH)
        prefix = self._read_bases(start - prefix_length, start)
        return NormalizedVariant.from_alleles(start - prefix_length, prefix + ref, prefix + alt)

    def _read_bases(self, start: int, end: int) -> str:
        if start == end:
            return ""
        return decode_sequence(self._reader.read(start, end, self._load_chunk)).decode()
