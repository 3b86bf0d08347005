"""`tfscale init`: writes templates of a job file and a sample sheet."""

from importlib import resources

from tfscale import filesystem
from tfscale.errors import InputError


def write_job_templates(config_path: str) -> list[str]:
    """Write a job file at `config_path`, and a sample sheet beside it unless one exists.

    Returns:
        The paths of the files that were written.

    Raises:
        InputError: `config_path` exists.
    """
    job_path = filesystem.to_absolute_path(config_path)
    if filesystem.path_exists(job_path):
        hint = "Edit that file, or name another with -c."
        raise InputError(job_path, "this file already exists", hint)
    sheet_path = filesystem.join_path(filesystem.get_parent_directory(job_path), "samples.csv")
    template_names = {job_path: "tfscale.yaml", sheet_path: "samples.csv"}
    missing_paths = [path for path in template_names if not filesystem.path_exists(path)]
    for path in missing_paths:
        template = resources.files("tfscale.config") / "templates" / template_names[path]
        filesystem.write_bytes(path, template.read_bytes())
    return missing_paths
