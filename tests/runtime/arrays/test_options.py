import inspect

import numpy as np
import pytest

import primlab as pl
from primlab.attributes.algorithms import ELTWISE

X = np.random.default_rng(0).normal(0, 3, (3, 3, 3)).astype(np.float32)
V = np.float32([10, 20, 30])
REF = {"impl": "ref"}
IN_TORCH = {"soft_relu": "softplus", "swish": "silu", "logistic": "sigmoid", "gelu_erf": "gelu"}
IN_TORCH |= {name: name for name in (*IN_TORCH.values(), "relu", "elu", "mish", "tanh", "relu6")}
IN_TORCH |= {n: n for n in ("hardswish", "hardsigmoid", "hardtanh", "leaky_relu", "logsigmoid")}


@pytest.mark.parametrize("name", IN_TORCH)
def test_a_bare_name_means_what_it_does_in_torch(name):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X)
    want = getattr(torch.nn.functional, IN_TORCH[name])(x)
    torch.testing.assert_close(pl.eltwise(x, name, **REF), want)
    torch.testing.assert_close(pl.binary(x, 0, post_ops=name, **REF), want)
    torch.testing.assert_close(pl.matmul(x, torch.eye(3), post_ops=["linear:1", name], **REF), want)


def test_a_parameter_that_is_given_wins_and_a_line_keeps_its_zeros():
    want = np.clip(0.2 * X + 0.5, 0, 1)
    np.testing.assert_allclose(pl.eltwise(X, "hardsigmoid", alpha=0.2, **REF), want, atol=1e-6)
    np.testing.assert_array_equal(pl.binary(X, 0, post_ops="elu:0", **REF), X.clip(0))
    np.testing.assert_allclose(pl.eltwise(X, "pow", beta=2, **REF), X * X, 1e-6)
    assert not pl.run("--eltwise --alg=hardswish 3x3x3", {"src": X}, **REF)["dst"].any()


@pytest.mark.parametrize("name", [name for name in ELTWISE if ELTWISE[name].usual is None])
def test_a_function_with_no_usual_parameters_needs_them(name):
    with pytest.raises(pl.InvalidArguments, match="give alpha and beta"):
        pl.eltwise(X, name)
    with pytest.raises(pl.InvalidArguments, match="give alpha and beta"):
        pl.softmax(X, post_ops=name)


@pytest.mark.parametrize(
    ("step", "operand", "added"),
    [
        ("add:f32:per_oc", V, V),
        ("add:f32:per_oc", V[None], V),
        ("add:f32:per_oc", V[None, :, None], V[:, None]),
        ("add:f32:2", V, V[:, None]),
        ("add:f32:5", X[0], X[0][:, None]),
        ("add", V, V),
        ("add:f32", V[:, None], V[:, None]),
    ],
)
def test_the_channels_of_a_matmul_are_its_columns(step, operand, added):
    got = pl.matmul(X, np.eye(3, dtype="f4"), post_ops=step, inputs={"post_ops.0": operand}, **REF)
    np.testing.assert_array_equal(got, X + added)


def test_a_bare_prelu_has_a_weight_for_each_channel():
    got = pl.binary(X, 0, post_ops="prelu", inputs={"post_ops.0": V}, **REF)
    np.testing.assert_array_equal(got, np.where(X > 0, X, X * V[:, None]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_out_receives_the_result_even_if_it_is_an_argument(dtype):
    x = np.arange(9, dtype=dtype).reshape(3, 3)
    want, out = x @ x.astype(np.float32), x.T
    assert pl.matmul(x, x.astype(np.float32), out=out, **REF) is out
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize(
    ("out", "reason"),
    [
        (np.zeros(3, np.int8), "runs from 100 to 300"),
        (np.zeros(3, bool), "runs from 100 to 300"),
        (np.zeros((3, 1)), "it is 3x1, but the result is 3"),
        (np.broadcast_to(0.0, 3), "cannot be written"),
        (np.zeros(3, complex), "real numbers"),
    ],
)
def test_out_must_hold_the_result(out, reason):
    with pytest.raises(pl.InvalidArguments, match=f"out: .*{reason}"):
        pl.binary(V.astype(np.int8), 10, "mul", out=out, **REF)
    assert not out.any()


@pytest.mark.parametrize("name", ["matmul", "binary", "eltwise", "softmax", "reorder"])
def test_help_and_completion_show_the_options(name):
    function = getattr(pl, name)
    options = {*getattr(pl, name.title()).options(), "out", "inputs", "engine"}
    assert options <= inspect.signature(function).parameters.keys()
    assert "post_ops: steps fused" in function.__doc__


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda: pl.parse("--eltwise --alg=gelu 3"), "mean gelu_erf"),
        (lambda: pl.parse("--binary --attr-post-ops=sigmoid 3:3"), "mean logistic"),
        (lambda: pl.parse("--eltwise --alg=relu6 3"), "mean clip with alpha=0 and beta=6"),
        (lambda: pl.softmax(X, dim=0), "mean axis"),
        (lambda: pl.Matmul((2, 2), (2, 2), out=X), "'out': use one of"),
    ],
)
def test_a_word_of_numpy_or_torch_gets_the_right_hint(call, hint):
    with pytest.raises(pl.InvalidArguments, match=hint):
        call()
