"""Each eltwise algorithm as calls of a library's functions, which allocate nothing."""

import functools
import math
from collections.abc import Callable
from typing import Any

# A recipe is a list of calls: (function, *arguments, result). It reads x and leaves its answer in
# y, which may be the same array as x; t is scratch.
Recipe = list[tuple[Any, ...]]
Recipes = dict[str, Callable[[float, float], Recipe]]

_GELU = math.sqrt(2 / math.pi)


def _linear(a: float, b: float, into: str) -> Recipe:
    return [("mul", "x", a, into), *[("add", into, b, into)] * (b != 0)]


def _then_scaled(recipe: Recipe, factor: float) -> Recipe:
    return [*recipe, *[("mul", "y", factor, "y")] * (factor != 1)]


def _one_plus_exp(a: float) -> Recipe:
    return [("mul", "x", -a, "t"), ("exp", "t", "t"), ("add", "t", 1, "t")]


def _gated() -> Recipe:
    """x * (1 + t) / 2"""
    return [("add", "t", 1, "t"), ("mul", "x", "t", "y"), ("mul", "y", 0.5, "y")]


def _relu(a: float, b: float) -> Recipe:
    if a == 0:
        return [("max", "x", 0, "y")]
    return [("mul", "x", a, "t"), ("max" if a < 1 else "min", "x", "t", "y")]


IN_NUMPY: Recipes = {
    **{
        name: functools.partial(lambda name, a, b: [(name, "x", "y")], name)
        for name in ("abs", "square", "sqrt", "exp", "log", "tanh", "round")
    },
    "relu": _relu,
    "linear": lambda a, b: _linear(a, b, "y"),
    "clip": lambda a, b: [("clip", "x", a, b, "y")],
    "clip_v2": lambda a, b: [("clip", "x", a, b, "y")],
    "pow": lambda a, b: _then_scaled([("square", "x", "y") if b == 2 else ("pow", "x", b, "y")], a),
    "hardsigmoid": lambda a, b: [*_linear(a, b, "y"), ("clip", "y", 0, 1, "y")],
    "hardswish": lambda a, b: [
        *_linear(a, b, "t"),
        ("clip", "t", 0, 1, "t"),
        ("mul", "x", "t", "y"),
    ],
    "logistic": lambda a, b: [*_one_plus_exp(1), ("reciprocal", "t", "y")],
    "swish": lambda a, b: [*_one_plus_exp(a), ("div", "x", "t", "y")],
    "elu": lambda a, b: [
        ("min", "x", 0, "t"),
        ("expm1", "t", "t"),
        *[("mul", "t", a, "t")] * (a != 1),
        ("max", "x", 0, "y"),
        ("add", "y", "t", "y"),
    ],
    "soft_relu": lambda a, b: [
        ("mul", "x", a, "y"),
        ("logaddexp", "y", 0, "y"),
        ("div", "y", a, "y"),
    ],
    "mish": lambda a, b: [
        ("exp", "x", "t"),
        ("log1p", "t", "t"),
        ("tanh", "t", "t"),
        ("mul", "x", "t", "y"),
    ],
    "gelu_erf": lambda a, b: [("mul", "x", math.sqrt(0.5), "t"), ("erf", "t", "t"), *_gated()],
    "gelu_tanh": lambda a, b: [
        ("square", "x", "t"),
        ("mul", "t", 0.044715 * _GELU, "t"),
        ("add", "t", _GELU, "t"),
        ("mul", "t", "x", "t"),
        ("tanh", "t", "t"),
        *_gated(),
    ],
}
IN_TORCH: Recipes = IN_NUMPY | {
    "relu": lambda a, b: [("leaky_relu", "x", a, "y") if a else ("clamp_min", "x", 0, "y")],
    "logistic": lambda a, b: [("sigmoid", "x", "y")],
    "swish": lambda a, b: [("silu", "x", "y")] if a == 1 else IN_NUMPY["swish"](a, b),
    "elu": lambda a, b: [("elu", "x", a, "y")],
    "mish": lambda a, b: [("mish", "x", "y")],
    "gelu_erf": lambda a, b: [("gelu", "x", "y")],
    "gelu_tanh": lambda a, b: [("gelu_tanh", "x", "y")],
}
