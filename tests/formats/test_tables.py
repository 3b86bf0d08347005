"""The table reader gives the same rows for every form in which a table is saved."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_forms import SAVED_FORMS, encode_workbook

from tfscale.errors import InputError
from tfscale.formats.table_values import parse_integer
from tfscale.formats.tables import open_table


def read_rows(directory, content):
    path = directory / "table"
    path.write_bytes(content)
    with open_table(str(path), "a table", "Give a table.") as table:
        return list(table.rows)


def read_values(directory, content):
    return [row.values for row in read_rows(directory, content)]


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_form_gives_same_rows(tmp_path, form):
    rows = [
        ["My study, 2026"],
        ["cell", "dose", "count"],
        ["Müller glia", '5 µM; "fresh"', 17_000_001],
        ["T cell, naive", "", 3],
    ]
    expected = [[str(value) for value in row] for row in rows]
    actual = read_values(tmp_path, SAVED_FORMS[form](rows))
    assert actual[0][0] == expected[0][0]
    assert actual[1:] == expected[1:]


@pytest.mark.parametrize(
    ("text", "expected_last_row"),
    [
        ("R1.00,R2.00,P1\tC1\nR1.01,R2.01,P1\tC2\n", ["R1.01,R2.01,P1", "C2"]),
        ("chr1;1;2;1,5\nchr1;3;4;2,5\n", ["chr1", "3", "4", "2,5"]),
        ("cell,notes\na,x; y\nb,x; y\n", ["b", "x; y"]),
        ("A title with spaces\ncell, kind\nT cell, a b\n", ["T cell", "a b"]),
        ("Title\nSubtitle\nDate\na,b\n", ["a", "b"]),
        ("chr1    1   20\n  chr10 100  200 \n", ["chr10", "100", "200"]),
        ('a,b\n1,"two\nlines"\n', ["1", "two\nlines"]),
        ('# a,"b\nc,d\n', ["c", "d"]),
        ("a\tb\tc\nd\te\n", ["d", "e"]),
    ],
)
def test_delimiter_is_inferred(tmp_path, text, expected_last_row):
    assert read_values(tmp_path, text.encode())[-1] == expected_last_row


def test_rows_have_line_numbers_and_comments_are_yielded(tmp_path):
    rows = read_rows(tmp_path, b'# note\n\n,\na,b\n"#c",d')
    actual = [(row.line_number, row.is_comment, row.has_newline) for row in rows]
    assert actual == [(1, True, True), (4, False, True), (5, True, False)]
    rows = read_rows(tmp_path, encode_workbook([[], [], ["a", "b"]]))
    assert [row.line_number for row in rows] == [3]


def test_rows_after_the_preview_are_read(tmp_path):
    content = "".join(f"a\t{index}\n" for index in range(1000)).encode()
    assert [int(values[1]) for values in read_values(tmp_path, content)] == list(range(1000))


def test_worksheet_of_notes_is_skipped(tmp_path):
    workbook = encode_workbook([["Notes"], ["None yet"]], [["a", "b"]])
    assert read_values(tmp_path, workbook) == [["a", "b"]]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b'a,b\nc,"d\ne,f\n', "line 2: the row is not valid comma-separated"),
        (encode_workbook([["a", "b"]], [["c", "d"]]), "worksheets 'Sheet1', 'Sheet2'"),
        (encode_workbook([["a", "b"]])[:200], "ZIP archive or a corrupt spreadsheet"),
        (b"a,b\n" * 300_000 + b"\xb5,c\n", "mixed encodings"),
    ],
    ids=["unclosed quote", "two tables", "truncated workbook", "late Latin-1"],
)
def test_unreadable_table_names_the_cause(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_rows(tmp_path, content)


VALUES = st.text("abcXYZ019._-:µé", min_size=1, max_size=8)


@given(
    rows=st.integers(2, 5).flatmap(
        lambda width: st.lists(st.lists(VALUES, min_size=width, max_size=width), min_size=1)
    ),
    form=st.sampled_from(list(SAVED_FORMS)),
)
def test_any_table_round_trips(tmp_path_factory, rows, form):
    assert read_values(tmp_path_factory.getbasetemp(), SAVED_FORMS[form](rows)) == rows


@given(form=st.sampled_from(list(SAVED_FORMS)), data=st.data())
def test_mutated_table_gives_rows_or_input_error(tmp_path_factory, form, data):
    content = bytearray(SAVED_FORMS[form]([["a", "b c", 1]] * 5))
    for index in data.draw(st.lists(st.integers(0, len(content) - 1), max_size=3)):
        content[index] = data.draw(st.integers(0, 255))
    try:
        rows = read_rows(tmp_path_factory.getbasetemp(), bytes(content))
    except InputError as error:
        assert error.reason
    else:
        assert all(any(row.values) for row in rows)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("17", 17), ("17.0", 17), ("1e+05", 100_000), ("1,234,567", 1_234_567), ("1 234", 1234)],
)
def test_parse_integer_accepts_exact_forms(text, expected):
    assert parse_integer(text, "start") == expected


@pytest.mark.parametrize("text", ["1.7E+07", "1.000", "1,5", "12,34", "0,123", ""])
def test_parse_integer_rejects_rounded_and_ambiguous_forms(text):
    with pytest.raises(ValueError, match="not an integer"):
        parse_integer(text, "start")
