"""Matches the names that UCSC, Ensembl, RefSeq and other sources give to the same contig."""

import re
from collections.abc import Iterable, Sequence

ROMAN_NUMERALS = (
    *("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii"),
    *("xiii", "xiv", "xv", "xvi", "xvii", "xviii", "xix", "xx", "xxi", "xxii"),
)
HUMAN_CHROMOSOMES = (*map(str, range(1, 23)), "x", "y")
MOUSE_CHROMOSOMES = (*map(str, range(1, 20)), "x", "y")
# The versions of the chromosomes' RefSeq accessions. hg38 and mm39 have the next versions.
HG19_VERSIONS = (
    *(10, 11, 11, 11, 9, 11, 13, 10, 11, 10, 9, 11),
    *(10, 8, 9, 9, 10, 9, 9, 10, 8, 10, 10, 9),
)
MM10_VERSIONS = (6, 7, *[6] * 17, 7, 7)


def _list_accessions(
    first_number: int, chromosomes: Sequence[str], versions: Sequence[int] | None = None
) -> dict[str, str]:
    """Map consecutive RefSeq accessions, with and without their versions, to `chromosomes`."""
    accessions = {}
    for index, chromosome in enumerate(chromosomes):
        accession = f"nc_{first_number + index:06}"
        accessions[accession] = chromosome
        if versions:
            accessions[f"{accession}.{versions[index]}"] = chromosome
    return accessions


_HUMAN_MITOCHONDRION = _list_accessions(12920, ["m"], [1])
_MOUSE_MITOCHONDRION = _list_accessions(5089, ["m"], [1])
# The normalized chromosome name of each lower-case accession, by UCSC's name for the assembly.
REFSEQ_NAMES_BY_ASSEMBLY = {
    "hg19": _list_accessions(1, HUMAN_CHROMOSOMES, HG19_VERSIONS) | _HUMAN_MITOCHONDRION,
    "hg38": _list_accessions(1, HUMAN_CHROMOSOMES, [version + 1 for version in HG19_VERSIONS])
    | _HUMAN_MITOCHONDRION,
    "hs1": _list_accessions(60925, HUMAN_CHROMOSOMES, [1] * 24),
    "mm10": _list_accessions(67, MOUSE_CHROMOSOMES, MM10_VERSIONS) | _MOUSE_MITOCHONDRION,
    "mm39": _list_accessions(67, MOUSE_CHROMOSOMES, [version + 1 for version in MM10_VERSIONS])
    | _MOUSE_MITOCHONDRION,
    "dm6": {
        "nt_033779": "2l",
        "nt_033778": "2r",
        "nt_037436": "3l",
        "nt_033777": "3r",
        "nc_004353": "4",
        "nc_004354": "x",
        "nc_024512": "y",
        "nc_024511": "m",
    },
    "sacCer3": _list_accessions(1133, ROMAN_NUMERALS[:16]) | {"nc_001224": "m"},
    "ce11": _list_accessions(3279, (*ROMAN_NUMERALS[:5], "x")) | {"nc_001328": "m"},
    "danRer11": _list_accessions(7112, [str(number) for number in range(1, 26)])
    | {"nc_002333": "m"},
    "TAIR10": _list_accessions(3070, "12") | _list_accessions(3074, "345"),
}
REFSEQ_NAMES = {
    accession: chromosome
    for names in REFSEQ_NAMES_BY_ASSEMBLY.values()
    for accession, chromosome in names.items()
}


def normalize_contig_name(chrom: str) -> str:
    """Return a key that is equal for `chr1`, `Chr01`, `1` and `NC_000001.11`, or `chrM` and `MT`.

    UCSC's name for a scaffold, such as `chrUn_KI270302v1`, has the key of its accession.
    """
    name = chrom.casefold()
    unversioned_name = name.partition(".")[0]
    if unversioned_name in REFSEQ_NAMES:
        return REFSEQ_NAMES[unversioned_name]
    scaffold = re.fullmatch(r"chr[^_]+_([a-z]{2}\d{6})v(\d+)(_random|_alt|_fix)?", name)
    if scaffold:
        return f"{scaffold[1]}.{scaffold[2]}"
    name = re.sub(r"^(chromosome_?|chrom|chr_?)(?=.)", "", name)
    if name in ("mt", "mito", "mitochondrion_genome"):
        return "m"
    return re.sub(r"^0+(?=\d+[a-z]?$)", "", name)


def is_chromosome_name(chrom: str) -> bool:
    """Return whether `chrom` is a conventional name of a whole chromosome, in any spelling."""
    name = normalize_contig_name(chrom)
    return name in ROMAN_NUMERALS or bool(re.fullmatch(r"\d{1,2}[abdlr]?|[a-z]", name))


class ContigNameResolver:
    """Finds a genome's name for a contig that a file names by another convention.

    Args:
        names: The genome's contig names.
        assembly_name: The genome's reference assembly, if it is recognized.
        alias_groups: Names that denote one contig each, from the user's alias table.
    """

    def __init__(
        self, names: Sequence[str], assembly_name: str | None, alias_groups: Iterable[Sequence[str]]
    ) -> None:
        self._assembly_name = assembly_name
        self._name_by_key: dict[str, str] = {}
        for name in names:
            self._name_by_key.setdefault(normalize_contig_name(name), name)
        self._add_numeral_keys()

        self._name_by_alias: dict[str, str] = {}
        exact_names = set(names)
        for group in alias_groups:
            matches = [alias for alias in group if alias in exact_names]
            matches += filter(None, map(self._resolve_by_convention, group))
            if matches:
                self._name_by_alias |= dict.fromkeys(group, matches[0])

    def resolve(self, chrom: str) -> str | None:
        """Return the genome's name for `chrom`, or None if the genome has no such contig."""
        return self._name_by_alias.get(chrom) or self._resolve_by_convention(chrom)

    def _resolve_by_convention(self, chrom: str) -> str | None:
        name = self._name_by_key.get(normalize_contig_name(chrom))
        if name and self._is_foreign_accession(chrom, name):
            return None
        return name

    def _is_foreign_accession(self, chrom: str, name: str) -> bool:
        """Return whether `chrom` is the accession of contig `name` in another assembly."""
        accession = chrom.casefold()
        unversioned_accession = accession.partition(".")[0]
        if unversioned_accession not in REFSEQ_NAMES:
            return False
        if name.casefold().partition(".")[0] in REFSEQ_NAMES:
            return name.casefold() != accession and not name.casefold().startswith(f"{accession}.")
        assembly_accessions = REFSEQ_NAMES_BY_ASSEMBLY.get(self._assembly_name or "")
        if not assembly_accessions:
            return False
        # Versions are listed only for the species that have several assemblies in use.
        listed_accession = accession if accession in REFSEQ_NAMES else unversioned_accession
        return listed_accession not in assembly_accessions

    def _add_numeral_keys(self) -> None:
        """Match Roman numerals with numbers, unless the species is one that never uses them."""
        if self._assembly_name not in (None, "sacCer3"):
            return
        keys = self._name_by_key
        # Elsewhere, X is the sex chromosome.
        is_x_a_numeral = self._assembly_name == "sacCer3" or "ix" in keys
        for number, numeral in enumerate(ROMAN_NUMERALS, 1):
            name = keys.get(numeral) or keys.get(str(number))
            if name and (numeral != "x" or is_x_a_numeral):
                keys.setdefault(numeral, name)
                keys.setdefault(str(number), name)
