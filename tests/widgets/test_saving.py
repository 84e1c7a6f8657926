"""Pages and images. tests/browser/test_handouts.py uses the pages."""

import base64
import io
import json
import re
import zlib
from xml.etree import ElementTree

import ipywidgets
import numpy as np
import pypdfium2
import pytest
from PIL import Image

import primlab as pl
from primlab.measure.what_if.models import QUESTION, ModelWhatIf
from primlab.widgets.save_button import SaveButton
from tests.interop.verbose.made_up import MODEL
from tests.measure.made_up import results, row
from tests.measure.made_up_profiles import blocks
from tests.widgets.driving import live_widgets

SMALL = "--binary 1x3x2x2:1x3x1x1"
HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def explorer():
    made = pl.explore(SMALL, panels="layout throughput")
    yield made
    made.close()


def first_part(path):
    packed = re.search(r'data-part="([^"]*)"', path.read_text("utf-8"))[1]
    return json.loads(zlib.decompress(base64.b64decode(packed)))


def pdf_page(path):
    return pypdfium2.PdfDocument(path.read_bytes())[0]


def show_results(panel, *rows):
    panel.background = False
    panel._start(lambda _: results(*rows))


@pytest.mark.parametrize(
    ("variants", "lines", "chosen"),
    [
        (["nhwc", " nchw"], {"nhwc": "--stag=nhwc:any", "nchw": "--stag=nchw:any"}, "nchw"),
        (["--alg=mul"], {"original": "--binary 1x3", "--alg=mul": "--alg=mul 1x3"}, "original"),
        ([{"alg": "max"}], {"original": "--binary 1x3", "alg=max": "--alg=max"}, "original"),
        ({"a": "--eltwise 4", 2: pl.parse(SMALL)}, {"a": "--eltwise", "2": "--binary 1x3"}, "2"),
    ],
)
def test_variants_are_tags_changes_lines_or_problems(explorer, tmp_path, variants, lines, chosen):
    explorer.save(path := tmp_path / "a.html", variants=variants)
    menu = first_part(path)
    assert ([label for label, _ in menu["options"]], menu["chosen"]) == (list(lines), chosen)
    for label, (line, *_) in menu["options"]:
        assert lines[label] in line


def test_a_variant_is_drawn_as_the_live_panel_would_draw_it(explorer, tmp_path):
    layout = explorer.panels["layout"]
    layout.tensor, layout.compare = "dst", "nChw8c"
    layout.pin((0, 2, 1, 0))
    explorer.save(path := tmp_path / "a.html", variants=["--dtag=nhwc"])
    _, tensors = dict(first_part(path)["options"])["--dtag=nhwc"]
    (saved,) = dict(tensors["options"])[tensors["chosen"]]
    explorer.value = explorer.value.replace(dtag="nhwc")
    assert saved["state"]["pinned"] == "0,2,1,0"
    assert json.loads(saved["state"]["scene"]) == json.loads(layout.view.scene)


def test_a_tensor_has_variants_too(tmp_path):
    panel = pl.explore(pl.Memory.from_numpy(np.full((2, 3), 7.25, np.float32)))
    panel.save(path := tmp_path / "a.html", variants=["ab", "ba"])
    (picture,) = dict(first_part(path)["options"])["ba"]
    scene = json.loads(picture["state"]["scene"])
    assert "= **2**" in scene["spots"]["0,1"][0]  # its offset in ba
    assert "7.25" in scene["markup"]
    panel.close()


def test_saving_leaves_the_widget_as_it_was(tmp_path):
    explorer = pl.explore(SMALL, panels="layout broadcast post-ops")
    widgets = list(ipywidgets.widgets.widget._instances.values())
    changes, count = [], live_widgets()
    for widget in widgets:
        widget.observe(changes.append)
    explorer.save(tmp_path / "a.html", variants=["nhwc"])
    for widget in widgets:
        widget.unobserve(changes.append)
    assert (changes, live_widgets(), list(explorer._stage.made)) == ([], count, ["layout"])
    explorer.close()


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("a.html", {"variants": ["nhwc", "nhhc"]}, "the variant 'nhhc'"),
        ("a.html", {"variants": [{"colour": 1}]}, "the variant 'colour=1'"),
        ("a.html", {"variants": [3]}, "the variant '3'"),
        ("a.html", {"variants": "nhwc"}, "variants is a list"),
        ("a.html", {"variants": iter(lambda: "nhwc", None)}, "at most 12"),
        ("a.html", {"bare": True}, "only an image"),
        ("a.png", {"variants": ["nhwc"]}, "only a page"),
        ("a.jpg", {}, r"\.html or \.svg or \.png or \.pdf"),
    ],
)
def test_a_refusal_keeps_the_old_file(explorer, tmp_path, name, options, reason):
    (path := tmp_path / name).write_text("last year's")
    with pytest.raises(pl.InvalidArguments, match=reason):
        explorer.save(path, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["last year's"]


def test_a_panel_with_no_results_has_nothing_to_save(explorer, tmp_path):
    for name, reason in ("a.html", "nothing to save"), ("a.pdf", "no plot yet"):
        with pytest.raises(pl.InvalidArguments, match=reason):
            explorer.panels["throughput"].save(tmp_path / name)


def test_the_bare_grid_has_the_cells_and_no_notes(explorer, tmp_path):
    explorer.save(whole := tmp_path / "whole.svg")
    explorer.save(bare := tmp_path / "bare.SVG", bare=True)
    whole, bare = ElementTree.parse(whole), ElementTree.parse(bare)
    for root, has_notes in (whole, True), (bare, False):
        words = " ".join(text.text or "" for text in root.findall(".//{*}text"))
        assert len(root.findall(".//{*}rect[@class='data']")) == 24
        assert ("Logical view" in words, bool(root.findall(".//*[@data-lit]"))) == (has_notes,) * 2


def test_the_button_answers_with_the_file_or_the_reason(explorer, monkeypatch):
    sent = []
    monkeypatch.setattr(SaveButton, "send", lambda _, *reply: sent.append(reply))
    question = {"id": 1, "suffix": ".svg", "bare": False}
    for panel in explorer.panels.values():
        panel._save._answer(None, question, [])
    assert sent[0] == (question, [explorer.to_svg().encode()])
    assert "no plot yet" in sent[1][0]["error"]


@pytest.mark.slow
def test_a_pdf_is_vector_with_its_fonts_and_a_png_has_the_colours(explorer, tmp_path):
    explorer.save(tmp_path / "a.pdf")
    sheet = pdf_page(tmp_path / "a.pdf")
    assert "Logical view" in sheet.get_textpage().get_text_range()
    assert not list(sheet.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))
    assert b"+DejaVuSans-Bold" in (tmp_path / "a.pdf").read_bytes()

    explorer.save(tmp_path / "a.png", bare=True)
    image = Image.open(io.BytesIO((tmp_path / "a.png").read_bytes())).convert("RGB")
    commonest = np.array([rgb for _, rgb in sorted(image.getcolors(1 << 24))[-4:]])
    for fill in set(re.findall(r'class="data"[^>]* fill="#(\w+)"', explorer.to_svg())):
        expected = 0.42 * np.frombuffer(bytes.fromhex(fill), np.uint8) + 0.58 * 255
        assert np.abs(commonest - expected).max(axis=1).min() < 2


def written(panel):
    """The x and the words of each text in its image."""
    texts = ElementTree.fromstring(panel.to_svg()).findall(".//{*}text")
    return {text.text: text.get("x") for text in texts}


def test_a_logs_image_has_the_grouping_on_show():
    panel = pl.explore(MODEL)
    assert {"62%", "ref:any (slow)", "layouts"} <= written(panel).keys()
    panel._by.value = "primitive"
    assert {"problems", "layouts"} & written(panel).keys() == {"problems"}
    assert "<th>problems</th>" in panel.to_html()
    panel.close()


def test_a_profiles_image_has_its_tree_its_row_and_its_comparison():
    panel = pl.explore(blocks(), panels="layout")
    panel.select(0)
    panel.compare(blocks(6))
    expected = {"· mix: clone (layout copy)", "50% gelu", "mm in head", "the whole", "-12.0 ms"}
    assert expected <= written(panel).keys()
    panel.close()


def test_an_answer_with_no_plot_is_saved_as_its_words_and_its_table():
    panel = pl.explore(blocks())
    panel.what_if._present(ModelWhatIf(("It helps.",), layers=pl.diff(blocks(6), blocks())))
    assert {f"{QUESTION} It helps.", "-12.0 ms"} <= written(panel.what_if).keys()
    panel.close()


def test_the_ladder_tiers_image_is_its_source_until_something_has_run(tmp_path):
    explorer = pl.explore("--binary 4x8:4x8", panels="kernel")
    kernel = explorer.panels["kernel"]
    kernel.tier = "ladder"
    kernel.ladder.source = "def mine(x):\n    return x < 1"
    kernel.save(path := tmp_path / "a.svg")
    assert path.read_text("utf-8") == kernel.to_svg() == explorer.to_svg()
    assert written(kernel).items() >= {("def mine(x):", "0"), ("return x < 1", "24")}
    explorer.close()


def every_kind():
    explorer = pl.explore(f'--conv --attr-post-ops=relu mb1ic3ih5oc2kh3n"{HOSTILE[:9]}"')
    for name, words in {
        "window": "Convolution",
        "layout": "Memory view",
        "broadcast": "mask",
        "post-ops": "step by step",
        "dispatch": "simd",
        "kernel": "The loops",
    }.items():
        yield explorer.panels[name], words
    show_results(explorer.panels["throughput"], row(SMALL, 1e-3, engine=HOSTILE))
    yield explorer.panels["throughput"], "</script>"
    explorer.panels["what-if"].compare(explorer.value.replace(stag="nhwc"))
    yield explorer.panels["what-if"], "nhwc"
    yield pl.explore(MODEL), "ref:any"
    yield pl.explore(blocks()), "The model takes"
    yield pl.explore(panels="graph"), "SoftMax"


@pytest.mark.slow
def test_every_panel_saves_in_every_format(tmp_path):
    for panel, words in every_kind():
        for suffix in "html", "svg", "pdf", "png":
            panel.save(tmp_path / f"a.{suffix}")
        panel.save(tmp_path / "bare.svg", bare=True)
        assert words in "".join(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
        assert words in pdf_page(tmp_path / "a.pdf").get_textpage().get_text_range()
        assert Image.open(tmp_path / "a.png").width > 2000
        page = (tmp_path / "a.html").read_text("utf-8")
        assert (page.count("</script>"), "<img" in page) == (1, False)


@pytest.mark.slow
def test_an_edit_is_saved_as_text_and_never_run_and_its_trace_is_saved_too(tmp_path):
    explorer = pl.explore("--binary 4x8:4x8", panels="layout kernel")
    kernel, ran = explorer.panels["kernel"], tmp_path / "ran"
    kernel.tier = "ladder"
    kernel.ladder.trace()
    kernel.ladder.wait()
    kernel.ladder.source = f"open({str(ran)!r}, 'w')  # {HOSTILE}"
    explorer.save(path := tmp_path / "a.html", variants=["ba"])
    kernel.save(image := tmp_path / "a.pdf")
    page = path.read_text("utf-8")
    assert ("&lt;/script&gt;&lt;img" in page, "class Tape" in page) == (True, True)
    assert "most miss" in pdf_page(image).get_textpage().get_text_range()
    assert not ran.exists()
    explorer.close()
