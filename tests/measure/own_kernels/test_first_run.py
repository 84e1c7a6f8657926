"""A user's faulty kernel is reported with its line, and harms nothing."""

import ctypes
import subprocess
import sys
import threading

import numba
import numpy as np
import psutil
import pytest
from numba.extending import register_jitable

import primlab as pl
from primlab.cancel import Cancelled, cancellable
from primlab.ladders.source import kernel_from
from primlab.measure.own_kernels import first_run
from primlab.measure.own_kernels.own_kernel import OwnKernel
from primlab.measure.progress import listening

ADD = pl.parse("--binary 4x8:4x8")
LOOPS = """\
@njit({options})
def mine(src0, src1, dst):
    for i in prange(4):
        for j in range(8):
            {}
"""
RIGHT = "dst[i, j] = src0[i, j] + src1[i, j]"
ENDLESS = "while abs(src0[i, j]) > 100: dst[i, j] += 1\n            " + RIGHT  # on one trial only


def loops(body, options="", before=""):
    return kernel_from(before + LOOPS.format(body, options=options), ADD)


def by_exec(body):
    exec(f"@njit\ndef mine(src0, src1, dst):\n    {body}", names := {"njit": numba.njit})
    return names["mine"]


def add(src0, src1, dst):
    np.add(src0, src1, out=dst)


def notes(contenders):
    *rows, last = pl.bench(ADD, {**contenders, "tuned": "numpy"}, times=1)
    assert last.timing
    return {row.engine: f"{row.status}: {row.note}" for row in rows}


def test_an_index_out_of_bounds_or_a_typing_error_names_the_line_and_spoils_no_other():
    found = notes({"a": loops("dst[i, j] = src0[i, j + 1]"), "b": loops("dst[i, j / 2] = 0")})
    assert found["a"] == (
        "failed: line 5 (dst[i, j] = src0[i, j + 1]): "
        "index 8 is out of bounds for axis 1, whose size is 8"
    )
    assert found["b"].startswith("failed: line 5 (dst[i, j / 2] = 0): these cannot be an array, ")
    assert len(found["b"]) < 200


@pytest.mark.slow
def test_each_kind_of_fault_is_told_with_its_line():
    helper = "@njit\ndef get(a, i, j):\n    return a[i, j]{}\n"
    wild = "np.lib.stride_tricks.as_strided(dst, (2,), (1 << 46,))[1] = 0"
    inner = loops("dst[i, j - 20] = 0")
    cases = {
        "prange": (loops("dst[i + 1, j] = 0", "parallel=True"), "line 5 (", "index 4 ", "axis 0"),
        "helper": (loops("dst[i, j] = get(src0, i, 9)", before=helper.format("")), "line 3 ("),
        "typo": (loops("dst[i, j] = get(src0, i, j)", before=helper.format(".x")), "line 3 ("),
        "name": (loops("dst[i, j] = scr0[i, j]"), "line 5 (", "scr0"),
        "call": (loops("dst[i, j] = np.sqrt('a')"), "line 5 (", "sqrt"),
        "import": (loops("import os"), "line 5 ("),
        "zero": (loops("dst[i, j] = 1 // i"), "line 5 (", "ZeroDivisionError"),
        "slice": (loops("dst[i, :3] = src0[i]"), "line 5 (", "ValueError"),
        "wrapper": (lambda a, b, c: inner(a, b, c), "line 5 (", "index -20 "),
        "wraps": (loops(RIGHT.replace("src1[i", "src1[i - 1")), "wrong", "line 5 (", "negative"),
        "flat": (loops("dst.flat[9 * i + j] = 0"), "line 5 (", "index 32 ", "0 to 31"),
        "before flat": (loops("dst.flat[j - 1] = 0"), "line 5 (", "index -1 ", "0 to 31"),
        "exec": (by_exec("dst[4, 0] = 0"), "failed: line 3: index 4 "),
        "exec typo": (by_exec("dst.nope"), "failed: line 3: ", "nope"),
        "adds": (loops(RIGHT.replace("=", "+=")), "wrong", "set every element of dst"),
        "returns": (loops("return src0 + src1"), "wrong", "return nothing"),
        "input": (loops(RIGHT + "; src1[i, j] += 1"), "wrong", "writes to src1"),
        "crash": (loops(wild), "failed: it crashed", "signal"),
        "from the end": (loops(RIGHT.replace("src1[i", "src1[i - 4"), "parallel=True"), "checked"),
    }
    found = notes({name: kernel for name, (kernel, *_) in cases.items()})
    for name, (_, *parts) in cases.items():
        assert all(part in found[name] for part in parts), found[name]
        assert "pipeline" not in found[name]
    assert found["from the end"] == "checked: "
    assert "held before" not in found["wraps"]


@pytest.mark.slow
def test_closures_and_overloads_are_guarded_and_what_cannot_travel_says_so():
    shift, absolute = 1, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(abs)

    @register_jitable
    def next_to(j):
        return j + shift

    @numba.njit
    def closed(src0, src1, dst):
        dst[0, next_to(7)] = 0

    @numba.njit
    def foreign(src0, src1, dst):
        dst[:] = src0 + src1 * absolute(-1)

    found = notes({"closed": closed, "foreign": foreign})
    assert "(dst[0, next_to(7)] = 0): index 8" in found["closed"]
    assert found["foreign"].startswith("checked: its first run had no guard")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [Cancelled, KeyboardInterrupt])
def test_a_loop_that_is_endless_on_some_values_is_stopped(stop, tmp_path):
    request, before, mark = threading.Event(), psutil.Process().children(), tmp_path / "started"
    endless = loops(ENDLESS)

    def marking(src0, src1, dst):
        if abs(src0).max() > 100:
            mark.touch()
        endless(src0, src1, dst)

    def listen(share, text):
        if mark.exists() and stop is KeyboardInterrupt:
            raise KeyboardInterrupt
        if mark.exists():
            request.set()

    with cancellable(request), listening(listen), pytest.raises(stop):
        pl.bench(ADD, marking)
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.slow
def test_an_endless_loop_ends_with_the_process_that_started_it(tmp_path):
    script = f"""
import numba, os, primlab as pl
@numba.njit("void(float32[:, :])")
def spin(dst):
    while dst[0, 0] != 1: dst[0, 1] += 1
def mine(src0, src1, dst):
    with open({str(tmp_path / "pipe")!r}, "w") as pipe: pipe.write(str(os.getpid()))
    spin(dst)
pl.bench("{ADD}", mine)
"""
    subprocess.run(["mkfifo", tmp_path / "pipe"], check=True)
    with subprocess.Popen([sys.executable, "-c", script]) as notebook:
        worker = psutil.Process(int((tmp_path / "pipe").read_text()))
        notebook.kill()
    assert worker.pid != notebook.pid
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        assert sum(worker.cpu_times()[:2]) < 60 or worker.kill()
        psutil.wait_procs([worker], 0.1)


@pytest.mark.slow
def test_parameters_may_have_defaults_or_a_star_or_declared_types():
    head = "def mine(src0, src1, dst):"
    sources = {
        "default": f"@njit\n{head.replace('dst', 'dst, tile=4')}",
        "star": "@njit\ndef mine(*arrays):\n    src0, src1, dst = arrays",
        "typed": f"@njit('void(f4[:, :], f4[:, :], f4[:, :])')\n{head}",
    }
    kernels = {n: kernel_from(f"{s}\n    dst[:] = src0 + src1", ADD) for n, s in sources.items()}
    assert notes(kernels) == dict.fromkeys(sources, "checked: ")


def test_a_kernel_cannot_pass_by_changing_its_inputs():
    def swapped(dst, src):
        dst[:] = src

    (row,) = results = pl.bench("--reorder --dtag=ba 4x9", swapped, times=1)
    assert row.status == "wrong"
    assert "which is an input" in results._repr_html_()
    assert row.note.endswith("src, which is an input; the arrays come in the order (src, dst)")
    assert pl.bench("--binary --inplace=true 4x8:4x8", add, times=1)[0].status == "checked"


def test_no_array_goes_to_a_parameter_that_is_a_number():
    with pytest.raises(pl.Unimplemented, match=r"take the arrays \(src0, src1, dst\)"):
        pl.bench(ADD, lambda src, dst, tile=4: None)


def test_rungs_and_plain_python_start_no_worker(monkeypatch):
    monkeypatch.delattr(first_run, "Worker")
    problem = pl.parse("--matmul 3x4:4x5")
    name, rung = next(iter(pl.ladder(problem).items()))
    results = pl.bench(problem, {name: rung, "plain": lambda a, b, c: np.dot(a, b, c)}, times=1)
    assert [row.maker for row in results] == ["primlab's ladder", "your function <lambda>"]
    assert [row.status for row in results] == ["checked"] * 2


def test_a_kernel_is_found_in_containers_and_objects():
    kernels, numbers = {"a": [loops(RIGHT)]}, list(range(10**5))

    class Wrapper:
        def __init__(self, kernel):
            self.kernel = kernel

        def __call__(self, src0, src1, dst):
            self.kernel(src0, src1, dst)

    wrapper, pd = Wrapper(loops(RIGHT)), pl.create(ADD)
    compiled = wrapper, wrapper.__call__, lambda *arrays: kernels["a"][0](*arrays)
    plain = Wrapper(add), lambda *arrays: (numbers, pd, ADD, pl.run(ADD))
    assert all(OwnKernel(ADD, own).needs_guard for own in compiled)
    assert not any(OwnKernel(ADD, own).needs_guard for own in plain)


def test_an_endless_python_function_is_cancelled():
    request = threading.Event()

    def endless(src0, src1, dst):
        while True:
            request.set()

    with cancellable(request), pytest.raises(Cancelled):
        pl.bench(ADD, endless)


@pytest.mark.parametrize("good_calls", [0, 2, 4])  # a trial, the check, the timing
def test_a_function_that_fails_at_any_stage_leaves_the_race_to_the_others(good_calls):
    calls = [None] * good_calls

    def tiring(src0, src1, dst):
        calls.pop()
        add(src0, src1, dst)

    failed, other = pl.bench(ADD, [tiring, add], times=3)
    assert (failed.status, failed.timing, other.timing.samples) == ("failed", None, 3)
    assert failed.note.endswith(" (calls.pop()): IndexError: pop from empty list")
