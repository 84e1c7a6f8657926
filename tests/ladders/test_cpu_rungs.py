"""Every CPU rung is right on ragged sizes, under all the trials of `bench`."""

import math
import re

import numpy as np
import pytest

import primlab as pl
from primlab.ladders.coverage import LADDERS, recipe_for
from primlab.ladders.ladder import idea_of
from primlab.ladders.source import preamble, source_of

# The first problem of each has every optional array, and is also compiled.
RAGGED = {
    "matmul": [
        "--matmul --bia_dt=f32 --attr-post-ops=relu 5x11:11x50",
        "--matmul 1x1:1x1",
        "--matmul --stag=ba --wtag=ba --dtag=ba --attr-post-ops=linear:2:1+tanh 3x2:2x4",
        "--matmul --attr-post-ops=gelu_erf+logistic+clip:0.55:0.7 2x3:3x1",
    ],
    "binary": [
        "--binary --alg=div --attr-post-ops=relu:0.5 2x3x19:1x3x1",
        "--binary 1:1",
        "--binary --alg=sub 3x1:1x5",
        "--binary --alg=ge 3x2x5:3x2x5",
        "--binary --alg=max 2x3x2x3x2:2x1x1x3x1",
        "--binary --alg=min --stag=nhwc:abx 2x3x2x2:2x3x1x1",
        "--binary --alg=mul --stag=aBx8b:any --attr-post-ops=relu 2x9x1x2:1x9x1x1",
    ],
    "transpose": [
        "--reorder --dtag=ba 17x35",
        "--reorder --dtag=ba 1x1",
        "--reorder --dtag=nhwc 2x3x1x5",
        "--reorder --stag=nhwc 2x3x2x5",
        "--reorder 2x3",
    ],
    "blocked": [
        "--reorder --dtag=nChw8c 2x11x3x1",
        "--reorder --dtag=aBx16b 1x1",
        "--reorder --dtag=aBx4b 1x8x3",
    ],
    "softmax": [
        "--softmax 3x37",
        "--softmax 1x1",
        "--softmax --alg=LOGSOFTMAX 2x5x3",
        "--softmax --stag=nhwc --axis=2 2x3x4x2",
    ],
    "reduction": [
        "--reduction --alg=mean --attr-post-ops=relu 2x3x19:1x3x1",
        "--reduction 1x3:1x1",
        "--reduction --alg=max 2x385:1x385",
        "--reduction --alg=min --stag=nhwc 2x3x2x2:2x3x1x1",
        "--reduction --alg=mul 3x2x2x3:1x2x1x3",
        "--reduction --alg=norm_lp_sum --p=2 --eps=0.5 3x5:3x1",
        "--reduction --alg=norm_lp_power_p_max --eps=3 3x5:3x1",
    ],
    "layer_norm": [
        "--lnorm --flags=CH --attr-post-ops=relu 2x3x19",
        "--lnorm --dir=FWD_I 1x1",
        "--lnorm --flags=CM --eps=1e-5 3x5",
    ],
    "pooling": [
        "--pool --alg=avg_np --attr-post-ops=relu mb2ic2ih5iw19kh3kw3sh2sw2ph1pw1",
        "--pool mb1ic1ih1kh1",
        "--pool --tag=nhwc mb1ic3ih5iw4kh2kw3sh3sw1ph1pw2dh1dw0",
        "--pool --alg=avg_p mb1ic1ih6oh3kh3sh2ph0",
    ],
    "convolution": [
        "--conv --attr-post-ops=relu mb2ic3ih3iw7oc5kh2kw3sh2sw2ph1pw1",
        "--conv --dir=FWD_I mb1ic1ih1oc1kh1",
        "--conv --stag=nchw --wtag=hwio mb1ic2ih4iw3oc2kh2kw1sh1sw2ph2pw0dh1dw0",
    ],
    "attention": [
        "--sdpa --mask=causal_bottom_right 1x2x3x2:1x1x2x130:1x1x130x1:1x2x1x130",
        "--sdpa 1x1x1x1:1x1x1x1:1x1x1x1",
        "--sdpa --mask=causal_bottom_right --ktag=abdc 1x1x66x2:1x1x2x3:1x1x3x1",
        "--sdpa --mask=buffer --scale=div:3 --qtag=acbd --dtag=acbd 2x4x2x3:2x2x3x3:2x2x3x2",
    ],
}


def assert_right(line, kernels):
    with np.errstate(all="ignore"):
        rows = pl.bench(line, kernels, times=1)
    assert {row.engine: row.note or row.status for row in rows} == dict.fromkeys(kernels, "checked")


def as_python(line):
    """The rungs and their preamble, with an `njit` that compiles nothing."""
    ladder = pl.ladder(line)
    names = {"njit": lambda **options: lambda function: function, "prange": range}
    exec(re.sub("from numba .*", "", preamble(ladder.problem)), names)
    for rung in ladder.values():
        exec(source_of(rung), names)
    return {name: names[name] for name in ladder}


def test_every_ladder_has_problems_here():
    assert {*RAGGED} == {file for files in LADDERS.values() for file in files}
    for file, lines in RAGGED.items():
        assert all(recipe_for(pl.parse(own), "cpu").file.endswith(f"{file}.py") for own in lines)


@pytest.mark.parametrize("line", [line for lines in RAGGED.values() for line in lines])
def test_as_plain_python_where_numpy_checks_the_bounds(line):
    assert_right(line, as_python(line))


@pytest.mark.slow
@pytest.mark.parametrize("file", RAGGED)
def test_compiled(file):
    assert_right(RAGGED[file][0], pl.ladder(RAGGED[file][0]))


def test_a_rung_is_caught_when_it_is_wrong():
    naive = as_python("--softmax 3x5")["naive"]
    assert pl.bench("--softmax --axis=0 3x5", naive, times=1)[0].status == "wrong"


@pytest.mark.parametrize("file", RAGGED)
def test_rungs_are_short_name_their_idea_and_release_the_gil(file):
    ladder = pl.ladder(RAGGED[file][0])
    assert next(iter(ladder)) == "naive"
    assert len(set(map(idea_of, ladder.values()))) == len(ladder) >= 3
    for rung in ladder.values():
        assert len(source_of(rung).splitlines()) <= 45
        assert re.fullmatch(r"[\w ]+: .*\.", idea_of(rung))
        assert rung.targetoptions["nogil"]


def test_attention_gives_a_hidden_key_nothing_and_a_hidden_row_zeros():
    query, key, value = np.random.default_rng(0).random((3, 1, 1, 3, 3), np.float32)
    mask = np.float32([[[[-math.inf, 0, -math.inf], [-math.inf] * 3, [-math.inf, -math.inf, 0]]]])
    for name, rung in as_python("--sdpa --mask=buffer 1x1x3x3:1x1x3x3:1x1x3x3").items():
        rung(query, key, value, mask, dst := np.full_like(query, np.nan))
        np.testing.assert_allclose(dst, value[..., [1, 0, 2], :] * [[1], [0], [1]], err_msg=name)


def test_a_large_scale_makes_no_query_overflow():
    query, key, value = np.random.default_rng(0).random((3, 1, 1, 3, 3), np.float32)
    expected = pl.attention(query, key, value, scale=4.0, impl="ref")
    for name, rung in as_python("--sdpa --scale=mul:1024 1x1x3x3:1x1x3x3:1x1x3x3").items():
        rung(query * 2.0**120, key.mT * 2.0**-128, value, dst := np.empty_like(query))
        np.testing.assert_allclose(dst, expected, 1e-4, err_msg=name)


def test_the_written_out_exp_gives_a_masked_element_nothing():
    src, dst = np.float32([[0, -math.inf, 1, -1e30, -90]]), np.empty((1, 5), np.float32)
    with np.errstate(all="ignore"):
        as_python("--softmax 1x5")["vector_exp"](src, dst)
    np.testing.assert_allclose(dst, np.exp(src) / np.exp(src).sum(), rtol=1e-5, atol=1e-38)
