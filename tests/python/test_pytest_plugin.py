import subprocess
import sys

import pytest

SUITE = """{"groups": [{"name": "small", "operator": "paged_attention", "checks": ["values"],
  "axes": {"len": 20, "heads": 2, "kv_heads": 1, "dim": [8, 16]}}]}"""
TEST = """
import pytest

@pytest.mark.kvgate("small.json", kernel="mine.py", device="cpu")
def test_mine(kvgate_case):
    kvgate_case.verify()
"""
WRONG_AT_16 = """
@cpu()
def mine(q, k_cache, v_cache, page_table, lengths, scale):
    assert q.shape[-1] != 16, "not this one"
    return solve(q, k_cache, v_cache, page_table, lengths, scale)[0]
"""


@pytest.fixture
def run_pytest(tmp_path, environment):
    (tmp_path / "small.json").write_text(SUITE)
    (tmp_path / "test_mine.py").write_text(TEST)

    def run(*flags):
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-p", "kvgate.pytest_plugin", tmp_path, *flags],
            cwd=tmp_path.parent,
            env={**environment, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr

    return run


def test_each_case_is_a_test_that_can_be_selected(run_pytest, kernel_file):
    kernel_file(WRONG_AT_16)
    status, output = run_pytest()
    assert status == 1
    assert "1 failed, 1 passed" in output
    assert "not this one" in output
    assert "again: kvgate check paged_attention/" in output

    status, output = run_pytest("-k", "not 16")
    assert status == 0
    assert "1 passed, 1 deselected" in output


def test_a_kernel_that_cannot_be_loaded_is_an_error_of_collection(run_pytest, kernel_file):
    kernel_file("import no_such_library")
    status, output = run_pytest()
    assert status == pytest.ExitCode.INTERRUPTED
    assert "has no module no_such_library" in output


def test_a_guard_that_cannot_be_set_does_not_pass(run_pytest):
    status, output = run_pytest("--kvgate-guard")
    assert status == pytest.ExitCode.USAGE_ERROR
    assert "--kvgate-guard: " in output
