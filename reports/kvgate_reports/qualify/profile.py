"""What a healthy card of one model has and reaches."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from kvgate_reports.files import read_json
from kvgate_reports.qualify.model import Card, Positive, Qualification
from kvgate_reports.status import BadInput
from kvgate_reports.text import count, some

_SHIPPED = Path(__file__).parent / "profiles"
INVENTORY = ("memory_gib", "power_limit_w", "link_width")
# The path to the host is the server's doing, not the card's.
HOST_RATES = ("from_host_gb_s", "to_host_gb_s")
LINK = "link_gb_s"


class Profile(Struct, forbid_unknown_fields=True):
    profile_version: Literal[1]
    model: str
    source: str
    tolerance: Annotated[float, Meta(gt=0, lt=1)]  # How much more time than this is still healthy.
    inventory: dict[str, Positive]
    rates: dict[str, Positive]
    timer: str
    times_us: dict[str, Positive]
    soak_digest: str
    build: str = ""  # Of the kernels that its times are of.


@dataclass
class Profiles:
    """By model. Those given replace those that come with kvgate."""

    shipped: dict[str, Profile] = field(default_factory=dict)
    given: dict[str, Profile] = field(default_factory=dict)

    def of(self, card: Card) -> Profile | None:
        return self.given.get(card.model) or self.shipped.get(card.model)


def build_of(card: Card, report: Qualification) -> str:
    """Where a report lacks the kernels' hashes, they are those of its kvgate."""
    kvgate = " ".join(str(report.kvgate.get(key, "")) for key in ("version", "commit"))
    return f"{' '.join(card.timing.kernels)}: {card.timing.build or kvgate}"


def why_unfit(profile: Profile, card: Card, report: Qualification) -> str:
    """Why the profile's times say nothing of this card's; empty if they do."""
    if profile.build:
        fits = profile.build == build_of(card, report)
    else:
        version = f"kvgate {report.kvgate.get('version')}"
        fits = not card.timing.build and profile.source.endswith(version)
    if card.speeds and not fits:
        return "the profile was made with other kernels; make it again"
    if timers := {speed.timer for speed in card.speeds.values()} - {profile.timer}:
        return f"timed by {some(sorted(timers))}, and the profile by {profile.timer}"
    return ""


def inventory_of(card: Card) -> dict[str, float]:
    facts = dict(card.identity.facts)
    if isinstance(memory := facts.get("memory_bytes"), int):
        facts["memory_gib"] = round(memory / 2**30, 1)
    values = {key: facts.get(key) for key in INVENTORY}
    return {key: value for key, value in values.items() if isinstance(value, int | float)}


def load(paths: Iterable[Path], shipped: bool) -> Profiles:
    def by_model(files: Iterable[Path]) -> dict[str, Profile]:
        profiles = [read_json(file, Profile, "a kvgate profile") for file in files]
        return {profile.model: profile for profile in profiles}

    return Profiles(by_model(sorted(_SHIPPED.glob("*.json")) if shipped else []), by_model(paths))


def make(reports: Sequence[Qualification], tolerance: float) -> Profile:
    """The medians of known-good cards. The reports must have been judged with no profile."""
    cards = [card for report in reports for card in report.cards]
    for report in reports:
        if flaw := next((test.detail for test in report.tests if test.outcome == "fail"), ""):
            raise BadInput(f"{report.host} is no known-good run: {flaw}")
        for card in report.cards:
            if flaw := _flaw(card):
                raise BadInput(f"{report.host} {card.device} is no known-good run: {flaw}")
    for what, values in (
        ("models", {card.model for card in cards}),
        ("soak digests", {card.soak.digest for card in cards}),
        ("builds", {build_of(card, report) for report in reports for card in report.cards}),
        ("timers", {speed.timer for card in cards for speed in card.speeds.values()}),
    ):
        if len(values) != 1:
            raise BadInput(f"the runs have {len(values)} {what}, not one: {some(sorted(values))}")
    left_out = (*HOST_RATES, "sustained_read_gb_s")  # That one is judged by the card's own bursts.
    rates = [{k: v for k, v in c.ceilings.rates.items() if k not in left_out} for c in cards]
    rates += [{LINK: min(r.links.rates.values())} for r in reports if r.links and r.links.rates]
    distinct = len({card.identity.facts.get("uuid") for card in cards})
    drivers = Counter(card.identity.facts.get("driver", "unknown") for card in cards)
    return Profile(
        profile_version=1,
        model=cards[0].model,
        source=(
            f"{count(len(cards), 'run')} on {count(distinct, 'card')},"
            f" driver {some(list(drivers))}, kvgate {reports[0].kvgate.get('version')}"
        ),
        tolerance=tolerance,
        inventory=_medians(map(inventory_of, cards)),
        rates=_medians(rates),
        timer=next(iter(cards[0].speeds.values())).timer,
        times_us=_medians({case: s.us for case, s in card.speeds.items()} for card in cards),
        soak_digest=cards[0].soak.digest,
        build=build_of(cards[0], next(report for report in reports if report.cards)),
    )


def _flaw(card: Card) -> str:
    steps = (card.identity, card.ceilings, card.soak)
    flaws = [step.failure or step.not_run for step in steps]
    flaws += [
        f"{p.case}: {p.why}" for part in (card.conformance, card.timing) for p in part.problems
    ]
    # The times are what a profile is to state, so its maker vouches for them.
    failed = (test for test in card.tests if test.outcome == "fail")
    flaws += [f"{test.name}: {test.detail}" for test in failed if not test.name.startswith("speed")]
    flaws += [] if card.speeds else ["it has no times"]
    return next(filter(None, flaws), "")


def _medians(tables: Iterable[dict[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for table in tables:
        for key, value in table.items():
            values[key].append(value)
    return {key: round(statistics.median(each), 2) for key, each in values.items()}
