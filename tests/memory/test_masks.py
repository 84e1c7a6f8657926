import pytest

from primlab import MemoryDesc
from primlab.memory import masks


@pytest.mark.parametrize(
    ("mask", "ndims", "channels_last", "bits"),
    [
        ("per_oc", 4, False, 0b0010),
        ("per_oc", 4, True, 0b1000),
        ("per_ocic", 3, True, 0b110),
        ("per_dim_01", 1, False, 0b1),
        ("per_tensor", 3, False, 0b111),
        (255, 2, False, 0b11),
    ],
)
def test_a_policy_becomes_bits(mask, ndims, channels_last, bits):
    assert masks.mask_value(mask, ndims, channels_last=channels_last) == bits


@pytest.mark.parametrize(
    ("operand", "tag", "name"),
    [
        ((1, 1, 1, 1), "abx", "scalar"),
        ((2, 3, 4, 5), "abx", "no_broadcast"),
        ((1, 3, 1, 1), "abx", "per_oc_spatial"),
        ((1, 3, 1, 1), "axb", "per_oc"),
        ((1, 3, 1, 1), "aBx8b", "per_oc"),
        ((1, 3), "ab", "per_oc"),
        ((1, 3), "ba", "per_oc"),
        ((2, 1, 1, 5), "abx", "per_mb_w"),
        ((1, 1, 1, 5), "abx", "per_w"),
        ((2, 1, 4, 5), "aBx8b", "per_mb_spatial"),
        ((2, 1, 1, 1), "abx", "per_mb"),
        ((1, 3, 4, 5), "abx", "batch"),
        ((2, 3, 1, 1), "abx", "spatial"),
        ((1, 3, 4, 1), "abx", "per_oc_d"),
        ((1, 1, 4, 5), "abx", "shared_axes"),
        # oneDNN has these three for plain layouts only, and per_oc_d for four dims only.
        ((2, 1, 1, 1), "aBx8b", "shared_axes"),
        ((1, 3, 4, 5), "aBx8b", "shared_axes"),
        ((2, 3, 1, 1), "aBx8b", "shared_axes"),
        ((1, 3, 4, 1, 1), "abx", "shared_axes"),
    ],
)
def test_names_a_broadcast_as_onednn_does(operand, tag, name):
    dst = MemoryDesc((2, 3, 4, 5, 6)[: len(operand)], "f32", tag)
    assert masks.strategy(operand, dst) == name
