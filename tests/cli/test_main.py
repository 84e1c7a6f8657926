import subprocess
import sys

import primlab as pl
from primlab.cli import COMMANDS, main


def test_help_version_and_a_typo(capsys):
    assert (main([]), main(["--version"]), main(["lba"])) == (0, 0, 2)
    out, err = capsys.readouterr()
    assert all(command in out for command in COMMANDS)
    assert out.endswith(f"primlab {pl.__version__}\n")
    assert "did you mean lab" in err


def test_a_warning_is_one_line_and_a_closed_pipe_is_no_error():
    many = ",".join(["f32"] * 100)
    words = f"benchdnn --mode=L --reorder --sdt={many} --ddt={many} 2 --stag=a".split()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "primlab", *words], **pipes) as process:
        assert process.stdout.readline().startswith("0:LISTED")
        process.stdout.close()
        (warning,) = process.stderr.read().splitlines()
    assert warning.startswith("primlab: warning: no problem follows --stag=a")
