import _ctypes
import sys

import pytest

import primlab as pl
from primlab.onednn import client, library


@pytest.fixture
def nowhere(monkeypatch, tmp_path):
    monkeypatch.delenv(library.VARIABLE, raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(library, "_in_the_system", lambda: None)


def test_the_variable_comes_first_then_the_environment_then_the_system(
    nowhere, monkeypatch, tmp_path
):
    monkeypatch.setattr(library, "_in_the_system", lambda: "libdnnl.so.3")
    assert library.find() == "libdnnl.so.3"
    (tmp_path / "lib").mkdir()
    (installed := tmp_path / "lib/libdnnl.so.3").touch()
    assert library.find() == str(installed)
    (chosen := tmp_path / "mine.so").touch()
    monkeypatch.setenv(library.VARIABLE, str(chosen))
    assert library.find() == str(chosen)


def test_without_a_library_the_engine_says_how_to_get_one(nowhere):
    with pytest.raises(pl.Unimplemented, match="conda install -c conda-forge onednn"):
        pl.create("--eltwise 2", "onednn")
    declined = pl.bench("--eltwise 2", ["numpy", "onednn"], times=1)[1]
    assert (declined.status, library.CURE in declined.note) == ("declined", True)


def test_a_variable_that_names_no_file_is_not_passed_over(monkeypatch, tmp_path):
    monkeypatch.setenv(library.VARIABLE, str(tmp_path))
    with pytest.raises(library.Unavailable, match="is not a file"):
        library.find()


@pytest.mark.parametrize("path", [__file__, getattr(_ctypes, "__file__", __file__)])
def test_a_file_that_is_not_onednn_is_refused(path):
    with pytest.raises(library.Unavailable, match=r"does not load as oneDNN \(.*Error|Unimpl"):
        client.Worker(path, {}, None)


def test_an_old_library_is_refused(onednn, monkeypatch):
    monkeypatch.setattr(client.Worker, "request", lambda *_: (2, 7, 4))
    with pytest.raises(library.Unavailable, match=r"oneDNN 2\.7\.4, not 3\.x: install"):
        client.Worker(onednn.path, {}, None)
