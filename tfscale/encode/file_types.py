"""The assays, output types and assemblies of ENCODE that tfscale can use."""

import re
from itertools import product

from tfscale.config.sample_sheet import ACCESSIBILITY, PEAKS, SIGNAL
from tfscale.encode.metadata import EncodeFile

# In descending order of preference.
PEAK_OUTPUT_TYPES = (
    "conservative IDR thresholded peaks",
    "IDR thresholded peaks",
    "optimal IDR thresholded peaks",
    "pseudoreplicated IDR thresholded peaks",
    "replicated peaks",
    "pseudoreplicated peaks",
    "stable peaks",
    "peaks",
)
PEAK_FILE_FORMATS = ("bed narrowPeak", "bigBed narrowPeak")
# The (file format, output type) pairs for each sample type, in descending order of preference.
PREFERRED_FILE_TYPES = {
    ACCESSIBILITY: [
        ("bam", "alignments"),
        ("bigWig", "read-depth normalized signal"),
        # ATAC-seq experiments have no bigWig of plain coverage.
        ("bigWig", "fold change over control"),
    ],
    PEAKS: [
        (file_format, output_type)
        for output_type, file_format in product(PEAK_OUTPUT_TYPES, PEAK_FILE_FORMATS)
    ],
    SIGNAL: [("bigWig", "signal p-value"), ("bigWig", "fold change over control")],
}
SAMPLE_TYPES_BY_ASSAY = {
    "DNase-seq": (ACCESSIBILITY,),
    "ATAC-seq": (ACCESSIBILITY,),
    "ChIP-seq": (PEAKS, SIGNAL),
    "TF ChIP-seq": (PEAKS, SIGNAL),
    "Histone ChIP-seq": (PEAKS, SIGNAL),
}
# The UCSC name of each assembly that has another name, both in lower case.
ASSEMBLY_ALIASES = {
    "grch38": "hg38",
    "grch37": "hg19",
    "b37": "hg19",
    "t2t-chm13": "hs1",
    "chm13": "hs1",
    "grcm39": "mm39",
    "grcm38": "mm10",
    "ncbim37": "mm9",
    "mgscv37": "mm9",
    "bdgp6": "dm6",
    "bdgp5": "dm3",
    "wbcel235": "ce11",
}


def normalize_assembly_name(name: str) -> str:
    """Return the same string for every name of an assembly, with or without its patch number."""
    key = re.sub(r"\.p\d+$|v2\.0$", "", name.strip().lower())
    return ASSEMBLY_ALIASES.get(key, key)


def is_accessibility_assay(assay: str) -> bool:
    """Return whether `assay` measures accessibility."""
    return ACCESSIBILITY in SAMPLE_TYPES_BY_ASSAY.get(assay, ())


def find_sample_type(file: EncodeFile) -> str | None:
    """Return the sample sheet `kind` of `file`, or None if tfscale has no use for it."""
    for sample_type in SAMPLE_TYPES_BY_ASSAY.get(file.assay, ()):
        if (file.file_format, file.output_type) in PREFERRED_FILE_TYPES[sample_type]:
            return sample_type
    return None
