"""The thread pool, and how it gets on with the user's threads, forks and numba code."""

import ctypes
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from primlab.engines.cpu import compiler, launching, pool
from primlab.engines.cpu.target import current_target
from tests.engines.cpu.targets import FOREIGN_TARGETS

KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


def emit_count(e, _, table, thread, part, parts):
    e.pointer(table)[part] += 1


def on_pool(function, threads):
    """A launch of a Python function of the part."""
    kernel = KERNEL(lambda table, thread, part, parts: function(part))
    work = pool.Work(ctypes.cast(kernel, ctypes.c_void_p).value, 0, 0, threads, threads)
    run = pool.runner(launching.table_of(work), current_target())
    run.kernel = kernel
    return run


def test_each_part_is_done_once_whoever_launches():
    def counts(threads):
        table = np.zeros(threads, np.int64)
        kernel = compiler.load(compiler.Routine(emit_count, None, current_target()))
        launch = launching.launcher(kernel, table, threads, 0)
        for done in range(1, 301):
            launch()
            assert (table == done).all()
        return len(table)

    with ThreadPoolExecutor(3) as users:
        assert list(users.map(counts, [2, 5, 3, 1])) == [2, 5, 3, 1]


def test_sleeping_workers_wake_and_work_side_by_side():
    together, finished = threading.Barrier(3, timeout=30), []

    def part(number):
        together.wait()
        threading.Event().wait(0.02 * number)  # so that the caller falls asleep
        finished.append(number)

    run = on_pool(part, 3)
    for _ in range(3):
        run()
        assert sorted(finished) == [0, 1, 2]
        finished.clear()
        threading.Event().wait(0.02)


def test_the_caller_does_the_parts_of_threads_that_the_system_refuses(monkeypatch):
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    monkeypatch.setattr(pool, "_start_thread", lambda function, argument: -1)
    done = {}
    on_pool(lambda part: done.update({part: threading.get_ident()}), 3)()
    assert done == dict.fromkeys(range(3), threading.get_ident())


@pytest.mark.parametrize(("name", "pause"), [("macos arm64", "isb"), ("windows", "pause")])
def test_it_is_generated_for_other_machines(name, pause):
    assert all(pause in compiler.assembly(r) for r in pool.routines(FOREIGN_TARGETS[name]))


PRELUDE = """
import os, threading, numba, numpy as np, primlab as pl

@numba.njit(parallel=True, nogil=True)
def total(x):
    s = 0.0
    for i in numba.prange(len(x)):
        s += x[i]
    return s

x = np.ones((900, 900), np.float32)
job = pl.prepare("--binary 900x900:900x900", {"src0": x, "src1": x})
assert job.pd.threads == 2
"""
FORK = """
job()
if not os.fork():
    job.memories["dst"].buffer[:] = 0
    job()
    print(total(job.outputs()["dst"].ravel()) == 2 * x.size, flush=True)
    os._exit(0)
os.wait()
"""
BESIDE = """
total(x.ravel())
runs = threading.Thread(target=lambda: [job() for _ in range(200)])
runs.start()
while runs.is_alive():
    total(x.ravel())
print((job.outputs()["dst"] == 2).all())
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.parametrize(
    ("layer", "script"), [("default", FORK), ("workqueue", BESIDE)], ids=["fork", "beside"]
)
def test_the_users_prange_goes_on_working(layer, script):
    settings = os.environ | {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "2"}
    command = [sys.executable, "-c", (PRELUDE + script).replace("--binary", "--binary --ctx-exe=2")]
    child = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=120)
    assert (child.returncode, child.stdout.split()) == (0, ["True"]), child.stderr
