"""Kernels that are subtly wrong are caught, and their right twins pass."""

import ml_dtypes
import numpy as np
import pytest

import primlab as pl
from primlab.measure.contender import EngineContender
from primlab.measure.trials import try_out


def through(dtype):
    return lambda x: x.astype(dtype).astype(np.float32)


def as_tf32(x):
    return (np.ascontiguousarray(x).view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32)


def matmul(narrow=lambda x: x, terms=slice(None)):
    def kernel(src, wei, dst):
        dst[:] = narrow(src)[:, terms] @ narrow(wei)[terms]

    return kernel


def softmax(shift):
    def kernel(src, dst):
        with np.errstate(all="ignore"):
            terms = np.exp(src - shift(src))
            dst[:] = terms / terms.sum(1, keepdims=True)

    return kernel


def add(second=lambda x: x, result=lambda x: x):
    def kernel(src0, src1, dst):
        dst[:] = result(src0 + second(src1))

    return kernel


def relu(padding):
    def kernel(src, dst):
        dst[:] = np.maximum(src, 0)
        dst.reshape(-1, 8)[:, 5:] = padding

    return kernel


def int8(pair):
    def kernel(src, wei, dst):
        products = src[:, :, None].astype(np.int32) * wei
        dst[:] = pair(products[:, ::2] + products[:, 1::2]).sum(1)

    return kernel


def row_max(x):
    return x.max(1, keepdims=True)


FP8, BF16 = through(ml_dtypes.float8_e4m3fn), through(ml_dtypes.bfloat16)
CASES = {  # a line, a right kernel and a wrong one
    "fp8 inputs": ("--matmul 8x32:32x8", matmul(), matmul(FP8)),
    "tf32 inputs": ("--matmul 8x64:64x8", matmul(), matmul(as_tf32)),
    "bf16 inputs in a long sum": ("--matmul 2x200000:200000x2", matmul(), matmul(BF16)),
    "an f16 result": ("--binary 9x9:9x9", add(), add(result=through(np.float16))),
    "a dropped tail": ("--matmul 4x1001:1001x4", matmul(), matmul(terms=slice(1000))),
    "a long sum's tail": ("--matmul 1x900001:900001x1", matmul(), matmul(terms=slice(-1))),
    "no max subtracted": ("--softmax 1x3", softmax(row_max), softmax(lambda x: 0)),
    "the max of all rows": ("--softmax 30x5", softmax(row_max), softmax(np.max)),
    "a swapped broadcast axis": ("--binary 6x6:6x1", add(), add(np.transpose)),
    "dirty padding": ("--eltwise --tag=aBx8b 2x5x3", relu(0), relu(1e-30)),
    "int8 pairs that saturate": (
        "--matmul --dt=u8:s8:s32 8x32:32x8",
        int8(lambda x: x),
        int8(lambda x: x.clip(-(2**15), 2**15 - 1)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_subtly_wrong_kernel_is_caught(name):
    line, right, wrong = CASES[name]
    rows = pl.bench(line, [right, wrong], times=1).rows
    assert [row.status for row in rows] == ["checked", "wrong"], [row.note for row in rows]
    assert rows[1].timing is None


def test_the_note_names_the_trial():
    line, right, wrong = CASES["no max subtracted"]
    note = pl.bench(line, [right, wrong], times=1).rows[1].note
    assert note.startswith("on inputs with a wide range, dst[0, 0] is nan")


@pytest.mark.parametrize(
    "line",
    [
        "--matmul --dt=f16 --bia_dt=f16 --attr-post-ops=sum+gelu_tanh 9x300:300x7",
        "--matmul --dt=u8:s4:f32 --attr-scales=src:common:0.05+wei:per_oc 9x300:300x7",
        "--matmul --encoding=csr+0.9:: 7x200:200x16",
        "--binary --inplace=true --alg=div --sdt=s32:s32 --ddt=s32 --stag=aBx8b:any 2x5x3:1x5x1",
        "--binary --alg=select 4x9:4x9",
        "--softmax --alg=LOGSOFTMAX --sdt=bf16 9x77",
        "--matmul 0x400:400x3",
    ],
)
def test_the_reference_passes_the_trials(line):
    verdict, _ = try_out(EngineContender(pl.parse(line), "cpu", "ref"))
    assert (verdict.passed, verdict.message) == (True, "")
