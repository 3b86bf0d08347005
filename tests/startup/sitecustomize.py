"""Collect garbage less often in the tests' subprocesses, where it takes 10% of the import time."""

import gc

gc.set_threshold(100_000)
