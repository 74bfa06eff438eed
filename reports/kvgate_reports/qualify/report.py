"""The qualification report, for a terminal and as a page that prints."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from kvgate_reports import pages, text
from kvgate_reports.files import json_bytes, read_utf8, write_atomically
from kvgate_reports.qualify import metrics
from kvgate_reports.qualify.measure import LEVELS
from kvgate_reports.qualify.model import Card, Qualification
from kvgate_reports.status import BadInput

FILES = ("report.html", "metrics.prom", "report.json")
EARLIER = "earlier"
_IDENTITY = {
    "uuid": "UUID",
    "serial": "Serial",
    "pci_address": "PCI address",
    "vbios": "VBIOS",
    "driver": "Driver",
    "toolkit": "CUDA",
}
_TRACES = {
    "sm_clock_mhz": "SM clock, MHz",
    "power_w": "Power, W",
    "temperature_c": "Temperature, C",
}


@dataclass(frozen=True)
class Trace:
    title: str
    low: float
    high: float
    points: str  # In a box of 200 by 50, from 0 to the highest value.


def _traces(card: Card) -> list[Trace]:
    times, traces = card.soak.readings("seconds"), []
    for key, title in _TRACES.items():
        values = card.soak.readings(key)
        if len(values) == len(times) > 1 and max(values) > 0 and times[-1] > 0:
            top = max(values)
            points = (
                f"{200 * time / times[-1]:.1f},{50 - 47 * value / top:.1f}"
                for time, value in zip(times, values, strict=True)
            )
            traces.append(Trace(title, min(values), top, " ".join(points)))
    return traces


def headline(report: Qualification) -> str:
    waived = sum(test.outcome == "waived" for _, test in report.all_tests())
    caveats = [f"{waived} waived"] if waived else []
    level = LEVELS.get(report.case_list.level)
    soak = min((card.soak.seconds for card in report.cards), default=0)
    if report.verdict == "qualified" and level and soak < level.soak_seconds:
        caveats.append(f"a soak of only {soak:,.0f} s")
    brief = " at the health level" if level and not level.thorough else ""
    return (
        report.verdict.capitalize() + brief + (f", with {' and '.join(caveats)}" if caveats else "")
    )


def terminal(report: Qualification) -> str:
    rows = [(test.outcome, where, test.name, test.detail) for where, test in report.all_tests()]
    return "\n".join([*text.columns(rows), "", headline(report), ""])


def set_aside(folder: Path) -> None:
    """Keeps an earlier report as a record, where it cannot stand for a run that is killed."""
    try:
        if (folder / "report.json").is_file():
            data = read_utf8(folder / "report.json")
            write_atomically(
                folder / EARLIER / f"{hashlib.sha256(data).hexdigest()[:12]}.json", data
            )
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write in {folder}: {error.strerror}") from None


def write(report: Qualification, folder: Path) -> None:
    page = pages.render(
        "qualification.html",
        report=report,
        headline=headline(report),
        causes=[pair for pair in report.all_tests() if pair[1].outcome not in ("pass", "note")],
        identity=_IDENTITY,
        traces=_traces,
    )
    write_atomically(folder / "report.html", page)
    write_atomically(folder / "metrics.prom", metrics.text(report))
    # Last, since a fleet takes this file to mean that the node has finished.
    write_atomically(folder / "report.json", json_bytes(report))
