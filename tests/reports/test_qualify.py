"""Whole qualifications on a plug-in with two devices, of which the second may have a defect."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from waiting import descendants, is_alive, until

from kvgate_reports.commands import qualify


@pytest.fixture(scope="module")
def good(plugin, tmp_path_factory):
    """A folder with a sound run's report, and the profile that was made from it."""
    folder = tmp_path_factory.mktemp("good")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEFECT", "steady")
        assert qualify.main([f"--device={plugin}", "--soak=1", f"--out={folder}"]) == 0
    assert qualify.main(["profile", str(folder), f"--out={folder / 'profile.json'}"]) == 0
    return folder


def objections(folder):
    document = json.loads((folder / "report.json").read_text())
    tests = document["tests"] + [test for card in document["cards"] for test in card["tests"]]
    return {t["name"]: t["detail"] for t in tests if t["outcome"] not in ("pass", "note")}


@pytest.fixture
def judge(report, good, tmp_path):
    """Judges the sound run again, after `change` has edited its cards."""

    def run(*options, change=lambda cards: None, profile=True):
        document = json.loads((good / "report.json").read_text())
        change(document["cards"])
        (tmp_path / "report.json").write_text(json.dumps(document))
        given = ["--profile", good / "profile.json"] if profile else []
        done = report("qualify", "judge", tmp_path, *given, *options, "--out", tmp_path / "again")
        return done.status, objections(tmp_path / "again")

    return run


def test_a_sound_device_qualifies_with_a_profile_and_without(judge):
    assert judge(profile=False) == (0, {})
    assert judge("--expect", "count=2,model=example,memory_gib=4") == (0, {})


@pytest.mark.parametrize(
    ("defect", "status", "test", "said"),
    [
        ("flip", 1, "soak", "round 3: one flipped bit at bit 2 of byte 1000"),
        ("slow", 1, "speed A6", "+10.0% from the profile"),
        ("cramped", 3, "conformance", "is missing"),
    ],
)
def test_a_planted_defect_turns_the_verdict_and_is_named(
    report, plugin, good, tmp_path, monkeypatch, defect, status, test, said
):
    monkeypatch.setenv("DEFECT", f"steady {defect}")
    options = "--soak=1", "--profile", good / "profile.json", "--out", tmp_path
    done = report("qualify", "--device", f"{plugin}:1", *options)
    assert done.status == status, done.out
    assert said in objections(tmp_path)[test]
    assert said in (tmp_path / "report.html").read_text()
    if defect != "slow":
        assert report("qualify", "profile", tmp_path, "--out", tmp_path / "p.json").status == 2


def test_the_inventory_must_be_met(judge):
    assert judge("--expect", "count=3") == (1, {"count": "2 devices, expected 3"})
    assert list(judge("--expect", "model=H100,memory_gib=80")[1]) == ["model", "memory_gib"]
    assert judge("--expect", "link_width=16")[0] == 3


def test_a_card_that_repeats_itself_is_found_by_its_digest(judge):
    def change(cards):
        cards[1]["soak"]["digest"] = "v1-0"

    for profile in (True, False):
        status, found = judge(change=change, profile=profile)
        assert (status, "digest" in found) == (1, True)


@pytest.mark.parametrize(
    ("sample", "status"),
    [({"ecc_uncorrected": 1}, 1), ({"throttle_reasons": 0x44}, 1), ({"throttle_reasons": 4}, 0)],
)
def test_health_readings(judge, sample, status):
    assert judge(change=lambda cards: cards[0]["soak"]["samples"][-1].update(sample))[0] == status


def test_a_waiver_is_named_and_covers_only_failures(judge, tmp_path):
    assert judge("--expect", "count=3", "--waive", "count=<b>one is on loan")[0] == 0
    page = (tmp_path / "again/report.html").read_text()
    assert "Qualified, with 1 waived" in page
    assert "&lt;b&gt;one is on loan" in page
    assert judge("--waive", "*=anything", "--expect", "link_width=16")[0] == 3


def test_a_device_that_cannot_be_opened_never_qualifies(report, plugin, tmp_path):
    done = report("qualify", "--device", f"{plugin}:7", "--out", tmp_path)
    assert (done.status, list(objections(tmp_path))) == (3, ["device"])


@pytest.mark.parametrize(
    "options",
    [("--expect", "cuont=8"), ("--expect", "count=x"), ("--waive", "soak"), ("--device", "gpu")],
)
def test_bad_options(report, tmp_path, options):
    assert report("qualify", *options, "--out", tmp_path).status == 2


def test_the_example_meets_the_shipped_profile_and_would_not_if_it_were_slower(report, tmp_path):
    example = Path(__file__).parents[2] / "docs/qualification.json"
    assert report("qualify", "judge", example, "--out", tmp_path).status == 0
    document = json.loads(example.read_text())
    (card,) = document["cards"]
    card["ceilings"]["rates"] = {name: r / 1.1 for name, r in card["ceilings"]["rates"].items()}
    for speed in card["speeds"].values():
        speed["us"] *= 1.1
    (tmp_path / "report.json").write_text(json.dumps(document))
    assert report("qualify", "judge", tmp_path, "--out", tmp_path / "again").status == 1
    assert {"read_gb_s", "bf16_tflop_s", "fp8_tflop_s"} <= objections(tmp_path / "again").keys()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_leaves_no_process_and_no_old_verdict(good, tmp_path, ending):
    shutil.copy(good / "report.json", tmp_path)
    command = [
        "kvgate",
        "qualify",
        "--device=cpu",
        "--level=health",
        "--soak=60",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if "soak" in line)
        (soak,) = until(lambda: descendants(run), "the soak to start")
        # It has its memory just before its first round.
        pages = Path(f"/proc/{soak}/statm")
        until(lambda: int(pages.read_text().split()[1]) * 4096 > 64 << 20, "the first round")
        run.send_signal(ending)
    until(lambda: not is_alive(soak), "the soak to end", seconds=20)
    (earlier,) = (tmp_path / "earlier").iterdir()
    assert earlier.read_bytes() == (good / "report.json").read_bytes()
    if ending == signal.SIGKILL:
        assert not (tmp_path / "report.json").exists()
        return
    document = json.loads((tmp_path / "report.json").read_text())
    assert (run.returncode, document["verdict"]) == (3, "incomplete")
    assert list(objections(tmp_path)) == ["run", "soak"]
    assert document["cards"][0]["conformance"]["passed"] == 3
    assert document["cards"][0]["soak"]["rounds"] > 0
