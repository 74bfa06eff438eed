import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import resample_gate
from generated import case_ids, document, failed, kernel, record, save, timed
from junitparser import JUnitXml
from markdown_it import MarkdownIt

from kvgate_reports import results
from kvgate_reports.compare import gate, pairs
from kvgate_reports.compare.statistics import Drift, Evidence, Policy, estimate

A, B, C = case_ids(3)
STEADY = [100, 100.2, 99.8, 100.1, 99.9]
HOSTILE = "<img src=x> @team [a](//b) `x` \\| | \x1b[31m\n# ]]>"


@pytest.fixture
def compare(report, tmp_path):
    def run(base, new, *options):
        files = [save(tmp_path / "base.json", base), save(tmp_path / "new.json", new)]
        return report("compare", *files, *options)

    return run


def scaled(factor):
    return [time * factor for time in STEADY]


def against(base, new):
    records = [timed(case, times) for case, times in new.items()]
    records += [timed(case, times, kernel="mine@2") for case, times in base.items()]
    return document(records, kernels=[kernel(), kernel("mine@2", "against")])


def test_generated_results_follow_the_schema():
    schema = json.loads((Path(__file__).parents[2] / "schemas/results.schema.json").read_text())
    jsonschema.validate(document([timed(A, STEADY), failed(B), record(C)]), schema)


@pytest.mark.parametrize(
    ("times", "verdict", "status"),
    [
        (scaled(1.03), "slower", 1),
        (scaled(0.95), "faster", 0),
        (scaled(1.005), "same", 0),
        ([90, 115, 100, 108, 95], "undecided", 3),
        ([97, 103, 100, 102, 98], "inconclusive", 0),
        ([108], "slower", 1),
        ([*scaled(1.05)[1:], 112], "slower", 1),
        ([102], "inconclusive", 0),
        ([100], "inconclusive", 0),
        ([150], "slower", 1),
    ],
)
def test_speed_verdicts_in_two_files_and_in_one(compare, report, tmp_path, times, verdict, status):
    two = compare(document([timed(A, STEADY)]), document([timed(A, times)]))
    one = report("compare", save(tmp_path / "one.json", against({A: STEADY}, {A: times})))
    for done in (one, two):
        assert done.status == status
        assert done.out.endswith(f": 1 {verdict}\n")
        assert ("Warning" in done.out) == (verdict == "inconclusive")


def test_strict_does_not_pass_an_inconclusive_case(compare):
    done = compare(document([timed(A, STEADY)]), document([timed(A, [102])]), "--strict")
    assert done.status == 3


def test_false_alarms_are_held_over_a_run_of_many_cases():
    random = np.random.default_rng(1)
    policy, cases, runs = Policy(false_alarms=0.05, tolerance=1e-9), 20, 600
    alarms = 0
    for base, new in random.normal(0, 0.02, (runs, 2, cases, 5)).tolist():
        found = (
            estimate(Evidence(a, b, 0.1), policy.false_alarms / cases, Drift())
            for a, b in zip(base, new, strict=True)
        )
        alarms += any(each.verdict(policy) == "slower" for each in found)
    assert 0.015 < alarms / runs < 0.06


def test_one_case_must_show_more_among_many(compare):
    def status(cases):
        times = [100, 101, 99, 100.5, 99.5]
        base = [timed(case, times) for case in case_ids(cases)]
        return compare(document(base), document([timed(A, np.multiply(times, 1.032)), *base[1:]]))

    assert (status(1).status, status(200).status) == (1, 0)


@pytest.mark.parametrize(("second", "verdict"), [(1, "same"), (1.04, "slower")])
def test_suspects_are_judged_on_fresh_data(second, verdict):
    def pair_of(base, new):
        return pairs.within(results.parse(json.dumps(against(base, new)).encode(), "made up"))[0]

    def again(pair, cases):
        assert cases == [A, B]
        return pair_of(dict.fromkeys(cases, STEADY), dict.fromkeys(cases, scaled(second)))

    first = pair_of(dict.fromkeys([A, B, C], STEADY), {A: scaled(1.1), B: [95, 110], C: STEADY})
    rows = gate.judge([first], Policy(), again=again).comparisons[0].timed.values()
    assert [row.verdict for row in rows] == [verdict, verdict, "same"]


def test_on_measured_workers_no_alarm_is_false_and_slowdowns_are_caught():
    pool = resample_gate.load(Path(__file__).with_name("measured_workers.json"))
    random = np.random.default_rng(0)
    assert {resample_gate.compare(pool, random) for _ in range(20)} == {0}
    assert {resample_gate.compare(pool, random, pool, 0.02) for _ in range(20)} == {1}
    assert {resample_gate.compare(pool, random, [case], 0.05) for case in pool} == {1}
    assert resample_gate.compare(pool, random, workers=1) == 0
    assert resample_gate.compare(pool, random, pool, 0.04, workers=1) == 1


@pytest.mark.parametrize(("word", "said"), [("", "all cases (40)"), ("fp8", "kv=fp8 (20)")])
def test_cases_that_move_together_are_evidence(compare, tmp_path, word, said):
    random = np.random.default_rng(0)

    def run(change):
        times = {case: random.normal(100, 0.8, 5) for case in case_ids(40)}
        return document([timed(c, t * (1 + change * (word in c))) for c, t in times.items()])

    done = compare(run(0), run(0.02), "--junit", tmp_path / "gate.xml")
    assert (done.status, f"slower together: {said}" in done.out) == (1, True), done.out
    assert "geometric mean" in (tmp_path / "gate.xml").read_text()


def test_one_disturbed_worker_is_not_many_slower_cases(compare):
    base = document([timed(case, STEADY) for case in case_ids(40)])
    assert compare(base, document([timed(c, [*STEADY[1:], 108]) for c in case_ids(40)])).status == 0


def test_a_slower_machine_is_no_alarm(compare):
    base = document([timed(A, STEADY), timed(B, STEADY)])
    done = compare(base, document([timed(A, scaled(1.05), 84), timed(B, scaled(1.2), 84)]))
    assert "the floor kernel's time changed by +5.0%" in done.out
    assert done.out.endswith("1 slower, 1 inconclusive\n")
    busy = document([timed(A, scaled(1.3), 104), timed(B, scaled(1.3), 104)])
    assert (compare(base, busy).status, compare(busy, base).status) == (3, 0)


@pytest.mark.parametrize(("change", "status"), [(1.047, 0), (1.12, 1)])
def test_another_card_may_differ_by_more_than_its_floor_does(compare, change, status):
    base = document([timed(case, STEADY) for case in (A, B, C)], device={"uuid": "a"})
    records = [timed(case, scaled(change), 81.2) for case in (A, B, C)]
    assert compare(base, document(records, device={"uuid": "b"})).status == status
    assert compare(base, document(records, device={"uuid": "a"})).status == 1


REVISED = [{"name": "nightly", "version": 2, "hash": "bb"}]
OTHER = [{"name": "smoke", "version": 1, "hash": "bb"}]


@pytest.mark.parametrize(
    ("records", "more", "status", "said"),
    [
        ([record(A), record(B)], {}, 0, "no new failure in 2 results"),
        ([record(A), failed(B)], {}, 1, f"again:  kvgate check {B}"),
        ([record(A), failed(B)], {"suites": REVISED}, 1, "new failure"),
        ([record(A), record(B), failed(C)], {}, 1, "the base never met"),
        ([record(A)], {"suites": REVISED}, 3, "left the suite"),
        ([record(A), record(B), record(C)], {"suites": REVISED}, 0, "revised"),
        ([record(A), record(B)], {"unchecked": ["guard never ran"]}, 3, "guard never ran"),
        ([record(A), record(B)], {"guard": "canary"}, 3, "weaker guards"),
        ([record(A), failed(B), record(B)], {}, 1, "new failure"),
        ([record(A), failed(C)], {"suites": REVISED}, 1, "the base never met"),
        ([record(A), record(B), failed(C) | {"name": "explored"}], {}, 1, "the base never met"),
        ([record(A)], {}, 1, "vanished"),
        ([record(A)], {"suites": OTHER}, 1, "vanished"),
        ([record(A), record(C)], {"kernels": [kernel(features=["lse", "splits"])]}, 0, "replaced"),
        ([record(A), record(B, "unsupported")], {}, 1, "became unsupported"),
        ([record(A), record(B, "known_failure")], {}, 0, "newly listed"),
        ([record(A), record(B, "not_run")], {}, 3, "did not run"),
        ([record(A)], {"complete": False}, 3, "interrupted"),
        ([record(C)], {"suites": REVISED}, 3, "no case that the base ran passes"),
        ([record(A), record(B)], {"device": {"driver": "590.2"}}, 0, "from 580.1 to 590.2"),
    ],
)
def test_what_fails_the_gate(compare, records, more, status, said):
    done = compare(document([record(A), record(B)], guard="pages"), document(records, **more))
    assert (done.status, said in done.out) == (status, True), done.out


@pytest.mark.parametrize(
    "worse", [failed(B, kind="out_of_bounds_write"), failed(B) | {"bound_share": 400}]
)
def test_an_old_failure_does_not_excuse_another(compare, worse):
    base = document([record(A), failed(B) | {"bound_share": 1.5}])
    done = compare(base, document([record(A), worse]))
    assert (done.status, "fails in another way" in done.out) == (1, True)


@pytest.mark.parametrize(("verdict", "status"), [("pass", 0), ("fail", 1), ("unsupported", 3)])
def test_a_kernel_that_only_the_new_run_has_is_judged(compare, verdict, status):
    new = document([record(A), record(A, verdict, "added")], kernels=[kernel(), kernel("added")])
    assert compare(document([record(A)]), new).status == status


def test_a_declaration_that_query_changes_is_compared_case_by_case(compare):
    def run(**queried):
        ids = {"a": A, "b": B, "c": C}
        records = [record(ids[name], declaration=keys) for name, keys in queried.items()]
        return document(records, kernels=[kernel(probabilities="output")])

    loose, strict = {"probabilities": "e4m3"}, {"probabilities": "fp32"}
    done = compare(run(a={}, b=loose), run(a=loose, b=loose))
    assert (done.status, "from output to e4m3, through query" in done.out) == (1, True)
    assert compare(run(a=strict), run(a={})).status == 1
    assert compare(run(a={}), run(a={}, c={"padding.lengths": "64"})).status == 1
    assert compare(run(a=loose), run(a=loose, c=loose)).status == 0
    assert compare(run(a=loose), run(a={})).status == 0


def test_old_failures_warn_and_fixes_are_noted(compare):
    done = compare(document([failed(A), failed(B)]), document([failed(A), record(B)]))
    assert done.status == 0
    assert "still failing" in done.out
    assert "fixed" in done.out
    assert compare(document([failed(A)]), document([failed(A)])).status == 3


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        ({"determinism": "rerun"}, {"determinism": "none"}),
        ({"probabilities": "output"}, {"probabilities": "e4m3"}),
        ({"page_tail": "any"}, {"page_tail": "finite"}),
        ({}, {"freed_pages": "finite"}),
        ({"alignment": "16"}, {"alignment": "128"}),
        ({"prescale": "256"}, {"prescale": "1"}),
        ({"split_tile": "0"}, {"split_tile": "64"}),
        ({"split_tile": "64"}, {"split_tile": "32"}),
        ({}, {"padding.page_table": "8"}),
        ({"oldest_gpu": "sm_80"}, {"oldest_gpu": "sm_90"}),
        ({"oldest_gpu": "sm_80"}, {}),
        ({"logits_tail": "untouched"}, {"logits_tail": "garbage"}),
        ({"features": ["lse", "splits"]}, {"features": ["lse"]}),
    ],
)
def test_only_a_loosened_declaration_fails(compare, strict, loose):
    tight, slack = (document([record(A)], kernels=[kernel(**each)]) for each in (strict, loose))
    assert "loosened declaration" in compare(tight, slack).out
    assert (compare(tight, slack).status, compare(slack, tight).status) == (1, 0)


def test_a_redefined_operator_is_a_loosened_declaration(compare):
    old, new = (document([record(A)], operators={"acme.norm": {"hash": h}}) for h in "ab")
    assert (compare(old, old).status, compare(old, new).status) == (0, 1)


def test_a_run_that_did_not_start_never_passes(compare):
    good, none = document([record(A)]), document([], error="no GPU", complete=False, kernels=[])
    for done in (compare(good, none), compare(none, good), compare(none, none)):
        assert (done.status, "no GPU" in done.err) == (3, True)


def test_other_devices_and_timers(compare):
    base = document([timed(A, STEADY)])
    other = document([timed(A, STEADY)], device={"name": "Other GPU"})
    assert "--other-device" in compare(base, other).err
    assert (compare(base, other).status, compare(base, other, "--other-device").status) == (2, 0)
    assert compare(base, document([timed(A, STEADY, timer="events")])).status == 3


def test_a_changed_clock_is_pointed_out(compare):
    def at(clock):
        content = document([timed(A, STEADY)])
        content["environment"]["readings"] = {"sm_clock_mhz": clock}
        return content

    assert "sm clock mhz changed from 1980 to 1410" in compare(at(1980), at(1410)).out
    assert "clock" not in compare(at(1980), at(1965)).out


def test_folders_of_shards(report, tmp_path):
    base = save(tmp_path / "base.json", document([record(A), record(B)]))
    save(tmp_path / "new/1.json", document([record(A)], shard={"index": 1, "count": 2}))
    assert report("compare", base, tmp_path / "new").status == 3
    save(tmp_path / "new/2.json", document([record(B)], shard={"index": 2, "count": 2}))
    assert report("compare", base, tmp_path / "new").status == 0


@pytest.mark.parametrize(
    "other",
    [
        {"kernels": [kernel() | {"hash": "1"}]},
        {"kernels": [kernel(exp="polynomial")]},
        {"suites": REVISED},
        {"guard": "canary"},
        {"sources": {"/a/helper.py": "2"}},
    ],
)
def test_shards_of_two_runs_are_refused(report, tmp_path, other):
    first = document([record(A)], shard={"index": 1, "count": 2}, sources={"/a/helper.py": "1"})
    save(tmp_path / "1.json", first)
    save(tmp_path / "2.json", document([record(B)], shard={"index": 2, "count": 2}, **other))
    done = report("compare", tmp_path, tmp_path)
    assert (done.status, "not the shards of one run" in done.err) == (2, True)


def test_a_retried_shard_keeps_its_failure(report, tmp_path):
    base = save(tmp_path / "base.json", document([record(A), record(B)]))
    save(tmp_path / "new/1.json", document([record(A), failed(B)]))
    retry = document([record(A), record(B)], started="2026-01-01T03:00:00Z")
    save(tmp_path / "new/2.json", retry)
    assert report("compare", base, tmp_path / "new").status == 1


def test_text_stays_text(compare, tmp_path):
    name = {"kernel": HOSTILE}
    base = [timed(HOSTILE, STEADY) | name, record(A) | name]
    new = [timed(HOSTILE, scaled(2)) | name, failed(A, HOSTILE, again=HOSTILE) | name]
    comment, xml = tmp_path / "comment.md", tmp_path / "gate.xml"
    files = (document(records, kernels=[kernel(HOSTILE)]) for records in (base, new))
    done = compare(*files, "--markdown", comment, "--junit", xml)
    assert "\x1b" not in done.out
    html = MarkdownIt().enable("table").render(comment.read_text())
    assert not any(tag in html for tag in ("<img", "<a ", "<h1"))
    assert html.count("<td>") == 6
    assert html.count("<code>&lt;img src=x&gt; @team") >= 5
    (suite,) = JUnitXml.fromfile(str(xml))
    assert (suite.tests, suite.failures) == (3, 2)
    assert "<img src=x>" in list(suite)[2].result[0].message


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (json.dumps(document([record(A)]))[:200], "truncated"),
        ("", "truncated"),
        ('{"benchmarks": []}', "not a kvgate results file"),
        ("[1]", "not a kvgate results file"),
        ('{"schema_version": 2, "results": {}}', "upgrade kvgate"),
        (json.dumps(document([record(A, "maybe")])), "results[0].verdict"),
        (json.dumps(document([record(A)])), "give two"),
    ],
)
def test_bad_input_is_named(report, tmp_path, content, said):
    (tmp_path / "bad.json").write_text(content)
    done = report("compare", tmp_path / "bad.json")
    assert (done.status, said in done.err) == (2, True), done.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(report, tmp_path, encoding):
    text = json.dumps(document([record(A) | {"later_field": 1}]), indent=1).replace("\n", "\r\n")
    (tmp_path / "saved.json").write_bytes(text.encode(encoding))
    assert report("compare", tmp_path / "saved.json", tmp_path / "saved.json").status == 0
