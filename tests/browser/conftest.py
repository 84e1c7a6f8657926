import pytest

from tests.browser.lab import find_chromium, open_lab


@pytest.fixture(scope="session")
def lab(missing):
    """One JupyterLab, one page and one kernel for all the tests: starting them is the slow part."""
    if not find_chromium():
        missing("no Chromium or Chrome on PATH")
    with open_lab() as opened:
        yield opened
