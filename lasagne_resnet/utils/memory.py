"""The memory that this process may use."""

import contextlib
from pathlib import Path

import psutil

CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def get_memory_limit() -> int:
    limits = [psutil.virtual_memory().total]
    for path in CGROUP_LIMIT_PATHS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)
