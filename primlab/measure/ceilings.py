"""The most that this machine computes and moves in a second: the roofs of the roofline."""

from primlab import host
from primlab.measure.exclusive import exclusive
from primlab.measure.rows import Ceilings
from primlab.measure.timing import Schedule, eviction_bytes, host_timer, race


def measure_ceilings(threads: int) -> Ceilings:
    """Rates from the quickest sample, since a ceiling is what can be reached."""
    from primlab.kernels.cpu.ceilings import copy_launch, fma_launch

    beyond_caches = 2 * eviction_bytes()
    with exclusive():
        host.require_memory(2 * beyond_caches, "measuring the copy rate")
        caches = host.caches()
        sizes = beyond_caches, caches.l2 * threads // 4, caches.l2 * threads, caches.l3 // 8
        kernels = [fma_launch(threads), *(copy_launch(threads, size) for size in sizes)]
        timings = race([host_timer(launch) for launch, _ in kernels], Schedule(max_ms=60))
    pairs = zip(kernels, timings, strict=True)
    gflops, memory, *cached = (amount / timing.fastest / 1e9 for (_, amount), timing in pairs)
    return Ceilings(threads, gflops, max(cached), memory)
