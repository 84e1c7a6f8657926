"""The links between cells, against what the reference computes and against plain loops."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import primlab as pl
from primlab.ops.arguments import tensor
from primlab.ops.descriptor import Descriptor
from primlab.ops.index_map import Index, IndexMap
from primlab.views.layout import sharing
from primlab.views.layout.broadcast import broadcast_picture, index_map_lines
from primlab.views.layout.grid import key_of
from primlab.views.layout.operands import operand_names, operand_of
from tests.views.drawn import cells, figure, lit, words
from tests.views.layout.test_broadcast import draw


@pytest.mark.parametrize(
    "line",
    [
        "--reduction 2x3x2:1x3x1",
        "--softmax 2x3",
        "--softmax --dir=BWD_D 2x3",
        "--softmax --dir=BWD_D --alg=LOGSOFTMAX 2x3",
        "--lnorm --flags=CH 2x3",
        "--lnorm --dir=BWD_DW --flags=CH 2x3",
        "--bnorm --flags=GCH mb2ic2iw2",
        "--bnorm --dir=BWD_DW --flags=GCH mb2ic2iw2",
        "--gnorm --flags=CH g2mb2ic4iw2",
        "--gnorm --dir=BWD_DW --flags=CH g2mb2ic4iw2",
        "--concat --attr-scales=msrc1:common:2 2x1:2x3:2x2",
        "--prelu --dir=BWD_DW 2x3:1x3",
        "--matmul 2x2x2:1x2x3",
    ],
)
def test_a_cell_lights_just_the_results_that_change_with_it(line):
    descriptor, rng = pl.parse(line).describe(), np.random.default_rng(0)
    args = descriptor.args
    inputs = {n: rng.uniform(1, 2, arg.md.dims) for n, arg in args.items() if arg.is_input}
    if "wei" in args:  # so that a slope matters
        inputs["src"] *= -1
    before = pl.run(line, inputs, impl="ref")
    pictures = [draw(line, name) for name in operand_names(descriptor)]
    for name, values in inputs.items():
        for index in np.ndindex(values.shape):
            moved = values.copy()
            moved[index] += 3
            after = pl.run(line, inputs | {name: moved}, impl="ref")
            changed = {
                f"{out} {key_of(at)}"
                for out in before
                for at in np.argwhere(~np.isclose(before[out], after[out], atol=1e-6))
            }
            key = f"{name} {key_of(index)}"
            for spots in (picture.spots for picture in pictures if key in picture.spots):
                linked = {link for link in spots[key].links if link.split()[0] in before}
                assert linked == changed & spots.keys(), key


@dataclass(frozen=True)
class Windowed(Descriptor):
    kind = "windowed"
    stride: int = 1
    dilation: int = 1

    def _index_map(self):
        sizes = {"n": 2, "o": self.tensors[-1].md.dims[1], "k": 3}
        src = ["n", Index.of(-1, o=self.stride, k=self.dilation)]
        indices = {"src": src, "wei": [None, "k"], "dst": ["n", "o"]}
        return IndexMap.of(sizes, indices, ["k"])


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2), (4, 1)])
def test_a_windowed_index_links_each_window(stride, dilation):
    problem, width = pl.Eltwise((2, 9)), (10 - 2 * dilation) // stride + 1
    src, wei, dst = map(
        tensor, ("src", "wei", "dst"), ((2, 9), (1, 3), (2, width)), *[["f32"] * 3, ["ab"] * 3]
    )
    attributes = problem.describe().attributes
    descriptor = Windowed((src, wei, dst.as_output()), attributes, stride=stride, dilation=dilation)
    spots = broadcast_picture(problem, descriptor, "src").spots
    pairs = {
        (f"dst {n},{o}", f"src {n},{i}")
        for n, o, k in itertools.product(range(2), range(width), range(3))
        if 0 <= (i := o * stride + k * dilation - 1) < 9
    }
    links = {(key, link) for key, spot in spots.items() for link in spot.links}
    assert {pair for pair in links if "wei" not in "".join(pair)} == pairs | {
        p[::-1] for p in pairs
    }
    for name in operand_names(descriptor):
        assert broadcast_picture(problem, descriptor, name).spots


def test_a_reduction_is_drawn_as_the_mirror_of_a_broadcast():
    reduced, broadcast = (
        draw("--reduction 2x3x4:1x3x1", "dst"),
        draw("--binary 2x3x4:1x3x1", "src1"),
    )
    for small, large in ("dst", "src1"), ("src", "dst"):
        ours, theirs = cells(figure(reduced, small)), cells(figure(broadcast, large))
        assert [label for *_, label in ours] == [label for *_, label in theirs]
    assert "is reduced over n, w , so its mask is 2" in words(reduced).replace("  ", " ")


def test_each_part_of_a_long_concat_is_in_sight():
    picture = draw("--concat 2x64:2x128:2x32", "src0")
    assert {label for *_, label in cells(figure(picture, "dst"))} == {"0", "1", "2"}
    assert picture.spots["dst 0,192"].links == ["src2 0,0"]
    assert "dst[:, 64:192]" in words(draw("--concat 2x64:2x128:2x32", "src1"))


def test_the_index_map_is_written_out():
    assert list(index_map_lines(pl.parse("--gnorm --dir=FWD_I --flags=C g2ic8iw3").describe())) == [
        "`dst[n, 4g + c, w] = f(src[n, 4g + c, w], scale[4g + c])` with src over all **c, w**"
    ]
    assert list(index_map_lines(pl.parse("--matmul 2x3:3x4").describe())) == [
        "`dst[m, n] = f(src[m, k], wei[k, n])` over **k**"
    ]


@pytest.mark.parametrize(
    ("line", "name", "mask", "groups"),
    [
        ("--lnorm --flags=C 2x3x4", "mean", 3, (1, 1, 1)),
        ("--lnorm --flags=C 2x3x4", "scale", 4, (1, 1, 1)),
        ("--lnorm --attr-post-ops=add:f32:per_oc 2x3x4", "post_ops.0", 4, (1, 1, 1)),
        ("--bnorm --dir=BWD_DW --flags=H ic3iw4", "diff_shift", 2, (1, 1, 1)),
        ("--gnorm g2ic8iw3", "variance", 3, (1, 4, 1)),
    ],
)
def test_statistics_and_weights_have_masks(line, name, mask, groups):
    operand = operand_of(problem := pl.parse(line), problem.describe(), name)
    assert (operand.mask, operand.groups) == (mask, groups)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("--bnorm mb2ic4ih2iw3", sharing.BATCH),
        ("--gnorm g1mb2ic4ih2iw3", sharing.LAYER),
        ("--gnorm g2mb2ic4ih2iw3", sharing.GROUP),
        ("--gnorm g4mb2ic4ih2iw3", sharing.INSTANCE),
        ("--lnorm 2x4x2x3", sharing.LAST_DIM),
    ],
)
def test_the_sets_that_are_drawn_share_the_means_that_a_run_gives(line, kind):
    assert sharing.kind_of(pl.parse(line).describe()) is kind
    src = np.random.default_rng(0).normal(size=(2, 4, 2, 3))
    means = pl.run(line, {"src": src}, impl="ref")["mean"].ravel()
    picture = draw(line, "src")
    drawn = picture.blocks[2][sharing.KINDS.index(kind)]
    numbers = np.array([int(label) for key, _, label in cells(drawn) if key])
    assert [src.ravel()[numbers == n].mean() for n in range(means.size)] == pytest.approx(
        means, abs=1e-5
    )
    assert "x 1,0,0,0" in lit(picture.markup("x 1,3,1,2"))
    assert "this problem" in drawn.body
