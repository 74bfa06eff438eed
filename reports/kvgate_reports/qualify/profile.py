"""What a healthy card of one model has and reaches."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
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
UNJUDGED_RATES = ("from_host_gb_s",)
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


def inventory_of(card: Card) -> dict[str, float]:
    facts = dict(card.identity.facts)
    if isinstance(memory := facts.get("memory_bytes"), int):
        facts["memory_gib"] = round(memory / 2**30, 1)
    values = {key: facts.get(key) for key in INVENTORY}
    return {key: value for key, value in values.items() if isinstance(value, int | float)}


def load(paths: Iterable[Path]) -> dict[str, Profile]:
    """By model. Those given replace those that come with kvgate."""
    files = [*sorted(_SHIPPED.glob("*.json")), *paths]
    profiles = [read_json(file, Profile, "a kvgate profile") for file in files]
    return {profile.model: profile for profile in profiles}


def make(reports: Sequence[Qualification], tolerance: float) -> Profile:
    """The medians of known-good cards."""
    cards = [card for report in reports for card in report.cards]
    for report in reports:
        for card in report.cards:
            if flaw := _flaw(card):
                raise BadInput(f"{report.host} {card.device} is no known-good run: {flaw}")
    for what, values in (
        ("models", {card.model for card in cards}),
        ("soak digests", {card.soak.digest for card in cards}),
        ("timers", {speed.timer for card in cards for speed in card.speeds.values()}),
    ):
        if len(values) != 1:
            raise BadInput(f"the runs have {len(values)} {what}, not one: {some(sorted(values))}")
    rates = [{k: v for k, v in c.ceilings.rates.items() if k not in UNJUDGED_RATES} for c in cards]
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
    )


def _flaw(card: Card) -> str:
    steps = (card.identity, card.ceilings, card.soak)
    flaws = [step.failure or step.not_run for step in steps]
    flaws += [
        f"{p.case}: {p.why}" for part in (card.conformance, card.timing) for p in part.problems
    ]
    flaws += [test.detail for test in card.tests if (test.name, test.outcome) == ("health", "fail")]
    return next(filter(None, flaws), "")


def _medians(tables: Iterable[dict[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for table in tables:
        for key, value in table.items():
            values[key].append(value)
    return {key: round(statistics.median(each), 2) for key, each in values.items()}
