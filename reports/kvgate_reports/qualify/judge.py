"""Turns measurements into named tests and a verdict. A test that did not run is never a pass."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from kvgate_reports.qualify import health, interconnect, limits, speed
from kvgate_reports.qualify.findings import Findings, trouble
from kvgate_reports.qualify.model import RULES, Card, Coverage, Qualification, Test, verdict_of
from kvgate_reports.qualify.profile import INVENTORY, Profile, Profiles, inventory_of, why_unfit
from kvgate_reports.text import count, some

EXPECTABLE = ("count", "model", *INVENTORY)
# Drivers keep back different amounts of memory.
_MEMORY_SLACK = 0.02
_LEAST_ROUNDS = 4  # A soak of no time does this many.
_SAYS_IT_SHOULD = {"power_limit_w": "default_power_limit_w", "link_width": "max_link_width"}


def judge(report: Qualification, profiles: Profiles) -> None:
    used = [profile for card in report.cards if (profile := profiles.of(card))]
    report.profiles = sorted(
        {
            _describe(profile, card, report)
            for card in report.cards
            if (profile := profiles.of(card))
        }
    )
    report.tests = list(_of_machine(report, used[0] if used else None))
    models = {card.model for card in report.cards if card.identity.facts}
    if models and profiles.given and not models & profiles.given.keys():
        detail = f"it is for {some(list(profiles.given))}, and this is {some(sorted(models))}"
        report.tests.append(Test("profile", "not run", detail))
    for card in report.cards:
        card.tests = list(_of_card(card, report, profiles))
    for _, test in report.all_tests():
        reasons = [why for name, why in report.waivers.items() if fnmatchcase(test.name, name)]
        if test.outcome == "fail" and reasons:
            test.outcome, test.detail = "waived", f"{test.detail}; waived: {reasons[0]}"
    report.verdict = verdict_of(test for _, test in report.all_tests())
    report.rules = RULES


def _describe(profile: Profile, card: Card, report: Qualification) -> str:
    unused = (
        " (not its times, which are other kernels')" if why_unfit(profile, card, report) else ""
    )
    return f"{profile.model}: {profile.source}{unused}"


def _test(name: str, passed: bool, detail: str) -> Test:
    return Test(name, "pass" if passed else "fail", detail)


def _of_machine(report: Qualification, profile: Profile | None) -> Iterator[Test]:
    if report.interrupted:
        yield Test("run", "not run", f"it was interrupted after {report.seconds:,.0f} s")
    found = sum(bool(card.identity.facts) for card in report.cards)
    wanted = report.expected.get("count")
    if wanted and not (report.interrupted and found < int(wanted)):
        yield _test("count", found == int(wanted), f"{count(found, 'device')}, expected {wanted}")
    elif not report.cards:
        yield Test("count", "not run", "no device was found")
    elif not wanted:
        yield Test("count", "note", f"{count(found, 'device')}; no count was expected")
    yield from interconnect.between_cards(report, profile)


def _of_card(card: Card, report: Qualification, profiles: Profiles) -> Iterator[Test]:
    if problem := trouble("device", card.identity):
        yield problem
        return
    profile = profiles.of(card)
    neighbours = [c for c in report.cards if c.model == card.model and c is not card]
    yield from _inventory(card, neighbours, report.expected, profile)
    yield _coverage("conformance", card.conformance)
    yield from speed.ceilings(card, neighbours, profile)
    yield from interconnect.host_link(card, neighbours)
    yield from interconnect.nvlinks(card, neighbours)
    if card.timing.problems or not (card.speeds or report.case_list.level == "health"):
        yield _coverage("speed", card.timing)
    unfit = why_unfit(profile, card, report) if profile else ""
    given = card.model in profiles.given
    yield from speed.rows(card, neighbours, None if unfit else profile, unfit if given else "")
    if problem := trouble("soak", card.soak):
        yield problem
    else:
        yield _soak(card, neighbours, report.soak_seconds)
        yield _digest(card, [card, *neighbours], profile)
    yield from health.tests(card, neighbours, report.seconds)


def _inventory(
    card: Card, neighbours: list[Card], expected: Mapping[str, str], profile: Profile | None
) -> Iterator[Test]:
    if pattern := expected.get("model"):
        fits = fnmatchcase(card.model.lower(), f"*{pattern.lower()}*")
        yield _test("model", fits, f"{card.model}, expected {pattern}")
    found, others = inventory_of(card), [inventory_of(other) for other in neighbours]
    if widths := card.readings("link_width"):  # An idle link may give up lanes.
        found["link_width"] = max(widths)
    for key in INVENTORY:
        sources = [(profile.inventory.get(key, 0) if profile else 0, "in the profile")]
        sources += [(card.fact(_SAYS_IT_SHOULD.get(key, "")), "by its own account")]
        sources += [(other.get(key, 0), "on a neighbour") for other in others]
        wanted, source = max(sources, key=lambda each: each[0])
        if key in expected:
            wanted, source = float(expected[key]), "expected"
        if wanted and key not in found:
            yield Test(key, "not run", f"the driver does not tell; {wanted:g} {source}")
        elif wanted:
            slack = _MEMORY_SLACK if key == "memory_gib" else 0
            detail = f"{found[key]:g}; {wanted:g} {source}"
            yield _test(key, found[key] >= wanted * (1 - slack), detail)
    units = card.fact("multiprocessors")
    if (most := max((other.fact("multiprocessors") for other in neighbours), default=0)) > units:
        yield Test("multiprocessors", "fail", f"{units:g}; {most:g} on a neighbour")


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


def _soak(card: Card, neighbours: list[Card], asked: float | None) -> Test:
    def pace(each: Card) -> float | None:
        work = each.soak.rounds * each.soak.bytes
        return each.soak.seconds / work if work and each.soak.rounds > 5 * _LEAST_ROUNDS else None

    soak = card.soak
    found = Findings("soak", passed=[""])
    found.measure = (
        f"{soak.rounds:,} rounds over {soak.bytes / 2**30:.1f} GiB in {soak.seconds:,.0f} s"
        " agreed bit for bit"
    )
    if soak.units:
        found.measure += f", on {soak.units_seen} of {soak.units} multiprocessors"
    if soak.units_seen < soak.units:
        found.missing.append("some took no part")
    brief = card.is_gpu and soak.seconds < limits.LEAST_SOAK_SECONDS
    if brief or asked == 0 or (asked is None and soak.rounds <= _LEAST_ROUNDS):
        found.missing.append("that is no soak")
    if card.is_gpu:
        if soak.bytes < card.fact("memory_bytes") / 2:
            found.missing.append("over half of its memory was taken, and so not tested")
        speed.by_neighbours(found, card, neighbours, pace, limits.BESIDE_NEIGHBOURS_UNDER_POWER)
    return found.test()


def _digest(card: Card, like: Sequence[Card], profile: Profile | None) -> Test:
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
