"""The baselines and the chains of primitives compute what the reference does."""

import contextlib
import re
import threading

import pytest

import primlab as pl
from primlab.attributes.algorithms import BINARY, ELTWISE
from primlab.cancel import Cancelled, cancellable
from primlab.check.execution import check
from primlab.measure.baselines import baseline
from primlab.measure.baselines.baseline import Baseline
from primlab.measure.baselines.libraries import LIBRARIES, NumPy
from primlab.measure.baselines.program import Program
from primlab.measure.buffers import Buffers
from primlab.measure.chains.reordered import Reordered
from primlab.measure.chains.unfused import Unfused
from primlab.ops.reduction import ALGORITHMS

CURVES = [":".join([name, *map(str, entry.typical)]) for name, entry in ELTWISE.items()]
CURVES += ["relu:0.1", "relu:3", "relu:-2", "pow:2:0.5", "swish:1.7", "elu:0.3", "linear:0.8:-1"]
CHAINS = [
    "--binary --stag=aBx8b:any --alg=mul --attr-post-ops=relu 2x22x5x3:1x22x1x1",
    "--binary --stag=ABx4b8a2b:axb --dtag=aBx16b --attr-post-ops=exp+sum:0.3+sum 9x19x3:9x1x3",
    "--binary --alg=sub --attr-post-ops=mul:bf16:per_tensor+ge:s8:2 1x5x1:3x5x7",
    "--binary --sdt=u8:s8 --ddt=u8 --attr-scales=src:common:0.3+src1:common:3+dst:common:0.7"
    " --attr-post-ops=sum:2+relu 4x33:4x33",
    "--binary --sdt=bf16 --ddt=bf16 --attr-post-ops=tanh+mul:f32:2+sum 9x33:9x1",
    "--binary --sdt=f16 --ddt=f16 --attr-post-ops=gelu_erf+linear:0.8:-1 9x33:9x1",
    "--binary --inplace=true --attr-post-ops=sum+abs 4x9:4x9",
    "--eltwise --dt=f64 --alg=mish --tag=axb --attr-post-ops=div:f32:2 3x5x7",
    "--matmul --wtag=ba --bia_dt=f32 --attr-post-ops=gelu_tanh+sum 17x70:70x9",
    "--matmul --dt=bf16 --bia_dt=f32 --attr-post-ops=sum+relu 17x700:700x9",
    "--matmul --dt=bf16 --bia_dt=bf16 --bia_mask=4 --attr-post-ops=swish:1 3x7x700:1x700x9",
    "--matmul --dt=u8:s8:u8 --bia_dt=f32 --attr-scales=wei:per_oc+dst:per_oc"
    " --attr-zero-points=src:common:2+dst:common:5 --attr-post-ops=relu 7x300:300x5",
    "--matmul --dt=f32:s8:f32 --attr-scales=wei:per_ocic --attr-zero-points=wei:per_oc"
    " --attr-post-ops=add:f32:3 7x30:30x5",
    "--reorder --dtag=aBx8b --ddt=s8 --attr-scales=src:per_dim_1 --attr-post-ops=sum 2x11x3",
    "--binary --ddt=f64 --attr-post-ops=sum:0.3 4x9:4x9",
    "--binary --ddt=f16 --attr-scales=dst:common:9e3 --attr-post-ops=square+exp 9x33:9x33",
]
PLAIN = [
    *(f"--binary --alg={alg} 5x40:5x1" for alg in BINARY),
    "--binary --attr-post-ops=prelu:per_oc+sum:0.5:3 3x5x4:3x5x4",
    "--binary --sdt=bf16 --ddt=bf16 --alg=div 9x33:9x1",
    "--binary --stag=aBx8b:aBx8b 3x1x4:3x1x4",
    "--binary --sdt=s32 --ddt=s32 --alg=mul --attr-post-ops=exp 9x33:9x1",
    "--eltwise --dt=bf16 --alg=relu 99",
    "--eltwise --dt=f16 --alg=clip --alpha=-0.3 --beta=0.7 99",
    "--eltwise --dt=s8 --alg=linear --alpha=30.5 99",
    "--matmul --dt=u8:s8:s32 --dtag=ba 7x30:30x5",
    "--matmul --stag=bac 1x4x5:3x5x2",
    "--matmul --strides=8x1:1x9:7x1 4x5:5x6",
    "--matmul 3x0:0x2",
    "--matmul 0x3:3x2",
    "--reorder --stag=aBx16b --dtag=ABx8a4b --sdt=s8 --ddt=u8 9x21x2",
    "--reorder --dtag=axb --ddt=bf16 3x5x7",
    "--zeropad --tag=ABx4b8a2b 3x5x2",
]
LAYERS = [
    *(f"--reduction --stag=axb --alg={alg} 3x5x7:1x5x1" for alg in ALGORITHMS),
    "--reduction --alg=norm_lp_sum --p=3 --eps=0.5 9x33:9x1",
    "--reduction --alg=norm_lp_max --p=2 --attr-post-ops=sum:2+swish:1.5 9x33:1x33",
    "--reduction --sdt=bf16 --ddt=bf16 9x300:9x1",
    "--reduction --sdt=s8 --ddt=s32 9x300:1x1",
    "--concat --stag=axb 2x3x4:2x0x4:2x5x4",
    "--concat --sdt=s32 --axis=0 2x3:4x3",
    "--concat --sdt=u8 --ddt=s8 --dtag=ba --attr-scales=msrc1:common:0.5 2x3:2x4",
    "--sum --sdt=f32:bf16:s8 --stag=abx:axb:abx --scales=0.5:1:3 3x5x7",
    "--sum --sdt=bf16:bf16 --inplace=true 3x5x7",
    "--sum --sdt=f32 9",
    "--lnorm --flags=CHM 5x33",
    *(f"--bnorm --flags=CHA --dir={way} mb3ic6ih5" for way in ("FWD_I", "BWD_DW")),
    "--lnorm --dir=FWD_I --flags=CM --dt=bf16 3x5x33",
    "--lnorm --dir=FWD_I --dt=f32:s8 --attr-scales=src:common:9 --attr-post-ops=add:f32:2 5x33",
    "--gnorm --flags=H --attr-post-ops=swish:1 g2mb3ic6ih5",
    *(
        f"{line} --dir={way} --{'sdt' if 'prelu' in line else 'dt'}={dtype} {dims}"
        for dtype in ("f32", "bf16")
        for line, backward, dims in (
            ("--lnorm --flags=CH --tag=bac", "BWD_DW", "3x5x33"),
            ("--lnorm --inplace=true", "BWD_D", "5x33"),
            ("--gnorm --flags=CH", "BWD_DW", "g2mb3ic6ih5"),
            ("--gnorm --flags=C --tag=axb", "BWD_DW", "g2mb3ic6ih5"),
            ("--bnorm --flags=CHR", "BWD_DW", "mb3ic6ih5"),
            ("--bnorm --flags=GCR --tag=axb", "BWD_DW", "mb3ic6ih5"),
            ("--prelu --stag=axb:any", "BWD_DW", "3x5x7:1x5x1"),
        )
        for way in ("FWD_D", backward)
    ),
    *(f"--softmax --dir=BWD_D --alg={alg} 3x5x7" for alg in ("SOFTMAX", "LOGSOFTMAX")),
    *(f"--eltwise --dir=BWD_D --alg={alg} 9x33" for alg in ("relu", "tanh_dst", "swish --alpha=1")),
]
WINDOWS = [
    *(
        f"--{driver} --dir={way} {rest}"
        for way in ("FWD_B", "BWD_D", "BWD_WB")
        for driver, rest in (
            ("conv", "g2ic4ih7oc6kh3sh2ph1"),
            ("conv", "--stag=abx --wtag=xba ic3ih6iw7oc4oh3ow9kh3kw2sh2sw1ph0pw3dh0dw1"),
            ("conv", "g4ic4iw9oc4ow5kw3sw2pw2"),
            ("conv", "mb1ic2id4oc3kd2"),
            ("deconv", "g2ic4ih4oc6oh8kh3sh2ph1"),
            ("deconv", "--stag=abx ic3ih3iw4oc2oh5ow7kh3kw3sh2sw2ph0pw2"),
            ("deconv", "ic3iw4oc2ow8kw2sw3pw4"),
            ("ip", "--stag=axb mb3ic4ih2iw3oc5"),
            ("ip", "--dt=bf16 --wtag=ba mb3ic40oc5"),
        )
    ),
    "--conv --dt=bf16 --bia-dt=f32 g4ic4iw9oc4kw3",
    "--conv --dt=bf16 --attr-post-ops=sum+relu ic8ih6oc8kh3ph1",
    "--conv --dt=bf16:bf16:f32 --attr-post-ops=mul:f32:per_oc+prelu:per_oc ic8ih6oc8kh1",
    *(
        f"--pool --dir={way} --alg={alg} {rest}"
        for way in ("FWD_I", "BWD_D")
        for alg in ("max", "avg_np", "avg_p")
        for rest in ("--tag=axb ic3ih8kh3sh2ph1", "ic3iw8ow4kw3sw2pw0", "ic2id4kd3pd1")
    ),
    "--pool --dt=bf16 --alg=avg_np ic3ih5kh3ph1",
    "--pool --dt=s8 --attr-post-ops=add:f32:per_oc ic3ih9kh2dh2",
    *(
        f"--resampling --dir={way} --alg={alg} {rest}"
        for way in ("FWD_I", "BWD_D")
        for alg in ("nearest", "linear")
        for rest in ("--tag=axb ic3ih5iw8oh7ow4", "ic3iw4ow8", "ic2id3od5")
    ),
]


@pytest.fixture(params=["numpy", "torch"])
def library(request):
    pytest.importorskip(request.param)
    return LIBRARIES[request.param]()


def fault(contender):
    return check(Buffers().bind(contender), contender.precision).message


def test_the_libraries_agree_with_the_reference(library):
    lines = [*CHAINS, *PLAIN, *(f"--binary --attr-post-ops={curve} 9x33:9x33" for curve in CURVES)]
    lines += [f"--binary --sdt=bf16 --ddt=bf16 --attr-post-ops={c} 9x33:9x33" for c in CURVES]
    lines = [x for x in lines if not (library.is_tuned and re.search(r"--dt=\w+:s8", x))]
    faults = {line: fault(Baseline(pl.parse(line), library)) for line in lines}
    assert {line: text for line, text in faults.items() if text} == {}


def test_the_layers_agree_with_the_reference(library):
    faults = {line: fault(Baseline(pl.parse(line), library)) for line in LAYERS}
    assert {line: text for line, text in faults.items() if text} == {}


def test_the_windows_agree_with_the_reference(library):
    is_torch = library.name == "torch"
    lines = [x for x in WINDOWS if is_torch or not re.match("--(pool|resampling) --dir=BWD", x)]
    faults = {line: fault(Baseline(pl.parse(line), library)) for line in lines}
    assert {line: text for line, text in faults.items() if text} == {}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--conv --dt=u8:s8:u8 ic4ih4oc4kh1", "quantized"),
        ("--conv --stag=aBx8b ic8ih4oc8kh1", "strided"),
        ("--pool ic4ih8kh3ph2", "half the kernel"),
        ("--pool --alg=avg_p ic4ih8kh3dh1", "no dilation"),
        ("--resampling ic4ih4oh6", "midway"),
    ],
)
def test_torch_declines_a_window_with_the_reason(line, reason):
    pytest.importorskip("torch")
    with pytest.raises(pl.Unimplemented, match=reason):
        Baseline(pl.parse(line), LIBRARIES["torch"]())


def test_a_wrong_row_names_the_likely_cause_and_a_right_one_does_not(monkeypatch):
    monkeypatch.setattr(Baseline, "suspicion", "the likely cause")
    (right,) = pl.bench("--eltwise --alg=abs 9", "numpy", times=1)
    monkeypatch.setattr(NumPy, "function", lambda self, name: lambda *a, out: out.fill(3))
    (wrong,) = pl.bench("--eltwise --alg=abs 9", "numpy", times=1)
    assert (right.note, wrong.status) == ("", "wrong")
    assert wrong.note.endswith("; the likely cause")


def test_each_gradient_of_eltwise_is_right_or_declined(library):
    faults = {}
    for name, entry in ELTWISE.items():
        alpha, beta, *_ = *entry.typical, 0, 0
        with contextlib.suppress(pl.Unimplemented, pl.InvalidArguments):
            problem = pl.Eltwise((9, 33), dir="BWD_D", alg=name, alpha=alpha, beta=beta)
            faults[name] = fault(Baseline(problem, library))
    assert len(faults) > 10
    assert {name: text for name, text in faults.items() if text} == {}


def test_a_result_that_torch_allocates_is_copied_outside_the_timing():
    pytest.importorskip("torch")
    contender = Baseline(pl.parse("--lnorm --tag=bac 3x5x7"), LIBRARIES["torch"]())
    runner = Buffers().bind(contender)
    runner.timer(None)(1)
    assert not runner.memories["dst"].buffer.any()
    assert check(runner).passed
    assert "only dst is checked" in contender.note
    assert "another layout" in contender.note


@pytest.mark.parametrize("line", [CHAINS[1], CHAINS[8], CHAINS[10]])
def test_long_work_is_sliced_and_can_be_cancelled(line, library, monkeypatch):
    monkeypatch.setattr(baseline, "_SLICE_ELEMENTS", 50)
    monkeypatch.setattr(baseline, "_SLICE_FLOPS", 4000)
    monkeypatch.setattr(baseline, "_TRIAL_FLOPS", 4000)
    contender = Baseline(pl.parse(line), library)
    assert fault(contender) == ""
    runner, request = Buffers().bind(contender), threading.Event()
    request.set()
    with cancellable(request), pytest.raises(Cancelled):
        runner()


@pytest.mark.parametrize(
    ("line", "functions", "temporaries"),
    [
        ("--binary 2x3x4:1x3x1", ["add"], 0),
        ("--reorder --dtag=axb 2x3x4", ["copy"], 0),
        ("--matmul --bia_dt=f32 --attr-post-ops=relu 2x3:3x4", ["matmul", "add", "max"], 0),
        ("--matmul --attr-post-ops=sum 2x3:3x4", ["matmul", "add"], 1),
    ],
)
def test_numpy_makes_no_needless_pass(line, functions, temporaries):
    program = Program(pl.parse(line).describe(), NumPy())
    assert [operation.function for operation in program.operations] == functions
    assert len(program.temporaries) == temporaries


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--reorder --ddt=s4 8", "s4"),
        ("--bnorm --tag=aBx8b mb2ic8ih4", "strided"),
        ("--reduction 0x3:1x3", "no elements"),
        ("--matmul --wtag=BA16a16b 4x4:4x4", "BA16a16b"),
        ("--matmul --encoding=csr+0.5:: 4x4:4x4", "sparse"),
        ("--matmul --attr-dropout=0.5 4x4:4x4", "random"),
        ("--matmul --attr-scales=wei:per_ocic:f32:2x1 4x4:4x4", "groups"),
        ("--reorder --stag=aB3b --dtag=aB8b 4x24", "blocks of 8 and 3"),
    ],
)
def test_a_baseline_declines_with_the_reason(line, reason):
    with pytest.raises(pl.Unimplemented, match=reason):
        Baseline(pl.parse(line), NumPy())


@pytest.mark.parametrize("line", CHAINS)
def test_an_unfused_chain_gives_the_fused_result(line):
    assert fault(Unfused(pl.parse(line), "cpu", "ref")) == ""


def test_reorders_surround_every_tensor_whose_layout_differs():
    outer = pl.parse("--binary --impl=ref --attr-post-ops=sum+mul:f32:15 2x3x4x5:1x3x1x1")
    chain = Reordered(outer, outer.replace(stag="axb:any"), "cpu")
    assert fault(chain) == ""
    assert chain.scratch_bytes == 3 * 120 * 4
