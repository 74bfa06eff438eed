"""Results files reduced to arrays, so that a year of them fits in memory, and joined into runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from kvgate_reports.results import EXPLORED, Environment, Record, Results, Verdict

ABSENT = 0
CODES = {verdict: code for code, verdict in enumerate(get_args(Verdict), start=1)}
# Shards of one run start within this time of each other, on either side of midnight.
_SHARD_SPAN = timedelta(hours=12)
_NO_SAMPLES = msgspec.Raw(b"[]")
_UNTIMED = (0, 0, 0, 0, 0)


class Key(NamedTuple):
    kernel: str
    case: str
    check: str


class Failure(NamedTuple):
    kind: str
    repeats: str


@dataclass
class Part:
    """One file. The arrays have an entry for each record; times are NaN where there is none."""

    head: Results
    rows: NDArray[np.int32]
    verdicts: NDArray[np.int8]
    times: NDArray[np.float32]
    reads: NDArray[np.float32]  # The floor kernel's times.
    maths: NDArray[np.float32]  # The times of the arithmetic at the measured matrix rate.
    floors: NDArray[np.float32]
    timers: NDArray[np.int8]
    failures: dict[int, Failure]  # By row.
    queried: dict[int, dict[str, str]]  # By row: what `query` changed of the declaration.
    clock: float  # The SMs' usual one, in MHz; 0 if it is not known.


@dataclass
class Run:
    parts: dict[int, Part]
    retried: list[Part] = field(default_factory=list)  # Their failures still count.

    @cached_property
    def head(self) -> Results:
        return next(iter(self.parts.values())).head

    @property
    def night(self) -> date:
        return self.head.started.date()

    @property
    def environment(self) -> Environment:
        return self.head.environment

    @property
    def missing_shards(self) -> list[int]:
        return [index for index in range(1, self.head.shard.count + 1) if index not in self.parts]

    @property
    def interrupted(self) -> bool:
        return not all(part.head.complete for part in self.parts.values())

    @property
    def whole(self) -> bool:
        return not (self.missing_shards or self.interrupted)

    @cached_property
    def failures(self) -> dict[int, Failure]:
        parts = (*self.retried, *self.parts.values())
        return {row: failure for part in parts for row, failure in part.failures.items()}

    @cached_property
    def queried(self) -> dict[int, dict[str, str]]:
        return {row: keys for part in self.parts.values() for row, keys in part.queried.items()}

    def card(self, row: int) -> str:
        parts = (part for part in self.parts.values() if len(self.parts) == 1 or row in part.rows)
        return next((part.head.environment.card for part in parts), "")

    def same_code(self, other: "Run") -> bool:
        same_commit = self.environment.commit == other.environment.commit != ""
        return same_commit and not self.head.changed_module(other.head)

    def takes(self, head: Results) -> bool:
        """Is this another shard of the run, or a second try at one?"""
        return (
            (head.shard.count > 1 or self.interrupted)
            and head.started - self.head.started < _SHARD_SPAN
            and head.identity == self.head.identity
            and not head.changed_module(self.head)
        )


@dataclass
class Gathered:
    """The files of one job, with one set of kernels, on one device model."""

    rows: dict[tuple[str, str, str], int] = field(default_factory=dict)
    parts: dict[tuple[object, ...], Part] = field(default_factory=dict)
    latest: dict[int, tuple[datetime, Record]] = field(default_factory=dict)
    last_failure: dict[int, tuple[datetime, Record]] = field(default_factory=dict)

    def add(self, run: Results, timers: dict[str, int]) -> None:
        rows, times, clocks, failed, queried = [], [], [], {}, {}
        records = run.results
        if run.command == "check":  # Each night draws thousands of new cases, which would add up.
            records = [r for r in records if r.name != EXPLORED or self._follows(r)]
        for record in records:
            row = self.rows.setdefault((record.kernel, record.case, record.check), len(self.rows))
            rows.append(row)
            if record.timing:
                record.timing.samples = _NO_SAMPLES  # They hold the whole file in memory.
            if timed := record.timed:
                timer = timers.setdefault(timed.timer, len(timers) % 128)
                times.append((timed.median_us, timed.read_us, timed.math_us, timed.floor_us, timer))
                if record.facts and isinstance(clock := record.facts.get("sm_clock_mhz"), int):
                    clocks.append(clock)
            else:
                times.append(_UNTIMED)
            _keep_later(self.latest, row, run.started, record)
            if record.verdict == "fail":
                failed[row] = record
                _keep_later(self.last_failure, row, run.started, record)
            if record.declaration:
                queried[row] = record.declaration
        table = np.array(times, np.float32).reshape(-1, len(_UNTIMED)).T
        us, reads, maths, floors = np.where(table[:4] > 0, table[:4], np.float32(np.nan))
        # A copy of a file under another name replaces it.
        where = run.environment.commit, run.environment.card, tuple(sorted(failed))
        self.parts[run.started, run.shard.index, run.complete, *where] = Part(
            head=msgspec.structs.replace(run, results=[]),
            rows=np.array(rows, np.int32),
            verdicts=np.array([CODES[record.verdict] for record in records], np.int8),
            times=us,
            reads=reads,
            maths=maths,
            floors=floors,
            timers=table[4].astype(np.int8),
            failures=_failures(failed),
            queried=queried,
            clock=float(np.median(clocks)) if clocks else 0,
        )

    def _follows(self, record: Record) -> bool:
        return record.verdict == "fail" or (record.kernel, record.case, record.check) in self.rows

    def absorb(self, other: "Gathered", names: dict[str, str]) -> None:
        """Takes over another's files, with its kernels under these names."""
        keys = ((names.get(kernel, kernel), case, check) for kernel, case, check in other.rows)
        moved = [self.rows.setdefault(key, len(self.rows)) for key in keys]
        lookup = np.array(moved, np.int32)
        for key, part in other.parts.items():
            part.rows = lookup[part.rows]
            part.failures = {moved[row]: value for row, value in part.failures.items()}
            part.queried = {moved[row]: value for row, value in part.queried.items()}
            self.parts[key] = part
        for kept, others in ((self.latest, other.latest), (self.last_failure, other.last_failure)):
            for row, (started, record) in others.items():
                _keep_later(kept, moved[row], started, record)


def join(parts: Iterable[Part]) -> list[Run]:
    runs: list[Run] = []
    for part in sorted(parts, key=lambda p: (p.head.started, p.head.shard.index, p.head.complete)):
        # Shards of two commits may overlap in time.
        run = next((run for run in runs[:-4:-1] if run.takes(part.head)), None)
        index = part.head.shard.index
        if run is None:
            runs.append(Run({index: part}))
        elif index not in run.parts:
            run.parts[index] = part
        elif part.head.complete:
            run.retried.append(run.parts[index])
            run.parts[index] = part
        else:
            run.retried.append(part)
    return runs


def _failures(failed: dict[int, Record]) -> dict[int, Failure]:
    """Only the first failure of a cause was tried again; the others share what that showed."""
    causes: dict[tuple[str, ...], Failure] = {}
    found = {}
    for row, record in sorted(failed.items(), key=lambda item: not _repeats(item[1])):
        kind, cause = (record.finding.kind, record.finding.cause) if record.finding else ("", "")
        own = Failure(kind, _repeats(record))
        first = causes.setdefault((record.kernel, record.operator, kind, cause), own)
        found[row] = own if own.repeats else first
    return found


def _repeats(record: Record) -> str:
    return record.finding.repeats if record.finding else ""


def _keep_later(
    kept: dict[int, tuple[datetime, Record]], row: int, started: datetime, record: Record
) -> None:
    if row not in kept or kept[row][0] <= started:
        kept[row] = started, record
