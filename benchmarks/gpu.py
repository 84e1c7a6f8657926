"""The GPU speed list beside eager torch: python benchmarks/gpu.py [GROUP...] [--match TEXT]

Each ratio is torch's median time over ours, by the card's clock, on the same buffers, with every
result checked and the two taking turns. Kernels are compiled afresh, several processes at a time.
Attention races two backends of torch's scaled_dot_product_attention. Narrow weights are timed
against our own kernel for the same matmul in bf16.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
import timeit
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import figures
import selection

import primlab as pl
from primlab import host
from primlab.engines.cuda import clock, compiler, driver
from primlab.engines.cuda.calls import Call
from primlab.engines.cuda.loading import Prepared
from primlab.measure.ceilings import measure_card_ceilings
from primlab.measure.rows import Machine, Row
from primlab.ops.problem import Problem

LIST = Path(__file__).with_name("gpu.batch")
TINY = ("--binary 8:8", "--matmul --dt=bf16 16x64:64x16")
MEMORY_BOUND = ("depthwise", "decode", "int4", "fp8")
AGAINST_BF16 = ("int4", "int4-prefill", "fp8")
ATTENTION_RIVALS = ("torch:cuda:flash", "torch:cuda:cudnn")


def compile_seconds(line: str, engine: str, place: int) -> float:
    """In a worker: compile one kernel of a problem into the disk cache."""
    kernel = pl.create(line, *engine.split(":", 1))._plan.kernels[place]
    nothing = Call.of(
        clock.emit_delay, None, (0,), capability=kernel.capability, threads=1, blocks=1
    )
    compiler.assemble(nothing.kernel)  # loads the compiler
    start = time.perf_counter()
    compiler.cubin(kernel)
    return time.perf_counter() - start


def compile_all(problems: list, engine: str) -> None:
    tasks = {}
    for problem in problems:
        try:
            kernels = pl.create(problem, *engine.split(":", 1))._plan.kernels
        except pl.Unimplemented:
            continue  # its row will say why
        tasks |= {kernel: (problem.repro(), engine, place) for place, kernel in enumerate(kernels)}
    workers = max(1, min(len(tasks), host.default_threads() // 2))
    times = defaultdict(list)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        futures = {kernel: pool.submit(compile_seconds, *task) for kernel, task in tasks.items()}
        for kernel, future in futures.items():
            times[kernel.name].append(future.result())
    for name, own in times.items():
        print(f"{name}: {len(own)} kernels compile in {min(own):.2f} to {max(own):.2f} s each")


def launch_cost(line: str) -> str:
    job = pl.prepare(line, engine="cuda")
    addresses = {name: memory.address for name, memory in job.memories.items()}
    prepared, stream = Prepared(job.pd._plan.calls, addresses), driver.DEFAULT_STREAM
    whole = statistics.median(timeit.repeat(job, number=100, repeat=9)) / 100
    with driver.context():
        runs = timeit.repeat(lambda: prepared.enqueue(stream), job, number=100, repeat=9)
    launch = statistics.median(runs) / 100
    return f"a launch takes {launch * 1e6:.1f} us, and {whole * 1e6:.1f} us with the wait  {line}"


def microseconds(row: Row) -> str:
    return f"{row.timing.median * 1e6:9.1f}" if row.timing else f"{row.status:>9}"


def rate_of(problem: Problem, ours: Row, copy_gbps: float) -> tuple[float, str]:
    """A number and its unit."""
    has_products = problem.describe().is_contraction or isinstance(problem, pl.Attention)
    if has_products and problem.name not in MEMORY_BOUND:
        return ours.gflops / 1e3, " TFLOP/s"
    return 100 * ours.gbps / copy_gbps, "% of a copy"


def span(rates: list[tuple[float, str]]) -> str:
    low, high = (f"{number:.0f}" for number, _ in (min(rates), max(rates)))
    return f"{low} to " * (low != high) + high + rates[0][1]


def timed(problem: Problem, options: argparse.Namespace) -> tuple[Row, dict[str, Row]]:
    """Our row, and each rival's by name."""
    effort = {"cache": options.cache, "max_ms": options.max_ms}
    if problem.name in AGAINST_BF16:
        plain = problem.replace(dt="bf16", scales="", fpmath="strict")
        ours, rival = pl.bench([problem, plain], options.engine, **effort)
        return ours, {"our bf16": rival}
    rivals = ATTENTION_RIVALS if isinstance(problem, pl.Attention) else ("torch:cuda",)
    ours, *others = pl.bench(problem, [options.engine, *rivals], **effort)
    return ours, dict(zip(rivals, others, strict=True))


def race(problems: list, options: argparse.Namespace, copy_gbps: float) -> None:
    ratios, rates, failures = defaultdict(list), defaultdict(list), 0
    print("\n  ours, us rival, us  ratio")
    for problem in problems:
        ours, rivals = timed(problem, options)
        for against, rival in rivals.items():
            group, ratio, rate = (problem.name, against), "", ""
            if ours.timing:
                rates[group].append(rate_of(problem, ours, copy_gbps))
                rate = span(rates[group][-1:])
            if ours.timing and rival.timing:
                ratios[group].append(rival.timing.median / ours.timing.median)
                ratio = f"{ratios[group][-1]:.2f}"
            cells = f"{ratio:>6} {rate:>15}  {ours.impl:13} {problem}, against {against}"
            print(microseconds(ours), microseconds(rival), cells, flush=True)
        for row in ours, *rivals.values():
            if not row.timing:
                failures += 1
                print(f"    {row.engine}: {row.note}")

    summary = [figures.figure(*group, own, span(rates[group])) for group, own in ratios.items()]
    print("\n" + figures.table(summary))
    if options.save:
        figures.save(options.save, summary)
    if failures:
        raise SystemExit(f"{failures} contenders were not timed, and are left out of the table")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    selection.add_arguments(parser, LIST)
    parser.add_argument("--engine", default="cuda", help="ours, such as cuda:mma")
    parser.add_argument("--cache", default="warm", choices=("warm", "cold"))
    parser.add_argument("--max-ms", type=float, default=100, help="for each contender")
    options = parser.parse_args()
    problems = selection.chosen_problems(options)
    if reason := driver.why_unavailable():
        raise SystemExit(reason)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PRIMLAB_CACHE_DIR"] = cache
        print(f"{Machine.here()}; {compiler.toolkit()}")
        compile_all(problems, options.engine)
        ceilings = measure_card_ceilings()
        print(
            f"{ceilings.card}: a copy moves {ceilings.memory_gbps:.0f} GB/s; f32 peaks at "
            f"{ceilings.gflops / 1e3:.1f} TFLOP/s, and bf16 at {ceilings.tensor_gflops / 1e3:.0f}"
        )
        if not (options.groups or options.match):
            print(*map(launch_cost, TINY), sep="\n")
        race(problems, options, ceilings.memory_gbps)


if __name__ == "__main__":
    main()
