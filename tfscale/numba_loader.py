"""Imports numba in a way that the user's working directory cannot break."""

import sys
from importlib import import_module
from threading import Lock
from types import ModuleType

_import_lock = Lock()


def import_numba() -> ModuleType:
    """Import and return numba.

    numba imports `coverage` if it can, and fails if that is not coverage.py. With the working
    directory on `sys.path`, any directory named `coverage` is importable, such as the output of
    `tfscale submit coverage`.
    """
    with _import_lock:
        if "numba" in sys.modules or "coverage" in sys.modules:
            return import_module("numba")
        # None makes the import raise ImportError, which numba handles.
        sys.modules["coverage"] = None  # type: ignore[assignment]
        try:
            return import_module("numba")
        finally:
            del sys.modules["coverage"]
