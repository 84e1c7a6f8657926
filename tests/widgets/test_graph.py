import json
import threading

import pytest

import primlab as pl
from primlab.engines.cuda import driver
from primlab.graph import execution
from primlab.widgets.graph.examples import EXAMPLES
from tests.engines.cuda.conftest import emulated  # noqa: F401
from tests.views.graph.test_graphs import tangle
from tests.widgets.driving import live_widgets


def tensor(id):
    return {"id": id, "dtype": "f32", "shape": [2, 3], "stride": [3, 1], "layout_type": "strided"}


FILE = json.dumps(
    {"graph": [{"name": "<b>", "kind": "ReLU", "inputs": [tensor(0)], "outputs": [tensor(1)]}]}
)


def small():
    graph = pl.graph.Graph("small")
    w = graph.input("w", (16, 32), layout="any", constant=True)
    graph.op("ReLU", graph.op("MatMul", graph.input("x", (8, 16)), w), name="y")
    return graph


def backends_of(panel):
    return [part.backend for part in panel.partitions]


def upload(panel, data, name):
    panel._source._receive(None, {"name": name, "start": 0, "isLast": False}, [data[:9]])
    panel._source._receive(None, {"name": name, "start": 9, "isLast": True}, [data[9:]])


@pytest.fixture(scope="module")
def shared():
    panel = pl.explore(panels="graph")
    yield panel
    panel.close()


@pytest.fixture
def panel(shared):
    shared.show("attention")
    shared.policy, shared.backends = "fusion", [backend.name for backend in pl.graph.backends()]
    return shared


def test_explore_takes_a_path_or_the_text_and_leaves_lines_alone(tmp_path):
    (path := tmp_path / "one.JSON").write_text(FILE)
    for subject in path, str(path), FILE:
        assert [op.name for op in pl.explore(subject).value.ops] == ["<b>"]
    assert pl.explore("--binary 2x3:2x3 # from a.json", panels="problem").value.driver == "binary"
    with pytest.raises(pl.InvalidArguments, match="cannot read"):
        pl.explore(tmp_path / "none.json")


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_example_shows_every_partition(panel, name):
    panel._examples.value = name
    for place in range(len(panel.partitions)):
        panel.select(place)
        assert f"▸ {place} · {panel.selected.backend}" in panel.to_svg()
        assert panel.errors.message == panel._card.errors.message == ""


def test_the_boxes_and_the_policy_partition_again(panel):
    panel.value = "elementwise diamond"
    boxes = {box.description: box for box in panel._boxes.children}
    assert backends_of(panel) == ["compiler_backend"]
    boxes["compiler_backend"].value = False
    assert set(backends_of(panel)) == {"dnnl_backend"}
    panel.select(len(panel.partitions) - 1)
    op = panel.selected.ops[0]
    panel._policy.value = "one-op-each"
    assert (len(panel.partitions), panel.selected.ops) == (5, (op,))
    panel.backends = []
    assert backends_of(panel) == ["fake_backend"] * 5
    assert [name for name, box in boxes.items() if box.value] == ["fake_backend"]


@pytest.mark.parametrize("name", ["value", "policy", "backends", "engine"])
def test_a_refusal_changes_nothing(panel, name):
    before = panel.partitions
    for bad in "nonsense", 3, None:
        with pytest.raises(pl.InvalidArguments):
            setattr(panel, name, bad)
    assert panel.partitions is before


def test_without_a_gpu_cuda_says_why_and_the_menu_goes_back(panel, monkeypatch):
    monkeypatch.setattr(driver, "why_unavailable", lambda: "there is no card")
    panel._engine.value = "cuda"
    assert "there is no card" in panel.errors.message
    assert panel._engine.value == panel.engine == "cpu"


def test_a_file_opens_in_any_encoding_and_a_bad_one_keeps_the_graph(panel):
    for encoding in "utf-8-sig", "utf-16":
        upload(panel, FILE.encode(encoding), f"{encoding}.json")
        assert panel.value.name == encoding
    for data, complaint in (b"some/other/file.json", "begins with {"), (b"{" * 20, "not valid"):
        upload(panel, data, "bad.json")
        assert panel.errors.message.startswith("bad.json: ")
        assert complaint in panel.errors.message
        assert panel.value.name == "utf-16"


def test_choosing_an_any_tensor_compiles_and_opens_its_layout(panel):
    panel.value = graph = small()
    panel.select(0, "w")
    panel.wait()
    assert panel.tensor.layout_id == graph.compile().tensors["w"].layout_id
    assert panel._card.layout_panel.value == pl.graph.layout_of(panel.tensor.layout_id)
    assert f"Layout id <b>{panel.tensor.layout_id}</b>" in panel._card._bits.scene
    panel.policy = "one-op-each"
    assert panel.tensor.layout_id is None


def test_run_races_both_ways_and_goes_stale(panel):
    panel.value, panel.race.max_ms = small(), 2
    panel.run()
    results = panel.wait()
    assert [(row.variant, row.status) for row in results] == [
        ("fused", "checked"),
        ("unfused", "checked"),
    ]
    assert "Fusion saves 2.05 kB" in " ".join(results.summary())
    panel.policy = "one-op-each"
    assert not panel.race.is_stale
    panel.backends = "compiler_backend"
    assert panel.race.is_stale
    graph = pl.graph.Graph()
    graph.op("Sort", graph.input("x", (3,)), shape=(3,))
    panel.value = graph
    panel.run()
    panel.wait()
    assert "Sort" in panel.race.errors.message


@pytest.mark.usefixtures("emulated")
def test_run_and_compile_follow_the_engine():
    panel = pl.explore(graph := small())
    panel.engine, panel.race.max_ms = "cuda", 1
    panel.select(0, "w")
    panel.run()
    assert [(row.engine, row.status) for row in panel.wait()] == [("cuda", "checked")] * 2
    assert panel.tensor == graph.compile("cuda").tensors["w"]


def test_cancel_stops_a_race_between_two_kernels(panel, monkeypatch):
    compiled, real = [], execution._Kernel
    monkeypatch.setattr(
        execution, "_Kernel", lambda *parts: compiled.append(panel.race.cancel()) or real(*parts)
    )
    panel.run()
    panel.wait()
    assert len(compiled) == 1
    assert "Cancelled" in panel.race._status.value


def test_layouts_that_arrive_after_a_change_are_dropped(panel, monkeypatch):
    panel.value, go = small(), threading.Event()
    real = type(panel.selected).compile
    monkeypatch.setattr(type(panel.selected), "compile", lambda *args: go.wait() and real(*args))
    panel.select(0, "w")
    panel.value = small()
    go.set()
    panel.wait()
    assert panel.tensor.layout_type == "any"


def test_the_window_follows_the_slider_and_the_choice_and_leaks_no_widget(panel):
    panel.value = tangle(100)
    count = live_widgets()
    panel.sliders.children[0].value = 40
    assert "ops 40 to 53 of 100" in panel.to_html()
    panel.select(len(panel.partitions) - 1)
    assert "ops 86 to 99 of 100" in panel.to_html()
    assert live_widgets() <= count
    with pytest.raises(pl.InvalidArguments, match="no partition 100"):
        panel.select(100)
    panel.value = pl.graph.Graph()
    assert panel.selected is None
