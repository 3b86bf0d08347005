"""The workdir, which caches prepared inputs and unfinished work under content-derived keys."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain

from tfscale import filesystem
from tfscale.errors import InputError, TfscaleError
from tfscale.store.output import OutputDirectory, require_outside_models
from tfscale.store.records import CorruptFileError

# A component of every cache key, so that outdated entries are recomputed and never misread.
# Increment it whenever the same inputs would give different prepared files, checkpoints or results.
CACHE_VERSION = 6
MODEL_REGISTRY_NAME = "known-models"

type CacheSources = Mapping[str, Sequence[filesystem.InputFile]]


@dataclass(frozen=True)
class Workdir:
    """The paths and cache keys within the workdir at `root`."""

    root: str

    def get_subdirectory(self, name: str) -> str:
        """Return the path of the subdirectory `name`, without creating it."""
        return filesystem.join_path(self.root, name)

    def compute_cache_key(self, *inputs: object) -> str:
        """Hash the JSON-serializable `inputs`, together with CACHE_VERSION.

        Paths of prepared files are made relative, so that the key does not depend on `root`.
        """
        text = json.dumps([CACHE_VERSION, inputs], sort_keys=True)
        prepared_prefix = json.dumps(self.get_subdirectory("prepared/")).removesuffix('"')
        return filesystem.compute_cache_key(text.replace(prepared_prefix, '"'))

    def resolve_output(
        self,
        subdirectory_name: str,
        cache_key: str,
        output_directory: str | None,
        overwrite: bool,
        input_paths: Sequence[str],
    ) -> OutputDirectory:
        """Determine where a job writes its result.

        Args:
            subdirectory_name: The subdirectory of the workdir to use by default.
            cache_key: Identifies the result, and names the default directory.
            output_directory: The directory that the user requested, if any.
            overwrite: Whether the job may replace an existing result.
            input_paths: The files that the job must never replace.

        Raises:
            InputError: `output_directory` is inside a model.
        """
        if output_directory:
            path = filesystem.to_absolute_path(output_directory)
            require_outside_models(path)
        else:
            path = filesystem.join_path(self.get_subdirectory(subdirectory_name), cache_key)
        return OutputDirectory(path, cache_key, overwrite, input_paths)

    def get_prepared_path(self, prefix: str, *inputs: object) -> str:
        """Return `prepared/<prefix>-<key>`, for reusable data that is derived from `inputs`."""
        name = f"{prefix}-{self.compute_cache_key(*inputs)}"
        return filesystem.join_path(self.get_subdirectory("prepared"), name)

    def get_scratch_path(self, prefix: str, *inputs: object) -> str:
        """Return `scratch/<prefix>-<key>`, for the unfinished work of a job with `inputs`."""
        name = f"{prefix}-{self.compute_cache_key(*inputs)}"
        return filesystem.join_path(self.get_subdirectory("scratch"), name)

    def register_model(self, model_directory: str) -> None:
        """Record `model_directory` as the workdir's most recent model."""
        entry_name = f"{filesystem.compute_cache_key(model_directory)}.json"
        entry_path = filesystem.join_path(self.get_subdirectory(MODEL_REGISTRY_NAME), entry_name)
        entry = {"format_version": 1, "folder": model_directory, "made": time.time()}
        filesystem.write_json(entry_path, entry)

    def list_registered_models(self) -> Iterator[str]:
        """Return the registered model directories, newest first, skipping unreadable entries."""
        registry_directory = self.get_subdirectory(MODEL_REGISTRY_NAME)
        entries = []
        for name in filesystem.list_directory(registry_directory):
            if not name.endswith(".json"):
                continue
            with suppress(ValueError, LookupError, TypeError, InputError):
                entry_path = filesystem.join_path(registry_directory, name)
                entry = json.loads(filesystem.read_bytes(entry_path))
                entries.append((float(entry["made"]), str(entry["folder"])))
        return (directory for _, directory in sorted(entries, reverse=True))

    def retry_on_corruption[Result](
        self, function: Callable[[], Result], on_corruption: Callable[[str], None]
    ) -> Result:
        """Call `function`, and call it again after deleting each corrupt cache file that it finds.

        Args:
            function: Resumable work that recreates any missing cache file.
            on_corruption: Receives a log message before each retry.

        Raises:
            CorruptFileError: The file is outside the cache, or is corrupt for a second time.
        """
        cache_prefixes = (self.get_subdirectory("prepared/"), self.get_subdirectory("scratch/"))
        deleted_paths = set()
        while True:
            try:
                return function()
            except CorruptFileError as error:
                if not error.source.startswith(cache_prefixes) or error.source in deleted_paths:
                    raise
                deleted_paths.add(error.source)
                on_corruption(f"{error.source} is corrupt; rebuilding it")
                filesystem.remove_recursively(error.source)


@contextmanager
def guard_cache(sources: CacheSources) -> Iterator[None]:
    """Delete each cache entry whose input is rejected, or changes, while the block runs.

    Args:
        sources: For each file or directory that the block writes, the inputs that it is made from.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, TfscaleError) and not isinstance(error, InputError):
            # The disk or the network failed, and a rerun resumes from these entries.
            raise
        # A modified input can cause any parsing error, so it is reported in preference.
        _require_unchanged_inputs(sources)
        if isinstance(error, InputError):
            _discard_entries(sources, error)
        raise
    _require_unchanged_inputs(sources)


def _require_unchanged_inputs(sources: CacheSources) -> None:
    errors = []
    for input_file in dict.fromkeys(chain.from_iterable(sources.values())):
        try:
            input_file.require_unchanged()
        except InputError as error:
            _discard_entries(sources, error)
            errors.append(error)
    if errors:
        raise errors[0] from None


def _discard_entries(sources: CacheSources, error: InputError) -> None:
    """Delete the cache entries that were made from the input that `error` names."""
    for cache_path, input_files in sources.items():
        if any(_is_error_from_file(error, input_file.path) for input_file in input_files):
            filesystem.remove_recursively(cache_path)


def _is_error_from_file(error: InputError, path: str) -> bool:
    # The source of an error is a path, or a path followed by a comma and a line number.
    return error.source == path or error.source.startswith(f"{path},")
