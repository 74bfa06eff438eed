"""A history in memory: for each recurring job, a table of its results by run."""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from kvgate_reports.history import store
from kvgate_reports.results import Environment, Record, Results, Verdict
from kvgate_reports.status import BadInput

ABSENT = 0
CODES = {verdict: code for code, verdict in enumerate(get_args(Verdict), start=1)}
# Shards of one run start within this time of each other, on either side of midnight.
_SHARD_SPAN = timedelta(hours=12)
_NO_SAMPLES = msgspec.Raw(b"[]")


class Key(NamedTuple):
    kernel: str
    case: str
    check: str


@dataclass
class _Part:
    """One file, reduced to arrays so that a year of them fits in memory."""

    head: Results
    rows: NDArray[np.int32]
    verdicts: NDArray[np.int8]
    times: NDArray[np.float32]  # The kernel's and the floor kernel's; NaN where there is none.
    timers: NDArray[np.int8]


@dataclass
class Run:
    parts: dict[int, _Part]

    @property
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

    def takes(self, head: Results) -> bool:
        """Is this another shard of the run, or a second try at one?"""
        return (
            (head.shard.count > 1 or self.interrupted)
            and head.shard.count == self.head.shard.count
            and head.environment.commit == self.environment.commit
            and head.started - self.head.started < _SHARD_SPAN
        )


@dataclass
class Track:
    """One job on one kernel and device model. Tables have a row per key and a column per run."""

    device: str
    kernel: str
    job: str
    keys: list[Key]
    runs: list[Run]
    verdicts: NDArray[np.int8]
    times: NDArray[np.float32]
    reads: NDArray[np.float32]
    timers: NDArray[np.int8]
    latest: list[Record]  # For each key, without samples.
    last_failure: dict[int, Record]
    defaults: dict[str, dict[str, str]]

    @property
    def title(self) -> str:
        return f"{self.kernel}, {self.job}, on {self.device}"

    def is_subject(self, row: int) -> bool:
        return any(kernel.name == self.keys[row].kernel for kernel in self.runs[-1].head.subjects)


@dataclass
class History:
    tracks: list[Track]
    acknowledgements: list[store.Acknowledgement]
    skipped: list[str]


@dataclass
class _Builder:
    rows: dict[tuple[str, str, str], int] = field(default_factory=dict)
    timers: dict[str, int] = field(default_factory=dict)
    parts: dict[tuple[datetime, int, bool, str], _Part] = field(default_factory=dict)
    latest: dict[int, tuple[datetime, Record]] = field(default_factory=dict)
    last_failure: dict[int, tuple[datetime, Record]] = field(default_factory=dict)

    def add(self, run: Results) -> None:
        rows, times, timers = [], [], []
        for record in run.results:
            row = self.rows.setdefault((record.kernel, record.case, record.check), len(self.rows))
            rows.append(row)
            if record.timing:
                record.timing.samples = _NO_SAMPLES  # They hold the whole file in memory.
            timed = record.timed
            times.append((timed.median_us, timed.read_us or np.nan) if timed else (np.nan, np.nan))
            timers.append(
                self.timers.setdefault(timed.timer, len(self.timers) % 128) if timed else 0
            )
            _keep_later(self.latest, row, run.started, record)
            if record.verdict == "fail":
                _keep_later(self.last_failure, row, run.started, record)
        # A copy of a file under another name replaces it.
        self.parts[run.started, run.shard.index, run.complete, run.environment.commit] = _Part(
            msgspec.structs.replace(run, results=[]),
            np.array(rows, np.int32),
            np.array([CODES[record.verdict] for record in run.results], np.int8),
            np.array(times, np.float32).reshape(-1, 2),
            np.array(timers, np.int8),
        )

    def runs(self) -> list[Run]:
        runs: list[Run] = []
        for _, part in sorted(self.parts.items(), key=lambda item: item[0]):
            # Shards of two commits may overlap in time.
            run = next((run for run in runs[:-4:-1] if run.takes(part.head)), None)
            index = part.head.shard.index
            if run is None:
                runs.append(Run({index: part}))
            elif part.head.complete or index not in run.parts:
                run.parts[index] = part
        return runs

    def build(self, device: str, kernel: str, job: str) -> Track:
        runs = self.runs()
        shape = (len(self.rows), len(runs))
        verdicts, timers = np.zeros(shape, np.int8), np.zeros(shape, np.int8)
        times = np.full((2, *shape), np.nan, np.float32)
        defaults = {}
        for column, run in enumerate(runs):
            for part in run.parts.values():
                verdicts[part.rows, column] = part.verdicts
                timers[part.rows, column] = part.timers
                times[:, part.rows, column] = part.times.T
                defaults.update(part.head.defaults)
        return Track(
            device=device,
            kernel=kernel,
            job=job,
            keys=[Key(*key) for key in self.rows],
            runs=runs,
            verdicts=verdicts,
            times=times[0],
            reads=times[1],
            timers=timers,
            latest=[self.latest[row][1] for row in range(len(self.rows))],
            last_failure={row: record for row, (_, record) in self.last_failure.items()},
            defaults=defaults,
        )


def _keep_later(
    kept: dict[int, tuple[datetime, Record]], row: int, started: datetime, record: Record
) -> None:
    if row not in kept or kept[row][0] <= started:
        kept[row] = started, record


def load(folder: Path) -> History:
    builders: dict[tuple[str, str, str], _Builder] = {}
    history = History([], [], [])
    for entry in store.read(folder, history.skipped):
        if isinstance(entry, store.Acknowledgement):
            history.acknowledgements.append(entry)
            continue
        kernels = " ".join(kernel.name for kernel in entry.subjects)
        builders.setdefault((entry.environment.model, kernels, entry.job), _Builder()).add(entry)
    if not builders:
        why = f"; skipped {history.skipped[0]}" if history.skipped else ""
        raise BadInput(f"{folder}: no results files in this folder{why}")
    history.tracks = [builders[name].build(*name) for name in sorted(builders)]
    return history
