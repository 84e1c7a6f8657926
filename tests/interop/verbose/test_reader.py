import bz2
import gzip
import html
import io
import json
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlab as pl
from tests.interop.verbose.made_up import MODEL, SLOW_MATMUL, line, reorder

CALL = "cpu," + reorder("ab", "ba", "3x5")
CLEAN = f"onednn_verbose,v1,primitive,exec,{CALL},1.25"


def seen(log):
    return [(record.operation, record.call, record.time_ms) for record in log.records]


@pytest.mark.parametrize(
    "text",
    [
        f"dnnl_verbose,exec,{CALL},1.25",
        f"dnnl_verbose,1600000000000.5,exec,{CALL},1.25",
        f"onednn_verbose,primitive,exec,{CALL},125e-02",
        f"onednn_verbose,v1,1600000000000,5,primitive,exec,{CALL},1,25",
        f"step 1\r\n{CLEAN}\r\nstep 2\r\n",
        f"\ufeff[rank 0] 12:00:01, INFO: {CLEAN}  ",
        f" 50%|#  | 1/2\r\x1b[32m{CLEAN}\x1b[0m",
        CLEAN.replace("exec", "\x1b[01;31m\x1b[Kexec\x1b[m\x1b[K").replace(" ", "\xa0"),
        f"> `{CLEAN}`.",
        CLEAN.replace("jit:uni", "**jit:uni**").replace("1.25", "**1.25**"),
        CLEAN.replace(":ab:", "\U0001f18e").replace("3x5", "3\xd75"),
        CLEAN.replace(":ab:", '<img class="emoji" alt=":ab:" src="ab.png">'),
        f"<p>&gt; {CLEAN.replace(' ', '&amp;nbsp;').replace(':', '&#58;')}<br/>loss</p>",
        CLEAN.replace("1.25", '<span class="number">1</span>.25').replace("_", "\\_"),
        f'"{CLEAN}",,',
        json.dumps({"log": f"{CLEAN}\n"}),
        f"$ python run.py > onednn_verbose.log\n{CLEAN}\nthat onednn_verbose line is slow",
        "dnnl_verbose,info,prim_template:operation,primitive,engine,implementation,prop_kind,"
        "memory_descriptors,attributes,auxiliary,exec_time,problem_desc\n"
        "dnnl_verbose,exec,reorder,cpu,jit:uni,undef,src:f32::blocked:ab::f0 "
        "dst:f32::blocked:ba::f0,,,1.25,3x5",
    ],
)
def test_a_line_as_it_arrives_reads_as_the_clean_one(text):
    log = pl.read_verbose(text)
    assert seen(log) == seen(pl.read_verbose(CLEAN))
    assert (log.time_ms, log.records[0].shape, log.unread_count) == (1.25, "3x5", 0)


def test_githubs_emoji_for_any_is_read_back():
    shown = line(SLOW_MATMUL.replace(":a:", "\U0001f170\ufe0f"))
    assert seen(pl.read_verbose(shown)) == seen(pl.read_verbose(line(SLOW_MATMUL)))


def test_lines_that_ran_together_are_parted():
    assert pl.read_verbose(CLEAN * 2 + json.dumps(f"{CLEAN}\n" * 2)).time_ms == 5


def test_a_long_log_loses_no_line_where_it_is_cut_into_parts():
    text = f"other\r\n{CLEAN}\r\n" * 3000
    for source in text, text.encode():
        log = pl.read_verbose(source)
        assert (log.time_ms, log.records[-1].line, log.unread_count) == (3750, 6000, 0)


def test_a_record_has_its_timestamp_and_line():
    _, second = pl.read_verbose(f"{CLEAN}\r\nother\rdnnl_verbose,17.5,exec,{CALL},2").records
    assert (second.timestamp_ms, second.line) == (17.5, 3)


@pytest.mark.parametrize(
    ("fields", "options", "time"),
    [
        (",alg:eltwise_linear alpha:0,5 beta:2,64,11,25", "--alpha=0.5 --beta=2 64", 11.25),
        (",alg:eltwise_linear alpha:1 beta:0,5,64,11,25", "--alpha=1 --beta=0.5 64", 11.25),
        (",alg:eltwise_linear alpha:1 beta:0,64,11", "--alpha=1 --beta=0 64", 11),
    ],
)
def test_decimal_commas_beyond_the_time(fields, options, time):
    text = (
        f"dnnl_verbose,exec,cpu,eltwise,jit:avx2,forward_training,data_f32::blocked:a:f0,{fields}"
    )
    (record,) = pl.read_verbose(text).records
    assert record.problem == pl.parse(f"--eltwise --tag=a --alg=linear {options}")
    assert record.time_ms == time


def test_gemm_api_has_a_field_less():
    memories = "src_f32::blocked:ab:f0 wei_f32::blocked:ba:f0 dst_f32::blocked:ab:f0"
    text = f"onednn_verbose,exec,cpu,gemm_api,,undef,{memories},beta:1,2x3:3x4,0,5"
    (record,) = pl.read_verbose(text).records
    assert (record.time_ms, record.tensors["wei"]) == (0.5, pl.MemoryDesc((3, 4), "f32", "ba"))


def test_lines_not_understood_are_counted_and_shown():
    broken = [CLEAN[:70], CLEAN.removesuffix(",1.25"), CLEAN.replace(",", ";"), CLEAN + "x"]
    log = pl.read_verbose("\n".join([CLEAN, *broken * 30]))
    assert (len(log.records), log.unread_count, len(log.unread)) == (1, 120, 100)
    assert log.unread[:4] == list(enumerate(broken, 2))
    assert f"120 oneDNN lines not understood:\n  line 2: {broken[0]}" in repr(log)


@pytest.mark.parametrize(
    "spliced",
    [
        CLEAN.replace("blocked:ba", "bloed:ba"),
        CLEAN.replace(" dst", " dst:f32::blocked:ab::f0 dst"),
        CLEAN.replace("blocked:ba", "blocked:bcd"),
        CLEAN.replace("undef", "undward_training"),
        CLEAN.replace("3x5", "3x16x6x5"),
        CLEAN.replace(",,3x5", ",alg:convolution_direct,3x5"),
        CLEAN.replace("3x5", "mb2_ic16oc16_iw5ow5kw3sw1dw0pw1"),
        CLEAN + CLEAN[CLEAN.index(" ") :],
        CLEAN[60:],
        f"onednn_verbose{CLEAN[62:]}",
    ],
)
def test_a_line_spliced_from_two_is_reported_and_not_summed(spliced):
    log = pl.read_verbose(f"{CLEAN}\n{spliced}\n{CLEAN}\n")
    assert (log.time_ms, log.unread) == (2.5, [(2, spliced)])
    assert "processes that share" in " ".join(repr(log).split())


@pytest.mark.parametrize("cut", [70, -3, -2, -1])
def test_a_line_that_another_cuts_in_on_is_not_summed(cut):
    log = pl.read_verbose(f"{CLEAN[:cut]}{CLEAN}\n{CLEAN[cut:]}\n")
    assert (log.time_ms, log.unread[0]) == (1.25, (1, CLEAN[:cut]))


def test_mkldnn_0_is_refused_by_name():
    old = "mkldnn_verbose,exec,reorder,jit:uni,undef,in:f32_nchw out:s8_nhwc,num:1,1x2x3x4,1"
    for text in old, f"{CLEAN}\n{old}":
        said = " ".join(repr(pl.read_verbose(text)).split())
        assert old in said
        assert "MKL-DNN 0.x" in said
        assert "--sdt=f32 --stag=nchw --ddt=s8 --dtag=nhwc 1x2x3x4" in said


def test_untimed_lines_are_understood():
    log = pl.read_verbose(
        MODEL
        + "onednn_verbose,v1,primitive,exec:check,primitive,unused argument (7),a.cpp:1\n" * 2
        + "onednn_verbose,error,ocl,errcode -5\n"
        + "onednn_verbose,v1,graph,create:dispatch,pattern_matcher,a_pass,dnnl_backend\n"
        + "onednn_verbose,primitive,exec:external,a_kernel,0.5\n"
    )
    assert log.info == {"version": "oneDNN v3.9.1", "threads": "4", "isa": "Intel AVX2"}
    assert (log.unread_count, list(log.messages.values()), log.time_ms) == (0, [2, 1], 40)


def test_dispatch_reasons_reach_the_call_that_they_are_about():
    asked = SLOW_MATMUL.replace("ref:any", "gemm:jit").replace("a:blocked:ba", "a:any:any")
    start = "onednn_verbose,v1,primitive,create:dispatch,"
    log = pl.read_verbose(
        f"{start}brgemm_matmul,unsupported isa,src/cpu/x64/brgemm_utils.cpp:12\n"
        f"{start}matmul,cpu,{asked},unsupported tag, for dst,src\\cpu\\gemm.cpp:3\n"
        + line(SLOW_MATMUL)
        + line(SLOW_MATMUL.replace("4x6", "5x6"))
    )
    assert list(map(log.passed_over, log.records)) == [
        {"brgemm_utils": "unsupported isa", "gemm:jit": "unsupported tag, for dst"},
        {},
    ]


@pytest.mark.parametrize("backend", ["dnnl_backend", "matmul_t,dnnl_backend"])
def test_a_partition_counts_only_without_its_primitives(backend):
    partition = (
        "onednn_verbose,v1,graph,exec,cpu,100002,matmul_post_ops,mm;relu,;,"
        f"in0_f32:0:strided:undef:4x6:6s1 out0_f32:2:strided:undef:4x8:8s1,fpm:strict,{backend},3\n"
    )
    (row,) = pl.read_verbose(partition).by()
    assert (row.kind, row.shape, row.time_ms) == ("matmul_post_ops", "4x6", 3)
    assert pl.read_verbose(line(SLOW_MATMUL, 2) + partition).time_ms == 2


def test_every_source_gives_the_same_log(tmp_path):
    path = tmp_path / "run.log"
    path.write_bytes(b"\xff\x00 caf\xe9\n" + MODEL.encode())
    with path.open("rb") as file, path.open(encoding="utf-8") as text:
        for source in path, str(path), path.read_bytes(), file, text, io.StringIO(MODEL):
            assert seen(pl.read_verbose(source)) == seen(pl.read_verbose(MODEL))
        assert (file.closed, text.closed, text.errors) == (False, False, "strict")


def test_a_text_file_that_was_begun_is_read_on_or_refused(tmp_path):
    path = tmp_path / "run.log"
    path.write_text(f"{CLEAN}\n" * 3)
    with path.open(encoding="utf-8") as text:
        text.readline()
        assert pl.read_verbose(text).time_ms == 2.5
    path.write_bytes(f"{CLEAN}\n".encode() * 999 + b"caf\xe9")
    with path.open(encoding="utf-8") as text:
        text.readline()
        with pytest.raises(pl.InvalidArguments, match="pass its name"):
            pl.read_verbose(text)


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_a_compressed_log_is_read_whole_or_refused(packer, tmp_path):
    (path := tmp_path / "run").write_bytes(data := packer.compress(MODEL.encode()))
    for source in str(path), data:
        assert seen(pl.read_verbose(source)) == seen(pl.read_verbose(MODEL))
    with pytest.raises(pl.InvalidArguments, match="to its end"):
        pl.read_verbose(data[:-20])


def test_a_name_is_not_taken_for_an_empty_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.log").write_text(MODEL)
    assert seen(pl.read_verbose(" run.log\n")) == seen(pl.read_verbose(MODEL))
    with pytest.raises(pl.InvalidArguments, match="cannot read logs"):
        pl.read_verbose("logs/run")
    (tmp_path / "my logs").mkdir()
    with pytest.raises(pl.InvalidArguments, match="cannot read my logs"):
        pl.read_verbose("my logs")


def test_utf16_is_refused_with_the_way_out():
    data = MODEL.replace("\n", "\r\n").encode("utf-16")
    for source in data, data.decode("latin-1"):
        with pytest.raises(pl.InvalidArguments, match='encoding="utf-16"'):
            pl.read_verbose(source)
    assert seen(pl.read_verbose(data, encoding="utf-16")) == seen(pl.read_verbose(MODEL))


def test_bad_sources_are_refused(tmp_path):
    for arguments, words in [
        ((tmp_path / "absent",), "cannot read .*absent"),
        (("absent.log",), "cannot read absent.log"),
        ((b"PK\x03\x04",), "a zip file"),
        ((7,), "pass a log's text"),
        ((b"text", "utf-99"), "unknown encoding"),
        ((MODEL.encode(), "utf-16"), "not utf-16"),
    ]:
        with pytest.raises(pl.InvalidArguments, match=words):
            pl.read_verbose(*arguments)


@given(
    st.lists(
        st.tuples(st.integers(0, len(MODEL)), st.integers(0, 9), st.text(",:x0*_ #", max_size=2)),
        max_size=40,
    )
)
def test_a_damaged_log_never_raises(edits):
    text = MODEL
    for start, length, new in edits:
        text = text[:start] + new + text[start + length :]
    log = pl.read_verbose(text)
    assert all(record.problem or record.call.notes for record in log.records)
    assert html.escape(repr(log).splitlines()[0]) in log._repr_html_()
    assert len(pl.parse_all(log.to_batch() + "--reorder 1")) >= 1
