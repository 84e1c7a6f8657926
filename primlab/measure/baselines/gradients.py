"""The backward passes of eltwise and softmax in NumPy and torch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from primlab.measure.baselines.layer import Arrays, Call, Layer
from primlab.ops.eltwise import EltwiseBackwardDescriptor, EltwiseDescriptor
from primlab.ops.softmax import SoftmaxBackwardDescriptor, SoftmaxDescriptor


def _logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _relu_slope(x: np.ndarray, alpha: Any, beta: Any) -> np.ndarray:
    return np.where(x > 0, 1, alpha) if alpha else x > 0


# From src, or for a `_dst` algorithm from dst; then alpha and beta.
_SLOPES: dict[str, Callable[[np.ndarray, Any, Any], Any]] = {
    "relu": _relu_slope,
    "relu_dst": _relu_slope,
    "tanh": lambda x, a, b: 1 - np.square(np.tanh(x)),
    "tanh_dst": lambda y, a, b: 1 - y * y,
    "logistic": lambda x, a, b: (y := _logistic(x)) * (1 - y),
    "logistic_dst": lambda y, a, b: y * (1 - y),
    "swish": lambda x, a, b: (y := _logistic(a * x)) * (1 + a * x * (1 - y)),
    "elu": lambda x, a, b: np.where(x > 0, 1, a * np.exp(x)),
    "elu_dst": lambda y, a, b: np.where(y > 0, 1, y + a),
    "soft_relu": lambda x, a, b: _logistic(a * x),
    "exp": lambda x, a, b: np.exp(x),
    "exp_dst": lambda y, a, b: y,
    "sqrt": lambda x, a, b: 0.5 / np.sqrt(x),
    "sqrt_dst": lambda y, a, b: 0.5 / y,
    "log": lambda x, a, b: 1 / x,
    "abs": lambda x, a, b: np.sign(x),
    "square": lambda x, a, b: 2 * x,
    "linear": lambda x, a, b: a,
    "clip": lambda x, a, b: (a < x) & (x <= b),
    "clip_v2": lambda x, a, b: (a < x) & (x < b),
    "clip_v2_dst": lambda y, a, b: (a < y) & (y < b),
}


def _aten(eltwise: EltwiseDescriptor) -> tuple[str, tuple, dict[str, str]] | None:
    """torch's kernel, less `_backward`, and its arguments after the two tensors."""
    alg, a, b = str(eltwise.alg), eltwise.alpha, eltwise.beta
    relu = ("leaky_relu", a, False) if a else ("threshold", 0)
    kernels: dict[str, tuple] = {
        **dict.fromkeys(("relu", "relu_dst"), relu),
        **dict.fromkeys(("clip_v2", "clip_v2_dst"), ("hardtanh", a, b)),
        **dict.fromkeys(("gelu_erf", "gelu_tanh"), ("gelu",)),
        **dict.fromkeys(["swish"] * (a == 1), ("silu",)),
        **dict.fromkeys(["soft_relu"] * (a > 0), ("softplus", a, 20)),
        "tanh_dst": ("tanh",),
        "logistic_dst": ("sigmoid",),
        "mish": ("mish",),
    }
    if alg not in kernels:
        return None
    return kernels[alg][0], kernels[alg][1:], {"approximate": "tanh"} if alg == "gelu_tanh" else {}


def _numpy_eltwise(eltwise: EltwiseDescriptor, a: Arrays, _: Any) -> Call:
    x, slope = a[eltwise.tensors[0].name], _SLOPES[str(eltwise.alg)]
    alpha, beta = map(x.dtype.type, (eltwise.alpha, eltwise.beta))
    out = a["diff_src"]
    return lambda: {"diff_src": np.multiply(a["diff_dst"], slope(x, alpha, beta), out=out)}


def _torch_eltwise(eltwise: EltwiseDescriptor, a: Arrays, torch: Any) -> Call:
    name, arguments, keywords = _aten(eltwise) or ("", (), {})
    kernel, x = getattr(torch.ops.aten, f"{name}_backward").default, a[eltwise.tensors[0].name]
    return lambda: {"diff_src": kernel(a["diff_dst"], x, *arguments, **keywords)}


def _eltwise_refusal(eltwise: EltwiseDescriptor, library: str) -> str:
    if library == "numpy":
        return f"the baseline has no derivative of {eltwise.alg}" * (eltwise.alg not in _SLOPES)
    if eltwise.alg in ("tanh", "logistic"):
        return f"torch takes this gradient from dst: use --alg={eltwise.alg}_dst"
    return "" if _aten(eltwise) else f"the baseline has no torch kernel for this {eltwise.alg}"


def _numpy_softmax(softmax: SoftmaxDescriptor, a: Arrays, _: Any) -> Call:
    y, dy, out, axis = a["dst"], a["diff_dst"], a["diff_src"], softmax.axis
    if softmax.is_log:
        return lambda: {"diff_src": np.subtract(dy, np.exp(y) * dy.sum(axis, keepdims=True), out)}
    return lambda: {"diff_src": np.multiply(y, dy - (y * dy).sum(axis, keepdims=True), out)}


def _torch_softmax(softmax: SoftmaxDescriptor, a: Arrays, torch: Any) -> Call:
    kernel = torch._log_softmax_backward_data if softmax.is_log else torch._softmax_backward_data
    return lambda: {"diff_src": kernel(a["diff_dst"], a["dst"], softmax.axis, a["dst"].dtype)}


LAYERS = {
    EltwiseBackwardDescriptor: Layer(_numpy_eltwise, _torch_eltwise, _eltwise_refusal),
    SoftmaxBackwardDescriptor: Layer(_numpy_softmax, _torch_softmax),
}
