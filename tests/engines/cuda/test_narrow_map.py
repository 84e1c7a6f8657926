import random
import re

import numpy as np
import pytest

import primlab as pl
from primlab.engines.cuda import compiler
from primlab.engines.cuda.card import HOPPER, Card
from primlab.engines.cuda.map import plan
from primlab.engines.cuda.map.narrow import planning, structure
from primlab.engines.cuda.map.tiles import SHARED_BYTES
from primlab.memory.dtypes import DataType
from primlab.runtime.cache import primitive_cache
from tests.engines.cuda.on_card import assert_right
from tests.engines.cuda.test_map import HAS_GPU, stream_of

TURING = (7, 5)
QUANTIZED = "--attr-scales=dst:per_dim_1 --attr-zero-points=dst:common:3"


@pytest.fixture
def at_any_size(monkeypatch):
    """Small tensors take the narrow kernel too, with tiles of several turns."""
    monkeypatch.setattr(structure, "FEWEST_ELEMENTS", 0)
    monkeypatch.setattr(planning, "_BLOCKS_EACH", 1)
    monkeypatch.setattr(planning, "_THREAD_BYTES", 64)
    one = Card("one multiprocessor", HOPPER, 1, SHARED_BYTES, 1 << 20)
    monkeypatch.setattr(plan, "Tiling", lambda *given: planning.Tiling(*given[:-1], one))
    primitive_cache.clear()
    yield
    primitive_cache.clear()


def kernels_of(line):
    return {call.kernel.name for call in stream_of(line).calls}


def line_of(options, dims):
    channels = f"1x{dims.split('x')[1]}x1x1"
    return options.format(dims, channels)


KINDS = [
    "--reorder --sdt=s8 --ddt=s8 --stag=abx --dtag=axb {0}",
    "--reorder --sdt=u8 --ddt=f32 --stag=axb --dtag=abx --attr-scales=src:per_dim_1 {0}",
    "--binary --sdt=s8:f32 --ddt=s8 --stag=axb:axb --attr-post-ops=sum+relu {0}:{1}",
    f"--reorder --ddt=u8 --stag=abx --dtag=aBx16b {QUANTIZED} {{0}}",
    "--reorder --sdt=s8 --ddt=s32 --stag=aBx16b --dtag=abx {0}",
    "--reorder --sdt=u8 --ddt=u8 --stag=axb --dtag=aBx4b {0}",
    "--binary --sdt=s8:u8 --ddt=s8 --stag=abx:axb {0}:{0}",
    "--binary --sdt=f8_e4m3:bf16 --ddt=f8_e5m2 --stag=abx:abx {0}:{1}",
    "--reorder --sdt=bf16 --ddt=bf16 --stag=abx --dtag=aBx16b {0}",
]
SIZES = ["2x3x37x41", "5x70x7x7", "2x64x8x17", "2x131x9x15"]


@pytest.mark.parametrize(
    "options", [*KINDS[:4], *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS[4:])]
)
def test_ragged_sizes(options, cuda, at_any_size):
    for dims in SIZES + ["4x250x55x55", "4x3x224x224"] * HAS_GPU:
        assert_right(line_of(options, dims))
        assert kernels_of(line_of(options, dims)) == {"narrow"}


@pytest.mark.slow
@pytest.mark.parametrize("options", KINDS)
def test_any_choice_of_tile_and_turns_is_right(options, cuda, at_any_size, monkeypatch):
    draw, cost = random.Random(options), planning.Tiling._cost
    monkeypatch.setattr(
        planning.Tiling,
        "_cost",
        lambda self, one, **_: (cost(self, one)[0], draw.random() + 0.7 * (not one.turns.planes)),
    )
    for _ in range(20):
        sizes = [1, 2, 5, 9], [3, 8, 16, 19, 64, 70], [1, 3, 7, 8, 13], [2, 7, 16, 31]
        assert_right(line_of(options, "x".join(str(draw.choice(own)) for own in sizes)))


@pytest.mark.parametrize(
    "line",
    [
        "--reorder --sdt=s8 --ddt=s8 --strides=101x1:107x1 70x101",
        "--concat --sdt=u8 --ddt=u8 --stag=axb:axb --dtag=axb 2x67x5x5:2x90x5x5",
        "--eltwise --dir=FWD_I --dt=s8 --alg=relu --inplace=true 9001",
    ],
)
def test_lines_that_start_anywhere(line, cuda, at_any_size):
    assert kernels_of(line) == {"narrow"}
    assert_right(line)


@pytest.mark.slow
@pytest.mark.parametrize("options", KINDS[:4])
def test_a_box_too_large_for_one_launch_is_split(options, cuda, at_any_size, monkeypatch):
    monkeypatch.setattr(plan, "MOST_ELEMENTS", 2000)
    line = line_of(options, "2x70x9x15")
    assert len(stream_of(line).calls) > 4
    assert kernels_of(line) == {"narrow"}
    assert_right(line)


def test_a_card_with_no_asynchronous_copy(emulated, at_any_size):
    emulated.card = emulated.card._replace(capability=TURING)
    job = assert_right(line_of(KINDS[0], SIZES[0]))
    assert [(k.name, k.capability) for k in job.pd._plan.kernels] == [("narrow", TURING)]


@pytest.mark.parametrize(
    ("line", "kernel"),
    [
        ("--binary --sdt=s8:s8 --ddt=s8 8x64x56x56:1x64x1x1", "narrow"),
        ("--binary --sdt=s8:s8 --ddt=s8 1x8x56x56:1x8x1x1", "direct"),
        ("--reorder --sdt=bf16 --ddt=bf16 --dtag=axb 8x64x55x55", "narrow"),
        ("--reorder --sdt=bf16 --ddt=bf16 --dtag=axb 8x64x56x56", "transposing"),
        ("--binary --sdt=s8:s8 --ddt=s8 1x64x56x56:1x64x1x1", "direct"),
        ("--reorder --ddt=s8 --attr-scales=dst:common:0.3 1x64x56x56", "narrow"),
        ("--binary --sdt=bf16:bf16 --ddt=bf16 9000x250:1x250", "narrow"),
        ("--binary --sdt=bf16:bf16 --ddt=bf16 9000x255:1x255", "direct"),
        ("--reorder --sdt=bf16 --dtag=axb 8x64x55x55", "transposing"),
        ("--reorder --dtag=axb 8x64x55x55", "transposing"),
    ],
)
def test_it_takes_large_tensors_of_bytes_and_awkward_ones_of_16_bits(line, kernel):
    assert kernels_of(line) == {kernel}


def test_tiny_lines_fit_the_shared_memory_of_any_card():
    line = "--reorder --sdt=s8 --ddt=s8 --strides=300000x33x1:16000x1x8000 999x8000x2"
    (call,) = stream_of(line).calls
    assert call.kernel.name == "narrow"
    assert call.shared_bytes <= SHARED_BYTES


def bytes_of(line, engine, inputs):
    job = pl.prepare(line, engine=engine)
    for name, values in inputs.items():
        job.memories[name].fill(values)
    job()
    return job.memories["dst"].buffer


@pytest.mark.parametrize("dtype", ["s8", "u8", "f8_e4m3", "f8_e5m2"])
def test_the_cards_conversions_give_the_bits_of_the_cpu(dtype, gpu, at_any_size):
    """On each f16, the numbers halfway between them, and the neighbours of all those in f32."""
    bits = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32).view(np.uint32)
    near = (bits[:, None] + np.array([0, 1, 4095, 4096, 4097, -1]).astype(np.uint32)).ravel()
    src = np.append(np.float32([1e-40, 2**31, -(2**31), 3e38, -3e38]), near.view(np.float32))
    line = f"--reorder --ddt={dtype} {src.size}"
    np.testing.assert_array_equal(*(bytes_of(line, e, {"src": src}) for e in ("cuda", "cpu")))


@pytest.mark.parametrize("dtype", ["s8", pytest.param("u8", marks=pytest.mark.slow)])
def test_quantizing_rounds_as_after_a_true_division(dtype, cuda, at_any_size):
    """Near ties, a product with the inverse of the scale rounds the other way."""
    scales = np.float32([0.3, -7.7, 1 - 2**-24, 3e-9, 1e-39, 3e38, 0, np.inf, np.nan, 0.011])
    with np.errstate(all="ignore"):
        ties = np.arange(-140.5, 270, dtype=np.float32)[:, None] * scales
        extremes = np.float32([0, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-44]).repeat(10)
        near = (np.nextafter(ties, to) for to in (-np.inf, ties, np.inf))
        src = np.vstack([extremes.reshape(-1, 10), *near]).T.copy()
        want = DataType(dtype).convert(src / scales[:, None] + np.float32(3))
    line = f"--reorder --ddt={dtype} {QUANTIZED.replace('dim_1', 'dim_0')} 10x{src.shape[1]}"
    (call,) = stream_of(line).calls
    assert call.arguments[5].is_quick
    got = bytes_of(line, "cuda", {"src": src, "scales.dst": scales[:, None]})
    np.testing.assert_array_equal(got.view(want.dtype).reshape(want.shape), want)


@pytest.mark.parametrize(
    ("line", "sizes"),
    [
        (line_of(KINDS[0], "2x70x9x9"), {"dst": 8, "src": 16}),
        ("--binary --sdt=s8:f32 --ddt=s8 40x67:1x67", {"dst": 8, "src0": 16, "src1": 4}),
    ],
)
def test_the_picture_of_a_warp_is_what_its_threads_do(
    line, sizes, assert_true_picture, at_any_size
):
    stream = stream_of(line)
    accesses = stream.warp_accesses()
    assert {name: access.size for name, access in accesses.items()} == sizes
    assert_true_picture(stream.calls[:1], {op.name: op.md.size for op in stream.operands}, accesses)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [TURING, HOPPER])
def test_cubins_pack_as_they_saturate_and_do_not_spill(capability):
    pytest.importorskip("numba_cuda")
    kernel = stream_of(line_of(KINDS[2], "8x64x56x56"), capability).calls[0].kernel
    assert set(re.findall(r"(\d+) bytes spill", compiler.assemble(kernel).report)) == {"0"}
    assert "cvt.pack.sat.s8" in compiler.ptx(kernel)
