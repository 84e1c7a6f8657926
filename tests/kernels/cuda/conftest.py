"""A card for the tests. Tests in other folders import these fixtures."""

import platform

import pytest

from primlab.kernels.cuda import driver


def _emulated(missing):
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("the emulator needs glibc")
    if reason := driver.why_no_compiler():
        missing(reason)
    from tests.kernels.cuda import fake_driver

    return fake_driver.installed()


@pytest.fixture
def emulated(missing):
    """The fake driver, even where there is a real one."""
    with _emulated(missing) as fake:
        yield fake


@pytest.fixture
def cuda(missing):
    """The card that `engine="cuda"` runs on: the real one if there is one, or else the emulator."""
    if not driver.why_unavailable():
        yield driver.current_card()
        return
    with _emulated(missing) as fake:
        yield fake.card


@pytest.fixture
def gpu():
    """A real card. CI has none, so there too this skips."""
    if reason := driver.why_unavailable():
        pytest.skip(reason)
    return driver.current_card()
