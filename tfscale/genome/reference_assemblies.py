"""Identifies common reference assemblies by the lengths of their chromosomes."""

from collections.abc import Mapping

from tfscale.genome.contig_names import normalize_contig_name

# The lengths in (hg19, hg38), by normalized name.
HUMAN_CHROMOSOME_LENGTHS = {
    "1": (249_250_621, 248_956_422),
    "2": (243_199_373, 242_193_529),
    "3": (198_022_430, 198_295_559),
    "4": (191_154_276, 190_214_555),
    "5": (180_915_260, 181_538_259),
    "6": (171_115_067, 170_805_979),
    "7": (159_138_663, 159_345_973),
    "8": (146_364_022, 145_138_636),
    "9": (141_213_431, 138_394_717),
    "10": (135_534_747, 133_797_422),
    "11": (135_006_516, 135_086_622),
    "12": (133_851_895, 133_275_309),
    "13": (115_169_878, 114_364_328),
    "14": (107_349_540, 107_043_718),
    "15": (102_531_392, 101_991_189),
    "16": (90_354_753, 90_338_345),
    "17": (81_195_210, 83_257_441),
    "18": (78_077_248, 80_373_285),
    "19": (59_128_983, 58_617_616),
    "20": (63_025_520, 64_444_167),
    "21": (48_129_895, 46_709_983),
    "22": (51_304_566, 50_818_468),
    "x": (155_270_560, 156_040_895),
    "y": (59_373_566, 57_227_415),
}

# The assemblies have the names that UCSC and IGV use.
CHROMOSOME_LENGTHS_BY_ASSEMBLY = {
    "hg19": {name: lengths[0] for name, lengths in HUMAN_CHROMOSOME_LENGTHS.items()},
    "hg38": {name: lengths[1] for name, lengths in HUMAN_CHROMOSOME_LENGTHS.items()},
    "hs1": {"1": 248_387_328},
    "mm9": {"1": 197_195_432},
    "mm10": {"1": 195_471_971},
    "mm39": {"1": 195_154_279},
    "dm3": {"2l": 23_011_544},
    "dm6": {"2l": 23_513_712},
    "sacCer3": {"i": 230_218, "1": 230_218},
}


def detect_assembly_name(sizes: Mapping[str, int]) -> str | None:
    """Return the first assembly with a chromosome of the same name and length as in `sizes`."""
    normalized_sizes = {(normalize_contig_name(name), size) for name, size in sizes.items()}
    for assembly_name, lengths in CHROMOSOME_LENGTHS_BY_ASSEMBLY.items():
        if normalized_sizes & lengths.items():
            return assembly_name
    return None


def find_assemblies_with_position(chrom: str, end: int, assembly_name: str | None) -> list[str]:
    """List the assemblies of `assembly_name`'s species in which `chrom` reaches `end`."""
    if assembly_name is None:
        return []
    # The first two letters of a name identify the species, and hs1 is human.
    species_prefix = assembly_name[:2].replace("hs", "hg")
    normalized_name = normalize_contig_name(chrom)
    return [
        name
        for name, lengths in CHROMOSOME_LENGTHS_BY_ASSEMBLY.items()
        if name[:2] == species_prefix and lengths.get(normalized_name, 0) >= end
    ]
