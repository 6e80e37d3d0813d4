"""The two clocks that the benchmarks read."""

import time
from collections.abc import Callable


def cpu_seconds(pid: int) -> float:
    """Of all of a process's threads, those that have ended too."""
    # The kernel's name for another process's CPU clock.
    return time.clock_gettime(~pid << 3 | 2)


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began
