"""All the attributes of a primitive, as one value."""

from dataclasses import dataclass

from primlab.attributes.modes import Dropout, FpMath
from primlab.attributes.post_ops import PostOp
from primlab.attributes.quantization import Quantization


@dataclass(frozen=True)
class Attributes:
    """Normalised attributes: masks are numbers, and scales and zero points have no values."""

    scales: tuple[Quantization, ...] = ()
    zero_points: tuple[Quantization, ...] = ()
    post_ops: tuple[PostOp, ...] = ()
    scratchpad: str = "library"
    fpmath: FpMath = FpMath()
    acc_mode: str = "strict"
    stochastic_rounding: bool = False
    deterministic: bool = False
    dropout: Dropout = Dropout()
