"""Distinguish a worker's transient failures, which are retried, from errors that would recur."""

import re

from tfscale.errors import StorageError, TfscaleError

TRAINING_MEMORY_SETTINGS = "training.batch_size, training.window or compute.workers"
MAX_ERROR_SUMMARY_LENGTH = 300
# PyTorch reports failed allocations and lost gloo peers as plain RuntimeErrors.
OUT_OF_MEMORY_PATTERN = re.compile(r"out of memory|can't allocate memory|bad_alloc", re.IGNORECASE)
LOST_PEER_PATTERN = re.compile(r"gloo|nccl|by peer|connection closed", re.IGNORECASE)


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a failed allocation of host or GPU memory."""
    if isinstance(error, RuntimeError):
        return bool(OUT_OF_MEMORY_PATTERN.search(str(error)))
    return isinstance(error, MemoryError)


def is_transient_error(error: Exception) -> bool:
    """Return whether `error` comes from I/O or a lost process, so that a retry can succeed."""
    from ray.exceptions import RayError
    from torch.distributed import DistError

    if is_out_of_memory(error):
        return False
    if isinstance(error, (OSError, StorageError, RayError, DistError)):
        return True
    return isinstance(error, RuntimeError) and bool(LOST_PEER_PATTERN.search(str(error)))


def convert_worker_error(error: Exception, title: str, memory_settings: str) -> TfscaleError:
    """Convert a worker's exception to an error for the user.

    Args:
        error: The exception. A `TfscaleError` is returned unchanged.
        title: The name of the stage, which becomes the error's source.
        memory_settings: The job-file keys that reduce memory use, for the hint.
    """
    if isinstance(error, TfscaleError):
        return error
    first_line = str(error).strip().partition("\n")[0]
    summary = first_line[:MAX_ERROR_SUMMARY_LENGTH].rstrip(".")
    if is_out_of_memory(error):
        reason = f"a worker ran out of memory ({summary})"
        return TfscaleError(title, reason, f"Reduce {memory_settings}.")
    reason = f"a worker raised {type(error).__name__} ({summary})"
    return TfscaleError(title, reason, "The traceback is in Ray's log, in the workdir.")
