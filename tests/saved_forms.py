"""Writes one table in each of the forms in which people and spreadsheets save it."""

import csv
import gzip
import io
import zipfile
from xml.sax.saxutils import escape

SPREADSHEET_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONSHIP_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PACKAGE_NAMESPACE = "http://schemas.openxmlformats.org/package/2006/relationships"


def encode_text(rows, delimiter="\t", encoding="utf-8", newline="\n", quoting=csv.QUOTE_MINIMAL):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator=newline, quoting=quoting).writerows(rows)
    return stream.getvalue().encode(encoding)


def encode_workbook(*worksheets):
    """Return an .xlsx file with a worksheet for each list of rows. Numbers are stored as such."""
    sheets = ""
    relationships = ""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for number, rows in enumerate(worksheets, 1):
            sheets += f'<sheet name="Sheet{number}" sheetId="{number}" r:id="rId{number}"/>'
            relationships += (
                f'<Relationship Id="rId{number}" Type="{RELATIONSHIP_NAMESPACE}/worksheet" '
                f'Target="worksheets/sheet{number}.xml"/>'
            )
            archive.writestr(f"xl/worksheets/sheet{number}.xml", _format_worksheet(rows))
        archive.writestr(
            "_rels/.rels",
            f'<Relationships xmlns="{PACKAGE_NAMESPACE}"><Relationship Id="rId1" '
            f'Type="{RELATIONSHIP_NAMESPACE}/officeDocument" Target="xl/workbook.xml"/>'
            "</Relationships>",
        )
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{SPREADSHEET_NAMESPACE}" xmlns:r="{RELATIONSHIP_NAMESPACE}">'
            f"<sheets>{sheets}</sheets></workbook>",
        )
        archive.writestr(
            "xl/_rels/workbook.xml.rels",
            f'<Relationships xmlns="{PACKAGE_NAMESPACE}">{relationships}</Relationships>',
        )
    return stream.getvalue()


def _format_worksheet(rows):
    body = ""
    for row_number, row in enumerate(rows, 1):
        body += f'<row r="{row_number}">'
        for column_index, value in enumerate(row):
            reference = f"{chr(ord('A') + column_index)}{row_number}"
            if isinstance(value, str):
                body += f'<c r="{reference}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
            else:
                body += f'<c r="{reference}"><v>{value}</v></c>'
        body += "</row>"
    return f'<worksheet xmlns="{SPREADSHEET_NAMESPACE}"><sheetData>{body}</sheetData></worksheet>'


# Each function takes rows, and returns a file's content.
SAVED_FORMS = {
    "tsv": encode_text,
    "csv": lambda rows: encode_text(rows, ","),
    "quoted csv": lambda rows: encode_text(rows, ",", quoting=csv.QUOTE_ALL),
    "excel csv": lambda rows: encode_text(rows, ",", "utf-8-sig", "\r\n"),
    "european csv": lambda rows: b"sep=;\r\n" + encode_text(rows, ";", "cp1252", "\r\n"),
    "unicode text": lambda rows: encode_text(rows, "\t", "utf-16", "\r\n"),
    "mac text": lambda rows: encode_text(rows, newline="\r"),
    "gzip": lambda rows: gzip.compress(encode_text(rows)),
    "xlsx": encode_workbook,
}
