import math
import re
import subprocess
import sys
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlab as pl
from primlab.memory.tags import LETTERS
from primlab.views.layout.drawing import Tensor, layout_picture
from primlab.views.layout.tag_reading import spellings
from tests.views.drawn import SVG, cells, figure, lit, words


def draw(*args, **options):
    return layout_picture(Tensor(pl.MemoryDesc(*args, **options)))


def index_of(key):
    return tuple(map(int, key.split(",")))


@st.composite
def tags(draw, ndims):
    order = draw(st.permutations(LETTERS[:ndims]))
    block = st.tuples(st.sampled_from([1, 2, 3, 4, 16, 64]), st.sampled_from(order))
    blocks = draw(st.lists(block, max_size=3))
    outer = "".join(axis.upper() if any(axis == b for _, b in blocks) else axis for axis in order)
    return outer + "".join(f"{size}{axis}" for size, axis in blocks)


@st.composite
def descriptors(draw):
    dims = draw(st.lists(st.sampled_from([1, 2, 3, 5, 17, 300]), min_size=1, max_size=6))
    return pl.MemoryDesc(dims, draw(st.sampled_from(["f32", "f64", "s4"])), draw(tags(len(dims))))


@given(descriptors(), st.data())
def test_both_views_and_every_sum_agree_with_the_descriptor(md, data):
    pin = tuple(data.draw(st.integers(0, size - 1)) for size in md.padded_dims)
    picture = layout_picture(Tensor(md), pin=pin)
    logical, memory = (cells(figure(picture, name)) for name in ("Logical", "Memory"))
    assert pin in [index_of(key) for key, _, _ in logical]
    assert {key for key, _, _ in logical} <= {key for key, _, _ in memory}
    offsets = [md.offset(index_of(key)) for key, kind, _ in memory if kind != "gap"]
    assert offsets == sorted(set(offsets))
    base = int((re.findall(r"offset less (\d+)", words(picture)) or [0])[0])
    for key, kind, label in logical:
        index, note = index_of(key), picture.spots[key].note
        is_padding = any(i >= size for i, size in zip(index, md.dims, strict=True))
        assert (kind == "padding") == is_padding == ("padding" in note)
        assert is_padding or int(label) + base == md.offset(index)
        total = sum(int(a) * int(b) for a, b in re.findall(r"(\d+)·(\d+)", note))
        assert f"**{total}**" in note
        assert total == md.offset(index)


@given(descriptors(), st.data())
def test_any_two_layouts_show_the_same_elements_under_the_same_numbers(md, data):
    other = pl.MemoryDesc(md.dims, md.dtype, data.draw(tags(md.ndims)))
    picture = layout_picture(Tensor(md, "one"), Tensor(other, "two"))
    one, two = (
        {key: label for key, kind, label in cells(figure(picture, name)) if kind == "data"}
        for name in ("one", "two")
    )
    assert one == two != {}


@given(descriptors())
def test_every_alias_means_the_same_layout(md):
    assert md.tag in spellings(md, md.axes)
    assert all(pl.MemoryDesc(md.dims, md.dtype, tag) == md for tag in spellings(md, md.axes))


def test_a_padded_layout_is_counted_and_read_aloud():
    picture = draw((2, 17, 5, 4), "f32", "nChw8c")
    said = words(picture)
    for phrase in "c pads 17 to 24: 29% of 3.84 kB", "aBcd8b", "aBx8b", "3 blocks of 8 c":
        assert phrase in said
    assert "0·480 + 1·160 + 1·32 + 2·8 + 1·1 = **209**" in picture.spots["0,9,1,2"].note


def test_repeated_blocks_fill_one_square():
    picture = draw((32, 32, 3, 3), "s8", "OIhw4i16o4i")
    labels = [label for _, _, label in cells(figure(picture, "Logical"))]
    assert labels[:6] == ["0", "1", "2", "3", "64", "65"]
    assert sorted(map(int, labels)) == list(range(256))
    assert "4 runs of 4 i" in words(picture)


def test_channels_last_keeps_its_dims():
    assert "The dims stay in the order n, c, h, w" in words(draw((2, 3, 4, 5), "f32", "nhwc"))
    assert "only the strides differ" not in words(draw((4, 4), "f32", "BA2a2b"))


def test_a_reorder_sends_each_element_to_its_new_offset():
    src, dst = (Tensor(pl.MemoryDesc((1, 2, 1, 3), "f32", tag)) for tag in ("nchw", "nhwc"))
    moved = cells(figure(layout_picture(src, dst), "nhwc"))
    assert [label for _, _, label in moved] == ["0", "3", "1", "4", "2", "5"]


def test_gaps_and_half_bytes():
    picture = draw((2, 3), "s4", strides=(4, 1))
    kinds = [kind for _, kind, _ in cells(figure(picture, "Memory"))]
    assert kinds == ["data", "data", "data", "gap"] * 2
    assert "38% of 12 B is gaps" in words(draw((3, 5), "u4", strides=(8, 1)))
    assert "byte 2, high half" in picture.spots["1,1"].note


def test_a_submemory_adds_its_start():
    md = pl.MemoryDesc((4, 6), "f32", "ab").submemory((2, 2), (1, 3))
    assert "9 + 1·6 + 1·1 = **16**" in layout_picture(Tensor(md)).spots["1,1"].note


def test_indices_that_share_a_place_light_together():
    assert lit(draw((3, 2), "f32", strides=(0, 1)).markup("2,1")) == {"0,1", "1,1", "2,1"}


@pytest.mark.parametrize("dims", [(32, 256, 56, 56), (2**20, 2**20, 2**10), (3,) * 12, (10**15,)])
def test_a_large_tensor_is_a_window_and_is_never_allocated(dims):
    tracemalloc.start()
    picture = draw(dims, "f32", "axb")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6 < math.prod(dims) * 8
    assert "Drawn in part" in words(picture)
    assert len(picture.spots) < 1000


def test_the_window_opens_on_the_padding():
    logical = cells(figure(draw((1, 250, 56, 56), "f32", "nChw16c"), "Logical"))
    assert {kind for _, kind, _ in logical} == {"data", "padding"}


@pytest.mark.parametrize(
    ("md", "reason"),
    [
        (pl.MemoryDesc((2, 3), "f32", "any"), "leaves the layout"),
        (pl.MemoryDesc((2, 0)), "no elements"),
        (pl.MemoryDesc(()), "absent"),
        (pl.create("--reorder --runtime-dim-mask=1 2x3").src_md(), "given at execution"),
    ],
)
def test_a_descriptor_with_no_cells_says_why(md, reason):
    assert reason in md._repr_html_()


@pytest.mark.parametrize(
    ("encoding", "linked"),
    [("csr", {"pointers 1"}), ("coo", set()), ("packed", {"pointers 1", "bitmap 0"})],
)
def test_a_sparse_entry_lights_its_place_in_each_buffer(encoding, linked):
    md = pl.MemoryDesc((2, 3), "f32", encoding=encoding)
    memory = pl.Memory.from_numpy(np.array([[0, 5, 0], [7, 0, 9]]), md)
    picture = layout_picture(Tensor(memory.md, memory=memory))
    assert lit(picture.markup("1,2")) == {"1,2", *linked}
    buffers = cells(figure(picture, "Buffers"))
    expected = [f"{x:g}" for part in memory.parts for x in part.to_numpy()]
    assert [label for _, _, label in buffers] == expected


def test_a_sparse_descriptor_admits_that_its_entries_are_made_up():
    assert "made up" in words(draw((10**5, 10**4), "f32", encoding="csr", nnz=10**6))


def test_a_memory_shows_its_values_in_address_order():
    md = pl.MemoryDesc((2, 3), "f32", "ba")
    memory = pl.Memory.from_numpy(np.arange(10, 16).reshape(2, 3), md)
    stored = cells(figure(layout_picture(Tensor(md, memory=memory)), "Memory"))
    assert [label for _, _, label in stored] == ["10", "13", "11", "14", "12", "15"]


def test_the_svg_stands_alone_and_shows_the_pin():
    document = draw((2, 17, 5, 4), "f32", "nChw8c").to_svg("0,17,0,0")
    root = ElementTree.fromstring(document)
    assert "var(" not in document
    assert lit(document) == {"0,17,0,0"}
    assert any("is padding" in text.text for text in root.iter(f"{SVG}text"))


def test_drawing_loads_no_slow_library():
    code = (
        "import sys, primlab as pl; pl.MemoryDesc((2, 3))._repr_html_();"
        "slow = {'numba', 'matplotlib', 'pandas'};"
        "print(sorted((slow | {'ipywidgets'}) & set(sys.modules))); pl.explore();"
        "print(sorted(slow & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["[]", "[]"]
