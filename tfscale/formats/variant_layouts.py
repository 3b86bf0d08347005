"""The layouts of variant lists: which column holds what, and how one row is parsed.

A row has two alleles, `ref` and `alt`, in the file's order. In association results, `alt` is the
effect allele, and either of the two may be the genome's.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tfscale.formats.table_values import is_missing_value, normalize_column_name, parse_integer

MISSING_ID = "."
_POSITION_LIMIT = 1 << 40
_ALLELE_PATTERN = re.compile(r"(?:[ACGTN]+|[-*]|<[\w:*]+>)(?:,.+)?", re.IGNORECASE)
_LOCUS_PATTERN = re.compile(r"(?P<chrom>[^\s:]{1,100}):(?P<pos>\d+)(?:[:_].*)?")
# Such as chr1_100_A_G_b38, 1:100:A:G, 1-100-A-G, 1:100_A/G and chr1:g.100A>G.
_VARIANT_ID_PATTERN = re.compile(
    r"(?P<chrom>[^\s:]{1,100}?)[:_-](?:g\.)?(?P<pos>\d+)[:_-]?(?P<ref>[ACGTN]+|-)[:_/>-]"
    r"(?P<alt>[ACGTN]+(?:,[ACGTN]+)*|[-*]|<[\w:]+>)(?:[:_](?:b|hg|mm|GRC[hm])\d+)?",
    re.IGNORECASE,
)
_SPDI_PATTERN = re.compile(
    r"(?P<chrom>N[CTW]_\d+\.\d+):(?P<pos>\d+):(?P<ref>[ACGTN]+):(?P<alt>[ACGTN]+)"
)


class ListedVariant(NamedTuple):
    """A variant as a file lists it.

    Attributes:
        chrom: The file's name of the contig.
        pos: The 1-based position, or None if the file has a missing value.
        id: The file's identifier, or MISSING_ID.
        ref: The file's reference allele, or else its non-effect allele.
        alt: The other allele.
        effect_allele: The allele that the file's effect sizes refer to, or "".
        reference_allele: The allele that the file declares to be the genome's, or "".
    """

    chrom: str
    pos: int | None
    id: str
    ref: str
    alt: str
    effect_allele: str = ""
    reference_allele: str = ""


@dataclass(frozen=True)
class VariantLayout:
    """One reading of a table's rows.

    Attributes:
        name: The value of --variant-format that selects the layout.
        description: Names the layout in messages.
        columns: The 0-based index of the column with each role. The roles are "chrom", "pos",
            "end", "id", "ref", "alt", "effect", "quality", and GWAS-SSF's "reference_flag".
        is_zero_based: Whether the position is 0-based, and any end exclusive.
        names_reference: Whether the format defines `ref` as the genome's allele.
        id_pattern: If given, its named groups take these roles from the "id" column.
        has_fixed_width: Whether a further column rules this layout out if another fits as well.
        suffixes: The file name extensions that select this layout if another fits as well.
    """

    name: str
    description: str
    columns: dict[str, int]
    is_zero_based: bool = False
    names_reference: bool = True
    id_pattern: re.Pattern[str] | None = None
    has_fixed_width: bool = False
    suffixes: tuple[str, ...] = ()

    def get_fields(self, values: Sequence[str]) -> dict[str, str]:
        """Return the text of each role that the row `values` has."""
        fields = {
            role: values[index] for role, index in self.columns.items() if index < len(values)
        }
        if self.id_pattern and "id" in fields:
            match = self.id_pattern.fullmatch(fields["id"])
            fields |= match.groupdict() if match else dict.fromkeys(self.id_pattern.groupindex, "")
        return fields

    def parse_row(self, values: Sequence[str]) -> ListedVariant:
        """Parse a row, whose `alt` may list several alleles, or raise ValueError."""
        fields = self.get_fields(values)
        try:
            chrom = fields["chrom"]
            position_text = fields["pos"]
            ref = fields["ref"]
            alt = fields["alt"]
        except KeyError:
            raise ValueError(f"the row has too few columns ({len(values)})") from None
        position = None
        if not (is_missing_value(position_text) or position_text == "."):
            position = self._parse_position(fields)

        reference_allele = ref if self.names_reference else ""
        if "reference_flag" in fields:
            reference_allele = {"OA": ref, "EA": alt}.get(fields["reference_flag"], "")
        variant_id = fields.get("id") or MISSING_ID
        effect_allele = fields.get("effect", "")
        return ListedVariant(chrom, position, variant_id, ref, alt, effect_allele, reference_allele)

    def fits_row(self, values: Sequence[str]) -> bool:
        """Return whether the row `values` parses as a position and two plausible alleles."""
        try:
            variant = self.parse_row(values)
        except ValueError:
            return False
        has_alleles = all(map(_ALLELE_PATTERN.fullmatch, (variant.ref, variant.alt)))
        return has_alleles and variant.pos is not None

    def shift_columns(self, offset: int) -> VariantLayout:
        """Return this layout with `offset` added to the index of each column."""
        return replace(self, columns={role: index + offset for role, index in self.columns.items()})

    def _parse_position(self, fields: dict[str, str]) -> int:
        start = parse_integer(fields["pos"], "position")
        if not 0 <= start < _POSITION_LIMIT:
            raise ValueError(f"the position is {fields['pos'][:30]}, which is out of range")
        position = start + 1 if self.is_zero_based else start
        if "end" in fields:
            end = parse_integer(fields["end"], "end")
            # Tools differ in the end of an indel: its first base's, or its last base's.
            max_length = max(len(fields["ref"]), len(fields["alt"]))
            min_length = 1
            if "-" in (fields["ref"], fields["alt"]) or fields["alt"].startswith("<"):
                min_length = 0
                max_length = _POSITION_LIMIT
            if not min_length <= end - position + 1 <= max_length:
                raise ValueError(f"the start {start} and the end {end} do not span the alleles")
        return position


def _index_roles(roles: str) -> dict[str, int]:
    return {role: index for index, role in enumerate(roles.split()) if role != "-"}


# The layouts without a header. "chrombpnet", "plink", "plink2" and the first "bed" are also the
# names of the schemas of ChromBPNet's variant-scorer, whose "original" is "vcf".
POSITIONAL_LAYOUTS = (
    VariantLayout(
        name="vcf",
        description="VCF (CHROM, 1-based POS, ID, REF, ALT)",
        columns=_index_roles("chrom pos id ref alt quality"),
        suffixes=(".vcf", ".pvar"),
    ),
    VariantLayout(
        name="bed",
        description="BED (chrom, 0-based start, end, REF, ALT, ID)",
        columns=_index_roles("chrom pos end ref alt id"),
        is_zero_based=True,
        suffixes=(".bed",),
    ),
    VariantLayout(
        name="bed",
        description="BED (chrom, 0-based start, end, ID, REF, ALT)",
        columns=_index_roles("chrom pos end id ref alt"),
        is_zero_based=True,
        suffixes=(".bed",),
    ),
    VariantLayout(
        name="vcf2bed",
        description="vcf2bed's BED (chrom, 0-based start, end, ID, QUAL, REF, ALT)",
        columns=_index_roles("chrom pos end id quality ref alt"),
        is_zero_based=True,
    ),
    VariantLayout(
        name="chrombpnet",
        description="ChromBPNet's layout (chrom, 1-based position, REF, ALT, ID)",
        columns=_index_roles("chrom pos ref alt id"),
    ),
    VariantLayout(
        name="plink",
        description="PLINK .bim (chrom, ID, centimorgans, 1-based position, A1, A2)",
        columns=_index_roles("chrom id - pos alt ref") | {"effect": 4},
        names_reference=False,
        suffixes=(".bim",),
    ),
    # variant-scorer has the reference first, and a .bim without centimorgans has it second.
    VariantLayout(
        name="plink2",
        description="PLINK 2's layout (chrom, ID, 1-based position, two alleles)",
        columns=_index_roles("chrom id pos ref alt"),
        names_reference=False,
        has_fixed_width=True,
        suffixes=(".bim",),
    ),
    VariantLayout(
        name="id-first",
        description="a table of ID, chrom, 1-based position, REF and ALT",
        columns=_index_roles("id chrom pos ref alt"),
    ),
)
# The layouts that need one column, which may be any of a table's.
ID_LAYOUTS = (
    VariantLayout(
        name="ids",
        description="IDs of chrom, 1-based position, REF and ALT",
        columns={"id": 0},
        id_pattern=_VARIANT_ID_PATTERN,
    ),
    VariantLayout(
        name="spdi",
        description="SPDI IDs of accession, 0-based position, REF and ALT",
        columns={"id": 0},
        is_zero_based=True,
        id_pattern=_SPDI_PATTERN,
    ),
)


class AlleleColumnNames(NamedTuple):
    """The normalized names of a table's two allele columns, and what they declare."""

    ref: str
    alt: str
    names_reference: bool = False
    is_alt_effect_allele: bool = False


# Each tuple of normalized names is in order of precedence. `hm_` marks the GWAS Catalog's
# harmonized columns, which a file has besides the study's own.
ALLELE_COLUMN_NAMES = (
    AlleleColumnNames("hmotherallele", "hmeffectallele", is_alt_effect_allele=True),
    # VCF, .pvar and PLINK 2's --glm; VEP and others; MAF.
    AlleleColumnNames("ref", "alt", names_reference=True),
    AlleleColumnNames("ref", "alt1", names_reference=True),
    AlleleColumnNames("refallele", "altallele", names_reference=True),
    AlleleColumnNames("reference", "alternate", names_reference=True),
    AlleleColumnNames("reference", "alternative", names_reference=True),
    AlleleColumnNames("referenceallele", "alternateallele", names_reference=True),
    AlleleColumnNames("referenceallele", "alternativeallele", names_reference=True),
    AlleleColumnNames("referenceallele", "tumorseqallele2", names_reference=True),
    # GWAS-SSF, the GWAS Catalog and others.
    AlleleColumnNames("otherallele", "effectallele", is_alt_effect_allele=True),
    AlleleColumnNames("noneffectallele", "effectallele", is_alt_effect_allele=True),
    AlleleColumnNames("nea", "ea", is_alt_effect_allele=True),
    AlleleColumnNames("oa", "ea", is_alt_effect_allele=True),
    # REGENIE and BOLT-LMM; GEMMA.
    AlleleColumnNames("allele0", "allele1", is_alt_effect_allele=True),
    AlleleColumnNames("a0", "a1", is_alt_effect_allele=True),
    # PLINK 1, LDSC and GCTA.
    AlleleColumnNames("a2", "a1", is_alt_effect_allele=True),
    # The effect allele is Allele2 in SAIGE and Allele1 in METAL: see EFFECT_ALLELE_MARKERS.
    AlleleColumnNames("allele1", "allele2"),
    AlleleColumnNames("allelea", "alleleb"),
)
# A column whose presence identifies the column of the effect allele.
EFFECT_ALLELE_MARKERS = {
    "effectallele": "effectallele",
    "a1": "a1",
    "afallele2": "allele2",
    "acallele2": "allele2",
    "direction": "allele1",
}
VCF_NAMES = ["chrom", "pos", "id", "ref", "alt", "qual"]
CHROM_NAMES = ("chrom", "chr", "chromosome", "chrname", "seqnames", "contig")
# GENPOS is the position in REGENIE, but centimorgans in BOLT-LMM, which also has BP.
POSITION_NAMES = (
    "pos",
    "position",
    "basepairlocation",
    "bp",
    "pos1",
    "chrposition",
    "ps",
    "genpos",
)
START_NAMES = ("start", "chromstart", "startposition")
END_NAMES = ("end", "chromend", "endposition", "stop")
ID_NAMES = (
    "id",
    "rsid",
    "hmrsid",
    "snp",
    "variantid",
    "hmvariantid",
    "markerid",
    "markername",
    "snpid",
    "rsids",
    "rs",
    "variant",
    "name",
)

VARIANT_FORMAT_NAMES = sorted(
    {"table", "annovar", *(layout.name for layout in (*POSITIONAL_LAYOUTS, *ID_LAYOUTS))}
)


def iter_header_layouts(header: Sequence[str]) -> Iterator[VariantLayout]:
    """Yield the layouts that the column names `header` allow. A start may be 0-based or 1-based."""
    names = [normalize_column_name(name) for name in header]
    for allele_names in ALLELE_COLUMN_NAMES:
        if allele_names.ref in names and allele_names.alt in names:
            yield from _iter_coordinate_layouts(header, names, allele_names)
            return


def _iter_coordinate_layouts(
    header: Sequence[str], names: list[str], allele_names: AlleleColumnNames
) -> Iterator[VariantLayout]:
    def find_columns(**names_by_role: Sequence[str]) -> dict[str, int]:
        indices = {}
        for role, role_names in names_by_role.items():
            for name in role_names:
                if name in names:
                    indices[role] = names.index(name)
                    break
        return indices

    def build_layout(
        name: str, coordinate_columns: dict[str, int], is_zero_based: bool = False
    ) -> VariantLayout:
        indices = [*coordinate_columns.values(), columns["ref"], columns["alt"]]
        column_names = ", ".join(header[index].lstrip("# ") for index in indices)
        first_position = 0 if is_zero_based else 1
        description = f"a table with the columns {column_names} ({first_position}-based)"
        return VariantLayout(
            name=name,
            description="VCF" if names[: len(VCF_NAMES)] == VCF_NAMES else description,
            columns=columns | coordinate_columns,
            is_zero_based=is_zero_based,
            names_reference=allele_names.names_reference,
        )

    effect_names = [name for marker, name in EFFECT_ALLELE_MARKERS.items() if marker in names]
    columns = find_columns(
        ref=[allele_names.ref],
        alt=[allele_names.alt],
        effect=[allele_names.alt] if allele_names.is_alt_effect_allele else effect_names,
        id=ID_NAMES,
        reference_flag=["refallele"] if allele_names.alt == "effectallele" else [],
    )
    if allele_names.alt.startswith("hm"):
        position_columns = find_columns(chrom=["hmchrom"], pos=["hmpos"])
    else:
        position_columns = find_columns(chrom=CHROM_NAMES, pos=POSITION_NAMES)
    zero_based_columns = find_columns(chrom=CHROM_NAMES, pos=["pos0"])
    range_columns = find_columns(chrom=CHROM_NAMES, pos=START_NAMES, end=END_NAMES)

    if len(position_columns) == 2:
        yield build_layout("table", position_columns)
    elif len(zero_based_columns) == 2:
        yield build_layout("table", zero_based_columns, is_zero_based=True)
    elif {"chrom", "pos"} <= range_columns.keys():
        yield build_layout("bed", range_columns, is_zero_based=True)
        yield build_layout("annovar", range_columns)
    elif "id" in columns:
        # METAL's only coordinates are in marker names such as 1:100.
        yield replace(build_layout("table", {"id": columns["id"]}), id_pattern=_LOCUS_PATTERN)
