"""Takes the measurements, phase by phase, on all the machine's cards at once."""

import hashlib
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from kvgate_reports import harness, results
from kvgate_reports.files import read_json
from kvgate_reports.qualify.model import (
    VERSION,
    Card,
    CaseList,
    Coverage,
    Hardware,
    Problem,
    Qualification,
    Speed,
)
from kvgate_reports.results import Record, Results
from kvgate_reports.status import CouldNotRun
from kvgate_reports.text import count

SOAK_SECONDS = {"quick": 90, "full": 1800}
_WORKERS = {"quick": 1, "full": 3}
_SUITES = Path(__file__).parent / "suites"
# A wedged GPU must cost its own report, not the whole machine's.
_PATIENCE_SECONDS = 300


class Required(Struct):
    case: str
    checks: list[str]


class _SuiteHead(Struct):
    version: int


def cover(required: list[Required], run: Results) -> Coverage:
    """A case counts if some kernel passed all its checks; no kernel may fail or skip it."""
    by_case: dict[str, list[Record]] = defaultdict(list)
    for record in run.results:
        by_case[record.case].append(record)
    coverage = Coverage([kernel.name for kernel in run.kernels], len(required))
    for entry in required:
        records = by_case[entry.case]
        passed = {(r.kernel, r.check) for r in records if r.verdict == "pass"}
        if wrong := [r for r in records if r.verdict in ("fail", "known_failure")]:
            coverage.problems.append(Problem(entry.case, True, wrong[0].why))
        elif skipped := [r for r in records if r.verdict == "not_run"]:
            coverage.problems.append(Problem(entry.case, False, skipped[0].why))
        elif any(
            all((name, check) in passed for check in entry.checks) for name in coverage.kernels
        ):
            coverage.passed += 1
        else:
            why = next((r.why for r in records if r.why), "it has no result")
            coverage.problems.append(Problem(entry.case, False, why))
    return coverage


class Survey:
    def __init__(self, device: str, level: str, soak_seconds: float, folder: Path) -> None:
        self.device, self.level, self.soak_seconds = device, level, soak_seconds
        self.folder = folder
        self.cards: list[Card] = []
        self.kvgate: results.Facts = {}
        self.suites = {kind: _SUITES / f"{kind}-{level}.json" for kind in ("conformance", "speed")}
        # The cases are fixed: they are listed with no regard to what a kernel supports.
        self.required = {
            kind: harness.listing(["cases", str(path), f"--device={device}"], list[Required])
            for kind, path in self.suites.items()
        }
        self.required["speed"] = [Required(row.case, ["time"]) for row in self.required["speed"]]

    def run(self) -> Qualification:
        started, clock = datetime.now(UTC).replace(microsecond=0), time.monotonic()
        self._find_cards()
        self._phase("conformance", self._conformance)
        self._phase("ceilings", self._ceilings)
        self._phase("speed", self._speed)
        several = self.device == "cuda" and len(self.cards) > 1
        links = self._hardware("links", self.device, "all") if several else None
        self._phase(f"soak of {self.soak_seconds:g} s", self._soak)
        seconds = round(time.monotonic() - clock, 1)
        host, case_list = socket.gethostname(), self._case_list()
        return Qualification(
            VERSION, started, seconds, host, self.kvgate, case_list, self.cards, links
        )

    def _case_list(self) -> CaseList:
        entries = [entry for part in self.required.values() for entry in part]
        lines = "".join(f"{entry.case} {' '.join(entry.checks)}\n" for entry in entries)
        version = max(
            read_json(path, _SuiteHead, "a suite").version for path in self.suites.values()
        )
        digest = hashlib.sha256(lines.encode()).hexdigest()[:16]
        return CaseList(self.level, version, digest, len(entries))

    def _find_cards(self) -> None:
        first = self._hardware("facts", self.device, "all")
        total = first.facts.get("count", 1)
        if self.device.rpartition(":")[2].isdecimal() or not isinstance(total, int) or total == 1:
            self.cards = [Card(self.device, first)]
            return
        names = [f"{self.device}:{ordinal}" for ordinal in range(total)]
        self.cards = [Card(name, self._hardware("facts", name, "all")) for name in names]

    def _phase(self, name: str, work: Callable[[Card, int], None]) -> None:
        usable = [number for number, card in enumerate(self.cards) if card.identity.facts]
        if usable:
            print(f"{name} on {count(len(usable), 'device')}", file=sys.stderr)
            with ThreadPoolExecutor(len(usable)) as pool:
                list(pool.map(lambda number: work(self.cards[number], number), usable))

    def _hardware(self, test: str, device: str, label: object, seconds: float = 0) -> Hardware:
        out = self.folder / f"{test}-{label}.json"
        arguments = ["hardware", test, f"--device={device}", f"--seconds={seconds}"]
        try:
            harness.write(arguments, out, seconds + _PATIENCE_SECONDS)
        except CouldNotRun as error:
            return Hardware(not_run=str(error))
        outcome = read_json(out, Hardware, "a hardware test's outcome")
        out.unlink()  # The report holds all of it.
        return outcome

    def _cases(self, kind: str, arguments: list[str], number: int) -> tuple[Coverage, list[Record]]:
        required = self.required[kind]
        arguments = [*arguments, str(self.suites[kind]), f"--device={self.cards[number].device}"]
        try:
            run = harness.run(arguments, self.folder / f"{kind}-{number}.json")
        except CouldNotRun as error:
            problems = [Problem(entry.case, False, str(error)) for entry in required]
            return Coverage([], len(required), 0, problems), []
        self.kvgate = run.environment.kvgate
        return cover(required, run), run.results

    def _conformance(self, card: Card, number: int) -> None:
        card.conformance, _ = self._cases("conformance", ["check"], number)

    def _speed(self, card: Card, number: int) -> None:
        bench = ["bench", f"--workers={_WORKERS[self.level]}"]
        card.timing, records = self._cases("speed", bench, number)
        card.speeds = {
            r.case: Speed(r.name, r.timed.median_us, r.timed.floor_us, r.timed.timer)
            for r in records
            if r.timed
        }

    def _ceilings(self, card: Card, number: int) -> None:
        card.ceilings = self._hardware("ceilings", card.device, number)

    def _soak(self, card: Card, number: int) -> None:
        card.soak = self._hardware("soak", card.device, number, self.soak_seconds)
