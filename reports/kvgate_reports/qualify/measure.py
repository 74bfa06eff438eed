"""Takes the measurements, phase by phase, on all the machine's cards at once."""

import hashlib
import importlib.util
import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Level:
    soak_seconds: int
    power_seconds: int
    workers: int  # For the speed rows.

    @property
    def thorough(self) -> bool:
        """Whether it has speed rows, the power phase, and the links' own tests."""
        return self.workers > 0


LEVELS = {"health": Level(3, 0, 0), "quick": Level(90, 20, 1), "full": Level(1800, 120, 3)}
_SUITES = Path(__file__).parent / "suites"
# A wedged GPU must cost its own report, not the whole machine's.
_PATIENCE_SECONDS = 300
_PATIENCE_FOR_CASES = 3600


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
    coverage.build = " ".join(kernel.hash for kernel in run.kernels)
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


def _find_nvidia_wheels() -> None:
    """Lets the commands load NCCL from its Python package."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else None
    found = [str(folder) for root in roots or [] for folder in Path(root).glob("nccl/lib")]
    known = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    if found:
        os.environ["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys([*known, *found]))


class Survey:
    def __init__(self, device: str, level: str, soak_seconds: float, folder: Path) -> None:
        self.device, self.level, self.soak_seconds = device, level, soak_seconds
        self.folder = folder
        self.cards: list[Card] = []
        self.kvgate: results.Facts = {}
        kinds = ("conformance", "speed") if LEVELS[level].thorough else ("conformance",)
        self.suites = {kind: _SUITES / f"{kind}-{level}.json" for kind in kinds}
        # The cases are fixed: they are listed with no regard to what a kernel supports.
        self.required = {
            kind: harness.listing(["cases", str(path), f"--device={device}"], list[Required])
            for kind, path in self.suites.items()
        }
        for row in self.required.get("speed", []):
            row.checks = ["time"]

    def run(self) -> Qualification:
        """After an interruption, each phase that is left says that it did not run."""
        started, clock = datetime.now(UTC).replace(microsecond=0), time.monotonic()
        level, links, collectives = LEVELS[self.level], None, None
        _find_nvidia_wheels()
        self._find_cards()
        self._phase("conformance", self._conformance)
        self._phase("ceilings", self._ceilings)
        if level.thorough:
            self._phase("speed", self._speed)
            self._phase("host link", self._host, at_once=False)
            if self.device == "cuda" and len(self.cards) > 1:
                links = self._hardware("links", self.device, "all")
                collectives = self._hardware("collectives", self.device, "all")
            if self.cards[0].is_gpu:
                self._phase(f"power limit for {self._power_seconds:g} s", self._power)
        self._phase(f"soak of {self.soak_seconds:g} s", self._soak)
        return Qualification(
            qualification_version=VERSION,
            started=started,
            seconds=round(time.monotonic() - clock, 1),
            host=socket.gethostname(),
            kvgate=self.kvgate,
            case_list=self._case_list(),
            cards=self.cards,
            links=links,
            collectives=collectives,
            soak_seconds=self.soak_seconds,
            interrupted=harness.interrupted.is_set(),
        )

    @property
    def _power_seconds(self) -> float:
        """The driver averages power over a second, so even the shortest takes a few."""
        return max(min(LEVELS[self.level].power_seconds, self.soak_seconds), 3)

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
        with ThreadPoolExecutor(total) as pool:
            found = pool.map(lambda n: self._hardware("facts", names[n], n), range(total))
            self.cards = [Card(*each) for each in zip(names, found, strict=True)]

    def _phase(self, name: str, work: Callable[[Card, int], None], at_once: bool = True) -> None:
        usable = [number for number, card in enumerate(self.cards) if card.identity.facts]
        if usable:
            if not harness.interrupted.is_set():
                print(f"{name} on {count(len(usable), 'device')}", file=sys.stderr)
            with ThreadPoolExecutor(len(usable) if at_once else 1) as pool:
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
            run = harness.run(arguments, self.folder / f"{kind}-{number}.json", _PATIENCE_FOR_CASES)
        except CouldNotRun as error:
            problems = [Problem(entry.case, False, str(error)) for entry in required]
            return Coverage([], len(required), 0, problems), []
        self.kvgate = run.environment.kvgate
        return cover(required, run), run.results

    def _conformance(self, card: Card, number: int) -> None:
        card.conformance, _ = self._cases("conformance", ["check"], number)

    def _speed(self, card: Card, number: int) -> None:
        bench = ["bench", f"--workers={LEVELS[self.level].workers}"]
        card.timing, records = self._cases("speed", bench, number)
        card.speeds = {
            r.case: Speed(r.name, r.timed.median_us, r.timed.floor_us, r.timed.timer)
            for r in records
            if r.timed
        }

    def _ceilings(self, card: Card, number: int) -> None:
        card.ceilings = self._hardware("ceilings", card.device, number)

    def _host(self, card: Card, number: int) -> None:
        card.host = self._hardware("host", card.device, number)

    def _power(self, card: Card, number: int) -> None:
        card.power = self._hardware("power", card.device, number, self._power_seconds)

    def _soak(self, card: Card, number: int) -> None:
        card.soak = self._hardware("soak", card.device, number, self.soak_seconds)
