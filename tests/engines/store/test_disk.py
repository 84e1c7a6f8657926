import concurrent.futures
import errno
import os
import subprocess
import sys

import pytest

from primlab.cli import main
from primlab.engines.store import build, disk

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no mode bits")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLAB_CACHE_DIR", str(tmp_path))


@pytest.fixture
def kept():
    disk.write("key", b"code" * 100)
    (entry,) = disk.entries()
    assert disk.read("key") == b"code" * 100
    return entry.path


@pytest.mark.parametrize(
    "damage", [lambda x: x[:-1], lambda x: x[:20], lambda x: b"", lambda x: x[:-1] + b"!"]
)
def test_a_damaged_file_is_a_miss(kept, damage):
    kept.write_bytes(damage(kept.read_bytes()))
    assert disk.read("key") is None


def test_a_whole_file_under_another_name_is_a_miss(kept):
    disk.write("other", b"other code")
    (other,) = (entry.path for entry in disk.entries() if entry.path != kept)
    other.replace(kept)
    assert disk.read("key") is None


@pytest.mark.parametrize("generator", ["engines/cpu/map/kernel.py", "ops/winograd.py"])
def test_another_compiler_or_generator_misses(generator, kept, monkeypatch, tmp_path):
    today = build.build_hash()
    with monkeypatch.context() as patch:
        patch.setattr(build, "_compiler_versions", lambda: "another")
        assert build.build_hash.__wrapped__() != today
    source = tmp_path / generator
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(build, "_PACKAGE", tmp_path)
    source.write_text("old")
    old = build.build_hash.__wrapped__()
    source.write_text("new")
    assert build.build_hash.__wrapped__() != old
    monkeypatch.setattr(disk, "build_hash", lambda: old)
    assert disk.read("key") is None


@posix_only
def test_it_is_private_and_distrusts_what_is_not(kept):
    assert (kept.parent.stat().st_mode & 0o777, kept.stat().st_mode & 0o777) == (0o700, 0o600)
    for path in kept, kept.parent:
        path.chmod(0o777)
        assert disk.read("key") is None
        path.chmod(0o700)
        assert disk.read("key")


def test_the_least_recently_used_go_first(monkeypatch):
    monkeypatch.setenv("PRIMLAB_CACHE_MB", "1")
    for number in range(12):
        for entry in disk.entries():  # file clocks are coarse
            os.utime(entry.path, (entry.last_used - 10,) * 2)
        disk.read("0")
        disk.write(str(number), bytes(200_000))
        assert sum(entry.size for entry in disk.entries()) <= 1_000_000
    assert [number for number in range(12) if disk.read(str(number))] == [0, 9, 10, 11]


def test_it_can_be_turned_off(kept, monkeypatch):
    monkeypatch.setenv("PRIMLAB_CACHE_MB", "0")
    disk.write("other", b"code")
    assert disk.read("key") is None
    assert len(disk.entries()) == 1


def test_a_full_disk_leaves_nothing_behind(monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space")

    monkeypatch.setattr(os, "replace", fail)
    disk.write("key", b"code")
    assert (disk.read("key"), disk.entries()) == (None, [])


def test_a_folder_that_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("PRIMLAB_CACHE_DIR", str(tmp_path / "file"))
    disk.write("key", b"code")
    assert disk.read("key") is None


def run_python(code):
    prologue = "import os; from primlab.engines.store import disk\n"
    return subprocess.run([sys.executable, "-c", prologue + code], check=False).returncode


def test_a_writer_that_dies_leaves_no_entry_to_read():
    assert run_python("os.replace = lambda *_: os._exit(9); disk.write('key', b'code')") == 9
    assert disk.read("key") is None
    disk.write("key", b"code")
    assert disk.read("key") == b"code"
    disk.clear()
    assert not list(disk.folder().iterdir())


def test_processes_that_write_at_once_read_only_whole_code():
    loop = "for _ in range(300): disk.write('k', b'x' * 50000); assert len(disk.read('k')) == 50000"
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run_python, [loop, loop])) == [0, 0]


def test_the_command_shows_and_clears_only_its_own_files(kept, capsys):
    (notes := kept.with_name("notes.txt")).write_text("mine")
    assert main(["cache"]) == 0
    assert "1 routine," in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert list(kept.parent.iterdir()) == [notes]
