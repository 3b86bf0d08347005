"""Keeps models loaded between the API's calls, and prepares the inputs of each region on demand."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING

from tfscale import filesystem
from tfscale.config.inputs import JobInputs
from tfscale.dataset import preprocess
from tfscale.dataset.dataset import load_dataset
from tfscale.distributed.executor import ExecutionMode, Executor
from tfscale.genome.assembly import Interval
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.base import open_run_context
from tfscale.progress import WARNING_PREFIX, Progress
from tfscale.scoring.model_binding import prepare_inference_specs
from tfscale.scoring.model_selection import ModelSelection, bind_models
from tfscale.store import model_archive
from tfscale.store.records import CorruptFileError
from tfscale.store.workdir import Workdir

if TYPE_CHECKING:
    from tfscale.scoring.model_runner import ModelRunner

MAX_CACHED_MODELS = 8


class LoadedModel:
    """A model that is bound to a project's inputs, and runs in this process.

    Attributes:
        binding: The model, with its TFs, cells and input tracks.
    """

    def __init__(
        self, inputs: JobInputs, selection: ModelSelection, workdir: Workdir, progress: Progress
    ) -> None:
        """Bind the one model of `selection`, and summarize and normalize its input tracks."""
        from tfscale.scoring.model_runner import ModelRunner

        self._workdir = workdir
        self._progress = progress
        self._prepared_shards: set[int] = set()
        progress.clear_diagnostics()
        with preserve_thread_count(), self._open_executor() as executor:
            dataset = load_dataset(inputs, workdir)
            (self.binding,) = bind_models(dataset, selection, progress)
            (spec,) = prepare_inference_specs(
                dataset,
                executor,
                [self.binding],
                selection.exact,
                regions=IntervalSet.from_ranges(),
            )
            use_gpu = False
            if not selection.exact:
                use_gpu = executor.should_use_gpu(dataset.config.compute.device, use_ray=False)
            self._runner = ModelRunner(spec, use_gpu)
        _emit_warnings(progress)

    def prepare_runner(self, interval: Interval) -> ModelRunner:
        """Prepare the inputs around `interval`, and return the runner that can then predict it.

        Raises:
            InputError: An input is invalid, or the model has no average accessibility there.
        """
        dataset = self.binding.dataset
        region = IntervalSet.from_ranges(dataset.assembly.to_global_coordinates(interval))
        self.binding.restrict_to_covered_regions(region, is_explicit=True)
        input_regions = self.binding.get_input_regions(region)
        shard_indices = dataset.sequence_track.list_overlapping_shards(input_regions)
        if not self._prepared_shards.issuperset(shard_indices):
            with self._open_executor() as executor:
                preprocess.prepare_inputs(executor, self.binding.coverages, dataset, input_regions)
            self._prepared_shards.update(shard_indices)
        return self._runner

    @contextmanager
    def _open_executor(self) -> Iterator[Executor]:
        with open_run_context(
            self._workdir.root,
            execution_mode=ExecutionMode(in_process=True),
            progress=self._progress,
        ) as context:
            yield context.executor


class ModelCache:
    """Keeps the most recently used models loaded, and bound to one project's inputs."""

    def __init__(self, inputs: JobInputs, workdir: Workdir, progress: Progress) -> None:
        self._inputs = inputs
        self._workdir = workdir
        self._progress = progress
        self._get_model = lru_cache(MAX_CACHED_MODELS)(self._load_model)

    def call_with_model[Result](
        self, selection: ModelSelection, function: Callable[[LoadedModel], Result]
    ) -> Result:
        """Call `function` with the one model of `selection`.

        The model is loaded again if it or an input has changed, or a workdir file is corrupt.
        """
        self._inputs.configure_buckets()
        paths = [model_archive.get_model_marker_path(path) for path in selection.models]
        paths += self._inputs.track_paths
        cache_key = filesystem.compute_cache_key(
            [filesystem.get_fingerprint(path) for path in paths]
        )

        def call_once() -> Result:
            try:
                return function(self._get_model(selection, cache_key))
            except CorruptFileError:
                self._get_model.cache_clear()
                raise

        return self._workdir.retry_on_corruption(call_once, self._progress.log_info)

    def _load_model(self, selection: ModelSelection, _cache_key: str) -> LoadedModel:
        return LoadedModel(self._inputs, selection, self._workdir, self._progress)


@contextmanager
def preserve_thread_count() -> Iterator[None]:
    """Restore PyTorch's thread count on exit, because workers that run in process set it to 1."""
    import torch

    thread_count = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _emit_warnings(progress: Progress) -> None:
    """Issue a UserWarning for each logged warning, for calls that write no report."""
    package_directory = os.path.dirname(os.path.dirname(__file__)) + os.sep
    for message in progress.findings:
        if message.startswith(WARNING_PREFIX):
            warning = message.removeprefix(WARNING_PREFIX)
            warnings.warn(warning, skip_file_prefixes=(package_directory,))
