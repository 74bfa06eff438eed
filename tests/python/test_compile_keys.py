"""Kernels that compile for each shape."""

import json

import pytest

# Notes each head dim that it "compiles" for, and the dims of the cases that it runs.
JIT = """
import pathlib, time
seen = set()
@cpu(compiles_on="dim", features="fp16 multi_token")
def mine(q, k_cache, v_cache, page_table, lengths, scale):
    with open(pathlib.Path(__file__).with_name("log"), "a") as log:
        print(q.shape[-1], file=log)
    if q.shape[-1] not in seen:
        seen.add(q.shape[-1])
        time.sleep(COMPILE_SECONDS)
    return solve(q, k_cache, v_cache, page_table, lengths, scale)[0]
"""
CASES = [f"paged_attention/len={n},heads=2,kv_heads=1,dim={d}" for n in (3, 4, 5) for d in (8, 16)]


@pytest.fixture
def jit(kernel_file):
    return ["--kernel", kernel_file(JIT + "COMPILE_SECONDS = 0"), "--device", "cpu"]


def test_the_first_call_of_a_key_is_no_hang(check):
    done = check(JIT + "COMPILE_SECONDS = 1.5", "--timeout", "0.5")
    assert done.verdicts == {"pass"}


def test_without_a_key_it_is_one_unless_the_kernel_says_so(check):
    undeclared = JIT.replace('compiles_on="dim", ', "") + "COMPILE_SECONDS = 1.5"
    assert check(undeclared, "--timeout", "0.5").finding["kind"] == "hang"
    marked = undeclared.replace("time.sleep(", "with kvgate.compiling(): time.sleep(")
    assert check(marked, "--timeout", "0.5").verdicts == {"pass"}


def test_one_case_of_each_key_comes_first_and_the_rest_follow_by_key(run_kvgate, jit):
    jobs = json.loads(run_kvgate("check", *CASES, *jit, "--dry-run").stdout)
    dims = [int(job["case"].split("dim=")[1]) for job in jobs]
    first, second = dims[:2]
    assert first != second
    assert dims[2:] == [first, first, second, second]


def test_keys_beyond_the_cap_are_reported_unless_required(run_kvgate, jit):
    flags = [*CASES, *jit, "--check", "values", "--max-compiles", "1"]
    records = run_kvgate("check", *flags, out=True).records
    assert sorted(record["verdict"] for record in records) == ["pass"] * 3 + ["unsupported"] * 3
    assert all("--max-compiles" in r["reason"] for r in records if r["verdict"] != "pass")
    assert run_kvgate("check", *flags, "--require", "*", out=True).verdicts == {"pass"}


def test_a_suite_keeps_its_other_values_on_the_chosen_keys(run_kvgate, jit, tmp_path):
    groups = [{"case": case} for case in (CASES[0], CASES[2], CASES[5] + ",kv=fp16")]
    (tmp_path / "suite.json").write_text(json.dumps({"groups": groups}))
    flags = tmp_path / "suite.json", *jit, "--check", "values", "--max-compiles", "1"
    records = run_kvgate("check", *flags, out=True).records
    passed = {record["case"] for record in records if record["verdict"] == "pass"}
    assert passed == {CASES[0], CASES[2], CASES[4] + ",kv=fp16"}


def test_warm_runs_one_case_of_each_key(run_kvgate, jit, tmp_path):
    done = run_kvgate("warm", *CASES, *jit)
    assert done.status == 0, done.stderr
    assert "2 of 2 compile keys" in done.stdout
    dims = (tmp_path / "log").read_text().split()
    assert dims.count("8") == dims.count("16") > 0


def test_warm_passes_over_a_case_that_is_declined_late(run_kvgate, kernel_file):
    declines = JIT.replace(
        "    with open", '    kvgate.require(q.shape[-1] == 8, "no")\n    with open'
    )
    flags = ["--kernel", kernel_file(declines + "COMPILE_SECONDS = 0"), "--device", "cpu"]
    done = run_kvgate("warm", *CASES, *flags)
    assert done.status == 0, done.stderr
    assert "1 of 2 compile keys are warm\n1 were not compiled" in done.stdout
    assert run_kvgate("warm", CASES[1], *flags).status == 3


def test_an_unknown_axis_is_bad_input(check):
    done = check('@cpu(compiles_on="dims")\ndef mine(): pass')
    assert done.status == 2
    assert "dim" in done.stderr.replace("dims", "")
