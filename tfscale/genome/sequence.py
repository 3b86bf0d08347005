"""DNA as arrays of uint8 base codes (0 is N; 1 to 4 are A, C, G and T), and variants of it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

N_CODE = 0
ALPHABET = b"NACGT"
COMPLEMENT = np.array([0, 4, 3, 2, 1], np.uint8)

# A table for bytes.translate. A byte that is not in ALPHABET, in either case, maps to N_CODE.
_CODE_BY_BYTE = bytes(max(ALPHABET.find(bytes([byte]).upper()), N_CODE) for byte in range(256))


def encode_sequence(bases: bytes) -> np.ndarray:
    """Convert ASCII `bases` to codes, ignoring soft-masking. IUPAC ambiguity codes become N."""
    return np.frombuffer(bases.translate(_CODE_BY_BYTE), np.uint8)


def decode_sequence(codes: np.ndarray) -> bytes:
    """Convert base `codes` to uppercase ASCII."""
    return np.frombuffer(ALPHABET, np.uint8)[codes].tobytes()


def append_reverse_complements(sequences: np.ndarray) -> np.ndarray:
    """Return the rows of `sequences` [row, position], followed by their reverse complements."""
    return np.concatenate([sequences, COMPLEMENT[sequences[:, ::-1]]])


class NormalizedVariant(NamedTuple):
    """The replacement of `deleted_length` bases at the 0-based `start` by `inserted_bases`."""

    start: int
    deleted_length: int
    inserted_bases: str

    @classmethod
    def from_alleles(cls, start: int, ref: str, alt: str) -> NormalizedVariant:
        """Trim the common suffix, then the common prefix, of `ref` (at `start`) and `alt`."""
        suffix_length = _get_common_prefix_length(ref[::-1], alt[::-1])
        if suffix_length:
            ref = ref[:-suffix_length]
            alt = alt[:-suffix_length]
        prefix_length = _get_common_prefix_length(ref, alt)
        return cls(
            start=start + prefix_length,
            deleted_length=len(ref) - prefix_length,
            inserted_bases=alt[prefix_length:],
        )

    @property
    def length_change(self) -> int:
        """The number of bases gained, which is negative for a deletion."""
        return len(self.inserted_bases) - self.deleted_length

    def apply_to_array(self, values: np.ndarray, array_start: int) -> np.ndarray:
        """Return a copy of a sequence or a signal with the variant applied.

        A signal shifts with its bases, and an added base copies the value of its left neighbor.

        Args:
            values: Base codes [position] if the dtype is uint8, or else a signal [..., position].
            array_start: The coordinate of the first position of `values`.
        """
        start = self.start - array_start
        end = start + self.deleted_length
        if values.dtype == np.uint8:
            inserted_values = encode_sequence(self.inserted_bases.encode())
        else:
            source_indices = np.minimum(start + np.arange(len(self.inserted_bases)), end - 1)
            inserted_values = values[..., source_indices]
        return np.concatenate([values[..., :start], inserted_values, values[..., end:]], axis=-1)


def _get_common_prefix_length(ref: str, alt: str) -> int:
    for index, (ref_base, alt_base) in enumerate(zip(ref, alt, strict=False)):
        if ref_base != alt_base:
            return index
    return min(len(ref), len(alt))
