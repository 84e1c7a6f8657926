"""Convolution, deconvolution and inner product on the contract schedule."""

import numpy as np
import pytest

import primlab as pl
from primlab.engines.cpu.contract.arithmetic import Product
from primlab.engines.cpu.contract.weights import arithmetic_for
from primlab.engines.cpu.target import Target
from primlab.errors import Unimplemented
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.random_layers import layer_problems
from tests.engines.cpu.targets import ISAS, SCALE


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 3)) for n in range(45 * SCALE)]
)
def test_layers_agree_with_the_reference(seed, use_isa):
    use_isa(ISAS[seed % 3])
    for problem in layer_problems(seed):
        assert_right(problem)


@pytest.mark.parametrize(
    "line",
    [
        "--conv mb2ic200ih9oc40kh3ph1",  # K takes several blocks, which cut a tap
        "--conv mb1ic6ih11oc40kh2ph1",  # runs of 12 inside, and of 6 at the border
        "--conv mb1ic8ih2oc16kh3ph5",  # some tiles meet only padding
        "--conv --ctx-exe=3 g5mb3ic40ih23oc40kh3ph1",
        "--conv mb1ic2iw5000oc3kw2100pw3",  # longer than a table of offsets
        "--conv --dir=BWD_D mb2ic8ih12oc8kh1sh3",  # phases with no tap
        "--conv --dir=BWD_WB mb0ic4ih5oc4kh3",
        "--conv --dir=BWD_WB --ctx-exe=2 mb15ic3ih50oc4kh3ph1",  # split, and carried in f64
        "--conv --dir=BWD_W --ctx-exe=3 g2mb5ic6ih31oc38kh3ph1",
        "--ip --dir=BWD_W --ctx-exe=2 mb5000ic21oc19",
        "--conv --stag=abx mb2ic3ih70oc7kh7sh2ph3",
        "--conv --stag=abx mb1ic1ih2iw40oc2oh3ow40kh3kw3sh70000sw1ph70000pw1dh0dw9000",
        "--conv --stag=aBx8b g3mb2ic36ih6oc60kh3ph1",  # groups that start inside a block
        "--conv --dt=f64 mb2ic8ih7oc9kh3ph1",
        "--conv --dt=f32:f32:bf16 --attr-rounding-mode=dst:stochastic mb2ic8ih7oc9kh3ph1",
        "--deconv --dt=u8:s8:s32 --attr-zero-points=src:common:7 mb2ic20ih5oc19kh3sh2ph1",
        "--ip mb1ic70oc150",
    ],
)
def test_rare_cases(line):
    assert_right(pl.parse(line))


def _routines(line):
    return set(pl.create(line, impl="simd")._plan.routines)


@pytest.mark.parametrize(
    "options", ["", "--stag=abx", "--dir=BWD_D", "--dir=BWD_W", "--dt=u8:s8:u8"]
)
def test_a_new_size_or_window_needs_no_new_code(options):
    known = _routines(f"--conv {options} mb2ic16ih9oc32kh3sh2ph1")
    for sizes in "mb1ic64ih56oc64kh3sh2ph1", "mb8ic4ih224oc64kh7sh2ph3", "mb3ic8iw99oc5kw5sw3":
        assert _routines(f"--conv {options} {sizes}") <= known


@pytest.mark.parametrize("options", ["", "--stag=abx", "--dir=BWD_D", "--dir=BWD_W"])
def test_scratch_does_not_grow_with_the_image(options):
    small, large = (
        pl.create(f"--conv {options} mb2ic64ih{size}oc64kh3ph1") for size in (256, 4096)
    )
    assert large.scratch_bytes <= 1.1 * small.scratch_bytes


def test_any_weights_are_read_where_they_lie(use_isa):
    use_isa("portable")
    pd = pl.create("--conv mb2ic16ih9oc32kh3ph1")
    assert pd.descriptor.args["wei"].md.tag.startswith("Acdb")
    assert not [routine for routine in pd._plan.routines if routine.name == "pack"]


def test_what_lies_beside_a_window_does_not_leak_into_its_padding():
    src = np.ones((1, 2, 20, 20), np.float32)
    src[:, :, :, -1] = np.nan
    for tag in "abx", "axb":
        problem = pl.Conv(src.shape, (3, 2, 3, 3), padding=1, stag=tag, dir="FWD_I")
        job = pl.Primitive(pl.create(problem)).bind({"src": src}, seeded=True)
        job()
        assert np.isfinite(job.outputs()["dst"][..., :-2]).all()


def test_too_many_phases_are_declined():
    with pytest.raises(Unimplemented, match="phases"):
        pl.create("--deconv mb1ic2ih2oc2kh100sh100", impl="simd")


def test_a_gradient_of_few_weights_uses_every_thread():
    pd = pl.create("--conv --dir=BWD_W --ctx-exe=2 mb8ic3ih64oc16kh3ph1")
    assert pd._plan.passes[0].threads == pd._plan.threads


@pytest.mark.parametrize(("tag", "order"), [("axb", "(kh, kw, ic)"), ("abx", "(ic, kh, kw)")])
def test_the_outline_names_the_axes_of_the_hot_loop_in_their_order(tag, order):
    (nest,) = pl.create(f"--conv --stag={tag} mb2ic16ih9oc32kh3")._plan.outline().nests
    assert nest.steps[-1].over == order


@pytest.mark.parametrize(
    ("zero_point", "padding", "product"),
    [
        ("src:common:128", 1, Product.s16_pairs),
        ("src:common:128", 0, Product.byte_quads),
        ("src:common:3:s8", 1, Product.byte_quads),
    ],
)
def test_packed_padding_has_room_for_the_zero_point(zero_point, padding, product):
    vnni = Target("avx2", "x86_64-unknown-linux-gnu", "alderlake", frozenset({"+avxvnni"}))
    line = f"--conv --dt=s8:s8:s32 --attr-zero-points={zero_point} ic8ih7oc7kh3ph{padding}"
    assert arithmetic_for(pl.parse(line).describe(), vnni).product is product


def test_a_zero_point_that_padding_cannot_hold_is_refused():
    line = "--conv --dt=u8:s8:s32 --attr-zero-points=src:common:{} ic5ih7oc7kh3ph1"
    assert_right(pl.parse(line.format(-32768)))
    with pytest.raises(pl.InvalidArguments, match="16 bits"):
        pl.run(line.format(32768))
