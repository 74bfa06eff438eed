"""What a kernel shows of its own paths, and how much of it a suite reaches."""

import json
import subprocess
from pathlib import Path

import pytest

CASE = "paged_attention/len=0,heads=1,kv_heads=1,dim=8"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("paths") / "two_paths.so"
    here = Path(__file__).parent
    flags = "-shared", "-fPIC", "-fsanitize-coverage=trace-pc", f"-I{here.parents[1]}/include"
    subprocess.run(["cc", *flags, here / "two_paths.c", "-o", built], check=True)
    return built


def test_it_finds_where_the_path_changes(run, library):
    done = run("check", CASE, f"--kernel={library}:right", "--check=paths")
    assert done.status == 0, done.text
    assert done.records[0]["facts"]["changes_at"] == "batch=76:77"


def test_it_finds_a_bug_at_that_value_alone(run, library):
    done = run("check", CASE, f"--kernel={library}:wrong", "--check=values,edges,paths")
    assert [record["check"] for record in done.having("fail")] == ["paths"]
    assert done.having("fail")[0]["finding"]["message"].endswith("with batch=77")


def test_a_kernel_that_cannot_be_watched_is_not_green(run):
    done = run("check", CASE, "--check=paths")
    assert done.status == 3
    assert "-fsanitize-coverage=trace-pc" in done.text


def test_coverage_names_the_pairs_of_features_that_never_ran(run, tmp_path):
    suite = tmp_path / "suite.json"
    ids = "conv_update/channels=8,bias=on,dtype=fp16", "conv_update/channels=8,spare=1"
    suite.write_text(json.dumps({"groups": [{"case": case} for case in ids]}))
    done = run("coverage", suite, "--json")
    pairs = json.loads(done.stdout)[0]["operators"]["conv_update"]
    never = [each["features"] for each in pairs["pairs_never_run"]]
    assert pairs["pairs_run"] == [["bias", "fp16"]]
    assert ["bias", "spare_rows"] in never
    assert ["bias", "fp16"] not in never
    assert ["negative_padding", "zero_padding"] not in never  # No case has both.


def test_a_resumed_run_keeps_its_draw(run, tmp_path):
    suite = tmp_path / "suite.json"
    group = {"case": "merge_states/heads=1,dim=8", "checks": "values"}
    suite.write_text(json.dumps({"ranges": {"moving": True, "max_bytes": 2e3}, "groups": [group]}))
    first = run("check", suite, "--draw=7")
    resumed = run("check", suite, "--resume")
    assert f"resuming: 0 of {len({each['case'] for each in first.records})} cases" in resumed.text
    assert resumed.document["suites"][0]["draw"] == 7
    assert run("check", suite).document["suites"][0]["draw"] > 20260000
