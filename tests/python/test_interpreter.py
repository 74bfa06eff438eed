"""Triton kernels on cpu."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

# Attention over one key gives V, by way of arithmetic in which the interpreter's own BF16 is wrong.
SOURCE = """
import triton, triton.language as tl

where = tl.where

@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], key=[])
@triton.jit
def rescale(v, page_table, out, PAST: tl.constexpr):
    at = tl.arange(0, 16)
    page = tl.load(page_table + PAST)
    for _ in range(page, page + 1):
        row = tl.load(v + page * 16 + at, (page >= 0) & (at < 16))
    nearly = (row.to(tl.float32) * (1 - 2.0**-11)).to(tl.bfloat16)
    halves = (nearly * 0.5).to(tl.bfloat16)
    diagonal = where(at[:, None] == at[None, :], 1.0, 0.0).to(tl.bfloat16)
    product = tl.dot(tl.broadcast_to(halves[None, :], (16, 16)), diagonal).to(tl.bfloat16)
    tl.store(out + at, tl.sum(tl.where(at[:, None] < 2, product, 0.0).to(tl.bfloat16), axis=0))

@kvgate.kernel("paged_attention")
class Mine:
    def setup(self, past="0"):
        self.past = int(past)
    def run(self, v_cache, page_table, out):
        rescale[(1,)](v_cache, page_table, out, self.past)
"""
CASE = "paged_attention/len=1,heads=1,kv_heads=1,dim=16,page=1"


def test_it_rounds_as_a_gpu_does_and_says_that_it_was_interpreted(check, tmp_path):
    done = check(SOURCE, case=CASE)
    assert (done.status, done.verdicts) == (0, {"pass"}), done.stdout + done.stderr
    (kernel,) = json.loads((tmp_path / "results.json").read_text())["kernels"]
    assert "interpreted" in kernel["operators"]["paged_attention"]["features"]


def test_its_loads_meet_the_guard_pages(check):
    done = check(SOURCE, "--check", "guard", case=CASE, options=",past=1")
    assert done.finding["kind"] == "out_of_bounds_read"


def test_what_the_interpreter_lacks_is_no_finding(check):
    assembly = 'tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [at], tl.int32, True, 1)'
    done = check(SOURCE.replace("    page = ", f"    {assembly}\n    page = "), case=CASE)
    assert (done.status, done.verdicts) == (3, {"not_run"}), done.stdout + done.stderr


def test_the_script_of_a_finding_rounds_as_kvgate_does(run_kvgate, tmp_path):
    source = f"import kvgate\n{SOURCE}"
    right, wrong = "nearly * 0.5", "nearly * 0.75"
    (tmp_path / "mine.py").write_text(source.replace(right, wrong))
    script = tmp_path / "repro.py"
    flags = "--kernel", tmp_path / "mine.py", "--device=cpu", "--seconds=0", "--out", script
    done = run_kvgate("repro", CASE, *flags)
    assert done.status == 0, done.stderr
    script.write_text(script.read_text().replace(wrong, right))
    mended = subprocess.run([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "1"})
    assert mended.returncode == 0
