"""A mock of the ENCODE portal on loopback: /metadata/, /search/ and redirected downloads.

It follows ENCODE-DCC/encoded: reports/metadata.py, reports/constants.py, reports/batch_download.py
and types/dataset.py. Its tables have a subset of the portal's columns, in the portal's order.
"""

import hashlib
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

# The host in the tests' tables. It is loopback, and tfscale must not contact it.
TABLE_HOST_URL = "http://127.0.0.1:9"
NARROWPEAK = "bed narrowPeak"
IDR_PEAKS = "IDR thresholded peaks"
EXTENSION_BY_FORMAT = {
    "bam": "bam",
    "bigWig": "bigWig",
    "bed narrowPeak": "bed.gz",
    "fastq": "fastq.gz",
}


class LoggedRequest(NamedTuple):
    timestamp: float
    path: str
    range_header: str | None


def build_file_content(accession):
    return accession.encode() * 30_000


def build_metadata_row(file_id, experiment_id, file_format, output_type, replicates, **overrides):
    """Build a row of metadata.tsv. An underscore in a key of `overrides` represents a space.

    The key `properties` has what the portal knows but does not write to the table: the file's
    `preferred_default`, and the experiment's `life_stage_age` and `replicates`.
    """
    accession = f"ENCFF{file_id:03d}AAA"
    filename = f"{accession}.{EXTENSION_BY_FORMAT[file_format]}"
    content = build_file_content(accession)
    is_chip_seq = "peaks" in output_type or "p-value" in output_type
    row = {
        "File accession": accession,
        "File format": file_format,
        "Output type": output_type,
        "File assembly": "GRCh38",
        "Experiment accession": f"ENCSR{experiment_id:03d}AAA",
        "Assay": "TF ChIP-seq" if is_chip_seq else "DNase-seq",
        "Donor(s)": "/human-donors/ENCDO000AAA/",
        "Biosample term name": "K562",
        "Biosample type": "cell line",
        "Biosample treatments": "",
        "Biosample treatments amount": "",
        "Biosample treatments duration": "",
        "Biosample genetic modifications methods": "",
        "Biosample genetic modifications categories": "",
        "Biosample genetic modifications targets": "",
        "Experiment target": "CTCF-human" if is_chip_seq else "",
        "Experiment date released": "2020-01-01",
        "Biological replicate(s)": replicates,
        "Size": str(len(content)),
        "md5sum": hashlib.md5(content).hexdigest(),
        "File download URL": f"{TABLE_HOST_URL}/files/{accession}/@@download/{filename}",
        "File Status": "released",
        "File analysis title": "ENCODE4 v1.5.1 GRCh38",
        "File analysis status": "released",
        "Audit NOT_COMPLIANT": "",
        "Audit ERROR": "",
        "properties": {},
    }
    for key, value in overrides.items():
        column = "Audit NOT_COMPLIANT" if key == "Audit_NOT_COMPLIANT" else key.replace("_", " ")
        assert column in row
        row[column] = value
    return row


METADATA_COLUMNS = [
    column for column in build_metadata_row(0, 0, "bam", "", "") if column != "properties"
]


def build_metadata_table(rows):
    """Return the header and the values of `rows`, as lists of strings."""
    return [METADATA_COLUMNS, *([row[column] for column in METADATA_COLUMNS] for row in rows)]


def format_metadata_table(rows):
    return "".join("\t".join(values) + "\n" for values in build_metadata_table(rows))


def format_files_txt(rows, query, cart_experiments=()):
    """Format what the Download button gives for a search with `query`, or for a cart."""
    first_line = f'"{TABLE_HOST_URL}/metadata/?{query}"'
    if cart_experiments:
        elements = json.dumps({"elements": [f"/experiments/{name}/" for name in cart_experiments]})
        first_line += (
            ' -X GET -H "Accept: text/tsv" -H "Content-Type: application/json" '
            f"--data '{elements}'"
        )
    return "".join(
        f"{line}\n" for line in [first_line, *(row["File download URL"] for row in rows)]
    )


def matches_query(row, query):
    """Return whether `row` has one of the values of each filter in `query`."""
    value_by_field = {
        "type": "Experiment",
        "accession": row["Experiment accession"],
        "files.accession": row["File accession"],
        "files.preferred_default": json.dumps(row["properties"].get("preferred_default")),
    }
    return all(
        value_by_field.get(field) in values
        for field, values in query.items()
        if field not in ("field", "format", "limit")
    )


class PortalRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        request = LoggedRequest(time.monotonic(), url.path, self.headers["Range"])
        self.server.request_log.append(request)
        if url.path == "/metadata/":
            self.send_metadata(parse_qs(url.query))
            return
        if url.path == "/search/":
            self.send_search_result(parse_qs(url.query))
            return
        accession = url.path.split("/")[2]
        if "@@download" in url.path:
            self.send_reply(307, Location=f"/bucket/{accession}?Signature=secret")
            return
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.send_file(build_file_content(accession), fault)

    def find_rows(self, query):
        # The `files` of a public experiment have no other status.
        return [
            row
            for row in self.server.rows
            if row["File Status"] in ("released", "archived") and matches_query(row, query)
        ]

    def send_metadata(self, query):
        if len(query.get("type", ())) != 1:
            self.send_reply(400)
            return
        # A search with no results gives only the header.
        self.send_reply(200, format_metadata_table(self.find_rows(query)).encode())

    def send_search_result(self, query):
        if self.server.search_status != 200 or query.get("format") != ["json"]:
            self.send_reply(self.server.search_status, b"<!DOCTYPE html>")
            return
        requested_keys = {field.split(".")[0] for field in query["field"]}
        experiments = {}
        for row in self.find_rows(query):
            accession = row["Experiment accession"]
            properties = {"accession": accession, "date_released": row["Experiment date released"]}
            properties.update(row["properties"])
            experiment = {key: properties[key] for key in requested_keys & properties.keys()}
            experiments[accession] = {"@id": f"/experiments/{accession}/", **experiment}
        body = json.dumps({"@graph": list(experiments.values()), "total": len(experiments)})
        self.send_reply(200 if experiments else 404, body.encode())

    def send_file(self, content, fault):
        if isinstance(fault, int):
            self.send_reply(fault)
            return
        start = 0
        if self.headers["Range"] and fault != "ignore_range":
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        if start >= len(content):
            self.send_reply(416)
            return
        body = content[start:]
        if fault == "corrupt":
            body = body.lower()
        max_body_bytes = len(body) // 2 if fault == "truncate" else None
        self.send_reply(206 if start else 200, body, max_body_bytes)

    def send_reply(self, status, body=b"", max_body_bytes=None, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[:max_body_bytes])

    def log_message(self, *_):
        pass


@contextmanager
def run_portal_server(rows):
    """Serve the metadata `rows` and their files, and yield the server.

    `server.request_log` records every request. Each download consumes one item of `server.faults`:
    an HTTP status, "truncate", "corrupt" or "ignore_range". `server.search_status` is the status of
    /search/.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), PortalRequestHandler) as server:
        server.rows = rows
        server.request_log = []
        server.faults = []
        server.search_status = 200
        thread = threading.Thread(
            target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True
        )
        thread.start()
        yield server
        server.shutdown()
