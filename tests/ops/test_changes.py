import numpy as np
import pytest

import primlab as pl
from primlab.ops import PROBLEMS
from primlab.ops.changes import changes

QUANTIZED = (
    "--matmul --dt=u8:s8:s8 --bia_dt=f32 --bia_mask=1 --strides=9x1:: --runtime_dims_masks=0:2 "
    "--attr-scales=wei:per_oc --attr-zero-points=src:common:3 --attr-post-ops=relu+mul:s8:1 4x6:6x5"
)


@pytest.mark.parametrize(
    ("line", "text", "expected"),
    [
        (QUANTIZED, "src strides 9x1 → ba", {"strides": "::", "stag": "ba"}),
        (QUANTIZED, "dims fixed at creation", {"runtime_dims_masks": 0}),
        (QUANTIZED, "dst type s8 → f32", {"dt": "u8:s8:f32"}),
        (QUANTIZED, "post-op 0 (relu) dropped", {"post_ops": "mul:s8:1"}),
        (QUANTIZED, "post-op 1 mul:s8:1 → mul:s8:2", {"post_ops": "relu+mul:s8:2"}),
        (QUANTIZED, "post-op 1 mul:s8:1 → mul:f32:1", {"post_ops": "relu+mul:f32:1"}),
        (QUANTIZED, "wei scale mask per_oc → common", {"scales": "wei:common:2"}),
        (QUANTIZED, "src zero point dropped", {"zero_points": ""}),
        (QUANTIZED, "bias mask 1 → 2", {"bia_mask": 2}),
        (QUANTIZED, "bias dropped", {"bia_dt": "undef"}),
        (
            "--matmul --stag=ba --wtag=ba 4x6:6x5",
            "all tags → ab",
            dict.fromkeys(("stag", "wtag", "dtag"), "ab"),
        ),
        (
            "--matmul 1x4x6:3x6x5",
            "src expanded from 1x4x6 to 3x4x6",
            {"dims": [(3, 4, 6), (3, 6, 5)]},
        ),
        (
            "--matmul --dt=f32:s8:f32 4x6:6x5",
            "fpmath strict → strict:true",
            {"fpmath": "strict:true"},
        ),
        (
            "--matmul --dt=bf16:u4:bf16 4x6:6x4",
            "fpmath strict → bf16:true",
            {"fpmath": "bf16:true"},
        ),
        ("--matmul 4x6:6x5", "fpmath strict → bf16", {"fpmath": "bf16"}),
        ("--matmul 4x6:6x5", "acc-mode strict → relaxed", {"acc_mode": "relaxed"}),
        ("--softmax --attr-acc-mode=any 4x6", "acc-mode any → strict", {"acc_mode": "strict"}),
        ("--binary 2x3:2x1", "src1 expanded from 2x1 to 2x3", {"dims": [(2, 3), (2, 3)]}),
        ("--reorder --dtag=axb 2x3x4", "dst tag axb → aBx8b", {"dtag": "aBx8b"}),
    ],
)
def test_a_change_is_what_its_text_says(line, text, expected):
    problem = pl.parse(line)
    assert {c.text: c.problem for c in changes(problem)}[text] == problem.replace(**expected)


def repeated(x, dims):
    """As a broadcast does, and as grouped heads do."""
    return x[np.ix_(*(np.arange(n) * own // n for own, n in zip(x.shape, dims, strict=True)))]


@pytest.mark.parametrize("kind", PROBLEMS.values())
def test_changes_are_distinct_and_those_that_claim_to_keep_the_values_do(kind):
    problem = pl.parse(f"--{kind.driver} {kind.example}")
    problem = problem.with_size("q", 8) if kind is pl.Attention else problem  # for speed
    found = changes(problem)
    assert len({c.text for c in found}) == len({c.problem for c in found}) == len(found) > 4
    job = pl.prepare(problem, impl="ref")
    inputs = {name: memory.to_numpy().copy() for name, memory in job.memories.items()}
    job()
    for change in filter(lambda change: change.keeps_values, found):
        args = change.problem.describe().args
        grown = {name: repeated(inputs[name], args[name].md.dims) for name in args}
        grown = {name: values for name, values in grown.items() if args[name].is_input}
        got = pl.run(change.problem, grown, impl="ref")["dst"]
        np.testing.assert_array_equal(got, job.outputs()["dst"], change.text)


def test_a_change_keeps_every_digit_of_the_rest():
    problem = pl.Matmul((2, 2), (2, 2), scales="src:common:12345678+wei:per_oc")
    found = {change.text: change.problem for change in changes(problem)}
    assert found["wei scale dropped"] == problem.replace(scales="src:common:12345678")


def test_another_spelling_is_no_change():
    texts = [change.text for change in changes(pl.parse("--eltwise --tag=nchw 2x8x3x3"))]
    assert "tag nchw → axb" in texts
    assert not [text for text in texts if text.endswith(("→ abx", "→ f32"))]


@pytest.mark.parametrize(
    ("options", "dodges"),
    [
        ("--stag=nchw --dtag=nhwc", {"dst tag nhwc → abx", "src tag nchw → axb"}),
        ("--ddt=s8 --dtag=aBx8b", {"dst tag aBx8b → abx", "src tag abx → aBx8b"}),
        ("--ddt=s8", {"dst type s8 → f32", "src type f32 → s8", "all types → u8"}),
    ],
)
def test_a_reorder_keeps_its_job(options, dodges):
    texts = {change.text for change in changes(pl.parse(f"--reorder {options} 2x16x3x3"))}
    assert not texts & dodges
    assert any(text.endswith("→ aBx16b") for text in texts)
