"""The qualification report, for a terminal and as a page that prints."""

from dataclasses import dataclass
from pathlib import Path

from kvgate_reports import pages, text
from kvgate_reports.files import json_bytes, write_atomically
from kvgate_reports.qualify.judge import reading
from kvgate_reports.qualify.model import Card, Qualification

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
    times, traces = reading(card, "seconds"), []
    for key, title in _TRACES.items():
        values = reading(card, key)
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
    return report.verdict.capitalize() + (f", with {waived} waived" if waived else "")


def terminal(report: Qualification) -> str:
    rows = [(test.outcome, where, test.name, test.detail) for where, test in report.all_tests()]
    return "\n".join([*text.columns(rows), "", headline(report), ""])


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
    # Last, since a fleet takes this file to mean that the node has finished.
    write_atomically(folder / "report.json", json_bytes(report))
