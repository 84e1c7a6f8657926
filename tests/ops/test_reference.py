"""The reference against values worked out by hand or with plain NumPy."""

import math

import numpy as np
import pytest
import scipy.sparse

import primlab as pl
from primlab.attributes.algorithms import BINARY, ELTWISE
from primlab.memory.dtypes import DataType
from primlab.ops import functions

RANDOM = np.random.default_rng(0)
A, B = RANDOM.integers(-4, 5, size=(3, 8)), RANDOM.integers(-4, 5, size=(8, 5))


def run(line, inputs=None, output="dst"):
    return pl.run(line, inputs, impl="ref")[output].astype(np.float64)


def assert_equal(got, want):
    np.testing.assert_array_equal(got, np.asarray(want, np.float64), strict=True)


@pytest.mark.parametrize("alg", [name for name in ELTWISE if name != "round"])
def test_eltwise_computes_the_formula_that_it_shows(alg):
    alpha, beta = 0.5, 2
    points = [0.25, 3.0] + [-1.5] * (alg.removesuffix("_dst") not in ("sqrt", "log"))
    formula = ELTWISE[alg].formula.replace("^", "**").replace("|x|", "abs(x)")
    names = vars(math) | {"alpha": alpha, "beta": beta, "clip": np.clip}
    got = run(pl.Eltwise((len(points),), alg=alg, alpha=alpha, beta=beta), {"src": points})
    np.testing.assert_allclose(got, [eval(formula, names | {"x": x}) for x in points], rtol=1e-6)


def test_relu_gives_a_plain_zero_even_for_minus_infinity():
    got = run("--eltwise 3", {"src": [-np.inf, -1, np.nan]})
    assert_equal(got, [0, 0, np.nan])
    assert not np.signbit(got[:2]).any()


@pytest.mark.parametrize("alg", BINARY)
def test_binary_computes_its_formula_with_both_sources_broadcast(alg):
    xs, ys, conditions = [1, 2], [-4, 2, 8], [0, -1]
    inputs = {"src0": np.c_[xs], "src1": [ys]}
    if alg == "select":
        inputs["src2"] = np.c_[conditions]
    want = [
        [eval(BINARY[alg], {"x": x, "y": y, "condition": c}) for y in ys]
        for x, c in zip(xs, conditions, strict=True)
    ]
    assert_equal(run(f"--binary --alg={alg} 2x1:1x3", inputs), want)


def test_the_order_of_arithmetic():
    line = (
        "--matmul --dt=s8:s8:s8 --bia_dt=f32 --attr-scales=src:common:0.5+wei:per_oc+dst:common:4 "
        "--attr-zero-points=src:common:1+wei:common:-2+dst:common:3 "
        "--attr-post-ops=sum:2+prelu:per_dim_0+add:f32:per_oc 3x8:8x5"
    )
    scales, bias, slopes, old = 2.0 ** np.arange(5), np.arange(5), np.c_[[1, 0.5, 0]], A[:, :5]
    inputs = {"src": A, "wei": B, "bia": bias, "dst": old, "scales.wei": scales}
    x = (A - 1) @ (B + 2) * 0.5 * scales + bias + 2 * old
    x = np.where(x > 0, x, x * slopes) - bias
    got = run(line, inputs | {"post_ops.1": slopes, "post_ops.2": -bias})
    assert_equal(got, np.clip(np.rint(x / 4 + 3), -128, 127))


def test_sum_reads_the_old_dst_in_its_own_type_less_its_zero_point():
    line = "--binary --ddt=u8 --attr-post-ops=sum:2:3:s8 2:2"
    got = run(line, {"src0": [100, 100], "src1": [0, 0], "dst": [250, 10]})
    assert_equal(got, [100 + 2 * (-6 - 3), 100 + 2 * (10 - 3)])


def test_batch_dims_broadcast_both_ways():
    src, wei = RANDOM.integers(5, size=(2, 1, 3, 4)), RANDOM.integers(5, size=(1, 5, 4, 2))
    line = "--matmul --stag=abdc --wtag=abCD4d2c --bia_dt=bf16 --bia_mask=2 2x1x3x4:1x5x4x2"
    got = run(line, {"src": src, "wei": wei, "bia": np.arange(5)})
    assert_equal(got, src @ wei + np.arange(5)[:, None, None])


@pytest.mark.parametrize("weights", ["s8", "u8", "s4", "u4"])
def test_weight_decompression_by_groups(weights):
    scales, zeros = 2.0 ** RANDOM.integers(-2, 2, size=(2, 5)), RANDOM.integers(4, size=(4, 5))
    line = (
        f"--matmul --dt=bf16:{weights}:f32 --attr-fpmath=bf16:true --attr-zero-points="
        f"wei:per_ocic:{weights}:2x1 --attr-scales=wei:per_ocic:e8m0:4x1 3x8:8x5"
    )
    got = run(line, {"src": A, "wei": abs(B), "scales.wei": scales, "zero_points.wei": zeros})
    assert_equal(got, A @ ((abs(B) - zeros.repeat(2, 0)) * scales.repeat(4, 0)))


def test_integer_sums_are_exact_beyond_f32():
    inputs = {"src": np.full((1, 1001), 255), "wei": np.full((1001, 1), 127)}
    assert_equal(run("--matmul --dt=u8:s8:s32 1x1001:1001x1", inputs), [[255 * 127 * 1001]])


def test_f64_keeps_its_precision():
    x = 1 + 2.0**-40
    got = run(
        "--matmul --dt=f64 --attr-post-ops=linear:1:-2 1x2:2x1",
        {"src": [[x, 1]], "wei": [[1], [1]]},
    )
    assert_equal(got, [[2.0**-40]])
    assert_equal(run("--binary --sdt=f64 --ddt=f64 --alg=sub 1:1", {"src0": x, "src1": 1}), [x - 1])


@pytest.mark.parametrize("source", DataType)
def test_any_type_reorders_to_any_other(source):
    for target in DataType:
        problem = pl.Reorder((1, 3), sdt=source, ddt=target, stag="ba", dtag="aB2b")
        assert_equal(run(problem, {"src": [[1, 2, 4]]}), [[1, 2, 4]])


@pytest.mark.parametrize("dtype", ["f32", "e8m0", "u4"])
def test_padding_is_zero_though_f_of_zero_is_not(dtype):
    pd = pl.create(f"--eltwise --dt={dtype} --tag=A8a --alg=exp 2", impl="ref")
    out = pl.Memory(pd.dst_md())
    out.buffer[:] = 0xFF
    pl.Primitive(pd).bind({"src": [1, 1]}, out)()
    assert not out.buffer[out.buffer.size // 4 :].any()
    assert out.buffer[: out.buffer.size // 4].any()


@pytest.mark.parametrize("encoding", ["csr::", "coo::", ":csr:", ":coo:", ":packed:"])
def test_sparse_matrices_multiply_as_dense_ones(encoding):
    inputs = {"src": A * (A > 1), "wei": B * (B > 1)}
    want = np.maximum(inputs["src"] @ inputs["wei"] - 3, 0)
    name = "wei" if encoding.startswith(":") else "src"
    inputs[name] = scipy.sparse.csc_array(inputs[name])
    line = f"--matmul --encoding={encoding} --attr-post-ops=linear:1:-3+relu 3x8:8x5"
    assert_equal(run(line, inputs), want)


def test_generated_sparse_data_and_the_cost_follow_the_sparsity():
    job = pl.prepare("--matmul --encoding=csr+0.99:: 100x200:200x4", impl="ref")
    assert np.count_nonzero(job.memories["src"].to_numpy()) == 200
    assert job.pd.cost.flops == 2 * 200 * 4


def test_philox_gives_the_published_answer():
    # Random123's known-answer test of philox4x32-10, for a counter and a key of zeros.
    assert functions.philox(np.zeros(1, np.uint64), 0) == 0x6627E8D5


def test_dropout_scales_what_it_keeps_before_the_post_ops():
    line = "--matmul --attr-dropout=0.75:7 --attr-post-ops=linear:1:10 100x1:1x100"
    outputs = pl.run(line, {"src": np.ones((100, 1)), "wei": np.ones((1, 100))}, impl="ref")
    mask = outputs["dropout.mask"]
    assert mask.dtype == np.uint8
    assert mask.mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(outputs["dst"], 10 + 4 * mask)


def test_the_dropout_mask_depends_on_the_seed_and_not_on_layouts():
    def mask(options):
        return run(f"--matmul {options} 9x2:2x7", output="dropout.mask")

    assert_equal(mask("--dtag=ba --attr-dropout=0.5:1:aB4b"), mask("--attr-dropout=0.5:1"))
    assert (mask("--attr-dropout=0.5:2") != mask("--attr-dropout=0.5:1")).any()
    assert not mask("--attr-dropout=1").any()
    assert pl.create("--matmul --attr-dropout=0.5:1:ba 9x2:2x7").arg_md("dropout.mask").tag == "ba"


@pytest.mark.parametrize(
    ("dtype", "value", "neighbours"),
    [
        ("bf16", 1 + 2**-9, [1, 1 + 2**-7]),
        ("f8_e4m3", -2.0625, [-2.25, -2]),
        ("f4_e2m1", 0.125, [0, 0.5]),
        ("s8", 2.25, [2, 3]),
    ],
)
def test_stochastic_rounding_picks_a_neighbour_without_bias(dtype, value, neighbours):
    line = f"--reorder --ddt={dtype} --attr-rounding-mode=dst:stochastic 10000"
    first, second = (run(line, {"src": np.full(10000, value), "rounding.seed": s}) for s in (1, 2))
    assert_equal(np.unique(first), neighbours)
    assert first.mean() == pytest.approx(value, abs=0.02 * np.ptp(neighbours))
    assert (first != second).any()


def test_a_rounding_seed_has_32_bits():
    def rounded(seed):
        line = "--reorder --ddt=s8 --attr-rounding-mode=dst:stochastic 64"
        return tuple(run(line, {"src": np.full(64, 0.5), "rounding.seed": seed}))

    assert len(set(map(rounded, [2**31 - 1, 2**31, np.uint32(2**32 - 1)]))) == 3
    assert rounded(2**32 - 1) == rounded([-1])
    for seed in 2**32, 1.5, [1, 2]:
        with pytest.raises(pl.InvalidArguments, match="one 32-bit integer"):
            rounded(seed)


def test_windows_join_up_in_a_large_result():
    src, wei = RANDOM.integers(5, size=(300, 600)), RANDOM.integers(5, size=(600, 1100))
    want = src.astype(np.float64) @ wei.astype(np.float64)
    assert_equal(run("--matmul --dtag=ba 300x600:600x1100", {"src": src, "wei": wei}), want)


def test_cost_counts_operations_and_bytes():
    pd = pl.create("--matmul --wtag=ab --bia_dt=f32 --attr-post-ops=sum 2x3:3x4")
    assert pd.cost == (2 * 2 * 3 * 4 + 8 + 8, 4 * (6 + 12 + 4 + 8 + 8))
