"""The fleet's report: a page, the cards to return as CSV, JSON, and a summary for a terminal."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from kvgate_reports import pages, text
from kvgate_reports.files import json_bytes, write_atomically
from kvgate_reports.fleet.members import Fleet, Member
from kvgate_reports.fleet.outliers import LEAST_LIKE_CARDS, Group
from kvgate_reports.status import Status

FILES = ("fleet.html", "return.csv", "fleet.json")
VERSION = 1
_IDENTITY = ("name", "serial", "uuid", "pci_address", "vbios", "driver")
_BINS = 60
_LINES = 30


@dataclass(frozen=True)
class Histogram:
    low: str
    high: str
    heights: list[float]  # From 0 to 1, on a log scale so that a single card shows.


def _histogram(group: Group) -> Histogram:
    low, high = min(*group.overall, -0.02), max(*group.overall, 0.02)
    counts, _ = np.histogram(group.overall, _BINS, (low, high))
    heights = np.log1p(counts) / np.log1p(counts.max())
    return Histogram(text.percent(low), text.percent(high), heights.round(2).tolist())


def _to_return(fleet: Fleet) -> list[Member]:
    return sorted((m for m in fleet.members if m.faults), key=lambda m: (m.node.name, m.device))


def _incomplete(fleet: Fleet) -> list[Member]:
    return [member for member in fleet.members if member.gaps and not member.faults]


def _retested(fleet: Fleet) -> list[Member]:
    return [member for member in fleet.members if member.earlier]


def _node_faults(fleet: Fleet) -> list[tuple[str, str]]:
    return [(node.name, "; ".join(node.faults)) for node in fleet.nodes if node.faults]


def _lost(fleet: Fleet) -> dict[str, str]:
    empty = [node for node in fleet.nodes if not node.cards]
    return {node.name: "its report has no card" for node in empty} | fleet.lost


def status(fleet: Fleet) -> Status:
    if _to_return(fleet) or _node_faults(fleet):
        return Status.FINDING
    if fleet.skipped:
        return Status.BAD_INPUT
    return Status.COULD_NOT_RUN if _lost(fleet) or _incomplete(fleet) else Status.PASSED


def headline(fleet: Fleet) -> str:
    incomplete, retested = len(_incomplete(fleet)), len(_retested(fleet))
    faulty, lost, unread = len(_node_faults(fleet)), len(_lost(fleet)), len(fleet.skipped)
    parts = [f"{len(_to_return(fleet)):,} to return"]
    parts += [
        wording
        for number, wording in (
            (incomplete, f"{incomplete:,} incomplete"),
            (faulty, text.count(faulty, "faulty node")),
            (lost, text.count(lost, "lost node")),
            (unread, f"{text.count(unread, 'unreadable file')} counted as not tested"),
            (retested, f"{retested:,} retested"),
        )
        if number
    ]
    nodes = len(fleet.node_names)
    size = f"{text.count(len(fleet.members), 'card')} on {text.count(nodes, 'node')}"
    return f"{size}: {', '.join(parts)}"


def terminal(fleet: Fleet) -> str:
    cleared = [m for m in _retested(fleet) if not m.faults and any(e.failed for e in m.earlier)]
    sections = (
        [("return", m.node.name, m.device, text.some(m.faults, 2)) for m in _to_return(fleet)],
        [("faulty node", node, "", why) for node, why in _node_faults(fleet)],
        [("lost", node, "", why) for node, why in _lost(fleet).items()],
        [("incomplete", m.node.name, m.device, m.gaps[0]) for m in _incomplete(fleet)],
        [("retested", m.node.name, m.device, _record(m)) for m in cleared],
    )
    rows = [row for section in sections for row in section[:_LINES]]
    notes = [text.plain(f"note: {note}") for note in fleet.notes[:_LINES]]
    return "\n".join([*text.columns(rows), *notes, headline(fleet), ""])


def _record(member: Member) -> str:
    """What its earlier tests found."""
    return "; ".join(
        f"on {old.node.started:%Y-%m-%d %H:%M}, {old.faults[0] if old.faults else 'no fault'}"
        for old in member.earlier
    )


def _test_entry(member: Member) -> dict[str, str | datetime | list[str]]:
    return {
        "node": member.node.name,
        "device": member.device,
        "source": member.node.place,
        "started": member.node.started,
        "verdict": "return" if member.faults else "incomplete" if member.gaps else "qualified",
        "faults": member.faults,
        "not_run": member.gaps,
    }


def document(fleet: Fleet, groups: list[Group]) -> dict[str, object]:
    """schemas/fleet.schema.json describes it."""
    cards = [
        {key: str(m.facts.get(key, "")) for key in _IDENTITY[1:]}
        | {"model": m.model, "lot": m.lot, "over_its_lot": m.overall}
        | _test_entry(m)
        | {"earlier": [_test_entry(old) for old in m.earlier]}
        for m in fleet.members
    ]
    return {
        "fleet_version": VERSION,
        "status": status(fleet),
        "headline": headline(fleet),
        "cards": cards,
        "nodes": [{"name": n.name, "source": n.place, "faults": n.faults} for n in fleet.nodes],
        "models": [{"model": g.model, "cards": len(g.members), "lots": g.lots} for g in groups],
        "lost": _lost(fleet),
        "not_tested": fleet.skipped,
        "notes": fleet.notes,
    }


def write(fleet: Fleet, groups: list[Group], folder: Path) -> None:
    rows = (
        (m.node.name, m.device, *(str(m.facts.get(k, "")) for k in _IDENTITY), "; ".join(m.faults))
        for m in _to_return(fleet)
    )
    header = ("node", "device", "model", *_IDENTITY[1:], "why")
    write_atomically(folder / "return.csv", text.csv_text(header, rows))
    write_atomically(folder / "fleet.json", json_bytes(document(fleet, groups)))
    page = pages.render(
        "fleet.html",
        fleet=fleet,
        groups=groups,
        headline=headline(fleet),
        to_return=[(member, member.faults) for member in _to_return(fleet)],
        incomplete=[(member, member.gaps) for member in _incomplete(fleet)],
        retested=[(member, [_record(member)]) for member in _retested(fleet)],
        node_faults=_node_faults(fleet),
        lost=_lost(fleet).items(),
        histogram=_histogram,
        least=LEAST_LIKE_CARDS,
    )
    write_atomically(folder / "fleet.html", page)
