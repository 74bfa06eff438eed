"""The cards of a fleet. A card is known by its UUID or serial, never by its host's name."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from kvgate_reports.results import Facts

# The measure's name, and whatever else must be the same for two figures to be compared.
Measure = tuple[str, str]
_NO_SERIAL = ("", "0", "N/A")


@dataclass(eq=False)
class Node:
    """One test of a machine."""

    name: str
    place: str  # Where its file lies in the fleet's folder.
    started: datetime
    seconds: float = 0
    named_by_scheduler: bool = False
    cards: list["Member"] = field(default_factory=list)
    costs: dict[Measure, float] = field(default_factory=dict)  # Of its links and collectives.
    faults: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    qualified_as_a_whole: bool = False  # It is from `qualify`, so its cards were counted.


@dataclass(eq=False)
class Member:
    node: Node
    device: str
    facts: Facts
    costs: dict[Measure, float] = field(default_factory=dict)  # Each in proportion to a time.
    digest: str = ""
    failed: dict[str, str] = field(default_factory=dict)  # By test.
    passed: frozenset[str] = frozenset()
    gaps: list[str] = field(default_factory=list)  # Tests that did not run.
    differences: list[str] = field(default_factory=list)  # From the fleet's like cards.
    earlier: list["Member"] = field(default_factory=list)  # Its replaced results, oldest first.
    lot: str = ""
    overall: float | None = None  # Its time over that of its lot's median card, less 1.

    @property
    def model(self) -> str:
        return str(self.facts.get("name", "unknown device"))

    @property
    def faults(self) -> list[str]:
        return [*(f"{test}: {why}" for test, why in self.failed.items()), *self.differences]

    @property
    def identity(self) -> str:
        """The UUID comes first, since the GPUs of one board share a serial."""
        serial = str(self.facts.get("serial") or "")
        return str(self.facts.get("uuid") or ("" if serial in _NO_SERIAL else serial))


@dataclass
class Fleet:
    members: list[Member] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    lost: dict[str, str] = field(default_factory=dict)  # Nodes with no whole report, and why.
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def node_names(self) -> set[str]:
        return {node.name for node in self.nodes}


def assemble(tests: list[Node]) -> Fleet:
    """A card's latest result replaces its earlier ones, which it keeps as its record."""
    fleet = Fleet()
    latest: dict[object, Member] = {}
    for node in sorted(tests, key=lambda node: node.started):
        for card in node.cards:
            key: object = card.identity or (
                node.named_by_scheduler or node.place,
                node.name,
                card.device,
            )
            if (old := latest.get(key)) and _in_two_places(old, card):
                fleet.notes.append(f"{old.node.name} and {node.name} both have a card {key}")
                key, old = (key, node.name, card.device), None
            if old:
                _replace(old, card)
            latest[key] = card
    current = set(latest.values())
    last_of = {n.name: n for n in sorted(tests, key=lambda n: n.started) if n.named_by_scheduler}
    for node in tests:
        kept = [card for card in node.cards if card in current]
        retried = node.named_by_scheduler and last_of[node.name] is not node
        if not retried and (2 * len(kept) > len(node.cards) or not node.cards):
            fleet.nodes.append(node)
            fleet.members += kept
        else:  # Cards that were taken out, or went missing, before the machine was tested again.
            _adopt(fleet, node, [card for card in kept if card.facts])
    _name_apart(fleet.nodes)
    return fleet


def _in_two_places(old: Member, new: Member) -> bool:
    """Virtual machines may all show one identity."""
    if old.node is new.node:
        return True
    at_once = new.node.started < old.node.started + timedelta(seconds=old.node.seconds)
    return at_once and old.node.name != new.node.name


def _replace(old: Member, new: Member) -> None:
    copy = old.node.started == new.node.started and old.costs == new.costs
    new.earlier = old.earlier if copy else [*old.earlier, old]
    # A retest that was shorter, or was cut off, says nothing of what it left out.
    measured = {name for name, _ in new.costs}
    new.costs |= {
        measure: cost for measure, cost in old.costs.items() if measure[0] not in measured
    }
    new.digest = new.digest or old.digest
    for test, why in old.failed.items():
        if test not in new.passed and (test not in new.failed) and not _is_step(test, new):
            new.failed[test] = why


def _is_step(test: str, retest: Member) -> bool:
    """These names appear only when a whole phase fails, and give way to its tests' names."""
    stand_ins = {
        "device": "conformance",
        "ceilings": "read_gb_s",
        "host_link": "to_host_gb_s",
        "speed": "speed ",
        "multiprocessors": "conformance",
    }
    return test in stand_ins and any(name.startswith(stand_ins[test]) for name in retest.passed)


def _adopt(fleet: Fleet, node: Node, cards: list[Member]) -> None:
    for card in cards:
        if not card.failed:
            card.gaps.append(f"it was not there when {node.name} was tested again")
    fleet.members += cards


def _name_apart(nodes: list[Node]) -> None:
    """Machines that share a name get their files' places too. One machine's cards never share an
    address, so tests of its cards one at a time keep the one name."""
    by_name = defaultdict(list)
    for node in nodes:
        by_name[node.name].append(node)
    for name, same in by_name.items():
        slots = Counter(card.facts.get("pci_address") for node in same for card in node.cards)
        if len(same) > 1 and max(slots.values(), default=0) > 1:
            for node in same:
                node.name = f"{name} ({node.place})"
