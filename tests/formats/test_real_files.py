"""The readers on real files that other tools wrote."""

import numpy as np
import oxbow
import pyBigWig
import pytest
from helpers import SHARED_DATA_DIRECTORY, requires_real_data

from tfscale.errors import InputError
from tfscale.formats import bbi, bigwig_reader
from tfscale.formats.peaks import read_peaks
from tfscale.genome.assembly import Assembly, Interval
from tfscale.genome.reference_assemblies import CHROMOSOME_LENGTHS_BY_ASSEMBLY

pytestmark = requires_real_data


def list_real_files(pattern):
    paths = [str(path) for path in (SHARED_DATA_DIRECTORY / "formats").glob(pattern)]
    assert paths
    return paths


def test_real_peak_files_are_accepted_only_on_their_assembly():
    hg19 = Assembly(CHROMOSOME_LENGTHS_BY_ASSEMBLY["hg19"])
    hg38 = Assembly(CHROMOSOME_LENGTHS_BY_ASSEMBLY["hg38"])
    paths = list_real_files("peaks/*") + list_real_files("bigbed/encode_DNase_GM12878.hg19.bb")
    for path in paths:
        assert len(read_peaks(path, hg19).starts) > 500
        with pytest.raises(InputError, match="hg19"):
            read_peaks(path, hg38)


def test_real_bigwigs_match_bigtools():
    for path in list_real_files("bigwig/*.b*"):
        reference = oxbow.from_bigwig(path)
        assembly = Assembly(bigwig_reader.read_bigwig_contig_sizes(path))
        assert assembly.sizes == dict(reference.chrom_sizes)

        expected_extents = []
        for contig, intervals in reference.pd().dropna().groupby("chrom", observed=True):
            extent = Interval(contig, int(intervals.start.min()), int(intervals.end.max()))
            expected_extents.append(extent)
            region = Interval(contig, extent.start, min(extent.end, extent.start + 1_100_001))
            expected = np.full(len(region), np.nan, np.float32)
            rows = intervals.loc[intervals.start < region.end, ["start", "end", "value"]]
            for start, end, value in rows.itertuples(index=False):
                expected[start - region.start : end - region.start] = value
            actual = bigwig_reader.read_bigwig_values(
                path, assembly, *assembly.to_global_coordinates(region), fill_value=np.nan
            )
            np.testing.assert_array_equal(actual, expected)

        extents = bigwig_reader.read_bigwig_extents(path, assembly, assembly.names)
        assert set(extents) == set(expected_extents)


def test_real_bigbeds_match_pybigwig():
    for path in list_real_files("bigbed/*.b*"):
        with pyBigWig.open(path) as reference:
            expected = []
            for contig, size in reference.chroms().items():
                for entry in reference.entries(contig, 0, size) or ():
                    expected.append("\t".join(map(str, (contig, *entry))).rstrip() + "\n")
            actual = bbi.read_bigbed_lines(path, Assembly(reference.chroms()))
            assert sorted(actual) == sorted(expected)
