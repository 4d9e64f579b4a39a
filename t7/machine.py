"""The cores and the memory that this process may use, within any container's quota.

psutil knows nothing of quotas. proclimits does, but adds 18 ms to every start, and counts the
cache of files that are read often, such as a training set, as memory in use.
"""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# In versions 2 and 1 of cgroups: the quota, the use, and the prefix of the counts in memory.stat.
_MEMORY_NAMES = [
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
]


def core_count() -> int:
    """The cores that the scheduler may pick, whatever the quota."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """The cores that the quota pays for. More threads would use it up early, and then all wait."""
    cores = core_count()
    for group in _groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return cores


def available_memory() -> int:
    """How many more bytes the process can fill before it is killed."""
    room = _machine_memory()
    for group in _groups("memory"):
        for quota_name, use_name, prefix in _MEMORY_NAMES:
            match _numbers(group, quota_name, use_name):
                case [quota, used] if quota - used < room:
                    counts = _counts(group / "memory.stat")
                    cache = (counts.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                    room = min(room, quota - used + sum(cache))
    return max(room, 0)


def _machine_memory() -> int:
    kibibytes = _counts(_PROC / "meminfo")
    if "MemAvailable" in kibibytes:
        return 1024 * (kibibytes["MemAvailable"] + kibibytes.get("SwapFree", 0))
    if hasattr(os, "sysconf"):  # macOS makes room by swapping.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return sys.maxsize  # Windows never grants memory that it does not have.


def _groups(controller: str) -> Iterator[Path]:
    """The process's cgroup and those above it, each of which may set a quota."""
    for controllers, path in re.findall(r"^\d+:(.*?):/(.*)", _text(_PROC / "self/cgroup"), re.M):
        if not controllers or controller in controllers.split(","):
            mount = _CGROUPS / controller if controllers else _CGROUPS
            yield from (mount / level for level in (path, *Path(path).parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Those in the files that exist. "max" and -1, which mean no quota, are left out."""
    return [int(word) for name in names for word in _text(group / name).split() if word.isdecimal()]


def _counts(path: Path) -> dict[str, int]:
    return {name: int(count) for name, count in re.findall(r"^(\w+):? +(\d+)", _text(path), re.M)}


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
