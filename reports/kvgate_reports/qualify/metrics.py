"""A node's verdict and measures in Prometheus's text format, for a textfile collector."""

from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from kvgate_reports.qualify.model import Card, Qualification, Test, Verdict

Labels = dict[str, str]
Sample = tuple[str, Labels, float]

_HELP = {
    "verdict": "1 for the node's verdict, and 0 for the others.",
    "start_timestamp_seconds": "When the qualification started.",
    "duration_seconds": "How long it took.",
    "test_ok": "1 if the test passed, was waived or is a note; 0 if it failed or did not run.",
    "card_info": "What each card is.",
    "card_qualified": "1 if the card passed all its own tests.",
    "bandwidth_bytes_per_second": "Measured rates of memory, links and collectives.",
    "matrix_flops": "Measured operations a second, in matrix products.",
    "row_seconds": "A row's median time.",
    "row_floor_seconds": "The floor that was measured for a row.",
    "max_temperature_celsius": "The highest reading.",
    "max_power_watts": "The highest reading.",
    "corrected_errors": "Corrected memory errors since the driver was loaded.",
    "remapped_rows": "Rows of memory that have been remapped.",
}
_READINGS = {
    "max_temperature_celsius": "temperature_c",
    "max_power_watts": "power_w",
    "corrected_errors": "ecc_corrected",
    "remapped_rows": "remapped_rows",
}


def text(report: Qualification) -> str:
    families: dict[str, dict[str, float]] = defaultdict(dict)
    for name, labels, value in _samples(report):
        pairs = ",".join(f'{key}="{_escape(label)}"' for key, label in labels.items())
        families[name][f"{{{pairs}}}" if pairs else ""] = value
    lines = []
    for name, samples in families.items():
        full = f"kvgate_qualify_{name}"
        lines += [f"# HELP {full} {_HELP[name]}", f"# TYPE {full} gauge"]
        lines += [f"{full}{labels} {value:.12g}" for labels, value in samples.items()]
    return "\n".join([*lines, ""])


def _escape(label: str) -> str:
    return label.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _samples(report: Qualification) -> Iterator[Sample]:
    for verdict in get_args(Verdict):
        labels = {"verdict": verdict, "level": report.case_list.level}
        yield "verdict", labels, verdict == report.verdict
    yield "start_timestamp_seconds", {}, report.started.timestamp()
    yield "duration_seconds", {}, report.seconds
    yield from _tests(report.tests, {})
    for step in (report.links, report.collectives):
        yield from _rates(step.rates if step else {}, {})
    for card in report.cards:
        yield from _of_card(card)


def _of_card(card: Card) -> Iterator[Sample]:
    facts = card.identity.facts
    own = {"device": card.device, "uuid": str(facts.get("uuid", ""))}
    identity = {key: str(facts.get(key, "")) for key in ("serial", "vbios", "driver")}
    yield "card_info", own | {"model": card.model} | identity, 1
    yield "card_qualified", own, card.verdict == "qualified"
    yield from _tests(card.tests, own)
    for step in (card.ceilings, card.host, card.power):
        yield from _rates(step.rates if step else {}, own)
    for speed in card.speeds.values():
        yield "row_seconds", own | {"row": speed.row}, speed.us / 1e6
        yield "row_floor_seconds", own | {"row": speed.row}, speed.floor_us / 1e6
    for name, key in _READINGS.items():
        if values := card.readings(key):
            yield name, own, max(values)


def _tests(tests: list[Test], labels: Labels) -> Iterator[Sample]:
    for test in tests:
        yield "test_ok", labels | {"test": test.name}, test.outcome not in ("fail", "not run")


def _rates(rates: dict[str, float], labels: Labels) -> Iterator[Sample]:
    for name, rate in rates.items():
        if name.endswith("_tflop_s"):
            yield "matrix_flops", labels | {"of": name.removesuffix("_tflop_s")}, rate * 1e12
        else:
            of = {"of": name.removesuffix("_gb_s")}
            yield "bandwidth_bytes_per_second", labels | of, rate * 1e9
