"""`primlab doctor`: the machine, the versions, and whether each engine works."""

import argparse
import importlib.metadata
import importlib.util
import platform
from collections.abc import Iterator

from primlab import host
from primlab.check.execution import check
from primlab.errors import PrimlabError
from primlab.measure.baselines.libraries import LIBRARIES
from primlab.runtime.engines import ENGINES
from primlab.runtime.primitive import prepare
from primlab.version import __version__
from primlab.words import format_bytes

_PACKAGES = ("numpy", "ml_dtypes", "numba", "llvmlite", "jupyterlab", "ipywidgets", "anywidget")
_TRIAL = "--binary 2x16x3x3:1x16x1x1"
_REINSTALL = "reinstall primlab and its dependencies in a fresh environment"


def main(words: list[str]) -> int:
    argparse.ArgumentParser(
        "primlab doctor",
        description="Show the machine and the versions, and try a small problem on each engine.",
        epilog="The exit status is 1 if the cpu engine does not work. The others are optional.",
    ).parse_args(words)
    for label, text in _facts():
        print(f"{label:10}{text}")
    print()
    works = {}
    for engine in (*ENGINES, *LIBRARIES):
        works[engine], text = _baseline(engine) if engine in LIBRARIES else _engine(engine)
        print(f"{engine:10}{'available' if works[engine] else 'not available'}: {text}", flush=True)
    return int(not works["cpu"])


def _facts() -> Iterator[tuple[str, str]]:
    sizes = (f"{level.upper()} {size >> 10} KiB" for level, size in host.caches()._asdict().items())
    yield "machine", f"{host.cpu_name()}, {platform.system()} {platform.machine()}"
    yield "threads", f"{host.default_threads()} by default, {host.max_threads()} at most"
    yield "memory", f"{format_bytes(host.free_memory())} free; caches {', '.join(sizes)}"
    yield "primlab", f"{__version__} on Python {platform.python_version()}"
    yield "packages", ", ".join(f"{name} {_version(name)}" for name in _PACKAGES)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "missing"


def _engine(engine: str) -> tuple[bool, str]:
    if reason := ENGINES[engine].why_unavailable():
        return False, reason
    try:
        job = prepare(_TRIAL, engine=engine)
        verdict = check(job)
    except PrimlabError as refusal:  # which names its own way out
        return False, str(refusal)
    except Exception as fault:
        return False, f"{type(fault).__name__}: {fault}: {_REINSTALL}"
    if not verdict.passed:
        return False, f"it gives a wrong result ({verdict.message}): {_REINSTALL}"
    return True, ENGINES[engine].status(job.pd.impl, job.pd._plan)


def _baseline(name: str) -> tuple[bool, str]:
    if importlib.util.find_spec(name):
        return True, f"{_version(name)}, as a baseline for bench"
    return False, f"it is not installed: {host.pip_command('install', name)}"
