"""Recognizes single-cell barcodes, and the prefixes and suffixes that identify their samples."""

import re
from typing import NamedTuple

# One or more DNA sequences, or SHARE-seq's well numbers, such as R1.03,R2.41,R3.01,P1.05.
SEQUENCE_PATTERN = re.compile(r"[ACGTN]{8,}(?:[-_+.][ACGTN]{6,})*|R1\.\d+(?:[,._][RP]\d\.\d+)+")
# R replaces the hyphen with a period in column names.
GEM_WELL_PATTERN = re.compile(r"[-.](\d+)(?![^\W_])")
SAMPLE_SEPARATORS = "#_-.:|+ "
DEFAULT_GEM_WELL = "1"


class ParsedBarcode(NamedTuple):
    """The components of a barcode such as `pbmc#AAACGAAAGACTCGGA-1`.

    Attributes:
        sequence: The part that identifies a cell within one library.
        sample_name: The prefix or suffix that a program added when it merged samples, or "".
        gem_well: The number that Cell Ranger appends, which is 1 except after `aggr`.
    """

    sequence: str
    sample_name: str
    gem_well: str

    @property
    def library(self) -> tuple[str, str]:
        """The sample name and the GEM well. A sequence is unique only within one library."""
        return self.sample_name, self.gem_well


def has_barcode_sequence(text: str) -> bool:
    """Return whether `text` contains a DNA or SHARE-seq barcode."""
    return bool(SEQUENCE_PATTERN.search(text))


def parse_barcode(barcode: str) -> ParsedBarcode:
    """Split `barcode` into its components. Without a sequence, only ArchR's `#` is a separator."""
    match = SEQUENCE_PATTERN.search(barcode)
    if not match:
        sample_name, _, sequence = barcode.rpartition("#")
        return ParsedBarcode(sequence, sample_name, DEFAULT_GEM_WELL)
    prefix = barcode[: match.start()]
    suffix = barcode[match.end() :]
    gem_well = DEFAULT_GEM_WELL
    gem_well_match = GEM_WELL_PATTERN.match(suffix)
    if gem_well_match:
        gem_well = gem_well_match[1]
        suffix = suffix[gem_well_match.end() :]
    return ParsedBarcode(match[0], (prefix + suffix).strip(SAMPLE_SEPARATORS), gem_well)
