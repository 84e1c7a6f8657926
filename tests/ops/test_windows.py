"""Convolution, deconvolution, inner product, pooling and resampling as problems and references."""

import random

import numpy as np
import pytest

import primlab as pl
from primlab.ops.spatial import Sliding
from tests.ops.test_gradients import autograd, normal, run

IMAGE = (2, 4, 7, 9)


@pytest.mark.parametrize(
    ("problem", "line"),
    [
        (pl.Conv((2, 4, 7, 7), oc=8, kernel=3), "--conv ic4ih7oc8oh5kh3ph0"),
        (pl.Conv((1, 4, 9), (6, 2, 3), stride=2), "--conv g2mb1ic4iw9oc6ow4kw3sw2pw0"),
        (pl.Conv(IMAGE, oc=2, kernel=(3, 1)), "--conv ic4ih7iw9oc2oh5ow9kh3kw1ph0pw0"),
        (pl.Conv((2, 1, 8), kernel=2, padding_right=1), "--conv ic1iw8oc1ow8kw2pw0"),
        (pl.Deconv((2, 4, 3, 3, 3), kernel=2, stride=2), "--deconv ic4id3oc1od6kd2sd2pd0"),
        (pl.InnerProduct((3, 4), oc=5, dir="BWD_W"), "--ip --dir=BWD_W mb3ic4oc5"),
        (pl.Pool((2, 4, 9), kernel=3, dilation=1), "--pool ic4iw9ow5kw3pw0dw1"),
        (pl.Resampling((2, 4, 3, 3), alg="linear"), "--resampling --alg=linear ic4ih3oh6"),
    ],
)
def test_a_problem_reads_back_from_its_line_and_its_repr(problem, line):
    assert problem.repro() == line
    assert pl.parse(line) == problem == eval(repr(problem), vars(pl))
    assert hash(pl.parse(line)) == hash(problem)
    assert pl.parse(problem.repro(canonical=True)).describe().cost == problem.describe().cost


@pytest.mark.parametrize(
    ("line", "output", "left", "right"),
    [
        ("--conv ic1iw8oc1kw3sw2", 3, 0, -1),
        ("--conv ic1iw8oc1ow4kw3sw2", 4, 0, 1),
        ("--conv ic1iw8oc1ow8kw3dw1", 8, 2, 2),
        ("--pool ic1iw2kw3sw2", 1, 0, 1),  # benchdnn divides toward zero
        ("--deconv ic1iw4oc1kw3sw2pw1", 7, 1, 1),
        ("--deconv ic1iw4oc1ow8kw3sw2pw1", 8, 1, 0),
    ],
)
def test_what_a_line_leaves_out_follows_from_the_rest(line, output, left, right):
    (sliding,) = pl.parse(line).slidings
    assert (sliding.output, sliding.padding, sliding.padding_right) == (output, left, right)


def test_spellings_of_one_window_are_equal_and_other_windows_are_not():
    square = pl.Pool(IMAGE, kernel=3, padding=1)
    assert square == pl.Pool(IMAGE, kernel="3x3", padding=(1, 1), padding_right=1)
    others = {"kernel": (3, 2)}, {"padding_right": 0}, {"stride": 2}, {"dilation": 1}
    assert len({square, *(square.replace(**change) for change in others)}) == 5
    assert pl.Resampling(IMAGE) == pl.Resampling(IMAGE, output=(14, 18))


@pytest.mark.parametrize(
    ("line", "axis", "size", "dst"),
    [
        ("--conv ic4ih8oc6kh3sh2ph1", "h", 16, (2, 6, 8, 4)),
        ("--conv ic4ih8oc6kh3ph1", "kernel", 5, (2, 6, 6, 6)),
        ("--conv ic4ih8oc6oh8kh2", "padding", 1, (2, 6, 9, 9)),
        ("--conv ic4ih8oc6kh3", "g", 2, (2, 6, 6, 6)),
        ("--conv g4ic4ih8oc8kh3", "c", 7, (2, 14, 6, 6)),
        ("--deconv ic4ih4oc6kh2sh2", "stride", 3, (2, 6, 11, 11)),
        ("--ip ic4ih3oc6", "oc", 9, (2, 9)),
        ("--pool ic4ih8kh3", "dilation", 1, (2, 4, 4, 4)),
        ("--resampling ic4ih3oh5", "ow", 9, (2, 4, 5, 9)),
    ],
)
def test_the_output_follows_a_size(line, axis, size, dst):
    resized = pl.parse(line).with_size(axis, size)
    assert resized.sizes()[axis] == size
    assert resized.describe().output.md.dims == dst


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("--conv ic4ih3oc4kh7ph1", "reaches over 7 but the padded input has only 5"),
        ("--pool ic4ih5kh3dh2", "must fit into its padded input"),
        ("--deconv ic4ih2oc4kh2ph2", "leaves no output"),
        ("--conv g3ic4ih5oc6kh3", "groups must divide"),
        ("--deconv g2ic4ih5oc3kh3", "groups must divide"),
        ("--conv ic4ih9oc4oh2kh3ph0", "minus the stride"),
        ("--conv ic4ih5kh3", "lacks oc"),
        ("--conv ic4ih5iw5oc4kh3", "lacks kw"),
        ("--pool ic4ih5kh3sh0", "at least 1"),
        ("--pool 2x4x5x5", "named entries"),
        ("--resampling ic4ih5oh0", "at least 1"),
        ("--conv --dir=BWD_D --dt=s8 ic4ih5oc4kh3", "takes floats"),
        ("--conv --attr-scales=src:per_dim_1 ic4ih5oc4kh3", "must not vary within a sum"),
        ("--ip --dt=u8:s8:u8 --attr-zero-points=src:common:1 ic4oc4", "no zero point"),
    ],
)
def test_a_refusal_names_the_rule(line, rule):
    with pytest.raises(pl.InvalidArguments, match=rule):
        pl.parse(line).describe()


def deconv(torch, x, w, bias):
    w = w.transpose(1, 2).flatten(0, 1)
    return torch.nn.functional.conv_transpose2d(x, w, bias, (2, 3), 1, (1, 0), 2, (2, 1))


def conv(torch, x, w, bias):
    x = torch.nn.functional.pad(x, (1, 1, 1, 0))
    return torch.nn.functional.conv2d(x, w.flatten(0, 1), bias, (2, 3), 0, (2, 1), 2)


def inner_product(torch, x, w, bias):
    return torch.nn.functional.linear(x.flatten(1), w.flatten(1), bias)


WINDOW = {"kernel": (3, 2), "stride": (2, 3), "padding": 1, "padding_right": (0, 1)}
GROUPED = {"oc": 6, "groups": 2, "dilation": (1, 0), **WINDOW}


@pytest.mark.parametrize(
    ("problem", "function"),
    [
        (pl.Conv(IMAGE, **GROUPED), conv),
        (pl.Deconv(IMAGE, **GROUPED), deconv),
        (pl.InnerProduct(IMAGE, oc=6), inner_product),
    ],
)
def test_the_weighted_layers_agree_with_autograd(problem, function):
    problem = problem.replace(dt="f64")
    x, w, bias, dy = normal(*(own.md.dims for own in problem.describe().tensors))
    y, dx, dw, db = autograd(function, dy, x, w, bias)
    got = run(problem, src=x, wei=w, bia=bias)
    got |= run(problem.replace(dir="BWD_D"), diff_dst=dy, wei=w)
    got |= run(problem.replace(dir="BWD_WB"), diff_dst=dy, src=x)
    for name, wanted in {"dst": y, "diff_src": dx, "diff_wei": dw, "diff_bias": db}.items():
        np.testing.assert_allclose(got[name], wanted, atol=1e-12, err_msg=name)


POOL = pl.Pool(IMAGE, dt="f64", kernel=(3, 2), stride=(2, 1), padding=1)
RESAMPLING = pl.Resampling(IMAGE, sdt="f64", ddt="f64", output=(17, 5))


@pytest.mark.parametrize(
    ("problem", "name", "arguments"),
    [
        (POOL.replace(dilation=(0, 1)), "max_pool2d", ((3, 2), (2, 1), 1, (1, 2))),
        (POOL.replace(alg="avg_p"), "avg_pool2d", ((3, 2), (2, 1), 1)),
        (POOL.replace(alg="avg_np"), "avg_pool2d", ((3, 2), (2, 1), 1, False, False)),
        (RESAMPLING, "interpolate", ((17, 5), None, "nearest-exact")),
        (RESAMPLING.replace(alg="linear"), "interpolate", ((17, 5), None, "bilinear")),
    ],
)
def test_pooling_and_resampling_agree_with_autograd(problem, name, arguments):
    x, dy = normal(*(own.md.dims for own in problem.describe().tensors))
    y, dx = autograd(lambda t, x: getattr(t.nn.functional, name)(x, *arguments), dy, x)
    saved = {"src": x} if problem.alg == "max" else {}
    np.testing.assert_allclose(run(problem, src=x)["dst"], y, atol=1e-12)
    got = run(problem.replace(dir="BWD_D"), diff_dst=dy, **saved)
    np.testing.assert_allclose(got["diff_src"], dx, atol=1e-12)


def test_padding_counts_as_zero_after_the_zero_point():
    line = "--conv --dir=FWD_I --dt=u8:s8:s32 --attr-zero-points=src:common:10 mb1ic1iw2oc1kw2pw1"
    assert run(line, src=[[[11, 12]]], wei=[[[1, 10]]])["dst"].tolist() == [[[10, 21, 2]]]


def test_a_pooling_problem_keeps_onednns_rules_where_torchs_differ():
    lowest = run("--pool mb1ic1iw2kw2", src=[[[-np.inf, -np.inf]]])["dst"]
    assert lowest.item() == np.finfo(np.float32).min
    overhanging = run("--pool --alg=avg_p mb1ic1iw3ow2kw2sw2pw0", src=[[[2, 4, 8]]])["dst"]
    assert overhanging.tolist() == [[[3, 4]]]
    assert pl.pool([[2.0, 4, 8]], "avg", ceil_mode=True, impl="ref").tolist() == [[3, 8]]


def test_a_window_covers_the_indices_under_its_taps():
    pick = random.Random(0).randint
    for _ in range(2000):
        size, places, kernel, stride, padding, step = (pick(1, n) for n in (40, 9, 7, 7, 9, 7))
        taps = {o * stride + k * step - padding for o in range(places) for k in range(kernel)}
        sliding = Sliding(size, places, kernel, stride, padding, step - 1)
        assert sliding.covered == len(taps & set(range(size))), sliding


@pytest.mark.parametrize(
    ("line", "elements"),
    [
        ("--conv --dir=FWD_I mb1ic1ih8oc1kh1sh2", 16 + 1 + 16),
        ("--conv --dir=BWD_D mb1ic1ih8oc1kh1sh2", 16 + 1 + 64),
        ("--deconv --dir=BWD_D mb1ic1ih4oc1kh1sh2", 16 + 1 + 16),
        ("--pool mb1ic1iw9kw2sw3", 6 + 3),
        ("--resampling mb1ic1iw12ow3", 3 + 3),
        ("--resampling --alg=linear mb1ic1iw12ow3", 6 + 3),
        ("--resampling --alg=linear mb1ic1iw9ow3", 3 + 3),
    ],
)
def test_the_cost_leaves_out_what_a_stride_skips(line, elements):
    assert pl.parse(line).describe().cost.bytes == 4 * elements


@pytest.mark.parametrize("options", ["--conv", "--deconv", "--conv --dt=u8:s8:f32"])
def test_an_empty_image_gives_the_bias(options):
    padding = "ph0" if "deconv" in options else "ph2"
    job = pl.prepare(
        f"{options} ic4ih0oc6kh3{padding}", {"bia": np.full(6, 3.0)}, impl="ref", seeded=True
    )
    job()
    np.testing.assert_array_equal(job.outputs()["dst"], np.full((2, 6, 2, 2), 3))


@pytest.mark.parametrize(("left", "right", "stride"), [(1, 0, 1), (2, -1, 1), (0, 1, 4)])
def test_a_refusal_counts_uneven_padding_as_it_was_given(left, right, stride):
    problem = pl.Conv((1, 4, 5), kernel=7, stride=stride, padding=left, padding_right=right)
    with pytest.raises(pl.InvalidArguments, match="over 7 but the padded input has only 6"):
        problem.describe()


@pytest.mark.parametrize("options", [{"oc": 7}, {"kernel": 1}, {"groups": 1}])
def test_options_may_not_contradict_the_weights(options):
    shapes = (1, 4, 5, 5), (6, 2, 3, 3)
    assert pl.Conv(*shapes, oc=6, kernel=3, groups=2) == pl.Conv(*shapes)
    with pytest.raises(pl.InvalidArguments, match="give the weights or those options"):
        pl.Conv(*shapes, **options)


def test_an_average_is_refused_just_if_a_window_is_empty():
    pick = random.Random(0).randint
    for _ in range(300):
        size, kernel, stride, padding, step = (pick(1, n) for n in (4, 4, 3, 6, 6))
        window = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": step - 1}
        problem = pl.Pool((1, 1, size), alg="avg_np", **window)
        starts = [o * stride - padding for o in range(problem.slidings[0].output)]
        if starts and all(any(0 <= s + k * step < size for k in range(kernel)) for s in starts):
            problem.describe()
        else:
            with pytest.raises(pl.InvalidArguments):
                problem.describe()


def test_huge_windows_make_no_huge_tables():
    size = 10**12
    pool = pl.Pool((1, 1, size), alg="avg_np", kernel=2, dilation=size, padding=size // 2)
    with pytest.raises(pl.InvalidArguments, match="only padding"):
        pool.describe()
    gradient = pl.Resampling((1, 1, 1), output=size, alg="linear", dir="BWD_D").describe()
    with pytest.raises(pl.Unimplemented, match="shares of their own"):
        gradient.passes()
