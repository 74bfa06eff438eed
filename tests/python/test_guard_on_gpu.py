"""The guarding allocator, under `pytest --kvgate-guard` and in `kvgate check`. These need a GPU."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.gpu

MOVE = """
import torch, triton, triton.language as tl

@triton.jit
def move(source, target, read_at, write_at):
    tl.store(target + write_at, tl.load(source + read_at))
"""
TESTS = """
def test_new_memory_is_poison():
    assert torch.empty(100, device="cuda").isnan().all()

def test_ordinary_work_passes():
    for size in range(1, 300):
        ones = torch.ones(size, 8, device="cuda")
        assert (ones.T @ ones)[0, 0] == size

def test_a_graph_keeps_its_scratch():
    x, graph = torch.ones(1000, device="cuda"), torch.cuda.CUDAGraph()
    (x + 1) * 2
    with torch.cuda.graph(graph):
        y = (x + 1) * 2
    for _ in range(600):
        torch.empty(10, device="cuda")
    x.fill_(2)
    graph.replay()
    assert (y == 6).all()

def test_a_memory_pool_may_be_asked_for():
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        assert torch.empty(100, device="cuda").isnan().all()

def test_a_write_before_the_start():
    x = torch.ones(8, device="cuda")
    move[(1,)](x, x, 0, -1)

def test_a_read_past_the_end():
    x = torch.ones(8, device="cuda")
    move[(1,)](x, x, 8, 0)

def test_never_reached():
    pass
"""
OVERRUNS_ITS_OUTPUT = """
@kvgate.kernel("paged_attention")
def mine(q):
    out = torch.zeros_like(q)
    move[(1,)](q, out, 0, out.numel())
    return out
"""


def test_a_projects_own_tests_run_under_guard_pages(tmp_path, environment):
    (tmp_path / "test_theirs.py").write_text(MOVE + TESTS)
    output = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "kvgate.pytest_plugin", "--kvgate-guard"],
        cwd=tmp_path,
        env={**environment, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    ).stdout
    assert "2 failed, 4 passed" in output, output
    assert "out-of-bounds write: a tensor (32 bytes)" in output
    assert "illegal memory access" in output


def test_a_kernels_own_output_is_guarded(run_kvgate, kernel_file):
    kernel = kernel_file(MOVE + OVERRUNS_ITS_OUTPUT)
    flags = ["--kernel", kernel, "--device", "cuda", "--check", "guard"]
    done = run_kvgate("check", "paged_attention/len=20", *flags, out=True)
    assert done.finding["kind"] == "out_of_bounds_write"
