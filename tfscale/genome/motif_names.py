"""Parses gene symbols from the names of motifs, and finds the motifs of a TF."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from tfscale.errors import InputError, format_list
from tfscale.genome.motif import MAX_MOTIF_WIDTH, Motif
from tfscale.genome.tf_aliases import (
    HOCOMOCO_MNEMONIC_RULES,
    SYMBOL_BY_HOCOMOCO_MNEMONIC,
    SYMBOL_BY_HOMER_NAME,
    SYNONYMS_BY_SYMBOL,
    TF_ONLY_SYNONYMS,
)

_SYMBOL_BY_SYNONYM = {
    synonym: symbol for symbol, synonyms in SYNONYMS_BY_SYMBOL.items() for synonym in synonyms
}
_GREEK_TO_LATIN = str.maketrans("\u03b1\u03b2\u03b3\u03b4\u03b5\u03ba", "abgdek")

# The start of HOCOMOCO's species or version suffix.
_HOCOMOCO_SUFFIX_PATTERN = re.compile(r"_human\b|_mouse\b|\.h\d\d", re.IGNORECASE)
# An optional consensus, the name, its family, and a qualifier: GATA3(Zf),DR4/experiment/Homer.
_HOMER_NAME_PATTERN = re.compile(
    r"(?:[ACGTRYSWKMBDHVN]{6,}_)?([^(/]+)(?:\(.*?\))?(,[^/]*)?/.*Homer"
)
# A motif that CIS-BP infers from a similar protein: (CTCF)_(Mus_musculus)_(DBD_1.00).
_CISBP_NAME_PATTERN = re.compile(r"\((.+?)\)_\(.*")
_JASPAR_VARIANT_PATTERN = re.compile(r"\(var\.\d+\)$|_var\.\d+$")
_JASPAR_IDENTIFIER_PATTERN = re.compile(r"[._]?(?:MA|UN|PB|PH)\d{4}\.\d+[._]?")
# The identifiers of CIS-BP, TRANSFAC, MEME and STREME.
_IDENTIFIER_PATTERN = re.compile(r"M?\d+(_[\d.]+)?|[A-Z]\$.*|(MEME|STREME|DREME)-\d+|\d+-[A-Z]+")

# Myc is a tag only with a copy number, because it is also a TF.
_TAG_PATTERN = (
    r"(?:(?:\d+x?)?(?:e?GFP|e?YFP|mCherry|FLAG|HA|V5|Halo|TAP|biotin|m?AID|dTAG)|\d+x?Myc)"
)
_TF_AFFIX_PATTERN = re.compile(
    rf"^(?:{_TAG_PATTERN}[-_. ])+"
    rf"|(?:[-_. ]+(?:{_TAG_PATTERN}|human|mouse|\(?ENC[A-Z]{{2}}\d{{3}}[A-Z]{{3}}\)?))+$",
    re.IGNORECASE,
)


class MotifMatchType(IntEnum):
    """How a motif's name matches a TF's, in order of precedence."""

    NAME = 0
    GENE_SYMBOL = 1
    SYNONYM = 2
    DIMER = 3


_MATCH_DESCRIPTIONS = {
    MotifMatchType.GENE_SYMBOL: "by the gene symbol",
    MotifMatchType.SYNONYM: "by a synonym of",
    MotifMatchType.DIMER: "as a subunit of",
}


class MotifNameMatch(NamedTuple):
    """A motif whose name matches a TF's."""

    motif: Motif
    match_type: MotifMatchType


class _ParsedMotifName(NamedTuple):
    """The genes in a motif's name.

    Attributes:
        gene_names: A name for each subunit, which may be a synonym.
        is_secondary: Whether the name marks a variant, or a motif inferred from another protein.
    """

    gene_names: tuple[str, ...]
    is_secondary: bool = False


@cache
def get_gene_symbols(motif_name: str) -> tuple[str, ...]:
    """Return the gene symbol of each TF that a motif's name denotes.

    `COE1_HUMAN.H11MO.0.A` gives EBF1, and `MA0099.4 FOS::JUN` gives FOS and JUN. A name that is not
    a known alias keeps its spelling, and an identifier alone, such as `MA0139.1`, gives no symbol.
    """
    return tuple(
        name if _normalize_name(name) in TF_ONLY_SYNONYMS else _resolve_synonym(name)
        for name in _parse_motif_name(motif_name).gene_names
    )


def match_motif_name(motif_name: str, tf: str) -> MotifMatchType | None:
    """Return how `motif_name` matches `tf`, or None if it is another TF's motif."""
    if tf.casefold() in _list_exact_names(motif_name):
        return MotifMatchType.NAME
    tf_names = _parse_tf_name(tf)
    gene_names = _parse_motif_name(motif_name).gene_names
    if not tf_names or not gene_names:
        return None
    if _normalize_names(tf_names) == _normalize_names(gene_names):
        return MotifMatchType.GENE_SYMBOL
    tf_symbols = _normalize_names(tuple(map(_resolve_synonym, tf_names)))
    motif_symbols = _normalize_names(get_gene_symbols(motif_name))
    if tf_symbols == motif_symbols:
        return MotifMatchType.SYNONYM
    if tf_symbols < motif_symbols:
        return MotifMatchType.DIMER
    return None


def find_motifs_by_name(motifs: Sequence[Motif], tf: str) -> list[MotifNameMatch]:
    """Return the motifs that match `tf`, by precedence and then in their original order."""
    matches = []
    for motif in motifs:
        match_type = match_motif_name(motif.name, tf)
        if match_type is not None:
            matches.append(MotifNameMatch(motif, match_type))
    return sorted(matches, key=_get_precedence)


def describe_matches(matches: Sequence[MotifNameMatch]) -> str:
    """Name the first of `matches`, which is the motif that is used, and list the others."""
    selected_match, *other_matches = matches
    description = selected_match.motif.name
    symbols = "::".join(get_gene_symbols(description))
    if selected_match.match_type != MotifMatchType.NAME:
        description += f" (matched {_MATCH_DESCRIPTIONS[selected_match.match_type]} {symbols})"
    elif symbols.casefold() not in description.casefold():
        description += f" (the gene {symbols})"
    if other_matches:
        other_names = format_list(match.motif.name for match in other_matches)
        description += f" is used; motifs.names can select another match: {other_names}"
    return description


def find_motif(motifs: Sequence[Motif], name: str, source: str) -> Motif | None:
    """Return the first of `find_motifs_by_name`, or None if no motif matches `name`.

    Raises:
        InputError: The motif is wider than MAX_MOTIF_WIDTH. The error's source is `source`.
    """
    matches = find_motifs_by_name(motifs, name)
    if not matches:
        return None
    motif = matches[0].motif
    if motif.width > MAX_MOTIF_WIDTH:
        reason = f"{motif.name} has {motif.width} positions, and the limit is {MAX_MOTIF_WIDTH}"
        raise InputError(source, reason, "Select another motif under motifs.names.")
    return motif


def _get_precedence(match: MotifNameMatch) -> tuple[MotifMatchType, bool]:
    if match.match_type == MotifMatchType.NAME:
        return match.match_type, False
    return match.match_type, _parse_motif_name(match.motif.name).is_secondary


@cache
def _list_exact_names(motif_name: str) -> frozenset[str]:
    """Return the whole name, its words, and those without HOCOMOCO's suffix, in lower case."""
    full_name = motif_name.casefold()
    words = full_name.split()
    mnemonics = [_HOCOMOCO_SUFFIX_PATTERN.split(word)[0] for word in words]
    return frozenset([full_name, *words, *mnemonics])


@cache
def _parse_tf_name(tf: str) -> tuple[str, ...]:
    """Return the subunits of `tf`, without tags and ENCODE's suffixes."""
    return _split_subunits(_TF_AFFIX_PATTERN.sub("", tf))


@cache
def _parse_motif_name(motif_name: str) -> _ParsedMotifName:
    # HOMER's best guess for a de novo motif does not identify its TF.
    if "BestGuess:" in motif_name:
        return _ParsedMotifName(())
    words = motif_name.replace(" (var.", "(var.").split()
    for word in words:
        parsed_name = _parse_database_name(word)
        if parsed_name:
            return parsed_name
    words = [_JASPAR_IDENTIFIER_PATTERN.sub("", word) for word in words]
    names = [word for word in words if word and not _IDENTIFIER_PATTERN.fullmatch(word)]
    if not names:
        return _ParsedMotifName(())
    # Two words are an identifier and a name. More are a name and a description.
    name = names[-1] if len(words) == 2 else names[0]
    name, variant_count = _JASPAR_VARIANT_PATTERN.subn("", name)
    return _ParsedMotifName(_split_subunits(name), is_secondary=variant_count > 0)


def _parse_database_name(word: str) -> _ParsedMotifName | None:
    """Parse a name in HOMER's, CIS-BP's or HOCOMOCO's syntax, or return None for another."""
    homer_match = _HOMER_NAME_PATTERN.fullmatch(word)
    if homer_match:
        name, qualifier = homer_match.groups()
        name = SYMBOL_BY_HOMER_NAME.get(_normalize_name(name), name)
        return _ParsedMotifName(_split_subunits(name), is_secondary=bool(qualifier))
    cisbp_match = _CISBP_NAME_PATTERN.fullmatch(word)
    if cisbp_match:
        return _ParsedMotifName((cisbp_match[1],), is_secondary=True)
    mnemonic, *suffixes = _HOCOMOCO_SUFFIX_PATTERN.split(word)
    if mnemonic and suffixes:
        return _ParsedMotifName((_resolve_mnemonic(mnemonic.upper()),))
    return None


def _split_subunits(name: str) -> tuple[str, ...]:
    return tuple(subunit for subunit in name.split(":") if _normalize_name(subunit))


def _resolve_mnemonic(mnemonic: str) -> str:
    if mnemonic in SYMBOL_BY_HOCOMOCO_MNEMONIC:
        return SYMBOL_BY_HOCOMOCO_MNEMONIC[mnemonic]
    for pattern, template in HOCOMOCO_MNEMONIC_RULES:
        match = re.fullmatch(pattern, mnemonic)
        if match:
            return match.expand(template)
    return mnemonic


def _resolve_synonym(name: str) -> str:
    return _SYMBOL_BY_SYNONYM.get(_normalize_name(name), name)


@cache
def _normalize_names(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(_normalize_name, names))


@cache
def _normalize_name(name: str) -> str:
    """Remove case and punctuation, and abbreviate a Greek letter: `C/EBP-beta` becomes `CEBPB`."""
    key = re.sub(r"[\W_]", "", name.casefold().translate(_GREEK_TO_LATIN))
    key = re.sub(r"(?<=.)(alpha|beta|gamma|delta|epsilon)$", lambda match: match[0][0], key)
    return key.upper()
