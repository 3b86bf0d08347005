"""Write a release's golden files: `python tests/golden/generate.py tests/golden/v1`.

Run it once for each new format version, with that release installed. Never regenerate an existing
directory: its files are what users have stored.

So that it runs with any release, this script uses only documented names, and the Typer application
beside the entry point. Every release gets the inputs in `v1/study`: the demo's simulation at
165 kb, with a triangular signal peak and two alleles at each summit of TFA in one cell.
"""

import argparse
import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import typer.main
import yaml

from tfscale import api
from tfscale.cli.app import app

INPUT_DIRECTORY = Path(__file__).parent / "v1" / "study"
# The path is fixed, because results record the absolute paths of their inputs.
BUILD_DIRECTORY = Path("/tmp/golden")
PREDICTED_REGION = "chrC:1-3000"
TRAINING_STEPS = {
    "atlas": 200,
    "leopard": 40,
    "leopard-200bp": 40,
    "gnet": 40,
    "fcnsignal": 40,
    "bpnet": 60,
}


def run_command(command_line):
    subprocess.run(
        [sys.executable, "-m", "tfscale", *command_line.split()], check=True, cwd=BUILD_DIRECTORY
    )


def train_models():
    for architecture, step_count in TRAINING_STEPS.items():
        job_name = "tfscale" if architecture.startswith(("atlas", "leopard")) else "signal"
        options = "--motifs study/motifs.jaspar" if architecture == "atlas" else "--tf TFA"
        if architecture == "bpnet":
            # At the default learning rate, the output is constant on this dataset.
            options += " --set training.learning_rate=0.0003"
        run_command(
            f"submit train -c study/{job_name}.yaml --arch {architecture} {options} --workers 1 "
            f"--set training.max_steps={step_count} --set training.max_minutes= "
            f"--set training.validations=2 --out models/{architecture}"
        )
    run_command("pack models/atlas --out models/atlas.zip")


def write_results():
    atlas = "-c study/tfscale.yaml --model models/atlas"
    gnet = "-c study/signal.yaml --model models/gnet"
    commands = {
        "predictions": f"submit predict {atlas} --region chrC --exact --tf TFA --no-bigwigs",
        "tracks": f"submit predict {atlas} --region chrC",
        "evaluation": f"submit evaluate {atlas} --tf TFA --motifs study/motifs.jaspar",
        "signal_evaluation": f"submit evaluate {gnet}",
        "sequences": f"submit predict {gnet} --sequences study/sequences.fa",
        "variants": f"submit variants study/variants.vcf {atlas} --cell gamma",
        "motifs": f"submit motifs {atlas} --tf TFA --region chrA --motifs study/motifs.jaspar",
        "submission": f"submit dream {atlas} --regions study/regions.bed --cell gamma",
        "stability": "submit stability -c study/tfscale.yaml",
        "coverage": "submit coverage -c study/signal.yaml",
        "explanation": f"explain chrC:1001-1400 {atlas} --tf TFA --cell gamma",
        "differential": "differential results/tracks alpha gamma",
    }
    for name, command_line in commands.items():
        run_command(f"{command_line} --out results/{name}")


def write_expected_predictions():
    project = api.Project(BUILD_DIRECTORY / "study/tfscale.yaml", workdir=BUILD_DIRECTORY / "work")
    predictions = {}
    for architecture in TRAINING_STEPS:
        model = api.load_model(BUILD_DIRECTORY / "models" / architecture)
        prediction = model.predict(project, PREDICTED_REGION, cells="gamma", exact=True)
        predictions[architecture] = prediction.values
    np.savez_compressed(BUILD_DIRECTORY / "predictions.npz", **predictions)


def list_commands(command, path):
    """Yield each visible command's name, with its options and its argument count."""
    options = []
    argument_count = 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            argument_count += 1
        else:
            options += [*parameter.opts, *parameter.secondary_opts]
    yield " ".join(path), {"options": options, "argument_count": argument_count}
    for name, subcommand in getattr(command, "commands", {}).items():
        if not subcommand.hidden:
            yield from list_commands(subcommand, [*path, name])


def write_interface():
    callables = {"load_model": api.load_model, "Project": api.Project}
    for cls in (api.Project, api.Model):
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            if not name.startswith("_"):
                callables[f"{cls.__name__}.{name}"] = method
    signatures = {}
    for name, function in callables.items():
        parameters = inspect.signature(function).parameters.values()
        signatures[name] = {parameter.name: parameter.kind.name for parameter in parameters}
    interface = {
        "commands": dict(list_commands(typer.main.get_command(app), ["tfscale"])),
        "signatures": signatures,
        "job": yaml.safe_load((INPUT_DIRECTORY / "every_key.yaml").read_text()),
    }
    (BUILD_DIRECTORY / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    BUILD_DIRECTORY.mkdir()
    shutil.copytree(INPUT_DIRECTORY, BUILD_DIRECTORY / "study")
    write_interface()
    train_models()
    write_results()
    write_expected_predictions()
    shutil.copytree(BUILD_DIRECTORY, output_directory, ignore=shutil.ignore_patterns("*work"))
    shutil.rmtree(BUILD_DIRECTORY)


if __name__ == "__main__":
    main()
