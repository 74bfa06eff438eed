import json

import pytest

SHAPE = "heads=4,kv_heads=2,dim=64,data=census"
CASES = [f"paged_attention/len={length},{SHAPE}" for length in (40, 50, 60)]
LINK = "https://example.org/issues/1"


@pytest.fixture
def known(tmp_path):
    return tmp_path / "known.json"


@pytest.fixture
def check(run, known):
    def check_with(kernel, *entries, more=()):
        listed = [{"reason": "under repair", "link": LINK, **entry} for entry in entries]
        known.write_text(json.dumps({"known_failures": listed}))
        words = ("--kernel", kernel, "--check", "guard,values", "--jobs", "1")
        return run("check", *CASES, *words, "--known-failures", known, *more)

    return check_with


def test_a_listed_failure_runs_and_does_not_fail_the_run(check):
    done = check("faults:dropped_key", {"case": "paged_attention/*", "kind": "wrong_value"})
    assert done.status == 0, done.text
    assert [r["reason"] for r in done.having("known_failure")] == [f"under repair ({LINK})"] * 3
    assert all("finding" in record for record in done.having("known_failure"))
    assert "UNEXPECTED" not in done.stdout


@pytest.mark.parametrize(
    "other",
    [
        {"case": CASES[:2]},
        {"kind": "hang"},
        {"check": "guard"},
        {"kernel": "x"},
        {"device": "cuda"},
    ],
)
def test_any_other_failure_still_fails_it(check, other):
    assert check("faults:dropped_key", {"case": "*", **other}).status == 1


def test_a_known_fault_is_outside_the_budget_and_spares_no_case(check):
    entry = {"case": CASES[:2], "kind": "out_of_bounds_read"}
    done = check("faults:table_overread", entry, more=("--max-faults", "3"))
    ran = [(r["case"], r["verdict"], r["finding"]["kind"]) for r in done.records if "finding" in r]
    assert ran == [
        (CASES[0], "known_failure", "out_of_bounds_read"),
        (CASES[2], "fail", "out_of_bounds_read"),
    ]
    assert {r["verdict"] for r in done.records if r["case"] == CASES[1]} == {"pass"}


def test_an_unexpected_pass_is_reported(check):
    done = check("faults:none", {"case": "paged_attention/*"}, {"case": "topk/*"})
    assert done.status == 0
    assert done.stdout.count("UNEXPECTED PASS") == 1
    assert LINK in done.stdout


@pytest.mark.parametrize("kernel", ["faults:dropped_key", "faults:table_overread"])
def test_adopted_findings_pass_and_new_ones_fail(run, known, kernel):
    words = ("--kernel", kernel, "--check", "guard,values")
    assert run("check", *CASES[:2], *words, "--write-known-failures", known).status == 0
    assert run("check", *CASES[:2], *words, "--known-failures", known).status == 0
    done = run("check", *CASES, *words, "--known-failures", known)
    assert {record["case"] for record in done.having("fail")} == {CASES[2]}


def test_adopting_again_keeps_what_people_wrote(check, known):
    check("faults:dropped_key", {"case": CASES[0]}, more=("--write-known-failures", known))
    first, second = json.loads(known.read_text())["known_failures"]
    assert (first["reason"], first["link"], first["case"]) == ("under repair", LINK, CASES[0])
    assert second["case"] == CASES[1:]


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [({}, "`case`"), ({"case": []}, "at least one"), ({"case": "*", "knid": "hang"}, "kind")],
)
def test_a_bad_entry_is_refused_by_its_place(check, entry, complaint):
    done = check("faults:none", entry)
    assert done.status == 2
    assert "known_failures[0]" in done.stderr
    assert complaint in done.stderr
