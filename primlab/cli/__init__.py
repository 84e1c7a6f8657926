"""The `primlab` command. Each subcommand is a module here with a `main(words) -> int`."""

import importlib
import os
import sys
import warnings

from primlab.errors import PrimlabError, unknown
from primlab.version import __version__

COMMANDS = {
    "lab": "copy the notebooks to a working folder and open them in JupyterLab",
    "benchdnn": "check, time or list problems, with benchdnn's command line",
    "cache": "show or clear the compiled kernels that are kept on disk",
    "verbose": "show where the time went in a oneDNN log",
    "doctor": "show the machine, the versions and whether each engine works",
}
REFUSED = 2  # the exit status for bad input
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: list[str] | None = None) -> int:
    """Run a command line and give its exit status. A refusal is one line on stderr."""
    command, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            status = _run(command, words)
        sys.stdout.flush()
        return status
    except PrimlabError as error:
        _complain(str(error))
        return REFUSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # the reader has had enough, as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE


def _run(command: str, words: list[str]) -> int:
    if command in COMMANDS:
        return importlib.import_module(f"{__name__}.{command}").main(words)
    if command == "--version":
        print(f"primlab {__version__}")
    elif command in ("-h", "--help"):
        print("usage: primlab COMMAND [--help] ...\n")
        print(*(f"  {name:10}{summary}" for name, summary in COMMANDS.items()), sep="\n")
    else:
        raise unknown("command", command, COMMANDS)
    return 0


def _complain(message: str) -> None:
    print("primlab:", *message.splitlines(), file=sys.stderr)
