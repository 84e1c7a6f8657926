"""`primlab verbose`: where the time went in a oneDNN log."""

import argparse
import sys
from pathlib import Path

from primlab.attributes.text import parse_integer
from primlab.errors import about
from primlab.interop.verbose.log import read_verbose
from primlab.interop.verbose.table import GROUPINGS
from primlab.ops import PROBLEMS
from primlab.views.log import text as log_text


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "primlab verbose",
        description="Show where the time went in ONEDNN_VERBOSE output.",
        epilog="The exit status is 1 if the log has no executions.",
        allow_abbrev=False,
    )
    parser.add_argument("file", nargs="?", default="-", help="the log (default: standard input)")
    parser.add_argument("--by", choices=GROUPINGS, default=GROUPINGS[0], help="what makes a row")
    parser.add_argument("--top", default=str(log_text.TOP), metavar="N", help="rows to show")
    parser.add_argument("--encoding", default="utf-8", help="utf-16 for PowerShell's >")
    parser.add_argument(
        "--batch",
        choices=["all", *PROBLEMS],
        help="print the problems of one benchdnn driver, or all, as a batch file instead",
    )
    options = parser.parse_args(words)
    with about("--top"):
        top = parse_integer(options.top)
    if options.file == "-" and sys.stdin.isatty():
        parser.error("name a log file, or pipe one in")
    source = sys.stdin.buffer if options.file == "-" else Path(options.file)
    log = read_verbose(source, options.encoding)
    if options.batch and log.executions:
        text = log.to_batch(None if options.batch == "all" else options.batch).rstrip()
        for title, _ in log_text.leftovers(log):
            text += f"\n# {title}"
    else:
        text = log_text.as_text(log, options.by, top)
    stream = sys.stderr if options.batch and not log.executions else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), file=stream)
    return int(not log.executions)
