"""How long a run takes to start, which is most of a short one. This module imports no library."""

import sys
import time
from functools import cache
from importlib import import_module

_USUAL_IMPORT_SECONDS = 8
_WHOLE_START = 1.5  # a run also imports its family's libraries, and writes its report


@cache
def start_up_seconds() -> float:
    """Times the import of the trainer. Call it first: later, it has to assume the usual time."""
    if "torch" in sys.modules:
        return _WHOLE_START * _USUAL_IMPORT_SECONDS
    started = time.perf_counter()
    import_module("visplan.training.run")
    return _WHOLE_START * (time.perf_counter() - started)
