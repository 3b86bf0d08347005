"""Tests which files a command may replace in its output directory."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from helpers import RESET_SIGINT, read_directory_bytes, requires_strace, run_tfscale

PREDICT_ARGUMENTS = ["submit", "predict", "--model", "model", "--region", "chrC"]

pytestmark = pytest.mark.usefixtures("golden_dataset_directory")


def list_track_files(directory):
    return sorted(path.name for path in Path(directory).glob("TF*"))


def replace_in_sheet(old_text, new_text):
    sheet = Path("samples.csv")
    sheet.write_text(sheet.read_text().replace(old_text, new_text))


@pytest.mark.parametrize("overwrite_options", [[], ["--overwrite"]])
@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize(
    ("command", "input_name", "output_name"),
    [
        (PREDICT_ARGUMENTS, "TFA.gamma.bed", "TFA.gamma.narrowPeak"),
        (["submit", "coverage"], "alpha.bw", "alpha.accessibility.bw"),
        (["submit", "evaluate", "--model", "model"], "TFA.alpha.bed", "curves.json"),
    ],
)
def test_input_is_never_replaced(
    tfscale_cli, command, input_name, output_name, is_linked, overwrite_options
):
    os.rename(input_name, output_name)
    if is_linked:
        os.symlink(output_name, input_name)
    else:
        replace_in_sheet(input_name, output_name)
    expected = Path(output_name).read_bytes()
    message = tfscale_cli(*command, "--out", ".", *overwrite_options, expected_exit_code=2).err
    assert f"{output_name}: this is an input of the job" in message
    assert Path(output_name).read_bytes() == expected


def test_input_from_earlier_result_is_never_deleted(tfscale_cli):
    tfscale_cli("submit", "coverage", "--out", "tracks")
    replace_in_sheet("alpha.bw", "tracks/alpha.accessibility.bw")
    expected = read_directory_bytes("tracks")
    arguments = ["--cell", "beta", "--out", "tracks", "--overwrite"]
    assert "is an input" in tfscale_cli("submit", "coverage", *arguments, expected_exit_code=2).err
    assert read_directory_bytes("tracks") == expected


@pytest.mark.parametrize("path", ["TFA.alpha.bed", "tfscale.yaml", "p/metrics.json"])
def test_report_never_replaces_input_or_result(tfscale_cli, path):
    tfscale_cli(*PREDICT_ARGUMENTS, "--out", "p")
    expected = Path(path).read_bytes()
    tfscale_cli("report", "p", "--out", path, "--overwrite", expected_exit_code=2)
    assert Path(path).read_bytes() == expected


@pytest.mark.parametrize(
    "command",
    [
        [*PREDICT_ARGUMENTS, "--out", "model/weights"],
        [*PREDICT_ARGUMENTS, "--out", "link/new"],
        ["submit", "train", "--out", "model/new"],
        ["pack", "model", "--out", "model/packed.zip"],
        ["report", "model", "--out", "model/other.html"],
    ],
)
def test_output_inside_model_is_refused(tfscale_cli, command):
    os.symlink("model/weights", "link")
    expected = read_directory_bytes("model")
    assert "inside the model" in tfscale_cli(*command, "--overwrite", expected_exit_code=2).err
    assert read_directory_bytes("model") == expected


@pytest.mark.parametrize("name", ["TFA.beta.bw", "TFA.beta.narrowPeak", "report.html"])
@pytest.mark.parametrize(
    "edit_content", [lambda data: data + b"#\n", lambda data: bytes(len(data))]
)
@pytest.mark.slow
def test_changed_result_file_is_reported_and_preserved(tfscale_cli, name, edit_content):
    tfscale_cli(*PREDICT_ARGUMENTS, "--out", "p")
    path = Path("p", name)
    edited_content = edit_content(path.read_bytes())
    path.write_bytes(edited_content)
    assert (
        f"{name} changed" in tfscale_cli(*PREDICT_ARGUMENTS, "--out", "p", expected_exit_code=2).err
    )
    assert path.read_bytes() == edited_content
    tfscale_cli(*PREDICT_ARGUMENTS, "--out", "p", "--overwrite")
    assert path.read_bytes() != edited_content


def test_missing_result_file_is_recomputed(tfscale_cli):
    tfscale_cli(*PREDICT_ARGUMENTS, "--out", "p")
    expected = Path("p/TFA.beta.bw").read_bytes()
    os.remove("p/TFA.beta.bw")
    tfscale_cli(*PREDICT_ARGUMENTS, "--out", "p")
    assert Path("p/TFA.beta.bw").read_bytes() == expected


def test_report_replaces_edited_page_only_with_overwrite(tfscale_cli):
    tfscale_cli(*PREDICT_ARGUMENTS, "--out", "p")
    Path("p/report.html").write_text("annotated")
    assert "edited" in tfscale_cli("report", "p", expected_exit_code=2).err
    assert Path("p/report.html").read_text() == "annotated"
    tfscale_cli("report", "p", "--overwrite")
    assert "already made" in tfscale_cli(*PREDICT_ARGUMENTS, "--out", "p").err


def test_overwrite_of_copy_without_manifest_leaves_no_stale_files(tfscale_cli):
    tfscale_cli(*PREDICT_ARGUMENTS, "--out", "p")
    shutil.copytree("p", "copy", ignore=shutil.ignore_patterns(".*"))
    Path("copy/user.bw").write_text("user data")
    arguments = ["submit", "evaluate", "--predictions", "copy", "--out", "copy", "--overwrite"]
    assert "another kind of result" in tfscale_cli(*arguments, expected_exit_code=2).err
    tfscale_cli(*PREDICT_ARGUMENTS, "--tf", "TFB", "--cell", "beta", "--out", "copy", "--overwrite")
    assert list_track_files("copy") == ["TFB.beta.bw", "TFB.beta.narrowPeak"]
    assert Path("copy/user.bw").read_text() == "user data"


def test_overwrite_of_copy_over_another_result_leaves_no_stale_files(tfscale_cli):
    tfscale_cli(*PREDICT_ARGUMENTS, "--tf", "TFA", "--cell", "alpha", "--out", "p")
    tfscale_cli(*PREDICT_ARGUMENTS, "--tf", "TFA", "--cell", "beta", "--out", "q")
    shutil.copytree("q", "p", ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    tfscale_cli(*PREDICT_ARGUMENTS, "--tf", "TFB", "--cell", "beta", "--out", "p", "--overwrite")
    assert list_track_files("p") == ["TFB.beta.bw", "TFB.beta.narrowPeak"]


def test_overwrite_of_copy_without_any_file_list_is_refused(tfscale_cli):
    tfscale_cli(*PREDICT_ARGUMENTS, "--out", "p")
    shutil.copytree("p", "copy", ignore=shutil.ignore_patterns(".*", "run.json"))
    expected = read_directory_bytes("copy")
    arguments = ["--tf", "TFB", "--out", "copy", "--overwrite"]
    assert "TFA.alpha.bw" in tfscale_cli(*PREDICT_ARGUMENTS, *arguments, expected_exit_code=2).err
    assert read_directory_bytes("copy") == expected


def test_overwrite_of_model_without_manifest_deletes_its_weights(train_cli):
    os.remove("model/.tfscale.json")
    (old_weights,) = os.listdir("model/weights")
    train_cli("--tf", "TFB", "--set", "training.max_steps=2", "--out", "model", "--overwrite")
    (new_weights,) = os.listdir("model/weights")
    assert new_weights != old_weights


@pytest.mark.slow
@requires_strace
@pytest.mark.parametrize("signal_name", ["INT", "TERM", "KILL"])
def test_signal_during_commit_leaves_complete_result(
    tfscale_cli, golden_dataset_directory, signal_name
):
    tfscale_cli("submit", "coverage", "--out", "out")
    # The signal arrives as the first old file is moved away.
    old_path = golden_dataset_directory / "out/gamma.accessibility.bw"
    strace = ["strace", "-o", os.devnull, "-P", old_path]
    strace += ["-e", f"inject=/rename:signal={signal_name}"]
    arguments = ["submit", "coverage", "--cell", "beta", "--out", "out", "--overwrite"]
    is_killed = signal_name == "KILL"
    exit_code = -signal.SIGKILL if is_killed else 130
    run_tfscale(
        *arguments,
        cwd=".",
        command_prefix=strace,
        expected_exit_code=exit_code,
        preexec_fn=RESET_SIGINT,
    )
    tfscale_cli("report", "out")
    expected = json.loads(Path("out/run.json").read_text())["files"]
    assert sorted(path.name for path in Path("out").glob("*.bw")) == expected
    assert len(expected) == (3 if is_killed else 1)
