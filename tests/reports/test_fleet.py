import csv
import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from generated import case_ids, document, save, timed
from nodes import node as whole_node
from nodes import slow_down

from kvgate_reports.qualify import model
from kvgate_reports.qualify.judge import judge
from kvgate_reports.qualify.profile import Profiles

CASES = case_ids(6)


def card(node, ordinal, speed, random):
    """Cards spread by 1%, and each measurement by 0.5% more."""
    own = speed * random.normal(1, 0.01)
    times = (own * random.normal(1, 0.005, 1 + len(CASES))).tolist()
    return {
        "device": f"cuda:{ordinal}",
        "identity": {"facts": {"name": "Made-up GPU", "serial": f"{node}-{ordinal}"}},
        "ceilings": {"rates": {"read_gb_s": 3000 / times.pop()}},
        "speeds": {
            case: {"row": f"R{row}", "us": 100 * time, "floor_us": 80, "timer": "cupti"}
            for row, (case, time) in enumerate(zip(CASES, times, strict=True))
        },
        "soak": {"digest": "v1-a"},
    }


def write_fleet(folder, nodes, slow=(), cards=2, change=lambda node, cards: None):
    random = np.random.default_rng(0)
    for node in (f"n{number:04}" for number in range(nodes)):
        members = [card(node, i, 1.07 if (node, i) in slow else 1, random) for i in range(cards)]
        change(node, members)
        content = {
            "qualification_version": 1,
            "started": "2026-01-01T00:00:00Z",
            "seconds": 1,
            "host": node,
            "kvgate": {},
            "case_list": {"level": "quick", "version": 1, "hash": "a", "cases": 1},
            "cards": members,
        }
        save(folder / node / "report.json", content)


def to_return(folder):
    with (folder / "return.csv").open(newline="") as file:
        return {row["serial"] or row["node"]: row["why"] for row in csv.DictReader(file)}


def test_ten_slow_nodes_in_a_thousand_are_found_and_no_others(report, tmp_path):
    slow = [(f"n{number:04}", 0) for number in range(7, 1000, 100)]
    write_fleet(tmp_path, 1000, slow, cards=1)
    assert report("fleet", tmp_path).status == 1
    found = to_return(tmp_path)
    assert sorted(found) == [f"{node}-0" for node, _ in slow]
    assert all(
        "longer than the median of 1,000 like cards: overall +" in why for why in found.values()
    )


def test_a_healthy_fleet_returns_nothing(report, tmp_path):
    write_fleet(tmp_path, 50)
    assert (report("fleet", tmp_path).status, to_return(tmp_path)) == (0, {})


def test_digests_counts_and_failed_tests(report, tmp_path):
    def change(node, cards):
        if node == "n0001":
            cards[1]["soak"]["digest"] = "v1-b"
        if node == "n0002":
            cards.pop()
        if node == "n0003":
            cards[0]["identity"]["facts"]["serial"] = "=1+1"
            cards[0]["tests"] = [{"name": "soak", "outcome": "fail", "detail": "<i>flipped"}]

    write_fleet(tmp_path, 8, change=change)
    done = report("fleet", tmp_path)
    assert to_return(tmp_path) == {
        "n0001-1": "its soak's digest differs from 14 like cards",
        "'=1+1": "soak: <i>flipped",
    }
    assert "it has 1 card, and most like nodes have 2" in done.out
    assert "&lt;i&gt;flipped" in (tmp_path / "fleet.html").read_text()


def test_plain_results_make_a_fleet_and_a_bad_file_is_named(report, tmp_path):
    for node, time in enumerate([100, 100.5, 99.5, 100.2, 110]):
        content = document([timed(case, [time]) for case in CASES])
        content["environment"]["host"]["name"] = f"n{node}"
        save(tmp_path / f"{node}.json", content)
    (tmp_path / "cut.json").write_text(json.dumps(content)[:50])
    done = report("fleet", "report", tmp_path)
    assert (done.status, list(to_return(tmp_path)), "cut.json" in done.err) == (1, ["n4"], True)


def add_nodes(folder, numbers, change=lambda report: None, **options):
    """Nodes as `qualify` leaves them."""
    for number in numbers:
        content = whole_node(np.random.default_rng(number), **{"host": f"n{number}"} | options)
        change(content)
        judged = model.parse(json.dumps(content).encode(), Path("made up"))
        judge(judged, Profiles())
        save(folder / f"slot{number}" / "report.json", judged)


def flip(report):
    report["cards"][3]["soak"]["failure"] = "one flipped bit"


def fleet_document(folder):
    content = json.loads((folder / "fleet.json").read_text())
    schema = json.loads((Path(__file__).parents[2] / "schemas/fleet.schema.json").read_text())
    jsonschema.validate(content, schema)
    return content


def test_hosts_that_share_a_name_lose_no_card(report, tmp_path):
    add_nodes(tmp_path, [0], flip, host="localhost")
    add_nodes(tmp_path, range(1, 4), host="localhost")
    for _ in range(2):  # The second time, its own outputs are in the folder.
        done = report("fleet", tmp_path)
        assert (done.status, "32 cards on 4 nodes: 1 to return\n" in done.out) == (1, True)
    assert "localhost (slot0)" in done.out


@pytest.mark.parametrize(
    ("change", "returned"),
    [
        (flip, 1),
        (lambda report: None, 0),
        (lambda report: report["cards"][3].update(soak={"not_run": "it was interrupted"}), 1),
    ],
)
def test_a_retest_replaces_what_it_tested_and_keeps_the_record(report, tmp_path, change, returned):
    add_nodes(tmp_path, [0], flip)
    add_nodes(tmp_path, [1, 2])
    add_nodes(tmp_path / "again", [0], change, host="n0.example.org", day=2)
    assert f"24 cards on 3 nodes: {returned} to return, 8 retested" in report("fleet", tmp_path).out
    records = [
        old["faults"] for card in fleet_document(tmp_path)["cards"] for old in card["earlier"]
    ]
    assert sorted(records) == [[]] * 7 + [["soak: one flipped bit"]]


def test_a_card_that_was_swapped_out_is_still_to_be_returned(report, tmp_path):
    add_nodes(tmp_path, [0], flip)
    new = {"uuid": "GPU-new", "serial": "1"}
    add_nodes(tmp_path / "b", [0], lambda r: r["cards"][3]["identity"]["facts"].update(new), day=2)
    assert "9 cards on 1 node: 1 to return, 7 retested" in report("fleet", tmp_path).out


@pytest.mark.parametrize("marking", [{"vbios": "B"}, {}])
@pytest.mark.parametrize("later", [5, 12, 19])
def test_a_second_lot_is_noted_and_hides_no_slow_card(report, tmp_path, later, marking):
    def second_lot(content):
        for card in content["cards"]:
            card["identity"]["facts"] |= marking
            slow_down(card, 1.04)
        if content["host"] == "n0":
            slow_down(content["cards"][0], 1.055)

    add_nodes(tmp_path, range(later), second_lot)
    add_nodes(tmp_path, range(later, 24))
    assert "comes in 2 lots" in report("fleet", tmp_path).out
    assert len(to_return(tmp_path)) == 1
    (lots,) = (each["lots"] for each in fleet_document(tmp_path)["models"])
    assert sorted(lot["cards"] for lot in lots) == sorted([8 * later, 8 * (24 - later)])


def test_a_lot_that_is_far_slower_is_at_fault(report, tmp_path):
    def bad_lot(content):
        for card in content["cards"]:
            card["identity"]["facts"]["vbios"] = "B"
            slow_down(card, 1.1)

    add_nodes(tmp_path, [0], bad_lot)
    add_nodes(tmp_path, range(1, 4))
    assert "8 to return" in report("fleet", tmp_path).out


def test_a_node_with_slow_collectives_stands_out_beside_others(report, tmp_path):
    add_nodes(tmp_path, [0], lambda r: r["collectives"]["rates"].update(all_reduce_4096k_gb_s=30))
    add_nodes(tmp_path, range(1, 4))
    done = report("fleet", tmp_path)
    assert (done.status, "0 to return, 1 faulty node" in done.out) == (1, True)


def test_a_report_of_laxer_rules_is_judged_by_todays_too(report, tmp_path):
    content = whole_node(np.random.default_rng(0))
    content["cards"][0]["soak"]["samples"][-1]["ecc_corrected"] = 5000
    save(tmp_path / "report.json", content | {"verdict": "qualified"})
    assert report("fleet", tmp_path).status == 1


@pytest.mark.parametrize("content", ['{"qualification_version": 2}', '{"qualification_ver'])
def test_a_report_that_cannot_be_read_counts_as_not_tested(report, tmp_path, content):
    add_nodes(tmp_path, [0])
    (tmp_path / "other.json").write_text(content)
    done = report("fleet", tmp_path)
    assert (done.status, "1 unreadable file counted as not tested" in done.out) == (2, True)
    assert "other.json" in fleet_document(tmp_path)["not_tested"][0]


@pytest.mark.parametrize(
    "options",
    [
        ("--shards", "2"),
        ("--shards", "2", "--", "check", "--out=x"),
        ("--nodes", "a", "--", "--level", "huge"),
    ],
)
def test_mistakes_are_found_before_any_job_is_submitted(report, tmp_path, options):
    assert report("fleet", "submit", tmp_path / "run", *options).status == 2
    assert not (tmp_path / "run").exists()
