"""The complete description of a job, which the CLI and the API build and a cluster receives."""

from typing import Any

from pydantic import field_serializer

from tfscale.config.inputs import JobInputs
from tfscale.config.job_config import StrictModel
from tfscale.pipelines.arguments import AbsolutePath, JobArguments, OptionalAbsolutePath


class JobSpec[Arguments: JobArguments](StrictModel):
    """A job that `jobs.run_job` can run on any machine that has access to its paths.

    Attributes:
        arguments: The command and its arguments.
        inputs: The job file and the sample sheet.
        workdir: The directory or S3 address for prepared inputs and scratch files.
        output_directory: By default, a directory in `workdir` that is named by the cache key.
        overwrite: Whether to replace an earlier result in `output_directory`.
        command_line: The command as it was typed, for the report; None from the Python API.
        marker_paths: The marker file that the submitting client wrote for each local output path.
            See `path_check`.
    """

    arguments: Arguments
    inputs: JobInputs
    workdir: AbsolutePath
    output_directory: OptionalAbsolutePath = None
    overwrite: bool = False
    command_line: str | None = None
    marker_paths: dict[str, str] = {}

    def list_input_paths(self) -> list[str]:
        """Return the paths that the job reads, besides those in its workdir."""
        return [*self.inputs.data_paths, *self.arguments.list_input_paths()]

    def list_output_paths(self) -> list[str]:
        """Return the directories that the job writes."""
        if self.output_directory:
            return [self.workdir, self.output_directory]
        return [self.workdir]

    def to_json(self) -> str:
        """Serialize this spec for `model_validate_json`."""
        # A key that the job file sets overrides a model's setting, and a default does not.
        return self.model_dump_json(exclude_unset=True)

    @field_serializer("arguments")
    def _serialize_arguments(self, arguments: Arguments) -> dict[str, Any]:
        # The discriminator, `command`, is a default value, which `exclude_unset` would omit.
        return arguments.model_dump(mode="json")
