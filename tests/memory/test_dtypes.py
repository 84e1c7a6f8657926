import numpy as np
import pytest

import primlab as pl
from primlab.memory.dtypes import DataType

NAN, INF = np.nan, np.inf


def converted(name, values):
    return DataType(name).convert(np.array(values, np.float32)).astype(np.float64)


@pytest.mark.parametrize(
    ("name", "values", "want"),
    [
        ("s8", [0.5, 1.5, 2.5, -2.5, 300, -300, INF], [0, 2, 2, -2, 127, -128, 127]),
        ("u8", [-1, 254.5, 255.5, NAN], [0, 254, 255, 0]),
        ("s32", [3e9, -3e9], [2147483520, -(2**31)]),
        ("s4", [7.5, -8.5, 2.5, 100], [7, -8, 2, 7]),
        ("u4", [-3, 15.5, 3.5], [0, 15, 4]),
        ("bf16", [1 + 2**-8, 1 + 3 * 2**-8], [1, 1 + 2**-6]),
        ("f16", [65519, 65520, 2**-25], [65504, INF, 0]),
        ("f8_e4m3", [448, 464, 500, 2**-9], [448, 448, NAN, 2**-9]),
        ("f8_e5m2", [57344, 61440], [57344, INF]),
        ("f4_e2m1", [0.25, 0.75, 2.5, 5, 100, -3.4], [0, 1, 2, 4, 6, -3]),
        ("f4_e3m0", [0.1, 0.2, 1.4, 1.6, 13, 100, -5], [0, 0.25, 1, 2, 16, 16, -4]),
        ("e8m0", [1, 1.99, 3, -4, 0.3, NAN], [1, 1, 2, 4, 0.25, NAN]),
    ],
)
def test_rounds_and_saturates(name, values, want):
    np.testing.assert_array_equal(converted(name, values), want)


def test_f8_rounds_twice_through_f16():
    just_above_a_tie = 1.0625 + 2**-12
    assert converted("f8_e4m3", [just_above_a_tie]) == 1  # rounded once, it would be 1.125


@pytest.mark.parametrize("name", ["s4", "u4", "f4_e2m1", "f4_e3m0"])
def test_every_nibble_is_its_own_value(name):
    codes = np.arange(16, dtype=np.uint8)
    dtype = DataType(name)
    np.testing.assert_array_equal(dtype.to_nibbles(dtype.from_nibbles(codes)), codes)


def test_there_are_fourteen_with_their_sizes():
    sizes = [pl.MemoryDesc((5,), dtype).size for dtype in DataType]
    assert sizes == [40, 20, 10, 10, 5, 5, 3, 3, 5, 20, 5, 5, 3, 3]


def test_numpy_types_stand_for_onednn_ones():
    assert [DataType.parse(name) for name in (np.float32, np.dtype("u1"), "BF16")] == [
        "f32",
        "u8",
        "bf16",
    ]
    holders = [DataType.holding(np.dtype(name)) for name in ("?", "i2", ">f4", "i8")]
    assert holders == ["u8", "s32", "f32", "f64"]


@pytest.mark.parametrize("name", ["f33", np.int64, None, 32])
def test_refuses_other_types(name):
    with pytest.raises(pl.InvalidArguments, match="unknown data type"):
        DataType.parse(name)
