"""Reading motif databases in each format."""

import gzip
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import SHARED_DATA_DIRECTORY, requires_real_data
from hypothesis import given
from hypothesis import strategies as st
from saved_forms import SAVED_FORMS
from strategies import DETERMINISTIC_SETTINGS

from tfscale import limits
from tfscale.errors import InputError
from tfscale.formats.motifs import encode_meme, read_motif_database, read_motifs
from tfscale.genome.motif import Motif


def build_counts(consensus):
    return np.array([[85 if base == letter else 5 for base in "ACGT"] for letter in consensus])


def normalize_counts(counts):
    return counts / counts.sum(axis=1, keepdims=True)


def format_rows(matrix, template="{values}"):
    lines = []
    for index, row in enumerate(matrix):
        values = "\t".join(f"{value:.10g}" for value in row)
        lines.append(template.format(values=values, position=index + 1, base="ACGT"[index % 4]))
    return "\n".join(lines) + "\n"


def format_meme(name, counts):
    header = f"letter-probability matrix: alength= 4 w= {len(counts)} nsites= 3 E= 0"
    return f"MOTIF {name}\n{header}\n{format_rows(normalize_counts(counts))}URL none\n\n"


def format_meme_output(name, counts):
    rule = "-" * 80
    return (
        f"{'*' * 80}\nMOTIF {name}\twidth =  8  sites =   7  llr = 101  E-value = 1.9e-001\n"
        f"\tMotif {name} in BLOCKS format\nBL   MOTIF {name} width=8 seqs=7\n//\n{rule}\n"
        f"log-odds matrix: alength= 4 w= {len(counts)} n= 5516\n{format_rows(-counts)}{rule}\n"
        f"letter-probability matrix: alength= 4 w= {len(counts)} nsites= 7 E= 1.9e-001\n"
        f"{format_rows(normalize_counts(counts))}{rule}\n\nTime  0.32 secs.\n"
    )


def format_jaspar(name, counts):
    return f">{name}\n" + format_rows(counts.T, "{base}  [ {values} ]")


def format_homer(name, counts):
    header = f">{'N' * max(len(counts), 4)}\t{name}\t6.5\t-1e+03\t0\tT:9.0(4%),B:2.0(1%)\n"
    return header + format_rows(normalize_counts(counts))


def format_cisbp(name, counts):
    fields = f"TF\tT1\nTF Name\t{name}\nGene\tENSG1\nFamily\tC2H2 ZF\nPos\tA\tC\tG\tT\n"
    return fields + format_rows(normalize_counts(counts), "{position}\t{values}") + "\n\n"


def format_transfac(name, counts):
    rows = format_rows(counts, "{position:02}  {values}  N")
    return f"ID  {name}\nXX\nP0  A  C  G  T\n{rows}XX\nRN  [7]; RE1.\nCC  1 2 3\n//\n"


FORMATTERS = [
    format_meme,
    format_meme_output,
    format_jaspar,
    format_homer,
    format_cisbp,
    format_transfac,
]
COUNTS = build_counts("ACCGTAGG")
FREQUENCIES = normalize_counts(COUNTS)
MEME = "MEME version 4\n\nALPHABET= ACGT\n\n" + format_meme("MA1.1 CTCF", COUNTS)
JASPAR = format_jaspar("MA1.1\tCTCF", COUNTS)
TRANSFAC = "VV  1\nXX\n//\nAC  M1\nXX\n" + format_transfac("CTCF", COUNTS)
CISBP = "Pos\tA\tC\tG\tT\n" + format_rows(FREQUENCIES, "{position}\t{values}")
PCM = ">CTCF_HUMAN.H11MO.0.A\n" + format_rows(COUNTS)


def read_content(content, file_name="CTCF.txt"):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, file_name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_motif_database(str(path))


VALID_FILES = {
    "meme": (MEME, "MA1.1 CTCF"),
    "meme with rules": (
        MEME.replace("letter", "---\nletter").replace("URL", "---\n"),
        "MA1.1 CTCF",
    ),
    "meme without width": (MEME.replace("w= 8", ""), "MA1.1 CTCF"),
    "meme with decimal commas": (MEME.replace("0.", "0,"), "MA1.1 CTCF"),
    "meme in utf-16": (MEME.encode("utf-16"), "MA1.1 CTCF"),
    "meme in latin-1": (MEME.replace("none", "M\xfcller").encode("latin-1"), "MA1.1 CTCF"),
    "meme from windows": ("\ufeff" + MEME.replace("\n", "\r\n"), "MA1.1 CTCF"),
    "meme output": (format_meme_output("ACCGTAGG MEME-1", COUNTS), "ACCGTAGG MEME-1"),
    "streme": (format_meme("1-ACC STREME-1", COUNTS).replace("E= 0", "S= 1e-9"), "1-ACC STREME-1"),
    "jaspar": (JASPAR, "MA1.1 CTCF"),
    "jaspar in lower case": (JASPAR.lower(), "ma1.1 ctcf"),
    "jaspar with exponents": (JASPAR.replace("85", "8.5e+01"), "MA1.1 CTCF"),
    "jaspar in reverse order": (">X\n" + "\n".join(JASPAR.splitlines()[:0:-1]), "X"),
    "raw pfm": (format_rows(COUNTS.T), "CTCF"),
    "raw pfm with name": ("Cbf1\n" + format_rows(COUNTS.T, "{base}:\t{values}"), "Cbf1"),
    "homer": (format_homer("CTCF(Zf)/made-up/Homer", COUNTS), "CTCF(Zf)/made-up/Homer"),
    "hocomoco pcm": (PCM, "CTCF_HUMAN.H11MO.0.A"),
    "hocomoco pwm": (">X\n" + format_rows(np.log(4 * FREQUENCIES)), "X"),
    "log-odds in bits": (">X\n" + format_rows(np.log2(4 * FREQUENCIES).T), "X"),
    "cisbp": (CISBP, "CTCF"),
    "cisbp with title": ("Motif from our screen\n\n" + CISBP, "CTCF"),
    "cisbp with semicolons": (CISBP.replace("\t", ";").replace(".", ","), "CTCF"),
    "cisbp with fields": ("Motif\tM1_2.00\n" + format_cisbp("Ctcf", COUNTS), "M1_2.00 Ctcf"),
    "columns in reverse order": ("T G C A\n" + format_rows(COUNTS[:, ::-1]), "CTCF"),
    "extra columns": ("A C G T Pos Note\n" + format_rows(COUNTS, "{values} {position} x"), "CTCF"),
    "row names from R": (
        '"A" "C" "G" "T"\n' + format_rows(COUNTS, '"{position}" {values}'),
        "CTCF",
    ),
    "transfac": (TRANSFAC, "M1 CTCF"),
    "transfac without last terminator": (TRANSFAC.removesuffix("//\n"), "M1 CTCF"),
}


@pytest.mark.parametrize(("content", "expected_name"), VALID_FILES.values(), ids=VALID_FILES)
def test_read_motif_in_each_format(content, expected_name):
    (motif,) = read_content(content).motifs
    assert motif.name == expected_name
    np.testing.assert_allclose(motif.frequencies, FREQUENCIES, atol=1e-9)


@pytest.mark.parametrize("encode_rows", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_read_matrix_saved_as_table(encode_rows):
    rows = [["Pos", *"ACGT"], *([index, *row] for index, row in enumerate(FREQUENCIES.tolist(), 1))]
    (motif,) = read_content(encode_rows(rows)).motifs
    np.testing.assert_allclose(motif.frequencies, FREQUENCIES)


def test_unnamed_motif_is_named_after_file():
    (motif,) = read_content(gzip.compress(CISBP.encode()), "MA0139.1.pfm.gz").motifs
    assert motif.name == "MA0139.1"


def test_read_motifs_from_pipe():
    read_descriptor, write_descriptor = os.pipe()
    with open(write_descriptor, "w") as stream:
        stream.write(JASPAR)
    with open(read_descriptor):
        (motif,) = read_motifs(f"/dev/fd/{read_descriptor}")
    np.testing.assert_allclose(motif.frequencies, FREQUENCIES)


@pytest.mark.parametrize("is_by_base", [False, True])
@pytest.mark.parametrize("is_log_odds", [False, True])
def test_square_matrix_is_oriented_by_its_sums(is_by_base, is_log_odds):
    frequencies = normalize_counts(build_counts("ACCG"))
    values = np.log(4 * frequencies) if is_log_odds else frequencies
    (motif,) = read_content(">CTCF\n" + format_rows(values.T if is_by_base else values)).motifs
    np.testing.assert_allclose(motif.frequencies, frequencies)


@pytest.mark.parametrize("is_by_base", [False, True])
def test_square_matrix_is_oriented_like_other_matrices(is_by_base):
    matrices = [build_counts("GATC"), COUNTS]
    content = "".join(
        ">X\n" + format_rows(matrix.T if is_by_base else matrix) for matrix in matrices
    )
    actual = read_content(content).motifs[0].frequencies
    np.testing.assert_allclose(actual, normalize_counts(matrices[0]))


def test_position_without_counts_is_uniform():
    (motif,) = read_content(">X\n0 0 0 0\n3 1 0 0\n").motifs
    assert motif.frequencies.tolist() == [[0.25] * 4, [0.75, 0.25, 0, 0]]


@pytest.mark.parametrize(
    ("content", "expected_summary"),
    [
        (MEME + MEME, "MEME; 2 motifs"),
        (JASPAR, "JASPAR; 1 motif"),
        (
            VALID_FILES["hocomoco pwm"][0],
            "matrices with a row for each position; 1 motif; 1 converted from log-odds",
        ),
        (
            "Motif\tM2\nPos\tA\tC\tG\tT\n\n" + format_cisbp("Ctcf", COUNTS),
            "CIS-BP; 1 motif; 1 skipped with no matrix (M2)",
        ),
        (TRANSFAC + "AC  M2\nXX\n//\n", "TRANSFAC; 1 motif; 1 skipped with no matrix (M2)"),
        (
            MEME + "MOTIF M2\nletter-probability matrix: w= 0\n",
            "MEME; 1 motif; 1 skipped with no matrix (M2)",
        ),
    ],
)
def test_summary_counts_read_and_skipped_motifs(content, expected_summary):
    assert read_content(content).summary == expected_summary


INVALID_FILES = {
    "empty": ("", "contains no motif"),
    "truncated meme": (MEME[: MEME.index("URL") - 20], "line 5: .* declares w=8 but has 7 rows"),
    "meme without name": (MEME.replace("MOTIF", ""), "line 6: the matrix has no MOTIF line"),
    "meme with two matrices": (MEME + MEME.replace("MOTIF", ""), "has no MOTIF line"),
    "meme with log-odds": (MEME.replace("letter-probability", "log-odds"), "log-odds"),
    "meme with text": (
        "MOTIF X\nletter-probability matrix\n1 0 0 0\nx\n0 1 0 0",
        "line 4: .* text",
    ),
    "meme with nan": ("MOTIF X\nletter-probability matrix\n1 0 0 0\nnan nan nan nan", "'nan'"),
    "rna": (MEME.replace("ACGT", "ACGU"), "line 3: .* RNA motifs"),
    "rna rows": (JASPAR.replace("T  [", "U  ["), "RNA alphabet"),
    "protein": (MEME.replace("ACGT", "ACDEFGHIKLMNPQRSTVWY"), "protein motifs"),
    "short row": (PCM.replace("5\t85\t5\t5", "5\t85\t5", 1), "line 3: .* 3 values in this row"),
    "missing base": (JASPAR[: JASPAR.index("T  [")] + JASPAR, "line 1: .* rows for A, C, G, not"),
    "repeated base": (JASPAR.replace("T  [", "G  ["), "rows for A, C, G, G"),
    "missing position": (CISBP.replace("\n3\t", "\n4\t"), "line 4: .* position 4 out of sequence"),
    "missing column": ("Pos A C G\n1 8 1 1\n2 1 8 1\n", "columns for A, C, G, not"),
    "empty column": ("Pos A C G T\n1 8 1 1\n2 1 8 1\n", "line 2: .* 4 values .* 5 columns"),
    "protein columns": ("A C D E G T\n1 1 1 1 1 1\n", "columns for A, C, D, E"),
    "negative count": (JASPAR.replace("85", "-85", 1), "negative value -85"),
    "zeros": (">X\n0 0 0 0\n", "only zeros"),
    "overflow": (JASPAR.replace("85", "1e400", 1), "overflows"),
    "thousands": (JASPAR.replace("85", "1,085", 1), "line 2: .* '1,085', whose comma"),
    "ambiguous": (">X\n" + format_rows(build_counts("GATC")), "4 unlabeled"),
    "dinucleotides": (">X\n" + format_rows(np.ones((5, 16))), "5 rows of 16 values"),
    "two unnamed matrices": (format_rows(COUNTS) + "\n" + format_rows(COUNTS), "line 10: .* gap"),
    "two unnamed tables": (CISBP + CISBP, "several matrices"),
    "truncated transfac": (TRANSFAC[: TRANSFAC.index("06  ")], "ends within a matrix"),
    "joined transfac": (TRANSFAC.replace("//", "XX") * 2, "2 P0 lines"),
    "transfac with gap": (TRANSFAC.replace("03  ", "04  "), "row number does not match"),
    "fasta": (">chr1\nACGTACGT\n", "line 2: .* 'ACGTACGT', not a number"),
    "xml": ("<?xml version='1.0'?>\n<MEME>", "XML.* meme.txt"),
    "archive": (b"CTCF.pcm" + bytes(504) + PCM.encode(), "archive"),
}


@pytest.mark.parametrize(("content", "expected_message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_database_reports_reason(content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_content(content)


def test_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"is a directory.* Concatenate"):
        read_motifs(str(tmp_path))


def test_file_over_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MOTIF_FILE_LENGTH", 100)
    with pytest.raises(InputError, match="limit of 100 characters"):
        read_content(MEME)


def test_encoded_meme_round_trip():
    (motif,) = read_content(encode_meme([Motif("TFA_1", FREQUENCIES, site_count=3)])).motifs
    np.testing.assert_allclose(motif.frequencies, FREQUENCIES)


position_counts = st.lists(st.integers(0, 5000), min_size=4, max_size=4).filter(any)
count_matrices = st.lists(position_counts, min_size=1, max_size=7).map(np.array)


@DETERMINISTIC_SETTINGS
@given(
    matrices=st.lists(count_matrices, min_size=1, max_size=3),
    format_motif=st.sampled_from(FORMATTERS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_database_round_trip(matrices, format_motif, encoding, newline):
    # The names are equal, because databases repeat names.
    text = "".join(format_motif("CTCF", counts) for counts in matrices)
    motifs = read_content(text.replace("\n", newline).encode(encoding)).motifs
    for motif, counts in zip(motifs, matrices, strict=True):
        assert motif.name == "CTCF"
        np.testing.assert_allclose(motif.frequencies, normalize_counts(counts), atol=1e-9)


MUTATION_TOKENS = [b"", b"\n", b" ", b",", b"-", b">", b"[", b'"', b"A", b"9", b"e999", b"\xff"]


@pytest.mark.parametrize("format_motif", FORMATTERS)
@DETERMINISTIC_SETTINGS
@given(data=st.data())
def test_mutated_database_gives_frequencies_or_input_error(format_motif, data):
    content = bytearray((format_motif("CTCF", COUNTS[:4]) * 2).encode())
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        end = start + data.draw(st.integers(0, 20))
        content[start:end] = data.draw(st.sampled_from(MUTATION_TOKENS))
    try:
        motifs = read_content(bytes(content)).motifs
    except InputError:
        return
    for motif in motifs:
        assert motif.frequencies.min() >= 0
        np.testing.assert_allclose(motif.frequencies.sum(axis=1), 1)


@requires_real_data
def test_jaspar_database_has_same_frequencies_in_both_formats():
    path = SHARED_DATA_DIRECTORY / "motifs" / "JASPAR2024_CORE_fungi"
    meme_motifs = read_motifs(f"{path}.meme")
    jaspar_motifs = read_motifs(f"{path}.jaspar")
    assert len(meme_motifs) == 178
    for meme_motif, jaspar_motif in zip(meme_motifs, jaspar_motifs, strict=True):
        assert meme_motif.name == jaspar_motif.name
        np.testing.assert_allclose(meme_motif.frequencies, jaspar_motif.frequencies, atol=1e-5)


@pytest.mark.parametrize("header", ['"","1","2","3"', ",0,1,2"], ids=["R", "pandas"])
def test_header_of_position_numbers_is_not_a_matrix_row(tmp_path, header):
    path = tmp_path / "CTCF.csv"
    path.write_text(f"{header}\nA,9,0,0\nC,0,9,0\nG,0,0,0\nT,0,0,9\n")
    (motif,) = read_motifs(str(path))
    assert motif.frequencies.argmax(axis=1).tolist() == [0, 1, 3]
