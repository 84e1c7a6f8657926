"""A window's arithmetic, written out: the size of the output, and the matmul that it is."""

import math
from collections.abc import Iterator

from primlab.memory.dims import format_dims
from primlab.ops.contraction import Contraction
from primlab.ops.problem import Problem
from primlab.ops.spatial import Sliding, WindowProblem
from primlab.views.picture import Text
from primlab.views.window.field import Field

TIMES = "\N{MULTIPLICATION SIGN}"


def heading(field: Field) -> Text:
    descriptor = field.descriptor
    slidings = getattr(descriptor, "slidings", ())
    parts = [descriptor.kind if field.weights else f"{descriptor.alg} {descriptor.kind}"]
    for name, usual in ("kernel", 0), ("stride", 1), ("dilation", 0):
        values = tuple(getattr(own, name) for own in slidings)
        parts += [f"{name} **{format_dims(values)}**"] * any(n != usual for n in values)
    parts += [f"**{field.groups}** groups"] * bool(field.weights and field.groups > 1)
    parts += [descriptor.prop_kind.replace("_", " by ")] * descriptor.is_backward
    words = ", ".join(parts)
    return Text(words[0].upper() + words[1:], "heading")


def output_size(problem: Problem, field: Field) -> Iterator[Text]:
    if not isinstance(problem, WindowProblem):
        sizes = (f"(o + 0.5) {TIMES} {dim.size} / {dim.places} - 0.5" for dim in field.dims)
        places = (
            f"`{words}` along {', '.join(axes)}" for words, axes in _alike(field, *sizes).items()
        )
        yield Text(f"**Output size** is given. Its place o lies in src at {' and '.join(places)}.")
        return
    rights = problem._along_dims("padding_right", problem.padding_right or problem.padding)
    is_dilated = any(own.dilation for own in problem.slidings)
    kernel = "reach" if is_dilated else "kernel"
    rule = f"(input + padding at both ends - {kernel}) // stride + 1"
    if field.is_transposed:
        rule = f"(input - 1) {TIMES} stride + {kernel} - padding at both ends"
    sums = _alike(field, *map(_output_size, problem.slidings, rights)).items()
    lines = (f"`{''.join(f'o{axis} = ' for axis in axes)}{words}`" for words, axes in sums)
    yield Text(f"**Output size** = {rule}: {', '.join(lines)}")
    if is_dilated:
        reaches = dict.fromkeys(
            f"`({own.kernel} - 1) {TIMES} ({own.dilation} + 1) + 1 = {own.reach}`"
            for own in problem.slidings
        )
        yield Text(
            f"**Reach** = (kernel - 1) {TIMES} (dilation + 1) + 1: {', '.join(reaches)}. "
            "In torch, this dilation is written as 1 more."
        )


def _alike(field: Field, *sums: str) -> dict[str, str]:
    """The axes that each sum is for."""
    return {
        words: "".join(axis for axis, own in zip(field.axes, sums, strict=True) if own == words)
        for words in sums
    }


def _output_size(own: Sliding, right: int) -> str:
    def padding(sign: int) -> str:
        return " ".join(f"{'+-'[(n < 0) == (sign > 0)]} {abs(n)}" for n in (own.padding, right))

    if own.is_transposed:
        words = f"({own.input} - 1) {TIMES} {own.stride} + {own.reach} {padding(-1)}"
    else:
        words = f"({own.input} {padding(1)} - {own.reach}) // {own.stride} + 1"
    return f"{words} = {own.output}"


def as_matmul(field: Field) -> Iterator[Text]:
    descriptor = field.descriptor
    if not isinstance(descriptor, Contraction):
        return
    index_map, axes = descriptor.index_map, descriptor.matrix_axes
    left, right = descriptor.factors

    def product(name: str, own: tuple[str, ...]) -> str:
        sizes = [index_map.sizes[axis] for axis in own]
        factors = [f" {TIMES} ".join(map(str, sizes))] * (len(own) > 1)
        return f"`{' = '.join([name, f' {TIMES} '.join(own), *factors, str(math.prod(sizes))])}`"

    count = "a matmul" if field.groups == 1 else f"{field.groups} matmuls, one a group,"
    dims = product("M", axes.m), product("N", axes.n), product("K", axes.k)
    words = f"**As {count}** of {left} (M{TIMES}K) by {right} (K{TIMES}N): {', '.join(dims)}"
    if (phases := math.prod(index.divisor for index in index_map.indices[left])) > 1:
        words += f". With this stride, about {phases - 1} in {phases} of the left matrix are 0."
    yield Text(words)
