"""Timing on a GPU. With no card, the emulator shows that the right things are run and checked."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

import primlab as pl
from primlab.check.execution import check
from primlab.engines.cuda import ceilings, compiler, driver
from primlab.engines.cuda.card import AMPERE, HOPPER, Card
from primlab.measure import buffers
from primlab.measure.baselines.on_card import CardBaseline, TorchOnCard
from primlab.measure.baselines.program import Program
from primlab.measure.buffers import Buffers
from primlab.measure.contender import EngineContender
from tests.engines.cuda.conftest import cuda, emulated, gpu  # noqa: F401
from tests.measure.test_baselines import CHAINS, CURVES, LAYERS, PLAIN, WINDOWS, fault
from tests.ops import test_softmax

pytestmark = pytest.mark.usefixtures("no_pauses")
CARD = Card("A GPU", HOPPER, 4, 200 << 10, 1 << 20)
FUSED = "--binary --attr-post-ops=relu 3x40:1x40"
ALONG_K = "--matmul --stag=ab --wtag=ba --dtag=ab"
EIGHT_BITS = {
    f"{ALONG_K} --dt=s8:s8:s32 32x64:64x48": ["int_mm"],
    f"{ALONG_K} --dt=s8:s8:f32 --attr-scales=wei:per_oc 32x64:64x48": ["int_mm", "copy", "mul"],
    f"{ALONG_K} --dt=f8_e4m3:f8_e4m3:bf16 32x64:64x48": ["scaled_mm"],
    f"{ALONG_K} --dt=f8_e5m2:f8_e4m3:f32 --bia_dt=f32 32x64:64x48": ["scaled_mm", "add"],
}


@pytest.mark.usefixtures("cuda")
def test_a_row_names_its_card_and_has_its_transfers_apart(tmp_path):
    results = pl.bench(FUSED, ["cuda", "numpy"], unfused=True, times=2)
    fused, unfused, numpy = results
    assert [row.status for row in results] == ["checked"] * 3
    assert fused.card == unfused.card == driver.current_card().name
    assert min(fused.transfer_s, unfused.transfer_s) > 0
    assert (numpy.card, numpy.transfer_s) == ("", 0)
    assert "transfers" in repr(results)
    results.save(tmp_path / "a.json")
    assert pl.Results.load(tmp_path / "a.json") == results
    assert json.loads((tmp_path / "a.json").read_text())["version"] == 1


def test_timing_copies_nothing_and_a_cold_run_empties_the_cards_cache(emulated):  # noqa: F811
    runner = Buffers().bind(EngineContender(pl.parse(FUSED), "cuda"))
    runner()
    for evict, wanted in (
        (None, False),
        (lambda: pytest.fail("the CPU's caches do not count"), True),
    ):
        emulated.copies.clear()
        emulated.launches.clear()
        runner.timer(evict)(1)
        assert ("evict" in [kernel.name for kernel, _ in emulated.launches]) == wanted
        assert emulated.copies == []


def test_a_kernel_that_writes_nothing_is_wrong_after_one_that_was_right(emulated):  # noqa: F811
    shared, entrant = Buffers(), EngineContender(pl.parse(FUSED), "cuda")
    assert check(shared.bind(entrant)).passed
    emulated.cuGraphLaunch = lambda *arguments: (0, None)
    assert not check(shared.bind(entrant)).passed


def test_without_a_gpu_both_decline_with_the_cure(monkeypatch):
    monkeypatch.setattr(driver, "_found", lambda: "no card: buy one")
    rows = pl.bench(FUSED, ["numpy", "cuda", "torch:cuda"], times=1).rows
    assert [row.note.endswith("buy one") for row in rows] == [False, True, True]


def test_large_inputs_repeat_but_keep_their_padding_clear(monkeypatch):
    monkeypatch.setattr(buffers, "_MOST_DRAWN", 10)
    monkeypatch.setattr(buffers, "_PERIOD", 13)
    entrant = EngineContender(pl.parse("--reorder --stag=aBx8b --sdt=bf16 2x11x3"), "cpu", "ref")
    source = Buffers().memories_for(entrant)["src"]
    assert np.count_nonzero(source.buffer.view(np.uint16)) == 66
    assert source.to_numpy().astype(np.float32).all()


@pytest.mark.parametrize(("line", "functions"), EIGHT_BITS.items())
def test_torch_multiplies_eight_bits_as_they_are_where_cublas_can(line, functions):
    library = SimpleNamespace(card=CARD, is_tuned=True)
    library.eight_bit_product = lambda matmul: TorchOnCard.eight_bit_product(library, matmul)
    program = Program(pl.parse(line).describe(), library)
    assert [operation.function for operation in program.operations] == functions


@pytest.mark.usefixtures("gpu")
def test_torch_on_the_card_agrees_with_the_reference():
    pytest.importorskip("torch")
    lines = [*CHAINS, *PLAIN, *(f"--binary --attr-post-ops={curve} 9x33:9x33" for curve in CURVES)]
    lines = [line for line in lines if not re.search(r"--dt=\w+:s8", line)]  # torch lacks these
    lines += (line for line in EIGHT_BITS if "f8" not in line or driver.current_card()[1] > (8, 7))
    lines += *test_softmax.LINES, *LAYERS, *WINDOWS
    # On these, torch 2.11 on a GPU disagrees with torch on the CPU.
    lines = [line for line in lines if not re.search("BWD_D --alg=avg_n?p --tag=axb", line)]
    faults = {line: fault(CardBaseline(pl.parse(line))) for line in lines}
    assert {line: text for line, text in faults.items() if text} == {}


@pytest.mark.usefixtures("gpu")
def test_the_roofline_has_the_cards_ceilings_above_its_kernels():
    results = pl.bench("--matmul --dt=bf16 2048x2048:2048x2048", "cuda", roofline=True, max_ms=20)
    (roof,) = results.card_ceilings
    assert results.ceilings == ()
    assert results[0].gflops < max(roof.gflops, roof.tensor_gflops)


@pytest.mark.parametrize("capability", [AMPERE, HOPPER])
def test_the_tensor_core_ceiling_keeps_its_products(capability):
    pytest.importorskip("numba_cuda")
    call, _ = ceilings.tensor_core_call(CARD._replace(capability=capability))
    assert "mma" in compiler.ptx(call.kernel)
    assert "serialized" not in compiler.assemble(call.kernel).report
