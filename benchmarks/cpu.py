"""The CPU speed list beside oneDNN and NumPy: python benchmarks/cpu.py [GROUP...] [--match TEXT]

Each ratio is the other's median time over ours, with the same tags and threads, every result
checked, and the contenders taking turns. Attention also races torch's scaled_dot_product_attention,
and a matmul with grouped scales races primlab's own f32 matmul of its shapes and tags.
PRIMLAB_ISA=avx2 or portable times those code paths.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import figures
import selection

import primlab as pl
from primlab import host
from primlab.measure.ceilings import measure_ceilings
from primlab.measure.rows import Ceilings, Machine, Row
from primlab.ops.problem import Problem

LIST = Path(__file__).with_name("cpu.batch")
OPTIMISED = "onednn without its ref"  # one problem on reference code would swamp a group's mean
FASTER = "the faster of them"
CEILING = "the ceiling"
OWN_F32 = "our f32"


def share_of_ceiling(row: Row, ceilings: Ceilings, has_products: bool) -> float:
    """The time that the lower roof allows, over ours. Only products are held to the FMA roof."""
    fits_in_cache = row.bytes <= host.caches().l3
    copy_rate = ceilings.cache_gbps if fits_in_cache else ceilings.memory_gbps
    return max((row.gbps or 0) / copy_rate, has_products * (row.gflops or 0) / ceilings.gflops)


def in_f32(problem: Problem) -> list[Problem]:
    """The matmul that one with weight-only quantization replaces, if it is such a one."""
    if isinstance(problem, pl.Matmul) and problem.describe().varies_along_k("scales.wei"):
        return [problem.replace(dt="f32", scales="", zero_points="", fpmath="strict")]
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    selection.add_arguments(parser, LIST)
    parser.add_argument("--engines", default="onednn,numpy", help="the others, or '' for none")
    parser.add_argument("--max-ms", type=float, default=200, help="for each contender")
    options = parser.parse_args()
    problems, others = selection.chosen_problems(options), options.engines.replace(",", " ").split()
    ceilings, _ = measure_ceilings(host.default_threads())
    print(f"{Machine.here()}\n{ceilings}\n")

    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for problem in problems:
        rivals = dict.fromkeys(others + ["torch"] * isinstance(problem, pl.Attention))
        ours, *rows = pl.bench([problem, *in_f32(problem)], ["cpu", *rivals], max_ms=options.max_ms)
        rows, plain = rows[: len(rivals)], rows[len(rivals) :]
        if not ours.timing:
            raise SystemExit(f"{problem}: {ours.status}: {ours.note}")
        group, cells = groups[problem.name], []
        has_products = problem.describe().is_contraction or isinstance(problem, pl.Attention)
        group[CEILING].append(share_of_ceiling(ours, ceilings, has_products))
        for row in rows:
            if row.timing:
                group[row.engine].append(row.timing.median / ours.timing.median)
            if row.timing and row.engine == "onednn" and not row.impl.startswith("ref"):
                group[OPTIMISED].append(group[row.engine][-1])
            ratio = f"{group[row.engine][-1]:.2f}" if row.timing else row.status
            cells.append(f"{row.engine} {ratio:>8}")
        if plain:
            group[OWN_F32].append(plain[0].timing.median / ours.timing.median)
            cells.append(f"{OWN_F32} {group[OWN_F32][-1]:.2f}")
        if times := [row.timing.median for row in rows if row.timing]:
            group[FASTER].append(min(times) / ours.timing.median)
        busy = " (busy machine)" * ours.busy
        print(f"{ours.timing.median * 1e3:9.3f} ms ", *cells, "", f"{problem}{busy}", flush=True)

    summary = [
        figures.figure(name, against, ratios)
        for name, group in groups.items()
        for against, ratios in group.items()
    ]
    print("\n" + figures.table(summary))
    if options.save:
        figures.save(options.save, summary)


if __name__ == "__main__":
    main()
