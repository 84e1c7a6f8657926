"""A card for the tests. Tests in other folders import these fixtures."""

import importlib.util
import platform

import pytest

from primlab.kernels.cuda import driver


def _emulated():
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("the emulator needs glibc")
    if not importlib.util.find_spec("numba_cuda"):
        pytest.skip("the cuda extra is not installed")
    from tests.kernels.cuda import fake_driver

    return fake_driver.installed()


@pytest.fixture
def emulated():
    """The fake driver, even where there is a real one."""
    with _emulated() as fake:
        yield fake


@pytest.fixture
def cuda():
    """The card that `engine="cuda"` runs on: the real one if there is one, or else the emulator."""
    if not driver.why_unavailable():
        yield driver.current_card()
        return
    with _emulated() as fake:
        yield fake.card


@pytest.fixture
def gpu():
    """A real card. CI has none, so there too this skips."""
    if reason := driver.why_unavailable():
        pytest.skip(reason)
    return driver.current_card()
