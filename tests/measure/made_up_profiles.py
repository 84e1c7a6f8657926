"""Profiles with chosen times. They need no torch."""

from dataclasses import replace

import primlab as pl
from primlab.measure.profiles.profile import Profile, ProfileRow
from primlab.measure.rows import Machine
from primlab.measure.timing import Timing

# 2**25 multiply-adds, and 1.25 MiB.
LINEAR = {
    "op": "aten::mm",
    "tensors": "f32 128x512 ab, f32 512x512 ba -> f32 128x512 ab",
    "problem": pl.parse("--matmul --stag=ab --wtag=ba --dtag=ab 128x512:512x512"),
}
GELU = {
    "op": "aten::gelu",
    "tensors": "f32 128x512 ab -> f32 128x512 ab",
    "problem": pl.parse("--eltwise --alg=gelu_erf 128x512"),
}
COPY = {
    "op": "aten::clone",
    "tensors": "f32 128x512 ba -> f32 128x512 ab",
    "problem": pl.parse("--reorder --stag=ba --dtag=ab 128x512"),
    "is_layout_copy": True,
}
PYTHON = {"op": "Python", "phase": "", "note": "Python itself."}
IDLE = {"op": "idle", "phase": ""}
CARD = {"device": "cuda", "card": "Some card"}


def profile_of(rows, **fields):
    """Each row is a module, its fields and its milliseconds, which vary by a tenth."""
    wall = sum(ms for *_, ms in rows)
    made = [
        ProfileRow(module=module, count=1, time_ms=ms, share=ms / wall, order=order, **own)
        for order, (module, own, ms) in enumerate(rows)
    ]
    made = [replace(row, low_ms=0.9 * row.time_ms, high_ms=1.1 * row.time_ms) for row in made]
    timing = Timing.of([wall / 1e3 * factor for factor in (0.95, 1, 1.05)])
    rows = tuple(sorted(made, key=lambda row: -row.time_ms))
    return Profile(timing=timing, rows=rows, **{"threads": 1, "machine": Machine.here()} | fields)


def blocks(count=3, **fields):
    """Each block takes 4 ms, and what is around them 3 ms."""
    parts = ("fc", LINEAR, 1), ("act", GELU, 2.5), ("mix", COPY, 0.5)
    rows = [(f"body.{n}.{name}", *rest) for n in range(count) for name, *rest in parts]
    return profile_of([*rows, ("head", LINEAR, 2.8), ("", PYTHON, 0.2)], **fields)
