"""Turns measurements into named tests and a verdict. A test that did not run is never a pass."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from kvgate_reports.qualify.model import Card, Coverage, Hardware, Qualification, Test, verdict_of
from kvgate_reports.qualify.profile import INVENTORY, LINK, UNJUDGED_RATES, Profile, inventory_of
from kvgate_reports.text import count, microseconds, percent, some

EXPECTABLE = ("count", "model", *INVENTORY)
# Drivers keep back different amounts of memory.
_MEMORY_SLACK = 0.02
# NVML's reasons for a lower clock that mean a fault. The power cap is normal under load.
_THROTTLES = {
    0x08: "hardware slowdown",
    0x20: "thermal slowdown by the driver",
    0x40: "thermal slowdown by the hardware",
    0x80: "power brake",
}
_FAULT_COUNTS = {
    "ecc_uncorrected": "uncorrected memory errors",
    "remap_pending": "a row remapping that waits for a reset",
    "remap_failed": "a failed row remapping",
}
_NO_PROFILE = "no profile to judge it by"


def judge(report: Qualification, profiles: Mapping[str, Profile]) -> None:
    used = [profiles[card.model] for card in report.cards if card.model in profiles]
    report.profiles = sorted({f"{profile.model}: {profile.source}" for profile in used})
    report.tests = list(_of_machine(report, used[0] if used else None))
    for card in report.cards:
        card.tests = list(_of_card(card, report, profiles.get(card.model)))
    for _, test in report.all_tests():
        reasons = [why for name, why in report.waivers.items() if fnmatchcase(test.name, name)]
        if test.outcome == "fail" and reasons:
            test.outcome, test.detail = "waived", f"{test.detail}; waived: {reasons[0]}"
    report.verdict = verdict_of(test for _, test in report.all_tests())


def _test(name: str, passed: bool, detail: str) -> Test:
    return Test(name, "pass" if passed else "fail", detail)


def _trouble(name: str, step: Hardware) -> Test | None:
    if step.failure:
        return Test(name, "fail", step.failure)
    return Test(name, "not run", step.not_run) if step.not_run else None


def _of_machine(report: Qualification, profile: Profile | None) -> Iterator[Test]:
    found = sum(bool(card.identity.facts) for card in report.cards)
    if wanted := report.expected.get("count"):
        yield _test("count", found == int(wanted), f"{count(found, 'device')}, expected {wanted}")
    else:
        yield Test("count", "note", f"{count(found, 'device')}; no count was expected")
    if report.links is None:
        return
    if trouble := _trouble("links", report.links):
        yield trouble
        return
    slowest, rate = min(report.links.rates.items(), key=lambda item: item[1])
    if profile and LINK in profile.rates:
        test = _rate("links", rate, profile.rates[LINK], profile.tolerance)
        yield Test(test.name, test.outcome, f"the slowest, {slowest}, is {test.detail}")
    else:
        detail = f"every copy was right; the slowest, {slowest}, is {rate:,.0f}; {_NO_PROFILE}"
        yield Test("links", "note", detail)


def _of_card(card: Card, report: Qualification, profile: Profile | None) -> Iterator[Test]:
    if trouble := _trouble("device", card.identity):
        yield trouble
        return
    yield from _inventory(card, report.expected, profile)
    yield _coverage("conformance", card.conformance)
    yield from _ceilings(card, profile)
    yield from _speeds(card, profile)
    if trouble := _trouble("soak", card.soak):
        yield trouble
    else:
        yield _soak(card.soak)
        yield digest_test(card, [c for c in report.cards if c.model == card.model], profile)
    yield _health(card)


def _inventory(card: Card, expected: Mapping[str, str], profile: Profile | None) -> Iterator[Test]:
    if pattern := expected.get("model"):
        fits = fnmatchcase(card.model.lower(), f"*{pattern.lower()}*")
        yield _test("model", fits, f"{card.model}, expected {pattern}")
    wanted = dict(profile.inventory) if profile else {}
    wanted |= {key: float(expected[key]) for key in INVENTORY if key in expected}
    found = inventory_of(card)
    for key, value in wanted.items():
        if key not in found:
            yield Test(key, "not run", f"the driver does not tell; expected {value:g}")
            continue
        slack = _MEMORY_SLACK if key == "memory_gib" else 0
        yield _test(key, found[key] >= value * (1 - slack), f"{found[key]:g}, expected {value:g}")


def _coverage(name: str, coverage: Coverage) -> Test:
    tally = f"{coverage.passed:,} of {count(coverage.required, 'case')} passed"
    if not coverage.problems:
        whole = coverage.passed == coverage.required > 0
        return Test(name, "pass" if whole else "not run", f"{tally} on {some(coverage.kernels)}")
    worst = max(coverage.problems, key=lambda problem: problem.failed)
    what = "failed" if worst.failed else "is missing"
    return Test(
        name, "fail" if worst.failed else "not run", f"{tally}; {worst.case} {what}: {worst.why}"
    )


def _rate(name: str, rate: float, usual: float, tolerance: float) -> Test:
    detail = f"{rate:,.0f}, {percent(rate / usual - 1)} from the profile's {usual:,.0f}"
    return _test(name, usual / rate <= 1 + tolerance, detail)


def _ceilings(card: Card, profile: Profile | None) -> Iterator[Test]:
    if trouble := _trouble("ceilings", card.ceilings):
        yield trouble
        return
    rates, usual = card.ceilings.rates, profile.rates if profile else {}
    for name in sorted((rates.keys() | usual.keys()) - {LINK}):
        if name not in rates:
            yield Test(name, "not run", "it could not be measured; tensor rates need cuBLAS")
        elif profile and name in usual:
            yield _rate(name, rates[name], usual[name], profile.tolerance)
        else:
            why = "it depends on the server" if name in UNJUDGED_RATES else _NO_PROFILE
            yield Test(name, "note", f"{rates[name]:,.1f}; {why}")


def _speeds(card: Card, profile: Profile | None) -> Iterator[Test]:
    if card.timing.problems or not card.speeds:
        yield _coverage("speed", card.timing)
    for case, speed in card.speeds.items():
        name, detail = f"speed {speed.row}", microseconds(speed.us)
        if speed.floor_us:
            detail += f", {speed.us / speed.floor_us:.2f} times its measured floor"
        if not profile or case not in profile.times_us:
            yield Test(name, "not run", f"{detail}; {_NO_PROFILE}")
        elif speed.timer != profile.timer:
            yield Test(name, "not run", f"{detail}; timed by {speed.timer}, not {profile.timer}")
        else:
            usual = profile.times_us[case]
            detail += f"; {percent(speed.us / usual - 1)} from the profile's {microseconds(usual)}"
            yield _test(name, speed.us / usual <= 1 + profile.tolerance, detail)


def _soak(soak: Hardware) -> Test:
    detail = (
        f"{soak.rounds:,} rounds over {soak.bytes / 2**30:.1f} GiB in {soak.seconds:,.0f} s"
        " agreed bit for bit"
    )
    if soak.units:
        detail += f", on {soak.units_seen} of {soak.units} multiprocessors"
    return Test(
        "soak", "pass" if soak.rounds and soak.units_seen >= soak.units else "not run", detail
    )


def digest_test(card: Card, like: Sequence[Card], profile: Profile | None) -> Test:
    """A card that repeats its own mistakes shows only beside others."""
    own = card.soak.digest
    version = own.partition("-")[0] + "-"
    if profile and profile.soak_digest.startswith(version):
        same = own == profile.soak_digest
        return _test(
            "digest", same, f"{own}; the profile's is {'the same' if same else profile.soak_digest}"
        )
    votes = Counter(other.soak.digest for other in like if other.soak.digest.startswith(version))
    if votes.total() < 2:
        return Test("digest", "note", f"{own}; no profile or like card to compare it with")
    detail = f"{own}, as on {votes[own]:,} of {votes.total():,} like cards"
    return _test("digest", 2 * votes[own] > votes.total(), detail)


def reading(card: Card, key: str) -> list[float]:
    values = (sample.get(key) for sample in card.soak.samples)
    return [value for value in values if isinstance(value, int | float)]


def _health(card: Card) -> Test:
    faults = [what for key, what in _FAULT_COUNTS.items() if any(reading(card, key))]
    reasons = [int(bits) for bits in reading(card, "throttle_reasons")]
    faults += [what for bit, what in _THROTTLES.items() if any(bits & bit for bits in reasons)]
    if faults:
        return Test("health", "fail", ", ".join(faults))
    said = [
        wording.format(pick(values))
        for key, pick, wording in (
            ("temperature_c", max, "at most {:g} C"),
            ("power_w", max, "at most {:g} W"),
            ("ecc_corrected", max, "{:g} corrected memory errors"),
            ("remapped_rows", max, "{:g} remapped rows"),
        )
        if (values := reading(card, key))
    ]
    if said:
        return Test("health", "pass", ", ".join(said))
    if card.device.startswith("cuda"):
        return Test("health", "not run", "NVML gave no readings")
    return Test("health", "note", "this device gives no readings")
