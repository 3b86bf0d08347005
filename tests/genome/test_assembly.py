import pytest

from tfscale.errors import InputError
from tfscale.genome.assembly import Assembly, Interval

ASSEMBLY = Assembly({"chr1": 5000, "chrM": 300, "HLA-A*01:01": 50})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("chr1", Interval("chr1", 0, 5000)),
        ("1:1-1", Interval("chr1", 0, 1)),
        ("chr1:1,001-5,000", Interval("chr1", 1000, 5000)),
        ("MT", Interval("chrM", 0, 300)),
        ("HLA-A*01:01", Interval("HLA-A*01:01", 0, 50)),
        ("HLA-A*01:01:3-4", Interval("HLA-A*01:01", 2, 4)),
    ],
)
def test_parse_region_is_one_based_and_inclusive(text, expected):
    assert ASSEMBLY.parse_region(text, "job") == expected
    assert ASSEMBLY.parse_region(str(expected), "job") == expected


@pytest.mark.parametrize("text", ["chr2", "chr1:0-5", "chr1:9-5", "chr1:1-5001", "chr1:5", ""])
def test_parse_region_rejects_invalid_region(text):
    with pytest.raises(InputError, match="chr"):
        ASSEMBLY.parse_region(text, "job")


def test_iter_intervals_converts_global_coordinates_to_contigs():
    actual = [str(interval) for interval in ASSEMBLY.iter_intervals(0, ASSEMBLY.length)]
    assert actual == ["chr1:1-5000", "chrM:1-300", "HLA-A*01:01:1-50"]


def test_remap_from_matches_aliases_and_drops_unknown_contigs():
    source_assembly = Assembly({"MT": 300, "X": 10, "1": 5000})
    intervals = source_assembly.parse_regions(["1:11-20", "X", "MT:1-2"], "")
    remapped = ASSEMBLY.remap_from(intervals, source_assembly)
    actual = [str(interval) for interval in ASSEMBLY.to_intervals(remapped)]
    assert actual == ["chr1:11-20", "chrM:1-2"]


def test_length_mismatch_errors_name_the_likely_assemblies():
    hg38 = Assembly({"chr22": 50_818_468})
    with pytest.raises(InputError, match=r"file \(as in hg19\).*genome \(as in hg38\)"):
        hg38.match_contigs({"22": 51_304_566}, "peaks.bed")
    error = hg38.build_out_of_bounds_error("chr22", 51_000_000, "peaks.bed")
    assert "in hg38, so the file is for another assembly, perhaps hg19." in str(error)
