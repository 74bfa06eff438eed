"""llama.cpp's own attention and quantiser, through their adapter."""

import json
import shutil

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("llama-cli"), reason="llama.cpp is not on PATH")

FLAGS = "--kernel", "ggml", "--device", "cpu", "--check", "values"


def test_its_blocks_are_read_and_written_as_the_references_do(run_kvgate, tmp_path):
    common = {
        "batch": 3,
        "len": "300:0:17",
        "kv_heads": 2,
        "kv": ["q8_0", "q4_0"],
        "cache": ["nhd", "packed"],
    }
    attention = {
        "heads": 8,
        "tokens": [1, 3],
        "chunk": ["none", 64],
        "sinks": ["off", "on"],
        "data": ["normal", "census", "needles", "codes"],
    }
    groups = [
        {"name": "read", "operator": "paged_attention", "axes": common | attention},
        {
            "name": "write",
            "operator": "kv_append",
            "axes": common | {"data": ["normal", "extreme"]},
        },
    ]
    (tmp_path / "blocks.json").write_text(json.dumps({"groups": groups}))
    done = run_kvgate("check", tmp_path / "blocks.json", *FLAGS, out=True)
    assert (done.status, set(done.verdicts)) == (0, {"pass"}), done.stdout + done.stderr


def test_its_fp16_accumulator_is_found(run_kvgate):
    case = "paged_attention/heads=4,kv_heads=1,kv=fp16,data=flat"
    assert run_kvgate("check", f"{case},len=1", *FLAGS, out=True).status == 0
    assert (
        run_kvgate("check", f"{case},len=4096,tokens=2", *FLAGS, out=True).finding["kind"]
        == "not_finite"
    )
