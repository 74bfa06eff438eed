"""Files as a released kvgate stored them. Every later one must read them whole."""

import csv
import io
import json
import subprocess
from datetime import date
from pathlib import Path

from kvgate_reports.history import store

STORED = Path(__file__).parent / "stored/version-1"
CASES = [
    f"paged_attention/batch=2,len={lengths},heads=4,kv_heads=1,dim=64"
    for lengths in ("128:128", "300:64")
]


def stored(name):
    return json.loads((STORED / name).read_text())


def check(folder, *words):
    out = folder / "out.json"
    command = ["kvgate", "check", *words, "--device", "cpu", "--out", out]
    subprocess.run(command, cwd=STORED, check=True, timeout=120)
    return json.loads(out.read_text())


def test_a_history_keeps_its_results_and_acknowledgements():
    skipped = []
    accepted, *runs = store.read(STORED / "history", skipped)
    assert not skipped
    assert accepted == store.Acknowledgement(date(2026, 12, 28), "Rounds P correctly", "*len=300*")
    assert {run.command: len(run.results) for run in runs} == {"bench": 2, "check": 4}


def test_a_history_shows_its_finding_and_exports_its_times(report):
    summary = report("history", "summary", STORED / "history", "--night", "2026-12-28")
    assert summary.status == 1
    assert "1.02 times the given one" in summary.out

    rows = csv.DictReader(io.StringIO(report("export", STORED / "history", "--format=csv").out))
    assert {row["case"]: float(row["median_us"]) for row in rows if row["median_us"]} == {
        record["case"]: record["timing"]["median_us"]
        for record in stored("history/bench.json")["results"]
    }


def test_a_suite_and_its_known_failures_still_match(report, tmp_path):
    words = "suite.json", "--kernel", "faults:scale_off", "--known-failures", "known.json"
    results = check(tmp_path, *words)["results"]
    assert sorted(r["case"] for r in results if r["verdict"] == "known_failure") == CASES
    files = STORED / "history/check.json", tmp_path / "out.json"
    assert "no new failure in 4 results" in report("compare", *files, "--other-device").out


def test_an_id_leaves_out_the_same_defaults(tmp_path):
    now = check(tmp_path, CASES[0], "--check", "values")["defaults"]
    for operator, defaults in stored("history/check.json")["defaults"].items():
        assert defaults.items() <= now[operator].items()


def test_a_dump_keeps_its_id(tmp_path):
    (record,) = check(tmp_path, "step.safetensors", "--check", "values")["results"]
    assert record["case"] == "paged_attention/dump=step.safetensors,hash=3ef2208aadbaa860"


def test_a_qualification_is_judged_by_its_profile(report, tmp_path):
    files = STORED / "qualification.json", "--profile", STORED / "profile.json"
    assert report("qualify", "judge", *files, "--out", tmp_path).status == 1
    cards = json.loads((tmp_path / "report.json").read_text())["cards"]
    failed = [[t["name"] for t in card["tests"] if t["outcome"] == "fail"] for card in cards]
    assert failed == [[], ["read_gb_s"]]
    for card, before in zip(cards, stored("qualification.json")["cards"], strict=True):
        assert (card["speeds"], card["soak"]) == (before["speeds"], before["soak"])


RELEASED = STORED.parent / "145bfcd"


def test_the_releases_history_report_and_profile_open_whole(report, tmp_path):
    skipped = []
    runs = list(store.read(RELEASED / "history", skipped))
    assert not skipped
    assert {run.command: len(run.results) for run in runs} == {"bench": 3, "check": 12}
    files = RELEASED / "qualification.json", "--profile", RELEASED / "profile.json"
    assert report("qualify", "judge", *files, "--out", tmp_path).status != 2
    (card,) = json.loads((tmp_path / "report.json").read_text())["cards"]
    assert (
        card["speeds"]
        == json.loads((RELEASED / "qualification.json").read_text())["cards"][0]["speeds"]
    )


def test_the_releases_known_failures_still_excuse_their_cases(tmp_path):
    flags = "--kernel", "faults:table_overread", "--known-failures", RELEASED / "known.json"
    assert check(tmp_path, RELEASED / "suite.json", *flags)["summary"]["known_failure"] == 3


def test_the_releases_journal_is_resumed(tmp_path):
    header, *lines = (RELEASED / "killed.json.journal").read_text().splitlines()
    words = RELEASED / "many.json", "--kernel", RELEASED / "attention.py"
    # A journal is of one model of processor.
    header = json.loads(header)
    header["environment"]["device"] = check(tmp_path, CASES[0], "--check", "values")["environment"][
        "device"
    ]
    (tmp_path / "out.json.journal").write_text("\n".join([json.dumps(header), *lines, ""]))
    results = check(tmp_path, *words, "--resume")["results"]
    assert results[:3] == [json.loads(line)[0] for line in lines]
    assert len(results) == 4
