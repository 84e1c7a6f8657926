"""Makes the plot and tables of docs/performance.md from docs/figures: `python -m docs.speed`."""

import re
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.figures import read

DOCS = Path(__file__).parent
PAGE = DOCS / "performance.md"
Row = dict[str, str]

# The groups of benchmarks/cpu.batch and gpu.batch, in words.
CPU = {
    "dense": "matmul",
    "packed": "matmul, `any` weights",
    "skinny": "matmul, few rows or columns",
    "binary": "binary and eltwise",
    "reorder": "reorder",
    "cliff": "oneDNN's known slow cases",
    "softmax": "softmax",
    "norm": "layer, batch and group norm",
    "reduce": "sums along axes",
    "copy": "concat and resampling",
    "conv": "convolution in `nhwc`",
    "nchw": "convolution in `nchw`",
    "blocked": "convolution in `nChw8c`",
    "auto": "3x3 convolution, `--alg=auto`",
    "depthwise": "depthwise convolution",
    "backward": "convolution's gradients",
    "ip": "inner product",
    "pool": "pooling",
    "cpu-attention": "attention",
    "cpu-int4": "4-bit weights, 1 or 4 rows",
    "int4-plain": "4-bit weights in plain tags, 1 row",
    "int4-zero-points": "4-bit weights with zero points, 1 row",
    "int4-rows": "4-bit weights, 16 or 256 rows",
}
GPU = CPU | {
    "dense": "matmul in bf16 and f16",
    "fused": "matmul with post-ops",
    "types": "matmul in int8, fp8, tf32 and f32",
    "stream": "binary and reorder",
    "stream-int8": "reorder of int8",
    "rows": "norms and sums",
    "conv": "convolution",
    "conv_fused": "convolution with post-ops",
    "decode": "attention, one query",
    "int4": "4-bit weights, up to 16 rows",
    "int4-prefill": "4-bit weights, 512 rows",
    "fp8": "fp8 weights, up to 16 rows",
    "fp8-relaxed": "fp8 matmul with relaxed sums",
}
LISTS = {"cpu": CPU, "portable": CPU, "gpu": GPU}
RIVALS = {
    "onednn without its ref": "oneDNN",
    "torch": "torch",
    "torch:cuda": "torch",
    "torch:cuda:flash": "torch's flash",
    "torch:cuda:cudnn": "cuDNN",
    "our f32": "primlab's f32",
    "our bf16": "primlab's bf16",
}


def rows_of(name: str) -> list[Row]:
    """The figures that the page shows, in words, each with its group's mean against NumPy."""
    figures = read(DOCS / "figures" / f"{name}.csv")
    numpy = {row["group"]: row["mean"] for row in figures if row["against"] == "numpy"}
    rows = []
    for row in figures:
        group = row["group"]
        rivals = {"onednn": "oneDNN"} if group == "cliff" else RIVALS  # its point is the ref code
        if rival := rivals.get(row["against"]):
            what = LISTS[name].get(group, group)
            rows.append(row | {"what": what, "against": rival, "numpy": numpy.get(group, "")})
    return rows


def table(name: str) -> str:
    rows = rows_of(name)
    titles = {"what": "problems", "against": "against", "problems": "how many"}
    titles |= {"mean": "mean ratio", "worst": "worst ratio"}
    titles |= {"numpy": "mean ratio to NumPy", "rate": "primlab's rate"}
    keys = [key for key in titles if any(row[key] for row in rows)]
    lines = [titles, dict.fromkeys(keys, "---"), *rows]
    return "".join(f"| {' | '.join(line[key] for key in keys)} |\n" for line in lines)


def with_tables(page: str) -> str:
    """Each table follows a comment that names its file."""
    marked = r"(<!-- figures/(\w+)\.csv -->\n\n)(?:\|.*\n)*"
    return re.sub(marked, lambda found: found[1] + table(found[2]), page)


def draw(axes: Axes, title: str, rows: list[Row], usual: str) -> None:
    for place, row in enumerate(rows):
        mean, worst = float(row["mean"]), float(row["worst"])
        axes.plot([worst, mean], [place, place], color="#2b83d6", marker="|", markersize=7)
        axes.plot(mean, place, "o", color="#2b83d6")
        label = axes.annotate(f"{mean:.1f}", (mean, place), (7, -3), textcoords="offset points")
        label.set_bbox({"color": "white", "pad": 0})
    labels = [
        row["what"] + f" (against {row['against']})" * (row["against"] != usual) for row in rows
    ]
    axes.set_yticks(range(len(rows)), [label.replace("`", "") for label in labels])
    axes.set(xscale="log", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xticks(ticks := [0.5, 1, 2, 4], [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.margins(x=0.12)
    axes.axvline(1, color="grey", linewidth=1, zorder=0)
    axes.grid(axis="y", color="#eeeeee")
    axes.set_title(f"{title}, against {usual}", loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8")
    cpu, gpu = [row for row in rows_of("cpu") if row["group"] != "cliff"], rows_of("gpu")
    figure = Figure((8.5, 1.4 + 0.21 * (len(cpu) + len(gpu))), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[len(cpu), len(gpu)])
    draw(above, "Two AVX2 cores", cpu, "oneDNN")
    draw(below, "An H100", gpu, "torch")
    above.tick_params(labelbottom=True)
    figure.supxlabel(
        "How many times as fast primlab is. A dot is the mean; its line ends at the worst case.",
        fontsize="medium",
    )
    figure.savefig(DOCS / "pictures" / "speed.png", dpi=90)


if __name__ == "__main__":
    main()
