"""Verdicts with no profile, on made-up nodes of a model that kvgate has never met."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from generated import save
from nodes import node, slow_down


@pytest.fixture
def judge(report, tmp_path):
    def run(content, *options):
        source, out = save(tmp_path / "measured.json", content), tmp_path / "judged"
        status = report("qualify", "judge", source, *options, "--out", out).status
        judged = json.loads((out / "report.json").read_text())
        tests = judged["tests"] + [test for card in judged["cards"] for test in card["tests"]]
        return status, {test["name"] for test in tests if test["outcome"] not in ("pass", "note")}

    return run


def facts(**changed):
    return lambda card: card["identity"]["facts"].update(changed)


def rates(step, **changed):
    return lambda card: card[step]["rates"].update(changed)


def late(step="soak", **changed):
    """In the second half of a phase."""

    def change(card):
        samples = card[step]["samples"]
        for sample in samples[len(samples) // 2 :]:
            sample.update(changed)

    return change


def old_generation(card):
    for step in ("host", "power", "soak"):
        for sample in card[step]["samples"]:
            sample["link_generation"] = 4


def far_from_the_floor(card):
    for speed in card["speeds"].values():
        speed["us"] *= 1.17 if speed["row"] == "A1" else 1.2


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("alone", (0, set())), ("rival", (1, {"sustained_read_gb_s", "bf16_tflop_s"}))],
)
def test_a_real_h200_qualifies_unless_it_is_shared(judge, name, outcome):
    measured = Path(__file__).parent / f"measured_h200/{name}.json"
    assert judge(json.loads(measured.read_text())) == outcome


@pytest.mark.parametrize("cards", [1, 2, 4, 8])
def test_sound_nodes_qualify(judge, cards):
    for seed in range(5):
        assert judge(node(np.random.default_rng(seed), cards)) == (0, set())


@pytest.mark.parametrize("cards", [1, 8])
@pytest.mark.parametrize(
    ("change", "test"),
    [
        (lambda card: slow_down(card, 1.25), "read_gb_s"),
        (far_from_the_floor, "speed A1"),
        (lambda card: card["speeds"]["case/A6"].update(us=60), "speed A6"),
        (rates("ceilings", sustained_read_gb_s=2200), "sustained_read_gb_s"),
        (rates("host", from_host_gb_s=25), "from_host_gb_s"),
        (rates("host", to_host_gb_s=3.1), "to_host_gb_s"),
        (old_generation, "link_generation"),
        (facts(power_limit_w=400), "power_limit_w"),
        (facts(ecc=0), "ecc"),
        (late(ecc_corrected=100), "ecc"),
        (late(remapped_rows=2), "health"),
        (late("power", xids=1, last_xid=79), "health"),
        (late("power", throttle_reasons=0x44), "health"),
        (late(temperature_c=88), "temperature"),
        (late(memory_temperature_c=96), "temperature"),
        (late(sm_clock_mhz=1200), "clocks"),
        (late(memory_clock_mhz=1593), "clocks"),
        (late(pcie_replays=200), "link_errors"),
        (late(nvlink_recoveries=1), "link_errors"),
        (late("power", power_w=400), "power"),
    ],
)
def test_a_sick_card_fails_alone_and_among_others(judge, cards, change, test):
    content = node(np.random.default_rng(0), cards)
    change(content["cards"][-1])
    status, objections = judge(content)
    assert (status, test in objections) == (1, True), objections


@pytest.mark.parametrize("sick", [1, 6])
@pytest.mark.parametrize(
    ("change", "test"),
    [
        (lambda card: slow_down(card, 1.1), "speed M5"),
        (facts(nvlinks_active=17), "nvlinks"),
        (facts(multiprocessors=130), "multiprocessors"),
        (facts(memory_bytes=64 << 30), "memory_gib"),
        (late(sm_clock_mhz=1500, throttle_reasons=4), "clocks"),
        (rates("power", sustained_bf16_tflop_s=520), "power"),
        (lambda card: card["soak"].update(rounds=600), "soak"),
    ],
)
def test_neighbours_show_what_a_card_alone_does_not(judge, sick, change, test):
    content = node(np.random.default_rng(0))
    for card in content["cards"][:sick]:
        change(card)
    status, objections = judge(content)
    assert (status, test in objections) == (1, True), objections


@pytest.mark.parametrize("margin", [5, 2**32 - 2])
def test_a_margin_is_not_taken_for_a_temperature_limit(judge, margin):
    content = node(np.random.default_rng(0), 1)
    facts(max_temperature_c=margin, max_memory_temperature_c=margin)(content["cards"][0])
    assert judge(content)[0] == 0
    late(temperature_c=86)(content["cards"][0])
    assert judge(content) == (1, {"temperature"})


def test_a_card_of_another_lot_may_differ_more(judge):
    content = node(np.random.default_rng(0))
    slow_down(content["cards"][0], 1.08)
    assert judge(content)[0] == 1
    facts(vbios="B")(content["cards"][0])
    assert judge(content)[0] == 0


@pytest.mark.parametrize(
    ("rate_of", "status"),
    [
        (lambda a, b: 50, 1),
        (lambda a, b: 300 if 5 in (a, b) else 370, 1),
        (lambda a, b: None if (a, b) == (1, 2) else 370, 3),
    ],
)
def test_every_pair_is_judged(judge, rate_of, status):
    content = node(np.random.default_rng(0))
    measured = {name: rate_of(int(name[0]), int(name[5])) for name in content["links"]["rates"]}
    content["links"]["rates"] = {name: rate for name, rate in measured.items() if rate}
    found, objections = judge(content)
    assert (found, "links" in objections) == (status, True)


@pytest.mark.parametrize(("bridged", "other", "status"), [(250, 22, 0), (22, 22, 1), (250, 4, 1)])
def test_cards_in_bridged_pairs_reach_the_others_over_pcie(judge, bridged, other, status):
    content = node(np.random.default_rng(0), 4)
    for card in content["cards"]:
        facts(nvlinks_active=12, nvlinks_to_switch=0)(card)
    for name in content["links"]["rates"]:
        content["links"]["rates"][name] = bridged if int(name[0]) ^ int(name[5]) == 1 else other
    assert judge(content)[0] == status


@pytest.mark.parametrize(
    ("changes", "status", "test"),
    [
        ({"links": None}, 3, "links"),
        ({"soak_seconds": 0}, 3, "soak"),
        ({"cards": [], "links": None}, 3, "count"),
        ({"collectives": {"not_run": "NCCL is needed"}}, 3, "collectives"),
        ({"collectives": {"failure": "all_reduce is wrong"}}, 1, "collectives"),
        ({"collectives": {"rates": {"all_reduce_4096k_gb_s": 2}}}, 1, "collectives"),
    ],
)
def test_what_the_whole_node_lacks(judge, changes, status, test):
    assert judge(node(np.random.default_rng(0)) | changes) == (status, {test})


def test_a_profile_tightens_only_the_kernels_that_it_was_made_with(judge, report, tmp_path):
    content, profile = node(np.random.default_rng(0), 1), tmp_path / "profile.json"
    good = save(tmp_path / "good.json", content)
    assert report("qualify", "profile", good, "--out", profile).status == 0
    (card,) = content["cards"]
    card["speeds"]["case/M5"]["us"] *= 1.1
    assert (judge(content)[0], judge(content, "--profile", profile)) == (0, (1, {"speed M5"}))
    card["timing"]["build"] = "2e"
    assert judge(content, "--profile", profile)[0] == 3
    other = save(tmp_path / "other.json", content)
    assert "2 builds" in report("qualify", "profile", good, other, "--out", profile).err
    facts(name="Another GPU")(card)
    assert judge(content, "--profile", profile) == (3, {"profile"})


def test_the_metrics_pass_promtool(judge, tmp_path):
    content = node(np.random.default_rng(0), 2)
    facts(serial='a "b"\\\n} 1', ecc=0)(content["cards"][1])
    judge(content)
    metrics = (tmp_path / "judged/metrics.prom").read_text()
    assert shutil.which("promtool"), "this test needs promtool; ci/test installs it"
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    assert 'kvgate_qualify_verdict{verdict="not qualified",level="quick"} 1\n' in metrics
    (failed,) = (line for line in metrics.splitlines() if "test_ok{" in line and line[-1] == "0")
    assert 'device="cuda:1"' in failed
