"""How quick the explorer feels, in a real JupyterLab: `python -m benchmarks.explorer`."""

import statistics
import subprocess
import sys
import time

from tests.browser.lab import open_lab

PROBLEMS = {
    "toy": "--binary --stag=aBx8b:any 2x17x5x4:1x17x1x1",
    "32x256x56x56": "--binary --stag=aBx8b:any 32x256x56x56:1x256x1x1",
    "matmul 256x768:768x3072": "--matmul --wtag=ba --bia_dt=f32 256x768:768x3072",
}
CHANGES = 15
_IMPORT = "import time; t = time.perf_counter(); import primlab; print(time.perf_counter() - t)"
# From the event to the end of the frame that shows the new picture, on the browser's clock.
_TIME_CHANGE = """async (field, panel) => {
    const heading = () => document.querySelector(`${panel} .heading`).textContent;
    const before = heading();
    const start = performance.now();
    field.value = +field.value + 1;
    field.dispatchEvent(new Event("change", { bubbles: true }));
    await new Promise((resolve) => {
        const observer = new MutationObserver(() => {
            if (heading() === before) return;
            observer.disconnect();
            setTimeout(resolve);  // pictures change in an animation frame; this follows its paint
        });
        observer.observe(document.querySelector(panel), { childList: true, subtree: true });
    });
    return performance.now() - start;
}"""


def report(what: str, milliseconds: list[float]) -> None:
    print(
        f"{what:48} median {statistics.median(milliseconds):5.0f} ms, worst {max(milliseconds):5.0f} ms"
    )


def main() -> None:
    imports = [subprocess.check_output([sys.executable, "-c", _IMPORT]) for _ in range(5)]
    report("import primlab", [1000 * float(seconds) for seconds in imports])
    with open_lab() as lab:
        time.sleep(2)  # JupyterLab is still loading its extensions when the kernel is ready
        start = time.perf_counter()
        output = lab.run()
        output.locator(".primlab-layout [data-key]").first.wait_for()
        report(
            "first cell, imports included, to first picture", [1000 * (time.perf_counter() - start)]
        )
        for name, line in PROBLEMS.items():
            lab.enter(line)
            for tab in "Layout", "Broadcast":
                lab.open_tab(tab)
                time.sleep(1)
                size = output.locator(".primlab-problem .primlab-size input")
                size = size.nth(2 if tab == "Broadcast" and size.count() == 3 else 1)
                times = []
                for _ in range(CHANGES):
                    times.append(size.evaluate(_TIME_CHANGE, f".primlab-{tab.lower()}"))
                    time.sleep(0.15)
                report(f"a size changes: {tab}, {name}", times)


if __name__ == "__main__":
    main()
