"""Measures how often a function can be called in a second, with only the standard library."""

import time
from collections.abc import Callable


def measure_call_rate(function: Callable[[], object], min_seconds: float) -> float:
    """Return the calls of `function` per second, over `min_seconds` after one warm-up call."""
    function()
    call_count = 0
    start_time = time.perf_counter()
    while True:
        elapsed_seconds = time.perf_counter() - start_time
        if elapsed_seconds >= min_seconds:
            return call_count / elapsed_seconds
        function()
        call_count += 1
