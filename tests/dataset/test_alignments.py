"""How alignments become fragments, in any order and any regions, compared with a direct count."""

import os
import pickle
import random
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
import pysam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import DETERMINISTIC_SETTINGS

from tfscale.config.job_config import ReadFilterConfig
from tfscale.config.sample_sheet import ACCESSIBILITY, Sample
from tfscale.dataset.coverage import Coverage, Replicate
from tfscale.dataset.read_preparation import log_streamed_inputs, store_streamed_inputs
from tfscale.distributed.executor import ExecutionMode, Executor
from tfscale.errors import InputError
from tfscale.formats import alignments, bam_blocks, interval_tables
from tfscale.genome.assembly import Assembly
from tfscale.genome.reads import DropReason, subtract_skips
from tfscale.progress import Progress
from tfscale.store import sorted_runs
from tfscale.store.workdir import Workdir

CONTIG_SIZES = {"chr1": 100_000, "chr2": 40_000}
ASSEMBLY = Assembly(CONTIG_SIZES)
HEADER = "".join(f"@SQ\tSN:{name}\tLN:{size}\n" for name, size in CONTIG_SIZES.items())
BARCODES = ["AAAACCCCGG-1", "CCCCAAAATT-1", "GGGGAAAATT-1"]


@dataclass(frozen=True)
class SamRecord:
    """A line of a SAM file, with 0-based positions."""

    name: str
    flag: int
    start: int
    cigar: str = "40M"
    mate_start: int = -1
    template_length: int = 0
    mapq: int = 42
    contig: str = "chr1"
    tags: tuple[str, ...] = ()

    def __str__(self):
        mate = ["=" if self.flag & 1 else "*", self.mate_start + 1, self.template_length]
        fields = [self.name, self.flag, self.contig, self.start + 1, self.mapq, self.cigar, *mate]
        return "\t".join(map(str, [*fields, "*", "*", *self.tags])) + "\n"


def build_pair(name, start, end, extra_flags=0, is_first_forward=True, **fields):
    """Return the forward and the reverse 40-base read of the fragment from `start` to `end`."""
    forward_flag, reverse_flag = (99, 147) if is_first_forward else (163, 83)
    length = end - start
    return [
        SamRecord(name, forward_flag ^ extra_flags, start, "40M", end - 40, length, **fields),
        SamRecord(name, reverse_flag ^ extra_flags, end - 40, "40M", start, -length, **fields),
    ]


def write_sam(records, path="reads.sam"):
    Path(path).write_text(HEADER + "".join(map(str, records)))
    return path


def compute_depth(intervals):
    """Return the depth in global coordinates of (start, end) or (start, end, contig) tuples."""
    depth = np.zeros(ASSEMBLY.length)
    for start, end, *contig in intervals:
        offset = ASSEMBLY.offsets[contig[0] if contig else "chr1"]
        depth[offset + start : offset + end] += 1
    return depth


@dataclass
class CountResult:
    depth: np.ndarray
    dropped_counts: Counter
    progress: Progress


@pytest.fixture
def count_reads(tmp_path, monkeypatch):
    """A function that counts replicates in a new workdir. It takes Sample's and `reads`' keys."""
    monkeypatch.chdir(tmp_path)
    workdir_indices = count()

    def count_files(*paths, reads=None, **sample_fields):
        workdir = Workdir(str(tmp_path / f"work{next(workdir_indices)}"))
        read_filters = ReadFilterConfig(**reads or {})
        samples = [Sample("x", ACCESSIBILITY, "", path, **sample_fields) for path in paths]
        replicates = [
            Replicate.from_sample(sample, read_filters, ASSEMBLY, workdir) for sample in samples
        ]
        coverage = Coverage.from_replicates(replicates, ASSEMBLY, workdir)
        progress = Progress()
        executor = Executor(workdir, progress, ExecutionMode(in_process=True), uses_s3=False)
        store_streamed_inputs(executor, [coverage])
        log_streamed_inputs(coverage, progress)
        stores = [replicate.streamed_input.interval_store for replicate in replicates]
        assert not [name for name in os.listdir(stores[0].directory) if name.startswith("runs")]
        depth = sum(store.compute_depth(samples[0].cluster, 0) for store in stores)
        dropped_counts = stores[0].get_read_counts().dropped_counts
        return CountResult(depth[: ASSEMBLY.length], dropped_counts, progress)

    return count_files


PAIRING_CASES = {
    "only read 1": (
        [build_pair("a", 100, 300)[0], build_pair("b", 500, 750, is_first_forward=False)[1]],
        [(100, 300), (500, 750)],
    ),
    "TLEN with the same sign": (
        [
            *(replace(read, template_length=-40) for read in build_pair("a", 100, 140)),
            *(replace(read, template_length=40) for read in build_pair("b", 500, 540)),
        ],
        [(100, 140), (500, 540)],
    ),
    "TLEN with soft clips": (
        [
            SamRecord("a", 99, 100, "20S80M", 170, 190),
            SamRecord("a", 147, 170, "80M20S", 100, -190),
        ],
        [(100, 250)],
    ),
    "TLEN of 0": (
        [replace(read, template_length=0) for read in build_pair("a", 100, 300)],
        [(100, 300)],
    ),
    "outdated PNEXT": (
        [replace(read, mate_start=read.mate_start + 5) for read in build_pair("a", 100, 300)],
        [(100, 300)],
    ),
    "mates that run into the adapter": (
        [SamRecord("a", 99, 100, "40M", 90, 30), SamRecord("a", 147, 90, "40M", 100, -30)],
        [(100, 130)],
    ),
    "names with mate suffixes": (
        [SamRecord("a/1", 99, 100, "40M", 260, 210), SamRecord("a/2", 147, 260, "40M", 100, -210)],
        [(100, 300)],
    ),
    "a repeated name": (
        [*build_pair("*", 100, 300), *build_pair("*", 150, 250), *build_pair("*", 120, 900)],
        [(100, 300), (150, 250), (120, 900)],
    ),
    "spliced read with MAPQ 255": (
        [SamRecord("a", 0, 100, "20M5000N20M", mapq=255), SamRecord("b", 16, 7000, "9M2D9M1I9M")],
        [(100, 120), (5120, 5140), (7000, 7029)],
    ),
    "pair whose mates have the same skip": (
        [
            SamRecord("a", 99, 100, "30M5000N10M", 120, 5060),
            SamRecord("a", 147, 120, "10M5000N30M", 100, -5060),
        ],
        [(100, 130), (5130, 5160)],
    ),
    "identical single reads": ([SamRecord(name, 0, 100) for name in "ab"], [(100, 140)] * 2),
}


@pytest.mark.parametrize(("records", "intervals"), PAIRING_CASES.values(), ids=PAIRING_CASES)
def test_each_template_counts_once_at_its_aligned_bases(count_reads, records, intervals):
    result = count_reads(write_sam(records))
    np.testing.assert_array_equal(result.depth, compute_depth(intervals))
    assert not result.dropped_counts


def test_cut_sites_are_the_shifted_5_prime_ends(count_reads):
    spliced_reads = [SamRecord("b", 0, 500, "20M900N20M"), SamRecord("c", 16, 2000, "20M900N20M")]
    path = write_sam([*build_pair("a", 100, 300), *spliced_reads])
    for assay, bases in (("DNase", [100, 299, 500, 2939]), ("ATAC", [104, 294, 504, 2934])):
        result = count_reads(path, assay=assay, reads={"count": "cut_sites"})
        np.testing.assert_array_equal(result.depth, compute_depth((x, x + 1) for x in bases))
    summary = "SAM; 1 pair and 2 single reads counted as cut sites, with the Tn5 shift"
    assert list(result.progress.input_summaries) == [(path, summary)]


def test_each_filter_is_counted_and_the_main_one_is_warned_of(count_reads):
    forward, reverse = build_pair("one low mate", 100, 300)
    records = [
        *build_pair("counted", 100, 300),
        *build_pair("copy", 100, 300, is_first_forward=False),
        *build_pair("secondary", 100, 300, 0x100),
        *build_pair("unmapped", 100, 300, 0xC),
        *build_pair("failed", 100, 300, 0x200),
        *build_pair("marked", 100, 300, 0x400),
        *(read for name in "abc" for read in build_pair(name, 100, 300, 0x2)),
        forward,
        replace(reverse, mapq=29),
        replace(forward, name="no TLEN", template_length=0),
        *build_pair("long", 100, 2101),
    ]
    result = count_reads(write_sam(records))
    np.testing.assert_array_equal(result.depth, compute_depth([(100, 300)]))
    assert result.dropped_counts == {
        DropReason.SECONDARY: 2,
        DropReason.UNMAPPED: 1,
        DropReason.FAILED_QC: 1,
        DropReason.MARKED_DUPLICATE: 1,
        DropReason.IMPROPER_PAIR: 3,
        DropReason.LOW_MAPQ: 1,
        DropReason.UNKNOWN_LENGTH: 1,
        DropReason.TOO_LONG: 1,
        DropReason.UNMARKED_DUPLICATE: 1,
    }
    (warning,) = result.progress.findings
    assert "only 1 of 11 reads or pairs" in warning
    assert warning.endswith("3 not properly paired")


def test_keep_duplicates_counts_each_copy(count_reads):
    path = write_sam(read for index in range(50) for read in build_pair(f"d{index}", 500, 700))
    assert count_reads(path).dropped_counts == {DropReason.UNMARKED_DUPLICATE: 49}
    result = count_reads(path, reads={"keep_duplicates": True})
    np.testing.assert_array_equal(result.depth, compute_depth([(500, 700)] * 50))


def test_cb_tags_separate_duplicates_and_clusters(count_reads):
    other_tags = ("XA:B:s,1,2,3", "XB:Z:CBZ", "XC:f:0.5")
    records = build_pair("untagged", 100, 300)
    for index, barcode in enumerate([*BARCODES, BARCODES[0], "TTTTAAAACC-1"]):
        records += build_pair(f"r{index}", 100, 300, tags=(*other_tags, f"CB:Z:{barcode}"))
    path = write_sam(records)
    assert count_reads(path).depth.max() == 5

    Path("clusters.csv").write_text("{},T\n{},T\n{},B\n".format(*BARCODES))
    for cluster, pair_count in (("T", 2), ("B", 1)):
        result = count_reads(path, barcodes="clusters.csv", cluster=cluster)
        np.testing.assert_array_equal(result.depth, compute_depth([(100, 300)] * pair_count))
    assert result.dropped_counts == {
        DropReason.UNMARKED_DUPLICATE: 1,
        DropReason.NO_BARCODE: 1,
        DropReason.UNKNOWN_BARCODE: 1,
    }


def test_barcodes_are_matched_in_the_union_of_replicates(count_reads):
    Path("clusters.csv").write_text("".join(f"{barcode},T\n" for barcode in BARCODES))
    paths = [
        write_sam(build_pair("a", 100, 300, tags=(f"CB:Z:{barcode}",)), f"{barcode}.sam")
        for barcode in BARCODES
    ]
    assert count_reads(*paths, barcodes="clusters.csv", cluster="T").depth.max() == 3
    with pytest.raises(InputError, match="2 of 3 barcodes match no fragment"):
        count_reads(paths[0], barcodes="clusters.csv", cluster="T")


def simulate_library(seed):
    """Return random records, the intervals that they should cover, and the dropped counts."""
    rng = random.Random(seed)
    records = [SamRecord("unplaced", 4, -1, "*", contig="*")]
    dropped_counts = Counter({DropReason.UNMAPPED: 1})
    fragments = set()
    intervals = []
    for index in range(3000):
        contig = rng.choice(list(CONTIG_SIZES))
        start = rng.randrange(0, CONTIG_SIZES[contig] - 3000, 64)
        end = start + rng.choice([40, 100, 1500, 2500])
        pair = build_pair(f"r{index}", start, end, 0, rng.random() < 0.5, contig=contig)
        case = rng.choice(["pair", "pair", "orphan", "spliced", "low MAPQ", "single"])
        blocks = ((start, end, contig),)
        if case == "single":
            records.append(SamRecord(f"r{index}", 0, start, "20M300N20M", contig=contig))
            intervals += [(start, start + 20, contig), (start + 320, start + 340, contig)]
            continue
        if case == "orphan":
            pair.pop(rng.randrange(2))
        elif case == "low MAPQ":
            pair[1] = replace(pair[1], mapq=3)
        elif case == "spliced" and end - start == 1500:
            pair[0] = replace(pair[0], cigar="20M300N20M")
            blocks = ((start, start + 20, contig), (start + 320, end, contig))
        records += pair
        if case == "low MAPQ":
            dropped_counts[DropReason.LOW_MAPQ] += 1
        elif end - start > 2000:
            dropped_counts[DropReason.TOO_LONG] += 1
        elif blocks in fragments:
            dropped_counts[DropReason.UNMARKED_DUPLICATE] += 1
        else:
            fragments.add(blocks)
            intervals += blocks
    return records, intervals, dropped_counts


def write_indexed_file(sam_path, path, *options):
    pysam.sort("-o", path, *options, sam_path)
    pysam.index(path)
    return path


@pytest.fixture
def small_tasks(monkeypatch):
    """Limits so low that a small file has many batches, regions, runs and ranges."""
    monkeypatch.setattr(bam_blocks, "BLOCKS_PER_BATCH", 1)
    monkeypatch.setattr(alignments, "RECORDS_PER_REGION", 500)
    monkeypatch.setattr(alignments, "CRAM_BYTES_PER_REGION", 3000)
    monkeypatch.setattr(alignments, "CONVERTED_BATCH_SIZE", 700)
    monkeypatch.setattr(sorted_runs, "ROWS_PER_RUN", 600)
    monkeypatch.setattr(sorted_runs, "ROWS_PER_BLOCK", 200)
    monkeypatch.setattr(sorted_runs, "ROWS_PER_RANGE", 500)


@pytest.mark.parametrize("layout", ["by name", "shuffled", "BAM", "CRAM", "outdated index"])
def test_result_is_the_same_for_any_order_and_regions(count_reads, small_tasks, layout):
    records, intervals, dropped_counts = simulate_library(seed=0)
    if layout == "shuffled":
        random.Random(0).shuffle(records)
    path = write_sam(records)
    if layout == "outdated index":
        write_indexed_file(write_sam(records[::2], "half.sam"), "reads.bam")
        pysam.sort("-o", "reads.bam", path)
        path = "reads.bam"
    elif layout in ("BAM", "CRAM"):
        options = ["-O", "cram,no_ref=1,seqs_per_slice=300"] if layout == "CRAM" else []
        path = write_indexed_file(path, f"reads.{layout.lower()}", *options)
        assert len(alignments.read_alignment_layout(path).regions) > 3
    result = count_reads(path)
    np.testing.assert_array_equal(result.depth, compute_depth(intervals))
    assert result.dropped_counts == dropped_counts


def test_tasks_give_the_same_result_after_pickling(count_reads, small_tasks, monkeypatch):
    """Ray pickles each function, task and result."""

    def map_pickled_tasks(executor, title, function, tasks, *args, **kwargs):
        function, tasks = pickle.loads(pickle.dumps((function, tasks)))
        return pickle.loads(pickle.dumps([function(task) for task in reversed(tasks)][::-1]))

    monkeypatch.setattr(Executor, "map_tasks", map_pickled_tasks)
    records, intervals, _ = simulate_library(seed=3)
    result = count_reads(write_indexed_file(write_sam(records), "reads.bam"))
    np.testing.assert_array_equal(result.depth, compute_depth(intervals))


@pytest.mark.parametrize("path", ["reads.sam", "fragments.tsv"])
@pytest.mark.parametrize("gem_wells", ["12", "21"])
def test_other_sample_does_not_match_in_its_own_batch(count_reads, monkeypatch, path, gem_wells):
    monkeypatch.setattr(alignments, "CONVERTED_BATCH_SIZE", 2)
    monkeypatch.setattr(interval_tables, "BLOCK_BYTES", 1)
    rows = [(1000 * int(gem_well), f"AAAACCCCGG-{gem_well}") for gem_well in gem_wells]
    pairs = [build_pair(code, start, start + 200, tags=(f"CB:Z:{code}",)) for start, code in rows]
    write_sam(pairs[0] + pairs[1])
    lines = [f"chr1\t{start}\t{start + 200}\t{barcode}\t1\n" for start, barcode in rows]
    Path("fragments.tsv").write_text("".join(lines))
    Path("clusters.csv").write_text("AAAACCCCGG-2,T\n")
    result = count_reads(path, barcodes="clusters.csv", cluster="T")
    np.testing.assert_array_equal(result.depth, compute_depth([(2000, 2200)]))
    assert +result.dropped_counts == {DropReason.UNKNOWN_BARCODE: 1}


def test_cigar_in_cg_tag_has_its_skips(count_reads):
    cigar = "1M1I" * 35_000 + "900N20M"
    record = SamRecord("a", 0, 100, cigar, tags=("ML:B:C,1,2,3", f"CB:Z:{BARCODES[0]}"))
    pysam.sort("-o", "reads.bam", write_sam([record]))
    Path("clusters.csv").write_text(f"{BARCODES[0]},T\n")
    result = count_reads("reads.bam", barcodes="clusters.csv", cluster="T")
    np.testing.assert_array_equal(result.depth, compute_depth([(100, 35_100), (36_000, 36_020)]))


def test_records_may_span_bgzf_blocks(count_reads, small_tasks):
    """Picard and bgzip, unlike htslib's BAM writer, fill each block."""
    records, intervals, _ = simulate_library(seed=1)
    pysam.sort("-o", "sorted.bam", write_sam(records))
    with pysam.BGZFile("sorted.bam", "rb") as stream:
        Path("uncompressed.bam").write_bytes(stream.read())
    pysam.tabix_compress("uncompressed.bam", "reads.bam")
    pysam.index("reads.bam")
    for path in ("reads.bam", "uncompressed.bam"):
        np.testing.assert_array_equal(count_reads(path).depth, compute_depth(intervals))


SAM_RECORD = str(SamRecord("a", 0, 100))
INVALID_SAM_FILES = {
    "encoded as UTF-16": (HEADER + SAM_RECORD).encode("utf-16"),
    "byte order mark": (HEADER + SAM_RECORD).encode("utf-8-sig"),
    "end with CR": (HEADER + SAM_RECORD).replace("\n", "\r").encode(),
    "has no header": SAM_RECORD.encode(),
    "no @SQ line": f"@HD\tVN:1.6\n{SAM_RECORD}".encode(),
    "a record is invalid": (HEADER + SAM_RECORD + SAM_RECORD[:12]).encode(),
    "has no reads": HEADER.encode(),
}


@pytest.mark.parametrize("expected_message", INVALID_SAM_FILES)
def test_invalid_sam_is_rejected_with_its_cause(count_reads, expected_message):
    Path("reads.sam").write_bytes(INVALID_SAM_FILES[expected_message])
    with pytest.raises(InputError, match=expected_message):
        count_reads("reads.sam")


def test_format_must_agree_with_content(count_reads):
    Path("fragments.bed").write_text("chr1\t5\t90\n")
    with pytest.raises(InputError, match="not BAM, CRAM or SAM"):
        count_reads("fragments.bed", format="bam")
    with pytest.raises(InputError, match="'fragments', but the file is SAM"):
        count_reads(write_sam([SAM_RECORD]), format="fragments")


@pytest.fixture(scope="module")
def encoded_records(tmp_path_factory):
    """The decompressed bytes of a BAM file's records, without its header."""
    directory = tmp_path_factory.mktemp("bam")
    records = build_pair("a", 100, 300, tags=("XA:B:s,1,2", "NM:i:0", f"CB:Z:{BARCODES[0]}"))
    records.append(SamRecord("b", 0, 500, "20M900N20M"))
    path = str(directory / "reads.bam")
    pysam.sort("-o", path, write_sam(records, str(directory / "reads.sam")))
    (region,) = alignments.read_alignment_layout(path).regions
    (batch,) = alignments.read_alignments(path, region, len(CONTIG_SIZES))
    assert batch.get_barcodes(np.array([0, 1])) == [BARCODES[0]] * 2
    return batch.data


@settings(DETERMINISTIC_SETTINGS, max_examples=300)
@given(edits=st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=4))
def test_mutated_records_are_decoded_within_bounds_or_rejected(encoded_records, edits):
    from tfscale.formats.bam_decoder import COLUMN_NAMES, decode_records

    data = bytearray(encoded_records)
    for offset, value in edits:
        data[offset % len(data)] = value
    try:
        values, skips, decoded_size = decode_records(np.frombuffer(bytes(data), np.uint8), 2)
    except ValueError:
        assert edits
        return
    columns = dict(zip(COLUMN_NAMES, values, strict=True))
    assert decoded_size <= len(data)
    assert (columns["contig_ids"] < 2).all()
    assert (columns["barcode_offsets"] < decoded_size).all()
    assert (skips[:, 0] < values.shape[1]).all()


@pytest.mark.parametrize("seed", range(30))
def test_mutated_and_recompressed_bam_is_counted_or_rejected(count_reads, encoded_records, seed):
    generator = random.Random(seed)
    records = bytearray(encoded_records)
    for _ in range(3):
        records[generator.randrange(len(records))] = generator.choice([0, 1, 66, 127, 128, 255])
    pysam.sort("-o", "empty.bam", write_sam([]))
    with pysam.BGZFile("empty.bam", "rb") as source, pysam.BGZFile("reads.bam", "wb") as output:
        output.write(source.read() + bytes(records))
    try:
        depth = count_reads("reads.bam").depth
    except InputError:
        return
    assert 0 <= depth.min() <= depth.max() <= 3


def test_corrupt_block_is_rejected(count_reads):
    pysam.sort("-o", "reads.bam", write_sam(simulate_library(seed=2)[0]))
    data = bytearray(Path("reads.bam").read_bytes())
    data[-2000] ^= 0xFF
    Path("reads.bam").write_bytes(data)
    with pytest.raises(InputError, match="truncated"):
        count_reads("reads.bam")


ranges = st.tuples(st.integers(0, 30), st.integers(0, 30)).map(sorted)


@DETERMINISTIC_SETTINGS
@given(interval=ranges, skips=st.lists(ranges, min_size=1, max_size=4))
def test_subtract_skips_equals_set_difference(interval, skips):
    expected = set(range(*interval)).difference(*(range(*skip) for skip in skips))
    starts, ends, _ = subtract_skips(
        np.array(interval[:1]), np.array(interval[1:]), np.array([(0, *skip) for skip in skips])
    )
    actual = [base for start, end in zip(starts, ends, strict=True) for base in range(start, end)]
    assert actual == sorted(expected)
