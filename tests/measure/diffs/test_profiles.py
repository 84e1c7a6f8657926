import json
from dataclasses import replace

import pytest

import primlab as pl
from primlab.measure.profiles.profile import SCRIPTED
from tests.interop.verbose.made_up import MODEL
from tests.measure.made_up_profiles import (
    CARD,
    COPY,
    GELU,
    IDLE,
    LINEAR,
    PYTHON,
    blocks,
    profile_of,
)


def test_each_change_is_named_and_they_add_up():
    def linear(old, new, **more):
        return LINEAR | {"tensors": LINEAR["tensors"].replace(old, new)} | more

    before = [(name, LINEAR, 10) for name in ("same", "type", "layout", "shape", "old", "slow")]
    after = [
        ("same", LINEAR, 10.5),
        ("type", linear("f32", "bf16"), 3),
        ("layout", linear("ba", "ab", impl="mkl"), 4),
        ("shape", linear("128", "64"), 5),
        ("new", LINEAR, 10),
        ("slow", LINEAR, 14),
        ("same", GELU, 1),
    ]
    found = pl.diff(profile_of([*before, ("same", COPY, 20)]), profile_of(after))
    assert [(row.module, row.op, row.what, row.difference_ms) for row in found] == [
        ("same", "clone", "vanished", -20),
        ("type", "mm", "type", -7),
        ("layout", "mm", "layout, implementation", -6),
        ("shape", "mm", "shape", -5),
        ("slow", "mm", "time", 4),
        ("same", "gelu", "appeared", 1),
        ("same", "mm", "within noise", 0.5),
        ("new", "mm", "module", 0),
    ]
    assert found.difference_ms == pytest.approx(47.5 - 80)
    assert found.to_frame().share.sum() == pytest.approx(1)
    assert found.summary()[0].startswith("The second run is 1.68 times as fast as the first")
    assert "torch's own kernels" in repr(found)


def test_layers_that_a_new_one_renumbers_are_still_matched():
    before = profile_of([("0", LINEAR, 3), ("1", GELU, 2)])
    after = profile_of([("0", COPY, 1), ("1", LINEAR, 3), ("2", GELU, 2)])
    changes = {row.op: row.what for row in pl.diff(before, after)}
    assert changes == {"clone": "appeared", "mm": "module", "gelu": "module"}


def test_the_ops_of_a_compiled_model_are_matched_without_their_modules():
    before, after = (profile_of([(name, LINEAR, 3), ("", PYTHON, 1)]) for name in ("fc", ""))
    assert {row.op: row.what for row in pl.diff(before, after)}["mm"] == "module"


@pytest.mark.parametrize("damage", [{"count": 0}, {"share": 2}, {"time_ms": 10**400}])
def test_a_damaged_row_is_named(damage, tmp_path):
    content = json.loads(blocks().to_json())
    content["rows"][2] |= damage
    (path := tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(pl.InvalidArguments, match=r"rows\[2\]"):
        pl.diff(path, blocks())


def test_a_busy_machine_gives_no_verdict_and_another_one_a_doubt():
    assert pl.diff(blocks(3), blocks(9)).speedup < 1
    found = pl.diff(blocks(3), blocks(9, busy=True, threads=7))
    assert found.speedup is None
    assert "the machine was busy" in found.summary()[0]
    assert "different machines" in found.doubts[0]


def test_saved_profiles_and_a_log(tmp_path):
    blocks().save(path := tmp_path / "model.json")
    assert {row.what for row in pl.diff(path, blocks())} == {"within noise"}
    with pytest.raises(pl.InvalidArguments, match="a log cannot be compared with a profile"):
        pl.diff(pl.read_verbose(MODEL), blocks())


def test_a_difference_that_no_op_explains_is_doubted():
    slow, quick = (profile_of([("fc", LINEAR, ms)]) for ms in (2, 1))
    assert "the same ops on the same tensors" in pl.diff(slow, quick).doubts[0]
    assert pl.diff(slow, slow).doubts == pl.diff(blocks(3), blocks(9)).doubts == ()


def test_kernels_that_cannot_be_seen_give_no_answer_on_channels_last():
    compiled = profile_of([("fc", LINEAR, 1), ("", {"op": "compiled code", "phase": ""}, 1)])
    quantized = {"op": "quantized::conv2d", "tensors": "quint8 -> quint8"}
    others = profile_of([("conv", quantized, 1)]), profile_of([("", PYTHON, 1)])
    for profile in compiled, blocks(notes=(SCRIPTED,)), *others:
        assert pl.what_if(profile).verdict[0].startswith("That cannot be told")
    assert pl.what_if(blocks()).verdict[0].startswith("No: it has no channels")


def test_on_a_card_the_noise_of_python_is_only_that_of_the_idle_row():
    before = profile_of([("fc", LINEAR, 1.3), ("act", GELU, 0.1), ("", IDLE, 9)], **CARD)
    after = profile_of([("fc", LINEAR, 1), ("", IDLE, 4)], **CARD)
    assert "waits for Python, which varies" in pl.diff(before, after).doubts[0]
    noisy = replace(before, timing=before.timing._replace(low=5e-3, high=15e-3))
    found = {row.op: row.what for row in pl.diff(noisy, after)}
    assert found == {"idle": "within noise", "gelu": "vanished", "mm": "time"}
