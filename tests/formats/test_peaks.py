import gzip

import numpy as np
import pytest
from helpers import write_bigwig

from tfscale.errors import InputError
from tfscale.formats.peaks import read_peaks
from tfscale.genome.assembly import Assembly

ASSEMBLY = Assembly({"chr1": 1000, "chr2": 500})
NARROWPEAK_ROWS = [
    "chr1\t100\t200\t.\t0\t.\t1.5\t-1\t2\t10\n",
    "chr1\t300\t401\t.\t0\t.\t1.5\t-1\t2\t-1\n",
    "chr2\t0\t50\t.\t0\t.\t1.5\t-1\t2\t3\n",
]
NARROWPEAK = "".join(NARROWPEAK_ROWS)
DREAM_TABLE = "chr\tstart\tstop\tone\ttwo\n" + "".join(
    f"chr1\t{50 * index}\t{50 * index + 200}\tU\t{label}\n" for index, label in enumerate("UUABBAU")
)


def read_peaks_from_content(directory, content, filename="a.narrowPeak", **options):
    path = directory / filename
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_peaks(str(path), ASSEMBLY, **options)


def list_regions(intervals):
    return [(region.chrom, region.start, region.end) for region in ASSEMBLY.to_intervals(intervals)]


@pytest.mark.parametrize(
    "content",
    [
        NARROWPEAK,
        gzip.compress(NARROWPEAK.encode()),
        "\ufeff" + NARROWPEAK.replace("\n", "\r\n"),
        "".join(reversed(NARROWPEAK_ROWS * 2)),
        'track name="x"\nbrowser hide all\n# comment\n\n' + NARROWPEAK.rstrip(),
        "chrom\tchromStart\tchromEnd\n" + NARROWPEAK,
        NARROWPEAK.replace("\t", " "),
        NARROWPEAK.replace("chr", ""),
        NARROWPEAK.replace("chr1", '"chr1"').replace("100", "1e+02").replace("401", "401.0"),
        NARROWPEAK.replace("\n", "\t1.2\t3.4\n"),
    ],
)
def test_peak_width_is_centered_on_summit_or_midpoint(tmp_path, content):
    peaks = read_peaks_from_content(tmp_path, content, peak_width=20)
    expected = [("chr1", 100, 120), ("chr1", 340, 360), ("chr2", 0, 13)]
    assert list_regions(peaks.intervals) == expected
    assert peaks.unknown_contig_count == 0


def test_whole_interval_is_bound_without_peak_width(tmp_path):
    peaks = read_peaks_from_content(tmp_path, "chr1\t5\t9\nchr9\t1\t2\nchr1\t7\t20\n")
    assert list_regions(peaks.intervals) == [("chr1", 5, 20)]
    assert peaks.unknown_contig_count == 1


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "no interval"),
        (NARROWPEAK[:-12], "line 3.*truncated"),
        (gzip.compress(NARROWPEAK.encode())[:-10], "truncated"),
        ("chr1\t5\t9\nchr2\t500\t501\n", "line 2.*another assembly"),
        ("scaffold\t5\t9\n", "no chromosome name in common"),
        ("chr1\t1.2E+02\t900\n", "not an integer"),
        ("chr1\t9\t5\n", "not an interval"),
        ("chr1\t5\t9\nchr1\tx\t9\n", "line 2.*not an integer"),
        (NARROWPEAK_ROWS[0].replace("\t10\n", "\t150\n"), "summit"),
        (b"\x26\xfc\x8f\x88\x04", "truncated"),
        (b"\xeb\xf2\x89\x87\x04", "truncated"),
    ],
)
def test_invalid_peak_file_reports_reason(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_peaks_from_content(tmp_path, content, peak_width=20)


def test_gapped_peak_summit_is_midpoint(tmp_path):
    assembly = Assembly({"1": 900})
    path = tmp_path / "p.gappedPeak"
    path.write_text("1\t10\t90\tp\t0\t.\t0\t0\t0\t2\t1,1\t0,79\t1\t1\t1\n")
    peaks = read_peaks(str(path), assembly)
    assert assembly.format_regions(peaks.intervals) == ["1:11-90"]
    assert peaks.summits - peaks.starts == 40


@pytest.mark.parametrize(
    "content",
    [
        "Position\t     IP\tControl\tFold\n1:110\t5.0\t1.0\t5.0\n2:3:+\t5.0\t1.0\t5.0\n",
        "chr1\t110\t111\nchr2\t3\t4\n",
    ],
    ids=["GEM", "single-base BED"],
)
def test_point_events_are_summits(tmp_path, content):
    peaks = read_peaks_from_content(tmp_path, content, peak_width=20)
    assert list_regions(peaks.intervals) == [("chr1", 100, 120), ("chr2", 0, 13)]
    assert peaks.unknown_contig_count == 0


def test_bigwig_is_read_as_labels_unless_continuous(tmp_path):
    path = tmp_path / "a.bw"
    values = np.repeat([0, 1, -1, 0], [100, 20, 30, 850])
    write_bigwig(path, {"chr1": values})
    peaks = read_peaks(str(path), ASSEMBLY)
    assert list_regions(peaks.intervals) == [("chr1", 100, 120)]
    assert list_regions(peaks.ambiguous) == [("chr1", 120, 150)]
    assert list_regions(peaks.uncovered) == [("chr2", 0, 500)]

    write_bigwig(path, {"chr1": values.clip(0) * 2.5})
    with pytest.raises(InputError, match=r"continuous signal.*chr1:101 is 2\.5"):
        read_peaks(str(path), ASSEMBLY)


def test_bedgraph_is_read_as_labels_unless_continuous(tmp_path):
    bedgraph = "chr1\t0\t100\t0\nchr1\t100\t120\t1\nchr1\t120\t900\t0\n"
    peaks = read_peaks_from_content(tmp_path, bedgraph)
    assert list_regions(peaks.intervals) == [("chr1", 100, 120)]
    assert peaks.unknown_contig_count == 0

    with pytest.raises(InputError, match=r"continuous signal.*chr1:101 is 0\.3"):
        read_peaks_from_content(tmp_path, bedgraph.replace("\t1\n", "\t0.3\n"), peak_width=20)

    sparse_rows = [f"chr1\t{9 * index}\t{9 * index + 1}\t{index % 3 + 1}\n" for index in range(50)]
    with pytest.raises(InputError, match="continuous signal"):
        read_peaks_from_content(tmp_path, "".join(sparse_rows), peak_width=20)


def test_label_bedgraph_may_start_unbound_and_leaves_other_contigs_uncovered(tmp_path):
    rows = [f"chr1\t{3 * index}\t{3 * index + 2}\t{int(index == 300)}\n" for index in range(310)]
    peaks = read_peaks_from_content(tmp_path, "".join(rows), filename="bins.bed")
    assert list_regions(peaks.intervals) == [("chr1", 900, 902)]
    assert list_regions(peaks.uncovered) == [("chr2", 0, 500)]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(DREAM_TABLE.encode()),
        "\ufeff" + DREAM_TABLE.replace("\n", "\r\n"),
        f"# made today\n\n{DREAM_TABLE}".replace("chr1", " chr1", 1),
        DREAM_TABLE.replace("\n", "\tnote\n"),
        DREAM_TABLE.replace("\t", " "),
        ("Labels of today\n" + DREAM_TABLE.replace("\t", ",")).encode("utf-16"),
    ],
    ids=["gzipped", "from Windows", "with a comment", "with another column", "spaces", "CSV"],
)
def test_dream_table_labels_center_of_each_bin(tmp_path, content):
    peaks = read_peaks_from_content(tmp_path, content, filename="labels", peak_width=20, cell="Two")
    assert list_regions(peaks.intervals) == [("chr1", 225, 325)]
    labeled = ASSEMBLY.get_genome_intervals() - peaks.uncovered - peaks.ambiguous
    assert list_regions(labeled) == [("chr1", 75, 175), ("chr1", 225, 325), ("chr1", 375, 425)]


@pytest.mark.parametrize(
    ("content", "cell", "expected_message"),
    [
        (DREAM_TABLE, "tow", "Did you mean 'two'"),
        (DREAM_TABLE.partition("\n")[2], "two", "no header"),
        (DREAM_TABLE[:-2] + "X\n", "two", "'X' is not a label"),
        (DREAM_TABLE[:-8], "two", "not a DREAM table"),
        (DREAM_TABLE.replace("300\t500", "310\t510"), "two", "multiple of 50"),
    ],
)
def test_invalid_dream_table_reports_reason(tmp_path, content, cell, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_peaks_from_content(tmp_path, content, filename="labels.tsv", cell=cell)
