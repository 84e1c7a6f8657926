import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import primlab as pl
from primlab import Memory, MemoryDesc
from primlab.memory.dtypes import DataType


@pytest.mark.parametrize("tag", ["abx", "xba", "ABx2b3a2b"])
@pytest.mark.parametrize("dtype", DataType)
def test_every_type_and_layout_gives_the_values_back(dtype, tag):
    array = 2.0 ** np.random.default_rng(0).integers(3, size=(2, 3, 5))
    memory = Memory.from_numpy(array, MemoryDesc(array.shape, dtype, tag))
    np.testing.assert_array_equal(memory.to_numpy().astype(np.float64), array)


def test_a_new_memory_is_aligned_and_zero():
    memory = Memory(MemoryDesc((3, 5), "f32", "aB4b"))
    assert (memory.address % 64, memory.buffer.size, memory.buffer.any()) == (0, 96, False)
    assert memory.engine == "cpu"


def test_nibbles_are_packed_low_first():
    assert Memory.from_numpy([1, -2, 3], MemoryDesc((3,), "s4")).buffer.tolist() == [0xE1, 0x03]


def test_shares_an_array_that_already_lies_right():
    array = np.zeros((4, 6), np.float32)
    assert np.shares_memory(Memory.from_numpy(array.T).to_numpy(), array)
    assert Memory.from_numpy(array[:, ::2]).md.strides == (6, 2)
    assert not np.shares_memory(Memory.from_numpy(array[::-1]).to_numpy(), array)


def test_numpy_gets_no_copy_when_it_forbids_one():
    plain, blocked = (Memory(MemoryDesc((2, 3), "f32", tag)) for tag in ("ba", "aB2b"))
    np.asarray(plain, copy=False)[1, 0] = 7
    assert plain.to_numpy()[1, 0] == 7
    for memory, dtype in (blocked, None), (plain, np.float64):
        with pytest.raises(ValueError, match="copy"):
            np.asarray(memory, dtype, copy=False)
        assert np.asarray(memory, dtype).shape == (2, 3)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_one_set_of_bytes_of_its_own(copied):
    memory = Memory.from_numpy([1, 2], MemoryDesc((2,), "u8"))
    twin = copied(memory)
    twin.fill([7, 8])
    assert (twin.buffer.tolist(), memory.buffer.tolist()) == ([7, 8], [1, 2])


def test_fill_takes_a_view_of_the_memory_itself():
    array = np.arange(2**20, dtype=np.int32).reshape(1024, 1024)  # two windows
    memory = Memory.from_numpy(array.copy())
    memory.fill(memory.to_numpy().T)
    np.testing.assert_array_equal(memory.to_numpy(), array.T)


def test_a_submemory_writes_into_its_parent():
    parent = Memory(MemoryDesc((3, 4), "u8", "ba"))
    Memory(parent.md.submemory((2, 1), (1, 2)), parent.buffer).fill([[7], [8]])
    assert parent.to_numpy().tolist() == [[0, 0, 0, 0], [0, 0, 7, 0], [0, 0, 8, 0]]


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 4)])
@pytest.mark.parametrize("encoding", ["coo", "packed"])
def test_sparse_encodings_give_the_values_back(encoding, shape):
    array = np.random.default_rng(0).integers(3, size=shape)
    memory = Memory.from_numpy(array, MemoryDesc(shape, encoding=encoding))
    assert memory.md.nnz == np.count_nonzero(array)
    np.testing.assert_array_equal(memory.to_numpy(), array)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dok"])
def test_csr_buffers_from_any_scipy_form(form):
    entries = scipy.sparse.coo_array(([1, 2, 3, 4], ([2, 0, 2, 2], [0, 1, 2, 0])), shape=(3, 3))
    memory = Memory.from_numpy(entries.asformat(form), MemoryDesc((3, 3), encoding="csr"))
    buffers = [part.to_numpy().tolist() for part in memory.parts]
    assert buffers == [[2, 5, 3], [1, 0, 2], [0, 1, 1, 3]]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Memory(MemoryDesc((10**7, 10**7))), "400 TB"),
        (lambda: Memory(MemoryDesc((2, 2), "f32", "any")), "give a tag"),
        (lambda: Memory(np.zeros(3)), "from_numpy"),
        (lambda: Memory(MemoryDesc((2, 2)), np.zeros(15, np.uint8)), "needs 16 bytes"),
        (lambda: Memory(MemoryDesc((2, 2))).fill(np.zeros((2, 3))), "is 2x3"),
        (lambda: Memory.from_numpy(np.frombuffer(bytes(8))).fill([1]), "read-only"),
        (lambda: Memory.from_numpy(np.zeros(2), "a"), "MemoryDesc"),
        (lambda: Memory.from_numpy(np.ma.array([1, 2], mask=[0, 1])), "masked"),
    ],
)
def test_refuses_with_the_rule(make, reason):
    with pytest.raises(pl.InvalidArguments, match=reason):
        make()
