"""What a log would have run instead."""

import pytest

import primlab as pl
from primlab.interop.verbose.rewrites import fusion, layout
from primlab.interop.verbose.rewrites.layers import layers_of
from primlab.interop.verbose.writer import primitive_fields
from tests.interop.verbose.made_up import CONVOLUTION, LAYER, MODEL, line, reorder

BLOCKED = "--conv --dir=FWD_D --stag=aBcd8b --dtag=aBcd8b"
WORD = "ic16ih6iw5oc16kh3kw3ph1pw1"
DIMS = "2x16x6x5"


def ran(*problems):
    fields = (primitive_fields(pl.parse(p).describe(), "cpu", "jit", bound=True) for p in problems)
    return "".join(line(own.removeprefix("cpu,")) for own in fields)


def rewritten(text, question):
    log = pl.read_verbose(text)
    layers = layers_of(log)
    rewrite = fusion.fused(log, layers) if question == "fuse" else layout.channels_last(layers)
    if rewrite.steps:  # each millisecond is in one step
        assert sum(step.time_ms for step in rewrite.steps) == pytest.approx(log.time_ms)
    return rewrite


def changes(rewrite):
    return [
        (step.calls, len(step.logged), *(run.problem for run in step.changed))
        for step in rewrite.steps
        if step.logged != step.changed
    ]


def test_ranks_follow_the_executions():
    assert pl.read_verbose(MODEL).ranks() == [3, 4, 1, 2, 3, 4, 1, 2, 0]


def test_channels_last_spares_the_reorders_of_images_and_adds_two_a_pass():
    second = CONVOLUTION.replace("kh3", "kh1").replace("ph1", "ph0")
    text = LAYER + line(reorder("abcd", "aBcd8b")) + line(second) + line(reorder("aBcd8b", "abcd"))
    found = changes(rewritten(text * 3, "layout"))
    assert (3, 1, pl.parse(f"--conv --dir=FWD_D --stag=axb --dtag=axb {WORD}")) in found
    assert [own for own in found if len(own) == 2] == [(6, 1), (6, 1)]  # the weights' stays
    assert [own for own in found if not own[1]] == [
        (3, 0, pl.parse(f"--reorder --stag=abcd --dtag=acdb {DIMS}")),
        (3, 0, pl.parse(f"--reorder --stag=acdb --dtag=abcd {DIMS}")),
    ]


def test_weights_with_the_dims_of_an_image_are_still_packed():
    conv = "--conv --stag=aBcd8b --wtag=ABcd8b8a --dtag=aBcd8b mb8ic8ih3oc8kh3ph1"
    text = ran("--reorder --dtag=ABcd8b8a 8x8x3x3", conv)
    assert not [own for own in changes(rewritten(text, "layout")) if len(own) == 2]


def test_a_log_that_is_channels_last_and_fused_is_held_against_the_opposite():
    text = ran(f"--conv --stag=axb --dtag=axb --attr-post-ops=relu {WORD}")
    moving, fusing = rewritten(text, "layout"), rewritten(text, "fuse")
    assert moving.is_undoing
    assert fusing.is_undoing
    assert changes(moving)[0][2].stag == "abx"
    assert fusing.steps[0].changed[0].is_unfused


@pytest.mark.parametrize(
    ("after", "options", "spared"),
    [
        ([f"--eltwise --tag=aBcd8b --alg=clip --beta=6 {DIMS}"], "--attr-post-ops=clip:0:6", 1),
        (
            [
                "--bnorm --dir=FWD_I --tag=aBcd8b --flags=GR ic16ih6iw5",
                f"--binary --stag=aBcd8b:aBcd8b {DIMS}:{DIMS}",
            ],
            "--bia-dt=f32 --attr-post-ops=relu+add:f32:15:aBcd8b",
            2,
        ),
        (
            [f"--reorder --stag=aBcd8b {DIMS}", f"--eltwise --alg=tanh {DIMS}"],
            "--attr-post-ops=tanh",
            1,
        ),
        (
            [
                f"--reorder --stag=aBcd8b {DIMS}",
                f"--eltwise --alg=tanh {DIMS}",
                f"--reorder --dtag=aBcd8b {DIMS}",
            ],
            "--attr-post-ops=tanh",
            3,
        ),
    ],
)
def test_a_convolution_takes_in_what_follows_it(after, options, spared):
    text = (line(CONVOLUTION) + ran(*after)) * 2 + line(CONVOLUTION)
    fused = pl.parse(f"{BLOCKED} {options} {WORD}")
    assert changes(rewritten(text, "fuse")) == [(2, 1 + spared, fused)]


@pytest.mark.parametrize(
    "after",
    [
        [f"--eltwise {DIMS}"],
        ["--eltwise --tag=aBcd8b 2x16x5x6"],
        ["--bnorm --tag=aBcd8b ic16ih6iw5"],
        [f"--reorder --stag=aBcd8b --dtag=aBcd8b --ddt=s8 {DIMS}", f"--eltwise {DIMS}"],
        [f"--eltwise --tag=aBcd8b {DIMS}", f"--eltwise --dir=BWD_D {DIMS}"],
    ],
)
def test_it_leaves_what_reads_another_tensor_or_needs_all_of_it(after):
    assert rewritten(line(CONVOLUTION) + ran(*after), "fuse").why_none
