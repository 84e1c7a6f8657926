import gzip
import io

import primlab as pl
from primlab.cli import main
from tests.interop.verbose.made_up import MODEL


def test_a_file_and_standard_input_give_the_same_table(tmp_path, capsys, monkeypatch):
    (path := tmp_path / "run.log").write_text(MODEL)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(MODEL.encode()))))
    for words in [str(path)], []:
        assert main(["verbose", *words, "--by=primitive", "--top=1"]) == 0
        printed = " ".join(capsys.readouterr().out.split())
        assert "62% 25.0 ms 1 25.0 ms matmul 1 and 2 more" in printed


def test_powershells_file_needs_the_encoding(tmp_path, capsys):
    (path := tmp_path / "run.log").write_text(MODEL, "utf-16")
    assert main(["verbose", str(path)]) == 2
    assert "--encoding=utf-16" in capsys.readouterr().err
    assert main(["verbose", str(path), "--encoding=utf-16", "--batch=all"]) == 0
    assert len(pl.parse_all(capsys.readouterr().out)) == 5


def test_an_empty_log_fails_with_reasons(tmp_path, capsys):
    (path := tmp_path / "run.log").write_text("epoch 1\n")
    assert main(["verbose", str(path)]) == 1
    assert "ONEDNN_VERBOSE=1 was not set" in capsys.readouterr().out


def test_a_bad_count_of_rows_names_its_flag(capsys):
    assert main(["verbose", "run.log", "--top=all"]) == 2
    assert capsys.readouterr().err.startswith("primlab: --top: 'all' is not an integer")
