"""`tfscale workdir`: measures a workdir's disk usage, and deletes files that can be recomputed."""

import re
from dataclasses import dataclass

from tfscale import filesystem
from tfscale.store.workdir import Workdir

# Only names that tfscale generates are deleted, because a workdir may hold a user's files too.
REMOVABLE_NAME_PATTERNS = {
    "prepared": r"[a-z]+-[0-9a-f]{24}(\.arrow)?|\.[0-9a-f]{32}\.partial",
    "scratch": r"[a-z]+-[0-9a-f]{24}",
    "logs": r"\d{8}-\d{6}-[0-9a-f]{6}\.log",
}
SUBDIRECTORY_DESCRIPTIONS = {
    "prepared": "inputs as Arrow shards; recomputed when needed",
    "scratch": "shards and checkpoints from which unfinished jobs resume",
    "logs": "Ray's output",
    "models": "models trained without --out; never deleted",
    "results": "results written without --out; never deleted",
}


@dataclass(frozen=True)
class DiskUsage:
    """The files in one subdirectory of a workdir."""

    subdirectory: str
    file_count: int
    size_bytes: int
    description: str


def compute_disk_usage(workdir: Workdir) -> list[DiskUsage]:
    """Return the file count and total size of each subdirectory of `workdir`."""
    usages = []
    for subdirectory, description in SUBDIRECTORY_DESCRIPTIONS.items():
        file_sizes = filesystem.list_file_sizes(workdir.get_subdirectory(subdirectory))
        size_bytes = sum(file_sizes.values())
        usages.append(DiskUsage(subdirectory, len(file_sizes), size_bytes, description))
    return usages


def clean_subdirectory(workdir: Workdir, subdirectory: str) -> None:
    """Delete tfscale's files in `subdirectory`, which is a key of REMOVABLE_NAME_PATTERNS."""
    directory = workdir.get_subdirectory(subdirectory)
    for name in filesystem.list_directory(directory):
        if re.fullmatch(REMOVABLE_NAME_PATTERNS[subdirectory], name):
            filesystem.remove_recursively(filesystem.join_path(directory, name))
