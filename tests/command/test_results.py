import json
import re
import statistics
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

SCHEMA = json.loads((Path(__file__).parents[2] / "schemas/results.schema.json").read_text())
QUICK = ["smoke", "--check", "values"]


def keys(run):
    return sorted((record["case"], record["kernel"], record["check"]) for record in run.records)


def test_results_follow_the_schema_and_the_summary_counts_them(kvgate):
    run = kvgate("check", *QUICK, "--kernel", "cpu", "--kernel", "faults:scale_off")
    jsonschema.validate(run.document, SCHEMA)
    verdicts = [record["verdict"] for record in run.records]
    assert {"pass", "fail"} <= set(verdicts)
    assert all(verdicts.count(name) == count for name, count in run.document["summary"].items())
    assert len(set(keys(run))) == len(verdicts)


def test_the_summary_names_a_kernel_that_got_no_case(kvgate):
    kernels = "--kernel", "cpu", "--kernel", "faults:tile_page_ids"
    run = kvgate("check", *QUICK, "--filter", "topk", *kernels)
    assert re.findall("no case ran on (.*)", run.stdout) == [
        "faults:tile_page_ids, which implements mla_decode"
    ]


def test_bench_times_both_kernels_in_each_worker(kvgate):
    run = kvgate(
        "bench", "mla_decode/len=64", "--against", "cpu", "--workers", "2", "--samples", "4"
    )
    jsonschema.validate(run.document, SCHEMA)
    assert [(k["name"], k["role"]) for k in run.document["kernels"]] == [
        ("cpu", "subject"),
        ("cpu@2", "against"),
    ]
    for record in run.records:
        timing = record["timing"]
        assert [len(samples) for samples in timing["samples"]] == [4, 4]
        median = statistics.median(timing["samples"][0] + timing["samples"][1])
        assert timing["median_us"] == pytest.approx(median, abs=0.01)
        assert timing["bytes"] > 64 * 576 * 2
        assert timing["floor_us"] > 0


def test_bench_sums_up_each_other_kernel(kvgate):
    cases = ["mla_decode/len=64", "mla_decode/len=200"]
    run = kvgate("bench", *cases, "--against", "cpu", "--samples", "1")
    times = {(r["case"], r["kernel"]): r["timing"]["median_us"] for r in run.records}
    ratios = {case: times[case, "cpu@2"] / times[case, "cpu"] for case in cases}
    line = r"time of cpu@2 over cpu: geometric mean (\S+) of 2 rows; .* highest \S+ \((.*)\)"
    mean, highest = re.search(line, run.stdout).groups()
    assert float(mean) == pytest.approx(statistics.geometric_mean(ratios.values()), abs=0.002)
    assert ratios[highest] == pytest.approx(max(ratios.values()), abs=0.002)


def test_bench_judges_each_kernel_on_its_own_answer(kvgate):
    others = ["--against=faults:scale_off", "--against=cpu"]
    run = kvgate("bench", "mla_decode/len=64", *others, "--workers=2", "--samples=1")
    verdicts = {record["kernel"]: record["verdict"] for record in run.records}
    assert verdicts == {"cpu": "pass", "faults:scale_off": "fail", "cpu@2": "pass"}


def test_bench_gives_a_wrong_kernel_no_time(kvgate):
    run = kvgate("bench", "mla_decode/len=64", "--kernel", "faults:scale_off", "--samples", "1")
    assert run.finding["kind"].startswith("wrong_")
    assert "timing" not in run.records[0]


def test_shards_hold_every_case_once(kvgate):
    shards = [keys(kvgate("check", *QUICK, "--shard", f"{i}/3")) for i in (1, 2, 3)]
    assert all(shards)
    assert sorted(key for shard in shards for key in shard) == keys(kvgate("check", *QUICK))


def test_a_filter_picks_by_id_or_row_and_an_empty_run_is_no_pass(kvgate):
    assert {r["operator"] for r in kvgate("check", *QUICK, "--filter", "mla*").records} == {
        "mla_decode"
    }
    assert (
        kvgate("list", "cases", "board", "--filter", "A1").stdout
        == "paged_attention/batch=64,len=4096\n"
    )
    assert kvgate("check", *QUICK, "--filter", "nothing").status == 2


def test_a_kernels_words_stay_text(kvgate, misbehaving, tmp_path):
    junit = tmp_path / "new folder/junit.xml"
    cases = ["paged_attention/len=0", "paged_attention/kv=fp8", "--check", "values"]
    run = kvgate("check", *cases, "--kernel", f"{misbehaving}:complains", "--junit", junit)
    assert "\x1b" not in run.stdout + run.stderr
    suite = ElementTree.parse(junit).find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["2", "1", "1"]
    assert '<b>&"' in suite.find("testcase/failure").get("message")
