import sys

import pytest

from primlab.measure import progress


@pytest.mark.parametrize("in_notebook", [False, True])
def test_the_bar_goes_to_stderr_except_in_a_notebook(in_notebook, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    if not in_notebook:
        del sys.modules["ipykernel"]
    with progress.reporter() as report:
        report(0.5, "timing")
    out, err = capsys.readouterr()
    assert ("%" in out, "%" in err) == (in_notebook, not in_notebook)
