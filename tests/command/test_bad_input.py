import json

import pytest


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("chekc", "did you mean 'check'"),
        ("check smoke --kernle cpu", "did you mean '--kernel'"),
        ("check smok", "did you mean 'smoke'"),
        ("check paged_attention/pgae=16", "did you mean 'page'"),
        ("check paged_atention/page=16", "did you mean 'paged_attention'"),
        ("check paged_attention/page=0", "page: "),
        ("check paged_attention/window=9,placement=context-2", "does not go with window=9"),
        ("check paged_attention/batch=4096,len=1000000", "of memory"),
        ("check smoke --kernel cpv", "did you mean 'cpu'"),
        ("check smoke --kernel faults:hnag", "did you mean 'hang'"),
        ("check smoke --kernel ./missing.so", "no file ./missing.so"),
        ("check smoke --check gaurd", "did you mean 'guard'"),
        ("check smoke --device gpu", "unknown device"),
        ("check smoke --guard none", "--guard"),
        ("check smoke --shard 0/2", "--shard"),
        ("check smoke --jobs many", "--jobs: expected a whole number"),
        ("check smoke --junit .", "is a folder"),
        ("bench --workers 40 --against cpu", "limit of 64"),
        ("list casse", "did you mean 'cases'"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(kvgate, words, message):
    run = kvgate(*words.split())
    assert run.status == 2
    assert message in run.stderr
    assert run.document == {}


def test_a_file_that_is_no_kernel_library_says_why(kvgate, program, tmp_path):
    (tmp_path / "notes.so").write_text("not a library")
    assert "cannot be loaded" in kvgate("check", "smoke", "--kernel", "notes.so").stderr
    other = program.parents[1] / "lib/libkvgate.so"
    assert "does not export kvgate_kernels" in kvgate("check", "smoke", "--kernel", other).stderr


def test_a_wrong_interface_version_says_how_to_fix_it(kvgate, misbehaving, monkeypatch):
    monkeypatch.setenv("PRETEND_VERSION", "1")
    run = kvgate("check", "smoke", "--kernel", misbehaving)
    assert run.status == 2
    assert "version 99" in run.stderr


def test_an_option_that_the_kernel_refuses_exits_2(kvgate, misbehaving):
    run = kvgate("check", "paged_attention/len=0", "--kernel", f"{misbehaving}:right,fast=1")
    assert run.status == 2
    assert "it has none" in run.stderr


def test_a_missing_gpu_is_3_and_never_the_cpu(kvgate, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = kvgate("check", "smoke", "--device", "cuda")
    assert (run.status, run.document) == (3, {})
    assert "unavailable" in json.loads(kvgate("list", "devices", "--json").stdout)[-1]
