"""Why a user's kernel fails the check, where the cause is how it treats its output."""

import zlib

import numpy as np

from primlab.check.execution import check
from primlab.measure.contender import Runner


def misuse(runner: Runner) -> str:
    """Check it once. Gives nothing if it is right, or wrong in some other way."""
    descriptor, memories = runner.descriptor, runner.memories
    if check(runner).passed:
        return ""
    output = descriptor.output
    if output.is_input or descriptor.overwritten:
        return ""

    def outcome(start: int) -> int:
        memories[output.name].fill(np.broadcast_to(start, output.md.dims))
        runner()
        return zlib.crc32(memories[output.name].buffer.data)

    # The third run tells this fault from a race between threads.
    if (first := outcome(0)) != outcome(1) and first == outcome(0):
        return (
            f"it leaves or adds to what {output.name} held before, which may be anything: "
            f"set every element of {output.name}, and return nothing"
        )
    return ""
