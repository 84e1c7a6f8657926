import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlab as pl
from primlab import MemoryDesc


@st.composite
def tagged(draw):
    """Dims, an order of them, and inner blocks as (size, dim)."""
    dims = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    order = draw(st.permutations(range(len(dims))))
    block = st.tuples(st.integers(2, 3), st.integers(0, len(dims) - 1))
    return tuple(dims), order, draw(st.lists(block, max_size=3))


def describe(dims, order, blocks):
    blocked = {dim for _, dim in blocks}
    outer = "".join(("ABCD" if d in blocked else "abcd")[d] for d in order)
    return MemoryDesc(dims, "f32", outer + "".join(f"{size}{'abcd'[d]}" for size, d in blocks))


@given(tagged())
def test_offsets_are_those_of_a_padded_split_and_transposed_array(layout):
    dims, order, blocks = layout
    md = describe(*layout)
    products = [math.prod(size for size, dim in blocks if dim == d) for d in range(len(dims))]
    counts = [-(-size // product) for size, product in zip(dims, products, strict=True)]
    axes = [(counts[d], d) for d in order] + blocks
    in_memory = np.arange(math.prod(size for size, _ in axes)).reshape([size for size, _ in axes])
    by_dim = sorted(range(len(axes)), key=lambda axis: axes[axis][1])
    want = in_memory.transpose(by_dim).reshape(np.multiply(counts, products))
    assert (md.padded_dims, md.size) == (want.shape, 4 * want.size)
    for index in list(np.ndindex(want.shape))[:: want.size // 40 + 1]:
        assert md.offset(index) == want[index]
        assert md.index(md.offset(index)) == index


@given(tagged(), st.data())
def test_index_inverts_offset_after_a_permutation_and_a_cut(layout, data):
    md = describe(*layout)
    permutation = data.draw(st.permutations(range(md.ndims)))
    moved = md.permute_axes(permutation)
    index = [data.draw(st.integers(0, size - 1)) for size in md.dims]
    moved_index = tuple(index[permutation.index(d)] for d in range(md.ndims))
    assert moved.offset(moved_index) == md.offset(index)
    start = [0 if d in moved.inner_idxs else i for d, i in enumerate(moved_index)]
    box = moved.submemory(np.subtract(moved.dims, start), start)
    assert box.index(md.offset(index)) == tuple(np.subtract(moved_index, start))


def test_strides_leave_gaps():
    md = MemoryDesc((2, 3), "f32", strides=(10, 2))
    assert (md.offset((1, 2)), md.index(14), md.size, md.is_dense) == (14, (1, 2), 80, False)
    with pytest.raises(pl.InvalidArguments, match="gap"):
        md.index(7)


def test_offsets_pass_32_bits():
    md = MemoryDesc((70_000, 70_001), "u8", "aB16b")
    assert md.offset((69_999, 70_000)) == 69_999 * 70_016 + 70_000 > 2**32
    assert md.index(69_999 * 70_016 + 70_000) == (69_999, 70_000)


def test_spellings_of_one_layout_are_equal():
    assert MemoryDesc((2, 3, 4, 5), "f32", "nhwc") == MemoryDesc((2, 3, 4, 5), "f32", "axb")
    assert len({MemoryDesc((2, 1, 4), "f32", tag) for tag in ("abc", "acb", "bac")}) == 1
    assert MemoryDesc((2, 3), "f32", "ab") != MemoryDesc((2, 3), "f32", "ba")


def test_reshape_keeps_the_bytes_or_refuses():
    md = MemoryDesc((2, 17, 5, 4), "f32", "nChw8c")
    assert md.reshape((2, 17, 20)).offset((1, 9, 6)) == md.offset((1, 9, 1, 2))
    with pytest.raises(pl.InvalidArguments, match="blocked"):
        md.reshape((34, 20))
    with pytest.raises(pl.InvalidArguments, match="do not follow each other"):
        MemoryDesc((2, 3), "f32", "ba").reshape((6,))


def test_answers_by_onednn_name():
    md = MemoryDesc((2, 17, 5), "bf16", "aBc8b").submemory((1, 9, 5), (1, 8, 0))
    want = {
        "ndims_s32": 3,
        "dims": (1, 9, 5),
        "padded_dims": (1, 16, 5),
        "padded_offsets": (0, 0, 0),
        "strides": (120, 40, 8),
        "inner_nblks_s32": 1,
        "inner_blks": (8,),
        "inner_idxs": (1,),
        "submemory_offset_s64": 160,
        "format_kind": "blocked",
        "data_type": "bf16",
        "num_handles_s32": 1,
    }
    assert {name: md.query(name) for name in want} == want
    assert md.query("dnnl_query_ndims_s32") == 3


def test_answers_about_sparse_buffers():
    csr = MemoryDesc((4, 6), "f16", encoding="csr", nnz=5)
    answers = [csr.query(name) for name in ("format_kind", "sparse_encoding", "nnz_s64")]
    assert answers == ["sparse", "csr", 5]
    assert [csr.query("data_type", index) for index in range(3)] == ["f16", "s32", "s32"]
    assert (csr.num_buffers, MemoryDesc((2, 3, 4), encoding="coo", nnz=1).num_buffers) == (3, 4)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: MemoryDesc((1,) * 13), "at most 12"),
        (lambda: MemoryDesc((2, -1)), "negative"),
        (lambda: MemoryDesc((2.5, 3)), "integers"),
        (lambda: MemoryDesc((2**40, 2**40)), r"2\*\*60"),
        (lambda: MemoryDesc((2, 3), strides=(2, 1)), "overlap"),
        (lambda: MemoryDesc((2, 3), strides=(1,)), "one a dim"),
        (lambda: MemoryDesc((2, 3), "f32", "ab", strides=(3, 1)), "not several"),
        (lambda: MemoryDesc((2, 3, 4), encoding="csr"), "use coo"),
        (lambda: MemoryDesc((2, 3), encoding="coo", nnz=7), "from 0 to 6"),
        (lambda: MemoryDesc((2, 3)).offset((2, 0)), "outside"),
        (lambda: MemoryDesc((2, 3), "f32", "any").offset((0, 0)), "give a tag"),
        (lambda: MemoryDesc((2, 3)).permute_axes((0, 0)), "not a permutation"),
        (lambda: MemoryDesc((2, 3)).submemory((2, 2), (0, 2)), "do not fit"),
        (lambda: MemoryDesc((2, 16), "f32", "aB8b").submemory((2, 8), (0, 4)), "multiples of 8"),
        (lambda: MemoryDesc((2, 3)).query("strieds"), "did you mean strides"),
    ],
)
def test_refuses_with_the_rule(make, reason):
    with pytest.raises(pl.InvalidArguments, match=reason):
        make()
