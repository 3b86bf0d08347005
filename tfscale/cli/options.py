"""The choices and single options that several commands share."""

import shlex
import sys
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

import typer

DEFAULT_WORKDIR = "tfscale-work"


class DeviceChoice(StrEnum):
    """The values of --device."""

    AUTO = "auto"
    CPU = "cpu"
    GPU = "gpu"


class WorkdirSubdirectoryChoice(StrEnum):
    """The values of `workdir --free`."""

    PREPARED = "prepared"
    SCRATCH = "scratch"
    LOGS = "logs"


class PoolingChoice(StrEnum):
    """The values of --pool."""

    MAX = "max"
    MEAN = "mean"


class TableFormatChoice(StrEnum):
    """The values of `submit variants --format`."""

    TSV = "tsv"
    PARQUET = "parquet"


class DreamRoundChoice(StrEnum):
    """The values of `submit dream --round`."""

    LEADERBOARD = "L"
    FINAL = "F"
    BENCHMARK = "B"


ConfigOption = Annotated[
    str | None,
    typer.Option("--config", "-c", metavar="FILE", help="The job file; by default tfscale.yaml."),
]
WorkdirOption = Annotated[
    str,
    typer.Option(
        "--workdir",
        metavar="DIR",
        help="A directory or s3:// address for prepared inputs and scratch files.",
    ),
]
OverridesOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the job file. Repeatable."),
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace an earlier result at the output path.")
]
# The help gives examples only, because the registry of architectures imports numpy.
ArchitectureOption = Annotated[
    str | None,
    typer.Option(
        "--arch",
        help="An architecture in docs/models.md, such as atlas (the default), leopard or gnet.",
    ),
]
MotifDatabaseOption = Annotated[
    str | None,
    typer.Option("--motifs", metavar="DB", help="Known motifs, as MEME, JASPAR, HOMER or similar."),
]
ModelsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--model", help="A model's directory or zip file; by default each TF's newest. Repeatable."
    ),
]
TfsOption = Annotated[
    list[str] | None, typer.Option("--tf", help="A TF; by default all. Repeatable.")
]
CellsOption = Annotated[list[str] | None, typer.Option("--cell", help="A cell type. Repeatable.")]
ExactOption = Annotated[
    bool, typer.Option("--exact", help="Compute in float32, and do not round the scores.")
]
PoolingOption = Annotated[
    PoolingChoice, typer.Option("--pool", help="How the scores of a bin's bases are pooled.")
]


def get_command_line() -> str:
    """Return this process's command as a shell would take it."""
    return shlex.join(["tfscale", *sys.argv[1:]])


def build_config_overrides(
    set_options: list[str] | None, option_values: Mapping[str, object]
) -> list[str]:
    """Return the KEY=VALUE overrides of the job file, in order of increasing precedence.

    Args:
        set_options: The values of --set.
        option_values: The values of the options that stand for keys of the job file, by key.
            None means that the option was not given.
    """
    overrides = list(set_options or ())
    for key, value in option_values.items():
        if value is not None:
            overrides.append(f"{key}={value}")
    return overrides
