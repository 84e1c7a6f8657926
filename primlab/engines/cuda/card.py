"""What the planners need to know of a GPU. A made-up card is enough to compile for."""

from typing import NamedTuple

Capability = tuple[int, int]
AMPERE, ADA, HOPPER = (8, 0), (8, 9), (9, 0)
PORTABLE_CLUSTER = 8  # the blocks of a cluster that any card with clusters can run


class Card(NamedTuple):
    name: str
    capability: Capability
    multiprocessors: int
    shared_bytes: int  # the most that one block can have
    l2_bytes: int

    @property
    def multiplies_fp8(self) -> bool:
        return self.capability >= ADA

    @property
    def cluster_blocks(self) -> int:
        """The most in a cluster. More than the portable size needs a whole Hopper, not a slice."""
        if self.capability < HOPPER:
            return 1
        is_whole_hopper = self.capability == HOPPER and self.multiprocessors >= 114
        return 2 * PORTABLE_CLUSTER if is_whole_hopper else PORTABLE_CLUSTER


def architecture(capability: Capability) -> str:
    """The `a` adds the instructions that only Hopper has, such as wgmma."""
    major, minor = capability
    return f"sm_{major}{minor}{'a' * (capability == HOPPER)}"
