"""Seeded 3x3 convolutions for Winograd's algorithm, of every layout and type."""

import random

import primlab as pl

TAGS = ["abx", "axb", "axb", "aBx8b", "aBx16b", "aBx4b", "ABx4a4b", "abCx4c", "abdc", "any"]
POST_OPS = ["", "relu", "sum+relu", "add:f32:per_oc", "mul:f32:per_tensor:abx", "prelu:per_oc"]
ATTRIBUTES = ["", "", "--attr-scales=src:common:0.25+wei:per_oc+dst:common:2"]


def winograd_problems(seed, count=4):
    """They share their options, and so most of their code."""
    pick = random.Random(seed).choice
    driver, direction = pick(["conv", "conv", "deconv"]), pick(["FWD_B", "FWD_I", "BWD_D"])
    src, groups = pick(TAGS), pick([1, 1, 3])
    options = (
        f"--{driver} --alg=wino --dir={direction} --stag={src} --dtag={pick([src, pick(TAGS)])}"
    )
    options += f" --wtag={pick(['any', 'any', 'abx', 'xba', 'ABx8b8a'])}"
    if direction == "BWD_D":
        options += f" --dt={pick(['f32', 'bf16'])}"
    else:
        options += f" --dt={pick(['f32', 'f32', 'bf16', 'f16', 'bf16:bf16:f32', 'f32:f32:u8'])}"
        options += f" --attr-post-ops={pick(POST_OPS)} {pick(ATTRIBUTES)}"
    for _ in range(count):
        ic, oc = (groups * pick([1, 3, 8, 16, 21, 70, 150]) for _ in range(2))
        sizes = f"g{groups}" * (groups > 1) + f"mb{pick([1, 2, 5])}ic{ic}oc{oc}"
        for axis in "hw":
            size, left, right = pick([3, 4, 7, 18, 37]), pick([0, 1, 1, 3]), pick([0, 1, 2])
            output = size + (left + right - 2) * (1 if driver == "conv" else -1)
            left, output = (left, output) if output > 0 else (1, size)
            sizes += f"i{axis}{size}o{axis}{output}k{axis}3p{axis}{left}"
        yield pl.parse(f"{options} {sizes}")
