"""Property tests of the text readers and the bigWig writer."""

import io
import tempfile
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
from helpers import read_with_bigtools
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import (
    ASSEMBLY,
    DETERMINISTIC_SETTINGS,
    TRACK_LENGTH,
    interval_rows,
    track_boundaries,
    tracks,
)

from tfscale.errors import InputError
from tfscale.formats.bigwig_writer import TrackSegment, encode_bigwig_fragment, write_bigwig
from tfscale.formats.fasta import read_fasta_contig_sizes
from tfscale.formats.interval_table_layout import detect_interval_table_layout
from tfscale.formats.interval_tables import read_interval_table
from tfscale.formats.peaks import read_peaks

# The tab is repeated, so that it is drawn more often.
SEPARATOR_TOKENS = [b"\t", b"\t", b"\n", b"\r"]
NUMBER_TOKENS = [b"5", b"90", b"-1", b"9" * 30, b"1e400"]
OTHER_TOKENS = [b"chr1", b"A", b">", b"#", b'"', b"+", b"\xff", b"\0"]


@contextmanager
def create_temporary_file(content):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "file")
        path.write_bytes(content)
        yield str(path)


def read_all_interval_rows(path):
    layout = detect_interval_table_layout(path)
    return list(read_interval_table(path, layout, include_barcodes=False))


@DETERMINISTIC_SETTINGS
@given(
    rows=interval_rows,
    separator=st.sampled_from(["\t", " "]),
    line_ending=st.sampled_from(["\n", "\r\n", "\n#\n\n"]),
    header=st.sampled_from(["", "\ufeff", "track name=x\n", "chrom\tstart\tend\n"]),
)
def test_read_peaks_returns_union_of_rows_in_any_format(rows, separator, line_ending, header):
    text = header
    expected = np.zeros(ASSEMBLY.length, bool)
    for name, (start, end) in rows:
        text += separator.join([name, str(start), str(end)]) + line_ending
        offset = ASSEMBLY.offsets[ASSEMBLY.resolve_contig_name(name)]
        expected[offset + start : offset + end] = True

    with create_temporary_file(text.encode()) as path:
        peaks = read_peaks(path, ASSEMBLY)
    np.testing.assert_array_equal(peaks.intervals.to_mask(0, ASSEMBLY.length), expected)


@settings(DETERMINISTIC_SETTINGS, max_examples=300)
@given(
    prefix=st.sampled_from([b"", b"chr1\t5\t90", b"chr1\t5\t90\t1\nchr1\t"]),
    tokens=st.lists(st.sampled_from(SEPARATOR_TOKENS + NUMBER_TOKENS + OTHER_TOKENS)),
)
def test_readers_succeed_or_raise_input_error_naming_the_file(prefix, tokens):
    readers = (
        read_fasta_contig_sizes,
        lambda path: read_peaks(path, ASSEMBLY),
        read_all_interval_rows,
    )
    for read_file in readers:
        with create_temporary_file(prefix + b"".join(tokens)) as path:
            try:
                read_file(path)
            except InputError as error:
                assert path in str(error)


@DETERMINISTIC_SETTINGS
@given(values=tracks, boundaries=track_boundaries)
def test_bigwig_values_are_independent_of_fragment_boundaries(values, boundaries):
    fragments = (
        encode_bigwig_fragment([TrackSegment(0, start, values[start:end])])
        for start, end in pairwise(boundaries)
    )
    output = io.BytesIO()
    write_bigwig(output, {"chr1": TRACK_LENGTH}, fragments)
    actual = read_with_bigtools(lambda: io.BytesIO(output.getvalue()), "chr1", TRACK_LENGTH)
    np.testing.assert_array_equal(actual, values)
