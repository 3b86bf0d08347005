"""Chromosome names match across conventions, and a large loss to unknown names is an error."""

import pytest

from tfscale.errors import InputError
from tfscale.formats.contig_aliases import read_contig_aliases
from tfscale.genome.assembly import Assembly

HG38 = {"chr1": 248_956_422, "chr10": 133_797_422, "chrM": 16_569, "chrUn_KI270302v1": 2_274}
YEAST = {"chrI": 230_218, "chrIX": 439_888, "chrX": 745_751}
WORM = {"I": 15_072_434, "V": 20_924_180, "X": 17_718_942}


@pytest.mark.parametrize(
    ("sizes", "name", "expected"),
    [
        (HG38, "1", "chr1"),
        (HG38, "Chr01", "chr1"),
        (HG38, "chromosome_10", "chr10"),
        (HG38, "MT", "chrM"),
        (HG38, "NC_000001.11", "chr1"),
        (HG38, "NC_000010", "chr10"),
        (HG38, "NC_012920.1", "chrM"),
        (HG38, "KI270302.1", "chrUn_KI270302v1"),
        # The accessions of hg19 and of mouse, and the names of another species.
        (HG38, "NC_000001.10", None),
        (HG38, "NC_000067.7", None),
        (HG38, "chrI", None),
        (HG38, "chrX", None),
        ({"NC_000001.11": 9}, "chr1", "NC_000001.11"),
        ({"NC_000001.11": 9}, "NC_000001.10", None),
        (YEAST, "chr1", "chrI"),
        (YEAST, "chr09", "chrIX"),
        (YEAST, "10", "chrX"),
        (YEAST, "NC_001142.9", "chrX"),
        ({"1": 230_218, "10": 745_751}, "chrX", "10"),
        ({"1": 9, "9": 9, "10": 9}, "chrX", None),
        (WORM, "chr5", "V"),
        (WORM, "chr10", None),
        ({"chr1": 9, "chr01": 9}, "chr01", "chr01"),
        ({"chr0": 9}, "00", "chr0"),
    ],
)
def test_contig_name_resolves(sizes, name, expected):
    assert Assembly(sizes).resolve_contig_name(name) == expected


@pytest.mark.parametrize(
    "text",
    [
        "# ucsc\tassembly\tgenbank\nchr1\tLG1\tCM000663.2\nchr2\t\tCM000664.2\n",
        "LG1\tchr1\tassembly\nCM000663.2\tchr1\tgenbank\nCM000664.2\tchr2\tgenbank,refseq\n",
    ],
)
def test_alias_table_adds_names(tmp_path, text):
    path = tmp_path / "chromAlias.txt"
    path.write_text(text)
    sizes = {"1": 9, "2": 9}
    assembly = Assembly(sizes, read_contig_aliases(str(path)))
    names = ["LG1", "CM000663.2", "CM000664.2", "genbank"]
    assert [assembly.resolve_contig_name(name) for name in names] == ["1", "1", "2", None]
    assert assembly.fingerprint == Assembly(sizes).fingerprint
    assert assembly.input_cache_key != Assembly(sizes).input_cache_key


@pytest.mark.parametrize(
    "counts",
    [
        {"chr1": 90, "scaffold_7": 10},
        {"chr1": 4, "scaffold_7": 3},
        {"chr1": 10, "chrM": 90},
        # The genome is a subset of the file's.
        {"chr1": 10, "chr2": 10, "chr3": 80},
    ],
)
def test_explained_loss_is_accepted(counts):
    assembly = Assembly({"chr1": 1000, "chr2": 1000})
    assert assembly.require_matching_names(counts, "peaks.bed", "peaks") is None


@pytest.mark.parametrize("counts", [{"chr1": 20, "chr3": 80}, {"chr1": 10, "chr2": 10, "LG3": 80}])
def test_large_loss_is_refused_unless_allowed(counts):
    sizes = {"chr1": 1000, "chr2": 1000}
    with pytest.raises(InputError, match="80 of 100 peaks are on chromosomes that the genome"):
        Assembly(sizes).require_matching_names(counts, "peaks.bed", "peaks")
    Assembly(sizes, skips_unknown_contigs=True).require_matching_names(counts, "peaks.bed", "peaks")
