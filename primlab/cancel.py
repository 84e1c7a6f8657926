"""Stopping long work between its slices.

Interrupt needs no help: Python raises KeyboardInterrupt as soon as a slice returns.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from primlab.errors import PrimlabError

_request: ContextVar[threading.Event | None] = ContextVar("cancel_request", default=None)


class Cancelled(PrimlabError):
    """The work was stopped on request."""


@contextmanager
def cancellable(request: threading.Event) -> Iterator[None]:
    """Work that this thread does inside raises `Cancelled` soon after `request` is set."""
    token = _request.set(request)
    try:
        yield
    finally:
        _request.reset(token)


def checkpoint() -> None:
    request = _request.get()
    if request is not None and request.is_set():
        raise Cancelled("cancelled")
