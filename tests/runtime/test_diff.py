import pytest

import primlab as pl


def test_spelling_and_names_make_no_difference():
    first = '--binary --stag=nchw:any --attr-post-ops=add:f32:per_oc 2x3x4x5:1x3_n"one"'
    same = pl.diff(first, "--binary --stag=abx:abx --attr-post-ops=add:f32:2 2x3x4x5:1x3x1x1")
    assert (bool(same), repr(same)) == (False, "The two problems are the same in every field.")


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ("--wtag=ba", ("wei layout", "any", "ba")),
        ("--dt=f32:s8:f32", ("wei type", "f32", "s8")),
        ("--strides=9x1::", ("src layout", "any", "strides 9x1")),
        ("--encoding=csr+0.5::", ("src layout", "any", "csr with 12 values")),
        ("--bia_dt=f32", ("bia dims", "", "1x5")),
        ("--attr-scales=src:common:0.5", ("scales.src value", "", "0.5")),
        ("--attr-scales=wei:per_ocic:f32:3x1", ("scales.wei groups", "", "3x1")),
        ("--attr-post-ops=relu:0.5", ("post_ops.0", "", "relu:0.5")),
        ("--runtime_dims_masks=1:0", ("src run-time mask", "", "1")),
        ("--attr-fpmath=bf16", ("fpmath", "strict", "bf16")),
    ],
)
def test_each_option_shows_as_a_field(options, field):
    assert field in pl.diff("--matmul 4x6:6x5", f"--matmul {options} 4x6:6x5")


def test_an_engine_adds_its_implementation_or_its_refusal():
    first, second = "--eltwise --impl=ref 4", "--eltwise --impl=<b> 4"
    found = pl.diff(first, second, engine="cpu")
    name, taken, refused = next(iter(found))
    assert (name, taken, refused[:5]) == ("implementation on cpu", "ref", "none:")
    assert "&lt;b&gt;" in found._repr_html_()
    assert "<b>" not in found._repr_html_()


def test_different_primitives_can_be_compared():
    assert ("primitive", "eltwise", "reorder") in pl.diff("--eltwise 4", "--reorder 4")
