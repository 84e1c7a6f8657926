"""What is recorded of a CPU kernel, and what is refused."""

import math
import threading

import numba
import numpy as np
import pytest

import primlab as pl
from primlab import cancel
from primlab.ladders.source import kernel_from
from primlab.tracing import limits, run
from tests.tracing.walks import by_rows

SMALL = pl.parse("--eltwise 2x3")
TABLE = np.arange(4.0)


def traced(body, problem=SMALL):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return pl.trace(problem, kernel_from(f"def mine(src, dst):\n{lines}", problem))


def story(trace):
    """Each access as its array and offset. A store is in capitals."""
    arrays, sites, site, offset, _ = trace.recording
    names = [arrays[s.array].name.upper() if s.is_store else arrays[s.array].name for s in sites]
    return " ".join(f"{names[s]}{at}" for s, at in zip(site, offset, strict=True))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("dst[1, 2] += src[0, 1]", "dst5 src1 DST5"),
        ("dst[1][-1] = src.T[2, 0]", "src2 DST5"),
        ("dst.ravel()[4] = src.reshape(3, 2)[1, 1]", "src3 DST4"),
        ("dst[:, 1:][1, 0] = src[::-1, ::2][0, 1]", "src5 DST4"),
        ("dst[np.uint64(1), 0] = src.view(np.int32)[0, 0] << 40", "src0 DST3"),
        ("dst[0] = 0", "DST0 DST1 DST2"),
        ("dst[:, 0] = src[:, 2]", "src2 DST0 src5 DST3"),
        ("dst[:, 0] += src[:, 2]", "dst0 src2 DST0 dst3 src5 DST3"),
        ("twice = src[:, 0] * 2", "src0 TWICE0 src3 TWICE1"),
        ("dst[0, 0] = src[1].max() + np.sum(src[:, 0])", "src3 src4 src5 src0 src3 DST0"),
        ("dst[0, :1] = -src[0, :1]", "src0 TEMP20 temp20 DST0"),
        ("src[:, 0].var()", "src0 src3 src0 src3"),
        ("for x in src[1]: pass", "src3 src4 src5"),
        ("for i in prange(2): dst[i, 0] = math.exp(1e4)", "DST0 DST3"),
        ("copy = src[:, 1:].ravel()", "src1 COPY0 src2 COPY1 src4 COPY2 src5 COPY3"),
        ("np.ascontiguousarray(dst)[1, 1] = np.broadcast_to(src[0], (4, 3))[3, 2]", "src2 DST4"),
        ("np.lib.stride_tricks.as_strided(dst, (3,), (8,))[2] = 0", "DST4"),
        ("for i in range(2):\n    row = np.zeros(2)", "ROW0 ROW1 ROW0 ROW1"),
        ("import numpy\nrow = numpy.empty_like(src[0])\nrow[2] = 1", "ROW2"),
        ("dst.flat[2] = len(src) + src.shape[1] + src.size", "DST2"),
        ("dst.T.flat[1] = sum(src[:, 1:].flat)", "src1 src2 src4 src5 DST3"),
        ("dst[1][0] = dst[1][2]\ndst[1] = 0", "dst5 DST3 DST3 DST4 DST5"),
        ("from numba import int8, float32\nrow = np.zeros(int8(258), float32)", "ROW0 ROW1"),
        ("dst[0, np.uint32(2**70 + 2)] = dst[0, np.uint8(-255)]", "dst1 DST2"),
        ("dst[0, np.int32(2**30) * np.int32(8) >> 32] = np.uint8(1) * 300", "DST2"),
        ("dst[0, int(np.int32(128 << 23).view(float32))] = np.finfo(float32).max", "DST2"),
        ("low = np.clip(src[:, 0], 0, 1)", "src0 LOW0 src3 LOW1"),
        ("one = np.where(src[0, :1], 0, dst[1, :1])", "src0 dst3 ONE0"),
        ("for (i,), x in np.ndenumerate(src[:, 1]): dst[i, 0] = x", "src1 DST0 src4 DST3"),
        ("pass", ""),
    ],
)
def test_accesses_are_followed_in_order(body, expected):
    assert story(traced(body)) == expected


@numba.njit
def packed(row):
    buffer = np.empty(len(row), np.float32)
    for j in range(len(row)):
        buffer[j] = row[j] + TABLE[1]
    return buffer


def test_helpers_closures_and_their_arrays_are_followed():
    helper = packed

    @numba.njit(parallel=True)
    def mine(src, dst):
        first, second = helper(src[0]), helper(src[1])
        dst[0, 0] = math.sqrt(first[0] - second[0] - 99)

    trace = pl.trace(SMALL, mine)
    assert trace.accesses == {"src": 6, "dst": 1, "TABLE": 6, "buffer": 4, "buffer'": 4}
    assert len(set(trace.addresses.values())) == 5
    assert [
        (line.function, line.text.strip()[:9], line.counts["accesses"]) for line in trace.lines
    ] == [
        ("mine", "dst[0, 0]", 3),
        ("packed", "buffer[j]", 18),
    ]


def test_a_kernel_without_source_keeps_its_line_numbers():
    scope = {}
    exec("def mine(src, dst):\n    x = src[0, 0]\n\n    dst[0, 0] = x", scope)
    trace = pl.trace(SMALL, numba.njit(scope["mine"]))
    assert [(line.number, line.counts["misses"]) for line in trace.lines] == [(2, 1), (4, 1)]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("np.dot(src, src.T)", "dot"),
        ("src @ src.T", "matmul"),
        ("src.sum(axis=0)", r"sum\(\) along an axis"),
        ("dst[src > 0] = 0", "an array as an index of dst"),
        ("np.concatenate((src, src))", "src into a library"),
        ("float32(src)", "src into a library"),
        ("src.ctypes", "src.ctypes"),
        ("src.view(np.uint8)", "another width"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(body, words):
    with pytest.raises(pl.Unimplemented, match=f"line 2 of mine.*cannot follow.*{words}"):
        traced(body)


@pytest.mark.parametrize("access", ["dst[0, 3] = 0", "dst[2]", "dst[0][-4]", "dst[2, :] = 0"])
def test_an_index_out_of_bounds_names_its_line(access):
    with pytest.raises(pl.InvalidArguments, match=r"line 3 of mine .*dst\[.*\] is out of bounds"):
        traced(f"x = 0\n{access}")


def test_an_endless_loop_without_an_access_ends(monkeypatch):
    monkeypatch.setattr(limits, "_IDLE", 0.1)
    before = threading.active_count()
    with pytest.raises(pl.InvalidArguments, match=r"line 2 of mine.*endless loop"):
        traced("while True: pass")
    assert threading.active_count() <= before


def test_it_can_be_cancelled():
    (request := threading.Event()).set()
    with cancel.cancellable(request), pytest.raises(cancel.Cancelled):
        traced("while True: pass")


def test_the_count_is_a_backstop(monkeypatch):
    for module in limits, run:
        monkeypatch.setattr(module, "MOST_ACCESSES", 1000)
    with pytest.raises(limits.TooLarge, match="too many accesses"):
        traced("while True: dst[0, 0] = 1")


@pytest.mark.parametrize(
    "line",
    [
        "--matmul 4096x4096:4096x4096",
        "--conv mb32ic64ih56oc64kh3ph1",
        "--pool --dir=FWD_I mb32ic64ih112kh3sh2ph1",
        "--reorder --stag=abcd --dtag=aBcd16b 64x64x56x56",
        "--binary 4096x4096:1x4096",
        "--reduction 4096x4096:4096x1",
    ],
)
def test_a_large_problem_is_refused_with_a_smaller_one_that_works(line, monkeypatch):
    monkeypatch.setattr(limits, "_COMFORTABLE", 1 << 14)
    with pytest.raises(limits.TooLarge, match="at most 4,194,304") as caught:
        pl.trace(line, "naive")
    offered = str(caught.value).rpartition("smaller shape: ")[2]
    assert pl.parse(offered) == caught.value.smaller
    assert sum(pl.trace(offered, "naive").accesses.values()) > 1000


def test_a_wrong_kernel_is_told_what_is_needed():
    with pytest.raises(pl.InvalidArguments, match="did you mean naive"):
        pl.trace("--matmul 2x2:2x2", "naiv")
    for tuned in "cpu", pl.create("--matmul 2x2:2x2"):
        with pytest.raises(pl.InvalidArguments, match="no source to trace"):
            pl.trace("--matmul 2x2:2x2", tuned)
    with pytest.raises(pl.Unimplemented, match=r"\(src, wei, dst\)"):
        pl.trace("--matmul 2x2:2x2", by_rows)


@pytest.mark.slow
def test_a_trace_leads_on_to_a_measurement():
    trace = pl.trace("--reorder --stag=ab --dtag=ab 8x8", by_rows)
    assert [row.status for row in trace.bench("numpy", times=2)] == ["checked", "checked"]
