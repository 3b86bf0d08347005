import json
import os
import re
import shutil
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import assert_same_results, write_simulated_motifs

# A spreadsheet formula, HTML markup, a shell command, a relative path and a template expression.
UNSAFE_CELL_NAME = '=<script>alert("x")</script> $(rm) ../&{{7*7}}'
EXPECTED_REPORT_PHRASES = [
    "Input checks",
    "Every TF in every cell",
    "Precision, recall and ROC",
    "Calibration",
    "Example loci",
    "Motif logos",
    "Training",
    "What was run",
    "logistic regression",
    "The largest differences",
    "tfscale submit predict",
    f"TFA in {UNSAFE_CELL_NAME}",
]
MODEL_OPTIONS = ["--model", "model", "--tf", "TFA"]
PREDICT_ARGUMENTS = ["submit", "predict", *MODEL_OPTIONS, "--region", "chrC"]


class ParsedPage(HTMLParser):
    """The tag names, URLs and text of an HTML page."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def escape_quotes(text):
    return text.replace('"', '""')


@pytest.fixture
def result_directories(tfscale_cli, dataset_directory, demo_run):
    """The demo's model and four results, with the cell gamma renamed to UNSAFE_CELL_NAME."""
    shutil.copytree(demo_run.output_directory / "study", dataset_directory, dirs_exist_ok=True)
    shutil.copytree(demo_run.output_directory / "model", "model")
    sheet_path = Path("samples.csv")
    csv_field = f'"{escape_quotes(UNSAFE_CELL_NAME)}"'
    sheet_path.write_text(re.sub("(?m)^gamma", csv_field, sheet_path.read_text()))
    job_path = Path("tfscale.yaml")
    job_path.write_text(job_path.read_text().replace("[gamma]", json.dumps([UNSAFE_CELL_NAME])))

    motif_options = ["--motifs", write_simulated_motifs("motifs.jaspar")]
    tfscale_cli(*PREDICT_ARGUMENTS, "--out", "predictions")
    tfscale_cli("submit", "evaluate", *MODEL_OPTIONS, *motif_options, "--out", "evaluation")
    tfscale_cli("submit", "motifs", *MODEL_OPTIONS, "--out", "motifs")
    tfscale_cli("differential", "predictions", "alpha", UNSAFE_CELL_NAME, "--out", "differences")
    return ["model", "predictions", "evaluation", "motifs", "differences"]


def test_report_is_self_contained_and_escapes_names(tfscale_cli, result_directories):
    report_path = Path("predictions/report.html")
    expected_page = report_path.read_bytes()
    report_path.unlink()
    assert "already made" in tfscale_cli(*PREDICT_ARGUMENTS, "--out", "predictions").err
    tfscale_cli("report", "predictions")
    assert report_path.read_bytes() == expected_page

    tfscale_cli("report", *result_directories, "--out", "all.html")
    page = ParsedPage(Path("all.html").read_text())
    for phrase in EXPECTED_REPORT_PHRASES:
        assert phrase in page.text
    assert "script" not in page.tags
    assert {"polyline", "img"} <= page.tags
    assert all(url.startswith("data:image/png") for url in page.urls)

    table = Path("differences/differential.tsv").read_text()
    assert f"'{escape_quotes(UNSAFE_CELL_NAME)}" in table
    resources = ElementTree.parse("predictions/igv_session.xml").findall(".//Resource")
    assert len(resources) == 6
    assert f"TFA in {UNSAFE_CELL_NAME}" in [resource.get("name") for resource in resources]
    assert all(resource.get("path") in os.listdir("predictions") for resource in resources)

    output = tfscale_cli("report", "predictions", "--out", "all.html", expected_exit_code=2)
    assert "already exists" in output.err
    assert "no run.json" in tfscale_cli("report", ".", expected_exit_code=2).err


def test_packed_model_is_self_contained(
    tfscale_cli, dataset_directory, trained_model, reference_predictions
):
    shutil.copytree(trained_model.model_directory, "model")
    tfscale_cli("pack", "model")
    assert "already exists" in tfscale_cli("pack", "model", expected_exit_code=2).err
    shutil.rmtree("model")
    with zipfile.ZipFile("model.zip", "a") as archive:
        archive.writestr("../../../escaped", "x")

    tfscale_cli("submit", "predict", "--model", "model.zip", "--out", "predictions")
    assert_same_results("predictions", reference_predictions, 0.02)
    assert not list(dataset_directory.rglob("escaped"))

    Path("short.zip").write_bytes(Path("model.zip").read_bytes()[:-500])
    output = tfscale_cli("submit", "predict", "--model", "short.zip", expected_exit_code=2)
    assert "truncated" in output.err
