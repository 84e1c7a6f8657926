"""Results as one HTML page that loads nothing."""

import base64
from html import escape

from primlab.measure import stored
from primlab.measure.results import Results
from primlab.views.results.pieces import STYLE, sentences
from primlab.views.results.summary import plot_markup, table

_PAGE_STYLE = """
:root { color-scheme: light dark; }
body { max-width: 880px; margin: 2em auto; padding: 0 1em; }
body .primlab-results { font-size: 14px; }
body .primlab-results .verdict { font-size: 15px; margin: 6px 0; }
h2 { font-size: 16px; margin: 1.5em 0 0.4em; }
pre { background: #8882; padding: 10px; white-space: pre-wrap; font-size: 12px; }
"""
_METHOD = (
    "Each result was checked against a NumPy reference before it was timed. The contenders then "
    "took turns, in bursts with pauses between. The spread holds the middle half of the samples "
    "and the middle four fifths of the bursts' medians. "
    "A difference counts only if it is at least 5%, the spreads do not overlap and the machine "
    "was not busy. "
    "Compile time is not part of any timing, nor are the copies to and from a GPU."
)


def page(results: Results, plot: str | None = None) -> str:
    """`plot` is markup that has been drawn already."""
    title = escape(results.title or "Throughput")
    if plot is None:
        has_roofs = results.ceilings or results.card_ceilings
        has_roofline = has_roofs and any(row.timing and row.flops for row in results)
        plot = plot_markup(results) + (plot_markup(results, "roofline") if has_roofline else "")
    runs = dict.fromkeys(f"{row.machine}. Measured at {row.started}." for row in results)
    runs |= dict.fromkeys(f"GPU: {row.card}." for row in results if row.card)
    repros = "\n".join(dict.fromkeys(row.repro for row in results))
    again = results.code and f"<h2>To run it again</h2>\n<pre>{escape(results.code)}</pre>"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{STYLE}{_PAGE_STYLE}</style>
</head>
<body><main class="primlab-results">
<h1>{title}</h1>
<div>{sentences(results.summary(), results._doubts())}</div>
{plot}
<h2>Timings</h2>
{table(results)}
<p class="aside">{_METHOD}</p>
<h2>Problems</h2>
<pre>{escape(repros)}</pre>
<h2>Machine</h2>
{"".join(f"<p>{escape(run)}</p>" for run in runs)}
{again}
</main></body>
</html>
"""


def download_links(results: Results, plot: str) -> str:
    files = {
        "report": ("html", "text/html", page(results, plot)),
        "JSON": ("json", "application/json", stored.to_json(vars(results))),
        "CSV": ("csv", "text/csv", stored.to_csv(results.rows)),
    }
    links = (
        f'<a download="primlab-results.{suffix}" '
        f'href="data:{kind};base64,{base64.b64encode(text.encode()).decode()}">{name}</a>'
        for name, (suffix, kind, text) in files.items()
    )
    return f'<div class="primlab-results">Download: {", ".join(links)}</div>'
