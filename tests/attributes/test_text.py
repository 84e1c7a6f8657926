import pytest

import primlab as pl


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ("post-ops=sum:1:0+ELTWISE_RELU:0:0", "post-ops=sum+relu"),
        ("post-ops=sum:1:2+sum:1:0:s8", "post-ops=sum:1:2+sum:1:0:s8"),
        (
            "post-ops=linear:1e+3:+2+binary_mul:bf16:PER_OC",
            "post-ops=linear:1000:2+mul:bf16:per_oc",
        ),
        ("post-ops=hardswish:0.16666667:0.5", "post-ops=hardswish:0.166667:0.5"),
        ("post-ops=sum:1.0000001", "post-ops=sum:1.0000001"),
        ("post-ops=prelu:common+add", "post-ops=prelu+add:f32"),
        ("scales=wei:per_oc:f32+src:common:2*", "scales=src:common:2+wei:per_oc"),
        ("scales=src:common:1+wei:per_ocic:e8m0:32x1", "scales=wei:per_ocic:e8m0:32x1"),
        ("zero-points=src:common:0+dst:common:-3", "zero-points=dst:common:-3"),
        ("fpmath=BF16:true", "fpmath=bf16:true"),
        ("dropout=0.25:0:axb", "dropout=0.25:0:axb"),
        ("rounding-mode=dst:stochastic", "rounding-mode=dst:stochastic"),
    ],
)
def test_prints_as_benchdnn_does(typed, printed):
    assert (
        pl.parse(f"--matmul --attr-{typed} 1x1:1x1").repro() == f"--matmul --attr-{printed} 1x1:1x1"
    )


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("post-ops=rleu", "did you mean relu"),
        ("post-ops=" + "+".join(["relu"] * 33), "at most 32"),
        ("post-ops=relu:nan", "not a number"),
        ("post-ops=sum:1:0.5", "not an integer"),
        ("post-ops=sum:1:0:s8:1", "too many fields"),
        ("post-ops=add:f32:per_co", "did you mean per_oc"),
        ("scales=src", "needs a policy"),
        ("scales=src:common", "needs a value"),
        ("scales=bias:common:2", "unknown tensor"),
        ("scales=wei:per_ocic:f32:0x1", "groups"),
        ("zero-points=src:common:0.5", "32-bit integer"),
        ("dropout=1.5", "from 0 to 1"),
    ],
)
def test_refuses_with_the_flag_and_the_rule(typed, reason):
    with pytest.raises(pl.InvalidArguments, match=f"--attr-{typed.partition('=')[0]}: .*{reason}"):
        pl.parse(f"--matmul --attr-{typed} 1x1:1x1")


def test_warns_that_an_eltwise_scale_is_ignored():
    with pytest.warns(UserWarning, match=r"\+linear:3"):
        assert pl.Matmul((1, 1), (1, 1), post_ops="relu:0:0:3").repro().count("=relu ") == 1
