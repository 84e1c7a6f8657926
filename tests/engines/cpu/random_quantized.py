"""Seeded matmuls with weight-only quantization."""

import random

import primlab as pl

TYPES = "s4", "u4", "s8", "u8"
LAYOUTS = "any", "abx", "transposed"


def quantized_problems(seed):
    """Any twelve seeds in a row have each type of weights in each layout."""
    rng = random.Random(seed)
    dtype, layout, batch = TYPES[seed % 4], LAYOUTS[seed % 3], rng.choice([[], [], [3]])
    plain, transposed = ("abc", "acb") if batch else ("ab", "ba")
    step, width = rng.choice([1, 1, 8, 24, 32, 64, 128]), rng.choice([1, 1, 1, 2, 16])

    def entry(common, types):
        grouped = f"per_ocic:{rng.choice(types)}:{step * rng.choice([1, 1, 2])}x{width}"
        usual = [f"common:{common}", f"per_oc:{rng.choice(types)}"]
        return "wei:" + rng.choice(usual + [grouped] * 4 * (step > 1))

    options = {
        "dt": [rng.choice(["f32", "bf16", "f16"]), dtype, rng.choice(["f32", "f32", "bf16"])],
        "stag": rng.choice([plain, plain, transposed]),
        "wtag": transposed if layout == "transposed" else layout,
        "dtag": rng.choice([plain, plain, plain, transposed]),
        "scales": entry(0.3, ["f32", "bf16", "f16"]),
        "zero_points": rng.choice(["", entry(5, ["s32", dtype]), entry(-3, ["s8", "u4"])]),
        "bia_dt": rng.choice(["undef", "f32"]),
        "post_ops": rng.choice(["", "", "relu", "sum+mul:f32:per_oc"]),
        "fpmath": "strict:true",
    }
    for rows, depths, columns in (
        ([1], [1025, 2100], [17, 77, 130]),
        ([2, 3, 4, 5, 7], [5, 70, 259], [531, 1040]),
        ([8, 11, 16], [33, 1100], [1, 31, 64]),
        ([17, 50], [97, 600], [3, 45, 200]),
    ):
        k, n = rng.choice(depths), -(-rng.choice(columns) // width) * width
        k = -(-k // (2 * step)) * 2 * step if step > 1 else k
        yield pl.Matmul([*batch, rng.choice(rows), k], [*batch, k, n], **options)
