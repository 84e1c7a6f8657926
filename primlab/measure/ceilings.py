"""The most that this machine computes and moves in a second: the roofs of the roofline."""

from dataclasses import replace

from primlab import host
from primlab.measure.exclusive import exclusive
from primlab.measure.load import Watch
from primlab.measure.results import Results
from primlab.measure.rows import CardCeilings, Ceilings, most_threads
from primlab.measure.timing import Effort, eviction_bytes, host_timer, race
from primlab.runtime.engines import CUDA


def measure_ceilings(threads: int) -> tuple[Ceilings, bool]:
    """The CPU's ceilings, and whether the machine was busy.

    Each rate comes from the quickest sample, since a ceiling is the most that can be reached.
    """
    from primlab.engines.cpu.ceilings import copy_launch, fma_launch

    beyond_caches = 2 * eviction_bytes()
    with exclusive():
        host.require_memory(2 * beyond_caches, "measuring the copy rate")
        caches = host.caches()
        sizes = beyond_caches, caches.l2 * threads // 4, caches.l2 * threads, caches.l3 // 8
        kernels = [fma_launch(threads), *(copy_launch(threads, size) for size in sizes)]
        watch = Watch()
        timings = race([host_timer(launch) for launch, _ in kernels], Effort(max_ms=60))
        was_busy = watch.load().disturbs(threads)
    pairs = zip(kernels, timings, strict=True)
    gflops, memory, *cached = (amount / timing.fastest / 1e9 for (_, amount), timing in pairs)
    return Ceilings(threads, gflops, max(cached), memory), was_busy


def measure_card_ceilings() -> CardCeilings:
    with exclusive():
        works = CUDA.peak_work()
        timings = race([timer for timer, _ in works], Effort(max_ms=60).on_card())
    pairs = zip(works, timings, strict=True)
    memory, gflops, *tensor = (amount / timing.fastest / 1e9 for (_, amount), timing in pairs)
    return CardCeilings(CUDA.card_name, gflops, memory, *tensor)


def with_ceilings(results: Results) -> Results:
    """Measure the roofs that it lacks: the CPU's, the GPU's or both, by where its rows ran.

    Those of a busy machine, or for fewer threads than its rows used, are measured anew.
    """
    on_host = [r for r in results if r.timing and not r.card and r.machine.cpu == host.cpu_name()]
    threads = most_threads(on_host)
    covered = 0 if results.busy_ceilings else max((r.threads for r in results.ceilings), default=0)
    if on_host and covered < threads:
        roof, was_busy = measure_ceilings(threads)
        results = replace(results, ceilings=(roof,), busy_ceilings=was_busy)
    cards = {row.card for row in results} - {"", *(roof.card for roof in results.card_ceilings)}
    if cards and not CUDA.why_unavailable() and CUDA.card_name in cards:
        results = replace(results, card_ceilings=(*results.card_ceilings, measure_card_ceilings()))
    return results
