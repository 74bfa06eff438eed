"""The fleet's report: a page, the cards to return as CSV, and a summary for a terminal."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kvgate_reports import pages, text
from kvgate_reports.files import write_atomically
from kvgate_reports.fleet.members import Fleet, Member
from kvgate_reports.fleet.outliers import LEAST_LIKE_CARDS, Group
from kvgate_reports.status import Status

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
    return sorted((m for m in fleet.members if m.faults), key=lambda m: (m.node, m.device))


def _incomplete(fleet: Fleet) -> list[Member]:
    return [member for member in fleet.members if member.gaps and not member.faults]


def status(fleet: Fleet) -> Status:
    if _to_return(fleet) or fleet.node_faults:
        return Status.FINDING
    if fleet.skipped:
        return Status.BAD_INPUT
    return Status.COULD_NOT_RUN if fleet.lost or _incomplete(fleet) else Status.PASSED


def headline(fleet: Fleet) -> str:
    nodes = len({member.node for member in fleet.members})
    parts = [f"{len(_to_return(fleet)):,} to return"]
    parts += [
        wording
        for number, wording in (
            (len(_incomplete(fleet)), f"{len(_incomplete(fleet)):,} incomplete"),
            (len(fleet.node_faults), text.count(len(fleet.node_faults), "faulty node")),
            (len(fleet.lost), text.count(len(fleet.lost), "lost node")),
            (len(fleet.skipped), text.count(len(fleet.skipped), "unreadable file")),
        )
        if number
    ]
    size = f"{text.count(len(fleet.members), 'card')} on {text.count(nodes, 'node')}"
    return f"{size}: {', '.join(parts)}"


def terminal(fleet: Fleet) -> str:
    sections = (
        [("return", m.node, m.device, "; ".join(m.faults)) for m in _to_return(fleet)],
        [("faulty node", node, "", "; ".join(why)) for node, why in fleet.node_faults.items()],
        [("lost", node, "", why) for node, why in fleet.lost.items()],
        [("incomplete", m.node, m.device, m.gaps[0]) for m in _incomplete(fleet)],
    )
    rows = [row for section in sections for row in section[:_LINES]]
    return "\n".join([*text.columns(rows), headline(fleet), ""])


def write(fleet: Fleet, groups: list[Group], folder: Path) -> None:
    rows = (
        (m.node, m.device, *(str(m.facts.get(key, "")) for key in _IDENTITY), "; ".join(m.faults))
        for m in _to_return(fleet)
    )
    header = ("node", "device", "model", *_IDENTITY[1:], "why")
    write_atomically(folder / "return.csv", text.csv_text(header, rows))
    page = pages.render(
        "fleet.html",
        fleet=fleet,
        groups=groups,
        headline=headline(fleet),
        to_return=_to_return(fleet),
        incomplete=_incomplete(fleet),
        histogram=_histogram,
        least=LEAST_LIKE_CARDS,
    )
    write_atomically(folder / "fleet.html", page)
