"""Every question that primlab puts to the operating system."""

import contextlib
import functools
import importlib.util
import math
import os
import platform
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from primlab.errors import NotEnoughMemory
from primlab.locks import imported
from primlab.words import format_bytes

_SELF = Path("/proc/self")
_MEMORY_LIMITS = "memory.max", "memory.high", "memory.limit_in_bytes"
_ALWAYS_FITS = 16 << 20  # asking for the free memory costs more than allocating this much


class Caches(NamedTuple):
    """Data cache sizes in bytes. The defaults are modest ones, for systems that do not tell."""

    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 8 << 20


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()  # a mount point may have any bytes
    except OSError:
        return ""


def _sysctl(name: str) -> str:
    command = ["/usr/sbin/sysctl", "-n", name]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def _data_caches() -> Iterator[tuple[str, Path]]:
    """The level of each, such as "l1", and Linux's folder on it."""
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        if _read(cache / "type") != "Instruction":
            yield "l" + _read(cache / "level"), cache


@functools.cache
def caches() -> Caches:
    found = {}
    if sys.platform == "darwin":
        for level, name in ("l1", "l1dcachesize"), ("l2", "l2cachesize"), ("l3", "l3cachesize"):
            if (size := _sysctl(f"hw.{name}")).isdigit() and int(size):
                found[level] = int(size)
    for level, cache in _data_caches():
        size = _read(cache / "size").removesuffix("K")
        if level in Caches._fields and size.isdigit():
            found[level] = int(size) << 10
    return Caches(**found)


@functools.cache
def l1_shape() -> tuple[int, int]:
    """The ways of the L1 data cache and the bytes of its line: 8 and 64 where nothing is told."""
    ways, line = "", _sysctl("hw.cachelinesize") if sys.platform == "darwin" else ""
    if cache := dict(_data_caches()).get("l1"):
        ways, line = _read(cache / "ways_of_associativity"), _read(cache / "coherency_line_size")
    return int(ways or 0) or 8, int(line or 0) or 64


@functools.cache
def cpu_name() -> str:
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string")
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@functools.cache
def max_threads() -> int:
    """The most threads that a kernel gets: as many as numba would give the user's own."""
    if (setting := os.environ.get("NUMBA_NUM_THREADS", "")).isdigit():
        return max(1, int(setting))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cgroups(controller: str) -> Iterator[Path]:
    """The folder of this process's control group and of each above it, in cgroup v1 and v2."""
    groups = {}
    for line in _read(_SELF / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in _read(_SELF / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind, options = system.partition(" ")[0], system.rpartition(" ")[2].split(",")
        if kind in groups and (kind == "cgroup2" or controller in options):
            root, top = (Path(_unescaped(field)) for field in mount.split()[3:5])
            # A container may have only its own part of the tree mounted.
            own = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else Path()
            yield from (top / level for level in (own, *own.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


@functools.cache
def default_threads() -> int:
    """One thread a core, but no more than the CPU quota of a container or a batch job can feed."""
    threads = max_threads()
    for group in _cgroups("cpu"):
        in_v1 = (_read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        quota, period = _read(group / "cpu.max").split() or in_v1
        if quota.isdigit() and period.isdigit():
            threads = min(threads, math.ceil(int(quota) / int(period)))
    return threads


def free_memory() -> int:
    """Bytes that can be allocated without swapping or passing a control group's limit."""
    free = imported("psutil").virtual_memory().available
    return max(0, min([free, *(limit - used for limit, used in _memory_limits())]))


def total_memory() -> int:
    """Bytes that this process could have if nothing else took any."""
    total = imported("psutil").virtual_memory().total
    return min([total, *(limit for limit, _ in _memory_limits())])


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Each limit of a control group, and the bytes that count against it."""
    for group in _cgroups("memory"):
        stat = dict(line.split() for line in _read(group / "memory.stat").splitlines())
        # Cached files do not count, as the system drops them to make room.
        kinds = ("total_rss", "total_shmem") if "total_rss" in stat else ("anon", "shmem")
        used = sum(int(stat.get(kind, 0)) for kind in kinds)
        limits = [_read(group / name) for name in _MEMORY_LIMITS]
        limits.append(stat.get("hierarchical_memory_limit", ""))  # v1's, of hidden groups too
        yield from ((int(limit), used) for limit in limits if limit.isdigit())


def cpu_seconds_elsewhere() -> float:
    """CPU time on this process's cores, less its own and its oneDNN workers', from any start."""
    psutil = imported("psutil")
    cores, process = psutil.cpu_times(percpu=True), psutil.Process()
    if hasattr(os, "sched_getaffinity") and max(mine := os.sched_getaffinity(0)) < len(cores):
        cores = [cores[core] for core in mine]
    kinds = "user", "system", "nice", "steal"
    used = sum(getattr(core, kind, 0.0) for core in cores for kind in kinds)
    for each in process, *process.children():
        with contextlib.suppress(psutil.Error):  # it has ended meanwhile
            if each is process or "primlab.engines.onednn.worker" in " ".join(each.cmdline()):
                used -= sum(each.cpu_times()[:2])
    return used


def cpu_seconds_by_thread() -> dict[int, float]:
    """For each Python thread but the calling one."""
    psutil = imported("psutil")
    others = {thread.native_id for thread in threading.enumerate()} - {threading.get_native_id()}
    with contextlib.suppress(psutil.AccessDenied):
        threads = psutil.Process().threads()
        return {t.id: t.user_time + t.system_time for t in threads if t.id in others}
    return {}


def require_memory(size: int, what: object) -> None:
    """Refuse `what` before it is allocated if its `size` bytes are not free."""
    if size > _ALWAYS_FITS and size > (free := free_memory()):
        raise NotEnoughMemory(
            f"{what} needs {format_bytes(size)} of memory, but {format_bytes(free)} is free: "
            "use smaller dims or a narrower data type"
        )


def is_private(path: Path) -> bool:
    """Whether only this user can change a file or folder. On Windows, a user's folders are so."""
    if sys.platform == "win32":
        return True
    status = path.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def cache_folder() -> Path:
    """Where primlab keeps what it can make again. It may not exist yet."""
    import platformdirs

    return Path(os.environ.get("PRIMLAB_CACHE_DIR") or platformdirs.user_cache_dir("primlab"))


def pip_command(verb: str, *requirements: str) -> str:
    """A command that changes this very environment, whichever one the user's shell has active."""
    quote = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    python = quote([sys.executable])
    words = " ".join(word if word.isalnum() else f'"{word}"' for word in requirements)
    if not importlib.util.find_spec("pip"):  # uv makes environments without it
        return f"uv pip {verb} --python {python} {words}"
    return f"{python} -m pip {verb} {words}"
