import csv
import json

import numpy as np
import pytest
from generated import case_ids, document, save, timed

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
