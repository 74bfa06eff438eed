"""Python kernels, through the command."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kvgate
from kvgate.callbacks import describe_error

EXAMPLES = Path(__file__).parents[2] / "examples"
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def test_the_numpy_example_passes_smoke(run_kvgate):
    done = run_kvgate("check", "smoke", "--kernel", EXAMPLES / "numpy/attention.py", out=True)
    assert done.status == 0, done.stdout + done.stderr
    assert {"guard", "values"} <= {r["check"] for r in done.records if r["verdict"] == "pass"}


@needs_torch
def test_the_sdpa_adapter_passes_smoke(run_kvgate):
    done = run_kvgate("check", "smoke", "--kernel", "sdpa", "--device", "cpu", out=True)
    assert done.status == 0, done.stdout + done.stderr
    passed = {record["operator"] for record in done.records if record["verdict"] == "pass"}
    assert passed == {"paged_attention", "mla_decode"}


def test_a_class_gets_options_a_workspace_and_host_lengths_and_may_return_outputs(check):
    done = check(
        """
        @cpu(features="lse", declaration={"lse_base": 2})
        class Mine:
            def setup(self, base="e"):
                self.divisor = np.float32(np.log(float(base)))
            def query(self, lengths):
                return kvgate.Needs(workspace_bytes=4 * lengths.shape[0])
            def plan(self, call, q, workspace):
                assert isinstance(q, kvgate.Tensor)
                workspace.view(np.int32)[:] = call.on_host("lengths")
            def run(self, q, k_cache, v_cache, page_table, workspace, scale, window=None):
                out, lse = solve(q, k_cache, v_cache, page_table, workspace.view(np.int32), scale)
                return np.asfortranarray(out), lse / self.divisor
        """,
        options=",base=2",
    )
    assert done.verdicts == {"pass"}, done.stdout + done.stderr


def test_arrays_are_the_guarded_memory_itself(check):
    done = check(
        """
        @cpu()
        def mine(q, k_cache, v_cache, page_table, lengths, scale):
            np.lib.stride_tricks.as_strided(lengths, (len(lengths) + 1,)).sum()
            return solve(q, k_cache, v_cache, page_table, lengths, scale)[0]
        """,
        *("--check", "guard"),
    )
    assert done.finding["kind"] == "out_of_bounds_read"
    assert "lengths" in done.finding["message"]


def test_returned_values_are_judged(check):
    done = check(
        """
        @cpu()
        def mine(q, k_cache, v_cache, page_table, lengths, scale):
            return {"out": solve(q, k_cache, v_cache, page_table, lengths - 1, scale)[0]}
        """
    )
    assert done.finding["kind"].startswith("wrong_")


def test_an_exception_is_a_finding_with_the_users_frames(check):
    done = check(
        """
        @cpu()
        def mine(q):
            raise ValueError("first line\\nsecond line")
        """
    )
    assert done.finding["message"].endswith("ValueError: first line")
    assert 'mine.py", line' in done.finding["details"]["traceback"]
    assert "binding.py" not in done.finding["details"]["traceback"]


def test_a_kernel_that_misuses_the_interface_is_told_how(check):
    # One command for all: each failure of a new cause starts two more workers.
    misuses = {
        "q[:, 0]": "shape (1, 32, 128); it must be (1, 1, 32, 128)",
        "q.astype(float)": "dtype float64; it must be bfloat16",
        "(q, q)": 'add "lse" to features',
        "'done'": "returned a str as out",
        "__import__('sys').exit(0)": "SystemExit",
    }
    cases = [f"paged_attention/len={number + 1}" for number in range(len(misuses))]
    source = f"@cpu()\ndef mine(q, lengths): return eval({list(misuses)}[lengths[0] - 1])"
    done = check(source, *cases[1:], "--jobs", "1", case=cases[0])
    messages = {record["case"]: record["finding"]["message"] for record in done.records}
    for case, expected in zip(cases, misuses.values(), strict=True):
        assert expected in messages[case]


def test_a_misspelt_parameter_gets_a_suggestion(check):
    done = check("@cpu()\ndef mine(page_tabel): pass")
    assert "Did you mean page_table?" in done.finding["message"]


def test_a_declined_case_is_unsupported_with_the_reason(check):
    done = check(
        """
        @cpu(query=lambda q: kvgate.require(q.shape[-1] == 128, "only 128"))
        def mine(q): pass
        """
    )
    assert [(r["verdict"], r["reason"]) for r in done.records] == [("unsupported", "only 128")]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("", "", "defines no kernel"),
        ("import no_such_library", "", "has no module no_such_library"),
        ("def broken(:", "", "SyntaxError"),
        ("@kvgate.kernel\ndef mine(): pass", "", "name the operator"),
        ("@cpu(declaration={'lse_bse': 2})\ndef mine(): pass", "", "lse_base"),
        ("@cpu()\ndef mine(): pass", ",tile=4", "tile: the kernel has no such option"),
        ("@cpu()\ndef mine(): pass", ":mien", "mine"),
    ],
)
def test_a_bad_file_or_option_is_bad_input(check, source, options, message):
    done = check(source, options=options)
    assert done.status == 2
    assert message in done.stderr


@pytest.mark.parametrize("arguments", [{"device": "gpu"}, {"device": "cuda", "arrays": "numpy"}])
def test_the_decorator_refuses_what_cannot_work(arguments):
    with pytest.raises(ValueError, match="must be"):
        kvgate.kernel("paged_attention", **arguments)


def test_another_interpreter_needs_no_kvgate(check, environment, tmp_path):
    wrapper = tmp_path / "other-python"
    wrapper.write_text(f'#!/bin/sh\nOTHER=yes exec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    done = check(
        """
        import os, sys
        assert os.environ["OTHER"] == "yes"
        assert any(folder.endswith("share/kvgate/python") for folder in sys.path)
        @cpu()
        def mine(q, k_cache, v_cache, page_table, lengths, scale):
            return solve(q, k_cache, v_cache, page_table, lengths, scale)[0]
        """,
        options=f",python={wrapper}",
    )
    assert done.verdicts == {"pass"}, done.stderr


def test_an_adapter_whose_library_is_missing_is_listed_with_the_reason(run_kvgate):
    lines = run_kvgate("list", "kernels").stdout.splitlines()
    assert any(line.startswith("flashmla") and "has no module flash_mla" in line for line in lines)


def test_a_finding_names_a_declaration_under_which_it_would_pass(check):
    source = """
    @cpu(features="lse", declaration={"arithmetic": "fp32"})
    def mine(q, k_cache, v_cache, page_table, lengths, scale):
        out, lse = solve(q, k_cache, v_cache, page_table, lengths, scale)
        return CHANGED
    """
    details = check(source.replace("CHANGED", "out, lse / np.float32(np.log(2))")).finding[
        "details"
    ]
    assert (details["passes_with"], "gives_up" in details) == ("lse_base=2", False)
    nudged = "(out.astype('f4') * np.resize([1.002, 0.998], 64)).astype(out.dtype), lse"
    assert "gives_up" in check(source.replace("CHANGED", nudged)).finding["details"]
    assert "passes_with" not in check(source.replace("CHANGED", "-out, lse")).finding["details"]


def test_a_breakpoint_stops_in_the_foreground_only(check, kernel_file, environment):
    source = """
    @cpu(features="lse")
    def mine(q, k_cache, v_cache, page_table, lengths, scale):
        breakpoint()
        return solve(q, k_cache, v_cache, page_table, lengths, scale)
    """
    done = check(source)
    assert (done.status, "--debug pdb" in done.stdout) == (3, True), done.stdout
    words = "paged_attention/len=7", "--kernel", kernel_file(source), "--device=cpu", "--debug=pdb"
    done = subprocess.run(
        [sys.executable, "-m", "kvgate", "check", *words],
        env=environment,
        input="p 6 * int(lengths[0])\ncontinue\n",
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, "(Pdb) 42" in done.stderr) == (0, True), done.stdout + done.stderr


def test_a_compilers_reason_is_in_the_findings_one_line():
    error = ValueError("at 25:9:\n    tl.arange(0, 6)\n    ^\nthe range must be a power of 2")
    last = describe_error(error).splitlines()[-1]
    assert last == "ValueError: at 25:9: the range must be a power of 2"


STRAY = """
import ctypes
@cpu()
def mine(lengths):
    ctypes.string_at(lengths.ctypes.data + lengths.nbytes, 4)
"""


def test_a_segfault_shows_the_kernels_own_line(check, tmp_path):
    finding = check(STRAY, "--check", "guard").finding
    line = len((tmp_path / "mine.py").read_text().splitlines())
    assert finding["kind"] == "out_of_bounds_read"
    assert f'mine.py", line {line} in mine' in finding["details"]["traceback"]
    assert "binding.py" not in finding["details"]["traceback"]


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_stops_at_the_fault(kernel_file, environment):
    words = "paged_attention/len=7", "--kernel", kernel_file(STRAY), "--device=cpu", "--debug=gdb"
    done = subprocess.run(
        [sys.executable, "-m", "kvgate", "check", *words],
        env=environment,
        input='printf "at signal %d\\n", $_siginfo.si_signo\nquit\n',
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, "at signal 11" in done.stderr) == (1, True), done.stdout + done.stderr


CUT = """
@cpu(features="lse", declaration={{"cut.q": 16, "cut.k_cache": 48}})
def mine(q_front, q_back, k_cache_front, k_cache_back, v_cache, page_table, lengths, scale):
    parts = q_front, q_back, k_cache_front, k_cache_back
    assert all(part.flags.c_contiguous for part in parts)
    {stray}
    q, k_cache = np.concatenate(parts[:2], -1), np.concatenate(parts[2:], -1)
    return solve(q, k_cache, v_cache, page_table, lengths, scale)
"""


def test_the_parts_of_a_cut_are_guarded_tensors_of_their_own(check):
    stray = "np.lib.stride_tricks.as_strided(q_front, [q_front.size + 1], [2]).copy()"
    finding = check(CUT.format(stray=stray), "--check", "guard").finding
    assert (finding["kind"], finding["details"]["buffer"]) == ("out_of_bounds_read", "q_front")


@pytest.mark.parametrize("placement", ["", ",placement=heads-2", ",placement=context-2"])
def test_a_cut_reaches_shards_and_timings(run_kvgate, kernel_file, placement):
    case = f"paged_attention/batch=2,len=5:40,heads=4,kv_heads=2,dim=64{placement}"
    flags = "--kernel", kernel_file(CUT.format(stray="")), "--workers=1", "--samples=1"
    done = run_kvgate("bench", case, *flags, out=True)
    assert (done.status, done.verdicts) == (0, {"pass"}), done.stdout + done.stderr


def test_a_cut_of_no_input_is_refused(check):
    done = check(CUT.format(stray=""), options=",declare.cut.out=8")
    assert (done.status, "cut.out: paged_attention has no" in done.stderr) == (2, True), done.stderr
