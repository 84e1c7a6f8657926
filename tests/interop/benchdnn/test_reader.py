import pytest

import primlab as pl
from primlab.interop.benchdnn import reader as benchdnn


def lines(text):
    return [problem.repro() for problem in pl.parse_all(text)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_lists_multiply_and_options_hold_until_reset():
    assert lines("--binary --alg=mul,min --ddt=s8,u8 1:1 --ddt= 2:2 --reset 3:3") == [
        "--binary --ddt=s8 --alg=mul 1:1",
        "--binary --ddt=s8 --alg=min 1:1",
        "--binary --ddt=u8 --alg=mul 1:1",
        "--binary --ddt=u8 --alg=min 1:1",
        "--binary --alg=mul 2:2",
        "--binary --alg=min 2:2",
        "--binary 3:3",
    ]


def test_a_bias_mask_does_not_multiply_problems_without_a_bias():
    assert len(lines("--matmul --bia_dt=undef,f32 --bia_mask=1,2,3 2x2:2x2")) == 4


def test_a_driver_flag_may_come_anywhere_and_starts_afresh():
    text = "--alg=mul 1:1 --binary 2:2 --wtag=ba --matmul 2x2:2x2 --binary 3:3"
    assert lines(text) == [
        "--binary --alg=mul 1:1",
        "--binary --alg=mul 2:2",
        "--matmul --wtag=ba 2x2:2x2",
        "--binary 3:3",
    ]


def test_match_keeps_problems_by_their_line():
    assert lines('--binary --match=bert.*1 1:1_n"bert:1" 2:2_n"bert:2" 3:3') == [
        '--binary 1:1_n"bert:1"'
    ]


def test_one_filter_replaces_the_other_and_a_global_one_wins():
    assert lines("--binary --impl=a,b 1:1 --skip-impl=c 2:2") == [
        "--binary --impl=a,b 1:1",
        "--binary --skip-impl=c 2:2",
    ]
    assert lines("--global-impl=a --binary --reset --skip-impl=c 1:1") == ["--binary --impl=a 1:1"]


def test_mb_replaces_the_first_dim_of_an_eltwise():
    assert [p.dims for p in pl.parse_all("--eltwise --mb=0,5 2x3")] == [((2, 3),), ((5, 3),)]


def test_nested_batch_files_share_their_options(folder):
    (folder / "sets").mkdir()
    (folder / "sets/outer").write_bytes(
        b"\xef\xbb\xbf--alg=mul,\\\r\n  max # two\r\n--batch=dims\r\n"
    )
    (folder / "sets/dims").write_text("# shapes\n1:1 --alg=sub\n")
    assert lines("--binary --batch=sets/outer 2:2") == [
        "--binary --alg=mul 1:1",
        "--binary --alg=max 1:1",
        "--binary --alg=sub 2:2",
    ]


@pytest.mark.filterwarnings("error")
def test_settings_of_the_command_line_hold_for_a_file_of_reports(folder):
    (folder / "log").write_text(
        "0:PASSED __REPRO: --engine=gpu --binary 1:1\n./benchdnn --binary 2:2"
    )
    tasks = benchdnn.read_words(["--mode=P", "--batch=log"])
    assert [(t.harness.mode, t.harness.engine) for t in tasks] == [("P", "cuda"), ("P", "cpu")]


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"0": "--batch=1", "1": "--batch=0"}, "cycle: 0 -> 1 -> 0"),
        ({str(n): f"--batch={n + 1}" for n in range(40)}, "32 deep"),
        ({str(n): f"--batch={n + 1} " * 9 for n in range(9)} | {"9": ""}, "10000 times"),
        ({"0": "1:1\n--alg=mull"}, "0, line 2: --alg: .*did you mean mul"),
        ({"0": "1:1\n2;2 --alg=mul 3:3"}, "0, line 2: '2;2' is neither"),
        ({"0": "--batch=gone"}, "no file 'gone'"),
        ({"0": "--batch=my dims", "my dims": "1:1"}, "no file 'my'.*in quotes"),
        ({"0": "dims.txt", "dims.txt": "1:1"}, "'dims.txt' is a file: put --batch="),
    ],
)
def test_refuses_batch_files_that_go_wrong(folder, files, reason):
    for name, text in files.items():
        (folder / name).write_text(text)
    with pytest.raises(pl.InvalidArguments, match=reason):
        pl.parse_all("--binary --batch=0")


def test_refuses_more_than_a_million_problems():
    thousand = ",".join(["f32"] * 1001)
    for text in f"--reorder --sdt={thousand} --ddt={thousand} 1", "--reorder" + " 1x1" * 1_000_001:
        with pytest.raises(pl.InvalidArguments, match="1,000,000"):
            pl.parse_all(text)


@pytest.mark.parametrize(
    "text", ["--binary 1:1 --alg=mul", "--binary --alg=mul\n--binary 1:1", "--binary 1:1 --mode=P"]
)
def test_warns_of_options_that_no_problem_follows(text):
    with pytest.warns(UserWarning, match="--(alg=mul|mode=P).*applies to nothing"):
        assert lines(text) == ["--binary 1:1"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("--brgemm 2x3:3x4", "no --brgemm driver.*--matmul with batch dims"),
        ("--matmull 1x1:1x1", "did you mean --matmul"),
        ("--matmul --stga=ab 1x1:1x1", "did you mean --stag"),
        ("--matmul --dt bf16 1x1:1x1", "joined with ="),
        ("--matmul --match=( 1x1:1x1", "no pattern"),
        ("--matmul --match=a{99999999999} 1x1:1x1", "no pattern"),
        ("--matmul\ndt=bf16\n1x1:1x1", "line 2: 'dt=bf16' is neither"),
        ("--matmul 2x3", "dims of src and wei"),
        ("2x3:3x4", "needs a driver"),
        ("--matmul", "no problem"),
        ("--binary 1:1 2:2", "parse_all"),
        (b"--binary 1:1", "not text"),
    ],
)
def test_refuses_by_name_with_the_way_out(text, reason):
    with pytest.raises(pl.PrimlabError, match=reason):
        pl.parse(text)
