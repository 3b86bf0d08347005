"""The entry point's imports, and its handling of stream and locale errors."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from helpers import TFSCALE_COMMAND, run_tfscale

from tfscale.cli.app import app


def list_imported_modules(script):
    command = [sys.executable, "-c", f"import sys\n{script}\nprint(*sys.modules)"]
    output = subprocess.check_output(command, text=True)
    return set(output.splitlines()[-1].split())


def list_help_modules(*command_names):
    arguments = [*command_names, "--help"]
    return list_imported_modules(
        f"from tfscale.cli.app import app\napp({arguments}, standalone_mode=False)"
    )


def test_no_command_has_two_options_of_one_name():
    commands = [typer.main.get_command(app)]
    option_count = 0
    while commands:
        command = commands.pop()
        commands += getattr(command, "commands", {}).values()
        names = [name for parameter in command.params for name in parameter.opts]
        assert len(names) == len(set(names)), command.name
        option_count += len(names)
    assert option_count > 100


def test_help_imports_no_large_library():
    assert not list_help_modules() & {"numpy", "pyarrow", "pydantic", "ray", "torch"}


def test_subcommand_help_imports_no_numerical_library():
    # Typer itself imports pydantic when it parses the name of a subcommand.
    assert not list_help_modules("submit", "train") & {"numpy", "pyarrow", "ray", "torch"}


def test_inference_driver_imports_neither_torch_nor_ray():
    script = "from tfscale.cli import job_execution\n"
    for module_name in ("predict.pipeline", "evaluate.pipeline", "dream"):
        script += f"import tfscale.pipelines.{module_name}\n"
    assert not list_imported_modules(script) & {"ray", "torch"}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")
@pytest.mark.parametrize("is_unbuffered", ["", "1"])
@pytest.mark.parametrize("argument", ["--version", "workdir"])
def test_full_stdout_gives_one_message(tmp_path, argument, is_unbuffered):
    with open("/dev/full", "w") as stdout:
        process = subprocess.run(
            [*TFSCALE_COMMAND, argument],
            cwd=tmp_path,
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": is_unbuffered},
            text=True,
        )
    (message,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert "stdout" in message
    assert "No space left" in message


@pytest.mark.parametrize("cell_options", [[], ["--cell", "gammé"]])
def test_name_that_locale_cannot_encode_gives_one_message(golden_dataset_directory, cell_options):
    for path in (Path("samples.csv"), Path("tfscale.yaml")):
        text = path.read_text().replace("\ngamma", "\ngammé").replace("[gamma]", "[gammé]")
        path.write_text(text, encoding="utf-8")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = ["submit", "coverage", *cell_options, "--out", "out"]
    process = run_tfscale(*arguments, cwd=".", env=environment, expected_exit_code=2)
    (message,) = process.stderr.splitlines()
    assert "gamm" in message
    assert "UTF-8 locale" in message
