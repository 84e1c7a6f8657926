import re

import pytest

import primlab as pl
from primlab.measure.profiles import roofs
from primlab.measure.profiles.headroom import slow_for_their_size, works
from primlab.measure.profiles.profile import ProfileRow
from primlab.measure.rows import Machine, Roofs
from primlab.views.profile.page import ProfilePage
from primlab.views.profile.tree import first_open, in_sight, tree
from tests.measure.made_up_profiles import CARD, GELU, IDLE, LINEAR, blocks, profile_of

ROOFS = Roofs("this CPU", gflops=100, memory_gbps=10, cache_gbps=50)
BF16 = LINEAR | {"problem": LINEAR["problem"].replace(dt=("bf16",) * 3)}


def lines(nodes):
    shown = in_sight(nodes, first_open(nodes))
    return [(depth, node.name, node.repeats, round(node.share, 3)) for node, depth in shown]


def test_repeated_blocks_are_one_branch():
    assert lines(tree(blocks(3).rows, "module")) == [
        (0, "body.[0-2]", 3, 0.8),
        (1, "act: gelu", 1, 0.5),
        (1, "fc: mm", 1, 0.2),
        (1, "mix: clone", 1, 0.1),
        (0, "head: mm", 1, 0.187),
        (0, "Python", 1, 0.013),
    ]
    mixed = profile_of([(name, GELU if name == "2" else LINEAR, 1) for name in "0123"])
    assert [node.name for node in tree(mixed.rows, "module")] == ["[0-1, 3]: mm", "2: gelu"]
    assert [node.name for node in tree(blocks().rows, "op")] == ["gelu", "mm", "clone", "Python"]


def test_an_op_meets_the_roof_that_bounds_it():
    gelu, linear, copy = works(blocks(3))
    assert linear.reached(ROOFS) == pytest.approx(4 * 2**26 / 5.8e-3 / 100e9)
    assert copy.reached(ROOFS) == pytest.approx(2**19 / 0.5e-3 / 10e9)
    assert slow_for_their_size([gelu, linear, copy], ROOFS) == [[gelu], [copy]]
    (narrow,) = works(profile_of([("fc", BF16, 0.01)]))
    card = Roofs("card", 100, 1e6, tensor_gflops=1e4)
    assert (narrow.has_roof(ROOFS), narrow.has_roof(card)) == (False, True)
    assert narrow.reached(card) == pytest.approx(2**26 / 1e-5 / 1e13)


def test_the_page_names_what_is_slow_and_keeps_text_as_text(monkeypatch):
    monkeypatch.setitem(roofs._measured, 1, ROOFS)
    name = '<img src="x">'
    rows = [(name, GELU, 5), ("fc", BF16, 0.5), *((r.module, LINEAR, 1) for r in blocks(1))]
    page = ProfilePage(profile_of(rows, notes=(name,)))
    page.selected = page.row(0)
    markup = page.to_html()
    assert "<img" not in markup
    assert "Slow for its size: gelu" in markup
    assert "Hollow dots are bf16" in markup
    styles = re.findall(r'<circle [^>]*class="(.*?)"', markup)
    assert sorted(styles) == ["compute", "compute hollow", "reference chosen"]
    assert "Copies that a layout forced" in blocks()._repr_html_()


def test_a_card_that_waits_for_python_says_so_first():
    waiting, busy = (profile_of([("fc", LINEAR, 1), ("", IDLE, ms)], **CARD) for ms in (3, 0.1))
    summary = ProfilePage(waiting).summary()
    assert summary.headline.endswith("for 75% of that the card waits for Python.")
    assert summary.callouts[0].advice.startswith("The kernels take only 1.00 ms")
    assert "For 75% of it the card waits for Python." in repr(waiting)
    assert "waits for Python" not in repr(busy) + ProfilePage(busy).to_html()


def test_cudnns_conversions_are_pointed_out_and_saved(tmp_path):
    rows = [("stem", LINEAR | {"op": "aten::convolution"}, 4)]
    profile_of(rows, reorders_ms=1.0, **CARD).save(tmp_path / "saved.json")
    (callout,) = ProfilePage(pl.Profile.load(tmp_path / "saved.json")).summary().callouts
    assert callout[1:3] == ("25%", "cuDNN converts layouts")
    assert not ProfilePage(profile_of(rows, **CARD)).summary().callouts


def test_a_slow_op_without_a_problem_says_why():
    rnn = {"op": "aten::_cudnn_rnn", "note": "It is fused."}
    page = ProfilePage(profile_of([("a", rnn, 3), ("b", LINEAR, 1)], **CARD))
    (callout,) = page.summary().callouts
    assert (callout.title, callout.advice) == ("Does not open: rnn", "It is fused.")


def test_tf32_is_held_against_half_of_the_tensor_cores_peak():
    tf32 = LINEAR | {"problem": LINEAR["problem"].replace(fpmath="tf32")}
    card = Roofs("card", 100, 1e6, tensor_gflops=1e5)
    page = ProfilePage(profile_of([("fc", tf32, 0.01)], roofs=card, **CARD))
    assert page.works[0].reached(card) == pytest.approx(2**26 / 1e-5 / 5e13)
    assert "tf32, half of that: 50.0 TFLOP/s" in page.to_html()
    assert "Slow for its size: mm" in page.to_html()


def test_another_machine_is_not_put_on_these_roofs(monkeypatch):
    monkeypatch.setitem(roofs._measured, 1, ROOFS)
    assert "f32 peak" in blocks()._repr_html_()
    markup = blocks(machine=Machine.here()._replace(cpu="Other CPU"))._repr_html_()
    assert "made on Other CPU with 1 thread, so this machine" in markup
    assert "f32 peak" not in markup
    assert "Slow for" not in markup
    assert "f32 peak" not in blocks(device="cuda", card="Other card")._repr_html_()


def test_a_busy_profile_calls_nothing_slow(monkeypatch):
    monkeypatch.setitem(roofs._measured, 1, ROOFS)
    verdicts = "Slow for its size", "of roof", 'class="reference"'
    for is_busy in False, True:
        markup = blocks(busy=is_busy)._repr_html_()
        assert [words in markup for words in verdicts] == [not is_busy] * 3
        assert re.search('<circle [^>]*class="reorder"', markup)


def test_a_profile_takes_its_roofs_to_another_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(roofs, "_measured", {1: ROOFS})
    blocks().save(path := tmp_path / "model.json")
    monkeypatch.setattr(roofs, "_measured", {1: ROOFS._replace(gflops=7)})
    assert "f32 peak: 100 " in pl.Profile.load(path)._repr_html_()
    path.write_text(path.read_text().replace('"gflops": 100', '"gflops": 0'))
    with pytest.raises(pl.InvalidArguments, match="roofs holds a zero"):
        pl.Profile.load(path)


@pytest.mark.parametrize(
    ("op", "tensors", "name", "layouts"),
    [
        (
            "aten::addmm",
            "f32 8 abx, f32 4x2 abx, f32 2x8 ba -> f32 4x8 abx",
            "addmm",
            "contiguous, transposed",
        ),
        (
            "aten::native_batch_norm",
            "f32 2x3x4x4 axb, f32 3 abx -> f32 2x3x4x4 axb",
            "batch_norm",
            "channels-last",
        ),
        (
            "aten::clone",
            "f32 2x3x4x5 acbd -> f32 2x3x4x5 abx",
            "clone",
            "permuted acbd to contiguous",
        ),
        (
            "aten::_scaled_dot_product_flash_attention_for_cpu",
            "f32 2x3 (strides 9x1)",
            "attention",
            "strides 9x1",
        ),
        ("copy in aten::native_layer_norm", "", "copy in layer_norm", ""),
    ],
)
def test_a_row_is_told_in_torchs_words(op, tensors, name, layouts):
    row = ProfileRow(module="", op=op, tensors=tensors, count=1, time_ms=1, share=1)
    assert (row.name, row.layouts) == (name, layouts)


def test_a_heap_of_dots_has_one_label():
    wider = LINEAR | {"problem": pl.parse("--matmul 128x512:512x516")}
    markup = profile_of([("a", LINEAR, 3), ("b", wider, 3), ("c", GELU, 4)])._repr_html_()
    assert re.findall(r">(\w+ \d+%)</text>", markup) == ["gelu 40%", "mm 60%"]


def test_a_closed_branch_names_its_main_op():
    rows = [("0.fc", LINEAR, 1), ("0.act", GELU, 3), ("head", LINEAR, 96)]
    assert "75% of it is gelu" in ProfilePage(profile_of(rows)).table()
